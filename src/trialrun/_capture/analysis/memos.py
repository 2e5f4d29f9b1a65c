"""The places that a trial fills only while they are empty, and the flags that go into each."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

from trialrun._capture import stack
from trialrun._capture.analysis import reach, steps
from trialrun._capture.analysis.calls import MISSING, Call, calls_from, word_of
from trialrun._capture.analysis.fills import (
    FILLS,
    changes,
    computed_in,
    entries_of,
    fills_in,
    may_fill,
    stores_in,
)
from trialrun._capture.analysis.forks import asked_in
from trialrun._capture.analysis.steps import called, calls_in, names_set
from trialrun._capture.analysis.trail import Place, Trail, flags_among
from trialrun._flags.scan.modules import DEFINITIONS

_DECLARES = re.compile(r"Int|Float|Choice|Boolean|Fixed|suggest_\w+")
_MOST_STORES = 20
_OF_A_RUN = ("run", "trial", "hp")


class Memo(NamedTuple):
    call: Call
    slot: ast.expr | None  # such as `DATA`, `self.rows` or `cache[key]`; `None` for an `lru_cache`
    line: int  # the line that finds it empty
    block: list[ast.stmt]  # the statements that then run
    empty: Any = MISSING  # the value that this line takes for empty

    @property
    def name(self) -> str:
        if self.slot is None:
            return f"the cache of {self._function.name}"
        return ast.unparse(self.slot)

    @property
    def keys(self) -> list[ast.AST]:
        if self.slot is None:
            return [ast.Name(name, ast.Load()) for name in names_set([self._function.args])]
        return [each.slice for each in ast.walk(self.slot) if isinstance(each, ast.Subscript)]

    @property
    def is_assigned(self) -> bool:
        """Whether the block assigns to the slot, rather than adding to a container there."""
        return any(self.name == ast.unparse(target) for target, _ in stores_in(self.block))

    @property
    def _function(self) -> Any:
        return self.call.code.node


class TrialSource:
    """All the project's code that a trial may run."""

    def __init__(self, top: Call) -> None:
        self.calls = calls_from(top)
        self._stored: dict[Any, tuple[set[str], set[str], bool]] = {}
        self._by_node = {call.code.node: call for call in reversed(self.calls)}
        fills = {node: list(fills_in(node)) for node in self._by_node}
        self._found = [Memo(call, *fill) for call in self.calls for fill in fills[call.code.node]]
        blocks = (node for memo in self._found for node in memo.block)
        self._filling = {each for node in blocks for each in ast.walk(node)}

    @cached_property
    def memos(self) -> list[Memo]:
        found = [memo for memo in self._found if memo.slot and memo.call.spot(memo.slot)]
        distinct = {memo.slot: memo for memo in found}
        kept = {slot for slot, memo in distinct.items() if self._is_only_read(memo)}
        found = [memo for memo in found if memo.slot in kept]
        for call in self.calls:
            node = call.code.node
            if not isinstance(node, steps.FUNCTIONS):
                continue
            if call.wrapper is not None:
                found.append(Memo(call, None, node.lineno + 1, node.body))
            elif any(word_of(each) == "cached_property" for each in node.decorator_list):
                slot = ast.Attribute(ast.Name(node.args.args[0].arg), node.name)
                found.append(Memo(call, slot, node.lineno + 1, node.body))
        return found

    @cached_property
    def declared(self) -> list[str]:
        """A flag whose name is computed goes by the method that declares it, such as `Int`."""
        calls = (each for each in calls_in(self._by_node) if _DECLARES.fullmatch(called(each)))
        names = (getattr(each.args[0], "value", None) for each in calls if each.args)
        methods = filter(_DECLARES.fullmatch, map(called, calls_in(self._by_node)))
        return [*dict.fromkeys(each for each in (*names, *methods) if isinstance(each, str))]

    @cached_property
    def renewed(self) -> frozenset[str]:
        """The lasting names, attributes and entries to which each trial assigns."""
        found = set()
        for node, call in self._by_node.items():
            if _is_a_constructor(node):
                continue
            for target, value in stores_in([node]):
                if value not in self._filling and getattr(target, "id", None) not in call.locals:
                    found.add(word_of(target))
        return frozenset(found - {""})

    def is_filled_only_by(self, memo: Memo) -> bool:
        """Whether the rest of the program only ever sets it to something empty."""
        holder: Any = memo.slot
        while isinstance(holder, ast.Subscript):
            holder = holder.value
        word = word_of(memo.call.source_of(holder))
        own = {*self._filling, *ast.walk(getattr(memo.call.code.node, "args", ast.Pass()))}
        trees = {each.code.tree for each in self.calls} | _trees_of_the_callers()
        return word != "environ" and not any(may_fill(tree, word, own) for tree in trees)

    def may_have_run(self, memo: Memo) -> bool:
        """Whether the statements that have led up to the search call the code that fills it."""
        for frame in stack.users_frames():
            place = Place(frame)
            done = (each for each in steps.steps_in(place.scope) if each.line < place.line)
            nodes: list[Any] = [node for each in done for node in each.nodes[:1]]
            body = [each for each in nodes if not isinstance(each, DEFINITIONS)]
            top = Call(place.code(ast.Module(body, [])), frame.f_code.co_filename, None)
            top.frame = frame
            if any(c.caller and c.code.node is memo.call.code.node for c in calls_from(top)):
                return True
        return False

    def flags_behind(self, memo: Memo, flags: Iterable[str]) -> set[str]:
        """The flags that go into the memo's value, and not into its key."""
        flags = tuple(flags)
        lines = range(memo.line, (memo.block[-1].end_lineno or 0) + 1)
        callees = [each for each in memo.call.callees if each.line in lines]
        values = [each for node in memo.block for each in computed_in(node)]
        behind, _ = self._behind(memo, values, flags, callees)
        if not behind:
            return set()
        in_key, is_vague = self._behind(memo, memo.keys, flags)
        if is_vague and memo.slot is not None:  # such as the run's id, or a hash of all its flags
            return set()
        return behind - in_key

    def _behind(
        self, memo: Memo, nodes: list[ast.AST], flags: tuple[str, ...], callees: Iterable[Call] = ()
    ) -> tuple[set[str], bool]:
        """The flags behind the nodes, and whether the trail is lost.

        It also follows what the trial has stored, as in `self.width = hp.Int("n", 1, 9)`.
        """
        found, words, is_vague = _follow(memo.call, memo.line, nodes, flags, callees)
        own = {each for node in memo.block for each in ast.walk(node)}
        stores = [each for each in self._shared_stores if each[1] not in own]
        stores = [each for each in stores if not isinstance(each[1], ast.Constant)]
        for _count in range(_MOST_STORES):  # those nearest to the trial's own function come first
            store = next((each for each in stores if each[2] in words), None)
            if store is None:
                break
            stores.remove(store)
            owner, node, _ = store
            if (node, flags) not in self._stored:
                self._stored[node, flags] = _follow(owner, node.lineno, [node], flags)
            more, further, _ = self._stored[node, flags]
            found = found | more
            words = words | further
        return found, is_vague

    @cached_property
    def _shared_stores(self) -> list[tuple[Call, Any, str]]:
        """Each value that is put where other functions can read it, with the word for the place."""
        found: list[tuple[Call, Any, str]] = []
        for node, call in self._by_node.items():
            if _is_a_constructor(node):
                continue
            stores = list(stores_in([node]))
            for each in calls_in([node]):
                if called(each) == "update":
                    entries = (entry for part in (each, *each.args) for entry in entries_of(part))
                    found += [(call, entry, f".{entry.arg}") for entry in entries]
                if called(each) in FILLS and isinstance(each.func, ast.Attribute):
                    added = (part for part in each.args if not entries_of(part))
                    stores += [(each.func.value, part) for part in added]
            for target, value in stores:
                found += [(call, each, f".{each.arg}") for each in entries_of(value)]
                if isinstance(target, ast.Subscript) and not word_of(target):
                    target = target.value
                owner = getattr(target, "value", None)
                is_global = owner is None or isinstance(call.value(owner), ModuleType)
                word = word_of(target)
                if word and getattr(target, "id", None) not in call.locals:
                    key = word if is_global else f".{word}"
                    found.append((call, value, key))
        return found

    @cached_property
    def _words(self) -> dict[ast.AST, set[str]]:
        return {node: set(map(word_of, steps.nodes_in(node))) for node in self._by_node}

    def _is_only_read(self, memo: Memo) -> bool:
        """Whether other code reads the slot and never changes it, as with a cache.

        A history or a best-so-far is changed elsewhere too, or is merely tested and printed.
        """
        slot: Any = memo.slot
        holder = slot.value if isinstance(slot, ast.Subscript) else slot
        filled = {word_of(holder), *(word_of(target) for target, _ in stores_in(memo.block))} - {""}
        filled |= names_set(memo.block)
        is_read = "environ" in filled  # by any library or program
        for code in self._by_node:
            if filled.isdisjoint(self._words[code]):
                continue
            for step in steps.steps_in(code):
                if not step.nodes or isinstance(step.nodes[0], steps.FUNCTIONS):
                    continue
                node = step.nodes[0]
                is_filling = node in self._filling
                if not (is_filling or _is_a_constructor(code)) and changes(node, slot):
                    return False
                is_use = isinstance(node, ast.Return) or not (is_filling or asked_in(node))
                if is_use and not filled.isdisjoint(map(word_of, ast.walk(node))):
                    is_read = True
        return is_read or any(isinstance(each, ast.Return) for each in self._filling)


