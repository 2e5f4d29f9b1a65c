"""Charts as one Plotly figure, for Python."""

import math
from collections.abc import Sequence
from typing import Any

from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from trialrun._web.charts.chart import OWN_KEYS, Chart, Trace, label


def to_figure(
    charts: Sequence[Chart], x: str | None = None, smoothing: float = 0, log: bool = False
) -> Figure:
    across = min(len(charts), 2)
    down = math.ceil(len(charts) / across)
    titles = [label(chart.title) for chart in charts]
    if len(charts) == 1:
        figure_title, subplot_titles = titles[0], None
    else:
        figure_title, subplot_titles = None, titles
    figure = make_subplots(
        down,
        across,
        subplot_titles=subplot_titles,
        specs=[[{"secondary_y": True}] * across] * down,  # NaN is marked along the top
        horizontal_spacing=0.1,
        vertical_spacing=0.3 / down,
    )
    named = set()
    for place, chart in enumerate(charts):
        cell = {"row": place // across + 1, "col": place % across + 1}
        if x in chart.axes:
            along = x
        elif not x and "epoch" in chart.axes:
            along = "epoch"
        else:
            along = "step"
        for trace in chart.traces:
            if trace.get("when") != "band":
                group = trace.get("group")
                key = {"legendgroup": group, "showlegend": bool(group) and group not in named}
                named.add(group)
                plain = _plain(trace, along, smoothing) | key
                figure.add_trace(plain, secondary_y=plain.pop("yaxis", None) == "y2", **cell)
        layout = dict(chart.layout)
        title = {}
        if chart.axes:
            text = "seconds" if along == "time" else along
            title["title"] = {"text": text}
        figure.update_xaxes(title | layout.pop("xaxis", {}), **cell)
        scale = {}
        if log and chart.scales:
            scale["type"] = "log"
        figure.update_yaxes(layout.pop("yaxis", {}) | scale, secondary_y=False, **cell)
        figure.update_yaxes(visible=False, range=[0, 1], secondary_y=True, **cell)
        for note in layout.pop("annotations", ()):
            figure.add_annotation(note, bgcolor="rgba(255,255,255,.8)", **cell)
        figure.update_layout(layout)
    numbers = {"exponentformat": "e", "minorloglabels": "complete"}
    figure.update_xaxes(numbers).update_yaxes(numbers)
    figure.update_layout(title=figure_title)
    margin = {"t": 70, "r": 20, "b": 50, "l": 60}
    return figure.update_layout(template="plotly_white", height=100 + 300 * down, margin=margin)


def _plain(trace: Trace, along: str, smoothing: float) -> dict[str, Any]:
    plain = {"type": "scatter"} | {key: v for key, v in trace.items() if key not in OWN_KEYS}
    columns = trace.get("columns")
    if columns:
        values = columns.get(f"smooth{smoothing}") or columns.get("value")
        plain |= {"x": columns[along], "y": values or trace["y"]}
    return plain
