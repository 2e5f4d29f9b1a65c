"""Which flags a file's content may depend on, by the source of the code that writes it.

This tells a download from a cache or a checkpoint. Where the trail is lost, any flag may matter.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from types import FrameType
from typing import Any, Literal, NamedTuple

from trialrun._capture import stack
from trialrun._capture.analysis import steps
from trialrun._capture.analysis.effects import Effects, effects_so_far
from trialrun._capture.analysis.reach import root_of
from trialrun._capture.analysis.steps import called, calls_in, names_in, names_set
from trialrun._capture.analysis.trail import EXISTS, Place, Trail, remembered
from trialrun._store.files.made import is_checkpoint

FETCHERS = re.compile(
    r"(?<![\w.-])(wget|curl|aria2c|gdown|kaggle|gsutil|unzip|gunzip|tar|clone)[\s'\"]|download"
)

_MAKES_NOTHING = re.compile(
    r"(mkdir|mv|rm|ls|git|nvidia-smi|hostname|uname|lscpu|free|df|du)\b[^;&|>]*"
    r"|[^;&|>]*((pip3?|conda) (freeze|list|show)\b[^;&|>]*| --version| -V)"
)
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".txt", ".md")
_ADDS = ("concat", "append", "_append", "extend")
_SAVES = re.compile(
    r"save(?!fig)\w*|dump|to_(csv|parquet|pickle|feather|hdf|json)|write_\w+|tofile"
)
_DOWNLOADS = re.compile(r"download|urlretrieve|^get_file$|^_?fetch_|^_?extract(all|_archive)$")
_RESPONSES = re.compile(
    r"urlopen\(|requests\.get\(|\.iter_(content|bytes)\(|\b(r|res|resp|response)\.(content|read|text|raw)\b"
)
_PASSES_ON = re.compile(
    r"(url)?open|write\w*|read|get|iter_\w+|copyfileobj|tqdm|update|len|int|flush|Path|join|decode"
)
_PROGRAMS = ("system", "run", "call", "check_call", "check_output", "Popen")
_REQUESTS = ("urlretrieve", "urlopen", "download", "download_url")


class Dependence(NamedTuple):
    flags: frozenset[str] = frozenset()
    is_vague: bool = False  # it may depend on others too
    guards: frozenset[str] = frozenset()  # the flags that an `if` tests on the way to the write
    is_download: bool = False
    is_random: bool = False


class _Saved(NamedTuple):
    """A path that a statement reads, and that the code also saves to."""

    ending: str  # empty if the source does not give it
    flags: set[str]


def of_write(flags: Iterable[str]) -> Dependence:
    """For the file that this thread is about to write."""
    if is_downloading():
        return Dependence(remembered(_analyse_download, flags), is_download=True)
    found, effects = remembered(_analyse_write, flags)
    return found._replace(flags=found.flags | effects.flags(found.is_random))


def is_downloading() -> bool:
    """Whether this thread is in a library's call that fetches or unpacks files."""
    return any(_DOWNLOADS.search(frame.f_code.co_name) for frame in stack.library_frames())


def of_making_anew(path: str, flags: Iterable[str]) -> set[str]:
    """The flags behind the file that this thread is about to read, if the code saves it too.

    Flags in the file's name are left out, since another value gives another file.
    """
    found = remembered(_analyse_read, flags)
    return {name for ending, names in found if path.endswith(ending) for name in names}


def is_adding_to_a_table(path: str) -> bool:
    """Whether the code loads this table, which it is about to read, to add to it and save it."""
    return path.endswith(_TABLES) and remembered(_analyse_table, ())


def is_validated(flags: Iterable[str]) -> bool:
    """Whether the code checks the flags stored in the file, and makes it anew if they differ."""
    return remembered(_analyse_validation, flags)


def kind_of_program(command: Any) -> Literal["fetcher", "program"] | None:
    """For the command that this thread is about to start. `None` if it makes no file."""
    words = command if isinstance(command, list | tuple) else [command]
    text = " ".join(os.fsdecode(each) for each in words).removeprefix("/bin/sh -c ")
    if FETCHERS.search(text):
        return "fetcher"
    if _MAKES_NOTHING.fullmatch(text):
        return None
    return "program"


def site() -> str:
    """The name of the user's file whose code this thread is in."""
    frames = stack.users_frames()
    if frames:
        return os.path.basename(frames[0].f_code.co_filename)
    return ""


