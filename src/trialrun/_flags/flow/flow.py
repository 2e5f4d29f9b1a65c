"""Following the settings through a project's statements and calls, without running any.

It lists each place where a flag's value is read, with the replacements that may have come before.
A copy of the settings cannot be watched at run time, so only the source tells whether training
reads the copy or the original.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from trialrun._flags.flow.calls import (
    FUNCTIONS,
    Named,
    by_parameter,
    childs_call,
    function_of,
    functions_at,
    is_only_definition,
    is_starred,
    only_value,
    running_call,
    takes_values,
    tree_of,
    written_entries,
)
from trialrun._flags.flow.carriers import (
    Carrier,
    Definition,
    Imported,
    Scope,
    Weight,
    is_look,
    key_of,
    variable_name,
    worded_parts,
)
from trialrun._flags.flow.values import ValueFlow
from trialrun._flags.nested import Keys
from trialrun._flags.scan.constants import is_main_guard, last_name
from trialrun._flags.scan.modules import DEFINITIONS, blocks_of, is_installed

_MOST_CALLS = 1000
_SOURCES = re.compile(r"parse_\w*args|(safe_|full_)?loads?|merge|create|structured|cli|compose")
_STARTERS = ("Process", "spawn", "start_processes", "apply", "apply_async", "submit")
_RUN_NAME = re.compile(r"(?i)(.*[._])?(run|exp|experiment|out|output|log|save)_?(name|dir|id)")

_READS_ITS_FRAME = ("locals", "vars", "eval", "exec", "inspect", "save_hyperparameters")


class Flow(ValueFlow):
    def __init__(self, script: Path, paths: Iterable[Keys], is_plain: bool) -> None:
        super().__init__(paths, is_plain)
        self._script = script
        self.passed: set[Keys] = set()  # the flags that are passed to the project's functions
        self._modules: dict[Path, Scope] = {}
        self._globals: dict[str, Carrier] = {}  # constants that have yet to be assigned
        self._calls: Counter[Any] = Counter()
        self._results: dict[Any, Carrier | None] = {}
        self._running_line = 0  # in the frame that is being followed
        self._depth = 0

    def from_constants(self) -> None:
        self._globals = {str(keys[0]): Carrier(keys[:1], [], True) for keys in self.leaves}
        self.scope = self._module(self._script)
        self._run_body(getattr(tree_of(self._script), "body", []))

    def from_parameters(self, code: Any, keys: Mapping[str, Keys], is_watched: bool) -> None:
        """A library calls the function that has this `code`, with parts of the settings."""
        path = Path(code.co_filename)
        functions = functions_at(path, code.co_firstlineno)
        if functions and not is_installed(path):
            self.scope = Scope(path, code.co_name, self._module(path))
            self.scope.variables = {n: Carrier(each, [], is_watched) for n, each in keys.items()}
            self._run_body(functions[-1].body)
            self.use(self.scope.result)

    def from_call(self, frame: FrameType | None) -> None:
        """The project's innermost running call is about to return the settings."""
        while frame is not None and is_installed(frame.f_code.co_filename):
            frame = frame.f_back
        result: Carrier | None = Carrier((), [], is_watched=True)
        while frame is not None and not is_installed(frame.f_code.co_filename):
            path = Path(frame.f_code.co_filename)
            call = running_call(frame)
            if call is None or not (self.sources or _SOURCES.fullmatch(last_name(call.func))):
                break
            self.sources[call] = result
            self._running_line = call.lineno
            self.scope = self._module(path)
            functions = functions_at(path, call.lineno)
            if functions:
                self.scope = Scope(path, frame.f_code.co_name, self.scope)
                self._run_body(functions[-1].body)
            else:
                self._run_body(getattr(tree_of(path), "body", []))
                if frame.f_globals.get("__name__") != "__main__":
                    self.use_all()  # whatever imports the module may read its variables
            result = self.scope.result
            frame = frame.f_back
        self.use(result)

    def _module(self, path: Path) -> Scope:
        if path not in self._modules:
            self._modules[path] = Scope(path)
            for statement in getattr(tree_of(path), "body", []):
                self._modules[path].declare(statement)
        return self._modules[path]

    def _run_body(self, body: list[ast.stmt]) -> None:
        scope = self.scope
        self._run(body)
        for name, found in list(scope.variables.items()):
            if isinstance(found, Definition) and found.node.decorator_list:  # a library may call it
                self.visit(found)
            elif isinstance(found, Carrier) and name.startswith("self."):
                self.use(found)

    def _run(self, block: list[ast.stmt]) -> None:
        for statement in block:
            self.scope.open_statements.append(statement)
            self._statement(statement)
            self.scope.open_statements.pop()

    def _statement(self, statement: ast.stmt) -> None:
        self.scope.declare(statement)
        match statement:
            case ast.Assign([target], node) | ast.AnnAssign(target, _, ast.expr() as node):
                self._assign(target, node)
            case ast.Return(node):
                self._return(node)
            case ast.Break() | ast.Continue():
                self.scope.may_have_left = True
            case ast.Global(names) | ast.Nonlocal(names):
                self.scope.shared.update(names)
            case ast.Assert() | ast.If(body=[ast.Raise()], orelse=[]):
                pass
            case ast.For(iter=items, body=body) if all(map(is_look, body)):
                self.consume([items], Weight.SHOWN)
                self._run(body)
            case ast.ClassDef(name) if self.scope.parent is None and name in self._globals:
                self.scope.variables[name] = self._globals.pop(name)
            case ast.Import(aliases) | ast.ImportFrom(_, aliases) if self.scope.parent is None:
                for name in self._globals.keys() & {each.asname or each.name for each in aliases}:
                    self.scope.variables[name] = self._globals.pop(name)
            case ast.ClassDef(body=body):
                self.consume(each for each in body if not isinstance(each, DEFINITIONS))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.consume([statement.args, *statement.decorator_list])
            case ast.If() | ast.For() | ast.While() | ast.With() | ast.Try():
                self._compound(statement)
            case _:
                self.consume([statement])

    def _compound(self, statement: ast.stmt) -> None:
        children = ast.iter_child_nodes(statement)
        self.consume(c for c in children if not isinstance(c, ast.stmt | ast.ExceptHandler))
        is_certain = isinstance(statement, ast.With) or is_main_guard(statement)
        for block in blocks_of(statement):
            if not block:
                continue
            lines = range(block[0].lineno, (block[-1].end_lineno or 0) + 1)
            is_running = not self._depth and self._running_line in lines
            is_loop = isinstance(statement, ast.For | ast.While)
            with self.within(not (is_certain or is_running), is_loop):
                self._run(block)

    def _return(self, node: ast.expr | None) -> None:
        carrier = self.value(node)
        if self.scope.result is None:
            self.scope.result = carrier
        elif carrier is None or carrier.replacements is not self.scope.result.replacements:
            self.use(carrier)
        self.scope.may_have_left = True

    def _assign(self, target: ast.expr, node: ast.expr | None) -> None:
        """`node` is `None` for a value that is not known."""
        if isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, node)
            return
        name = variable_name(target)
        if self.scope.parent is None and name in self._globals:
            self._assign_constant(name, node)
        elif _RUN_NAME.fullmatch(name) and node and worded_parts(node) is not None:
            self.consume([node], Weight.SHOWN)
        elif self._is_followed(target):
            self._bind(name, node)
        elif isinstance(target, ast.Attribute | ast.Subscript):
            if isinstance(target, ast.Subscript):
                self.consume([target.slice])
            self.store(self.value(target.value), key_of(target), node)
        elif node is None:
            self.consume([target])
        else:
            self.consume([target, node])

    def _assign_constant(self, name: str, node: ast.expr | None) -> None:
        """The first assignment of a global that holds flags."""
        if node is not None:
            self.consume([node])
        self.scope.variables[name] = self._globals.pop(name)
        if node is not None and any(takes_values(each) for each in ast.walk(node)):
            for keys in self.leaves:
                if keys[0] == name:
                    self.use(Carrier(keys, []), Weight.SHOWN)

    def _is_followed(self, target: ast.expr) -> bool:
        name = variable_name(target)
        if isinstance(target, ast.Name):
            return name not in self.scope.shared
        owner = name.rpartition(".")[0]
        return owner == "self" or owner in self.scope.own_dicts

    def _unpack(self, targets: list[ast.expr], node: ast.expr | None) -> None:
        nodes: Sequence[ast.expr | None] = [None] * len(targets)
        names = set(map(variable_name, targets))
        is_swap = node is not None and not names.isdisjoint(map(variable_name, ast.walk(node)))
        if isinstance(node, ast.Tuple) and len(node.elts) == len(targets) and not is_swap:
            nodes = node.elts
        elif isinstance(node, ast.Call) and last_name(node.func) == "parse_known_args":
            nodes = [node, *nodes[1:]]
        elif node is not None:
            self.consume([node])
        for target, each in zip(targets, nodes, strict=True):
            self._assign(target, each)

    def _bind(self, name: str, node: ast.expr | None) -> None:
        scope = self.scope
        start = len(self.readings)
        entries = written_entries(node)
        if entries and not isinstance(scope.variables.get(name), Carrier):
            scope.variables[name] = None
            scope.own_dicts.add(name)
            for key, each in entries.items():
                self._bind(f"{name}.{key}", each)
            return
        new = self.value(node)
        old = scope.variables.get(name)
        if new is not None and new.keys in self.leaves:
            new = new.copy()
            if name.startswith("self."):
                self.use(new)  # a library's base class may read it
        if isinstance(old, Carrier) and new is None:
            is_constant = old.is_watched and old.keys in self.leaves
            if is_constant or self.reads_since(start, old.keys):
                self.use(old)
            else:
                replacement = self.replacement(old.keys, node, is_watched=False)
                new = Carrier(old.keys, [*old.replacements, replacement])
        elif isinstance(old, Carrier) and new is not None and self.is_conditional:
            follows_on = new.keys == old.keys and set(old.replacements) <= set(new.replacements)
            if not follows_on:
                self.use(old)
        scope.variables[name] = new
        if new is not None:
            self.show_in(new, name, new.keys)

    def call(self, node: ast.Call) -> Carrier | None:
        function, arguments, keywords = node.func, node.args, node.keywords
        in_child = None
        if last_name(function) in _STARTERS:
            in_child = childs_call(node)
        if in_child:
            function, arguments = in_child
            keywords = []
        given = [self.value(each) for each in arguments]
        named = [(each.arg, self.value(each.value)) for each in keywords]
        has_starred = any(is_starred(each) for each in arguments)
        if not has_starred:
            given, named = self._without_ignored(function, given, named)
        carriers = [each for each in (*given, *(value for _, value in named)) if each]
        definition = None
        bound = None
        if carriers:
            definition = self._definition(function)
        if definition is not None:
            bound = by_parameter(definition.node, given, named)
        if bound is None or definition is None or has_starred:
            for carrier in carriers:
                self.use(carrier)
            found = self.scope.find(variable_name(function))
            if isinstance(found, Definition) and not carriers:
                return self._enter(found, {})
            self.consume([function])
            return None
        with self.within(is_branch=False):
            if in_child:
                self.in_child = True
                bound = {name: each.copy() for name, each in bound.items()}
            for name, carrier in bound.items():
                if is_only_definition(definition):
                    self.passed.add(carrier.keys)
                self.show_in(carrier, name, carrier.keys, function_of(definition.node).name)
            return self._enter(definition, bound)

    def _without_ignored(
        self, function: ast.expr, given: list[Carrier | None], named: Named
    ) -> tuple[list[Carrier | None], Named]:
        """Drop the carriers that go to a parameter which the called method never mentions."""
        if not isinstance(function, ast.Attribute):
            return given, named
        creation: Any = function.value
        if isinstance(creation, ast.Name):
            creation = only_value(self.scope.path, creation.id)
        if not isinstance(creation, ast.Call):
            return given, named
        kind = self._definition(creation.func)
        if kind is None or not isinstance(kind.node, ast.ClassDef) or not is_only_definition(kind):
            return given, named
        methods = (each for each in kind.node.body if isinstance(each, ast.FunctionDef))
        method = next((each for each in methods if each.name == function.attr), None)
        if method is None or method.decorator_list:
            return given, named
        names = [each.arg for each in (*method.args.posonlyargs, *method.args.args)][1:]
        words = {last_name(each) for each in ast.walk(method)}
        if not words.isdisjoint(_READS_ITS_FRAME):
            return given, named
        ignored = set(names) - words

        def kept(name: str | None, carrier: Carrier | None) -> Carrier | None:
            if carrier is None or name not in ignored:
                return carrier
            self.passed.add(carrier.keys)
            return None

        by_place = [*map(kept, names, given), *given[len(names) :]]
        return by_place, [(name, kept(name, each)) for name, each in named]

    def visit(self, definition: Definition) -> None:
        with self.within(is_branch=True, is_loop=True):
            self.use(self._enter(definition, {}))

    def _definition(self, function: ast.expr) -> Definition | None:
        first, dot, rest = variable_name(function).partition(".")
        found = self.scope.find(first)
        if isinstance(found, Imported):
            imported = found._replace(name=found.name + dot + rest)
            path = imported.file(self.scope.path, self._script)
            if path is None:
                return None
            found = self._module(path).variables.get(imported.name.rpartition(".")[2])
        elif dot:
            return None
        if isinstance(found, Definition):
            return found
        return None

    def _enter(self, definition: Definition, bound: dict[str, Carrier]) -> Carrier | None:
        node, outer = definition
        reach = [*bound.values(), *outer.carriers()]
        state = node, tuple(bound), *((each.keys, *each.replacements) for each in reach)
        self._calls[state] += 1
        if not reach or self._calls[state] > 2:  # a second call may take another branch
            return self._results.get(state)
        if len(self._calls) > _MOST_CALLS or self._depth > 15:
            self.use(Carrier((), []))
            return None
        if isinstance(node, ast.ClassDef):
            for method in node.body:
                if not isinstance(method, FUNCTIONS):
                    continue
                is_constructor = method.name == "__init__"
                own = bound if is_constructor else {}
                with self.within(is_branch=not is_constructor):
                    self.use(self._enter(Definition(method, outer), own))
            return None
        with self.within(is_branch=False):
            self.scope = Scope(outer.path, node.name, outer)
            parameters = (each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg))
            self.scope.variables = dict.fromkeys(parameters)
            for name, carrier in bound.items():
                if carrier.keys not in self.known:  # a parameter that `**settings` leaves alone
                    continue
                if carrier.keys in self.leaves:
                    carrier = carrier.copy()
                self.scope.variables[name] = carrier
            self._depth += 1
            self._run_body(node.body)
            self._depth -= 1
            self._results[state] = self.scope.result
        return self._results[state]
