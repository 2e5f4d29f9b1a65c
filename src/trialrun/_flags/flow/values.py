"""Following a flag's value through expressions: parts of the settings, copies, and uses."""

from __future__ import annotations

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trialrun._flags.flow.carriers import (
    Carrier,
    Definition,
    Replacement,
    Scope,
    Sight,
    ValueRead,
    Weight,
    constant_key,
    is_look,
    key_of,
    names_a_result,
    position,
    variable_name,
    worded_parts,
)
from trialrun._flags.nested import Keys
from trialrun._flags.scan.constants import is_main_guard, last_name, literal
from trialrun._values.conversion import to_jsonable

_COPYING = re.compile(
    r"(deep)?copy|_?replace|clone|model_(copy|dump)|(_?as|to_|e|Easy|Attr|Ordered)?[dD]ict"
    r"|(Simple)?Namespace|Munch|Box|to_container"
)
_LAUNCHING = {"system", "Popen", "check_call", "check_output", "execv", "execvp", "subprocess"}
_ARGUMENTS_WITH_FALLBACK = {"get": 2, "getenv": 2, "pop": 2, "getattr": 3}


class ValueFlow(ABC):
    """Whatever is not understood counts as a use, so doubt never makes a flag look replaced."""

    scope: Scope

    def __init__(self, paths: Iterable[Keys], is_plain: bool) -> None:
        """`is_plain` settings compute no entry from the others, as a property would."""
        self.leaves = set(paths)
        self.known = {keys[:count] for keys in self.leaves for count in range(len(keys) + 1)}
        self._is_plain = is_plain
        self.readings: list[ValueRead] = []
        self.followed: set[tuple[Path, int, int]] = set()  # the expressions that give a flag
        self.reads_back = False  # a program or a tracker may hand on what was only saved
        self.sources: dict[ast.AST, Carrier | None] = {}  # the calls that are running now
        self.is_conditional = self.in_loop = self.in_child = False
        self._certain: dict[tuple[ast.AST, Keys], Replacement] = {}

    @abstractmethod
    def call(self, node: ast.Call) -> Carrier | None:
        """Follow a call of anything but the settings' own methods and what copies them."""

    @abstractmethod
    def visit(self, definition: Definition) -> None:
        """Follow a function or a class that is only named, since it may run."""

    def use(self, carrier: Carrier | None, weight: Weight = Weight.USED) -> None:
        if carrier is not None:
            self.readings.append(ValueRead(carrier.keys, tuple(carrier.replacements), weight))

    def consume(self, nodes: Iterable[ast.AST], weight: Weight = Weight.USED) -> None:
        is_result = False  # the node follows a text such as "loss:"
        for node in nodes:
            parts = None
            if weight is Weight.SHOWN:
                parts = worded_parts(node)
            own_weight = Weight.USED if is_result else weight
            if parts is not None and not is_result:
                self.consume(parts, weight)
            elif weight is Weight.SHOWN and isinstance(node, ast.Name):
                for carrier in (self._variable(node.id), *self.scope.carriers(f"{node.id}.")):
                    self.use(carrier, own_weight)
            else:
                self.use(self.value(node), own_weight)
            is_result = names_a_result(node)

    def value(self, node: ast.AST | None) -> Carrier | None:
        """What `node` carries. All else that it reads is noted as used."""
        if node is None:
            return None
        carrier = self._value(node)
        if carrier is not None and carrier.keys in self.leaves:
            self.followed.add((self.scope.path, *position(node)))
        return carrier

    def _value(self, node: ast.AST) -> Carrier | None:
        if node in self.sources:
            return self.sources[node]
        match node:
            case ast.Name(name):
                for member in self.scope.carriers(f"{name}."):
                    self.use(member)
                if name in ("globals", "locals", "eval", "exec"):
                    self.use_all()
                return self._variable(name)
            case ast.Attribute() | ast.Subscript():
                return self._member(node)
            case ast.Call():
                words = variable_name(node.func).split(".")
                self.reads_back |= not _LAUNCHING.isdisjoint(words)
                if words[-1] == "save_hyperparameters":  # Lightning's reads its caller's frame
                    self.use_all()
                return self._call(node)
            case ast.Dict(keys, values) if None in keys:
                return self._merge(node, list(zip(keys, values, strict=True)))
            case ast.BinOp(left, ast.BitOr(), right):
                return self._merge(node, [(None, left), (None, right)])
            case ast.DictComp() if settings := self._settings_at(_filtered_dict(node)):
                self.consume(node.generators[0].ifs)
                return settings.copy()
            case ast.DictComp() | ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                with self.within(is_branch=False, is_loop=True):
                    self.consume(ast.iter_child_nodes(node))
                return None
        self.consume(ast.iter_child_nodes(node))
        return None

    def use_all(self) -> None:
        for carrier in self.scope.carriers():
            self.use(carrier)

    def _variable(self, name: str) -> Carrier | None:
        found = self.scope.find(name)
        if isinstance(found, Definition):
            self.visit(found)
        if not isinstance(found, Carrier):
            return None
        return found._replace(variable=(name, found.keys))

    def _member(self, node: ast.Attribute | ast.Subscript) -> Carrier | None:
        name = variable_name(node)
        self.reads_back |= name in ("wandb.config", "run.config")
        found = self._variable(name)
        if found is not None:
            return found
        if name and variable_name(node.value) in self.scope.own_dicts:
            return None
        key = key_of(node)
        if isinstance(node.value, ast.Call) and last_name(node.value.func) == "parse_known_args":
            if key == 0:
                return self.value(node.value)
            return None
        owner = self.value(node.value)
        if isinstance(node, ast.Subscript):
            self.consume([node.slice])
        if key == "__dict__":
            return owner
        return self._part(owner, key)

    def _part(self, owner: Carrier | None, key: Any) -> Carrier | None:
        if owner is None:
            return None
        if (*owner.keys, key) in self.known:
            return owner._replace(keys=(*owner.keys, key))
        is_method = isinstance(key, str) and hasattr(dict, key)
        if key is None or is_method or owner.keys in self.leaves or not self._is_plain:
            self.use(owner)
        return None

    def _call(self, node: ast.Call) -> Carrier | None:
        called, arguments = last_name(node.func), node.args
        owner = self._settings_at(getattr(node.func, "value", None))
        if is_look(node):
            self.use(owner, Weight.SHOWN)
            self.consume([*arguments, *node.keywords], Weight.SHOWN)
            return None
        if called in ("vars", "float", "int") and len(arguments) == 1:
            return self.value(arguments[0])
        fallback = self._fallback(node)
        if fallback is not None:
            return fallback
        if called in ("getattr", "setattr") and len(arguments) > 1:
            holder, key, *rest = arguments
            owner = self.value(holder)
            self.consume([key])
            if called == "setattr" and rest:
                self.store(owner, constant_key(key), rest[0])
                return None
            self.consume(rest)
            return self._part(owner, constant_key(key))
        parts: list[tuple[Any, ast.expr]] = [(None, each) for each in arguments]
        for keyword in node.keywords:
            name = ast.Constant(keyword.arg) if keyword.arg else None
            parts.append((name, keyword.value))
        if owner is not None:
            return self._method(owner, called, node, parts)
        settings_class = self._settings_at(node.func)
        if settings_class is not None:
            return self._update(settings_class.copy(), parts)
        if _COPYING.fullmatch(called):
            return self._merge(node, parts)
        return self.call(node)

    def _fallback(self, node: ast.Call) -> Carrier | None:
        """As in `best.get("lr", args.lr)`, where a flag counts only if the key is missing."""
        count = _ARGUMENTS_WITH_FALLBACK.get(last_name(node.func))
        if len(node.args) != count or node.keywords or constant_key(node.args[-2]) is None:
            return None
        if last_name(node.func) == "getattr":
            source = node.args[0]
        else:
            source = getattr(node.func, "value", node.func)
        flag = self._part_at(node.args[-1])
        if flag is None or flag.keys not in self.leaves or self._part_at(source):
            return None
        self.consume([source])
        replacement = self.replacement(flag.keys, None, is_watched=False, is_optional=True)
        return Carrier(flag.keys, [*flag.replacements, replacement])

    def _settings_at(self, node: ast.AST | None) -> Carrier | None:
        found = self._part_at(node)
        if found is None or found.keys in self.leaves:
            return None
        return found

    def _part_at(self, node: ast.AST | None) -> Carrier | None:
        """What a name, an attribute or an item carries. Unlike `value`, it notes no use."""
        if node is None:
            return None
        if isinstance(node, ast.Call) and last_name(node.func) == "vars" and node.args:
            return self._part_at(node.args[0])
        found = self.scope.find(variable_name(node))
        if isinstance(found, Carrier):
            found = found._replace(variable=(variable_name(node), found.keys))
        elif isinstance(node, ast.Attribute | ast.Subscript):
            found = self._settings_at(node.value)
            if found is not None and key_of(node) != "__dict__":
                found = found._replace(keys=(*found.keys, key_of(node)))
        if isinstance(found, Carrier) and found.keys in self.known:
            return found
        return None

    def _method(
        self, owner: Carrier, name: str, node: ast.Call, parts: list[Any]
    ) -> Carrier | None:
        if name == "get" and node.args:
            self.consume(node.args)
            return self._part(owner, constant_key(node.args[0]))
        if name == "update":
            self._update(owner, parts)
            return None
        if _COPYING.fullmatch(name):
            return self._update(owner.copy(), parts)
        self.use(owner)
        self.consume([*node.args, *node.keywords])
        return None

    def _merge(self, node: ast.AST, parts: list[tuple[Any, ast.expr]]) -> Carrier | None:
        """A new object from these keys and values. With no key, a value gives all of its own."""
        for at, (key, part) in enumerate(parts):
            carrier = self.value(part)
            if key is None and carrier is not None and carrier.keys not in self.leaves:
                return self._update(carrier.copy(), parts[at + 1 :])
            self.use(carrier)
        if isinstance(node, ast.Call):
            self.consume([node.func])
        return None

    def _update(self, owner: Carrier, parts: list[tuple[Any, ast.expr]]) -> Carrier:
        for key, part in parts:
            if key is None and isinstance(part, ast.Dict):
                self._update(owner, list(zip(part.keys, part.values, strict=True)))
            else:
                if key is not None:
                    self.consume([key])
                self.store(owner, constant_key(key), part)
        return owner

    def store(self, owner: Carrier | None, key: Any, node: ast.expr | None) -> None:
        """`owner[key]` becomes `node`. `None` stands for a key or a value that is not known."""
        start = len(self.readings)
        self.use(self.value(node))
        if owner is None:
            return
        keys = owner.keys if key is None else (*owner.keys, key)
        if owner.keys in self.leaves:  # an item of a list
            self.use(owner)
        elif keys in self.known and not self.reads_since(start, keys):
            owner.replacements.append(self.replacement(keys, node, owner.is_watched))
            if owner.variable is not None:
                self.show_in(owner, *owner.variable)

    def reads_since(self, start: int, keys: Keys) -> bool:
        """Whether the new value is computed from the old."""
        readings = self.readings[start:]
        return any(keys[: len(each.keys)] == each.keys for each in readings)

    def replacement(
        self, keys: Keys, node: ast.expr | None, is_watched: bool, is_optional: bool = False
    ) -> Replacement:
        scope = self.scope
        known = []
        with suppress(ValueError):
            if node is not None and keys in self.leaves:
                known = [to_jsonable(literal(node))]
        statement = scope.open_statements[-1]
        new = Replacement(keys, f"{scope.path.name} line {statement.lineno}", known)
        branches = (each for each in scope.open_statements if not is_main_guard(each))
        in_branch = scope.may_have_left or any(isinstance(each, ast.If) for each in branches)
        if not (in_branch or is_optional):  # so every call of its function shares one replacement
            new = self._certain.setdefault((statement, keys), new)
        elif self.in_loop and keys in self.leaves:  # other rounds may keep the value
            self.use(Carrier(keys, []))
        new.is_conditional |= self.is_conditional or scope.may_have_left
        new.is_watched &= is_watched
        new.in_child |= self.in_child
        return new

    def show_in(self, carrier: Carrier, variable: str, keys: Keys, callee: str = "") -> None:
        """The current statement leaves `carrier` in `variable`."""
        scope = self.scope
        statement = scope.open_statements[-1]
        loops = (each for each in scope.open_statements if isinstance(each, ast.For | ast.While))
        last_line = next(loops, statement).end_lineno or 0
        lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
        sight = Sight(str(scope.path), scope.function, lines, last_line, variable, keys, callee)
        for replacement in carrier.replacements:
            replacement.sight = replacement.sight or sight

    @contextmanager
    def within(self, is_branch: bool, is_loop: bool = False) -> Iterator[None]:
        before = self.is_conditional, self.in_loop, self.in_child, self.scope
        self.is_conditional |= is_branch or self.scope.may_have_left
        self.in_loop |= is_loop
        try:
            yield
        finally:
            self.is_conditional, self.in_loop, self.in_child, self.scope = before


def _filtered_dict(node: ast.DictComp) -> ast.expr | None:
    """The `d` of `{k: v for k, v in d.items() if ...}`."""
    match node.generators:
        case [ast.comprehension(ast.Tuple(names), ast.Call(ast.Attribute(source, "items")))]:
            if list(map(ast.unparse, names)) == [ast.unparse(node.key), ast.unparse(node.value)]:
                return source
    return None
