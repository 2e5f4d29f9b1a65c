"""OmegaConf: flags are set in each configuration that the project loads or builds."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from trialrun._capture.bridge import ParserBridge, called_by_project
from trialrun._flags.flag import is_seed
from trialrun._flags.nested import Keys, config_flag, dotted, file_names, leaves, set_at
from trialrun._values.conversion import to_jsonable
from trialrun.integrations import Patcher

ORIGIN = "omegaconf"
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
        self.values = {dotted(k): None if v == "???" else to_jsonable(v) for k, v in found.items()}

    def flags(self, origin: str) -> list[Any]:
        return [
            config_flag(name, value, origin)._replace(follows_seed=name in self._follow_seeds)
            for name, value in self.values.items()
        ]


def _resolved(raw: Any, formulas: Mapping[Keys, Any]) -> dict[Keys, Any]:
    """Those whose value is certain. A path keeps its formula, since each trial's differs."""
    from omegaconf import OmegaConf

    for keys, text in formulas.items():
        if _UNREPEATABLE.search(str(text)):
            set_at(raw, keys, "???")
    found = {}
    copy = OmegaConf.create(raw, flags={"allow_objects": True}) if formulas else None
    for keys in formulas:
        with suppress(Exception):
            value, again = (
                OmegaConf.select(copy, dotted(keys), throw_on_missing=True) for _ in "ab"
            )
            value = OmegaConf.to_object(value) if OmegaConf.is_list(value) else value
            if value == again and not OmegaConf.is_dict(value) and "/" not in str(value):
                found[keys] = value
    return found


def patch_flags(omegaconf: ModuleType, patcher: Patcher, bridge: ParserBridge) -> None:
    api, resolver, configs = omegaconf.OmegaConf, bridge.resolver, list[Any]()

    def is_ours() -> bool:
        is_open = ORIGIN in bridge.awaited and len(configs) < MOST_CONFIGS
        return is_open and not bridge.is_parsing and called_by_project()

    def build(original: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_ours():
            return original(*args, **kwargs)
        with bridge.parsing():
            config = original(*args, **kwargs)
        if not api.is_dict(config):
            return config
        configs.append(config)
        is_file = args and isinstance(args[0], str | Path) and original.__name__ == "load"
        path = Path(args[0] if is_file else ORIGIN)
        bridge.register(flags := Settings(config).flags(path.name), final=False)
        own = bridge.offer_own(flags, path.stem)
        offered = bridge.offer_config(flags) | own
        by_key = {}
        for name, value in offered.items():
            key = name.removeprefix(f"{path.stem}.") if name in own else name
            by_key[key] = value
            try:
                with omegaconf.read_write(config):
                    api.update(config, key, value, merge=False)
            except omegaconf.errors.OmegaConfBaseException as error:
                raise bridge.refusal(name, value, str(error).partition("\n")[0]) from None
        if offered and bridge.files and file_names([path.name]):
            bridge.files.write_values(path, by_key)
        settings = Settings(config)
        if any("merge" in call for call in bridge.script_flags.calls):  # the merge will decide
            fresh = {n: v for n, v in settings.values.items() if resolver.received.get(n) is None}
            bridge.receive(fresh | own, offered)
        else:
            bridge.receive_config(settings.values, offered, path.stem)
        bridge.place_paths(config, settings.paths)
        if len(configs) == 1:
            bridge.watch(config, settings.paths)
        return config

    def from_cli(original: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_ours():
            return original(*args, **kwargs)
        configs.append(config := original(*args, **kwargs))
        values = Settings(config).values
        bridge.register(flags := Settings(config).flags(ORIGIN), final=False)
        bridge.unless_typed(bridge.offer_config(flags), values)
        for name in values:
            resolver.inputs.pop(name, None)
        bridge.receive(values, {})
        return config

    def merge(original: Any, *parts: Any, **kwargs: Any) -> Any:
        is_ours_too = is_ours() and any(part is each for part in parts for each in configs)
        merged = original(*parts, **kwargs)
        if is_ours_too:
            configs.append(merged)
            settings = Settings(merged)
            bridge.receive(
                {n: v for n, v in settings.values.items() if n not in resolver.inputs}, {}
            )
            bridge.watch(merged, settings.paths)
        return merged

    bridge.read_calls()
    for name in ("load", "create", "structured"):
        patcher.wrap(api, name, build)
    for name in ("merge", "unsafe_merge"):
        patcher.wrap(api, name, merge)
    patcher.wrap(api, "from_cli", from_cli)
