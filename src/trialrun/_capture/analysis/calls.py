"""The calls that a trial may make, with the objects that are there before it and outlast it.

Such an object is reached from a global, a closure, a default, `self`, or a running function's
variables. What a trial creates for itself has no value here.
"""

from __future__ import annotations

import ast
import inspect
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any

from trialrun._capture.analysis import reach, steps
from trialrun._capture.analysis.steps import called, calls_in, names_set
from trialrun._flags.scan.modules import DEFINITIONS, is_the_users_code

MISSING: Any = object()
ANY_KEY: Any = object()  # one that is computed

_MOST_CALLERS = 6  # of one function, that are followed
_MOST_GUESSES = 2  # the same, for calls that only have the function's name
_DEEPEST = 8


class Spot:
    """Where a value is kept: under a key of a mapping or a frame, or as an attribute."""

    def __init__(self, owner: Any, key: Any, is_attribute: bool = False) -> None:
        self.owner, self.key, self._is_attribute = owner, key, is_attribute

    def get(self) -> Any:
        """No property is run, and no `defaultdict` is filled."""
        owner = self.owner
        if isinstance(owner, FrameType):
            return owner.f_locals.get(self.key, MISSING)
        if not self._is_attribute:
            return owner.get(self.key, MISSING)
        value = inspect.getattr_static(owner, self.key, MISSING)
        binds = (FunctionType, classmethod, staticmethod)
        is_builtin = inspect.ismemberdescriptor(value) or isinstance(owner, CellType)
        if isinstance(value, binds) or is_builtin or hasattr(type(value), "cache_clear"):
            with suppress(AttributeError, ValueError):
                return getattr(owner, self.key)
            return MISSING
        return value

    def set(self, value: Any) -> None:
        """`MISSING` removes it."""
        owner = self.owner.f_locals if isinstance(self.owner, FrameType) else self.owner
        if self._is_attribute and value is MISSING:
            with suppress(AttributeError):  # it is the class's
                delattr(owner, self.key)
        elif self._is_attribute:
            setattr(owner, self.key, value)
        elif value is MISSING:
            del owner[self.key]
        else:
            owner[self.key] = value
        if isinstance(self.owner, FrameType) and sys.version_info < (3, 13):
            import ctypes

            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.owner), ctypes.c_int(0))


