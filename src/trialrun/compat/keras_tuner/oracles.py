"""As `keras_tuner.oracles`: what is searched for, how, and the trials so far."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from trialrun import samplers
from trialrun._api.study import Study
from trialrun._errors import UsageError
from trialrun._search import objective as native
from trialrun._store.record import Record
from trialrun._store.studies import StudyFolder
from trialrun._store.write.events import single_numbers
from trialrun._values.validation import check_number
from trialrun.compat._refusal import refuse_given, refusing
from trialrun.compat.keras_tuner._hyperband import Plan, Schedule
from trialrun.compat.keras_tuner._space import HyperParameters
from trialrun.compat.keras_tuner._trial import Trial, TunerTrial

__all__ = [
    "BayesianOptimization",
    "BayesianOptimizationOracle",
    "GridSearch",
    "GridSearchOracle",
    "Hyperband",
    "HyperbandOracle",
    "RandomSearch",
    "RandomSearchOracle",
]


@dataclass(frozen=True)
class Objective:
    name: str
    direction: str

    def __post_init__(self) -> None:
        if self.direction not in ("min", "max"):
            raise UsageError(f"an objective's direction is 'min' or 'max', got {self.direction!r}.")


class _Oracle:
    _sampler: samplers.Sampler
    _folder: StudyFolder  # set by the tuner
    _total: int | None = None  # of trials, where that is not `max_trials`

    def __init__(
        self,
        objective: Objective | str | None = None,
        max_trials: int | None = 10,
        seed: int | None = None,
        hyperparameters: HyperParameters | None = None,
        allow_new_entries: bool = True,
        tune_new_entries: bool = True,
        max_retries_per_trial: int = 0,
        max_consecutive_failed_trials: int = 3,
    ) -> None:
        if hyperparameters is None and not (allow_new_entries and tune_new_entries):
            raise UsageError("allow_new_entries or tune_new_entries is off: give hyperparameters=.")
        several = objective if isinstance(objective, list | tuple) else [objective]
        self._parts = [_read_objective(each) for each in several]
        self.objective = self._parts[0]
        if len(self._parts) > 1:
            self.objective = Objective("multi_objective", "min")
        self.max_trials, self.seed, self.hyperparameters = max_trials, seed, hyperparameters
        self.allow_new_entries, self.tune_new_entries = allow_new_entries, tune_new_entries
        self.max_retries_per_trial = max_retries_per_trial
        self.max_consecutive_failed_trials = max_consecutive_failed_trials
        self._objective = native.Objective.of_metric(self.objective.name, self.objective.direction)
        self._running: TunerTrial | None = None

    @property
    def trials(self) -> dict[str, Trial]:
        study = self._study()
        if study is None:
            return {}
        return {trial.trial_id: trial for trial in map(self._read, study.trials)}

    def get_trial(self, trial_id: str) -> Trial | TunerTrial:
        if self._running is not None and self._running.trial_id == trial_id:
            return self._running
        return self.trials[trial_id]

    def get_best_trials(self, num_trials: int = 1) -> list[Trial]:
        """The best `num_trials` trials. Only completed trials count, so there may be fewer."""
        study = self._study()
        if study is None:
            return []
        return [self._read(record) for record in study.top(num_trials)]

    def update_trial(self, trial_id: str, metrics: Mapping[str, Any], step: Any = None) -> None:
        trial = self.get_trial(trial_id)
        if not isinstance(trial, TunerTrial):
            raise UsageError(f"trial {trial_id} has ended, so it takes no further metrics.")
        logged = dict(metrics)
        value = self._value_of(metrics)
        if value is not None:
            trial._updates.setdefault(step or 0, []).append(value)
            logged[self.objective.name] = value
        trial.run.log(logged, step)

    def _value_of(self, metrics: Mapping[str, Any]) -> float | None:
        """Several objectives are added up, with those to maximise negated, as KerasTuner does."""
        numbers = single_numbers({each.name: metrics.get(each.name) for each in self._parts})
        if len(numbers) < len(self._parts):
            return None
        if len(self._parts) == 1:
            return float(numbers[self.objective.name])
        signs = [1 if part.direction == "min" else -1 for part in self._parts]
        return float(
            sum(numbers[part.name] * sign for part, sign in zip(self._parts, signs, strict=True))
        )

    def _plan(self, number: float = math.inf) -> Plan | None:
        """For the trial of this number, by default the next; `None` if the search is over."""
        return Plan({}, None)

    def _study(self) -> Study | None:
        if not self._folder.exists():
            return None
        return Study(self._folder.name, dir=self._folder.root)

    def _read(self, record: Record) -> Trial:
        return Trial(self._id(record.trial or 1), record)

    def _id(self, number: int) -> str:
        return str(number - 1).zfill(len(str(self.max_trials or 1000)))

    __getattr__ = refusing("Oracle")


class RandomSearchOracle(_Oracle):
    _sampler = samplers.Random()


class GridSearchOracle(_Oracle):
    _sampler = samplers.Grid()

    def __init__(
        self, objective: Any = None, max_trials: int | None = None, *args: Any, **options: Any
    ) -> None:
        super().__init__(objective, max_trials, *args, **options)


class BayesianOptimizationOracle(_Oracle):
    def __init__(
        self,
        objective: Any = None,
        max_trials: int = 10,
        num_initial_points: int | None = None,
        alpha: float = 1e-4,
        beta: float = 2.6,
        *args: Any,
        **options: Any,
    ) -> None:
        changed = {"alpha": alpha != 1e-4 or None, "beta": beta != 2.6 or None}
        refuse_given("BayesianOptimization", changed)  # trialrun's GP fits its own parameters
        super().__init__(objective, max_trials, *args, **options)
        self._sampler = samplers.Bayesian(startup_trials=num_initial_points)


class HyperbandOracle(_Oracle):
    def __init__(
        self,
        objective: Any = None,
        max_epochs: int = 100,
        factor: int = 3,
        hyperband_iterations: int | None = 1,
        *args: Any,
        **options: Any,
    ) -> None:
        check_number("factor", factor, 2, example=3)
        check_number("max_epochs", max_epochs, 1, example=30)
        super().__init__(objective, None, *args, **options)
        self.max_epochs, self.factor = max_epochs, factor
        self._schedule = Schedule(max_epochs, factor, hyperband_iterations)
        self._total = self._schedule.total
        self._sampler = _WhilePlanned(self._plan)

    def _plan(self, number: float = math.inf) -> Plan | None:
        earlier = [trial for trial in self.trials.values() if (trial.record.trial or 0) < number]
        return self._schedule.next(earlier, self._objective.loss)


@dataclass(frozen=True)
class _WhilePlanned:
    """Random search, for as long as there is a plan."""

    plan: Callable[[], Plan | None]

    def propose(self, search: samplers.Search, rng: Any) -> dict[str, Any] | None:
        if self.plan() is None:
            return None
        return {}


# Their names in early versions of KerasTuner.
BayesianOptimization = BayesianOptimizationOracle
GridSearch = GridSearchOracle
Hyperband = HyperbandOracle
RandomSearch = RandomSearchOracle


def _read_objective(objective: Any) -> Objective:
    if objective is None:
        return Objective("default_objective", "min")
    if isinstance(objective, Objective):
        return objective
    direction = None
    if isinstance(objective, str):
        direction = native.infer_direction(objective)
    if direction is None:
        raise UsageError(
            f"the objective {objective!r} does not tell whether lower or higher is better. "
            f"Give Objective({objective!r}, direction='min') or 'max'."
        )
    return Objective(objective, direction[:3])


__getattr__ = refusing("keras_tuner.oracles")
