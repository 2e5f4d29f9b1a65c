"""A flag from a parameter's default and its type annotation."""

import os
import typing
from collections.abc import Sequence
from enum import Enum
from types import NoneType, UnionType
from typing import Any

from trialrun._flags.flag import Flag
from trialrun._values.conversion import common_kind, to_jsonable

_KINDS: dict[Any, str] = {bool: "bool", int: "int", float: "float", str: "str"}


def plain(value: Any) -> Any:
    """As `to_jsonable`, but an enum goes by its name, as it does on a command line."""
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, Enum):
        return value.name
    return to_jsonable(value)


def typed_flag(name: str, default: Any, annotation: Any, origin: str = "trialrun") -> Flag:
    """The default decides where the annotation does not."""
    flag = Flag.like(name, plain(default), origin)
    options = _options(annotation)
    if len(options) != 1:
        kind = "float" if set(options) == {int, float} else "any"
        return flag._replace(kind=kind)
    base = typing.get_origin(options[0]) or options[0]
    arguments = typing.get_args(options[0])
    if base is typing.Literal or (isinstance(base, type) and issubclass(base, Enum)):
        choices = plain(arguments or list(getattr(base, "__members__", {})))
        return flag._replace(kind=common_kind(choices), choices=tuple(choices), untyped=False)
    if base in (list, tuple, set, Sequence):
        items = {_KINDS.get(each, "any") for each in arguments if each is not ...}
        item = items.pop() if len(items) == 1 else "any"
        return flag._replace(kind="list", item=item)
    if isinstance(base, type) and (base in _KINDS or issubclass(base, os.PathLike)):
        return flag._replace(kind=_KINDS.get(base, "str"), untyped=False)
    return flag


def _options(annotation: Any) -> list[Any]:
    base, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if base in (typing.Union, UnionType):
        return [option for each in arguments if each is not NoneType for option in _options(each)]
    if base is typing.Annotated:
        return _options(arguments[0])
    return [annotation]
