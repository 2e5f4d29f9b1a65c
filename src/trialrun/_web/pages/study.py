"""The page of a study."""

from contextlib import suppress

from trialrun._errors import UsageError
from trialrun._store.catalog.judged import judged_by, result_scope
from trialrun._store.catalog.query import Names, select
from trialrun._store.record import Record, tuned_flags
from trialrun._web.charts import front, optimization_history, params
from trialrun._web.charts.scale import is_wide
from trialrun._web.charts.trials import MOST_LINES, TrialStyles
from trialrun._web.data.repeats import deviation
from trialrun._web.data.study import StudyData
from trialrun._web.pages.columns import column
from trialrun._web.pages.compare import MOST_RUNS
from trialrun._web.pages.context import Page, PageContext, compare_path
from trialrun._web.pages.listing import Group
from trialrun._web.pages.templating import render

MOST_COLUMNS = 20  # of flags, and of metrics
MOST_SETTINGS = 50


def study_page(study: StudyData, context: PageContext) -> Page:
    names = Names(study.trials)
    trials = TrialStyles(study, context.run_link)
    rows = _rows(trials, names, context)
    if context.saved:  # in a saved page, a point links to its table row
        listed = set(rows)
        trials.link = lambda trial: context.run_link(trial) if trial in listed else None
    note = trials.note(MOST_LINES)
    if note:
        context.options.thinned.append(f"Lines and rows: {note}")
    patience = None if context.saved else 0.2  # seconds; a served page catches up later
    importance_result = study.importance_result(patience)
    others = [name for name in study.metrics if name not in study.objective.names]
    keys = []
    if study.metric:
        keys.append("run.score")
    keys += [f"scores.{name}" for name in study.objective.names[1:] if name in study.metrics]
    if any(trial.unmet for trial in study.trials):
        keys.append("run.unmet")
    keys += [
        *(f"flags.{name}" for name in study.searched[:MOST_COLUMNS]),
        *(f"{result_scope(study.trials, name)}.{name}" for name in others[:MOST_COLUMNS]),
        "run.duration",
    ]
    results = [study.result(trial) for trial in study.points]
    planned = None
    if study.folder.exists():
        planned = study.folder.read_space().get("trials")
    best_flags = {}
    if study.ranked:
        best_flags = tuned_flags(study.ranked[0][1])
    course = [
        optimization_history.progress_chart(trials),
        optimization_history.curves_chart(trials, context.options),
    ]
    fronts = [*front.front_charts(trials), front.hypervolume_chart(trials)]
    where = ""
    if study.objective.require:
        where = " where the requirement holds"
    body = render(
        "study.html",
        context=context,
        study=study,
        settings=_settings(study),
        planned=planned,
        spent=sum(trial.duration or 0 for trial in study.trials),
        importance_result=importance_result,
        best_flags=best_flags,
        judged_by=judged_by,
        leaders=_leaders(study),
        wide=is_wide([value for value in results if value is not None]),
        legend=trials.legend(),
        course=[chart for chart in course if chart],
        front=[chart for chart in fronts if chart],
        parallel=params.parallel_chart(trials, importance_result.shares),
        importance=params.importance_chart(importance_result.shares, study.explained + where),
        failures=params.importance_chart(importance_result.failure_shares, None),
        slices=params.flag_charts(trials, importance_result.shares),
        timeline=optimization_history.timeline_chart(trials),
        groups=[Group(None, rows, len(study.trials))],
        columns=[column(key, names) for key in keys],
    )
    return Page(study.name, body, study.state.is_running or not importance_result.current)


def _leaders(study: StudyData) -> str:
    """The comparison of the best settings, each with all its repeats."""
    repeats = study.objective.repeats
    best = study.ranked[: min(5, max(MOST_RUNS // repeats, 2))]
    runs = [run.id for _, first in best for run in study.points[first][: MOST_RUNS // len(best)]]
    path = compare_path(runs)
    if repeats > 1:
        path += "&band=1"
    return path


def _settings(study: StudyData) -> list[tuple[Record, list[float], float | None, float | None]]:
    """With repeats: each ranked setting's first run, its results, their mean and deviation."""
    if study.objective.repeats <= 1:
        return []
    settings = []
    for _, first in study.ranked[:MOST_SETTINGS]:
        results = study.results(first)
        settings.append((first, results, study.result(first), deviation(results)))
    return settings


def _rows(trials: TrialStyles, names: Names, context: PageContext) -> list[Record]:
    """The table's rows: the charted trials, best then newest; or the first by the sort column."""
    study = trials.study
    drawn = set(trials.some(MOST_LINES))
    ranked = (run for _, first in study.ranked for run in study.points[first])
    rows = list(dict.fromkeys([*ranked, *study.trials[::-1]]))
    sort = context.all("sort")
    if sort:
        with suppress(UsageError):  # the column may be of a trial that has gone
            return select(rows, names, None, sort)[:MOST_LINES]
    return [row for row in rows if row in drawn]
