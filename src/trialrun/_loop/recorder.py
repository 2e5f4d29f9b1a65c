"""Writing a loop's results and progress to the active run, if there is one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trialrun._loop.models import describe
from trialrun._run.active import current


class Recorder:
    """A second training in one run carries the first one's curves on. A fold starts its own."""

    def __init__(self, fold: int | str | None, by_framework: bool) -> None:
        self.run = current()
        self._fold = fold
        # Of a framework's training, automatic capture records all but what hooks log.
        self._by_framework = by_framework
        before = self.run._notes if self.run is not None and fold is None else {}
        self._steps_before: int = before.get("step", 0)
        self._epochs_before: int = before.get("epoch", 0)

    def log(
        self, values: Mapping[str, float], step: int, epoch: float | None, judged: bool
    ) -> None:
        """What is not `judged` is kept from the search, whose prune would hide an error."""
        if self.run is not None:
            epoch = None if epoch is None else self._epochs_before + epoch
            log = self.run.log if judged else self.run._log.metrics
            log(values, self._steps_before + step, epoch=epoch, fold=self._fold)

    def progress(self, unit: str, done: int, planned: int | None) -> None:
        """`unit` is "epochs" or "steps"."""
        if self.run is not None and not self._by_framework:
            before = self._epochs_before if unit == "epochs" else self._steps_before
            planned = planned and before + planned
            self.run._log.set(model={f"{unit}_done": before + done, f"{unit}_planned": planned})

    def describe(self, model: Any) -> None:
        if self.run is not None and not self._by_framework and model is not None:
            with self.run._log.warn.guard("the model's details"):
                self.run._log.set(model=describe(model))

    def keep(self, values: Mapping[str, float] | None) -> None:
        """The model is as it was when it reported `values`, so those are the run's score."""
        if self.run is not None and self._fold is None:
            self.run._log.set(kept=values)

    def close(self, step: int, epoch: int) -> None:
        if self.run is not None and not self._by_framework and self._fold is None:
            self.run._notes.update(
                step=self._steps_before + step, epoch=self._epochs_before + epoch
            )
