"""Hyperparameters that stand alone or belong to a trial, and the hypermodel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from trialrun._errors import FlagError
from trialrun._flags.declare import fallback
from trialrun._flags.flag import Flag
from trialrun._run import hp as native
from trialrun._run.run import Run, state_of
from trialrun.compat._refusal import refusing


class _Held:
    """Stores the declared flags. A flag with no value yet gets the one that `choose` returns."""

    def __init__(self, values: Mapping[str, Any], choose: Callable[[Flag], Any]) -> None:
        self.received, self._choose = dict(values), choose
        self.flags: dict[str, Flag] = {}

    def declare(self, flag: Flag) -> Any:
        self.flags.setdefault(flag.name, flag)
        if flag.name not in self.received:
            self.received[flag.name] = self._choose(flag)
        return self.received[flag.name]


class HyperParameters(native.HyperParameters):
    """KerasTuner's `HyperParameters`. Each call returns the stored value, else the default."""

    def __init__(
        self, values: Mapping[str, Any] = {}, choose: Callable[[Flag], Any] = fallback
    ) -> None:
        self._held = _Held(values, choose)
        super().__init__(self._holder)

    @property
    def values(self) -> dict[str, Any]:
        return self._held.received

    @values.setter
    def values(self, values: Mapping[str, Any]) -> None:
        self._held.received = dict(values)

    def copy(self) -> HyperParameters:
        copied = HyperParameters(self.values)
        copied._held.flags = dict(self._held.flags)
        return copied

    def __getstate__(self) -> dict[str, Any]:
        return {"values": self.values, "flags": self._held.flags}

    def __setstate__(self, state: dict[str, Any]) -> None:
        HyperParameters.__init__(self, state["values"])
        self._held.flags = state["flags"]

    def __repr__(self) -> str:
        return f"HyperParameters({self.values})"

    def _holder(self) -> _Held:
        return self._held

    __getattr__ = refusing("HyperParameters")


def of_a_trial(
    run: Run, given: HyperParameters | None, allow_new: bool, tune_new: bool
) -> HyperParameters:
    """A trial's hyperparameters. The `given` ranges override the code's own of the same names."""

    def choose(flag: Flag) -> Any:
        if flag.name in known:
            return state_of(run).resolver.declare(known[flag.name])
        if not allow_new:
            raise FlagError(
                f"allow_new_entries is False, and {flag.name!r} is not among the hyperparameters "
                "given. Add it there."
            )
        fixed = flag._replace(default=fallback(flag), domain=None)
        return state_of(run).resolver.declare(flag if tune_new else fixed)

    known = given._held.flags if given is not None else {}
    hp = HyperParameters({}, choose)
    for flag in known.values():
        hp._held.declare(flag)
    return hp


class HyperModel:
    """Override `build`; and `fit`, to tune the training too."""

    def __init__(self, name: str | None = None, tunable: bool = True) -> None:
        self.name, self.tunable = name, tunable

    def build(self, hp: HyperParameters) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a build(self, hp) method.")

    def fit(self, hp: HyperParameters, model: Any, *args: Any, **kwargs: Any) -> Any:
        return model.fit(*args, **kwargs)


class Built(HyperModel):
    """A plain `build_model(hp)` function, as a hypermodel."""

    def __init__(self, build: Callable[[HyperParameters], Any]) -> None:
        super().__init__()
        self._build = build

    def build(self, hp: HyperParameters) -> Any:
        return self._build(hp)
