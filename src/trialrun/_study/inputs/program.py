"""What is known before any trial of the code that trials run.

A function lies in the same file as the search that calls it, whose `trials=` is edited to go on.
So of that file only the statements that the function depends on count, found by their names.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._exec.targets.target import ScriptTarget
from trialrun._store.masking.secrets import Secrets
from trialrun._study.inputs.contents import digest_of
from trialrun._study.inputs.meaning import code_text
from trialrun._study.inputs.optional import tested_in
from trialrun._study.inputs.slicing import Slice
from trialrun._study.inputs.statements import called, texts_in


class TrialProgram(NamedTuple):
    cwd: Path
    files: tuple[str, ...] = ()  # that every trial runs or reads
    words: tuple[str, ...] = ()  # its arguments, which may name files
    is_opaque: bool = False  # what it reads is not seen
    digests: Mapping[str, str] = {}  # of what is no file, by its description
    sliced: tuple[str, ...] = ()  # files of which the `digests` cover all that counts
    texts: tuple[str, ...] = ()  # the strings in that part of them
    tested: tuple[str, ...] = ()  # the paths that it tests for, perhaps before any trial
    statements: tuple[str, ...] = ()  # its text
    ways_on: str = ""  # after a change, under an API that has other options than `tune`


class Work(NamedTuple):
    """A command's trials: what they run, and how they meet the project's files."""

    program: TrialProgram
    held: Mapping[str, bytes]  # files that they get as they were when the command began
    is_private: Callable[[str], bool] = lambda path: False  # their writes do not reach this path
    is_shared: Callable[[str], bool] = lambda path: False  # they are meant to write there
    is_hidden: Callable[[str], bool] = lambda path: False  # an earlier run's, which they lack


def in_process(program: TrialProgram, snapshot: Snapshot) -> Work:
    """Modules are imported once, so a later edit reaches no trial."""
    root = os.path.realpath(snapshot.root)
    source = snapshot.originals.items()
    return Work(program, {f"{root}/{path}": data for path, data in source if path.endswith(".py")})


def of_script(script: ScriptTarget) -> TrialProgram:
    cwd = os.path.realpath(script.cwd)
    files = [os.path.normpath(os.path.join(cwd, path)) for path in script.config_files]
    if script.entry:
        files.insert(0, f"{os.path.realpath(script.root)}/{script.entry}")
    words = [word.rpartition("=")[2] for word in script.arguments]
    return TrialProgram(script.cwd, tuple(files), tuple(words), is_opaque=script.kind == "command")


class AdaptedFunction:
    """A front end's function for `tune`. The user's code that it runs is the `part`."""

    def __init__(self, function: Callable[..., Any], part: Slice, ways_on: str) -> None:
        self.function, self.part, self.ways_on = function, part, ways_on
        self.__name__ = function.__name__

    def __call__(self, run: Any) -> Any:
        return self.function(run)


def of_function(function: Any, patterns: Mapping[str, str], secrets: Secrets) -> TrialProgram:
    """The function, and whatever the expression that was given to `tune` depends on."""
    if isinstance(function, AdaptedFunction):
        return of_slice(function.part, "the trials' code", secrets, function.ways_on)
    part = slice_of_given(Slice(), function, "tune", "train")
    program = of_slice(part, "the function's code", secrets)
    digests = dict(program.digests)
    for name, pattern in patterns.items():
        digests[f"the pattern for {name!r}"] = digest_of(ascii(pattern).encode())
    return program._replace(digests=digests)


def slice_of_given(part: Slice, function: Any, to: str, keyword: str) -> Slice:
    """The `function` is the first argument of the call `to`, at the calling line."""
    part.end_at(part.line)
    for call in part.calls(to):
        given = [*call.args, *(each.value for each in call.keywords if each.arg == keyword)]
        if given:
            part.add_given(given[0])
    part.add_object(function)
    return part


def of_ask_blocks(secrets: Secrets) -> TrialProgram:
    """The bodies of the calling file's `with study.ask()` blocks."""
    part = Slice()
    blocks = []
    for node in ast.walk(part.tree):
        if isinstance(node, ast.With) and "ask" in (called(i.context_expr) for i in node.items):
            blocks.append(node)
    part.end_at(max((each.end_lineno or 0 for each in blocks), default=part.line))
    for block in blocks:
        for statement in block.body:
            part.add(statement)
    if part.is_in_a_cell:
        return of_slice(part, "the code of the ask block", secrets)
    return of_slice(part, f"the code that trials run in {os.path.basename(part.path)}", secrets)


def of_slice(part: Slice, label: str, secrets: Secrets, ways_on: str = "") -> TrialProgram:
    kept, files = part.kept(), sorted(part.files())
    code = b"\n".join(map(code_text, kept))
    digests = {}
    if kept:
        digests[label] = digest_of(secrets.mask(code, "code")[0])
    texts = [text for node in kept for text in texts_in(node)]
    with_modules = b"\n".join([code, *_contents(files)]).decode("latin-1")
    for name, value in part.arguments(with_modules):
        digests[name] = digest_of(ascii(secrets.hide_fields(value, name)).encode())
        if isinstance(value, str):
            texts.append(value)
    return TrialProgram(
        Path.cwd(),
        tuple(files),
        digests=digests,
        sliced=(os.path.realpath(part.path),),
        texts=tuple(texts),
        tested=tuple(name for node in kept for name in tested_in(node, part.values)),
        statements=tuple(secrets.mask(code_text(n), "code")[0].decode() for n in kept),
        ways_on=ways_on,
    )


def _contents(paths: Iterable[str]) -> Iterable[bytes]:
    for path in paths:
        with suppress(OSError):
            yield Path(path).read_bytes()
