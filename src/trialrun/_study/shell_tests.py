"""The files that a command's shell tests for. No hook sees that, so its text is read."""

import os
import re
from collections.abc import Iterator, Mapping

from trialrun._capture.dependence import FETCHERS

_TEST = re.compile(r"(?:\[|\btest) +(! +)?-[defrs] +([^\s;]+)[\]\s]*")
_SAYS = re.compile(r"\b(echo|printf)\b[^>;&|\n]*(>&2)?\s*(?=$|[;&|\n}])|\b(exit|mkdir)\b.*")
_COMMAND_END = re.compile(r"\n|;(?![^{]*\})")  # not within braces
_A_VALUE = re.compile(r"\$\{?[\d@*]|(?<!\$)\{[\w.-]+\}")  # an argument, or a flag's place


def shell_texts(command: str, source: Mapping[str, bytes]) -> list[str]:
    """The command and its shell scripts, with the values that each gives its variables."""
    scripts = (path for path in source if path.endswith(".sh"))
    named = (path for path in scripts if os.path.basename(path) in command)
    return [_expanded(each) for each in (command, *(os.fsdecode(source[p]) for p in named))]


def tested_in(text: str) -> Iterator[str]:
    """Not a path that is simply downloaded if it is missing."""
    for path, if_missing in _tests(text):
        if _A_VALUE.search(if_missing) or not FETCHERS.search(if_missing):
            yield path


def caches_in(text: str) -> Iterator[str]:
    """The paths whose absence has a command run with a trial's values, which they do not hold."""
    for path, if_missing in _tests(text):
        takes_values = _A_VALUE.search(_SAYS.sub("", if_missing))
        if takes_values and not re.search(r"[${]", path):
            yield path


def _tests(text: str) -> Iterator[tuple[str, str]]:
    """Each path, with the commands that run if it is missing."""
    for test in _TEST.finditer(text):
        is_negated, path = test.groups()
        rest, if_missing = text[test.end() :], ""
        if rest.startswith("&&" if is_negated else "||"):
            if_missing = _COMMAND_END.split(rest[2:])[0]
        elif block := re.match(r"(?s);?\s*then\b(.*?)\bfi\b", rest):
            if_true, _, if_false = block[1].partition("else")
            if_missing = if_true if is_negated else if_false
        yield path, if_missing


def _expanded(text: str) -> str:
    text = text.replace('"', "").replace("'", "")
    values: dict[str, str] = {}

    def expand(words: str) -> str:
        return re.sub(r"\$\{?(\w+)\}?", lambda found: values.get(found[1], found[0]), words)

    for name, value in re.findall(r"(\w+)=([^\s;]+)", text):
        values[name] = expand(value)
    return expand(text)
