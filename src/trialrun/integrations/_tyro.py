"""tyro: flags are added to the arguments, so that its own conversions and checks apply."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from trialrun.integrations import FlagSource, Patcher
from trialrun.integrations.tools import (
    COMMAND,
    Flag,
    format_value,
    of_sub_command,
    option_name,
    plain,
    typed_flag,
)


class _Specified(BaseException):
    """Carries the parser's specification out of tyro, before it parses."""


def patch_flags(tyro: ModuleType, patcher: Patcher, flags: FlagSource) -> None:
    offered: dict[str, Any] = {}
    paths: dict[str, tuple[str, ...]] = {}

    def cli(original: Any, *args: Any, **options: Any) -> Any:
        if options.get("return_parser"):
            return original(*args, **options)
        spec = _specification(partial(original, *args, **options))
        final = not options.get("return_unknown_args")
        flags.declare(_all_flags(spec), final)
        words = options.get("args")
        if words is None:
            words = sys.argv[1:]
        words = list(words)
        offered.clear()
        arranged = _arrange(spec, list(words), [], offered, flags)
        if offered:
            words = arranged
        if not final:
            return original(*args, **options | {"args": words})
        flags.check()
        return partial(call, original(*args, **options | {"args": words}))

    def call(make: Any) -> Any:
        result = make()
        flags.watch(result, paths)
        return result

    def fill(original: Any, function: Any, spec: Any, *args: Any, **kwargs: Any) -> Any:
        """tyro has converted the arguments of one class or function, and is about to call it."""
        make, consumed = original(function, spec, *args, **kwargs)
        bound: dict[str, Any] = {}
        with suppress(TypeError, ValueError, AttributeError):  # else it uses the defaults
            bound |= make.keywords
            bound |= zip(inspect.signature(make.func).parameters, make.args, strict=False)
        values = {}
        for argument in filter(_is_settable, spec.args):
            name, field = _name(argument), argument.field
            values[name] = plain(bound.get(field.intern_name, offered.get(name, field.default)))
            keys = (*argument.intern_prefix.split("."), field.intern_name)
            paths[name] = tuple(key for key in keys if key and "dummy" not in key)
        flags.record(values, {name: offered[name] for name in values if name in offered})
        flags.watch_call(function, values)
        if isinstance(make, partial) and bound:
            flags.place_paths(bound, {name: (name,) for name in bound})
            keywords = {name: bound.pop(name) for name in make.keywords}
            make = partial(make.func, *bound.values(), *make.args[len(bound) :], **keywords)
        return make, consumed

    patcher.wrap(import_module("tyro._cli"), "_cli_impl", cli)
    patcher.wrap(import_module("tyro._calling"), "callable_with_args", fill)


def _specification(build: Any) -> Any:
    """Let `build` run until tyro has made its parser's specification, and return that."""
    owner = import_module("tyro._parsers").ParserSpecification
    stored = vars(owner)["from_callable_or_type"]

    def capture(*args: Any, **kwargs: Any) -> Any:
        owner.from_callable_or_type = stored  # it calls itself for nested parsers
        raise _Specified(owner.from_callable_or_type(*args, **kwargs))

    owner.from_callable_or_type = capture
    try:
        build()
    except _Specified as built:
        return built.args[0]
    finally:
        owner.from_callable_or_type = stored


