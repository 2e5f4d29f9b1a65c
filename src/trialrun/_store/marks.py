"""Marks: what a run's sources have seen of its folds and trainings. `folds` interprets them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from trialrun._store.json import dumps, loads

Fold = float | str | None

PREFIX = "marks_"  # of the id in the name of a log that holds marks

_KEY = r"(?i)(?:\w+\.)*(?:cv_?|current_)?fold(?:[_-]?(?:id|idx|index|no|num|number))?"

# The kinds of mark.
FOLD = "fold"  # a fold is named
OVER = "over"  # what follows may be about all the folds
TRAINING = "training"  # a further training begins
REPEAT = "repeat"  # a fold that is given with its values starts again
RUN = "run"  # the script turns to another of a tracker's runs

SEEDS = "seed"  # the source of the folds that printed seeds name

# Where the name of a fold stands, relative to its training.
BEFORE, AFTER = "before", "after"


class Mark(NamedTuple):
    time: float
    kind: str
    source: str = ""  # "printed", "tracker", "splitter", "seed", "tensorboard" or "log"
    name: Fold = None
    place: str = ""  # `BEFORE` or `AFTER`, if its wording tells
    run: str = ""  # the tracker's
    step: float = 0  # from which a training counts
    epoch: float = 0
    continues: bool = False  # it trains the same model as the training before

    def as_line(self) -> bytes:
        fields = self._asdict()
        time = fields.pop("time")
        told = {key: each for key, each in fields.items() if each != self._field_defaults.get(key)}
        return dumps({"t": time, "mark": told})


def is_fold_key(name: str) -> bool:
    """Whether a flag or a parameter of this name holds one fold, as `n_folds` does not."""
    return bool(re.fullmatch(_KEY, name))


def has_several_seeds(marks: Iterable[Mark]) -> bool:
    """Else a seed names no fold."""
    return len({mark.name for mark in marks if mark.source == SEEDS}) > 1


def without_seeds(marks: Iterable[Mark]) -> list[Mark]:
    return [mark for mark in marks if mark.source != SEEDS]


def holds_marks(log: str) -> bool:
    return PREFIX in log


def read_marks(paths: Iterable[str]) -> list[Mark]:
    """In order of time. A line that is damaged, or still being written, is skipped."""
    marks = []
    for path in paths:
        with open(path, "rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, KeyError, AttributeError):
                    marks.append(_mark(loads(line)))
    return sorted(marks, key=lambda mark: mark.time)


def _mark(event: dict[str, Any]) -> Mark:
    known = {key: each for key, each in event["mark"].items() if key in Mark._fields}
    mark = Mark(float(event["t"]), **known)
    hash(mark)  # raises for a list or a mapping
    if not isinstance(mark.step + mark.epoch, int | float):
        raise TypeError
    return mark
