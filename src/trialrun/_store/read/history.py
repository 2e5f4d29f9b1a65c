"""A metric's values over a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._errors import needed
from trialrun._store.read.point_cache import PointReader, PointTable
from trialrun._store.read.reader import LogReader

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
        arrays = (self.steps, self.epochs, self.folds, self.times, self.values)
        names = ("step", "epoch", "fold", "time", "value")
        columns = dict(zip(names, arrays, strict=True))
        frame: pandas.DataFrame = needed("pandas", "pandas").DataFrame(columns)
        return frame


def read_history(folder: Path, name: str, keep: bool) -> History | None:
    """Read one metric's values. With `keep`, those of a long log are cached in the runs folder."""
    import numpy as np

    parts = [_columns(table) for table in PointReader(folder, only=name).read_alone(keep)]
    if not parts:
        return None
    if len(parts) == 1:
        return History(name, *parts[0])
    # Each column's parts are freed as they are joined, so the series is never in memory twice.
    return History(name, *(np.concatenate([part.pop(0) for part in parts]) for _ in range(5)))


def _columns(table: PointTable) -> list[NDArray[Any]]:
    """In the order of a `History`'s fields."""
    import numpy as np

    values, steps, epochs, times, places = map(np.asarray, table.columns)  # these copy nothing
    if table.steps.typecode == "q":
        steps = steps.view(np.int64)  # NumPy takes it for `longlong`
    names = np.array(list(table.counts), object)
    if len(names) > 1:
        folds = names[places]
    else:
        folds = np.empty(len(values), object)  # which is filled with `None`
        if names[0] is not None:
            folds.fill(names[0])
    return [steps, values, epochs, folds, times]


def rows_by_step(folder: Path, names: Sequence[str]) -> Iterator[list[Any]]:
    """A header, then a row for each step. A step that a metric repeats gets further rows."""
    only = None
    if len(names) == 1:
        only = names[0]
    read = LogReader(folder).series(lambda each: each, only)
    series = {name: read[name] for name in names if name in read}
    rows: dict[Any, dict[str, Any]] = {}
    epochs: dict[Any, Any] = {}
    folds: dict[Any, int] = {}
    for name, blocks in series.items():
        nexts: dict[Any, int] = {}
        for block in blocks:
            fold = folds.setdefault(block.key[2], len(folds))
            for value, step, epoch in zip(*block[1:4], strict=True):
                key = (fold, step, nexts.get((fold, step), 0))
                while epoch is not None and epochs.setdefault(key, epoch) != epoch:
                    key = (fold, step, key[2] + 1)  # another metric numbers its steps differently
                nexts[fold, step] = key[2] + 1
                rows.setdefault(key, {})[name] = value
    fold_names = list(folds)
    places = ["step"]
    if epochs:
        places.append("epoch")
    if any(fold is not None for fold in fold_names):
        places.append("fold")
    yield [*places, *(f"metrics.{name}" if name in places else name for name in series)]
    for key in sorted(rows):
        where = {"step": key[1], "epoch": epochs.get(key), "fold": fold_names[key[0]]}
        yield [*(where[place] for place in places), *map(rows[key].get, series)]
