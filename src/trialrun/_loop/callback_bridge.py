"""A `Loop` that a framework's callbacks drive."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from trialrun._loop.hook import Hook
from trialrun._loop.loop import Loop
from trialrun._loop.means import held
from trialrun._store.write.events import single_numbers


class CallbackBridge:
    """The base of a callback that runs hooks. As a context manager, it ends them on an error."""

    def __init__(self, hooks: Hook | Iterable[Hook] | None, progress: bool) -> None:
        super().__init__()
        self.loop = FrameworkLoop(hooks, progress=progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.loop.__exit__()


class FrameworkLoop(Loop):
    """It is told of each event, since the framework does the iterating."""

    _by_framework = True

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def begin(self, objects: Callable[[], dict[str, Any]], epochs: int | None, done: int) -> int:
        """Begin a training. Returns the epochs done, which a checkpoint may increase."""
        self._leave(0)
        self.objects = objects
        self._drive(self._begin, epochs, None, True)
        if done > self.epochs_done:
            self.epoch = self.epochs_done = done
        return self.epochs_done

    def begin_epoch(self, batches: Any, done: int | None = None) -> None:
        if done is not None:
            self.epoch = self.epochs_done = done
        if not isinstance(batches, int):  # Lightning gives infinity where it is unknown
            batches = None
        if not self.step and batches:  # the framework may have resumed by itself
            self.step = self.epochs_done * batches
        self._drive(self._begin_epoch)
        self._expect(batches)

    def begin_step(self, size: int) -> None:
        self._drive(self._begin_step, size)

    def skip_to(self, batch: int) -> int:
        """Count the current step as all those up to `batch`. Returns how many steps that is."""
        done = min(batch, self.total_batches or batch)
        further = done - self.batch
        self.step, self.batch, self._size = self.step + further, done, further + 1
        return further + 1

    def end_step(self, values: Mapping[str, Any]) -> None:
        self.log(single_numbers(values, held))
        self._drive(self._end_step)

    def begin_evaluation(self) -> None:
        self._drive(self._begin_evaluation, None)

    def end_evaluation_step(self) -> None:
        self._drive(self._end_evaluation_step)

    def end_evaluation(self, values: Mapping[str, Any], prefix: str = "val_") -> None:
        self._in_batch = True
        self.log(single_numbers(values, held), size=1)
        self._drive(self._end_evaluation, prefix, True)

    def end_epoch(self, values: Mapping[str, Any]) -> None:
        self._leave(2)  # Keras begins a step to find that the data has ended
        if self.stop_reason is None:  # so the pass has reached the end of the data
            self._passing = False
        self._drive(self._report, single_numbers(single_numbers(values, held)), True)
        self._drive(self._end_epoch)

    def end(self) -> None:
        self._leave(1)
        self._drive(self._exit)

    def _drive(self, event: Callable[..., None], *details: Any) -> None:
        try:
            event(*details)
        except BaseException:
            self._leave(0)
            raise
