"""The supervisor's handle on a script's process: its streams, socket, signals and exit code."""

from __future__ import annotations

import _socket
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Self

from trialrun._errors import TrialrunError

if TYPE_CHECKING:
    from trialrun._exec.job_spec import ReaperSetup

# `-c` puts the working folder on the path, where the user's modules could shadow ours.
_BOOT = "import sys; del sys.path[0]; from trialrun._exec.child import entry; {}; entry.main()"
_ALONE = "entry.die_with(int(sys.argv[1]))"
_UNDER_REAPER = (
    "from trialrun._exec.supervision import reaper; reaper.fork_under_reaper(int(sys.argv[1]))"
)
# Starts a trial's reaper, given its output, its lifeline, and additions to its environment.
Starter = Callable[[int, int, dict[str, str]], None]


class JobProcess:
    """Started at once, so that it loads while the run is prepared. It then waits for its job.

    A trial has a reaper, no terminal and no stdin. A single run shares the user's terminal, as it
    would under `python`. With `kept`, which a private folder needs, it has a reaper too.
    """

    def __init__(
        self,
        trial: bool,
        environment: Mapping[str, str] = {},
        starter: Starter | None = None,
        kept: bool = False,
    ) -> None:
        if sys.platform == "win32":
            raise TrialrunError("running a script needs Linux, macOS or WSL. tr.start works here.")
        from trialrun._exec.supervision.streams import open_streams

        self.trial = trial
        self.kept = trial or kept
        self.pid = 0
        self.code: int | None = None
        self._popen: subprocess.Popen[bytes] | None = None
        self._heard = b""
        self.shares_terminal = not trial and _in_foreground()
        with ExitStack() as self._cleanup, ExitStack() as theirs:
            address = self._listen()
            self.streams = open_streams(echo=not trial)
            self._lifeline, lifeline = _socket.socketpair()
            self._cleanup.callback(self._lifeline.close)
            theirs.callback(lifeline.close)
            for stream in self.streams:
                self._cleanup.callback(os.close, stream.reader)
                theirs.callback(os.close, stream.writer)
            added = {**environment, "TRIALRUN_LINK": address, "PYTHONUNBUFFERED": "1"}
            if trial:
                added.setdefault("MPLBACKEND", "Agg")  # a plot window would block a trial
            start = starter or self._spawn
            try:
                start(self.streams[0].writer, lifeline.fileno(), added)
            except ConnectionError:  # the fork server has died
                self._spawn(self.streams[0].writer, lifeline.fileno(), added)
            self._lifeline.setblocking(False)
            self._cleanup = self._cleanup.pop_all()

    def _listen(self) -> str:
        """Open the socket, and return its path. Importing `tempfile` would delay the start 8 ms."""
        temporary = os.environ.get("TMPDIR", "")
        usable = 0 < len(temporary) < 60 and os.access(temporary, os.W_OK)  # socket paths are short
        if not usable:
            temporary = "/tmp"
        folder = self.folder = os.path.realpath(f"{temporary}/trialrun-{os.urandom(6).hex()}")
        os.mkdir(folder, 0o700)
        self._cleanup.callback(_remove, folder)
        self.listener = _socket.socket(_socket.AF_UNIX)
        self._cleanup.callback(self.listener.close)
        address = f"{folder}/link"
        self.listener.bind(address)
        self._cleanup.callback(_quietly, os.unlink, address)
        self.listener.listen(64)
        return address

    def _spawn(self, output: int, lifeline: int, added: dict[str, str]) -> None:
        setup = _UNDER_REAPER if self.kept else _ALONE
        stdin = subprocess.DEVNULL if self.trial else None
        self._popen = subprocess.Popen(
            [sys.executable, "-c", _BOOT.format(setup), str(lifeline)],
            stdin=stdin,
            stdout=output,
            stderr=self.streams[-1].writer,
            env=os.environ | added,
            pass_fds=[lifeline],
            start_new_session=not self.shares_terminal,
        )
        if not self.kept:  # a reaper sends the script's process id later
            self.pid = self._popen.pid

    def begin(self, setup: ReaperSetup) -> None:
        """Let the reaper start the job."""
        import pickle  # imported late, so that the process starts sooner

        if self.kept:
            setup = setup._replace(shares_terminal=self.shares_terminal, scratch=self.folder)
            data = pickle.dumps(setup)
            self._lifeline.setblocking(True)
            with suppress(ConnectionError):  # `poll` finds it dead
                self._lifeline.sendall(data)
            self._lifeline.setblocking(False)

    def clean_up_after_a_kill(self) -> None:
        """Have the temporary folder deleted even if this process is killed, as a reaper does."""
        if self.kept:
            return
        with suppress(OSError):
            cleaner = subprocess.Popen(
                ["/bin/sh", "-c", 'read _; rm -rf "$0"', self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._cleanup.enter_context(cleaner)

    def exit_watch(self) -> int | None:
        """A descriptor that becomes readable when the process may have exited."""
        if self.kept:
            return self._lifeline.fileno()
        with suppress(AttributeError, OSError):
            descriptor = os.pidfd_open(self.pid)
            self._cleanup.callback(os.close, descriptor)
            return descriptor
        return None

    def poll(self) -> int | None:
        """The exit code, negative for a signal, once it has ended."""
        if self.code is not None:
            return self.code
        if self._popen is not None and not self.kept:
            self.code = self._popen.poll()
        else:
            self._hear_reaper()
        return self.code

    def _hear_reaper(self) -> None:
        """The reaper sends two lines: the script's process id, and later its exit code."""
        try:
            data = self._lifeline.recv(64)
        except BlockingIOError:
            return
        except ConnectionResetError:  # it died with its setup unread
            data = b""
        self._heard += data
        numbers = [int(line) for line in self._heard.split()]
        self.pid = numbers[0] if numbers else 0
        if not data:  # the reaper itself was killed
            self.send(signal.SIGKILL)
            self.code = -signal.SIGKILL
        elif len(numbers) > 1:
            self.code = numbers[1]

    def send(self, number: int, group: bool = True) -> None:
        if not self.pid or self.code is not None:
            return
        with suppress(ProcessLookupError, PermissionError):
            if group and not self.shares_terminal:
                os.killpg(self.pid, number)
            else:
                os.kill(self.pid, number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.send(signal.SIGKILL)
        self._cleanup.close()
        if self._popen is not None:
            self._popen.wait()


def _quietly(remove: Callable[[str], None], path: str) -> None:
    with suppress(OSError):
        remove(path)


def _remove(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:  # it holds edited files
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def _in_foreground() -> bool:
    """Whether Ctrl-C at a terminal reaches us, and so would reach a child in our group."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
