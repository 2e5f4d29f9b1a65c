"""The messages between a trial and its search, in one process or between two."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, assert_never

from trialrun._flags.flag import Flag
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._values.conversion import format_value

if TYPE_CHECKING:
    from trialrun._store.files.made import Made
    from trialrun._store.marks import Mark


class _Absent(Enum):
    ABSENT = auto()


ABSENT: Any = _Absent.ABSENT  # no value was given; `None` is a valid value


class Report(NamedTuple):
    """A new value of a metric that the search follows."""

    metric: str
    value: float
    step: float | None
    epoch: float | None
    fold: float | str | None
    source: str  # one of `events.SOURCES`
    line: str = ""  # that it was read from, if it was printed
    time: float = 0  # of its event


class Effect(Enum):
    """Whether a flag's given value matters, now that the script has changed the flag."""

    NONE = auto()  # nothing has used the value
    UNKNOWN = auto()
    IN_FORMULA = auto()  # the new value is computed from it
    USED = auto()  # before the change
    UNREAD = auto()  # it is not changed, but no statement reads it


class FlagChange(NamedTuple):
    """The script has changed a flag that was given a value."""

    name: str
    given: Any
    value: Any
    effect: Effect
    where: str  # such as "train.py line 12"; empty if it was not seen
    depends: bool = False  # another flag may decide whether it is changed

    def describe(self) -> str:
        where = f" ({self.where})" if self.where else ""
        given, value = (format_value(each)[:60] for each in (self.given, self.value))
        return f"flag {self.name!r} was given {given}, but the script sets it to {value}{where}"


class FileRead(NamedTuple):
    """The script is about to read a file that it has not written."""

    path: str  # in the user's folder, even if the script sees a private one
    stamp: list[int]  # its size, and its modification time in nanoseconds
    is_older: bool = True  # it was there before the attempt began
    flags: Mapping[str, str] = {}  # the reader's so far, as text
    # The flags behind the file, if the script makes it when it is missing.
    made_from: Collection[str] = ()
    site: str = ""  # the name of the source file that reads it
    is_unlogged: bool = False  # a child process leaves it to the supervisor to record
    opened: str = ""  # the path that the script gave
    was_asked: bool = False  # the script has tested for it, or would catch its absence
    was_listed: bool = False  # the script has listed its folder
    in_series: bool = False  # or the folder above that, as to find `checkpoint-500/`
    asked_folder: str = ""  # the nearest one above it that the script has tested for
    is_store: bool = False  # it is opened in a way that would make it, as a database is
    is_opened: bool = True  # else the script has only asked
    remade_from: Collection[str] = ()  # the flags behind what it would write, were the file missing
    is_input: bool = False  # the source shows that no flag goes into it
    scored_rows: str = ""  # what the score takes of other runs' too: "all", "last" or their "count"


class Action(Enum):
    CONTINUE = auto()
    STOP = auto()


class Decision(NamedTuple):
    """The search's answer to a report."""

    action: Action
    reason: str = ""

    @property
    def reason_to_stop(self) -> str | None:
        """`None` if the trial goes on."""
        match self.action:
            case Action.CONTINUE:
                return None
            case Action.STOP:
                return self.reason
            case _:
                assert_never(self.action)


CONTINUE = Decision(Action.CONTINUE)


class TrialClient:
    """A run's interface to its search. This base class is for a run that is not a trial."""

    objective: str | None = None  # empty in a trial of a grid that has none
    followed: tuple[str, ...] = ()  # the metrics to report: objectives, then required ones
    searched: tuple[str, ...] = ()  # flags that the user gave a range or choices
    number = 0  # in its study; known only in the search's own process
    reports_itself = False  # so a printed value with a followed metric's name is something else
    must_start_over = False  # so nothing of this start counts; known only in the search's process

    def given_names(self, ending: bool) -> list[str]:
        """The flags that were given by name. When `ending`, only those that no `hp` call owns."""
        return []

    def varied_flags(self) -> dict[str, Any]:
        """The values that tell this trial from others. Only in the search's own process."""
        return {}

    def flags_at_ends(self) -> list[str]:
        """Of those, the ones that have the least or the greatest of a finite set of numbers."""
        return []

    def suggest_value(self, flag: Flag) -> Any:
        """The search's value for `flag`, or `ABSENT`. It may raise `FlagError` or `Rejected`."""
        return ABSENT

    def report(self, report: Report) -> Decision:
        return CONTINUE

    def forget_reports(self) -> None:
        """The first attempt starts over. Only in the search's own process."""

    def hidden_paths(self) -> tuple[list[str], bool]:
        """What this start lacks besides, and whether it may yet be taken back for that."""
        return [], False

    def review_files(self, outcome: Outcome, place: Callable[[str], str]) -> None:
        """A start has ended. `place` gives the private form of one of the user's paths."""

    def flag_changed(self, change: FlagChange) -> None:
        """It may raise `FlagError`."""
        if change.effect in (Effect.NONE, Effect.UNKNOWN):
            self.warn_once(change.name, f"{change.describe()}. The record has the new value.")

    def flag_suspected(self, name: str, where: str) -> None:
        """The script may train with another value, which it sets at that place."""

    def read_output(self) -> None:
        """Return once what the job has printed so far is recorded."""

    def has_trained(self, until: float) -> bool:
        """Whether the script had printed or reported a result by this monotonic time."""
        return False

    def file_read(self, read: FileRead) -> None:
        """It may raise `FlagError`."""

    def file_made(self, made: Made) -> None:
        """It may raise `FlagError`, which prevents the write."""

    def files_sought(self, paths: dict[str, str]) -> None:
        """A child process has these paths for the record's `sought`."""

    def private_path(self, name: str, text: str) -> tuple[str, str]:
        """The path that the job uses where flag `name` has `text`, and the user's form of it."""
        return text, text

    def mark(self, mark: Mark) -> None:
        """A mark has been logged, which bears on the folds of the reports."""

    def printed_fold(self) -> float | str | None:
        """The last fold that a printed line named, once all that was printed has been read."""
        return None

    def warn_once(self, topic: str, message: str) -> None:
        """For the whole search, if there is one."""
        logger.warning(message, topic=topic, scope=self)

    def abort(self, error: Exception) -> None:
        """End the whole search with `error`. Only in the search's own process."""
