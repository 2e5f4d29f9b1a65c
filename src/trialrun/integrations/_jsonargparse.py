"""jsonargparse and LightningCLI: flags are added to the arguments, after any configuration file."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from trialrun.integrations import FlagSource, Patcher
from trialrun.integrations.tools import (
    Flag,
    FlagError,
    Keys,
    format_value,
    get_at,
    of_sub_command,
    plain,
    typed_flag,
)

MOST_PARSES = 4  # a class that one flag picks may have flags that pick classes

_NO_VALUE = ("_Action", "_Help", "_Version", "ActionLink", "ActionFail")


def patch_flags(module: ModuleType, patcher: Patcher, flags: FlagSource) -> None:
    def parse_args(original: Any, parser: Any, args: Any = None, *rest: Any, **more: Any) -> Any:
        if flags.script.is_parsing:
            return original(parser, args, *rest, **more)
        with flags.parsing():
            if args is None:
                args = sys.argv[1:]
            return _parse(
                lambda words: original(parser, words, *rest, **more), parser, list(args), flags
            )

    patcher.wrap(module.ArgumentParser, "parse_args", parse_args)


def _parse(parse: Any, parser: Any, words: list[str], flags: FlagSource) -> Any:
    typed = [_name(word.partition("=")[0].rstrip("+")) for word in words if word.startswith("--")]
    flags.declare(_all_flags(parser), final=False)
    parsers, offered = _pick_commands(parse, parser, words, flags)
    actions = {
        _name(action.dest): (at, action)
        for at, each in enumerate(parsers)
        for action in _actions(each)
    }

    def parse_with(values: Mapping[str, Any]) -> Any:
        arranged, commands = list(words), _commands(parsers)
        for name, value in values.items():
            at, action = actions.get(name) or (len(commands), None)
            end = len(arranged)
            if at < len(commands):  # a parser's options go before its sub-command
                end = arranged.index(commands[at])
            arranged[end:end] = _words(name, value, action)
        return parse(arranged)

    # Those with no default come first: they may be required, or name a file that holds the rest.
    declared = [_flag(action, None) for _, action in actions.values() if action.default is None]
    seen = {flag.name for flag in declared}
    given = flags.offer(declared, typed)
    result = parse_with(given)
    for _ in range(MOST_PARSES):
        paths = _paths(result, parsers)
        values = {name: plain(_value(result, keys)) for name, keys in paths.items()}
        declared = [_flag(actions.get(n, (0, None))[1], each, n) for n, each in values.items()]
        flags.declare(declared)
        fresh = flags.offer((flag for flag in declared if flag.name not in seen), typed)
        seen |= values.keys()
        if not fresh:
            break
        given |= fresh
        try:
            result = parse_with(given)
        except (SystemExit, argparse.ArgumentError):
            pairs = " ".join(f"{name}={format_value(each)}" for name, each in fresh.items())
            raise FlagError(
                f"the script's parser does not take {pairs}. See its message."
            ) from None
    chosen = dict(zip((_picker(p).dest for p in parsers[:-1]), _commands(parsers), strict=True))
    flags.record(values | chosen, given | offered)
    flags.check()
    flags.watch(result, paths)
    return result


def _pick_commands(
    parse: Any, parser: Any, words: list[str], flags: FlagSource
) -> tuple[list[Any], dict[str, Any]]:
    """The parsers down to the last sub-command, and the offered commands, which join `words`."""
    parsers, offered = [parser], {}
    picker = _picker(parser)
    while picker is not None:
        name, given = picker.dest, flags.offer([_picker_flag(picker)])
        typed = [word for word in words if word in picker.choices]
        if typed:
            command = typed[0]
            if given:
                flags.conflict(name, given[name])
        elif given:
            command = offered[name] = given[name]
            words.insert(max(map(words.index, _commands(parsers)), default=-1) + 1, command)
        else:  # a configuration file may name it
            command = _descend(parse(words), parsers)[name]
            words.append(command)
        parsers.append(picker.choices[command])
        picker = _picker(parsers[-1])
    return parsers, offered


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
            if own[0] == command and len(own) > 1:
                own = own[1:]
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
    option = f"--{name}"
    if action:
        option = max(action.option_strings, key=len, default="")
    if action and action.nargs == 0:
        if value:
            return [min(action.option_strings, key=len)]
        if any(each.startswith("--no_") for each in action.option_strings):
            return [option]
        return []
    is_spread = action and action.nargs not in (None, "?") and isinstance(value, list)
    if is_spread:
        items = value
    else:
        items = [value]
    words = [each if isinstance(each, str) else json.dumps(each) for each in items]
    if not option:  # a positional argument
        return words
    if is_spread:
        return [option, *words]
    return [f"{option}={words[0]}"]


def _picker(parser: Any) -> Any:
    return next((a for a in parser._actions if isinstance(a, argparse._SubParsersAction)), None)


def _picker_flag(picker: Any) -> Flag:
    return Flag(picker.dest, "str", choices=tuple(picker.choices))


def _actions(parser: Any) -> Iterator[Any]:
    """Less those that hold no value of their own, such as for help, or to load a group's file."""
    for action in parser._actions:
        kind = type(action).__name__
        is_value = action.default is not argparse.SUPPRESS and not kind.startswith(_NO_VALUE)
        if is_value and action is not _picker(parser):
            yield action


def _flag(action: Any, value: Any, name: str = "") -> Flag:
    annotation = getattr(action, "_typehint", None) or getattr(action, "type", None)
    flag = typed_flag(name or _name(action.dest), value, annotation)
    about = (getattr(action, "help", None) or "").partition("\n")[0]
    return flag._replace(help=about, in_config=True)


def _all_flags(parser: Any, under: str = "") -> Iterator[Flag]:
    for action in _actions(parser):
        yield of_sub_command(_flag(action, action.default), under)
    picker = _picker(parser)
    if picker is not None:
        yield of_sub_command(_picker_flag(picker), under)
        for command, child in picker.choices.items():
            yield from _all_flags(child, f"{under}({command}) ")
