"""As `optuna.study`."""

from __future__ import annotations

import gc
import itertools
import math
import threading
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from trialrun import pruners as native_pruners
from trialrun._api.study import Study as NativeStudy
from trialrun._errors import Exhausted, FlagError, Pruned, Rejected, UsageError, warn
from trialrun._exec.devices import usable_cores
from trialrun._run.run import state_of
from trialrun._search.capabilities import Capability
from trialrun._store.layout import new_id, runs_root
from trialrun._store.record import read_record
from trialrun._store.studies import study_names
from trialrun._study.config import PRUNERS
from trialrun._study.coordinator import Coordinator
from trialrun._values.formatting import format_short, headline
from trialrun._values.validation import read_algorithm
from trialrun.compat._refusal import refuse, refusing
from trialrun.compat.optuna import logging
from trialrun.compat.optuna._frozen import CONSTRAINTS
from trialrun.compat.optuna._mirror import StudyCopy
from trialrun.compat.optuna._program import ObjectiveWatch
from trialrun.compat.optuna._results import Enqueued, Results, StudyDirection
from trialrun.compat.optuna.exceptions import DuplicatedStudyError, TrialPruned, _pruning_errors
from trialrun.compat.optuna.pruners import MedianPruner
from trialrun.compat.optuna.samplers import _is_optunas, _Sampling
from trialrun.compat.optuna.trial import FrozenTrial, Trial, TrialState

__all__ = [
    *("MaxTrialsCallback", "Study", "StudyDirection"),
    *("create_study", "get_all_study_names", "load_study"),
]


class _AdvisoryPruner:
    """In Optuna a pruner only advises, and the objective decides."""

    capabilities = (Capability.SEVERAL_OBJECTIVES.value,)  # such a study's trials never report

    def __init__(self) -> None:
        self.pruner: native_pruners.Pruner = native_pruners.Never()
        self.reasons: dict[int, str | None] = {}

    def judge(self, search: native_pruners.Search, trial: native_pruners.Trial) -> None:
        self.reasons[trial.number - 1] = self.pruner.judge(search, trial)


class _Storage:
    """The call by which Optuna's integrations keep something with a running trial."""

    def __init__(self, trials: Mapping[int, Trial]) -> None:
        self._trials = trials

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._trials[trial_id]._set_system_attr(key, value)

    __getattr__ = refusing("a storage")


class MaxTrialsCallback:
    def __init__(
        self, n_trials: int, states: Container[TrialState] | None = (TrialState.COMPLETE,)
    ) -> None:
        self._count, self._states = n_trials, states

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        if len(study.get_trials(states=self._states)) >= self._count:
            study.stop()


