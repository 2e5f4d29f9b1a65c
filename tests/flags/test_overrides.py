"""The record has the value that a script ended up with. A search stops at an override."""

import pytest

import trialrun as tr

PARSER = """
import argparse, json, types
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--size", type=int, default=8)
"""
TRAIN = "for epoch in 1, 2: print(f'epoch {epoch} loss: {%s / epoch}')"


def parsed(change, in_function=False):
    body = ["args = parser.parse_args()", *change.splitlines(), TRAIN % "args.lr"]
    if in_function:
        body = ["def main():", *(f"    {line}" for line in body), "main()"]
    return PARSER + "\n".join(body)


def constant(change):
    return f"lr = 0.1\nsize = 8\n{change}\n{TRAIN % 'lr'}"


# Each with the number of trials that may complete before the override is known.
OVERRIDES = {
    "assignment": (parsed("print(args, args.lr)\nargs.lr = 0.5"), 0),
    "in a function": (
        parsed("config = types.SimpleNamespace(lr=0.5)\nargs.lr = config.lr", True),
        0,
    ),
    "setattr": (
        parsed("for key, value in {'lr': 0.5}.items(): setattr(args, key, value)", True),
        0,
    ),
    "update": (parsed("vars(args).update(json.loads('{\"lr\": 0.5}'))"), 1),
    "update in a function": (parsed("vars(args).update(lr=0.5)", True), 1),
    "a new namespace": (parsed("args = argparse.Namespace(**vars(args) | {'lr': 0.5})"), 1),
    "a fallback": (parsed("args.lr = {'lr': 0.5}.get('lr', args.lr)"), 4),
    "exec": (constant("def later(): return lr\nexec('lr = 0.5')"), 0),
    "globals": (constant("globals().update(lr=0.5)"), 0),
    "a star import": (constant("from small import *"), 0),
}
DERIVED = {
    "scaled": parsed("args.lr *= 4"),
    "through a variable": parsed("base = args.lr\nargs.lr = base * 4", True),
    "through the dict": parsed("for key in ['lr']: vars(args)[key] *= 4\npass", True),
    "a constant": constant("lr = lr * 4"),
    "in executed code": constant("exec('lr *= 4')"),
}


@pytest.mark.parametrize(("script", "most"), OVERRIDES.values(), ids=list(OVERRIDES))
def test_an_override_is_recorded_and_stops_a_search(project, script, most):
    project.write("small.py", "lr = 0.5")
    project.write("train.py", script)
    assert tr.run("train.py").flags == {"lr": 0.5, "size": 8}
    message = project.refused("tune", "lr=0.01..0.4", "--minimize", "loss", "--trials", 12)
    assert "flag 'lr'" in message and "makes no difference" in message
    assert sum(run.status == "completed" for run in tr.runs() if run.study) <= most


@pytest.mark.parametrize("script", DERIVED.values(), ids=list(DERIVED))
def test_a_derived_value_takes_effect_and_is_rerun_from_the_given_one(project, script):
    project.write("train.py", script)
    study = tr.tune("train.py", {"lr": [1.0, 2.0, 3.0]}, minimize="loss")
    assert [(each.flags["lr"], each.score) for each in study.trials] == [(4, 2), (8, 4), (12, 6)]
    assert "lr=1" in study.summary() and tr.rerun(study.best).metrics["loss"] == 2
    assert tr.rerun(tr.run("train.py")).metrics["loss"] == 0.2
    assert "0.4 (changed from 0.1)" in project.cli("show").stdout


@pytest.mark.parametrize(
    "script",
    [
        parsed("args.lr = min(args.lr, 1.5)"),
        parsed("if args.lr > 1.5: args.lr = 1.5"),
        parsed("if args.size == 1: args.lr = 0.5"),
        parsed("print('loss: {lr}'.format(**vars(args)))\nargs.lr = 0.5"),
        parsed("vars(args).update({1: {'lr': 0.5}, 2: {}}[args.size])"),
        parsed("vars(args).update({1: {'lr': 0.5}, 2: {}}[args.size])", True),
        parsed("for at in 1, 2:\n    if at == 2: args.lr = 0.5\n    step = args.lr * 2"),
        parsed("lr, args.lr = args.lr, object()\nargs.lr = lr"),
    ],
    ids=[
        "a cap",
        "a cap by if",
        "for one value of another",
        "a second phase",
        "a preset",
        "a preset in a function",
        "a late drop",
        "an object",
    ],
)
def test_a_value_that_may_matter_does_not_stop_a_search(project, script):
    project.write("train.py", script if "args.size" in script else f"{script}\nrange(args.size)")
    study = tr.tune("train.py", {"size": [1, 2], "lr": [3.0, 2.0, 1.0]}, minimize="loss")
    assert [trial.status for trial in study.trials] == ["completed"] * 6


