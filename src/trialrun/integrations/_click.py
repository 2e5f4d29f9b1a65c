"""click and Typer, which has its own copy of click: values arrive as if they had been typed."""

from __future__ import annotations

import typing
from collections.abc import Iterator
from enum import Enum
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
    to_jsonable,
)

_KINDS = {"integer": "int", "int": "int", "float": "float", "boolean": "bool", "bool": "bool"}


def patch_flags(core: ModuleType, patcher: Patcher, flags: FlagSource) -> None:
    offered: dict[str, Any] = {}
    ours: set[Any] = set()  # the commands of the script, not those of a library that it calls

    def make_context(
        original: Any, command: Any, info_name: Any, args: Any, parent: Any = None, **extra: Any
    ) -> Any:
        if parent is None and called_by_project("click", "typer"):
            ours.add(command)
            flags.declare(_all_flags(command))
        elif parent is None or parent.command not in ours:
            return original(command, info_name, args, parent, **extra)
        ours.add(command)
        declared = _flags(command)
        offered.clear()
        offered.update(flags.offer(declared.values()))
        args, chosen = list(args), {}
        children = getattr(command, "commands", None)
        if children:
            picker = _picker(command, is_nested=parent is not None)
            chosen = flags.offer([picker])
            typed = [arg for arg in args if arg in children]
            if typed:
                chosen = {picker.name: typed[0]}
            elif chosen:
                args.insert(0, chosen[picker.name])
        context = original(command, info_name, args, parent, **extra)
        values = {name: context.params.get(name) for name in declared}
        flags.record(values | chosen, offered | chosen)
        flags.place_paths(context.params, {name: (name,) for name in declared})
        offered.clear()
        if command.callback:
            flags.watch_call(command.callback, declared)
        if not children:
            flags.check()
        return context

    def handle_parse_result(original: Any, param: Any, context: Any, opts: Any, args: Any) -> Any:
        if param.name not in offered:
            return original(param, context, opts, args)
        value = offered[param.name]
        if _was_typed(opts.get(param.name)):
            flags.conflict(param.name, value)
            return original(param, context, opts, args)
        try:
            return original(param, context, {**opts, param.name: _words(value)}, args)
        except core.UsageError as error:
            raise flags.refusal(param.name, value, error.message) from None

    patcher.wrap(core.Command, "make_context", make_context)
    patcher.wrap(core.Parameter, "handle_parse_result", handle_parse_result)


def _was_typed(value: Any) -> bool:
    return value is not None and value != () and not _is_unset(value)


def _is_unset(value: Any) -> bool:
    return isinstance(value, Enum) and value.name == "UNSET"


def _words(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_words, value))
    if value is None or isinstance(value, bool):
        return value
    return format_value(value)


def _flags(command: Any) -> dict[str, Flag]:
    """`--upper` and `--lower` may be two parameters, and are one flag."""
    by_name: dict[str, Flag] = {}
    for flag in (_flag(param) for param in command.params if param.expose_value and param.name):
        other = by_name.get(flag.name)
        if other is not None:
            switches = {**other.switches, **flag.switches}
            flag = flag._replace(aliases=other.aliases + flag.aliases, switches=switches)
        by_name[flag.name] = flag
    return by_name


def _all_flags(command: Any, under: str = "") -> Iterator[Flag]:
    for flag in _flags(command).values():
        yield of_sub_command(flag, under)
    children = getattr(command, "commands", None)
    if children:
        yield of_sub_command(_picker(command, is_nested=bool(under)), under)
        for word, child in children.items():
            yield from _all_flags(child, f"{under}({word}) ")


def _picker(group: Any, is_nested: bool) -> Flag:
    """The flag that picks one of a group's sub-commands."""
    name = COMMAND
    if is_nested:
        name = f"{group.name}_{COMMAND}"
    return Flag(name, "str", choices=tuple(group.commands))


def _flag(param: Any) -> Flag:
    default = None
    if not (_is_unset(param.default) or callable(param.default)):
        default = to_jsonable(param.default)
    kind, choices = _type_of(param)
    is_switch = getattr(param, "is_flag", False)
    if is_switch and kind == "bool":
        default = default or False
    elif getattr(param, "count", False):
        kind, default = "int", default or 0
    about = getattr(param, "help", None) or ""
    flag = Flag(param.name, kind, default, required=param.required, help=about)
    # Under a name such as `--no-cache` or `--upper`, true stands for another value.
    switches = dict.fromkeys(map(option_name, param.secondary_opts), False)
    if is_switch and not param.secondary_opts:
        value = getattr(param, "flag_value", True)
        if not (value is True or value is None or _is_unset(value)):
            switches = dict.fromkeys(map(option_name, param.opts), to_jsonable(value))
    flag = flag._replace(aliases=(*param.opts, *param.secondary_opts), switches=switches)
    if param.multiple and param.nargs > 1:  # a list of lists
        return flag._replace(kind="list")
    if param.multiple or param.nargs != 1:
        return flag._replace(kind="list", item=kind)
    return flag._replace(choices=tuple(to_jsonable(list(choices))))


def _type_of(param: Any) -> tuple[str, Any]:
    """The kind of a parameter's value, and its choices."""
    if hasattr(param, "type"):
        first_word = next(iter(str(param.type.name).split()), "")
        choices = getattr(param.type, "choices", ())
        is_case_sensitive = getattr(param.type, "case_sensitive", True)
        if not is_case_sensitive or any(isinstance(choice, Enum) for choice in choices):
            choices = ()  # other spellings are allowed too
        return _KINDS.get(first_word, "str"), choices
    annotation = param.type_descriptor.annotation  # newer Typer keeps only the annotation
    while typing.get_origin(annotation) not in (None, typing.Literal):
        annotation = typing.get_args(annotation)[0]
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return "str", list(annotation)
    return _KINDS.get(getattr(annotation, "__name__", ""), "str"), typing.get_args(annotation)
