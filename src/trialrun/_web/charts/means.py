"""The mean and the spread of several runs' curves."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trialrun._web.data.series import Series


class MeanCurve(NamedTuple):
    """A run that diverges makes the mean NaN, and so cannot make its setting look steady."""

    whole: Series  # while every run has a value
    partial: Series  # at the other steps, of the runs that have one
    low: Series
    high: Series
    diverged: int
    shorter: int
    is_by_epoch: bool

    @property
    def caveat(self) -> str:
        parts = (self.diverged, "diverged"), (self.shorter, "ended sooner")
        remarks = [f"{count} {what}" for count, what in parts if count]
        if self.is_by_epoch:
            remarks.append("averaged by epoch, as their steps differ")
        return ", ".join(remarks)


@lru_cache(maxsize=256)
def mean_curve(curves: tuple[Series, ...]) -> MeanCurve:
    """The mean of `curves` at each point of the one that goes furthest."""
    evens = [each.even for each in curves]
    is_by_epoch = all(each.has_epochs for each in evens) and not all(
        evens[0].has_pace_of(each) for each in evens[1:]
    )
    along = "epoch" if is_by_epoch else "step"
    base = max(evens, key=lambda each: (each.along(along).max(), len(each)))
    x = base.along(along)
    table = np.array([each.interpolated(x, along) for each in evens])
    has_diverged = np.array([not np.isfinite(each.value[-1]) for each in evens])
    firsts, lasts = np.array([[e.along(along).min(), e.along(along).max()] for e in evens]).T
    counts = (x >= firsts[:, None]) & ((x <= lasts[:, None]) | has_diverged[:, None])
    with np.errstate(all="ignore"):
        mean = np.where(counts, table, 0).sum(axis=0) / counts.sum(axis=0)
    low = np.where(counts, table, np.inf).min(axis=0)
    high = np.where(counts, table, -np.inf).max(axis=0)
    is_whole = counts.all(axis=0)
    is_joint = np.append(~is_whole[1:], False)  # where the two lines meet
    ends = np.array([each.along(along).max() for each in curves])
    return MeanCurve(
        base.like(mean, is_whole),
        base.like(mean, ~is_whole | is_joint),
        base.like(low),
        base.like(high),
        int(sum(not np.isfinite(each.value).all() for each in evens)),
        int((~has_diverged & (ends < ends.max())).sum()),
        is_by_epoch,
    )
