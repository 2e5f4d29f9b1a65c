"""The page of one run."""

from __future__ import annotations

from collections.abc import Sequence

from trialrun._space.wording import size_text
from trialrun._store.record import left_out, stored
from trialrun._web.charts.curves import run_charts
from trialrun._web.charts.overlay import curve_names, title_of
from trialrun._web.pages import attachments, facts
from trialrun._web.pages.columns import by_interest
from trialrun._web.pages.medium import Page, Served
from trialrun._web.pages.templating import render
from trialrun._web.reading import console
from trialrun._web.reading.progress import progress_of
from trialrun._web.reading.trail import Reading

MOST_CURVES = 60


def run_page(run: Reading, medium: Served) -> Page:
    record = run.record
    names = curve_names([run])
    chosen = chosen_curves(names, medium, MOST_CURVES)
    output = console.stretch(record.dir, medium.count("before"))
    if output.start:
        kept = f"the last {len(output.lines):,} lines of {size_text(output.size)}"
        medium.pen.thinned.append(f"The console: {kept}")
    statistics = stored(record).get("statistics", {})
    body = render(
        "run.html",
        medium=medium,
        record=record,
        progress=progress_of(run),
        statistics={name: statistics[name] for name in by_interest(statistics)[:1000]},
        charts=run_charts(run, chosen, medium.pen),
        curves=(len(chosen), len(names)),
        facts=facts.run_facts(record),
        model=facts.model_facts(record),
        output=output,
        plots=attachments.plots(record, medium),
        source=attachments.source(record, medium),
        files=attachments.files(record, medium),
        left_out=left_out(record),
    )
    return Page(f"{title_of(record)} · {record.status}", body, record.status == "running")


def chosen_curves(names: Sequence[str], medium: Served, most: int) -> list[str]:
    """The first that have the text of the setting `metric` in their names."""
    wanted = medium.get("metric").lower()
    matching = [name for name in names if wanted in name.lower()]
    medium.left_out += [f"the curve of {name}" for name in matching[most:]]
    return matching[:most]
