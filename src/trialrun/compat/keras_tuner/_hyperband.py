"""Hyperband as KerasTuner runs it: each round is a new trial, which goes on from its parent."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

from trialrun.compat.keras_tuner._trial import Trial


class Plan(NamedTuple):
    """A trial's place in the schedule, as KerasTuner's hyperparameters, and its parent."""

    values: dict[str, Any]
    parent: Trial | None


class Schedule(NamedTuple):
    max_epochs: int
    factor: float
    iterations: int | None

    @property
    def total(self) -> int | None:
        """The number of trials, if none fails."""
        if not self.iterations:
            return None
        return sum(
            self._size(bracket, round)
            for bracket in self._brackets()
            for round in range(bracket + 1)
        )

    def next(self, earlier: Sequence[Trial], loss: Callable[[Any], float]) -> Plan | None:
        """What follows the `earlier` trials, which ran in order."""
        trials = iter(earlier)
        for bracket in self._brackets():
            parents: Sequence[Trial | None] = [None] * self._size(bracket, 0)
            for round in range(bracket + 1):
                done = list(islice(trials, len(parents)))
                if len(done) < len(parents):
                    return self._plan(bracket, round, parents[len(done)])
                completed = [trial for trial in done if trial.status == "COMPLETED"]
                dropped = self._size(bracket, round) - self._size(bracket, round + 1)
                completed.sort(key=lambda trial: loss(trial.score))
                parents = completed[: max(len(completed) - dropped, 0)]
        return None

    def _brackets(self) -> Iterator[int]:
        brackets = next(n for n in count(1) if self.max_epochs / self.factor**n < 1)
        iteration = 0
        while not self.iterations or iteration < self.iterations:
            yield from reversed(range(brackets))
            iteration += 1

    def _size(self, bracket: int, round: int) -> int:
        last = math.ceil(1 + math.log(self.max_epochs, self.factor)) / (bracket + 1)
        return math.ceil(last * self.factor ** (bracket - round))

    def _epochs(self, bracket: int, round: int) -> int:
        return math.ceil(self.max_epochs / self.factor ** (bracket - round))

    def _plan(self, bracket: int, round: int, parent: Trial | None) -> Plan:
        values: dict[str, Any] = {
            "tuner/epochs": self._epochs(bracket, round),
            "tuner/initial_epoch": 0,
            "tuner/bracket": bracket,
            "tuner/round": round,
        }
        if round:
            values["tuner/initial_epoch"] = self._epochs(bracket, round - 1)
        if parent is not None:
            values["tuner/trial_id"] = parent.trial_id
        return Plan(values, parent)
