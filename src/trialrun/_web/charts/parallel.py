"""Parallel coordinates as plain lines: Plotly's `parcoords` needs WebGL and has no clicks."""

from collections.abc import Sequence
from typing import Any

from trialrun._web.charts.chart import GREY, Trace, faded, label

MOST_AXES = 14
BELOW, ABOVE = -0.14, 1.14  # the places on an axis for what has no value

Ticks = list[tuple[float, str]]


def parallel_line(places: Sequence[float]) -> Trace:
    return {"x": list(range(len(places))), "y": [round(y, 4) for y in places], "mode": "lines"}


def parallel_layout(axes: Sequence[tuple[str, Ticks]]) -> dict[str, Any]:
    names, ticks = zip(*axes, strict=True)
    fixed = {"fixedrange": True, "zeroline": False}
    return {
        "xaxis": fixed
        | {
            "tickvals": list(range(len(ticks))),
            "ticktext": [label(name, 20) for name in names],
            "range": [-0.06, len(names) - 0.94],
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
