"""The terms in which `flow` follows a flag's value through the source."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._flags.nested import Keys
from trialrun._flags.scan.constants import last_name
from trialrun._flags.scan.modules import DEFINITIONS, find_module, search_path

# These show, save or check a value, and so do not make it matter.
LOOKS = {
    *("print", "pprint", "info", "debug", "warning", "write", "hasattr", "isinstance", "type"),
    *("dump", "safe_dump", "save", "log_params", "log_hyperparams", "add_hparams", "add_text"),
    *("makedirs", "mkdir", "SummaryWriter"),
}
_TRACKING = ("wandb.init", "wandb.config.update")
_WORDING = {"str", "repr", "format", "dumps", "pformat", "to_yaml", "join", "sorted", "items"}
_RESULT = re.compile(r"(?i)(loss|acc|accuracy|score|error|reward)\W*$")


class Sight(NamedTuple):
    """Where the running script shows what a replacement has left in a variable."""

    path: str
    function: str
    lines: range  # of the statement, after which the variable has it
    last_line: int  # of the outermost loop around that, if any
    variable: str  # as in `cfg` or `self.cfg`
    keys: Keys  # the part of the settings that the variable holds
    callee: str = ""  # the function that the statement calls, if the variable is its parameter


class Replacement:
    """A place that may put another value where the flags under `keys` had theirs."""

    def __init__(self, keys: Keys, where: str, literal: list[Any]) -> None:
        self.keys = keys
        self.where = where
        self.literal = literal  # the new value, if the source gives it
        self.is_conditional = False
        self.in_child = False
        self.is_watched = True  # it changes only the original, in the script's own process
        self.sight: Sight | None = None


class Carrier(NamedTuple):
    """The settings, a part of them, or one flag's value."""

    keys: Keys
    replacements: list[Replacement]  # shared by all the names and parts of one object
    is_watched: bool = False  # the original, whose changes are seen as they happen
    variable: tuple[str, Keys] | None = None  # the name that led to it, and that name's keys

    def copy(self) -> Carrier:
        return Carrier(self.keys, list(self.replacements))


class Weight(IntEnum):
    SHOWN = 1
    USED = 2


class ValueRead(NamedTuple):
    keys: Keys
    replacements: tuple[Replacement, ...]
    weight: Weight


class Doubt(NamedTuple):
    """A replacement that a flag's readers may get."""

    name: str
    keys: Keys
    replacement: Replacement
    decides: bool  # if it happens, no reader gets the flag's own value
    is_last: bool  # no other comes between it and the readers


class Definition(NamedTuple):
    node: Any  # of a function or a class
    scope: Scope


class Imported(NamedTuple):
    name: str  # dotted, with the member last if there is one
    level: int

    def file(self, importer: Path, script: Path) -> Path | None:
        """The project's module that holds the member."""
        folders = search_path([script.parent])
        if self.level:
            folders = list(importer.parents[self.level - 1 : self.level])
        module = self.name.rpartition(".")[0]
        if not module:
            return None
        return find_module(module, folders)


class Scope:
    def __init__(self, path: Path, function: str = "<module>", parent: Scope | None = None) -> None:
        self.path = path
        self.function = function
        self.parent = parent
        self.variables: dict[str, Any] = {}  # `x["a"]` and `x.a` are both "x.a"
        self.own_dicts: set[str] = set()  # variables whose entries are followed
        self.shared: set[str] = set()  # declared `global` or `nonlocal`
        self.open_statements: list[ast.stmt] = []
        self.may_have_left = False  # by `return`, `break` or `continue`
        self.result: Carrier | None = None

    def find(self, name: str) -> Any:
        for scope in self.chain():
            if name in scope.variables or name.partition(".")[0] in scope.variables:
                return scope.variables.get(name)
        return None

    def chain(self) -> Iterator[Scope]:
        yield self
        if self.parent is not None:
            yield from self.parent.chain()

    def carriers(self, prefix: str = "") -> list[Carrier]:
        items = (item for scope in self.chain() for item in scope.variables.items())
        return [v for name, v in items if isinstance(v, Carrier) and name.startswith(prefix)]

    def declare(self, statement: ast.stmt) -> None:
        """Note the names that a definition or an import binds."""
        if isinstance(statement, DEFINITIONS):
            self.variables[statement.name] = Definition(statement, self)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            module = getattr(statement, "module", None)
            level = getattr(statement, "level", 0)
            for alias in statement.names:
                name = f"{module}.{alias.name}" if module else alias.name
                self.variables[alias.asname or alias.name] = Imported(name, level)


def key_of(node: ast.Attribute | ast.Subscript) -> Any:
    """The attribute's name or the item's key; `None` if it is computed."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return constant_key(node.slice)


def constant_key(node: ast.AST | None) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    return None


def position(node: ast.AST) -> tuple[int, int]:
    """Where an expression ends, which tells it from those that it begins with."""
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def variable_name(node: ast.AST) -> str:
    """Empty unless it is a name, or a name's attribute or item by a written key."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(key_of(node), str):
        owner = variable_name(node.value)
        if owner:
            return f"{owner}.{key_of(node)}"
    return ""


def is_look(node: ast.AST) -> bool:
    """Whether this is a call that only shows, saves or checks its arguments."""
    if isinstance(node, ast.Expr):
        node = node.value
    if not isinstance(node, ast.Call):
        return False
    return last_name(node.func) in LOOKS or variable_name(node.func) in _TRACKING


def worded_parts(node: ast.AST) -> list[ast.AST] | None:
    """The parts of an expression that only puts values into text, or into a row to save."""
    match node:
        case ast.JoinedStr(values=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts):
            return list(parts)
        case ast.Dict(values=parts):
            return list(parts)
        case ast.FormattedValue(value=part) | ast.Starred(value=part) | ast.keyword(value=part):
            return [part]
        case ast.BinOp(ast.Constant(str()) | ast.JoinedStr() as left, ast.Mod() | ast.Add(), right):
            return [left, right]
        case ast.Call(called, arguments, keywords) if last_name(called) in _WORDING:
            return [getattr(called, "value", called), *arguments, *keywords]
    return None


def names_a_result(node: ast.AST) -> bool:
    """Whether this is a text such as "loss:", after which a value is no mere echo of a flag."""
    text = constant_key(node)
    return isinstance(text, str) and bool(_RESULT.search(text))
