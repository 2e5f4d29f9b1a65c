"""Weighted means of what the steps log. Sums stay on their device until they are read."""

from __future__ import annotations

import math
import sys
from typing import Any

from trialrun._store.write.events import scalar


def held(value: Any) -> Any:
    """A scalar to accumulate without a device sync. A tensor is detached and cast to float32."""
    if type(value) is float:
        return value
    shape = getattr(value, "shape", None)
    if shape is None or type(value).__module__ == "numpy":
        return float(scalar(value))
    if math.prod(shape) != 1:
        raise TypeError("it holds several numbers")
    if hasattr(value, "detach"):
        return value.detach().float()
    if hasattr(value, "astype"):  # JAX, CuPy
        return value.astype("float32")
    if type(value).__module__.startswith("tensorflow"):
        return sys.modules["tensorflow"].cast(value, "float32")
    return float(scalar(value))


class Means:
    """Accumulates the steps' values once. Each reader has its own `Window` on them."""

    def __init__(self) -> None:
        self._pending: dict[str, list[Any]] = {}
        self._windows: list[Window] = []

    def add(self, name: str, value: Any, weight: float) -> None:
        pending = self._pending.get(name)
        if pending is None:
            self._pending[name] = [value * weight, weight]
        else:
            pending[0] = pending[0] + value * weight
            pending[1] += weight

    def window(self) -> Window:
        """A new window, which covers what is logged from now on."""
        self.settle()
        self._windows.append(Window(self))
        return self._windows[-1]

    def settle(self) -> None:
        """Add the pending sums to every window. This waits for the device."""
        pending, self._pending = self._pending, {}
        for name, (total, weight) in pending.items():
            total = float(scalar(total))
            for window in self._windows:
                before = window.settled.get(name, (0.0, 0))
                window.settled[name] = before[0] + total, before[1] + weight


class Window:
    def __init__(self, means: Means) -> None:
        self._means = means
        self.settled: dict[str, tuple[float, float]] = {}

    def sums(self) -> dict[str, tuple[float, float]]:
        """For each name, the weighted total and the weight."""
        self._means.settle()
        return dict(self.settled)

    def means(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.sums().items() if weight}

    def take(self) -> dict[str, float]:
        """The means, after which the window starts afresh."""
        means = self.means()
        self.settled = {}
        return means