class Study(Results):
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

    def _attach(
        self, name: str | None, goal: dict[str, Any], sampler: Any, pruner: Any, root: Path | None
    ) -> None:
        own = None if _is_optunas(sampler) else sampler
        sampling = own if isinstance(own, _Sampling) else _Sampling(own)
        self._advice, self._stopped = _AdvisoryPruner(), False
        options = {"sampler": sampling.sampler, "seed": sampling.seed, "space": sampling.space}
        super().__init__(NativeStudy(name, pruner=self._advice, dir=root, **goal, **options))
        self._coordinator = cast(Coordinator, self.native._coordinator)
        self._coordinator.warn.silence("restart")  # steps may come in any order
        self._open: dict[int, Trial] = {}
        self._watch = ObjectiveWatch(self._coordinator)
        self._storage, self._lock = _Storage(self._open), threading.RLock()
        self._mirror: StudyCopy | None = None
        self._sampler, self.pruner = sampler, pruner or MedianPruner()
        self._waiting = self._stored_waiting(self._coordinator.store.rows)
        for key in self._waiting:
            self._coordinator.queue.add(key)

    @property
    def sampler(self) -> Any:
        return self._sampler

    @sampler.setter
    def sampler(self, sampler: Any) -> None:
        if isinstance(sampler, _Sampling):
            sampler = sampler.original
        if not _is_optunas(sampler):
            refuse("a change to one of trialrun's samplers", "Give it to load_study.")
        self._sampler = sampler

    @property
    def pruner(self) -> Any:
        return self._pruner

    @pruner.setter
    def pruner(self, pruner: Any) -> None:
        is_optunas = hasattr(pruner, "prune") and not hasattr(pruner, "judge")
        self._pruner, own = pruner, "none" if is_optunas else pruner
        self._advice.pruner = read_algorithm("pruner", own, PRUNERS, "judge")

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
                (logging._inform if self._coordinator.config.exhaustive else warn)(str(end))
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

    def enqueue_trial(
        self,
        params: Mapping[str, Any],
        user_attrs: Mapping[str, Any] | bool | None = None,
        skip_if_exists: bool = False,
    ) -> None:
        if isinstance(user_attrs, bool):  # `skip_if_exists` once came second
            return self.enqueue_trial(params, None, user_attrs)
        taken = (trial.system_attrs.get("fixed_params", trial.params) for trial in self.trials)
        if skip_if_exists and dict(params) in taken:
            return
        with self._lock:
            key = self._queue()
            self._waiting[key] = Enqueued(dict(params), dict(user_attrs or {}))
            self._store_waiting(key, self._waiting[key], self._coordinator.store.rows)

    def add_trial(self, trial: Any) -> None:
        """Record a trial from `create_trial` or from another study, with the present time."""
        if trial.state == TrialState.WAITING:
            return self.enqueue_trial(trial.system_attrs.get("fixed_params", {}), trial.user_attrs)
        if trial.values is not None and len(trial.values) != len(self.directions):
            raise UsageError(f"a trial has a value for each objective, got {trial.values}.")
        self._watch.before_add()
        with self._lock, self._coordinator.lock:
            store = self._coordinator.store
            waiting, store.waiting = store.waiting, []  # or a trial that was cut off would go first
            try:
                self._queue(first=True)
                added = self._begin()
            finally:
                store.waiting += waiting
        added._fixed = trial.params
        for name, distribution in trial.distributions.items():
            added._suggest(name, distribution)
        for step, value in sorted(trial.intermediate_values.items()):
            added.report(value, step)
        for key, value in trial.user_attrs.items():
            added.set_user_attr(key, value)
        for key, value in trial.system_attrs.items():
            added._set_system_attr(key, value)
        if trial.state == TrialState.PRUNED and trial.values is not None:
            state_of(added.run).log.set(pruned_values=list(trial.values))
        if trial.state != TrialState.RUNNING:
            self._end(added, trial.values, _error_of(trial.state))

    def add_trials(self, trials: Iterable[Any]) -> None:
        for trial in trials:
            self.add_trial(trial)

    def ask(self, fixed_distributions: Mapping[str, Any] | None = None) -> Trial:
        self._watch.before_ask()
        return self._ask(fixed_distributions)

    def _ask(self, fixed_distributions: Mapping[str, Any] | None = None) -> Trial:
        has_own_sampler = not _is_optunas(self.sampler)
        with self._lock:
            self._forget_taken()
            if not (has_own_sampler or self._waiting or self._coordinator.store.waiting):
                self._queue()
            trial = self._begin()
            entry = trial._client.entry
            enqueued = self._waiting.pop(entry.claim.get("row", ""), None)
            if trial.run.attempt > 1:
                trial._fixed = dict(entry.point)
            elif enqueued:
                trial._fixed = enqueued.params
                trial._set_system_attr("fixed_params", enqueued.params)
            is_optunas = hasattr(self.pruner, "prune") and not hasattr(self.pruner, "judge")
            if is_optunas or not has_own_sampler:
                trial._twin = self._ask_mirror(trial)
        for key, value in enqueued.user_attrs.items() if enqueued else ():
            trial.set_user_attr(key, value)
        for name, distribution in (fixed_distributions or {}).items():
            trial._suggest(name, distribution)
        return trial

    def tell(
        self,
        trial: Trial | int,
        values: Any = None,
        state: TrialState | None = None,
        skip_if_finished: bool = False,
    ) -> FrozenTrial:
        number = trial if isinstance(trial, int) else trial.number
        if number not in self._open:
            for each in self.trials:
                if skip_if_finished and each.number == number:
                    return each
            raise UsageError(f"trial {number} is not one that ask() gave and that is still open.")
        if state in (TrialState.RUNNING, TrialState.WAITING):
            raise UsageError(f"a trial is told as COMPLETE, PRUNED or FAIL, got {state}.")
        if state == TrialState.COMPLETE and not _numbers(values, len(self.directions)):
            raise UsageError(f"a COMPLETE trial has a number for each objective, got {values!r}.")
        if (error := _error_of(state)) and values is not None:
            raise UsageError(f"a trial that is told as {state} takes no values. Leave them out.")
        return self._end(self._open[number], values, error)

    def _forget_taken(self) -> None:
        """Drop the enqueued trials that another process has started."""
        if self._waiting:
            with self._coordinator.lock:
                self._coordinator.store.sync()
            for key in self._waiting.keys() & self._coordinator.store.rows:
                del self._waiting[key]

    def _queue(self, first: bool = False) -> str:
        """Queue a trial for which trialrun's sampler proposes nothing."""
        with self._coordinator.lock:
            self._coordinator.queue.add(key := new_id(), first)
        return key

    def _begin(self) -> Trial:
        trial = Trial(self, self.native.ask())
        self._open[trial.number] = self._own[trial.number] = trial
        return trial

    def _ask_mirror(self, trial: Trial) -> Any:
        mirror = self._mirror = self._mirror or StudyCopy(self, trial.number)
        mirror.copy.stop, mirror.copy.pruner = self.stop, self.pruner
        if _is_optunas(self.sampler):
            mirror.copy.sampler = self.sampler
        return mirror.ask(trial.number, trial._fixed, len(self._coordinator.store.finished))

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

    def _end(self, trial: Trial, value: Any, error: BaseException | None) -> FrozenTrial:
        reason, values = self._advice.reasons.pop(trial.number, None), []
        if isinstance(error, _pruning_errors()):
            error = Pruned(reason or str(error) or "it raised TrialPruned")
        elif error is None and not (values := _numbers(value, len(self.directions))):
            error = ValueError(f"the objective's value is {value!r:.80}")
        try:
            if trial._twin is not None and self._mirror:
                state = TrialState.PRUNED if isinstance(error, Pruned) else TrialState.FAIL
                told = self._mirror.tell(trial._twin, values, state if error else None)
                for key in told.system_attrs.keys() & {CONSTRAINTS}:  # from a `constraints_func`
                    trial._set_system_attr(key, told.system_attrs[key], in_twin=False)
        finally:
            del self._open[trial.number]
            if error is None:
                trial.run.finish(dict(zip(self._objectives, values, strict=True)))
            else:
                trial.run.__exit__(None, error, None)
        frozen = self._frozen(record := read_record(trial.run.dir))
        flags = " ".join(f"{name}={format_short(each)}" for name, each in frozen.params.items())
        result = (
            record.reason or headline(record.error or "") or ", ".join(map(format_short, values))
        )
        logging._inform(f"trial {frozen.number} {record.status} ({flags}): {result}")
        return frozen

    __getattr__ = refusing("Study")


