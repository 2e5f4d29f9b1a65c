"""Several runs' curves in one chart, each by itself or as the mean of a set of them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from trialrun._store.catalog.query import sort_key
from trialrun._store.record import Record, given_first
from trialrun._values.conversion import identity
from trialrun._values.formatting import format_short, plural
from trialrun._web.charts.chart import (
    PALETTE,
    Chart,
    Swatch,
    Trace,
    chart_id,
    colour,
    dash,
    distinct_colour,
    faded,
)
from trialrun._web.charts.curves import ChartOptions, Line, fold_lines, is_curve
from trialrun._web.charts.means import mean_curve
from trialrun._web.data.repeats import arguments_of, code_of, setting_of, settings_among
from trialrun._web.data.tail import RunData

MOST_NAMED = 3  # flags in a legend's entry


class ColourBy(NamedTuple):
    label: str
    get: Callable[[Record], Any]


class RunSet(NamedTuple):
    """Runs that may be averaged: repeats, or those with one value of what they are coloured by."""

    places: list[int]
    swatch: Swatch


class Overlay:
    def __init__(self, records: Sequence[Record], by: ColourBy | None = None) -> None:
        self._records = records
        self._by = by
        labels = labels_of(records)
        self.swatches = [
            Swatch(record.id, labels[at], colour(at), dash(at // len(PALETTE)))
            for at, record in enumerate(records)
        ]
        if by is None:
            self.sets = self._repeats()
        else:
            self.sets = self._by_value(by)

    @property
    def has_means(self) -> bool:
        return len(self.sets) < len(self._records)

    @property
    def legend(self) -> list[Swatch]:
        if self._by:
            return self.set_legend
        return self.swatches

    @property
    def set_legend(self) -> list[Swatch]:
        return [each.swatch for each in self.sets]

    def _repeats(self) -> list[RunSet]:
        settings = settings_among(self._records)
        labels = labels_of([self._records[places[0]] for places in settings], of_settings=True)
        sets = []
        for places, label in zip(settings, labels, strict=True):
            swatch = self.swatches[places[0]]
            if len(places) > 1:
                swatch = swatch._replace(group=f"set-{swatch.group}", label=label)
            sets.append(RunSet(places, swatch))
        return sets

    def _by_value(self, by: ColourBy) -> list[RunSet]:
        """Each value has a colour, and each of its runs a dash."""
        values: dict[Any, tuple[Any, list[int]]] = {}
        for at, record in enumerate(self._records):
            value = by.get(record)
            _, places = values.setdefault(identity(value), (value, []))
            places.append(at)
        in_order = sorted(values.values(), key=lambda entry: sort_key(entry[0]))
        sets = []
        for number, (value, places) in enumerate(in_order):
            if value in (None, []):
                label = f"no {by.label}"
            else:
                label = f"{by.label}={format_short(value)}"
            group = "set-" + chart_id(f"{by.label} {value!r}")
            swatch = Swatch(group, label, distinct_colour(number))
            for variant, at in enumerate(places):
                self.swatches[at] = self.swatches[at]._replace(
                    colour=swatch.colour, dash=dash(variant)
                )
            sets.append(RunSet(places, swatch))
        return sets

    def charts(
        self,
        runs: Sequence[RunData],
        names: Iterable[str],
        options: ChartOptions,
        link: Callable[[Record], str | None],
        hidden: Collection[str] = (),
    ) -> list[Chart]:
        """`runs` holds the data of each record, in order. Means leave out the `hidden` ids."""
        lines: dict[str, list[Line]] = {name: [] for name in names}
        notes: dict[str, list[str]] = {name: [] for name in lines}
        for name, drawn in lines.items():
            for places, swatch in self.sets:
                having = [at for at in places if name in runs[at].metrics]
                members = [runs[at] for at in having if runs[at].record.id not in hidden]
                is_mean = (
                    options.means and len(members) > 1 and chart_id(name) not in options.against
                )
                for at in having:
                    own = self.swatches[at]
                    more = _style(own) | {"set": swatch.group, "link": link(runs[at].record)}
                    if is_mean:
                        more["when"] = "each"
                    drawn += fold_lines(own.label, runs[at], name, own.colour, more)
                if is_mean:
                    visible = sum(self._records[at].id not in hidden for at in places)
                    lacking = visible - len(members)
                    drawn += _mean_lines(name, members, swatch, lacking, notes[name])
        charts = options.draw(lines, runs)
        for chart, caveats in zip(charts, notes.values(), strict=True):
            chart.caveat = "; ".join(caveats)
        return charts


def _style(swatch: Swatch, width: float = 1.8) -> Trace:
    pattern = "solid"
    if swatch.dash:
        pattern = ",".join(f"{length}px" for length in swatch.dash.split(","))
    return {
        "group": swatch.group,
        "line": {"color": swatch.colour, "width": width, "dash": pattern},
    }


def _mean_lines(
    name: str, members: list[RunData], swatch: Swatch, lacking: int, notes: list[str]
) -> list[Line]:
    curves = tuple(each for run in members for each in run.metrics[name].values())
    mean = mean_curve(curves)
    tone, title = swatch.colour, swatch.label
    caveats = [mean.caveat]
    if lacking:
        caveats.append(f"{lacking} never logged it")
    caveat = ", ".join(filter(None, caveats))
    if caveat:
        notes.append(f"{title}, of {plural(len(members) + lacking, 'run')}: {caveat}")
    shared = {"when": "band", "set": swatch.group, "members": [run.record.id for run in members]}
    edge = shared | {"role": "band", "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
    faint = _style(swatch._replace(colour=faded(tone, 0.7), dash="1,3"), 1.4)
    lines = [
        Line(title, mean.low, tone, edge),
        Line(title, mean.high, tone, edge | {"fill": "tonexty", "fillcolor": faded(tone, 0.18)}),
        Line(f"{title}, mean of {len(curves)}", mean.whole, tone, shared | _style(swatch, 2.2)),
        Line(f"{title}, mean of fewer than {len(curves)}", mean.partial, tone, shared | faint),
    ]
    return [line for line in lines if len(line.series)]


def title_of(record: Record) -> str:
    if record.name is None and record.study and record.trial is not None:
        return f"{record.study} #{record.trial}"
    return record.name or record.id


def titles_of(records: Sequence[Record]) -> list[str]:
    """Each record's title, with the start of its id added where titles collide."""
    titles = [title_of(record) for record in records]
    distinct = []
    for title, record in zip(titles, records, strict=True):
        if titles.count(title) > 1:
            title += f" {record.id[:4]}"
        distinct.append(title)
    return distinct


