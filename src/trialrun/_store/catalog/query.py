"""Filtering and sorting records: what the names in a query mean."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from trialrun._errors import UsageError, suggest
from trialrun._status import Status
from trialrun._store.catalog.judged import score_of
from trialrun._store.read.summary import Summary
from trialrun._store.record import Record, field, stored
from trialrun._values.conversion import is_number
from trialrun._values.expression import STATISTICS, Compiled, Name, compile_expression

Row = TypeVar("Row", bound=Sequence[Any])

RUN_FIELDS = (
    *("id", "name", "status", "script", "start", "end", "duration", "study", "trial", "score"),
    *("tags", "note", "error", "reason", "exit_code", "attempt", "host", "unmet"),
)


class Names:
    """The names that some records have, by scope."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.scopes: dict[str, dict[str, Any]] = {
            "run": dict.fromkeys(RUN_FIELDS),
            "flags": {},
            "metrics": {},
            "properties": {},
        }
        self.used: set[tuple[str, str]] = set()  # the scope and name of each getter that it gave
        self.is_empty = True
        for record in records:
            self.is_empty = False
            self.scopes["flags"].update(record.flags)
            self.scopes["metrics"].update(stored(record).get("statistics", ()))
            self.scopes["properties"].update(record.properties)

    @classmethod
    def of_summaries(cls, summaries: Iterable[Summary]) -> Names:
        return cls(Record("", {"id": "", "status": ""} | summary) for summary in summaries)

    def meanings(self, name: Name) -> list[tuple[str, str]]:
        scope, text = name.scope, name.text
        if not name.quoted:
            head, _, rest = text.partition(".")
            if rest in self.scopes.get(head, ()):
                scope, text = head, rest
        if name.statistic:
            scope = scope or "metrics"
        found = [
            (each, text)
            for each, names in self.scopes.items()
            if text in names and scope in ("", each) and (each == "metrics" or not name.statistic)
        ]
        # Objectives' scores have their metrics' names, so their scope is never implied.
        scoped = f"{scope}.{text}" if scope else text
        head, _, rest = scoped.partition(".")
        is_score = head == "scores" and rest in self.scopes["metrics"] and not name.statistic
        if is_score and not found:
            return [(head, rest)]
        return found

    def label(self, scope: str, name: str) -> str:
        """`name`, with its scope only if another has it too."""
        shared = sum(name in names for names in self.scopes.values()) > 1
        if scope == "scores" or (shared and scope != "run"):
            return f"{scope}.{name}"
        return name

    def getter(self, name: Name) -> Compiled:
        meanings = self.meanings(name)
        if len(meanings) > 1:
            options = " or ".join(f"{scope}.{text}" for scope, text in meanings)
            raise UsageError(f"the name {name.text!r} is ambiguous. Write {options}.")
        if meanings:
            self.used.add(meanings[0])
            return value_getter(*meanings[0], name.statistic or "last")
        if self.is_empty:
            return lambda record: None
        if name.statistic:
            known = suggest(name.text, self.scopes["metrics"], "metrics")
            raise UsageError(f"{name.statistic}() takes a metric, got {name.text!r}. {known}")
        names = {each for names in self.scopes.values() for each in names}
        known = suggest(name.text, names, "names")
        longer = sorted(each for each in names if re.match(rf"{re.escape(name.text)}\W", each))
        if longer:
            known = f"Did you mean {' or '.join(f'`{each}`' for each in longer[:4])}?"
        elif name.text in tuple(Status):
            known = f'Did you mean "{name.text}"?'
        raise UsageError(
            f"no run has a flag, metric or field {name.text!r}. {known} "
            'Text needs quotes ("adam"), and an unusual name backticks (`val/loss`).'
        )

    def expression(self, text: str, what: str) -> Compiled:
        """A sort key or column: a name exactly as it is, or else an expression."""
        if self.meanings(Name(text)):
            return self.getter(Name(text))
        return compile_expression(text, self.getter, what)


def value_getter(scope: str, name: str, statistic: str = "last") -> Compiled:
    if scope == "run":
        return lambda record: field(record, name)
    if scope == "scores":
        return lambda record: score_of(record, name)
    if scope != "metrics":
        return lambda record: getattr(record, scope).get(name)
    place = STATISTICS.index(statistic)

    def metric(record: Record) -> Any:
        statistics = stored(record).get("statistics", {}).get(name)
        return statistics and statistics[place]

    return metric


class Query:
    """A filter and sort keys, compiled. `parts` are those of a summary that they read."""

    def __init__(self, names: Names, where: str | None, sort: str | Sequence[str] | None) -> None:
        self.matches: Compiled = lambda record: True
        if where is not None:
            self.matches = compile_expression(where, names.getter, "query")
        if isinstance(sort, str):
            sort = [sort]
        keys = sort or ()
        self._descends = [key.startswith("-") for key in keys]
        self._keys = [names.expression(key.removeprefix("-"), "sort key") for key in keys]
        self.parts = [part for scope, name in set(names.used) for part in _parts(scope, name)]

    def values(self, record: Record) -> list[Any]:
        return [key(record) for key in self._keys]

    def sorted(self, rows: list[Row]) -> list[Row]:
        """Each row is an item, then its `values`. No value, or NaN, is last in either order."""
        for at, descends in reversed(list(enumerate(self._descends, 1))):
            absent = [row for row in rows if _is_absent(row[at])]
            rows = [row for row in rows if not _is_absent(row[at])]
            rows.sort(key=lambda row: sort_key(row[at]), reverse=descends)
            rows += absent
        return rows


def select(
    records: Sequence[Record], names: Names, where: str | None, sort: str | Sequence[str] | None
) -> list[Record]:
    query = Query(names, where, sort)
    rows = [(record, *query.values(record)) for record in records if query.matches(record)]
    return [row[0] for row in query.sorted(rows)]


def sort_key(value: Any) -> tuple[int, Any]:
    """Numbers by size, then lists item by item, then anything else as text."""
    if is_number(value) and value == value:
        return 0, value
    if isinstance(value, list):
        return 1, [sort_key(item) for item in value]
    return 2, str(value)


def _is_absent(value: Any) -> bool:
    return value is None or value != value


def _parts(scope: str, name: str) -> list[tuple[str, ...]]:
    if scope == "scores":  # a study with one objective stores only `score`
        fields = ("scores", "score", "study", "study_id", "judged", "fold_means")
        return [*((each,) for each in fields), ("statistics", name)]
    if scope == "metrics":
        return [("statistics", name)]
    if scope != "run":
        return [(scope, name)]
    if name == "duration":
        return [("start",), ("end",), ("pauses",)]
    return [(name,)]
