"""A flag that the script replaces in a copy, a local variable or a child, and what is no such."""

import pytest

import trialrun as tr

HEAD = """
import argparse, copy, json, multiprocessing, sys
def parse():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--size", type=int, default=8)
    parser.add_argument("--widths", type=int, nargs="+", default=[4, 4])
    return parser.parse_args()
def train(lr):
    for epoch in 1, 2:
        print(f"epoch {epoch} loss: {2 * lr / epoch}")
best = json.loads('{"lr": 0.5}')
"""


def script(body):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f"{HEAD}def main():\n    args = parse()\n{lines}if __name__ == '__main__':\n    main()"


def in_child(method, change):
    start = f"multiprocessing.get_context({method!r}).Process(target=work, args=[args])"
    code = script(f"child = {start}\nchild.start()\nchild.join()")
    return code.replace("def main", f"def work(a):\n    {change}\n    train(a.lr)\ndef main")


REPLACED = {
    "a copy": script("print(args.lr)\ncfg = copy.copy(args)\ncfg.lr = 0.5\ntrain(cfg.lr)"),
    "a dict": script(
        "json.dump(vars(args), sys.stderr)\nd = vars(args).copy()\nd['lr'] = best['lr']\n"
        "train(d['lr'])"
    ),
    "a merge": script("cfg = {**vars(args), **best}\ntrain(cfg.get('lr'))"),
    "a loop": script("d = dict(vars(args))\nfor k in best:\n    d[k] = best[k]\ntrain(d['lr'])"),
    "a filter": script("d = {k: v for k, v in vars(args).items() if v} | best\ntrain(d['lr'])"),
    "a fallback": script("lr = float(best.get('lr', args.lr))\ntrain(lr)"),
    "a new dict": script("d = {'lr': args.lr}\nd['lr'] = 0.5\ntrain(d['lr'])"),
    "a variable": script("lr = args.lr\nif args.size == 8:\n    lr = 0.5\ntrain(lr)"),
    "a parameter": script("def f(lr, n):\n    if n: lr = 0.5\n    train(lr)\nf(args.lr, 8)"),
    "an argument": script("def fit(c): train(c['lr'])\nfit(vars(args) | best)"),
    "a helper": script("import helper\ntrain(helper.tuned(args).lr)"),
    "a fork": in_child("fork", "a.lr = best['lr']"),
    "a spawn": in_child("spawn", "if a.size: a.lr = 0.5"),
    "a constant": "lr = 0.1\ndef f():\n    x = lr\n    x = 0.5\n    print('loss:', x)\nf()",
}
COPY = "e = copy.copy(args)\ne.lr = 0.5\ntrain(e.lr)\n"
ORDINARY = {
    "an evaluation": COPY + "train(args.lr)",
    "a method": f"class M:\n    def fit(self): train(args.lr)\n{COPY}M().fit()",
    "a method named save": "class M:\n    def save(self, x): self.x = x\n"
    f"m = M()\nm.save(args.lr)\n{COPY}train(m.x)",
    "a dumped file": "with open('c.json', 'w') as f: json.dump(vars(args), f)\n"
    f"{COPY}train(json.load(open('c.json'))['lr'])",
    "a saved copy": "d = dict(vars(args), lr='x')\njson.dump(d, sys.stderr)\ntrain(args.lr)",
    "another branch": "lr = args.lr\nif args.size == 1:\n    lr = 0.5\ntrain(lr)",
    "a return": "def f(x):\n    if best: return x\n    x = 0.5\n    return x\ntrain(f(args.lr))",
    "a warm-up": "for at in 0, 1:\n    lr = args.lr\n    if not at: lr = 0.5\n    train(lr)",
    "two phases": "def f(lr, n):\n    if n: lr = 0.5\n    train(lr)\nf(args.lr, 1)\nf(args.lr, 0)",
    "fallbacks": "for d in best, {}:\n    lr = d.get('lr', args.lr)\n    train(lr)",
    "arguments last": "d = {**best, **vars(args)}\ntrain(d['lr'])",
    "restored": "d = vars(args) | best\nd.update(json.loads('{\"lr\": 0.25}'))\ntrain(d['lr'])",
}
HELPER = "import copy\ndef tuned(a):\n    a = copy.copy(a)\n    a.lr = 0.5\n    return a"


