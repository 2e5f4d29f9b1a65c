"""Keeping a fault in an integration's recording from ending the training."""

from collections.abc import Callable
from functools import partial
from typing import Any

from trialrun._capture.patches import Patches
from trialrun._errors import TrialrunError
from trialrun._log import logger
from trialrun._run import active

_NOTHING = object()


class GuardedPatcher:
    """If a wrapper raises, it warns once, and the call gives what the library's function gives."""

    def __init__(self, patches: Patches, library: str, kind: str = "framework") -> None:
        self._patches, self._library, self._kind = patches, library.partition(".")[0], kind

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        what = f"{self._library}'s `{name}`"
        self._patches.wrap(owner, name, partial(_call, what, self._kind, around))


class _Observed:
    """Stands for the library's function in one call. `functools.wraps` is too slow for a step."""

    __slots__ = ("__wrapped__", "has_raised", "result")

    def __init__(self, original: Any) -> None:
        self.__wrapped__, self.has_raised, self.result = original, False, _NOTHING

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.has_raised = True
        self.result = self.__wrapped__(*args, **kwargs)
        self.has_raised = False
        return self.result

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


def _call(what: str, kind: str, around: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    observed = _Observed(original)
    try:
        return around(observed, *args, **kwargs)
    except Exception as error:
        if observed.has_raised or isinstance(error, TrialrunError):
            raise
        _note_fault(what, kind, error)
    if observed.result is _NOTHING:
        return original(*args, **kwargs)
    return observed.result


def _note_fault(what: str, kind: str, error: Exception) -> None:
    run = active.current()
    if run is None or kind == "figures":
        logger.fault(what, error)
    else:
        run.log.note_cut(what, error, kind)
