"""Emptying a cache in this process's memory that was filled from other values of the flags."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from functools import cached_property, partial
from types import FrameType
from typing import Any

from trialrun._capture import stack
from trialrun._capture.analysis import absence, steps
from trialrun._capture.analysis.calls import (
    ANY_KEY,
    MISSING,
    Call,
    Spot,
    call_of,
    querying,
    word_of,
)
from trialrun._capture.analysis.memos import Memo, TrialSource, is_computed_name
from trialrun._capture.analysis.trail import Place
from trialrun._errors import FlagError
from trialrun._log import logger
from trialrun._run.open_runs import is_the_only_trial
from trialrun._run.state import RunState
from trialrun._values.formatting import some

MemoId = tuple[str, int]  # its name and line, which are the same in any process

_MOST_PLANS = 8
_PLAIN = (type(None), bool, int, float, str, tuple, list, dict, set)

# What trials have put in places that the program fills too, each as its `_mark`. They outlast a
# search, since the next may meet them.
_filled: set[tuple[int, Any, Any]] = set()


class FilledCaches:
    """For one search."""

    def __init__(self) -> None:
        # Each plan is kept with the object whose id is its key.
        self._plans: dict[Any, tuple[Any, _RenewalPlan | None]] = {}
        self._flags: dict[str, None] = {}  # that its trials have declared
        self._varied: set[str] = set()
        self._emptied: set[tuple[str, int]] = set()  # the memos that hold only this search's values

    def renew(self, run: RunState, function: Callable[..., Any] | None = None) -> None:
        """Before a trial. With no `function`, its code is the loop around the call of `ask`."""
        frame = None
        if function is None:
            frame = next(filter(stack.is_the_users, stack.callers()), None)
        refusal = None
        with logger.guard("the caches in memory", run.log):
            plan = self._plan_for(function, frame)
            if plan is not None and plan.has_work:
                plan.top.frame = frame
                run.before_end.append(partial(self._after, run, plan))
                refusal = self._empty(run, plan)
        if refusal:
            raise FlagError(refusal)

    def _plan_for(self, function: Any, frame: FrameType | None) -> _RenewalPlan | None:
        if frame is not None:
            key: Any = frame.f_code, frame.f_lineno
        else:  # a bound method is a new object each time
            key = id(getattr(function, "__self__", 0)), id(getattr(function, "__func__", function))
        _, plan = self._plans.get(key, (None, None))
        if key not in self._plans or (plan and plan.is_outdated):
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = function, None  # in case the source cannot be followed
            top = _loop_around(frame) if function is None else call_of(function)
            if top is None:
                return None
            plan = _RenewalPlan(top, frame)
            self._plans[key] = function, plan
        return plan

    def _empty(self, run: RunState, plan: _RenewalPlan) -> str | None:
        """Returns why the trial cannot run, if it cannot."""
        self._varied.update(run.client.varied_flags(), run.client.searched)
        flags = tuple({**self._flags, **dict.fromkeys((*plan.source.declared, *self._varied))})
        searched = sorted(self._varied & plan.behind_rows(flags))
        if searched:
            return (
                f"the code stores a row that is made from {some(searched)} only if its database "
                "has none, so a trial would use what other flags made. Put their values in the "
                "query and in the row."
            )
        for memo in plan.source.memos:
            spot = plan.spot_of(memo)
            if spot is None:
                continue
            behind = plan.flags_behind(memo, flags)
            searched = sorted(n for n in behind if n in self._varied or is_computed_name(n))
            place = memo.call.file, memo.line
            if not behind or (place in self._emptied and not searched):
                continue
            named = some([_shown(name) for name in searched or behind])
            if not is_the_only_trial(run):
                if not searched and self._flags:
                    continue
                return (
                    f"trials run side by side in one process, and {memo.name} keeps what the first "
                    f"makes from {named}. Put the values in its key, or run one trial at a time."
                )
            self._emptied.add(place)
            if plan.empty(memo, spot) and searched:
                note = f"each trial fills {memo.name} anew, since it is made from {named}."
                run.client.warn_once(note, note)
            may_vary = not self._flags and bool(behind - run.resolver.given.keys())
            if (searched or may_vary) and plan.is_in_doubt(memo, spot):
                return _doubt(memo, named)
        return None

    def _after(self, run: RunState, plan: _RenewalPlan) -> None:
        self._flags.update(dict.fromkeys(run.resolver.received))
        self._varied.update(run.client.varied_flags())
        plan.note_fills()
        plan.top.frame = None


def empty_for_copies(function: Any) -> tuple[MemoId, ...]:
    """Each trial in another process gets a copy of what a call before the search has left.

    Returns the caches to empty there too, as importing their modules may fill them again.
    """
    refusal, in_workers = None, []
    with logger.guard("the caches in memory"):
        top = call_of(function)
        if top is None:
            return ()
        plan = _RenewalPlan(top, None)
        for memo in plan.source.memos:
            spot = plan.spot_of(memo)
            if spot is None:
                continue
            behind = plan.flags_behind(memo, tuple(plan.source.declared))
            if not behind:
                continue
            if memo.slot is None or plan.source.is_filled_only_by(memo):
                in_workers.append((memo.name, memo.line))
            if _full(spot):
                plan.empty(memo, spot)
                if plan.is_in_doubt(memo, spot):
                    refusal = _doubt(memo, some(sorted(behind)))
    if refusal:
        raise FlagError(refusal)
    return tuple(in_workers)


def empty_after_import(function: Any, caches: Collection[MemoId]) -> None:
    """In a trial's own process, for the `caches` that `empty_for_copies` has returned."""
    with logger.guard("the caches in memory"):
        top = call_of(function)
        if top is None:
            return
        plan = _RenewalPlan(top, None)
        for memo in plan.source.memos:
            spot = plan.spot_of(memo)
            if spot is not None and (memo.name, memo.line) in caches:
                plan.empty(memo, spot)


