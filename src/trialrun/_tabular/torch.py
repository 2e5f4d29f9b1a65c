"""A torch module in the learner, on the device where it is."""

from __future__ import annotations

import copy
import inspect
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from trialrun._errors import UsageError
from trialrun._tabular.targets import Targets

FILE = "network.pt"
_STOCK = [
    each for each in vars(nn).values() if inspect.isclass(each) and issubclass(each, nn.Module)
]
_RESHAPES = ("View", "Squeeze", "Unsqueeze", "Reshape", "Select", "Alias")


class TorchNetwork:
    layout = "channels first"

    def __init__(self, model: Any) -> None:
        self.model = copy.deepcopy(model).eval()
        self.optimizer: Any = None

    @classmethod
    def rebuilt(cls, folder: Path) -> TorchNetwork:
        saved = _read(folder)
        if not isinstance(saved, nn.Module):
            raise ValueError("it has a custom class, so only its weights were saved")
        return cls(saved)

    def forward(self, x: Any) -> Any:
        with torch.no_grad():
            return self.model.eval()(self._tensor(x)).float().cpu().numpy()

    def ends_in_sigmoid(self, x: Any) -> bool:
        last = self.model(self._tensor(x).requires_grad_()).grad_fn
        while last is not None and last.name().startswith(_RESHAPES):
            last = last.next_functions[0][0]
        return last is not None and last.name().startswith("Sigmoid")

    def prepare(self, loss: Any, targets: Targets, optimizer: Any, rate: float | None) -> float:
        parameters = [each for each in self.model.parameters() if each.requires_grad]
        if not parameters:
            raise UsageError("the network has no parameter that can be trained.")
        options = {}
        if rate is not None:
            options["lr"] = rate
        if isinstance(optimizer, str):
            optimizer = getattr(torch.optim, optimizer)
        elif isinstance(optimizer, torch.optim.Optimizer):  # bound to the original network
            known = inspect.signature(type(optimizer)).parameters
            options = {k: v for k, v in optimizer.defaults.items() if k in known} | options
            optimizer = type(optimizer)
        if not callable(optimizer):
            raise UsageError(f"a torch module takes a torch optimiser, got {optimizer!r:.60}.")
        self.optimizer = optimizer(parameters, **options)
        self._loss, self._targets = _loss_function(loss, bool(targets.squash)), targets
        return float(self.optimizer.param_groups[0]["lr"])

    def step(self, x: Any, y: Any, train: bool) -> dict[str, Any]:
        self.model.train(train)
        if len(x) == 1:  # a last batch of one row has no statistics of its own
            for each in self.model.modules():
                if "BatchNorm" in type(each).__name__:
                    each.training = False
        with torch.set_grad_enabled(train):
            wanted = self._tensor(y)
            given = self.model(self._tensor(x)).reshape(wanted.shape)
            values = {"loss": self._loss(given, wanted)}
        if train:
            self.optimizer.zero_grad()
            values["loss"].backward()
            self.optimizer.step()
        if self._targets.classes and y.shape[1] == 1:
            right = (given > self._targets.threshold) == (wanted > 0.5)
            values["accuracy"] = right.float().mean()
        elif self._targets.classes:
            values["accuracy"] = (given.argmax(1) == wanted.argmax(1)).float().mean()
        self.model.eval()
        return values

    def save(self, folder: Path) -> None:
        """Save the whole module if it can be loaded without running code, else its weights."""
        try:
            torch.save(self.model, folder / FILE)
            _read(folder)
        except Exception:
            torch.save(self.model.state_dict(), folder / FILE)

    def load(self, folder: Path) -> None:
        saved = _read(folder)
        if isinstance(saved, nn.Module):
            saved = saved.state_dict()
        self.model.load_state_dict(saved)

    def _tensor(self, array: Any) -> Any:
        like = next(self.model.parameters(), None)
        if like is None:
            return torch.tensor(array)
        return torch.tensor(array).to(like)


def _read(folder: Path) -> Any:
    with torch.serialization.safe_globals(_STOCK):
        return torch.load(folder / FILE, map_location="cpu", weights_only=True)


def _loss_function(loss: Any, logits: bool) -> Any:
    if "nll" in getattr(loss, "__name__", type(loss).__name__).lower():
        return lambda given, wanted: loss(given, wanted.argmax(1))
    if not isinstance(loss, str):
        return loss
    if loss == "cross_entropy" and not logits:
        return lambda given, wanted: functional.cross_entropy(given.clamp(1e-7).log(), wanted)
    if loss == "binary_cross_entropy" and logits:
        return functional.binary_cross_entropy_with_logits
    names = {"mse": "mse_loss", "mae": "l1_loss", "huber": "huber_loss"}
    return getattr(functional, names.get(loss, loss))
