"""Keras 3 on any back end, and `tf_keras`: recording `fit` and `evaluate`, and running hooks."""

from __future__ import annotations

import inspect
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

from trialrun._loop.callback_bridge import CallbackBridge
from trialrun._loop.hook import Hook
from trialrun._loop.kept import KeptModel
from trialrun._loop.models import describe_keras, keras_name
from trialrun._run.active import current
from trialrun._store.write.events import scalar, single_numbers
from trialrun.integrations import Patcher
from trialrun.integrations._savers import SavingTraining
from trialrun.integrations._training import Training


class _ThreadState(threading.local):
    fitting = False  # `fit` validates through `evaluate`, which must not be recorded twice
    trained = False


_state = _ThreadState()


def patch_results(keras: ModuleType, patcher: Patcher) -> None:
    patcher.wrap(keras.Model, "fit", partial(_fit, keras))
    patcher.wrap(keras.Model, "evaluate", partial(_evaluate, keras))


def clear_state() -> None:
    """Between trials: free the models, and keep the settings that the user made before them."""
    keras = sys.modules["keras"]
    policy, distribution = keras.config.dtype_policy(), keras.distribution.distribution()
    keras.backend.clear_session(free_memory=_state.trained)
    keras.config.set_dtype_policy(policy)
    keras.distribution.set_distribution(distribution)
    _state.trained = False


def is_fitting() -> bool:
    """Whether this thread is inside a `fit` that is being recorded."""
    return _state.fitting


@contextmanager
def _added(keras: Any, callback: Any, call: inspect.BoundArguments) -> Iterator[list[Any]]:
    """Add a callback to a call of the model's method, and yield all of the call's callbacks."""
    given = call.arguments.get("callbacks") or []
    if not isinstance(given, keras.callbacks.CallbackList):
        if not isinstance(given, list | tuple):
            given = [given]
        call.arguments["callbacks"] = [*given, callback]
        yield call.arguments["callbacks"]
        return
    # Keras uses such a list as it is, with its own class, parameters and default callbacks.
    callback.set_model(call.args[0])
    callback.set_params({"epochs": call.arguments.get("epochs"), **given.params})
    given.callbacks.append(callback)
    try:
        yield list(given.callbacks)
    finally:
        given.callbacks.remove(callback)


def _fit(keras: ModuleType, original: Any, *args: Any, **kwargs: Any) -> Any:
    if current() is None or _state.fitting:
        return original(*args, **kwargs)
    training, recorder = SavingTraining(args[0]), _recorder_type(keras)()
    call = inspect.signature(original).bind(*args, **kwargs)
    recorder.training, recorder.arguments, recorder.by_epoch = training, call.arguments, {}
    callbacks: list[Any] = []
    restored: list[KeptModel] = []
    _state.fitting = _state.trained = True
    try:
        with ExitStack() as hooks:  # Keras does not notify callbacks of an error
            callbacks = hooks.enter_context(_added(keras, recorder, call))
            for callback in callbacks:
                if isinstance(callback, CallbackBridge):
                    hooks.enter_context(callback)
                elif getattr(callback, "save_best_only", False) and hasattr(callback, "monitor"):
                    read_best = partial(getattr, callback, "best", None)
                    training.follow("Keras's ModelCheckpoint", callback.monitor, read_best)
            history = original(*call.args, **call.kwargs)
        for callback in reversed(callbacks):  # the last one's weights are those that stay
            values = recorder.by_epoch.get(getattr(callback, "best_epoch", None))
            if values and _has_restored(callback, call.args[0]):
                restored = [KeptModel("Keras's EarlyStopping", callback.monitor, values)]
                break
    finally:
        _state.fitting = False
        training.report_kept(callbacks, restored)
    training.finish()
    return history


def _has_restored(callback: Any, model: Any) -> bool:
    """Older versions restore the best weights only if they stop the training."""
    import numpy as np

    best = getattr(callback, "best_weights", None)
    if best is None or not getattr(callback, "restore_best_weights", False):
        return False
    if getattr(callback, "stopped_epoch", 0):
        return True
    return all(map(np.array_equal, best, model.get_weights()))


def _evaluate(keras: ModuleType, original: Any, *args: Any, **kwargs: Any) -> Any:
    if current() is None or _state.fitting:
        return original(*args, **kwargs)
    results: dict[str, Any] = {}
    collector = keras.callbacks.Callback()
    collector.on_test_end = lambda logs=None: results.update(logs or {})
    call = inspect.signature(original).bind(*args, **kwargs)
    with _added(keras, collector, call):
        returned = original(*call.args, **call.kwargs)
    training = Training()
    samples = _count(call.arguments.get("x"))
    if samples:
        training.describe(lambda: {"eval_samples": samples})
    training.evaluated(results)
    return returned


