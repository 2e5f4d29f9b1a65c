"""A trial as it is read back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import IntEnum
from functools import cached_property
from typing import Any

from trialrun._store.record import Record, stored
from trialrun._values.conversion import identity
from trialrun.compat._forwarding import original
from trialrun.compat._refusal import refusing

CONSTRAINTS = "constraints"  # the system attribute that holds them, or the prefix of several


class TrialState(IntEnum):
    RUNNING = 0
    COMPLETE = 1
    PRUNED = 2
    FAIL = 3
    WAITING = 4

    def __str__(self) -> str:
        return f"TrialState.{self.name}"

    def is_finished(self) -> bool:
        return self not in (TrialState.RUNNING, TrialState.WAITING)


_STATES = {
    "running": TrialState.RUNNING,
    "completed": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "waiting": TrialState.WAITING,
}


class Described:
    """What a running and a finished trial have in common."""

    params: dict[str, Any]
    user_attrs: dict[str, Any]
    system_attrs: dict[str, Any]
    _ranges: dict[str, dict[str, Any]]  # a distribution's class, as `kind`, and its arguments

    @property
    def distributions(self) -> dict[str, Any]:
        kinds = original("optuna.distributions")
        return {
            name: getattr(kinds, each["kind"])(**{k: v for k, v in each.items() if k != "kind"})
            for name, each in self._ranges.items()
        }

    @property
    def constraints(self) -> dict[str, float]:
        found = {str(at): x for at, x in enumerate(self.system_attrs.get(CONSTRAINTS) or ())}
        for key, value in self.system_attrs.items():
            prefix, _, name = key.partition(":")
            if prefix == CONSTRAINTS and name:
                found[name] = value
        return found


class FrozenTrial(Described):
    """A trial as it was read. `record` is its trialrun `Record`."""

    def __init__(self, record: Record, objective: str, further: Sequence[str] = ()) -> None:
        self.record = record
        self._objectives = (objective, *further)
        self.number = self._trial_id = (record.trial or 1) - 1
        self.state = _STATES.get(record.status, TrialState.FAIL)
        self._ranges = dict(stored(record).get("distributions") or {})
        names = self._ranges or record.flags
        self.params = {n: _typed(record.flags.get(n), self._ranges.get(n, {})) for n in names}
        self.user_attrs = dict(record.properties)
        self.system_attrs = dict(stored(record).get("system_attrs") or {})
        self.datetime_start, self.datetime_complete = _local(record.start), _local(record.end)

    @property
    def values(self) -> list[float] | None:
        if self.state is TrialState.PRUNED:
            given = stored(self.record).get("pruned_values")
            if given:
                return list(given)
            last = self.intermediate_values.get(self.last_step or 0)
            if last is None or last != last:  # none, or NaN
                return None
            return [last]
        if self.record.score is None:
            return None
        if len(self._objectives) == 1:
            return [self.record.score]
        return [self.record.scores[name] for name in self._objectives]

    @property
    def value(self) -> float | None:
        values = self.values
        if not values:
            return None
        if len(values) > 1:
            raise RuntimeError("a trial of a study with several objectives has `values`.")
        return values[0]

    @property
    def duration(self) -> timedelta | None:
        start, end = self.datetime_start, self.datetime_complete
        if start is None or end is None:
            return None
        return end - start

    @cached_property
    def intermediate_values(self) -> dict[int, float]:
        objective, *further = self._objectives
        if further or objective not in self.record.metrics:
            return {}
        history = self.record.history(objective)
        return dict(zip(map(int, history.steps), history.values.tolist(), strict=True))

    @property
    def last_step(self) -> int | None:
        return max(self.intermediate_values, default=None)

    def suggest_float(self, name: str, *range: Any, **options: Any) -> Any:
        """The value that it had, so that the objective can be called again with this trial."""
        if name not in self.params:
            raise ValueError(f"trial {self.number} has no parameter {name!r}.")
        return self.params[name]

    suggest_int = suggest_categorical = suggest_uniform = suggest_loguniform = suggest_float
    suggest_discrete_uniform = suggest_float

    def report(self, value: float, step: int) -> None:
        """Does nothing, as the trial has ended."""

    def should_prune(self) -> bool:
        return False

    def set_user_attr(self, key: str, value: Any) -> None:
        """Changes only this object, as in Optuna."""
        self.user_attrs[key] = value

    def set_constraint(self, key: str, value: float) -> None:
        """Changes only this object too."""
        self.system_attrs.setdefault(f"{CONSTRAINTS}:{key}", float(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenTrial) and other.record == self.record

    def __lt__(self, other: FrozenTrial) -> bool:
        return self.number < other.number

    def __hash__(self) -> int:
        return hash(self.record)

    def __repr__(self) -> str:
        fields = ("number", "state", "values", "params", "user_attrs")
        return f"FrozenTrial({', '.join(f'{name}={getattr(self, name)}' for name in fields)})"

    __getattr__ = refusing("FrozenTrial")


def _typed(value: Any, range: Mapping[str, Any]) -> Any:
    """A flag that mixes 1 and 2.5 records 1.0, which is the choice 1."""
    for choice in range.get("choices", ()):
        if identity(choice) == identity(value):
            return choice
    return value


def _local(moment: datetime | None) -> datetime | None:
    if moment is None:
        return None
    return moment.astimezone().replace(tzinfo=None)
