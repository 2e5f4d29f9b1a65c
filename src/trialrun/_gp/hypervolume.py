"""The region that a Pareto front does not dominate, as disjoint boxes."""

import numpy as np

from trialrun._gp.encoding import Array, Mask

_MOST_BOXES = 1500


def is_nondominated(losses: Array) -> Mask:
    rows = losses[:, None]
    is_beaten = np.all(rows >= losses, axis=2) & np.any(rows > losses, axis=2)
    return np.asarray(~np.any(is_beaten, axis=1))


def reference_point(front: Array, losses: Array) -> Array:
    """A little worse than the front on each objective, so that its ends are worth extending."""
    best, worst = front.min(axis=0), front.max(axis=0)
    usual = np.median(losses, axis=0) - losses.min(axis=0)
    margin = np.maximum(0.2 * (worst - best), 0.1 * usual)
    reference: Array = worst + np.where(margin > 0, margin, 0.1 * np.abs(worst) + 1e-9)
    return reference


class OpenRegion:
    """What is better than `reference` on every objective, and not dominated by an added point."""

    def __init__(self, reference: Array) -> None:
        self.lower = np.full((1, len(reference)), -np.inf)
        self.upper = reference[None].copy()
        self.hypervolume = 0.0  # of what the points dominate

    @classmethod
    def of(cls, front: Array, reference: Array) -> "OpenRegion":
        """With many objectives the boxes multiply, so a large front is thinned until they fit."""
        region = cls(reference)
        for point in front[np.lexsort(front.T)]:
            region.add(point)
            if len(region.lower) > _MOST_BOXES:
                return cls.of(front[np.arange(len(front)) % 3 != 1], reference)
        return region

    def add(self, point: Array) -> None:
        hit = (self.upper > point).all(axis=1)
        lower, upper = self.lower[hit], self.upper[hit]
        lowers, uppers = [self.lower[~hit]], [self.upper[~hit]]
        for axis in reversed(range(len(point))):  # split off what lies below the point
            below = lower[:, axis] < point[axis]
            lowers.append(lower[below])
            uppers.append(upper[below])
            uppers[-1][:, axis] = lower[below, axis] = point[axis]
        self.hypervolume += float((upper - lower).prod(axis=1).sum())
        self.lower, self.upper = np.concatenate(lowers), np.concatenate(uppers)
