"""Random projects, times random writes, on each kind of system.

The oracle is a second copy of the project, in which the same writes are made with no trialrun.
"""

import json
import os
import random
import runpy
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from harness import wait_for
from systems import SYSTEMS, WATCHED, on

import trialrun as tr
from trialrun._store.record import stored

OPERATIONS = Path(__file__).with_name("operations.py")
# In 24 and 29, a killed attempt has renamed a folder that was only linked.
SEEDS = sorted({*range(int(os.environ.get("ISOLATION_SEEDS", 8))), 24, 29})
TRAIN = """
import json, os, signal
import operations
n = 0
if __name__ == "__main__":
    steps = json.load(open(os.environ["STEPS"]))[n]
    half = len(steps) // 2
    first = os.environ["TRIALRUN_RUN"].startswith("1:")
    for step in steps if n else steps[:half] if first else steps[half:]:
        operations.apply(*step, os.environ["HOME_OF_PROJECT"])
    if first and not n:
        os.kill(os.getpid(), signal.SIGKILL)
"""
# Small budgets, so that small projects have files and folders that are only linked. Random
# steps read a file and then rewrite it, for which a search would stop, as with a checkpoint.
SEARCH = """
import os, sys
import trialrun as tr
from trialrun._exec.workdir.plan import copies, project
from trialrun._study.leftovers.leftovers import Leftovers
Leftovers.check_read = lambda *_: None
project.BUDGET = copies.CopyBudget(entries=12, bytes=4000)
tr.tune("train.py", {"n": [0, 1, 2]}, workers=2, dir=sys.argv[1])
"""
NAMES = ["model.pt", ".hidden", "a b.txt", "notes.json", "é.bin", "log", "env.pkl", "-x"]
FOLDERS = ["out", ".cache", "out/deep", "many", "sp ace"]


def build(world, seed):
    """Returns the working folder, and the runs folder as the user would name it."""
    rng = random.Random(seed)
    top, disk = world / "project", world / "disk"
    cwd = top / rng.choice(["", "src"])
    folders = [top, cwd, *(top / name for name in rng.sample(FOLDERS, 4)), disk / "checkpoints"]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        many = [f"{n}.txt" for n in range(20)] * (folder.name == "many")
        for name in (*rng.sample(NAMES, rng.randint(1, 4)), *many):
            (folder / name).write_bytes(rng.randbytes(rng.choice([5, 100, 9000])))
    (top / ".git").mkdir()
    (disk / "weights").write_bytes(rng.randbytes(rng.choice([5, 9000])))
    for name, target in (("checkpoints", disk / "checkpoints"), ("best", disk / "weights")):
        (top / name).symlink_to(rng.choice([target, os.path.relpath(target, top)]))
    (top / "shortcut").symlink_to(folders[2].relative_to(top))
    (cwd / "train.py").write_text(TRAIN)
    shutil.copy(OPERATIONS, cwd)
    (world / "scratch").mkdir()
    (world / "link").symlink_to("scratch")
    for number, path in enumerate(sorted(each for each in world.rglob("*") if each.is_file())):
        os.utime(path, (1e9 + number, 1e9 + number))
    places = ["trialruns", top / "out", top / "out/runs", world / "runs", world / "link/runs", "."]
    places += [top / "checkpoints/runs", top / "elsewhere"]
    if (place := places[seed % len(places)]) == top / "elsewhere":
        place.symlink_to(world / "scratch")
    return cwd, os.path.relpath(cwd / place, cwd)


def visible(top):
    """The project's files, by the paths under which a record should have them."""
    found = {}
    for start in (top, top / "checkpoints"):
        for folder, folders, names in os.walk(start):
            folders[:] = [name for name in folders if name != "__pycache__"]
            for path in (Path(folder, name) for name in names):
                if path.is_file():
                    stat = path.stat()
                    found[path] = path.read_bytes(), stat.st_mode, stat.st_mtime_ns
    return found


def fingerprint(world):
    """Of all that is the user's."""
    found = {}
    for path in world.rglob("*"):
        stat = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[path] = content, stat.st_mode, path.is_file() and stat.st_mtime_ns
    return found