def is_fetching(node: ast.AST) -> bool:
    """Whether a statement only passes on what a server sends, or starts a program that does."""
    calls = calls_in([node])
    if any(called(call) in _PROGRAMS for call in calls):
        return bool(FETCHERS.search(ast.unparse(node)))
    opening = (call for call in calls if called(call) in ("open", "urlopen", "get"))
    naming = calls_in(each for call in opening for each in call.args)
    passes_on = all(call in naming or _PASSES_ON.fullmatch(called(call)) for call in calls)
    return passes_on and bool(_RESPONSES.search(ast.unparse(node)))


def address_flags(
    frames: list[FrameType], nodes: list[ast.AST], line: float, flags: tuple[str, ...]
) -> set[str]:
    """The flags that decide which address this code fetches, as far as the source shows."""
    addresses: list[ast.AST] = []
    for call in calls_in(nodes):
        if called(call) in (*_REQUESTS, *_PROGRAMS) or ast.unparse(call.func) == "requests.get":
            addresses += call.args[:1]
    trail = Trail(flags)
    trail.follow(frames, addresses, line)
    if trail.is_rough:
        return set()
    return trail.flags


def _analyse_download(frames: list[FrameType], flags: tuple[str, ...]) -> frozenset[str]:
    if not frames:
        return frozenset()
    place = Place(frames[0])
    return frozenset(address_flags(frames, list(place.innermost), place.line - 1, flags))


def _analyse_write(frames: list[FrameType], flags: tuple[str, ...]) -> tuple[Dependence, Effects]:
    if not frames or not Place(frames[0]).around:
        return Dependence(is_vague=True), Effects()
    trail = Trail(flags)
    place = Place(frames[0])
    trail.follow(frames, *place.writing())
    if is_fetching(place.around[-1]):
        if trail.is_rough:
            return Dependence(is_download=True), Effects()
        return Dependence(frozenset(trail.flags), is_download=True), Effects()
    for node in place.innermost:  # the trail cannot follow an open file out of its function
        if isinstance(node, ast.Return | ast.Assign | ast.With) and place.functions:
            opens = any(called(each) == "open" for each in calls_in(steps.head_of(node)))
            trail.is_vague |= opens and _hands_over(node, place)
    guards = Trail(flags)
    for place in map(Place, frames):
        for node in place.around:
            if isinstance(node, ast.If):
                guards.mentions(node.test, place)
    dependence = Dependence(
        frozenset(trail.flags), trail.is_vague, frozenset(guards.flags), is_random=trail.is_random
    )
    return dependence, effects_so_far(frames, flags)


def _analyse_read(frames: list[FrameType], flags: tuple[str, ...]) -> list[_Saved]:
    if not frames:
        return []
    place = Place(frames[0])
    loads = (call for call in calls_in(place.heads()) if called(call) not in ("join", "format"))
    read = {ast.dump(node): node for call in loads for node in operands(call)}
    if not read:
        return []
    calls = calls_in([place.scope])
    tests = [call for call in calls if called(call) in EXISTS]
    tested = {ast.dump(node) for call in tests for node in operands(call)}
    found = []
    for call in filter(is_saving, calls):
        for key in read.keys() & set(map(ast.dump, operands(call))):
            path = read[key]
            ending = ""
            if isinstance(path, ast.Constant):
                ending = os.path.basename(str(path.value))
            if key not in tested and "." not in ending:
                continue
            content, name = Trail(flags), Trail(flags)
            content.follow(frames, *Place(frames[0], call.lineno).writing())
            name.follow(frames, [path], place.line)
            if not name.is_vague:
                found.append(_Saved(ending, content.flags - name.flags))
    return [*found, *_saved_anywhere(place, read, flags)]


def _analyse_table(frames: list[FrameType], flags: tuple[str, ...]) -> bool:
    if not frames:
        return False
    place = Place(frames[0])
    loads = calls_in(place.innermost)
    loaded = names_set(place.innermost)
    paths = {ast.dump(node) for call in loads for node in call.args[:1]}
    later = [call for call in calls_in([place.scope]) if (call.end_lineno or 0) >= place.line]
    saved = {ast.dump(node) for call in filter(is_saving, later) for node in call.args[:1]}
    adding = (call for call in later if called(call) in _ADDS)
    is_added_to = any(call in loads or loaded & names_in(operands(call)) for call in adding)
    return (is_added_to or _is_a_form(place)) and not paths.isdisjoint(saved)


