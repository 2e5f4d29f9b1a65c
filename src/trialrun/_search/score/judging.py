"""Choosing the point at which a run is judged, and reading each metric there.

Under the default rule, `kept`, the first of these decides. `last` stops after the second.

1. A value that the script returned or stated for the objective.
2. The model that a library restored.
3. The model that a library saved as its best.
4. The summary that the script asked its tracker for.
5. The best of the model files that the run left.
6. The last value.

Each fold has a point of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from trialrun._search.objective import Objective, mean, window_of
from trialrun._search.score.model_events import IN_MEMORY, ModelEvent, Use
from trialrun._search.score.model_names import says_best
from trialrun._search.score.points import (
    NO_POINTS,
    Points,
    indices_by_fold,
    last_training,
    last_value,
    over_folds,
    value_beside,
)
from trialrun._search.score.saved_models import Model, models_left

Curves = Mapping[str, Points]
Values = Mapping[str, float]


class Basis(StrEnum):
    """What chose the point."""

    LAST = "last"
    BEST = "best"
    MEAN = "mean"
    STATED = "stated"
    RESTORED = "restored"
    SAVED = "saved"
    SUMMARY = "summary"
    FILE = "file"


@dataclass(frozen=True)
class Evidence:
    """What a run has shown of the model that it keeps."""

    stated: Values
    kept: Callable[[Any], Values]  # the values of a library's best model
    is_restored: bool  # else the library only saved that model
    summaries: Mapping[str, Any]
    models: Callable[[], Sequence[ModelEvent]]
    phases: Callable[[], Sequence[float]]  # the times at which one model began a further training
    last_of: Callable[[str], float | None]  # any metric's last value
    #: With the points that a later attempt has superseded, whose models may still be there.
    every_attempt: Callable[[], Curves] | None


class JudgedPoint(NamedTuple):
    basis: Basis
    indices: Sequence[int] = ()  # of one fold of the leading curve; none for the training's end
    given: Mapping[str, float] = {}  # values that are known without the curves
    file: str | None = None
    is_between: bool = False  # the model is from an epoch with no report, beside those indices


class NotMeasured(Exception):
    """A metric has no value at the point where the run is judged."""


class Judgement:
    def __init__(self, objective: Objective, curves: Curves, evidence: Evidence) -> None:
        self._curves = curves
        self._evidence = evidence
        self._rule = objective.score
        self._objective = objective
        #: The first objective that has a curve. The point is one of its reports.
        self.leader = max(objective.each, key=self._curve_length)
        self._lead = curves.get(self.leader.name, NO_POINTS).by_fold()
        self.points = {fold: self._choose(fold, lead) for fold, lead in self._lead.items()}

    @property
    def scores(self) -> list[float | None]:
        """Of each objective. It may raise `NotMeasured`."""
        return [self.value(name) for name in self._objective.names]

    @property
    def is_at_the_end(self) -> bool:
        return not any(point.indices or point.given for point in self.points.values())

    def value(self, name: str) -> float | None:
        """`None` if the run never logged it. It may raise `NotMeasured`."""
        if name in self._evidence.stated and self._rule in ("kept", "last"):
            return self._evidence.stated[name]
        parts = self._curves.get(name, NO_POINTS).by_fold()
        if not parts:
            return self._evidence.kept(None).get(name)
        return over_folds(parts, lambda fold, own: self._value_in(fold, name, own))

    def describe(self) -> dict[str, Any]:
        """For the record: what chose the point, and where it is. Empty if there was no choice."""
        counted = [None] if None in self.points else list(self.points)
        if all(len(self._lead[fold].values) < 2 for fold in counted):
            return {}
        fold = next((each for each in counted if self.points[each].indices), counted[0])
        point = self.points[fold]
        lead = self._lead_of(fold)
        found: dict[str, Any] = {"by": point.basis.value}
        if fold is None and len(point.indices) < 2 and not point.is_between:
            found["at"] = lead.describe((point.indices or last_training(lead))[-1])
        if fold is None and point.file and not point.file.startswith(IN_MEMORY):
            found["file"] = point.file
        return found

    def _curve_length(self, objective: Objective) -> int:
        """Up to 3. A size that is logged before the training and after it is no curve."""
        folds = self._curves.get(objective.name, NO_POINTS).folds
        return min(len(folds) // max(len(set(folds)), 1), 3)

    def _choose(self, fold: Any, lead: Points) -> JudgedPoint:
        order = last_training(lead)
        if self._rule == "best":
            point = JudgedPoint(Basis.BEST, [self._best(lead, range(len(lead.values)))])
        elif self._rule.startswith("mean"):
            point = JudgedPoint(Basis.MEAN, order[-window_of(self._rule) :])
        else:
            point = self._kept(fold, lead)
        is_last = list(point.indices) == [order[-1]] and not point.is_between
        if is_last and point.basis is not Basis.FILE:
            return point._replace(indices=())
        return point

    def _kept(self, fold: Any, lead: Points) -> JudgedPoint:
        evidence, name = self._evidence, self.leader.name
        if fold is None and name in evidence.stated:
            return JudgedPoint(Basis.STATED, _where(lead, evidence.stated[name]))
        if evidence.is_restored or self._rule == "kept":
            basis = Basis.RESTORED if evidence.is_restored else Basis.SAVED
            values = evidence.kept(fold)
            if name in values:
                point = JudgedPoint(basis, _where(lead, values[name]), values)
                return self._by_earlier_phase(fold, lead, values[name]) or point
            if values and len(lead.values) == 1:  # the objective was measured after the training
                return JudgedPoint(basis, given=values)
        if self._rule != "kept" or len(lead.values) == 1:
            return JudgedPoint(Basis.LAST)
        return self._by_summary(lead) or self._by_files(fold) or JudgedPoint(Basis.LAST)

    def _by_earlier_phase(self, fold: Any, lead: Points, kept: float) -> JudgedPoint | None:
        """A library only knows its own training. An earlier one may have left a better file."""
        loss = self.leader.loss
        if self._rule != "kept" or loss(kept) <= min(map(loss, lead.values)):
            return None
        starts = [at for at in self._evidence.phases() if lead.times[0] < at < lead.times[-1]]
        if not starts:
            return None
        lead = self._unjoined[self.leader.name].by_fold()[fold]
        later = {e.path for e in self._events if starts[-1] < e.time and e.use is not Use.LOADED}
        files = self._files.get(fold, {})
        better = [
            index
            for index, (path, is_between, _) in sorted(files.items())
            if path not in later and not path.startswith(IN_MEMORY) and not is_between
            if lead.times[index] < starts[-1] and loss(lead.values[index]) < loss(kept)
        ]
        if not better:
            return None
        best = self._best(lead, better)
        return JudgedPoint(Basis.FILE, [best], file=files[best].path)

    def _by_summary(self, lead: Points) -> JudgedPoint | None:
        summary = self._evidence.summaries.get(self.leader.name)
        kinds = summary if isinstance(summary, list) else [summary]
        every = range(len(lead.values))
        if self.leader.direction[:3] in kinds:
            return JudgedPoint(Basis.SUMMARY, [self._best(lead, every)])
        if "mean" in kinds:
            return JudgedPoint(Basis.SUMMARY, every)
        return None

    def _by_files(self, fold: Any) -> JudgedPoint | None:
        files = self._files.get(fold)
        if not files:
            return None
        lead = self._unjoined[self.leader.name].by_fold()[fold]
        order = last_training(lead)
        arrived_last = len(lead.values) - 1
        # A model that is saved at the end is that of the furthest step.
        if arrived_last in files and not files[arrived_last].is_between:
            files.setdefault(order[-1], files.pop(arrived_last))
        # An earlier training may have had another task, so its values do not compare.
        in_last_training = [index for index in sorted(files) if index >= min(order)]
        among = sorted(files)
        if in_last_training and len(order) > 1:
            among = in_last_training
        bests = [index for index in sorted(files) if says_best(files[index].path)]
        # No model of the last training may have beaten an earlier one.
        if set(bests).isdisjoint(among) and self._has_one_loop(lead.times[min(order)]):
            among = sorted([*among, *bests])
        values = list(lead.values)
        for index in among:
            value = files[index].value
            if value is None:
                unknown = JudgedPoint(Basis.FILE, [index], is_between=True)
                return self._by_word(fold, lead) or unknown
            values[index] = value
        best = self._best(lead._replace(values=values), among)
        path = files[best].path
        if files[best].is_between:
            return JudgedPoint(Basis.FILE, [best], {self.leader.name: values[best]}, path, True)
        if best != order[-1]:
            return JudgedPoint(Basis.FILE, [best], file=path)
        if any(event.time < lead.times[-1] for event in self._events):
            return JudgedPoint(Basis.FILE, file=path)
        # It saved only at the end, but perhaps a copy whose making was not seen.
        if any(says_best(event.path) and event.has_weights is None for event in self._events):
            return self._by_word(fold, lead)
        return None

    def _has_one_loop(self, start: float) -> bool:
        """Whether the training from `start` on saves a file that the one before it saved too."""
        saves = [event for event in self._events if event.use is Use.SAVED]
        earlier = {save.path for save in saves if save.time < start}
        return any(save.path in earlier for save in saves if save.time > start)

    def _by_word(self, fold: Any, lead: Points) -> JudgedPoint | None:
        """The best value that the script names, as in `Best val_loss: 0.25`."""
        if fold is not None:
            return None
        name, loss = self.leader.name, self.leader.loss
        value = self._evidence.last_of(f"best_{name}")
        best = self._best(lead, range(len(lead.values)))
        if value is None or not math.isclose(value, lead.values[best], rel_tol=0.5):
            return None  # or it is in another unit
        if loss(value) >= loss(lead.values[best]):
            return JudgedPoint(Basis.STATED, _where(lead, value) or [best])
        return JudgedPoint(Basis.STATED, [best], {name: value}, is_between=True)

    @cached_property
    def _events(self) -> Sequence[ModelEvent]:
        return self._evidence.models()

    @cached_property
    def _unjoined(self) -> Curves:
        """The curves with every attempt's points, since each may have left a model."""
        if self._evidence.every_attempt is None:
            return self._curves
        return self._evidence.every_attempt()

    @cached_property
    def _files(self) -> dict[Any, dict[int, Model]]:
        """For each fold, its models by their indices in it."""
        if not self._events:
            return {}
        lead = self._unjoined[self.leader.name]
        left = models_left(self._events, lead, self.leader.loss)
        return {
            fold: {own: left[index] for own, index in enumerate(indices) if index in left}
            for fold, indices in indices_by_fold(lead.folds).items()
        }

    def _best(self, lead: Points, among: Sequence[int]) -> int:
        """The first of equals, which is the one that a script keeps."""
        losses = {index: self.leader.loss(lead.values[index]) for index in among}
        best = min(among, key=losses.__getitem__)
        if not math.isfinite(losses[best]):
            return among[-1]
        return best

    def _lead_of(self, fold: Any) -> Points:
        if self.points[fold].basis is Basis.FILE:
            return self._unjoined[self.leader.name].by_fold()[fold]
        return self._lead[fold]

    def _value_in(self, fold: Any, name: str, own: Points) -> float:
        point = self.points.get(fold, JudgedPoint(Basis.LAST))
        if name in point.given:
            return point.given[name]
        if not point.indices:
            return last_value(own)
        lead = self._lead_of(fold)
        if point.is_between and any(lead.times[0] <= at <= lead.times[-1] for at in own.times[1:]):
            raise NotMeasured(
                f"the script keeps its best model from an epoch at which it did not report "
                f"{name!r}. Report that whenever a model is kept, or give --score best or "
                "--score last."
            )
        if name == self.leader.name:
            return mean([lead.values[index] for index in point.indices])
        if point.basis is Basis.FILE:
            own = self._unjoined[name].by_fold()[fold]
        values = (value_beside(lead, index, own) for index in point.indices)
        measured = [value for value in values if value is not None]
        if not measured:
            raise NotMeasured(
                f"{name!r} was not logged at {lead.describe(point.indices[-1])}, where the trial "
                f"is judged. Log it whenever {self.leader.name!r} is logged, or give --score last."
            )
        return mean(measured)


def _where(lead: Points, value: float) -> list[int]:
    """The first report of that value, perhaps in another precision."""
    if value in lead.values:
        return [lead.values.index(value)]
    for index, each in enumerate(lead.values):
        if math.isclose(each, value, rel_tol=1e-6):
            return [index]
    return []


def curve_score(sign: int, rule: str, values: Sequence[float], folds: Sequence[Any]) -> float:
    """What a curve scores by itself, in the order given, with nothing known of its models."""

    def score(fold: Any, indices: Sequence[int]) -> float:
        if rule == "best":
            finite = (values[index] for index in indices if math.isfinite(values[index]))
            return min(finite, key=lambda value: sign * value, default=values[indices[-1]])
        return mean([values[index] for index in indices[-window_of(rule) :]])

    return over_folds(indices_by_fold(folds or [None] * len(values)), score)
