"""jsonargparse and LightningCLI: flags are added to the arguments, after any configuration file."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from trialrun._capture.bridge import ParserBridge, of_sub_command
from trialrun._errors import FlagError
from trialrun._flags.flag import Flag
from trialrun._flags.nested import Keys, get_at
from trialrun._flags.typed import plain, typed_flag
from trialrun._run.protocol import ABSENT
from trialrun._values.conversion import format_value
from trialrun.integrations import Patcher

ORIGIN = "jsonargparse"
MOST_PARSES = 4  # a class that one flag picks may have flags that pick classes

_NO_VALUE = ("_Action", "_Help", "_Version", "ActionLink", "ActionFail")


def patch_flags(module: ModuleType, patcher: Patcher, bridge: ParserBridge) -> None:
    def parse_args(original: Any, parser: Any, args: Any = None, *rest: Any, **more: Any) -> Any:
        if bridge.is_parsing:
            return original(parser, args, *rest, **more)
        with bridge.parsing():
            words = list(sys.argv[1:] if args is None else args)
            return _parse(
                lambda words: original(parser, words, *rest, **more), parser, words, bridge
            )

    patcher.wrap(module.ArgumentParser, "parse_args", parse_args)


def _parse(parse: Any, parser: Any, words: list[str], bridge: ParserBridge) -> Any:
    typed = [_name(word.partition("=")[0].rstrip("+")) for word in words if word.startswith("--")]
    bridge.register(_all_flags(parser), final=False)
    parsers, offered = [parser], dict[str, Any]()
    while picker := _picker(parsers[-1]):
        value = bridge.offer(_picker_flag(picker))
        command = next((word for word in words if word in picker.choices), value)
        if command is ABSENT:  # a configuration file may name it
            command = _descend(parse(words), parsers)[picker.dest]
            words.append(command)
        elif command not in words:
            offered[picker.dest] = command
            words.insert(max(map(words.index, _commands(parsers)), default=-1) + 1, command)
        elif value is not ABSENT:
            bridge.yield_to_argv(picker.dest, value)
        parsers.append(picker.choices[command])
    actions = {
        _name(action.dest): (at, action)
        for at, each in enumerate(parsers)
        for action in _actions(each)
    }

    def parse_with(values: Mapping[str, Any]) -> Any:
        arranged, commands = list(words), _commands(parsers)
        for name, value in values.items():
            at, action = actions.get(name) or (len(commands), None)
            end = arranged.index(commands[at]) if commands[at:] else len(arranged)
            arranged[end:end] = _words(name, value, action)
        return parse(arranged)

    # Those with no default come first: they may be required, or name a file that holds the rest.
    flags = [_flag(action, None) for _, action in actions.values() if action.default is None]
    seen = {flag.name for flag in flags}
    given = bridge.unless_typed(bridge.offer_all(flags), typed)
    result = parse_with(given)
    for _ in range(MOST_PARSES):
        paths = _paths(result, parsers)
        values = {name: plain(_value(result, keys)) for name, keys in paths.items()}
        flags = [_flag(actions.get(n, (0, None))[1], each, n) for n, each in values.items()]
        bridge.register(flags, final=True)
        fresh = bridge.unless_typed(bridge.offer_all(f for f in flags if f.name not in seen), typed)
        seen |= values.keys()
        if not fresh:
            break
        try:
            result = parse_with(given := given | fresh)
        except (SystemExit, argparse.ArgumentError):
            pairs = " ".join(f"{name}={format_value(each)}" for name, each in fresh.items())
            raise FlagError(
                f"the script's parser does not take {pairs}. See its message."
            ) from None
    chosen = dict(zip((_picker(p).dest for p in parsers[:-1]), _commands(parsers), strict=True))
    bridge.receive(values | chosen, given | offered)
    bridge.reject_unknown()
    bridge.watch(result, paths)
    return result


def _commands(parsers: list[Any]) -> list[str]:
    return [each.subcommand for each in parsers[1:]]


def _descend(result: Any, parsers: list[Any]) -> Any:
    return get_at(result, tuple(_commands(parsers)))


def _paths(result: Any, parsers: list[Any]) -> dict[str, Keys]:
    commands, paths = _commands(parsers), {}
    pickers = {_picker(each).dest for each in parsers[:-1]}
    for key in result.keys():  # noqa: SIM118  (a namespace, with dotted keys)
        keys = own = tuple(key.split("."))
        for command in commands:
            own = own[own[0] == command and len(own) > 1 :]
        if not (own[-1].startswith("__") or own[0] in pickers):
            paths[_name(".".join(own))] = keys
    return paths


def _value(result: Any, keys: Keys) -> Any:
    value = result[".".join(keys)]
    if isinstance(value, list):
        return [each.as_dict() if hasattr(each, "as_dict") else each for each in value]
    return value


def _name(key: str) -> str:
    """`model.init_args.lr` is `model.lr`, and `model.class_path` is `model`."""
    return key.lstrip("-").replace(".init_args.", ".").removesuffix(".class_path")


def _words(name: str, value: Any, action: Any) -> list[str]:
    option = max(action.option_strings, key=len, default="") if action else f"--{name}"
    if action and action.nargs == 0:
        if value:
            return [min(action.option_strings, key=len)]
        if any(each.startswith("--no_") for each in action.option_strings):
            return [option]
        return []
    is_spread = action and action.nargs not in (None, "?") and isinstance(value, list)
    words = [x if isinstance(x, str) else json.dumps(x) for x in (value if is_spread else [value])]
    if option and not is_spread:
        return [f"{option}={words[0]}"]
    return [option, *words] if option else words


def _picker(parser: Any) -> Any:
    return next((a for a in parser._actions if isinstance(a, argparse._SubParsersAction)), None)


def _picker_flag(picker: Any) -> Flag:
    return Flag(picker.dest, "str", choices=tuple(picker.choices), origin=ORIGIN)


def _actions(parser: Any) -> Iterator[Any]:
    """Less those that hold no value of their own, such as for help, or to load a group's file."""
    for action in parser._actions:
        kind = type(action).__name__
        is_value = action.default is not argparse.SUPPRESS and not kind.startswith(_NO_VALUE)
        if is_value and action is not _picker(parser):
            yield action


def _flag(action: Any, value: Any, name: str = "") -> Flag:
    annotation = getattr(action, "_typehint", None) or getattr(action, "type", None)
    flag = typed_flag(name or _name(action.dest), value, annotation, ORIGIN)
    about = (getattr(action, "help", None) or "").partition("\n")[0]
    return flag._replace(help=about, in_config=True)


def _all_flags(parser: Any, under: str = "") -> Iterator[Flag]:
    for action in _actions(parser):
        yield of_sub_command(_flag(action, action.default), under)
    if picker := _picker(parser):
        yield of_sub_command(_picker_flag(picker), under)
        for command, child in picker.choices.items():
            yield from _all_flags(child, f"{under}({command}) ")
