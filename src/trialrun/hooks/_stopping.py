"""Stopping at a step, at a time limit, or at a NaN or infinite metric."""

import math
from collections.abc import Mapping
from time import monotonic

from trialrun._errors import UsageError
from trialrun._loop.hook import Hook
from trialrun._loop.loop import Loop
from trialrun._values.formatting import format_duration
from trialrun._values.validation import read_count, read_duration


class StopAt(Hook):
    """Stops at the first limit that is reached.

    `step` is the global step. `after_steps` and `after_time` (seconds, or text such as "2h") count
    from where this attempt began.
    """

    def __init__(
        self,
        step: int | None = None,
        *,
        after_steps: int | None = None,
        after_time: float | str | None = None,
    ) -> None:
        if (step, after_steps, after_time) == (None, None, None):
            raise UsageError("StopAt needs a limit: step=, after_steps= or after_time=.")
        self._step = read_count("step", step) or math.inf
        self._steps = read_count("after_steps", after_steps) or math.inf
        self._seconds = read_duration("after_time", after_time) or math.inf

    def on_loop_begin(self, loop: Loop) -> None:
        self._last = min(self._step, loop.step + self._steps)
        self._deadline = monotonic() + self._seconds
        self.on_step_end(loop)

    def on_step_end(self, loop: Loop) -> None:
        if loop.step >= self._last:
            loop.stop(f"it reached step {self._last}")
        elif monotonic() >= self._deadline:
            loop.stop(f"it reached its time limit of {format_duration(self._seconds)}")

    on_epoch_end = on_step_end


class StopOnNaN(Hook):
    """Stops when a metric is NaN or infinite: any metric, or one of the `metrics` named.

    Each check waits for the device. A larger `every` finds a NaN later, but misses none. With
    `fail`, it raises `FloatingPointError`, so the run is recorded as failed.
    """

    def __init__(self, *metrics: str, every: int | str = 1, fail: bool = False) -> None:
        super().__init__(every)
        self._metrics, self._fail = metrics, fail

    def on_loop_begin(self, loop: Loop) -> None:
        self._window = loop.window()

    def on_due(self, loop: Loop) -> None:
        self.on_report(loop, self._window.take())

    def on_report(self, loop: Loop, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if not math.isfinite(value) and (name in self._metrics or not self._metrics):
                reason = f"{name} was {value} by step {loop.step}"
                if self._fail:
                    raise FloatingPointError(f"{reason}. A lower learning rate may help.")
                loop.stop(reason)
