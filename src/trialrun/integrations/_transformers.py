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
    evaluating: list[tuple[Any, Any]] = []  # the trainer and data of the evaluation in progress
    validation: list[Any] = [None]  # the last training's `eval_dataset`
    data_of: dict[Any, Any] = {}  # the first that each metric was of, since the last training began

    def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        trainings.append(training := Training())
        data_of.clear()
        validation[0] = trainer.eval_dataset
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
        data = trainer.eval_dataset if eval_dataset is None else eval_dataset
        evaluating.append((trainer, trainer.eval_dataset[data] if isinstance(data, str) else data))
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
        return name if data_of.setdefault((name, fold), data) is data else f"other_{name}"

    def on_log(original: Any, handler: Any, args: Any, state: Any, control: Any, logs: Any) -> Any:
        training = trainings[-1] if trainings else None
        if state.is_world_process_zero and (run := current()):
            fold = run.printed_fold()
            values = {name_for(n, fold): v for n, v in single_numbers(logs).items() if n != "epoch"}
            # With a number of epochs, trials with other batch sizes are compared by epoch.
            epoch = state.epoch if args.max_steps <= 0 else None
            (training or Recorder("framework", fold)).log_at(values, state.global_step, epoch)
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
