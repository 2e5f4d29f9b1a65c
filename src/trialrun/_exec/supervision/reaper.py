"""A trial's parent process, which kills all of the trial's descendants when the trial ends.

It watches one end of a socket. The kernel closes the other when the supervisor dies, however it
dies. The reaper also mounts the trial's private folder, and runs the guard on its writes.
"""

from __future__ import annotations

import os
import pickle
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from trialrun._exec.job_spec import ReaperSetup
from trialrun._exec.signals import STOPS

if TYPE_CHECKING:
    from trialrun._exec.workdir.guard.seccomp import Listener
    from trialrun._exec.workdir.guard.write_guard import GuardRules

_SET_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36


def fork_under_reaper(lifeline: int) -> None:
    """Returns only in a new child. This process stays behind, to watch it and to clean up."""
    # Unblock signals, which Ray's workers block, so that the supervisor can stop the trial.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    setup = _prepare(lifeline)
    rules = setup.rules
    ours, theirs = socket.socketpair()
    pid = os.fork()
    if not setup.shares_terminal:
        with suppress(OSError):  # on both sides, so that it holds whichever runs first
            os.setpgid(pid, pid)
    if pid == 0:
        _set_for_process(_SET_DEATH_SIGNAL, signal.SIGKILL)  # if the reaper is killed too
        os.close(lifeline)
        ours.close()
        if rules is not None:
            _be_watched(theirs)
        theirs.close()
        if setup.check:
            os._exit(0)
        return
    try:
        theirs.close()
        os.write(lifeline, b"%d\n" % pid)
        listener = None
        if rules is not None:
            listener = _listen(ours, rules, setup)
        code = _wait(pid, lifeline, setup, listener)
        _kill_descendants(pid)
        os.write(lifeline, b"%d\n" % code)
    except BaseException:
        _kill_descendants(pid)
        if setup.scratch:  # it may hold secrets, and the supervisor is gone
            import shutil

            shutil.rmtree(setup.scratch, ignore_errors=True)
    finally:
        os._exit(0)


def _prepare(lifeline: int) -> ReaperSetup:
    try:
        with open(lifeline, "rb", closefd=False) as file:
            setup: ReaperSetup = pickle.load(file)
        _set_for_process(_SET_CHILD_SUBREAPER, 1)  # orphans, daemons too, become our children
        if setup.rules:
            import trialrun._exec.workdir.guard.seccomp  # noqa: F401  (once, for both sides)
        mounts = setup.mounts
        if mounts:
            from trialrun._exec.workdir.mounts.overlay import enter

            enter(mounts)
    except (EOFError, pickle.UnpicklingError, ConnectionError, KeyboardInterrupt):  # parent gone
        os._exit(0)
    except OSError as error:
        with suppress(OSError):
            os.write(2, os.fsencode(f"trialrun: cannot mount the private folder: {error}\n"))
            os.write(lifeline, b"0\n1\n")
        os._exit(0)
    return setup


def _set_for_process(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


def _be_watched(reaper: socket.socket) -> None:
    from trialrun._exec.workdir.guard import seccomp

    try:
        listener = seccomp.install()
        socket.send_fds(reaper, [b"x"], [listener])
        os.close(listener)
        seccomp.self_test()
    except (OSError, KeyError) as error:
        os.write(2, os.fsencode(f"trialrun: cannot guard the trial's writes: {error}\n"))
        os._exit(1)


def _listen(trial: socket.socket, rules: GuardRules, setup: ReaperSetup) -> Listener | None:
    from trialrun._exec.workdir.guard.seccomp import Listener
    from trialrun._exec.workdir.guard.write_guard import WriteGuard
    from trialrun._exec.workdir.mounts.mounted import Mounted

    _, descriptors, _, _ = socket.recv_fds(trial, 1, 1)
    if not descriptors:
        return None
    mounted = Mounted(setup.mounts) if setup.mounts else None
    return Listener(descriptors[0], WriteGuard(rules), mounted)


def _wait(pid: int, lifeline: int, setup: ReaperSetup, listener: Listener | None) -> int:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, *STOPS):
        signal.signal(number, lambda *_: None)  # a scheduler signals every process of a job
    poller = select.poll()
    poller.register(lifeline, select.POLLIN)
    poller.register(woken, select.POLLIN)
    if listener:
        poller.register(listener.descriptor, select.POLLIN)
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == pid:
            return os.waitstatus_to_exitcode(status)
        ready = {}
        if not ended:  # else more orphans may be waiting to be reaped
            ready = dict(poller.poll(250))
        if lifeline in ready:
            raise EOFError
        if os.access(setup.successor, os.F_OK):
            return -signal.SIGKILL
        if woken in ready:
            os.read(woken, 1024)
        if listener and ready.get(listener.descriptor, 0) & select.POLLIN:
            listener.answer()
        elif listener and listener.descriptor in ready:  # its last process has ended
            poller.unregister(listener.descriptor)


def _kill_descendants(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    with suppress(ChildProcessError):  # raised when no child is left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                import psutil

                for descendant in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        descendant.kill()
                os.waitpid(-1, 0)
