"""Queueing, starting and ending the trials of an Optuna study."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from trialrun import pruners as native_pruners
from trialrun._api.study import Study as NativeStudy
from trialrun._errors import Pruned, UsageError
from trialrun._log import logger
from trialrun._run.run import state_of
from trialrun._search.capabilities import Capability
from trialrun._store.layout import new_id
from trialrun._store.record import read_record
from trialrun._study.config import PRUNERS
from trialrun._study.coordinator import Coordinator
from trialrun._values.formatting import format_short, headline
from trialrun._values.validation import read_algorithm
from trialrun.compat._refusal import refuse, refusing
from trialrun.compat.optuna import logging
from trialrun.compat.optuna._frozen import CONSTRAINTS
from trialrun.compat.optuna._mirror import StudyCopy
from trialrun.compat.optuna._program import ObjectiveWatch
from trialrun.compat.optuna._results import Enqueued, Results
from trialrun.compat.optuna.exceptions import TrialPruned, _pruning_errors
from trialrun.compat.optuna.pruners import MedianPruner
from trialrun.compat.optuna.samplers import _is_optunas, _Sampling
from trialrun.compat.optuna.trial import FrozenTrial, Trial, TrialState

if TYPE_CHECKING:
    from trialrun.compat.optuna.study import Study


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


class AskAndTell(Results):
    """The part of `Study` that handles one trial at a time."""

    def _attach(
        self, name: str | None, goal: dict[str, Any], sampler: Any, pruner: Any, root: Path | None
    ) -> None:
        if isinstance(sampler, _Sampling):
            sampling = sampler
        elif _is_optunas(sampler):
            sampling = _Sampling(None)
        else:
            sampling = _Sampling(sampler)
        self._advice = _AdvisoryPruner()
        self._stopped = False
        options = {"sampler": sampling.sampler, "seed": sampling.seed, "space": sampling.space}
        super().__init__(NativeStudy(name, pruner=self._advice, dir=root, **goal, **options))
        self._coordinator = cast(Coordinator, self.native._coordinator)
        logger.silence("restart", self._coordinator)  # steps may come in any order
        self._open: dict[int, Trial] = {}
        self._watch = ObjectiveWatch(self._coordinator)
        self._storage = _Storage(self._open)
        self._lock = threading.RLock()
        self._mirror: StudyCopy | None = None
        self._sampler = sampler
        self.pruner = pruner or MedianPruner()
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
        self._pruner = pruner
        if self._has_optunas_pruner():
            pruner = "none"
        self._advice.pruner = read_algorithm("pruner", pruner, PRUNERS, "judge")

    def _has_optunas_pruner(self) -> bool:
        return hasattr(self.pruner, "prune") and not hasattr(self.pruner, "judge")

    def stop(self) -> None:
        self._stopped = True

    def enqueue_trial(
        self,
        params: Mapping[str, Any],
        user_attrs: Mapping[str, Any] | bool | None = None,
        skip_if_exists: bool = False,
    ) -> None:
        if isinstance(user_attrs, bool):  # `skip_if_exists` once came second
            skip_if_exists = user_attrs
            user_attrs = None
        if skip_if_exists:
            taken = [trial.system_attrs.get("fixed_params", trial.params) for trial in self.trials]
            if dict(params) in taken:
                return
        with self._lock:
            key = self._queue()
            self._waiting[key] = Enqueued(dict(params), dict(user_attrs or {}))
            self._store_waiting(key, self._waiting[key], self._coordinator.store.rows)

    def add_trial(self, trial: Any) -> None:
        """Record a trial from `create_trial` or from another study, with the present time."""
        if trial.state == TrialState.WAITING:
            self.enqueue_trial(trial.system_attrs.get("fixed_params", {}), trial.user_attrs)
            return
        if trial.values is not None and len(trial.values) != len(self.directions):
            raise UsageError(f"a trial has a value for each objective, got {trial.values}.")
        self._watch.before_add()
        with self._lock, self._coordinator.lock:
            store = self._coordinator.store
            waiting = store.waiting
            store.waiting = []  # or a trial that was cut off would go first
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
            if self._has_optunas_pruner() or not has_own_sampler:
                trial._twin = self._ask_mirror(trial)
        if enqueued:
            for key, value in enqueued.user_attrs.items():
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
        error = _error_of(state)
        if error is not None and values is not None:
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
        key = new_id()
        with self._coordinator.lock:
            self._coordinator.queue.add(key, first)
        return key

    def _begin(self) -> Trial:
        trial = Trial(cast("Study", self), self.native.ask())
        self._open[trial.number] = self._own[trial.number] = trial
        return trial

    def _ask_mirror(self, trial: Trial) -> Any:
        if self._mirror is None:
            self._mirror = StudyCopy(self, trial.number)
        mirror = self._mirror
        mirror.copy.stop = self.stop
        mirror.copy.pruner = self.pruner
        if _is_optunas(self.sampler):
            mirror.copy.sampler = self.sampler
        return mirror.ask(trial.number, trial._fixed, len(self._coordinator.store.finished))

    def _end(self, trial: Trial, value: Any, error: BaseException | None) -> FrozenTrial:
        reason = self._advice.reasons.pop(trial.number, None)
        values = []
        if isinstance(error, _pruning_errors()):
            error = Pruned(reason or str(error) or "it raised TrialPruned")
        elif error is None:
            values = _numbers(value, len(self.directions))
            if not values:
                error = ValueError(f"the objective's value is {value!r:.80}")
        try:
            self._tell_mirror(trial, values, error)
        finally:
            del self._open[trial.number]
            if error is None:
                trial.run.finish(dict(zip(self._objectives, values, strict=True)))
            else:
                trial.run.__exit__(None, error, None)
        record = read_record(trial.run.dir)
        frozen = self._frozen(record)
        flags = " ".join(f"{name}={format_short(each)}" for name, each in frozen.params.items())
        result = (
            record.reason or headline(record.error or "") or ", ".join(map(format_short, values))
        )
        logging._inform(f"trial {frozen.number} {record.status} ({flags}): {result}")
        return frozen

    def _tell_mirror(self, trial: Trial, values: list[float], error: BaseException | None) -> None:
        if trial._twin is None or self._mirror is None:
            return
        state = None
        if isinstance(error, Pruned):
            state = TrialState.PRUNED
        elif error is not None:
            state = TrialState.FAIL
        told = self._mirror.tell(trial._twin, values, state)
        if CONSTRAINTS in told.system_attrs:  # from a `constraints_func`
            trial._set_system_attr(CONSTRAINTS, told.system_attrs[CONSTRAINTS], in_twin=False)


def _error_of(state: TrialState | None) -> Exception | None:
    if state == TrialState.PRUNED:
        return TrialPruned()
    if state == TrialState.FAIL:
        return RuntimeError("told as failed")
    return None


def _numbers(value: Any, count: int) -> list[float]:
    """An objective's values; none unless there are `count` of them, and none is NaN."""
    with suppress(TypeError, ValueError):
        if isinstance(value, str) or not isinstance(value, Sequence):
            value = [value]
        values = [float(each) for each in value]
        if len(values) == count and not any(map(math.isnan, values)):
            return values
    return []
