"""Logged histograms: each run's quantiles over the steps, and its bins at one step."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from trialrun._store.read.media import MediaItem
from trialrun._web.charts.chart import Chart, Swatch, Trace, axis, colour, faded, label

MOST_STEPS = 100
_BANDS = ((0.0, 1.0), (0.05, 0.95), (0.25, 0.75))


@lru_cache(maxsize=4096)
def bins_of(file: Path | None) -> Any:
    """A histogram's rows of low, high and count, including the rows for non-finite values."""
    with suppress(OSError, ValueError, TypeError):
        return np.loadtxt(file or "", delimiter=",", skiprows=1, ndmin=2).reshape(-1, 3)
    return np.empty((0, 3))


def _finite(bins: Any) -> Any:
    return bins[np.isfinite(bins).all(axis=1) & (bins[:, 2] > 0)]


def _quantile(bins: Any, share: float) -> float:
    totals = np.cumsum(bins[:, 2])
    places = np.column_stack([totals - bins[:, 2], totals]).ravel()
    return float(np.interp(share * totals[-1], places, bins[:, :2].ravel()))


def quantiles_chart(name: str, runs: Sequence[tuple[str, list[tuple[MediaItem, Any]]]]) -> Chart:
    traces: list[Trace] = []
    for at, (title, items) in enumerate(runs):
        finite = [(item.step, _finite(bins)) for item, bins in items]
        kept = [(step, rows) for step, rows in finite if len(rows)]
        line: Trace = {"x": [step for step, _ in kept], "mode": "lines", "group": f"bins-{at}"}
        for shares in _BANDS:
            low, high = ([_quantile(rows, share) for _, rows in kept] for share in shares)
            edge = line | {"line": {"width": 0}, "hoverinfo": "skip"}
            fill = {"fill": "tonexty", "fillcolor": faded(colour(at), 0.16)}
            traces += [edge | {"y": low}, edge | {"y": high} | fill]
        middle = {"y": [_quantile(rows, 0.5) for _, rows in kept], "name": label(title)}
        style = {"line": {"color": colour(at), "width": 1.8}, "marker": {"size": 3}}
        traces.append(line | middle | style | {"mode": "lines+markers"})
    note = "the median; half, nine tenths and all of the values"
    layout = {"xaxis": axis("step"), "height": 220}
    return Chart(f"{name} over the steps", traces, layout, note=note, scales=False)


def bins_chart(
    name: str, runs: Sequence[tuple[str, list[tuple[MediaItem, Any]]]], key: str
) -> Chart:
    is_comparison = len(runs) > 1
    opacity = 0.6 if is_comparison else 0.9
    traces, notes, legend = [], [], []
    for at, (title, items) in enumerate(runs):
        if is_comparison:
            legend.append(Swatch(f"bins-{at}", title, colour(at)))
        for item, bins in items:
            rows = _finite(bins)
            traces.append(
                {
                    "type": "bar",
                    "group": f"bins-{at}",
                    "name": label(f"{title}, step {item.step:,}"),
                    "x": rows[:, :2].mean(axis=1).tolist(),
                    "y": rows[:, 2].tolist(),
                    "width": (rows[:, 1] - rows[:, 0]).tolist(),
                    "marker": {"color": faded(colour(at), opacity)},
                }
            )
            note = f"step {item.step:,}"
            if is_comparison:
                note = f"{title}, {note}"
            not_finite = bins[:, 2].sum() - rows[:, 2].sum()
            if not_finite:
                note += f", and {not_finite:,.0f} not finite"
            notes.append(note)
    layout = {"barmode": "overlay", "height": 220}
    return Chart(name, traces, layout, legend, "; ".join(notes), scales=False, key=key)