class Call:
    """Some of the project's code, and the way by which a trial gets to it."""

    def __init__(
        self, code: reach.Code, file: str, caller: Call | None, site: ast.Call | None = None
    ) -> None:
        self.code, self.file, self.caller = code, file, caller
        self.line = 0  # of the call, in the caller
        self.name = ""  # by which it is called there
        if site:
            self.line = site.lineno
            self.name = called(site)
        self.spots: dict[str, Spot] = {}  # its closure, its defaults, and what is bound to it
        self.passed: dict[str, ast.expr] = {}  # the caller's expression for each parameter
        self.frame: FrameType | None = None  # if the code is running already
        self.wrapper: Any = None  # the `lru_cache` around it
        self.callees: list[Call] = []

    def frames(self, line: int) -> list[FrameType]:
        outer = self.caller.frames(self.line) if self.caller else []
        return [steps.frame_at(self.file, self.code.globals, line, *outer[:1]), *outer]

    def value(self, node: ast.expr, renewed: frozenset[str] = frozenset()) -> Any:
        if word_of(node) in renewed:
            return MISSING
        spot = self.spot(node, renewed)
        if spot is None or spot.key is ANY_KEY:
            return MISSING
        return spot.get()

    def spot(self, node: ast.expr, renewed: frozenset[str] = frozenset()) -> Spot | None:
        """`None` if it lies in a name, an attribute or an entry that each trial has `renewed`."""
        if isinstance(node, ast.Name):
            return self._variable(node.id, renewed)
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return None
        owner = self.value(node.value, renewed)
        if owner is MISSING:
            return None
        if isinstance(node, ast.Attribute):
            return Spot(owner, node.attr, is_attribute=True)
        if not (isinstance(owner, dict) or owner is os.environ):  # another mapping may read a file
            return None
        if isinstance(node.slice, ast.Constant):
            return Spot(owner, node.slice.value)
        return Spot(owner, ANY_KEY)

    def _variable(self, name: str, renewed: frozenset[str]) -> Spot | None:
        if self.frame is not None:
            if name in self.frame.f_locals:
                return Spot(self.frame, name)
            return Spot(self.code.globals, name)
        if self.caller is not None and name in self.passed:
            if word_of(self.passed[name]) in renewed:
                return None
            return self.caller.spot(self.passed[name], renewed)
        if name in self.spots:
            return self.spots[name]
        if name in self.locals:
            alias = self._aliases.get(name)
            if alias is None or word_of(alias) in renewed:
                return None
            return self.spot(alias, renewed)
        for outer in self.callers():
            if self.code.node in outer.definitions:
                return outer._variable(name, renewed)
        return Spot(self.code.globals, name)

    def source_of(self, node: ast.expr) -> ast.expr:
        """What a parameter or a variable stands for, in the code that gave it its value."""
        name = getattr(node, "id", "")
        if self.caller is not None and name in self.passed:
            return self.caller.source_of(self.passed[name])
        if name in self.locals and name in self._aliases:
            return self.source_of(self._aliases[name])
        return node

    def callers(self) -> list[Call]:
        if self.caller is None:
            return []
        return [self.caller, *self.caller.callers()]

    @cached_property
    def definitions(self) -> list[ast.AST]:
        inside = (each for each in steps.nodes_in(self.code.node) if each is not self.code.node)
        return [each for each in inside if isinstance(each, DEFINITIONS)]

    @cached_property
    def locals(self) -> set[str]:
        node = self.code.node
        if not isinstance(node, (*steps.FUNCTIONS, ast.Lambda)):
            return set()
        sharing = (
            each for each in steps.nodes_in(node) if isinstance(each, ast.Global | ast.Nonlocal)
        )
        return names_set([node]).difference(*(each.names for each in sharing))

    @cached_property
    def _aliases(self) -> dict[str, ast.expr]:
        """The variables that are assigned once, as in `cache = self.cache`."""
        nodes = list(steps.nodes_in(self.code.node))
        stores = Counter(name for n in nodes if isinstance(n, ast.Name) for name in names_set([n]))
        found: dict[str, ast.expr] = {}
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) if stores[name] == 1:
                    if reach.root_of(value) not in (name, *(stores.keys() - found.keys())):
                        found[name] = value
        return found


def word_of(node: ast.AST) -> str:
    """The variable, the attribute or the written key that an expression ends in."""
    match node:
        case ast.Name(word) | ast.Attribute(_, word) | ast.Subscript(_, ast.Constant(str(word))):
            return word
    return ""


def call_of(function: Any, caller: Call | None = None, site: ast.Call | None = None) -> Call | None:
    """`None` unless it comes down to a function of the project."""
    given: list[Any] = []
    named: dict[str, Any] = {}
    wrapper = None
    for _ in range(_DEEPEST):
        if isinstance(function, partial):
            given = [*function.args, *given]
            named = function.keywords | named
            function = function.func
        elif isinstance(function, MethodType):
            given = [function.__self__, *given]
            function = function.__func__
        elif isinstance(function, FunctionType) and is_the_users_code(
            function.__code__.co_filename
        ):
            call = _entered(function, caller, site, given, named)
            if call is not None:
                call.wrapper = wrapper
            return call
        elif isinstance(function, type) or not callable(function):
            return None
        else:
            inner = Spot(function, "__wrapped__", is_attribute=True).get()
            if inner is MISSING:  # an object that can be called
                given = [function, *given]
                function = type(function).__call__
            else:
                if hasattr(function, "cache_clear"):
                    wrapper = function
                function = inner
    return None


