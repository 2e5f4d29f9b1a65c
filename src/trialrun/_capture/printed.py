"""Metrics from printed lines. `docs/recording.md` gives the grammar."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import orjson

from trialrun._errors import UsageError
from trialrun._store.console import strip_escapes

MAX_LINE = 4_000
MAX_NAMES = 500

# Values, step, epoch, source.
Emit = Callable[[dict[str, float], Any, Any, str], None]

_VALUE = r"[-+]?(?:(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
_ENDS = r"(?=%?(?:$|[\s;|)\]}]|[,.](?:\s|$)|,(?!\d)))(?!%? ?(?:/ ?\d|[KMGT]i?B\b))"
_WORD = r"[^\W\d][\w@/.-]*"
_PATTERNS = {
    "noise": r"\w(?:Warning|Error|Exception)\b|\b(?:WARN(?:ING)?|ERROR|CRITICAL|FATAL)\b"
    r"|(?i:\bwarning\b|^\s*error:\s*[^\d\s])|^[IWEF]\d{4} |^\s*(?:File \"|Traceback)"
    r"|\.(?:cc|cpp|cu|h):\d+\]|^\s*(?:[|│━]|Namespace\()|^trialrun: ",
    "stamp": r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d\S*)?|\b\d{1,2}:\d\d:\d\d\S*|\w+://\S+"
    r"|\b(?:INFO|DEBUG)\b(?::[\w.]+:)?",
    "place": r"(?i)(?<![\w/.=-])(epoch|ep|global[_ ]step|step|iteration|iter|batch|round)"
    r"['\"]?\s*[:=#]?\s*\[?\s*(\d{1,15}(?:\.\d+)?)(?:\s*(?:/|of)\s*\d+)?(?![\w/]|[.-]\w)",
    "pair": rf"(?<![\w@/.\\=~-])((?:{_WORD} ){{0,5}}{_WORD})(['\"]?\s*[:=]\s*|\s+)"
    rf"(?:tensor\(|np\.float\d+\()?({_VALUE}){_ENDS}",
    "metric": r"(?i)loss|acc|err|score|reward|return|precision|recall|perplex|entropy|(?<![a-z])"
    r"(?:r?m[sa]p?e|auc|auroc|f1|r2|ppl|bleu|rouge\w*|map|m?iou|dice|[wc]er|nll|elbo|psnr|ssim"
    r"|fid|ndcg|cost|lr|top\d)(?![a-z])",
}
_QUALIFIERS = {
    *("train", "training", "val", "valid", "validation", "test", "testing", "eval", "dev", "best"),
    *("avg", "average", "mean", "final", "total", "squared", "absolute", "root", "log", "cv"),
}
_NOT_METRICS = {
    *("pid", "port", "seed", "line", "rank", "version", "device", "gpu", "cpu", "cuda", "python"),
    *("date", "timestamp", "ts", "eta", "id", "code", "epochs", "steps", "fold", "created"),
}
_STEPS = ("step", "global_step", "global step", "iter", "iteration")
_EPOCHS = ("epoch", "ep", "round")


@cache
def _regex(name: str) -> re.Pattern[str]:
    return re.compile(_PATTERNS[name])


def read_patterns(patterns: Mapping[str, str]) -> dict[str, re.Pattern[str]]:
    compiled = {}
    for name, pattern in patterns.items():
        try:
            compiled[name] = re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise UsageError(
                f"the pattern for {name!r} is not a regex ({error}): {pattern}"
            ) from None
        if compiled[name].groups < 1:
            raise UsageError(
                f"the pattern for {name!r} needs a group around the number, as in "
                f"'score is ([0-9.]+)'; got {pattern!r}."
            )
    return compiled


class PrintedMetrics:
    def __init__(self, emit: Emit, patterns: Mapping[str, str], objective: str | None) -> None:
        self._emit, self._patterns = emit, read_patterns(patterns)
        self._spelling = {objective.lower(): objective} if objective else {}
        self._epoch: float | None = None
        self._step = self._offset = 0.0
        self._lasts: dict[tuple[str, str], float] = {}

    def feed(self, lines: bytes) -> None:
        """Read finished lines."""
        if not self._patterns and not _may_hold_metrics(lines):
            return
        for line in strip_escapes(lines.decode(errors="replace")).split("\n"):
            if 2 < len(line) <= MAX_LINE:
                self._read(line)

    def _read(self, line: str) -> None:
        found = dict(_json_pairs(line) or _text_pairs(line, self._spelling))
        matched = dict(self._matches(line))
        places = {name: found.pop(name) for name in (*_EPOCHS, *_STEPS, "batch") if name in found}
        places |= {name: matched.pop(name) for name in ("epoch", "step") if name in matched}
        step = next((places[name] for name in _STEPS if name in places), None)
        epoch = next((places[name] for name in _EPOCHS if name in places), self._epoch)
        if step is not None:
            if (
                epoch != self._epoch
                and step + self._offset <= self._step
                and self._epoch is not None
            ):
                self._offset = self._step + (step == 0)  # its steps start again in each epoch
            step = self._step = step + self._offset
        self._epoch = epoch
        self._send(found, step, "printed")
        self._send(matched, step, "pattern")

    def _matches(self, line: str) -> Iterator[tuple[str, float]]:
        for name, pattern in self._patterns.items():
            if match := pattern.search(line):
                with suppress(TypeError, ValueError):
                    yield name, float(match[1])

    def _send(self, values: dict[str, float], step: float | None, via: str) -> None:
        by_step: dict[float, dict[str, float]] = {}
        for name, value in values.items():
            last = self._lasts.get((via, name))
            if last is None and len(self._lasts) >= MAX_NAMES:
                continue
            at = step
            if at is None:  # the epoch while there is one value in each; else count on
                ahead = self._epoch is not None and (last is None or self._epoch > last)
                at = self._epoch if ahead and self._epoch is not None else (last or 0) + 1
            self._lasts[via, name] = at
            by_step.setdefault(at, {})[name] = value
        for at, group in by_step.items():
            self._emit(group, at, self._epoch, via)


def _may_hold_metrics(lines: bytes) -> bool:
    """A quick look that lets most plain output by unread."""
    lowered = lines.lower()
    if not any(mark in lowered for mark in (b":", b"=", b".", b"epoch", b"step", b"iter", b"%")):
        return False
    return bool(re.search(rb"[:= \t(\[#][-+.]?\d|nan|inf|epoch\d", lowered))


def _json_pairs(line: str) -> list[tuple[str, float]] | None:
    text = line.strip()
    if not (text.startswith("{") and text.endswith("}")):
        return None
    try:  # Python's json writes a bare NaN
        data = orjson.loads(re.sub(r"(?<=[:\s])(NaN|-?Infinity)(?=\s*[,}])", r'"\1"', text))
    except ValueError:
        return None
    return list(_flattened(data, "", 3))


def _flattened(data: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, float]]:
    for name, value in data.items():
        if isinstance(value, dict) and depth:
            yield from _flattened(value, "" if name == "metrics" else f"{prefix}{name}/", depth - 1)
        number = type(value) in (int, float) or value in ("NaN", "Infinity", "-Infinity")
        if number and _is_measured(name, float(value)):
            yield prefix + name, float(value) if isinstance(value, str) else value


def _text_pairs(line: str, spelling: Mapping[str, str]) -> Iterator[tuple[str, float]]:
    if _regex("noise").search(line):
        return
    line = _regex("stamp").sub(",", line)
    places = _regex("place").findall(line)
    for word, number in reversed(places):
        yield word.lower(), _number(number)
    if places:
        line = _regex("place").sub(",", line)
    for label, separator, number in _regex("pair").findall(line):
        name = _name(label.split(" "), spelling)
        if name is None or not _is_measured(name, float(number)):
            continue
        known = name.lower() in spelling or bool(_regex("metric").search(name))
        if separator.isspace():  # `loss 0.25`, but not `Python 3.11` or `top 5`
            sure = known and (bool(places) or not number.lstrip("+-").isdigit())
            sure = sure or (bool(places) and "." in number and " " not in label)
        else:  # `cuda:0` and `host:8080` are addresses
            sure = known or separator != ":" or not number.isdigit()
        if sure:
            yield spelling.get(name.lower(), name), _number(number)


def _name(words: list[str], spelling: Mapping[str, str]) -> str | None:
    """The metric that the words before a number stand for."""
    words = [word.lower() if word.istitle() and len(word) > 2 else word for word in words]
    last = words[-1]
    is_metric = _regex("metric").search
    if re.search(r"\.[A-Za-z]{1,5}$|[./-]$", last) and not is_metric(last.rpartition(".")[2]):
        return None  # a file's name
    if "/" in last and last.lower() not in spelling:
        parts = last.lower().split("/")
        if len(parts) > 3 or not (_QUALIFIERS.intersection(parts) or is_metric(parts[0])):
            return None  # a path
    if len(words) == 1 or is_metric(last) or "_" in last or last.lower() in spelling:
        start = len(words) - 1
        while start and words[start - 1].lower() in _QUALIFIERS:
            start -= 1
        return "_".join([*(word.lower() for word in words[start:-1]), last])
    if any(is_metric(word) and not word.startswith(("acce", "acco", "return")) for word in words):
        return "_".join(words)
    return "_".join(words) if "_".join(words).lower() in spelling else None


def _is_measured(name: str, value: float) -> bool:
    name = name.lower()
    return name not in _NOT_METRICS and not ("time" in name and value > 1e9)


def _number(text: str) -> float:
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 18 else float(text)
