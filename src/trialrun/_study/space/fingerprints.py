"""Telling the choices of a secret flag apart, in a study's files, without storing them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from trialrun._search.domains import Choice, Domain
from trialrun._search.search import Point
from trialrun._store.masking.secrets import MASK


def is_masked(value: Any) -> bool:
    """Whether a stored value is, or holds, a mask or a fingerprint."""
    return isinstance(value, str | list | dict) and MASK in repr(value)


@lru_cache(maxsize=4096)
def fingerprint(name: str, value: str) -> str:
    """Slow to compute and only 32 bits long, so that it is of little use for guessing."""
    from hashlib import pbkdf2_hmac

    return MASK + pbkdf2_hmac("sha256", value.encode(), ascii(name).encode(), 100_000, 4).hex()


def reveal(point: Mapping[str, Any], space: Mapping[str, Domain]) -> Point:
    """Replace fingerprints with the choices that they match. Unmatched ones are kept."""
    revealed = dict(point)
    for name, stored in point.items():
        domain = space.get(name)
        if is_masked(stored) and isinstance(domain, Choice):
            matches = (each for each in domain if fingerprint(name, repr(each)) == stored)
            revealed[name] = next(matches, stored)
    return revealed
