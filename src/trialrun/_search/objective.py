"""What makes one run better than another: the direction, repeats and ranking."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from trialrun._errors import UsageError
from trialrun._search.pareto import Losses, levels
from trialrun._search.requirement import Requirement, read_rules
from trialrun._values.conversion import is_number
from trialrun._values.validation import read_count

T = TypeVar("T")
MAX_OBJECTIVES = 8

_LOWER = r"loss|err(or)?|r?m[sa]p?l?e|perplexity|ppl|(cross)?entropy|nll|[wc]er|fid|cost|regret"
_HIGHER = r"acc(uracy)?|auc|auroc|f\d|r2|precision|recall|reward|return|bleu|rouge\w*|map|m?iou"
_HIGHER += "|dice|psnr|ssim|ndcg|mrr"


@dataclass(frozen=True)
class Objective:
    """The metrics to optimise, and how. Outside this class, scores are compared only as losses."""

    metric: str | None = None  # a grid may have none
    direction: str = "minimize"
    score: str = "kept"  # or "last", "best" or "mean:N"; see `score/judging.py`
    repeats: int = 1
    further: tuple[tuple[str, str], ...] = ()  # the study's other objectives, with their directions
    require: tuple[str, ...] = ()  # rules on a trial's results

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Objective:
        score = settings.get("score", "last")
        repeats = settings.get("repeats", 1)
        further = tuple((name, way) for name, way in settings.get("further_objectives", ()))
        require = tuple(settings.get("require", ()))
        return cls(settings["objective"], settings["direction"], score, repeats, further, require)

    @classmethod
    def of_metric(cls, metric: str, direction: str | None = None) -> Objective:
        """The objective for a hook's `metric`. By default the name decides the `direction`."""
        if not isinstance(metric, str) or not metric:
            raise UsageError(f"a metric is given by name, such as 'val_loss'; got {metric!r:.60}.")
        if direction is None:
            direction = infer_direction(metric)
        if direction is None:
            raise UsageError(
                f"the name {metric!r} does not tell whether lower or higher is better. "
                "Give direction='minimize' or direction='maximize'."
            )
        if direction not in ("minimize", "maximize", "min", "max"):
            raise UsageError(f"direction is 'minimize' or 'maximize', got {direction!r}.")
        return cls(metric, f"{direction[:3]}imize")

    @property
    def name(self) -> str:
        return self.metric or ""

    @property
    def sign(self) -> int:
        return -1 if self.direction == "maximize" else 1

    @property
    def each(self) -> list[Objective]:
        """The study's objectives one by one, this first."""
        pairs = (self.metric, self.direction), *self.further
        return [Objective(name, way, self.score, self.repeats) for name, way in pairs]

    @property
    def names(self) -> list[str]:
        return [self.name, *(name for name, _ in self.further)]

    @property
    def goal(self) -> str:
        """Such as "minimize loss, maximize recall, where size < 20"."""
        parts = [f"{each.direction} {each.metric}" for each in self.each if each.metric]
        if self.require:
            parts.append(f"where {' and '.join(self.require)}")
        return ", ".join(parts)

    def as_arguments(self) -> dict[str, Any]:
        """The arguments of `tune` that give these objectives in this order."""
        rest = self.each
        arguments: dict[str, Any] = {"score": self.score, "repeats": self.repeats}
        for way in ("minimize", "maximize"):
            arguments[way] = []
            while rest and rest[0].direction == way:
                arguments[way].append(rest.pop(0).name)
        return arguments | {"objective": [each.name for each in rest], "require": self.require}

    def losses(self, scores: Sequence[float | None]) -> Losses | None:
        """A loss for each objective; `None` unless all of them are finite."""
        each = self.each if self.further else [self]
        losses = tuple(map(Objective.loss, each, scores))
        if len(losses) != len(each) or math.inf in losses:
            return None
        return losses

    def loss(self, score: float | None) -> float:
        """Lower is better. NaN, an infinity or no score at all is the worst."""
        if score is None or not math.isfinite(score):
            return math.inf
        return self.sign * score

    def over_repeats(self, scores: Sequence[float | None]) -> float | None:
        """A point's score, once each of its repeats has one."""
        known = [score for score in scores if score is not None]
        if len(known) < max(len(scores), self.repeats):
            return None
        return mean(known)

    def excesses(self, runs: Sequence[Mapping[str, Any]]) -> list[float]:
        """A point's excesses, from its runs' stored fields. Rules apply to the numbers' means.

        Text has no mean, so a comparison of text must hold in each run.
        """
        if len(runs) == 1 or not self.require:
            return list(runs[0].get("excesses") or ())
        means = mean_readings(runs)
        return Requirement(self.require).worst_of(run.get("readings", {}) | means for run in runs)

    def rank(self, scored: Iterable[tuple[Sequence[float | None], T]]) -> list[tuple[int, T]]:
        """The items whose scores are finite, best first, each with its level of dominance.

        Level 0 is the Pareto front. Within a level the first objective decides, and ties keep
        their order.
        """
        finite = []
        for scores, item in scored:
            losses = self.losses(scores)
            if losses is not None:
                finite.append((losses, item))
        ranked = zip(levels([losses for losses, _ in finite]), finite, strict=True)
        ordered = sorted(ranked, key=lambda each: (each[0], each[1][0]))
        return [(level, item) for level, (_, item) in ordered]