class _FieldTrail(Trail):
    """One attribute of `self`, or of the settings, does not lead to all the others."""

    def mentions(self, node: ast.AST, place: Place) -> set[str]:
        match node:
            case ast.Name("self"):
                return set()
            case ast.Attribute(ast.Name(name)) | ast.Subscript(ast.Name(name), ast.Constant()):
                word = word_of(node)
                is_field = name not in _OF_A_RUN and word and not hasattr(dict, word)
                if is_field and self._holds_flags(name, place):
                    self._note(word)
                    return set()
        return super().mentions(node, place)


def _follow(
    call: Call,
    line: int,
    nodes: list[ast.AST],
    flags: tuple[str, ...],
    callees: Iterable[Call] = (),
) -> tuple[set[str], set[str], bool]:
    """The flags that the nodes lead to, the words on the way, and whether the trail is lost."""
    trail = _FieldTrail(flags)
    trail.ends_before_calls = True
    trail.called_as = {each.name for each in (call, *call.callers())}
    trail.follow(call.frames(line), list(nodes), line - 1)
    callees = list(callees)
    for each in callees:
        callees += each.callees
    called_code = reach.reached([*trail.code, *(each.code for each in callees)])
    named: set[str] = set()
    if trail.is_vague:
        named = flags_among(reach.words_in(called_code), flags)
    for site in calls_in(code.node for code in called_code):  # as by `tr.hp`, in any function
        if _DECLARES.fullmatch(called(site)) and site.args:
            named |= set(flags) & {getattr(site.args[0], "value", "")}
    found = trail.flags | {name for name in named if not _DECLARES.fullmatch(name)}
    return found, _places_read(called_code), trail.is_vague


