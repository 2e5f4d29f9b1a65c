"""Keeping signals from failing the system calls that wait for the guard.

Until the guard has received a call, a signal ends its wait with `EINTR`. Python repeats an `open`
that fails so, but not the calls below, which a local disk never interrupts. Repeating them here
would not do: before Linux 5.19 a signal can also end a call that the guard has already carried out.
"""

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum member of each number
import functools
import os
from collections.abc import Callable
from typing import Any

_CALLS = (
    *("mkdir", "rmdir", "remove", "unlink", "rename", "replace", "link", "symlink", "chdir"),
    *("chmod", "chown", "lchown", "utime", "truncate", "setxattr", "removexattr"),
)
_ABILITIES = ("fd", "dir_fd", "follow_symlinks")
_SIGNALS = tuple(_signal.valid_signals())


class _Uninterrupted:
    """Like the built-in function, and unlike a Python one, it is no method if a class holds it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._call: Callable[..., Any] = getattr(os, name)
        functools.update_wrapper(self, self._call)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        earlier = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        try:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
            return self._call(*args, **kwargs)
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, earlier)

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (f"os:{self._name}",)


def defer_signals() -> None:
    """From now on, a signal that comes during such a call is handled just after it."""
    for name in _CALLS:
        original, replacement = getattr(os, name), _Uninterrupted(name)
        setattr(os, name, replacement)
        for ability in _ABILITIES:
            able = getattr(os, f"supports_{ability}")
            if original in able:
                able.add(replacement)
