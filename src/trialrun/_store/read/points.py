"""A metric's blocks as the points that the rule for the score works on."""

from collections.abc import Iterable

from trialrun._search.score.points import Points
from trialrun._store.read.cursor import MetricBlock


def positions_of(block: MetricBlock) -> list[float]:
    """Trials are compared by epoch where there is one, else by step."""
    if block.epochs.count(None) == len(block.epochs):
        return block.steps
    pairs = zip(block.steps, block.epochs, strict=True)
    return [step if epoch is None else epoch for step, epoch in pairs]


def points_of(blocks: Iterable[MetricBlock]) -> Points:
    points = Points([], [], [], [], [])
    for block in blocks:
        points.values.extend(map(float, block.values))
        points.positions.extend(positions_of(block))
        points.epochs.extend(block.epochs)
        points.times.extend(block.times)
        points.folds.extend([block.key[2]] * len(block.values))
    return points
