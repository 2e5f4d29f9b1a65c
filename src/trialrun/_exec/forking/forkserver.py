"""The fork server: it imports the slow libraries once, and forks for each trial.

It is a fresh process, never the user's own: children of a process that has computed anything with
TensorFlow hang.
"""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module

_BOOT = "import sys; del sys.path[0]; from trialrun._exec.forking.forkserver import serve; serve()"
_WORKDIR = ("mounts.overlay", "guard.seccomp", "inside.interruptions", "inside.walking")
_OURS = ("psutil", *(f"trialrun._exec.workdir.{name}" for name in _WORKDIR))


class ForkServer:
    def __init__(
        self, modules: Sequence[str], environment: Mapping[str, str], reports: int | None = None
    ) -> None:
        """A child that cannot use the `modules` says so on the datagram socket `reports`."""
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._lock = threading.Lock()
        self._is_ready = False
        with theirs:
            passed = [theirs.fileno()]
            if reports is not None:
                passed.append(reports)
            self._popen = subprocess.Popen(
                [sys.executable, "-c", _BOOT, json.dumps(passed), *modules],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # as in a trial: `sys.stdout` remembers if it can seek
                stderr=subprocess.STDOUT,
                env={**os.environ, **environment, "PYTHONUNBUFFERED": "1", "MPLBACKEND": "Agg"},
                pass_fds=passed,
                start_new_session=True,
            )

    def problem(self) -> str | None:
        """Wait for the imports. Returns why the server cannot be used, or `None` if it is ready."""
        answer = self._socket.recv(4096).decode()
        self._is_ready = answer == "ready"
        if self._is_ready:
            return None
        return answer or "the process that imports its libraries crashed"

    def start(self, output: int, lifeline: int, environment: dict[str, str]) -> None:
        with self._lock:
            socket.send_fds(self._socket, [json.dumps(environment).encode()], [output, lifeline])

    def close(self) -> None:
        """The server first forks the trials that it was asked for, and they outlive it."""
        self._socket.close()
        if self._is_ready:
            with suppress(subprocess.TimeoutExpired):
                self._popen.wait(10)
        with self._popen:
            self._popen.kill()


def serve() -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    from trialrun._exec.child import entry
    from trialrun._exec.forking.preload_check import PreloadCheck
    from trialrun._exec.forking.preloaded import preload
    from trialrun._exec.supervision import reaper
    from trialrun._run.channel import ADDRESS
    from trialrun.integrations._registry import installed

    def report(module: str, reason: str) -> None:
        os.write(passed[1], json.dumps([added[ADDRESS], module, reason]).encode())

    passed = json.loads(sys.argv[1])
    for descriptor in passed:
        os.set_inheritable(descriptor, False)
    channel = socket.socket(fileno=passed[0])
    for name in _OURS:
        with suppress(Exception):
            import_module(name)
    installed()
    check = PreloadCheck(preload(sys.argv[2:]), report)
    if _holds_a_gpu():
        channel.send(b"importing its libraries initialises the GPU, which a fork cannot share")
        return
    gc.freeze()  # so that a child's garbage collection does not copy the libraries' pages
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    channel.send(b"ready")
    while True:
        message, descriptors, _, _ = socket.recv_fds(channel, 1 << 16, 2)
        if not message:
            os._exit(0)
        if os.fork() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)
    channel.close()
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    output, lifeline = descriptors
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    added = json.loads(message)
    os.environ.update(added)
    reaper.fork_under_reaper(lifeline)
    _reseed()
    entry.main(before_target=check.watch)


def _holds_a_gpu() -> bool:
    opened = (os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd"))
    return any(path.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dxg")) for path in opened)


def _reseed() -> None:
    """Reseed NumPy and torch, as in a fresh process. Python's `random` reseeds itself on fork."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
