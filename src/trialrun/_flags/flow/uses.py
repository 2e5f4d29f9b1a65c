"""What the source says of a place where a script changes a flag: did it use the old value?"""

from __future__ import annotations

import ast
import linecache
import os
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from trialrun._flags.flow.calls import tree_of
from trialrun._flags.flow.carriers import LOOKS
from trialrun._flags.scan.constants import is_main_guard, last_name
from trialrun._flags.scan.modules import (
    DEFINITIONS,
    blocks_of,
    frames_from,
    is_installed,
    project_modules,
)
from trialrun._flags.scan.parsing import parse_code

cells: list[ast.Module] = []  # in a notebook's kernel: those that have begun, in order


class Usage(IntEnum):
    NONE = 0
    POSSIBLE = 1
    CERTAIN = 2


class ChangeSite(NamedTuple):
    where: str = ""
    here: Usage = Usage.POSSIBLE  # by the statement that makes the change
    before: Usage = Usage.NONE
    in_callees: bool = False  # the project's code that this statement calls reads it
    was_shown: bool = False  # as by `print`, which is not counted as a use
    in_loop: bool = False
    is_conditional: bool = False  # it is in a branch, or after a `return`
    is_assignment: bool = False  # of this one flag by name, unlike `update` or `exec`

    @property
    def is_read(self) -> bool:
        return self.in_callees or Usage.CERTAIN in (self.here, self.before)


def site_of(frame: FrameType, name: str, holder: object | None, script: Path) -> ChangeSite:
    """`frame` changes the attribute `name` of `holder`; with no holder, the script's global."""
    site = ChangeSite(here=Usage.NONE)
    for depth, each in enumerate(frames_from(frame)):
        chain = _statements_of(each)
        if not chain:
            if depth == 0:
                site = ChangeSite()
            continue
        *outer, statement = (statement for statement, _ in chain)
        finder = _UseFinder(name, holder, each, script)
        earlier: list[ast.AST] = [node for _, nodes in chain for node in nodes]
        if each.f_code.co_name == "<module>":
            for cell in cells[:-1]:
                earlier += [node for node in cell.body if not isinstance(node, DEFINITIONS)]
        earlier += [
            getattr(s, part) for s in outer for part in ("test", "iter") if hasattr(s, part)
        ]
        is_conditional = (
            site.is_conditional
            or any(isinstance(s, ast.If | ast.Match) and not is_main_guard(s) for s in outer)
            or any(isinstance(node, ast.Return) for node in _walk(earlier))
        )
        loops = [s for s in (*outer, statement) if isinstance(s, ast.For | ast.While)]
        if is_conditional:
            earlier += loops  # the change may come in a later round
        if depth == 0:
            site = site._replace(
                in_callees=bool(finder.in_definitions([statement])),
                is_assignment=name in (_access(n)[1] for n in getattr(statement, "targets", ())),
            )
        site = site._replace(
            where=site.where or f"{_label(each)} line {statement.lineno}",
            here=max(site.here, finder.direct([statement]), Usage(site.in_callees)),
            before=max(site.before, finder.direct(earlier), finder.in_definitions(earlier)),
            was_shown=site.was_shown or finder.is_mentioned(earlier),
            in_loop=site.in_loop or bool(loops),
            is_conditional=is_conditional,
        )
    return site


def _label(frame: FrameType) -> str:
    path = frame.f_code.co_filename
    if os.path.exists(path) or not cells:
        return os.path.basename(path)
    return f"cell {len(cells)}"


def _statements_of(frame: FrameType) -> list[tuple[ast.stmt, list[ast.stmt]]]:
    """As `_statements_at`, within the frame's own function. Empty outside the project."""
    path = frame.f_code.co_filename
    if is_installed(path):
        return []
    tree = tree_of(Path(path))
    if tree is None and cells:  # a cell has no file
        tree = parse_code("".join(linecache.getlines(path)))
    if tree is None:
        return []
    chain = list(_statements_at(tree.body, frame.f_lineno))
    scopes = (at + 1 for at, (each, _) in enumerate(chain[:-1]) if isinstance(each, DEFINITIONS))
    return chain[max(scopes, default=0) :]


