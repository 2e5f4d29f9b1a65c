"""The files that a command's shell tests for. No hook sees that, so its text is read."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from trialrun._capture.analysis.dependence import FETCHERS

_TEST = re.compile(r"(?:\[|\btest) +(! +)?-[defrs] +([^\s;]+)[\]\s]*")
_SAYS = re.compile(r"\b(echo|printf)\b[^>;&|\n]*(>&2)?\s*(?=$|[;&|\n}])|\b(exit|mkdir)\b.*")
_COMMAND_END = re.compile(r"\n|;(?![^{]*\})")  # not within braces
_A_VALUE = re.compile(r"\$\{?[\d@*]|(?<!\$)\{[\w.-]+\}")  # an argument, or a flag's place


def shell_texts(command: str, source: Mapping[str, bytes]) -> list[str]:
    """The command and its shell scripts, with the values that each gives its variables."""
    texts = [_expanded(command)]
    for path in source:
        if not path.endswith(".sh"):
            continue
        call = re.search(rf"""{re.escape(os.path.basename(path))}[^'";&|]*""", command)
        if call:
            words = ["$1" if "{" in word else word for word in call[0].split()]
            texts.append(_expanded(os.fsdecode(source[path]), words))
    return texts


def tested_in(text: str) -> Iterator[str]:
    """The paths that it tests for, except those that are simply downloaded if missing."""
    for path, if_missing in _tests(text):
        if _A_VALUE.search(if_missing) or not FETCHERS.search(if_missing):
            yield path


def caches_in(text: str) -> Iterator[str]:
    """The paths that are made from a trial's values if missing, and whose names lack the values."""
    for path, if_missing in _tests(text):
        takes_values = _A_VALUE.search(_SAYS.sub("", if_missing))
        if takes_values and not re.search(r"[${]", path):
            yield path


def caches_with(
    text: str, words: list[str], flags: Mapping[str, str]
) -> Iterator[tuple[str, set[str]]]:
    """For a shell that is about to start with these words: each path, and the flags behind it."""
    text = re.sub(r"\$\{?[@*]\}?", lambda _: " ".join(words[1:]), text)
    for path, if_missing in _tests(_expanded(text, words, os.environ)):
        used = re.findall(r"[\w.+/-]+", _SAYS.sub("", if_missing))
        yield path, {name for name, value in flags.items() if value in used}


def _tests(text: str) -> Iterator[tuple[str, str]]:
    """Each path, with the commands that run if it is missing."""
    for test in _TEST.finditer(text):
        is_negated, path = test.groups()
        yield path, _run_if_missing(text[test.end() :], bool(is_negated))


def _run_if_missing(after_test: str, is_negated: bool) -> str:
    operator = "&&" if is_negated else "||"
    if after_test.startswith(operator):
        return _COMMAND_END.split(after_test[2:])[0]
    block = re.match(r"(?s);?\s*then\b(.*?)\bfi\b", after_test)
    if block is None:
        return ""
    if_true, _, if_false = block[1].partition("else")
    return if_true if is_negated else if_false


def _expanded(text: str, words: Sequence[str] = (), variables: Mapping[str, str] = {}) -> str:
    """`words` are the script's name and its arguments."""
    text = text.replace('"', "").replace("'", "")
    values = {**variables, **{str(at): word for at, word in enumerate(words)}}

    def expand(part: str) -> str:
        return re.sub(r"\$\{?(\w+)\}?", lambda found: values.get(found[1], found[0]), part)

    for name, value in re.findall(r"(\w+)=([^\s;]+)", text):
        values[name] = expand(value)
    return expand(text)
