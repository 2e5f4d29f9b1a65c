"""Early stopping."""

import io
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trialrun._errors import UsageError, suggest
from trialrun._loop.hook import CONCLUDES, Hook
from trialrun._loop.loop import Loop
from trialrun._loop.models import load_all, named, save_all
from trialrun._search.objective import Objective
from trialrun._values.formatting import format_short, plural
from trialrun._values.validation import check_number, read_count


class EarlyStopping(Hook):
    """Stops when `metric` has not improved by more than `min_gain` for `patience`.

    `patience` counts epochs, or the metric's reports where there are no epochs; `patience_steps`
    counts steps instead. `restore` is a model, or `True` for the loop's: at the end it gets its
    best weights back, and the run is scored by them.

    `direction` is "minimize" or "maximize", for a metric whose name does not tell.
    """

    _rank = CONCLUDES  # after Checkpoint, which must save the last weights with their optimiser

    def __init__(
        self,
        metric: str = "val_loss",
        patience: int | None = None,
        *,
        patience_steps: int | None = None,
        min_gain: float = 0.0,
        direction: str | None = None,
        restore: Any = False,
    ) -> None:
        if patience is not None and patience_steps is not None:
            raise UsageError("give patience or patience_steps, not both.")
        check_number("min_gain", min_gain, 0, example=0.001)
        self._goal = Objective.of_metric(metric, direction)
        self._min_gain = min_gain
        self._by_steps = patience_steps is not None
        self._patience: int = (
            read_count("patience_steps", patience_steps) or read_count("patience", patience) or 3
        )
        if not isinstance(restore, bool):
            restore = named(restore)
        self._restore: bool | dict[str, Any] = restore
        #: The best value so far, and where it was reported.
        self.best: float | None = None
        self.best_step: int | None = None
        self.best_epoch: int | None = None

    def on_loop_begin(self, loop: Loop) -> None:
        if self._restore is True and loop.model is None:
            raise UsageError("restore=True needs a model. Give restore=model, or Loop(model=...).")
        self._loop = loop
        self.best = self.best_step = self.best_epoch = None
        self._reports = self._best_at = self._last_at = 0  # the last two are in patience's unit
        self._bar: float | None = None  # the last value that counted as a gain
        self._place: list[int | None] = []  # of the latest report
        self._here: dict[str, float] = {}  # all that was reported there
        self._values: dict[str, float] = {}  # the same, for the best
        self._weights = b""

    def on_report(self, loop: Loop, values: Mapping[str, float]) -> None:
        place = [loop.step, loop.epoch]
        if place != self._place:
            self._place, self._here = place, {}
            if place == [self.best_step, self.best_epoch]:  # as after a resume
                self._here = self._values
        self._here.update(values)
        value = values.get(self._goal.name)
        if value is None or loop.cut_short:
            return
        self._reports += 1
        if self._by_steps:
            self._last_at = loop.step
        else:
            self._last_at = loop.epoch or self._reports
        loss = self._goal.loss
        if loss(value) < loss(self._bar) - self._min_gain:
            self._bar, self._best_at = value, self._last_at
        if loss(value) < loss(self.best):
            self.best, self.best_step, self.best_epoch = value, loop.step, loop.epoch
            self._values = self._here
            if self._restore:
                self._weights = _pack(self._things(loop))
        if self._by_steps or loop.epoch is None:
            self._judge(loop)

    def on_epoch_end(self, loop: Loop) -> None:
        self._judge(loop)
        if (loop.epoch or 0) > 2 * self._patience and not self._by_steps:
            self._mention_silence(loop)

    def on_loop_end(self, loop: Loop) -> None:
        if not loop.cut_short:
            self._mention_silence(loop)
        if self._weights:
            _unpack(self._things(loop), self._weights)
            loop.keep(self._values, "the EarlyStopping hook", self._goal.name)

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in _STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _STATE:
            setattr(self, name, state[name.lstrip("_")])
        if not self._restore:
            self._weights = b""
        if self._by_steps or not (self._loop.epoch and self._loop.batch):
            self._judge(self._loop)

    def _judge(self, loop: Loop) -> None:
        waited = self._last_at - self._best_at
        if waited < self._patience:
            return
        if self._by_steps:
            unit = "step"
        elif loop.epoch:
            unit = "epoch"
        else:
            unit = "report"
        reason = f"{self._goal.name} has not gained"
        if self.best is not None:
            reason += f" on {format_short(self.best)}"
        loop.stop(f"{reason} in {plural(waited, unit)}")

    def _mention_silence(self, loop: Loop) -> None:
        if not self._reports:
            metric = self._goal.name
            hint = suggest(metric, loop.reported, "metrics")
            loop.warn(metric, f"early stopping waits for {metric!r}, and none has come. {hint}")

    def _things(self, loop: Loop) -> dict[str, Any]:
        model = loop.model  # always read: on JAX, this syncs Keras's weights
        if isinstance(self._restore, dict):
            return self._restore
        return named(model)


_STATE = (
    *("best", "best_step", "best_epoch"),
    *("_bar", "_reports", "_best_at", "_last_at", "_values", "_weights"),
)


def _pack(things: dict[str, Any]) -> bytes:
    """The objects' weights as a zip in host memory, so that they take no device memory."""
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(packed, "w") as archive:
        save_all(things, Path(folder))
        for path in Path(folder).iterdir():
            archive.write(path, path.name)
    return packed.getvalue()


def _unpack(things: dict[str, Any], packed: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(folder)
        load_all(things, Path(folder))


class Goal(Objective):
    """The objective of a hook in a pickle from the first release. See `_old_pickles`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, direction="minimize" if state["_sign"] > 0 else "maximize")
