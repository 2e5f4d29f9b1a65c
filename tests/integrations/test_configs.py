"""What is particular to each library that sets flags. `test_contract.py` has what they share."""

import json

import pytest

import trialrun as tr

pytestmark = pytest.mark.full


def seen(record):
    assert record.status == "completed", record.output()
    return json.loads(record.output().splitlines()[-1])


def hydra_project(project):
    project.write("conf/main.yaml", "defaults: [{optim: sgd}, _self_]\nlr: 0.5\nname: x\n")
    project.write("conf/optim/sgd.yaml", "rate: ${lr}\nmomentum: 0.9\n")
    project.write("conf/optim/adam.yaml", "rate: ${lr}\nbetas: [0.9, 0.99]\n")
    code = """
        import hydra, json
        from omegaconf import OmegaConf
        @hydra.main("conf", "main", version_base=None)
        def main(config):
            print(json.dumps(OmegaConf.to_container(config, resolve=True)))
        main()
    """
    project.write("train.py", code)


def test_hydras_groups_are_choices_and_interpolations_are_recorded_resolved(project):
    hydra_project(project)
    listed = {each["name"]: each for each in project.json("flags")}
    assert listed.keys() == {"optim", "optim.rate", "optim.momentum", "lr", "name"}
    assert listed["optim"]["values"] == "adam,sgd"
    project.cli("tune", "optim=sgd,adam", "lr=0.1", "name=it's 007 = b\\")
    sgd, adam = tr.studies()[0].trials
    assert seen(sgd) == {
        "optim": {"rate": 0.1, "momentum": 0.9},
        "lr": 0.1,
        "name": "it's 007 = b\\",
    }
    assert seen(adam)["optim"]["betas"] == adam.flags["optim.betas"] == [0.9, 0.99]
    assert (adam.flags["optim"], adam.flags["optim.rate"]) == ("adam", 0.1)
    assert "optim.momentum" not in adam.flags
    project.write("conf/optim/lion.yaml", "rate: 1")  # a new option changes no earlier run
    project.cli("rerun", adam.id)
    assert "'optim.momentum'" in project.refused("run", "momentum=0.1")


def test_hydras_own_overrides_are_recorded_and_cannot_hide_a_flag(project):
    hydra_project(project)
    record = tr.run(flags={"+extra": 3}, args=["lr=0.2", "optim=adam"])
    assert (record.flags["lr"], record.flags["optim"], seen(record)["extra"]) == (0.2, "adam", 3)
    assert "lr" in project.refused("run", "lr=0.1", "--", "lr=0.2")
    assert "multirun" in project.refused("run", "lr=0.1", "--", "--multirun")
    assert "InterpolationKeyError" in tr.run(flags={"name": "${absent}"}).error


def test_what_hydras_function_returns_is_the_score_unless_it_is_another_metric(project):
    project.write("main.yaml", "way: number")
    code = """
        import hydra, numpy
        @hydra.main(".", "main", version_base=None)
        def main(config):
            if config.way not in ("number", "array", "named", "pair"):
                print("epoch 1 loss: 0.1234\\nepoch 2 loss: 0.5")
            values = {"number": 1, "array": numpy.array([2.0]), "named": {"loss": 3, "model": main}}
            values |= {"pair": (4, 5), "other": 0.9, "model": main}
            return (values | {"best": 0.12341}).get(config.way)
        main()
    """
    project.write("train.py", code)
    project.cli("tune", "way=array,named,other,model,best", "--minimize=loss")
    scores = [trial.score for trial in tr.studies()[0].trials]
    assert scores == [2, 3, 0.5, 0.5, 0.1234]
    project.cli("tune", "way=pair", "--trials=1", "--minimize=loss", "--minimize=size")
    assert tr.get().scores == {"loss": 4, "size": 5}
    project.cli("run")
    assert tr.get().metrics == {"returned": 1}


def test_omegaconf_records_the_merged_values(project):
    project.write("base.yaml", "lr: 0.5\nunits: 8\ndepth: 1\n")
    project.write("large.yaml", "lr: 0.7\nunits: 64\n")
    code = """
        import json
        from omegaconf import OmegaConf as O
        print(json.dumps(dict(O.merge(O.load("base.yaml"), O.load("large.yaml"), O.from_cli()))))
    """
    project.write("train.py", code)
    plain, given = tr.run(), tr.run(flags={"lr": 0.1}, args=["depth=3"])
    assert plain.flags == seen(plain) == {"lr": 0.7, "units": 64, "depth": 1}
    assert given.flags == seen(given) == {"lr": 0.1, "units": 64, "depth": 3}


def test_omegaconf_does_not_save_a_flag_into_the_users_file(project):
    file = project.write("c.yaml", "lr: 0.5\n")
    code = "from omegaconf import OmegaConf as O\nO.save(O.load('c.yaml'), 'c.yaml')"
    project.write("train.py", code)
    assert tr.run(flags={"lr": 0.1}).files["c.yaml"].read_text() == "lr: 0.1\n"
    assert file.read_text() == "lr: 0.5\n"


