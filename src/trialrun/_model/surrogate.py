"""What a search has learnt: the process, fitted to its trials, and the questions put to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr

from trialrun._model.conditions import infer_conditions, mask_unused
from trialrun._model.encoding import Array, Encoding
from trialrun._model.evidence import Evidence, gather, select, thin
from trialrun._model.fit import fit
from trialrun._model.improvement import log_expected_improvement
from trialrun._model.ladder import build_ladder
from trialrun._model.leaders import has_score
from trialrun._model.memo import remember
from trialrun._model.opening import has_trials_to_spare
from trialrun._model.process import Indices, Process, Settings, Table
from trialrun._model.trends import Trends
from trialrun._space.search import Search, Trial

# The process is surer than it should be, so it explores as if its variance were this much larger;
# the more so where a bad guess costs only a few steps.
_DOUBT = 1.5
_CHEAP_DOUBT = 3.0
_STEEP = 3.0  # the prior on how the risk of breaking rises along a flag
_CAUTION = 8.0  # the power to which the chance of not breaking is raised


def encoding_of(search: Search) -> Encoding:
    return remember(search, "encoding", list(search.space.items()), lambda: Encoding(search.space))


class Surrogate:
    """Takes rows of units, and answers in warped losses. One of `trials` must have a score."""

    def __init__(self, search: Search, trials: Sequence[Trial], name: str = "study") -> None:
        self._search, self._name = search, name
        self.encoding = encoding_of(search)
        self._trends = Trends(self.encoding)
        finished = [trial for trial in trials if trial.status != "running"]
        running = [trial for trial in trials if trial.status == "running"]
        self._ladder = build_ladder(search, finished)
        self._moments = np.log([*self._ladder.rungs, 1.0])
        self._settled = finished[: _checkpoint(len(finished))]
        self._warm = _warm_start(search) if name == "study" else None
        self.evidence = evidence = self._gather(select(search, finished) + running)
        self._conditions = infer_conditions(self.encoding, evidence.units[~evidence.unsure])
        settings = self._settings("loss", lambda each: self._loss_table(each, each.losses))
        self._process = Process(self._loss_table(evidence, evidence.losses), settings)
        self.best = float(np.nanmin(evidence.losses[:, -1]))

    def forecast(self, units: Array, rows: Indices | None = None) -> tuple[Array, Array]:
        """The final loss's mean and variance; with `rows`, for those trials of the evidence."""
        return self._forecast(self._process, self._features(units), rows)

    def gain(self, mean: Array, variance: Array, bar: float | None = None) -> Array:
        """The logarithm of the improvement that a forecast promises."""
        lead = (self._bar if bar is None else bar) - mean
        cheap = self._ladder.rungs and has_trials_to_spare(self._search)
        return log_expected_improvement(lead, variance * (_CHEAP_DOUBT if cheap else _DOUBT))

    def safety(self, units: Array) -> Array | float:
        """What the risk of breaking adds to the logarithm of each row's gain."""
        if self._hazard is None:
            return 0.0
        features = self._features(units)
        risk, doubt = self._hazard.forecast(features, _STEEP * features, np.full(len(units), -1))
        penalty: Array = _CAUTION * log_ndtr(-risk / np.sqrt(doubt))
        return penalty

    def acquisition(self) -> Callable[[Array], Array]:
        """The logarithm of the gain expected from trying each row."""
        process, bar = self._with_open_questions_closed()

        def worth(units: Array) -> Array:
            forecast = self._forecast(process, self._features(units))
            return self.gain(*forecast, bar) + self.safety(units)

        return worth

    @cached_property
    def _hazard(self) -> Process | None:
        if not self.evidence.broken.any():
            return None
        settings = self._settings("hazard", self._hazard_table)
        return Process(self._hazard_table(self.evidence), settings)

    @cached_property
    def _bar(self) -> float:
        """The loss to beat. The best that was seen is partly luck."""
        scored = ~np.isnan(self.evidence.losses[:, -1])
        return (self.best + float(self.forecast(self.evidence.units[scored])[0].min())) / 2

    def _with_open_questions_closed(self) -> tuple[Process, float]:
        """So that no trial is sent after another, suppose an end for those that have none.

        A running trial ends as forecast, a pruned one no better than the best, a broken one badly.
        """
        evidence = self.evidence
        closed = evidence.running | evidence.broken
        if not has_trials_to_spare(self._search):  # no trial is left for a second look
            closed |= np.isnan(evidence.losses[:, -1])
        rows = np.flatnonzero(closed)
        if not len(rows):
            return self._process, self._bar
        ends, _ = self.forecast(evidence.units[rows], rows)
        usual = np.nanmedian(evidence.losses[:, -1])
        losses = evidence.losses.copy()
        floors = np.select([evidence.running, evidence.broken], [-np.inf, usual], self.best)
        losses[rows, -1] = np.maximum(ends, floors[rows])
        process = Process(self._loss_table(evidence, losses), self._process.settings)
        return process, min(self._bar, float(losses[rows, -1].min()))

    def _gather(self, trials: Sequence[Trial]) -> Evidence:
        return gather(self._search, trials, self.encoding, self._ladder)

    def _features(self, units: Array) -> Array:
        return self.encoding.features(mask_unused(self._conditions, units))

    def _hints(self, features: Array) -> Array:
        if self._warm is None:
            return features[:, :0]
        return self._warm._forecast(self._warm._process, features)[0][:, None] - self._warm.best

    def _forecast(
        self, process: Process, features: Array, rows: Indices | None = None
    ) -> tuple[Array, Array]:
        expected, trends = self._trends(features, self._hints(features), 1.0)
        mean, variance = process.forecast(features, trends, rows)
        return expected + mean, variance

    def _features_of(self, evidence: Evidence) -> Array:
        """From `evidence` alone, so that a fit is the same whenever it is made."""
        units, unsure = evidence.units.copy(), evidence.unsure
        if unsure.any():
            conditions = infer_conditions(self.encoding, units[~unsure])
            units[unsure] = mask_unused(conditions, units[unsure])
        return self.encoding.features(units)

    def _loss_table(self, evidence: Evidence, losses: Array) -> Table:
        rows, levels = thin(losses, evidence.running)
        features = self._features_of(evidence)[rows]
        shares = np.exp(self._moments[levels])
        expected, trends = self._trends(features, self._hints(features), shares)
        return Table(self._moments, levels, rows, features, trends, losses[rows, levels] - expected)

    def _hazard_table(self, evidence: Evidence) -> Table:
        """1 for a trial that broke, and -1 for one that did not."""
        rows = np.flatnonzero(~evidence.running)
        features = self._features_of(evidence)[rows]
        labels = np.where(evidence.broken[rows], 1.0, -1.0)
        return Table(np.zeros(1), np.zeros_like(rows), rows, features, _STEEP * features, labels)

    def _settings(self, what: str, tabulate: Callable[[Evidence], Table]) -> Settings:
        def build() -> Settings:
            return fit(tabulate(self._gather(select(self._search, self._settled))), self.encoding)

        inputs = (self._settled, self.encoding, self._ladder, self._warm)
        return remember(self._search, (self._name, what), inputs, build)


def _checkpoint(count: int) -> int:
    """Settings are refitted only as the evidence grows by a fifth or so, or by 16 trials."""
    return count - count % min(1 << max(count.bit_length() - 3, 0), 16)


def _warm_start(search: Search) -> Surrogate | None:
    def build() -> Surrogate | None:
        enough = sum(map(has_score, search.prior)) > 1
        return Surrogate(search, search.prior, "prior") if enough else None

    return remember(search, "warm", (list(search.prior), encoding_of(search)), build)
