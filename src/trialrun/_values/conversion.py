"""Flag values as text, both ways. The type that a script declares decides what text means."""

import math
import os
import re
from collections.abc import Hashable, Iterable, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

NUMBER = r"[-+]?(?:\d+\.\d+|\d+\.(?!\.)|\d+|\.\d+)(?:[eE][-+]?\d+)?"
MAX_DEPTH = 20
NOUNS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "list": "a list such as [64,32]",
    "any": "any value",
}
NOTHING = ("none", "null")
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)


class TooDeep(ValueError):
    """Brackets nest deeper than `MAX_DEPTH`."""


def identity(value: Any) -> Hashable:
    """A hashable stand-in for a flag's value, under which `True` is not `1`."""
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    if isinstance(value, dict):
        return frozenset((name, identity(each)) for name, each in value.items())
    if isinstance(value, bool) or value != value:
        return (type(value).__name__, str(value), None)
    return value  # type: ignore[no-any-return]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def kind_of(value: Any) -> str:
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind.__name__
    if isinstance(value, list | tuple):
        return "list"
    return "any"


def common_kind(values: Any) -> str:
    kinds = {kind_of(value) for value in values}
    if kinds == {"int", "float"}:
        return "float"
    if len(kinds) == 1:
        return kinds.pop()
    return "any"


def to_jsonable(value: Any, depth: int = 0) -> Any:
    """`value` in the types that JSON has, with anything else as its text."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Enum):
        return to_jsonable(value.value, depth)
    if depth < MAX_DEPTH:
        if isinstance(value, Mapping):
            return {str(name): to_jsonable(each, depth + 1) for name, each in value.items()}
        if isinstance(value, list | tuple | range):
            return [to_jsonable(each, depth + 1) for each in value]
        if isinstance(value, set | frozenset):
            return sorted((to_jsonable(each, depth + 1) for each in value), key=str)
        if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy, torch, JAX
            return to_jsonable(value.tolist(), depth + 1)
    if hasattr(value, "fileno") and hasattr(value, "name"):  # an open file
        return str(value.name)
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x[0-9a-f]+", "", str(value))


def labels_of(choices: Iterable[Any]) -> list[Any]:
    """Each choice in JSON's types. Objects that share a text, as lambdas do, are numbered."""
    labels = []
    seen: dict[Hashable, list[Any]] = {}
    for choice in choices:
        label = to_jsonable(choice)
        alike = seen.setdefault(identity(label), [])
        key = _object_key(choice)
        if key not in alike:
            alike.append(key)
        number = alike.index(key) + 1
        if number > 1:
            label = f"{format_value(label)} #{number}"
        labels.append(label)
    return labels


def _object_key(value: Any) -> Any:
    """Plain values are told apart by their labels, and other objects by their addresses."""
    if isinstance(value, dict):
        return [_object_key(each) for each in value.values()]
    if isinstance(value, list | tuple):
        return [_object_key(each) for each in value]
    if isinstance(value, str | os.PathLike | Enum) or not isinstance(to_jsonable(value), str):
        return None
    return id(value)


def split(text: str, separator: str = ",") -> list[str]:
    """Split at each separator that is outside brackets and quotes."""
    parts = []
    start = depth = 0
    quote = ""
    last = separator  # a quote opens only at the start of a value, so that "it's" is a word
    for at, char in enumerate(text):
        if quote:
            if char == quote:
                quote = ""
        elif char in "\"'" and last in ",:[({":
            quote = char
        elif char in "[({":
            depth += 1
            if depth > MAX_DEPTH:
                raise TooDeep(f"brackets nest at most {MAX_DEPTH} deep")
        elif char in "])}":
            depth = max(depth - 1, 0)
        elif char == separator and not depth:
            parts.append(text[start:at].strip())
            start = at + 1
        if not char.isspace():
            last = char
    return [*parts, text[start:].strip()]


def unquote(text: str) -> str | None:
    """The text inside the quotes, or `None` if `text` is not quoted."""
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1]
    return None


def _without_quotes(text: str) -> str:
    inner = unquote(text)
    return text if inner is None else inner


def items(text: str) -> list[str]:
    """The items of `[a, b]`, `(a, b)` or `a, b`."""
    parts = split(text)
    if len(parts) == 1 and parts[0][:1] + parts[0][-1:] in ("[]", "()", "{}"):
        parts = split(parts[0][1:-1])
    if not parts[-1]:
        parts.pop()
    return parts


def infer(text: str) -> Any:
    """The value of `text` when no type is declared. `007` is text, and `7` a number."""
    word = text.strip()
    quoted = unquote(word)
    if quoted is not None:
        return quoted
    if word.lower() in NOTHING:
        return None
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    if re.fullmatch(NUMBER, word) and not re.match(r"[-+]?0\d", word) and len(word) < 100:
        if word.lstrip("+-").isdigit():
            return int(word)
        return float(word)
    if word[:1] + word[-1:] in ("[]", "()") and len(split(word)) == 1:
        return [infer(item) for item in items(word)]
    if word[:1] + word[-1:] == "{}":
        pairs = [split(item, ":") for item in items(word)]
        if all(len(pair) == 2 for pair in pairs):
            return {str(infer(name)): infer(value) for name, value in pairs}
    return text


def convert(value: Any, kind: str, item: str = "any", typed: bool = True) -> Any:
    """`value` as `kind`, or a ValueError. Text that is not `typed` may stand for any value."""
    if kind == "list":
        if isinstance(value, str):
            parts = items(value)
            if item not in ("any", "list"):
                parts = [_without_quotes(part) for part in parts]
            return [convert(part, item, typed=False) for part in parts]
        if not isinstance(value, list | tuple):
            value = [value]
        return [convert(each, item, typed=typed) for each in value]
    if kind == "any":
        if isinstance(value, dict):
            return {name: convert(each, kind, typed=typed) for name, each in value.items()}
        if isinstance(value, list):
            return [convert(each, kind, typed=typed) for each in value]
        if isinstance(value, str) and not typed:
            return infer(value)
        return value
    if value is None or isinstance(value, list | tuple | dict):
        raise ValueError
    text = format_value(value)
    if kind == "str":
        return text
    text = text.strip().lower()
    if kind == "bool":
        if text not in _TRUTHS:
            raise ValueError
        return _TRUTHS[text]
    number = float(text.replace(".inf", "inf"))  # as YAML spells it
    if kind == "float" and not math.isnan(number):
        return number
    if not number.is_integer():
        raise ValueError
    return int(Decimal(text))  # not through the float, which would round a long seed


def format_value(value: Any, quote: bool = False) -> str:
    """`value` as a user would type it. With `quote`, text that would be misparsed is quoted."""
    if isinstance(value, str):
        if quote and (not value or re.search(r"""[,:\[\](){}"']|\.\.|^\s|\s$""", value)):
            return _quoted(value)
        return value
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_spell_item, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_spell_item(name)}:{_spell_item(each)}" for name, each in value.items())
        return f"{{{','.join(pairs)}}}"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)


def _spell_item(value: Any) -> str:
    if isinstance(value, str) and (format_value(value, True) != value or infer(value) != value):
        return _quoted(value)
    return format_value(value)


def _quoted(text: str) -> str:
    if '"' in text:
        return f"'{text}'"
    return f'"{text}"'
