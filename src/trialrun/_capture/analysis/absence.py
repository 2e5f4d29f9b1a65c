"""What the project's code would have done, had the file that it finds been missing.

If it would have made the file from flags, the file is a cache, perhaps of other flags' values.
"""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FrameType
from typing import NamedTuple

from trialrun._capture import stack
from trialrun._capture.analysis import reach, steps
from trialrun._capture.analysis.dependence import address_flags, is_fetching, is_saving, operands
from trialrun._capture.analysis.effects import Effects, effects_so_far
from trialrun._capture.analysis.forks import (
    Fork,
    asked_in,
    fork_around,
    fork_at,
    path_in,
    unseen_fork,
)
from trialrun._capture.analysis.steps import called, calls_in, names_set
from trialrun._capture.analysis.trail import EXISTS, Place, Trail, flags_among, remembered
from trialrun._flags.scan.modules import is_installed
from trialrun._store.files.made import has_a_key, is_checkpoint, is_model

_LISTS = ("glob", "iglob", "rglob", "listdir", "scandir", "iterdir")
_OTHER_WRITERS = re.compile(
    r"system|Popen|check_(call|output)|copy(file|tree|2)|touch|imwrite|(open_)?memmap"
)
_SELECTS = re.compile(r"(?i)\bselect\b")
_CHANGES = re.compile(r"(?i)\b(insert|replace|update)\s")
_A_SERIES = re.compile(r"(?i)checkpoint|ckpt|epoch")


class Absence(NamedTuple):
    flags: frozenset[str] = frozenset()  # those that go into what the code would have written
    is_certain: bool = False  # no other condition decides whether that code is skipped
    skipped: tuple[CodeType, int, int] | None = None  # its function, first line and last line
    effects: Effects = Effects()
    is_random: bool = False
    saved_from: frozenset[str] = frozenset()  # all flags, if other code saves to the same path
    is_name_traced: bool = False  # the flags in the file's name are known, and left out of `flags`
    is_fetched: bool = False  # a program would only have downloaded it, whatever the flags
    sole_name: str = ""  # the path's variable or text, if no other code of the module uses it

    def remade_from(self, path: str) -> set[str]:
        """The flags from which the code would have made this file, which is about to be read."""
        if has_a_key(path) and not self.is_name_traced:
            return set()
        if self.skipped is not None:
            code, first, last = self.skipped
            frames = stack.users_frames()
            if any(each.f_code is code and first <= each.f_lineno <= last for each in frames):
                return set()  # that code runs after all
        flags = {*self.flags, *self.effects.flags(self.is_random)}
        if is_checkpoint(path) or is_model(path):
            flags |= self.saved_from
        return flags


def of_test(flags: Iterable[str]) -> Absence:
    """For the path that the project's code has just tested for, or listed."""
    return remembered(of_test_at, flags)


def of_opening(flags: Iterable[str]) -> Absence | None:
    """`None` unless the project's code allows for the file that it opens to be missing."""
    return remembered(_analyse_opening, flags)


def of_store(flags: Iterable[str]) -> Absence:
    """For a shelf or a database that the project's code opens."""
    return remembered(_analyse_store, flags)


def is_input(absence: Absence, path: str) -> bool:
    """Whether it is a download, or the project's modules give its name only so as to load it."""
    if absence.is_fetched and not absence.saved_from:
        return True
    word = absence.sole_name
    name = os.path.basename(path)
    if not word or is_checkpoint(path):
        return False
    stem = re.compile(rf"""["'/]{re.escape(name.partition(".")[0])}[."']""")
    texts = list(_sources())
    lines = [line for text in texts for line in text.splitlines() if stem.search(line)]
    is_its_value = all(word in line or word in line.replace("-", "_") for line in lines)
    return bool(lines) and is_its_value and sum(word in text for text in texts) == 1


def _sources() -> Iterator[str]:
    files = {frame.f_code.co_filename for frame in stack.users_frames()}
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not is_installed(file):
            files.add(file)
    return map(steps.source_in, files)


def of_test_at(frames: list[FrameType], flags: tuple[str, ...]) -> Absence:
    frames = [each for each in frames if not each.f_code.co_name.endswith(("expr>", "comp>"))]
    if not frames:
        return Absence()
    place = Place(frames[0])
    tests = [call for call in calls_in(place.heads()) if called(call) in (*EXISTS, *_LISTS)]
    paths = [path_in(call) for call in tests]
    fork = fork_at(frames, tests, means_present=True)
    absence = _judge(fork, frames, paths, flags) if fork else Absence()
    if any(called(call) in _LISTS for call in tests):
        if any(_A_SERIES.search(ast.unparse(each)) for each in _savers(place)):
            absence = absence._replace(saved_from=frozenset(flags))
        return absence._replace(is_certain=False)
    if _is_saved_elsewhere(place, paths):
        return absence._replace(saved_from=frozenset(flags))
    if fork is None or len(paths) != 1 or len(fork.frames) != len(frames):
        return absence
    return absence._replace(sole_name=_sole_name(fork, place, paths[0]))


