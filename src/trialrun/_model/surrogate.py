"""What a search has learnt: the chain, fitted to its trials, and the questions put to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_ndtr

from trialrun._model.chain import Chain, Forecast, Settings, Table
from trialrun._model.conditions import infer_conditions, mask_unused
from trialrun._model.encoding import Array, Encoding
from trialrun._model.evidence import Evidence, gather, has_score, select
from trialrun._model.fit import fit
from trialrun._model.improvement import log_expected_improvement
from trialrun._model.ladder import build_ladder
from trialrun._model.memo import remember
from trialrun._space.search import Search, Trial

_BELIEVE_PRUNED = False
_NOISY = False
_BOWL = 0.0
_XI = 0.0
_WIDE = 1.0
_INFLATE = 1.0


def encoding_of(search: Search) -> Encoding:
    return remember(search, "encoding", list(search.space.items()), lambda: Encoding(search.space))


class Surrogate:
    """Takes rows of units, and answers in warped losses: lower is better."""

    def __init__(self, search: Search, trials: Sequence[Trial], name: str = "study") -> None:
        self._search, self._name = search, name
        self.encoding = encoding_of(search)
        finished = [trial for trial in trials if trial.status != "running"]
        running = [trial for trial in trials if trial.status == "running"]
        self.ladder = build_ladder(search, finished)
        self.evidence = self._gather(select(search, finished) + running)
        asked = [trial.status in ("completed", "pruned") for trial in self.evidence.trials]
        self.conditions = infer_conditions(self.encoding, self.evidence.units[asked])
        self.warm = _warm_start(search) if name == "study" else None
        self._settled = finished[: _checkpoint(len(finished))]
        table = self._loss_table(self.evidence)
        self.chain = Chain(table, self._settings("loss", self._loss_table))
        scores = table.losses[[has_score(trial) for trial in self.evidence.trials], -1]
        self.best = float(scores.min()) if len(scores) else 0.0

    def forecast(self, units: Array) -> Forecast:
        return self.chain.forecast(*self._inputs(units))

    def outlook(self, trial: Trial) -> tuple[Forecast, Forecast]:
        """A running trial's forecast from its flags alone, and from its curve so far."""
        row = self.evidence.trials.index(trial)
        table = self.chain.table
        known = table.losses[row][~np.isnan(table.losses[row])]
        inputs = table.features[[row]], table.hints[[row]]
        return self.chain.forecast(*inputs, noisy=True), self.chain.forecast(*inputs, known, True)

    def acquisition(self) -> Callable[[Array], Array]:
        """The logarithm of the gain expected from trying each row."""
        chain, best = self._with_running_finished()
        hazard = None
        if self.evidence.broken.any():
            table = self._hazard_table(self.evidence)
            hazard = Chain(table, self._settings("hazard", self._hazard_table))

        def worth(units: Array) -> Array:
            features, hints = self._inputs(units)
            forecast = chain.forecast(features, hints, noisy=_NOISY)
            gain = log_expected_improvement(best - _XI - forecast.mean, _INFLATE * forecast.variance)
            if hazard is not None:
                risk = hazard.forecast(features, hints[:, :0], noisy=True)
                gain += log_ndtr(-risk.mean / np.sqrt(risk.variance))
            return gain

        return worth

    def _with_running_finished(self) -> tuple[Chain, float]:
        """Suppose that running trials end as forecast, so that no other is sent after them."""
        table = self.chain.table
        losses = table.losses.copy()
        for row, trial in enumerate(self.evidence.trials):
            if trial.status == "running" or (_BELIEVE_PRUNED and trial.status == "pruned"):
                known = losses[row][~np.isnan(losses[row])]
                losses[row] = self.chain.forecast(
                    table.features[[row]], table.hints[[row]], known
                ).path
        chain = self.chain
        if not np.array_equal(losses, table.losses, equal_nan=True):
            chain = Chain(Table(table.features, losses, table.hints), chain.settings)
        ended = ~np.isnan(losses[:, -1])
        if not ended.any():
            return chain, self.best
        return chain, float(chain.forecast(table.features[ended], table.hints[ended]).mean.min())

    def _gather(self, trials: Sequence[Trial]) -> Evidence:
        return gather(self._search, trials, self.encoding, self.ladder)

    def _inputs(self, units: Array) -> tuple[Array, Array]:
        features = self.encoding.features(mask_unused(self.conditions, units))
        return features, self._hints(features)

    def _hints(self, features: Array) -> Array:
        none = features[:, :0]
        if self.warm is None:
            if _BOWL:
                e = self.encoding
                w = np.array([min(max(np.log10(d.high / d.low) - 1, 0), 1.5) if getattr(d, "sampling", "") == "log" else 0 for d in (e.domains[c] for c in e.ordinal)])
                return _BOWL * (features[:, : len(e.ordinal)] ** 2 @ (_WIDE * w + (1 - _WIDE)))[:, None]
            return none
        return self.warm.chain.forecast(features, none).mean[:, None]

    def _features(self, evidence: Evidence) -> Array:
        """Running and failed trials hold flags that they may never ask for."""
        unsure = np.array([t.status in ("running", "failed") for t in evidence.trials], dtype=bool)
        units = evidence.units.copy()
        units[unsure] = mask_unused(self.conditions, units[unsure])
        return self.encoding.features(units)

    def _loss_table(self, evidence: Evidence) -> Table:
        features, losses = self._features(evidence), evidence.losses.copy()
        for row in np.flatnonzero(evidence.broken):  # as bad as the worst, where it broke
            level = int(np.isnan(losses[row]).argmax())
            losses[row, level] = np.nanmax(evidence.losses[:, level], initial=0.0)
        return Table(features, losses, self._hints(features))

    def _hazard_table(self, evidence: Evidence) -> Table:
        features = self._features(evidence)
        labels = np.where(evidence.broken, 1.0, -1.0)
        labels[[trial.status == "running" for trial in evidence.trials]] = np.nan
        return Table(features, labels[:, None], features[:, :0])

    def _settings(self, what: str, tabulate: Callable[[Evidence], Table]) -> Settings:
        def build() -> Settings:
            evidence = self._gather(select(self._search, self._settled))
            return fit(tabulate(evidence), self.encoding.owners)

        inputs = (self._settled, self.encoding, self.ladder, self.warm)
        return remember(self._search, (self._name, what), inputs, build)


def _checkpoint(count: int) -> int:
    """Hyperparameters are refitted only as the evidence grows by a tenth or so."""
    return count - count % min(2 ** max(count.bit_length() - 4, 0), 16)


def _warm_start(search: Search) -> Surrogate | None:
    if sum(map(has_score, search.prior)) < 2:
        return None
    inputs = (list(search.prior), encoding_of(search))
    return remember(search, "warm", inputs, lambda: Surrogate(search, search.prior, "prior"))
