"""The string literals that an expression in a program can result in."""

import re
from collections.abc import Iterator

from trialrun._store.masking.rules import Suspicion, is_suspect

REACH = 600  # how far an expression is followed, in characters

_TOKEN = (
    r"""[bruf]{0,2}(?:"{3}.*?"{3}|"(?:\\.|[^"\n])*"|'(?:\\.|[^'\n])*')|#.*|\w+|[=!<>]=|\|\||\S|\n"""
)
_TAKES_A_FALLBACK = r"(?i)(get|set|put)_?(env|default|attr)?|pop|DEFINE_string|Fixed|add_header"
_WRAPPERS = ("str", "SecretStr", "Secret", "Field", "Option")


class Expression:
    """Reads an expression of Python, R, Julia or C for the string literals that it can result in.

    Parsing each file whole would take seconds in a large project, and serve only Python.
    """

    def __init__(self, text: str, start: int) -> None:
        matches = re.compile(_TOKEN).finditer(text, start, start + 8 * REACH)
        self._tokens = (match[0] for match in matches if match[0][0] != "#")
        self._depth = 0
        self._has_sibling = False  # the last expression ended with a comma
        self._keyword = ""  # of the last expression, if it was an argument

    def results(self) -> list[str]:
        found: list[str] = []
        is_result = True  # whether a literal here would be a result, and not an operand
        previous = keyword = token = ""
        for token in self._tokens:
            if token in ",;)]}" or (token == "\n" and not self._depth) or self._depth > 20:
                break
            if token == "\n":
                continue
            if token in "([{":
                called = "" if is_result else previous
                found += self._bracketed(token, called)
                is_result = False
            elif len(token) > 1 and token[-1] in "\"'":
                value = token.lstrip("bruf").strip(token[-1])
                is_pattern = token.startswith("r") and re.search(r"\[.+\]|\(.+\)", value)
                if is_result and " " not in value and not is_pattern:
                    found.append(value)
            elif token == ":" and self._depth:  # what came before was a key
                found = []
                is_result = True
            elif token == "=" and self._depth:
                keyword = previous
                is_result = True
            else:
                is_result = token in ("or", "else", "||")
            previous = token
        self._has_sibling = token == ","
        self._keyword = keyword
        return found

    def siblings(self) -> list[list[str]]:
        """The results of each of several expressions with commas between them."""
        return [found for _, found in self._arguments()]

    def arguments(self) -> list[tuple[str, list[str]]]:
        """Of a call that has just opened: each argument's keyword, if any, and its results."""
        self._depth += 1
        return list(self._arguments())

    def _arguments(self) -> Iterator[tuple[str, list[str]]]:
        while True:
            found = self.results()
            yield self._keyword, found
            if not self._has_sibling:
                return

    def _bracketed(self, bracket: str, called: str) -> list[str]:
        self._depth += 1
        arguments = list(self._arguments())
        self._depth -= 1
        if not called:
            found = [value for _, values in arguments for value in values]
            if len(arguments) > 1 or bracket == "{":  # it may hold a user's name and the like too
                return [value for value in found if is_suspect(value, Suspicion.MIXED)]
            return found
        if bracket != "(":  # an index
            return []
        found = []
        for position, (keyword, values) in enumerate(arguments):
            if keyword:
                is_result = keyword in ("default", "fallback", "unset")
            elif called in _WRAPPERS:
                is_result = position == 0 and not any(value[:1] == "-" for value in values)
            else:
                wanted = 2 if called.endswith("attr") else 1
                is_result = position == wanted and bool(re.fullmatch(_TAKES_A_FALLBACK, called))
            if is_result:
                found += values
        return found
