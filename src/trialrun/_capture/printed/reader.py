"""Reading printed lines in order, and giving each value its step, epoch and fold."""

import math
import re
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from trialrun._capture.printed.bars import NO_CURVE
from trialrun._capture.printed.candidates import Candidates
from trialrun._capture.printed.folds import FoldLines, OnMark, SeedLines
from trialrun._capture.printed.noise import NoiseFilter, is_from_native_code
from trialrun._capture.printed.numbers import goes_on_below, is_number, value_of, with_plain_numbers
from trialrun._capture.printed.pairs import ParsedLine, read_line, splits_in
from trialrun._capture.printed.repeats import Context
from trialrun._capture.printed.series import OnDoubt, SeriesNames
from trialrun._capture.printed.tables import TableReader
from trialrun._capture.printed.words import EPOCHS, STEPS, is_result, regex
from trialrun._errors import UsageError
from trialrun._store.marks import AFTER, Fold
from trialrun._store.read.terminal_text import strip_escapes
from trialrun._store.write.blanks import BLANK, BLANK_WORD
from trialrun._store.write.events import Earlier

MAX_LINE = 4_000
_PROBE = "0.987654"


class Reading(NamedTuple):
    """Values that were seen from outside the script."""

    values: dict[str, float]
    step: float | None
    epoch: float | None
    fold: Fold
    source: str  # one of `events.SOURCES`
    line: str = ""
    time: float | None = None  # if it is known to be earlier than now


Emit = Callable[[Reading], None]


def read_patterns(patterns: Mapping[str, str]) -> dict[str, re.Pattern[str]]:
    compiled = {}
    for name, pattern in patterns.items():
        try:
            compiled[name] = re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise UsageError(
                f"the pattern for {name!r} is not a regex ({error}): {pattern}"
            ) from None
        if compiled[name].groups < 1:
            raise UsageError(
                f"the pattern for {name!r} needs a group around the number, as in "
                f"'score is ([0-9.]+)'; got {pattern!r}."
            )
    return compiled


