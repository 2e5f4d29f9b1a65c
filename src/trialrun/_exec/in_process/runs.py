"""Runs in the caller's own process: `tr.start`, `Study.ask`, and a function's trials."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

from trialrun._capture.files.files import FileRules
from trialrun._capture.files.hooks import watch_native_files
from trialrun._capture.files.writes import Change, watch_python, watch_savers
from trialrun._capture.patches import Patches
from trialrun._capture.snapshot.snapshot import record_notebook
from trialrun._exec.child.ranks import archive_further_tasks
from trialrun._exec.in_process.capture import Capture, Patterns
from trialrun._exec.in_process.exit_code import UNKNOWN_EXIT, ExitWatcher
from trialrun._exec.job import Job
from trialrun._lifecycle import Ending
from trialrun._log import WarningText, logger
from trialrun._run import active, open_runs
from trialrun._run.outcome import Outcome, end_attempt
from trialrun._run.run import Run
from trialrun._run.state import RunState
from trialrun._run.streams import StreamProxy, watch_streams
from trialrun._store import layout
from trialrun.integrations._registry import activate_results

_exit = ExitWatcher()
_run_patches = Patches()  # those for the runs that are open
_lock = threading.RLock()
_open: dict[RunState, Capture] = {}
_watching = ExitStack()  # what is switched on while any run is open


def open_run(
    job: Job,
    settle: Callable[[Outcome], bool],
    patterns: Patterns | None = None,
    files: FileRules | None = None,
) -> RunState:
    """Open an active run. `settle` gets its outcome, and returns whether to suppress the error."""
    attempt = job.attempt
    opener = threading.current_thread()
    was_stopped = False

    def ending(error: BaseException | None, score: Any) -> bool:
        with _lock:
            if run.pid != os.getpid() or run not in _open:
                return False
            if error is None:  # flags that were given are recorded even if they were never read
                with suppress(BaseException):
                    run.declare_given(ending=True)
            attempt.on_stop = None
            run.wind_up()
            capture = _open.pop(run)
            capture.close()
            open_runs.pop(run)
            if not _open:
                _watching.close()
        record_notebook(attempt)
        outcome = capture.parts.vetted(run.outcome(error, score))
        if not was_stopped:
            return settle(outcome)
        suppresses = settle(outcome.unless_stopped(attempt))
        is_trial = job.client.objective is not None  # whose study goes on
        return suppresses or is_trial

    def stop() -> None:
        nonlocal was_stopped
        with _lock:
            if run in _open:
                was_stopped = True
                _interrupt(opener)

    run = RunState(attempt.log, job.given, job.client, ending)
    if job.snapshot is not None:
        job.snapshot.record(attempt)
    record_notebook(attempt)
    with _lock:
        if not _open:
            _watch()
        if job.client.objective is not None:
            _libraries.watch_parts()
            _hear_writes()
        elif not _open:
            _exit.watch(_run_patches)
        _open[run] = Capture(run, job, patterns or {}, files or FileRules())
        if len(_open) > 1:
            for capture in _open.values():
                capture.was_alone = False
        archive_further_tasks(run, _run_patches)
        open_runs.push(run)
        attempt.on_stop = stop
    return run


def _interrupt(thread: threading.Thread) -> None:
    """As Ctrl-C does. A signal also ends a wait, and reaches the handlers of training loops."""
    has_handler = callable(signal.getsignal(signal.SIGINT)) and hasattr(signal, "pthread_kill")
    if thread is threading.main_thread() and has_handler and thread.ident:
        signal.pthread_kill(thread.ident, signal.SIGINT)
        return
    import ctypes

    ident, error = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)


def _watch() -> None:
    _watching.enter_context(patched_libraries())
    _watching.callback(_run_patches.undo)
    _watching.callback(watch_streams(_record_text, terminals_only=False, kind=_RecordedStream))
    if _in_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminated)
        _watching.callback(_stop_listening)


class _LibraryPatches:
    """The patches by which every run of this process is recorded. Use it with the lock held."""

    def __init__(self) -> None:
        self._patches = Patches()
        self._holders = 0
        self._watches_parts = False

    def hold(self) -> None:
        self._holders += 1
        if self._holders == 1:
            activate_results(self._patches)
            watch_savers(_before_write, self._patches)
            watch_native_files(self._patches)

    def release(self) -> None:
        self._holders -= 1
        if self._holders == 0:
            self._patches.undo()
            self._watches_parts = False

    def watch_parts(self) -> None:
        if self._watches_parts:
            return
        from trialrun._exec.child.part_watch import PartWatch

        self._watches_parts = True
        PartWatch(_hear_of_part).watch(self._patches)


_libraries = _LibraryPatches()


@contextmanager
def patched_libraries() -> Iterator[None]:
    """A search keeps the patches between its trials, as each would take a while to renew them."""
    try:
        with _lock:
            _libraries.hold()
        yield
    finally:
        with _lock:
            _libraries.release()


def _hear_of_part(news: Any) -> None:
    capture = _open.get(active.current())  # type: ignore[arg-type]
    if capture is not None:
        capture.parts.hear(news)


@cache
def _hear_writes() -> None:
    watch_python(_before_write)


def _before_write(path: str, change: Change) -> None:
    """A trial that was suspended and taken over must not write its old state over the new."""
    for run in list(_open):
        if path.startswith(f"{run.dir}/{layout.FILES}"):
            run.own_dir()


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _stop_listening() -> None:
    if _in_main_thread() and signal.getsignal(signal.SIGTERM) is _terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _RecordedStream(StreamProxy):
    def write(self, text: str) -> int:
        """The text is shown first, since reading it may prune the trial."""
        try:
            return self.stream.write(text)
        finally:
            if isinstance(text, str):
                self._listener(text)

    def flush(self) -> None:
        _exit.on_flush()
        self.stream.flush()


def _record_text(text: str) -> None:
    capture = _open.get(active.current())  # type: ignore[arg-type]
    if capture is not None and not isinstance(text, WarningText):
        capture.write(text)


def _terminated(number: int, frame: Any) -> None:
    """Mark the open runs as interrupted, and then let the signal kill the process."""
    if signal.getsignal(number) is not _terminated:
        return  # a framework's own handler has called this one, and stops the run by itself
    for capture in list(_open.values()):
        end_attempt(capture.attempt, Outcome(Ending.INTERRUPTED, reason="SIGTERM"))
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


@atexit.register
def _end_open_runs() -> None:
    """At exit, end each unfinished run with the program's uncaught exception, if any."""
    error = getattr(sys, "last_value", None)
    if hasattr(sys, "ps1"):  # at a prompt, the last error has not ended the program
        error = None
    for run, capture in reversed(list(_open.items())):
        if error is None and _exit.has_raised():
            error = _exit.raised
            if error is None:
                capture.attempt.log.set(reason=UNKNOWN_EXIT)
        run.end(error, None)


class FunctionWorker:
    """Calls the function in this process, so closures, notebooks and debuggers work."""

    def __init__(
        self, function: Callable[[Run], Any], patterns: Patterns, files: FileRules
    ) -> None:
        from trialrun._exec.in_process.filled_caches import FilledCaches

        self._function, self._patterns, self._files = function, patterns, files
        self._caches = FilledCaches()

    def execute(self, job: Job) -> Outcome:
        outcomes: list[Outcome] = []

        def keep(outcome: Outcome) -> bool:
            outcomes.append(outcome)
            return True

        state = open_run(job, keep, self._patterns, self._files)
        with state.run as run:
            self._caches.renew(state, self._function)
            run.finish(self._function(run))
        if "keras" in sys.modules:
            from trialrun.integrations._keras import clear_state

            with logger.guard("a clean Keras state", job.attempt.log):
                clear_state()
        if not outcomes:  # a process that the trial forked has returned from the function
            os._exit(0)
        return outcomes[0]

    def interrupt(self, signal: int) -> None:
        """Python raises `KeyboardInterrupt` in the function by itself."""
