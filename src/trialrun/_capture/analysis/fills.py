"""The statements that fill a place only while it is empty, and those that may fill it anyway."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from trialrun._capture.analysis import steps
from trialrun._capture.analysis.calls import MISSING, word_of
from trialrun._capture.analysis.forks import asked_in, branches_of
from trialrun._capture.analysis.reach import root_of
from trialrun._capture.analysis.steps import called, calls_in, names_set

FILLS = ("update", "extend", "append", "setdefault")

_EMPTY = re.compile(
    r"None|False|True|0|''|\[\]|\(\)|\{('\w+': (None|\[\]|\{\})(, )?)*\}"
    r"|(\w+\.)?((dict|list|set|OrderedDict)\(\)|(defaultdict|field)\([\w=, ]*\))"
)
_KEEPS_ITS_ARGUMENTS = re.compile(r"[A-Z]\w*|partial|replace|dict|setattr")
_COLLECTS = re.compile(r"(?i)open|\w*(writer|logger)")  # it is for all trials' results


def may_fill(tree: ast.Module, word: str, skipped: Collection[ast.AST]) -> bool:
    """Whether a module may put something in a variable or an attribute of this name."""
    values = []
    for target, value in stores_in([tree]):
        while isinstance(target, ast.Subscript):
            target = target.value
        if word_of(target) == word:
            values.append(value)
    fields = {
        node.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef) and node.decorator_list and word in names_set(node.body)
    }
    for node in ast.walk(tree):
        if node in skipped:
            continue
        match node:
            case ast.arg(name) | ast.For(ast.Name(name)) | ast.withitem(_, ast.Name(name)):
                if name == word and not _is_an_attribute(tree, word):
                    return True
            case ast.Call(ast.Attribute(owner, method)) if method in FILLS:
                if word_of(owner) == word:
                    return True
            case ast.Call() if _KEEPS_ITS_ARGUMENTS.fullmatch(called(node)):
                values += [each.value for each in node.keywords if each.arg == word]
                if called(node) in (*fields, "setattr"):
                    values += node.args
    return any(not _EMPTY.fullmatch(ast.unparse(each)) for each in values if each not in skipped)


def _is_an_attribute(tree: ast.Module, word: str) -> bool:
    return any(isinstance(each, ast.Attribute) and each.attr == word for each in ast.walk(tree))


def stores_in(code: Iterable[ast.AST]) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target of an assignment, with its value."""
    for node in (each for top in code for each in steps.nodes_in(top)):
        if isinstance(node, ast.Assign):
            for target in node.targets:
                yield from _unpacked(target, node.value)
        elif isinstance(node, ast.AnnAssign) and node.value is not None:
            yield node.target, node.value


def _unpacked(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """In `a, b = x, y` each name gets its own value. In `a, b = f()` each gets the whole."""
    if not isinstance(target, ast.Tuple | ast.List):
        return [(target, value)]
    parts = getattr(value, "elts", [])
    if len(parts) == len(target.elts):
        return list(zip(target.elts, parts, strict=True))
    return [(each, value) for each in target.elts]


def entries_of(node: ast.expr) -> list[ast.keyword]:
    """The entries of a dict that is written out, or of an object that is built from keywords."""
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        named = ((key.value, value) for key, value in pairs if isinstance(key, ast.Constant))
        return [ast.copy_location(ast.keyword(str(key), value), value) for key, value in named]
    if isinstance(node, ast.Call) and re.search(r"(?i)dict|conf|namespace|update", called(node)):
        return node.keywords
    return []


def fills_in(scope: ast.AST) -> Iterator[tuple[ast.expr, int, list[ast.stmt], Any]]:
    """Each slot, the line that finds it empty, the statements that then run, and what is empty."""
    nodes = steps.nodes_in(scope)
    assignments = [each for each in nodes if isinstance(each, ast.Assign)]
    for node in nodes:
        test: Any = getattr(node, "test", None)
        if isinstance(node, ast.If) and asked_in(test):
            slots = asked_in(test)
            blocks = branches_of(node, scope)
        elif isinstance(node, ast.Try) and len(node.body) == 1:
            slots = asked_in(getattr(node.body[0], "value", node))
            blocks = [each.body for each in node.handlers]
        elif isinstance(node, ast.Assign | ast.Return | ast.Expr) and node.value is not None:
            calls = (each for each in calls_in([node.value]) if called(each) == "setdefault")
            slots = [slot for each in calls for slot in asked_in(each)]
            blocks = [[node]]
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.BoolOp):
                test = node.value  # as in `x = x or build()`
                slots = asked_in(node.value.values[0])
            elif isinstance(node, ast.Assign) and isinstance(node.value, ast.IfExp):
                test = node.value.test
                slots = asked_in(test)
        else:
            continue
        local = {each.id for each in slots if isinstance(each, ast.Name)}
        for each in assignments:  # as in `rows = CACHE.get(key)`
            if each.lineno < node.lineno and local & names_set(each.targets):
                slots += asked_in(each.value)
        for slot in slots:
            for block in blocks:
                if any(changes(each, slot) for each in block) and not _opens_a_log(block):
                    yield slot, node.lineno, block, _empty_for(slot, test, block)


def _opens_a_log(block: list[ast.stmt]) -> bool:
    made = (value for _, value in stores_in(block) if isinstance(value, ast.Call))
    return any(_COLLECTS.fullmatch(called(each)) for each in made)


def _empty_for(slot: ast.expr, test: ast.expr | None, block: list[ast.stmt]) -> Any:
    if test is None or not hasattr(slot, "lineno"):  # it is not written out, as with `in`
        return MISSING
    for target, value in stores_in(block):
        if ast.unparse(target) == ast.unparse(slot) and ast.unparse(value) == "False":
            return True  # as in `if is_first:`
    for node in ast.walk(test):
        match node:
            case ast.Compare(left, _, [ast.Constant(None | bool() as empty)]):
                if left is slot or slot not in ast.walk(test):
                    return empty
    return []


def changes(code: ast.AST, slot: ast.expr) -> bool:
    root = root_of(slot)
    for node in steps.nodes_in(code):
        if isinstance(node, ast.Call) and called(node) in FILLS:
            places = asked_in(node) or [getattr(node.func, "value", node)]
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            places = [node]  # type: ignore[list-item]
        else:
            continue
        texts = (f"{ast.unparse(each)}[" for each in places if root_of(each) == root)
        if any(text.startswith(f"{ast.unparse(slot)}[") for text in texts):
            return True
    return False


def computed_in(statement: ast.stmt) -> Iterator[ast.AST]:
    """The values that it computes. Its targets are left out: their other uses say nothing."""
    for step in steps.steps_in(ast.Module([statement], [])):
        for node in step.nodes:
            node = getattr(node, "value", None) if isinstance(node, ast.stmt) else node  # type: ignore[assignment]
            if isinstance(node, ast.Call) and called(node) in FILLS:
                yield from (*node.args, *node.keywords)
            elif node is not None:
                yield node
