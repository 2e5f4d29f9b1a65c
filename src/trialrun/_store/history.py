"""A metric's values over a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trialrun._store.reader import Point

if TYPE_CHECKING:
    import pandas
    from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class History:
    """NumPy arrays of one length. `epochs` is NaN, and `folds` is None, where none was logged."""

    name: str
    steps: NDArray[Any]
    values: NDArray[Any]
    epochs: NDArray[Any]
    folds: NDArray[Any]
    times: NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def to_pandas(self) -> pandas.DataFrame:
        from trialrun._store.tables import import_pandas

        arrays = (self.steps, self.epochs, self.folds, self.times, self.values)
        names = ("step", "epoch", "fold", "time", "value")
        columns = dict(zip(names, arrays, strict=True))
        frame: pandas.DataFrame = import_pandas().DataFrame(columns)
        return frame


def build_history(name: str, points: Sequence[Point]) -> History:
    import numpy as np

    return History(
        name,
        steps=np.array([point.step for point in points]),
        values=np.array([point.value for point in points], float),
        epochs=np.array([point.epoch for point in points], float),
        folds=np.array([point.fold for point in points], object),
        times=np.array([point.time for point in points], float),
    )


def rows_by_step(series: Mapping[str, Sequence[Point]]) -> Iterator[list[Any]]:
    """A header, then a row for each step. A step that a metric repeats gets further rows."""
    rows: dict[Any, dict[str, Any]] = {}
    epochs: dict[Any, Any] = {}
    folds: dict[Any, int] = {}
    for name, points in series.items():
        repeats: dict[Any, int] = {}
        for point in points:
            place = (folds.setdefault(point.fold, len(folds)), point.step)
            repeats[place] = repeats.get(place, 0) + 1
            key = (*place, repeats[place])
            rows.setdefault(key, {})[name] = point.value
            if point.epoch is not None:
                epochs[key] = point.epoch
    fold_names = list(folds)
    has_folds = any(fold is not None for fold in fold_names)
    places = ["step", *["epoch"] * bool(epochs), *["fold"] * has_folds]
    yield [*places, *(f"metrics.{name}" if name in places else name for name in series)]
    for key in sorted(rows):
        where = {"step": key[1], "epoch": epochs.get(key), "fold": fold_names[key[0]]}
        yield [*(where[place] for place in places), *map(rows[key].get, series)]
