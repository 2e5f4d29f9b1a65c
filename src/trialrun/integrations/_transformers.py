"""Hugging Face's `Trainer`, and the trainers that are built on it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from trialrun._run.active import current
from trialrun._run.recorder import Recorder
from trialrun._store.events import single_numbers
from trialrun.integrations import Patcher
from trialrun.integrations._training import Training


def patch_results(module: ModuleType, patcher: Patcher) -> None:
    trainings: list[Training] = []  # the one in progress
    evaluated: set[str] = set()  # the names of the last training's metrics
    is_other_data = False

    def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        trainings.append(training := Training())
        evaluated.clear()
        try:
            result = original(trainer, *args, **kwargs)
        finally:
            trainings.remove(training)
        if trainer.state.is_world_process_zero:
            training.describe(lambda: _details(trainer))
            if trainer.args.load_best_model_at_end and trainer.state.best_model_checkpoint:
                training.restored(_at_best_step(trainer.state))
        training.finish()
        return result

    def evaluate(
        original: Any, trainer: Any, eval_dataset: Any = None, *args: Any, **kw: Any
    ) -> Any:
        nonlocal is_other_data
        is_own = eval_dataset is None or eval_dataset is trainer.eval_dataset
        is_other_data = not (trainings or is_own or isinstance(eval_dataset, str))
        try:
            return original(trainer, eval_dataset, *args, **kw)
        finally:
            is_other_data = False

    def on_log(original: Any, handler: Any, args: Any, state: Any, control: Any, logs: Any) -> Any:
        training = trainings[-1] if trainings else None
        if state.is_world_process_zero:
            values = {name: each for name, each in logs.items() if name != "epoch"}
            if is_other_data:  # such as a test set, which must not replace the validation's score
                values = {"other_" * (n in evaluated) + n: each for n, each in values.items()}
            evaluated.update(values if trainings else ())
            # With a number of epochs, trials with other batch sizes are compared by epoch.
            epoch = state.epoch if args.max_steps <= 0 else None
            (training or Recorder("framework")).log_at(
                single_numbers(values), state.global_step, epoch
            )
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


def _at_best_step(state: Any) -> dict[str, Any]:
    step = int(state.best_model_checkpoint.rpartition("-")[2])
    rows = (row for row in state.log_history if row.get("step") == step)
    return {name: each for row in rows for name, each in row.items() if name.startswith("eval_")}


def _details(trainer: Any) -> dict[str, Any]:
    import transformers

    return {
        "framework": f"Transformers {transformers.__version__}",
        "summary": str(trainer.model),
        "parameters": sum(each.numel() for each in trainer.model.parameters()),
        "learning_rate": trainer.args.learning_rate,
        "batch_size": trainer.args.train_batch_size,
    }
