"""Looking at a script's variables."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_SAMPLED_ITEMS, _SAMPLED_PARTS = 30, 1_000  # of each container of a copy, and of all of it
_MOST_ITEMS, _MOST_PARTS = 200, 50_000  # likewise, of what it is made from
_DEPTH = 8
_OF_A_FUNCTION = 1  # a code object's flag `CO_OPTIMIZED`
_OUR_REFERENCES = 3  # the frame's, a variable's and an argument's


def read(path: str, frame: FrameType) -> Any:
    """The value of a text such as `logs['loss']`, or `None`."""
    names = frame.f_locals
    try:
        if "lambda" in path:  # its body sees only globals
            return eval(_compiled(path), {**frame.f_globals, **names})
        return eval(_compiled(path), frame.f_globals, names)
    except Exception:  # it is not set yet
        return None
    finally:
        # Before Python 3.13 a function's frame holds on to this copy of its variables, and so to
        # models that it has dropped. The script may have the copy too, from `locals()`.
        is_copy = type(names) is dict and frame.f_code.co_flags & _OF_A_FUNCTION
        if is_copy and sys.getrefcount(names) == _OUR_REFERENCES and sys.gettrace() is None:
            names.clear()


def read_number(path: str | None, frame: FrameType) -> float | None:
    """Only a finite one. It may be in an array or a tensor."""
    if not path:
        return None
    number = read(path, frame)
    if not isinstance(number, int | float):
        try:
            number = number.item()
        except Exception:  # each library says in its own way that there are several
            return None
    if isinstance(number, int | float) and math.isfinite(number):
        return float(number)
    return None


@lru_cache(256)
def _compiled(path: str) -> CodeType:
    return compile(path, "<trialrun>", "eval")


def is_separate(kept: Any, sources: Iterable[Any]) -> bool:
    """Whether it has weights of its own. Otherwise it is another name for those that train."""
    own = _Parts(_SAMPLED_ITEMS, _SAMPLED_PARTS)
    own.add(kept, _DEPTH)
    live = _Parts(_MOST_ITEMS, _MOST_PARTS)
    for source in sources:
        live.add(source, 3 * _DEPTH)
    if own.arrays:
        return not own.arrays <= live.arrays
    if len(own.containers) > 1 and isinstance(kept, Mapping | tuple):  # it may hold a score too
        return not own.containers - {id(kept)} <= live.containers
    return id(kept) not in live.containers | live.floats


class _Parts:
    """The addresses of what an object is made of."""

    def __init__(self, items: int, most: int) -> None:
        self._items = items
        self._left = most
        self.arrays: set[int] = set()
        self.containers: set[int] = set()
        self.floats: set[int] = set()

    def add(self, value: Any, depth: int) -> None:
        self._left -= 1
        if self._left < 0 or not depth or id(value) in self.containers:
            return
        if isinstance(value, str | int | type | ModuleType | FunctionType | None):
            return
        if isinstance(value, float):
            self.floats.add(id(value))
            return
        address = _address_of(value)
        if address is not None:
            self.arrays.add(address)
            return
        self.containers.add(id(value))
        for each in islice(_items_of(value), self._items):
            self.add(each, depth - 1)


def _address_of(value: Any) -> int | None:
    """That of an array's data, which its views share."""
    library = type(value).__module__.partition(".")[0]
    if library == "torch" and hasattr(type(value), "data_ptr") and not value.is_sparse:
        return int(value.data_ptr())
    if library == "numpy" and getattr(value, "ndim", None):
        return int(value.__array_interface__["data"][0])
    if library != "numpy" and hasattr(type(value), "shape"):
        return id(value)
    return None


def _items_of(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return dict.values(value)
    if isinstance(value, list | tuple):
        return value
    return getattr(value, "__dict__", {}).values()
