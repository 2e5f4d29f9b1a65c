"""Lightning, under both of its names: recording a trainer, and running hooks in its `fit`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from trialrun._capture.patches import Patches
from trialrun._errors import UsageError
from trialrun._loop.batches import size_of
from trialrun._loop.callback_bridge import CallbackBridge
from trialrun._loop.hook import Hook
from trialrun._run.active import current
from trialrun._store.write.events import single_numbers
from trialrun.integrations import Patcher
from trialrun.integrations._savers import SavingTraining
from trialrun.integrations._training import Training

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_POSITIONS = ("epoch", "step", "global_step")  # a checkpoint that monitors one keeps the latest


def patch_results(lightning: ModuleType, patcher: Patcher) -> None:
    patcher.wrap(lightning.Trainer, "fit", partial(_fit, lightning.__name__))
    patcher.wrap(lightning.Trainer, "validate", _evaluate)
    patcher.wrap(lightning.Trainer, "test", _evaluate)


def _fit(package: str, original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    recorder = _recorder(package)
    trainer.callbacks.append(recorder)
    try:
        result = original(trainer, *args, **kwargs)
    finally:
        trainer.callbacks = [each for each in trainer.callbacks if each is not recorder]
        was_terminated = getattr(trainer, "received_sigterm", False)  # since version 2
        run = current()
        if was_terminated and run:  # it exits as if all were well
            run.cut_off = "SIGTERM"
    if recorder.training is not None:
        recorder.training.finish()
    return result


def _evaluate(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    results = original(trainer, *args, **kwargs)
    if current() is not None and trainer.is_global_zero:
        merged = {k.removeprefix("test_"): v for each in results or () for k, v in each.items()}
        Training().evaluated(merged)
    return results


def _recorder(package: str) -> Any:
    return _recorder_type(package)()


class _Validation:
    """Separates a validation's metrics from the old values that Lightning keeps with them."""

    def __init__(self) -> None:
        self._before: dict[str, Any] = {}
        self._last: dict[str, Any] = {}
        self._names: set[str] = set()

    def begin(self, trainer: Any) -> None:
        self._before = dict(trainer.callback_metrics)

    def fresh(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        fresh = {name: each for name, each in metrics.items() if each is not self._before.get(name)}
        self._names.update(fresh)
        return fresh

    def others(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """The training's, less those that were not logged again since the last call."""
        last, self._last = self._last, dict(metrics)
        names = (name for name in metrics if name not in self._names)
        return {name: metrics[name] for name in names if metrics[name] is not last.get(name)}


def _after_the_modules_hook(trainer: Any, call: Callable[[Any], None]) -> None:
    """A callback's `on_train_epoch_end` runs before the module's, which may log metrics.

    Only checkpoints run after it, and an added one would show as `trainer.checkpoint_callback`.
    """
    patches = Patches()

    def once(original: Any) -> None:
        patches.undo()
        original()
        call(trainer)

    patches.wrap(trainer._logger_connector, "on_epoch_end", once)


@cache
def _recorder_type(package: str) -> Any:
    base: Any = import_module(package).Callback

    class LightningRecorder(base):  # type: ignore[misc]
        def __init__(self) -> None:
            self.training: SavingTraining | None = None  # in the rank that records
            self._validation = _Validation()

        def __reduce__(self) -> Any:  # a spawned process gets the trainer pickled
            return _recorder, (package,)

        def on_train_start(self, trainer: Any, module: Any) -> None:
            if current() is not None and trainer.is_global_zero:
                self.training, batches = _training_of(trainer), trainer.num_training_batches
                known = None
                if isinstance(batches, int):
                    known = batches
                self.training.begin(_planned(trainer), known, trainer.current_epoch)
                self.training.describe(lambda: _details(package, trainer, module))

        def on_train_batch_start(self, *details: Any) -> None:
            if self.training is not None:
                self.training.note_saves()

        def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
            if self.training is not None:
                self.training.end_batch(_loss(trainer, outputs))
            if trainer.world_size == 1:
                self._stop_if_pruned(trainer)

        def on_validation_start(self, trainer: Any, module: Any) -> None:
            self._validation.begin(trainer)

        def on_validation_end(self, trainer: Any, module: Any) -> None:
            fresh = self._validation.fresh(_metrics(trainer))
            if not trainer.sanity_checking:
                if self.training is not None:
                    self.training.log(fresh)
                self._stop_if_pruned(trainer)

        def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
            _after_the_modules_hook(trainer, self._end_of_epoch)

        def _end_of_epoch(self, trainer: Any) -> None:
            metrics = self._validation.others(_metrics(trainer))  # every rank takes part in this
            if self.training is not None:
                self.training.end_epoch(metrics)
            self._stop_if_pruned(trainer)

        def on_fit_end(self, trainer: Any, module: Any) -> None:
            if current() is not None and trainer.is_global_zero:
                # A resumed fit may have had nothing left to train.
                (self.training or _training_of(trainer)).report_kept(trainer.callbacks)

        def on_exception(self, trainer: Any, module: Any, error: BaseException) -> None:
            if self.training is not None:  # the script may catch it, and go on
                self.training.report_kept(trainer.callbacks)

        def _stop_if_pruned(self, trainer: Any) -> None:
            # Outside a search, rank 0 may be the only one that records, and nobody would answer.
            run = current()
            if run is None or run.client.objective is None:
                return
            if trainer.strategy.broadcast(self.training is not None and self.training.should_stop):
                _stop(trainer)

    return LightningRecorder


def _training_of(trainer: Any) -> SavingTraining:
    training = SavingTraining(trainer.lightning_module, resumes=trainer.ckpt_path is not None)
    for checkpoint in trainer.checkpoint_callbacks:
        monitor = getattr(checkpoint, "monitor", None)
        if monitor is not None and monitor not in _POSITIONS:
            read_best = partial(getattr, checkpoint, "best_model_score", None)
            training.follow("Lightning's ModelCheckpoint", monitor, read_best)
    return training


def _stop(trainer: Any) -> None:
    """Stop the trainer, and clear `min_epochs` and `min_steps`, which would keep it training."""
    trainer.should_stop = True
    trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = 0


def _planned(trainer: Any) -> Any:
    if (trainer.max_epochs or 0) > 0:
        return trainer.max_epochs
    return None


def _loss(trainer: Any, outputs: Any) -> Any:
    if isinstance(outputs, dict):
        loss = outputs.get("loss")
    else:
        loss = outputs
    factor = trainer.accumulate_grad_batches  # which Lightning has divided it by
    if loss is None or factor == 1:
        return loss
    return loss * factor


def _metrics(trainer: Any) -> dict[str, Any]:
    """The trainer's metrics, without the `_step` and `_epoch` duplicates of a plain name."""
    metrics = trainer.callback_metrics
    return {
        name: value
        for name, value in metrics.items()
        if not (name.endswith(("_step", "_epoch")) and name.rpartition("_")[0] in metrics)
    }


def _details(package: str, trainer: Any, module: Any) -> dict[str, Any]:
    optimizer = next(iter(trainer.optimizers), None)
    losses = (type(each).__name__ for each in module.modules() if each is not module)
    return {
        "framework": f"Lightning {import_module(package).__version__}",
        "summary": _summary(package, module),
        "parameters": sum(each.numel() for each in module.parameters()),
        "loss": next((name for name in losses if name.endswith("Loss")), None),
        "optimizer": optimizer and type(optimizer).__name__,
        "learning_rate": optimizer and optimizer.param_groups[0].get("lr"),
        "batch_size": getattr(trainer.train_dataloader, "batch_size", None),
        "samples": _count(trainer.train_dataloader),
        "validation_samples": _count(trainer.val_dataloaders),
    }


def _summary(package: str, module: Any) -> str:
    """Without the example input, whose forward pass could draw random numbers or change state."""
    summarize = import_module(f"{package}.utilities.model_summary").summarize
    view = object.__new__(type(module))
    vars(view).update(vars(module), _example_input_array=None)
    if view.example_input_array is not None:  # the module computes it
        return str(module)
    return str(summarize(view))


def _count(loader: Any) -> int | None:
    with suppress(Exception):
        return len(loader.dataset)
    return None


def for_lightning(hooks: Hook | Iterable[Hook] | None = None, *, progress: bool = False) -> Any:
    """A Lightning callback that runs `hooks`. Its `loop` holds the position and the history.

    `progress` adds trialrun's progress bar.
    """
    imported = tuple(package for package in _PACKAGES if package in sys.modules)
    if not imported:
        raise UsageError("import lightning, or pytorch_lightning, before calling for_lightning.")
    return _hooks_type(imported)(hooks, progress)


@cache
def _hooks_type(packages: tuple[str, ...]) -> Any:
    bases: Any = (import_module(package).Callback for package in packages)

    class LightningHooks(CallbackBridge, *bases):  # type: ignore[misc]
        def __reduce__(self) -> Any:  # a spawned process gets the trainer pickled
            return _rebuilt, (packages, self.loop.hooks)

        def on_train_start(self, trainer: Any, module: Any) -> None:
            self._validation, planned = _Validation(), _planned(trainer)
            done = self.loop.begin(
                lambda: _objects(trainer, module), planned, trainer.current_epoch
            )
            if done > trainer.current_epoch:
                fit = trainer.fit_loop
                fit.epoch_progress.current.completed = fit.epoch_progress.current.processed = done
                updates = -(-self.loop.step // done // trainer.accumulate_grad_batches) * done
                optimizer = fit.epoch_loop.automatic_optimization.optim_progress.optimizer
                optimizer.step.total.completed = updates  # which is `global_step`
            self._pass_on_a_stop(trainer)

        def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
            self.loop.begin_epoch(trainer.num_training_batches)

        def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
            self.loop.begin_step(size_of(batch))

        def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
            loss = _loss(trainer, outputs)
            self.loop.end_step({} if loss is None else {"loss": loss})
            self._pass_on_a_stop(trainer)

        def on_validation_start(self, trainer: Any, module: Any) -> None:
            if self.loop.is_open:  # not in the sanity check
                self._validation.begin(trainer)
                self.loop.begin_evaluation()

        def on_validation_batch_end(self, *details: Any, **named: Any) -> None:
            if self.loop.evaluating:
                self.loop.end_evaluation_step()

        def on_validation_end(self, trainer: Any, module: Any) -> None:
            if self.loop.evaluating:
                fresh = self._validation.fresh(trainer.callback_metrics)
                self.loop.end_evaluation(_of_rank_zero(trainer, fresh), prefix="")
                self._pass_on_a_stop(trainer)

        def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
            _after_the_modules_hook(trainer, self._end_of_epoch)

        def _end_of_epoch(self, trainer: Any) -> None:
            metrics = self._validation.others(trainer.callback_metrics) | self.loop.means
            self.loop.end_epoch(_of_rank_zero(trainer, metrics))
            self._pass_on_a_stop(trainer)

        def on_train_end(self, trainer: Any, module: Any) -> None:
            self.loop.end()

        def on_exception(self, trainer: Any, module: Any, error: BaseException) -> None:
            self.__exit__()

        def _pass_on_a_stop(self, trainer: Any) -> None:
            stop = self.loop.stop_reason is not None
            if trainer.strategy.reduce_boolean_decision(stop, all=False):  # all ranks, or none
                _stop(trainer)

    return LightningHooks


def _of_rank_zero(trainer: Any, metrics: Mapping[str, Any]) -> Any:
    """It may log a metric alone, and every rank's hooks must stop and restore alike."""
    if trainer.world_size == 1:
        return metrics
    return trainer.strategy.broadcast(single_numbers(metrics))


def _rebuilt(packages: tuple[str, ...], hooks: Iterable[Hook]) -> Any:
    return _hooks_type(packages)(hooks, False)


def _objects(trainer: Any, module: Any) -> dict[str, Any]:
    objects = {"model": module}
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    for name, things in (("optimizer", trainer.optimizers), ("scheduler", schedulers)):
        for number, thing in enumerate(things, start=1):
            if number == 1:
                objects[name] = thing
            else:
                objects[f"{name}-{number}"] = thing
    return objects