def _analyse_opening(frames: list[FrameType], flags: tuple[str, ...]) -> Absence | None:
    for depth, place in enumerate(map(Place, frames)):
        paths = [node for call in calls_in(place.heads()) for node in call.args[:1]]
        fork = fork_around(frames[depth:], place) or unseen_fork(frames[depth:], place, paths)
        if fork is not None:
            absence = _judge(fork, frames[depth:], paths, flags)
            if _is_saved_elsewhere(place, paths):
                return absence._replace(saved_from=frozenset(flags))
            return absence
    return None


def _analyse_store(frames: list[FrameType], flags: tuple[str, ...]) -> Absence:
    """Finds the flags that go into a stored value but not into its key, so that it is reused."""
    if not frames:
        return Absence()
    place = Place(frames[0])
    found: set[str] = set()
    shelves = names_set(place.heads())
    for node in ast.walk(place.scope):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            owner = reach.root_of(node.targets[0])
            parts = [node.targets[0].slice, node.value]
        elif isinstance(node, ast.Call) and called(node) == "setdefault":
            owner = reach.root_of(node)
            parts = node.args
        else:
            continue
        if owner in shelves:
            key, value = Trail(flags), Trail(flags)
            key.follow(frames, [*parts[:1]], node.lineno - 1)
            value.follow(frames, [*parts[1:]], node.lineno - 1)
            if not key.is_vague:
                in_value = set(flags) if value.is_vague else value.flags
                found |= in_value - key.flags
    for depth in range(len(frames)):
        found |= behind_missing_rows(frames[depth:], flags)
    if _opens_a_database(place):
        for frame in takewhile(_is_in_the_trial, frames):
            found |= _behind_rows_in_callees(frame, flags)
    return Absence(frozenset(found))


def _is_in_the_trial(frame: FrameType) -> bool:
    return not {"tune", "optimize"} & set(map(called, calls_in(Place(frame).innermost)))


def _opens_a_database(place: Place) -> bool:
    return "connect" in map(called, calls_in(place.innermost))


def _behind_rows_in_callees(frame: FrameType, flags: tuple[str, ...]) -> set[str]:
    """The connection may be a global, or be handed to the function that makes the query."""
    from trialrun._capture.analysis.calls import Call, calls_from, querying

    place = Place(frame)
    calls = calls_from(Call(place.code(place.scope), frame.f_code.co_filename, None))
    return {name for frames in querying(calls) for name in behind_missing_rows(frames, flags)}


def behind_missing_rows(frames: list[FrameType], flags: tuple[str, ...]) -> set[str]:
    """The flags in a row that is inserted only if a query finds none, and not in the query."""
    calls = calls_in([Place(frames[0]).scope])
    found: set[str] = set()
    for fetch in calls:
        if called(fetch) not in ("fetchone", "fetchall"):
            continue
        fork = fork_at(frames, [fetch], True, fetch.lineno)
        if fork is None or not asked_in(getattr(fork.statement, "test", fork.statement)):
            continue
        if any(_sql(calls_in(fork.present), _CHANGES)):  # it keeps a result up to date
            continue
        queries = [part for call in _sql(calls, _SELECTS) for part in call.args]
        for insert in _sql(calls_in(fork.missing), _CHANGES):
            key, value = Trail(flags), Trail(flags)
            key.follow(frames, [*queries], insert.lineno - 1)
            value.follow(fork.frames, [*insert.args], insert.lineno - 1)
            if not key.is_vague:
                found |= value.flags - key.flags
    return found


def _sql(calls: list[ast.Call], kind: re.Pattern[str]) -> Iterator[ast.Call]:
    for call in calls:
        if called(call).startswith("execute") and call.args:
            texts = (
                each.value for each in ast.walk(call.args[0]) if isinstance(each, ast.Constant)
            )
            if any(kind.search(str(each)) for each in texts):
                yield call


