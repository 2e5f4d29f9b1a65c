"""When a hook is due."""

import math
import re
from time import monotonic
from typing import Any

from trialrun._errors import UsageError
from trialrun._values.validation import read_count, read_duration


class Timer:
    """Steps and epochs count from the start of the training, so a resume keeps the intervals."""

    def __init__(self, every: Any, step: int = 0) -> None:
        self._steps = self._epochs = 0
        self._seconds = math.inf
        try:
            if not isinstance(every, str):
                self._steps = read_count("every", every)
            elif counted := re.fullmatch(r"([1-9]\d*)? ?(step|epoch)s?", every):
                count = int(counted[1] or 1)
                if counted[2] == "step":
                    self._steps = count
                else:
                    self._epochs = count
            elif every.isdigit():  # as a flag may hold it
                self._steps = read_count("every", int(every))
            else:
                self._seconds = read_duration("every", every) or math.inf
        except UsageError:
            raise UsageError(
                "every is a number of steps, a time such as '30s' or '5m', or 'epoch' or "
                f"'2 epochs'; got {every!r}."
            ) from None
        self._step, self._time = step, monotonic()

    def after_step(self, step: int) -> bool:
        if not self._steps:
            return self._time_is_up()
        before, self._step = self._step, step  # Keras can take several steps at once
        return step // self._steps > before // self._steps

    def after_epoch(self, epoch: int) -> bool:
        if self._epochs:
            return epoch % self._epochs == 0
        return self._time_is_up()

    def fired(self) -> None:
        """Restart the clock after the hook has run, so a slow hook leaves time for training."""
        self._time = monotonic()

    def _time_is_up(self) -> bool:
        return monotonic() - self._time >= self._seconds
