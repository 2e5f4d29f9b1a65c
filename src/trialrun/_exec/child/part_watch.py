"""Inside a job's process: telling the supervisor of the programs, processes and threads that fail.

Only those that the project's code starts are watched. `failed_parts` judges them.
"""

from __future__ import annotations

import atexit
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from types import CodeType, FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from trialrun._capture.patches import Patches
from trialrun._capture.snapshot.source import CODE
from trialrun._capture.stack import callers, is_the_users, package_of
from trialrun._exec.job_spec import JobServer
from trialrun._exec.signals import signal_name
from trialrun._exec.supervision.failed_parts import Failure
from trialrun._flags.scan.modules import is_installed
from trialrun._lifecycle import Ending
from trialrun._run.channel import Channel
from trialrun._run.outcome import outcome_of
from trialrun.integrations._guard import GuardedPatcher

_CHECKS = {"returncode", "check_returncode"}
_ASKED_TO_END = [
    -number
    for number in signal.Signals
    if number.name in ("SIGTERM", "SIGINT", "SIGPIPE", "SIGHUP")
]
_STARTERS = ("subprocess", "multiprocessing", "threading", "os")

Tell = Callable[[str | Failure], None]  # the key of a part that begins, or a failure


class _Started(NamedTuple):
    key: str
    label: str
    is_own: bool
    is_handled: Callable[[], bool]


def tell_supervisor(channel: Channel) -> Tell:
    return lambda news: channel.call(None, JobServer.part_news, news)


class PartWatch:
    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self._numbers = count()
        self._parts: WeakKeyDictionary[Any, _Started] = WeakKeyDictionary()

    def watch(self, patches: Patches) -> None:
        wrap = GuardedPatcher(patches, "Python").wrap

        def patch_subprocess(module: Any) -> None:
            wrap(module.Popen, "__init__", self._popen)
            wrap(module.Popen, "_handle_exitstatus", self._exited)
            wrap(module.Popen, "kill", self._kill)

        def patch_process(module: Any) -> None:
            wrap(module.BaseProcess, "start", self._start)

        def patch_handle(module: Any) -> None:
            wrap(module.Popen, "poll", self._poll)
            wrap(module.Popen, "kill", self._kill)

        wrap(os, "system", self._system)
        wrap(threading.Thread, "start", self._start)
        wrap(threading, "excepthook", self._thread_failed)
        patches.when_imported("subprocess", patch_subprocess)
        patches.when_imported("multiprocessing.process", patch_process)
        for name in ("fork", "forkserver"):  # that of `spawn` inherits from the first
            patches.when_imported(f"multiprocessing.popen_{name}", patch_handle)

    def watch_own_end(self, patches: Patches) -> None:
        """A shell, or `tee`, may hide this program's exit code from the rest of the job."""
        if sys.argv[0] in ("-c", "-", ""):
            return
        pid = os.getpid()
        last_exit: SystemExit | None = None
        part = self._begin("", True, lambda: _is_allowed_for(_text_of_parent(), program))
        program = os.path.basename(sys.argv[0])

        def exit(original: Any, code: Any = None, /) -> Any:
            nonlocal last_exit
            if threading.current_thread() is threading.main_thread():
                last_exit = SystemExit(code)
            return original(code)

        def at_exit() -> None:
            error = getattr(sys, "last_value", last_exit)
            if os.getpid() == pid:
                self._raised(part._replace(label=os.path.basename(sys.argv[0])), error)

        patches.wrap(sys, "exit", exit)
        atexit.register(at_exit)

    def command(self, line: str, run: Callable[[], int], is_checked: Callable[[], bool]) -> int:
        """`run` waits for a shell's command, and returns its exit code."""
        part = self._begin(f"`{line:.200}`", _names_own_code(line.split()), is_checked)
        code = run()
        self._ended(part, code)
        return code

    def _system(self, original: Any, command: Any) -> Any:
        frame = _starter()
        if frame is None:
            return original(command)
        code, at = frame.f_code, frame.f_lasti
        statuses = []

        def run() -> int:
            statuses.append(original(command))
            return os.waitstatus_to_exitcode(statuses[0])

        self.command(os.fsdecode(command), run, lambda: _uses_result(code, at))
        return statuses[0]

    def _popen(self, original: Any, process: Any, args: Any, *rest: Any, **options: Any) -> Any:
        frame = _starter()
        if frame is None or not isinstance(args, str | os.PathLike | list | tuple):
            return original(process, args, *rest, **options)
        words = args if isinstance(args, list | tuple) else [args]
        line = " ".join(os.fsdecode(word) for word in words)
        code, at = frame.f_code, frame.f_lasti
        is_own = _names_own_code(line.split())
        helpers = _helpers_below(frame)
        is_checked = any(each.f_locals.get("check") for each in helpers)
        returns_code = any(each.f_code.co_name in ("call", "getstatusoutput") for each in helpers)

        def is_handled() -> bool:
            if is_checked:
                return True
            if returns_code:
                return _uses_result(code, at)
            return _reads_exit_code(code, at)

        if is_own or helpers:  # a tool in the background, such as a monitor, reports no results
            self._parts[process] = self._begin(f"`{line:.200}`", is_own, is_handled)
        return original(process, args, *rest, **options)

    def _exited(self, original: Any, process: Any, *args: Any, **options: Any) -> None:
        original(process, *args, **options)
        part = self._parts.pop(process, None)
        if part is not None:
            self._ended(part, process.returncode)

    def _kill(self, original: Any, process: Any) -> None:
        self._parts.pop(process, None)
        original(process)

    def _start(self, original: Any, worker: Any) -> None:
        """A daemon's failure counts as handled, since the script does not wait for it."""
        frame = _starter()
        if frame is None or not _runs_own_code(worker):
            original(worker)
        elif isinstance(worker, threading.Thread):
            is_daemon = worker.daemon
            self._parts[worker] = self._begin(
                f"the thread {worker.name!r}", True, lambda: is_daemon
            )
            original(worker)
        else:
            is_handled = worker.daemon or "exitcode" in frame.f_code.co_names
            part = self._begin(f"the process {worker.name!r}", True, lambda: is_handled)
            original(worker)
            self._parts[worker._popen] = part

    def _poll(self, original: Any, handle: Any, *args: Any, **options: Any) -> Any:
        code = original(handle, *args, **options)
        if code is None:
            return None
        part = self._parts.pop(handle, None)
        if part is not None:
            self._ended(part, code)
        return code

    def _thread_failed(self, original: Any, args: Any) -> None:
        part = self._parts.pop(args.thread, None)
        if part is not None:
            self._raised(part, args.exc_value)
        original(args)

    def _begin(self, label: str, is_own: bool, is_handled: Callable[[], bool]) -> _Started:
        """A tool counts only if the main thread waits for it, as all results are then its own."""
        key = f"{os.getpid()} {next(self._numbers)}"
        if not is_own and threading.current_thread() is not threading.main_thread():
            return _Started("", label, is_own, is_handled)
        self._tell(key)
        return _Started(key, label, is_own, is_handled)

    def _ended(self, part: _Started, code: int | None) -> None:
        if not part.key or not code or code in _ASKED_TO_END:
            return
        if code > 0:
            error = f"{part.label} exited with code {code}"
        else:
            error = f"{part.label} crashed with {signal_name(-code)}"
        self._tell(Failure(part.key, error, part.is_own, part.is_handled()))

    def _raised(self, part: _Started, error: BaseException | None) -> None:
        outcome = outcome_of(error)
        if outcome.ending in (Ending.FAILED, Ending.REFUSED):
            *frames, last = (outcome.error or "an error").splitlines()
            text = "\n".join([*frames, f"{part.label} failed: {last}"])
            self._tell(Failure(part.key, text, True, part.is_handled()))


