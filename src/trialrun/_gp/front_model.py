"""Models of several objectives and of a requirement, and the Pareto front that they see."""

import math
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np

from trialrun._gp.encoding import Array
from trialrun._gp.failures import FailureModel
from trialrun._gp.feasibility import FeasibilityModel
from trialrun._gp.hypervolume import OpenRegion, is_nondominated, reference_point
from trialrun._gp.objective_views import ObjectiveView, pace_of, views_of
from trialrun._gp.shifted_log import ShiftedLog, best_margin, bound_of
from trialrun._gp.surrogate import Surrogate, encoding_of
from trialrun._search.best_trials import has_score, has_scores
from trialrun._search.pareto import levels
from trialrun._search.requirement import is_met
from trialrun._search.search import Search, Trial
from trialrun._status import Status

_LIMIT = 100  # the most finished trials that the models use
_RUNNING = 30
_DRAWS = 200
_TRADE = 0.02

Forecasts = list[tuple[Array, Array]]  # for each objective, warped means and variances


class Prospect(NamedTuple):
    """What each of several forecasts promises."""

    chance: Array  # of ending where no trial dominates it
    improvement: Array  # of the hypervolume, in expectation


class FrontModel:
    """At least one of `trials` must have all its scores."""

    def __init__(self, search: Search, trials: list[Trial]) -> None:
        self.views = views_of(search)
        signs = np.array(search.signs)
        scored = [trial for trial in trials if has_scores(trial)]
        feasible = [trial for trial in scored if is_met(trial.excesses)]
        losses = signs * np.reshape([trial.scores for trial in feasible], (-1, len(signs)))
        depths = np.array(levels([tuple(row) for row in losses.tolist()]), dtype=int)
        self.leaders = [feasible[at] for at in np.argsort(depths, kind="stable")]
        self.front = losses[depths == 0]
        self.running = [trial for trial in trials if trial.status == Status.RUNNING][-_RUNNING:]
        finished = [trial for trial in trials if trial.status != Status.RUNNING]
        self.trials = _select(finished, self.leaders or scored, len(self.front))
        self.models = [_surrogate(view, self.trials + self.running) for view in self.views]
        self.warps = [cast(ShiftedLog, model.warp) for model in self.models]
        self.pace = pace_of(self.views)
        self.model = self.models[self.pace]
        self.failures = FailureModel(max(self.models, key=lambda m: m.observations.broken.sum()))
        self.feasibility = FeasibilityModel(self.model, self.trials)
        self._bounds = [-np.inf]
        if search.further:
            scores = signs * np.array([trial.scores for trial in scored])
            self._bounds = [bound_of(column) for column in scores.T]

    def units(self, trials: list[Trial]) -> Array:
        encoding = self.model.encoding
        return np.reshape([encoding.units(t.flags) for t in trials], (-1, len(encoding.names)))

    @cached_property
    def _reference(self) -> Array:
        """It lies beyond the forecast front too, or a front that began narrow would stay so."""
        encoding = self.model.encoding
        drawn = np.random.default_rng(0).random((_DRAWS, len(encoding.names)))
        units = np.concatenate([encoding.snap(drawn), self.units(self.trials)])
        forecast = self.medians([model.forecast(units) for model in self.models])
        likely = forecast[self.feasibility.log_prob(units) > np.log(0.1)]
        ends = np.concatenate([self.front, np.minimum(likely, np.quantile(forecast, 0.9, axis=0))])
        scaled = ends / (forecast.std(axis=0) + 1e-300)
        # A point that gains very little on one objective and loses much on another is left out.
        traded = scaled + _TRADE * scaled.sum(axis=1, keepdims=True)
        return reference_point(ends[is_nondominated(traded)], forecast)

    @cached_property
    def region(self) -> OpenRegion:
        return OpenRegion.of(self.front, self._reference)

    @cached_property
    def region_with_pending(self) -> OpenRegion:
        """As if the running trials had ended as forecast, so that parallel workers spread out."""
        units = self.units(self.running)
        units = units[self.feasibility.log_prob(units) > np.log(0.5)]
        if not len(units):
            return self.region
        points = np.concatenate([self.front, self.medians(self.forecasts(units))])
        return OpenRegion.of(points[is_nondominated(points)], self._reference)

    def forecasts(self, units: Array) -> Forecasts:
        return [model.with_pending[0](units) for model in self.models]

    def medians(self, forecasts: Forecasts) -> Array:
        pairs = zip(self.warps, forecasts, strict=True)
        return np.column_stack([warp.median(mean) for warp, (mean, _) in pairs])

    def forecast_trial(self, trial: Trial) -> Forecasts:
        """The forecasts of a running trial's end, given what it has reported."""
        forecasts = []
        for view, model in zip(self.views, self.models, strict=True):
            own = view.of(trial)
            if view.is_logged_once and own.values and np.isfinite(own.values[-1]):
                mean = model.warp(view.search.sign * np.array(own.values[-1:]))[0]
                variance = 1e-10
            else:
                mean, variance = model.forecast_trial(own, model.curve_of(own))
            forecasts.append((np.array([mean]), np.array([variance])))
        return forecasts

    def leads(self, trial: Trial) -> bool:
        """Whether no trial that meets the requirement beat it on everything at its latest rung."""
        model, view = self.model, self.views[self.pace]
        curve = model.curve_of(view.of(trial))
        rows = list(model.observations.trials)
        others = [
            other
            for other in self.trials
            if view.of(other) in rows and not any(excess > 0 for excess in other.excesses)
        ]
        theirs = np.column_stack([each.forecast(self.units(others))[0] for each in self.models])
        their_rows = [rows.index(view.of(other)) for other in others]
        theirs[:, self.pace] = model.losses[their_rows, len(curve) - 1]
        own = np.array([mean[0] for mean, _ in self.forecast_trial(trial)])
        own[self.pace] = curve[-1]
        return not np.all(theirs <= own, axis=1).any()

    def prospect(self, forecasts: Forecasts, region: OpenRegion) -> Prospect:
        """The objectives are taken as independent, so each box's share is a product."""
        chances = gains = np.ones((len(forecasts[0][0]), len(region.lower)))
        for axis, (warp, (mean, variance)) in enumerate(zip(self.warps, forecasts, strict=True)):
            ends = np.concatenate([region.lower[:, axis], region.upper[:, axis]])
            bars, places = np.unique(ends, return_inverse=True)
            low, high = places.reshape(2, -1)
            chance, distance = warp.below(bars, mean, variance)
            bound = self._bounds[axis]
            if np.isfinite(bound):
                chance[:, bars <= bound] = 0.0
                distance[:, bars < bound] = warp.below(np.array([bound]), mean, variance)[1]
            chances = chances * (chance[:, high] - chance[:, low])
            gains = gains * np.maximum(distance[:, high] - distance[:, low], 0.0)
        return Prospect(chances.sum(axis=1), gains.sum(axis=1))


