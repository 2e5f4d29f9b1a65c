"""Dominance among vectors of losses, in which lower is better."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import le

Losses = tuple[float, ...]


def covers(one: Losses, other: Losses) -> bool:
    """Whether `one` is at least as good on every objective."""
    return all(map(le, one, other))


def levels(rows: Sequence[Losses]) -> list[int]:
    """For each row: 0 if no other beats it, 1 if only those of level 0 do, and so on."""
    fronts: list[list[Losses]] = []
    found: dict[Losses, int] = {}
    for row in sorted(set(rows)):  # so a row can be beaten only by an earlier one
        level = found[row] = bisect_left(
            fronts, True, key=lambda front: not any(covers(each, row) for each in reversed(front))
        )
        if level == len(fronts):
            fronts.append([])
        fronts[level].append(row)
    return [found[row] for row in rows]
