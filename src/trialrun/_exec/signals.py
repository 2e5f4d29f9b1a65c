"""Handling the signals that ask a program to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A scheduler sends SIGUSR1 shortly before it ends a job.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")
STOPS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


@contextmanager
def on_stop(handle: Callable[[int], None]) -> Iterator[None]:
    """Call `handle` on a stop signal; main thread only. Ignored signals (`nohup`) stay ignored."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in STOPS:
            handler = signal.getsignal(number)
            is_callers = number == signal.SIGUSR1 and handler is not signal.SIG_DFL
            if handler not in (signal.SIG_IGN, None) and not is_callers:
                before[number] = signal.signal(number, lambda number, frame: handle(number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def first_stop() -> int:
    """Ctrl-C's signal, unless it is ignored, as in a job that a script put in the background."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        return signal.SIGTERM
    return signal.SIGINT


def signal_name(number: int) -> str:
    if number == signal.SIGINT:
        return "Ctrl-C"
    if number in set(signal.Signals):
        return signal.Signals(number).name
    return f"signal {number}"
