"""Scripts that never heard of trialrun."""

import json

import pytest

import trialrun as tr

ARGPARSE = {
    "options.py": """
        import argparse, pathlib
        def read():
            parser = argparse.ArgumentParser()
            parser.add_argument("data")
            parser.add_argument("--learning-rate", "--lr", type=float, default=0.1, help="pace")
            parser.add_argument("--layers", type=int, nargs="+", default=[8])
            parser.add_argument("--opt", choices=["adam", "sgd"], default="adam")
            parser.add_argument("--augment", action="store_true")
            parser.add_argument("--no-shuffle", dest="shuffle", action="store_false")
            parser.add_argument("--name", required=True)
            return parser.parse_args()
        """,
    "train.py": """
        import json, options
        args = options.read()
        print(json.dumps([vars(args)]))
        open("trained", "w").close()
        """,
}
CLICK = {
    "train.py": """
        import json, click
        @click.command()
        @click.argument("data")
        @click.option("--learning-rate", "--lr", default=0.1, help="pace")
        @click.option("--layers", type=int, multiple=True, default=[8])
        @click.option("--opt", type=click.Choice(["adam", "sgd"]), default="adam")
        @click.option("--augment", is_flag=True)
        @click.option("--shuffle/--no-shuffle", default=True)
        @click.option("--name", required=True)
        def main(**values):
            print(json.dumps([values]))
            open("trained", "w").close()
        main()
        """
}
TYPER = {
    "train.py": """
        import enum, json, typer
        class Opt(str, enum.Enum):
            adam = "adam"
            sgd = "sgd"
        def main(
            data: str,
            name: str = typer.Option(...),
            learning_rate: float = typer.Option(0.1, "--learning-rate", "--lr", help="pace"),
            layers: list[int] = [8],
            opt: Opt = Opt.adam,
            augment: bool = False,
            shuffle: bool = True,
        ):
            print(json.dumps([locals()]))
            open("trained", "w").close()
        typer.run(main)
        """
}
DEFAULTS = {"learning_rate": 0.1, "layers": [8], "opt": "adam", "augment": False, "shuffle": True}
NEEDED = ["data=d.csv", "name=007"]


@pytest.fixture(params=[ARGPARSE, CLICK, TYPER], ids=["argparse", "click", "typer"])
def parsed(request, project):
    for name, text in request.param.items():
        project.write(name, text)
    return project


def received(project, *args):
    [values] = json.loads(project.cli(*args).stdout)
    assert json.dumps(tr.get().flags, sort_keys=True) == json.dumps(values, sort_keys=True)
    return values


def test_the_record_is_what_the_parser_gave(parsed):
    base = DEFAULTS | {"data": "d.csv", "name": "007"}
    assert received(parsed, "run", *NEEDED) == base
    changed = {
        "learning_rate": 1.0,
        "layers": [4, 2],
        "opt": "sgd",
        "augment": True,
        "shuffle": False,
    }
    words = ["lr=1", "layers=[4,2]", "opt=sgd", "augment=true", "shuffle=false"]
    assert received(parsed, "run", *NEEDED, *words) == base | changed
    assert received(parsed, "rerun", "latest", "opt=adam") == base | changed | {"opt": "adam"}
    raw = ["--", "d.csv", "--name", "007", "--lr", "0.5"]
    assert received(parsed, "run", "opt=sgd", *raw) == base | {"learning_rate": 0.5, "opt": "sgd"}


def test_bad_flags_train_nothing(parsed):
    assert "Did you mean 'layers'" in parsed.refused("run", *NEEDED, "layer=2")
    assert "'learning_rate'" in parsed.refused("run", *NEEDED, "learning_rate=fast")
    assert "Keep one" in parsed.refused("run", *NEEDED, "opt=sgd", "--", "--opt", "adam")
    assert "Did you mean 'augment'" in parsed.refused("tune", *NEEDED, "augmen=true,false")
    assert not tr.runs() and not (parsed.dir / "trained").exists()


