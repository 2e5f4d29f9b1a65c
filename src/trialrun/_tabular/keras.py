"""A Keras model in the learner, on any back end."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import keras

from trialrun._errors import UsageError
from trialrun._tabular.targets import Targets

FILE = "network.keras"


class KerasNetwork:
    layout = "channels last"

    def __init__(self, model: Any) -> None:
        self.optimizer: Any = None
        self._weights = []
        if model.built:
            self._weights = model.get_weights()
        options = {}
        if isinstance(model, keras.Sequential | keras.Function):
            options = {"clone_function": _copy_layer, "recursive": True}
        try:
            self.model = keras.models.clone_model(model, **options)
        except Exception as error:
            raise UsageError(
                f"the network is trained as a copy, and Keras cannot copy it: {error!s:.300} "
                "Give its class a get_config method."
            ) from None

    @classmethod
    def rebuilt(cls, folder: Path) -> KerasNetwork:
        return cls(keras.saving.load_model(folder / FILE, compile=False, safe_mode=True))

    def forward(self, x: Any) -> Any:
        if self._weights:  # a subclassed model makes its variables at its first call
            self.model(x, training=False)
            self.model.set_weights(self._weights)
            self._weights = []
            for layer in self.model._flatten_layers():
                if isinstance(layer, keras.layers.Normalization):  # it keeps copies of its weights
                    layer.finalize_state()
        return keras.ops.convert_to_numpy(self.model(x, training=False))

    def ends_in_sigmoid(self, x: Any) -> bool:
        last = self.model
        while layers := _acting_layers(last):
            last = layers[-1]
        return getattr(getattr(last, "activation", None), "__name__", None) == "sigmoid"

    def prepare(self, loss: Any, targets: Targets, optimizer: Any, rate: float | None) -> float:
        if isinstance(optimizer, str):
            optimizer = keras.optimizers.get(optimizer.lower())
        elif isinstance(optimizer, keras.optimizers.Optimizer):
            optimizer = type(optimizer).from_config(optimizer.get_config())
        elif callable(optimizer):
            optimizer = optimizer()
        if not isinstance(optimizer, keras.optimizers.Optimizer):
            raise UsageError(f"a Keras model takes a Keras optimiser, got {optimizer!r:.60}.")
        if rate is not None:
            optimizer = type(optimizer).from_config(
                optimizer.get_config() | {"learning_rate": rate}
            )
        accuracy = keras.metrics.CategoricalAccuracy("accuracy")
        if targets.width == 1:
            accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=targets.threshold)
        function = _loss_function(loss, bool(targets.squash))
        self.model.compile(optimizer, function, metrics=[accuracy] if targets.classes else None)
        self.optimizer = optimizer
        return float(f"{keras.ops.convert_to_numpy(optimizer.learning_rate).item():.7g}")

    def step(self, x: Any, y: Any, train: bool) -> dict[str, Any]:
        self.model.reset_metrics()
        if train:
            return dict(self.model.train_on_batch(x, y, return_dict=True))
        return dict(self.model.test_on_batch(x, y, return_dict=True))

    def save(self, folder: Path) -> None:
        self.model.save(folder / FILE)

    def load(self, folder: Path) -> None:
        self._weights = []
        self.model.load_weights(folder / FILE)


def _acting_layers(model: Any) -> list[Any]:
    """Its layers, less those that only change a shape."""
    reshapes = keras.layers.Flatten | keras.layers.Reshape
    layers = getattr(model, "layers", ())
    return [each for each in layers if hasattr(each, "layers") or not isinstance(each, reshapes)]


def _copy_layer(layer: Any) -> Any:
    """Copy a layer. A `Lambda` is shared: it has no weights, and Keras will not rebuild one."""
    if isinstance(layer, keras.layers.Lambda):
        return layer
    return type(layer).from_config(layer.get_config())


def _loss_function(loss: Any, logits: bool) -> Any:
    if loss == "cross_entropy":
        return keras.losses.CategoricalCrossentropy(from_logits=logits)
    if loss == "binary_cross_entropy":
        return keras.losses.BinaryCrossentropy(from_logits=logits)
    if "sparse" in getattr(loss, "__name__", type(loss).__name__).lower():
        return lambda wanted, given: loss(keras.ops.argmax(wanted, axis=1), given)
    return loss
