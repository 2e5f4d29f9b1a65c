"""Hugging Face's `Trainer`, and the trainers that are built on it."""

from __future__ import annotations

import re
from types import ModuleType
from typing import Any

from trialrun._run.active import current
from trialrun._run.protocol import Effect, FlagChange
from trialrun._run.recorder import Recorder
from trialrun._store.write.events import single_numbers
from trialrun.integrations import Patcher
from trialrun.integrations._training import Training


def patch_results(module: ModuleType, patcher: Patcher) -> None:
    trainings: list[Training] = []  # the one in progress
    evaluating: list[tuple[Any, Any]] = []  # the trainer and data of the evaluation in progress
    validation: list[Any] = [None]  # the last training's `eval_dataset`
    data_of: dict[Any, Any] = {}  # the first that each metric was of, since the last training began
    rows: dict[int, dict[str, float]] = {}  # what that training logged, by step

    def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        training = Training()
        trainings.append(training)
        training.trains(trainer.model)
        data_of.clear()
        rows.clear()
        validation[0] = trainer.eval_dataset
        try:
            result = original(trainer, *args, **kwargs)
        finally:
            trainings.remove(training)
            # Only `metric_for_best_model` sets this, and the Trainer never deletes that one.
            if trainer.state.is_world_process_zero and trainer.state.best_model_checkpoint:
                as_file = not trainer.args.load_best_model_at_end
                values = _at_best_step(trainer.state, rows)
                training.restored(values, "Hugging Face's Trainer", as_file)
        if trainer.state.is_world_process_zero:
            training.describe(lambda: _details(trainer))
            _record_batch_size(trainer)
        training.finish()
        return result

    def evaluate(
        original: Any, trainer: Any, eval_dataset: Any = None, *args: Any, **kw: Any
    ) -> Any:
        data = eval_dataset
        if data is None:
            data = trainer.eval_dataset
        if isinstance(data, str):  # the name of one of several sets
            data = trainer.eval_dataset[data]
        evaluating.append((trainer, data))
        try:
            return original(trainer, eval_dataset, *args, **kw)
        finally:
            evaluating.pop()

    def name_for(name: str, fold: Any) -> str:
        """Other data, such as a test set, must not replace the validation's score."""
        if not evaluating:
            return name
        trainer, data = evaluating[-1]
        if data is validation[0]:
            data_of[name, fold] = data
        elif name.startswith("eval_") and data is trainer.train_dataset:
            return f"other_{name}"
        if data_of.setdefault((name, fold), data) is data:
            return name
        return f"other_{name}"

    def on_log(original: Any, handler: Any, args: Any, state: Any, control: Any, logs: Any) -> Any:
        training = None
        if trainings:
            training = trainings[-1]
        run = current()
        if state.is_world_process_zero and run:
            fold = None
            if evaluating:  # only then, since it waits for another process
                fold = run.printed_fold()
            values = {name_for(n, fold): v for n, v in single_numbers(logs).items() if n != "epoch"}
            # With a number of epochs, trials with other batch sizes are compared by epoch.
            if args.max_steps <= 0:
                epoch = state.epoch
            else:
                epoch = None
            if training:
                rows.setdefault(state.global_step, {}).update(values)
            (training or Recorder("framework")).log_at(values, state.global_step, epoch)
        control = original(handler, args, state, control, logs)
        if training and _is_pruned(training, args):
            control.should_training_stop = True
        return control

    patcher.wrap(module.Trainer, "train", train)
    patcher.wrap(module.Trainer, "evaluate", evaluate)
    patcher.wrap(module.CallbackHandler, "on_log", on_log)


def _is_pruned(training: Training, args: Any) -> bool:
    run = current()
    if args.world_size == 1 or run is None or run.client.objective is None:
        return training.should_stop
    from accelerate.utils import broadcast_object_list

    return bool(broadcast_object_list([training.should_stop])[0])


def _at_best_step(state: Any, rows: dict[int, dict[str, float]]) -> dict[str, Any]:
    """A resumed training has the steps before its checkpoint only in its state."""
    step = int(state.best_model_checkpoint.rpartition("-")[2])
    values: dict[str, Any] = {}
    for row in reversed(state.log_history):  # the first evaluation there is the Trainer's own
        if row.get("step") == step:
            values |= {name: each for name, each in row.items() if name not in ("step", "epoch")}
    return values | rows.get(step, {})


def _record_batch_size(trainer: Any) -> None:
    """If `auto_find_batch_size` has lowered the size, the flag that set it has changed."""
    run, args = current(), trainer.args
    if run is None or not args.auto_find_batch_size:
        return
    resolver, asked = run.resolver, args.per_device_train_batch_size
    used = trainer._train_batch_size // max(1, args.n_gpu)
    if used == asked:
        return
    alike = [name for name, value in resolver.received.items() if _sets_batch(name, value, asked)]
    exact = [name for name in alike if name.endswith("per_device_train_batch_size")]
    for name in exact or alike:
        resolver.change(name, used)
        if name in resolver.inputs:
            where = "the Trainer's auto_find_batch_size"
            change = FlagChange(name, resolver.inputs[name], used, Effect.IN_FORMULA, where)
            run.client.flag_changed(change)


def _sets_batch(name: str, value: Any, size: int) -> bool:
    """Whether a flag has this size, and is named like the batch size of a training."""
    words = set(re.split(r"[\W_]+", name.lower()))
    is_size = bool(words & {"batch", "batchsize", "bs", "bsz"})
    is_other = bool(words & {"eval", "val", "valid", "validation", "test", "predict", "max"})
    return is_size and not is_other and type(value) is int and value == size


def _details(trainer: Any) -> dict[str, Any]:
    import transformers

    return {
        "framework": f"Transformers {transformers.__version__}",
        "summary": str(trainer.model),
        "parameters": sum(each.numel() for each in trainer.model.parameters()),
        "learning_rate": trainer.args.learning_rate,
        "batch_size": trainer._train_batch_size,
    }
