"""A search as an in-memory Optuna study, for an Optuna sampler to read."""

import copy
import math
from typing import Any

import numpy as np
import optuna
from numpy.random import Generator
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from trialrun._search.best_trials import has_score, has_scores
from trialrun._search.domains import Choice, Domain
from trialrun._search.search import Point, Search, Trial
from trialrun._status import Status

_RETRIES = 8


class OptunaMirror:
    """Each trial appears twice: as the `ask` put to the sampler (a question), then as its result.

    A sampler may set system attributes (notes) on a question, as CMA-ES does, and the result gets
    them. They are not stored, so a resume remakes them by asking each question with its old seed.
    """

    def __init__(self, search: Search, sampler: Any) -> None:
        self._sampler = sampler
        self._axes = {name: _Axis(domain) for name, domain in search.space.items()}
        self._questions: dict[int, Any] = {}  # by the trial's place in the search
        self._settled: set[Trial] = set()
        # These work from results alone, and replaying them would be slow.
        forgetful = ("TPESampler", "GPSampler", "RandomSampler")
        self._keeps_notes = type(sampler).__name__ not in forgetful
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every new study
        try:
            ways = ["minimize" if sign > 0 else "maximize" for sign in search.signs]
            self._study = optuna.create_study(directions=ways)
        finally:
            optuna.logging.set_verbosity(verbosity)

    def propose(self, search: Search, rng: Generator) -> Point:
        for place, trial in enumerate(search.trials):
            if trial not in self._settled:
                self._catch_up(search, place, trial)
        place = len(search.trials)
        if self._keeps_notes:  # a second question would leave notes that a resume cannot remake
            return self._point(self._questions.get(place) or self._replay(search, place))
        for _ in range(_RETRIES):
            self._withdraw(place)
            point = self._point(self._ask(place, rng))
            if search.allows(point):
                break
        return point

    def _catch_up(self, search: Search, place: int, trial: Trial) -> None:
        if self._keeps_notes and place not in self._questions:
            self._replay(search, place)
        if trial.status == Status.RUNNING:
            return
        notes = self._withdraw(place)
        flags = {
            name: value
            for name, value in trial.flags.items()
            if name in self._axes and value in search.space[name]
        }
        if trial.excesses:  # Optuna's samplers read these as the trial's constraints
            notes["constraints"] = [_nan_as_inf(excess) for excess in trial.excesses]
        scores = _scores(search, trial)
        state = TrialState.FAIL
        curve = {}
        if scores is not None:
            state = TrialState.COMPLETE
        elif trial.status == Status.PRUNED and trial.values and not search.further:
            state = TrialState.PRUNED
            curve = {len(trial.values): trial.values[-1]}
        result = optuna.trial.create_trial(
            state=state,
            values=scores,
            params={name: self._axes[name].to_optuna(value) for name, value in flags.items()},
            distributions={name: self._axes[name].distribution for name in flags},
            intermediate_values=curve,
            system_attrs=notes,
        )
        self._study.add_trial(result)
        self._settled.add(trial)

    def _replay(self, search: Search, place: int) -> Any:
        return self._ask(place, np.random.default_rng([search.seed % 2**63, place]))

    def _ask(self, place: int, rng: Generator) -> Any:
        self._study.sampler = copy.deepcopy(self._sampler)
        _reseed(self._study.sampler, rng)
        distributions = {name: axis.distribution for name, axis in self._axes.items()}
        self._questions[place] = self._study.ask(distributions)
        return self._questions[place]

    def _withdraw(self, place: int) -> dict[str, Any]:
        """Close the question at `place` as failed, which samplers ignore; return its notes."""
        if place not in self._questions:
            return {}
        closed = self._study.tell(self._questions.pop(place), state=TrialState.FAIL)
        return dict(closed.system_attrs)

    def _point(self, question: Any) -> Point:
        return {n: self._axes[n].from_optuna(value) for n, value in question.params.items()}


class _Axis:
    """A domain as the matching Optuna distribution, or as the unit interval if there is none."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._native = True
        self.distribution: Any
        if isinstance(domain, Choice):
            plain = all(isinstance(v, str | int | float | None) and v == v for v in domain)
            self._native = plain and len(set(domain)) == domain.size
            if self._native:
                self.distribution = CategoricalDistribution(domain.values)
            else:
                self.distribution = CategoricalDistribution([domain.to_unit(v) for v in domain])
        elif domain.step is None and domain.sampling != "reverse_log":
            kind: Any = IntDistribution if domain.integer else FloatDistribution
            self.distribution = kind(domain.low, domain.high, log=domain.sampling == "log")
        else:
            self._native = False
            self.distribution = FloatDistribution(0.0, 1.0)

    def to_optuna(self, value: Any) -> Any:
        if self._native:
            return value
        return self._domain.to_unit(value)

    def from_optuna(self, value: Any) -> Any:
        if not self._native:
            return self._domain.from_unit(float(value))
        if isinstance(value, np.generic):
            return value.item()
        return value


def _scores(search: Search, trial: Trial) -> list[Any] | None:
    """The trial's score on each objective, if it has them all."""
    if search.further and has_scores(trial):
        return list(trial.scores)
    if not search.further and has_score(trial):
        return [trial.score]
    return None


def _nan_as_inf(excess: float) -> float:
    return math.inf if math.isnan(excess) else excess


def _reseed(sampler: Any, rng: Generator) -> None:
    """Optuna has no public way to seed a sampler once built, so find its generators."""
    for part in vars(sampler).values():
        generator = getattr(part, "rng", part)
        if isinstance(generator, np.random.RandomState):
            generator.seed(int(rng.integers(2**32)))
        elif isinstance(part, optuna.samplers.BaseSampler):
            _reseed(part, rng)
