"""As `optuna.study`."""

from __future__ import annotations

import gc
import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from trialrun import pruners as native_pruners
from trialrun._api.study import Study as NativeStudy
from trialrun._errors import Exhausted, FlagError, Pruned, Rejected, UsageError, say
from trialrun._exec.devices import usable_cores
from trialrun._store.layout import runs_root
from trialrun._store.record import read_record
from trialrun._store.studies import study_names
from trialrun._study.config import PRUNERS
from trialrun._values.formatting import format_short, headline
from trialrun._values.validation import read_algorithm
from trialrun.compat._refusal import refuse, refusing
from trialrun.compat.optuna import logging
from trialrun.compat.optuna._results import Results, StudyDirection
from trialrun.compat.optuna.exceptions import DuplicatedStudyError, TrialPruned
from trialrun.compat.optuna.pruners import MedianPruner
from trialrun.compat.optuna.samplers import _Sampling
from trialrun.compat.optuna.trial import FrozenTrial, Trial, TrialState

__all__ = ["Study", "StudyDirection", "create_study", "get_all_study_names", "load_study"]


class _AdvisoryPruner:
    """In Optuna a pruner only advises, and the objective decides."""

    def __init__(self, pruner: Any) -> None:
        self._pruner = read_algorithm("pruner", pruner or MedianPruner(), PRUNERS, "judge")
        self.reasons: dict[int, str | None] = {}

    def judge(self, search: native_pruners.Search, trial: native_pruners.Trial) -> None:
        self.reasons[trial.number - 1] = self._pruner.judge(search, trial)


class Study(Results):
    """A study with Optuna's API, as returned by `create_study` or `load_study`."""

    def __init__(self, name: str | None, goal: dict[str, Any], sampler: Any, pruner: Any) -> None:
        sampling = sampler if isinstance(sampler, _Sampling) else _Sampling(sampler)
        self._advice, self._stopped = _AdvisoryPruner(pruner), False
        self._options: dict[str, Any] = {"pruner": self._advice, "first": []}
        self._options |= goal | vars(sampling)
        super().__init__(NativeStudy(name, **self._options))
        self._open: dict[int, Trial] = {}

    def optimize(
        self,
        func: Callable[[Trial], Any],
        n_trials: int | None = None,
        timeout: float | None = None,
        n_jobs: int = 1,
        catch: Iterable[type[Exception]] | type[Exception] = (),
        callbacks: Iterable[Callable[[Study, FrozenTrial], None]] | None = None,
        gc_after_trial: bool = False,
        show_progress_bar: bool = False,
    ) -> None:
        """Run `n_trials` more trials in `n_jobs` threads. It prints a line for each, not a bar."""
        caught = tuple(catch) if isinstance(catch, Iterable) else (catch,)
        turns = iter(itertools.count() if n_trials is None else range(n_trials))
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        listeners, self._stopped = list(callbacks or ()), False
        if n_trials and (coordinator := self.native._coordinator):
            coordinator.search.budget = coordinator.store.count + n_trials

        def work() -> None:
            try:
                while time.monotonic() < deadline and not self._stopped:
                    if next(turns, None) is None:
                        return
                    trial = self._run(func, caught)
                    for callback in listeners:
                        callback(self, trial)
                    if gc_after_trial:
                        gc.collect()
            except Exhausted as end:
                self._say(str(end))
            except BaseException:
                self.stop()
                raise

        if n_jobs == 1:
            return work()
        threads = n_jobs if n_jobs > 0 else max(int(usable_cores()), 1)
        with ThreadPoolExecutor(threads) as pool:
            try:
                for job in [pool.submit(work) for _ in range(threads)]:
                    job.result()
            finally:
                self.stop()

    def stop(self) -> None:
        self._stopped = True

    def enqueue_trial(self, params: Mapping[str, Any], skip_if_exists: bool = False) -> None:
        taken = itertools.chain(self._options["first"], (trial.params for trial in self.trials))
        if skip_if_exists and dict(params) in taken:
            return
        self._options["first"].append(dict(params))
        self.native = NativeStudy(self.study_name, **self._options)

    def ask(self) -> Trial:
        trial = Trial(self, self.native.ask())
        self._open[trial.number] = trial
        return trial

    def tell(
        self, trial: Trial | int, values: Any = None, state: TrialState | None = None
    ) -> FrozenTrial:
        number = trial if isinstance(trial, int) else trial.number
        if number not in self._open:
            raise UsageError(f"trial {number} is not one that ask() gave and that is still open.")
        ends = {TrialState.PRUNED: TrialPruned(), TrialState.FAIL: RuntimeError("told as failed")}
        return self._end(self._open[number], values, ends.get(state or TrialState.COMPLETE))

    def _run(self, func: Callable[[Trial], Any], caught: tuple[type, ...]) -> FrozenTrial:
        while True:
            trial = self.ask()
            try:
                value = func(trial)
            except Rejected as repeat:  # it leaves no record, and another takes its place
                self._open.pop(trial.number).run.__exit__(None, repeat, None)
            except BaseException as error:
                if isinstance(error, FlagError):
                    self._open.pop(trial.number).run.__exit__(None, error, None)
                    raise
                frozen = self._end(trial, None, error)
                if isinstance(error, (TrialPruned, Pruned, *caught)):
                    return frozen
                raise
            else:
                return self._end(trial, value, None)

    def _end(self, trial: Trial, value: Any, error: BaseException | None) -> FrozenTrial:
        del self._open[trial.number]
        reason = self._advice.reasons.pop(trial.number, None)
        value = value[0] if isinstance(value, Sequence) and len(value) == 1 else value
        if isinstance(error, TrialPruned):
            error = Pruned(reason or str(error) or "it raised TrialPruned")
        elif error is None and (value is None or value != value):
            error = ValueError(f"the objective's value is {value}")
        if error is None:
            trial.run.finish(value)
        else:
            trial.run.__exit__(None, error, None)
        frozen = FrozenTrial(record := read_record(trial.run.dir), self._objective)
        flags = " ".join(f"{name}={format_short(each)}" for name, each in frozen.params.items())
        result = record.reason or headline(record.error or "") or format_short(frozen.value)
        self._say(f"trial {frozen.number} {record.status} ({flags}): {result}")
        return frozen

    def _say(self, message: str) -> None:
        if logging.get_verbosity() <= logging.INFO:
            say(message)

    __getattr__ = refusing("Study")


