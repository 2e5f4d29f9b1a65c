"""Studies from before ids, with one name, stay apart when their runs folders are merged."""

import json
import shutil

import pytest

import trialrun as tr

SEARCH = """
    import sys, trialrun as tr
    folder, goal, *values = sys.argv[1:]
    space = {"x": list(map(int, values))}
    tr.tune(lambda run: run.flags.x, space, **{goal: "y"}, study="s", dir=folder, verbose=False)
"""


def old_study(project, folder, *words):
    project.python("search.py", folder, *words)
    root = project.dir / folder
    (root / "_studies/s.json").unlink()
    next(root.glob("_studies/s.*")).rename(root / "_studies/s")
    for path in root.glob("*/run.json"):
        header = json.loads(path.read_text())
        del header["study_id"]
        path.write_text(json.dumps(header))
    return root


def test_each_keeps_its_own_trials(project):
    project.write("search.py", SEARCH)
    long = old_study(project, "long", "minimize", 1, 2, 3, 99)
    short = old_study(project, "short", "maximize", 10, 20)
    for first, last, own, best in ((long, short, [10, 20], 20), (short, long, [1, 2, 3, 99], 1)):
        shutil.rmtree(project.runs, ignore_errors=True)
        for each in (first, last):
            shutil.copytree(each, project.runs, dirs_exist_ok=True)
        study = tr.Study("s")
        assert [trial.score for trial in study.trials] == own
        assert study.best.score == tr.get("best:s").score == best
        assert len(tr.runs(study="s", limit=9)) == len(own)
        (other,) = {run.study for run in tr.runs()} - {"s"}
        assert len(tr.runs(study=other)) == 6 - len(own)
        with pytest.raises(tr.UsageError, match="lost its settings"):
            tr.get(f"best:{other}")
    with pytest.raises(tr.UsageError, match=r"merge of runs folders.*--warm-start s"):
        tr.Study("s", minimize="y")
    assert other in project.cli("ls", "--columns", "study").stdout