class PrintedMetrics:
    def __init__(
        self,
        emit: Emit,
        patterns: Mapping[str, re.Pattern[str]],
        followed: Sequence[str],
        earlier: Earlier | None = None,
        on_doubt: OnDoubt = lambda name, choices: None,
        on_mark: OnMark = lambda mark, planned: None,
    ) -> None:
        """A run that resumes at a later epoch counts its steps on from the `earlier` attempts'."""
        self._emit, self._patterns = emit, patterns
        self._earlier = earlier or {}
        self._spelling = {name.lower(): name for name in reversed(followed)}
        self._noise = NoiseFilter()
        self._tables = TableReader(self._spelling)
        unmatched = [name for name in followed if name and name not in patterns]
        self._names = SeriesNames(unmatched, on_doubt)
        self.folds = FoldLines(on_mark)
        self._candidates = Candidates()
        self._seeds = SeedLines(on_mark)
        self._follows_seeds = not any(re.match(r"seed\d+_", name) for name in followed)
        self._is_used = False  # the position has been given to a value
        self._spans_folds = False  # the position was given outside a loop over the folds
        self._epoch: float | None = None
        self._step: float | None = None
        self._here: float | None = None  # the last step of this epoch, or else the epoch
        self._offset: float = 0  # added to printed steps that start again in each epoch
        self._section = ""  # the data split that the last heading named
        self._lasts: dict[tuple[str, str, Any], float] = {}  # each series' last step
        # The value and epoch of each series whose last reading was from a progress bar.
        self._on_bar: dict[tuple[str, str, Any], tuple[float, float | None]] = {}
        self._early: dict[str, list[Reading]] = {}  # what bars have shown before any epoch
        self._held: tuple[ParsedLine, str] | None = None  # an evaluation's means so far
        self._begun = ""  # a line that ends within a tensor

    def feed(self, lines: bytes) -> None:
        """Read finished lines."""
        if self._patterns or len(lines) < MAX_LINE or _may_hold_metrics(lines, self._spelling):
            for line in strip_escapes(lines.decode(errors="replace")).split("\n"):
                line = self._begun + line
                self._begun = ""
                if len(line) < MAX_LINE and goes_on_below(line):
                    self._begun = line
                elif 2 < len(line) <= MAX_LINE:
                    self._read(line)

    def close(self) -> None:
        if self._begun:
            self._read(self._begun)
        for row in self._tables.flush():
            self._take(row, "")
        self._release()
        self._take_searched(self._candidates.result(), "")

    def ignore(self, error: str) -> None:
        """The script is about to print this error."""
        self._noise.known.update(map(str.strip, error.splitlines()))

    def _read(self, text: str) -> None:
        if text == NO_CURVE:
            self._drop_running_means()
            return
        searched = self._candidates.read(text)
        if searched is not None:
            self._take_searched(searched, text)
            return
        line = ParsedLine({}, [])
        cleaned = self._noise.clean(with_plain_numbers(text))
        if cleaned is not None:
            rows, is_in_table = self._tables.read(cleaned)
            for row in rows:
                if row.places and row.places.keys().isdisjoint(EPOCHS):
                    self._epoch = None  # a table gives all of a row's position
                self._take(row, text)
            if not is_in_table:
                line = read_line(cleaned, self._spelling, self._names.endings)
        sure = [each for each in line.pairs if self._is_sure(each.name)]
        if sure or line.places:
            self._noise.doubtful_lines = 0
        if line.pairs and (self._noise.doubtful_lines or is_from_native_code(text)):
            line = line._replace(pairs=sure)
        is_evaluation = any(not word.startswith("train") for word in splits_in(line.lead))
        if line.counts_batches and is_evaluation and not self._patterns:
            if self._held and _shape(self._held[0]) != _shape(line):
                self._release()
            self._held = line, text
        elif cleaned is not None or self._patterns:
            self._take(line, text, dict(self._matches(text)))

    def _is_sure(self, name: str) -> bool:
        return is_result(name) or name.lower() in self._spelling

    def _release(self) -> None:
        """Take the evaluation's line that was held back, now that it has proved to be the last."""
        if self._held is None:
            return
        line, text = self._held
        self._held = None
        self._take(line, text)
        self._section = splits_in(line.lead)[-1]  # a summary of it may follow

    def _take(self, line: ParsedLine, text: str, matched: dict[str, float] | None = None) -> None:
        matched = matched or {}
        places = line.places
        for name in matched.keys() & {"epoch", "step", "fold"}:
            place = matched.pop(name)
            if math.isfinite(place):
                places[name] = place
        if not (places or line.pairs or matched or line.lead):
            return
        self._release()
        names = frozenset([*matched, *(pair.name for pair in line.pairs)])
        if names:
            self._take_searched(self._candidates.result(names), "")
        before = self.folds.named
        mark = self.folds.follow(line, text)
        is_new = self.folds.named != before
        is_trailer = mark is not None and mark.place == AFTER  # the line sums up its fold
        if self._follows_seeds and self.folds.named is None:
            line, is_new = self._seeds.follow(line, text)
            is_trailer = False
        if is_new and self._here is not None and not self._is_used:
            self._spans_folds = True
        if is_new and not is_trailer:
            self._start_fold()
        step = self._advance(places)
        fold = mark.name if mark else None
        if "fold" in places or is_new:
            self._names.repeats.forget()
        values = self._names.named(line.pairs, self._context(line, text))
        self._follow_first_bar(values, text)
        for name in self._names.taken_over.intersection(values):
            # Sent as a pattern's, it outranks the series that had the name before.
            matched[name] = values.pop(name)
        self._send(Reading(values, step, self._epoch, fold, "printed", text))
        self._send(Reading(matched, step, self._epoch, fold, "pattern", text))
        if is_new and is_trailer:
            self._start_fold()

    def _follow_first_bar(self, values: Mapping[str, float], text: str) -> None:
        """Keep what bars show before any epoch. If epoch 1 then follows, they counted batches."""
        if self._epoch is None and "%|" in text:
            for name, value in values.items():
                if name.lower() in self._spelling and name not in self._names.taken_over:
                    reading = Reading({name: value}, None, None, None, "pattern", text, time.time())
                    self._early[name] = [*self._early.get(name, [])[-1:], reading]
        elif self._early and self._epoch is not None:
            if self._epoch <= 1 and "best" not in text.lower():
                self._drop_running_means(replaced=values)
            self._early.clear()

    def _drop_running_means(self, replaced: Container[str] = ()) -> None:
        """Only the first bar's last state counts. Sent again as a pattern's, it hides the rest."""
        for name, readings in self._early.items():
            if len(readings) > 1:
                self._names.taken_over.add(name)
                if name not in replaced:
                    self._emit(readings[-1]._replace(step=self._epoch or 1, epoch=self._epoch))
                    self._lasts[name, "pattern", None] = self._epoch or 1
        self._early.clear()

    def _take_searched(self, values: dict[str, float], text: str) -> None:
        spelt = {self._spelling.get(name.lower(), name): each for name, each in values.items()}
        self._send(Reading(spelt, None, None, None, "printed", text))

    def _start_fold(self) -> None:
        """A new fold's positions start again, unless each epoch goes through all the folds."""
        self._lasts.clear()
        if not self._spans_folds:
            self._epoch = self._step = self._here = None
            self._offset = 0

    def _context(self, line: ParsedLine, text: str) -> Context:
        is_heading = not (line.places or line.pairs) and len(line.lead) <= 60
        if line.places:
            self._section = ""
        elif is_heading:
            splits = splits_in(line.lead.rstrip(". "))
            if splits:
                self._section = splits[-1]
        position = None
        if self._epoch is not None or self._step is not None:
            counter = regex(r"\[\s*(\d+)\s*/").search(line.lead)
            counted = int(counter[1]) if counter else -1
            batch = line.places.get("batch", counted)
            position = self._epoch or 0, self._step or 0, batch
        return Context(text, line.lead, self._section, position, bool(line.places))

    def _advance(self, places: dict[str, float]) -> float | None:
        """Take in the line's position, and return its step if it gives one."""
        step = next((places[name] for name in STEPS if name in places), None)
        epoch = next((places[name] for name in EPOCHS if name in places), self._epoch)
        if step is not None:
            last = self._step
            is_new_epoch = epoch != self._epoch and self._epoch is not None
            if last is None:
                printed = (key for key in self._earlier if key[1] in ("printed", "pattern"))
                last = self._last_before(epoch, printed)
                is_new_epoch = True
            if is_new_epoch and last is not None and step + self._offset <= last:
                # The script's steps start again in each epoch, from 0 or from 1.
                self._offset = last + 1 if step == 0 else last
            step = self._step = step + self._offset
        if step is not None or epoch != self._epoch:
            self._here = epoch if step is None else step
            self._is_used = self._spans_folds = False
        self._epoch = epoch
        return step

    def _last_before(self, epoch: float | None, keys: Iterable[Any]) -> float | None:
        """The last step that earlier attempts gave to these series before this epoch."""
        lasts = (each for key in keys for each in self._earlier.get(key, {}).items())
        return max((step for at, step in lasts if epoch is not None and at < epoch), default=None)

    def _matches(self, line: str) -> Iterator[tuple[str, float]]:
        for name, pattern in self._patterns.items():
            match = pattern.search(line)
            if match and match[1] is not None:
                yield name, float(_whole_value(match))
            elif match is None and _has_blank_for_number(pattern, line):
                yield name, BLANK

    def _send(self, reading: Reading) -> None:
        by_step: dict[float, dict[str, float]] = {}
        is_bar = "%|" in reading.line
        for name, value in reading.values.items():
            key = (name, reading.source, None)
            at = reading.step
            if self._on_bar.pop(key, None) == (value, self._epoch) and not is_bar:
                continue  # a summary repeats what the progress bar ended with
            if is_bar:
                self._on_bar[key] = value, self._epoch
            if at is None:  # use the last position, or count on if the series has a value there
                last = self._lasts.get(key, self._last_before(self._epoch, [key]))
                at = self._here
                if at is None or (last is not None and at <= last):
                    at = (last or 0) + 1
            self._is_used = True
            if value is not BLANK:
                self._lasts[key] = at
            by_step.setdefault(at, {})[name] = value
        for at, group in by_step.items():
            self._emit(reading._replace(values=group, step=at))