def test_tyro_takes_nested_fields_switches_tuples_and_sub_commands(project):
    code = """
        import dataclasses as d, json, tyro
        @d.dataclass(frozen=True)
        class Adam:
            betas: tuple[float, float] = (0.9, 0.99)
        @d.dataclass(frozen=True)
        class Sgd:
            momentum: float = 0.9
        @d.dataclass
        class Args:
            optim: Adam | Sgd = Adam()
            use_cuda: bool = True
            batch_size: int = 0
        args = tyro.cli(Args)
        args.batch_size = 32
        print(json.dumps(d.asdict(args)))
    """
    project.write("train.py", code)
    adam = tr.run(flags={"optim.betas": [0.5, 0.6], "use_cuda": False})
    assert seen(adam) == {"optim": {"betas": [0.5, 0.6]}, "use_cuda": False, "batch_size": 32}
    assert (adam.flags["optim.betas"], adam.flags["batch_size"]) == ([0.5, 0.6], 32)
    sgd = tr.run(flags={"optim": "sgd", "optim.momentum": 0.1})
    assert seen(sgd)["optim"] == {"momentum": sgd.flags["optim.momentum"]} == {"momentum": 0.1}


def test_lightning_cli_takes_flags_over_its_file_without_the_sub_commands_name(project):
    code = """
        import json
        from lightning.pytorch import cli, demos
        class Model(demos.boring_classes.BoringModel):
            def __init__(self, lr: float = 0.5, units: int = 1):
                super().__init__()
                self.settings = lr, units
        made = cli.LightningCLI(Model, demos.boring_classes.BoringDataModule)
        print("\\n" + json.dumps([*made.model.settings, made.trainer.current_epoch]))
    """
    project.write("train.py", code)
    project.write("c.yaml", "model: {lr: 0.7, units: 4}\ntrainer: {logger: false}\n")
    record = tr.run(flags={"model.lr": 0.1, "trainer.max_epochs": 2}, args=["fit", "-c", "c.yaml"])
    names = "model.lr", "model.units", "trainer.max_epochs"
    assert seen(record) == [record.flags[name] for name in names] == [0.1, 4, 2]


def test_jsonargparse_picks_a_class_and_then_its_arguments(project):
    code = """
        import calendar, json, jsonargparse
        def main(shape: calendar.Calendar, size: int = 1):
            print(json.dumps([type(shape).__name__, shape.firstweekday]))
        jsonargparse.auto_cli(main, as_positional=False)
    """
    project.write("train.py", code)
    record = tr.run(flags={"shape": "calendar.TextCalendar", "shape.firstweekday": 2})
    assert seen(record) == ["TextCalendar", 2] and record.flags["shape.firstweekday"] == 2


def test_absl_with_ml_collections(project):
    config = """
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict({"optim": {"lr": 0.5}, "shape": (1, 2)})
            config.twice = config.optim.get_ref("lr") * 2
            return config.lock()
    """
    code = """
        import json
        from absl import app, flags
        from ml_collections import config_flags
        CONFIG = config_flags.DEFINE_config_file("config", "base.py")
        FAST = flags.DEFINE_bool("fast", True, "")
        app.run(lambda _: print(json.dumps([CONFIG.value.to_dict(), FAST.value])))
    """
    project.write("base.py", config)
    project.write("train.py", code)
    record = tr.run(flags={"config.optim.lr": 0.1, "fast": False}, args=["--config.shape=(3,4)"])
    assert seen(record) == [{"optim": {"lr": 0.1}, "shape": [3, 4], "twice": 0.2}, False]
    assert record.flags == {
        "config": "base.py", "fast": False,
        "config.optim.lr": 0.1, "config.shape": [3, 4], "config.twice": 0.2,
    }  # fmt: skip


def test_fire_sets_a_class_and_its_method_and_keeps_text(project):
    code = """
        import fire, json
        class Job:
            def __init__(self, name="x"):
                self.name = name
            def train(self, data, lr=0.5):
                print(json.dumps({"name": self.name, "data": data, "lr": lr}))
        fire.Fire(Job)
    """
    project.write("train.py", code)
    record = tr.run(flags={"name": "1e3", "lr": 0.1}, args=["train", "a.csv"])
    assert seen(record) == record.flags == {"name": "1e3", "data": "a.csv", "lr": 0.1}


def test_flags_says_where_the_metrics_will_come_from(project):
    project.write("train.py", "import xgboost\nROUNDS = 3\nxgboost.train({}, None, ROUNDS)")
    shown = project.cli("flags").stdout
    assert shown.index("ROUNDS") < shown.index("XGBoost") < shown.index("printed lines")


def test_flags_says_why_it_could_not_reach_the_parser(project):
    project.write("train.py", "import absent_library, tyro\ntyro.cli(print)")
    assert "No module named 'absent_library'" in project.cli("flags").stderr


def test_trials_settle_a_key_that_the_code_never_names(project):
    project.write("c.yaml", "lr: 0.1\ndrop: 0.1")
    code = """
        import hydra
        @hydra.main(version_base=None, config_path=".", config_name="c")
        def main(cfg):
            print("loss:", cfg.lr)
        main()
    """
    project.write("train.py", code)
    assert "identical" in project.refused("tune", "drop=0.2,0.3", "--minimize", "loss")


def test_two_configurations_that_hydra_composes(project):
    project.write("conf/train.yaml", "lr: 0.1\nsize: 8")
    code = """
        from hydra import compose, initialize
        with initialize(version_base=None, config_path="conf"):
            cfg, large = compose("train"), compose("train", overrides=["size=1000"])
        cfg.lr = 0.5
        print("loss:", cfg.lr * cfg.size, "error:", 2000 / large.size)
    """
    project.write("train.py", code)
    record = tr.run(flags={"size": 2})
    assert record.flags == {"lr": 0.5, "size": 2, "train_2.size": 1000}
    assert record.metrics == {"loss": 1, "error": 2}
