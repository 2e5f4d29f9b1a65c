"""The positions, names and numbers in one printed line."""

import re
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import orjson

from trialrun._capture.printed.numbers import value_of
from trialrun._capture.printed.words import (
    EPOCHS,
    NUMBER,
    SPLITS,
    STEPS,
    is_measured,
    is_usual,
    plain_case,
    read_number,
    regex,
    slug,
)
from trialrun._store.write.blanks import BLANK, BLANK_WORD, UNREADABLE

_ENDS = (
    r"(?=%?['\"]?(?:$|[\s;|)\]}±]|[,.](?:\s|$)|,(?!\d)|\+[\d/]))"
    r"(?!%? ?(?:/ ?\d|[KMGT]i?B\b|\* ))"
)
_WORD = r"[^\W\d][\w@/.-]*"
# As in `1PE: 9.8`, but not in `1st: 3` or `20ms: 3`.
_DIGIT_FIRST = r"\d{1,2}(?!(?:st|nd|rd|th|[mnu]s|[KMGT]i?B)\b)[A-Za-z]\w+(?=['\"]? ?[:=])"
_NAME = rf"(?:{_WORD}|{_DIGIT_FIRST})"
_SEPARATOR = r"['\"]?\s*[:=]\s*['\"]?|\s+"
# Characters of Unicode's private range stand in a line for values that are no numbers.
_STAND_INS = {"\ue000": BLANK, "\ue001": UNREADABLE}
_NO_NUMBER = (
    rf"(?<![\w@/.\\=~-])((?>{_NAME}))((?>{_SEPARATOR}))(?!{NUMBER}{_ENDS})"
    rf"(?:(?<=[:='\"])|(?<=[:=\s]\s)|(?=[-+]?\d*\.\d|{BLANK_WORD}))"  # for speed alone
    r"((?:\w+\(0\)|[^\s,;|}'\")])*+)(?![:=]| *[:=]\s| [-+]?\.?\d)"
)
_PAIR = (
    rf"(?<![\w@/.\\=~-])((?:{_WORD} ){{0,5}}{_NAME})({_SEPARATOR})"
    rf"(?:\[(?=[^\s,\]]+\]))?({NUMBER}{_ENDS}|[\ue000\ue001])"
    rf"(?:%?\s*\(\s*((?:avg|mean)[:=]? ?)?(\d+\.\d+(?:e[-+]?\d+)?)%?\)|(\s+[\d.]+(?!\S)))?"
)
_PLACE = (
    r"(?i)(?<![\w/.=-])(?<!per )"
    r"(epoch|episode|ep|global[_ ]step|step|iteration|iter|batch|round|fold|repeat)"
    r"['\"]?\s*[:=#]?\s*[\['\"]?\s*(\d{1,15}(?:\.\d+)?)(?:\s*(?:/|of)\s*\d+)?(?![\w/]|[.-]\w)"
)
_COUNTER = r"\[\s*\d+\s*/\s*\d+"  # of batches
_SPLIT = rf"(?i)(?<![\w/.=-])({'|'.join(SPLITS)})(?![\w/.=-])"
_QUALIFIERS = {
    *(*SPLITS, "best", "initial", "starting", "baseline"),
    *("avg", "average", "mean", "final", "total", "squared", "absolute", "root", "log", "cv"),
}
_LINKS = {"to", "from", "by", "using", "at", "in", "on", "for", "with", "than", "after"}
_FILLERS = {*_LINKS, "the", "a", "and", "of", "is", "current"}
# Other ways to give a position, each with its plain form.
_POSITIONS: tuple[tuple[str, Any], ...] = (
    (r"(?<=[\s:=/])\d{1,3}(?:,\d{3})+(?![\d,]\d)", lambda match: match[0].replace(",", "")),
    (r"(?i)\b(epoch|iter)\((\w+)\)", r"\2 \1"),  # Epoch(val) [1]
    (r"(?i)\b(\d+)(?:/\d+)?(epoch)\b", r"\2 \1"),
    (r"(?i)\b(fold)[_-](?=\d+[\s:,\])])", r"\1 "),
    (r'^\[1\] "(.*)"\s*$', r"\1"),  # R's `print`
    (rf"(?i)^([\s,-]*(?:{'|'.join(SPLITS)})):? +(\d+) (?=\[)", r"\1 epoch \2 "),  # Train: 0 [3/40]
    (r"^[\s,-]*\[\s*(\d+)(?:(?:/\d+)?\] ?(?=\[\s*\d+/)|, +\d+\])", r"epoch \1 "),  # [1/9][3/40]
    (r"^[\s,-]*(?:\[\s*(\d+)(?:/\d+)?\]|(\d+):)\s", r"step \1\2 "),  # [10], or 10:
)
# Which of them to try, in a line that has a position in the plain form and in one that has none.
_WITH_PLACE = _POSITIONS[:3]
_WITHOUT_PLACE = _POSITIONS[1:]
# Other ways to say a pair.
_REWORDINGS: tuple[tuple[str, Any], ...] = (
    (r"(?<=[:=] )\d+/\d+ \(([\d.]+%)\)", r"\1"),  # Accuracy: 245/297 (82%)
    (r"(?<=[:=\s])\d+(?:\.0)? ?/ ?\d+(?:\.0)? ?= ?(?=\d)", ""),  # score: 4/20 = 20.00%
    (r"\bR(?:\^2|²)", "r2"),
    (r"(?<=\w)'s (?=\w+ ?[:=])", "_"),  # valid_1's l2:
    (rf"(?i)\b({'|'.join(SPLITS)})\.(?= \w)", r"\1"),  # Val. Acc:
    (r"(\w+):? (\S+) \((train\w*)\),? (\S+) \((\w+)\)", r"\3 \1: \2, \5 \1: \4"),
    (
        r"(?:(?<=[^\W\d])|(?<=[A-Za-z]\d)) \(([a-z]+(?: [a-z]+)?)\)(?::|(?= +\d))",
        r" \1:",
    ),  # F1 score (macro):
    (r"(?<=, )(\d+\.\d+) ((?:\w+ )?loss)(?=,|$)", r"\2: \1"),  # 0.25 avg loss
    (
        r"^([\w ()]+)@\[([^\]]+)\](?= ?[:=])",
        lambda match: slug(f"{match[1]} {match[2]}").replace(":", "-"),
    ),
    (rf"^(\w+) (?:of|on) [^:=]{{0,60}}?\b({'|'.join(SPLITS)})\b[^:=]{{0,30}}:", r"\2 \1:"),
    (r"(?<=\w) (?:is|was|of):? (?=[-+.\d])", " "),  # the loss is 0.25
)


