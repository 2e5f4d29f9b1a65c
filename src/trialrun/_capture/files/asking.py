"""Noticing that the project's own code asks whether a file is there.

A script asks about a cache or a checkpoint, since it can do without. A library's checks, as of the
data set that it downloads, do not count.
"""

from __future__ import annotations

import os
import pathlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

from trialrun._capture import stack
from trialrun._capture.patches import Patches

_TESTS = (
    (os.path, ("exists", "lexists", "isfile", "isdir")),
    (pathlib.Path, ("exists", "is_file", "is_dir")),
)
_STORES = ("dbm", "shelve")  # they make their file if it is missing
_COPIERS = (("shutil", "copyfile"), ("zipfile", "write"), ("tarfile", "add"))


def watch_tests(listener: Callable[[Any, bool], None], patches: Patches) -> None:
    """Call `listener` with each path that the project's code has tested for, and the answer."""

    def test(original: Any, *args: Any, **kwargs: Any) -> Any:
        is_there = original(*args, **kwargs)
        if args and stack.is_the_users(sys._getframe(2)):
            listener(args[0], is_there)
        return is_there

    for owner, names in _TESTS:
        for name in names:
            patches.wrap(owner, name, test)


def is_the_projects_call() -> bool:
    """Whether the project's code has made this call, with nothing between but Python's modules."""
    packages = map(stack.package_of, stack.library_frames())
    return bool(stack.users_frames()) and sys.stdlib_module_names.issuperset(packages)


def is_opening_a_store() -> bool:
    return any(stack.package_of(frame) in _STORES for frame in stack.callers())


def is_only_copying() -> bool:
    """Whether the file that this thread opens goes into a backup or an archive."""
    calls = ((stack.package_of(each), each.f_code.co_name) for each in stack.library_frames())
    return any(call in _COPIERS for call in calls)


def is_harmless(path: str, flags: Iterable[str]) -> bool:
    """Whether the project's code reads a table only to write it back, or checks what it reads."""
    from trialrun._capture.analysis.dependence import is_adding_to_a_table, is_validated

    return is_adding_to_a_table(path) or is_validated(flags)


def expects_it_missing() -> bool:
    """Whether the project's code allows for the file that it opens to be missing."""
    from trialrun._capture.analysis.absence import of_opening

    return of_opening(()) is not None
