"""Training a network on a table, and adding its predictions to one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from trialrun._errors import UsageError
from trialrun._help import with_arguments
from trialrun._log import logger
from trialrun._loop.dispatch import read_hooks
from trialrun._loop.hook import Hook
from trialrun._loop.loop import Loop
from trialrun._run.active import current, is_further_rank
from trialrun._store.catalog.catalog import RunRef
from trialrun._tabular.inputs import Inputs
from trialrun._tabular.network import framework_of, optimizer_name
from trialrun._tabular.table import Table
from trialrun._tabular.task import TrainingTask
from trialrun._tabular.trained import FOLDER, Trained, network_type
from trialrun._values.conversion import is_number, to_jsonable
from trialrun._values.validation import read_count
from trialrun.hooks import Evaluate

if TYPE_CHECKING:
    import pandas


@with_arguments(
    network="A Keras model or a torch module.",
    table="A DataFrame, a dict of columns, or a CSV or Parquet file.",
    inputs="Numeric columns, or one column of images. By default, all but the targets.",
    targets="A column of labels, several one-hot columns, or columns of numbers.",
    epochs="The number of passes over the table.",
    batch_size="The rows in a batch. The last, short batch is trained on.",
    learning_rate="By default 0.001; 0.01 for sgd, 1 for adadelta, and an instance's own.",
    loss="cross_entropy, binary_cross_entropy, mse, mae, huber, or a loss of the framework.\n"
    "The default depends on the targets.",
    optimizer="sgd, adam, adamw, rmsprop, adagrad, adadelta, adamax or nadam.\n"
    "Or an optimiser, which is copied, or its class.",
    validation="A share of the rows, drawn at random, or another table.",
    hooks="A hook or several, as in a `Loop`. They act on the copy that is trained.",
    shuffle="Whether to shuffle the rows for each epoch.",
    seed="Fixes the batch order and the validation rows, not the network's own randomness.",
    channels='For images: "first" or "last", where their shape does not tell.',
    rescale="Whether to scale uint8 and uint16 pixels to 0..1.",
    progress="Whether to show a progress bar.",
)
def learn(
    network: Any,
    table: Any,
    *,
    inputs: Any = None,
    targets: Any,
    epochs: int = 10,
    batch_size: int = 32,
    learning_rate: float | None = None,
    loss: Any = None,
    optimizer: Any = "adam",
    validation: Any = None,
    hooks: Hook | Iterable[Hook] | None = None,
    shuffle: bool = True,
    seed: int = 0,
    channels: str | None = None,
    rescale: bool = True,
    progress: bool = True,
) -> Trained:
    """Train a copy of a network on a table, and return it for `predict`."""
    framework = framework_of(network)
    listed = read_hooks(hooks)
    epochs = read_count("epochs", epochs)
    batch_size = read_count("batch_size", batch_size)
    seed = read_count("seed", seed, least=0)
    rate = to_jsonable(learning_rate)
    if rate is not None and not (is_number(rate) and 0 < rate < math.inf):
        raise UsageError(f"learning_rate is a number above zero, got {learning_rate!r}.")
    if isinstance(optimizer, str):  # the frameworks' own defaults differ
        optimizer = optimizer_name(optimizer)
        if rate is None:
            rate = {"SGD": 0.01, "Adadelta": 1.0}.get(optimizer, 0.001)
    data = Table(table)
    taken, wanted = _columns(data, inputs, targets)
    copy = network_type(framework)(network)
    task = TrainingTask(copy, data, Inputs.of(data, taken, channels, rescale), wanted, loss)
    training, held_out = task.split(validation, seed)
    rate = copy.prepare(task.loss, task.targets, optimizer, rate)

    run = current()
    if run is not None:
        details = {"loss": task.loss_name, "optimizer": type(copy.optimizer).__name__}
        sizes = {"samples": len(training.rows), "batch_size": batch_size}
        if held_out:
            sizes["validation_samples"] = len(held_out.rows)
        run.log.set(model=details | sizes | {"learning_rate": rate})
    if held_out is not None:
        evaluate = partial(task.step, held_out, train=False)
        listed.append(Evaluate(evaluate, held_out.rows, batch_size=batch_size))
    rows = _EpochRows()
    loop = Loop([*listed, rows], progress=progress)
    saved = {"model": copy.model}
    if framework == "torch":  # a compiled Keras model saves its optimiser with its weights
        saved["optimizer"] = copy.optimizer
    loop.objects = lambda: saved
    for _ in loop.epochs(epochs):
        for batch in loop.batches(training.rows, batch_size=batch_size, shuffle=shuffle, seed=seed):
            loop.log(task.step(training, batch, train=True))

    trained = Trained(copy, task.inputs, task.targets, rows.rows)
    if run is not None and not is_further_rank():
        run.networks += 1
        folder = FOLDER
        if run.networks > 1:
            folder = f"{FOLDER}-{run.networks}"
        with logger.guard("the trained network", run.log):
            trained.save(run.run.run_dir() / folder)
    return trained


@with_arguments(
    trained="What `tr.learn` returned, or the run or the folder that holds it.",
    table="A DataFrame, a dict of columns, or a CSV or Parquet file.",
    name="The new column's name. For classes it holds the label, and `name_CLASS` holds\n"
    "each class's probability or score.",
    batch_size="The rows that the network is given at once.",
)
def predict(
    trained: Trained | RunRef, table: Any, *, name: str = "prediction", batch_size: int = 256
) -> pandas.DataFrame:
    """A copy of the table, with the network's predictions in further columns."""
    if hasattr(trained, "parameters") or hasattr(trained, "weights"):
        raise UsageError("predict takes what tr.learn returned, which knows the table's columns.")
    if not isinstance(trained, Trained):
        trained = Trained.load(trained)
    return trained._predict(Table(table), name, read_count("batch_size", batch_size))


def _columns(table: Table, inputs: Any, targets: Any) -> tuple[list[Any], list[Any]]:
    wanted = table.names(targets, "targets")
    if inputs is None:
        inputs = [name for name in table.frame.columns if name not in wanted]
    return table.names(inputs, "inputs"), wanted


class _EpochRows(Hook):
    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []

    def on_epoch_end(self, loop: Loop) -> None:
        if not loop.cut_short:
            values = {k: v for k, v in loop.metrics.items() if not k.startswith("batch_")}
            earlier = [row for row in self.rows if row["epoch"] != loop.epoch]
            self.rows = [*earlier, {"epoch": loop.epoch or 0, **values}]

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]