def _is_a_form(place: Place) -> bool:
    """Whether the code only sets fixed columns of the table that it loads here, and saves it."""
    match place.innermost:
        case [ast.Assign([ast.Name(table)]) as load, *_]:
            uses = (step for step in steps.steps_in(place.scope) if load not in step.nodes)
        case _:
            return False
    for step in uses:
        if table not in names_in(step.nodes):
            continue
        match step.nodes:
            case [ast.Assign([ast.Subscript(ast.Name(), ast.Constant()) | ast.Attribute()], value)]:
                if table in names_in([value]):
                    return False
            case [ast.Expr(ast.Call() as call)] if is_saving(call):
                pass
            case _:
                return False
    return not any(isinstance(each, ast.Global | ast.Nonlocal) for each in ast.walk(place.scope))


def _analyse_validation(frames: list[FrameType], flags: tuple[str, ...]) -> bool:
    if not frames:
        return False
    place = Place(frames[0])
    loaded = names_set(place.innermost) - place.handles
    paths = {ast.dump(node) for call in calls_in(place.innermost) for node in call.args[:1]}
    for test in ast.walk(place.scope):
        if not isinstance(test, ast.If):
            continue
        checked = _flags_compared(test.test, loaded, place, flags)
        if not checked:
            continue
        returns_early = isinstance(test.body[-1], ast.Return)
        remaking = place.scope if returns_early else test
        content = Trail(flags)
        for call in calls_in([remaking]):
            if is_saving(call) and paths & set(map(ast.dump, operands(call))):
                content.follow(frames, *Place(frames[0], call.lineno).writing())
        if content.flags and not content.is_vague:
            effects = effects_so_far(frames, flags).flags(content.is_random)
            return (content.flags | effects) <= checked
    return False


def _flags_compared(
    test: ast.expr, loaded: set[str], place: Place, flags: tuple[str, ...]
) -> set[str]:
    """The flags that the test compares with what the variables `loaded` hold."""
    checked = Trail(flags)
    for node in ast.walk(test):
        if not (isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq)):
            continue
        current = [side for side in (node.left, *node.comparators) if root_of(side) not in loaded]
        if len(current) != 1:
            continue
        checked.mentions(current[0], place)
        # Only a plain variable is traced: an object may hold more flags than the part compared.
        name = getattr(current[0], "id", "")
        for step in steps.steps_in(place.scope):
            if name in step.sets and step.nodes:
                checked.mentions(step.nodes[0], place)
    return checked.flags


def _saved_anywhere(
    place: Place, read: Mapping[str, ast.expr], flags: tuple[str, ...]
) -> Iterator[_Saved]:
    """A checkpoint is often saved by another function, under the same literal or global."""
    for call in filter(is_saving, calls_in([place.tree])):
        for key in read.keys() & set(map(ast.dump, operands(call))):
            node = read[key]
            path = None
            if isinstance(node, ast.Name):
                path = place.globals.get(node.id)
            elif isinstance(node, ast.Constant):
                path = node.value
            if isinstance(path, str | PurePath) and is_checkpoint(str(path)):
                yield _Saved(os.path.basename(path), set(flags))


def _hands_over(opening: ast.stmt, place: Place) -> bool:
    """Whether the function returns or yields the file that it opens, or keeps it in an object."""
    if isinstance(opening, ast.Return):
        return isinstance(opening.value, ast.Call) and called(opening.value) == "open"
    if isinstance(opening, ast.Assign) and isinstance(opening.targets[0], ast.Attribute):
        return True
    exits = (each for each in ast.walk(place.scope) if isinstance(each, ast.Return | ast.Yield))
    return bool(names_set(steps.head_of(opening)) & names_in(exits))


def operands(call: ast.Call) -> list[ast.expr]:
    """The call's arguments, after the object whose method it is."""
    arguments = [*call.args, *(each.value for each in call.keywords)]
    if isinstance(call.func, ast.Attribute):
        return [call.func.value, *arguments]
    return arguments


def is_saving(call: ast.Call) -> bool:
    if called(call) not in ("open", "File"):
        return bool(_SAVES.fullmatch(called(call)))
    modes = (each.value for each in operands(call) if isinstance(each, ast.Constant))
    return any(mode in ("w", "wb", "wt", "x", "xb", "w+", "wb+") for mode in modes)
