"""Which runs the workspace's address asks for: a query or plain words, tags, and brushes."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from trialrun._errors import UsageError
from trialrun._store.catalog.query import Names
from trialrun._store.record import Record
from trialrun._values.conversion import format_value, is_number
from trialrun._web.data.catalog_cache import CatalogSnapshot
from trialrun._web.pages.columns import column
from trialrun._web.pages.context import PageContext

# A query that has any of these is an expression, and is never searched for as plain words.
_SYNTAX = re.compile(r"""[<>=!()\[\]"'`]|\b(and|or)\b.|^not\b""")


def matching_runs(
    catalog: CatalogSnapshot, context: PageContext, problems: list[str]
) -> Sequence[Record]:
    """The runs that match. A mistake in the query or the sort key goes to `problems` instead."""
    study = context.get("study") or None
    archived = bool(context.get("archived"))
    matching = partial(
        catalog.matching, sort=(*context.all("sort"),), study=study, archived=archived
    )
    if study is not None:
        catalog.trials(study)  # raises for an unknown one
    query = context.get("q").strip()
    words = []
    try:
        try:
            records: Sequence[Record] = matching(query or None)
        except UsageError:
            if _SYNTAX.search(query):
                raise
            records = matching(None)
            words = query.casefold().split()
    except UsageError as error:
        problems.append(str(error))
        return []
    tags = set(context.all("tag"))
    if tags:
        records = [record for record in records if tags.issubset(map(str, record.tags))]
    if words:
        records = [record for record in records if _has_words(record, words)]
    return records


def filters_in(context: PageContext) -> list[str]:
    """The settings, other than the query, that leave runs out."""
    keys = dict.fromkeys(key for key, _ in context.query)
    return [key for key in keys if key == "tag" or key.startswith(("range.", "is."))]


def _has_words(record: Record, words: list[str]) -> bool:
    parts = record.id, record.name, record.note, record.study, *record.tags, *record.flags.values()
    text = "\n".join(format_value(part) for part in parts if part is not None).casefold()
    return all(word in text for word in words)


def brushed(records: Sequence[Record], names: Names, context: PageContext) -> Sequence[Record]:
    """Those that satisfy each `range.COLUMN=LOW,HIGH`, and one `is.COLUMN=VALUE` of each column."""
    rules: list[tuple[str, Callable[[Any], bool]]] = []
    for key, text in context.prefixed("range").items():
        with suppress(ValueError):
            low, high = map(float, text.split(","))
            rules.append((key, partial(_is_within, low, high)))
    for key in context.prefixed("is"):
        rules.append((key, partial(_is_among, set(context.all(f"is.{key}")))))
    for key, rule in rules:
        try:
            get = column(key, names).get
        except UsageError:  # the runs that had it are gone
            return []
        records = [record for record in records if rule(get(record))]
    return records


def _is_within(low: float, high: float, value: Any) -> bool:
    return is_number(value) and bool(low <= value <= high)


def _is_among(texts: set[str], value: Any) -> bool:
    return format_value(value) in texts
