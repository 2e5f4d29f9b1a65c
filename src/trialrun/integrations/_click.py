"""click and Typer, which has its own copy of click: values arrive as if they had been typed."""

from __future__ import annotations

import typing
from collections.abc import Iterator
from enum import Enum
from types import ModuleType
from typing import Any

from trialrun._capture.bridge import COMMAND, ParserBridge, called_by_project, of_sub_command
from trialrun._flags.flag import Flag, option_name
from trialrun._run.protocol import ABSENT
from trialrun._values.conversion import format_value, to_jsonable
from trialrun.integrations import Patcher

_KINDS = {"integer": "int", "int": "int", "float": "float", "boolean": "bool", "bool": "bool"}


def patch_flags(core: ModuleType, patcher: Patcher, bridge: ParserBridge) -> None:
    offered: dict[str, Any] = {}
    ours: set[Any] = set()  # the commands of the script, not those of a library that it calls

    def make_context(
        original: Any, command: Any, info_name: Any, args: Any, parent: Any = None, **extra: Any
    ) -> Any:
        if parent is None and called_by_project("click", "typer"):
            ours.add(command)
            bridge.register(_all_flags(command), final=True)
        elif parent is None or parent.command not in ours:
            return original(command, info_name, args, parent, **extra)
        ours.add(command)
        flags = _flags(command)
        offered.clear()
        offered.update({name: bridge.offer(each) for name, each in flags.items()})
        args, chosen = list(args), {}
        if children := getattr(command, "commands", None):
            name = COMMAND if parent is None else f"{command.name}_{COMMAND}"
            typed = next((arg for arg in args if arg in children), ABSENT)
            value = bridge.offer(Flag(name, "str", choices=tuple(children), origin="click"))
            if typed is ABSENT and value is not ABSENT:
                args.insert(0, typed := value)
            chosen = {} if typed is ABSENT else {name: typed}
        context = original(command, info_name, args, parent, **extra)
        values = {name: context.params.get(name) for name in flags}
        bridge.receive(values | chosen, offered | chosen)
        bridge.place_paths(context.params, {name: (name,) for name in flags})
        offered.clear()
        if bridge.watcher and command.callback:
            bridge.watcher.follow_call(command.callback, {name: (name,) for name in flags})
        if not children:
            bridge.reject_unknown()
        return context

    def handle_parse_result(original: Any, param: Any, context: Any, opts: Any, args: Any) -> Any:
        value = offered.get(param.name, ABSENT)
        if value is ABSENT:
            return original(param, context, opts, args)
        if _was_typed(opts.get(param.name)):
            bridge.yield_to_argv(param.name, value)
            return original(param, context, opts, args)
        try:
            return original(param, context, {**opts, param.name: _words(value)}, args)
        except core.UsageError as error:
            raise bridge.refusal(param.name, value, error.message) from None

    patcher.wrap(core.Command, "make_context", make_context)
    patcher.wrap(core.Parameter, "handle_parse_result", handle_parse_result)


def _was_typed(value: Any) -> bool:
    return value is not None and value != () and not _is_unset(value)


def _is_unset(value: Any) -> bool:
    return isinstance(value, Enum) and value.name == "UNSET"


def _words(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_words, value))
    return value if value is None or isinstance(value, bool) else format_value(value)


def _flags(command: Any) -> dict[str, Flag]:
    """`--upper` and `--lower` may be two parameters, and are one flag."""
    flags: dict[str, Flag] = {}
    for flag in (_flag(param) for param in command.params if param.expose_value and param.name):
        if other := flags.get(flag.name):
            switches = {**other.switches, **flag.switches}
            flag = flag._replace(aliases=other.aliases + flag.aliases, switches=switches)
        flags[flag.name] = flag
    return flags


def _all_flags(command: Any, under: str = "") -> Iterator[Flag]:
    for flag in _flags(command).values():
        yield of_sub_command(flag, under)
    if children := getattr(command, "commands", None):
        name = f"{command.name}_{COMMAND}" if under else COMMAND
        yield of_sub_command(Flag(name, "str", choices=tuple(children), origin="click"), under)
        for word, child in children.items():
            yield from _all_flags(child, f"{under}({word}) ")


def _flag(param: Any) -> Flag:
    unknown = _is_unset(param.default) or callable(param.default)
    default = None if unknown else to_jsonable(param.default)
    kind, choices = _type_of(param)
    switch = getattr(param, "is_flag", False) and kind == "bool"
    if switch or getattr(param, "count", False):
        kind = "bool" if switch else "int"
        default = default or (False if switch else 0)
    about = getattr(param, "help", None) or ""
    flag = Flag(param.name, kind, default, required=param.required, help=about, origin="click")
    # Under a name such as `--no-cache` or `--upper`, true stands for another value.
    switches = dict.fromkeys(map(option_name, param.secondary_opts), False)
    if getattr(param, "is_flag", False) and not param.secondary_opts:
        value = getattr(param, "flag_value", True)
        if not (value is True or value is None or _is_unset(value)):
            switches = dict.fromkeys(map(option_name, param.opts), to_jsonable(value))
    flag = flag._replace(aliases=(*param.opts, *param.secondary_opts), switches=switches)
    if param.multiple or param.nargs != 1:
        return flag._replace(
            kind="list", item="any" if param.multiple and param.nargs > 1 else kind
        )
    return flag._replace(choices=tuple(to_jsonable(list(choices))))


def _type_of(param: Any) -> tuple[str, Any]:
    if hasattr(param, "type"):
        words = str(param.type.name).split()
        choices = getattr(param.type, "choices", ())
        exact = getattr(param.type, "case_sensitive", True)
        exact = exact and not any(isinstance(choice, Enum) for choice in choices)
        return _KINDS.get(words[0], "str") if words else "str", choices if exact else ()
    annotation = param.type_descriptor.annotation  # newer Typer keeps only the annotation
    while typing.get_origin(annotation) not in (None, typing.Literal):
        annotation = typing.get_args(annotation)[0]
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return "str", list(annotation)
    return _KINDS.get(getattr(annotation, "__name__", ""), "str"), typing.get_args(annotation)
