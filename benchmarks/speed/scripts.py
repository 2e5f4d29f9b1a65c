"""What `trialrun run` adds to a script."""

from __future__ import annotations

import subprocess
from pathlib import Path

from measuring import OURS, PEERS, TRIALRUN, Row, cost, least, scratch

SACRED = """
from sacred import Experiment
from sacred.observers import FileStorageObserver
experiment = Experiment("bench")
experiment.observers.append(FileStorageObserver("sacred"))
@experiment.automain
def main():
    print("hello")
"""
LOUD = """
import sys
block = "".join(f"reading shard {n:04} of the corpus, all is well\\n" for n in range(1000))
for _ in range(int(sys.argv[1]) * 10**6 // len(block)):
    sys.stdout.write(block)
"""


def added(work: str, folder: Path) -> Row:
    ours, plain, sacred, theirs = least(
        9,
        lambda: cost([*TRIALRUN, "run", "train.py"], folder).seconds,
        lambda: cost([OURS, "train.py"], folder).seconds,
        lambda: cost([PEERS, "wrapped.py"], folder).seconds,
        lambda: cost([PEERS, "train.py"], folder).seconds,
    )
    return work, ours - plain, "Sacred", sacred - theirs, "4× faster"


def measure() -> list[Row]:
    with scratch() as folder:
        (folder / "train.py").write_text('print("hello")\n')
        (folder / "wrapped.py").write_text(SACRED)
        (folder / ".gitignore").write_text("corpus/\nsacred/\n")
        commit = "git init -q && git add . && git -c user.name=a -c user.email=a commit -qm a"
        subprocess.run(commit, shell=True, cwd=folder, check=True)
        rows = [added("Time added to a trivial script", folder)]
        for shard in range(200):
            (folder / f"corpus/{shard}").mkdir(parents=True)
            for number in range(1000):
                (folder / f"corpus/{shard}/{number}.txt").touch()
        rows.append(added("The same, beside 200,000 ignored files", folder))
    with scratch() as folder:
        (folder / "train.py").write_text(LOUD)
        small, large = (
            cost([*TRIALRUN, "run", "--", size], folder, keep_output=False) for size in (100, 1000)
        )
    work, beside = f"1 GB of console ({large.megabytes} MB)", f"100 MB ({small.megabytes} MB)"
    return [*rows, (work, large.seconds, beside, small.seconds, "flat memory")]
