"""Top-level dicts, classes and dataclasses of settings."""

import pytest

import trialrun as tr

DATACLASS = "from dataclasses import dataclass\n@dataclass\nclass Config:\n    lr: float = 0.5\n"
STYLES = {
    "config.lr": ("config = {'lr': 0.5, 'net': {'units': 3}}", "config['lr']"),
    "config.optim.lr": ("config = dict(optim=dict(lr=0.5))", "config['optim']['lr']"),
    "CFG.lr": ("class CFG:\n    lr = 0.5\n    twice = 2 * lr", "CFG.twice / 2"),
    "cfg.lr": (DATACLASS + "cfg = Config()", "cfg.lr"),
    "mine.lr": (DATACLASS.replace("0.5", "9.0") + "mine = Config(lr=0.5)", "mine.lr"),
    "settings.LR": ("import settings", "settings.LR"),
    "LR": ("from settings import *", "LR"),
}


@pytest.mark.parametrize("flag", STYLES)
def test_a_setting_is_recorded_and_can_be_given(project, flag):
    project.write("settings.py", "LR = 0.5\n")
    project.write("train.py", "{}\nprint('loss:', {})".format(*STYLES[flag]))
    for record, lr in (tr.run(), 0.5), (tr.run(flags={flag: 0.1}), 0.1):
        assert record.flags[flag] == record.metrics["loss"] == lr


def test_results_tables_and_models_are_no_settings(project):
    code = """
        best, names, config = {"loss": 9.0}, {0: "cat"}, {"lr": 0.5}
        class Model(dict):
            width = 3
        for step in range(2):
            best["loss"] = config["lr"] * Model.width
    """
    project.write("train.py", code)
    assert tr.run().flags == {"config.lr": 0.5}


def test_a_search_over_a_setting_that_the_script_replaces_is_stopped(project):
    project.write("train.py", "C = {'lr': 0.5}\nC['lr'] = 0.7\nprint('loss:', C['lr'])")
    assert "makes no difference" in project.refused("tune", "C.lr=0.1,0.2,0.3", "--minimize=loss")
    assert {record.flags["C.lr"] for record in tr.runs()} == {0.7}


@pytest.mark.parametrize(
    "code",
    [
        "class C:\n    lr = 0.5\ndef f():\n    c = C()\n    c.lr = 0.7\n    print(c.lr)\nf()",
        "C = {'lr': 0.5}\nmine = C.copy()\nmine.update([('lr', 0.7)])\nprint(mine['lr'])",
        "C = {'lr': 0.5}\nprint({**C, 'lr': 0.7}['lr'])",
    ],
)
def test_a_setting_that_a_copy_replaces(project, code):
    project.write("train.py", code)
    record = tr.run(flags={"C.lr": 0.1})
    assert record.flags["C.lr"] == float(record.output()) == 0.7


def test_of_hundreds_of_flags_the_given_ones_are_shown_first(project):
    project.write("train.py", f"config = { {f'n{at}': at for at in range(250)} }")
    project.cli("run", "config.n200=1")
    assert project.cli("show").stdout.partition("flags\n")[2].split()[0] == "config.n200"
    assert "config.n200" in project.cli("ls").stdout
