"""Columns of the table of runs as charts: one against another, or all as parallel coordinates."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from trialrun._store.record import Record
from trialrun._values.conversion import format_value
from trialrun._values.formatting import format_short
from trialrun._web.charts.chart import BLUE, GREY, Chart, Trace, axis, faded, label
from trialrun._web.charts.overlay import title_of
from trialrun._web.charts.parallel import BELOW, MOST_AXES, parallel_layout, parallel_line
from trialrun._web.charts.scale import Scale, is_wide
from trialrun._web.charts.trials import MOST_LINES, MOST_MARKERS

Link = Callable[[Record], str | None]


class Dimension(NamedTuple):
    key: str
    label: str
    get: Callable[[Record], Any]

    def values(self, records: Sequence[Record]) -> dict[Record, Any]:
        """Each record's value, leaving out those that are missing or not finite."""
        found = ((record, self.get(record)) for record in records)
        return {
            record: value
            for record, value in found
            if value is not None and (not isinstance(value, float) or math.isfinite(value))
        }


def scatter_chart(
    records: Sequence[Record], x: Dimension, y: Dimension, tones: Mapping[str, str], link: Link
) -> Chart:
    first = records[:MOST_MARKERS]
    xs, ys = x.values(first), y.values(first)
    drawn = [record for record in xs if record in ys]
    trace: Trace = {
        "mode": "markers",
        "hovertemplate": "%{text}<extra></extra>",
        "cliponaxis": False,
    }
    layout: dict[str, Any] = {"height": 460}
    if drawn:
        for name, dimension, values in (("x", x, xs), ("y", y, ys)):
            scale = _scale([values[record] for record in drawn])
            trace[name] = [scale.coordinate(values[record]) for record in drawn]
            layout[f"{name}axis"] = axis(dimension.label, **scale.axis())
    trace |= {
        "marker": {"color": [tones.get(record.id, GREY) for record in drawn], "size": 9},
        "links": [link(record) for record in drawn],
        "text": [_describe(record, (x, y)) for record in drawn],
    }
    note = _note(records, MOST_MARKERS)
    lacking = len(first) - len(drawn)
    if lacking:
        note.append(f"{lacking} not drawn, for a value that is missing or not finite")
    traces = [trace] if drawn else []
    return Chart(
        f"{y.label} by {x.label}", traces, layout, note="; ".join(note), scales=False, key="scatter"
    )


def brushable_chart(
    records: Sequence[Record],
    dimensions: Sequence[Dimension],
    chosen: Collection[Record],
    tones: Mapping[str, str],
    link: Link,
) -> Chart | None:
    """The runs that are not `chosen` are faint. `brushes` lets the page turn a drag into values."""
    first = records[:MOST_LINES]
    axes: list[tuple[Dimension, dict[Record, Any], Scale]] = []
    for dimension in dimensions:
        values = dimension.values(first)
        if values and len(axes) < MOST_AXES:
            axes.append((dimension, values, _scale(list(values.values()))))
    if len(axes) < 2:
        return None
    traces = []
    for record in sorted(first, key=lambda record: record in chosen):  # the chosen are on top
        places = []
        for _, values, scale in axes:
            if record in values:
                places.append(scale.place(values[record]))
            else:
                places.append(BELOW)
        if record in chosen:
            tone = tones.get(record.id, BLUE)
        else:
            tone = faded(GREY, 0.2)
        more = {"line": {"color": tone, "width": 1.5}, "link": link(record), "group": record.id}
        about = {
            "meta": _describe(record, dimensions[:MOST_AXES]),
            "hovertemplate": "%{meta}<extra></extra>",
        }
        traces.append(parallel_line(places) | more | about)
    ticks = []
    for dimension, values, scale in axes:
        marks = scale.ticks()
        if len(values) < len(first):
            marks = [*marks, (BELOW, "none")]
        ticks.append((dimension.label, marks))
    note = "; ".join([*_note(records, MOST_LINES), "Drag along an axis to filter the table."])
    chart = Chart("Parallel coordinates", traces, parallel_layout(ticks), note=note, scales=False)
    chart.layout |= {"height": 420, "dragmode": False}
    chart.brushes = [
        {
            "key": each.key,
            "numeric": scale.numeric,
            "values": sorted({(scale.place(v), format_value(v)) for v in values.values()}),
        }
        for each, values, scale in axes
    ]
    return chart


def _scale(values: list[Any]) -> Scale:
    return Scale(values, is_wide(values))


def _note(records: Sequence[Record], most: int) -> list[str]:
    if len(records) <= most:
        return []
    return [f"the first {most:,} of {len(records):,} runs"]


def _describe(record: Record, dimensions: Sequence[Dimension]) -> str:
    values = (label(f"{each.label} = {format_short(each.get(record))}") for each in dimensions)
    return "<br>".join([f"<b>{label(title_of(record))}</b>", *values])
