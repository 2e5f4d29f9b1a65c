"""Logging hooks: metric values, training speed, and TensorBoard summaries."""

from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from trialrun._errors import UsageError, needed, suggest
from trialrun._log import logger
from trialrun._loop.hook import CONCLUDES, Hook
from trialrun._loop.loop import Loop
from trialrun._run.active import is_further_rank, run_dir
from trialrun._store.layout import StrPath
from trialrun._store.read.terminal_text import printable
from trialrun._values.formatting import format_short


class LogValues(Hook):
    """Writes a line with the latest values of the `metrics` named, by default all of them.

    Each of the `functions`, as in `lr=lambda: scheduler.get_last_lr()[0]`, gives a further value,
    which is reported too. `write` takes the line: by default it goes to stderr, and with `None`
    nowhere.
    """

    def __init__(
        self,
        *metrics: str,
        every: int | str = 100,
        write: Callable[[str], object] | None = logger.info,
        **functions: Callable[[], Any],
    ) -> None:
        super().__init__(every)
        for name, function in functions.items():
            if not callable(function):
                raise UsageError(f"give {name} as a function: {name}=lambda: {function!r:.40}.")
        self._metrics, self._write, self._functions = metrics, write, functions

    def on_due(self, loop: Loop) -> None:
        loop.log({name: function() for name, function in self._functions.items()})
        if self._write is None:
            return
        latest = loop.metrics
        for name in set(self._metrics).difference(latest):
            hint = suggest(name, latest, "metrics")
            loop.warn(name, f"there is no {name!r} to show by step {loop.step}. {hint}")
        names = list(latest)
        if self._metrics:
            names = [*self._metrics, *self._functions]
        values = (f"{name} {format_short(latest[name])}" for name in names if name in latest)
        self._write(printable("  ".join([f"step {loop.step}", *values])))


class StepsPerSecond(Hook):
    """Reports `steps_per_second`, by the wall clock, over the time since its last report."""

    def __init__(self, every: int | str = 100) -> None:
        super().__init__(every)

    def on_loop_begin(self, loop: Loop) -> None:
        self._step, self._time = loop.step, monotonic()

    def on_due(self, loop: Loop) -> None:
        steps, seconds = loop.step - self._step, monotonic() - self._time
        if steps > 0 and seconds > 0:
            self.on_loop_begin(loop)
            loop.log({"steps_per_second": steps / seconds})


class TensorBoard(Hook):
    """Writes all that is reported as TensorBoard scalars, to `folder` in the run's own files.

    While the loop runs, `writer` is the tensorboardX `SummaryWriter`, for images and histograms.
    """

    _rank = CONCLUDES  # after the last evaluation

    def __init__(self, folder: StrPath = "tensorboard") -> None:
        needed("tensorboardX", "tensorboard")
        self._folder = folder
        self.writer: Any = None

    def on_loop_begin(self, loop: Loop) -> None:
        from tensorboardX import SummaryWriter

        if not is_further_rank():
            with logger.guard("TensorBoard summaries", self):
                # What an earlier attempt wrote past its checkpoint is dropped from the charts.
                purge = None
                if loop.step:
                    purge = loop.step + 1
                self.writer = SummaryWriter(str(run_dir() / self._folder), purge_step=purge)

    def on_report(self, loop: Loop, values: Mapping[str, float]) -> None:
        if self.writer is not None:
            with logger.guard("TensorBoard summaries", self):
                for name, value in values.items():
                    self.writer.add_scalar(name, value, loop.position)

    def on_loop_end(self, loop: Loop) -> None:
        writer, self.writer = self.writer, None
        if writer is not None:
            with logger.guard("TensorBoard summaries", self):
                writer.close()
