"""One call of a library's `fit`, recorded into the active run."""

from collections.abc import Callable, Mapping
from typing import Any

from trialrun._errors import Pruned
from trialrun._run.recorder import Recorder
from trialrun._store.write.events import single_numbers

BATCH_POINTS = 10  # kept of each epoch's batch losses
UNKNOWN_LENGTH_STRIDE = 50


class Training:
    """Counts a training's steps and epochs, and records its metrics. With no run, it does nothing.

    When the trial is pruned, `should_stop` becomes true. End the training in the library's own
    way, and then call `finish`.
    """

    def __init__(self) -> None:
        self._recorder = Recorder("framework")
        if self._recorder.run is not None and self._recorder.run.candidates:
            self._recorder.run = None  # only the model that such a search leaves is the run's
        self._run = self._recorder.run
        self._pruned: Pruned | None = None
        self._stride = UNKNOWN_LENGTH_STRIDE

    @property
    def should_stop(self) -> bool:
        return self._pruned is not None or bool(self._run and self._run.pruned)

    @property
    def epoch(self) -> int:
        """The number of completed epochs, including those of the run's earlier trainings."""
        return self._recorder.epoch

    def trains(self, model: Any) -> None:
        """Name the `model` first. Several trainings of one model are then not taken for folds."""
        self._recorder.begin(model)

    def begin(self, epochs: int | None = None, batches: int | None = None, done: int = 0) -> None:
        """Begin a training of `epochs` epochs, each of `batches` batches.

        `done` epochs were trained before a checkpoint.
        """
        recorder = self._recorder
        recorder.begin()
        if done > recorder.epoch:
            recorder.epoch, recorder.step = done, max(recorder.step, done * (batches or 0))
        if batches:
            self._stride = -(-batches // BATCH_POINTS)
        planned = epochs and self.epoch + epochs - done
        self.describe(lambda: {"epochs_planned": planned, "epochs_done": self.epoch})
        self._set_training(True)

    def describe(self, details: Callable[[], Mapping[str, Any]]) -> None:
        """Add to the record's `model`, without `None` values. An error in `details` only warns."""
        self._recorder.describe(lambda: {k: v for k, v in details().items() if v is not None})

    def log(self, values: Mapping[str, Any]) -> None:
        """Log `values` of the epoch in progress. Any that is not one number is left out."""
        self._log(values, 1)

    def log_at(self, values: Mapping[str, Any], step: float, epoch: float | None = None) -> None:
        """Log `values` at the library's own `step` and `epoch`, in place of counting them here."""
        self._recorder.begin()
        self._set_training(True)
        try:
            found = single_numbers(values)
            if found:
                self._recorder.forget_kept(found)
                self._logged(found, step)
                self._recorder.log_at(found, step, epoch)
        except Pruned as pruned:
            self._pruned = pruned

    def end_batch(self, loss: Any = None) -> None:
        """Count a step, which gave `loss`. A sample of the losses is recorded as `batch_loss`."""
        step = self._recorder.step = self._recorder.step + 1
        if loss is not None and (step == 1 or step % self._stride == 0):
            self.log({"batch_loss": loss})

    def end_epoch(self, values: Mapping[str, Any]) -> None:
        """Count an epoch, and log the `values` that it ended with."""
        self._recorder.epoch += 1
        self._recorder.step = max(self._recorder.step, self.epoch)  # if no batches are counted
        self._recorder.end_at(0, 0)
        self.describe(lambda: {"epochs_done": self.epoch})
        self._log(values, 0)

    def restored(
        self, values: Mapping[str, Any] | None, by: str | None = None, as_file: bool = False
    ) -> None:
        """Report that the model which gave `values` was restored or saved, so those are the score.

        `by` names what kept it, for the search's summary. With `as_file`, it was only saved, and
        the training has ended with other weights.
        """
        self._recorder.keep(values and single_numbers(values), by, as_file)

    def evaluated(self, values: Mapping[str, Any]) -> None:
        """Record `values` from outside a training, as `eval_NAME`. It may raise `Pruned`."""
        found = {f"eval_{name}": each for name, each in single_numbers(values).items()}
        if found:
            here = None if self._recorder.is_first else 0
            self._recorder.log(found, here, here)

    def finish(self) -> None:
        """Raises `Pruned` if the trial was pruned, so that the script goes no further."""
        self._set_training(False)
        if self.should_stop:
            raise self._pruned or Pruned(self._run and self._run.pruned)

    def _set_training(self, is_training: bool) -> None:
        if self._run is not None:
            self._run.is_training = is_training

    def _log(self, values: Mapping[str, Any], epochs: int) -> None:
        self._recorder.begin()
        try:
            found = single_numbers(values)
            if found:
                self._recorder.forget_kept(found)
                self._logged(found, self._recorder.step)
                self._recorder.log(found, 0, epochs)
        except Pruned as pruned:
            self._pruned = pruned

    def _logged(self, values: Mapping[str, float], step: float) -> None:
        """For a subclass that needs to know what is logged."""
