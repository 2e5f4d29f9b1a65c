"""What the learner needs of a network, and the names of losses and optimisers."""

import re
from pathlib import Path
from typing import Any, Protocol

from trialrun._errors import UsageError, suggest
from trialrun._loop.models import is_keras_model, is_torch_module
from trialrun._tabular.targets import Targets

_LOSSES = {
    "cross_entropy": r"((sparse)?categorical)?crossentropy|nll",
    "binary_cross_entropy": r"binarycrossentropy|bce(withlogits)?",
    "mse": r"mse|(mean)?squared?error|l2",
    "mae": r"mae|(mean)?absoluteerror|l1",
    "huber": r"huber",
}
# Keras and torch spell these alike, but for the last.
_OPTIMIZERS = ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam")


class Network(Protocol):
    """A copy of the user's network, which takes and gives NumPy arrays."""

    model: Any
    optimizer: Any
    layout: str  # of images, as the framework prefers them

    def forward(self, x: Any) -> Any: ...

    def ends_in_sigmoid(self, x: Any) -> bool: ...

    def prepare(self, loss: Any, targets: Targets, optimizer: Any, rate: float | None) -> float:
        """Set the loss and the optimiser, as names or objects. Returns the learning rate."""

    def step(self, x: Any, y: Any, train: bool) -> dict[str, Any]:
        """Train or evaluate on a batch. Returns the loss and, for classes, the accuracy."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


def framework_of(network: Any) -> str:
    if is_keras_model(network):
        return "keras"
    if is_torch_module(network):
        return "torch"
    raise UsageError(f"the network is a Keras model or a torch module, got {network!r:.80}.")


def loss_name(loss: Any) -> str | None:
    """The key in `_LOSSES` for a loss's name. An unrecognised callable keeps its own name."""
    if loss is None:
        return None
    if isinstance(loss, str):
        given = loss
    else:
        given = getattr(loss, "__name__", type(loss).__name__)
    word = re.sub(r"[^a-z0-9]|loss$", "", given.lower())
    name = next((name for name, pattern in _LOSSES.items() if re.fullmatch(pattern, word)), None)
    if name is None and not callable(loss):
        hint = suggest(str(loss), _LOSSES, "losses")
        raise UsageError(f"there is no loss {loss!r}. {hint} A function will do as well.")
    return name or given


def optimizer_name(optimizer: str) -> str:
    name = next((name for name in _OPTIMIZERS if name.lower() == optimizer.lower()), None)
    if name is None:
        hint = suggest(optimizer, map(str.lower, _OPTIMIZERS), "optimisers")
        raise UsageError(f"there is no optimiser {optimizer!r}. {hint}")
    return name
