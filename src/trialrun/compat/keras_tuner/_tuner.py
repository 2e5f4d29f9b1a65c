"""Running a search's trials."""

from __future__ import annotations

import copy
import math
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any, cast

from trialrun._api.tuning import tune
from trialrun._errors import Pruned, TrialrunError, UsageError, suggest
from trialrun._exec.in_process.filled_caches import FilledCaches
from trialrun._loop.models import is_keras_model, is_torch_module
from trialrun._run.run import Run, state_of
from trialrun._store.layout import StrPath
from trialrun._store.write.events import scalar, single_numbers
from trialrun._study.inputs.program import AdaptedFunction
from trialrun._study.running_trial import RunningTrial
from trialrun._values.validation import read_count
from trialrun.compat._forwarding import original
from trialrun.compat._refusal import refuse, refuse_given, refusing
from trialrun.compat.keras_tuner._program import WAYS_ON, slice_of_search
from trialrun.compat.keras_tuner._project import TunerProject
from trialrun.compat.keras_tuner._space import Built, HyperModel, of_a_trial
from trialrun.compat.keras_tuner._trial import TunerTrial
from trialrun.compat.keras_tuner.errors import FatalTypeError
from trialrun.compat.keras_tuner.oracles import _Oracle
from trialrun.integrations._keras import is_fitting

Logs = Mapping[str, Any] | None
# Subclasses override these in KerasTuner. Here nothing would call them.
_INTERNALS = ("_build_and_fit_model", "_build_hypermodel", "_build_model", "_try_build")


class _BadResult(UsageError, FatalTypeError):
    """`run_trial` gave no score. It is a fault of the code, so it ends the search."""


class _TooManyFailures(TrialrunError, RuntimeError):
    pass


