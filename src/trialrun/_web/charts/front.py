"""A study's Pareto front, and the hypervolume that it dominated as the study went on."""

from itertools import combinations

import numpy as np

from trialrun._gp.hypervolume import OpenRegion, reference_point
from trialrun._store.catalog.ranking import Result
from trialrun._values.formatting import format_short
from trialrun._web.charts.chart import ORANGE, Chart, Trace, axis
from trialrun._web.charts.optimization_history import training_spent
from trialrun._web.charts.parallel import parallel_layout, parallel_line
from trialrun._web.charts.scale import Scale, is_wide
from trialrun._web.charts.trials import MOST_LINES, MOST_MARKERS, TrialStyles

_MOST_BOXES = 200_000


def front_charts(trials: TrialStyles) -> list[Chart]:
    """Each pair of two or three objectives; parallel coordinates for more."""
    study = trials.study
    names = study.objective.names
    most = MOST_MARKERS if len(names) < 4 else MOST_LINES
    drawn = {*trials.some(most), *(result.record for result in study.front[:most])}
    results = [
        result
        for result in study.scored.values()
        if result.record in drawn and study.objective.losses(result.scores)
    ]
    if len(names) < 2 or not results:
        return []
    scales = [Scale(each, is_wide(each)) for each in zip(*(r.scores for r in results), strict=True)]
    if len(names) > 3:
        return [_parallel(trials, results, scales)]
    charts = []
    for x, y in combinations(range(len(names)), 2):
        traces = trials.markers((each.record, each.scores[x], each.scores[y]) for each in results)
        if len(names) == 2:
            traces = [_staircase(study.front), *traces]
        layout = {
            "xaxis": axis(names[x], **scales[x].axis()),
            "yaxis": axis(names[y], **scales[y].axis()),
            "height": 340,
        }
        title = f"{names[y]} against {names[x]}"
        charts.append(Chart(title, traces, layout, note=trials.note(most), scales=False))
    return charts


def _staircase(front: list[Result]) -> Trace:
    """The edge of what the front dominates. `front` is in the order of the first objective."""
    return {
        "x": [result.scores[0] for result in front],
        "y": [result.scores[1] for result in front],
        "mode": "lines",
        "line": {"color": ORANGE, "width": 1.2, "shape": "hv"},
        "group": "best",
        "hoverinfo": "skip",
    }


def _parallel(trials: TrialStyles, results: list[Result], scales: list[Scale]) -> Chart:
    results.sort(key=lambda result: trials.kind(result.record) == "best")
    traces = [
        parallel_line([scale.place(score) for scale, score in zip(scales, scores, strict=False)])
        | trials.line(record)
        for record, scores, *_ in results
    ]
    axes = zip(trials.study.objective.names, (scale.ticks() for scale in scales), strict=True)
    note = trials.note(MOST_LINES)
    return Chart("Objectives", traces, parallel_layout(list(axes)), note=note, scales=False)


def hypervolume_chart(trials: TrialStyles) -> Chart | None:
    study, objective = trials.study, trials.study.objective
    if not objective.further or not study.front:
        return None
    ranked = {record for _, record in study.ranked}
    losses = {
        each.record: objective.losses(each.scores)
        for each in study.scored.values()
        if each.record in ranked
    }
    front = np.array([losses[result.record] for result in study.front])
    reference = reference_point(front, np.array(list(losses.values())))
    region = OpenRegion(reference)
    unit, spent = training_spent(trials)
    points = []
    for first, total in spent.items():
        if first in losses:
            region.add(np.array(losses[first]))
        if len(region.lower) > _MOST_BOXES:
            return None
        points.append((total, region.hypervolume))
    line = {
        "x": [total for total, _ in points],
        "y": [volume for _, volume in points],
        "mode": "lines",
        "line": {"color": ORANGE, "width": 2, "shape": "hv"},
        "hovertemplate": "%{y} after %{x}<extra></extra>",
    }
    bounds = zip(objective.each, reference.tolist(), strict=True)
    note = ", ".join(f"{each.name} {format_short(each.sign * bound)}" for each, bound in bounds)
    layout = {"xaxis": axis(f"{unit}, over all trials", rangemode="tozero"), "height": 340}
    title = "Hypervolume against the training spent"
    return Chart(title, [line], layout, note=f"measured from {note}", scales=False)
