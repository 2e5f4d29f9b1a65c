"""A user's table, with messages that name the column and the row."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trialrun._errors import UsageError, needed, suggest
from trialrun._flags.files.csv_file import read_table
from trialrun._values.conversion import NUMBER

_CSV_MEGABYTES = 200
_WHOLE = re.compile(r"[-+]?\d{1,18}")
_NUMBER = re.compile(rf"(?![-+]?0\d){NUMBER}")  # 007 is a code, not a number
_TRUTHS = {"true": True, "false": False}


class Table:
    """A DataFrame, dict or file, as a table. Relative paths in its cells start at `folder`."""

    def __init__(self, table: Any, what: str = "the table") -> None:
        pandas = needed("pandas", "learn")
        self.name, self.folder = what, Path.cwd()
        self._lines: list[int] = []
        if isinstance(table, str | os.PathLike):
            path = Path(table).expanduser()
            self.name, self.folder = path.name, path.absolute().parent
            if path.suffix.lower() in (".parquet", ".pq"):
                table = _read_parquet(path)
            else:
                table = self._read_csv(path)
        if isinstance(table, Mapping):
            lengths = {len(cells) for cells in table.values()}
            if len(lengths) > 1:
                raise UsageError(
                    f"the columns of {what} have different lengths: {sorted(lengths)}."
                )
            table = pandas.DataFrame({name: list(cells) for name, cells in table.items()})
        if not isinstance(table, pandas.DataFrame):
            raise UsageError(f"{what} is a DataFrame, or a CSV or Parquet file; got {table!r:.60}.")
        if table.empty:
            raise UsageError(f"{self.name} has no rows.")
        self.frame = table

    def __len__(self) -> int:
        return len(self.frame)

    def names(self, given: Any, what: str) -> list[Any]:
        """One column's name or several, as a list, checked."""
        names = [given]
        if hasattr(given, "__iter__") and not isinstance(given, str):
            names = list(given)
        if not names or len(set(names)) < len(names):
            raise UsageError(f"{what} names one column or several, each once; got {names!r:.100}.")
        for name in names:
            self._column(name)
        return [name.item() if isinstance(name, np.generic) else name for name in names]

    def cells(self, name: Any) -> Any:
        """A column's cells. Raises if any is empty."""
        column = self._column(name)
        empty = column.isna().to_numpy()
        if column.dtype.kind not in "biuf":
            empty = empty | [isinstance(cell, str) and not cell.strip() for cell in column]
        if empty.any():
            problem = "is empty"
            if empty.sum() > 1:
                problem += f", and {empty.sum() - 1} more"
            raise self.fault(int(empty.argmax()), name, problem, "Fill or drop the row.")
        return column

    def numbers(self, names: Sequence[Any]) -> Any:
        """The named columns as a float32 matrix. Raises if a cell is not a finite number."""
        matrix = np.empty((len(self), len(names)), "float32")
        for at, name in enumerate(names):
            cells = self.cells(name)
            with np.errstate(over="ignore"):
                if cells.dtype.kind in "biuf":
                    matrix[:, at] = cells.to_numpy("float64")
                else:
                    matrix[:, at] = list(map(as_number, cells))
            finite = np.isfinite(matrix[:, at])
            if not finite.all():
                row = int(finite.argmin())
                problem = f"holds {cells.tolist()[row]!r:.60}, which is no finite number"
                raise self.fault(row, name, problem, "Correct it, or leave the column out.")
        return matrix

    def place(self, row: int) -> str:
        if self._lines:
            return f"line {self._lines[row]} of {self.name}"
        return f"row {self.frame.index[row]} of {self.name}"

    def fault(self, row: int, name: Any, problem: str, remedy: str) -> UsageError:
        return UsageError(f"in {self.place(row)}, column {name!r} {problem}. {remedy}")

    def _column(self, name: Any) -> Any:
        count = list(self.frame.columns).count(name)
        if count != 1:
            hint = suggest(str(name), map(str, self.frame.columns), "columns")
            problem = "several columns called" if count else "no column"
            raise UsageError(f"{self.name} has {problem} {name!r}. {hint}")
        return self.frame[name]

    def _read_csv(self, path: Path) -> dict[str, list[Any]]:
        header, rows = read_table(path, "table", _CSV_MEGABYTES)
        self._lines = [number for number, _ in rows]
        columns = zip(header, *(cells for _, cells in rows), strict=True)
        # The unnamed first column is the index that pandas and R write.
        return {name: _typed(cells) for name, *cells in columns if name}


def as_number(cell: Any) -> float:
    """The cell as a float, or NaN if it is not a number."""
    try:
        if np.ndim(cell) == 0:
            return float(cell)
        return np.nan
    except (TypeError, ValueError):
        return np.nan


def _typed(cells: list[str]) -> list[Any]:
    distinct = set(cells) - {""}
    if all(map(_NUMBER.fullmatch, distinct)):
        kind = int if all(map(_WHOLE.fullmatch, distinct)) else float
        return [kind(cell) if cell else None for cell in cells]
    if all(cell.lower() in _TRUTHS for cell in distinct):
        return [_TRUTHS.get(cell.lower()) for cell in cells]
    return cells


def _read_parquet(path: Path) -> Any:
    needed("pyarrow", "learn")
    try:
        return needed("pandas", "learn").read_parquet(path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or f"{error!s:.200}"
        raise UsageError(f"cannot read the table {path}: {cause}.") from None
