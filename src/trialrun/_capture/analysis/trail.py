"""Following some of the user's code back to the flags that it may depend on.

The trail follows names backwards from a statement, and into the callers through parameters.
"""

from __future__ import annotations

import ast
import builtins
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any, TypeVar

from trialrun._capture import stack
from trialrun._capture.analysis import steps
from trialrun._capture.analysis.reach import Code
from trialrun._capture.analysis.steps import Step, called, calls_in, names_in, names_set
from trialrun._flags.flag import canonical, is_seed
from trialrun._flags.scan.modules import DEFINITIONS

T = TypeVar("T")

EXISTS = ("exists", "isfile", "isdir", "is_file", "is_dir", "lexists")

_HOLDERS = re.compile(r"(?i)args|opts?|cfg|conf|config|settings|flags|hp|h?params|run|trial")
_GIVES_FLAGS = re.compile(r"parse_(known_)?args|safe_load|argv|flags|hp|suggest_\w+|globals|vars")
_TEXT = re.compile(r"(?i).*(path|dir|folder|root|url|name)")
_DRAWS = re.compile(r"rand|shuffle|sample|permut|_split$|uuid")

_known: dict[tuple[Any, ...], Any] = {}


def remembered(analyse: Callable[[list[FrameType], tuple[str, ...]], T], flags: Iterable[str]) -> T:
    """Analyse the user's frames in this thread, once for each line that they can be at."""
    frames = stack.users_frames()
    flags = tuple(flags)
    places = ((each.f_code.co_filename, each.f_code, each.f_lineno) for each in frames)
    key = (analyse, flags, *places)
    if key not in _known:
        _known[key] = analyse(frames, flags)
    result: T = _known[key]
    return result


def flags_among(words: Collection[str], flags: Iterable[str]) -> set[str]:
    return {name for name in flags if name in words or canonical(name).rpartition(".")[2] in words}


class Place:
    """A line of a frame's source, and the statements around it."""

    def __init__(self, frame: FrameType, line: int | None = None) -> None:
        self.globals = frame.f_globals
        self.line = line or frame.f_lineno or 0
        self.tree = steps.tree_of(frame) or ast.Module([], [])
        spanning = steps.statements_at(self.tree, self.line)
        self.functions = [each for each in spanning if isinstance(each, steps.FUNCTIONS)]
        self.scope: ast.AST = self.tree
        self.around = spanning  # within the scope, outermost first
        if self.functions:
            self.scope = self.functions[-1]
            self.around = spanning[spanning.index(self.functions[-1]) + 1 :]
        # There are several if they begin on one line, as in `if missing: make()`.
        self.innermost = [each for each in self.around if each.lineno == self.around[-1].lineno]
        # Names such as `f` are used for one file after another, which have nothing in common.
        self.handles = _handles_in(self.tree)

    def code(self, node: ast.AST) -> Code:
        return Code(node, self.tree, self.globals)

    def heads(self) -> list[ast.AST]:
        """The innermost statements, without the blocks that they hold."""
        return [node for each in self.innermost for node in steps.head_of(each)]

    def writing(self) -> tuple[list[ast.AST], float]:
        """The code that makes the file, and the last line that can have run before it is done.

        Under a test for a missing file, the whole branch counts, since it is skipped as a whole.
        """
        nodes: list[ast.AST] = list(self.innermost)
        ends: list[float] = [each.end_lineno or 0 for each in self.innermost]
        for node in self.around:
            nodes += steps.tests_of(node)
            if isinstance(node, ast.If) and any(called(c) in EXISTS for c in calls_in([node.test])):
                is_else = node.orelse and node.orelse[0].lineno <= self.line
                block = node.orelse if is_else else node.body
                nodes += block
                ends.append(block[-1].end_lineno or 0)
            elif isinstance(node, ast.For | ast.While):
                ends.append(node.end_lineno or 0)
            elif isinstance(node, ast.With) and node.items[0].context_expr.lineno >= self.line:
                nodes.append(node)
            elif isinstance(node, ast.Assign | ast.Return):  # the open file is written later
                ends.append(math.inf)
        return nodes, max(ends, default=math.inf)

    def steps_until(self, line: float) -> tuple[list[Step], set[str]]:
        """The steps that may have run by then, and every name that is set in scope."""
        own = list(steps.steps_in(self.scope))
        outer = (each for each in (self.tree, *self.functions) if each is not self.scope)
        others = [step for each in outer for step in steps.steps_in(each)]
        known = {name for step in (*own, *others) for name in step.sets}
        return [*(step for step in own if step.line <= line), *others], known

    def cannot_change(self, name: str) -> bool:
        value = self.globals.get(name, getattr(builtins, name, []))
        is_plain = isinstance(value, str | bytes | int | float | PurePath | ModuleType | None)
        return is_plain or is_code(value) or bool(_TEXT.fullmatch(name))

    def is_free_of_flags(self, name: str) -> bool:
        """For a name that was set in another file, or in another cell of a notebook."""
        if name not in self.globals:
            return hasattr(builtins, name)
        value = self.globals[name]
        if isinstance(value, ModuleType):
            return steps.is_library(value.__name__)
        if is_code(value):
            return steps.is_library(value.__module__)
        return isinstance(value, str | PurePath)


