"""Recording one training, by a framework or a `Loop`, in the active run."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from trialrun._log import logger
from trialrun._run.active import current
from trialrun._store.marks import TRAINING, Mark
from trialrun._store.write.events import fold_name


class Recorder:
    """Records a training's metrics and model details. With no active run, it does nothing.

    Steps and epochs count from `step` and `epoch`, where the run's earlier trainings ended. So a
    second training, such as a fine-tuning, continues the curves. A fold starts its own.
    """

    def __init__(self, source: str = "log", fold: float | str | None = None) -> None:
        self.run = current()
        self.fold = fold
        self._source = source
        position = None
        if self.run is not None and fold is None:
            position = self.run.position
        self.is_first = position is None
        self._origin = position or (0, 0)
        self.step, self.epoch = self._origin
        self._has_begun = False

    def begin(self, model: Any = None) -> None:
        """Mark the start of a further training, which may be a fold. Only the first call counts."""
        run = self.run
        if self._has_begun or run is None:
            return
        self._has_begun = True
        if run.trained is not None and self.fold is None:
            continues = model is not None and run.trained() is model
            step, epoch = self._origin
            run.mark(Mark(0, TRAINING, step=step, epoch=epoch, continues=continues))
        run.trained = lambda: None
        with suppress(TypeError):
            run.trained = weakref.ref(model)

    def log(
        self,
        values: Mapping[str, Any],
        steps: int | None,
        epochs: float | None,
        judged: bool = True,
    ) -> None:
        """Log `values`. Unless `judged`, the pruner is skipped, as `Pruned` would hide an error."""
        step = None if steps is None else self.step + steps
        epoch = None if epochs is None else self.epoch + epochs
        self.log_at(values, step, epoch, judged)

    def log_at(
        self,
        values: Mapping[str, Any],
        step: float | None,
        epoch: float | None,
        judged: bool = True,
    ) -> None:
        run = self.run
        if run is not None:
            run.before_report(values)
            event = run.log.metrics(values, step, epoch, self.fold, self._source)
            if judged and run.followed:
                run.report(event)

    def report_at(self, values: Mapping[str, float], step: float) -> None:
        """Tell the search of values that will be logged later. It may raise `Pruned`."""
        if self.run is not None:
            self.run.report({"m": values, "step": step, "fold": self.fold, "via": self._source})

    def describe(self, details: Callable[[], Mapping[str, Any]]) -> None:
        """Add to the record's `model`. An exception in `details` only causes a warning."""
        if self.run is not None:
            with logger.guard("the model's details", self.run.log):
                self.run.log.set(model=details())

    def keep(
        self, values: Mapping[str, float] | None, by: str | None = None, as_file: bool = False
    ) -> None:
        """Record that the model which reported `values` is the one kept, so they score the run.

        `by` names what kept it, such as "Lightning's ModelCheckpoint". With `as_file`, it was only
        saved, and the training has ended with other weights.
        """
        if self.run is None:
            return
        if self.fold is None:
            self.run.kept.update(values or ())
            self.run.log.set(kept=values, kept_by=by, kept_as_file=as_file)
        else:
            self.run.log.set(
                kept_by_fold={fold_name(self.fold): values}, kept_by=by, kept_as_file=as_file
            )

    def forget_kept(self, names: Iterable[str]) -> None:
        """A further training logs these metrics, so an earlier model's values no longer count."""
        if self.run is None or not self.run.kept:
            return
        stale = self.run.kept.intersection(names)
        if stale:
            self.run.log.set(kept=dict.fromkeys(stale))
            self.run.kept -= stale

    def end_at(self, steps: int, epochs: int) -> None:
        """Set the step and the epoch from which the run's next training counts."""
        if self.run is not None and self.fold is None:
            self.run.position = self.step + steps, self.epoch + epochs
