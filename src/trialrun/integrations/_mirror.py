"""Recording what a script sends to another tracker."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from trialrun._errors import Pruned
from trialrun._flags.flag import canonical
from trialrun._flags.nested import dotted, leaves
from trialrun._run.active import current
from trialrun._run.recorder import Recorder
from trialrun._store.events import single_numbers
from trialrun._store.marks import is_fold_key
from trialrun._values.conversion import format_value, to_jsonable
from trialrun.integrations._tracker_folds import TrackerRuns

_GLOBAL_STEPS = ["global_step", "trainer/global_step", "train/global_step"]
_STEPS = ["step", "iter", "iteration"]

_inner = threading.local()


@contextmanager
def as_one_call() -> Iterator[None]:
    """The trackers that are called meanwhile get values that the caller will mirror itself."""
    _inner.is_repeat = True
    try:
        yield
    finally:
        _inner.is_repeat = False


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
        run = None if getattr(_inner, "is_repeat", False) else current()
        if run is None or not isinstance(values, Mapping):
            return
        flat = {"/".join(map(str, keys)): value for keys, value in leaves(values)}
        numbers = single_numbers({name: each for name, each in flat.items() if name[:1] != "_"})
        epoch, fold = numbers.pop("epoch", None), numbers.pop("fold", None)
        names = _GLOBAL_STEPS + _STEPS * (epoch is None)  # else they may count within the epoch
        steps = [step, *(numbers.pop(name) for name in names if name in numbers), fallback_step]
        self._counts.update(numbers.keys())
        if numbers and not self._is_first:  # so that a search sees the steps start again
            steps.append(max(self._counts[name] for name in numbers))
        step = next((each for each in steps if each is not None), None)
        if media:  # with no step, they get the one that the metrics are counted to
            event = run.log.metrics({}, step, None if numbers else epoch, via="tracker")
            event["m"] = numbers
            for name, items in media.items():
                for item in items:
                    run.log.add_media(name, item._encoded, event)
        for name, each in flat.items():  # or an earlier value would stand as the last
            is_text = isinstance(each, str) and name in self._counts
            if is_text or (each is None and name not in ("epoch", "fold", *names)):
                numbers[name] = each
        if not numbers:
            return
        may_raise = not run.is_training and threading.current_thread() is threading.main_thread()
        with suppress(*[Pruned] * (not may_raise)), run.log.guard("a tracker's metrics", "tracker"):
            self._runs.use(self._id)
            Recorder("tracker", fold).log_at(numbers, step, epoch)

    def params(self, values: Mapping[str, Any]) -> None:
        """Record them as flags, less those that only repeat a flag."""
        if (run := current()) is None:
            return
        with run.log.warn.guard("another tracker's parameters"):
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
