"""Telling a line that repeats a reading, as `loss 0.2 is the best so far` does, from a new one."""

from typing import NamedTuple

from trialrun._capture.printed.words import NUMBER, regex

_LOOKS_BACK = r"(?i)\b(?:so far|still|remains?|(?:is|was) the|previous(?:ly)?)\b"


class Context(NamedTuple):
    """Where a line stands."""

    text: str
    lead: str
    section: str  # the data split that the last heading named
    position: tuple[float, ...] | None  # the epoch, step and batch that apply to it
    is_placed: bool  # it gives a position itself


class _Seen(NamedTuple):
    """A series, as of its last reading."""

    last: float
    least: float
    greatest: float
    context: Context


class Repeats:
    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}

    def note(self, values: dict[str, float], context: Context) -> None:
        for name, value in values.items():
            seen = self._seen.get(name)
            if seen is None:
                self._seen[name] = _Seen(value, value, value, context)
            else:
                least, greatest = min(seen.least, value), max(seen.greatest, value)
                self._seen[name] = _Seen(value, least, greatest, context)

    def forget(self) -> None:
        self._seen.clear()

    def is_repeat(self, name: str, value: float, context: Context) -> bool:
        """Whether other words give a value that the name has had, at no later position."""
        seen = self._seen.get(name)
        if seen is None or context.section != seen.context.section:
            return False
        if (context.position or ()) > (seen.context.position or ()):
            return False
        if _is_rounded(value, seen.last):
            return _wording(context) != _wording(seen.context)
        is_extreme = _is_rounded(value, seen.least) or _is_rounded(value, seen.greatest)
        if not (is_extreme and regex(_LOOKS_BACK).search(context.text)):
            return False
        return _wording(context) != _wording(seen.context)


def _is_rounded(one: float, other: float) -> bool:
    """Whether they are equal, or one is the other with fewer decimals, but at least two."""
    if one == other:
        return True
    if not abs(one - other) <= 0.005:
        return False
    pairs = ((one, other), (other, one))
    return any(a and round(b, digits) == a for a, b in pairs for digits in range(2, 9))


def _wording(context: Context) -> str:
    return regex(rf"{NUMBER}|\W").sub("", context.text)
