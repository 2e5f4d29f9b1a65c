"""The files that a Python program, which a trial starts, makes from its arguments if missing."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from trialrun._capture import absence, steps
from trialrun._capture.forks import path_in
from trialrun._capture.steps import called, calls_in, names_set
from trialrun._capture.trail import EXISTS


def caches_of(command: Any, flags: Mapping[str, str]) -> Iterator[tuple[str, set[str]]]:
    """Each that is there, with the flags behind it. `flags` are those behind the command."""
    parts = command if isinstance(command, list | tuple) else [command]
    words = " ".join(map(os.fsdecode, parts)).replace("=", " ").split()
    scripts = [word for word in words if word.endswith(".py")]
    tree = steps.tree_in(os.path.abspath(scripts[0]), {}) if len(scripts) == 1 else None
    if tree is None:
        return
    options = _options(words[words.index(scripts[0]) :], flags)
    for call in calls_in([tree]) if options else ():
        path = _text_of(path_in(call), tree) if called(call) in EXISTS else ""
        if os.path.isfile(path):
            frame = steps.frame_at(os.path.abspath(scripts[0]), {}, call.lineno)
            found = absence.of_test_at([frame], tuple(options))
            if found.is_certain and found.flags:
                yield (
                    os.path.abspath(path),
                    {name for each in found.flags for name in options[each]},
                )


def _options(words: list[str], flags: Mapping[str, str]) -> dict[str, set[str]]:
    """The flags whose values the program gets, by its own names for them."""
    given = [(before, {n for n in flags if flags[n] == word}) for before, word in pairwise(words)]
    if given and all(names for _, names in given):
        return {"argv": {name for _, names in given for name in names}}
    named = ((before, names) for before, names in given if before.startswith("--") and names)
    return {before[2:].replace("-", "_"): names for before, names in named}


def _text_of(path: ast.expr, tree: ast.Module) -> str:
    """For a literal, or a variable that is only ever set to one."""
    if isinstance(path, ast.Name):
        assignments = (each for each in ast.walk(tree) if isinstance(each, ast.Assign))
        values = [each.value for each in assignments if path.id in names_set(each.targets)]
        path = values[0] if len(values) == 1 else path
    if isinstance(path, ast.Call) and called(path) == "Path" and len(path.args) == 1:
        path = path.args[0]
    return path.value if isinstance(path, ast.Constant) and isinstance(path.value, str) else ""
