"""Choosing the next point: the sampler's proposal if it is allowed, else any allowed point."""

import math
from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import Any

from trialrun._errors import UsageError
from trialrun._search.domains import Domain
from trialrun._search.search import Point, Search
from trialrun._values.conversion import to_jsonable
from trialrun.samplers import Sampler

_REFUSALS = 3
_DRAWS = 20_000
_ENUMERABLE = 200_000


def propose(sampler: Sampler, search: Search, number: int, salt: int) -> Point | None:
    """The next point, or `None` if none is left. Seeded by trial number, not by the worker."""
    from numpy.random import default_rng

    rng = default_rng([search.seed, number, salt])
    for _ in range(_REFUSALS):
        proposed = sampler.propose(search, rng)
        if proposed is None:
            return None
        point = {}
        for name, domain in search.space.items():
            if name in proposed:
                point[name] = _checked(sampler, name, to_jsonable(proposed[name]), domain)
            else:
                point[name] = domain.from_unit(rng.random())
        if search.allows(point):
            return point
    return any_allowed(search, Random(rng.random()))


def any_allowed(search: Search, rng: Random) -> Point | None:
    can_enumerate = search.size <= _ENUMERABLE
    draws = 50 if can_enumerate else _DRAWS
    for _ in range(draws):
        point = {name: domain.from_unit(rng.random()) for name, domain in search.space.items()}
        if search.allows(point):
            return point
    if not can_enumerate:
        return None
    left = list(islice(search.untried(iter), 100))
    if not left:
        return None
    return rng.choice(left)


def values_to_try(domain: Domain, rng: Random, in_order: bool) -> Iterator[Any]:
    """Yield values to try for a flag that is first declared during a trial."""
    if not in_order:
        yield from (domain.from_unit(rng.random()) for _ in range(200))
    if domain.size < math.inf:
        yield from islice(domain, _ENUMERABLE)


def _checked(sampler: Sampler, name: str, value: Any, domain: Domain) -> Any:
    if value not in domain:
        raise UsageError(
            f"{type(sampler).__name__} proposed {name}={value!r}, which is outside {domain}. "
            "A sampler keeps to `search.space`."
        )
    return value
