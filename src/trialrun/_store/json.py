"""Values to JSON and back, including those that JSON lacks."""

import math
from typing import Any

import orjson

from trialrun._values.conversion import to_jsonable

_TAGS: dict[str, Any] = {"$float": float, "$int": int}


def number_text(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    if value > 0:
        return "Infinity"
    return "-Infinity"


def clean_text(text: str) -> str:
    """`text` without the lone surrogates that undecodable file names and arguments bring."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def dumps(value: Any) -> bytes:
    """One line that `loads` reads back to an equal value."""
    return orjson.dumps(_safe(value, tagged=True), option=orjson.OPT_APPEND_NEWLINE)


def loads(data: bytes) -> Any:
    value = orjson.loads(data)
    return _untag(value) if b'{"$' in data else value


def strict_json(value: Any) -> str:
    """JSON for other programs: NaN and the infinities are strings."""
    return orjson.dumps(_safe(value, tagged=False), option=orjson.OPT_INDENT_2).decode()


def _safe(value: Any, tagged: bool) -> Any:
    kind = type(value)
    if kind is str:
        return clean_text(value)
    if kind is dict:
        return {clean_text(str(name)): _safe(each, tagged) for name, each in value.items()}
    if kind is list:
        return [_safe(each, tagged) for each in value]
    if kind is float and not math.isfinite(value):
        return {"$float": number_text(value)} if tagged else number_text(value)
    if kind is int and not -(2**63) <= value < 2**64:
        return {"$int": str(value)} if tagged else str(value)
    if value is None or kind in (bool, int, float):
        return value
    return _safe(to_jsonable(value), tagged)


def _untag(value: Any) -> Any:
    if isinstance(value, list):
        return [_untag(each) for each in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (tag := next(iter(value))) in _TAGS and isinstance(value[tag], str):
        return _TAGS[tag](value[tag])
    return {name: _untag(each) for name, each in value.items()}
