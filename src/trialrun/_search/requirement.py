"""A rule on a trial's results, and how far a trial is from its edge."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from trialrun._errors import UsageError
from trialrun._values.conversion import is_number
from trialrun._values.expression import Compiled, Logic, Name, compare, compile_expression

_ON_THE_EDGE = 1e-300  # the excess of a strict comparison whose sides are equal


class _Excesses(tuple[float, ...]):
    """For each clause, by how much it is broken: 0 or less if it holds, NaN if that is unknown."""

    def __bool__(self) -> bool:
        return is_met(self)


class Requirement:
    def __init__(self, rules: Sequence[str]) -> None:
        self.rules = rules
        self.names: set[Name] = set()
        logic = Logic(_compare, _both, _either, _negate)
        self._compiled = [compile_expression(r, self._lookup, "requirement", logic) for r in rules]

    @property
    def metrics(self) -> list[str]:
        """The names in it that may be metrics."""
        return sorted({metric_of(name) for name in self.names})

    def judge(self, value_of: Callable[[Name], Any]) -> tuple[list[float], list[str]]:
        """Each clause's excess, and the rules that are not known to hold."""
        results = [_as_excesses(rule(value_of)) for rule in self._compiled]
        unmet = [rule for rule, result in zip(self.rules, results, strict=True) if not result]
        return [excess for result in results for excess in result], unmet

    def readings(self, value_of: Callable[[Name], Any]) -> dict[str, Any]:
        """The value of each name in it, to be stored."""
        return {_label(name): value_of(name) for name in sorted(self.names)}

    def judge_readings(self, readings: Mapping[str, Any]) -> tuple[list[float], list[str]]:
        return self.judge(lambda name: readings.get(_label(name), math.nan))

    def worst_of(self, several: Iterable[Mapping[str, Any]]) -> list[float]:
        """Each clause's greatest excess over several sets of readings."""
        rows = (self.judge_readings(readings)[0] for readings in several)
        return [_worst(_Excesses(column)) for column in zip(*rows, strict=False)]

    def _lookup(self, name: Name) -> Compiled:
        self.names.add(name)
        return lambda value_of: value_of(name)


def read_rules(given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    rules = (given,)
    if isinstance(given, list | tuple):
        rules = tuple(given)
    for rule in rules:
        if not isinstance(rule, str):
            raise UsageError(f"a requirement is text such as 'latency <= 9', got {rule!r:.60}.")
        checked = Requirement([rule])
        if not checked.names or not isinstance(checked._compiled[0](lambda _: 1), _Excesses):
            raise UsageError(
                f"a requirement compares a result, got {rule!r}. Write it like 'latency <= 9'."
            )
    return rules


def metric_of(name: Name) -> str:
    if name.quoted:
        return name.text
    return name.text.removeprefix("metrics.")


def _label(name: Name) -> str:
    text = ".".join(filter(None, (name.scope, name.text)))
    if name.statistic:
        return f"{name.statistic}({text})"
    return text


def is_met(excesses: Iterable[float]) -> bool:
    return all(excess <= 0 for excess in excesses)


def distances(rows: Sequence[Sequence[float]]) -> list[float]:
    """How far each row of excesses is from meeting them, with each clause on its usual scale."""
    sizes: dict[int, list[float]] = {}
    for row in rows:
        for at, excess in enumerate(row):
            clause_sizes = sizes.setdefault(at, [])
            if 0 < abs(excess) < math.inf:
                clause_sizes.append(abs(excess))
    scales = {at: median(each or [1.0]) for at, each in sizes.items()}

    def scaled(at: int, excess: float) -> float:
        if math.isnan(excess):
            return math.inf
        return max(excess, 0) / scales[at]

    return [sum(scaled(at, excess) for at, excess in enumerate(row)) for row in rows]


def _as_excesses(value: Any) -> _Excesses:
    if isinstance(value, _Excesses):
        return value
    if value != value:  # NaN
        return _Excesses([math.nan])
    if value:
        return _Excesses([-1.0])
    return _Excesses([1.0])


def _compare(sign: str, left: Any, right: Any) -> _Excesses:
    if left != left or right != right:
        return _Excesses([math.nan])
    if sign[0] in "<>" and isinstance(left, str) != isinstance(right, str):
        text = left if isinstance(left, str) else right
        raise UsageError(f"a requirement's {sign} compares numbers, got the text {text!r:.60}.")
    holds = compare(sign, left, right)
    if sign[0] not in "<>" or not (is_number(left) and is_number(right)):
        return _as_excesses(holds)
    gap = 0.0
    if left != right:  # equal infinities have no difference
        gap = float(abs(left - right))
    if holds:
        return _Excesses([-gap])
    return _Excesses([gap or _ON_THE_EDGE])


def _both(parts: Iterable[Any]) -> _Excesses:
    return _Excesses(excess for part in parts for excess in _as_excesses(part))


def _worst(value: Any) -> float:
    excesses = _as_excesses(value)
    known = [excess for excess in excesses if excess == excess]
    worst = max(known, default=math.nan)
    if worst > 0 or len(known) == len(excesses):
        return worst
    return math.nan


def _either(parts: Iterable[Any]) -> _Excesses:
    return _negate(_both(map(_negate, parts)))


def _negate(value: Any) -> _Excesses:
    worst = _worst(value)
    if worst == _ON_THE_EDGE:
        return _Excesses([0.0])
    if worst == 0:
        return _Excesses([_ON_THE_EDGE])
    return _Excesses([-worst])
