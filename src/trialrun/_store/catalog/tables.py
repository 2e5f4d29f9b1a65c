"""Records as tables: a DataFrame or CSV."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TextIO, overload

from trialrun._errors import needed
from trialrun._store.catalog.judged import result_scope
from trialrun._store.catalog.query import Names, value_getter
from trialrun._store.record import Record, renderer, stored
from trialrun._values.conversion import format_value

if TYPE_CHECKING:
    import pandas
    from plotly.graph_objects import Figure

_FIELDS = ("id", "name", "status", "script", "start", "duration", "study", "trial", "score", "tags")


class Records(Sequence[Record]):
    """A sequence of records."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._records = list(records)

    def __len__(self) -> int:
        return len(self._records)

    @overload
    def __getitem__(self, at: int) -> Record: ...
    @overload
    def __getitem__(self, at: slice) -> Records: ...
    def __getitem__(self, at: int | slice) -> Record | Records:
        if isinstance(at, slice):
            return Records(self._records[at])
        return self._records[at]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._records == list(other)

    def __repr__(self) -> str:
        lines = [repr(record) for record in self[:10]]
        if len(self) > 10:
            lines.append(f"... {len(self) - 10} more")
        return "Records([" + ",\n         ".join(lines) + "])"

    def _repr_html_(self) -> str:
        return renderer().records_html(self)

    def plot(
        self, *metrics: str, x: str | None = None, smoothing: float = 0, log: bool = False
    ) -> Figure:
        """The runs' curves of the `metrics` named, or of all, overlaid as a Plotly figure.

        `x` is `step`, `epoch` or `time`. `smoothing` is a weight from 0 to below 1. With `log`, the
        values are drawn on a log scale.
        """
        return renderer().plot_records(self, metrics, x, smoothing, log)

    def to_pandas(self) -> pandas.DataFrame:
        """A row for each run, and a column for each field, flag, metric and property."""
        module = needed("pandas", "pandas")
        header, *rows = table(self)
        frame: pandas.DataFrame = module.DataFrame(rows, columns=header)
        frame["start"] = module.to_datetime(frame["start"], utc=True)
        return frame


def table(records: Sequence[Record]) -> list[list[Any]]:
    """A header and the rows. A name that two scopes share is written as in a query."""
    names = Names(records)
    names.scopes["run"] = dict.fromkeys((*_FIELDS, "note"))
    columns = [(scope, name) for scope, each in names.scopes.items() for name in each]
    scored = dict.fromkeys(name for record in records for name in stored(record).get("scores", ()))
    scored |= {n: None for n in names.scopes["metrics"] if result_scope(records, n) == "scores"}
    columns += [("scores", name) for name in scored]
    getters = [value_getter(*column) for column in columns]
    header: list[Any] = [names.label(*column) for column in columns]
    return [header, *([get(record) for get in getters] for record in records)]


def write_csv(rows: Iterable[Iterable[Any]], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows([_cell(value) for value in row] for row in rows)


def _cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if value is None:
        return ""
    text = format_value(value).replace("\r", "\n")
    if isinstance(value, str) and (text[:1] in ("\t", "\n") or text.lstrip()[:1] in tuple("=+-@")):
        return f"'{text}"
    return text


def as_given(cell: str) -> str:
    """A cell without the apostrophe that `write_csv` added."""
    if cell.startswith("'") and _cell(cell[1:]) == cell:
        return cell[1:]
    return cell
