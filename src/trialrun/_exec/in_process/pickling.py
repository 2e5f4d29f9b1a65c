"""Pickling a function for other processes, with what it uses of the calling program."""

import marshal
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from pkgutil import resolve_name
from types import CodeType
from typing import Any

import cloudpickle

_LRU_CACHE = type(lru_cache(len))


class FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            # cloudpickle drops the file's name, by which a worker finds the source.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, _LRU_CACHE) and not _can_be_imported(value):
            # It would be pickled by its name. The copy starts empty.
            return _with_lru_cache, (value.__wrapped__, value.cache_parameters())
        if type(value) is cached_property:  # before Python 3.12, it holds a lock
            return cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


def _can_be_imported(function: Any) -> bool:
    """Not one of the main program, of a notebook, or inside another function."""
    if function.__module__ == "__main__":
        return False
    with suppress(ImportError, AttributeError, ValueError):
        return resolve_name(f"{function.__module__}:{function.__qualname__}") is function
    return False


def _with_lru_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)
