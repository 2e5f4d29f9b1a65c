"""Finding where a script replaces a setting in a copy or an instance, which cannot be watched."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from trialrun._flags.constants import last_name
from trialrun._flags.nested import Keys

_COPIES = ("copy", "deepcopy", "dict", "replace", "asdict", "vars")


def replaced_at(tree: ast.Module, keys: Keys, owner: str) -> int | None:
    """The line of the first place that may replace the setting. `owner` is its dict or class."""
    nodes, key = list(ast.walk(tree)), keys[-1]
    copies = {
        last_name(target)
        for node in nodes
        if isinstance(node, ast.Assign) and _is_copy(node.value, {keys[0], owner})
        for target in node.targets
    } - {keys[0]}
    lines = (line for node in nodes for line in _replacements(node, {keys[0], owner}, copies, key))
    return min(lines, default=None)


def merges_over_arguments(tree: ast.Module) -> bool:
    """Whether other settings replace a parser's in a new dict, as in `{**vars(args), **loaded}`."""
    copies, updated = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.Dict(names, values):
                parts = [value for name, value in zip(names, values, strict=True) if name is None]
                if any(map(_holds_arguments, parts[:-1])):
                    return True
            case ast.BinOp(left, ast.BitOr()) if _holds_arguments(left):
                return True
            case ast.Assign([target], ast.Call(called) | (ast.Dict() as called) as value):
                if last_name(called) != "vars" and _holds_arguments(value):
                    copies.add(last_name(target))
            case ast.Call(ast.Attribute(owner, "update"), [_]):
                updated.add(last_name(owner))
    return bool(copies & updated)


def _holds_arguments(node: ast.AST) -> bool:
    return any(last_name(each) in ("vars", "__dict__") for each in ast.walk(node))


def _is_copy(node: ast.AST, roots: set[str]) -> bool:
    match node:
        case ast.Call(ast.Name(name)) if name in roots:  # an instance
            return True
        case ast.Call(called, arguments) if last_name(called) in _COPIES:
            return any(last_name(x) in roots for x in (*arguments, getattr(called, "value", None)))
        case ast.Dict(names, values):
            return any(
                n is None and last_name(v) in roots for n, v in zip(names, values, strict=True)
            )
    return False


def _replacements(node: ast.AST, roots: set[str], copies: set[str], key: str) -> Iterator[int]:
    roots, sets = roots | copies, list[object]()  # the keys that `node` sets; `None` for any
    match node:
        case ast.Assign(targets, value) if not _reads(value, roots, key):
            sets += [_key_of(each) for each in targets if _root_of(each) in copies]
        case ast.Call(ast.Attribute(owner, "update"), arguments, keywords) if (
            _root_of(owner) in copies
        ):
            sets += [each.arg for each in keywords] + [k for x in arguments for k in _keys_in(x)]
        case ast.Call(ast.Name("setattr"), [owner, *_]) if _root_of(owner) in copies:
            sets += [None]
        case ast.Call(keywords=keywords) if last_name(node.func) in _COPIES and _is_copy(
            node, roots
        ):
            sets += [each.arg for each in keywords]
        case ast.Dict(values=values) if _is_copy(node, roots):
            after = [last_name(each) in roots for each in values].index(True) + 1
            sets += _keys_in(node)[after:]
        case ast.BinOp(left, ast.BitOr(), right) if last_name(left) in roots:
            sets += _keys_in(right)
        case ast.ClassDef(name) if name in roots:
            calls = (
                x for x in ast.walk(node) if isinstance(x, ast.Call) and last_name(x.func) == "cls"
            )
            sets += [each.arg for call in calls for each in call.keywords]
    if None in sets or key in sets:
        yield getattr(node, "lineno", 0)


def _keys_in(node: ast.expr) -> list[object]:
    return (
        [getattr(key, "value", None) for key in node.keys] if isinstance(node, ast.Dict) else [None]
    )


def _reads(node: ast.expr, roots: set[str], key: str) -> bool:
    return any(_key_of(each) == key and _root_of(each) in roots for each in ast.walk(node))


def _key_of(node: ast.AST) -> object:
    """`None` for a subscript that is computed, and empty for a node that has no key."""
    if isinstance(node, ast.Subscript):
        return node.slice.value if isinstance(node.slice, ast.Constant) else None
    return node.attr if isinstance(node, ast.Attribute) else ""


def _root_of(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return last_name(node)
