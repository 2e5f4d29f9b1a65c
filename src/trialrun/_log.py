"""The one logger, through which all of trialrun's messages and warnings go to stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from weakref import WeakKeyDictionary

_INFO, _WARNING = 20, 30  # as in `logging`


class WarningText(str):
    """Marks a warning, so that an in-process run leaves it out of its recorded console."""


class _RepeatFilter:
    """Lets one message through for each topic of each scope."""

    def __init__(self) -> None:
        self._topics: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()

    def admits(self, topic: str, scope: object | None) -> bool:
        if scope is None:
            scope = self
        topics = self._topics.setdefault(scope, set())
        if topic in topics:
            return False
        topics.add(topic)
        return True


class _Logger:
    """A *scope* is what a warning is given once for, such as a run's log or a study's coordinator.

    With none, it is given once in the process. If the scope has `secrets`, those are masked.
    This does not use `warnings`, whose filters can turn a warning into an error.
    """

    def __init__(self) -> None:
        self._repeats = _RepeatFilter()
        #: Hands a failed write to the supervisor, so that a job reports a full disk only once.
        self.relay: Callable[[str, str], bool] = lambda topic, message: False

    def info(self, message: str) -> None:
        _emit(_INFO, message, f"trialrun: {message}\n")

    def warning(self, message: str, topic: str | None = None, scope: object | None = None) -> None:
        """With a `topic`, a repeat is dropped."""
        if topic is not None and not self._repeats.admits(topic, scope):
            return
        secrets = getattr(scope, "secrets", None)
        if secrets is not None:
            message = secrets.hide(message)
        _emit(_WARNING, message, WarningText(f"trialrun: warning: {message}\n"))

    def silence(self, topic: str, scope: object) -> None:
        self._repeats.admits(topic, scope)

    @contextmanager
    def guard(self, what: str, scope: object | None = None) -> Iterator[None]:
        """Turn an exception while recording `what` into a warning, so that training continues."""
        try:
            yield
        except Exception as error:
            self.fault(what, error, scope)

    def fault(self, what: str, error: Exception, scope: object | None = None) -> None:
        if not (isinstance(error, OSError) and error.errno):
            message = f"could not record {what} ({type(error).__name__}: {error})."
            self.warning(message, what, scope)
            return
        topic = f"errno {error.errno}"  # a full disk fails everything, so it is one topic
        message = (
            f"cannot write to the record ({error.strerror}). Training goes on, but {what} "
            "and whatever follows are not being recorded until writing works again."
        )
        if self._repeats.admits(topic, scope) and not self.relay(topic, message):
            self.warning(message, scope=scope)


def _emit(level: int, message: str, line: str) -> None:
    """The standard logger `trialrun` sets the level, and may have further handlers.

    `logging` is slow to import, and nothing can have configured it unless it is imported already.
    The root logger and `logging.disable` are the script's own business, and have no effect here.
    """
    get_logger = getattr(sys.modules.get("logging"), "getLogger", None)
    if get_logger is not None:
        standard = get_logger("trialrun")
        if level < standard.level:
            return
        for handler in standard.handlers:
            if level >= handler.level:
                handler.handle(standard.makeRecord("trialrun", level, "", 0, message, (), None))
    with suppress(OSError, ValueError, AttributeError):  # stderr may be closed, or `None`
        sys.stderr.write(line)
        sys.stderr.flush()


logger = _Logger()