@pytest.mark.parametrize("case", REPLACED)
def test_the_record_has_the_value_that_trained(project, case):
    project.write("helper.py", HELPER)
    project.write("train.py", REPLACED[case])
    record = tr.run("train.py", {"lr": 0.25})
    assert record.flags["lr"] == record.metrics["loss"] == 0.5


@pytest.mark.parametrize("case", ORDINARY)
def test_a_value_that_trains_stays_in_the_record(project, case):
    project.write("train.py", script(ORDINARY[case]))
    record = tr.run("train.py", {"lr": 0.25})
    assert record.flags["lr"] == record.metrics["loss"] == 0.25


def test_a_default_that_a_merge_replaces(project):
    project.write("train.py", REPLACED["a merge"])
    assert tr.run().flags == {"lr": 0.5, "size": 8, "widths": [4, 4]}


def test_an_item_of_a_list(project):
    project.write("train.py", script("args.widths[0] = 9"))
    assert tr.run(flags={"widths": [1, 2]}).flags["widths"] == [9, 2]


@pytest.mark.parametrize("case", ["a copy", "a spawn"])
def test_a_search_stops(project, case):
    project.write("train.py", REPLACED[case])
    assert "makes no difference" in project.refused("tune", "lr=0.2,0.3", "--minimize", "loss")
    assert not any(record.status == "completed" for record in tr.runs())


@pytest.mark.parametrize(("trained", "code"), [("cfg", 2), ("args", 0)])
def test_trials_settle_which_of_two_used_values_trains(project, trained, code):
    copying = "cfg = copy.copy(args)\ncfg.lr = 0.5\nseen = args.lr + cfg.lr"
    project.write("train.py", script(f"{copying}\ntrain({trained}.lr * args.size)"))
    words = "--minimize", "loss", "--pruner", "none", "--trials", 5 if code else 3
    done = project.cli("tune", "lr=0.01..0.4", "size=1..1000", *words, code=code)
    assert ("differ only in flag 'lr' have identical results" in done.stderr) == bool(code)


METHOD = """class M:
    def __init__(self, lr): self.lr = lr
    def reset(self): self.lr = 0.5
    def fit(self, size): {}train(self.lr * size)
M(args.lr).fit(args.size)"""


def test_trials_settle_whether_a_method_replaces_it(project):
    project.write("train.py", script(METHOD.format("self.reset(); ")))
    assert "sets it too" in project.refused("tune", "lr=0.2,0.3", "--minimize", "loss")
    project.write("train.py", script(METHOD.format("")))
    words = "--minimize", "loss", "--trials", 4, "--study", "s"
    project.cli("tune", "lr=0.01..0.4", "size=1..1000000", *words)
    assert len({trial.flags["size"] for trial in tr.runs(study="s")}) >= 3


OPTION = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--lr')\n"
FIT = """import random
def fit(rate): print("loss:", random.random())
class Model:
    def fit(self, lr): print("loss:", random.random())
"""
NOISY = OPTION + FIT
UNREAD = {
    "an option": (OPTION + "print(parser.parse_args())\nprint('loss: 1')", "never reads it"),
    "a constant": ("lr = 0.1\nprint('loss:', len(dict(lr=0.5)))", "never reads it"),
    "an unused parameter": (NOISY + "fit(parser.parse_args().lr)", "never reads it"),
    "passed on to one": (NOISY + "def f(lr): fit(rate=lr)\nf(parser.parse_args().lr)", "never"),
    "a method's": (NOISY + "model = Model()\nmodel.fit(parser.parse_args().lr)", "never reads it"),
    "a constant for one": (FIT + "lr = 0.1\nfit(lr)", "never reads it"),
    "a hidden constant": ("lr = 0.1\ndef f(lr=0.5):\n    print('loss:', lr)\nf()", "identical"),
}


