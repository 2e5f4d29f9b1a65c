"""The ways in which Python's frameworks, R and Julia print one number."""

from trialrun._capture.printed.words import NUMBER, read_number, regex
from trialrun._store.write.blanks import BLANK, UNREADABLE, is_blank

_TYPE = (
    r"(?:[\w.]+\.)?(?:\w*(?:[Tt]ensor|[Aa]rray)|[Vv]ariable|Decimal|matrix"
    r"|(?:[Bb]?[Ff]loat|u?[Ii]nt)\d*|longdouble)"
)
_ALONE = rf"\s*\[*\s*['\"]?({NUMBER})['\"]?\s*\]*\s*"
_DETAILS = r"(?:[^()]|\([^()]*\))*"  # such as `shape=(), dtype=float32`
# In order, each with its plain form.
_SPELLINGS = (
    ("\N{MINUS SIGN}", "-"),
    (r"(?<![\w.])(\d+\.\d+)[fD]([-+]?\d{1,3})\b", r"\1e\2"),  # 1.0f-3
    (r"\b(NaN|Inf)(?:16|32|64)\b|\b(nan)\((?:ind|snan)\)", r"\1\2"),
    (rf"\b{_TYPE}\({_ALONE}(?:\)|,\s*[a-z_]+={_DETAILS}(?:\)|$)|,\s*$)", r"\1"),  # tensor(0.7)
    (rf"\bTensor\(shape={_DETAILS}?,\s*(?:value=)?{_ALONE}\)", r"\1"),  # Paddle, MindSpore
    (rf"<tf\.\w+[^<>]*numpy={_ALONE}>", r"\1"),
    (rf"(?<=[:=\s])(?:Float\d+|Any)\[({NUMBER})\]", r"\1"),
    (rf"(?<=[:=])(\s*)\[1\] +(?={NUMBER}|NA)", r"\1"),  # R's `print`
    (rf"(?<=[:=])(\s*)(?:\[+\s*({NUMBER})\s*\]+|\(({NUMBER}),?\))", r"\1\2\3"),
)
_IS_ODD = r"[(\[\N{MINUS SIGN}]|numpy=|\d[fD][-+\d]|(?:NaN|Inf)\d"
_UNFINISHED = rf"\b{_TYPE}\((?:shape=|{_ALONE},){_DETAILS}(?<=,)\s*$"


def with_plain_numbers(line: str) -> str:
    """`loss: tensor(0.7, device='cuda:0')` becomes `loss: 0.7`."""
    if regex(_IS_ODD).search(line):
        for spelling, plain in _SPELLINGS:
            line = regex(spelling).sub(plain, line)
    return line


def goes_on_below(line: str) -> bool:
    """Whether the line ends within a tensor, as Paddle's do and torch's long ones."""
    return line.rstrip().endswith(",") and bool(regex(_UNFINISHED).search(line))


def value_of(text: str) -> float:
    """A text that is known to be a value. If it is no number, `BLANK` or `UNREADABLE`."""
    plain = with_plain_numbers(f"={text.strip()}")[1:].strip("'\"").rstrip("%,;")
    if regex(r"[-+]?\d{1,3}(?:,\d{3})+(?:\.\d+)?").fullmatch(plain):
        plain = plain.replace(",", "")
    if regex(NUMBER).fullmatch(plain):
        return read_number(plain)
    if regex(rf"{NUMBER}\.").fullmatch(plain):  # it ends a sentence
        return read_number(plain[:-1])
    if is_blank(plain) or plain.endswith("..."):
        return BLANK
    return UNREADABLE


def is_number(value: float) -> bool:
    return value is not BLANK and value is not UNREADABLE
