"""A study's copy in Optuna's own classes, for its samplers, pruners and plots to work on."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trialrun.compat._forwarding import original
from trialrun.compat.optuna._frozen import FrozenTrial, TrialState

if TYPE_CHECKING:
    from trialrun.compat.optuna._results import Results


def copy_of(study: Results, without: int | None = None) -> Any:
    optuna = original("optuna")
    storage = optuna.storages.InMemoryStorage()  # `create_study` would announce a new study
    directions = [optuna.study.StudyDirection(each) for each in study.directions]
    storage.create_new_study(directions, study.study_name)
    copy = optuna.Study(study.study_name, storage, optuna.samplers.RandomSampler())
    for key, value in study.user_attrs.items():
        copy.set_user_attr(key, value)
    if study.metric_names:
        with warnings.catch_warnings(action="ignore"):  # it is marked as experimental
            copy.set_metric_names(study.metric_names)
    for trial in study.trials:
        if trial.state is not TrialState.WAITING and trial.number != without:
            add_copy(copy, trial)
    return copy


def add_copy(copy: Any, trial: FrozenTrial) -> None:
    kinds = original("optuna.trial")
    frozen = kinds.FrozenTrial(
        number=trial.number,
        trial_id=trial.number,
        state=kinds.TrialState(trial.state),
        value=None,
        values=trial.values,
        datetime_start=trial.datetime_start,
        datetime_complete=trial.datetime_complete,
        params=trial.params,
        distributions=trial.distributions,
        user_attrs=trial.user_attrs,
        system_attrs=trial.system_attrs,
        intermediate_values=trial.intermediate_values,
    )
    # Not `add_trial`, which refuses a value that is out of range.
    copy._storage.create_new_trial(copy._study_id, frozen)


class StudyCopy:
    """Each trial is also asked of this copy, and told to it, so a seed gives Optuna's values."""

    def __init__(self, study: Results, starting: int) -> None:
        self._study = study
        self.copy = copy_of(study, without=starting)
        self._numbers = {trial.number for trial in study.trials if trial.state.is_finished()}
        self._ended = len(self._numbers)

    def ask(self, number: int, fixed: Mapping[str, Any], ended: int) -> Any:
        """The twin of our trial `number`. `ended` trials have ended by now, in any process."""
        if ended > self._ended:
            for trial in self._study.trials:
                if trial.number not in self._numbers and trial.state.is_finished():
                    self._numbers.add(trial.number)
                    add_copy(self.copy, trial)
            self._ended = ended
        self._numbers.add(number)
        if fixed:
            self.copy.enqueue_trial(dict(fixed))
        return self.copy.ask()

    def tell(self, twin: Any, values: list[float], state: TrialState | None) -> Any:
        self._ended += 1
        if state is not None:
            state = original("optuna.trial").TrialState(state)
        return self.copy.tell(twin, values or None, state)
