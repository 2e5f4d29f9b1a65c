"""The score against the flags: all at once, one at a time, and by how much each mattered."""

from collections.abc import Mapping, Sequence

from trialrun._flags.flag import canonical
from trialrun._search.domains import Range
from trialrun._web.charts.chart import BLUE, Chart, label
from trialrun._web.charts.parallel import ABOVE, BELOW, MOST_AXES, parallel_layout, parallel_line
from trialrun._web.charts.scale import Scale, is_wide
from trialrun._web.charts.trials import MOST_LINES, MOST_MARKERS, TrialStyles

MOST_CHARTS, MOST_BARS = 40, 12


def _scale(trials: TrialStyles, name: str) -> Scale:
    values = [trial.flags[name] for trial in trials.study.trials if name in trial.flags]
    domain = trials.study.space.get(canonical(name))
    if isinstance(domain, Range):
        return Scale(values, log=domain.sampling == "log")
    return Scale(values, log=is_wide(values))


def _foremost(names: Sequence[str], shares: Mapping[str, float], most: int) -> list[str]:
    """The `most` most important names, in their original order."""
    kept = sorted(names, key=lambda name: -shares.get(canonical(name), 0))[:most]
    return [name for name in names if name in kept]


def parallel_chart(trials: TrialStyles, shares: Mapping[str, float]) -> Chart | None:
    study = trials.study
    results = trials.results(MOST_LINES)
    values = [value for value in results.values() if value is not None]
    names = _foremost(study.searched, shares, MOST_AXES)
    if len(results) < 2 or not names or not values:
        return None
    scales = {name: _scale(trials, name) for name in names}
    scores = Scale(values, is_wide(values))
    traces = []
    for trial, value in results.items():
        places = []
        for name, scale in scales.items():
            if name in trial.flags:
                places.append(scale.place(trial.flags[name]))
            else:
                places.append(BELOW)
        if value is None:
            places.append(ABOVE)
        else:
            places.append(scores.place(value))
        traces.append(parallel_line(places) | trials.line(trial))
    axes = []
    for name, scale in scales.items():
        ticks = scale.ticks()
        if any(name not in trial.flags for trial in results):
            ticks = [*ticks, (BELOW, "unused")]
        axes.append((name, ticks))
    score_ticks = scores.ticks()
    if None in results.values():
        score_ticks = [*score_ticks, (ABOVE, "failed")]
    axes.append((study.charted or "", score_ticks))
    notes = [trials.note(MOST_LINES)]
    if names != study.searched:
        notes.append(f"{len(names)} of {len(study.searched)} flags")
    note = "; ".join(filter(None, notes))
    return Chart("Flags and score", traces, parallel_layout(axes), note=note, scales=False)


def flag_charts(trials: TrialStyles, shares: Mapping[str, float]) -> list[Chart]:
    study = trials.study
    charts = []
    names = _foremost(study.searched, shares, MOST_CHARTS)
    most = min(MOST_MARKERS, 3 * MOST_MARKERS // max(len(names), 1))
    results = trials.results(most)
    for name in names:
        scale = _scale(trials, name)
        points = [
            (trial, scale.coordinate(trial.flags[name]), value)
            for trial, value in results.items()
            if name in trial.flags
        ]
        if points:
            title = f"{study.charted or 'failures'} by {name}"
            layout = {"xaxis": scale.axis(), "height": 210}
            charts.append(Chart(title, trials.markers(points), layout, note=trials.note(most)))
    return charts


def importance_chart(shares: Mapping[str, float], objective: str | None) -> Chart | None:
    """Each flag's share of the effect on `objective`, or on failure if that is `None`."""
    names = list(shares)[:MOST_BARS][::-1]
    if not names:
        return None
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
    title = "What decided failure" if objective is None else "What mattered"
    note = f"each flag's share of the effect on {objective or 'failure'}"
    return Chart(title, [bars], layout, note=note, scales=False)