@pytest.mark.parametrize(
    "script",
    [
        parsed("for _ in range(3): args.lr *= 0.5", True),
        constant("for _ in range(3): lr *= 0.5"),
        parsed(f"{TRAIN % 'args.lr'}\nargs.lr = 1e-5", True),
        parsed("for at in range(3):\n    if at == 2: args.lr = 1e-5\n    print(args.lr)"),
        constant("def decay():\n    global lr\n    lr *= 0.5\ndecay()\ndecay()"),
    ],
)
def test_a_schedule_leaves_the_flag_as_it_began(project, script):
    project.write("train.py", script)
    assert tr.run("train.py").flags["lr"] == 0.1


@pytest.mark.parametrize(
    "change",
    [
        "cli = dict(vars(args))\nvars(args).update(lr=0.5)\nvars(args).update(cli)",
        "base = vars(args).copy()\nargs.lr = 0.5\nvars(args).update(base)",
        "old = args.lr\nargs.lr = 0.5\nargs.lr = old",
    ],
)
def test_a_value_that_is_restored_is_no_override(project, change):
    project.write("train.py", parsed(change))
    assert "warning" not in project.cli("tune", "lr=1,2,3", "--minimize", "loss", "--yes").stderr
    assert (tr.get().flags["lr"], tr.get().score) == (3, 1.5)


def test_a_secret_that_the_script_assigns_is_masked(project):
    change = "args.api_key = 'Fil3' + 'Secr3tVal'\nprint(args)"
    project.write("train.py", parsed(change))
    assert "api_key='***'" in tr.run("train.py").output()


def test_a_cap_lets_a_grid_reach_the_values_under_it(project):
    project.write("train.py", parsed("args.lr = min(args.lr, 2.0)"))
    assert tr.tune("train.py", {"lr": "9,8,7,6,5,4,1"}, minimize="loss").best.score == 0.5


def test_a_click_command_that_overwrites_its_argument(project):
    command = "import click\n@click.command()\n@click.option('--lr', default=0.1)"
    project.write(
        "train.py", f"{command}\ndef main(lr):\n    lr = 0.5\n    print('loss:', lr)\nmain()"
    )
    assert tr.run("train.py").flags == {"lr": 0.5}
    assert "train.py line 5" in project.refused("tune", "lr=0.2,0.3", "--yes")


def test_a_blocked_signal_stays_pending(project):
    block = "import os, signal as s, time\ns.pthread_sigmask(s.SIG_BLOCK, [s.SIGALRM])"
    project.write("train.py", parsed(f"{block}\nos.kill(os.getpid(), s.SIGALRM); time.sleep(0.3)"))
    assert tr.run("train.py").status == "completed"


def test_the_message_names_the_file_that_overrides(project):
    project.write("small.py", "size = 2\nlr = 0.5")
    project.write("train.py", constant("import sys\nexec(open(sys.argv[1]).read())"))
    done = project.cli("run", "train.py", "lr=0.2", "--", "small.py")
    assert "given 0.2, but the script sets it to 0.5 (small.py line 2)" in done.stderr


def test_a_killed_run_has_the_changed_value(project):
    wait = "import trialrun as tr\nwhile tr.get().flags['lr'] != 0.5: pass\nimport os; os._exit(9)"
    project.write("train.py", parsed(f"vars(args).update(lr=0.5)\n{wait}", True))
    project.cli("run", code=9, timeout=60)
    assert tr.get().flags["lr"] == 0.5


@pytest.mark.parametrize(("loss", "warns"), [("1", True), ("min(9 - lr, 5)", False)])
def test_identical_results_warn_only_if_all_are(project, loss, warns):
    project.write("train.py", f"lr = 1\nprint('loss:', {loss})")
    done = project.cli("tune", "lr=1..5", "--minimize", "loss", "--yes")
    assert ("identical results" in done.stderr) == warns


def test_a_trial_that_is_pruned_as_its_override_is_noticed_records_the_value_used(project):
    project.write(
        "train.py",
        parsed("vars(args).update(lr=Late(0.5))", True).replace(
            "def main():",
            """
class Late(float):
    pruned, tolist = False, float.__float__
    @property
    def ndim(self):  # which trialrun reads on noticing the change
        import time
        if not Late.pruned:
            Late.pruned = print("epoch 3 loss: 9", flush=True) or True
            time.sleep(60)
def main():""",
        ),
    )
    words = "--minimize", "loss", "--trials", 1, "--pruner", "threshold:upper=5"
    project.cli("tune", "lr=0.01..0.4", *words, code=None)
    assert (tr.get().status, tr.get().flags["lr"]) == ("pruned", 0.5)
