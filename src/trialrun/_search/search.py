"""What samplers and pruners are shown: the space and the trials so far, as plain data."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trialrun._search.domains import Domain
from trialrun._values.conversion import identity

Point = dict[str, Any]


class OutOfTime(Exception):
    """Raised by a sampler when no new trial could end before the study's time limit."""


class Cost(NamedTuple):
    """What a finished trial used up."""

    total: float
    startup: float  # the part of the total that did not depend on how long it trained


class Curve(NamedTuple):
    steps: list[float]
    values: list[float]
    folds: list[Any]


@dataclass(eq=False)
class Trial:
    """One trial. Scores are as the user logged them: multiply by `Search.sign` for a loss.

    `flags` holds the searched flags that the trial asked for, so a flag of a branch not taken is
    absent. A running or failed trial also holds the values that it was given and has not asked
    for. The objective's curve is `steps` (epochs, where there are any), `values` and `folds`.
    """

    number: int
    flags: Point
    status: str = "running"  # or "completed", "pruned", "failed"
    score: float | None = None  # of a completed trial; it may be NaN or infinite
    steps: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    folds: list[Any] = field(default_factory=list)
    given: bool = False  # the user listed this point; no sampler chose it
    duration: Cost | None = None  # in seconds
    cost: Cost | None = None  # in the study's measure of cost, if it has one
    scores: tuple[float, ...] = ()  # of a completed trial, one for each objective
    excesses: tuple[float, ...] = ()  # for each clause of the requirement; above 0 if it is broken
    curves: dict[str, Curve] = field(default_factory=dict)  # of further and of required metrics


class Tried:
    """The points that trials have used.

    A trial covers every point that agrees with it on the flags that it asked for: the same code,
    given those values, takes the same branches, and never sees the rest.
    """

    def __init__(self) -> None:
        self._shapes: dict[tuple[str, ...], Counter[tuple[Hashable, ...]]] = {}

    def add(self, point: Mapping[str, Any], count: int = 1) -> None:
        names = tuple(sorted(point))
        if names:  # a trial with no flags covers no point
            values = tuple(identity(point[name]) for name in names)
            self._shapes.setdefault(names, Counter())[values] += count

    def remove(self, point: Mapping[str, Any]) -> None:
        self.add(point, -1)

    def __contains__(self, point: Mapping[str, Any]) -> bool:
        return any(
            all(name in point for name in names)
            and used[tuple(identity(point[name]) for name in names)] > 0
            for names, used in self._shapes.items()
        )


@dataclass(eq=False)
class Search:
    """The state of a search. Samplers and pruners read it, and change only `cache`.

    `space` can grow or change between calls, so an older trial may lack a flag, or hold a value
    that is now out of range. `cache` is lost when a study is resumed: keep there only what can be
    worked out again, to the same result.
    """

    space: dict[str, Domain] = field(default_factory=dict)  # in the order first met
    sign: int = 1  # 1 to minimise, -1 to maximise
    seed: int = 0
    budget: int | None = None  # the study's total of trials, if it has one
    frugal: bool = False  # the sampler and the pruner may spend trials to save training steps
    score: str = "last"  # a curve's score is its "last" value, its "best", or "mean:N"
    trials: list[Trial] = field(default_factory=list)
    prior: list[Trial] = field(default_factory=list)  # warm start: modelled, but never ranked
    constraint: Callable[[Mapping[str, Any]], bool] = lambda point: True
    tried: Tried = field(default_factory=Tried)
    cache: dict[Any, Any] = field(default_factory=dict)
    seconds_left: Callable[[], float] = lambda: math.inf  # until the study's time limit
    further: dict[str, int] = field(default_factory=dict)  # the other objectives' signs, by name
    has_requirement: bool = False

    @property
    def signs(self) -> tuple[int, ...]:
        """For each objective, in the order of a trial's `scores`."""
        return self.sign, *self.further.values()

    def add(self, trial: Trial) -> None:
        """Add `trial`, and count its point as tried."""
        self.trials.append(trial)
        self.tried.add(trial.flags)

    def allows(self, point: Mapping[str, Any]) -> bool:
        """Whether `point` is neither a repeat nor forbidden."""
        return point not in self.tried and self.constraint(point)

    def untried(self, values: Callable[[Domain], Iterable[Any]]) -> Iterator[Point]:
        """Every allowed combination of each flag's `values`, the last flag changing fastest."""
        space = list(self.space.items())

        def extend(point: Point) -> Iterator[Point]:
            if len(point) == len(space):
                if self.allows(point):
                    yield point
                return
            name, domain = space[len(point)]
            for value in values(domain):
                if point in self.tried:  # the rest of this branch differs only in unused flags
                    return
                yield from extend({**point, name: value})

        return extend({})

    @property
    def size(self) -> float:
        """How many combinations the space has, if every flag is always used."""
        return math.prod(domain.size for domain in self.space.values())
