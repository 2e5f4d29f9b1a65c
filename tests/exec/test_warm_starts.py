"""A forked trial gets the libraries that `python` would give it, or starts over without them."""

import os
import textwrap

import pytest

import trialrun as tr

# Stand-ins that import in no time, under names that the fork server preloads.
LIBRARIES = {
    "xgboost/__init__.py": """
        import os, random
        import helper_of_xgboost
        try:
            import optional_speedup
        except ImportError:
            optional_speedup = None
        IMPORTED_BY = os.getpid()
        ANSWER = int(os.environ.get("MODE", 1)) + helper_of_xgboost.ANSWER
        ANSWER += 100 * bool(optional_speedup)
        os.environ.setdefault("LEVEL", "1")
    """,
    "xgboost/extra.py": "import os\nANSWER = int(os.environ.get('EXTRA', 1))",
    "helper_of_xgboost.py": "ANSWER = 0",
    "jax.py": "import os, random\nIMPORTED_BY = os.getpid()\nrandom.random()",
}
RESULT = "\nprint('loss:', xgboost.ANSWER + n)\n"
SETUPS = {
    "a vendored copy": "sys.path.insert(0, 'vendor')\nimport xgboost",
    "a site folder": "import site\nsite.addsitedir('extras')\nimport xgboost",
    "a variable, then a lazy import": "os.environ['MODE'] = '5'\nxgboost = lazy.load()",
    "a variable from a flag": "os.environ.update(MODE=str(10 * n))\nimport xgboost",
    "dotenv": "import dotenv\ndotenv.load_dotenv('settings.env')\nimport xgboost",
    "a variable, then a submodule": (
        "import xgboost\nos.environ['EXTRA'] = '4'\nfrom xgboost import extra as xgboost"
    ),
    "a default that the library sets too": (
        "os.environ.setdefault('LEVEL', '3')\nimport xgboost\n"
        "xgboost.ANSWER = int(os.environ['LEVEL'])"
    ),
    "import_module": (
        "import importlib\nsys.path.insert(0, 'vendor')\n"
        "xgboost = importlib.import_module('xgboost')"
    ),
    "a stub for its dependency": (
        "sys.modules['helper_of_xgboost'] = type(sys)('stub')\n"
        "sys.modules['helper_of_xgboost'].ANSWER = 30\nimport xgboost"
    ),
    "a stub for what it lacks": "sys.modules['optional_speedup'] = type(sys)('s')\nimport xgboost",
    "an import hook": (
        "from importlib.machinery import PathFinder\n"
        "class Hook:\n"
        "    def find_spec(self, name, path, target=None):\n"
        "        return PathFinder.find_spec(name, ['vendor'])\n"
        "sys.meta_path.insert(0, Hook())\nimport xgboost"
    ),
    "a seed before an import that draws": (
        "import xgboost, random\nrandom.seed(0)\nimport jax\n"
        "xgboost.ANSWER = random.randrange(1000)"
    ),
}