def _entered(
    function: FunctionType,
    caller: Call | None,
    site: ast.Call | None,
    given: list[Any],
    named: dict[str, Any],
) -> Call | None:
    code = function.__code__
    tree = steps.tree_in(code.co_filename, function.__globals__)
    if tree is None:
        return None
    node = _definition(tree, code.co_name, code.co_firstlineno)
    if node is None:
        return None
    call = Call(reach.Code(node, tree, function.__globals__), code.co_filename, caller, site)
    names = code.co_varnames[: code.co_argcount]
    values = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
    values |= (function.__kwdefaults__ or {}) | named | dict(zip(names, given, strict=False))
    call.spots = {name: Spot(values, name) for name in values}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        call.spots[name] = Spot(cell, "cell_contents", is_attribute=True)
    if site is not None:
        call.passed = dict(zip(names[len(given) :], site.args, strict=False))
        call.passed |= {each.arg: each.value for each in site.keywords if each.arg}
        for owner in (site.func, getattr(site.func, "value", site.func)):
            if given and names and caller and caller.value(owner) is given[0]:
                call.passed[names[0]] = owner  # it may be another object by the next trial
    return call


@lru_cache(4096)
def _definition(tree: ast.Module, name: str, line: int) -> ast.AST | None:
    for node in steps.nodes_in(tree):
        if isinstance(node, ast.Lambda) and (name, line) == ("<lambda>", node.lineno):
            return node
        if isinstance(node, steps.FUNCTIONS):
            first = [*node.decorator_list, node][0]
            if (name, line) == (node.name, first.lineno):
                return node
    return None


def calls_from(top: Call) -> list[Call]:
    """Callers come first. Code that a library may call, or a new object's method, is among them."""
    found = [top]
    counts = Counter([top.code.node])
    reached: dict[ast.AST, reach.Code] = {}
    named: dict[str, list[reach.Code]] = {}
    for call in found:
        if call.code.node not in reached:
            for code in reach.reached([call.code], reached):
                reached[code.node] = code
                named.setdefault(getattr(code.node, "name", ""), []).append(code)
        if len(call.callers()) >= _DEEPEST:
            continue
        for callee, is_certain in _callees(call, named):
            most = _MOST_CALLERS if is_certain else _MOST_GUESSES
            if counts[callee.code.node] < most:
                counts[callee.code.node] += 1
                call.callees.append(callee)
        found += call.callees
    others = (code for node, code in reached.items() if node not in counts)
    return found + [Call(each, _file_of(each, top), None) for each in others]


def querying(calls: list[Call]) -> list[list[FrameType]]:
    """The frames in which each of those that query a database does so."""
    found = []
    for call in calls:
        sites = calls_in([call.code.node])
        fetches = [each for each in sites if called(each) in ("fetchone", "fetchall")]
        if fetches:
            found.append(call.frames(fetches[0].lineno))
    return found


def _callees(call: Call, named: dict[str, list[reach.Code]]) -> Iterator[tuple[Call, bool]]:
    """Each function that it may call, and whether that is certain or a guess from the name."""
    for node in steps.nodes_in(call.code.node):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            getter = _getter(call, node)
            if getter:
                yield getter, True
        if not isinstance(node, ast.Call):
            continue
        function = call.value(node.func)
        callee = call_of(function, call, node)
        if callee:
            yield callee, True
        if function is not MISSING or not called(node):
            continue
        for code in named.get(called(node), ()):
            callee = Call(code, _file_of(code, call), call, node)
            if isinstance(code.node, steps.FUNCTIONS) and isinstance(node.func, ast.Name):
                names = (each.arg for each in code.node.args.args)
                callee.passed = dict(zip(names, node.args, strict=False))
            yield callee, False


def _getter(call: Call, node: ast.Attribute) -> Call | None:
    """The call that reading this attribute makes, if it is a property."""
    owner = call.value(node.value)
    if owner is MISSING:
        return None
    found = inspect.getattr_static(type(owner), node.attr, None)
    if not isinstance(found, property | cached_property):
        return None
    function = found.fget if isinstance(found, property) else found.func
    if not function:
        return None
    site = ast.copy_location(ast.Call(node, [], []), node)
    return call_of(MethodType(function, owner), call, site)


def _file_of(code: reach.Code, near: Call) -> str:
    if code.tree is near.code.tree:
        return near.file
    function = code.globals.get(getattr(code.node, "name", ""))
    if inspect.isfunction(function) and "__file__" not in code.globals:  # of another cell
        return function.__code__.co_filename
    return str(code.globals.get("__file__", ""))
