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
        self.study = study
        self.link = link
        self._leaders = 1  # how many of the ranked settings count as best
        if study.objective.further:
            self._leaders = len(study.front)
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
        if trial.status in TONES:
            return trial.status
        return "stopped"

    def some(self, most: int) -> list[Record]:
        """The best, the running, and an even sample of the rest, in the order of drawing."""
        trials = self.study.trials
        leading = [record for _, record in self.study.ranked[: most // 3]]
        leading += [trial for trial in trials if trial.status == Status.RUNNING]
        # Sorting by the reversed binary number spreads any prefix evenly over the study.
        even = sorted(trials, key=lambda trial: f"{trial.trial or 0:032b}"[::-1])
        chosen = list(dict.fromkeys([*leading, *even]))[:most]
        kinds = list(TONES)
        return sorted(chosen, key=lambda t: (kinds.index(self.kind(t)), t.trial or 0))

    def results(self, most: int) -> dict[Record, float | None]:
        """A result for each setting, by its first trial. `None` is a failure."""
        study = self.study
        results: dict[Record, float | None] = {}
        for trial in self.some(most):
            if trial not in study.points:
                continue
            value = study.result(trial)
            failure = study.failure(trial)
            if failure:
                results[failure] = None
            elif value is not None:
                results[trial] = value
        return results

    def note(self, most: int) -> str:
        count = len(self.study.trials)
        if count <= most:
            return ""
        return f"{most:,} of {count:,} trials: the best, and a sample"

    def legend(self) -> list[Swatch]:
        present = {self.kind(trial) for trial in self.study.trials}
        names = {
            "stopped": "cut off",
            "failed": "failed or diverged",
            "unmet": "breaks the requirement",
        }
        if self.study.objective.further:
            names["best"] = "on the front"
        kinds = [kind for kind in reversed(TONES) if kind in present]
        return [Swatch(kind, names.get(kind, kind), TONES[kind]) for kind in kinds]

    def line(self, trial: Record) -> Trace:
        """A trial's line style. Better completed trials are more opaque."""
        kind = self.kind(trial)
        count = len(self.study.ranked)
        standing = 1 - self._ranks.get(trial.id, count) / max(count, 1)
        opacity = {
            "pruned": 0.3,
            "stopped": 0.5,
            "failed": 0.5,
            "unmet": 0.4,
            "completed": 0.45 + 0.5 * standing**2,
        }
        tone = faded(TONES[kind], opacity.get(kind, 1))
        width = 1.3
        if kind == "best":
            width = 2.6 if self._leaders == 1 else 1.6
        elif kind == "running":
            width = 2
        return {
            "line": {"color": tone, "width": width},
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
        return [self._markers(kind, each) for kind, each in kinds.items() if each]

    def _markers(self, kind: str, points: Sequence[tuple[Record, Any, Any]]) -> Trace:
        trials, x, y = zip(*points, strict=True)
        symbols = {"best": "circle", "completed": "circle", "unmet": "diamond", "failed": "x"}
        symbol = symbols.get(kind, "circle-open")
        size, opacity = 7, 0.75
        if kind == "best":
            size = 11 if self._leaders == 1 else 8
            opacity = 1
        place: Trace = {"x": x, "y": y}
        if kind == "failed":  # it has no score, so it is marked along the top
            place = {"x": x, "y": [0.98] * len(x), "yaxis": "y2", "role": "marks"}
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
        study = self.study
        lines = [f"<b>Trial {trial.trial}</b> {label(trial.status)}"]
        value = study.own_result(trial)
        if value is not None:
            lines.append(label(f"{study.charted} {format_short(value)}"))
        if trial in study.points:
            values = study.results(trial)
            if len(values) > 1:
                lines.append(f"mean of {len(values)} runs {format_short(mean(values))}")
        means = {}
        if study.objective.repeats > 1 and trial in study.scored:
            means = dict(zip(study.objective.names, study.scored[trial].scores, strict=True))
        for name, score in stored(trial).get("scores", {}).items():
            if name == study.charted:
                continue
            text = f"{name} {format_short(score)}"
            if name in means:
                text += f", mean {format_short(means[name])}"
            lines.append(label(text))
        lines += [label(f"breaks {rule}") for rule in trial.unmet]
        if trial.error:
            lines.append(label(headline(trial.error)))
        if flags:
            for name in study.searched[:10]:
                if name in trial.flags:
                    lines.append(label(f"{name} = {format_short(trial.flags[name])}"))
        return "<br>".join(lines)
