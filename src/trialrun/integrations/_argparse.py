"""argparse: values go through each option's own type and action, as if they had been typed."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import Any

from trialrun.integrations import FlagSource, Patcher
from trialrun.integrations.tools import (
    COMMAND,
    Flag,
    called_by_project,
    format_value,
    of_sub_command,
    option_name,
    reads_the_command_line,
    to_jsonable,
)

_TYPES: dict[Any, str] = {int: "int", float: "float", bool: "bool", str: "str"}
_NOT_FLAGS = (argparse._HelpAction, argparse._VersionAction)
_LISTS = (argparse._AppendAction, argparse._AppendConstAction)


def patch_flags(module: ModuleType, patcher: Patcher, flags: FlagSource) -> None:
    depth = 0  # a sub-command's parser is called by its parent's
    whole = False  # the parse in progress refuses unknown arguments

    def parse_args(original: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal whole
        whole = True
        try:
            return original(*args, **kwargs)
        finally:
            whole = False

    def parse_known_args(
        original: Any, parser: Any, args: Any = None, namespace: Any = None
    ) -> Any:
        nonlocal depth
        if flags.script.is_parsing or not (depth or _is_the_scripts(args)):
            return original(parser, args, namespace)
        final = not depth and (whole or not flags.script.has_strict_parser)
        if not depth:
            flags.declare(_all_flags(parser), final)
            if namespace is not None:
                flags.watch_attributes(namespace, None)
        depth += 1
        try:
            namespace, rest = _parse(original, parser, args, namespace, flags)
        finally:
            depth -= 1
        if not depth:
            names = (flag.name for flag in _all_flags(parser) if hasattr(namespace, flag.name))
            flags.watch_attributes(namespace, names)
        if final:
            flags.check()
        return namespace, rest

    def set_attribute(original: Any, namespace: Any, name: str, value: Any) -> None:
        write = partial(original, namespace, name, value)
        if depth or flags.script.is_parsing or _is_same(vars(namespace).get(name), value):
            write()
        else:
            flags.assign(namespace, name, value, write, sys._getframe(2))

    patcher.wrap(module.ArgumentParser, "parse_args", parse_args)
    patcher.wrap(module.ArgumentParser, "parse_intermixed_args", parse_args)
    patcher.wrap(module.ArgumentParser, "parse_known_args", parse_known_args)
    if hasattr(module.ArgumentParser, "_parse_known_args2"):  # so it bypasses `parse_known_args`
        patcher.wrap(module.ArgumentParser, "parse_known_intermixed_args", parse_known_args)
    patcher.wrap(module.Namespace, "__setattr__", set_attribute)


def _is_same(old: Any, new: Any) -> bool:
    return type(old) is type(new) and isinstance(new, int | float | str) and old == new


def _is_the_scripts(args: Any) -> bool:
    """Whether the parser that is being called takes the script's flags."""
    return called_by_project("argparse") or reads_the_command_line(args, "argparse")


def _parse(original: Any, parser: Any, args: Any, namespace: Any, flags: FlagSource) -> Any:
    if args is None:
        args = sys.argv[1:]
    if namespace is None:
        namespace = argparse.Namespace()
    args, actions_of = list(args), _by_name(parser)
    offered: dict[str, Any] = {}
    applied = {}  # what the actions made of the offered values
    with ExitStack() as restore:
        for name, actions in actions_of.items():
            offered |= flags.offer([_flag(parser, name, actions)])
            if isinstance(actions[0], argparse._SubParsersAction):
                typed = [arg for arg in args if arg in actions[0].choices]
                if typed:
                    offered[name] = typed[0]
                elif name in offered:
                    args.insert(0, offered[name])
            elif name in offered:
                try:
                    _apply(parser, namespace, actions, offered[name])
                except argparse.ArgumentError as error:
                    raise flags.refusal(name, offered[name], f"{error.message}.") from None
                applied[name] = getattr(namespace, name, None)
                _excuse(parser, actions, restore)
        namespace, rest = original(parser, args, namespace)
    values = {name: getattr(namespace, name) for name in actions_of if hasattr(namespace, name)}
    for name, value in applied.items():
        is_replaced = to_jsonable(values.get(name)) != to_jsonable(value)
        if is_replaced and value == value:  # NaN differs from itself
            flags.conflict(name, offered[name])
    if COMMAND in offered:
        values.setdefault(COMMAND, offered[COMMAND])
    flags.record(values, offered)
    flags.place_paths(namespace, {name: (name,) for name in values})
    return namespace, rest