def draw_steps(rng, cwd, runs, top, system, spellings):
    """Each step is made in the oracle as it is drawn, so that the next one is possible."""
    operations = runpy.run_path(str(OPERATIONS))
    kinds = ["w", "a", "r+", "touch nothing", "chdir", "mkdir", "rename", "truncate", "remove"]
    kinds += ["rename folder", "rmtree", "chmod", "mmap", "spawn"]
    kinds += list(operations["SHELL"]) * (system != "copies, unwatched")
    steps = []
    while len(steps) < 14:
        kind, fresh = rng.choice(kinds), f"new-{len(steps)}"
        files = sorted(path for path in visible(top) if path.suffix != ".py")
        if kind in ("rename", "remove", "shell move", "shell remove"):
            files = [path for path in files if not path.is_symlink()]
        if kind.startswith("shell") and system not in WATCHED:  # which is said to be at risk
            files = [path for path in files if not path.is_symlink()]
        folders = sorted({path.parent for path in files})
        if (top / "shortcut").exists() and kind in ("w", "a"):
            files += sorted(path for path in (top / "shortcut").iterdir() if path.is_file())
        paths = [rng.choice(files), rng.choice([rng.choice(files), rng.choice(folders) / fresh])]
        if kind in ("rmtree", "rename folder"):
            inner = [f for f in folders if not (f.is_symlink() or cwd.is_relative_to(f))]
            if system not in WATCHED or "absolute" in spellings:  # then it is refused
                inner = [folder for folder in inner if not runs.is_relative_to(folder)]
            paths = inner and [rng.choice(inner), top / fresh]
        elif kind == "mkdir" or (kind in ("w", "shell write") and rng.random() < 0.5):
            paths[0] = rng.choice(folders) / fresh
        if paths and paths[0] != paths[1]:
            names = ["./" + os.path.relpath(path, cwd) for path in paths]
            steps.append([kind, names, f"written {rng.random()}", rng.choice(spellings)])
            with chdir(cwd):
                operations["apply"](
                    "a" if kind == "spawn" else kind, *steps[-1][1:3], "relative", ""
                )
    return steps


def expected_files(before, after, cwd):
    names = {
        os.path.relpath(path, cwd): after[path] for path in after if before.get(path) != after[path]
    }
    return {name.replace("../", "up-1/"): each[:2] for name, each in names.items()}


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_project_is_unchanged_and_each_record_holds_what_its_trial_wrote(
    project, tmp_path, system, seed
):
    """Trial 0 is killed halfway, and goes on in a second attempt. Trial 2 uses the real paths."""
    cwd, runs = build(tmp_path / "layout", seed)
    among_the_users = (cwd / runs).is_dir() and any((cwd / runs).iterdir())
    means = system.replace("overlay", "copies") if among_the_users else system
    rng, steps, expected = random.Random(f"{seed} {system}"), [], []
    for n in range(3):
        cwd, runs = build(oracle := tmp_path / f"oracle-{n}", seed)
        before = visible(oracle / "project")
        spellings = ["relative", "pwd"]
        if n == 2 or (n, means) == (0, "overlay"):
            spellings += ["resolved", "absolute"]
        steps.append(
            draw_steps(rng, cwd, (cwd / runs).resolve(), oracle / "project", means, spellings)
        )
        expected.append(expected_files(before, visible(oracle / "project"), cwd))
    (tmp_path / "steps.json").write_text(json.dumps(steps))
    project.dir, runs = build(world := tmp_path / "world", seed)
    before = fingerprint(world)
    env = {"STEPS": str(tmp_path / "steps.json"), "HOME_OF_PROJECT": str(project.dir)}
    done = project.call([*on(system), sys.executable, "-c", SEARCH, runs], env=env)

    root = (project.dir / runs).resolve()
    wait_for(lambda: not os.listdir(root / "_views"))  # a large tree goes in the background
    trials = tr.studies(dir=root)[0].trials
    ours = {"_trialrun", "_content", "_studies", "_views", "_index.sqlite", "_cache", ".gitignore"}
    ours |= {trial.id for trial in trials}
    after = {
        path: state
        for path, state in fingerprint(world).items()
        if path in before
        or not (root.is_relative_to(path) or any(path.is_relative_to(root / each) for each in ours))
    }
    assert after == before
    assert "cannot guard every write" not in done.stderr or system not in WATCHED
    assert {stored(trial)["isolation"] for trial in trials} == {means}
    for n, trial in enumerate(trials):
        if n == 2 and trial.status == "failed" and means.startswith("copies"):
            assert f"a write to {world}" in trial.error and "--share" in trial.error
            continue
        assert (trial.status, trial.attempt) == ("completed", 1 if n else 2), trial.error
        files = {name: (p.read_bytes(), p.stat().st_mode) for name, p in trial.files.items()}
        assert files == expected[n], steps[n]
