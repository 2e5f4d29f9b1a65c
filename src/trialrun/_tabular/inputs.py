"""Encoding input columns as batches for the network."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialrun._errors import UsageError
from trialrun._tabular.images import channel_place, read_image
from trialrun._tabular.table import Table, as_number

Reader = Callable[[Any], Any]  # from the rows' positions to a batch

_LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "channels last": lambda batch: batch,
    "channels first": lambda batch: np.moveaxis(batch, -1, 1),
    "no channels": lambda batch: batch[..., 0],
    "flat": lambda batch: batch.reshape(len(batch), -1),
}


@dataclass
class Inputs:
    columns: list[Any]
    images: bool
    channels: str | None = None  # "first" or "last" in the cells, if the user said
    rescale: bool = True
    shape: list[int] | None = None  # of an image, channels last
    layout: str = "flat"  # of a batch

    @classmethod
    def of(cls, table: Table, columns: list[Any], channels: str | None, rescale: bool) -> Inputs:
        if channels not in (None, "first", "last"):
            raise UsageError(f"channels is 'first' or 'last', got {channels!r}.")
        images = len(columns) == 1 and math.isnan(as_number(table.cells(columns[0]).iloc[0]))
        return cls(columns, images, channels, bool(rescale))

    def layouts(self, preferred: str) -> list[str]:
        """The batch layouts to try on a network, likeliest first."""
        if self.shape is None or len(self.shape) == 1:
            return ["flat"]
        if len(self.shape) > 3 or not (self.channels or channel_place(tuple(self.shape))):
            return ["channels last", "flat"]  # the channel axis is unknown, so keep the order
        layouts = [preferred]
        if self.shape[-1] == 1:
            layouts.append("no channels")
        layouts += ["channels last", "channels first", "flat"]
        return list(dict.fromkeys(layouts))

    def blank(self) -> Any:
        """A batch of zeros, to build a network with."""
        zeros = np.zeros((2, *(self.shape or [len(self.columns)])), "float32")
        return np.ascontiguousarray(_LAYOUTS[self.layout](zeros))

    def reader(self, table: Table) -> Reader:
        """A reader of input batches. It checks every row first, and rereads images per batch."""
        if not self.images:
            return table.numbers(self.columns).__getitem__  # type: ignore[no-any-return]
        cells = table.cells(self.columns[0]).tolist()

        def image(row: int) -> Any:
            try:
                return read_image(cells[row], table.folder, self.channels, self.rescale)
            except ValueError as error:
                raise table.fault(row, self.columns[0], str(error), "Fix or drop it.") from None

        def read(rows: Any) -> Any:
            batch = np.empty((len(rows), *shape), "float32")
            for at, row in enumerate(rows):
                batch[at] = image(row)  # a grey one among colours is repeated over the channels
            return np.ascontiguousarray(_LAYOUTS[self.layout](batch))

        shape = self.shape = self._common_shape(table, image)
        return read

    def _common_shape(self, table: Table, image: Callable[[int], Any]) -> list[int]:
        common = self.shape or list(image(0).shape)
        for row in range(len(table)):
            shape = list(image(row).shape)
            mixed = len(shape) == 3 and shape[:2] == common[:2] and {shape[2], common[-1]} == {1, 3}
            if mixed and self.shape is None:
                common[2] = 3
            elif shape != common and not (mixed and shape[2] == 1):
                if self.shape:
                    other = "the network learnt from"
                else:
                    other = f"{table.place(0)} has"
                problem = f"has an image of {shape_text(shape)}, but {other} {shape_text(common)}"
                raise table.fault(row, self.columns[0], problem, "Bring them to one size.")
        return common


def shape_text(shape: Any) -> str:
    return "x".join(map(str, shape))
