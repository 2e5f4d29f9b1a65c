"""The comparison of two or more runs. What differs comes first."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from trialrun._errors import UsageError
from trialrun._search.objective import Objective, infer_direction, mean
from trialrun._search.requirement import is_met
from trialrun._status import Status
from trialrun._store.catalog.diff import versions
from trialrun._store.catalog.judged import final_metrics
from trialrun._store.record import Record, stored
from trialrun._store.studies import StudyFolder
from trialrun._values.conversion import identity
from trialrun._web.charts.overlay import Overlay, curve_names, titles_of
from trialrun._web.data.metric_names import by_interest
from trialrun._web.data.repeats import arguments_of, code_of, deviation
from trialrun._web.data.tail import RunData
from trialrun._web.pages import attachments, diffs, facts
from trialrun._web.pages.context import Page, PageContext
from trialrun._web.pages.media import galleries
from trialrun._web.pages.run import MOST_CURVES, chosen_curves
from trialrun._web.pages.templating import render

MOST_RUNS = 50
MOST_LINES = 500


class Rows(NamedTuple):
    """A value from each run, by name. `None` stands where a run lacks it."""

    differing: dict[str, list[Any]]
    same: dict[str, list[Any]]


class MetricCell(NamedTuple):
    value: float | None
    change: str = ""  # from the first run that has the metric
    verdict: str = ""  # "better" or "worse", if the metric's name tells
    best: bool = False
    spread: float | None = None  # the standard deviation, if it is a mean
    runs: int = 0  # how many runs the mean covers


def check_count(count: int) -> None:
    if 2 <= count <= MOST_RUNS:
        return
    remedy = "Name more." if count < 2 else "Name fewer, or see their study's page."
    raise UsageError(f"a comparison takes 2 to {MOST_RUNS} different runs, got {count}. {remedy}")


def compare_page(runs: Sequence[RunData], context: PageContext) -> Page:
    runs = list({run.record.dir: run for run in runs}.values())
    check_count(len(runs))
    runs.sort(key=lambda run: stored(run.record).get("start") or 0)
    records = [run.record for run in runs]
    titles = titles_of(records)
    names = curve_names(runs)
    chosen = chosen_curves(by_interest(names), context, min(MOST_CURVES, MOST_LINES // len(runs)))
    overlay = Overlay(records)
    objectives = _objectives(records)
    rows = _metric_rows(records, objectives)
    # If there are repeats, only their means are ranked: a single run may be better by chance.
    settings = []
    if overlay.has_means:
        settings = [places for places, _ in overlay.sets]
    repeats = [[records[at] for at in places] for places in settings]
    breaks = any(record.unmet for record in records) or any(
        not is_met(objective.excesses([stored(record) for record in each]))
        for objective in objectives
        for each in repeats
    )
    metrics, means = {}, {}
    for name, (direction, values) in rows.items():
        ranking = _ranking_direction(name, direction, breaks)
        if settings:
            metrics[name] = [MetricCell(value) for value in values]
            means[name] = _means(ranking, values, settings, records)
        else:
            metrics[name] = _results(ranking, values)
    pictures = [{p.path: p for p in attachments.plots(record, context)} for record in records]
    pairs = list(zip(pairwise(titles), pairwise(records), strict=True))
    body = render(
        "compare.html",
        context=context,
        records=records,
        titles=titles,
        flags=_rows([record.flags for record in records]),
        details=_rows([_details(record) for record in records]).differing,
        metrics=metrics,
        means=means,
        unfinished=[Counter(r.status for r in each if not _is_completed(r)) for each in repeats],
        has_folds=any("fold_means" in stored(record) for record in records),
        overlay=overlay,
        charts=overlay.charts(runs, chosen, context.options, context.run_link, context.all("hide")),
        curves=(len(chosen), len(names)),
        media=galleries(records, titles, context),
        plots={path: [each.get(path) for each in pictures] for own in pictures for path in own},
        source=[(pair, _fitting(diffs.source_changes(*both), context)) for pair, both in pairs],
        packages=_rows([versions(record) for record in records]).differing,
        console=[(pair, _fitting([diffs.console_change(*both)], context)) for pair, both in pairs],
    )
    title = f"{len(runs)} runs"
    if len(runs) == 2:
        title = " and ".join(titles)
    return Page(title, body, any(record.status == Status.RUNNING for record in records))


def _details(record: Record) -> dict[str, Any]:
    own = facts.run_facts(record)
    shared = {name: own[name] for name in ("breaks", "commit", "host") if own.get(name)}
    arguments = shlex.join(arguments_of(record)) or None
    origin = {"script": record.script, "arguments": arguments, "code": code_of(record) or None}
    return origin | shared | facts.model_facts(record) | record.properties


def _objectives(records: Sequence[Record]) -> set[Objective]:
    objectives = set()
    for root, study in {(record.dir.parent, record.study) for record in records if record.study}:
        with suppress(UsageError):
            objectives.add(StudyFolder(root, study or "").objective())
    return objectives


def _metric_rows(
    records: Sequence[Record], objectives: set[Objective]
) -> dict[str, tuple[str, list[float | None]]]:
    """Each row's direction, if known, and its values. A score need not be a last value."""
    finals = [final_metrics(record) for record in records]
    names = by_interest({name: None for each in finals for name in each})[:300]
    scored = {name for each in objectives for name in each.names}
    rows = {}
    if any(record.score is not None for record in records):
        only, *others = objectives or [Objective()]
        name, score_direction = "score", ""
        if only.metric and not others:
            name, score_direction = f"score: {only.score} {only.metric}", only.direction
        rows[name] = score_direction, [record.score for record in records]
        if not others:
            for each in only.each[1:]:
                scores = [record.scores.get(each.name) for record in records]
                rows[f"score: {each.score} {each.metric}"] = each.direction, scores
    for name in names:
        direction = ""
        if not rows or name not in scored:  # else the row of its score says which is better
            direction = infer_direction(name) or ""
        rows[name] = direction, [each.get(name) for each in finals]
    return rows


