"""Which flags a file's content may depend on, by the source of the code that writes it.

This tells a download from a cache or a checkpoint. It follows names backwards from the statement
that writes, and into the callers through parameters. Where it loses the trail, any flag may matter.
"""

from __future__ import annotations

import ast
import builtins
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

from trialrun._capture import stack, steps
from trialrun._capture.steps import Step, called, calls_in, names_in, names_set
from trialrun._flags.flag import canonical, is_seed
from trialrun._flags.modules import DEFINITIONS
from trialrun._store.made import is_checkpoint

T = TypeVar("T")

_HOLDERS = re.compile(r"(?i)args|opts?|cfg|conf|config|settings|flags|hp|h?params|run|trial")
_GIVES_FLAGS = re.compile(r"parse_(known_)?args|safe_load|argv|flags|hp|suggest_\w+|globals|vars")
_TEXT = re.compile(r"(?i).*(path|dir|folder|root|url|name)")
_EXISTS = ("exists", "isfile", "isdir", "is_file", "is_dir", "lexists")
_SAVES = re.compile(r"save\w*|dump|to_(csv|parquet|pickle|feather|hdf|json)|write_\w+|tofile")
_DRAWS = re.compile(r"rand|shuffle|sample|permut|_split$|uuid")
_DOWNLOADS = re.compile(r"download|urlretrieve|^get_file$|^_?fetch_|^_?extract(all|_archive)$")


class Dependence(NamedTuple):
    flags: frozenset[str] = frozenset()
    is_vague: bool = False  # it may depend on others too
    guards: frozenset[str] = frozenset()  # those tested by an `if` on the way to the write
    is_download: bool = False
    is_random: bool = False


class _Saved(NamedTuple):
    """A path that a statement reads, and that the code also saves to."""

    ending: str  # empty if the source does not give it
    flags: set[str]


_known: dict[tuple[Any, ...], Any] = {}


def of_write(flags: Iterable[str]) -> Dependence:
    """For the file that this thread is about to write."""
    if is_downloading():
        return Dependence(is_download=True)
    return _remembered(_analyse_write, stack.users_frames(), tuple(flags))


def is_downloading() -> bool:
    """Whether this thread is in a library's call that fetches or unpacks files."""
    return any(_DOWNLOADS.search(frame.f_code.co_name) for frame in stack.library_frames())


def of_making_anew(path: str, flags: Iterable[str]) -> set[str]:
    """The flags behind the file that this thread is about to read, if the code saves it too.

    Flags in the file's name are left out, since another value gives another file.
    """
    found = _remembered(_analyse_read, stack.users_frames(), tuple(flags))
    return {name for ending, names in found if path.endswith(ending) for name in names}


def site() -> str:
    """The name of the user's file whose code this thread is in."""
    frames = stack.users_frames()
    return os.path.basename(frames[0].f_code.co_filename) if frames else ""


def _remembered(
    analyse: Callable[[list[FrameType], tuple[str, ...]], T],
    frames: list[FrameType],
    flags: tuple[str, ...],
) -> T:
    places = ((each.f_code.co_filename, each.f_code, each.f_lineno) for each in frames)
    key = (analyse, flags, *places)
    if key not in _known:
        _known[key] = analyse(frames, flags)
    result: T = _known[key]
    return result


def _analyse_write(frames: list[FrameType], flags: tuple[str, ...]) -> Dependence:
    if not frames or not _Place(frames[0]).around:
        return Dependence(is_vague=True)
    trail, place = _Trail(flags), _Place(frames[0])
    trail.follow(frames, *place.writing())
    for node in place.innermost:  # a helper hands the open file to code that is not followed
        if isinstance(node, ast.Return | ast.Assign | ast.With) and place.functions:
            opens = any(called(each) == "open" for each in calls_in(steps.head_of(node)))
            trail.is_vague |= opens and _hands_over(node, place)
    guards = _Trail(flags)
    for place in map(_Place, frames):
        for node in place.around:
            if isinstance(node, ast.If):
                guards.mentions(node.test, place)
    return Dependence(
        frozenset(trail.flags), trail.is_vague, frozenset(guards.flags), is_random=trail.is_random
    )


