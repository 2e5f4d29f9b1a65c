"""The base class of hooks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trialrun._loop.timer import Timer

if TYPE_CHECKING:
    from trialrun._loop.loop import Loop

# Hooks are called in the order given, within these ranks.
MEASURES, ORDINARY, SAVES, CONCLUDES, SHOWS = range(5)


class Hook:
    """Receives a loop's events. Override the methods that you need.

    Every begin has its end: after a `break`, an error, a prune or Ctrl-C the end methods are
    called with `loop.cut_short` set.

    `every` says when `on_due` is called: `100` for steps, `"30s"` or `"5m"` for time, `"epoch"` or
    `"2 epochs"`.
    """

    every: int | str | None = None
    _rank = ORDINARY

    def __init__(self, every: int | str | None = None) -> None:
        if every is not None:
            Timer(every)  # validate now, so that the error points to the caller
            self.every = every

    def on_loop_begin(self, loop: Loop) -> None:
        """Called when `loop` begins."""

    def on_loop_end(self, loop: Loop) -> None:
        """Called when `loop` ends."""

    def on_epoch_begin(self, loop: Loop) -> None:
        """Called before each epoch of `loop`."""

    def on_epoch_end(self, loop: Loop) -> None:
        """Called after each epoch of `loop`."""

    def on_step_begin(self, loop: Loop) -> None:
        """Called before each training step of `loop`."""

    def on_step_end(self, loop: Loop) -> None:
        """Called after each training step of `loop`."""

    def on_evaluation_begin(self, loop: Loop) -> None:
        """Called before each evaluation in `loop`."""

    def on_evaluation_step(self, loop: Loop) -> None:
        """Called after each evaluation batch of `loop`. The step methods are for training only."""

    def on_evaluation_end(self, loop: Loop) -> None:
        """Called after each evaluation in `loop`."""

    def on_due(self, loop: Loop) -> None:
        """Called as often as `every` says, just before `loop` ends the step or the epoch."""

    def on_report(self, loop: Loop, values: Mapping[str, float]) -> None:
        """Called with the `values` that `loop` reports: means, or values logged singly."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps of this hook. Each value is JSON data, or `bytes`."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Called on resuming, just after `on_loop_begin`, with the `state` from `state_dict`."""

    def _prepare(self, loop: Loop) -> None:
        """Called before any `on_loop_begin`. Only here may a hook set the loop's position."""