class Tuner(TunerProject):
    """KerasTuner's `Tuner`. trialrun adds `pruner` and `accept_changes`, as in `tr.tune`."""

    def __init__(
        self,
        oracle: _Oracle,
        hypermodel: Any = None,
        *,
        directory: StrPath | None = None,
        project_name: str | None = None,
        overwrite: bool = False,
        executions_per_trial: int = 1,
        pruner: Any = "none",
        accept_changes: bool = False,
        **others: Any,
    ) -> None:
        for name in ("max_model_size", "optimizer", "loss", "metrics", "distribution_strategy"):
            setattr(self, name, others.pop(name, None))
        refuse_given("Tuner", others)
        if "KERASTUNER_ORACLE_IP" in os.environ:
            refuse("a search with a chief (KERASTUNER_ORACLE_IP)", "tr.tune runs several workers.")
        for name in _INTERNALS:
            if hasattr(type(self), name):
                refuse(f"an override of Tuner.{name}", "Override run_trial, or HyperModel.fit.")
        if not isinstance(oracle, _Oracle):
            refuse(f"the oracle {type(oracle).__name__}", "Use one from trialrun's `oracles`.")
        if hypermodel is None and type(self).run_trial is Tuner.run_trial:
            raise UsageError("a tuner needs a hypermodel, or a run_trial method of its own.")
        if not (hypermodel is None or hasattr(hypermodel, "build") or callable(hypermodel)):
            raise UsageError(f"a hypermodel is a function or a HyperModel, got {hypermodel!r:.60}.")
        if hypermodel is not None and not hasattr(hypermodel, "build"):
            hypermodel = Built(hypermodel)
        self.hypermodel = hypermodel or HyperModel()
        self.executions_per_trial = read_count("executions_per_trial", executions_per_trial)
        self._pruner = pruner
        self._accepts_changes = accept_changes
        self._failures = 0
        super().__init__(oracle, directory, project_name, overwrite)

    def search(self, *args: Any, **kwargs: Any) -> None:
        """Run the search. The arguments go to `run_trial`, and from there to `fit`."""

        caches = FilledCaches()
        model = self.hypermodel

        def trial(run: Run) -> float | None:
            build = model._build if isinstance(model, Built) else model.build
            parts: list[Any] = [self.run_trial, build, getattr(model, "fit", None)]
            for part in filter(None, parts):
                caches.renew(state_of(run), part)
            return self._attempt(run, args, kwargs)

        oracle = self.oracle
        self._failures = 0
        goal: dict[str, Any] = {f"{oracle.objective.direction}imize": oracle.objective.name}
        self.on_search_begin()
        if oracle._plan() is not None:
            tune(
                AdaptedFunction(trial, slice_of_search(self), WAYS_ON),
                **goal,
                accept_changes=self._accepts_changes,
                score="best",
                trials=oracle._total or oracle.max_trials,
                study=self.project_name,
                seed=oracle.seed,
                sampler=oracle._sampler,
                pruner=self._pruner,
                retries=oracle.max_retries_per_trial,
                verbose=kwargs.get("verbose") != 0,
                dir=self.project_dir,
            )
        self.on_search_end()

    def on_search_begin(self) -> None:
        """For an override."""

    def on_search_end(self) -> None:
        """For an override."""

    def pre_create_trial(self) -> None:
        """For an override."""

    def on_trial_begin(self, trial: TunerTrial) -> None:
        """For an override. The trial has yet to ask for its hyperparameters."""

    def on_trial_end(self, trial: TunerTrial) -> None:
        """For an override. The trial has its `status` and `score`, and is not yet ranked."""

    def run_trial(self, trial: TunerTrial, *args: Any, **kwargs: Any) -> Any:
        """An override may return a `History`, a dict, a number, a list of those, or nothing."""
        hp = trial.hyperparameters
        results = []
        given = kwargs.pop("callbacks", None) or []
        for execution in range(self.executions_per_trial):
            model = self._build(hp, trial._parent)
            callbacks = [_fresh(each) for each in given]
            for board in [each for each in callbacks if type(each).__name__ == "TensorBoard"]:
                board.log_dir = os.path.join(board.log_dir, trial.trial_id, f"execution{execution}")
                callbacks += _hparams_callbacks(board.log_dir, trial)
            callbacks.append(_forwarder(self, trial, model))
            results.append(self.hypermodel.fit(hp, model, *args, **kwargs, callbacks=callbacks))
            if not trial._epochs:  # a `fit` of the user's own, which called no callback
                self._keep_if_best(trial, model, self._value(results[-1]))
        return results

    def on_epoch_begin(self, trial: TunerTrial, model: Any, epoch: int, logs: Logs = None) -> None:
        """Records that the epochs before this one are done."""
        if not is_fitting():
            trial._training.describe(lambda: {"epochs_done": trial._training.epoch})

    def on_batch_begin(self, trial: TunerTrial, model: Any, batch: int, logs: Logs = None) -> None:
        """Raises `Pruned` if the trial has been pruned since the previous batch."""
        trial._training.finish()

    def on_batch_end(self, trial: TunerTrial, model: Any, batch: int, logs: Logs = None) -> None:
        """Counts the step, and records a sample of the losses as `batch_loss`."""
        if not is_fitting():  # else it is being recorded already
            trial._training.end_batch((logs or {}).get("loss"))

    def on_epoch_end(self, trial: TunerTrial, model: Any, epoch: int, logs: Logs = None) -> None:
        """Records `logs`, keeps the model if this is its best epoch, and lets a pruner act."""
        self._end_epoch(trial, model, logs)
        if not is_fitting():
            trial._training.end_epoch(logs or {})
            trial._training.finish()

    def _end_epoch(self, trial: TunerTrial, model: Any, logs: Logs) -> None:
        trial._epochs += 1
        value = self.oracle._value_of(logs or {})
        self._keep_if_best(trial, model, value)
        if len(self.oracle._parts) > 1 and value is not None:
            trial.run.log({self.oracle.objective.name: value})

    def _keep_if_best(self, trial: TunerTrial, model: Any, value: float | None) -> None:
        loss = self.oracle._objective.loss(value)
        if loss < trial._saved_loss and (is_keras_model(model) or is_torch_module(model)):
            trial._saved_loss = loss
            self.save_model(trial.trial_id, model)

    def _attempt(self, run: Run, args: Any, kwargs: dict[str, Any]) -> float | None:
        oracle = self.oracle
        client = cast(RunningTrial, state_of(run).client)
        client.tolerate_failures()
        _notify(client, self.pre_create_trial)
        values, parent = oracle._plan(client.number) or ({}, None)
        if parent is not None:
            for name, value in parent.hyperparameters.values.items():
                if not name.startswith("tuner/"):
                    client.pin(name, value)
        hp = of_a_trial(
            run, oracle.hyperparameters, oracle.allow_new_entries, oracle.tune_new_entries
        )
        hp.values |= {name: run.hp.Fixed(name, value) for name, value in values.items()}
        trial = oracle._running = TunerTrial(oracle._id(client.number), run, hp)
        trial._parent = parent
        try:
            _notify(client, self.on_trial_begin, trial)
            score = self._score(trial, client, args, kwargs)
            trial.status = "COMPLETED"
            self._failures = 0
            return score
        except Pruned:
            trial.status = "STOPPED"
            raise
        except Exception as error:
            trial.status = "FAILED"
            self._count_failure(run, error)
            raise
        finally:
            if trial.status != "RUNNING":
                _notify(client, self.on_trial_end, trial)
            oracle._running = None

    def _score(
        self, trial: TunerTrial, client: RunningTrial, args: Any, kwargs: dict[str, Any]
    ) -> float | None:
        """`None` leaves it to the study, which scores the recorded curve."""
        name = self.oracle.objective.name
        loss = self.oracle._objective.loss
        declare = getattr(self.hypermodel, "declare_hyperparameters", None)
        if declare:
            declare(trial.hyperparameters)
        result = self.run_trial(trial, *args, **kwargs)
        results = result if isinstance(result, list) else [result]
        for each in results:
            if isinstance(each, Mapping) and not trial._epochs:
                trial.run.log(single_numbers(each))
        score = self._value(result)
        if score is None:
            score = min(map(fmean, trial._updates.values()), key=loss, default=None)
        logged = client.progress.curve(name).values
        trial.score = score
        if score is None:
            trial.score = min(logged, key=loss, default=None)
        if trial.score is None:
            raise _BadResult(f"run_trial neither returned nor recorded {name!r}. Return it.")
        if math.isnan(trial.score):
            raise ValueError(f"the trial's {name} is NaN.")
        return score

    def _count_failure(self, run: Run, error: Exception) -> None:
        state = state_of(run)
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if "FatalError" in kinds:  # ours, or KerasTuner's own
            state.client.abort(error)
            return
        is_final = "FailedTrialError" in kinds
        if is_final:
            state.log.set(no_retry=True)
        earlier_failures = cast("RunningTrial", state.client).entry.failures
        if is_final or earlier_failures >= self.oracle.max_retries_per_trial:
            self._failures += 1
        if self._failures >= self.oracle.max_consecutive_failed_trials:
            fatal = _TooManyFailures(
                f"{self._failures} trials failed in a row. The last error: {error!r}"
            )
            fatal.__cause__ = error
            state.client.abort(fatal)

    def _value(self, result: Any) -> float | None:
        """The best epoch's value, averaged over executions. `None` means: score the curve."""
        oracle = self.oracle
        if result is None:
            return None
        if isinstance(result, list):
            values = [self._value(each) for each in result]
            if not values or None in values:
                return None
            return fmean(cast(list[float], values))
        metrics = getattr(result, "history", result)
        if not isinstance(metrics, Mapping):
            try:
                return float(scalar(result))
            except (TypeError, ValueError):
                wanted = "a number, a dict, a History or a list of those"
                raise _BadResult(f"a trial returns {wanted}, got {result!r:.80}.") from None
        names = [each.name for each in oracle._parts]
        missing = [name for name in names if name not in metrics]
        if missing:
            name = missing[0]
            kind = _BadResult if metrics is result else UsageError  # a History may be empty
            raise kind(f"the trial gave no {name!r}. {suggest(name, metrics, 'metrics')}")
        if metrics is result:
            return oracle._value_of(metrics)
        epochs = zip(*(metrics[name] for name in names), strict=False)
        values = [oracle._value_of(dict(zip(names, each, strict=True))) for each in epochs]
        return min(values, key=oracle._objective.loss, default=math.nan)

    __getattr__ = refusing("Tuner")