@cache
def _recorder_type(keras: Any) -> Any:
    class KerasRecorder(keras.callbacks.Callback):  # type: ignore[misc]
        training: SavingTraining
        arguments: dict[str, Any]
        by_epoch: dict[int, dict[str, float]]
        # Otherwise Keras waits for each batch's results before it starts the next. With this,
        # `on_train_batch_end` may run late, in any thread, and out of order.
        async_safe = True

        def __init__(self) -> None:
            super().__init__()
            self._supports_tf_logs = True  # the same, for `tf_keras`

        def _implements_train_batch_hooks(self) -> bool:
            """`tf_keras` refuses them where a coordinator runs the batches on other machines."""
            strategy = getattr(self.model, "distribute_strategy", None)
            return not getattr(strategy, "_should_use_with_coordinator", False)

        def on_train_begin(self, logs: Any = None) -> None:
            self._begun: deque[int] = deque()  # the batches that are not recorded yet
            self._losses: dict[int, Any] = {}  # of those among them that have ended
            resumed = getattr(self.model, "_initial_epoch", None)  # by a callback's checkpoint
            done = resumed or self.arguments.get("initial_epoch", 0)
            self.training.begin(self.params.get("epochs"), self.params.get("steps"), done)
            self.training.describe(lambda: _settings(keras, self.model, self.arguments))

        def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
            self._begun.append(batch)
            while self._losses and len(self._begun) > 1:
                first = min(self._losses.copy())
                if first >= self._begun[1]:  # an earlier batch's loss is still to come
                    break
                self._begun.popleft()
                self.training.end_batch(self._losses.pop(first))
            if self.training.should_stop:
                self.model.stop_training = True

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            self._losses[batch] = (logs or {}).get("loss")

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            for batch in sorted(self._losses):  # Keras has waited for them all
                self.training.end_batch(self._losses.pop(batch))
            self._begun.clear()
            if not self.by_epoch:  # only now is every model built
                self.training.describe(lambda: describe_keras(keras, self.model))
            self.by_epoch[epoch] = single_numbers(logs or {})
            self.training.end_epoch(self.by_epoch[epoch])
            self.training.note_saves()
            if self.training.should_stop:
                self.model.stop_training = True

    return KerasRecorder


def _settings(keras: Any, model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    data, validation = arguments.get("x"), arguments.get("validation_data")
    samples = _count(data)
    if isinstance(validation, tuple | list):
        held_out = _count(validation[0])
    else:
        held_out = _count(validation)
    split = arguments.get("validation_split")
    if samples and validation is None and split:
        held_out = samples - int(samples * (1.0 - split))
        samples -= held_out
    batch_size = arguments.get("batch_size") or getattr(data, "batch_size", None)
    if not batch_size:
        batch_size = 32 if samples else None  # Keras's default, for arrays
    optimizer = getattr(model, "optimizer", None)
    rate = optimizer and _learning_rate(keras, optimizer)
    return {
        "framework": keras_name(keras),
        "loss": _loss_name(getattr(model, "loss", None)),
        "optimizer": optimizer and type(optimizer).__name__,
        "learning_rate": rate and float(f"{rate:.7g}"),
        "batch_size": batch_size,
        "samples": samples,
        "validation_samples": held_out,
    }


def _learning_rate(keras: Any, optimizer: Any) -> float | None:
    rate = optimizer.learning_rate
    if hasattr(keras, "ops"):
        return scalar(keras.ops.convert_to_numpy(rate))
    if callable(rate):  # a legacy optimiser gives its schedule
        return None
    return scalar(rate)


def _loss_name(loss: Any) -> Any:
    if isinstance(loss, dict):
        return {name: _loss_name(each) for name, each in loss.items()}
    if isinstance(loss, list | tuple):
        return [_loss_name(each) for each in loss]
    return getattr(loss, "name", None) or getattr(loss, "__name__", loss)


def _count(data: Any) -> int | None:
    while isinstance(data, dict | list | tuple) and data:
        if isinstance(data, dict):
            data = list(data.values())
        data = data[0]
    with suppress(Exception):
        if hasattr(data, "shape"):
            return int(data.shape[0])
        return len(data.dataset)
    return None


def for_keras(hooks: Hook | Iterable[Hook] | None = None, *, progress: bool = False) -> Any:
    """A Keras callback that runs `hooks`. Its `loop` holds the position and the history.

    Keras does not notify callbacks of an error or Ctrl-C. With no run active, put `fit` in a `with`
    block of this callback, so that the end methods run then too.

    `progress` adds trialrun's progress bar.
    """
    return _hooks_type()(hooks, progress)


@cache
def _hooks_type() -> Any:
    import keras

    class KerasHooks(CallbackBridge, keras.callbacks.Callback):  # type: ignore[misc]
        def on_train_begin(self, logs: Any = None) -> None:
            # Pass a lambda: on JAX, each read of `self.model` synchronises the weights.
            done = self.loop.begin(lambda: {"model": self.model}, self.params.get("epochs"), 0)
            if self.loop.stop_reason is not None:
                done = self.params["epochs"]
            self._resumed = done > 0
            if self._resumed:
                self.model._initial_epoch = done  # as Keras's own BackupAndRestore does

        def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
            if self._resumed:
                self.model._initial_epoch, self._resumed = None, False
            self._loss, self._validated = 0.0, set[str]()
            self.loop.begin_epoch(self.params.get("steps"), epoch)

        def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
            self.loop.begin_step(1)

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            values, steps = (
                dict(logs or {}),
                self.loop.skip_to(batch + 1),
            )  # with steps_per_execution
            if "loss" in values:  # Keras gives the epoch's mean so far
                total = float(values["loss"]) * self.loop.batch
                values["loss"], self._loss = (total - self._loss) / steps, total
            self.loop.end_step(values)
            if self.loop.stop_reason is not None:
                self.model.stop_training = True

        def on_test_begin(self, logs: Any = None) -> None:
            self.loop.begin_evaluation()

        def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
            self.loop.end_evaluation_step()

        def on_test_end(self, logs: Any = None) -> None:
            self._validated = {f"val_{name}" for name in logs or {}}
            self.loop.end_evaluation(logs or {})

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            self.loop.end_epoch({k: v for k, v in (logs or {}).items() if k not in self._validated})
            if self.loop.stop_reason is not None:
                self.model.stop_training = True

        def on_train_end(self, logs: Any = None) -> None:
            if self._resumed:
                self.model._initial_epoch = None
            self.loop.end()

    return KerasHooks
