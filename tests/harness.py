"""A user's project, and the real command run in it."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "trialrun"]


class Project:
    def __init__(self, folder: Path):
        self.dir = folder
        self.runs = folder / "trialruns"
        self.enter = []  # the words before each command that runs to its end
        self._started = []

    def write(self, name, text):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def cli(self, *args, code=0, env=None, timeout=300):
        """Run `trialrun ARGS` to its end. `code` is the exit code expected, or None for any."""
        return self.call([*COMMAND, *args], code, env, timeout)

    def python(self, *args, code=0, env=None, timeout=300):
        return self.call([sys.executable, *args], code, env, timeout)

    def call(self, command, code=0, env=None, timeout=300):
        done = subprocess.run(
            [*self.enter, *map(str, command)],
            cwd=self.dir,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
        assert code in (None, done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def refused(self, *args):
        """The message of a command that must be refused as bad input."""
        message = self.cli(*args, code=2).stderr
        assert "Traceback" not in message
        return message

    def json(self, *args):
        return json.loads(self.cli(*args, "--json").stdout)

    def start(self, *args, program=COMMAND, env=None, **options):
        """A command in the background. It is killed when the test ends."""
        process = subprocess.Popen(
            [*program, *map(str, args)],
            cwd=self.dir,
            env=os.environ | (env or {}),
            **{"stdin": subprocess.DEVNULL, "start_new_session": True} | options,
        )
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            with process:
                process.kill()


def wait_for(condition, seconds=90):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