def _apply(parser: Any, namespace: Any, actions: list[Any], value: Any) -> None:
    for action in actions:
        if action.nargs == 0 and to_jsonable(action.const) == value:
            setattr(namespace, _main(actions).dest, action.const)
            return
    action = _main(actions)
    if action.nargs == 0 or value is None or action.type is bool:  # bool("false") would be True
        setattr(namespace, action.dest, value)
        return
    items = [value]
    if _is_list(action):
        items = _listed(value)
    uses = [items]  # the words of each use of the option
    if isinstance(action, argparse._AppendAction):
        setattr(namespace, action.dest, [])
        uses = [_listed(item) for item in items]
    for words in uses:
        if isinstance(action.nargs, int) and len(words) != action.nargs:
            raise argparse.ArgumentError(action, f"it takes {action.nargs} values")
        values = parser._get_values(action, [_word(action, word) for word in words])
        action(parser, namespace, values, next(iter(action.option_strings), None))


def _main(actions: list[Any]) -> Any:
    """Of one flag's actions, the first that takes a value, or else the first."""
    return next((each for each in actions if each.nargs != 0), actions[0])


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value]


def _word(action: Any, value: Any) -> str:
    if isinstance(value, bool) and action.type:
        return str(value)  # types such as `eval` and `strtobool` all read Python's own spelling
    return format_value(value)


def _excuse(parser: Any, actions: list[Any], restore: ExitStack) -> None:
    """For this parse only, make optional the arguments that were given as flags."""
    groups = [g for g in parser._mutually_exclusive_groups if set(g._group_actions) & set(actions)]
    for each in (*actions, *groups):
        restore.callback(setattr, each, "required", each.required)
        each.required = False
    restore.callback(setattr, parser, "_actions", parser._actions)
    parser._actions = [a for a in parser._actions if a.option_strings or a not in actions]


def _by_name(parser: Any) -> dict[str, list[Any]]:
    """Group a parser's actions by flag: `--cuda` and `--no-cuda` may be two actions of one flag."""
    found: dict[str, list[Any]] = {}
    for action in parser._actions:
        if isinstance(action, _NOT_FLAGS):
            continue
        name = action.dest
        if name == argparse.SUPPRESS:
            name = COMMAND
        found.setdefault(name, []).append(action)
    return found


def _all_flags(parser: Any, under: str = "") -> Iterator[Flag]:
    for name, actions in _by_name(parser).items():
        yield of_sub_command(_flag(parser, name, actions), under)
        if isinstance(actions[0], argparse._SubParsersAction):
            for command, child in actions[0].choices.items():
                yield from _all_flags(child, f"{under}({command}) ")


def _is_list(action: Any) -> bool:
    return isinstance(action, _LISTS) or action.nargs not in (None, 0, "?", argparse.PARSER)


def _flag(parser: Any, name: str, actions: list[Any]) -> Flag:
    action = _main(actions)
    default = parser.get_default(action.dest)
    if default is argparse.SUPPRESS:
        default = None
    default = to_jsonable(default)
    kind = _kind(actions, default)
    flag = Flag(name, kind, default, required=action.required)
    if action.help not in (None, argparse.SUPPRESS):
        flag = flag._replace(help=action.help)
    switches = dict(_switches(actions))
    aliases = [o for each in actions if _is_like(each, action) for o in each.option_strings]
    aliases += [o for each in actions for o in each.option_strings if option_name(o) in switches]
    flag = flag._replace(aliases=tuple(dict.fromkeys(aliases)), switches=switches)
    if isinstance(action, _LISTS) and action.nargs not in (None, 0):  # a list of lists
        return flag._replace(kind="list")
    if _is_list(action):
        return flag._replace(kind="list", item=kind)
    if 0 < len(action.choices or ()) <= 1000 and action.type in (None, *_TYPES):
        return flag._replace(choices=tuple(to_jsonable(list(action.choices))))
    return flag


def _kind(actions: list[Any], default: Any) -> str:
    """The kind of the flag's value or, for a list, of its items."""
    action = _main(actions)
    if isinstance(action, argparse._CountAction):
        return "int"
    if action.nargs == 0:
        constants = [to_jsonable(each.const) for each in actions if each.const is not None]
        if not constants:
            return "bool"
        return Flag.like("", constants).item
    if action.type is None:
        return "any" if isinstance(default, int | float) else "str"
    if action.type in _TYPES:
        return _TYPES[action.type]
    # The script's own function reads the text, so the text must reach it untouched.
    kind = Flag.like("", default).kind
    if kind in ("bool", "float"):
        return kind
    if kind in ("str", "list") or getattr(action.type, "__name__", "").endswith("Path"):
        return "str"
    return "any"


def _is_like(action: Any, main: Any) -> bool:
    """Whether a value means the same under both. Another option for the flag is no name for it."""
    if action.nargs == 0 and action.const is not None:
        return action.const is True
    return action is main or (type(action), action.type) == (type(main), main.type)


def _switches(actions: list[Any]) -> Iterator[tuple[str, Any]]:
    for action in actions:
        for option in action.option_strings:
            if isinstance(action, argparse.BooleanOptionalAction):
                negated = "--" + option.removeprefix("--no-")
                if option != negated and negated in action.option_strings:
                    yield option_name(option), False
            elif isinstance(action, argparse._StoreConstAction) and action.const is not True:
                yield option_name(option), to_jsonable(action.const)