class Trail:
    """The flags that some code leads back to."""

    def __init__(self, flags: Sequence[str]) -> None:
        self.flags: set[str] = set()
        self.is_vague = False  # the trail was lost somewhere, so other flags may matter too
        self.is_random = False  # it passes a draw of random numbers
        self.unpacks_flags = False  # the code hands on all flags, as with `**vars(args)`
        self.code: list[Code] = []  # all that the trail has passed through
        # Stop before a caller's own line, so that one argument does not lead to the others.
        self.ends_before_calls = False
        self.called_as: set[str] = set()  # other names of the frames' functions, as of a wrapper
        self._has_met_self = False
        self._all = flags
        self._by_word: dict[str, list[str]] = {}
        for name in flags:
            for word in {canonical(name), canonical(name).rpartition(".")[2]}:
                self._by_word.setdefault(word, []).append(name)

    @property
    def is_rough(self) -> bool:
        """Whether `flags` may be too few, or too many because all of `self` was followed."""
        return self.is_vague or self._has_met_self

    def follow(self, frames: Sequence[FrameType], nodes: list[ast.AST], until: float) -> None:
        """Add the flags behind `nodes` of the first frame, whose code has run to line `until`."""
        place = Place(frames[0])
        left, known = place.steps_until(until)
        libraries = {name for step in left if not step.nodes for name in step.sets}
        needed = set(place.handles)
        pending = list(nodes)
        own_parameters: set[str] = set()
        if place.functions:
            signature = place.functions[-1].args
            own_parameters = names_set([signature])
            pending += signature.defaults
        while pending:
            current = pending.pop()
            self.code.append(place.code(current))
            names = self.mentions(current, place) - needed
            needed |= names
            objects = {name for name in names - libraries if not place.cannot_change(name)}
            objects -= self._by_word.keys()
            taken = [step for step in left if step.sets & names or step.uses & objects]
            if taken:
                left = [step for step in left if not (step.sets & names or step.uses & objects)]
                pending += [node for step in taken for node in step.nodes]
        needed -= place.handles
        self._has_met_self |= "self" in needed
        parameters = own_parameters & needed
        unknown = needed - known - parameters - self._by_word.keys()
        self.is_vague |= not all(map(place.is_free_of_flags, unknown))
        if parameters:
            self._follow_into_caller(frames, place, parameters)

    def _follow_into_caller(
        self, frames: Sequence[FrameType], place: Place, parameters: set[str]
    ) -> None:
        if len(frames) < 2 or frames[0].f_back is not frames[1]:  # a library has called it
            self.is_vague |= bool(parameters - self._by_word.keys())
            return
        caller = Place(frames[1])
        function = place.functions[-1]
        nodes = caller.heads()
        self.is_vague |= not nodes
        calls = [each for each in calls_in(nodes) if called(each) == function.name]
        if not calls:
            calls = [each for each in calls_in(nodes) if called(each) in self.called_as]
        passed = [node for call in calls for node in _passed(call, function.args, parameters)]
        loops = [each for each in caller.around if isinstance(each, ast.For | ast.While)]
        until = max((each.end_lineno or 0 for each in (*loops, *caller.innermost)), default=0)
        if self.ends_before_calls:
            until = caller.line - 1
        if calls:
            nodes = passed
        self.follow(frames[1:], nodes, until)

    def mentions(self, node: ast.AST, place: Place) -> set[str]:
        """Note the flags that `node` names, and return the variables that it uses."""
        if steps.is_print(node):
            return set()
        if isinstance(node, ast.Call) and _DRAWS.search(ast.unparse(node.func)):
            self.is_random = True
        if isinstance(node, ast.keyword) and node.arg is None:
            self.unpacks_flags |= any(self._holds_flags(each, place) for each in names_in([node]))
        if isinstance(node, ast.Name):
            self._note(node.id)
            if self._holds_flags(node.id, place):
                self.is_vague = True
                return set()
            return {node.id}
        children = list(ast.iter_child_nodes(node))
        owner, word = _lookup(node)
        if owner is not None and self._note(word):
            declares = any(map(_GIVES_FLAGS.fullmatch, ast.unparse(owner).split(".")))
            if declares or any(self._holds_flags(name, place) for name in names_in([owner])):
                children.remove(owner)
        elif isinstance(node, ast.Attribute) and _GIVES_FLAGS.fullmatch(node.attr):
            self.is_vague = True
        elif isinstance(node, ast.Attribute) and "rand" in node.attr:
            self.flags.update(filter(is_seed, self._all))
        names = {name for child in children for name in self.mentions(child, place)}
        if isinstance(node, (*DEFINITIONS, ast.Lambda)):
            is_global = any(isinstance(each, ast.Global | ast.Nonlocal) for each in ast.walk(node))
            if not is_global:
                names -= names_set([node])
        return names

    def _note(self, word: str) -> bool:
        self.flags.update(self._by_word.get(word, ()))
        return word in self._by_word

    def _holds_flags(self, name: str, place: Place) -> bool:
        if name in self._by_word:
            return False
        value = place.globals.get(name)
        if isinstance(value, ModuleType) or is_code(value):
            return bool(_HOLDERS.fullmatch(name))
        fields = value
        if not isinstance(value, dict):
            fields = getattr(value, "__dict__", None)
        has_flag = isinstance(fields, Mapping) and any(word in fields for word in self._by_word)
        return has_flag or bool(_HOLDERS.fullmatch(name))


