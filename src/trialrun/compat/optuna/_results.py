"""An Optuna study's results and user attributes."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from operator import le, mul
from typing import TYPE_CHECKING, Any, NamedTuple

from trialrun._api.study import Study
from trialrun._errors import UsageError, needed
from trialrun._store import layout
from trialrun._store.json import dumps
from trialrun._store.masking.secrets import Secrets
from trialrun._store.record import Record, stored
from trialrun._values.conversion import to_jsonable
from trialrun.compat._refusal import refuse
from trialrun.compat.optuna._frozen import Described, FrozenTrial, TrialState

if TYPE_CHECKING:
    import pandas

_ATTRIBUTES = "attributes.json"  # in the study's folder
_SINGLE = ("number", "value", "datetime_start", "datetime_complete", "duration")
_GROUPS = ("params", "user_attrs", "system_attrs", "intermediate_values", "distributions")


class Enqueued(NamedTuple):
    params: Mapping[str, Any]
    user_attrs: Mapping[str, Any]


class StudyDirection(IntEnum):
    MINIMIZE = 1
    MAXIMIZE = 2


class Results:
    def __init__(self, native: Study) -> None:
        #: The same study as a `tr.Study`.
        self.native = native
        self.study_name = self._study_id = native.name
        each = native._objective.each
        if all(re.fullmatch(r"value_\d", objective.name) for objective in each):
            each.sort(key=lambda objective: objective.name)
        self.directions = [StudyDirection[objective.direction.upper()] for objective in each]
        self._objectives = [objective.name or "value" for objective in each]
        # What this process has set. A record holds only JSON, and these keep their objects.
        self._own: dict[int, Described] = {}
        self._own_attrs: dict[str, Any] = {}
        self._waiting: dict[str, Enqueued] = {}

    @property
    def direction(self) -> StudyDirection:
        self._check_one_objective("directions")
        return self.directions[0]

    @property
    def trials(self) -> list[FrozenTrial]:
        trials = list(map(self._frozen, self.native.trials))
        for key, enqueued in list(self._waiting.items()):
            number = trials[-1].number + 1 if trials else 0
            summary = {"id": key, "status": "waiting", "trial": number + 1}
            trials.append(self._frozen(Record(key, summary)))
            trials[-1].user_attrs = dict(enqueued.user_attrs)
            trials[-1].system_attrs = {"fixed_params": dict(enqueued.params)}
        return trials

    def get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self.trials if states is None or trial.state in states]

    @property
    def best_trial(self) -> FrozenTrial:
        self._check_one_objective("best_trials")
        if self._has_infinite_values():
            return self.best_trials[0]
        best = self.native.best
        if best is None:
            raise UsageError(f"no feasible trials are completed yet in study {self.study_name!r}.")
        return self._frozen(best)

    @property
    def best_trials(self) -> list[FrozenTrial]:
        if not self._has_infinite_values():
            return sorted(map(self._frozen, self.native.front))
        signs = [1 if each is StudyDirection.MINIMIZE else -1 for each in self.directions]
        losses = {
            trial: tuple(map(mul, signs, trial.values or ()))
            for trial in map(self._frozen, self._feasible())
        }
        front: list[tuple[float, ...]] = []
        for each in sorted(set(losses.values())):
            if not any(all(map(le, other, each)) for other in front):
                front.append(each)
        return [trial for trial, each in losses.items() if each in front]

    @property
    def best_params(self) -> dict[str, Any]:
        return self.best_trial.params

    @property
    def best_value(self) -> float | None:
        return self.best_trial.value

    @property
    def user_attrs(self) -> dict[str, Any]:
        return dict(self._document().get("attributes", {}), **self._own_attrs)

    def set_user_attr(self, key: str, value: Any) -> None:
        self._own_attrs[key] = value
        self._store(attributes=Secrets.from_environment().hide_fields(to_jsonable(self.user_attrs)))

    @property
    def metric_names(self) -> list[str] | None:
        return self._document().get("metric_names")

    def set_metric_names(self, metric_names: list[str]) -> None:
        if len(metric_names) != len(self.directions):
            raise UsageError(f"give a name for each objective, got {metric_names!r}.")
        self._store(metric_names=list(metric_names))

    def trials_dataframe(
        self, attrs: Sequence[str] = (*_SINGLE, *_GROUPS[:3], "state"), multi_index: bool = False
    ) -> pandas.DataFrame:
        trials = self.trials
        columns: dict[tuple[str, Any], list[Any]] = {}
        if trials:
            for attr in attrs:
                columns |= self._columns(attr, trials)
        data: dict[Any, list[Any]] = columns
        if not multi_index:
            data = {_flat_name(*name): cells for name, cells in columns.items()}
        frame: pandas.DataFrame = needed("pandas", "pandas").DataFrame(data)
        return frame

    def _columns(self, attr: str, trials: list[FrozenTrial]) -> dict[tuple[str, Any], list[Any]]:
        """The cells of each column that `attr` stands for, by the column's group and key."""
        if attr == "values" or (attr == "value" and self._is_multi_objective()):
            rows = [trial.values or [math.nan] * len(self.directions) for trial in trials]
            names: Sequence[Any] = self.metric_names or range(len(self.directions))
            return {("values", name): [row[at] for row in rows] for at, name in enumerate(names)}
        if attr in _GROUPS:
            groups = [getattr(trial, attr) for trial in trials]
            keys = sorted({key for group in groups for key in group})
            return {(attr, key): [group.get(key, math.nan) for group in groups] for key in keys}
        if attr == "state":
            return {(attr, ""): [trial.state.name for trial in trials]}
        if attr not in _SINGLE:
            refuse(f"the column {attr!r} of trials_dataframe")
        name = ""
        if attr == "value" and self.metric_names:
            name = self.metric_names[0]
        return {(attr, name): [getattr(trial, attr) for trial in trials]}

    def _frozen(self, record: Record) -> FrozenTrial:
        trial = FrozenTrial(record, self._objectives[0], self._objectives[1:])
        own = self._own.get(trial.number)
        if own is not None:
            for part in ("params", "user_attrs", "system_attrs", "_ranges"):
                setattr(trial, part, dict(getattr(own, part)))
        return trial

    def _feasible(self) -> list[Record]:
        completed = (record for record in self.native.trials if record.status == "completed")
        return [record for record in completed if not stored(record).get("unmet")]

    def _has_infinite_values(self) -> bool:
        """trialrun ranks only finite scores, and Optuna all."""
        scores = (x for record in self._feasible() for x in (record.score, *record.scores.values()))
        return any(x in (math.inf, -math.inf) for x in scores)

    def _store_waiting(self, key: str, enqueued: Enqueued, taken: Container[str]) -> None:
        """Keep it for a process that loads the study, unless it holds a secret."""
        plain = to_jsonable(enqueued._asdict())
        if not any(map(Secrets.from_environment().would_hide, plain.values())):
            kept = self._stored_waiting(taken)
            self._store(waiting={k: each._asdict() for k, each in kept.items()} | {key: plain})

    def _stored_waiting(self, taken: Container[str]) -> dict[str, Enqueued]:
        waiting = self._document().get("waiting", {})
        return {key: Enqueued(**each) for key, each in waiting.items() if key not in taken}

    def _get_trials(self, *args: Any, use_cache: bool = False, **options: Any) -> list[FrozenTrial]:
        """Optuna's own code calls this, and `_is_multi_objective`."""
        return self.get_trials(*args, **options)

    def _is_multi_objective(self) -> bool:
        return len(self.directions) > 1

    def _check_one_objective(self, instead: str) -> None:
        if self._is_multi_objective():
            raise RuntimeError(f"the study has several objectives. Use `{instead}`.")

    def _document(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return layout.read_document(self.native._folder.path / _ATTRIBUTES)
        return {"format": layout.FORMAT}

    def _store(self, **fields: Any) -> None:
        path = self.native._folder.path / _ATTRIBUTES
        layout.replace_file(path, dumps(self._document() | fields))


def _flat_name(attr: str, key: Any) -> str:
    if key == "":
        return attr
    return f"{attr}_{key}"
