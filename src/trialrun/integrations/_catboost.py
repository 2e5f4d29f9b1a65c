"""CatBoost: its estimators' `fit`.

Any callback makes its time quadratic in the rounds, since each call is given a new copy of all
the curves. So the curves are recorded when the training ends. A search, which needs them sooner,
follows the file that CatBoost writes as it goes (`_catboost_progress`).
"""

from collections import defaultdict
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from trialrun._errors import Pruned
from trialrun._run.active import current
from trialrun._store.json import loads
from trialrun.integrations import Patcher
from trialrun.integrations._catboost_progress import Progress, Rounds, can_follow
from trialrun.integrations._training import Training


class _Boosting(Training):
    """A training whose rounds are judged as they come, and recorded once their values are exact."""

    def __init__(self) -> None:
        super().__init__()
        self.judged: Rounds = {}

    def judge(self, rounds: Rounds) -> None:
        """Raises `Pruned`. The last round is also stored, for a live page, as a weaker source."""
        for step, values in rounds.items():
            self.judged[step] = values
            self._recorder.report_at(values, step)
        if rounds and self._run is not None:
            self._run.log.metrics(values, step, None, self._recorder.fold, "printed")

    def record(self, rounds: Rounds) -> None:
        """Rounds that the search has not seen are judged now, and the curve ends where it stops."""
        seen = max(self.judged, default=0)
        self._recorder.forget_kept({name for values in rounds.values() for name in values})
        try:
            for step, values in rounds.items():
                self._recorder.log_at(values, step, None, judged=step > seen)
        except Pruned as pruned:
            self._pruned = pruned


def patch_results(catboost: ModuleType, patcher: Patcher) -> None:
    def train(original: Any, model: Any, data: Any, tests: Any, params: Any, *args: Any) -> Any:
        run = current()
        if run is None:
            return original(model, data, tests, params, *args)
        training = _Boosting()
        earlier_trees = 0
        if len(args) > 1 and args[1] is not None:  # `init_model`, which may be this very model
            earlier_trees = args[1].tree_count_
        progress = None
        if run.followed and can_follow() and params.get("task_type") != "GPU":
            progress = Progress(params, training.judge)
        try:
            with progress or nullcontext():
                if progress is not None:
                    params = progress.params
                result = original(model, data, tests, params, *args)
        except BaseException:
            training.record(training.judged)
            training.finish()  # CatBoost turns our `Pruned` into a `KeyboardInterrupt`
            raise
        if progress is not None:
            progress.restore_params(model.get_metadata())
        rounds, kept = _rounds(model), model.tree_count_ - earlier_trees
        is_cut = model.get_all_params().get("use_best_model") and kept in rounds
        if is_cut:
            names = {name for values in rounds.values() for name in values}
            lacking = names.intersection(run.followed) - rounds[kept].keys()
            rounds[kept] |= _evaluated(model, tests, lacking)
        training.record(rounds)
        if is_cut and not training.should_stop:
            training.restored(rounds[kept], "CatBoost's use_best_model")
        training.finish()
        return result

    patcher.wrap(catboost.CatBoost, "_train", train)


def _evaluated(model: Any, tests: list[Any], names: set[str]) -> dict[str, float]:
    """With `metric_period`, early stopping may keep a round that has only its own metric."""
    values = {}
    for number, pool in enumerate(tests):
        if len(tests) > 1:
            prefix = f"validation_{number}_"
        else:
            prefix = "validation_"
        for name in names:
            if name.startswith(prefix):
                metric = name.removeprefix(prefix)
                curves = model.eval_metrics(pool, [metric], eval_period=model.tree_count_)
                values[name] = next(iter(curves.values()))[-1]
    return values


def _rounds(model: Any) -> Rounds:
    """Each round's values, named as in `evals_result_`.

    That cannot say which round a value is of, as `metric_period` and snapshots leave some out.
    """
    history = loads(model.get_metadata()["training"].encode())["metrics"]
    rounds: Rounds = defaultdict(dict)
    for step, metrics in enumerate(history["learn_metrics_history"], 1):
        for name, value in metrics.items():
            rounds[step][f"learn_{name}"] = float(value)
    tests = history["test_metrics_history"]
    has_several = any(len(sets) > 1 for sets in tests)
    for step, sets in enumerate(tests, 1):
        for number, metrics in enumerate(sets):
            if has_several:
                data = f"validation_{number}"
            else:
                data = "validation"
            for name, value in metrics.items():
                rounds[step][f"{data}_{name}"] = float(value)
    return dict(sorted(rounds.items()))