@pytest.mark.parametrize("case", UNREAD)
def test_a_search_over_a_flag_that_nothing_reads_stops(project, case):
    code, said = UNREAD[case]
    project.write("train.py", code)
    assert said in project.refused("tune", "lr=0.2,0.3", "--minimize", "loss")


def test_a_flag_that_only_one_of_two_functions_uses_is_read(project):
    choice = "{'a': fit, 'b': lambda a: print('loss:', a.lr)}['b'](args)"
    project.write("train.py", f"{NOISY}args = parser.parse_args()\nif 0: fit(args.lr)\n{choice}")
    assert tr.tune("train.py", space={"lr": [0.2, 0.3]}, minimize="loss").best.score == 0.2


def test_a_flag_that_only_a_file_passes_on_is_read(project):
    project.write("c.json", '{"rate": 0.1}')
    code = """
        import argparse, json
        parser = argparse.ArgumentParser()
        parser.add_argument("--rate", type=float)
        parser.add_argument("--config", default="c.json")
        print("loss:", *json.load(open(parser.parse_args().config)).values())
    """
    project.write("train.py", code)
    assert tr.tune("train.py", space={"rate": [0.2, 0.3]}, minimize="loss").best.score == 0.2


def test_an_option_whose_action_sets_another_is_read(project):
    code = """
        import argparse
        class Preset(argparse.Action):
            def __call__(self, parser, args, value, option): args.size = len(value)
        parser = argparse.ArgumentParser()
        parser.add_argument("--preset", action=Preset)
        print("loss:", parser.parse_args().size)
    """
    project.write("train.py", code)
    assert tr.tune("train.py", space={"preset": ["s", "xl"]}, minimize="loss").best.score == 1


def test_a_command_that_overwrites_its_configuration(project):
    project.write("c.json", '{"lr": 0.1}')
    code = "import json\nc = json.load(open('c.json'))\nc['lr'] = 0.5\nprint('loss:', c['lr'])"
    project.write("fit.py", code)
    command = ["--command", "python3 fit.py c.json"]
    project.cli("run", *command, "lr=0.2")
    assert tr.get().flags == {"lr": 0.5}
    assert "fit.py line 3" in project.refused("tune", *command, "lr=0.2,0.3", "--minimize", "loss")
    project.write("train.py", "import os\nos.system('python3 fit.py')")
    assert tr.run("train.py", {"lr": 0.2}, args=["c.json"]).flags == {"lr": 0.5}
    project.write("fit.sh", 'lr=$1\nlr=0.5\necho "loss: $lr"')
    words = "--command", "sh fit.sh {lr}", "lr=0.2,0.3", "--minimize", "loss"
    assert "fit.sh line 2" in project.refused("tune", *words)


def test_arguments_that_the_script_merges_into_its_file(project):
    project.write("c.json", '{"SOLVER": {"LR": 0.1}}')
    code = """
        import json, sys
        cfg = json.load(open(sys.argv[1]))
        print("loss:", dict(zip(sys.argv[2::2], sys.argv[3::2]))["SOLVER.LR"])
    """
    project.write("train.py", code)
    raw = ["--", "c.json", "SOLVER.LR", "0.5"]
    project.cli("run", *raw)
    assert tr.get().flags == {"SOLVER.LR": 0.5}
    assert "Keep one" in project.refused("run", "SOLVER.LR=0.2", *raw)


def test_repeats_with_a_seed_that_the_parser_leaves_to_the_file(project):
    project.write("c.json", '{"seed": 42}')
    code = """
        import argparse, json
        parser = argparse.ArgumentParser()
        parser.add_argument("--config", default="c.json")
        parser.add_argument("--seed")
        args = parser.parse_args()
        print("loss:", args.seed or json.load(open(args.config))["seed"])
    """
    project.write("train.py", code)
    project.cli("tune", "--repeats", 2, "--minimize", "loss")
    assert [(each.flags["seed"], each.score) for each in tr.runs()] == [(43, 43), (42, 42)]
