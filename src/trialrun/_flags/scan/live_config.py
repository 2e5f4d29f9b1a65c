"""What a script's source does with a library's `config`: whether it reads it, and what it sets."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from trialrun._flags.scan.constants import literal

_SETTERS = ("update", "setdefaults")


class ConfigUses:
    def __init__(self, tree: ast.Module, library: str) -> None:
        self._nodes = list(ast.walk(tree))
        self._runs = {library, f"{library}.run"}
        self._aliases: set[str] = set()
        for node in self._nodes:
            match node:
                case ast.Assign([target], ast.Call(called)) | ast.withitem(
                    ast.Call(called), target
                ):
                    if target and ast.unparse(called).endswith("init"):
                        self._runs.add(ast.unparse(target))
        for node in self._nodes:
            match node:
                case ast.Assign([target], value) if self._is_config(value):
                    self._aliases.add(ast.unparse(target))

    @property
    def is_read(self) -> bool:
        written = {
            node.value
            for node in self._nodes
            if isinstance(node, ast.Attribute | ast.Subscript)
            and (isinstance(node.ctx, ast.Store) or getattr(node, "attr", "") in _SETTERS)
        }
        return any(self._is_config(node) and node not in written for node in self._nodes)

    def settings(self) -> Iterator[dict[str, Any] | None]:
        """What each statement sets after `init`; `None` if the source does not show the keys."""
        for node in self._nodes:
            match node:
                case ast.Assign([ast.Attribute(owner, key)], value) if self._holds(owner):
                    yield from _literals([(ast.Constant(key), value)])
                case ast.Assign([ast.Subscript(owner, index)], value) if self._holds(owner):
                    yield from _literals([(index, value)])
                case ast.Call(ast.Attribute(owner, method), [given, *_]):
                    if method in _SETTERS and self._holds(owner):
                        yield from _literals(_pairs(given))

    def _is_config(self, node: ast.AST) -> bool:
        match node:
            case ast.Attribute(owner, "config", ast.Load()):
                return isinstance(owner, ast.Call) or ast.unparse(owner) in self._runs
        return False

    def _holds(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Name | ast.Attribute):
            return False
        return self._is_config(node) or ast.unparse(node) in self._aliases


Pairs = list[tuple[ast.expr | None, ast.expr]]


def _pairs(node: ast.expr) -> Pairs:
    match node:
        case ast.Dict(keys, values):
            return list(zip(keys, values, strict=True))
        case ast.Call(ast.Name("dict"), [], keywords):
            return [(ast.Constant(each.arg), each.value) for each in keywords]
    return [(None, node)]


def _literals(pairs: Pairs) -> Iterator[dict[str, Any] | None]:
    """A value that is computed describes the run, and is no setting."""
    for key, value in pairs:
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            with suppress(ValueError):
                yield {key.value: literal(value)}
        else:
            yield None