@pytest.fixture
def project(project, tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("installed") / "site-packages"
    for name, text in LIBRARIES.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(textwrap.dedent(text))
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    project.write("vendor/xgboost/__init__.py", "ANSWER = 7")
    project.write("extras/optional_speedup.py", "")
    project.write("lazy.py", "def load():\n    import xgboost\n    return xgboost")
    project.write("settings.env", "MODE=8")
    return project


def assert_like_python(project, body):
    expected = []
    for n in (2, 1):
        project.write("train.py", f"import os, sys, lazy\nn = {n}\n{body}{RESULT}")
        expected.insert(0, float(project.python("train.py").stdout.split()[-1]))
    trials = tr.tune("train.py", {"n": [1, 2]}, minimize="loss").trials
    assert [(t.status, t.attempt, t.score) for t in trials] == [
        ("completed", 1, each) for each in expected
    ]


@pytest.mark.parametrize("setup", SETUPS)
def test_a_trial_gets_the_library_that_python_would(project, setup):
    assert_like_python(project, SETUPS[setup])


@pytest.mark.parametrize("name", ["xgboost", "helper_of_xgboost"])
def test_a_local_module_shadows_a_preloaded_one(project, name):
    project.write(f"{name}.py", "ANSWER = 40")
    assert_like_python(project, "import xgboost")


def test_a_variable_that_only_native_code_reads(project):
    project.write(
        "train.py",
        """
        import os
        n = 1
        os.putenv("OPENBLAS_CORETYPE", "Nehalem")
        import numpy, threadpoolctl
        print("old:", int(threadpoolctl.threadpool_info()[0]["architecture"] == "Nehalem"))
        """,
    )
    expected = int(project.python("train.py").stdout.split()[-1])
    said = project.cli("tune", "train.py", "n=1,2").stderr
    assert [run.metrics["old"] for run in tr.runs()] == [expected] * 2
    assert said.count("start cold: the script sets OPENBLAS_CORETYPE before it imports numpy") == 1


def test_an_ordinary_script_stays_warm(project):
    project.write("optional_speedup/images.txt", "a folder of data, which is no module")
    project.write(
        "train.py",
        """
        import builtins, os, sys, lazy
        n = 1
        sys.path.insert(0, os.path.dirname(__file__) + "/..")
        os.environ["WANDB_PROJECT"] = "mine"
        os.makedirs("out")
        had_level = "LEVEL" in os.environ
        import numpy
        xgboost = lazy.load()
        os.environ["MODE"] = os.environ["OPENBLAS_NUM_THREADS"] = "2"
        print("warm:", int(xgboost.IMPORTED_BY != os.getpid()), "early:", int(had_level))
        print("level:", os.environ["LEVEL"], "plain:", int(type(builtins.__import__) is type(len)))
        """,
    )
    assert "the script" not in project.cli("tune", "train.py", "n=1,2").stderr
    assert [run.metrics for run in tr.runs()] == [
        {"warm": 1, "early": 0, "level": 1, "plain": 1}
    ] * 2


@pytest.mark.parametrize("workers", [1, 3])
def test_a_trial_starts_over_as_if_nothing_had_happened(project, workers):
    project.write(
        "train.py",
        """
        import os, jax, lazy
        import trialrun as tr
        n = tr.flags(n=1).n
        os.makedirs("out")
        for folder in ("out", tr.run_dir()):
            with open(f"{folder}/notes.txt", "a") as file:
                file.write("once")
        print("accuracy: 0.5")
        for step in (1, 2):
            tr.log({"loss": 50 + n, "sample": tr.Text("hello")}, step=step)
        os.environ["MODE"] = "5"
        warm = jax.IMPORTED_BY != os.getpid()
        tr.log({"loss": lazy.load().ANSWER + n, "warm": warm}, step=3)
        """,
    )
    curves = set()

    class Watcher(tr.pruners.Pruner):
        def judge(self, search, trial):
            curves.add(tuple(trial.steps))

    study = tr.tune(
        "train.py", {"n": [1, 2, 3]}, minimize="loss", workers=workers, pruner=Watcher()
    )
    assert curves == {(1,), (1, 2), (1, 2, 3)} and len(tr.runs()) == 3
    for run in study.trials:
        n = run.flags["n"]
        assert (run.status, run.attempt, run.metrics["warm"]) == ("completed", 1, 1)
        assert list(run.history("loss").values) == [50 + n, 50 + n, 5 + n]
        assert len(run.history("accuracy").values) == 1
        assert (run.dir / "console-1.log").read_text().count("accuracy") == 1
        assert [path.read_text() for path in run.dir.glob("files/**/*.txt")] == ["once"] * 2
        assert len(run.media("sample")) == 2


def test_in_place_a_trial_starts_over_before_it_writes(project):
    project.write(
        "train.py",
        f"""
        import os
        n = 1
        with open("notes.txt", "a") as file:
            file.write(str(n))
        os.environ["MODE"] = "5"
        import xgboost
        {RESULT.strip()}
        """,
    )
    study = tr.tune("train.py", {"n": [1, 2]}, minimize="loss", in_place=True)
    assert [trial.score for trial in study.trials] == [6, 7]
    assert (project.dir / "notes.txt").read_text() == "12"


def test_flags_are_read_with_the_library_that_python_would_import(project):
    project.write(
        "train.py",
        """
        import argparse, sys
        sys.path.insert(0, "vendor")
        import xgboost
        parser = argparse.ArgumentParser()
        parser.add_argument(f"--depth{xgboost.ANSWER}", type=int, default=1)
        print("loss:", parser.parse_args().depth7)
        """,
    )
    assert tr.tune("train.py", {"depth7": [3, 4]}, minimize="loss").best.score == 3


def test_a_function_gets_its_callers_copy_of_a_library(project):
    project.write(
        "search.py",
        """
        import sys
        sys.path.insert(0, "vendor")
        import xgboost
        import trialrun as tr
        def train(run):
            return xgboost.ANSWER + run.flags["n"]
        print(tr.tune(train, {"n": [1, 2]}, minimize="loss", workers=2).best.score)
        """,
    )
    assert float(project.python("search.py").stdout.split()[-1]) == 8
