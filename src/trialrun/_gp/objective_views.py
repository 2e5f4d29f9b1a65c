"""Each objective of a study as a search of its own, so that one model serves them all."""

from dataclasses import replace
from itertools import islice

from trialrun._gp.rungs import Rungs, build_rungs
from trialrun._search.cache import cached, cached_by_results
from trialrun._search.search import Curve, Search, Trial
from trialrun._status import Status

_LATEST = 24  # completed trials, which show the shape of an objective's curve


class ObjectiveView:
    def __init__(self, search: Search, index: int) -> None:
        self._index = index
        self._name = [None, *search.further][index]
        self._copies: dict[tuple[Trial, bool], Trial] = {}
        self.rungs = Rungs()
        self.is_logged_once = False
        sign = search.signs[index]
        prior = self.each_of(search.prior)
        self.search = replace(search, sign=sign, further={}, trials=[], prior=prior, cache={})

    def of(self, trial: Trial) -> Trial:
        """`trial` with this objective's curve. A value that is logged once survives a pruning."""
        key = trial, self.is_logged_once
        own = self._copies.get(key)
        if own is None:
            own = self._copies[key] = Trial(trial.number, {})
        vars(own).update(vars(trial))
        if self._name is not None:
            own.steps, own.values, own.folds = trial.curves.get(self._name) or Curve([], [], [])
            own.score = trial.scores[self._index] if trial.scores else None
        if self.is_logged_once and own.status == Status.PRUNED and own.values:
            own.status, own.score = Status.COMPLETED, own.values[-1]
        return own

    def each_of(self, trials: list[Trial]) -> list[Trial]:
        """`of` each trial, except those that were pruned before they reported this objective."""
        return [own for own in map(self.of, trials) if own.values or own.status != Status.PRUNED]

    def learn_shape(self, completed: list[Trial]) -> None:
        whole = self.each_of(completed)
        self.is_logged_once = all(len(trial.values) < 2 for trial in whole)
        if self.is_logged_once:
            self.rungs = Rungs()
        else:
            self.rungs = build_rungs(self.search, whole)


def has_front(search: Search) -> bool:
    """Whether a trial is judged by more than one number."""
    return bool(search.further) or search.has_requirement


def views_of(search: Search) -> list[ObjectiveView]:
    def create() -> list[ObjectiveView]:
        return [ObjectiveView(search, index) for index in range(len(search.signs))]

    def update() -> list[ObjectiveView]:
        views = cached(search, "views", len(search.prior), create)
        completed = (t for t in reversed(search.trials) if t.status == Status.COMPLETED)
        latest = list(islice(completed, _LATEST))[::-1]
        for view in views:
            view.learn_shape(latest)
        return views

    return cached_by_results(search, "shaped views", update)


def pace_of(views: list[ObjectiveView]) -> int:
    """The objective at whose rungs a trial is judged: of those with a curve, the last reported."""
    return max((at for at, view in enumerate(views) if view.rungs.shares), default=0)
