"""The table of runs, and the list of studies."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from io import StringIO
from typing import NamedTuple

from trialrun._errors import UsageError
from trialrun._status import Status
from trialrun._store.catalog.catalog import Catalog
from trialrun._store.catalog.query import Names
from trialrun._store.catalog.tables import table, write_csv
from trialrun._store.record import Record, stored
from trialrun._web.data.catalog_cache import LiveCatalog
from trialrun._web.data.metric_names import by_interest
from trialrun._web.data.study import StudySummary
from trialrun._web.pages.columns import Column, choices, column, default_columns
from trialrun._web.pages.context import Page, PageContext
from trialrun._web.pages.filters import brushed, filters_in, matching_runs
from trialrun._web.pages.panel import Panel
from trialrun._web.pages.templating import render

ROWS = 100
GROUP_ROWS = 8


class Group(NamedTuple):
    study: str | None
    records: list[Record]
    total: int


def runs_page(catalogs: LiveCatalog, context: PageContext) -> Page:
    catalog = catalogs.catalog()
    names = catalog.names
    problems: list[str] = []
    matching = matching_runs(catalog, context, problems)
    records = brushed(matching, names, context)
    grouped = bool(context.get("group")) and not context.get("study")
    pages = _pages(records, grouped)
    number = min(context.count("page") or 1, len(pages))
    shown = [record for group in pages[number - 1] for record in group.records]
    # A brush must not change the columns, which are its axes.
    typical = shown if records is matching else matching[:ROWS]
    columns = _columns(typical, names, context, problems)
    panel = Panel(catalogs, names, context, shown, columns)
    sparks = {}
    if panel.kind == "none" and not context.saved:
        sparks = _sparks(shown, context.get("curve"))
    body = render(
        "runs.html",
        context=context,
        root=catalogs.root,
        any_run=bool(catalog.everything),
        count=len(records),
        running=sum(record.status == Status.RUNNING for record in records),
        groups=pages[number - 1],
        grouped=grouped,
        columns=columns,
        choices=choices(names, columns),
        sparks=sparks,
        curves=by_interest(names.scopes["metrics"])[:300],
        number=number,
        pages=len(pages),
        problems=problems,
        filters=filters_in(context),
        panel=panel,
        drawn=panel.draw(matching, records),
    )
    return Page("Runs", body, any(record.status == Status.RUNNING for record in shown))


def runs_csv(catalogs: LiveCatalog, context: PageContext) -> str:
    """Every run that the table's view matches, on any page, with every column."""
    catalog = catalogs.catalog()
    problems: list[str] = []
    records = brushed(matching_runs(catalog, context, problems), catalog.names, context)
    if problems:
        raise UsageError(problems[0])
    file = StringIO()
    write_csv(table(records), file)
    return file.getvalue()


def _columns(
    shown: Sequence[Record], names: Names, context: PageContext, problems: list[str]
) -> list[Column]:
    """The requested columns, else the default ones. Sort columns are always included."""
    asked = context.all("column")
    columns = {}
    if not asked:
        columns = {each.key: each for each in default_columns(shown, names)}
    for key in (*asked, *(key.removeprefix("-") for key in context.all("sort"))):
        try:
            found = column(key, names)
        except UsageError as error:
            if key in asked:
                problems.append(str(error))
        else:
            if found.key not in ("run.name", "run.status"):
                columns.setdefault(found.key, found)
    return list(columns.values())


def _pages(records: Sequence[Record], grouped: bool) -> list[list[Group]]:
    """A study shows its first few runs, and links to the rest. Other runs go on in pages."""
    studies: dict[str | None, list[Record]] = {}
    if grouped:
        for record in records:
            studies.setdefault(record.study, []).append(record)
    else:
        studies[None] = list(records)
    pages: list[list[Group]] = [[]]
    room = ROWS
    for name, each in studies.items():
        if name:
            parts = [each[:GROUP_ROWS]]
        else:
            parts = [each[at : at + ROWS] for at in range(0, len(each), ROWS)]
        for part in parts:
            if len(part) > room:
                pages.append([])
                room = ROWS
            pages[-1].append(Group(name, part, len(each)))
            room -= len(part)
    return pages


def _sparks(records: Sequence[Record], asked: str) -> dict[str, tuple[str, int]]:
    """Each run's sparkline metric and its length: `asked`, or the commonest curve that it has."""
    statistics = {record.id: stored(record).get("statistics", {}) for record in records}
    common = Counter(name for each in statistics.values() for name in each if each[name][3] > 1)
    if asked:
        order = [asked]
    else:
        order = sorted(by_interest(common), key=lambda name: -common[name])
    sparks = {}
    for id, each in statistics.items():
        name = next((name for name in order if name in each), None)
        if name:
            sparks[id] = (name, each[name][3])
    return sparks


def studies_page(catalogs: LiveCatalog, context: PageContext) -> Page:
    studies = _standings(catalogs.catalog())
    live = any(study.state.is_running for study in studies)
    return Page("Studies", render("studies.html", context=context, studies=studies), live)


def _standings(catalog: Catalog) -> list[StudySummary]:
    """Summaries of all studies, starting with the one that has the newest trial."""
    trials: dict[str, list[Record]] = {}
    for record in catalog.everything:
        if record.study:
            trials.setdefault(record.study, []).append(record)
    standings = []
    for name in dict.fromkeys([*trials, *catalog.studies()]):
        with suppress(UsageError):  # a damaged run may hold an invalid study name
            standings.append(StudySummary(catalog.root, name, trials.get(name, ())))
    return standings
