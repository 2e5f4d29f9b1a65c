"""The surrogate model: Gaussian processes for a trial's loss, its risk of failure and its cost."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from trialrun._gp.conditions import infer_conditions, mask_unused
from trialrun._gp.encoding import Array, Encoding
from trialrun._gp.fit import fit
from trialrun._gp.gp import GaussianProcess, Indices, KernelParams, TrainingData
from trialrun._gp.mean_function import MeanFunction
from trialrun._gp.observations import Observations, gather, select, thin
from trialrun._gp.rungs import Rungs, build_rungs
from trialrun._gp.warp import Warp, log_warp
from trialrun._search.best_trials import has_score
from trialrun._search.cache import cached
from trialrun._search.search import Search, Trial
from trialrun._status import Status

_RUNNING = 40  # the most running trials that the model uses: the oldest and the latest

Forecaster = Callable[[Array], tuple[Array, Array]]  # from rows of units to means and variances


def encoding_of(search: Search) -> Encoding:
    return cached(search, "encoding", list(search.space.items()), lambda: Encoding(search.space))


class Surrogate:
    """Predicts warped losses from rows of units. At least one of `trials` must have a loss."""

    def __init__(
        self,
        search: Search,
        trials: Sequence[Trial],
        rungs: Rungs,
        name: str = "study",
        warp: Callable[[Array], Warp] = log_warp,
    ) -> None:
        self._search, self._name, self.rungs = search, name, rungs
        self.encoding = encoding_of(search)
        self._trends = MeanFunction(self.encoding)
        status = Status.RUNNING  # looked up once, for what may be thousands of trials
        finished = [trial for trial in trials if trial.status != status]
        running = [trial for trial in trials if trial.status == status]
        del running[_RUNNING // 2 : -_RUNNING // 2]
        self.shares = np.array([*rungs.shares, 1.0])
        self._log_progress = np.log(self.shares)
        self._settled = finished[: _refit_size(len(finished))]
        self._warm = None
        if name == "study":
            self._warm = _warm_start(search)
        self.observations = observations = self._gather(select(search, finished) + running)
        self._conditions = infer_conditions(self.encoding, observations.units[~observations.unsure])
        self.warp = warp(observations.losses)
        self.losses = self.warp(observations.losses)
        params = self._params("loss", lambda of: self._loss_data(of, warp(of.losses)(of.losses)))
        self.gp = GaussianProcess(self._loss_data(observations, self.losses), params)

    def forecast(self, units: Array, rows: Indices | None = None) -> tuple[Array, Array]:
        """The final loss's mean and variance; with `rows`, for those trials of `observations`."""
        return self._forecast(self.gp, self.features(units), rows)

    def curve_of(self, trial: Trial) -> Array:
        """The warped losses at the rungs that `trial` has reached by now."""
        losses = self.rungs.losses(self._search, trial)
        padded = np.array(losses + [math.nan] * (len(self.shares) - len(losses)))
        return self.warp(np.where(np.isinf(padded), np.nan, padded))[: len(losses)]

    def forecast_trial(self, trial: Trial, curve: Array) -> tuple[float, float]:
        """The final loss of a trial with this `curve`, which may be newer than the model."""
        trials, data = self.observations.trials, self.gp.data
        row = trials.index(trial) if trial in trials else -1
        known = data.levels[data.trials == row].max(initial=-1)
        new = [level for level in range(known + 1, len(curve)) if not np.isnan(curve[level])]
        levels = np.array([*new, len(self.shares) - 1])
        features = self.features(np.array([self.encoding.units(trial.flags)] * len(levels)))
        expected, trends = self._trends(features, self._hints(features))
        losses = np.append(curve[new], np.nan) - expected
        rows = np.full(len(levels), row)
        mean, variance = self.gp.forecast_curve(
            TrainingData(self._log_progress, levels, rows, features, trends, losses)
        )
        return expected[-1] + mean, variance

    @cached_property
    def best(self) -> float:
        """The best final loss; before there is one, the best that is forecast."""
        if not np.isnan(self.losses[:, -1]).all():
            return float(np.nanmin(self.losses[:, -1]))
        rows = np.flatnonzero(~np.isnan(self.losses[:, 0]))
        return float(self.forecast(self.observations.units[rows], rows)[0].min())

    @cached_property
    def incumbent(self) -> float:
        """The loss to beat: the mean of the best observed, which is noisy, and the best fitted."""
        scored = self.observations.units[~np.isnan(self.losses[:, -1])]
        if not len(scored):
            return self.best
        fitted = float(self.forecast(scored)[0].min())
        return (self.best + fitted) / 2

    @cached_property
    def with_pending(self) -> tuple[Forecaster, float]:
        """A forecaster and an incumbent for which running, broken and cut trials have ended.

        Each gets its forecast, but no better than the best if broken, or the median if cut. So its
        point is not proposed again, and a failure by chance does not spoil the points near it.
        """
        observations = self.observations
        closed = observations.running | observations.broken | observations.cut
        rows = np.flatnonzero(closed)
        if not len(rows):
            return self.forecast, self.incumbent
        ends, _ = self.forecast(observations.units[rows], rows)
        losses = self.losses.copy()
        scores = losses[~np.isnan(losses[:, -1]), -1]
        if not len(scores):
            scores = ends
        usual = np.median(scores)
        floors = np.select([observations.running, observations.cut], [-np.inf, usual], self.best)
        losses[rows, -1] = np.maximum(ends, floors[rows])
        gp = GaussianProcess(self._loss_data(observations, losses), self.gp.params)
        bar = min(self.incumbent, float(losses[rows, -1].min()))
        return lambda units: self._forecast(gp, self.features(units)), bar

    def regress(
        self, what: str, target: Callable[[Observations], Array], slope: float
    ) -> GaussianProcess | None:
        """A model of one number for each trial, which is NaN where unknown; `None` if all are.

        `slope` is the prior on how much it changes along a flag.
        """

        def tabulate(observations: Observations) -> TrainingData:
            values = target(observations)
            rows = np.flatnonzero(~np.isnan(values))
            features = self._features_of(observations)[rows]
            levels = np.zeros_like(rows)
            return TrainingData(np.zeros(1), levels, rows, features, slope * features, values[rows])

        data = tabulate(self.observations)
        if not len(data.losses):
            return None
        return GaussianProcess(data, self._params(what, tabulate))

    def _gather(self, trials: Sequence[Trial]) -> Observations:
        return gather(self._search, trials, self.encoding, self.rungs)

    def features(self, units: Array) -> Array:
        return self.encoding.features(mask_unused(self._conditions, units))

    def _hints(self, features: Array) -> Array:
        if self._warm is None:
            return features[:, :0]
        return self._warm._forecast(self._warm.gp, features)[0][:, None] - self._warm.best

    def _forecast(
        self, gp: GaussianProcess, features: Array, rows: Indices | None = None
    ) -> tuple[Array, Array]:
        expected, trends = self._trends(features, self._hints(features))
        mean, variance = gp.forecast(features, trends, rows)
        return expected + mean, variance

    def _features_of(self, observations: Observations) -> Array:
        """Features that depend on `observations` alone, so that a fit is reproducible."""
        units, unsure = observations.units.copy(), observations.unsure
        if unsure.any():
            conditions = infer_conditions(self.encoding, units[~unsure])
            units[unsure] = mask_unused(conditions, units[unsure])
        return self.encoding.features(units)

    def _loss_data(self, observations: Observations, losses: Array) -> TrainingData:
        rows, levels = thin(losses, observations.running)
        features = self._features_of(observations)[rows]
        expected, trends = self._trends(features, self._hints(features))
        return TrainingData(
            self._log_progress, levels, rows, features, trends, losses[rows, levels] - expected
        )

    def _params(self, what: str, tabulate: Callable[[Observations], TrainingData]) -> KernelParams:
        def build() -> KernelParams:
            return fit(tabulate(self._gather(select(self._search, self._settled))), self.encoding)

        inputs = (self._settled, self.encoding, self.rungs, self._warm)
        return cached(self._search, (self._name, what), inputs, build)


def _refit_size(count: int) -> int:
    """How many trials the kernel is fitted to. It grows by about a fifth, or by 16 at most."""
    interval = min(1 << max(count.bit_length() - 3, 0), 16)
    return count - count % interval


def _warm_start(search: Search) -> Surrogate | None:
    def build() -> Surrogate | None:
        if sum(map(has_score, search.prior)) < 2:
            return None
        return Surrogate(search, search.prior, build_rungs(search, search.prior), "prior")

    return cached(search, "warm", (list(search.prior), encoding_of(search)), build)
