"""Calling the user's functions when a trial ends."""

from collections.abc import Callable, Iterable, Sequence

from trialrun._errors import UsageError
from trialrun._store.record import Record, read_record
from trialrun._study.coordinator import Coordinator
from trialrun._study.events import TrialEvent

Callback = Callable[[Record], object]


def read_callbacks(given: Callback | Iterable[Callback] | None) -> list[Callback]:
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str):
        callbacks = list(given)
    else:
        callbacks = [given]
    for callback in callbacks:
        if not _takes_a_record(callback):
            raise UsageError(
                "a callback is a function of one argument, the trial's record; got "
                f"{callback!r:.80}. Give callbacks=[lambda trial: print(trial.score)]."
            )
    return callbacks


def _takes_a_record(callback: Callback) -> bool:
    import inspect

    try:
        inspect.signature(callback).bind(None)
    except TypeError:
        return False
    except ValueError:  # a built-in function may have no signature
        return True
    return True


def subscribe(coordinator: Coordinator, callbacks: Sequence[Callback]) -> None:
    """An error in a callback ends the search, once its running trials have ended."""

    def on_event(event: TrialEvent) -> None:
        if event.ended is None or not event.state.is_finished:
            return
        record = read_record(event.ended.trial.attempt.dir)
        for callback in callbacks:
            try:
                callback(record)
            except Exception as error:
                coordinator.abort(error)

    if callbacks:
        coordinator.events.slow_listeners.append(on_event)