def create_study(
    *,
    storage: Any = None,
    sampler: Any = None,
    pruner: Any = None,
    study_name: str | None = None,
    direction: str | StudyDirection | None = None,
    load_if_exists: bool = False,
    directions: Sequence[str | StudyDirection] | None = None,
) -> Study:
    """Create a study in the runs folder. Without `storage`, a name that is taken gets a suffix."""
    if directions is not None and len(directions) != 1:
        refuse("a study with several directions", "Return one number, and log the rest.")
    way = directions[0] if directions else direction or "minimize"
    way = way.name.lower() if isinstance(way, StudyDirection) else way
    if way not in ("minimize", "maximize"):
        raise UsageError(f"direction is 'minimize' or 'maximize', got {way!r}.")
    taken = get_all_study_names(storage)
    if study_name in taken and storage is None:  # in Optuna it would be a new one, in memory
        names = (f"{study_name}-{number}" for number in itertools.count(2))
        study_name = next(name for name in names if name not in taken)
    elif study_name in taken and load_if_exists:
        return load_study(study_name=study_name, storage=storage, sampler=sampler, pruner=pruner)
    elif study_name in taken:
        raise DuplicatedStudyError(
            f"there is a study {study_name!r} already. Give another name, or load_if_exists=True."
        )
    study = Study(study_name, {way: "value"}, sampler, pruner)
    unused = "" if storage is None else " Nothing is read from or written to the storage given."
    study._say(f"study {study.study_name} is kept in {runs_root()}.{unused}")
    return study


def load_study(
    *, study_name: str | None, storage: Any = None, sampler: Any = None, pruner: Any = None
) -> Study:
    names = get_all_study_names(storage)
    if study_name is None and len(names) == 1:
        study_name = names[0]
    if study_name not in names:
        raise KeyError(f"there is no study {study_name!r} in {runs_root()}; it holds {names}.")
    was = NativeStudy(study_name)._objective
    return Study(study_name, {was.direction: was.metric, "score": was.score}, sampler, pruner)


def get_all_study_names(storage: Any = None) -> list[str]:
    if not isinstance(storage, str | None):
        refuse("a storage object", "Studies are kept in TRIALRUN_DIR, by default ./trialruns.")
    return study_names(runs_root())


__getattr__ = refusing("optuna.study")
