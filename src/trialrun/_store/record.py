"""A run as it is read back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from importlib import import_module
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any, Protocol, cast, overload

from trialrun import _RENDERER
from trialrun._errors import TrialrunError, UsageError, suggest
from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.read import terminal_text
from trialrun._store.read.history import History, read_history
from trialrun._store.read.summary import Summary, mark_lost_if_dead, summarise
from trialrun._store.study_names import StudyKey, StudyNames
from trialrun._values.conversion import format_value, identity

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from trialrun._store.read.media import MediaItem

FIELDS = (
    *("id", "dir", "name", "status", "script", "start", "end", "duration", "flags", "metrics"),
    *("study", "trial", "score", "tags", "note", "properties", "error", "reason", "exit_code"),
    *("attempt", "archived", "command", "host", "context", "git", "model", "left_out"),
    *("uncertain", "scores", "unmet"),
)


class RecordRenderer(Protocol):
    """Renders records. It is imported by name, so the store does not depend on the web code."""

    record_html: Callable[[Record], str]
    records_html: Callable[[Sequence[Record]], str]
    plot_records: Callable[[Sequence[Record], Sequence[str], str | None, float, bool], Figure]


def renderer() -> RecordRenderer:
    return cast(RecordRenderer, import_module(_RENDERER))


class Record:
    """A snapshot of a run, read from its folder. `tr.get(record)` reads it again."""

    def __init__(self, dir: layout.StrPath, summary: Summary) -> None:
        get = summary.get
        self._dir = dir
        self._summary = summary
        self.id: str = summary["id"]
        self.name: str | None = get("name")
        self.status: str = str(summary["status"])
        self.script: str | None = get("script")
        self.flags: dict[str, Any] = get("flags") or {}
        self.study: str | None = get("study")
        self.trial: int | None = get("trial")
        self.score: float | None = get("score")
        #: The rules of its study's requirement that it breaks.
        self.unmet: list[str] = get("unmet") or []
        self.tags: list[str] = get("tags") or []
        self.note: str | None = get("note")
        self.properties: dict[str, Any] = get("properties") or {}
        #: Why the run failed, with the traceback if there is one; or what is damaged.
        self.error: str | None = get("error")
        if "damage" in summary:
            self.error = f"cannot read {dir}: {summary['damage']}"
        #: Why the run was pruned, interrupted or lost.
        self.reason: str | None = get("reason")
        self.exit_code: int | None = get("exit_code")
        self.attempt: int = get("attempt", 1)
        self.archived: bool = bool(get("archived"))
        self.command: list[str] = get("command") or []
        self.host: str | None = get("host")
        self.context: dict[str, Any] = get("context") or {}
        self.git: dict[str, Any] | None = get("git")
        self.model: dict[str, Any] = get("model") or {}
        #: What was not copied into `source` and `files`: for each, the reason by path.
        self.left_out: dict[str, dict[str, str]] = get("left_out") or {}
        #: Files that changed while it ran, and that it may not have written: the reason by path.
        self.uncertain: dict[str, str] = get("uncertain") or {}

    @cached_property
    def dir(self) -> Path:
        return Path(self._dir)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Each metric's last value."""
        return {name: each[0] for name, each in self._summary.get("statistics", {}).items()}

    @cached_property
    def scores(self) -> dict[str, float]:
        """A completed trial's score for each of its study's objectives."""
        if "scores" in self._summary or self.score is None:
            return dict(self._summary.get("scores") or {})
        return dict.fromkeys(objective_names(self)[:1], self.score)

    @property
    def start(self) -> datetime | None:
        return _moment(self._summary.get("start"))

    @property
    def end(self) -> datetime | None:
        return _moment(self._summary.get("end"))

    @property
    def duration(self) -> float | None:
        """Seconds that it has run, without the time between its attempts."""
        spans = spans_of(self)
        if not spans:
            return None
        return round(sum(end - start for start, end in spans), 6)

    @cached_property
    def environment(self) -> dict[str, Any]:
        """`python`, `platform`, and `packages` with their versions; `gpus` if it used any."""
        devices = self._summary.get("devices") or {}
        with suppress(OSError, ValueError, TrialrunError):
            document = layout.read_document(self.dir / layout.ENVIRONMENT)
            return {name: value for name, value in document.items() if name != "format"} | devices
        return dict(devices)

    @property
    def source(self) -> dict[str, Path]:
        """The recorded source files, by their paths in the project."""
        return self._listing(layout.SOURCE)

    @property
    def files(self) -> dict[str, Path]:
        return self._listing(layout.FILES)

    @property
    def plots(self) -> dict[str, Path]:
        return self._listing(layout.PLOTS)

    def history(self, name: str) -> History:
        """Every value of the metric `name`."""
        try:
            history = read_history(self.dir, name, keep=self.status != Status.RUNNING)
        except (OSError, TypeError) as error:
            raise TrialrunError(f"cannot read {self.dir}: {error}") from None
        if history is None:
            raise no_such_metric(self, name)
        return history

    @overload
    def media(self) -> dict[str, list[MediaItem]]: ...
    @overload
    def media(self, name: str) -> list[MediaItem]: ...
    def media(self, name: str | None = None) -> list[MediaItem] | dict[str, list[MediaItem]]:
        """The items that were logged under `name`, in order; with no name, all by their names."""
        from trialrun._store.read.media import read_media

        found = read_media(self.dir)
        if name is None:
            return found
        if name not in found:
            raise UsageError(
                f"run {self.id} has no media {name!r}. {suggest(name, found, 'media')}"
            )
        return found[name]

    def system(self) -> dict[str, History]:
        """Readings of the run's processes and GPUs, such as `memory_mb`. They are no metrics."""
        from trialrun._store.read.system import read_system

        return read_system(self.dir)

    def output(self) -> str:
        """The console, with redraws folded and without colours."""
        return "".join(terminal_text.folded(terminal_text.raw_output(self.dir)))

    def to_dict(self) -> dict[str, Any]:
        """The record as plain data, as `show --json` prints it."""
        return {name: field(self, name) for name in FIELDS}

    def plot(
        self, *metrics: str, x: str | None = None, smoothing: float = 0, log: bool = False
    ) -> Figure:
        """A Plotly figure of the `metrics` named, or of all.

        `x` is `step`, `epoch` or `time`. `smoothing` is a weight from 0 to below 1. With `log`, the
        values are drawn on a log scale.
        """
        return renderer().plot_records([self], metrics, x, smoothing, log)

    def _repr_html_(self) -> str:
        return renderer().record_html(self)

    def _listing(self, part: str) -> dict[str, Path]:
        top = self.dir / part
        paths = sorted(path for path in top.rglob("*") if path.is_file())
        return {path.relative_to(top).as_posix(): path for path in paths}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"unmet": []} | state)  # an earlier release's pickle lacks it

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and other.dir == self.dir

    def __hash__(self) -> int:
        return hash(self.dir)

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        score = "" if self.score is None else f" score={self.score:.6g}"
        return f"<Record {self.id}{name} {self.status}{score} flags={self.flags}>"


