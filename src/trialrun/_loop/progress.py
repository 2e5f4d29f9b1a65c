"""The progress bar's text and timing."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from trialrun._loop.hook import SHOWS, Hook
from trialrun._loop.renderers import Renderer, choose_renderer
from trialrun._loop.state import is_evaluated
from trialrun._run.active import current
from trialrun._store.read.terminal_text import printable
from trialrun._values.formatting import format_duration, format_short

if TYPE_CHECKING:
    from trialrun._loop.loop import Loop

_MOST_METRICS = 4


class Progress(Hook):
    """A bar with the count, the time left and the loss; a spinner where the total is unknown.

    It draws on stderr or in the notebook. Off a terminal it prints a plain line now and then.
    """

    _rank = SHOWS

    def __init__(self) -> None:
        self._renderer: Renderer | None = None

    def on_loop_begin(self, loop: Loop) -> None:
        self._start(loop)
        self._window = loop.window()
        self._first = self._share(loop) or 0.0  # more than 0 after a resume

    def on_step_end(self, loop: Loop) -> None:
        if monotonic() >= self._next and not loop.cut_short:
            self._draw(loop)

    on_epoch_end = on_evaluation_step = on_step_end

    def on_evaluation_begin(self, loop: Loop) -> None:
        if not loop.training:
            self._start(loop)

    def on_evaluation_end(self, loop: Loop) -> None:
        if not loop.training:
            self.on_loop_end(loop)

    def on_loop_end(self, loop: Loop) -> None:
        renderer, self._renderer = self._renderer, None
        if renderer is None:
            return
        text = None
        try:
            if not (self._in_trial and renderer.shares_the_search):  # the search prints a line
                text = self._last_line(loop)
        finally:
            renderer.close(self._share(loop), text)

    def _last_line(self, loop: Loop) -> str:
        if loop.evaluating:
            values = loop.means
        else:
            values = _results(loop)
        text = self._text(loop, f"in {format_duration(monotonic() - self._started)}", values)
        if loop.stop_reason:
            text += f"  (stopped: {printable(loop.stop_reason)})"
        return text

    def _start(self, loop: Loop) -> None:
        run = current()
        self._in_trial = run is not None and run.objective is not None
        self._renderer = choose_renderer()
        self._started, self._first = monotonic(), 0.0
        self._next = self._started + self._renderer.pause(0)

    def _draw(self, loop: Loop) -> None:
        if self._renderer is None:
            return
        share, elapsed = self._share(loop), monotonic() - self._started
        when = f"{format_duration(elapsed)} so far"
        if share is not None and share > self._first:
            when = f"{format_duration(elapsed * (1 - share) / (share - self._first))} left"
        if not loop.training:
            values = loop.means
        elif loop.epoch:
            values = _results(loop) | loop.epoch_means
        else:
            values = _results(loop) | self._window.take()
        self._renderer.draw(share, self._text(loop, when, values))
        self._next = monotonic() + self._renderer.pause(elapsed)

    def _share(self, loop: Loop) -> float | None:
        """How much of the work is done, if that is known."""
        if not loop.training:
            return _share_of(loop.evaluated_batches, loop.total_evaluated_batches)
        if loop.epoch is None:
            return _share_of(loop.step, loop.total_steps)
        if loop.total_batches and loop.batch:
            return _share_of(loop.epochs_trained or 0, loop.total_epochs)
        if loop.total_batches or loop.epochs_done:
            return _share_of(loop.epochs_done, loop.total_epochs)
        return None

    def _text(self, loop: Loop, when: str, values: dict[str, float]) -> str:
        parts = []
        if loop.training and loop.epoch:
            parts.append(_count("epoch", loop.epoch, loop.total_epochs))
        if loop.training and loop.step:
            parts.append(_count("step", loop.step, loop.total_steps))
        if loop.evaluating:
            parts.append(_count("evaluating", loop.evaluated_batches, loop.total_evaluated_batches))
        # The losses first, as a narrow terminal drops the rest.
        shown = sorted(values, key=lambda n: ("loss" not in n, is_evaluated(n)))[:_MOST_METRICS]
        return printable(
            "  ".join([*parts, when, *(f"{n} {format_short(values[n])}" for n in shown)])
        )


def _results(loop: Loop) -> dict[str, float]:
    return {name: each for name, each in loop.reported.items() if not name.startswith("batch_")}


def _count(what: str, done: int, total: int | None) -> str:
    if total:
        return f"{what} {done}/{total}"
    return f"{what} {done}"


def _share_of(done: float, total: int | None) -> float | None:
    if not total:
        return None
    return min(done / total, 1)
