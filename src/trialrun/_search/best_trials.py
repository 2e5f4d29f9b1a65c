"""The trials with the best scores."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Sequence

from trialrun._search.cache import cached
from trialrun._search.requirement import is_met
from trialrun._search.search import Point, Search, Trial
from trialrun._status import Status

_BLOCK = 512
_COMPLETED = Status.COMPLETED  # an enum's members are slow to look up


def has_score(trial: Trial) -> bool:
    return trial.score is not None and math.isfinite(trial.score) and trial.status == _COMPLETED


def has_scores(trial: Trial) -> bool:
    """Whether it has completed with a finite score for each objective."""
    return has_score(trial) and bool(trial.scores) and all(map(math.isfinite, trial.scores))


def best_of(search: Search, finished: Sequence[Trial], count: int) -> list[Trial]:
    """The `count` best trials. The older part's best are cached, so only the end is scanned."""

    def among(trials: Iterable[Trial]) -> list[Trial]:
        scored = filter(has_score, trials)
        return heapq.nsmallest(count, scored, key=lambda trial: search.sign * (trial.score or 0.0))

    older = finished[: len(finished) - len(finished) % _BLOCK]
    known = []
    if older:
        known = cached(search, ("best", count), older, lambda: among(older))
    return among([*known, *finished[len(older) :]])


def warm_start_best(search: Search) -> Point:
    """The flags of a warm start's best run, without those outside the current space."""
    space = search.space
    prior = search.prior
    if search.has_requirement:
        prior = [trial for trial in prior if is_met(trial.excesses)]
    best = best_of(search, prior, 1)
    if not best:
        return {}
    flags = best[0].flags
    return {name: each for name, each in flags.items() if name in space and each in space[name]}
