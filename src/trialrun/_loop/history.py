"""The hook that keeps the history of the loss and other metrics."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from trialrun._errors import UsageError, needed, suggest
from trialrun._loop.hook import MEASURES, Hook

if TYPE_CHECKING:
    import pandas

    from trialrun._loop.loop import Loop

_COLUMNS = ("mode", "step", "epoch", "mean_loss", "total_loss")


class History(Hook):
    """Keeps a row at the first step, as often as `every` says, at the end, and for each evaluation.

    A row holds the means since the row before. `total_loss` is the loss summed over those samples.
    The means are reported too: where there are epochs, as `batch_loss` and so on.
    """

    _rank = MEASURES

    def __init__(self, every: int | str = 50) -> None:
        super().__init__(every)
        self.rows: list[dict[str, Any]] = []

    def on_loop_begin(self, loop: Loop) -> None:
        self.rows = []
        self._window = loop.window()

    def on_step_end(self, loop: Loop) -> None:
        if loop.step == 1 and not loop.cut_short:
            self.on_due(loop)

    def on_due(self, loop: Loop) -> None:
        sums, means = self._window.sums(), self._window.take()
        if not means:
            return
        self._add_row(loop, "train", sums, means)
        if loop.epoch is not None:
            means = {f"batch_{name}": mean for name, mean in means.items()}
        loop.report_means(means)

    def on_evaluation_end(self, loop: Loop) -> None:
        if not loop.cut_short and loop.evaluating and loop.means:
            self._add_row(loop, "eval", loop.sums, loop.means)

    def on_loop_end(self, loop: Loop) -> None:
        if not loop.cut_short or loop.epoch is None:
            self.on_due(loop)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "sums": self._window.sums()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self._window.settled = state["rows"], state["sums"]

    def to_pandas(self, mode: str | None = None) -> pandas.DataFrame:
        """Every row, or those of one `mode`: "train" or "eval". Further metrics get columns."""
        rows = [row for row in self.rows if mode in (None, row["mode"])]
        if rows:
            columns = None
        else:
            columns = _COLUMNS
        frame: pandas.DataFrame = needed("pandas", "pandas").DataFrame(rows, columns=columns)
        return frame

    def plot(self, metric: str = "loss", axes: Any = None) -> Any:
        """Draw a metric against the step, for training and evaluation. Returns Matplotlib axes.

        `metric` is its name. It is drawn on `axes`, if those are given.
        """
        pyplot = needed("matplotlib.pyplot", "plot")
        if metric == "loss":
            column = "mean_loss"
        else:
            column = metric
        if not any(column in row for row in self.rows):
            known = {name for row in self.rows for name in row}.difference(_COLUMNS[:3])
            raise UsageError(f"the history has no {metric!r}. {suggest(metric, known, 'metrics')}")
        axes = axes or pyplot.subplots(layout="constrained")[1]
        for mode, label, marker in (("train", "training", ""), ("eval", "evaluation", ".")):
            rows = [row for row in self.rows if row["mode"] == mode and column in row]
            if len(rows) == 1:  # a line alone would not show
                marker = "o"
            if rows:
                steps, values = [row["step"] for row in rows], [row[column] for row in rows]
                axes.plot(steps, values, label=label, marker=marker)
        axes.set(xlabel="step", ylabel=metric)
        axes.legend()
        return axes

    def _add_row(
        self, loop: Loop, mode: str, sums: dict[str, tuple[float, float]], means: dict[str, float]
    ) -> None:
        sums = {name.removeprefix("val_"): each for name, each in sums.items()}
        means = {name.removeprefix("val_"): mean for name, mean in means.items()}
        total, weight = sums.get("loss", (math.nan, 1))
        place = (mode, loop.step, loop.epoch, total / (weight or math.nan), total)
        row = dict(zip(_COLUMNS, place, strict=True))
        others = {name: mean for name, mean in means.items() if name not in (*row, "loss")}
        self.rows.append(row | others)
