"""Following a model that a script copies in memory, to use or save it once it has trained.

A sample of the weights tells one state of a model from another, however the script copies them.
"""

from __future__ import annotations

import copy
import linecache
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from trialrun._capture import stack
from trialrun._capture.patches import Patches

_SAMPLED = 64  # values of each tensor
_FREE_SECONDS, _SHARE = 1.0, 0.002  # of the time that may go into looking at copies
_MOST_ITEMS = 100  # of each container in a saved object

Listener = Callable[[int], None]
OnSave = Callable[[Any, bool], None]  # the file, and whether it is to hold a model's weights


class CallSite(int):
    """In place of a fingerprint: a line that copies an object, and whose source is not known."""


def watch_weights(on_copy: Listener, on_load: Listener, on_save: OnSave, patches: Patches) -> None:
    """The listeners get a fingerprint of the weights. Only the script's own calls count."""
    patches.when_imported("torch", partial(_Weights(on_copy, on_load, on_save).patch, patches))
    for name in ("keras", "tf_keras"):
        patches.when_imported(name, partial(_patch_keras, on_copy, on_load, patches))
    patches.wrap(copy, "deepcopy", partial(_deepcopy, on_copy))


def _deepcopy(on_copy: Listener, original: Any, *args: Any, **kwargs: Any) -> Any:
    """Only for code with no source. A source tells more: where the copy is kept, and its use."""
    made = original(*args, **kwargs)
    if len(args) != 1 or kwargs:  # with a memo, it is a part of another copy
        return made
    caller = sys._getframe(1).f_back  # above the patch's wrapper
    if caller is None:
        return made
    file = caller.f_code.co_filename
    is_the_users = stack.is_the_users(caller) or stack.package_of(caller) == "__main__"
    if is_the_users and _may_be_a_model(made) and not linecache.getlines(file, caller.f_globals):
        on_copy(CallSite(hash((file, caller.f_code.co_name, caller.f_lineno))))
    return made


def _may_be_a_model(made: Any) -> bool:
    """Not settings or metrics, nor torch's weights, which are followed by their fingerprint."""
    if not issubclass(type(made), dict):
        return True
    tensor = getattr(sys.modules.get("torch"), "Tensor", float)
    values = islice(dict.values(made), _MOST_ITEMS)
    return not all(issubclass(type(each), (int, float, str, tensor)) for each in values)


