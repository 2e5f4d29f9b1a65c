"""Saving and restoring the global random generators, so that a resumed training is reproducible."""

import random
import sys
from typing import Any

from trialrun._run.active import is_further_rank


class Randomness:
    """The random state now and at the start of the pass, when a loader shuffles its data."""

    def __init__(self) -> None:
        self.wanted = False
        self._at_pass: dict[str, Any] = {}
        self._saved: dict[str, Any] | None = None

    def begin_pass(self) -> None:
        if self._saved is not None:
            _restore(self._at_pass)
        elif self.wanted:
            self._at_pass = _capture()

    def caught_up(self) -> None:
        """Restore the checkpoint's state, once the batches trained before it have been skipped."""
        if self._saved is not None:
            _restore(self._saved)
            self._saved = None

    def state(self) -> dict[str, Any]:
        return {"at_pass": self._at_pass, "now": self._saved or _capture()}

    def load(self, state: dict[str, Any]) -> None:
        if not is_further_rank():  # or every rank would get rank 0's random numbers
            self._at_pass, self._saved = state["at_pass"], state["now"]


def _capture() -> dict[str, Any]:
    state: dict[str, Any] = {"python": random.getstate()}
    numpy = sys.modules.get("numpy")
    if numpy:
        name, keys, *rest = numpy.random.get_state()
        state["numpy"] = [name, keys.tolist(), *rest]
    torch = sys.modules.get("torch")
    if torch:
        devices = []
        if torch.cuda.is_initialized():
            devices = torch.cuda.get_rng_state_all()
        state["torch"] = [
            each.numpy().tobytes().hex() for each in (torch.get_rng_state(), *devices)
        ]
    return state


def _restore(state: dict[str, Any]) -> None:
    if "python" in state:
        version, keys, gauss = state["python"]
        random.setstate((version, tuple(keys), gauss))
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if "numpy" in state and numpy:
        numpy.random.set_state(tuple(state["numpy"]))
    if "torch" in state and torch:
        host, *devices = (torch.ByteTensor(list(bytes.fromhex(each))) for each in state["torch"])
        torch.set_rng_state(host)
        torch.cuda.set_rng_state_all(devices[: torch.cuda.device_count()])
