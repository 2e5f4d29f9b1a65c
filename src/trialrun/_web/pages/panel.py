"""The charts beside the table of runs."""

from collections.abc import Sequence
from typing import NamedTuple

from trialrun._errors import UsageError
from trialrun._status import Status
from trialrun._store.catalog.query import Names
from trialrun._store.record import Record, stored
from trialrun._web.charts.chart import Chart, chart_id
from trialrun._web.charts.columns import Dimension, brushable_chart, scatter_chart
from trialrun._web.charts.overlay import ColourBy, Overlay
from trialrun._web.data.catalog_cache import LiveCatalog
from trialrun._web.data.metric_names import by_interest
from trialrun._web.pages.columns import Column, choices, column
from trialrun._web.pages.context import PageContext
from trialrun._web.pages.run import MOST_CURVES, chosen_curves

KINDS = {"curves": "Curves", "scatter": "Scatter", "parallel": "Parallel", "none": "Table only"}
MOST_LINES = 1200
POINTS = 20_000


class Drawn(NamedTuple):
    sections: dict[str, list[Chart]]
    counts: tuple[int, int] = (0, 0)  # the metrics that are drawn, and that could be


class Panel:
    kinds = KINDS

    def __init__(
        self,
        catalogs: LiveCatalog,
        names: Names,
        context: PageContext,
        shown: Sequence[Record],
        columns: Sequence[Column],
    ) -> None:
        self._catalogs = catalogs
        self._names = names
        self._context = context
        self._columns = [each for each in columns if each.scope != "run" or each.key == "run.score"]
        # Oldest first, so that a run keeps its colour when another starts or the table is sorted.
        self._records = sorted(shown, key=lambda record: stored(record).get("start") or 0)
        self.kind = context.get("panel")
        if self.kind not in KINDS:
            self.kind = "curves"
        by = self._dimension(context.get("colour"))
        colour_by = ColourBy(by.label, by.get) if by else None
        drawn = []
        if self.kind != "none":
            drawn = list(self._records)
        self.overlay = Overlay(drawn, colour_by)
        self.swatches = {each.group: each for each in self.overlay.swatches}
        flags = [each for each in self._columns if each.scope == "flags"]
        results = [each for each in self._columns if each.scope != "flags"]
        self._axes = [Dimension(each.key, each.label, each.get) for each in (*flags, *results)]
        first = self._axes or [Dimension("run.duration", "duration", lambda run: run.duration)]
        self.x = self._dimension(context.get("across")) or first[0]
        self.y = self._dimension(context.get("up")) or first[min(len(flags), len(first) - 1)]

    def options(self, *scopes: str) -> dict[str, str]:
        """The label of each column in these scopes, by key."""
        offered = choices(self._names, self._columns)
        return {key: name for scope in scopes for key, name in offered.get(scope, {}).items()}

    def draw(self, matching: Sequence[Record], chosen: Sequence[Record]) -> Drawn:
        """`chosen` are those of the `matching` runs that the brushes leave."""
        link, hidden = self._context.run_link, set(self._context.all("hide"))
        tones = {id: swatch.colour for id, swatch in self.swatches.items()}
        if self.kind == "scatter":
            visible = [record for record in chosen if record.id not in hidden]
            return Drawn({"": [scatter_chart(visible, self.x, self.y, tones, link)]})
        if self.kind == "parallel":
            chart = brushable_chart(matching, self._axes, set(chosen), tones, link)
            if chart:
                return Drawn({"": [chart]})
        if self.kind == "curves":
            return self._curves(hidden)
        return Drawn({})

    def _curves(self, hidden: set[str]) -> Drawn:
        context, options = self._context, self._context.options
        names = by_interest({name: None for each in self._records for name in _curve_names(each)})
        pins = {id for id, value in context.prefixed("pin").items() if value == "1"}
        pinned = [name for name in names if chart_id(name) in pins]
        most = min(MOST_CURVES, MOST_LINES // max(len(self._records), 1))
        chosen = list(dict.fromkeys([*pinned, *chosen_curves(names, context, most)]))
        if not chosen:
            return Drawn({}, (0, len(names)))
        options.budget = min(options.budget, POINTS)
        zooms = sorted(options.windows.values())
        outline = self._catalogs.run_cache.outline
        runs = [outline(record, options.smoothings, zooms) for record in self._records]
        sections: dict[str, list[Chart]] = {}
        for chart in self.overlay.charts(runs, chosen, options, context.run_link, hidden):
            if chart.title in pinned:
                section = "Pinned"
            elif "/" in chart.title:
                section = chart.title.partition("/")[0]
            else:
                section = ""
            sections.setdefault(section, []).append(chart)
        return Drawn(sections, (len(chosen), len(names)))

    def _dimension(self, key: str) -> Dimension | None:
        if not key:
            return None
        try:
            found = column(key, self._names)
        except UsageError:
            return None
        return Dimension(found.key, found.label, found.get)


def _curve_names(record: Record) -> list[str]:
    statistics = stored(record).get("statistics", {}).items()
    return [name for name, each in statistics if each[3] > 1 or record.status == Status.RUNNING]
