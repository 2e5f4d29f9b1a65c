"""The score against the flags: all at once, one at a time, and by how much each mattered."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from trialrun._flags.flag import canonical
from trialrun._search.domains import Range
from trialrun._values.conversion import format_value, is_number
from trialrun._values.formatting import format_short
from trialrun._web.charts.chart import BLUE, GREY, Chart, faded, label
from trialrun._web.charts.trials import MOST_LINES, MOST_MARKERS, TrialStyles

MOST_AXES, MOST_CHARTS, MOST_BARS = 14, 40, 12
UNUSED = -0.14  # the axis position for a flag that a trial never asked for


class Scale:
    """Maps values to positions from 0 to 1: numbers by size, anything else in sorted order."""

    def __init__(self, values: Sequence[Any], log: bool) -> None:
        self.numeric = all(is_number(value) and abs(value) < 1e300 for value in values)
        self.log = log and self.numeric and min(values) > 0
        if self.numeric:
            self._values = sorted(set(values))
            self._low, self._high = map(self._warp, (self._values[0], self._values[-1]))
        else:
            self._values = sorted({format_value(value) for value in values})

    def place(self, value: Any) -> float:
        if len(self._values) == 1:
            return 0.5
        if not self.numeric:
            return self._values.index(format_value(value)) / (len(self._values) - 1)
        return (self._warp(value) - self._low) / (self._high - self._low or 1)

    def coordinate(self, value: Any) -> float | str:
        """The value as a coordinate on a Plotly axis."""
        return float(value) if self.numeric else label(format_value(value))

    def ticks(self) -> list[tuple[float, str]]:
        values = self._values
        if self.numeric and len(values) > 6:
            inner = [each for each in self._round_values() if 0.07 < self.place(each) < 0.93]
            values = [values[0], *inner, values[-1]]
        return [
            (self.place(v), label(format_short(v), 16)) for v in values[:: -(-len(values) // 10)]
        ]

    def _round_values(self) -> list[float]:
        low, high = self._values[0], self._values[-1]
        if self.log and high > 5 * low:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
            leads = (1, 2, 5) if high < 200 * low else (1,)
            return [lead * 10.0**power for power in powers for lead in leads]
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(unit * lead for lead in (1, 2, 5, 10) if high - low <= 6 * unit * lead)
        return [(low // step + at) * step for at in range(1, 7)]

    def _warp(self, value: float) -> float:
        return math.log(value) if self.log else float(value)


def is_wide(values: Sequence[Any]) -> bool:
    """Whether the values span a range wide enough to need a log scale."""
    return bool(values) and all(map(is_number, values)) and 0 < 20 * min(values) < max(values)


def _scale(trials: TrialStyles, name: str) -> Scale:
    values = [trial.flags[name] for trial in trials.study.trials if name in trial.flags]
    domain = trials.study.space.get(canonical(name))
    return Scale(values, domain.sampling == "log" if isinstance(domain, Range) else is_wide(values))


def _foremost(names: Sequence[str], shares: Mapping[str, float], most: int) -> list[str]:
    """The `most` most important names, in their original order."""
    kept = sorted(names, key=lambda name: -shares.get(canonical(name), 0))[:most]
    return [name for name in names if name in kept]


def parallel_chart(trials: TrialStyles, shares: Mapping[str, float]) -> Chart | None:
    """Parallel coordinates as plain lines: Plotly's `parcoords` needs WebGL and has no clicks."""
    study = trials.study
    results = {t: value for t in trials.some(MOST_LINES) if (value := study.result(t)) is not None}
    names = _foremost(study.searched, shares, MOST_AXES)
    if len(results) < 2 or not names:
        return None
    scales = [_scale(trials, name) for name in names]
    scores = Scale(list(results.values()), is_wide(list(results.values())))
    traces = []
    for trial, value in results.items():
        places = [
            round(scale.place(trial.flags[name]), 4) if name in trial.flags else UNUSED
            for name, scale in zip(names, scales, strict=True)
        ]
        y = [*places, round(scores.place(value), 4)]
        traces.append({"x": list(range(len(y))), "y": y, "mode": "lines"} | trials.line(trial))
    ticks = [scale.ticks() for scale in (*scales, scores)]
    for at, name in enumerate(names):
        ticks[at] += [(UNUSED, "unused")] * any(name not in trial.flags for trial in results)
    fixed = {"fixedrange": True, "zeroline": False}
    layout = {
        "xaxis": fixed
        | {
            "tickvals": list(range(len(ticks))),
            "ticktext": [label(name, 20) for name in (*names, study.metric or "")],
            "range": [-0.06, len(names) + 0.06],
            "side": "top",
            "ticklabeloverflow": "allow",  # or a slanted first name would be left out
            "showgrid": True,
            "showline": False,
            "gridcolor": faded(GREY, 0.6),
        },
        "yaxis": fixed | {"visible": False},
        "annotations": [
            {"x": at, "y": y, "text": text, "showarrow": False, "font": {"size": 10}}
            | {"xanchor": "left", "xshift": 3}
            for at, each in enumerate(ticks)
            for y, text in each
        ],
        "margin": {"t": 30, "r": 48, "b": 12, "l": 24},
        "height": 300,
    }
    fewer = f"{len(names)} of {len(study.searched)} flags" * (names != study.searched)
    note = "; ".join(filter(None, [trials.note(MOST_LINES), fewer]))
    return Chart("Flags and score", traces, layout, note=note, scales=False)


def flag_charts(trials: TrialStyles, shares: Mapping[str, float]) -> list[Chart]:
    study, charts = trials.study, []
    names = _foremost(study.searched, shares, MOST_CHARTS)
    most = min(MOST_MARKERS, 3 * MOST_MARKERS // max(len(names), 1))
    results = {t: value for t in trials.some(most) if (value := study.result(t)) is not None}
    for name in names:
        scale = _scale(trials, name)
        points = [
            (trial, scale.coordinate(trial.flags[name]), value)
            for trial, value in results.items()
            if name in trial.flags
        ]
        kind = "log" if scale.log else "linear" if scale.numeric else "category"
        xaxis: dict[str, Any] = {"type": kind, "categoryorder": "category ascending"}
        layout = {"xaxis": xaxis, "height": 210}
        distinct = sorted({x for _, x, _ in points})
        if not scale.numeric:
            xaxis["range"] = [-0.6, len(distinct) - 0.4]
        elif len(distinct) <= 5:
            xaxis |= {"tickvals": distinct, "ticktext": [format_short(x) for x in distinct]}
        if points:
            title = f"{study.metric} by {name}"
            charts.append(Chart(title, trials.markers(points), layout, note=trials.note(most)))
    return charts


def importance_chart(shares: Mapping[str, float], of_failure: bool = False) -> Chart | None:
    names = list(shares)[:MOST_BARS][::-1]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [shares[name] for name in names],
        "y": [label(name, 24) for name in names],
        "text": [f"{shares[name]:.0%}" for name in names],
        "textposition": "outside",
        "cliponaxis": False,
        "marker": {"color": BLUE},
        "hoverinfo": "skip",
    }
    layout = {
        "xaxis": {
            "visible": False,
            "fixedrange": True,
            "range": [0, 1.3 * max(shares.values(), default=1)],
        },
        "yaxis": {"type": "category", "fixedrange": True, "showgrid": False},
        "bargap": max(0.35, 1 - len(names) / 12),
        "height": 278,
    }
    title = "What decided failure" if of_failure else "What mattered"
    note = f"each flag's share of the effect on {'failure' if of_failure else 'the score'}"
    return Chart(title, [bars], layout, note=note, scales=False) if names else None
