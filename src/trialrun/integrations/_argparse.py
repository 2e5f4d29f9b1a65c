"""argparse: values go through each option's own type and action, as if they had been typed."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import Any

from trialrun._capture.bridge import (
    COMMAND,
    ParserBridge,
    called_by_project,
    caller,
    of_sub_command,
)
from trialrun._flags.flag import Flag, option_name
from trialrun._run.protocol import ABSENT
from trialrun._values.conversion import common_kind, format_value, kind_of, to_jsonable
from trialrun.integrations import Patcher

_TYPES: dict[Any, str] = {int: "int", float: "float", bool: "bool", str: "str"}
_NOT_FLAGS = (argparse._HelpAction, argparse._VersionAction)
_OWN_OPTIONS = ("hydra", "fire")  # these parse their own options with argparse
_LISTS = (argparse._AppendAction, argparse._AppendConstAction)


def patch_flags(module: ModuleType, patcher: Patcher, bridge: ParserBridge) -> None:
    depth = 0  # a sub-command's parser is called by its parent's
    whole, watcher = False, bridge.watcher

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
        if bridge.is_parsing or not (
            depth or called_by_project("argparse") or _reads_the_command_line(args)
        ):
            return original(parser, args, namespace)
        final = not depth and (whole or bridge.script_flags.parser != "whole")
        if not depth:
            bridge.register(_all_flags(parser), final)
            if watcher and namespace is not None:
                watcher.forget(namespace)
        depth += 1
        try:
            result = _parse(original, parser, args, namespace, bridge)
        finally:
            depth -= 1
        if watcher and not depth:
            names = (flag.name for flag in _all_flags(parser) if hasattr(result[0], flag.name))
            watcher.watch(result[0], {n: (n,) for n in names if n in bridge.resolver.received})
        if final:
            bridge.reject_unknown()
        return result

    def set_attribute(original: Any, namespace: Any, name: str, value: Any) -> None:
        assign = partial(original, namespace, name, value)
        if depth or bridge.is_parsing or _is_same(vars(namespace).get(name, ABSENT), value):
            assign()
        elif watcher and watcher.watches(namespace, name):
            watcher.on_set(assign, sys._getframe(2))
        else:
            if isinstance(value, str):
                bridge.learn_secret(value, name)
            assign()

    patcher.wrap(module.ArgumentParser, "parse_args", parse_args)
    patcher.wrap(module.ArgumentParser, "parse_intermixed_args", parse_args)
    patcher.wrap(module.ArgumentParser, "parse_known_args", parse_known_args)
    if hasattr(module.ArgumentParser, "_parse_known_args2"):  # so it bypasses `parse_known_args`
        patcher.wrap(module.ArgumentParser, "parse_known_intermixed_args", parse_known_args)
    patcher.wrap(module.Namespace, "__setattr__", set_attribute)


def _is_same(old: Any, new: Any) -> bool:
    return type(old) is type(new) and isinstance(new, int | float | str) and old == new


def _reads_the_command_line(args: Any) -> bool:
    """Whether a library's parser is the script's front end, and not one run during an import."""
    if caller("argparse")[0] in _OWN_OPTIONS:
        return False
    frame: Any = sys._getframe()
    while frame is not None:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return False
        frame = frame.f_back
    return args is None or list(args) == sys.argv[1:]


def _parse(original: Any, parser: Any, args: Any, namespace: Any, bridge: ParserBridge) -> Any:
    args = list(sys.argv[1:] if args is None else args)
    namespace = argparse.Namespace() if namespace is None else namespace
    offered, applied = {}, {}
    with ExitStack() as restore:
        for name, actions in _by_name(parser).items():
            value = offered[name] = bridge.offer(_flag(parser, name, actions))
            if isinstance(actions[0], argparse._SubParsersAction):
                typed = next((arg for arg in args if arg in actions[0].choices), ABSENT)
                if typed is ABSENT and value is not ABSENT:
                    args.insert(0, value)
                offered[name] = value if typed is ABSENT else typed
            elif value is not ABSENT:
                try:
                    _apply(parser, namespace, actions, value)
                except argparse.ArgumentError as error:
                    raise bridge.refusal(name, value, f"{error.message}.") from None
                applied[name] = getattr(namespace, name, None)
                _excuse(parser, actions, restore)
        namespace, rest = original(parser, args, namespace)
    values = {name: getattr(namespace, name) for name in offered if hasattr(namespace, name)}
    for name, value in applied.items():
        if to_jsonable(values.get(name)) != to_jsonable(value) and value == value:
            bridge.yield_to_argv(name, offered[name])
    if offered.get(COMMAND, ABSENT) is not ABSENT:
        values.setdefault(COMMAND, offered[COMMAND])
    bridge.receive(values, offered)
    bridge.place_paths(namespace, {name: (name,) for name in values})
    return namespace, rest


def _apply(parser: Any, namespace: Any, actions: list[Any], value: Any) -> None:
    action = next((each for each in actions if each.nargs != 0), actions[0])
    is_constant = any(each.nargs == 0 and to_jsonable(each.const) == value for each in actions)
    if (
        is_constant or action.nargs == 0 or value is None or action.type is bool
    ):  # bool("false") would be True
        exact = (a.const for a in actions if a.nargs == 0 and to_jsonable(a.const) == value)
        setattr(namespace, action.dest, next(exact, value))
        return
    listed = _is_list(action) and isinstance(value, list)
    uses = [value if listed else [value]]
    if isinstance(action, argparse._AppendAction):
        setattr(namespace, action.dest, [])
        uses = [each if isinstance(each, list) else [each] for each in uses[0]]
    for words in uses:
        if isinstance(action.nargs, int) and len(words) != action.nargs:
            raise argparse.ArgumentError(action, f"it takes {action.nargs} values")
        values = parser._get_values(action, [_word(action, word) for word in words])
        action(parser, namespace, values, next(iter(action.option_strings), None))


def _word(action: Any, value: Any) -> str:
    # Types such as `eval` and `strtobool` all read Python's own spelling.
    return str(value) if isinstance(value, bool) and action.type else format_value(value)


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
        if not isinstance(action, _NOT_FLAGS):
            name = COMMAND if action.dest == argparse.SUPPRESS else action.dest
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
    action = next((each for each in actions if each.nargs != 0), actions[0])
    default = parser.get_default(action.dest)
    default = None if default is argparse.SUPPRESS else to_jsonable(default)
    choices = to_jsonable(list(action.choices)) if 0 < len(action.choices or ()) <= 1000 else []
    if isinstance(action, argparse._CountAction):
        kind = "int"
    elif action.nargs == 0:
        constants = [to_jsonable(each.const) for each in actions if each.const is not None]
        kind = common_kind(constants) if constants else "bool"
    elif action.type is None:
        kind = "any" if isinstance(default, int | float) else "str"
    else:  # the script's own function reads the text, so the text must reach it untouched
        kind = _TYPES.get(action.type) or _guess(action, default)
    about = "" if action.help in (None, argparse.SUPPRESS) else action.help
    flag = Flag(name, kind, default, required=action.required, help=about, origin="argparse")
    switches = dict(_switches(actions))
    synonyms = (each for each in actions if _is_like(each, action))
    options = (o for each in actions for o in each.option_strings if option_name(o) in switches)
    aliases = dict.fromkeys((*(o for each in synonyms for o in each.option_strings), *options))
    flag = flag._replace(aliases=tuple(aliases), switches=switches)
    if _is_list(action):
        nested = isinstance(action, _LISTS) and action.nargs not in (None, 0)
        return flag._replace(kind="list", item="any" if nested else kind)
    return flag._replace(choices=tuple(choices) if action.type in (None, *_TYPES) else ())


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


def _guess(action: Any, default: Any) -> str:
    kind = kind_of(default)
    if kind in ("bool", "float") or getattr(action.type, "__name__", "").endswith("Path"):
        return kind if kind in ("bool", "float") else "str"
    return "str" if kind in ("str", "list") else "any"
