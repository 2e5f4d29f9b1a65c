"""A metric's values over a run."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._errors import needed
from trialrun._store import layout
from trialrun._store.cursor import MetricBlock
from trialrun._store.reader import LogReader

if TYPE_CHECKING:
    import pandas
    from numpy.typing import NDArray

WORTH_CACHING = 50_000  # points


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
    """Read one metric's values. With `keep`, a long series is cached in the runs folder."""
    import numpy as np

    def columns(block: MetricBlock) -> list[NDArray[Any]]:
        size, absent = len(block.values), block.epochs.count(None) == len(block.epochs)
        return [
            np.array(block.steps),
            np.array(block.values, float),
            np.full(size, np.nan) if absent else np.array(block.epochs, float),
            np.full(size, block.key[2], object),
            np.array(block.times, float),
        ]

    stamp = f"{layout.stamp(folder)} {name!a}"
    cache = layout.cache_path(folder, f"series-{zlib.crc32(ascii(name).encode()):x}.npz")
    with suppress(Exception), np.load(cache or "", allow_pickle=False) as held:
        if held["stamp"] == stamp:
            steps, values, epochs, times = (held[f"arr_{at}"] for at in range(4))
            return History(name, steps, values, epochs, np.empty(len(values), object), times)
    parts = LogReader(folder).series(columns, name).get(name)
    if not parts:
        return None
    folded = any(part[3][0] is not None for part in parts)
    # Each column's parts are freed as they are joined, so the series is never in memory twice.
    history = History(name, *(np.concatenate([part.pop(0) for part in parts]) for _ in range(5)))
    if keep and cache and not folded and len(history) >= WORTH_CACHING:
        arrays = history.steps, history.values, history.epochs, history.times
        with suppress(OSError):
            cache.parent.mkdir(parents=True, exist_ok=True)
            with layout.replacing(cache) as file:
                np.savez(file, *arrays, stamp=stamp)
    return history


def rows_by_step(folder: Path, names: Sequence[str]) -> Iterator[list[Any]]:
    """A header, then a row for each step. A step that a metric repeats gets further rows."""
    read = LogReader(folder).series(lambda each: each, names[0] if len(names) == 1 else None)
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