def _analyse_read(frames: list[FrameType], flags: tuple[str, ...]) -> list[_Saved]:
    if not frames:
        return []
    place, found = _Place(frames[0]), []
    opening = [node for each in place.innermost for node in steps.head_of(each)]
    loads = (call for call in calls_in(opening) if called(call) not in ("join", "format"))
    read = {ast.dump(node): node for call in loads for node in _operands(call)}
    calls = calls_in([place.scope]) if read else []
    tested = {ast.dump(node) for c in calls if called(c) in _EXISTS for node in _operands(c)}
    for call in filter(_is_saving, calls):
        for key in read.keys() & set(map(ast.dump, _operands(call))):
            path = read[key]
            ending = os.path.basename(str(path.value)) if isinstance(path, ast.Constant) else ""
            if key not in tested and "." not in ending:
                continue
            content, name = _Trail(flags), _Trail(flags)
            content.follow(frames, *_Place(frames[0], call.lineno).writing())
            name.follow(frames, [path], place.line)
            if not name.is_vague:
                found.append(_Saved(ending, content.flags - name.flags))
    return [*found, *_saved_anywhere(place, read, flags)]


def _saved_anywhere(
    place: _Place, read: Mapping[str, ast.expr], flags: tuple[str, ...]
) -> Iterator[_Saved]:
    """A checkpoint is often saved by another function, under the same literal or global."""
    for call in filter(_is_saving, calls_in([place.tree])) if read else ():
        for key in read.keys() & set(map(ast.dump, _operands(call))):
            node = read[key]
            path = place.globals.get(node.id) if isinstance(node, ast.Name) else None
            path = node.value if isinstance(node, ast.Constant) else path
            if isinstance(path, str | PurePath) and is_checkpoint(str(path)):
                yield _Saved(os.path.basename(path), set(flags))


def _hands_over(opening: ast.stmt, place: _Place) -> bool:
    """Whether the function returns or yields the file that it opens, or keeps it in an object."""
    if isinstance(opening, ast.Return):
        return isinstance(opening.value, ast.Call) and called(opening.value) == "open"
    if isinstance(opening, ast.Assign) and isinstance(opening.targets[0], ast.Attribute):
        return True
    exits = (each for each in ast.walk(place.scope) if isinstance(each, ast.Return | ast.Yield))
    return bool(names_set(steps.head_of(opening)) & names_in(exits))


def _operands(call: ast.Call) -> list[ast.expr]:
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    return [*owner, *call.args, *(each.value for each in call.keywords)]


def _is_saving(call: ast.Call) -> bool:
    if called(call) != "open":
        return bool(_SAVES.fullmatch(called(call)))
    modes = (each.value for each in _operands(call) if isinstance(each, ast.Constant))
    return any(mode in ("w", "wb", "wt") for mode in modes)


class _Place:
    """A line of a frame's source, and the statements around it."""

    def __init__(self, frame: FrameType, line: int | None = None) -> None:
        self.globals, self.line = frame.f_globals, line or frame.f_lineno or 0
        self.tree = steps.tree_of(frame) or ast.Module([], [])
        spanning = steps.statements_at(self.tree, self.line)
        self.functions = [each for each in spanning if isinstance(each, steps.FUNCTIONS)]
        self.scope: ast.AST = self.functions[-1] if self.functions else self.tree
        start = spanning.index(self.functions[-1]) + 1 if self.functions else 0
        self.around = spanning[start:]
        self.innermost = [each for each in self.around if each.lineno == self.around[-1].lineno]
        # Names such as `f` are used for one file after another, which have nothing in common.
        items = (each for each in ast.walk(self.tree) if isinstance(each, ast.withitem))
        opened = (each for each in items if "open" in map(called, calls_in([each])))
        self.handles = names_set(opened)

    def writing(self) -> tuple[list[ast.AST], float]:
        """The code that makes the file, and the last line that can have run before it is done.

        Files that are made together, if one of them is missing, stand or fall together.
        """
        nodes: list[ast.AST] = list(self.innermost)
        ends: list[float] = [each.end_lineno or 0 for each in self.innermost]
        for node in self.around:
            nodes += steps.tests_of(node)
            if isinstance(node, ast.If) and any(
                called(c) in _EXISTS for c in calls_in([node.test])
            ):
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
        return is_plain or _is_code(value) or bool(_TEXT.fullmatch(name))

    def is_free_of_flags(self, name: str) -> bool:
        """For a name that was set in another file, or in another cell of a notebook."""
        if name not in self.globals:
            return hasattr(builtins, name)
        value = self.globals[name]
        if isinstance(value, ModuleType):
            return steps.is_library(value.__name__)
        if _is_code(value):
            return steps.is_library(value.__module__)
        return isinstance(value, str | PurePath)


