"""Stopping a search over a flag that the script overrides."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from trialrun._errors import FlagError
from trialrun._flags.flag import canonical
from trialrun._log import logger
from trialrun._run.protocol import Effect, FlagChange
from trialrun._search.domains import Domain
from trialrun._study.space.dependent_domains import bounds_or_choices
from trialrun._values.conversion import format_value, identity, is_number

# How many given values must all have ended as one value.
_EVIDENCE: dict[Effect, float] = {
    Effect.NONE: 1,
    Effect.UNKNOWN: 2,
    Effect.IN_FORMULA: 5,
    Effect.USED: 3,
}
FEW_VALUES = 10


class OverriddenFlags:
    def __init__(self) -> None:
        # By flag and place in the script: what each given value was turned into.
        self._ends: dict[tuple[str, str], dict[Hashable, Hashable]] = {}
        self._beside: dict[tuple[str, str], set[Hashable]] = {}  # the other flags' values then
        self._unchanged: dict[str, set[Hashable]] = {}  # values that trials trained with

    def note_unchanged(self, name: str, value: Any) -> None:
        values = self._unchanged.setdefault(name, set())
        if len(values) < 2:
            values.add(identity(value))

    def judge(
        self, change: FlagChange, space: Mapping[str, Domain], point: Mapping[str, Any]
    ) -> None:
        """Raises `FlagError` once the flag is known to make no difference."""
        name, effect = canonical(change.name), change.effect
        if effect is Effect.UNREAD and space[name].size > 1:
            raise FlagError(
                f"the script declares flag {name!r} and never reads it, so searching it makes no "
                f"difference. Pass it to the training, or leave {name} out of the search."
            )
        if effect is Effect.UNREAD:
            return
        ends = self._ends.setdefault((name, change.where), {})
        ends[identity(change.given)] = identity(change.value)
        ends |= {value: value for value in self._unchanged.get(name, ())}
        if len(set(ends.values())) > 1:
            return
        needed = _EVIDENCE[effect]
        is_covered = True  # whether each value of the other flags with few values has been seen
        if effect is Effect.IN_FORMULA and _may_be_capped(space[name], ends, change.value):
            needed = math.inf
        elif change.depends and len(space) > 1:  # it must hold whatever the others are
            seen = self._beside.setdefault((name, change.where), set())
            seen |= {(other, identity(value)) for other, value in point.items()}
            others = {other: domain for other, domain in space.items() if other != name}
            few = [other for other, domain in others.items() if domain.size <= FEW_VALUES]
            is_covered = all((other, identity(x)) in seen for other in few for x in space[other])
            if len(few) == len(others):
                needed = max(needed, 2)
            else:
                needed = max(needed, _EVIDENCE[Effect.IN_FORMULA])
        if len(ends) < min(needed, space[name].size) or not is_covered:
            if effect in (Effect.NONE, Effect.UNKNOWN):
                logger.warning(
                    f"{change.describe()}. The search stops if it always does.",
                    topic=name,
                    scope=self,
                )
            return
        fact = change.describe()
        if len(ends) > 1:
            where = f" ({change.where})" if change.where else ""
            value = format_value(change.value)[:60]
            fact = (
                f"the script sets flag {name!r} to {value}{where}, for each of {len(ends)} values"
            )
        if effect is Effect.USED:
            logger.warning(
                f"{fact}. Check that it trains with the given value first.", topic=name, scope=self
            )
            return
        raise FlagError(
            f"{fact}, so searching it makes no difference. Remove that setting of {name} (in a "
            "copy, if it is in a configuration file), and the search will set it."
        )


def _may_be_capped(domain: Domain, given: Iterable[Any], end: Any) -> bool:
    """As by `min(batch, 64)`: the values so far lie on one side, and the search has others."""
    given = list(given)
    values = bounds_or_choices(domain)
    if not all(map(is_number, (end, *given, *values))):
        return False
    return bool(min(values) < end <= min(given) or max(given) <= end < max(values))