def _select(finished: list[Trial], leaders: list[Trial], on_front: int) -> list[Trial]:
    """The front, those just behind it, the latest, and an even spread of the rest."""
    if len(finished) <= _LIMIT:
        return finished
    chosen = dict.fromkeys(finished[-_LIMIT // 4 :])
    best = leaders[: max(on_front, _LIMIT // 2)]
    stride = math.ceil(len(best) / (_LIMIT * 2 // 3))
    chosen.update(dict.fromkeys(best[::stride]))
    room = _LIMIT - len(chosen)
    chosen.update(dict.fromkeys(finished[at * len(finished) // room] for at in range(room)))
    return sorted(chosen, key=lambda trial: trial.number)


def _surrogate(view: ObjectiveView, trials: list[Trial]) -> Surrogate:
    own = view.each_of(trials)
    encoding = encoding_of(view.search)
    scored = [trial for trial in own if has_score(trial)]
    features = encoding.features(np.array([encoding.units(trial.flags) for trial in scored]))
    margin = best_margin(features, view.search.sign * np.array([trial.score for trial in scored]))
    view.search.cache.pop(("study", "loss"), None)  # its fit was under another warp
    return Surrogate(view.search, own, view.rungs, warp=partial(ShiftedLog.fitted, margin=margin))