def _statements_at(body: list[Any], line: int) -> Iterator[tuple[ast.stmt, list[ast.stmt]]]:
    """Those that hold the line, outermost first, each with those before it in its block."""
    for at, statement in enumerate(body):
        if statement.lineno <= line <= statement.end_lineno:
            yield statement, [each for each in body[:at] if not isinstance(each, DEFINITIONS)]
            for block in blocks_of(statement):
                yield from _statements_at(block, line)
            return


@cache
def _definitions(script: Path, count: int) -> dict[str, list[ast.AST]]:
    """Cached for each `count` of a notebook's cells."""
    found: dict[str, list[ast.AST]] = {}
    modules = project_modules(script, [script.parent, Path.cwd()]).values()
    for tree in (*filter(None, modules), *cells[:count]):
        for node in ast.walk(tree):
            if isinstance(node, DEFINITIONS):
                found.setdefault(node.name, []).append(node)
    return found


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """As `ast.walk`, without the statements and calls that only show or check values."""
    for node in nodes:
        if isinstance(node, ast.Assert):
            continue
        if isinstance(node, ast.Call) and last_name(node.func) in LOOKS:
            continue
        yield node
        yield from _walk(ast.iter_child_nodes(node))


class _UseFinder:
    def __init__(self, name: str, holder: object | None, frame: FrameType, script: Path) -> None:
        self._name = name
        self._holder = holder
        self._script = script
        self._variables = {**frame.f_globals, **frame.f_locals}

    def direct(self, statements: list[Any], resolves: bool = True) -> Usage:
        """Where names can be resolved, `config.lr` is told from `args.lr`."""
        found = Usage.NONE
        explained: set[ast.AST] = set()  # mentions of the holder that only reach one flag in it
        for node in _walk(statements):
            owner, key, is_read = _access(node)
            if self._holder is None:
                is_named = key == self._name and is_read
                if is_named and (owner is None or "globals" in ast.dump(owner)):
                    return Usage.CERTAIN
            elif owner is not None and isinstance(key, str):
                # A method, as in `vars(args).copy`, may pass on all the flags.
                is_method = isinstance(node, ast.Attribute) and not isinstance(owner, ast.Name)
                if not is_method:
                    explained.update(ast.walk(owner))
                if key == self._name and is_read and not (resolves and self._is_other(owner)):
                    return Usage.CERTAIN
            elif owner is not None and not is_read:  # as in `setattr(args, key, value)`
                explained.add(owner)
            elif resolves and node not in explained and is_read and self._is_holder(node):
                found = Usage.POSSIBLE  # all the flags are passed on at once
        return found

    def is_mentioned(self, statements: list[Any]) -> bool:
        for statement in statements:
            for node in ast.walk(statement):
                _, key, is_read = _access(node)
                if not is_read:
                    continue
                if key == self._name or (self._holder is not None and self._is_holder(node)):
                    return True
        return False

    def in_definitions(self, statements: list[Any]) -> Usage:
        """The use by the project's functions and classes that these statements can reach."""
        unseen = dict(_definitions(self._script, len(cells)))
        reached = statements
        while reached:
            reached = [each for node in _walk(reached) for each in unseen.pop(last_name(node), [])]
            if self.direct(reached, resolves=False):
                return Usage.CERTAIN
        return Usage.NONE

    def _is_holder(self, node: ast.AST) -> bool:
        value = None
        if isinstance(node, ast.Name):
            value = self._variables.get(node.id)
        return value is self._holder or value is getattr(self._holder, "__dict__", node)

    def _is_other(self, owner: ast.AST) -> bool:
        return isinstance(owner, ast.Name) and not self._is_holder(owner)


def _access(node: ast.AST) -> tuple[ast.AST | None, Any, bool]:
    """For a variable, an attribute or an item: its owner, its key if that is written out, and
    whether it is read.
    """
    is_read = isinstance(getattr(node, "ctx", None), ast.Load)
    match node:
        case ast.AugAssign(target=target):
            return *_access(target)[:2], True
        case ast.Name(id=name):
            return None, name, is_read
        case ast.Attribute(value=owner, attr=name) if name not in ("__dict__", "get", "items"):
            return owner, name, is_read
        case ast.Subscript(value=owner, slice=key):
            return owner, getattr(key, "value", None), is_read
        case ast.Call(func=ast.Name(id="getattr" | "setattr" as called), args=[owner, key, *_]):
            return owner, getattr(key, "value", None), called == "getattr"
        case ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[key, *_]):
            return owner, getattr(key, "value", None), True
    return None, None, False