def window_of(score: str) -> int:
    """How many of a curve's last values its score averages."""
    return int(score.partition(":")[2] or 1)


def mean(scores: Collection[float]) -> float:
    """Rounded only once, so that the mean of equal scores is that score."""
    if len(scores) > 1:
        return statistics.mean(map(float, scores))
    return float(sum(scores))


def mean_readings(runs: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """The mean of each value in a requirement that is a number in all these runs' stored fields."""
    readings = [run.get("readings") or {} for run in runs]
    columns = {name: [each.get(name, "") for each in readings] for name in readings[0]}
    return {name: mean(each) for name, each in columns.items() if all(map(is_number, each))}


def infer_direction(name: str) -> str | None:
    words = re.findall(r"[a-z]+\d?", name.lower())
    lower = any(re.fullmatch(_LOWER, word) for word in words)
    higher = any(re.fullmatch(_HIGHER, word) for word in words)
    if lower == higher or {"neg", "negative"} & set(words):
        return None
    return "minimize" if lower else "maximize"


def read_objective(
    minimize: Any, maximize: Any, either: Any, mode: Any, repeats: Any, require: Any = None
) -> Objective:
    """Build the objective from `tune`'s arguments, and check them."""
    given = []
    for way, argument in (("minimize", minimize), ("maximize", maximize), (None, either)):
        if isinstance(argument, list | tuple):
            given += [_with_direction(name, way) for name in argument]
        elif argument is not None:
            given.append(_with_direction(argument, way))
    names = [name for name, _ in given]
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        raise UsageError(f"the objective {repeated[0]!r} is given twice. Keep one.")
    if len(given) > MAX_OBJECTIVES:
        raise UsageError(
            f"a study has at most {MAX_OBJECTIVES} objectives, got {len(given)}. "
            "Turn some into requirements, as in --require 'latency <= 9'."
        )
    first, direction = None, "minimize"
    if given:
        first, direction = given[0]
    if mode is not None and not re.fullmatch(r"kept|last|best|mean:[1-9][0-9]{0,8}", str(mode)):
        raise UsageError(
            "score is 'kept', 'last', 'best' or 'mean:N' for the mean of the last N values; "
            f"got {mode!r}. Write, for example, mean:20."
        )
    repeats = read_count("repeats", repeats)
    rules = read_rules(require)
    return Objective(first, direction, mode or "kept", repeats, tuple(given[1:]), rules)


def _with_direction(name: Any, direction: str | None) -> tuple[Any, str]:
    if not (isinstance(name, str) and name):
        raise UsageError(f"the objective is a metric's name, such as 'val_loss'; got {name!r}.")
    direction = direction or infer_direction(name)
    if not direction:
        raise UsageError(
            f"the name {name!r} does not tell whether lower or higher is better. "
            f"Give --minimize {name} or --maximize {name} (in Python, minimize= or maximize=)."
        )
    return name, direction
