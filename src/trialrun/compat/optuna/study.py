"""As `optuna.study`."""

from __future__ import annotations

import gc
import itertools
import math
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from trialrun._api.study import Study as NativeStudy
from trialrun._errors import Exhausted, FlagError, Pruned, Rejected, UsageError
from trialrun._exec.devices import usable_cores
from trialrun._log import logger
from trialrun._run.run import state_of
from trialrun._store.layout import runs_root
from trialrun._store.studies import study_names
from trialrun.compat._refusal import refuse, refusing
from trialrun.compat.optuna import logging
from trialrun.compat.optuna._ask_and_tell import AskAndTell
from trialrun.compat.optuna._results import StudyDirection
from trialrun.compat.optuna.exceptions import DuplicatedStudyError, _pruning_errors
from trialrun.compat.optuna.trial import FrozenTrial, Trial, TrialState

__all__ = [
    *("MaxTrialsCallback", "Study", "StudyDirection"),
    *("create_study", "get_all_study_names", "load_study"),
]


class MaxTrialsCallback:
    def __init__(
        self, n_trials: int, states: Container[TrialState] | None = (TrialState.COMPLETE,)
    ) -> None:
        self._count, self._states = n_trials, states

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        if len(study.get_trials(states=self._states)) >= self._count:
            study.stop()


class Study(AskAndTell):
    """A study with Optuna's API, as returned by `create_study` or `load_study`."""

    def __init__(self, name: str | None, goal: dict[str, Any], sampler: Any, pruner: Any) -> None:
        """`goal` are further arguments of `tr.Study`."""
        self._attach(name, goal, sampler, pruner, None)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle refers to the study in its runs folder, and holds the sampler and the pruner."""
        state = {"name": self.study_name, "root": self.native._folder.root.absolute()}
        return state | {"sampler": self.sampler, "pruner": self.pruner}

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, root = state["name"], state["root"]
        if name not in study_names(root):  # the runs folder may have been moved
            root = runs_root()
        goal = NativeStudy(name, dir=root)._objective.as_arguments()
        self._attach(name, goal, state["sampler"], state["pruner"], root)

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
        if not isinstance(catch, Iterable):
            catch = (catch,)
        caught = tuple(catch)
        turns: Iterator[int] = itertools.count()
        if n_trials is not None:
            turns = iter(range(n_trials))
        deadline = math.inf
        if timeout is not None:
            deadline = time.monotonic() + timeout
        listeners = list(callbacks or ())
        self._stopped = False
        self._watch.before_optimize(func)
        if n_trials:
            self._coordinator.search.budget = self._coordinator.store.count + n_trials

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
                if self._coordinator.config.exhaustive:
                    logging._inform(str(end))
                else:
                    logger.warning(str(end))
            except BaseException:
                self.stop()
                raise

        if n_jobs == 1:
            work()
            return
        threads = n_jobs
        if n_jobs <= 0:
            threads = max(int(usable_cores()), 1)
        with ThreadPoolExecutor(threads) as pool:
            try:
                for job in [pool.submit(work) for _ in range(threads)]:
                    job.result()
            finally:
                self.stop()

    def _run(self, func: Callable[[Trial], Any], caught: tuple[type, ...]) -> FrozenTrial:
        while True:
            trial = self._ask()
            trial._is_replaceable = True
            try:
                self.native._caches.renew(state_of(trial.run), func)
                value = func(trial)
            except Rejected as repeat:  # it leaves no record, and another takes its place
                self._open.pop(trial.number).run.__exit__(None, repeat, None)
            except BaseException as error:
                if isinstance(error, FlagError):
                    self._open.pop(trial.number).run.__exit__(None, error, None)
                    raise
                frozen = self._end(trial, None, error)
                if isinstance(error, (*_pruning_errors(), Pruned, *caught)):
                    return frozen
                raise
            else:
                return self._end(trial, value, None)

    __getattr__ = refusing("Study")


def _goal(direction: Any, directions: Sequence[Any] | None) -> dict[str, list[str]]:
    if direction is not None and directions is not None:
        raise UsageError("give either direction or directions.")
    if directions is None:
        directions = [direction or "minimize"]
    goal: dict[str, list[str]] = {}
    for at, way in enumerate(directions or [None]):
        way = getattr(way, "name", str(way)).lower()
        if way not in ("minimize", "maximize"):
            raise UsageError(f"direction is 'minimize' or 'maximize', got {way!r}.")
        name = f"value_{at}" if len(directions) > 1 else "value"
        goal.setdefault(way, []).append(name)
    return goal


def create_study(
    *,
    storage: Any = None,
    sampler: Any = None,
    pruner: Any = None,
    study_name: str | None = None,
    direction: str | StudyDirection | None = None,
    load_if_exists: bool = False,
    directions: Sequence[str | StudyDirection] | None = None,
    accept_changes: bool = False,
) -> Study:
    """Create a study in the runs folder. Without `storage`, a name that is taken gets a suffix."""
    goal = _goal(direction, directions)
    taken = get_all_study_names(storage)
    if study_name in taken and storage is None:  # in Optuna it would be a new one, in memory
        names = (f"{study_name}-{number}" for number in itertools.count(2))
        study_name = next(name for name in names if name not in taken)
    elif study_name in taken and load_if_exists:
        return load_study(
            study_name=study_name, sampler=sampler, pruner=pruner, accept_changes=accept_changes
        )
    elif study_name in taken:
        raise DuplicatedStudyError(
            f"there is a study {study_name!r} already. Give another name, or load_if_exists=True."
        )
    study = Study(study_name, {**goal, "accept_changes": accept_changes}, sampler, pruner)
    message = f"study {study.study_name} is kept in {runs_root()}."
    if storage is not None:
        message += " Nothing is read from or written to the storage given."
    logging._inform(message)
    return study


def load_study(
    *,
    study_name: str | None,
    storage: Any = None,
    sampler: Any = None,
    pruner: Any = None,
    accept_changes: bool = False,
) -> Study:
    names = get_all_study_names(storage)
    if study_name is None and len(names) == 1:
        study_name = names[0]
    if study_name not in names:
        raise KeyError(f"there is no study {study_name!r} in {runs_root()}; it holds {names}.")
    was = NativeStudy(study_name)._objective
    return Study(
        study_name, was.as_arguments() | {"accept_changes": accept_changes}, sampler, pruner
    )


def get_all_study_names(storage: Any = None) -> list[str]:
    if not isinstance(storage, str | None):
        refuse("a storage object", "Studies are kept in TRIALRUN_DIR, by default ./trialruns.")
    return study_names(runs_root())


__getattr__ = refusing("optuna.study")
