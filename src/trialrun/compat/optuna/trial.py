"""As `optuna.trial`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from random import Random
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from trialrun._errors import Rejected, UsageError
from trialrun._flags.flag import canonical
from trialrun._log import logger
from trialrun._run.run import Run, state_of
from trialrun._search.domains import Domain, Range
from trialrun._study.running_trial import RunningTrial
from trialrun._values.conversion import labels_of, to_jsonable
from trialrun.compat._forwarding import forwarding, original
from trialrun.compat._refusal import refuse, refusing
from trialrun.compat.optuna._frozen import CONSTRAINTS, Described, FrozenTrial, TrialState
from trialrun.compat.optuna.samplers import _is_optunas, _Sampling

if TYPE_CHECKING:
    from trialrun.compat.optuna.study import Study

__all__ = ["FrozenTrial", "Trial", "TrialState"]

T = TypeVar("T")


class Trial(Described):
    """A trial in progress. `run` is its trialrun `Run`, to log further metrics or save files."""

    def __init__(self, study: Study, run: Run) -> None:
        self.study, self.run, self.storage = study, run, study._storage
        self._client = cast(RunningTrial, state_of(run).client)
        self._client.reports_itself = True
        self.number = self._trial_id = self._client.number - 1
        self.datetime_start = datetime.now()
        self.params, self.user_attrs, self.system_attrs, self._ranges = {}, {}, {}, {}
        self._fixed: Mapping[str, Any] = {}
        self._twin: Any = None  # the same trial in the study's mirror, if it has one
        self._reported: set[int] = set()
        self._is_replaceable = False  # `optimize` drops a repeat, and starts another trial

    @property
    def params(self) -> dict[str, Any]:
        """A copy, to which a program may add its fixed arguments."""
        return dict(self._params)

    @params.setter
    def params(self, params: dict[str, Any]) -> None:
        self._params = params

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        range = {"low": float(low), "high": float(high), "step": step, "log": log}
        return float(self._choose(name, range | {"kind": "FloatDistribution"}))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> int:
        range = {"low": int(low), "high": int(high), "step": int(step), "log": log}
        return int(self._choose(name, range | {"kind": "IntDistribution"}))

    def suggest_categorical(self, name: str, choices: Sequence[T]) -> T:
        range = {"kind": "CategoricalDistribution", "choices": tuple(choices)}
        return cast(T, self._choose(name, range))

    def suggest_uniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> float:
        return self.suggest_float(name, low, high, step=q)

    def report(self, value: float, step: int) -> None:
        """Report an intermediate value. A second value for the same step is ignored."""
        self._check_one_objective("report")
        self._check_open()
        value, step = float(value), int(step)
        if step < 0:
            raise UsageError(f"a step is 0 or more, got {step}.")
        if step not in self._reported:
            self._reported.add(step)
            self.run.log({self.study._objectives[0]: value}, step)
            if self._twin is not None:
                self._twin.report(value, step)

    def should_prune(self, step: int | None = None) -> bool:
        """Whether the pruner advises stopping at the latest report. If so, raise `TrialPruned`."""
        self._check_one_objective("should_prune")
        if self.study._has_optunas_pruner():
            return bool(self._twin.should_prune())
        return self.study._advice.reasons.get(self.number) is not None

    def set_user_attr(self, key: str, value: Any) -> None:
        self._check_open()
        self.user_attrs[key] = value
        self.run.set_properties({key: value})
        if self._twin is not None:
            self._twin.set_user_attr(key, value)

    def set_constraint(self, key: str, value: float) -> None:
        """The trial is feasible if all its constraints are 0 or less. The first value counts."""
        value = float(value)
        if math.isnan(value):
            raise UsageError(f"the constraint {key!r} is a number, got NaN.")
        if key not in self.constraints:
            self._set_system_attr(f"{CONSTRAINTS}:{key}", value)

    def _set_system_attr(self, key: str, value: Any, in_twin: bool = True) -> None:
        self.system_attrs[key] = value
        log = state_of(self.run).log
        log.set(system_attrs={key: to_jsonable(value)})
        if key.startswith(CONSTRAINTS):
            pairs = sorted(self.constraints.items())
            unmet = [f"constraint {name} <= 0" for name, excess in pairs if excess > 0]
            log.set(excesses=[float(excess) for _, excess in pairs], unmet=unmet)
        if in_twin and self._twin is not None:
            self._twin.storage.set_trial_system_attr(self._twin._trial_id, key, value)

    def _suggest(self, name: str, distribution: Any) -> Any:
        """Optuna's own code calls this too."""
        convert = original("optuna.distributions")._convert_old_distribution_to_new_distribution
        distribution = convert(distribution, suppress_warning=True)
        return self._choose(name, {"kind": type(distribution).__name__, **vars(distribution)})

    def _choose(self, name: str, range: dict[str, Any]) -> Any:
        if name in self._params:
            return self._params[name]
        self._check_open()
        for other in self._params:
            if canonical(other) == canonical(name):
                raise UsageError(
                    f"{other!r} and {name!r} are one parameter in trialrun. Rename one."
                )
        self._ranges[name] = range
        try:
            if name in self._fixed:
                self._pin(name, self._fixed[name])
            if self._twin is not None and _is_optunas(self.study.sampler):
                self._pin(name, self._twin._suggest(name, self.distributions[name]))
            elif name not in self._fixed:
                self._check_in_grid(name)
                self._keep_off_the_bounds(name, **range)
            self._params[name] = self._draw(name)
        except BaseException:
            del self._ranges[name]
            raise
        plain = dict(range)
        if "choices" in range:
            plain["choices"] = labels_of(range["choices"])
        state_of(self.run).log.set(distributions={name: to_jsonable(plain)})
        return self._params[name]

    def _draw(self, name: str) -> Any:
        try:
            return self._declare(name, **self._ranges[name])
        except Rejected:  # every value would repeat a trial
            if self._is_replaceable:
                raise
        domain = cast(Domain, state_of(self.run).resolver.declared[canonical(name)].domain)
        rng = Random(f"{self.study._coordinator.search.seed} {self.number} {name}")
        self._client.pin(name, domain.from_unit(rng.random()))
        return self._declare(name, **self._ranges[name])

    def _keep_off_the_bounds(self, name: str, kind: str, **range: Any) -> None:
        """Optuna never draws the end of a continuous range, so a program's bound may be invalid."""
        if (
            kind != "FloatDistribution"
            or range["step"]
            or self.study._coordinator.config.exhaustive
        ):
            return
        low, high = range["low"], range["high"]
        proposed = self._client.entry.point.get(canonical(name))
        if low < high and proposed in (low, high):
            margin = Random(self.number).uniform(1e-7, 1e-6)  # varied, so that none is a repeat
            unit = margin if proposed == low else 1 - margin
            domain = Range(low, high, sampling=_sampling(range))
            self._client.pin(name, domain.from_unit(unit))

    def _check_in_grid(self, name: str) -> None:
        sampler = self.study.sampler
        if not isinstance(sampler, _Sampling) or not sampler.space or name in sampler.space:
            return
        range = self._ranges[name]
        if "choices" in range:
            varies = len(range["choices"]) > 1
        else:
            varies = range["low"] != range["high"]
        if varies:
            raise UsageError(f"parameter {name!r} is not in the GridSampler's grid. Add it.")

    def _check_open(self) -> None:
        if self.number not in self.study._open:
            raise UsageError(f"trial {self.number} has ended, so it cannot be changed.")

    def _pin(self, name: str, value: Any) -> None:
        range = self._ranges[name]
        choices = range.get("choices")
        if choices is not None:
            labels = labels_of(choices)
            if value not in choices and value not in labels:
                raise UsageError(f"parameter {name!r} is one of {choices!r:.200}, got {value!r}.")
            if value in choices:
                value = labels[choices.index(value)]
        elif not range["low"] <= value <= range["high"] and name not in self._client.flags.pinned:
            logger.warning(f"parameter {name!r} was given {value!r}, which is out of its range.")
        self._client.pin(name, to_jsonable(value))

    def _declare(self, name: str, kind: str, **range: Any) -> Any:
        if kind == "CategoricalDistribution":
            return self.run.hp.Choice(name, range["choices"])
        is_whole = kind == "IntDistribution"
        step = range["step"]
        has_step = step is not None and not (is_whole and step == 1)
        if range["log"] and has_step:
            raise UsageError(f"parameter {name!r} has both a step and log=True. Keep one.")
        declare: Any = self.run.hp.Int if is_whole else self.run.hp.Float
        return declare(name, range["low"], range["high"], step, _sampling(range))

    def _check_one_objective(self, method: str) -> None:
        if self.study._is_multi_objective():
            raise NotImplementedError(
                f"as in Optuna, Trial.{method} is for one objective. tr.tune prunes with several."
            )

    def __deepcopy__(self, memo: dict[int, Any]) -> Trial:
        """A copied callback reports to the same trial."""
        return self

    def __reduce__(self) -> NoReturn:
        refuse("pickling a running trial", "Send its `params` to the other process.")

    __getattr__ = refusing("Trial")


def _sampling(range: Mapping[str, Any]) -> str:
    return "log" if range["log"] else "linear"


__getattr__ = forwarding("optuna.trial")
