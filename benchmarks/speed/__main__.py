"""Measure trialrun beside its peers. With no names: everything, written to docs/benchmarks.md."""

from __future__ import annotations

import compileall
import math
import os
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module

from measuring import HERE, PEERS, Row, cost, scratch

PARTS = (
    *("recording", "scripts", "reading", "scale", "suggestions"),
    *("loop", "workers", "pages", "tracking", "trainings"),
)
PAGE = HERE.parents[1] / "docs/benchmarks.md"
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "__AIM_TEST_MODE__": "1",
}
_VERSIONS = (
    "import sys, importlib.metadata as m; "
    "print(', '.join(f'{name} {m.version(name)}' for name in sys.argv[1:]))"
)


def leave_the_network() -> None:
    """Some peers report home whatever they are told, so everything runs with loopback alone."""
    here = os.readlink("/proc/self/ns/net")
    if os.environ.setdefault("BENCH_OUTER_NETWORK", here) == here:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        os.execvp("unshare", ["unshare", *user, "--net", *inside, *sys.orig_argv])


def duration(seconds: float) -> str:
    size, unit = next(each for each in ((1, "s"), (1e-3, "ms"), (0, "µs")) if seconds >= each[0])
    return f"{float(f'{seconds / (size or 1e-6):.3g}'):g} {unit}"


def line(work: str, ours: float, peer: str, theirs: float, target: str) -> str:
    ratio = f"{theirs / ours:.1f}× faster" if ours <= theirs else f"{ours / theirs:.2f}× as long"
    return f"| {work} | {duration(ours)} | {peer} | {duration(theirs)} | {ratio} | {target} |"


def filled(row: Row) -> Row:
    """A row that has no time for its peer is compared with MLflow's listing."""
    if not math.isnan(row[3]):
        return row
    return *row[:3], import_module("reading").mlflow_listing(), row[4]


def setting() -> str:
    peers = ("mlflow", "aim", "trackio", "wandb", "tensorboardX", "sacred", "optuna")
    with scratch() as folder:
        versions = cost([PEERS, "-c", _VERSIONS, *peers], folder).output.strip()
    python = sys.version.split()[0]
    return f"Measured on {os.cpu_count()} cores, Linux, Python {python}, with {versions}."


def table(names: Iterable[str]) -> Iterator[str]:
    yield from ("| Work | trialrun | Beside | Its time | Ratio | Target |", "|---" * 6 + "|")
    for name in names:
        for row in import_module(name).measure():
            yield line(*filled(row))


def shown(lines: Iterable[str]) -> list[str]:
    seen = []
    for each in lines:
        print(each, flush=True)
        seen.append(each)
    return seen


def rewrite(section: str, lines: list[str]) -> None:
    begin, end = f"<!-- {section}: begin -->", f"<!-- {section}: end -->"
    before, rest = PAGE.read_text().split(begin)
    PAGE.write_text(before + "\n".join([begin, *lines, end]) + rest.split(end)[1])


def main(names: list[str]) -> None:
    if unknown := set(names).difference(PARTS):
        sys.exit(f"there is no benchmark {unknown.pop()!r}. There are: {', '.join(PARTS)}.")
    leave_the_network()
    compileall.compile_dir(HERE.parents[1] / "src", quiet=1)  # as pip has, for the peers
    os.environ.update(QUIET, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if beside_peers := [name for name in names or PARTS if name != "trainings"]:
        lines = shown(table(beside_peers))
        if not names:
            rewrite("make bench", [*lines, "", setting()])
    if "trainings" in (names or PARTS):
        lines = shown(import_module("trainings").table())
        if not os.environ.get("BENCH_LIBRARIES"):
            rewrite("trainings", lines)


if __name__ == "__main__":
    main(sys.argv[1:])
