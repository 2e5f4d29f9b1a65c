"""The page of a study."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from trialrun._errors import UsageError
from trialrun._store.query import Names, select
from trialrun._store.record import Record
from trialrun._web.charts import course, flags
from trialrun._web.charts.trials import MOST_LINES, Trials
from trialrun._web.pages.columns import by_interest, column
from trialrun._web.pages.medium import Page, Served, compare_path
from trialrun._web.pages.table import Group
from trialrun._web.pages.templating import render
from trialrun._web.reading.study import StudyReading


def study_page(study: StudyReading, medium: Served) -> Page:
    names = Names(study.trials)
    trials = Trials(study, medium.run_link)
    rows = _rows(trials, names, medium)
    if medium.saved:  # where a point leads to its row
        listed = set(rows)
        trials.link = lambda trial: medium.run_link(trial) if trial in listed else None
    if note := trials.note(MOST_LINES):
        medium.pen.thinned.append(f"Lines and rows: {note}")
    weighing = study.weighing(None if medium.saved else 0.2)
    metrics = by_interest(names.scopes["metrics"])
    keys = [
        *["run.score"] * bool(study.objective),
        *(f"flags.{name}" for name in study.searched[:20]),
        *[f"metrics.{name}" for name in metrics if name != study.objective][:4],
        "run.duration",
    ]
    results = [value for trial in study.trials if (value := study.result(trial)) is not None]
    statuses = Counter(trial.status for trial in study.trials)
    body = render(
        "study.html",
        medium=medium,
        study=study,
        statuses=statuses.most_common(),
        planned=study.folder.notes().get("trials") if study.folder.exists() else None,
        spent=sum(trial.duration or 0 for trial in study.trials),
        weighing=weighing,
        leaders=compare_path([record.id for _, record in study.ranked[:5]]),
        wide=flags.is_wide(results),
        legend=trials.legend(),
        course=[
            c for c in (course.progress_chart(trials), course.curves_chart(trials, medium.pen)) if c
        ],
        parallel=flags.parallel_chart(trials, weighing.shares),
        importance=flags.importance_chart(weighing.shares),
        slices=flags.flag_charts(trials, weighing.shares),
        timeline=course.timeline_chart(trials),
        groups=[Group(None, rows, len(study.trials))],
        columns=[column(key, names) for key in keys],
    )
    return Page(study.name, body, "running" in statuses or not weighing.current)


def _rows(trials: Trials, names: Names, medium: Served) -> list[Record]:
    """Those that are drawn, the best first and then the newest; or the first by a column."""
    study, drawn = trials.study, set(trials.some(MOST_LINES))
    rows = list(dict.fromkeys([*(record for _, record in study.ranked), *study.trials[::-1]]))
    with suppress(UsageError):  # the column may be of a trial that has gone
        if sort := medium.all("sort"):
            return select(rows, names, None, sort)[:MOST_LINES]
    return [row for row in rows if row in drawn]