def _patch_keras(on_copy: Listener, on_load: Listener, patches: Patches, keras: ModuleType) -> None:
    def tell(listener: Listener, arrays: Any) -> None:
        if _is_the_scripts_call():
            with suppress(Exception):
                samples = (each.ravel()[:: each.size // _SAMPLED + 1].tobytes() for each in arrays)
                listener(hash(tuple(samples)))

    def get_weights(original: Any, *args: Any, **kwargs: Any) -> Any:
        arrays = original(*args, **kwargs)
        tell(on_copy, arrays)
        return arrays

    def set_weights(original: Any, model: Any, weights: Any) -> Any:
        if isinstance(weights, list):
            tell(on_load, weights)
        return original(model, weights)

    patches.wrap(keras.Model, "get_weights", get_weights)
    patches.wrap(keras.Model, "set_weights", set_weights)


class _Weights:
    def __init__(self, on_copy: Listener, on_load: Listener, on_save: OnSave) -> None:
        self._on_copy = on_copy
        self._on_load = on_load
        self._on_save = on_save
        self._began = time.monotonic()
        self._spent = 0.0
        self._models = WeakValueDictionary[int, Any]()  # whole copies, by their ids

    def patch(self, patches: Patches, torch: ModuleType) -> None:
        self._torch = torch
        patches.wrap(torch.nn.Module, "state_dict", self._state_dict)
        patches.wrap(torch.nn.Module, "load_state_dict", self._load_state_dict)
        patches.wrap(torch.nn.Module, "__setstate__", self._set_state)
        patches.wrap(torch.nn.Module, "eval", self._eval)
        patches.wrap(torch, "save", self._save)
        patches.wrap(torch.jit.RecursiveScriptModule, "save", self._save_script)
        patches.wrap(torch.jit.ScriptModule, "save", self._save_script)

    def _state_dict(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        state = original(*args, **kwargs)
        if "destination" not in kwargs and _is_the_scripts_call():
            self._copied(state)
        return state

    def _set_state(self, original: Any, model: Any, state: Any) -> None:
        """The last step of `copy.deepcopy`, for a model and for each of its layers."""
        original(model, state)
        frames = list(islice(stack.callers(), 3))
        is_whole = [frame.f_code.co_name for frame in frames[:2]] == ["_reconstruct", "deepcopy"]
        if is_whole and stack.is_the_users(frames[2]):
            self._models[id(model)] = model
            self._copied(model)

    def _eval(self, original: Any, model: Any) -> Any:
        """A copy is used, as for a final test. Only its first use is looked at."""
        if self._models.pop(id(model), None) is not None:
            self._tell(self._on_load, model)
        return original(model)

    def _copied(self, weights: Any) -> None:
        """An average of the weights may copy them at each step, so the time is limited."""
        began = time.monotonic()
        if self._spent < _FREE_SECONDS + _SHARE * (began - self._began):
            self._tell(self._on_copy, weights)
            self._spent += time.monotonic() - began

    def _load_state_dict(self, original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_the_scripts_call():
            state = args[0] if args else kwargs.get("state_dict")
            self._tell(self._on_load, state)
        return original(model, *args, **kwargs)

    def _save(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        saved = args[0] if args else kwargs.get("obj")
        if _is_the_scripts_call():
            self._tell(self._on_load, saved)
            if isinstance(saved, dict):
                for part in list(saved.values()):
                    self._tell(self._on_load, part)
        with suppress(Exception):
            file = args[1] if len(args) > 1 else kwargs["f"]
            self._on_save(file, self._has_weights(saved))
        return original(*args, **kwargs)

    def _save_script(self, original: Any, model: Any, f: Any, **kwargs: Any) -> Any:
        """Native code opens the file, so Python does not announce that."""
        self._on_save(str(f), True)
        sys.audit("open", str(f), "w", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        return original(model, f, **kwargs)

    def _has_weights(self, saved: Any, depth: int = 3) -> bool:
        torch = self._torch
        if isinstance(saved, torch.nn.Module | torch.nn.Parameter):
            return True
        if isinstance(saved, Mapping):
            items = list(islice(saved.items(), _MOST_ITEMS))
            names = (str(name) for name, each in items if isinstance(each, torch.Tensor))
            if hasattr(saved, "_metadata") or any(n.endswith((".weight", "bias")) for n in names):
                return True
            saved = [each for _, each in items]
        if depth and isinstance(saved, list | tuple):
            return any(self._has_weights(each, depth - 1) for each in saved[:_MOST_ITEMS])
        return False

    def _tell(self, listener: Listener, weights: Any) -> None:
        samples: tuple[tuple[float, ...], ...] = ()
        with suppress(Exception):  # as for a tensor that has no values yet
            if isinstance(weights, self._torch.nn.Module):
                weights = weights.state_dict(destination={})
            if isinstance(weights, Mapping):
                samples = tuple(self._samples(weights))
        if samples:
            listener(hash(samples))

    def _samples(self, state: Mapping[Any, Any]) -> Iterator[tuple[float, ...]]:
        """None of a tensor that lies on several devices, or whose reading would compile a graph."""
        for tensor in state.values():
            is_plain = type(tensor) is self._torch.Tensor and tensor.is_floating_point()
            if is_plain and tensor.device.type in ("cpu", "cuda", "mps"):
                flat = tensor.detach().reshape(-1)
                yield tuple(flat[:: len(flat) // _SAMPLED + 1].tolist())


def _is_the_scripts_call() -> bool:
    return stack.is_the_users(next(stack.callers()))
