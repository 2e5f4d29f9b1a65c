"""A metric's points, and downsampling that preserves their shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialrun._store.json import number_text

Array = NDArray[Any]
Zoom = tuple[str, float, float]  # an axis, and the range of it that is zoomed in on
Points = dict[str, Any]

AXES = ("step", "epoch", "time")
SMOOTHINGS = (0.6, 0.9, 0.99, 0.999)
MOST_MARKS = 100
OUTLINE_POINTS = 512


class Series:
    """Arrays of one length that never change. `time` is in seconds from the run's start."""

    def __init__(self, value: Array, step: Array, epoch: Array, time: Array) -> None:
        self.value, self.step, self.time, self._epoch = value, step, time, epoch
        self.count = len(value)  # of the points that were logged
        self._drawn: dict[Any, Points] = {}

    def __len__(self) -> int:
        return len(self.value)

    def like(self, value: Array, at: Any = slice(None)) -> Series:
        """A series with other values at the same steps, epochs and times, or `at` some."""
        return Series(value[at], self.step[at], self.epoch[at], self.time[at])

    @property
    def even(self) -> Series:
        """The points to average or interpolate."""
        return self

    def interpolated(self, at: Array, axis: str = "step") -> Array:
        """Its values at these places along the axis. NaN outside of its own."""
        own = self.along(axis)
        order = np.argsort(own, kind="stable")
        return np.asarray(np.interp(at, own[order], self.value[order], np.nan, np.nan))

    def has_pace_of(self, other: Series) -> bool:
        """Whether the two are in the same epoch at most of the steps that they share."""
        gaps = np.abs(other.like(other._epoch).interpolated(self.step) - self._epoch)
        gaps = gaps[np.isfinite(gaps)]
        return bool(len(gaps) and np.median(gaps) < 0.01)

    def against(self, other: Series) -> Series:
        """With the other's value in place of each step, where it has one."""
        own = self.even
        x = other.even.interpolated(own.step)
        at = np.isfinite(x)
        return Series(own.value[at], x[at], np.full(at.sum(), np.nan), own.time[at])

    @cached_property
    def has_epochs(self) -> bool:
        return bool(np.isfinite(self._epoch).all())

    @cached_property
    def epoch(self) -> Array:
        """Fractional epochs. Epoch 3's batches span 2 to 3, or 3 to 4 if epochs count from 0."""
        epoch = self._epoch
        if not self.has_epochs:
            return epoch
        starts = np.flatnonzero(np.diff(epoch, prepend=np.nan) != 0)
        counts = np.diff(starts, append=len(epoch))
        if len(starts) == len(epoch):
            return epoch
        whole = counts.copy()
        whole[-1] = counts[-2:].max()  # the last one may be under way
        place = np.arange(1, len(epoch) + 1) - np.repeat(starts, counts)
        if epoch[0] == 0:
            return np.asarray(epoch + (place - 1) / np.repeat(whole, counts))
        return np.asarray(epoch - 1 + place / np.repeat(whole, counts))

    def along(self, axis: str) -> Array:
        """The x values for `axis`. Steps are used if there are no epochs."""
        if axis == "epoch" and self.has_epochs:
            return self.epoch
        if axis == "time":
            return self.time
        return self.step

    def points(
        self, most: int, smoothings: Sequence[float] = (), zoom: Zoom | None = None
    ) -> Points:
        """About `most` points, as columns of plain numbers, and as many again inside `zoom`."""
        key = (most, *smoothings, zoom)
        points = self._drawn.get(key)
        if points is None:
            if len(self._drawn) > 8:
                self._drawn.clear()
            points = self._drawn[key] = self._columns(self._chosen(most, zoom), smoothings)
        return points

    def _chosen(self, most: int, window: Zoom | None) -> Array:
        chosen = thin(self.value, most)
        if window is not None and len(chosen) < len(self):
            along = self.along(window[0])
            inside = np.flatnonzero((along >= window[1]) & (along <= window[2]))
            chosen = np.union1d(chosen, inside[thin(self.value[inside], most)])
        return chosen

    def _columns(self, at: Array, smoothings: Sequence[float]) -> Points:
        value = self.value[at]
        odd = np.flatnonzero(~np.isfinite(value))
        odd = odd[:: max(math.ceil(len(odd) / MOST_MARKS), 1)]
        columns = {
            "step": plain(self.step[at]),
            "time": plain(self.time[at].round(3)),
            "value": plain(value),
            "marks": [[int(place), number_text(value[place])] for place in odd],
            **{f"smooth{each}": plain(self._smoothed(each, at), 7) for each in smoothings},
        }
        if self.has_epochs:
            columns["epoch"] = plain(self.epoch[at].round(6))
        return columns

    def _smoothed(self, weight: float, at: Array) -> Array:
        return smooth(self.value, weight, at)


