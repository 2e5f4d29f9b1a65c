"""Writing a new value into a JSON or a TOML text, so that every line keeps its number."""

import json
import re
from typing import Any

from trialrun._flags.nested import Keys, set_at

_BETWEEN = re.compile(r"[\s:,]*")
_decoder = json.JSONDecoder()


def in_json(text: str, keys: Keys, value: Any) -> str:
    start = _next_token(text, 0)
    for key in keys:
        start = _json_entries(text, start)[key]
    end = _decoder.raw_decode(text, start)[1]
    lines = "\n" * text.count("\n", start, end)
    return text[:start] + json.dumps(value, ensure_ascii=False) + lines + text[end:]


def _json_entries(text: str, start: int) -> dict[Any, int]:
    """Where each value starts, in the object or the array at `start`."""
    entries: dict[Any, int] = {}
    at = _next_token(text, start + 1)
    while text[at] not in "]}":
        key: Any = len(entries)
        if text[start] == "{":
            key, at = _decoder.raw_decode(text, at)
            at = _next_token(text, at)
        entries[key] = at
        at = _next_token(text, _decoder.raw_decode(text, at)[1])
    return entries


def _next_token(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def in_toml(text: str, keys: Keys, value: Any) -> str:
    import tomlkit

    document = tomlkit.parse(text)
    set_at(document, keys, value)
    old_lines = text.split("\n")
    lines = document.as_string().split("\n")
    for at, (old, new) in enumerate(zip(old_lines, lines, strict=False)):
        if old != new:  # the value is now on this one line
            lines[at] += "\n" * (len(old_lines) - len(lines))
            break
    return "\n".join(lines)
