"""The columns of a table of runs. Each one's key is a name or an expression, as in a query."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from trialrun._store.catalog.judged import result_scope
from trialrun._store.catalog.query import Names, value_getter
from trialrun._store.record import Record, given_first
from trialrun._values.conversion import identity, is_number
from trialrun._values.expression import Name
from trialrun._values.formatting import format_duration
from trialrun._web.data.metric_names import by_interest
from trialrun._web.pages.templating import moment, value

MOST_FLAGS = 12
MOST_METRICS = 4
FIELDS = ("study", "trial", "score", "script", "note", "host", "start", "end", "duration")


class Column(NamedTuple):
    key: str
    label: str
    scope: str
    get: Callable[[Record], Any]

    def cell(self, record: Record) -> str:
        it = self.get(record)
        if self.key in ("run.start", "run.end"):
            return moment(it)
        if self.key == "run.duration" and it is not None:
            return format_duration(it)
        return value(it)

    def is_numeric(self, records: Iterable[Record]) -> bool:
        return all(it is None or is_number(it) for it in map(self.get, records))


def column(key: str, names: Names) -> Column:
    scope, _, name = key.partition(".")
    if name not in names.scopes.get(scope, ()):
        meanings = names.meanings(Name(key))
        if len(meanings) != 1:
            return Column(key, key, "expression", names.expression(key, "column"))
        [(scope, name)] = meanings
    get: Callable[[Record], Any]
    if scope == "run":
        get = attrgetter(name)
    else:
        get = value_getter(scope, name)
    return Column(f"{scope}.{name}", names.label(scope, name), scope, get)


def default_columns(records: Sequence[Record], names: Names) -> list[Column]:
    """The commonest metrics, the flags that tell `records` apart, and the times."""
    present = Names(records).scopes

    def differing(keys: Iterable[str]) -> Iterable[str]:
        for key in keys:
            get = column(key, names).get
            seen = {identity(get(record)) for record in records}
            if len(seen) > 1 or (len(records) == 1 and key.startswith("flags.")):
                yield key

    def filled(*fields: str) -> list[str]:
        return [f"run.{name}" for name in fields if any(getattr(r, name) for r in records)]

    counts = Counter(name for record in records for name in record.metrics)
    metrics = sorted(by_interest(counts), key=lambda name: -counts[name])[:MOST_METRICS]
    scored = any(record.score not in (None, *record.metrics.values()) for record in records)
    leading_flags = given_first(records[0]) if records else {}
    flags = dict.fromkeys([*leading_flags, *present["flags"]])
    keys = []
    if scored:  # else it only repeats a metric
        keys.append("run.score")
    keys += [
        *(f"{result_scope(records, name)}.{name}" for name in metrics),
        *islice(differing(f"flags.{name}" for name in flags), MOST_FLAGS),
        *islice(differing(f"properties.{name}" for name in present["properties"]), 3),
        *differing(["run.script"]),
        *filled("note", "start", "duration"),
    ]
    return [column(key, names) for key in keys]


def choices(names: Names, chosen: Sequence[Column], most: int = 300) -> dict[str, dict[str, str]]:
    """What the column chooser offers: labels by key, under headings."""
    scopes = {**names.scopes, "run": FIELDS, "scores": (), "expression": ()}
    offered = {
        scope: {f"{scope}.{name}": name for name in islice(scopes[scope], most)}
        for scope in ("run", "scores", "metrics", "flags", "properties", "expression")
    }
    for each in chosen:
        offered[each.scope].setdefault(each.key, each.label)
    return {scope: labels for scope, labels in offered.items() if labels}
