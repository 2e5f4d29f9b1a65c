"""Finding where a program in any language sets a flag to a literal, by its text alone."""

import ast
import re
from typing import Any, NamedTuple

_LITERAL = r"""-?\.?\d[\d.eE+-]*|"[^"$\n]*"|'[^'\n]*'|true|false|TRUE|FALSE|True|False"""
_LOADING = r"\s*(?:=|<-).*\b(?:\w*load\w*|read_\w+|fromJSON|parse\w*|docopt)\("


class Overwrite(NamedTuple):
    line: int
    value: Any
    is_certain: bool  # it is set in the loaded settings, before any use and for good


def overwrite_in(text: str, key: str) -> Overwrite | None:
    """As in `cfg$lr <- 0.1`, `cfg["optim"]["lr"] = 0.1` or `lr=0.1`. The last one counts."""
    word = re.escape(key)
    lines = text.splitlines()
    target = rf"""(\s*)(?:(\w+)[$.\[][\w$.\[\]:"']*?)?\b{word}["'\]]*\s*(?:=(?!=)|<-)"""
    setting = re.compile(rf"{target}\s*({_LITERAL})L?\s*;?\s*(?:#.*|//.*)?")
    for at in reversed(range(len(lines))):
        found = setting.fullmatch(lines[at])
        if found:
            indent, owner, literal = found.groups()
            is_final = not any(re.match(target, line) for line in lines[at + 1 :])
            is_certain = owner and is_final and _is_fresh(lines, at, indent, owner, word)
            return Overwrite(at + 1, _value(literal), bool(is_certain))
    return None


def _is_fresh(lines: list[str], at: int, indent: str, owner: str, word: str) -> bool:
    """Whether `owner` was loaded once, earlier in this block, and has not been used since."""
    assigned = [n for n, line in enumerate(lines) if re.match(rf"\s*{owner}\s*(=|<-)", line)]
    if len(assigned) != 1 or assigned[0] > at or sum(map(_loads, lines)) > 1:
        return False
    if not re.match(f"{indent}{owner}{_LOADING}", lines[assigned[0]]):
        return False
    use_or_branch = re.compile(rf"\b{word}\b|\b{owner}\b(?![$.\[])|[{{}}]|\bif\b")
    return not any(map(use_or_branch.search, lines[assigned[0] + 1 : at]))


def _loads(line: str) -> bool:
    return bool(re.search(r"(?i)(yaml|json|toml)\S*\(|parse_args\(", line))


def _value(text: str) -> Any:
    if text.isalpha():
        text = text.capitalize()  # `true` and `TRUE` are Python's `True`
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
