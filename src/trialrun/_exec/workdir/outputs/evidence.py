"""Whether the trials that wrote the same bytes show that another trial would write them too."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from trialrun._flags.flag import canonical
from trialrun._values.conversion import is_number

Point = Mapping[str, Any]  # the flags that tell a trial from the others

_UNSET = object()  # a flag that a trial does not have


def covers(witnesses: list[Point], point: Point, flows: Collection[str] = ()) -> bool:
    """Whether the `witnesses` vouch for the value of each flag at `point`.

    They vouch for a value that one of them had. They vouch for another number if the flag took two
    numbers among them, one of them of the same sign, since zero and -1 often switch something off.
    Of the flags that `flows` into the file, one witness must have had all the same values.
    """
    if len(witnesses) < 2:
        return False
    inputs = [name for name in point if canonical(name) in flows]
    if not any(all(_is_among(point[n], [each.get(n)]) for n in inputs) for each in witnesses):
        return False
    for name in {name for each in (*witnesses, point) for name in each}:
        value = point.get(name, _UNSET)
        seen = [each.get(name, _UNSET) for each in witnesses]
        if not (_is_among(value, seen) or _is_like(value, seen)):
            return False
    return True


def needs_check(witnesses: list[Point], point: Point, at_ends: Iterable[str]) -> bool:
    """Whether a flag is at an end of its range that no witness had. A threshold shows there."""
    for name in at_ends:
        if not _is_among(point.get(name), [each.get(name) for each in witnesses]):
            return True
    return False


def _is_among(value: Any, seen: list[Any]) -> bool:
    return repr(value) in map(repr, seen)  # `==` would take True for 1


def _is_like(value: Any, seen: list[Any]) -> bool:
    numbers = set(filter(is_number, seen))
    return is_number(value) and len(numbers) > 1 and _sign(value) in map(_sign, numbers)


def _sign(number: float) -> int:
    return (number > 0) - (number < 0)
