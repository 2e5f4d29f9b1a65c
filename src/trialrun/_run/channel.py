"""Calls from a job's processes to their supervisor, over a Unix socket private to the user."""

import _socket  # it imports in 1 ms, `socket` in 4 ms, and `multiprocessing.connection` in 20
import os
import pickle
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from typing import Any, Concatenate, NamedTuple, NoReturn, ParamSpec, TypeVar

from trialrun._errors import FlagError, Rejected
from trialrun._flags.flag import Flag, Given
from trialrun._run.protocol import (
    ABSENT,
    CONTINUE,
    Decision,
    FileRead,
    FlagChange,
    Report,
    TrialClient,
)
from trialrun._store.files.made import Made
from trialrun._store.marks import Mark
from trialrun._store.write.events import Earlier

ADDRESS = "TRIALRUN_LINK"
# A script is killed just after its supervisor. Meanwhile it must not go on from an unanswered call,
# to print a secret that nobody knows of, or to save a model that nobody has noted.
_UNTIL_KILLED = 1.0
P = ParamSpec("P")
T = TypeVar("T")


class RunSpec(NamedTuple):
    """What a process needs in order to record into a run."""

    dir: str
    attempt: int
    given: Given
    secrets: Sequence[str] = ()
    objective: str | None = None
    searched: tuple[str, ...] = ()
    by_name: bool = False  # the run is a function call, whose flags need no declaration
    earlier: Earlier | None = None
    is_command: bool = False  # so `tr.start` joins the run in any of its Python processes
    followed: tuple[str, ...] = ()


class RunServer(TrialClient):
    """The methods that any process of a job may call."""

    def run_spec(self) -> RunSpec | None:
        return None


def serve(server: TrialClient, method: str, args: tuple[Any, ...]) -> Any:
    """The method's result, or the exception that the caller is to raise."""
    try:
        return getattr(server, method)(*args)
    except (FlagError, Rejected) as error:
        return error


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The other process may not be able to import a user's subclass of `str`."""
        if isinstance(value, str):
            return str, (str.__str__(value),)
        return NotImplemented


def pack(message: object) -> bytes:
    data = BytesIO()
    _Pickler(data).dump(message)
    return data.tell().to_bytes(8) + data.getvalue()


def unpack(unread: bytearray) -> Iterator[Any]:
    """Take the whole messages out of `unread`."""
    while True:
        end = 8 + int.from_bytes(unread[:8])  # each message follows its length
        if len(unread) < end:
            return
        data = unread[8:end]
        del unread[:end]
        yield pickle.loads(data)


def exit_without_values() -> NoReturn:
    """By `SystemExit`, so that no `except Exception` goes on with a default."""
    raise SystemExit("trialrun: this run's command has ended, so its flags cannot be known.")


class Caller(ABC):
    def call(
        self, default: T, method: Callable[Concatenate[Any, P], T], *args: P.args, **_: P.kwargs
    ) -> T:
        """The server's answer, or `default` if it is gone."""
        try:
            answer: T = self.exchange(method.__name__, args)
        except (OSError, EOFError):
            return default
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def require(self, method: Callable[Concatenate[Any, P], T], *args: P.args, **_: P.kwargs) -> T:
        """For an answer that decides a flag's value. If the server is gone, the process exits."""
        gone: Any = object()
        answer: T = self.call(gone, method, *args, **_)
        if answer is gone:
            exit_without_values()
        return answer

    @abstractmethod
    def exchange(self, method: str, args: tuple[Any, ...]) -> Any: ...


class Channel(Caller):
    def __init__(self) -> None:
        self._address = os.environ.get(ADDRESS, "")
        self._pid = self._count = 0
        self._has_paused = False

    def exchange(self, method: str, args: tuple[Any, ...]) -> Any:
        if self._pid != os.getpid():  # each process has a connection of its own
            self._lock = threading.RLock()
            self._unread = bytearray()
            self._is_waiting = False
            self._socket = _socket.socket(_socket.AF_UNIX)
            self._socket.settimeout(None)
            self._socket.connect(self._address)
            self._pid = os.getpid()
        with self._lock:
            if self._is_waiting:  # this is a signal handler, which has interrupted a call
                raise BlockingIOError
            try:
                self._is_waiting = True
                return self._ask(method, args)
            except (EOFError, ConnectionError):
                if not self._has_paused:
                    self._has_paused = True
                    time.sleep(_UNTIL_KILLED)
                raise
            finally:
                self._is_waiting = False

    def _ask(self, method: str, args: tuple[Any, ...]) -> Any:
        self._count += 1
        self._socket.sendall(pack((self._count, method, args)))
        while data := self._socket.recv(1 << 16):
            self._unread += data
            for count, answer in unpack(self._unread):
                if count == self._count:  # else it answers a call that a signal cut short
                    return answer
        raise EOFError


class RemoteClient(TrialClient):
    def __init__(self, caller: Caller, spec: RunSpec) -> None:
        self._call = caller.call
        self._require = caller.require
        self._by_name = spec.by_name
        self.objective = spec.objective
        self.searched = spec.searched
        self.followed = spec.followed

    def given_names(self, ending: bool) -> list[str]:
        if not self._by_name:
            return []
        return self._require(TrialClient.given_names, ending)

    def suggest_value(self, flag: Flag) -> Any:
        if self.objective is None:
            return ABSENT
        return self._require(TrialClient.suggest_value, flag.portable())

    def report(self, report: Report) -> Decision:
        return self._call(CONTINUE, TrialClient.report, report)

    def flag_changed(self, change: FlagChange) -> None:
        self._call(None, TrialClient.flag_changed, change)

    def flag_suspected(self, name: str, where: str) -> None:
        self._call(None, TrialClient.flag_suspected, name, where)

    def read_output(self) -> None:
        self._call(None, TrialClient.read_output)

    def has_trained(self, until: float) -> bool:
        return self._call(False, TrialClient.has_trained, until)

    def file_read(self, read: FileRead) -> None:
        self._call(None, TrialClient.file_read, read)

    def file_made(self, made: Made) -> None:
        self._call(None, TrialClient.file_made, made)

    def files_sought(self, paths: dict[str, str]) -> None:
        self._call(None, TrialClient.files_sought, paths)

    def private_path(self, name: str, text: str) -> tuple[str, str]:
        return self._call((text, text), TrialClient.private_path, name, text)

    def mark(self, mark: Mark) -> None:
        self._call(None, TrialClient.mark, mark)

    def printed_fold(self) -> float | str | None:
        return self._call(None, TrialClient.printed_fold)

    def warn_once(self, topic: str, message: str) -> None:
        self._call(None, TrialClient.warn_once, topic, message)
