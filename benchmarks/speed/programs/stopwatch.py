"""Run a command, and write its seconds and its peak kilobytes to a file.

A process's peak starts at its parent's size, so the parent must be as small as this.
"""

import os
import sys
import time

report, *command = sys.argv[1:]
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
seconds = time.perf_counter() - began
with open(report, "w") as file:
    file.write(f"{seconds} {usage.ru_maxrss}")
sys.exit(status != 0)
