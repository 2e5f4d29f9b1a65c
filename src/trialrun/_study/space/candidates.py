"""Points that the user lists: a table of candidates, or those to try first."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._errors import UsageError
from trialrun._flags.flag import FlagValue, canonical
from trialrun._values.conversion import format_value, infer, to_jsonable

MAX_ROWS = 100_000


class Candidate(NamedTuple):
    values: dict[str, FlagValue]  # an empty cell is absent, and so takes the flag's default
    key: str  # identifies the row across commands, whatever its position


def read_candidates(table: Any, what: str) -> list[Candidate]:
    """Read candidates from a CSV file, a DataFrame, or dicts."""
    rows: list[Candidate] = []
    seen: Counter[str] = Counter()
    for values in _read(table, what):
        if len(rows) == MAX_ROWS:
            raise UsageError(f"{what} has at most {MAX_ROWS:,} rows. Give fewer.")
        values = {canonical(name): each for name, each in values.items()}
        text = repr(sorted((name.lower(), _meaning(each)) for name, each in values.items()))
        seen[text] += 1
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        rows.append(Candidate(values, f"{digest}-{seen[text]}"))
    if not rows and what == "candidates":
        raise UsageError("candidates has no rows. Give at least one.")
    return rows


def _meaning(given: FlagValue) -> str:
    """The same text for a cell, whether it comes from a file or from Python."""
    value = given.value
    if not given.typed:
        value = infer(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return format_value(value)


def _read(table: Any, what: str) -> Iterable[dict[str, FlagValue]]:
    if isinstance(table, str | os.PathLike):
        return _from_file(Path(table), what)
    if hasattr(table, "columns") and hasattr(table, "to_dict"):
        table = _from_frame(table)
    if isinstance(table, Iterable) and not isinstance(table, Mapping):
        rows = list(table)
    else:
        rows = [table]
    for row in rows:
        if not isinstance(row, Mapping):
            raise UsageError(
                f"{what} is a CSV file, a DataFrame or a list of dicts; got {row!r:.60}."
            )
    return (_cells(row, f"{what} row {at}") for at, row in enumerate(rows, 1))


def _cells(row: Mapping[Any, Any], source: str) -> dict[str, FlagValue]:
    cells = {}
    for name, value in row.items():
        if not isinstance(value, FlagValue):
            value = FlagValue(to_jsonable(value), source)
        cells[str(name)] = value
    return cells


def _from_frame(table: Any) -> list[dict[Any, Any]]:
    frame = table.astype(object)  # or a row of ints and floats would be all floats
    rows = zip(frame.to_dict("records"), frame.isna().to_dict("records"), strict=True)
    return [
        {name: value for name, value in row.items() if not is_missing[name]}
        for row, is_missing in rows
    ]


def _from_file(path: Path, what: str) -> Iterable[dict[str, FlagValue]]:
    from trialrun._flags.files.csv_file import read_table

    header, lines = read_table(path, f"{what} table", megabytes=16)
    return (
        {
            name: FlagValue(cell, f"{path.name} line {number}", typed=False)
            for name, cell in zip(header, cells, strict=True)
            if name and cell  # the unnamed first column is the index that pandas and R write
        }
        for number, cells in lines
    )
