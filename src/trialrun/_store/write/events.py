"""Writing an event log: one unbuffered `write` for each event, from one process."""

from __future__ import annotations

import math
import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from io import FileIO
from time import time
from typing import TYPE_CHECKING, Any

from orjson import OPT_APPEND_NEWLINE
from orjson import dumps as fast_dumps

from trialrun._log import logger
from trialrun._store.json import clean_text, dumps, number_text
from trialrun._store.layout import new_id, owner_log
from trialrun._store.marks import PREFIX, REPEAT, Mark
from trialrun._store.masking.secrets import Secrets
from trialrun._store.write.blanks import BLANK, UNREADABLE, Blanks, is_blank, nan_point
from trialrun._store.write.cuts import EVERY_SOURCE, Cut

if TYPE_CHECKING:
    from trialrun._store.write.media_writer import MediaWriter

# Where a metric can come from. Of several sources for one name, only the first is read.
SOURCES = ("log", "framework", "pattern", "tracker", "tensorboard", "printed")
TAKEN_OVER = "another command took it over while this one was suspended"
_TRUSTED_SECONDS = 0.25  # a run is taken over only after a far longer silence

# For each metric of the earlier attempts, by name, source and fold: its last step in each epoch.
Earlier = dict[tuple[str, str, Any], dict[float, float]]

_logs: weakref.WeakSet[EventLog] = weakref.WeakSet()


def fold_name(fold: Any) -> str:
    return str(fold).removesuffix(".0")


def rank_of(source: Any) -> int:
    if source in SOURCES:
        return SOURCES.index(source)
    return len(SOURCES)


def scalar(value: Any) -> float:
    """A Python number from a Python, NumPy, torch, TensorFlow or JAX scalar."""
    if type(value) not in (int, float):
        if hasattr(value, "item"):
            value = value.item()
        elif hasattr(value, "numpy"):
            value = value.numpy().item()
        if isinstance(value, str | bytes):
            raise TypeError("text is not a number")
    if isinstance(value, int) and abs(value) < 2**63:
        return int(value)
    return float(value)


def single_numbers(values: Mapping[str, Any], read: Callable[..., Any] = scalar) -> dict[str, Any]:
    """The scalars among a framework's metrics. Others, such as per-class ones, are skipped."""
    found = {}
    for name, value in values.items():
        if type(value) is float and read is scalar:
            found[name] = value
            continue
        try:  # `suppress` costs more than the reading, in each round of a boosting
            found[name] = read(value)
        except Exception:
            continue
    return found


