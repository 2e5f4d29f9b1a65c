"""Where batches come from: an iterable as it is, or arrays cut to a size."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from trialrun._errors import UsageError
from trialrun._values.validation import read_count


class IterableBatches:
    """An iterable of batches. `length` is `None` where it is unknown."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self.length: int | None = None
        with suppress(TypeError, NotImplementedError):
            self.length = len(data)

    def open(self, turn: tuple[int, ...], skip: int) -> tuple[Iterator[Any], int]:
        """One pass without its first `skip` batches, and how many were in fact skipped."""
        batches = iter(self._data)
        return batches, sum(1 for _ in islice(batches, skip))


class ArrayBatches:
    """Arrays of one length, in batches. The order depends on the seed and the `turn` alone."""

    def __init__(self, data: Any, batch_size: int, seed: int | None) -> None:
        self._data, self._size, self._seed = data, batch_size, seed
        counts: list[int] = []
        _each(data, lambda array: counts.append(_rows(array)))
        if len(set(counts)) != 1:
            raise UsageError(f"the arrays must have one length, and theirs are {counts}.")
        self._rows = counts[0]
        self.length: int | None = -(-self._rows // batch_size)

    def open(self, turn: tuple[int, ...], skip: int) -> tuple[Iterator[Any], int]:
        size = self._size
        cuts: Iterator[Any] = (slice(at, at + size) for at in range(skip * size, self._rows, size))
        if self._seed is not None:
            from numpy.random import default_rng

            cuts = map(default_rng([self._seed, *turn]).permutation(self._rows).__getitem__, cuts)
        return map(self._batch, cuts), skip

    def _batch(self, rows: Any) -> Any:
        return _each(self._data, lambda array: _take(array, rows))


Batches = IterableBatches | ArrayBatches


def source_of(data: Any, batch_size: int | None, shuffle: bool, seed: int) -> Batches:
    if batch_size is not None:
        size = read_count("batch_size", batch_size)
        if not shuffle:
            return ArrayBatches(data, size, None)
        return ArrayBatches(data, size, read_count("seed", seed, least=0))
    arrays = isinstance(data, tuple) and any(hasattr(each, "shape") for each in data)
    if shuffle or arrays or isinstance(data, Mapping) or hasattr(data, "iloc"):
        raise UsageError(
            "arrays need a batch size, as in batch_size=32. An iterable of ready batches is "
            "given alone, and does its own shuffling."
        )
    if not (hasattr(data, "__iter__") or hasattr(data, "__getitem__")):
        raise UsageError(
            f"the data is an iterable of batches, or arrays with a batch_size; got {data!r:.60}."
        )
    return IterableBatches(data)


def size_of(batch: Any) -> int:
    """The number of samples, which is the length of the first array in it; else 1."""
    while True:
        shape = getattr(batch, "shape", None)
        if shape is not None:
            if len(shape):
                return int(shape[0])
            return 1
        if isinstance(batch, tuple | list) and batch:
            if isinstance(batch[0], str | bytes | int | float):
                return len(batch)
            batch = batch[0]
        elif type(batch) is not int and isinstance(batch, Mapping) and batch:
            batch = next(iter(batch.values()))
        else:
            return 1


def _each(data: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to each array in nested tuples and dicts. Anything else is one array."""
    if isinstance(data, Mapping):
        return {name: _each(each, function) for name, each in data.items()}
    if isinstance(data, tuple):
        return tuple(_each(each, function) for each in data)
    return function(data)


def _rows(array: Any) -> int:
    if isinstance(array, list | range):
        return len(array)
    if len(getattr(array, "shape", ())):
        return int(array.shape[0])
    raise UsageError(
        f"batch_size cuts arrays, tensors, lists and DataFrames, and got {array!r:.60}. Give a "
        "loader or a generator without batch_size; a torch Dataset goes into a DataLoader."
    )


def _take(array: Any, rows: Any) -> Any:
    if hasattr(array, "iloc"):
        return array.iloc[rows]
    if isinstance(rows, slice):
        return array[rows]
    if isinstance(array, list | range):
        return [array[row] for row in rows]
    if type(array).__module__.startswith("tensorflow"):
        return sys.modules["tensorflow"].gather(array, rows)
    return array[rows]
