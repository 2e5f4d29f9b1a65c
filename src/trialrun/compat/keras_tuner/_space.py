"""Hyperparameters that stand alone or belong to a trial, and the hypermodel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from trialrun._errors import FlagError, UsageError
from trialrun._flags.declare import fallback
from trialrun._flags.flag import Flag
from trialrun._run import hp as native
from trialrun._run.run import Run, state_of
from trialrun._values.conversion import to_jsonable
from trialrun.compat._refusal import refusing

Condition = tuple[str, Any]  # a parent's name, and the values for which its child exists


class _Entry(NamedTuple):
    flag: Flag
    conditions: tuple[Condition, ...]


class _NoValue(UsageError, KeyError):
    __str__ = UsageError.__str__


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
        self._entries: list[_Entry] = []  # all that were declared, the inactive ones too
        self._conditions: tuple[Condition, ...] = ()
        super().__init__(self._holder)

    def get(self, name: str) -> Any:
        try:
            return super().get(name)
        except UsageError as error:
            raise _NoValue(str(error)) from None

    __getitem__ = get

    @contextmanager
    def conditional_scope(self, parent_name: str, parent_values: Any) -> Iterator[None]:
        outer = self._conditions
        self._conditions += (self._condition(parent_name, parent_values),)
        try:
            with super().conditional_scope(parent_name, parent_values):
                yield
        finally:
            self._conditions = outer

    @property
    def values(self) -> dict[str, Any]:
        return self._held.received

    @values.setter
    def values(self, values: Mapping[str, Any]) -> None:
        self._held.received = dict(values)

    def copy(self) -> HyperParameters:
        copied = HyperParameters(self.values)
        copied._held.flags = dict(self._held.flags)
        copied._entries = list(self._entries)
        return copied

    def __getstate__(self) -> dict[str, Any]:
        return {"values": self.values, "flags": self._held.flags, "entries": self._entries}

    def __setstate__(self, state: dict[str, Any]) -> None:
        HyperParameters.__init__(self, state["values"])
        self._held.flags = state["flags"]
        self._entries = state.get("entries") or [_Entry(f, ()) for f in state["flags"].values()]

    def __repr__(self) -> str:
        return f"HyperParameters({self.values})"

    def _value(self, flag: Flag, parent: str | None, parent_values: Any) -> Any:
        conditions = self._conditions
        if parent is not None:
            conditions += (self._condition(parent, parent_values),)
        entry = _Entry(flag._replace(name=native._scopes.prefix + flag.name), conditions)
        if entry not in self._entries:
            self._entries.append(entry)
        return super()._value(flag, parent, parent_values)

    def _condition(self, parent: str, values: Any) -> Condition:
        scoped = native._scopes.prefix + parent
        if any(entry.flag.name == scoped for entry in self._entries):
            parent = scoped
        return parent, to_jsonable(values)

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
        if not tune_new:
            flag = flag._replace(default=fallback(flag), domain=None)
        return state_of(run).resolver.declare(flag)

    known: dict[str, Flag] = {}
    hp = HyperParameters({}, choose)
    if given is None:
        return hp
    for flag, conditions in given._entries:
        if all(parent in hp and hp._holds(parent, values) for parent, values in conditions):
            hp._held.declare(known.setdefault(flag.name, flag))
    return hp


class HyperModel:
    """Override `build`; and `fit`, to tune the training too."""

    def __init__(self, name: str | None = None, tunable: bool = True) -> None:
        self.name, self.tunable = name, tunable
        if not tunable:  # also when another hypermodel calls it
            vars(self)["build"] = partial(_build_untuned, self.build)

    def declare_hyperparameters(self, hp: HyperParameters) -> None:
        """An override may declare here what `build` and `fit` then read."""

    def build(self, hp: HyperParameters) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a build(self, hp) method.")

    def fit(self, hp: HyperParameters, model: Any, *args: Any, **kwargs: Any) -> Any:
        return model.fit(*args, **kwargs)


def _build_untuned(
    build: Callable[..., Any], hp: HyperParameters, *args: Any, **kwargs: Any
) -> Any:
    return build(hp.copy(), *args, **kwargs)


class Built(HyperModel):
    """A plain `build_model(hp)` function, as a hypermodel."""

    def __init__(self, build: Callable[[HyperParameters], Any]) -> None:
        super().__init__()
        self._build = build

    def build(self, hp: HyperParameters) -> Any:
        return self._build(hp)