class _Trail:
    """The flags that some code leads back to."""

    def __init__(self, flags: Sequence[str]) -> None:
        self.flags: set[str] = set()
        self.is_vague = self.is_random = False
        self._all = flags
        self._by_word: dict[str, list[str]] = {}
        for name in flags:
            for word in {canonical(name), canonical(name).rpartition(".")[2]}:
                self._by_word.setdefault(word, []).append(name)

    def follow(self, frames: Sequence[FrameType], nodes: list[ast.AST], until: float) -> None:
        place = _Place(frames[0])
        left, known = place.steps_until(until)
        libraries = {name for step in left if not step.nodes for name in step.sets}
        needed, pending = set(place.handles), list(nodes)
        signature = place.functions[-1].args if place.functions else None
        pending += signature.defaults if signature else []
        while pending:
            names = self.mentions(pending.pop(), place) - needed
            needed |= names
            objects = {name for name in names - libraries if not place.cannot_change(name)}
            objects -= self._by_word.keys()
            taken = [step for step in left if step.sets & names or step.uses & objects]
            if taken:
                left = [step for step in left if not (step.sets & names or step.uses & objects)]
                pending += [node for step in taken for node in step.nodes]
        needed -= place.handles
        parameters = names_set([signature]) & needed if signature else set()
        unknown = needed - known - parameters - self._by_word.keys()
        self.is_vague |= not all(map(place.is_free_of_flags, unknown))
        if parameters:
            self._follow_into_caller(frames, place, parameters)

    def _follow_into_caller(
        self, frames: Sequence[FrameType], place: _Place, parameters: set[str]
    ) -> None:
        if len(frames) < 2 or frames[0].f_back is not frames[1]:  # a library has called it
            self.is_vague |= bool(parameters - self._by_word.keys())
            return
        caller, function = _Place(frames[1]), place.functions[-1]
        nodes = [node for each in caller.innermost for node in steps.head_of(each)]
        self.is_vague |= not nodes
        calls = [each for each in calls_in(nodes) if called(each) == function.name]
        passed = [node for call in calls for node in _passed(call, function.args, parameters)]
        loops = [each for each in caller.around if isinstance(each, ast.For | ast.While)]
        until = max((each.end_lineno or 0 for each in (*loops, *caller.innermost)), default=0)
        self.follow(frames[1:], passed if calls else nodes, until)

    def mentions(self, node: ast.AST, place: _Place) -> set[str]:
        """Note the flags that `node` names, and return the variables that it uses."""
        if steps.is_print(node):
            return set()
        if isinstance(node, ast.Call) and _DRAWS.search(ast.unparse(node.func)):
            self.is_random = True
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
            return names if is_global else names - names_set([node])
        return names

    def _note(self, word: str) -> bool:
        self.flags.update(self._by_word.get(word, ()))
        return word in self._by_word

    def _holds_flags(self, name: str, place: _Place) -> bool:
        if name in self._by_word:
            return False
        value = place.globals.get(name)
        if isinstance(value, ModuleType) or _is_code(value):
            return bool(_HOLDERS.fullmatch(name))
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        has_flag = isinstance(fields, Mapping) and any(word in fields for word in self._by_word)
        return has_flag or bool(_HOLDERS.fullmatch(name))


def _is_code(value: Any) -> bool:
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
