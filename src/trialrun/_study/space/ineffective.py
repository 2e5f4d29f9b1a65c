"""Settling by trials whether a flag has any effect, where the script may have replaced it.

Trials that differ in that flag alone, and have the very same curves, show that it has none.
"""

from __future__ import annotations

from collections.abc import Hashable
from random import Random
from typing import TYPE_CHECKING, Any

from trialrun._errors import FlagError
from trialrun._lifecycle import State
from trialrun._search.domains import Domain
from trialrun._search.search import Point
from trialrun._study.space.overridden import FEW_VALUES
from trialrun._values.conversion import identity

if TYPE_CHECKING:
    from trialrun._study.coordinator import Coordinator
    from trialrun._study.scores.results import TrialResult
    from trialrun._study.trials.trial_entry import TrialEntry

_MOST_CHECKS = 12  # trials for one flag that the sampler did not choose

_Setting = frozenset[tuple[str, Hashable]]  # the other flags' values


class _FlagComparisons:
    def __init__(self, where: str) -> None:
        self.where = where
        self.results: dict[_Setting, dict[Hashable, int]] = {}  # by the flag's value
        self.matters = False
        self.checks = 0
        #: The check under way: its value of the flag, and the curve of the trial that it repeats.
        self.awaited: tuple[Hashable, list[float]] | None = None


class IneffectiveFlags:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._suspects: dict[str, _FlagComparisons] = {}

    def suspect(self, name: str, where: str) -> None:
        self._suspects.setdefault(name, _FlagComparisons(where))

    def compare(self, entry: TrialEntry, result: TrialResult) -> None:
        """A trial has ended. It may end the search, or queue a trial to compare it with."""
        for name, evidence in self._suspects.items():
            if evidence.awaited and evidence.awaited[0] == identity(entry.point.get(name)):
                _, earlier = evidence.awaited
                evidence.awaited = None
                is_cut_short = entry.state in (State.PRUNED, State.STOPPED)
                if is_cut_short and repr(result.values) != repr(earlier[: len(result.values)]):
                    evidence.matters = True  # the beginning of its curve shows enough
        if entry.state is not State.COMPLETED or entry.trial is None or not result.values:
            return
        space = self._coordinator.space.domains
        curves = hash(repr([each.values for each in (result, *result.others.values())]))
        for name, evidence in self._suspects.items():
            if evidence.matters or name not in entry.point or name not in space:
                continue
            others = frozenset((n, identity(v)) for n, v in entry.point.items() if n != name)
            alike = evidence.results.setdefault(others, {})
            alike[identity(entry.point[name])] = curves
            evidence.matters = len(set(alike.values())) > 1
            if not evidence.matters:
                self._judge(name, evidence, entry.point, result.values)

    def _judge(
        self, name: str, evidence: _FlagComparisons, point: Point, curve: list[float]
    ) -> None:
        """Some values may lie on a plateau, and some other flag may decide whether it is used."""
        space = self._coordinator.space.domains
        ties = {others: alike for others, alike in evidence.results.items() if len(alike) > 1}
        tied = {value for alike in ties.values() for value in alike}
        untried = [each for each in _telling_values(space[name]) if identity(each) not in tied]
        few = (n for n, domain in space.items() if n != name and domain.size <= FEW_VALUES)
        uncovered = {(n, identity(x)) for n in few for x in space[n]}.difference(*ties)
        if ties and not untried and not uncovered:
            remedy = f"The script sets it too ({evidence.where}). Remove that setting"
            if not evidence.where:
                remedy = "No statement uses its value. Pass it to the training"
            error = FlagError(
                f"trials that differ only in flag {name!r} have identical results, for each of "
                f"{len(tied)} values, so searching it makes no difference. {remedy}, or leave "
                f"{name} out of the search."
            )
            self._coordinator.abort(error)
        elif untried or any((n, identity(value)) in uncovered for n, value in point.items()):
            wanted = untried if ties else []
            self._queue_check(name, evidence, point, wanted, curve)

    def _queue_check(
        self,
        name: str,
        evidence: _FlagComparisons,
        point: Point,
        wanted: list[Any],
        curve: list[float],
    ) -> None:
        """Queue a twin of `point` that differs in this flag alone. A grid has those anyway."""
        coordinator = self._coordinator
        if coordinator.config.exhaustive or evidence.checks >= _MOST_CHECKS:
            return
        if not wanted and (len(point) == 1 or evidence.awaited):
            return
        rng = Random(evidence.checks)
        domain = coordinator.space.domains[name]
        values = [*wanted, *(domain.from_unit(rng.random()) for _ in range(20))]
        twins = ({**point, name: value} for value in values)
        twin = next((each for each in twins if coordinator.search.allows(each)), None)
        if twin is not None and not coordinator.queue.checks:
            evidence.checks += 1
            evidence.awaited = identity(twin[name]), curve
            coordinator.queue.checks.append(twin)


def _telling_values(domain: Domain) -> list[Any]:
    if domain.size <= FEW_VALUES:
        return list(domain)
    return [domain.from_unit(0), domain.from_unit(1)]
