"""Each trial of a generated project equals plain `python` on a copy that was edited by hand,
and each search names the winner that the test works out from the models that plain `python` leaves.

`DIFFERENTIAL_SEEDS=200 pytest tests/exec/test_differential.py -s` runs more, and prints how often
the search refused.
"""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from generated_projects import DEFAULTS, Shape
from generated_trainings import CANDIDATES, Training
from harness import COMMAND
from systems import SYSTEMS, on

import trialrun as tr

SEEDS = range(int(os.environ.get("DIFFERENTIAL_SEEDS", "9")))
TRAININGS = range(int(os.environ.get("DIFFERENTIAL_SEEDS", "22")))
RATES, SIZES = (0.125, 0.25), (1, 2)
COMMIT = "git init -q . && git add . && git -c user.name=a -c user.email=a@a.invalid commit -qm a"


@pytest.fixture(scope="module")
def endings():
    counts = Counter()
    yield counts
    print(f"\nsearches that were right, and refused: {counts['right']}, {counts['refused']}")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The loss of a project with these values, from a copy that nothing has run in."""
    losses = {}

    def loss_of(shape, rate, size):
        if (shape, rate, size) not in losses:
            home = tmp_path_factory.mktemp("plain")
            create(shape, home / "project", home / "scratch", {"rate": rate, "size": size})
            said = subprocess.check_output([sys.executable, "train.py"], cwd=home / "project")
            losses[shape, rate, size] = float(said.removeprefix(b"loss:"))
        return losses[shape, rate, size]

    return loss_of


def create(shape, folder, scratch, values):
    shape.write(folder, scratch, values)
    if shape.extra == "git":
        subprocess.run(COMMIT, shell=True, cwd=folder, check=True)


def contents(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    ours = {"trialruns", "__pycache__"}
    return {path: path.read_bytes() for path in paths if ours.isdisjoint(path.parts)}


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_search_is_right_or_refused(project, tmp_path_factory, plain, endings, seed, system):
    shape, scratch = Shape.drawn(seed), tmp_path_factory.mktemp("scratch")
    create(shape, project.dir, scratch, DEFAULTS)
    project.enter = on(system)
    rate, size = shape.flag("rate"), shape.flag("size")
    if shape.extra == "earlier checkpoint":
        project.cli("run", "train.py", f"{rate}=0.75", f"{size}=4")
        assert tr.get().metrics["loss"] == plain(shape, 0.75, 4), shape
    before = contents(project.dir, scratch / "named")

    grid = [f"{rate}={','.join(map(str, RATES))}", f"{size}={','.join(map(str, SIZES))}"]
    done = project.cli("tune", "train.py", *grid, "--minimize", "loss", "--yes", code=None)

    said = f"{shape}\n{done.stderr}"
    scored = [trial for study in tr.studies() for trial in study.trials if trial.score is not None]
    for trial in scored:
        assert trial.score == plain(shape, trial.flags[rate], trial.flags[size]), said
    assert contents(project.dir, scratch / "named") == before, said
    if done.returncode:
        assert not shape.is_ordinary and done.returncode == 2, said
        assert "features.txt" in said or "model.txt" in said, said
        assert len(scored) < 3 and "Traceback" not in said, said
    else:
        assert len(scored) == len(RATES) * len(SIZES), said
        for trial in scored:
            models = [path.read_text() for path in trial.dir.rglob("model.txt")]
            assert models == [f"model {trial.score}"], said
    endings["refused" if done.returncode else "right"] += 1


@pytest.mark.parametrize("seed", TRAININGS)
def test_the_winner_is_the_best_model(project, tmp_path_factory, seed):
    training = Training.drawn(seed)
    project.write("train.py", training.script)
    expected = {n: training.result(n, tmp_path_factory.mktemp("plain")) for n in CANDIDATES}
    command = ["tune", "train.py", *training.options, "--study", "s", "--yes"]
    grid = "n=" + ",".join(map(str, CANDIDATES))
    if training.interruption == "resume":
        project.cli(*command, f"n={CANDIDATES[0]},{CANDIDATES[1]}", code=None)
    if training.interruption == "kill":
        project.call(["sh", "-c", 'KILL=$$ exec "$@"', "-", *COMMAND, *command, grid], code=-9)
    said = f"{training}\n{project.cli(*command, grid, code=None).stderr}"

    study = tr.Study("s")
    for n, result in expected.items():
        runs = [trial for trial in study.trials if trial.flags["n"] == n]
        if result is None:
            assert "failed" in [run.status for run in runs], said
        else:
            scores = {run.flags["seed"]: run.score for run in runs}
            assert scores == pytest.approx(dict(enumerate(result.losses))), said
    allowed = {n: each.loss for n, each in expected.items() if each and training.allows(each)}
    if allowed:
        assert study.best.flags["n"] == min(allowed, key=allowed.get), said
    else:
        assert study.front == [], said
