"""What a private folder of copies costs, by the number of files in the project.

Usage: python benchmarks/speed/private_folders.py [FILES ...]. It needs user namespaces, in which
it simulates a system that has none.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from subprocess import run

SYSTEMS = Path(__file__).parents[2] / "tests/systems.py"
WITHOUT_NAMESPACES = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
WITHOUT_NAMESPACES += [sys.executable, str(SYSTEMS), "unshare"]
TRAIN = """
import os, time
import psutil
from pathlib import Path
n = 0
began = time.time()
cpu = sum(psutil.Process(int(os.environ["SEARCH"])).cpu_times()[:2])
seen = sum(1 for _ in Path().rglob("*.png"))
before = time.time()
open("images/labels.cache", "w").write(str(n))
with open(os.environ["TIMES"], "a") as file:
    print(began, time.time() - before, seen, time.time(), cpu, file=file)
"""


def measure(files: int) -> str:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        project, times = Path(folder, "project"), Path(folder, "times")
        (project / "images").mkdir(parents=True)
        for number in range(files):
            os.mknod(project / f"images/{number}.png")
        (project / "train.py").write_text(TRAIN)
        command = ["sh", "-c", 'SEARCH=$$ exec "$@"', "sh", *WITHOUT_NAMESPACES]
        command += [sys.executable, "-m", "trialrun", "tune", "n=1..4"]
        started = time.time()
        environment = os.environ | {"TIMES": str(times)}
        run(command, cwd=project, env=environment, check=True, capture_output=True)
        rows = [list(map(float, line.split())) for line in times.read_text().splitlines()]
    began, writes, seen, ended, cpu = zip(*rows, strict=True)
    between = statistics.median(b - a for a, b in zip(ended, began[1:], strict=False))
    return (
        f"{files:,} files: {min(seen):,.0f} seen; first trial after {began[0] - started:.2f} s "
        f"(CPU {cpu[0]:.2f}); {between:.2f} s between trials (CPU {(cpu[3] - cpu[0]) / 3:.2f}); "
        f"first write {statistics.median(writes):.3f} s"
    )


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (100, 6_000, 20_000, 100_000)):
        print(measure(count), flush=True)
