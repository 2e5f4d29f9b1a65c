import json

import pytest

import trialrun as tr

SCRIPT = """
    import json
    import trialrun as tr
    flags = tr.flags(epochs=10, tag="x", fast=False, sizes=[8], rate=0.5)
    lr = tr.hp.Float("lr", 1e-4, 1e-1, sampling="log", default=1e-3)
    opt = tr.hp.Choice("opt", ["adam", "sgd"])
    print(json.dumps([dict(flags) | {"lr": lr, "opt": opt}]))
    open("trained", "w").close()
"""
DEFAULTS = {
    "epochs": 10,
    "tag": "x",
    "fast": False,
    "sizes": [8],
    "rate": 0.5,
    "lr": 0.001,
    "opt": "adam",
}


@pytest.fixture(autouse=True)
def script(project):
    project.write("train.py", SCRIPT)


def received(project, *args):
    [values] = json.loads(project.cli("run", *args).stdout)
    assert json.dumps(tr.get().flags) == json.dumps(values)
    return values


def test_the_declared_type_decides(project):
    assert received(project) == DEFAULTS
    values = received(project, "epochs=1e2", "rate=1", "fast=yes", "sizes=[64,32]", "tag=a,b")
    assert json.dumps(values) == json.dumps(
        DEFAULTS | {"epochs": 100, "rate": 1.0, "fast": True, "sizes": [64, 32], "tag": "a,b"}
    )


@pytest.mark.parametrize("text", ["007", "no", "1.10", "1..3"])
def test_text_arrives_exactly(project, text):
    assert received(project, f"tag={text}")["tag"] == text
    project.write("flags.yml", f"tag: {text}")
    assert received(project)["tag"] == text


def test_sources_in_rising_order(project):
    project.write(
        "flags.yml",
        """
        default: {lr: 3e-4, epochs: 1, tag: base, rate: 0.1}
        big: {epochs: 2, tag: big, rate: 0.2}
        bigger: {inherits: big, epochs: 3, rate: 0.3}
        """,
    )
    values = received(project, "--profile", "bigger", "rate=0.4")
    assert [values[n] for n in ("lr", "tag", "epochs", "rate")] == [3e-4, "big", 3, 0.4]
    project.write("other.yml", "epochs: 7")
    assert received(project, "--flags", "other.yml", "lr=3e-4") == DEFAULTS | {
        "epochs": 7,
        "lr": 3e-4,
    }


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfepochs: 3\r\n\r\ntag: caf\xc3\xa9\r\n",
        "epochs: 3\ntag: café\n".encode("utf-16"),
        "---\n# My flags\nepochs: 3.0\ntag: 'café'\n".encode("cp1252"),
    ],
)
def test_a_flags_file_as_people_save_it(project, data):
    (project.dir / "flags.yml").write_bytes(data)
    assert received(project) == DEFAULTS | {"epochs": 3, "tag": "café"}


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{','.join([f'*{a}'] * 9)}]\n"
    for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    ("file", "args", "words"),
    [
        (None, ["epochs=many"], ["'epochs'", "'many'", "the command line", "whole number"]),
        (None, ["epochs=2.7"], ["'epochs'", "'2.7'", "the command line"]),
        (None, ["epocs=2"], ["'epocs'", "'2'", "the command line", "Did you mean 'epochs'"]),
        (None, ["opt=adm"], ["'opt'", "Did you mean 'adam'"]),
        (None, ["lr=1e-4..1e-1"], ["trialrun tune"]),
        (None, ["--lr", "0.1"], ["lr=VALUE"]),
        (None, ["lr=1", "lr=2"], ["twice"]),
        (None, ["trian.py"], ["no script trian.py", "Did you mean train.py"]),
        (None, ["--profile", "big"], ["needs a flags file"]),
        ("\nepochs: 2.7", [], ["'epochs'", "flags.yml line 2"]),
        ("lr: 0,01", [], ["'0,01'", "Decimals take a point"]),
        ("epochs: [1", [], ["not valid YAML"]),
        ("big: {epochs: 1}", ["--profile", "bog"], ["no profile 'bog'", "Did you mean 'big'"]),
        ("a: {inherits: b}\nb: {inherits: a}", ["--profile", "a"], ["circle"]),
        ("tag: !!python/object/apply:os.system [touch trained]", [], ["never run"]),
        (BOMB, [], ["at most 20000 values"]),
    ],
)
def test_bad_input_trains_nothing(project, file, args, words):
    if file:
        (project.dir / "flags.yml").write_text(file)
    message = project.refused("run", *args)
    assert [word for word in words if word not in message] == []
    assert not (project.dir / "trained").exists() and not tr.runs()


def test_plain_python_takes_options_and_records_nothing(project):
    printed = project.python("train.py", "--lr", "0.01", "--fast", "--tag=007").stdout
    assert json.loads(printed) == [DEFAULTS | {"lr": 0.01, "fast": True, "tag": "007"}]
    assert "--lr FLOAT" in project.python("train.py", "--help").stdout
    assert "Did you mean 'epochs'" in project.python("train.py", "--epocs", "1", code=2).stderr
    assert not project.runs.exists()


def test_flags_declared_before_start_are_recorded(project):
    project.write(
        "s.py",
        "import trialrun as tr; f = tr.flags(n=1)\nwith tr.start('s'): tr.log({'n2': f.n * 2})",
    )
    project.python("s.py", "--n", "4")
    project.cli("run", "s.py", "n=5")
    project.cli("rerun", tr.runs()[1].id)
    assert [(r.name, r.flags["n"], r.metrics["n2"]) for r in tr.runs()] == [
        ("s", 4, 8),
        ("s", 5, 10),
        ("s", 4, 8),
    ]


def test_hp_outside_a_search():
    hp = tr.hp
    assert (hp.Int("n", 2, 8), hp.Float("x", 0, 1, default=0.5), hp.Boolean("b")) == (2, 0.5, False)
    assert hp.Fixed("shape", (3, 3)) == (3, 3)
    assert hp.Choice("model", ["mlp", "cnn"]) == "mlp"
    with hp.conditional_scope("model", ["cnn"]):
        assert hp.Int("filters", 8, 32) is None
    assert hp.Int("width", 8, 32, parent_name="model", parent_values=["mlp"]) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 0), "reversed"),
        ((0, 1, None, "log"), "above zero"),
        ((0, 1, 0), "step"),
        ((0, 1, None, "ln"), "sampling"),
    ],
)
def test_a_bad_declaration(arguments, message):
    with pytest.raises(tr.UsageError, match=f"flag 'x'.*{message}"):
        tr.hp.Float("x", *arguments)


def test_the_script_is_found_when_none_is_named(project):
    (project.dir / "train.py").rename("only.py")
    assert tr.run().script == "only.py"
    project.write("other.py", "")
    assert "only.py, other.py" in project.refused("run")


def test_choices_that_read_alike_keep_their_types():
    seen = []
    tr.tune(lambda run: seen.append(run.hp.Choice("n", ["1", 1, "a"])), sampler="grid")
    assert seen == ["1", 1, "a"]
