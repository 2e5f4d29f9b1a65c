"""trialrun's exceptions, and its messages and warnings on stderr."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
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


class WarningText(str):
    """Marks a warning, so that an in-process run leaves it out of its recorded console."""


def say(message: str, kind: type[str] = str) -> None:
    with suppress(OSError, ValueError, AttributeError):  # stderr may be closed, or `None`
        sys.stderr.write(kind(f"trialrun: {message}\n"))
        sys.stderr.flush()


def warn(message: str) -> None:
    say(f"warning: {message}", WarningText)


class Warner:
    """Warns once for each topic. Not `warnings.warn`, which a filter can turn into an error."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._say(topic, message)

    def silence(self, topic: str) -> None:
        self._said.add(topic)

    def _say(self, topic: str, message: str) -> None:
        warn(message)

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        """Turn an exception while recording `what` into a warning, so that training continues."""
        try:
            yield
        except Exception as error:
            self.fault(what, error)

    def fault(self, what: str, error: Exception) -> None:
        if isinstance(error, OSError) and error.errno:  # a full disk fails everything: say it once
            self(
                f"errno {error.errno}",
                f"cannot write to the record ({error.strerror}). Training goes on, but {what} "
                "and whatever follows are not being recorded until writing works again.",
            )
        else:
            self(what, f"could not record {what} ({type(error).__name__}: {error}).")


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
