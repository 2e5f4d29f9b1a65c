"""The page of one run."""

from collections.abc import Sequence

from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.catalog.judged import final_metrics, result_scope
from trialrun._store.record import described_flags, left_out, stored
from trialrun._values.formatting import format_size
from trialrun._web.charts.curves import run_charts
from trialrun._web.charts.overlay import curve_names, title_of
from trialrun._web.charts.system import system_charts
from trialrun._web.data import console
from trialrun._web.data.metric_names import by_interest
from trialrun._web.data.progress import progress_of
from trialrun._web.data.tail import RunData
from trialrun._web.pages import attachments, facts
from trialrun._web.pages.context import Page, PageContext
from trialrun._web.pages.media import galleries
from trialrun._web.pages.templating import render

MOST_CURVES = 60


def run_page(run: RunData, context: PageContext) -> Page:
    record = run.record
    names = curve_names([run])
    chosen = chosen_curves(names, context, MOST_CURVES)
    output = console.read_window(record.dir, context.count("before"), context.get("find"))
    if output.start:
        kept = f"the last {len(output.lines):,} lines of {format_size(output.size)}"
        context.options.thinned.append(f"The console: {kept}")
    statistics = stored(record).get("statistics", {})
    judged = {}
    if "scores" in {result_scope([record], name) for name in statistics}:
        judged = final_metrics(record)
    body = render(
        "run.html",
        context=context,
        record=record,
        progress=progress_of(run),
        statistics={name: statistics[name] for name in by_interest(statistics)[:1000]},
        judged=judged,
        charts=run_charts(run, chosen, context.options),
        curves=(len(chosen), len(names)),
        facts=facts.run_facts(record),
        flags=described_flags(record),
        model=facts.model_facts(record),
        output=output,
        media=galleries([record], [title_of(record)], context),
        system=system_charts(record, context.options),
        plots=attachments.plots(record, context),
        source=attachments.attachments(record, context, layout.SOURCE),
        files=attachments.attachments(record, context, layout.FILES),
        left_out=left_out(record),
    )
    return Page(f"{title_of(record)} · {record.status}", body, record.status == Status.RUNNING)


def chosen_curves(names: Sequence[str], context: PageContext, most: int) -> list[str]:
    """The first `most` names that contain the text of the `metric` setting."""
    wanted = context.get("metric").lower()
    matching = [name for name in names if wanted in name.lower()]
    context.left_out += [f"the curve of {name}" for name in matching[most:]]
    return matching[:most]
