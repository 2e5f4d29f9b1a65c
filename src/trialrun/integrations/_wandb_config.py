"""Weights & Biases: the keys of a run's `config` are flags, which hold as a sweep's values do."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from trialrun._capture.bridge import ParserBridge, called_by_project
from trialrun._errors import FlagError
from trialrun._flags.flag import Flag, canonical
from trialrun._flags.modules import is_installed
from trialrun._flags.nested import Keys, config_flag, dotted, get_at, leaves, set_at
from trialrun._run.hp import restore
from trialrun.integrations import Patcher

ORIGIN = "wandb"

_NO_READERS = ("wandb", "trialrun")

Values = dict[str, Any]


def patch_flags(wandb: Any, patcher: Patcher, bridge: ParserBridge) -> None:
    config_class = wandb.sdk.wandb_config.Config
    flags = _ConfigFlags(bridge, config_class.update)
    bridge.read_calls()
    bridge.at_end.append(flags.check_read)
    for name in ("__getitem__", "__getattr__", "get", "items", "as_dict"):
        patcher.wrap(config_class, name, flags.read)
    wrap_setters(patcher, config_class, flags.set)
    patcher.wrap(wandb, "init", flags.init)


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
    def __init__(self, bridge: ParserBridge, update: Callable[..., None]) -> None:
        self._bridge, self._update = bridge, update
        self._configs: list[Any] = []  # of the script's runs
        self._known: set[str] = set()
        self._given: dict[str, tuple[Keys, Any]] = {}
        self._unread: dict[str, str] = {}  # the top key of each given flag

    def init(self, original: Any, *args: Any, **options: Any) -> Any:
        bridge = self._bridge
        if ORIGIN not in bridge.script_flags.later:  # the script never reads `wandb.config`
            return original(*args, **options)
        with bridge.parsing():
            values = first_values(options.get("config"))
        paths = self._paths_in(values)
        bridge.awaited.discard(ORIGIN)
        later = self._given_for_later(paths, has_config=bool(values))
        changed = self._declare(_copied(values), paths, later)
        if bridge.has_parsed:
            bridge.reject_unknown()
        run = original(*args, **options)
        differing = {key: each for key, each in changed.items() if not _is_same(values, key, each)}
        if differing:
            self._update(run.config, differing, allow_val_change=True)
        self._configs.append(run.config)
        bridge.watch(run.config, paths)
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
        if "fold" not in self._bridge.resolver.wanted():
            fresh.pop("fold", None)
        if fresh:
            self._declare(changed, fresh)
        self._bridge.place_paths(changed, {n: k for n, k in paths.items() if n in self._known})
        is_same = all(_is_same(values, key, each) for key, each in changed.items())
        write(values if is_same else changed)
        self._bridge.watch(config, fresh)

    def read(self, original: Any, config: Any, *args: Any) -> Any:
        """A call with no key reads them all."""
        if sys._getframe(2).f_globals["__name__"].partition(".")[0] not in _NO_READERS:
            for name, key in list(self._unread.items()):
                if args[:1] in ((), (key,)):
                    del self._unread[name]
        return original(config, *args)

    def check_read(self) -> None:
        never_set = filter(self._is_set_later, self._bridge.resolver.unclaimed())
        for name in (*self._unread, *never_set):
            raise FlagError(
                f"flag {name!r} was set in wandb.config, but the script never read it from there, "
                "so it had no effect. Set the flag that the value comes from: see `trialrun flags`."
            )

    def _paths_in(self, values: Values) -> dict[str, Keys]:
        """Less the names that the script has from elsewhere, such as its parser."""
        declared = self._bridge.resolver.declared
        others = {name for name, flag in declared.items() if flag.origin != ORIGIN}
        paths = {dotted(keys): keys for keys, _ in leaves(values) if keys[0][:1] != "_"}
        return {name: keys for name, keys in paths.items() if canonical(name) not in others}

    def _given_for_later(self, paths: Mapping[str, Keys], has_config: bool) -> list[Flag]:
        """The given flags that `init` lacks. Like a sweep's, they are there from the start."""
        bridge, found = self._bridge, self._bridge.script_flags
        declared = bridge.resolver.declared
        listed = {*map(canonical, paths), *(n for n in declared if declared[n].origin != ORIGIN)}
        names = [name for name in sorted(bridge.resolver.wanted()) if self._is_set_later(name)]
        flags = [found.flag(name) for name in names if name not in listed and "." not in name]
        if not has_config or (found.has_unseen_keys and not found.parser):
            flags += bridge.unlisted(ORIGIN, "wandb.config", listed.union(names))
        return flags

    def _is_set_later(self, name: str) -> bool:
        flag = self._bridge.script_flags.flag(name)
        return flag.origin == ORIGIN and name in self._bridge.script_flags.late_keys

    def _declare(self, values: Values, paths: dict[str, Keys], more: Sequence[Flag] = ()) -> Values:
        """Record the flags at `paths`, and put the given values there. `more` have no default."""
        bridge = self._bridge
        flags = [config_flag(name, get_at(values, keys), ORIGIN) for name, keys in paths.items()]
        bridge.register([*flags, *more], final=False)
        offered = bridge.offer_all([*flags, *more])
        for name, value in offered.items():
            old = get_at(values, paths[name]) if name in paths else None
            set_at(values, paths.setdefault(name, (name,)), restore(value, old))
        bridge.receive({name: get_at(values, keys) for name, keys in paths.items()}, offered)
        bridge.place_paths(values, paths)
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
    values, flags = _parsed(config), getattr(config, "__dict__", {}).get("FLAGS", config)
    if hasattr(type(flags), "flags_by_module_dict"):
        by_module = flags.flags_by_module_dict().items()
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
