"""Metrics as curves: of one run, or of several overlaid."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trialrun._status import Status
from trialrun._web.charts.chart import (
    RED,
    Chart,
    Swatch,
    Trace,
    axis,
    chart_id,
    colour,
    faded,
    label,
)
from trialrun._web.data.metric_names import family
from trialrun._web.data.progress import progress_of
from trialrun._web.data.series import AXES, Series, Zoom
from trialrun._web.data.tail import Metrics, RunData

MOST_OTHERS = 60  # metrics that a chart offers as its x axis
MOST_POINTS = 2048  # of one line: a few for each pixel
_NO_POINTS = Series(*np.empty((4, 0)))


@dataclass
class Line:
    name: str
    series: Series
    colour: str
    more: Trace = field(default_factory=dict)  # overrides for its trace
    metrics: Metrics = field(default_factory=dict)  # of its run, any of which may be the x axis
    fold: Any = None

    def against(self, name: str) -> "Line":
        """This line with the metric `name` as its x axis. It is empty if its run lacks that."""
        folds = self.metrics.get(name, {})
        other = folds.get(self.fold) or folds.get(None)
        if not other:
            return replace(self, series=_NO_POINTS)
        return replace(self, series=self.series.against(other))


@dataclass
class ChartOptions:
    """Turns lines into charts, within a number of points for all of them together."""

    budget: int = 40_000
    smoothings: Sequence[float] = ()
    windows: Mapping[str, Zoom] = field(default_factory=dict)  # by chart id
    against: Mapping[str, str] = field(default_factory=dict)  # the x axis's metric, by chart id
    means: bool = False  # whether means of runs are wanted
    thinned: list[str] = field(default_factory=list)

    def draw(self, lines: Mapping[str, list[Line]], runs: Iterable[RunData] = ()) -> list[Chart]:
        most = self._share([len(line.series) for each in lines.values() for line in each])
        ends: dict[str, float] = {}
        for run in runs:
            if run.record.status != Status.RUNNING:
                continue
            progress = progress_of(run)
            if progress:
                for name, end in progress.ends.items():
                    ends[name] = max(end, ends.get(name, 0))
        return [self._chart(title, each, most, ends) for title, each in lines.items()]

    def _share(self, lengths: list[int]) -> int:
        """The point limit for each line: a power of two, so that a live chart is seldom resent."""
        most = MOST_POINTS
        while most > 16 and sum(min(length, most) for length in lengths) > self.budget:
            most //= 2
        return most

    def _chart(self, title: str, lines: list[Line], most: int, ends: dict[str, float]) -> Chart:
        others = list({name: None for line in lines for name in line.metrics})[:MOST_OTHERS]
        has_epochs = all(line.series.has_epochs for line in lines)
        axes = [name for name in AXES if has_epochs or name != "epoch"]
        layout = {}
        x_metric = self.against.get(chart_id(title))
        if x_metric:
            paired = [line.against(x_metric) for line in lines]
            lines = [line for line in paired if len(line.series)]
            axes = ["step"]
            ends = {}
            layout = {"xaxis": axis(x_metric), "hovermode": "closest"}
        window = self.windows.get(chart_id(title))
        count = sum(line.series.count for line in lines)
        traces = []
        drawn = 0
        for line in lines:
            points = line.series.points(most, self.smoothings, window)
            traces += _traces(line, points)
            drawn += len(points["value"])
        note = ""
        if drawn < count:
            note = f"{drawn:,} of {count:,} points, with every extreme"
            self.thinned.append(f"{title}: {note}")
        return Chart(
            title, traces, layout, note=note, axes=axes, ends=ends, key=title, others=others
        )


def _traces(line: Line, points: dict[str, Any]) -> list[Trace]:
    columns = {name: each for name, each in points.items() if name != "marks"}
    marks = points["marks"]
    count = len(columns["value"])
    mode = "lines"
    if count == 1 or (marks and count < 100):
        mode = "lines+markers"
    trace = {
        "name": label(line.name),
        "columns": columns,
        "mode": mode,
        "line": {"color": line.colour, "width": 1.8},
        "marker": {"color": line.colour, "size": 4},
    } | line.more
    if not marks or trace.get("role") == "band":
        return [trace]
    shared = {
        key: trace[key]
        for key in ("name", "link", "group", "set", "members", "when")
        if key in trace
    }
    flagged = {
        "role": "marks",
        "columns": {
            name: [columns[name][at] for at, _ in marks] for name in AXES if name in columns
        },
        "y": [0.03 if text == "-Infinity" else 0.97 for _, text in marks],
        "yaxis": "y2",
        "text": [text for _, text in marks],
        "mode": "markers",
        "marker": {"color": RED, "size": 8, "symbol": "x"},
        "cliponaxis": False,
    }
    return [trace, flagged | shared]


def is_curve(name: str, run: RunData) -> bool:
    """Whether to chart a metric: it has several values, or the run may still log more."""
    growing = run.record.status == Status.RUNNING and family(name)[1] not in ("eval", "test")
    return growing or any(len(series) > 1 for series in run.metrics[name].values())


def run_charts(run: RunData, names: Iterable[str], options: ChartOptions) -> list[Chart]:
    """A chart for each family, so that training and validation curves share one."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(family(name)[0], []).append(name)
    lines: dict[str, list[Line]] = {}
    legends = []
    for key, members in families.items():
        members.sort(key=lambda name: (_place(name), name))
        legend = []
        last_colour = -1
        for name in members:
            if _place(name) >= 0:
                last_colour = max(last_colour + 1, _place(name))
                tone = colour(last_colour)
            else:  # a per-batch curve is faint, behind the others
                opacity = 0.35 if len(members) > 1 else 1
                tone = faded(colour(0), opacity)
            legend.append(Swatch(name, name, tone))
            lines.setdefault(key, []).extend(fold_lines(name, run, name, tone, {"group": name}))
        legends.append(legend)
    charts = options.draw(lines, [run])
    for chart, legend in zip(charts, legends, strict=True):
        if len(legend) > 1:
            chart.legend = legend
        else:
            chart.title = legend[0].label
    return charts


def _place(name: str) -> int:
    """A metric's order and colour index: batches first, then training, then validation."""
    return {"bat": -1, "": 0, "tra": 0, "val": 1, "dev": 1}.get(family(name)[1][:3], 2)


def fold_lines(label: str, run: RunData, name: str, tone: str, more: Trace) -> list[Line]:
    lines = []
    for fold, series in run.metrics[name].items():
        title = label
        if fold is not None:
            title += f", fold {fold}"
        lines.append(Line(title, series, tone, more, run.metrics, fold))
    return lines