def _ranking_direction(row: str, direction: str, breaks: bool) -> str:
    """A score does not say which run is better if one of them breaks a requirement."""
    if breaks and row.startswith("score: "):
        return ""
    return direction


def _is_completed(record: Record) -> bool:
    return record.status == Status.COMPLETED


def _means(
    direction: str,
    values: Sequence[float | None],
    settings: Sequence[Sequence[int]],
    records: Sequence[Record],
) -> list[MetricCell]:
    """Each setting's mean, over its completed runs if it has any.

    No setting is called best unless every run completed.
    """
    known = []
    for places in settings:
        completed = [at for at in places if _is_completed(records[at])]
        counted = [values[at] for at in completed or places]
        known.append([value for value in counted if value is not None])
    if not all(_is_completed(record) for record in records):
        direction = ""
    cells = _results(direction, [mean(each) if each else None for each in known])
    return [
        cell._replace(spread=deviation(each), runs=len(each))
        for cell, each in zip(cells, known, strict=True)
    ]


def _rows(columns: Sequence[Mapping[str, Any]]) -> Rows:
    rows = Rows({}, {})
    for name in {name: None for column in columns for name in column}:
        values = [column.get(name) for column in columns]
        if len({identity(value) for value in values}) > 1:
            rows.differing[name] = values
        else:
            rows.same[name] = values
    return rows


def _results(direction: str, values: Sequence[float | None]) -> list[MetricCell]:
    objective = Objective(direction=direction)
    finite = [value for value in values if value is not None and math.isfinite(value)]
    best = None
    if direction and len(set(finite)) > 1:
        best = min(finite, key=objective.loss)
    results = []
    for value in values:
        if value not in finite or value is None or value == finite[0]:
            results.append(MetricCell(value, best=value is not None and value == best))
            continue
        change = value - finite[0]
        share = ""
        if abs(change) < 10 * abs(finite[0]):
            share = f" ({change / abs(finite[0]):+.1%})"
        if not direction:
            verdict = ""
        elif objective.sign * change < 0:
            verdict = "better"
        else:
            verdict = "worse"
        results.append(MetricCell(value, f"{change:+.3g}{share}", verdict, value == best))
    return results


def _fitting(
    changes: Sequence[diffs.FileDiff | None], context: PageContext
) -> list[diffs.FileDiff]:
    """Fit diffs into the page's size budget. One that does not fit keeps only its name."""
    fitting = []
    for change in filter(None, changes):
        if not context.afford(change.size):
            change = change._replace(rows=[], clipped=True)
        if change.clipped:
            context.left_out.append(f"part of the diff of {change.path}")
        fitting.append(change)
    return fitting
