"""Where a run happened: Python and its packages, the git commit, and the cluster job."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from trialrun import __version__
from trialrun._capture.snapshot.commands import GIT, run_command
from trialrun._capture.snapshot.ignore import repository
from trialrun._store.json import dumps
from trialrun._store.layout import FORMAT

_SLURM = {
    "job_id": "SLURM_JOB_ID",
    "job_name": "SLURM_JOB_NAME",
    "array_job_id": "SLURM_ARRAY_JOB_ID",
    "array_task_id": "SLURM_ARRAY_TASK_ID",
    "node": "SLURMD_NODENAME",
    "nodes": "SLURM_JOB_NODELIST",
    "partition": "SLURM_JOB_PARTITION",
    "cluster": "SLURM_CLUSTER_NAME",
}


def describe_python() -> bytes:
    """The content of a run's `environment.json`."""
    # Installing a package changes the folder's mtime, which invalidates the cache.
    return _description(*((each, os.stat(each).st_mtime_ns) for each in package_folders()))


def package_folders() -> list[str]:
    added = set(map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))))
    return [f for f in sys.path if (f.endswith("-packages") or f in added) and os.path.exists(f)]


def distributions(folders: Iterable[str]) -> Iterator[str]:
    """Each package's metadata folder. `importlib.metadata` takes 100 ms for 150 packages."""
    for folder in folders:
        with suppress(OSError):
            names = os.listdir(folder)
            yield from (f"{folder}/{n}" for n in names if n.endswith((".dist-info", ".egg-info")))


@lru_cache(maxsize=1)
def _description(*folders: tuple[str, int]) -> bytes:
    platform: str = sys.platform
    if hasattr(os, "uname"):
        system = os.uname()
        platform = f"{system[0]} {system[2]} {system[4]}"
    return dumps(
        {
            "format": FORMAT,
            "python": sys.version.split()[0],
            "executable": sys.executable,
            "platform": platform,
            "trialrun": __version__,
            "packages": _packages([folder for folder, _ in folders]),
        }
    )


def _packages(folders: list[str]) -> dict[str, str]:
    stems = (os.path.basename(each).rpartition(".")[0] for each in distributions(folders[::-1]))
    found = dict(stem.split("-")[:2] for stem in stems if "-" in stem)
    return dict(sorted((name.lower().replace("_", "-"), each) for name, each in found.items()))


def git_stamp(root: Path) -> tuple[int, ...] | None:
    """A value that changes on each commit or checkout. `None` if it cannot be read cheaply."""
    top = repository(root)
    if top is None:
        return ()
    with suppress(OSError):
        return tuple(os.stat(f"{top}/.git/{name}").st_mtime_ns for name in ("HEAD", "logs/HEAD"))
    return None


def git_state(root: Path, source: Iterable[str]) -> dict[str, Any] | None:
    """Dirty means that a tracked file has changed, or that some of the `source` is untracked."""
    top = repository(root)
    if top is None:
        return None
    command = [*GIT, "status", "--branch", "-z"]
    status = run_command([*command, "--porcelain=v2", "--untracked-files=normal"], root)
    if not status:
        return None
    entries = status.split("\0")
    heads = dict(entry[2:].split(" ", 1) for entry in entries if entry.startswith("# "))
    untracked = tuple(f"{top}/{entry[2:]}" for entry in entries if entry.startswith("? "))
    changed = any(entry[:2] in ("1 ", "2 ", "u ") for entry in entries)
    commit = heads.get("branch.oid")
    if commit == "(initial)":
        commit = None
    branch = heads.get("branch.head")
    if branch == "(detached)":
        branch = None
    return {
        "commit": commit,
        "branch": branch,
        "dirty": changed or any(f"{root}/{path}".startswith(untracked) for path in source),
    }


def context() -> dict[str, Any]:
    job = {name: os.environ[key] for name, key in _SLURM.items() if key in os.environ}
    if "job_id" not in job:
        return {"type": "local"}
    return {"type": "slurm", **job, "log": _slurm_log(job)}


def _slurm_log(job: dict[str, str]) -> str:
    """The job's log path: from scontrol, else our stdout if it is a file, else Slurm's default."""
    answer = run_command(["scontrol", "show", "job", job["job_id"]], Path.cwd())
    match = re.search(r"^\s*StdOut=(.+)$", answer, re.MULTILINE)
    if match:
        return match[1]
    stdout = os.path.realpath("/proc/self/fd/1")
    if os.path.isfile(stdout):
        return stdout
    name = job["job_id"]
    if "array_task_id" in job:
        name = f"{job.get('array_job_id', name)}_{job['array_task_id']}"
    return os.path.join(os.environ.get("SLURM_SUBMIT_DIR", ""), f"slurm-{name}.out")
