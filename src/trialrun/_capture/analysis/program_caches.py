"""The caches of a program that a trial starts: files that it makes from its arguments if missing.

No hook sees which files another program tests for, so its source is read.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from trialrun._capture.analysis import absence, shell_tests, steps
from trialrun._capture.analysis.forks import path_in
from trialrun._capture.analysis.steps import called, calls_in, names_set
from trialrun._capture.analysis.trail import EXISTS

_OTHER_LANGUAGES = (".r", ".jl", ".js", ".mjs", ".rb")
_TEST = re.compile(
    r"\b(?:file\.exists|isfile|ispath|existsSync|exists?\?)\s*\("
    r"""\s*("[^"]*"|'[^']*'|[\w.$]+(?:\([^()]*\))?)"""
)
_ASSIGNMENT = re.compile(r"(?m)([\w.$]+)\s*(?:<-|=(?!=))\s*([^;\n]*)")
_ARGUMENTS = {"commandArgs", "parse_args", "ARGS", "ARGV", "argv"}
_SAVING = re.compile(r"(?i)save|write|dump|(?<!de)serialize|\bcat\(.*file")


def caches_of(command: Any, flags: Mapping[str, str]) -> Iterator[tuple[str, set[str]]]:
    """Each cache that exists, with the flags behind it. `flags` are those in the command."""
    parts = command if isinstance(command, list | tuple) else [command]
    line = " ".join(map(os.fsdecode, parts))
    words = line.replace("=", " ").split()
    found = list(shell_tests.caches_with(line, [], flags))
    for at, word in enumerate(words):
        if os.path.isfile(word):
            found += _caches_in(word, words[at:], flags)
    for path, names in found:
        if names and os.path.isfile(path):
            yield os.path.abspath(path), names


def _caches_in(
    script: str, words: list[str], flags: Mapping[str, str]
) -> Iterator[tuple[str, set[str]]]:
    if script.endswith(".py"):
        yield from _of_python(os.path.abspath(script), words, flags)
    elif script.endswith((".sh", ".bash")):
        yield from shell_tests.caches_with(Path(script).read_text("latin-1"), words, flags)
    elif is_in_another_language(script):
        given = {name for name, text in flags.items() if text in words}
        for path in caches_in_another_language(Path(script).read_text("latin-1")):
            yield path, given


def is_in_another_language(script: str) -> bool:
    return script.lower().endswith(_OTHER_LANGUAGES)


def caches_in_another_language(text: str) -> Iterator[str]:
    """The paths that it tests for, and to which it saves something made from its arguments."""
    text = re.sub(r"(?m)^\s*(#|//|%).*", "", text)
    assignments = _ASSIGNMENT.findall(text)
    given = set(_ARGUMENTS)  # grows by the variables that are made from them
    for name, value in assignments:
        if given & _words(value):
            given.add(name.lstrip("$"))
    values = {name: value.strip() for name, value in reversed(assignments)}
    for tested in _TEST.findall(text):
        saving = (each for each in _TEST.sub("", text).splitlines() if _SAVING.search(each))
        if any(tested in each and given & _words(each.replace(tested, "")) for each in saving):
            path = _literal_path(tested, values)
            if path is not None:
                yield path


def _literal_path(expression: str, values: Mapping[str, str]) -> str | None:
    """The path, if it is a quoted text or a call that joins some. `values` are the variables'."""
    parts = [expression]
    separator = "/"
    call = re.fullmatch(r"([\w.]+)\((.*)\)", values.get(expression, expression))
    if call:
        parts = [each.strip() for each in call[2].split(",")]
        if call[1] in ("paste0", "string"):
            separator = ""
    texts = [values.get(each, each) for each in parts]
    if not all(re.fullmatch(r"""(["'])[^$]*\1""", each) for each in texts):
        return None
    return separator.join(each[1:-1] for each in texts)


def _words(text: str) -> set[str]:
    return {*re.findall(r"[\w.]+", text), *re.findall(r"\w+", text)}


def _of_python(
    script: str, words: list[str], flags: Mapping[str, str]
) -> Iterator[tuple[str, set[str]]]:
    tree = steps.tree_in(script, {})
    options = _options(words, flags)
    if tree is None or not options:
        return
    paths = _PathReader(script, tree, words)
    for call in calls_in([tree]):
        if called(call) not in EXISTS:
            continue
        path = paths.text_of(path_in(call))
        if os.path.isfile(path):
            frame = steps.frame_at(script, {}, call.lineno)
            found = absence.of_test_at([frame], tuple(options))
            if found.is_certain:
                yield path, {name for each in found.flags for name in options[each]}


def _options(words: list[str], flags: Mapping[str, str]) -> dict[str, set[str]]:
    """The flags whose values the program gets, by its own names for them."""
    given = []  # each argument's flags, after the word before it
    for before, word in pairwise(words):
        given.append((before, {name for name, value in flags.items() if value == word}))
    if given and all(names for _, names in given):
        return {"argv": {name for _, names in given for name in names}}
    named = ((before, names) for before, names in given if before.startswith("--") and names)
    return {before[2:].replace("-", "_"): names for before, names in named}


class _PathReader:
    """Works out a path from literals, variables that are set once, and the program's options."""

    def __init__(self, script: str, tree: ast.Module, words: list[str]) -> None:
        self._script, self._tree = script, tree
        self._options: dict[str, ast.expr] = {}
        for call in calls_in([tree]):
            defaults = [each.value for each in call.keywords if each.arg == "default"]
            if called(call) == "add_argument" and defaults:
                for name in call.args:
                    self._options[getattr(name, "value", "").lstrip("-")] = defaults[0]
        for before, word in pairwise(words):
            if before.startswith("--"):
                self._options[before[2:]] = ast.Constant(word)

    def text_of(self, node: ast.expr, depth: int = 0) -> str:
        """What is not known becomes a character that no path has."""

        def of(part: ast.expr) -> str:
            return self.text_of(part, depth + 1)

        if depth >= 20:
            return "\0"
        match node:
            case ast.Constant(value):
                return str(value)
            case ast.Name("__file__"):
                return self._script
            case ast.Name(name):
                stores = (each for each in ast.walk(self._tree) if isinstance(each, ast.Assign))
                values = [each.value for each in stores if name in names_set(each.targets)]
                if len(values) == 1:
                    return of(values[0])
                return "\0"
            case ast.Attribute(inner, "parent") | ast.Call(ast.Attribute(_, "dirname"), [inner]):
                return os.path.dirname(of(inner))
            case ast.Attribute(_, name):
                given = self._options.get(name, self._options.get(name.replace("_", "-")))
                if given is None:
                    return "\0"
                return of(given)
            case ast.JoinedStr(parts):
                return "".join(map(of, parts))
            case ast.FormattedValue(inner):
                return of(inner)
            case ast.BinOp(left, ast.Add(), right):
                return of(left) + of(right)
            case ast.BinOp(left, ast.Div(), right):
                return os.path.join(of(left), of(right))
            case ast.Call(ast.Attribute(inner, "resolve" | "absolute" | "expanduser"), []):
                return os.path.expanduser(of(inner))
            case ast.Call(_, [_, *_] as parts) as call:
                if called(call) in ("join", "Path", "str", "abspath", "realpath", "expanduser"):
                    return os.path.expanduser(os.path.join(*map(of, parts)))
        return "\0"
