"""What the Keras and Lightning adapters share: one `fit`, recorded into a run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from trialrun._errors import Pruned
from trialrun._run.run import Run
from trialrun._store.events import scalar

BATCH_POINTS = 10  # kept of each epoch's batch losses
UNKNOWN_LENGTH_STRIDE = 50


class Fitting:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.pruned: Pruned | None = None
        self.stride = UNKNOWN_LENGTH_STRIDE
        # A second `fit` in one run, to fine-tune say, carries the first one's curves on.
        self.epoch: int = run._notes.get("epoch", 0)
        self.step: int = run._notes.get("step", 0)

    def guard(self) -> AbstractContextManager[None]:
        return self.run._log.warn.guard("the model's details")

    def begin(self, done: int, planned: int | None, batches: int | None, **model: Any) -> None:
        """`done` of the `planned` epochs were trained before, if it resumes from a checkpoint."""
        if done > self.epoch:
            self.epoch, self.step = done, max(self.step, done * (batches or 0))
        if batches:
            self.stride = -(-batches // BATCH_POINTS)
        total = planned and self.epoch + planned - done
        self.describe(epochs_planned=total, epochs_done=self.epoch, **model)
        self.run._log.set(kept=None)

    def describe(self, **model: Any) -> None:
        self.run._log.set(model={name: each for name, each in model.items() if each is not None})

    def end_batch(self, loss: Any) -> None:
        self.step += 1
        if loss is not None and (self.step == 1 or self.step % self.stride == 0):
            self.measure({"batch_loss": loss}, self.epoch + 1)

    def end_epoch(self, values: Mapping[str, Any]) -> None:
        self.epoch += 1
        self.run._notes.update(epoch=self.epoch, step=self.step)
        self.describe(epochs_done=self.epoch)
        self.measure(values, self.epoch)

    def measure(self, values: Mapping[str, Any], epoch: int) -> None:
        """A prune is held until `fit` has ended in its own way, with its end callbacks."""
        try:
            if found := numbers(values):
                self.run._measure(found, self.step, epoch, "framework")
        except Pruned as pruned:
            self.pruned = pruned

    def finish(self) -> None:
        if self.pruned is not None:
            raise self.pruned


def evaluated(run: Run, values: Mapping[str, Any]) -> None:
    if found := numbers(values):
        named = {f"eval_{name}": each for name, each in found.items()}
        run._measure(named, run._notes.get("step"), run._notes.get("epoch"), "framework")


def numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """The single numbers: a metric for each class, say, is not the user's mistake."""
    found = {}
    for name, value in values.items():
        with suppress(Exception):
            found[name] = scalar(value)
    return found