def _arrange(
    spec: Any, rest: list[str], later: list[Any], offered: dict[str, Any], flags: FlagSource
) -> list[str]:
    """Take this parser's words from `rest`, add its flags, and go on into its sub-commands."""
    groups = list(spec.subparsers_from_intern_prefix.values())
    names = {name for group in (*groups, *later) for name in group.parser_from_name}
    cut = next((at for at, word in enumerate(rest) if word in names), len(rest))
    words, rest[:cut] = rest[:cut], []
    arguments = {_name(each): each for each in _arguments(spec)}
    typed = [word.partition("=")[0] for word in words if word.startswith("--")]
    typed += [word.replace("no-", "").replace("no_", "") for word in typed]
    declared = [_flag(each, bool(spec.intern_prefix)) for each in arguments.values()]
    given = flags.offer(declared, typed)
    offered |= given
    for name, value in reversed(given.items()):
        more = _words(arguments[name], value)
        if arguments[name].lowered.dest:
            words = [*words, *more]
        else:  # a positional argument
            words = [*more, *words]
    for at, group in enumerate(groups):
        flag, commands = _picker(group)
        picked = flags.offer([flag])
        if rest and rest[0] in group.parser_from_name:
            if picked:
                flags.conflict(flag.name, picked.pop(flag.name))
            chosen = rest.pop(0)
        elif picked:
            chosen = commands[offered.setdefault(flag.name, picked[flag.name])]
        elif group.default_name is not None:
            chosen = group.default_name
        else:
            break
        flags.record({flag.name: chosen.rpartition(":")[2]}, picked)
        others = [*groups[at + 1 :], *later]
        words += [chosen, *_arrange(_child(group, chosen), rest, others, offered, flags)]
    if not later:  # no other parser is left to take them
        words += rest
        rest.clear()
    return words


def _words(argument: Any, value: Any) -> list[str]:
    lowered = argument.lowered
    option = max(lowered.name_or_flags, key=len)
    if lowered.action == "boolean_optional_action":
        prefix, dot, last = option[2:].rpartition(".")
        if value:
            return [option]
        return [f"--{prefix}{dot}no-{last}"]
    if lowered.action in ("store_true", "store_false"):
        stored_value = lowered.action == "store_true"
        if value == stored_value:
            return [option]
        return []
    if lowered.action == "count":
        return [option] * int(value)
    words = _texts(value)
    if lowered.action == "append":
        return [f"{option}={word}" for word in words]
    if not lowered.dest:  # a positional argument
        return words
    if len(words) == 1:
        return [f"{option}={words[0]}"]
    return [option, *words]


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        items = [part for pair in value.items() for part in pair]
    elif isinstance(value, list):
        items = value
    else:
        items = [value]
    return list(map(_text, items))


def _text(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value)  # tyro reads Python's own spelling
    return format_value(value)


def _arguments(spec: Any) -> Iterator[Any]:
    yield from filter(_is_settable, spec.args)
    for child in spec.child_from_prefix.values():
        yield from _arguments(child)


def _is_settable(argument: Any) -> bool:
    return not argument.lowered.is_fixed() and not argument.is_suppressed()


def _name(argument: Any) -> str:
    return option_name(max(argument.lowered.name_or_flags, key=len))


def _flag(argument: Any, in_sub_command: bool = False) -> Flag:
    field, required = argument.field, bool(argument.lowered.required)
    default, about = field.default, field.helptext
    if required or "MISSING" in repr(default):
        default = None
    if callable(about):
        about = about()
    flag = typed_flag(_name(argument), default, field.type_stripped)
    # A sub-command, such as a preset, decides the defaults under it.
    return flag._replace(required=required, help=about or "", in_config=in_sub_command)


def _picker(group: Any) -> tuple[Flag, dict[str, str]]:
    """The flag that picks a sub-command, and the sub-command for each of its values."""
    commands = {name.rpartition(":")[2]: name for name in group.parser_from_name}
    default = group.default_name and group.default_name.rpartition(":")[2]
    name = option_name(group.extern_prefix) or COMMAND
    return Flag(name, "str", default, choices=tuple(commands)), commands


def _child(group: Any, name: str) -> Any:
    child = group.parser_from_name[name]
    if hasattr(child, "evaluate"):  # newer versions build it lazily
        return child.evaluate()
    return child


def _all_flags(spec: Any, under: str = "") -> Iterator[Flag]:
    yield from (of_sub_command(_flag(each), under) for each in _arguments(spec))
    for group in spec.subparsers_from_intern_prefix.values():
        flag, commands = _picker(group)
        yield of_sub_command(flag, under)
        for word, name in commands.items():
            yield from _all_flags(_child(group, name), f"{under}({word}) ")