def _starter() -> FrameType | None:
    """The project's frame that starts a part. `None` if a library does."""
    for frame in callers():
        if package_of(frame) in _STARTERS:
            continue
        if is_the_users(frame):
            return frame
        break
    return None


def _helpers_below(starter: FrameType) -> list[FrameType]:
    """The functions of `subprocess` that it has called, each of which waits for the program."""
    frames = []
    for frame in callers():
        if frame is starter:
            break
        if package_of(frame) == "subprocess":
            frames.append(frame)
    return frames


def _runs_own_code(worker: Any) -> bool:
    target = getattr(worker, "_target", None) or worker.run
    code = getattr(getattr(target, "func", target), "__code__", None)
    return code is None or not is_installed(code.co_filename)


def _names_own_code(words: Iterable[str]) -> bool:
    """Whether an interpreter is given one of the project's files, or one is run by its path."""
    words = [word.strip("'\"") for word in words]
    if words and words[0].startswith("./"):
        return os.path.isfile(words[0])
    interpreter = r"python[\d.]*|torchrun|accelerate|deepspeed|(ba|da|z)?sh|Rscript|julia"
    if not any(re.fullmatch(interpreter, os.path.basename(word)) for word in words[:3]):
        return False
    files = (word for word in words if word.lower().endswith(CODE) and os.path.isfile(word))
    return not all(is_installed(os.path.abspath(file)) for file in files)


def _reads_exit_code(code: CodeType, at: int) -> bool:
    """Whether the code reads the exit code of the process that the call at this offset returns."""
    from dis import get_instructions

    steps = list(get_instructions(code))
    after = next(number for number, step in enumerate(steps) if step.offset > at)
    if steps[after].opname == "POP_TOP":
        return False
    uses = [after]
    if steps[after].opname.startswith("STORE"):
        name = steps[after].argval
        uses = [n + 1 for n, step in enumerate(steps[:-1]) if step.argval == name and n > after]
    elif steps[after].opname not in ("LOAD_ATTR", "LOAD_METHOD"):  # it is passed on
        return not _CHECKS.isdisjoint(code.co_names)
    for use in uses:
        if steps[use].argval in ("wait", "poll"):
            call = next(step for step in steps[use:] if step.opname.startswith("CALL"))
            if _uses_result(code, call.offset):
                return True
        elif isinstance(steps[use].argval, str) and steps[use].argval in _CHECKS:
            return True
    return False


def _uses_result(code: CodeType, at: int) -> bool:
    """Whether the call at this offset is more than a statement of its own."""
    from dis import get_instructions

    later = (step.opname for step in get_instructions(code) if step.offset > at)
    return next(later, "") not in ("POP_TOP", "PRINT_EXPR")


def _text_of_parent() -> str:
    """Its command line, and the shell scripts that this names."""
    import psutil

    texts = []
    with suppress(psutil.Error, OSError):
        words = psutil.Process(os.getppid()).cmdline()
        texts += words
        for word in words[1:3]:
            if os.path.isfile(word) and os.path.getsize(word) < 2**20:
                with open(word, errors="replace") as file:
                    texts.append(file.read().replace("\\\n", " "))
    return "\n".join(texts)


def _is_allowed_for(script: str, program: str) -> bool:
    """As by `program || true`, `if program` or `until program`."""
    name = re.escape(program)
    tested = rf"\b(if|until|while) [^;\n]*{name}|{name}[^;\n]*(\|\||&&|[;\n].*\$\?)"
    return bool(re.search(tested, script))
