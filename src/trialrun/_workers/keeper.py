"""Making sure that a script ends with its supervisor, and a trial's descendants with the trial.

Both watch one end of a socket. The kernel closes the other when the supervisor dies, however it
dies.
"""

from __future__ import annotations

import fcntl
import os
import select
import signal
import sys
from contextlib import suppress

_SET_CHILD_SUBREAPER = 36


def die_with_supervisor(lifeline: int) -> None:
    """Have the kernel kill this process when the lifeline closes. Linux only."""
    os.set_inheritable(lifeline, False)
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)


def fork_under_keeper(lifeline: int) -> None:
    """Returns only in a new child. This process stays behind, to watch it and to clean up."""
    if sys.platform == "linux":  # orphans, daemons included, become our children
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A trial must hear its supervisor, even one that is deaf itself, as Ray's workers are.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pid = os.fork()
    with suppress(OSError):  # on both sides, so that it holds whichever runs first
        os.setpgid(pid, pid)
    if pid == 0:
        os.close(lifeline)
        return
    try:
        os.write(lifeline, b"%d\n" % pid)
        code = _wait(pid, lifeline)
        _kill_descendants(pid)
        os.write(lifeline, b"%d\n" % code)
    except BaseException:
        _kill_descendants(pid)
    finally:
        os._exit(0)


def _wait(pid: int, lifeline: int) -> int:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # a scheduler signals every process of a job
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == pid:
            return os.waitstatus_to_exitcode(status)
        if not ended:
            if lifeline in select.select([lifeline, woken], [], [])[0]:
                raise EOFError
            os.read(woken, 1024)


def _kill_descendants(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    with suppress(ChildProcessError):  # which says that none is left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                import psutil

                for descendant in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        descendant.kill()
                os.waitpid(-1, 0)
