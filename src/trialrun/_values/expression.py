"""The small language of queries and constraints. It is parsed here, and never given to `eval`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from trialrun._errors import UsageError
from trialrun._values.conversion import is_number

MAX_LENGTH = 10_000
MAX_DEPTH = 40
STATISTICS = ("last", "min", "max")

Compiled = Callable[[Any], Any]


class Name(NamedTuple):
    text: str
    scope: str = ""  # the `flags` of flags.`val/loss`; an unquoted dot stays in `text`
    statistic: str = ""
    quoted: bool = False


_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w))
      | (?P<quoted>(?:\w+\.)?`(?:[^`]|``)*`)
      | (?P<word>\w[\w.@]*)
      | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<sign>==|!=|<=|>=|//|[-+*/%<>=()\[\],])
      | (?P<end>$))""",
    re.VERBOSE,
)
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None, "inf": float("inf")}
_KEYWORDS = ("and", "or", "not", "in")
_ARITHMETIC: tuple[dict[str, Callable[[Any, Any], Any]], ...] = (
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.truediv, "//": operator.floordiv, "%": operator.mod},
)
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda item, group: item in group,
    "not in": lambda item, group: item not in group,
}


def compare(sign: str, left: Any, right: Any) -> bool:
    try:
        return bool(_COMPARISONS[sign](left, right))
    except TypeError:  # a missing value, or text against a number
        return False


class Logic(NamedTuple):
    """What comparisons, `and`, `or` and `not` compute."""

    compare: Callable[[str, Any, Any], Any] = compare
    both: Callable[[Iterable[Any]], Any] = all
    either: Callable[[Iterable[Any]], Any] = any
    negate: Callable[[Any], Any] = operator.not_


_BOOLEAN = Logic()


def compile_expression(
    text: str, lookup: Callable[[Name], Compiled], what: str, logic: Logic = _BOOLEAN
) -> Compiled:
    """Compile `text` to a function of one row. `lookup` does that for each name, or raises."""
    if len(text) > MAX_LENGTH:
        raise UsageError(f"a {what} has at most {MAX_LENGTH} characters, got {len(text)}.")
    return _Parser(text, lookup, what, logic).parse()


def _calculate(apply: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if not (is_number(left) and is_number(right)):
        return None
    try:
        return apply(left, right)
    except ArithmeticError:
        return None


class _Parser:
    def __init__(
        self, text: str, lookup: Callable[[Name], Compiled], what: str, logic: Logic
    ) -> None:
        self.text, self.lookup, self.what, self.logic = text, lookup, what, logic
        self.kind = self.token = ""
        self.start = self.end = self.depth = 0
        self.advance()

    def parse(self) -> Compiled:
        compiled = self.either()
        if self.kind != "end":
            raise self.error("an operator, `and` or `or`")
        return compiled

    def advance(self) -> str:
        taken = self.token
        match = _TOKEN.match(self.text, self.end)
        if match is None or match.lastgroup is None:
            self.start = len(self.text) - len(self.text[self.end :].lstrip())
            raise self.error("a name, a value, an operator or a closed quote")
        self.kind, self.token = match.lastgroup, match[match.lastgroup]
        self.start, self.end = match.span(self.kind)
        if self.kind == "word" and self.token.lower() in _KEYWORDS:
            self.kind, self.token = "sign", self.token.lower()
        return taken

    def take(self, *signs: str) -> str:
        if self.kind == "sign" and self.token in signs:
            return self.advance()
        return ""

    def expect(self, sign: str) -> None:
        if not self.take(sign):
            raise self.error(repr(sign))

    def error(self, expected: str) -> UsageError:
        rest = self.text[self.start :][:30]
        place = repr(rest) if rest else "its end"
        return UsageError(
            f"cannot read the {self.what} {self.text[:200]!r}: expected {expected} at "
            f'{place}. Write it like: lr < 0.3 and opt == "adam", '
            "with backticks around unusual names."
        )

    def nested(self, rule: Callable[[], Compiled]) -> Compiled:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise UsageError(f"a {self.what} nests at most {MAX_DEPTH} deep; simplify it.")
        compiled = rule()
        self.depth -= 1
        return compiled

    def either(self) -> Compiled:
        return self.joined("or", self.logic.either, self.both)

    def both(self) -> Compiled:
        return self.joined("and", self.logic.both, self.negation)

    def joined(self, word: str, combine: Compiled, rule: Callable[[], Compiled]) -> Compiled:
        parts = [rule()]
        while self.take(word):
            parts.append(rule())
        if len(parts) == 1:
            return parts[0]
        return lambda row: combine(part(row) for part in parts)

    def negation(self) -> Compiled:
        if self.take("not"):
            inner = self.nested(self.negation)
            return lambda row: self.logic.negate(inner(row))
        return self.comparison()

    def comparison(self) -> Compiled:
        parts = [self.arithmetic(0)]
        signs = []
        while sign := self.take(*_COMPARISONS, "not"):
            if sign == "not":
                self.expect("in")
                sign = "not in"
            signs.append(sign)
            parts.append(self.arithmetic(0))
        if not signs:
            return parts[0]
        test, both = self.logic.compare, self.logic.both
        return lambda row: both(
            test(sign, parts[at](row), parts[at + 1](row)) for at, sign in enumerate(signs)
        )

    def arithmetic(self, level: int) -> Compiled:
        if level == len(_ARITHMETIC):
            return self.atom()
        first = self.arithmetic(level + 1)
        rest = []
        while sign := self.take(*_ARITHMETIC[level]):
            rest.append((_ARITHMETIC[level][sign], self.arithmetic(level + 1)))
        if not rest:
            return first

        def fold(row: Any) -> Any:
            value = first(row)
            for apply, operand in rest:
                value = _calculate(apply, value, operand(row))
            return value

        return fold

    def atom(self) -> Compiled:
        if self.take("-"):
            inner = self.nested(self.atom)
            return lambda row: _calculate(operator.sub, 0, inner(row))
        if self.take("("):
            return self.group(")")
        if self.take("["):
            return self.group("]")
        value: Any
        if self.kind == "number":
            word = self.advance()
            if word.isdigit() and len(word) < 100:
                value = int(word)
            else:
                value = float(word)
        elif self.kind == "text":
            value = re.sub(r"""\\(["'\\])""", r"\1", self.advance()[1:-1])
        elif self.kind == "word" and self.token.lower() in _CONSTANTS:
            value = _CONSTANTS[self.advance().lower()]
        else:
            return self.reference()
        return lambda row: value

    def group(self, closing: str) -> Compiled:
        parts: list[Compiled] = []
        while not self.take(closing):
            if parts and not self.take(","):
                raise self.error(repr(closing))
            parts.append(self.nested(self.either))
        if closing == ")" and len(parts) == 1:
            return parts[0]
        return lambda row: [part(row) for part in parts]

    def reference(self) -> Compiled:
        name = self.name()
        if self.kind == "sign" and self.token == "(":
            if name.quoted or name.text not in STATISTICS:
                raise self.error("an operator (the only functions are last, min and max)")
            self.advance()
            name = self.name()._replace(statistic=name.text)
            self.expect(")")
        return self.lookup(name)

    def name(self) -> Name:
        if self.kind == "word":
            return Name(self.advance())
        if self.kind != "quoted":
            raise self.error("a name or a value")
        scope, _, rest = self.advance().partition("`")
        return Name(rest[:-1].replace("``", "`"), scope.rstrip("."), quoted=True)