def _shape(line: ParsedLine) -> tuple[Any, ...]:
    epochs = [line.places.get(name) for name in EPOCHS]
    return regex(r"[\d\s.]+").sub("", line.lead), epochs, [pair.name for pair in line.pairs]


def _whole_value(match: re.Match[str]) -> float:
    """A group such as `(\\S+)` may hold only the start of `tensor(0.7, device='cuda:0')`."""
    value = value_of(match[1])
    if is_number(value) or not regex(r"[(<]").search(match[1]):
        return value
    plain = with_plain_numbers(match.string[match.start(1) :])
    return value_of(plain.split()[0])


def _has_blank_for_number(pattern: re.Pattern[str], line: str) -> bool:
    """Whether the pattern would match if a word such as `None` or `nan` were a number."""
    word = regex(rf"(?<![\w-])(?!-+\W)(?:{BLANK_WORD}|-?(?i:nan|inf)\d*)(?!\w)")
    if not word.search(line):
        return False
    match = pattern.search(word.sub(_PROBE, line))
    return match is not None and match[1] == _PROBE


def _may_hold_metrics(lines: bytes, followed: Iterable[str]) -> bool:
    """A quick look that lets most of a flood of output by unread."""
    lowered = lines.lower()
    if any(name and name.encode() in lowered for name in followed):
        return True
    if not any(mark in lowered for mark in (b":", b"=", b".", b"epoch", b"step", b"iter", b"%")):
        return False
    return bool(re.search(rb"[:= \t(\[#][-+.]?\d|nan|inf|epoch\d", lowered))
