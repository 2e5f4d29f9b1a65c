"""A trial, in progress or read back."""

import math
from pathlib import Path

from trialrun._run.run import Run
from trialrun._store import layout
from trialrun._store.record import Record
from trialrun.compat._refusal import refusing
from trialrun.compat.keras_tuner._space import HyperParameters
from trialrun.integrations import Training

_STATUSES = {"running": "RUNNING", "completed": "COMPLETED", "pruned": "STOPPED"}


class Trial:
    """A trial that was read from its folder. `record` is its trialrun `Record`."""

    def __init__(self, trial_id: str, record: Record) -> None:
        self.trial_id, self.record = trial_id, record
        self.hyperparameters = HyperParameters(record.flags)
        self.status = _STATUSES.get(record.status, "FAILED")
        self.score = record.score
        self.message = record.error or record.reason
        self._folder: Path = record.dir / layout.FILES

    def summary(self) -> None:
        values = (f"{name}: {value}" for name, value in self.hyperparameters.values.items())
        print(f"Trial {self.trial_id} summary", "Hyperparameters:", *values, sep="\n")
        print(self.message or f"Score: {self.score}")

    __getattr__ = refusing("Trial", {"metrics": "Use trial.record.history(NAME)."})


class TunerTrial:
    """The running trial that is passed to `run_trial`. `run` is its trialrun `Run`."""

    status = "RUNNING"
    score: float | None = None

    def __init__(self, trial_id: str, run: Run, hyperparameters: HyperParameters) -> None:
        self.trial_id, self.run, self.hyperparameters = trial_id, run, hyperparameters
        self._folder = run.run_dir()
        self._training = Training()
        self._saved_loss = math.inf  # of the weights that are kept
        self._epochs = 0
        self._parent: Trial | None = None  # whose training it continues
        self._updates: dict[object, list[float]] = {}  # the objective's values, by step

    __getattr__ = refusing("Trial", {"metrics": "Use trial.run.log({NAME: VALUE})."})
