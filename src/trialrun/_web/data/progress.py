"""A run's progress, where its total is known."""

from typing import Any, NamedTuple

from trialrun._status import Status
from trialrun._values.conversion import is_number
from trialrun._web.data.tail import RunData

_TOTALS = {
    "epoch": ("epochs", "n_epochs", "num_epochs", "max_epochs", "num_train_epochs"),
    "step": ("steps", "n_steps", "num_steps", "max_steps", "train_steps", "max_iters"),
}


class RunProgress(NamedTuple):
    unit: str  # "epoch" or "step"
    done: float
    total: float
    ends: dict[str, float]  # where each axis will end

    def __str__(self) -> str:
        return f"{self.done:,.0f}/{self.total:,.0f} {self.unit}s"


def progress_of(reading: RunData) -> RunProgress | None:
    """Progress as the framework reported it, else from a flag like `epochs` if the curves agree."""
    record = reading.record
    curves = [each for folds in reading.metrics.values() for each in folds.values()]
    steps = max((float(each.step[-1]) for each in curves), default=0.0)
    dated = [each for each in curves if each.has_epochs]
    epochs = max((float(each.epoch[-1]) for each in dated), default=0.0)
    for unit, names in _TOTALS.items():
        axis, reached = "step", steps  # also for epochs, since `step=epoch` is common
        if unit == "epoch" and dated:
            axis, reached = "epoch", epochs
        total: Any = record.model.get(f"{unit}s_planned")
        done: Any = record.model.get(f"{unit}s_done")
        if total is None and curves:
            total = next((record.flags[name] for name in names if name in record.flags), None)
            if not is_number(total) or reached > total:
                continue
            if record.status == Status.COMPLETED and reached < total:  # it may count from zero
                continue
        if is_number(total) and 0 < total < 1e15:
            ends = {axis: total}
            if axis == "epoch" and epochs >= 1:
                last = max(dated, key=lambda each: (each.epoch[-1] % 1 == 0, each.epoch[-1]))
                ends["step"] = round(float(last.step[-1]) / max(float(last.epoch[-1]), 1) * total)
            if not (is_number(done) and done >= 0):
                done = reached // 1
            return RunProgress(unit, done, total, ends)
    return None
