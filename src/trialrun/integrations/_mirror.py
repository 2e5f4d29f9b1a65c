"""Recording what a script sends to another tracker."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from trialrun._errors import Pruned
from trialrun._flags.flag import canonical
from trialrun._flags.nested import dotted, leaves
from trialrun._run.active import current
from trialrun._run.recorder import Recorder
from trialrun._store.events import single_numbers
from trialrun._values.conversion import format_value, to_jsonable

_STEPS = ("global_step", "trainer/global_step", "train/global_step", "step", "iter", "iteration")

_inner = threading.local()


@contextmanager
def as_one_call() -> Iterator[None]:
    """The trackers that are called meanwhile get values that the caller will mirror itself."""
    _inner.is_repeat = True
    try:
        yield
    finally:
        _inner.is_repeat = False


def mirror_metrics(values: Any, step: Any = None) -> None:
    """Raises `Pruned`, unless the call comes from a library's loop or from another thread."""
    run = None if getattr(_inner, "is_repeat", False) else current()
    if run is None or not isinstance(values, Mapping):
        return
    flat = {"/".join(map(str, keys)): value for keys, value in leaves(values)}
    numbers = single_numbers({name: each for name, each in flat.items() if name[:1] != "_"})
    steps = [numbers.pop(name) for name in _STEPS if name in numbers]
    epoch = numbers.pop("epoch", None)
    may_raise = not run.is_training and threading.current_thread() is threading.main_thread()
    with suppress(*[Pruned] * (not may_raise)), run.log.warn.guard("another tracker's metrics"):
        if numbers:
            step = steps[0] if step is None and steps else step
            Recorder("tracker", run.printed_fold()).log_at(numbers, step, epoch)


def mirror_params(values: Mapping[str, Any]) -> None:
    """Record them as flags, less those that only repeat a flag."""
    if (run := current()) is None:
        return
    with run.log.warn.guard("another tracker's parameters"):
        flags = {canonical(name): each for name, each in run.resolver.received.items()}
        known = {(name.rpartition(".")[2], format_value(each)) for name, each in flags.items()}
        named = {dotted(keys).replace("/", "."): to_jsonable(v) for keys, v in leaves(values)}
        fresh = {
            name: value
            for name, value in named.items()
            if canonical(name) not in flags and (name, format_value(value)) not in known
        }
        run.resolver.receive(fresh, {})
