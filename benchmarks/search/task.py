"""A tuning task, and a meter that charges a tuner for each step that it trains."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from trialrun.samplers import Choice, Range

Flags = dict[str, Any]


def log(low: float, high: float) -> Range:
    """A log range, of whole numbers if both bounds are written so."""
    return Range(low, high, sampling="log", integer=type(low) is type(high) is int)


@dataclass(frozen=True)
class Task:
    space: dict[str, Range | Choice]
    curve: Callable[[Flags], Iterable[float]]  # a score to maximise, for each step
    steps: int  # of a full training, unless the task has the flag `epochs`
    trainings: int = 20  # the budget
    # For a conditional flag: its parent, and the parent's values under which it is used.
    needs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    kin: Task | None = None  # the same model on other data
    cost: Callable[[Flags], float] | None = None  # of a step, if not 1; about 1 on average

    def flags(self, ask: Callable[[str, Any], Any]) -> Flags:
        """Ask a tuner for each flag in turn, as training code would."""
        flags: Flags = {}
        for name, domain in self.space.items():
            parent, *values = self.needs.get(name, (None,))
            if parent is None or flags[parent] in values:
                flags[name] = ask(name, domain)
        return flags

    def turned(self) -> Task:
        """A task that misleads about this one: each range is rotated by half its length."""

        def turn(domain: Range | Choice, value: Any) -> Any:
            if isinstance(domain, Choice):  # other flags may depend on it
                return value
            return domain.from_unit((domain.to_unit(value) + 0.5) % 1)

        def curve(flags: Flags) -> Iterable[float]:
            turned = {n: turn(self.space[n], v) for n, v in flags.items() if n != "epochs"}
            return self.curve(flags | turned)

        return replace(self, curve=curve)

    def length(self, flags: Flags) -> int:
        return int(flags.get("epochs", self.steps))


class Spent(BaseException):
    """The budget is used up. No `Exception`, or a tuner would take it for a failed trial."""


class Meter:
    """Only a training that reaches its last step has a result."""

    def __init__(self, task: Task) -> None:
        self.task, self.spent = task, 0.0
        self._results: list[tuple[float, float]] = []

    def train(self, flags: Flags) -> Iterator[tuple[int, float]]:
        cost = self.task.cost(flags) if self.task.cost else 1
        for step, score in enumerate(self.task.curve(flags), 1):
            if self.spent + cost > self.task.trainings * self.task.steps:
                raise Spent
            self.spent += cost
            if step == self.task.length(flags) and math.isfinite(score):
                self._results.append((self.spent, float(score)))
            yield step, float(score)

    def bests(self) -> list[float]:
        """The best result after each full training's worth of steps."""
        marks = (self.task.steps * (count + 1) for count in range(self.task.trainings))
        return [
            max((score for at, score in self._results if at <= mark), default=math.nan)
            for mark in marks
        ]