def read_record(folder: Path) -> Record:
    return record_of(folder, mark_lost_if_dead(folder, summarise(folder)))


def record_of(folder: Path, summary: Summary) -> Record:
    """A run by itself. Its `study` is told apart from others of that name in its runs folder."""
    return Record(folder, StudyNames(folder.parent).labelled(summary))


def stored(record: Record) -> Summary:
    """Everything in the summary, including what is not public."""
    return record._summary


def objective_names(record: Record) -> list[str]:
    """The names of the objectives of the run's study, if it has one."""
    from trialrun._store.studies import StudyFolder

    with suppress(UsageError):
        if record.study:
            folder = StudyFolder(record.dir.parent, StudyKey.of_run(stored(record)))
            return list(filter(None, folder.objective().names))
    return []


def spans_of(record: Record) -> list[tuple[float, float]]:
    """When each attempt began and ended. A running one ends now."""
    get = record._summary.get
    start, end = get("start"), get("end")
    if record.status == Status.RUNNING:
        end = time()
    if start is None or end is None:
        return []
    times = [start, *(each for pause in get("pauses", ()) for each in pause), end]
    return [(a, max(a, b)) for a, b in zip(times[::2], times[1::2], strict=True)]


def initial_flags(record: Record) -> dict[str, Any]:
    """The flags as the script received them, before it changed any."""
    return record.flags | (stored(record).get("initial_flags") or {})


def tuned_flags(record: Record) -> dict[str, Any]:
    """The initial flags, but with each given value as it was given, so it can be given again."""
    return initial_flags(record) | (stored(record).get("inputs") or {})


def given_first(record: Record) -> dict[str, Any]:
    """Its flags, beginning with those that the user or a search set."""
    inputs = stored(record).get("inputs") or {}
    return {name: None for name in inputs if name in record.flags} | record.flags


def described_flags(record: Record) -> dict[str, Any]:
    """For display. A flag that the script changed has both its values."""
    return given_first(record) | {
        name: f"{format_value(record.flags[name])} (changed from {format_value(was)})"
        for name, was in initial_flags(record).items()
        if name in record.flags and identity(was) != identity(record.flags[name])
    }


def left_out(record: Record) -> dict[str, str]:
    """The reason why each source file or output was left out of the record, by path."""
    parts = (part for part in record.left_out.values() if isinstance(part, dict))
    return {path: why for part in parts for path, why in part.items()}


def whereabouts(record: Record) -> str | None:
    """Why the run's files are missing from the record, or `None` if they are not."""
    private = record.dir.parent / layout.VIEWS / record.dir.name
    if record.status != Status.RUNNING and private.is_dir():
        return f"still in {private}; a further attempt moves them here"
    return stored(record).get("dropped")


def no_such_metric(record: Record, name: str) -> UsageError:
    known = suggest(name, record.metrics, "metrics")
    return UsageError(f"run {record.id} has no metric {name!r}. {known}")


def field(record: Record, name: str) -> Any:
    value = getattr(record, name)
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, Path):
        return str(value)
    return value


def _moment(seconds: float | None) -> datetime | None:
    with suppress(TypeError, ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(seconds, UTC)  # type: ignore[arg-type]
    return None
