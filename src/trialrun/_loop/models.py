"""Describing, saving and loading the objects of Keras, TensorFlow and torch."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trialrun._errors import UsageError
from trialrun._store.read.terminal_text import strip_escapes


def is_keras_model(thing: Any) -> bool:
    return "keras" in sys.modules and isinstance(thing, sys.modules["keras"].Model)


def is_torch_module(thing: Any) -> bool:
    return "torch" in sys.modules and isinstance(thing, sys.modules["torch"].nn.Module)


def keras_name(keras: Any) -> str:
    return f"Keras {keras.__version__} on {keras.backend.backend()}"


def describe_keras(keras: Any, model: Any) -> dict[str, Any]:
    """`keras` is the model's library: `keras` or `tf_keras`."""
    lines: list[str] = []
    model.summary(print_fn=lambda line, **_: lines.append(line))
    return {
        "framework": keras_name(keras),
        "summary": strip_escapes("\n".join(lines)).strip(),
        "parameters": model.count_params() if model.built else None,
    }


def describe(model: Any) -> dict[str, Any]:
    """The framework, summary and parameter count, for a record's `model`."""
    if is_keras_model(model):
        return describe_keras(sys.modules["keras"], model)
    if is_torch_module(model):
        torch = sys.modules["torch"]
        made = (each for each in model.parameters() if not torch.nn.parameter.is_lazy(each))
        return {
            "framework": f"PyTorch {torch.__version__}",
            "summary": str(model),
            "parameters": sum(each.numel() for each in made),
        }
    return {}


def named(objects: Any) -> dict[str, Any]:
    """One model, or a dict of objects to save, as a validated dict by name."""
    if isinstance(objects, Mapping):
        things = dict(objects)
    else:
        things = {"model": objects}
    for name, thing in things.items():
        if not (isinstance(name, str) and name.replace("-", "_").isidentifier()):
            raise UsageError(f"an object's name is one word, as it names a file; got {name!r}.")
        _suffix(thing)
    return things


def save_all(things: Mapping[str, Any], folder: Path) -> None:
    for name, thing in things.items():
        path = folder / f"{name}{_suffix(thing)}"
        if path.suffix == ".h5":
            thing.save_weights(path)
        elif path.suffix == ".npz":
            import numpy as np

            np.savez(path, *(each.numpy() for each in _variables(thing)))
        else:
            import torch

            torch.save(thing.state_dict(), path)


def load_all(things: Mapping[str, Any], folder: Path) -> None:
    """Load each object's state from `folder`, using only formats that cannot run code."""
    for name, thing in things.items():
        path = folder / f"{name}{_suffix(thing)}"
        if path.suffix == ".h5":
            import h5py

            with h5py.File(path) as file:  # an unused optimiser has two variables: step and rate
                if len(file.get("optimizer/vars", ())) > 2:
                    _build(getattr(thing, "optimizer", None), [thing])
            thing.load_weights(path)
        elif path.suffix == ".npz":
            import numpy as np

            _build(thing, list(things.values()))
            with np.load(path) as arrays:
                for variable, array in zip(_variables(thing), arrays.values(), strict=True):
                    variable.assign(array)
        else:
            import torch

            thing.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))


def _suffix(thing: Any) -> str:
    if is_keras_model(thing):
        return ".weights.h5"
    if hasattr(thing, "variables") or hasattr(thing, "assign"):
        return ".npz"
    if hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict"):
        return ".pt"
    raise UsageError(
        "an object to save is a Keras model, optimiser or variable, or a torch object with "
        f"state_dict and load_state_dict; got {thing!r:.80}. For anything else, give Checkpoint "
        "your own save= and load= functions."
    )


def _variables(thing: Any) -> list[Any]:
    if hasattr(thing, "variables"):
        return list(thing.variables)
    return [thing]


def _build(optimizer: Any, things: list[Any]) -> None:
    """Build a Keras optimiser, so its variables can be loaded before its first step."""
    if hasattr(optimizer, "apply_gradients") and not getattr(optimizer, "built", True):
        models = filter(is_keras_model, things)
        optimizer.build([each for model in models for each in model.trainable_variables])
