"""OmegaConf: flags are set in each configuration that the project loads or builds."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from trialrun.integrations import FlagSource, Patcher
from trialrun.integrations.tools import (
    Flag,
    Keys,
    called_by_project,
    config_flag,
    dotted,
    is_seed,
    leaves,
    set_at,
    to_jsonable,
)

MOST_CONFIGS = 20  # more are built in a loop, and are no settings

# A resolver that is no formula of other keys, as `${now:%H}`, may not answer the same twice.
_UNREPEATABLE = re.compile(r"\$\{(?!oc\.)[\w.]+:(?![^}]*\$\{)")


class Settings:
    """The values of a configuration, by dotted name."""

    def __init__(self, config: Any, without: Collection[str] = ()) -> None:
        from omegaconf import OmegaConf

        raw: Any = OmegaConf.to_container(config, enum_to_str=True)
        found = {keys: value for keys, value in leaves(raw) if keys[0] not in without}
        formulas = {keys: value for keys, value in found.items() if "${" in str(value)}
        self.paths = {dotted(keys): keys for keys in found if keys not in formulas}
        self._follow_seeds = {
            dotted(keys)
            for keys, text in formulas.items()
            if any(map(is_seed, re.findall(r"\$\{([\w.]+)\}", str(text))))
        }
        found |= _resolved(raw, formulas)
        self.values: dict[str, Any] = {}
        for keys, value in found.items():
            if value == "???":  # OmegaConf's mark for a missing value
                value = None
            self.values[dotted(keys)] = to_jsonable(value)

    def flags(self) -> list[Flag]:
        return [
            config_flag(name, value)._replace(follows_seed=name in self._follow_seeds)
            for name, value in self.values.items()
        ]


def _resolved(raw: Any, formulas: Mapping[Keys, Any]) -> dict[Keys, Any]:
    """Those whose value is certain. A path keeps its formula, since each trial's differs."""
    from omegaconf import OmegaConf

    if not formulas:
        return {}
    for keys, text in formulas.items():
        if _UNREPEATABLE.search(str(text)):
            set_at(raw, keys, "???")
    found = {}
    copy = OmegaConf.create(raw, flags={"allow_objects": True})
    for keys in formulas:
        with suppress(Exception):
            value = OmegaConf.select(copy, dotted(keys), throw_on_missing=True)
            again = OmegaConf.select(copy, dotted(keys), throw_on_missing=True)
            if OmegaConf.is_list(value):
                value = OmegaConf.to_object(value)
            if value == again and not OmegaConf.is_dict(value) and "/" not in str(value):
                found[keys] = value
    return found


def patch_flags(omegaconf: ModuleType, patcher: Patcher, flags: FlagSource) -> None:
    api, script = omegaconf.OmegaConf, flags.script
    configs: list[Any] = []  # those that hold flags

    def is_ours() -> bool:
        is_open = script.loads_config and len(configs) < MOST_CONFIGS
        return is_open and not script.is_parsing and called_by_project()

    def write(config: Any, key: str, value: Any) -> None:
        try:
            with omegaconf.read_write(config):
                api.update(config, key, value, merge=False)
        except omegaconf.errors.OmegaConfBaseException as error:
            raise ValueError(str(error).partition("\n")[0]) from None

    def build(original: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_ours():
            return original(*args, **kwargs)
        with flags.parsing():
            config = original(*args, **kwargs)
        if not api.is_dict(config):
            return config
        configs.append(config)
        path = None
        if original.__name__ == "load" and args and isinstance(args[0], str | Path):
            path = Path(args[0])
        declared = Settings(config).flags()
        flags.load(declared, path, partial(write, config), lambda: Settings(config).values)
        paths = Settings(config).paths
        flags.place_paths(config, paths)
        if len(configs) == 1:
            flags.watch(config, paths)
        return config

    def from_cli(original: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_ours():
            return original(*args, **kwargs)
        config = original(*args, **kwargs)
        configs.append(config)
        settings = Settings(config)
        flags.load_typed(settings.flags(), settings.values)
        return config

    def merge(original: Any, *parts: Any, **kwargs: Any) -> Any:
        holds_flags = is_ours() and any(part is each for part in parts for each in configs)
        merged = original(*parts, **kwargs)
        if holds_flags:
            configs.append(merged)
            settings = Settings(merged)
            values = {n: each for n, each in settings.values.items() if n not in script.offered}
            flags.record(values, {})
            flags.watch(merged, settings.paths)
        return merged

    for name in ("load", "create", "structured"):
        patcher.wrap(api, name, build)
    for name in ("merge", "unsafe_merge"):
        patcher.wrap(api, name, merge)
    patcher.wrap(api, "from_cli", from_cli)
