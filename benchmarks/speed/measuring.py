"""Running a program, ours or a peer's, and timing it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
OURS = sys.executable
PEERS = os.environ.get("PEERS_PYTHON", str(HERE.parents[1] / ".venv-peers/bin/python"))
TRIALRUN = [OURS, "-m", "trialrun"]

# The work, our seconds, the peer, its seconds, and the target.
Row = tuple[str, float, str, float, str]


class Cost(NamedTuple):
    seconds: float
    megabytes: int  # at the peak, of the largest process
    output: str


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="trialrun-bench-") as folder:
        yield Path(folder)


def cost(command: Sequence[Any], folder: Path, keep_output: bool = True) -> Cost:
    """Of a whole process. `folder` is also its home, so that peers leave nothing behind."""
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as figures:
        done = subprocess.run(
            [OURS, "-S", HERE / "programs/stopwatch.py", figures.name, *map(str, command)],
            cwd=folder,
            env=os.environ | {"HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=output if keep_output else subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr.decode()[-3000:]}")
        seconds, kilobytes = figures.read().split()
        output.seek(0)
        return Cost(float(seconds), int(kilobytes) // 1024, output.read().decode())


def program(python: str, name: str, *arguments: Any, folder: Path | None = None) -> Any:
    """What one of `programs/` measured inside itself: its last line, as JSON."""
    with scratch() as own:
        done = cost([python, HERE / "programs" / f"{name}.py", *arguments], folder or own)
    return json.loads(done.output.splitlines()[-1])


def least(times: int, *measures: Callable[[], float]) -> list[float]:
    """The best of a few for each, taken in turns so that all meet the same load."""
    rounds = [[measure() for measure in measures] for _ in range(times)]
    return [min(column) for column in zip(*rounds, strict=True)]
