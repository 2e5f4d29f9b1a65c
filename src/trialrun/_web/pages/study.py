"""The page of a study."""

from collections import Counter
from contextlib import suppress

from trialrun._errors import UsageError
from trialrun._store.query import Names, select
from trialrun._store.record import Record, tuned_flags
from trialrun._web.charts import optimization_history, params
from trialrun._web.charts.trials import MOST_LINES, TrialStyles
from trialrun._web.data.study import StudyData
from trialrun._web.pages.columns import by_interest, column
from trialrun._web.pages.context import Page, PageContext, compare_path
from trialrun._web.pages.listing import Group
from trialrun._web.pages.templating import render


def study_page(study: StudyData, context: PageContext) -> Page:
    names = Names(study.trials)
    trials = TrialStyles(study, context.run_link)
    rows = _rows(trials, names, context)
    if context.saved:  # in a saved page, a point links to its table row
        listed = set(rows)
        trials.link = lambda trial: context.run_link(trial) if trial in listed else None
    if note := trials.note(MOST_LINES):
        context.options.thinned.append(f"Lines and rows: {note}")
    importance_result = study.importance_result(None if context.saved else 0.2)
    metrics = by_interest(names.scopes["metrics"])
    keys = [
        *["run.score"] * bool(study.metric),
        *(f"flags.{name}" for name in study.searched[:20]),
        *[f"metrics.{name}" for name in metrics if name != study.metric][:4],
        "run.duration",
    ]
    results = [value for trial in study.trials if (value := study.result(trial)) is not None]
    statuses = Counter(trial.status for trial in study.trials)
    body = render(
        "study.html",
        context=context,
        study=study,
        statuses=statuses.most_common(),
        planned=study.folder.read_space().get("trials") if study.folder.exists() else None,
        spent=sum(trial.duration or 0 for trial in study.trials),
        importance_result=importance_result,
        best_flags=tuned_flags(study.ranked[0][1]) if study.ranked else {},
        leaders=compare_path([record.id for _, record in study.ranked[:5]]),
        wide=params.is_wide(results),
        legend=trials.legend(),
        course=[
            c
            for c in (
                optimization_history.progress_chart(trials),
                optimization_history.curves_chart(trials, context.options),
            )
            if c
        ],
        parallel=params.parallel_chart(trials, importance_result.shares),
        importance=params.importance_chart(importance_result.shares),
        failures=params.importance_chart(importance_result.failure_shares, of_failure=True),
        slices=params.flag_charts(trials, importance_result.shares),
        timeline=optimization_history.timeline_chart(trials),
        groups=[Group(None, rows, len(study.trials))],
        columns=[column(key, names) for key in keys],
    )
    return Page(study.name, body, "running" in statuses or not importance_result.current)


def _rows(trials: TrialStyles, names: Names, context: PageContext) -> list[Record]:
    """The table's rows: the charted trials, best then newest; or the first by the sort column."""
    study, drawn = trials.study, set(trials.some(MOST_LINES))
    rows = list(dict.fromkeys([*(record for _, record in study.ranked), *study.trials[::-1]]))
    with suppress(UsageError):  # the column may be of a trial that has gone
        if sort := context.all("sort"):
            return select(rows, names, None, sort)[:MOST_LINES]
    return [row for row in rows if row in drawn]