@lru_cache(256)
def _handles_in(tree: ast.Module) -> set[str]:
    items = (each for each in ast.walk(tree) if isinstance(each, ast.withitem))
    return names_set(each for each in items if "open" in map(called, calls_in([each])))


def is_code(value: Any) -> bool:
    return isinstance(value, type | FunctionType | BuiltinFunctionType)


def _lookup(node: ast.AST) -> tuple[ast.expr | None, str]:
    """The owner and the word of `owner.word`, `owner["word"]` or `owner("word")`."""
    if isinstance(node, ast.Attribute):
        return node.value, node.attr
    if isinstance(node, ast.Subscript):
        owner, key = node.value, node.slice
    elif isinstance(node, ast.Call) and node.args:
        owner, key = node.func, node.args[0]
    else:
        return None, ""
    if isinstance(key, ast.Constant) and isinstance(key.value, str):
        return owner, canonical(key.value.lstrip("-"))
    return None, ""


def _passed(call: ast.Call, signature: ast.arguments, parameters: set[str]) -> Iterator[ast.AST]:
    """The call's arguments for these parameters."""
    names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    values = list(call.args)
    if names[:1] in (["self"], ["cls"]):
        values.insert(0, call.func)
    takes_any = bool(parameters - {*names, *(each.arg for each in signature.kwonlyargs)})
    takes_any |= any(isinstance(each, ast.Starred) for each in values)
    for at, value in enumerate(values):
        if takes_any or parameters.intersection(names[at : at + 1]):
            yield value
    for keyword in call.keywords:
        if takes_any or keyword.arg is None or keyword.arg in parameters:
            yield keyword.value
