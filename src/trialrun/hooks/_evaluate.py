"""Evaluating during training."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trialrun._errors import UsageError
from trialrun._loop.batches import source_of
from trialrun._loop.hook import MEASURES, Hook
from trialrun._loop.loop import Loop


class Evaluate(Hook):
    """Evaluates as often as `every` says, and at the end. The results feed stopping and pruning.

    `function` returns a dict of metrics, whose names get `prefix`. With `data` it is called for
    each batch, as in `Loop.evaluate`, and the means are reported; else once, with no argument.

    `batch_size` cuts arrays into batches, and `steps` limits the number of batches.
    """

    _rank = MEASURES

    def __init__(
        self,
        function: Callable[..., Mapping[str, Any]],
        data: Any = None,
        *,
        every: int | str = "epoch",
        batch_size: int | None = None,
        steps: int | None = None,
        prefix: str = "val_",
    ) -> None:
        super().__init__(every)
        if not callable(function):
            raise UsageError(f"Evaluate takes a function first, got {function!r:.60}.")
        if isinstance(data, Iterator) and steps is None:
            raise UsageError(
                "a generator is used up by one evaluation. Give data that can be read again, such "
                "as a list or a loader, or take a number of steps= from it each time."
            )
        if data is not None:
            source_of(data, batch_size, False, 0)  # so that bad data is refused before training
        self._function, self._data = function, data
        self._options: dict[str, Any] = {"batch_size": batch_size, "steps": steps, "prefix": prefix}

    def on_loop_begin(self, loop: Loop) -> None:
        self._last: list[int | None] = [0, 0]  # the step and the epoch of the last evaluation
        if loop.epoch is None:
            self._last = [0, None]

    def on_due(self, loop: Loop) -> None:
        if self._data is None:
            for _ in loop.evaluate([None], prefix=self._options["prefix"]):
                loop.log(self._checked(self._function()))
        else:
            for batch in loop.evaluate(self._data, **self._options):
                loop.log(self._checked(self._function(batch)))
        self._last = [loop.step, loop.epoch]

    def on_loop_end(self, loop: Loop) -> None:
        if not loop.cut_short and self._last != [loop.step, loop.epoch]:
            self.on_due(loop)

    def state_dict(self) -> dict[str, Any]:
        return {"last": self._last}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._last = state["last"]

    def _checked(self, values: Any) -> Mapping[str, Any]:
        if not isinstance(values, Mapping):
            raise UsageError(
                f"Evaluate's function returns a dict such as {{'loss': 0.5}}, got {values!r:.60}."
            )
        return values
