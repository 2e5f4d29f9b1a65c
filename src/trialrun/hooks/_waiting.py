"""Waiting for another process's training."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from trialrun._log import logger
from trialrun._loop.hook import MEASURES, Hook
from trialrun._loop.loop import Loop
from trialrun._store.layout import StrPath
from trialrun._values.validation import read_count, read_duration
from trialrun.hooks._checkpoint_folder import CheckpointFolder


class WaitForStep(Hook):
    """Blocks a training or an evaluation until another training has reached `step`.

    `source` is that training's folder of checkpoints, or a function that gives its step. Past
    `timeout`, it raises `TimeoutError`.

    `poll` is the time between two looks at the source.
    """

    _rank = MEASURES

    def __init__(
        self,
        step: int,
        source: StrPath | Callable[[], int],
        *,
        poll: float | str = 0.5,
        timeout: float | str | None = None,
    ) -> None:
        self._step, self._source = read_count("step", step, least=0), source
        self._poll = read_duration("poll", poll) or 0.5
        self._timeout = read_duration("timeout", timeout) or math.inf

    def on_loop_begin(self, loop: Loop) -> None:
        deadline = time.monotonic() + self._timeout
        reached = self._reached()
        if reached < self._step:
            logger.info(f"waiting for step {self._step}; the other training is at {reached}.")
        while reached < self._step:
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"waited {self._timeout:g} s for step {self._step}, and it is at {reached}."
                )
            time.sleep(self._poll)
            reached = self._reached()

    def on_evaluation_begin(self, loop: Loop) -> None:
        if not loop.training:
            self.on_loop_begin(loop)

    def _reached(self) -> int:
        if callable(self._source):
            return int(self._source())
        return max((each.step for each in CheckpointFolder(Path(self._source)).saved()), default=0)
