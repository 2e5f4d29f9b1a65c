"""The positions, names and numbers in one printed line."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import orjson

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

_ENDS = (
    r"(?=%?['\"]?(?:$|[\s;|)\]}±]|[,.](?:\s|$)|,(?!\d)|\+[\d/]))"
    r"(?!%? ?(?:/ ?\d|[KMGT]i?B\b|\* ))"
)
_WORD = r"[^\W\d][\w@/.-]*"
_PAIR = (
    rf"(?<![\w@/.\\=~-])((?:{_WORD} ){{0,5}}{_WORD})(['\"]?\s*[:=]\s*['\"]?|\s+)"
    rf"(?:tensor\(|np\.float\d+\(|\[(?=[^\s,\]]+\]))?({NUMBER}){_ENDS}"
    rf"(?:%?\s*\(\s*((?:avg|mean)[:=]? ?)?(\d+\.\d+(?:e[-+]?\d+)?)%?\)|(\s+[\d.]+(?!\S)))?"
)
_PLACE = (
    r"(?i)(?<![\w/.=-])(epoch|ep|global[_ ]step|step|iteration|iter|batch|round|fold|repeat)"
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
    (r"\[CV (\d+)/\d+[^\]]*\]", r"fold \1,"),
    (rf"(?i)^([\s,-]*(?:{'|'.join(SPLITS)})):? +(\d+) (?=\[)", r"\1 epoch \2 "),  # Train: 0 [3/40]
    (r"^[\s,-]*\[\s*(\d+)(?:(?:/\d+)?\] ?(?=\[\s*\d+/)|, +\d+\])", r"epoch \1 "),  # [1/9][3/40]
    (r"^[\s,-]*(?:\[\s*(\d+)(?:/\d+)?\]|(\d+):)\s", r"step \1\2 "),  # [10], or 10:
)
# Other ways to say a pair.
_REWORDINGS: tuple[tuple[str, Any], ...] = (
    (r"(?<=[:=] )\d+/\d+ \(([\d.]+%)\)", r"\1"),  # Accuracy: 245/297 (82%)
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


def read_line(line: str, spelling: Mapping[str, str]) -> ParsedLine:
    """`spelling` has names that are surely metrics, by their lower case."""
    found = _from_json(line) or _from_text(line, spelling)
    return with_places(found)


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


def _from_json(line: str) -> ParsedLine | None:
    text = line.strip(", -")
    if not (text.startswith("{") and text.endswith("}")):
        return None
    try:  # Python's json writes a bare NaN
        data = orjson.loads(re.sub(r"(?<=[:\s])(NaN|-?Infinity)(?=\s*[,}])", r'"\1"', text))
    except ValueError:
        return None
    words = (each for each in data.values() if isinstance(each, str))
    label = tuple(each for each in words if each.lower() in SPLITS)  # as in "mode": "val"
    return ParsedLine({}, [Pair(*pair, label) for pair in _flattened(data, "", 3)])


def _flattened(data: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, float]]:
    for name, value in data.items():
        if isinstance(value, dict) and depth:
            yield from _flattened(value, "" if name == "metrics" else f"{prefix}{name}/", depth - 1)
        if isinstance(value, str) and regex(NUMBER).fullmatch(value):
            value = read_number(value)
        if type(value) in (int, float) and is_measured(name, value):
            yield prefix + name, value


def _from_text(line: str, spelling: Mapping[str, str]) -> ParsedLine:
    has_place = regex(_PLACE).search(line)
    for wording, plain in _POSITIONS[slice(0, 3) if has_place else slice(1, None)]:
        line = regex(wording).sub(plain, line)
    found = regex(_PLACE).findall(line)
    places = {word.lower().replace(" ", "_"): read_number(at) for word, at in reversed(found)}
    line = regex(_PLACE).sub(",", line) if places else line
    for wording, plain in _REWORDINGS:
        line = regex(wording).sub(plain, line)
    counted = bool(regex(_COUNTER).search(line))
    matches = list(regex(_PAIR).finditer(line))
    has_meters = _has_meters([each for each in matches if each[5]], line, counted, places)
    pairs, lead, has_means = list[Pair](), line, False
    for match in matches:
        if pair := _pair(match, line, bool(places), spelling):
            if match[5] and (has_meters or match[4]):
                pair, has_means = pair._replace(value=float(match[5])), True
            lead = lead if pairs else line[: match.start()]
            pairs.append(pair)
    return ParsedLine(places, pairs, lead, counted and has_means)


def _has_meters(matches: list[re.Match[str]], line: str, counted: bool, places: Any) -> bool:
    """`0.5 (0.6)` is a value and its running mean where a line reports progress. Elsewhere, or
    if the second number is always far smaller, it is a mean and its deviation.
    """
    has_step = not places.keys().isdisjoint((*STEPS, "batch"))
    is_progress = counted or "Averaged" in line or (has_step and len(matches) > 1)
    return is_progress and any(float(each[5]) > 0.2 * abs(float(each[3])) for each in matches)


def _pair(
    match: re.Match[str], line: str, placed: bool, spelling: Mapping[str, str]
) -> Pair | None:
    phrase, separator, number, _, _, further_cell = match.groups()
    words = list(map(plain_case, phrase.rpartition(". ")[2].split(" ")))  # of this sentence
    size = _name_size(words, spelling, placed and not separator.isspace())
    if not size:
        return None
    name = words[-1] if size == 1 else _joined(words[-size:])
    known = name.lower() in spelling or is_usual(name)
    before = line[: match.end(1)]
    if separator.isspace():  # `loss 0.25`, but not `Python 3.11`, `top 5` or a table's row
        sure = known and (placed or not number.lstrip("+-").isdigit())
        sure = sure or (placed and size == len(words) == 1 and ("." in number or "_" in name))
        sure = sure and not further_cell
    else:  # `cuda:0` is an address, and `Dropout(p=0.5)` an object
        sure = known or separator != ":" or not number.isdigit()
        sure = sure and (known or not regex(r"\w\((?:[^()]|\([^()]*\))*$").search(before))
    if separator[-1] in "'\"" and not line.startswith(separator[-1], match.end(3)):
        return None  # a text that begins with a number
    if not (sure and is_measured(name, float(number))):
        return None
    label = [word.lower() for word in words[:-size] if word.lower() not in _FILLERS]
    splits, parts = splits_in(before)[-1:], re.split(r"[_/.-]", name.lower())
    if splits and "lr" not in parts and not any(part in SPLITS for part in parts):
        label = [word for word in label if word not in splits]
        if known:  # in `val Loss: 0.3 Acc: 0.9`, both are the validation's
            name = f"{splits[0]}_{re.sub('^(average|avg)_', '', name)}"
        else:
            label = splits + label
    return Pair(spelling.get(name.lower(), name), read_number(number), tuple(label))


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
    return len(words) if usual or (any_name and len(words) == 2) else 0


def _joined(words: list[str]) -> str:
    last = words[-1] if is_usual(words[-1]) or "_" in words[-1] else words[-1].lower()
    return "_".join([*(word.lower() for word in words[:-1]), last])