def labels_of(records: Sequence[Record], of_settings: bool = False) -> list[str]:
    """What tells each run from the others: its name, and the few flags that differ most."""
    flags_of = setting_of if of_settings else given_first
    flags = [flags_of(record) for record in records]
    names = dict.fromkeys(name for each in flags for name in each)
    texts = {name: [_flag_text(each, name) for each in flags] for name in names}
    labels = [[record.name or ""] for record in records]

    def distinct(more: Sequence[str]) -> int:
        return len({(*label, text) for label, text in zip(labels, more, strict=True)})

    def add(more: Sequence[str]) -> None:
        for label, text in zip(labels, more, strict=True):
            label.append(text)

    differing = {name: each for name, each in texts.items() if len(set(each)) > 1}
    for _ in range(min(MOST_NAMED, len(differing))):
        most_telling = max(differing, key=lambda name: distinct(differing[name]))
        add(differing.pop(most_telling))
    # While some labels are alike, add whatever else tells more of them apart.
    for describe in (_script, _arguments, _code, _trial, _short_id):
        count = len({tuple(label) for label in labels})
        if count == len(labels):
            break
        more = [describe(record) for record in records]
        if distinct(more) > count:
            add(more)
    joined = (" ".join(dict.fromkeys(filter(None, label))) for label in labels)
    return [label or title_of(record) for label, record in zip(joined, records, strict=True)]


def _flag_text(flags: Mapping[str, Any], name: str) -> str:
    if name not in flags:
        return ""
    return f"{name}={format_short(flags[name])[:24]}"


def _script(record: Record) -> str:
    return record.script or ""


def _arguments(record: Record) -> str:
    return " ".join(arguments_of(record))[:40]


def _code(record: Record) -> str:
    return f"code {code_of(record)}"


def _trial(record: Record) -> str:
    if record.trial is None:
        return ""
    return f"#{record.trial}"


def _short_id(record: Record) -> str:
    return record.id[:4]


def curve_names(runs: Iterable[RunData]) -> list[str]:
    return list({name: None for run in runs for name in run.metrics if is_curve(name, run)})