def test_flags_lists_without_training(parsed):
    listed = {flag["name"]: flag for flag in parsed.json("flags", "train.py")}
    assert {name: listed[name]["default"] for name in DEFAULTS} == DEFAULTS
    assert listed["learning_rate"]["help"] == "pace" and listed["name"]["required"]
    assert "adam,sgd" in parsed.cli("flags").stdout
    assert not (parsed.dir / "trained").exists()


def test_a_switch_is_swept(parsed):
    parsed.cli("tune", *NEEDED, "augment=true,false", "lr=1,2")
    seen = [json.loads(run.output())[0] for run in tr.runs()]
    assert sorted((each["augment"], each["learning_rate"]) for each in seen) == [
        (False, 1.0), (False, 2.0), (True, 1.0), (True, 2.0),
    ]  # fmt: skip
    assert [run.flags for run in tr.runs()] == seen


def test_a_rerun_overrides_a_raw_argument(project):
    project.write(
        "train.py",
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float)
        parser.add_argument("data")
        parser.parse_args()
        """,
    )
    first = tr.run("train.py", args=["--lr", "0.3", "a.csv"])
    assert tr.rerun(first, {"lr": 0.05}).flags == {"lr": 0.05, "data": "a.csv"}


def test_sub_commands(project):
    project.write(
        "train.py",
        """
        import argparse, json
        parser = argparse.ArgumentParser()
        parser.add_argument("--seed", type=int, default=0)
        commands = parser.add_subparsers(dest="mode", required=True)
        commands.add_parser("fit").add_argument("--lr", type=float, default=0.1)
        commands.add_parser("test").add_argument("--split", default="val")
        print(json.dumps([vars(parser.parse_args())]))
        """,
    )
    assert received(project, "run", "mode=fit", "lr=2") == {"seed": 0, "mode": "fit", "lr": 2.0}
    assert received(project, "run", "seed=1", "--", "test") == {
        "seed": 1,
        "mode": "test",
        "split": "val",
    }
    assert "sub-command" in project.refused("run", "mode=test", "lr=2")


def test_constants(project):
    project.write(
        "train.py",
        """
        import json
        batch_size = 25
        LR: float = 1
        SHAPE = (3, 3)
        steps = 1000 // batch_size
        total = 0
        for n in range(2):
            total += n
        print(json.dumps([{"batch_size": batch_size, "LR": LR, "SHAPE": SHAPE}]))
        assert steps == 1000 // batch_size and isinstance(SHAPE, tuple)
        """,
    )
    assert received(project, "run") == {"batch_size": 25, "LR": 1, "SHAPE": [3, 3]}
    assert received(project, "run", "batch_size=50", "LR=1e-3", "SHAPE=[5,5]") == {
        "batch_size": 50, "LR": 0.001, "SHAPE": [5, 5],
    }  # fmt: skip
    assert "no constant" in project.refused("run", "total=3")
    assert "batch_size = 25" in tr.get().source["train.py"].read_text()


def test_a_spawned_process_gets_the_same_constants(project):
    project.write(
        "train.py",
        """
        import multiprocessing
        SIZE = 1
        def size():
            return SIZE
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print("child has", pool.apply(size))
        """,
    )
    assert "child has 5" in project.cli("run", "SIZE=5").stdout


def test_a_module(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/parts.py", "FACTOR = 2")
    project.write(
        "pkg/train.py", "from . import parts\nlr = 0.1\nprint('loss:', lr * parts.FACTOR)"
    )
    project.cli("run", "-m", "pkg.train", "lr=2")
    project.cli("tune", "-m", "pkg.train", "lr=3,4")
    project.cli("rerun", "latest", "lr=5")
    assert [(run.script, run.metrics["loss"]) for run in tr.runs()] == [
        ("pkg.train", loss) for loss in (10, 8, 6, 4)
    ]


def test_flags_never_trains_a_script_that_parses_late(project):
    project.write(
        "train.py",
        """
        import argparse, time
        open("model.txt", "w").write("overwritten")
        for epoch in range(1, 1000):
            print(f"Epoch {epoch} loss: 0.5")
            time.sleep(0.5)
        argparse.ArgumentParser().parse_args()
        """,
    )
    project.write("model.txt", "precious")
    assert "may take more flags" in project.cli("flags").stderr
    assert (project.dir / "model.txt").read_text() == "precious"
