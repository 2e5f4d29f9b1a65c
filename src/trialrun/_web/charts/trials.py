"""What the charts of a study share: each trial's style, tooltip and link."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from trialrun._search.objective import mean
from trialrun._status import Status
from trialrun._store.record import Record, stored
from trialrun._values.formatting import format_short, headline
from trialrun._web.charts.chart import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    YELLOW,
    Swatch,
    Trace,
    faded,
    label,
)
from trialrun._web.data.study import StudyData, has_failed

MOST_LINES = 300  # more cannot be told apart, and a browser draws them slowly
MOST_MARKERS = 1000
# Later kinds are drawn over earlier ones.
TONES = {
    "pruned": GREY,
    "stopped": YELLOW,
    "unmet": PURPLE,
    "failed": RED,
    "completed": BLUE,
    "running": GREEN,
    "best": ORANGE,
}


class TrialStyles:
    def __init__(self, study: StudyData, link: Callable[[Record], str | None]) -> None:
        self.study, self.link = study, link
        self._leaders = len(study.front) if study.objective.further else 1
        self._ranks = {
            each.id: rank
            for rank, (_, first) in enumerate(study.ranked)
            for each in study.points[first]
        }

    def kind(self, trial: Record) -> str:
        if has_failed(trial):
            return "failed"
        if self._ranks.get(trial.id, math.inf) < self._leaders:
            return "best"
        if trial in self.study.disqualified:
            return "unmet"
        if trial in self.study.incomplete:
            return "running" if self.study.state.is_running else "stopped"
        return trial.status if trial.status in TONES else "stopped"

    def some(self, most: int) -> list[Record]:
        """The best, the running, and an even sample of the rest, in the order of drawing."""
        trials = self.study.trials
        leading = [record for _, record in self.study.ranked[: most // 3]]
        leading += [trial for trial in trials if trial.status == Status.RUNNING]
        # By the last digits of their numbers in binary: every eighth, every fourth, and so on.
        even = sorted(trials, key=lambda trial: f"{trial.trial or 0:032b}"[::-1])
        chosen = list(dict.fromkeys([*leading, *even]))[:most]
        kinds = list(TONES)
        return sorted(chosen, key=lambda t: (kinds.index(self.kind(t)), t.trial or 0))

    def results(self, most: int) -> dict[Record, float | None]:
        """A result for each setting, by its first trial. `None` is a failure."""
        study = self.study
        firsts = (trial for trial in self.some(most) if trial in study.points)
        found = {trial: (study.result(trial), study.failure(trial)) for trial in firsts}
        return {
            failure or trial: None if failure else value
            for trial, (value, failure) in found.items()
            if failure or value is not None
        }

    def note(self, most: int) -> str:
        count = len(self.study.trials)
        return f"{most:,} of {count:,} trials: the best, and a sample" if count > most else ""

    def legend(self) -> list[Swatch]:
        present = {self.kind(trial) for trial in self.study.trials}
        names = {"stopped": "cut off", "failed": "failed or diverged"}
        names |= {"unmet": "breaks the requirement"}
        names |= {"best": "on the front"} if self.study.objective.further else {}
        kinds = [kind for kind in reversed(TONES) if kind in present]
        return [Swatch(kind, names.get(kind, kind), TONES[kind]) for kind in kinds]

    def line(self, trial: Record) -> Trace:
        """A trial's line style. Better completed trials are more opaque."""
        kind, count = self.kind(trial), len(self.study.ranked)
        standing = 1 - self._ranks.get(trial.id, count) / max(count, 1)
        opacity = {
            "pruned": 0.3,
            "stopped": 0.5,
            "failed": 0.5,
            "unmet": 0.4,
            "completed": 0.45 + 0.5 * standing**2,
        }
        tone = faded(TONES[kind], opacity.get(kind, 1))
        return {
            "line": {
                "color": tone,
                "width": {"best": 2.6 if self._leaders == 1 else 1.6, "running": 2}.get(kind, 1.3),
            },
            "marker": {"color": tone, "size": 4},
            "name": kind,
            "group": kind,
            "link": self.link(trial),
            "hovertemplate": "%{meta}<extra></extra>",
            "meta": self.describe(trial),
        }

    def markers(self, points: Iterable[tuple[Record, Any, Any]]) -> list[Trace]:
        """A trace for each kind. A trial with no score is hollow, and a failure is a cross."""
        kinds: dict[str, list[tuple[Record, Any, Any]]] = {kind: [] for kind in TONES}
        for point in points:
            kinds[self.kind(point[0])].append(point)
        return [
            self._markers(kind, *zip(*each, strict=True)) for kind, each in kinds.items() if each
        ]

    def _markers(self, kind: str, *columns: Sequence[Any]) -> Trace:
        trials, x, y = columns
        symbol = {"best": "circle", "completed": "circle", "unmet": "diamond"}.get(
            kind, "circle-open"
        )
        size, opacity = 7, 0.75
        if kind == "best":
            size = 11 if self._leaders == 1 else 8
            opacity = 1
        place = {"x": x, "y": y}
        if kind == "failed":
            symbol, place = "x", {"x": x, "y": [0.98] * len(x), "yaxis": "y2", "role": "marks"}
        return place | {
            "mode": "markers",
            "name": kind,
            "marker": {"color": TONES[kind], "size": size, "symbol": symbol, "opacity": opacity},
            "group": kind,
            "links": [self.link(trial) for trial in trials],
            "text": [self.describe(trial, flags=False) for trial in trials],
            "hovertemplate": "%{text}<extra></extra>",
            "cliponaxis": False,
        }

    def describe(self, trial: Record, flags: bool = True) -> str:
        study, lines = self.study, [f"<b>Trial {trial.trial}</b> {label(trial.status)}"]
        if (value := study.own_result(trial)) is not None:
            lines.append(label(f"{study.charted} {format_short(value)}"))
        if trial in study.points and (values := study.results(trial))[1:]:
            lines.append(f"mean of {len(values)} runs {format_short(mean(values))}")
        result = study.scored.get(trial) if study.objective.repeats > 1 else None
        means = dict(zip(study.objective.names, result.scores, strict=True)) if result else {}
        for name, score in stored(trial).get("scores", {}).items():
            averaged = f", mean {format_short(means[name])}" if name in means else ""
            if name != study.charted:
                lines.append(label(f"{name} {format_short(score)}{averaged}"))
        lines += [label(f"breaks {rule}") for rule in trial.unmet]
        if trial.error:
            lines.append(label(headline(trial.error)))
        for name in study.searched[:10] if flags else ():
            if name in trial.flags:
                lines.append(label(f"{name} = {format_short(trial.flags[name])}"))
        return "<br>".join(lines)
