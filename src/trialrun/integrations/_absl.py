"""absl's flags, and the fields of a configuration from ml_collections."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from trialrun._capture.bridge import ParserBridge
from trialrun._flags.flag import Flag
from trialrun._flags.modules import is_installed
from trialrun._flags.nested import Keys, config_flag, dotted, leaves
from trialrun._flags.typed import plain
from trialrun._run.hp import restore
from trialrun._values.conversion import format_value
from trialrun.integrations import Patcher

ORIGIN = "absl"

_KINDS = {"bool": "bool", "int": "int", "float": "float"}


def patch_flags(absl: ModuleType, patcher: Patcher, bridge: ParserBridge) -> None:
    def parse(original: Any, values: Any, argv: Any, known_only: bool = False) -> Any:
        own = {each.name: each for each in _of_project(values)}
        if not own:
            return original(values, argv, known_only)
        configs = [name for name, each in own.items() if type(each).__name__ == "_ConfigFlag"]
        flags = [_flag(each, each.name in configs) for each in own.values()]
        bridge.register(flags, final=not (known_only or configs))
        words = values.read_flags_from_files(argv[1:], force_gnu=True)
        typed = [word.partition("=")[0] for word in words if word.startswith("-")]
        typed += [word.replace("--no", "--") for word in typed]
        offered = bridge.unless_typed(bridge.offer_all(flags), typed)
        for name, value in offered.items():
            try:
                _set(own[name], value)
            except absl.Error as error:
                raise bridge.refusal(name, value, error) from None
        rest = original(values, argv, known_only)
        received = {name: plain(each.value) for name, each in own.items() if name not in configs}
        received |= {name: _file_of(own[name]) for name in configs}
        fields = _fields(own, configs)
        flags = [config_flag(dotted(k), plain(v), "ml_collections") for k, v in fields.items()]
        bridge.register(flags, final=not known_only)
        for flag, (keys, old) in zip(flags, fields.items(), strict=True):
            for name, value in bridge.unless_typed(bridge.offer_all([flag]), typed).items():
                offered[name] = value
                try:
                    _set_field(own[keys[0]].value, keys[1:], restore(value, old))
                except (TypeError, ValueError, AttributeError) as error:
                    raise bridge.refusal(name, value, error) from None
        fields = _fields(own, configs)
        bridge.receive(received | {dotted(k): plain(v) for k, v in fields.items()}, offered)
        paths = [*((name,) for name in own if name not in configs), *fields]
        bridge.watch(values, {dotted(keys): keys for keys in paths})
        if not known_only:
            bridge.reject_unknown()
        return rest

    patcher.wrap(absl.FlagValues, "__call__", parse)


def _of_project(values: Any) -> Iterator[Any]:
    for module, flags in values.flags_by_module_dict().items():
        path = getattr(sys.modules.get(module), "__file__", None)
        if module == sys.argv[0] or (path and not is_installed(path)):
            yield from (each for each in flags if "ConfigField" not in type(each).__name__)


def _flag(flag: Any, is_config: bool) -> Flag:
    default = plain(flag.default_unparsed if is_config else flag.default)
    default = None if is_config and not isinstance(default, str) else default
    words = flag.flag_type().split()
    choices = getattr(flag.parser, "enum_values", None) or ()
    kind = next((_KINDS[word] for word in words if word in _KINDS), "str")
    made = Flag(flag.name, kind, default, help=flag.help, origin=ORIGIN)
    if "multi" in words or "list" in words:
        return made._replace(kind="list", item=kind)
    return made._replace(choices=tuple(choices))


def _set(flag: Any, value: Any) -> None:
    flag.unparse()
    if value is None:
        flag.value = None
    else:
        flag.parse(
            list(map(format_value, value)) if isinstance(value, list) else format_value(value)
        )


def _file_of(flag: Any) -> str | None:
    name = getattr(flag, "_config_filename", None)
    return name if isinstance(name, str) else None


def _fields(own: dict[str, Any], configs: list[str]) -> dict[Keys, Any]:
    found: dict[Keys, Any] = {}
    for name in configs:
        config = own[name].value
        if dataclasses.is_dataclass(config) and not isinstance(config, type):
            found |= leaves(dataclasses.asdict(config), (name,))
        elif hasattr(config, "to_dict"):
            found |= leaves(config.to_dict(), (name,))
    return found


def _set_field(config: Any, keys: Keys, value: Any) -> None:
    from ml_collections.config_flags import config_path

    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    config_path.set_value(path[1:], config, value)
