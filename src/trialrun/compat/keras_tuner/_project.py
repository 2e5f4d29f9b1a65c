"""The part of a tuner that keeps a project's folder, and reads its results."""

import json
import math
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from trialrun._api.managing import archive, purge
from trialrun._errors import UsageError
from trialrun._flags.flag import Flag
from trialrun._log import logger
from trialrun._loop.models import is_keras_model, load_all, save_all
from trialrun._store.catalog.catalog import Catalog
from trialrun._store.layout import StrPath, runs_root
from trialrun._store.studies import StudyFolder
from trialrun.compat.keras_tuner._space import HyperModel, HyperParameters
from trialrun.compat.keras_tuner._trial import Trial
from trialrun.compat.keras_tuner.errors import FailedTrialError
from trialrun.compat.keras_tuner.oracles import _Oracle
from trialrun.integrations._keras import clear_state

_BUILD = "build_config.json"


class TunerProject:
    hypermodel: HyperModel
    max_model_size: int | None = None
    optimizer: Any = None
    loss: Any = None
    metrics: Any = None
    distribution_strategy: Any = None

    def __init__(
        self, oracle: _Oracle, directory: StrPath | None, name: str | None, overwrite: bool
    ) -> None:
        self.oracle, self.directory = oracle, directory
        self.project_name = name or "untitled_project"
        root = runs_root(directory and Path(directory) / self.project_name)
        self.project_dir = str(root)
        folder = oracle._folder = StudyFolder(root, self.project_name)
        if overwrite and folder.exists():
            records = Catalog(root).trials(folder.name)
            if records:
                purge(archive(records, dir=root), dir=root)
            folder.delete()
        elif not (overwrite or folder.exists()) and (root / "oracle.json").exists():
            logger.info(
                f"the trials that KerasTuner itself left in {root} are neither read nor changed."
            )

    def get_trial_dir(self, trial_id: str) -> str:
        return str(self.oracle.get_trial(trial_id)._folder)

    def get_best_hyperparameters(self, num_trials: int = 1) -> list[HyperParameters]:
        return [trial.hyperparameters for trial in self.oracle.get_best_trials(num_trials)]

    def get_best_models(self, num_models: int = 1) -> list[Any]:
        """The best trials' models, each with the weights of its best epoch."""
        return [self.load_model(trial) for trial in self.oracle.get_best_trials(num_models)]

    def save_model(self, trial_id: str, model: Any, step: int = 0) -> None:
        folder = Path(self.get_trial_dir(trial_id))
        save_all({"model": model}, folder)
        if is_keras_model(model):
            (folder / _BUILD).write_text(json.dumps(model.get_build_config(), default=list))

    def load_model(self, trial: Trial) -> Any:
        if not any(trial._folder.glob("model.*")):
            raise UsageError(
                f"trial {trial.trial_id} saved no model. In run_trial, call "
                "self.on_epoch_end(trial, model, epoch, logs) or self.save_model(trial.trial_id, "
                "model); or override load_model."
            )
        return self._build(trial.hyperparameters, trial)

    def _build(self, hp: HyperParameters, weights_of: Trial | None = None) -> Any:
        if "keras" in sys.modules:
            clear_state()
        scope = nullcontext()
        if self.distribution_strategy is not None:
            scope = self.distribution_strategy.scope()
        if not getattr(self.hypermodel, "tunable", True):
            hp = hp.copy()
        with scope:
            model = self.hypermodel.build(hp)
            if self.optimizer or self.loss or self.metrics:
                self._recompile(model)
            if weights_of is not None:
                if is_keras_model(model) and not model.built:
                    model.build_from_config(json.loads((weights_of._folder / _BUILD).read_text()))
                load_all({"model": model}, weights_of._folder)
        if self.max_model_size and model.built:
            size = sum(math.prod(each.shape) for each in model.trainable_weights)
            if size > self.max_model_size:
                raise FailedTrialError(f"the model has {size} weights, more than max_model_size.")
        return model

    def _recompile(self, model: Any) -> None:
        optimizers = sys.modules["keras"].optimizers
        optimizer = self.optimizer
        if optimizer and not isinstance(optimizer, str):  # each model needs one of its own
            optimizer = optimizers.deserialize(optimizers.serialize(optimizer))
        model.compile(
            optimizer=optimizer or model.optimizer,
            loss=self.loss or model.loss,
            metrics=self.metrics or (model.get_compile_config() or {}).get("metrics"),
        )

    def reload(self) -> None:
        """Results are read from the folder each time, so there is nothing to do."""

    def results_summary(self, num_trials: int = 10) -> None:
        objective = self.oracle.objective
        print("Results summary", f"Results in {self.project_dir}", sep="\n")
        print(f"Showing {num_trials} best trials")
        print(f'Objective(name="{objective.name}", direction="{objective.direction}")')
        for trial in self.oracle.get_best_trials(num_trials):
            print()
            trial.summary()

    def search_space_summary(self, extended: bool = False) -> None:
        """Print what a model built with the defaults declares, and what the trials so far did."""
        given = self.oracle.hyperparameters
        hp = HyperParameters() if given is None else given.copy()
        if type(self.hypermodel) is not HyperModel and self.oracle.tune_new_entries:
            self.hypermodel.build(hp)
        declared = map(Flag.from_json, self.oracle._folder.read_space().get("flags", ()))
        flags = {flag.name: flag for flag in declared} | hp._held.flags
        print("Search space summary", f"Default search space size: {len(flags)}", sep="\n")
        for name, flag in flags.items():
            shown = flag.default if flag.domain is None else flag.domain
            print(f"{name} = {shown}")
