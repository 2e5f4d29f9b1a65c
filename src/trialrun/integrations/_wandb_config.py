"""Weights & Biases: the keys of a run's `config` are flags, which hold as a sweep's values do."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from trialrun.integrations import FlagSource, Patcher
from trialrun.integrations.tools import (
    Flag,
    Keys,
    called_by_project,
    canonical,
    config_flag,
    dotted,
    get_at,
    is_installed,
    leaves,
    restore,
    set_at,
)

_NO_READERS = ("wandb", "trialrun")

Values = dict[str, Any]


def patch_flags(wandb: Any, patcher: Patcher, flags: FlagSource) -> None:
    config_class = wandb.sdk.wandb_config.Config
    config = _ConfigFlags(flags, config_class.update)
    for name in ("__getitem__", "__getattr__", "get", "items", "as_dict"):
        patcher.wrap(config_class, name, config.read)
    wrap_setters(patcher, config_class, config.set)
    patcher.wrap(wandb, "init", config.init)


def wrap_setters(patcher: Patcher, config_class: Any, around: Callable[..., Any]) -> None:
    """`around` gets a function that sets values, the config, and the values that are to be set."""

    def set_one(original: Any, config: Any, key: Any, value: Any) -> None:
        around(lambda values: original(config, key, values[key]), config, {key: value})

    def update(original: Any, config: Any, d: Any, *args: Any, **options: Any) -> None:
        given = values_of(d)
        if original.__name__ == "setdefaults":
            given = {key: value for key, value in given.items() if key not in config}

        def write(values: Values) -> None:
            if values is given:
                original(config, d, *args, **options)
            else:
                original(config, _parsed(d) | values, *args, **options)

        around(write, config, given)

    for name in ("__setitem__", "__setattr__"):
        patcher.wrap(config_class, name, set_one)
    for name in ("update", "setdefaults"):
        patcher.wrap(config_class, name, update)


class _ConfigFlags:
    def __init__(self, flags: FlagSource, update: Callable[..., None]) -> None:
        self._flags, self._update = flags, update
        self._configs: list[Any] = []  # of the script's runs
        self._known: set[str] = set()
        self._given: dict[str, tuple[Keys, Any]] = {}
        self._unread: dict[str, str] = {}  # the top key of each given flag
        flags.refuse_unread(self._unread)

    def init(self, original: Any, *args: Any, **options: Any) -> Any:
        flags = self._flags
        if not flags.script.loads_config:  # the script never reads `wandb.config`
            return original(*args, **options)
        with flags.parsing():
            values = first_values(options.get("config"))
        paths = self._paths_in(values)
        later = flags.open_config(paths, is_empty=not values)  # as in a sweep, they are set now
        changed = self._declare(_copied(values), paths, later)
        if flags.script.has_parsed:
            flags.check()
        run = original(*args, **options)
        differing = {key: each for key, each in changed.items() if not _is_same(values, key, each)}
        if differing:
            self._update(run.config, differing, allow_val_change=True)
        self._configs.append(run.config)
        flags.watch(run.config, paths)
        return run

    def set(self, write: Callable[[Values], None], config: Any, values: Values) -> None:
        """A new key is a flag. One that was given a value keeps it."""
        if not any(each is config for each in self._configs):
            return write(values)
        changed, paths = _copied(values), self._paths_in(values)
        for name, (keys, value) in self._given.items():
            keys = paths.get(name, keys)
            if keys[0] in changed:
                with suppress(LookupError, TypeError, AttributeError):
                    set_at(changed, keys, value)
                    if name in self._unread:
                        self._unread[name] = keys[0]
        fresh = {}
        if called_by_project("wandb"):  # a library's keys only describe its model
            fresh = {name: keys for name, keys in paths.items() if name not in self._known}
        if "fold" not in self._flags.script.wanted:
            fresh.pop("fold", None)
        if fresh:
            self._declare(changed, fresh)
        self._flags.place_paths(changed, {n: k for n, k in paths.items() if n in self._known})
        if all(_is_same(values, key, each) for key, each in changed.items()):
            write(values)
        else:
            write(changed)
        self._flags.watch(config, fresh)

    def read(self, original: Any, config: Any, *args: Any) -> Any:
        """A call with no key reads them all."""
        if sys._getframe(2).f_globals["__name__"].partition(".")[0] not in _NO_READERS:
            for name, key in list(self._unread.items()):
                if args[:1] in ((), (key,)):
                    del self._unread[name]
        return original(config, *args)

    def _paths_in(self, values: Values) -> dict[str, Keys]:
        """Less the names that the script has from elsewhere, such as its parser."""
        others = self._flags.script.of_others
        paths = {dotted(keys): keys for keys, _ in leaves(values) if keys[0][:1] != "_"}
        return {name: keys for name, keys in paths.items() if canonical(name) not in others}

    def _declare(self, values: Values, paths: dict[str, Keys], more: Sequence[Flag] = ()) -> Values:
        """Record the flags at `paths`, and put the given values there. `more` have no default."""
        flags = self._flags
        declared = [config_flag(name, get_at(values, keys)) for name, keys in paths.items()]
        declared += more
        flags.declare(declared, final=False)
        offered = flags.offer(declared)
        for name, value in offered.items():
            old = None
            if name in paths:
                old = get_at(values, paths[name])
            set_at(values, paths.setdefault(name, (name,)), restore(value, old))
        flags.record({name: get_at(values, keys) for name, keys in paths.items()}, offered)
        flags.place_paths(values, paths)
        self._known.update(paths)
        for name in offered:
            if name not in self._given:
                self._unread[name] = paths[name][0]
            self._given[name] = paths[name], get_at(values, paths[name])
        return values


def first_values(config: Any) -> Values:
    """A run's config as `init` makes it from its argument, and from the file of defaults."""
    return values_of("config-defaults.yaml") | values_of(config)


def values_of(config: Any) -> Values:
    """The settings in anything that W&B takes as a config, less the flags of absl's libraries."""
    if hasattr(type(config), "to_dict"):
        config = config.to_dict()
    if isinstance(config, Mapping):
        return dict(config)
    values, absl = _parsed(config), getattr(config, "__dict__", {}).get("FLAGS", config)
    if hasattr(type(absl), "flags_by_module_dict"):
        by_module = absl.flags_by_module_dict().items()
        own = {flag.name for module, each in by_module if not _is_library(module) for flag in each}
        return {name: value for name, value in values.items() if name in own}
    return values


def _parsed(config: Any) -> Values:
    try:
        return dict(sys.modules["wandb"].sdk.wandb_helper.parse_config(config))
    except Exception:  # W&B's own call raises it, if it matters
        return {}


def _is_library(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None)
    return path is not None and is_installed(path)


def _copied(values: Any) -> Any:
    """The containers are new, and the settings in them are the same objects."""
    if isinstance(values, Mapping):
        return {key: _copied(each) for key, each in values.items()}
    if isinstance(values, list | tuple) and any(isinstance(each, Mapping) for each in values):
        return [_copied(each) for each in values]
    return values


def _is_same(values: Values, key: str, new: Any) -> bool:
    """By identity, since a setting may be an array."""
    if key not in values:
        return False
    old, now = dict(leaves({"": values[key]})), dict(leaves({"": new}))
    return old.keys() == now.keys() and all(
        old[keys] is each or isinstance(each, Mapping) for keys, each in now.items()
    )
