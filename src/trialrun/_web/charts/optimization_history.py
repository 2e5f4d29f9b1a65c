"""A study's history charts: the best score so far, the trials' curves, and a worker timeline."""

import math
from datetime import UTC, datetime
from itertools import accumulate

from trialrun._status import Status
from trialrun._store.record import Record, spans_of
from trialrun._web.charts.chart import ORANGE, Chart, Trace, axis, label
from trialrun._web.charts.curves import ChartOptions, Line
from trialrun._web.charts.trials import MOST_LINES, MOST_MARKERS, TONES, TrialStyles

_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600}


def training_spent(trials: TrialStyles) -> tuple[str, dict[Record, float]]:
    """The unit; and for each setting's first run, the study's total when its last run ended."""
    study = trials.study
    never = datetime.max.replace(tzinfo=UTC)
    finished = (trial for trial in study.trials if trial.status != Status.RUNNING)
    ended = sorted(finished, key=lambda trial: trial.end or never)
    unit, costs = _costs(trials, ended)
    order = {trial: at for at, trial in enumerate(ended)}
    firsts = {
        max(runs, key=lambda run: order.get(run, math.inf)): first
        for first, runs in study.points.items()
    }
    totals = zip(ended, accumulate(costs), strict=True)
    return unit, {firsts[trial]: total for trial, total in totals if trial in firsts}


def progress_chart(trials: TrialStyles) -> Chart | None:
    study = trials.study
    unit, totals = training_spent(trials)
    scores = {record: score for score, record in study.ranked if study.charted == study.metric}
    results = trials.results(MOST_MARKERS)
    loss = study.objective.loss
    points = []
    spent = 0.0
    steps: list[tuple[float, float]] = []
    for first, spent in totals.items():
        shown = study.failure(first) or first
        if shown in results:
            points.append((shown, spent, results[shown]))
        score = scores.get(first)
        if score is not None and (not steps or loss(score) < loss(steps[-1][1])):
            steps.append((spent, score))
    if not points:
        return None
    if steps:  # the line goes on to the end of the study
        steps.append((spent, steps[-1][1]))
    best = {
        "x": [x for x, _ in steps],
        "y": [y for _, y in steps],
        "name": "best so far",
        "mode": "lines",
        "line": {"color": ORANGE, "width": 2, "shape": "hv"},
        "hoverinfo": "skip",
    }
    subject = study.charted or "Failures"
    if scores:
        subject = f"Best {subject}"
    return Chart(
        f"{subject} against the training spent",
        [best, *trials.markers(points)],
        {"xaxis": axis(f"{unit}, over all trials", rangemode="tozero")},
        note=trials.note(MOST_MARKERS),
    )


def _costs(trials: TrialStyles, ended: list[Record]) -> tuple[str, list[float]]:
    """The unit, and each trial's cost: epochs or steps if the objective is a curve, else time."""
    study = trials.study
    if study.curve_name:
        curves = [study.curves(trial) for trial in ended]
        has_epochs = all(each.has_epochs for folds in curves for each in folds)
        unit = "epoch" if has_epochs else "step"
        return f"{unit}s", [sum(float(each.along(unit)[-1]) for each in folds) for folds in curves]
    seconds = [trial.duration or 0 for trial in ended]
    unit = _unit(sum(seconds))
    return unit, [each / _UNITS[unit] for each in seconds]


def _unit(seconds: float) -> str:
    if seconds < 300:
        return "seconds"
    if seconds < 5 * 3600:
        return "minutes"
    return "hours"


def curves_chart(trials: TrialStyles, options: ChartOptions) -> Chart | None:
    study = trials.study
    shown = trials.some(MOST_LINES)
    lines = [
        Line(f"trial {trial.trial}", series, TONES[trials.kind(trial)], trials.line(trial))
        for trial in shown
        for series in study.curves(trial)
    ]
    if not any(len(line.series) > 1 for line in lines):
        return None
    running = [study.reading(trial) for trial in shown if trial.status == Status.RUNNING]
    [chart] = options.draw({f"{study.curve_name} of every trial": lines}, running)
    chart.note = "; ".join(filter(None, [trials.note(MOST_LINES), chart.note]))
    chart.layout = {"hovermode": "closest"}
    return chart


def timeline_chart(trials: TrialStyles) -> Chart | None:
    """A timeline. Runs do not record their worker, so each takes its host's first free lane."""
    spans = [
        (start, end - start, trial)
        for trial in trials.some(MOST_MARKERS)
        for start, end in spans_of(trial)
    ]
    if not spans:
        return None
    spans.sort(key=lambda span: span[0])
    first = spans[0][0]
    unit = _unit(max(start + length for start, length, _ in spans) - first)
    hosts: dict[str, list[float]] = {str(trial.host or ""): [] for *_, trial in spans}
    bars: dict[str, Trace] = {}
    for start, length, trial in spans:
        host = str(trial.host or "")
        lane = _take_lane(hosts[host], start, start + length)
        bar = {
            "base": round((start - first) / _UNITS[unit], 5),
            "x": round(length / _UNITS[unit], 5),
            "y": _lane(host, lane, len(hosts)),
            "links": trials.link(trial),
            "hovertext": trials.describe(trial, flags=False),
        }
        trace = bars.setdefault(trials.kind(trial), _bars(trials.kind(trial)))
        for name, value in bar.items():
            trace.setdefault(name, []).append(value)
    lanes = [_lane(host, at, len(hosts)) for host, free in hosts.items() for at in range(len(free))]
    layout = {
        "barmode": "overlay",
        "bargap": 0.35,
        "xaxis": axis(f"{unit} since the first trial began", rangemode="tozero"),
        "yaxis": {"categoryarray": lanes[::-1], "type": "category", "showgrid": False},
        "height": min(70 + 30 * len(lanes), 600),
    }
    note = trials.note(MOST_MARKERS)
    return Chart("Workers", list(bars.values()), layout, note=note, scales=False)


def _take_lane(busy_until: list[float], start: float, end: float) -> int:
    """Occupy the first lane that is free at `start`, or a new one, and return its index."""
    for lane, until in enumerate(busy_until):
        if until <= start:
            busy_until[lane] = end
            return lane
    busy_until.append(end)
    return len(busy_until) - 1


def _lane(host: str, lane: int, hosts: int) -> str:
    if hosts > 1:
        return f"{label(host, 20)} {lane + 1}"
    return f"worker {lane + 1}"


def _bars(kind: str) -> Trace:
    opacity = 0.45 if kind == "pruned" else 0.9
    return {
        "type": "bar",
        "orientation": "h",
        "name": kind,
        "group": kind,
        "marker": {"color": TONES[kind], "opacity": opacity},
        "hovertemplate": "%{hovertext}<extra></extra>",
    }
