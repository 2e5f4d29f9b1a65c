"""Keeping a fault in an integration's recording from ending the training."""

from collections.abc import Callable
from functools import partial
from typing import Any

from trialrun._capture.patches import Patches
from trialrun._errors import TrialrunError, Warner
from trialrun._run import active

_warn = Warner()
_NOTHING = object()
_TRACKERS = ("accelerate", "mlflow", "wandb")


class GuardedPatcher:
    """If a wrapper raises, it warns once, and the call gives what the library's function gives."""

    def __init__(self, patches: Patches, library: str) -> None:
        self._patches, self._library = patches, library.partition(".")[0]

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        self._patches.wrap(owner, name, partial(_call, self._library, name, around))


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


def _call(library: str, name: str, around: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    observed = _Observed(original)
    try:
        return around(observed, *args, **kwargs)
    except Exception as error:
        if observed.has_raised or isinstance(error, TrialrunError):
            raise
        _note_fault(library, name, error)
    return original(*args, **kwargs) if observed.result is _NOTHING else observed.result


def _note_fault(library: str, name: str, error: Exception) -> None:
    what, run = f"{library}'s `{name}`", active.current()
    if run is None or library.startswith("matplotlib"):
        _warn.fault(what, error)
    else:
        run.log.note_cut(what, error, "tracker" if library in _TRACKERS else "framework")
