"""trialrun's exceptions, and the hints that their messages share."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any


class TrialrunError(Exception):
    """Something that trialrun could not do. The message says why, and needs no traceback."""


class UsageError(TrialrunError, ValueError):
    """Bad input. The message gives the rule, the value and the remedy."""


class FlagError(UsageError):
    """A flag's value or declaration is invalid. Every trial would fail, so a search ends."""


class Exhausted(TrialrunError):
    """`Study.ask` has no further trial to give. The message says why."""


class Pruned(BaseException):
    """The trial was pruned. It is not an `Exception`, so `except Exception` does not catch it."""


class Rejected(BaseException):
    """A trial's flags turned out to be forbidden or a repeat. It is dropped before it trains."""


def needed(module: str, extra: str) -> Any:
    """Import an optional library, or raise a `UsageError` that names the `extra` to install."""
    try:
        return import_module(module)
    except ImportError:
        library = module.partition(".")[0]
        raise UsageError(f"this needs {library}: pip install 'trialrun[{extra}]'") from None


def nearest(name: str, known: Iterable[str]) -> str | None:
    import difflib

    folded = {each.lower().replace("-", "_"): each for each in known}
    name = name.lower().replace("-", "_")
    close = difflib.get_close_matches(name, folded, n=1, cutoff=0.8)
    last = name.rpartition(".")[2]  # `lr` is nearer to `model.optimizer.lr` than to `l2`
    namesakes = [each for each in folded if each.rpartition(".")[2] == last]
    close = close or difflib.get_close_matches(name, namesakes or folded, 1, 0.5 * (not namesakes))
    return folded[close[0]] if close else None


def suggest(name: str, known: Iterable[str], what: str, heading: str = "") -> str:
    """The sentences that follow "there is no such name": the nearest one, and the others."""
    names = sorted(known)
    if not names:
        return f"There are no {what}."
    close, heading = nearest(name, names), heading or f"Known {what}"
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return (f"Did you mean {close!r}? " if close else "") + f"{heading}: {listed}."