def _notify(client: RunningTrial, hook: Callable[..., None], *args: Any) -> None:
    """An error in a hook ends the search after this trial."""
    try:
        hook(*args)
    except Exception as error:
        client.abort(error)


def _fresh(callback: Any) -> Any:
    """A copy for one training. A callback that cannot be copied is shared among them."""
    with suppress(Exception):
        return copy.deepcopy(callback)
    return callback


def _hparams_callbacks(folder: str, trial: TunerTrial) -> list[Any]:
    """What fills TensorBoard's HParams tab. It needs TensorFlow."""
    if sys.modules["keras"].backend.backend() != "tensorflow":
        return []
    plain = {}
    for name, value in trial.hyperparameters.values.items():
        plain[name] = value if isinstance(value, int | float | str) else str(value)
    return [
        original("tensorboard.plugins.hparams.api").KerasCallback(folder, plain, trial.trial_id)
    ]


def _forwarder(tuner: Tuner, trial: TunerTrial, model: Any) -> Any:
    """A Keras callback that makes the tuner's `on_` calls."""
    import keras

    class Forwarder(keras.callbacks.Callback):  # type: ignore[misc]
        def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
            tuner.on_epoch_begin(trial, self.model, epoch, logs=logs)

        def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
            tuner.on_batch_begin(trial, self._model, batch, logs)

        def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
            tuner.on_batch_end(trial, self._model, batch, logs)

        def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
            tuner._end_epoch(trial, self.model, logs)  # an override need not call ours
            tuner.on_epoch_end(trial, self.model, epoch, logs=logs)

    forwarder = Forwarder()
    forwarder.set_model(model)
    return forwarder