class Outline(Series):
    """All that a chart of many runs needs of a long series, in a few kilobytes."""

    def __init__(self, full: Series, smoothings: Sequence[float], zooms: Sequence[Zoom]) -> None:
        at = np.unique(np.concatenate([full._chosen(OUTLINE_POINTS, z) for z in (None, *zooms)]))
        super().__init__(full.value[at], full.step[at], full.epoch[at], full.time[at])
        self.count, self.epoch = full.count, self._epoch
        self._smooth = {each: smooth(full.value, each, at) for each in smoothings}
        starts = np.arange(0, len(full), -(-len(full) // OUTLINE_POINTS))
        sizes, columns = (
            np.diff(starts, append=len(full)),
            (full.value, full.step, full.epoch, full.time),
        )
        with np.errstate(all="ignore"):
            self._means = Series(*(np.add.reduceat(each, starts) / sizes for each in columns))

    @property
    def even(self) -> Series:
        """The mean of each interval, since the extremes alone would mislead."""
        return self._means

    def _smoothed(self, weight: float, at: Array) -> Array:
        return self._smooth[weight][at]


def thin(values: Array, most: int) -> Array:
    """The indices of each bucket's lowest, highest and first non-finite value.

    So no spike is lost. A bucket's size is a power of two, so as a series grows, what was chosen
    stays chosen until that size doubles, and an open page is sent only the end.
    """
    count = len(values)
    if count <= most:
        return np.arange(count)
    width = 1 << (-(-2 * count // most) - 1).bit_length()
    rows = np.pad(values, (0, -count % width), mode="edge").reshape(-1, width)
    finite, starts = np.isfinite(rows), np.arange(len(rows)) * width
    if finite.all():
        picks = [starts + rows.argmin(1), starts + rows.argmax(1)]
    else:
        picks = [
            starts + np.where(finite, rows, np.inf).argmin(1),
            starts + np.where(finite, rows, -np.inf).argmax(1),
            (starts + finite.argmin(1))[~finite.all(1)],
        ]
    return np.unique(np.concatenate([[0, count - 1], *picks]))


def smooth(values: Array, weight: float, at: Array) -> Array:
    """The exponential moving average of all the `values`, at the indices `at`.

    It is divided by the weight so far, so the start is not drawn towards zero.
    `scipy.signal.lfilter` could do this, and takes 0.8 s to import.
    """
    gaps = np.diff(at, prepend=-1)
    values = values[: at[-1] + 1]
    finite = np.isfinite(values)
    with np.errstate(all="ignore"):
        age = np.repeat(at, gaps) - np.arange(len(values))
        shares = (weight ** np.arange(gaps.max()))[age] * finite
        sums = np.add.reduceat(shares * np.where(finite, values, 0), at - gaps + 1)
        masses = np.add.reduceat(shares, at - gaps + 1)
        decays = weight**gaps
    total = mass = 0.0
    means = []
    for decay, more, heavier in zip(decays.tolist(), sums.tolist(), masses.tolist(), strict=True):
        total, mass = total * decay + more, mass * decay + heavier
        means.append(total / mass if mass else np.nan)
    return np.where(finite[at], means, np.nan)


def plain(values: Array, digits: int | None = None) -> list[float | None]:
    """A JSON-ready list. Non-finite values become `None`, which draws a gap in the line."""
    numbers: list[Any] = values.tolist()
    if digits:
        numbers = [float(f"{each:.{digits}g}") for each in numbers]
    if np.isfinite(values).all():
        return numbers
    return [each if math.isfinite(each) else None for each in numbers]
