"""Encoding target columns for the network, and decoding its outputs into columns."""

from __future__ import annotations

import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialrun._errors import UsageError
from trialrun._tabular.inputs import Reader
from trialrun._tabular.table import Table
from trialrun._values.conversion import to_jsonable
from trialrun._values.formatting import plural


@dataclass
class Targets:
    columns: list[Any]
    kind: str  # "label", "one-hot" or "numbers"
    classes: list[Any]
    width: int  # of the network's output
    squash: str | None = None  # "softmax" or "sigmoid", where its outputs are logits

    @classmethod
    def of(cls, table: Table, columns: list[Any], width: int, loss: str | None) -> Targets:
        """Infer the kind of target. Whether integers are labels depends on `width` and `loss`."""
        if len(columns) > 1:
            values = table.numbers(columns)
            switches = bool(np.isin(values, (0, 1)).all())
            # A few rows that are not one-hot are data errors, unless the loss is multi-label.
            least = {None: 0, "cross_entropy": 0, "binary_cross_entropy": 1}.get(loss, 0.9)
            is_one_hot = switches and (values.sum(axis=1) == 1).mean() >= least
            _check_width(width, len(columns), f"there are {len(columns)} target columns")
            if is_one_hot:
                return cls(columns, "one-hot", columns, width)
            return cls(columns, "numbers", [], width)
        cells = table.cells(columns[0])
        declared = hasattr(cells.dtype, "categories")
        if any(np.ndim(cell) for cell in cells[:1]):
            raise table.fault(0, columns[0], "holds an array", "Give each target its own column.")
        if declared:
            found = cells.cat.categories
        else:
            found = cells.unique()
        classes = list(dict.fromkeys(map(_label, found)))
        numeric = sum(isinstance(each, int | float) or _is_numeral(each) for each in classes)
        if not declared and cells.dtype.kind != "b" and 2 * numeric > len(classes):
            fractional = any(float(each) % 1 for each in classes if not isinstance(each, str))
            amounts = len(classes) != 2 or loss in ("mse", "mae", "huber")
            if loss is None and set(classes) != {0, 1} and numeric == 2:
                amounts = True  # two numbers other than 0 and 1 are no labels
            if (fractional and len(classes) != width) or (width == 1 and amounts):
                table.numbers(columns)
                _check_width(width, 1, f"column {columns[0]!r} holds one number for each row")
                return cls(columns, "numbers", [], width)
        if not declared:
            classes.sort(key=lambda each: (isinstance(each, str), each))
        if (len(classes), width) != (2, 1):
            _check_width(width, len(classes), _census(table, columns[0], classes))
        return cls(columns, "label", classes, width)

    @property
    def threshold(self) -> float:
        """The value above which a single output means the second class."""
        return 0.0 if self.squash else 0.5

    def reader(self, table: Table) -> Reader:
        """A reader of target batches as wide as the network's output. It checks every row first."""
        if self.kind == "label":
            codes = self._codes(table)
            if self.width == 1:
                return lambda rows: codes[rows, None].astype("float32")
            return lambda rows: (codes[rows, None] == np.arange(self.width)).astype("float32")
        values = table.numbers(self.columns)
        if self.kind == "one-hot":
            wrong = ((values != 0).sum(axis=1) != 1) | (values.sum(axis=1) != 1)
            if wrong.any():
                row = int(wrong.argmax())
                raise UsageError(
                    f"one-hot columns hold a single 1 in each row, but {table.place(row)} has "
                    f"{', '.join(f'{each:g}' for each in values[row])}. Correct it; or, for "
                    "several labels to a row, give loss='binary_cross_entropy'."
                )
        return values.__getitem__  # type: ignore[no-any-return]

    def columns_for(self, outputs: Any, name: str) -> dict[str, Any]:
        """The predictions, by their columns' names."""
        from scipy import special

        if self.squash == "softmax":
            outputs = special.softmax(outputs, axis=1)
        elif self.squash == "sigmoid":
            outputs = special.expit(outputs)
        if self.kind == "numbers":
            if self.width == 1:
                names = [name]
            else:
                names = [f"{name}_{each}" for each in self.columns]
            return dict(zip(names, outputs.T, strict=True))
        if self.width == 1:
            outputs = np.hstack([1 - outputs, outputs])
        labels = [self.classes[at] for at in outputs.argmax(axis=1)]
        names = [f"{name}_{each}" for each in self.classes]
        return {name: labels} | dict(zip(names, outputs.T, strict=True))

    def _codes(self, table: Table) -> Any:
        known = {label: code for code, label in enumerate(self.classes)}
        labels = list(map(_label, table.cells(self.columns[0])))
        codes = np.array([known.get(label, -1) for label in labels])
        if codes.min() < 0:
            row = int(codes.argmin())
            problem = f"holds {labels[row]!r:.60}, a label that is not in the training data"
            raise table.fault(row, self.columns[0], problem, "Correct or drop it.")
        return codes


def _label(cell: Any) -> Any:
    """A cell as a label. Text is normalised, since an accented letter has two Unicode forms."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell)
    return to_jsonable(cell)


def _is_numeral(label: Any) -> bool:
    """Whether `label` is a number as text, as when one stray word makes a numeric column text."""
    return isinstance(label, str) and label.lstrip("+-").replace(".", "", 1).isdigit()


def _census(table: Table, column: Any, classes: list[Any]) -> str:
    """Describe the classes, with the rarest one's row, since an extra class is usually a typo."""
    labels = list(map(_label, table.cells(column)))
    listed = ", ".join(map(repr, classes[:10]))
    if len(classes) > 10:
        listed += ", ..."
    rarest = Counter(labels).most_common()[-1][0]
    first = table.place(labels.index(rarest))
    return f"column {column!r} has {len(classes)} classes ({listed}; the rarest is in {first})"


def _check_width(width: int, wanted: int, why: str) -> None:
    if width != wanted:
        raise UsageError(
            f"the network gives {plural(width, 'output')} for each row, but {why}. "
            f"Give its last layer {wanted}, or correct the table."
        )