class EventLog:
    """Appends are atomic on one machine, so threads share a log without a lock.

    They are not atomic between machines, so every other process, a forked child included, opens
    a log of its own at its first event.
    """

    def __init__(
        self, folder: str, attempt: int, secrets: Secrets, file: FileIO | None = None
    ) -> None:
        self.folder = folder
        self.attempt = attempt
        self.secrets = secrets
        self.file = file
        self._closed = self._torn = self._is_muted = False
        self._media: MediaWriter | None = None
        self.successor = f"{folder}/{owner_log(attempt + 1)}"
        self.was_superseded = False  # as of the last check
        self._trusted_until = 0.0
        self.earlier: Earlier = {}  # less the metrics that this attempt has logged
        self._marks: FileIO | None = None
        self._fold: Any = None  # the last that was logged
        self._fold_starts: dict[Any, float] = {}  # each fold's first position
        self._at: float = math.inf  # the last position that was logged
        self.cuts: set[Cut] = set()  # those that this process has seen
        self._blanks = Blanks()
        self._with_curves: dict[str, set[str]] = defaultdict(set)  # names, by source
        self._lacking: set[str] = set()  # the names for which the record says `lacks_last`
        _logs.add(self)

    def metrics(
        self,
        values: Any,
        step: Any = None,
        epoch: Any = None,
        fold: Any = None,
        via: str = "log",
        when: float | None = None,
    ) -> dict[str, Any]:
        """Write the values that are numbers, and return the event as written."""
        now = time()
        at = None
        event = {"t": when or now, "m": values}
        if step is not None:
            if type(step) is not int:
                step = self._position("step", step)
            at = event["step"] = step
        if epoch is not None:
            if type(epoch) is not int:
                epoch = self._position("epoch", epoch)
            at = event["epoch"] = epoch
        if fold is not None:
            if type(fold) is str:
                event["fold"] = clean_text(fold)
            else:
                event["fold"] = self._position("fold", fold)
            if event["fold"] != self._fold and at is not None:
                self._enter_fold(event["fold"], at)
        if via != "log":
            event["via"] = via
        elif at is not None:
            self._at = at
        if self.earlier and "step" not in event:
            self._count_on(event)
        try:  # the usual case, plain finite numbers, costs little more than the write
            for value in values.values():
                if (type(value) is not float and type(value) is not int) or value - value:
                    raise TypeError  # `value - value` is 0 unless it is NaN or infinite
            line = fast_dumps(event, option=OPT_APPEND_NEWLINE)
        except (TypeError, AttributeError):
            media: list[tuple[str, Any]] = []
            others: dict[str, Any] = {}
            event["m"] = self._numbers(values, media, others)
            for name, value in others.items():
                self._take_other(name, value, event)
            for name, item in media:
                self.add_media(name, item, event)
            if (media or others) and not event["m"]:
                return event
            line = dumps(event)
        if self._blanks.open and self._blanks.awaits(event["m"]):
            self._write_points(self._blanks.follow(event["m"], event))
        self._with_curves[via].update(event["m"])
        self._write(line, now)
        return event

    def settle_blanks(self) -> None:
        """No further value will come, so a curve that ends in blanks ends in NaN."""
        points = self._due_points()
        self._blanks.open.clear()
        self._write_points(points)

    def mark(self, mark: Mark) -> None:
        """Marks have a log of their own, so that a reader knows them before it reads the points."""
        if self._closed or self._is_muted or self.is_superseded():
            return
        with self.guard("the folds"):
            if self._marks is None:
                name = f"events-{self.attempt}-{PREFIX}{new_id()}.jsonl"
                self._marks = FileIO(os.path.join(self.folder, name), "a")
            self._marks.write(mark.as_line())

    def set(self, **fields: Any) -> bool:
        """Set fields of the record; a mapping is merged into what is there. False if it failed."""
        now = time()
        return self._write(dumps({"t": now, "set": self.secrets.hide_record(fields)}), now)

    @contextmanager
    def guard(self, what: str, source: str = EVERY_SOURCE) -> Iterator[None]:
        """As `logger.guard`, where an exception loses values of a `source`."""
        try:
            yield
        except Exception as error:
            self.note_cut(what, error, source)

    def note_cut(self, what: str, error: Exception, source: str = EVERY_SOURCE) -> None:
        """Warn that values were lost, and mark the attempt, so that no search ranks it."""
        cut = Cut.by(error, self.attempt, source)
        if cut not in self.cuts and not self._is_muted:
            self.cuts.add(cut)
            cut.mark(self.folder)
        logger.fault(what, error, self)

    @property
    def has_positions(self) -> bool:
        """Whether `log` has been given a step or an epoch."""
        return self._at != math.inf

    def is_superseded(self) -> bool:
        """Whether a later attempt has begun. From then on, this one must write nothing."""
        now = time()
        self.was_superseded = self.was_superseded or os.access(self.successor, os.F_OK)
        self._trusted_until = 0.0 if self.was_superseded else now + _TRUSTED_SECONDS
        return self.was_superseded

    def mute(self) -> None:
        """Discard all writes. For a process that duplicates another, such as a second rank."""
        self.file = FileIO(os.devnull, "w")
        self._is_muted = True

    def truncate(self, size: int) -> None:
        """Drop the events after the first `size` bytes. Further media go to a new log."""
        if self.file is not None:
            self.file.truncate(size)
        self._close_marks()
        self._media = None
        self.cuts.clear()
        self._blanks = Blanks()
        self._lacking = set()

    def close(self) -> None:
        self._closed = True
        self._close_marks()
        if self.file is not None:
            self.file.close()

    def _close_marks(self) -> None:
        if self._marks is not None:
            self._marks.close()
            self._marks = None

    def _enter_fold(self, fold: Any, at: float) -> None:
        if fold in self._fold_starts and at <= self._fold_starts[fold]:
            self._fold_starts.clear()
            self.mark(Mark(time(), REPEAT))
        self._fold = fold
        self._fold_starts.setdefault(fold, at)

    def _count_on(self, event: dict[str, Any]) -> None:
        """If a metric's first epoch here follows an earlier attempt's, its steps follow too."""
        values = self._numbers(event["m"], [], {})
        epoch = event.get("epoch", values.get("epoch"))
        for name in values:
            lasts = self.earlier.pop((name, event.get("via", "log"), event.get("fold")), {})
            if not isinstance(epoch, int | float):
                continue
            steps = [step for earlier, step in lasts.items() if earlier < epoch]
            if steps:
                event.setdefault("after", {})[name] = max(steps)

    def add_media(self, name: str, item: Any, event: dict[str, Any]) -> None:
        """With no step or epoch, the item has the step of the event's first metric."""
        from trialrun._store.write.media_writer import MediaWriter

        if item.problem:
            logger.warning(
                f"{name!r} is left out: {item.problem}", topic=f"media {name}", scope=self
            )
            return
        if self._closed or self._is_muted or self.is_superseded():
            return
        if self._media is None or self._media.pid != os.getpid():
            self._media = MediaWriter(self.folder, self.attempt, self.secrets)
        entry = {
            key: event[key] for key in ("t", "step", "epoch", "via") if event.get(key) is not None
        }
        if event["m"] and not entry.keys() & {"step", "epoch"}:
            entry["beside"] = next(iter(event["m"]))
        entry |= {"name": clean_text(name), "kind": item.kind}
        if item.caption:
            entry["caption"] = item.caption
        with logger.guard("media", self):
            self._media.add(entry, item.suffix, item.data)

    def _take_other(self, name: str, value: Any, event: dict[str, Any]) -> None:
        """A value that is no number. Its NaN point is not reported, so it prunes no trial."""
        if is_blank(value):
            if value is BLANK:
                self._with_curves[event["via"]].add(name)
            self._blanks.add(name, event.copy())
            self._write_points([])
            return
        is_point = value is UNREADABLE or self._has_curve(name, event)
        if is_point:
            self._write_points([*self._blanks.follow([name], event), nan_point(name, event)])
        if value is not UNREADABLE:
            fate = "recorded as NaN" if is_point else "left out"
            logger.warning(
                f"a metric is one number, but {name!r} got {value!r:.60}. It is {fate}. "
                "For other things, use tr.Image, tr.Text, tr.Histogram, tr.Table or tr.Audio.",
                topic=f"metric {name}",
                scope=self,
            )

    def _has_curve(self, name: str, event: dict[str, Any]) -> bool:
        via = event.get("via", "log")
        return name in self._with_curves[via] or (name, via, event.get("fold")) in self.earlier

    def _due_points(self) -> list[dict[str, Any]]:
        return [each for each in self._blanks.due() if self._has_curve(min(each["m"]), each)]

    def _write_points(self, points: list[dict[str, Any]]) -> None:
        """Also keep `lacks_last` true, in case this process ends before it settles its blanks."""
        for point in points:
            self._write(dumps(point), time())
        lacking = {name for point in self._due_points() for name in point["m"]}
        changed = lacking ^ self._lacking
        if changed:
            self._lacking = lacking
            self.set(lacks_last={name: name in lacking for name in changed})

    def _numbers(
        self, values: Any, media: list[tuple[str, Any]], others: dict[str, Any]
    ) -> dict[str, Any]:
        """The values that are numbers. The rest are added to `media` and `others`."""
        numbers: dict[str, Any] = {}
        if not hasattr(values, "items"):
            logger.warning(
                f"log takes a dict such as {{'loss': 0.5}}, got {values!r:.60}.",
                topic="log",
                scope=self,
            )
            return numbers
        for name, value in values.items():
            if isinstance(value, dict):
                nested = {f"{name}/{key}": each for key, each in value.items()}
                numbers |= self._numbers(nested, media, others)
                continue
            items = value if isinstance(value, list | tuple) and value else [value]
            if all(hasattr(type(item), "_is_media") for item in items):
                media += [(str(name), item._encoded) for item in items]
                continue
            key = clean_text(str(name))
            if value is BLANK or value is UNREADABLE:
                others[key] = value
                continue
            try:
                number = scalar(value)
            except Exception:
                others[key] = value
                continue
            if number - number:  # NaN or an infinity, which JSON has only as text
                numbers[key] = number_text(number)
            else:
                numbers[key] = number
        return numbers

    def _position(self, what: str, value: Any) -> float | None:
        try:
            number = scalar(value)
            return int(number) if number == int(number) else number
        except Exception:
            logger.warning(
                f"{what} is a finite number, got {value!r:.60}. It is left out.",
                topic=what,
                scope=self,
            )
            return None

    def _write(self, line: bytes, now: float) -> bool:
        if now > self._trusted_until and self.is_superseded():
            return False
        try:
            file = self.file or self._open()
            if self._torn:  # end the partial line, or it would corrupt this one
                line = b"\n" + line
            while (written := file.write(line)) != len(line):
                line = line[written:]  # the next write raises the cause, if it is still there
            self._torn = False
        except OSError as error:
            self._torn = True
            self.note_cut("metrics", error)
            return False
        except ValueError:
            logger.warning(
                "this run has ended, so what is logged to it now is not recorded.",
                topic="closed",
                scope=self,
            )
            return False
        return True

    def _open(self) -> FileIO:
        if self._closed:
            raise ValueError
        name = f"events-{self.attempt}-{new_id()}.jsonl"
        self.file = FileIO(os.path.join(self.folder, name), "a")
        return self.file


def _after_fork() -> None:
    for log in _logs:
        log._close_marks()
        if log.file is not None:
            log.file.close()  # the child must not hold the parent's liveness lock
            log.file = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