class Pair(NamedTuple):
    name: str
    value: float
    label: tuple[str, ...] = ()  # the words just before the name, which may tell two series apart


class ParsedLine(NamedTuple):
    places: dict[str, float]  # by a word of `EPOCHS` or `STEPS`, "batch", "fold" or "repeat"
    pairs: list[Pair]
    lead: str = ""  # what comes before the first pair, less the positions
    counts_batches: bool = False  # its values are means over the batches so far


def read_line(line: str, spelling: Mapping[str, str], endings: Container[str] = ()) -> ParsedLine:
    """`spelling` has names that are surely metrics, by their lower case.

    A name whose `ending` is among `endings` makes a pair even with a value that is no number.
    """
    found = _from_json(line, spelling) or _from_text(line, spelling, endings)
    return with_places(found)


def ending(name: str) -> str:
    return name.lower().rpartition("_")[2]


def with_places(line: ParsedLine) -> ParsedLine:
    """Move the pairs that are positions to `places`."""
    pairs = []
    for pair in line.pairs:
        name = pair.name.lower().rpartition("/")[2]
        if name in (*EPOCHS, *STEPS, "batch", "fold") and abs(pair.value) < 1e15:
            line.places.setdefault(name, pair.value)
        else:
            pairs.append(pair)
    return line._replace(pairs=pairs)


def splits_in(text: str) -> list[str]:
    return [word.lower() for word in regex(_SPLIT).findall(text)]


def _from_json(line: str, spelling: Mapping[str, str]) -> ParsedLine | None:
    text = line.strip(", -")
    if not (text.startswith("{") and text.endswith("}")):
        return None
    try:  # Python's json writes a bare NaN
        data = orjson.loads(re.sub(r"(?<=[:\s])(NaN|-?Infinity)(?=\s*[,}])", r'"\1"', text))
    except ValueError:
        return None
    words = (each for each in data.values() if isinstance(each, str))
    label = tuple(each for each in words if each.lower() in SPLITS)  # as in "mode": "val"
    pairs = [Pair(name, value, label) for name, value in _flattened(data, "", 3)]
    measured = [p for p in pairs if is_measured(p.name.rpartition("/")[2], p.value, spelling)]
    return ParsedLine({}, measured)


def _flattened(data: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, float]]:
    for name, value in data.items():
        if isinstance(value, dict) and depth:
            inner_prefix = "" if name == "metrics" else f"{prefix}{name}/"
            yield from _flattened(value, inner_prefix, depth - 1)
        elif isinstance(value, str) or value is None:
            yield prefix + name, value_of(value or "")
        elif type(value) in (int, float):
            yield prefix + name, value


def _from_text(line: str, spelling: Mapping[str, str], endings: Container[str]) -> ParsedLine:
    positions = _WITH_PLACE if regex(_PLACE).search(line) else _WITHOUT_PLACE
    for wording, plain in positions:
        line = regex(wording).sub(plain, line)
    found = regex(_PLACE).findall(line)
    places = {word.lower().replace(" ", "_"): read_number(at) for word, at in reversed(found)}
    if places:
        line = regex(_PLACE).sub(",", line)
    for wording, plain in _REWORDINGS:
        line = regex(wording).sub(plain, line)
    line = _with_stand_ins(line, endings, bool(places))
    counted = bool(regex(_COUNTER).search(line))
    matches = list(regex(_PAIR).finditer(line))
    has_meters = _has_meters([each for each in matches if each[5]], line, counted, places)
    pairs: list[Pair] = []
    lead = line
    has_means = False
    for match in matches:
        pair = _pair(match, line, bool(places), spelling)
        if pair is None:
            continue
        says_mean, in_brackets = match[4], match[5]  # as in `0.5 (avg: 0.6)`
        if in_brackets and (has_meters or says_mean):
            pair = pair._replace(value=float(in_brackets))
            has_means = True
        if not pairs:
            lead = line[: match.start()]
        pairs.append(pair)
    return ParsedLine(places, pairs, lead, counted and has_means)