def _places_read(codes: list[reach.Code]) -> set[str]:
    """The variables that they read, and after a dot the attributes and keys.

    An attribute is also given without the dot, since it may be a module's global.
    """
    found = set()
    for node in (each for code in codes for each in steps.nodes_in(code.node)):
        match node:
            case ast.Name(word, ast.Load()):
                found.add(word)
            case ast.Attribute(_, word, ast.Load()):
                found.update((word, f".{word}"))
            case ast.Subscript(_, ast.Constant(str(word))):
                found.add(f".{word}")
            case ast.Call(_, arguments):  # as of `get`, `getenv` or `getattr`
                found.update(f".{each.value!s}" for each in arguments if type(each) is ast.Constant)
    return found


def _trees_of_the_callers() -> set[ast.Module]:
    """The source of the user's running code, and of a notebook's earlier cells."""
    frames = stack.users_frames()
    cells = (cell for frame in frames[:1] for cell in frame.f_globals.get("_ih", ()))
    trees = (*map(steps.tree_of, frames), *map(steps.parsed, cells))
    return set(filter(None, trees))


def _is_a_constructor(node: ast.AST) -> bool:
    """What a constructor sets belongs to an object of the trial's own, so it does not last."""
    return getattr(node, "name", "") == "__init__"


def is_computed_name(flag: str) -> bool:
    return bool(_DECLARES.fullmatch(flag))
