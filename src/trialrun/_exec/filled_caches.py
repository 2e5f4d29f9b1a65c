"""Emptying a global that an earlier trial in this process has filled from its searched flags."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from trialrun._capture.memos import Memo, memos_of
from trialrun._run.state import RunState
from trialrun._values.formatting import some

_MISSING: Any = object()


class _Filled(NamedTuple):
    owner: Any
    key: Any
    was: Any
    value: int  # its id, so that the program can still free it
    note: str
    holds_for: object  # the search in which its flags are fixed, if they are


_filled: list[_Filled] = []  # they outlast a search, since the program may go on to use them


class FilledGlobals:
    def __init__(self, function: Callable[..., Any]) -> None:
        while isinstance(function, partial):
            function = function.func
        self._function: Any = inspect.unwrap(getattr(function, "__func__", function))
        self._behind: dict[tuple[ast.expr, tuple[str, ...]], set[str]] = {}
        self._search = object()

    @cached_property
    def _memos(self) -> list[Memo]:
        return memos_of(self._function) if inspect.isfunction(self._function) else []

    @contextmanager
    def emptied_for(self, run: RunState) -> Iterator[None]:
        guard, before = partial(run.log.warn.guard, "the function's globals"), []
        with guard():
            for memo in self._memos:
                with suppress(LookupError, ValueError):
                    owner, key = self._place(memo.slot, memo.names)
                    self._empty(owner, key, run)
                    was = _entries(owner, key)
                    before.append((memo, owner, key, was, set(_full(was))))
        try:
            yield
        finally:
            with guard():
                for memo, owner, key, was, full in before:
                    now = _full(_entries(owner, key))
                    new = {each: now[each] for each in now if each not in full}
                    if new and (behind := self._flags_behind(memo, run)):
                        searched = sorted(behind & run.client.varied_flags().keys())
                        name, flags = ast.unparse(memo.slot), some(searched)
                        note = f"each trial fills {name} anew, since it is made from {flags}."
                        how = (note, None) if searched else ("", self._search)
                        for each, value in new.items():
                            _filled.append(
                                _Filled(owner, each, was.get(each, _MISSING), id(value), *how)
                            )

    def _flags_behind(self, memo: Memo, run: RunState) -> set[str]:
        flags = tuple(run.resolver.received)
        if (memo.slot, flags) not in self._behind:
            self._behind[memo.slot, flags] = memo.flags(flags)
        return self._behind[memo.slot, flags]

    def _empty(self, owner: Any, key: Any, run: RunState) -> None:
        """Unless the program has put something else there meanwhile."""
        earlier, _filled[:], now = list(_filled), [], _entries(owner, key)
        for each in earlier:
            is_here = each.owner is owner and key in (_MISSING, each.key)
            if not is_here or each.holds_for is self._search:
                _filled.append(each)
            elif id(now.pop(each.key, None)) == each.value:
                _put_back(each)
                if each.note:
                    run.client.warn_once(each.note, each.note)

    def _place(self, slot: ast.expr, names: dict[str, Any]) -> tuple[Any, Any]:
        """The object that holds it, and its key there: `_MISSING` for one that is computed."""
        if isinstance(slot, ast.Name):
            function = self._function
            cells = dict(
                zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            )
            return (cells[slot.id], "cell_contents") if slot.id in cells else (names, slot.id)
        if not isinstance(slot, ast.Attribute | ast.Subscript):
            raise LookupError
        outer, key = self._place(slot.value, names)
        owner = _entries(outer, key)[key]
        if isinstance(slot, ast.Attribute):
            return owner, slot.attr
        if not isinstance(owner, dict):
            raise LookupError
        return owner, slot.slice.value if isinstance(slot.slice, ast.Constant) else _MISSING


def _entries(owner: Any, key: Any) -> dict[Any, Any]:
    if key is _MISSING:
        return dict(owner)
    value = owner.get(key, _MISSING) if isinstance(owner, dict) else getattr(owner, key, _MISSING)
    return {} if value is _MISSING else {key: value}


def _full(entries: dict[Any, Any]) -> dict[Any, Any]:
    plain = (type(None), bool, dict, list)
    return {key: each for key, each in entries.items() if type(each) not in plain or each}


def _put_back(filled: _Filled) -> None:
    owner, key, was, *_ = filled
    if isinstance(was, dict | list):
        was.clear()
    if isinstance(owner, dict) and was is _MISSING:
        del owner[key]
    elif isinstance(owner, dict):
        owner[key] = was
    elif was is _MISSING:
        delattr(owner, key)
    else:
        setattr(owner, key, was)