def _with_stand_ins(line: str, endings: Container[str], placed: bool) -> str:
    """Put a stand-in for each value that is no number, if its name has one of the `endings`."""
    at = 0
    while match := regex(_NO_NUMBER).search(line, at):
        name, separator, text = match.groups()
        at = match.end(2)
        if ending(name) not in endings or regex(rf"[:=]{NUMBER}$|:$").search(text):
            continue
        is_word = regex(BLANK_WORD).fullmatch(text) and not text.startswith("-")
        if separator.isspace() and not (is_word or regex(r"[-+]?\d*\.\d").match(text)):
            continue  # prose, as in `loss decreased`
        if text or placed:  # else it is a heading
            stand_in = "\ue000" if value_of(text) is BLANK else "\ue001"
            line = f"{line[:at]}{stand_in}{line[match.end() :]}"
    return line


def _value(text: str) -> float:
    if text in _STAND_INS:
        return _STAND_INS[text]
    return read_number(text)


def _has_meters(matches: list[re.Match[str]], line: str, counted: bool, places: Any) -> bool:
    """`0.5 (0.6)` is a value and its running mean where a line reports progress. Elsewhere, or
    if the second number is always far smaller, it is a mean and its deviation.
    """
    has_step = not places.keys().isdisjoint((*STEPS, "batch"))
    is_progress = counted or "Averaged" in line or (has_step and len(matches) > 1)
    return is_progress and any(float(each[5]) > 0.2 * abs(_value(each[3])) for each in matches)


def _pair(
    match: re.Match[str], line: str, placed: bool, spelling: Mapping[str, str]
) -> Pair | None:
    phrase, separator, number, _, _, further_cell = match.groups()
    words = list(map(plain_case, phrase.rpartition(". ")[2].split(" ")))  # of this sentence
    size = _name_size(words, spelling, any_name=placed and not separator.isspace())
    if not size:
        return None
    name = words[-1] if size == 1 else _joined(words[-size:])
    known = name.lower() in spelling or is_usual(name)
    before = line[: match.end(1)]
    if separator.isspace():  # `loss 0.25`, but not `Python 3.11`, `top 5` or a table's row
        is_metric = known and (placed or not number.lstrip("+-").isdigit())
        may_be_metric = placed and size == len(words) == 1 and ("." in number or "_" in name)
        sure = (is_metric or may_be_metric or number in _STAND_INS) and not further_cell
    elif known:
        sure = True
    else:  # `cuda:0` is an address, and `Dropout(p=0.5)` an object
        is_address = separator == ":" and number.isdigit()
        sure = not is_address and not regex(r"\w\((?:[^()]|\([^()]*\))*$").search(before)
    if separator[-1] in "'\"" and not line.startswith(separator[-1], match.end(3)):
        return None  # a text that begins with a number
    if not (sure and is_measured(name, _value(number), spelling)):
        return None
    label = [word.lower() for word in words[:-size] if word.lower() not in _FILLERS]
    splits = splits_in(before)[-1:]
    parts = re.split(r"[_/.-]", name.lower())
    if splits and "lr" not in parts and not any(part in SPLITS for part in parts):
        label = [word for word in label if word not in splits]
        if known:  # in `val Loss: 0.3 Acc: 0.9`, both are the validation's
            name = f"{splits[0]}_{re.sub('^(average|avg)_', '', name)}"
        else:
            label = splits + label
    return Pair(spelling.get(name.lower(), name), _value(number), tuple(label))


def _name_size(words: list[str], spelling: Mapping[str, str], any_name: bool) -> int:
    """How many of the words before a number are its name."""
    last = words[-1]
    if last in _LINKS:
        return 0
    if re.search(r"\.[A-Za-z]{1,5}$|[./-]$", last) and not is_usual(last.rpartition(".")[2]):
        return 0  # a file's name
    if "/" in last and last.lower() not in spelling:
        parts = last.lower().split("/")
        if len(parts) > 3 or not (_QUALIFIERS.intersection(parts) or is_usual(last)):
            return 0  # a path
    for size in range(len(words), 1, -1):
        if "_".join(words[-size:]).lower() in spelling:
            return size
    if len(words) == 1 or is_usual(last) or "_" in last or last.lower() in spelling:
        size = 1
        while size < len(words) and words[-size - 1].lower() in _QUALIFIERS:
            size += 1
        return size
    usual = any(
        is_usual(word) and not word.startswith(("acce", "acco", "return")) for word in words
    )
    if usual or (any_name and len(words) == 2):
        return len(words)
    return 0


def _joined(words: list[str]) -> str:
    last = words[-1]
    if not is_usual(last) and "_" not in last:
        last = last.lower()
    return "_".join([*(word.lower() for word in words[:-1]), last])