def _error_of(state: TrialState | None) -> Exception | None:
    if state == TrialState.PRUNED:
        return TrialPruned()
    return RuntimeError("told as failed") if state == TrialState.FAIL else None


def _numbers(value: Any, count: int) -> list[float]:
    """An objective's values; none unless there are `count` of them, and none is NaN."""
    with suppress(TypeError, ValueError):
        is_several = isinstance(value, Sequence) and not isinstance(value, str)
        values = list(map(float, value if is_several else [value]))
        if len(values) == count and not any(map(math.isnan, values)):
            return values
    return []


def _goal(direction: Any, directions: Sequence[Any] | None) -> dict[str, list[str]]:
    if direction is not None and directions is not None:
        raise UsageError("give either direction or directions.")
    ways = [direction or "minimize"] if directions is None else directions
    goal: dict[str, list[str]] = {}
    for at, way in enumerate(ways or [None]):
        way = getattr(way, "name", str(way)).lower()
        if way not in ("minimize", "maximize"):
            raise UsageError(f"direction is 'minimize' or 'maximize', got {way!r}.")
        goal.setdefault(way, []).append(f"value_{at}" if ways[1:] else "value")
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
    unused = "" if storage is None else " Nothing is read from or written to the storage given."
    logging._inform(f"study {study.study_name} is kept in {runs_root()}.{unused}")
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
