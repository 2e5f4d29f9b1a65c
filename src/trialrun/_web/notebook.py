"""Records and studies in a notebook: a summary that needs no script, and their figures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from trialrun._errors import UsageError, suggest
from trialrun._store.catalog.query import Names
from trialrun._store.record import Record, given_first
from trialrun._values.conversion import is_number
from trialrun._web.charts import front, optimization_history, params
from trialrun._web.charts.chart import Chart
from trialrun._web.charts.curves import ChartOptions, run_charts
from trialrun._web.charts.overlay import Overlay, curve_names
from trialrun._web.charts.spark import spark
from trialrun._web.charts.trials import TrialStyles
from trialrun._web.data.catalog_cache import LiveCatalog
from trialrun._web.data.metric_names import family
from trialrun._web.data.progress import progress_of
from trialrun._web.data.series import AXES
from trialrun._web.data.study import StudyData
from trialrun._web.data.tail import RunData, RunTailer
from trialrun._web.pages.columns import default_columns
from trialrun._web.pages.templating import render

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MOST_ROWS = 20
MOST_CHARTS = 12


def record_html(record: Record) -> str:
    run = RunTailer(record.dir).read()
    families: dict[str, list[str]] = {}
    for name in curve_names([run]):
        stem, part = family(name)
        families.setdefault(name if part == "batch" else stem, []).append(name)
    pictures = [(names, _picture(run, names)) for names in list(families.values())[:6]]
    return _html(
        "notebook/record.html",
        record=run.record,
        flags=given_first(run.record),
        progress=progress_of(run),
        pictures=pictures,
    )


def _picture(run: RunData, names: Sequence[str]) -> Markup:
    lines = [(at, each) for at, name in enumerate(names) for each in run.metrics[name].values()]
    return Markup(spark(lines, 240, 80))


def records_html(records: Sequence[Record]) -> str:
    shown = list(records[:MOST_ROWS])
    columns = default_columns(shown, Names(shown))
    return _html("notebook/records.html", records=shown, columns=columns, count=len(records))


def study_html(root: Path, name: str) -> str:
    study = StudyData(LiveCatalog(root), name)
    leading = [record for _, record in study.ranked[:5]] or study.trials[:5]
    return _html("notebook/study.html", study=study, leading=Markup(records_html(leading)))


def _html(template: str, **context: object) -> str:
    """Render to a plain `str`, since `Markup` would escape whatever a caller joins to it."""
    return str(render(template, **context))


def plot_records(
    records: Sequence[Record], metrics: Sequence[str], x: str | None, smoothing: float, log: bool
) -> Figure:
    """One record's metrics go together by family; several records' are overlaid."""
    from trialrun._web.charts.figure import to_figure

    if x not in (None, *AXES):
        raise UsageError(f"x is one of {', '.join(AXES)}, got {x!r}.")
    if not is_number(smoothing) or not 0 <= smoothing < 1:
        raise UsageError(
            f"smoothing is a weight from 0 to below 1, such as 0.9; got {smoothing!r}."
        )
    runs = [RunTailer(record.dir).read() for record in records]
    names = _chosen(runs, metrics)
    options = ChartOptions()
    if smoothing:
        options.smoothings = [smoothing]
    if len(runs) == 1:
        charts = run_charts(runs[0], names, options)
    else:
        charts = Overlay(records).charts(runs, names, options, link=lambda record: None)
    return to_figure(charts, x, smoothing, log)


def _chosen(runs: Sequence[RunData], metrics: Sequence[str]) -> list[str]:
    known = list({name: None for run in runs for name in run.metrics})
    for name in metrics:
        if name not in known:
            raise UsageError(f"there is no metric {name!r}. {suggest(str(name), known, 'metrics')}")
    if not known:
        raise UsageError("there is nothing to plot: no metric was logged.")
    if metrics:
        return list(dict.fromkeys(metrics))
    return (curve_names(runs) or known)[:MOST_CHARTS]


def plot_study(root: Path, name: str, kind: str, log: bool) -> Figure:
    from trialrun._web.charts.figure import to_figure

    trials = TrialStyles(StudyData(LiveCatalog(root), name), lambda record: None)

    def shares() -> dict[str, float]:
        return trials.study.importance_result(None).shares

    kinds: dict[str, Callable[[], Sequence[Chart | None]]] = {
        "progress": lambda: [optimization_history.progress_chart(trials)],
        "curves": lambda: [optimization_history.curves_chart(trials, ChartOptions())],
        "front": lambda: [*front.front_charts(trials), front.hypervolume_chart(trials)],
        "parallel": lambda: [params.parallel_chart(trials, shares())],
        "flags": lambda: params.flag_charts(trials, shares()),
        "importance": lambda: [params.importance_chart(shares(), trials.study.explained)],
        "timeline": lambda: [optimization_history.timeline_chart(trials)],
    }
    if kind not in kinds:
        raise UsageError(f"a study has no plot {kind!r}. {suggest(str(kind), kinds, 'plots')}")
    charts = [chart for chart in kinds[kind]() if chart]
    if not charts:
        raise UsageError(
            f"study {name!r} has too few results for the plot {kind!r}. Run more trials."
        )
    return to_figure(charts, log=log)
