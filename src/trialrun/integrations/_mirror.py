"""Recording what a script sends to another tracker."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from trialrun._errors import Pruned
from trialrun._flags.flag import canonical
from trialrun._flags.nested import dotted, leaves
from trialrun._log import logger
from trialrun._run.active import current
from trialrun._run.recorder import Recorder
from trialrun._store.marks import is_fold_key
from trialrun._store.write.events import single_numbers
from trialrun._values.conversion import format_value, to_jsonable
from trialrun.integrations._tracker_folds import TrackerRuns

_GLOBAL_STEPS = ["global_step", "trainer/global_step", "train/global_step"]
_STEPS = ["step", "iter", "iteration"]
_POSITIONS = frozenset([*_GLOBAL_STEPS, *_STEPS, "epoch", "fold"])


class _Calls(threading.local):
    is_repeat = False


_calls = _Calls()


def as_one_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The trackers that it calls get values that the caller will mirror itself."""
    _calls.is_repeat = True
    try:
        return function(*args, **kwargs)
    finally:
        _calls.is_repeat = False


class Mirror:
    """One of the tracker's runs. A script may start several, such as one for each fold."""

    def __init__(
        self, is_first: bool = True, runs: TrackerRuns | None = None, id: str = ""
    ) -> None:
        """`id` is its own among the tracker's `runs`."""
        self._is_first, self._runs, self._id = is_first, runs or TrackerRuns(), id
        self._counts: Counter[str] = Counter()

    @property
    def has_fold(self) -> bool:
        return self._runs.has_fold(self._id)

    def has_logged(self, name: str) -> bool:
        return name in self._counts

    def metrics(
        self,
        values: Any,
        step: Any = None,
        media: Mapping[str, Any] = {},
        fallback_step: int | None = None,
    ) -> None:
        """Raises `Pruned`, unless the call comes from a library's loop or from another thread."""
        if _calls.is_repeat:
            return
        run = current()
        if run is None or not (type(values) is dict or isinstance(values, Mapping)):
            return
        flat = _flattened(values)
        numbers = single_numbers(flat)
        others = flat.keys() - numbers.keys()
        epoch = fold = None
        if not _POSITIONS.isdisjoint(numbers):
            epoch, fold = numbers.pop("epoch", None), numbers.pop("fold", None)
            names = _GLOBAL_STEPS
            if epoch is None:  # beside an epoch, a plain `step` may count within it
                names = _GLOBAL_STEPS + _STEPS
            logged = [numbers.pop(name) for name in names if name in numbers]
            if step is None and logged:
                step = logged[0]
        if step is None:
            step = fallback_step
        for name in numbers:
            self._counts[name] += 1
        if step is None and numbers and not self._is_first:  # so a search sees the steps restart
            step = max(self._counts[name] for name in numbers)
        if media:  # with no step, they get the one that the metrics are counted to
            event = run.log.metrics({}, step, None if numbers else epoch, via="tracker")
            event["m"] = numbers
            for name, items in media.items():
                for item in items:
                    run.log.add_media(name, item._encoded, event)
        for name in others:  # or an earlier value would stand as the last
            is_text = isinstance(flat[name], str) and name in self._counts
            if is_text or (flat[name] is None and name not in _POSITIONS):
                numbers[name] = flat[name]
        if not numbers:
            return
        try:
            self._runs.use(self._id)
            Recorder("tracker", fold).log_at(numbers, step, epoch)
        except Pruned:
            if not run.is_training and threading.current_thread() is threading.main_thread():
                raise
        except Exception as error:
            run.log.note_cut("a tracker's metrics", error, "tracker")

    def params(self, values: Mapping[str, Any]) -> None:
        """Record them as flags, less those that only repeat a flag."""
        run = current()
        if run is None:
            return
        with logger.guard("another tracker's parameters", run.log):
            flags = {canonical(name): each for name, each in run.resolver.received.items()}
            known = {(name.rpartition(".")[2], format_value(v)) for name, v in flags.items()}
            named = {dotted(keys).replace("/", "."): to_jsonable(v) for keys, v in leaves(values)}
            fresh = {
                name: value
                for name, value in named.items()
                if canonical(name) not in flags and (name, format_value(value)) not in known
            }
            for name in filter(is_fold_key, named):
                if isinstance(named[name], int | str):
                    self._runs.name_fold(self._id, named[name])
                    fresh.pop(name, None)
            run.resolver.receive(fresh, {})


def _flattened(values: Mapping[Any, Any]) -> dict[str, Any]:
    """By their full names, less the tracker's own, which begin with an underscore."""
    for name, value in values.items():
        if type(value) is not float or type(name) is not str or name[:1] == "_":
            flat = {"/".join(map(str, keys)): each for keys, each in leaves(values)}
            return {name: each for name, each in flat.items() if name[:1] != "_"}
    return dict(values)
