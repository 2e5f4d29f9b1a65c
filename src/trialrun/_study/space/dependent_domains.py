"""Ranges and choices that depend on other flags. The space holds the union of those declared."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from trialrun._search.domains import Choice, Domain, Range
from trialrun._values.conversion import identity, is_number

_MOST_LISTED = 1_000


class DependentDomains:
    """Which part of a flag's union applies after given values of the flags that come before it."""

    def __init__(self) -> None:
        self._rules: dict[tuple[str, ...], dict[Hashable, Domain]] = {}

    def add(self, before: Mapping[str, Any], name: str, domain: Domain) -> bool:
        """Returns whether that is new."""
        rules = self._rules.setdefault((*before, name), {})
        key = identity(list(before.values()))
        is_new = rules.get(key) != domain
        rules[key] = domain
        return is_new

    def allows(self, point: Mapping[str, Any]) -> bool:
        for (*before, name), rules in self._rules.items():
            if name in point and all(each in point for each in before):
                domain = rules.get(identity([point[each] for each in before]))
                if domain is not None and point[name] not in domain:
                    return False
        return True


def union(old: Domain, new: Domain) -> Domain:
    """It may hold further values. A continuous range and words have no union, so `new` wins."""
    if old == new:
        return old
    ranges = [each for each in (old, new) if isinstance(each, Range)]
    are_stepless = len(ranges) == 2 and all(each.step is None for each in ranges)
    if old.size + new.size <= _MOST_LISTED and not are_stepless:
        return Choice((*old, *new))
    ends = [*bounds_or_choices(old), *bounds_or_choices(new)]
    if not ranges:
        return Choice(tuple(ends))
    if not all(is_number(each) and math.isfinite(each) for each in ends):
        return new
    low, high = min(ends), max(ends)
    integer = all(each.integer for each in ranges) and all(each == int(each) for each in ends)
    sampling = ranges[0].sampling if low > 0 else "linear"
    return Range(low, high, None, sampling, integer)


def bounds_or_choices(domain: Domain) -> list[Any]:
    if isinstance(domain, Range):
        return [domain.low, domain.high]
    return list(domain)
