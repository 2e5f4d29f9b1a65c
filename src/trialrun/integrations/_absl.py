"""absl's flags, and the fields of a configuration from ml_collections."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from trialrun.integrations import FlagSource, Patcher
from trialrun.integrations.tools import (
    Flag,
    Keys,
    config_flag,
    dotted,
    format_value,
    is_installed,
    leaves,
    plain,
    restore,
)

_KINDS = {"bool": "bool", "int": "int", "float": "float"}


def patch_flags(absl: ModuleType, patcher: Patcher, flags: FlagSource) -> None:
    def parse(original: Any, values: Any, argv: Any, known_only: bool = False) -> Any:
        own = {each.name: each for each in _of_project(values)}
        if not own:
            return original(values, argv, known_only)
        configs = [name for name, each in own.items() if type(each).__name__ == "_ConfigFlag"]
        declared = [_flag(each, each.name in configs) for each in own.values()]
        flags.declare(declared, final=not (known_only or configs))
        words = values.read_flags_from_files(argv[1:], force_gnu=True)
        typed = [word.partition("=")[0] for word in words if word.startswith("-")]
        typed += [word.replace("--no", "--") for word in typed]
        offered = flags.offer(declared, typed)
        for name, value in offered.items():
            try:
                _set(own[name], value)
            except absl.Error as error:
                raise flags.refusal(name, value, error) from None
        rest = original(values, argv, known_only)
        received = {name: plain(each.value) for name, each in own.items() if name not in configs}
        received |= {name: _file_of(own[name]) for name in configs}
        offered |= set_fields(own, configs, typed, final=not known_only)
        fields = _fields(own, configs)
        received |= {dotted(keys): plain(value) for keys, value in fields.items()}
        flags.record(received, offered)
        paths = [*((name,) for name in own if name not in configs), *fields]
        flags.watch(values, {dotted(keys): keys for keys in paths})
        if not known_only:
            flags.check()
        return rest

    def set_fields(
        own: dict[str, Any], configs: list[str], typed: list[str], final: bool
    ) -> dict[str, Any]:
        """The fields are known only once the parse has loaded their files."""
        fields = _fields(own, configs)
        declared = [config_flag(dotted(k), plain(v), "ml_collections") for k, v in fields.items()]
        flags.declare(declared, final)
        offered = {}
        for flag, (keys, old) in zip(declared, fields.items(), strict=True):
            for name, value in flags.offer([flag], typed).items():
                offered[name] = value
                try:
                    _set_field(own[keys[0]].value, keys[1:], restore(value, old))
                except (TypeError, ValueError, AttributeError) as error:
                    raise flags.refusal(name, value, error) from None
        return offered

    patcher.wrap(absl.FlagValues, "__call__", parse)


def _of_project(values: Any) -> Iterator[Any]:
    for module, flags in values.flags_by_module_dict().items():
        path = getattr(sys.modules.get(module), "__file__", None)
        if module == sys.argv[0] or (path and not is_installed(path)):
            yield from (each for each in flags if "ConfigField" not in type(each).__name__)


def _flag(flag: Any, is_config: bool) -> Flag:
    if is_config:
        default = plain(flag.default_unparsed)
        if not isinstance(default, str):  # only a file's name can be given
            default = None
    else:
        default = plain(flag.default)
    words = flag.flag_type().split()
    choices = getattr(flag.parser, "enum_values", None) or ()
    kind = next((_KINDS[word] for word in words if word in _KINDS), "str")
    made = Flag(flag.name, kind, default, help=flag.help)
    if "multi" in words or "list" in words:
        return made._replace(kind="list", item=kind)
    return made._replace(choices=tuple(choices))


def _set(flag: Any, value: Any) -> None:
    flag.unparse()
    if value is None:
        flag.value = None
    elif isinstance(value, list):
        flag.parse(list(map(format_value, value)))
    else:
        flag.parse(format_value(value))


def _file_of(flag: Any) -> str | None:
    name = getattr(flag, "_config_filename", None)
    if isinstance(name, str):
        return name
    return None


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