def _judge(
    fork: Fork, frames: list[FrameType], paths: list[ast.expr], flags: tuple[str, ...]
) -> Absence:
    """What the fork does if the file is missing. `paths` name the file in the first of `frames`."""
    place = Place(fork.frames[0])
    line = fork.statement.lineno
    if not fork.missing:
        return Absence()
    if _saves_to(calls_in(fork.present), paths):  # it updates the file, as by adding a row
        return Absence()
    codes = reach.reached(map(place.code, fork.missing), place.functions)
    is_unread = _calls_unread_code(fork.missing, place)
    effects = Effects()
    trail = Trail(flags)
    is_fetched = False
    if is_unread or any(_writes(code.node) for code in codes):
        trail.follow(fork.frames, fork.missing, line)
        found = trail.flags
        if trail.is_vague and (is_unread or trail.unpacks_flags):
            found = set(flags)
        elif trail.is_vague:
            found |= flags_among(reach.words_in(reach.reached(trail.code)), flags)
        effects = effects_so_far(fork.frames, flags)
    else:
        found = address_flags(fork.frames, fork.missing, line, flags)
        is_fetched = not found and any(map(is_fetching, _programs(codes)))
    name = Trail(flags)  # another value of a flag in the name gives another file
    name.follow(frames, list(paths), min(line, Place(frames[0]).line) - 1)
    if not name.is_rough:
        found = found - name.flags
    first = min(getattr(node, "lineno", 0) for node in fork.missing)
    last = max(getattr(node, "end_lineno", 0) for node in fork.missing)
    skipped = None
    if first > line:
        skipped = (fork.frames[0].f_code, first, last)
    return Absence(
        frozenset(found),
        fork.is_certain,
        skipped,
        effects,
        trail.is_random,
        is_name_traced=not name.is_rough,
        is_fetched=is_fetched,
    )


def _programs(codes: list[reach.Code]) -> Iterator[ast.Call]:
    calls = calls_in(code.node for code in codes)
    return (
        each for each in calls if called(each) == "system" or reach.root_of(each) == "subprocess"
    )


@lru_cache(4096)
def _writes(node: ast.AST) -> bool:
    """Whether it may write a file, other than by fetching or unpacking one."""
    is_simple = isinstance(node, ast.With | ast.Expr | ast.Assign)
    if is_simple and is_fetching(node):
        return False
    if isinstance(node, ast.Call):
        is_program = reach.root_of(node) == "subprocess"
        if is_program or is_saving(node) or _OTHER_WRITERS.fullmatch(called(node)):
            return True
    return any(map(_writes, ast.iter_child_nodes(node)))


def _calls_unread_code(nodes: list[ast.AST], place: Place) -> bool:
    """Whether they call a parameter, or a module of the project that is yet to be imported."""
    passed = names_set([each.args for each in place.functions])
    late = set()
    for node in ast.walk(place.scope):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for each in node.names:
                if _is_the_projects(getattr(node, "module", each.name)):
                    late.add(each.asname or each.name.partition(".")[0])
    for call in calls_in(nodes):
        root = reach.root_of(call)
        is_passed = root in passed and isinstance(call.func, ast.Name)
        is_late = root in late and root not in place.globals
        if (is_passed or is_late) and "download" not in called(call):
            return True
    return False


def _is_the_projects(module: str | None) -> bool:
    if module is None:  # as in `from . import data`
        return True
    if steps.is_library(module):
        return False
    try:
        spec = importlib.util.find_spec(module.partition(".")[0])
    except (ImportError, ValueError):
        return False
    return bool(spec and spec.origin and not is_installed(spec.origin))


def _savers(place: Place) -> Iterator[ast.Call]:
    for call in calls_in([place.tree]):
        has_saving_word = any(word in called(call).lower() for word in ("save", "checkpoint"))
        if is_saving(call) or (has_saving_word and "load" not in called(call)):
            yield call


def _is_saved_elsewhere(place: Place, paths: list[ast.expr]) -> bool:
    """Whether any code of the module saves to one of the paths.

    The source must tell, since a training that resumes at its end writes no further checkpoint.
    """
    passed = names_set([each.args for each in place.functions])
    own = [each for each in paths if getattr(each, "id", None) not in passed]
    return _saves_to(_savers(place), own)


def _saves_to(calls: Iterable[ast.Call], paths: list[ast.expr]) -> bool:
    texts = set(map(ast.unparse, paths))
    for call in calls:
        modes = (getattr(each, "value", None) for each in operands(call))
        writes = is_saving(call) or "save" in called(call) or any(m in ("a", "ab") for m in modes)
        if writes and not texts.isdisjoint(map(ast.unparse, operands(call))):
            return True
    return False


def _sole_name(fork: Fork, place: Place, path: ast.expr) -> str:
    """Empty unless the fork only loads the file, and no other code of the module mentions it."""
    ways = [*fork.missing, *fork.present]
    codes = reach.reached(map(place.code, ways), place.functions)
    if any(_writes(code.node) for code in codes) or _calls_unread_code(ways, place):
        return ""
    if any(is_fetching(code.node) for code in codes) or not calls_in(fork.present):
        return ""
    word = getattr(path, "id", None) or getattr(path, "attr", None) or getattr(path, "value", None)
    if not isinstance(word, str) or word in names_set([each.args for each in place.functions]):
        return ""
    inside = set(ast.walk(fork.statement))
    for node in ast.walk(place.tree):
        is_use = not isinstance(getattr(node, "ctx", None), ast.Store) and node not in inside
        texts = (getattr(node, field, None) for field in ("id", "attr", "value"))
        names = (each for each in texts if isinstance(each, str) and not each.startswith("--"))
        if is_use and any(each.endswith(word) for each in names):
            return ""
    return word
