"""Keeping a fault in an integration's recording from ending the training."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from trialrun._capture.patches import Patches
from trialrun._errors import TrialrunError, Warner

_warn = Warner()


class GuardedPatcher:
    """If a wrapper raises, it warns once, and the call gives what the library's function gives."""

    def __init__(self, patches: Patches, library: str) -> None:
        self._patches, self._library = patches, library.partition(".")[0]

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        self._patches.wrap(owner, name, partial(_call, f"{self._library}'s `{name}`", around))


def _call(what: str, around: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    results: list[Any] = []
    has_raised = False

    @wraps(original, updated=())
    def observed(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_raised
        has_raised = True
        results.append(original(*args, **kwargs))
        has_raised = False
        return results[-1]

    try:
        return around(observed, *args, **kwargs)
    except Exception as error:
        if has_raised or isinstance(error, TrialrunError):
            raise
        _warn.fault(what, error)
    return results[-1] if results else original(*args, **kwargs)
