"""Fitting a network to a table. All the checks run before the first step."""

from typing import Any, NamedTuple

import numpy as np

from trialrun._errors import UsageError
from trialrun._tabular.inputs import Inputs, Reader, shape_text
from trialrun._tabular.network import Network, loss_name
from trialrun._tabular.table import Table
from trialrun._tabular.targets import Targets

_PROBE_ROWS = 7  # unlikely to equal a channel or class count, which would hide a wrong axis


class Part(NamedTuple):
    """Some rows of a table, checked, to train or to validate on."""

    x: Reader
    y: Reader
    rows: Any


class TrainingTask:
    def __init__(
        self, network: Network, table: Table, inputs: Inputs, targets: list[Any], loss: Any
    ) -> None:
        self.network, self.inputs = network, inputs
        x = inputs.reader(table)
        probe, outputs = self._find_layout(x, np.arange(_PROBE_ROWS) % len(table))
        self.targets = Targets.of(table, targets, outputs.shape[1], loss_name(loss))
        self.loss_name = self._choose_loss(loss_name(loss))
        if callable(loss):
            self.loss = loss
        else:
            self.loss = self.loss_name
        if self.loss_name.endswith("cross_entropy"):
            sums_to_one = outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
            if not ((sums_to_one and outputs.shape[1] > 1) or network.ends_in_sigmoid(probe)):
                self.targets.squash = "sigmoid" if "binary" in self.loss_name else "softmax"
        self.whole = Part(x, self.targets.reader(table), np.arange(len(table)))

    def split(self, validation: Any, seed: int) -> tuple[Part, Part | None]:
        """The rows to train on, and those to validate on."""
        whole = self.whole
        if validation is None or (isinstance(validation, int | float) and validation == 0):
            return whole, None
        if not isinstance(validation, int | float):
            table = Table(validation, "the validation table")
            x, y = self.inputs.reader(table), self.targets.reader(table)
            return whole, Part(x, y, np.arange(len(table)))
        count = 0
        if 0 < validation < 1:
            count = max(round(validation * len(whole.rows)), 1)
        if not 0 < count < len(whole.rows):
            raise UsageError(
                "validation is a table, or a share between 0 and 1 that leaves some rows to train "
                f"on; got {validation!r} for {len(whole.rows)} rows."
            )
        order = np.random.default_rng(seed).permutation(whole.rows)
        held, rest = np.sort(order[:count]), np.sort(order[count:])
        return Part(whole.x, whole.y, rest), Part(whole.x, whole.y, held)

    def step(self, part: Part, rows: Any, train: bool) -> dict[str, Any]:
        return self.network.step(part.x(rows), part.y(rows), train)

    def _find_layout(self, read: Reader, rows: Any) -> tuple[Any, Any]:
        """The first arrangement of a batch that the network takes, and its outputs for one."""
        problems = []
        for layout in self.inputs.layouts(self.network.layout):
            self.inputs.layout = layout
            batch = read(rows)
            try:
                outputs = self.network.forward(batch)
                if outputs.ndim in (1, 2) and len(outputs) == len(rows):
                    return batch, outputs.reshape(len(rows), -1)
                cause = f"it gave {shape_text(outputs.shape)}, not a row of outputs for each row"
            except Exception as error:
                cause = f"{type(error).__name__}: {' '.join(str(error).split()):.400}"
            problems.append(f"Given a batch of {shape_text(batch.shape)}, {cause}")
        columns = self.inputs.columns
        if len(columns) > 1:
            what = f"the {len(columns)} input columns"
        else:
            what = f"column {columns[0]!r}"
        raise UsageError(f"the network does not fit {what}. {problems[0]}")

    def _choose_loss(self, name: str | None) -> str:
        targets = self.targets
        if not name:
            name = "cross_entropy" if targets.classes else "mse"
        if name == "cross_entropy" and targets.width == 1:
            if not targets.classes:
                raise UsageError(
                    f"cross-entropy is for classes, but the network gives 1 output and column "
                    f"{targets.columns[0]!r} is numeric. Give it an output for each class, or "
                    "give loss='mse'."
                )
            return "binary_cross_entropy"
        return name