def _shown(flag: str) -> str:
    if is_computed_name(flag):
        return "flags"
    return flag


def _doubt(memo: Memo, flags: str) -> str:
    return (
        f"{memo.name} is full, and a call before the search may have filled it from {flags}, so "
        "trials would use that call's value. Empty it before the search. If you gave the value "
        "yourself, make that call after the search."
    )


class _RenewalPlan:
    """What the source says of the caches, for the objects that are there now."""

    def __init__(self, top: Call, frame: FrameType | None) -> None:
        self.top = top
        top.frame = frame  # only while it is needed, as it keeps the caller's variables alive
        self.source = TrialSource(top)
        self._queries = querying(self.source.calls)
        self.has_work = bool(self.source.memos) or bool(self._queries)
        self.is_outdated = False
        self._known: dict[Any, Any] = {}
        self._switches: set[int] = set()  # the memos whose switch only a trial turns off
        self._before: list[tuple[Spot, set[Any]]] = []
        self._unfilled = [each for each in self.source.memos if not _full(self.spot_of(each))]
        top.frame = None

    def spot_of(self, memo: Memo) -> Spot | None:
        if memo.slot is None:
            return Spot({}, ANY_KEY)
        return memo.call.spot(memo.slot, self.source.renewed - {word_of(memo.slot)})

    def flags_behind(self, memo: Memo, flags: tuple[str, ...]) -> set[str]:
        return set(self._once((id(memo), flags), lambda: self.source.flags_behind(memo, flags)))

    def behind_rows(self, flags: tuple[str, ...]) -> set[str]:
        """A database cannot be emptied, and one that was opened before the search is not seen."""

        def find() -> set[str]:
            found = (absence.behind_missing_rows(frames, flags) for frames in self._queries)
            return set().union(*found)

        return set(self._once(flags, find))

    def empty(self, memo: Memo, spot: Spot) -> bool:
        """Returns whether it held anything. What the program has put there itself stays."""
        if memo.slot is None:
            was_full = bool(memo.call.wrapper.cache_info().currsize)
            memo.call.wrapper.cache_clear()
            return was_full
        is_sole = self._once(id(memo), lambda: self.source.is_filled_only_by(memo))
        if memo.empty is True:  # a switch, which is off once the work is done
            if is_sole or spot.get() is True:
                self._switches.add(id(memo))
            is_stale = id(memo) in self._switches and spot.get() is False
            if is_stale:
                spot.set(True)
            return is_stale
        stale = [each for each in _full(spot) if is_sole or _mark(each) in _filled]
        for each in stale:
            value = each.get()
            _filled.discard(_mark(each))
            if memo.empty != []:
                each.set(memo.empty)
            elif isinstance(value, list | dict | set) and not memo.is_assigned:
                value.clear()
            elif type(value) in _PLAIN:
                each.set(type(value)())
            else:
                each.set([])
        if not is_sole:
            self._before.append((spot, set(map(_mark, _full(spot)))))
        return bool(stale)

    def is_in_doubt(self, memo: Memo, spot: Spot) -> bool:
        """Once it has been emptied: whether a call before the search may have left the rest."""
        if memo.slot is None or memo.empty is True or spot.key is ANY_KEY or not _full(spot):
            return False
        return bool(self._once((id(memo),), lambda: self.source.may_have_run(memo)))

    def note_fills(self) -> None:
        while self._before:
            spot, before = self._before.pop()
            _filled.update(set(map(_mark, _full(spot))) - before)
        for memo in self._unfilled:  # a new object that stays may have caches of its own
            kinds = (type(each.get()) for each in _full(self.spot_of(memo)))
            if any(not steps.is_library(kind.__module__) for kind in kinds):
                self.is_outdated = True

    def _once(self, key: Any, find: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = find()
        return self._known[key]


def _loop_around(frame: FrameType | None) -> Call | None:
    if frame is None:
        return None
    place = Place(frame)
    heads = [node for each in place.innermost for node in steps.head_of(each)]
    if "ask" not in map(steps.called, steps.calls_in(heads)):
        return None
    loops = [each for each in place.around if isinstance(each, ast.For | ast.While)]
    blocks = [each for each in place.around if isinstance(each, ast.With)]
    node: ast.AST = place.scope
    if loops:
        node = loops[-1]
    elif blocks:
        node = blocks[-1]
    return Call(place.code(node), frame.f_code.co_filename, None)


def _full(spot: Spot | None) -> list[Spot]:
    if spot is None:
        return []
    spots = [spot]
    if spot.key is ANY_KEY:
        spots = [Spot(spot.owner, key) for key in spot.owner]
    return [each for each in spots if _is_full(each.get())]


def _is_full(value: Any) -> bool:
    if value is MISSING or isinstance(value, cached_property):
        return False
    return type(value) not in (type(None), bool, dict, list, set) or bool(value)


def _mark(spot: Spot) -> tuple[int, Any, Any]:
    """By ids, so that the program can still free the value. A text may be a new object."""
    value = spot.get()
    identity = value if isinstance(value, str) else id(value)
    return id(spot.owner), spot.key, identity
