"""Telling the choices of a secret flag apart, in a study's files, without storing them.

A search works on real values. Where one would be masked, its fingerprint is stored instead, and a
command that knows the choices turns that back into the value.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from trialrun._flags.flag import Flag, canonical
from trialrun._search.domains import Choice, Domain
from trialrun._search.search import Point
from trialrun._store.masking.secrets import MASK, Secrets
from trialrun._values.conversion import identity


def is_masked(value: Any) -> bool:
    return isinstance(value, str | list | dict) and MASK in repr(value)


def conceal(point: Mapping[str, Any], secrets: Secrets) -> Point:
    return {
        name: _fingerprint(name, repr(value)) if _is_secret(name, value, secrets) else value
        for name, value in point.items()
    }


def conceal_domain(name: str, domain: Domain, secrets: Secrets) -> Domain:
    if isinstance(domain, Choice):
        return Choice(tuple(conceal({name: value}, secrets)[name] for value in domain))
    return domain


def conceal_flag(flag: Flag, secrets: Secrets) -> Flag:
    name = canonical(flag.name)
    default, *choices = (conceal({name: v}, secrets)[name] for v in (flag.default, *flag.choices))
    domain = flag.domain and conceal_domain(name, flag.domain, secrets)
    help = secrets.hide(flag.help)
    return flag._replace(default=default, choices=tuple(choices), domain=domain, help=help)


def reveal(point: Mapping[str, Any], space: Mapping[str, Domain]) -> Point:
    """Replace fingerprints with the choices that they match. Unmatched ones are kept."""
    revealed = dict(point)
    for name, stored in point.items():
        if is_masked(stored) and isinstance(domain := space.get(name), Choice):
            matches = (each for each in domain if _fingerprint(name, repr(each)) == stored)
            revealed[name] = next(matches, stored)
    return revealed


def _is_secret(name: str, value: Any, secrets: Secrets) -> bool:
    if not isinstance(value, str | list | dict):
        return False
    return identity(secrets.hide_fields(value, name)) != identity(value)


@lru_cache(maxsize=4096)
def _fingerprint(name: str, value: str) -> str:
    """Slow to compute and only 32 bits long, so that it is of little use for guessing."""
    from hashlib import pbkdf2_hmac

    return MASK + pbkdf2_hmac("sha256", value.encode(), ascii(name).encode(), 100_000, 4).hex()
