"""Asking other programs, such as git, for facts."""

import os
from contextlib import suppress
from pathlib import Path

GIT = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false")


def run_command(command: list[str], folder: Path | str) -> str:
    import subprocess

    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
        )
        if done.returncode == 0:
            return os.fsdecode(done.stdout)
    return ""
