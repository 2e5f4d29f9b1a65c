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

from trialrun._capture.bridge import COMMAND, ParserBridge, of_sub_command
from trialrun._capture.patches import Patches
from trialrun._flags.flag import Flag, option_name
from trialrun._flags.typed import plain, typed_flag
from trialrun._run.protocol import ABSENT
from trialrun._values.conversion import format_value
from trialrun.integrations import Patcher

ORIGIN = "tyro"


class _Specified(BaseException):
    """Carries the parser's specification out of tyro, before it parses."""


def patch_flags(tyro: ModuleType, patcher: Patcher, bridge: ParserBridge) -> None:
    offered: dict[str, Any] = {}
    paths: dict[str, tuple[str, ...]] = {}

    def cli(original: Any, *args: Any, **options: Any) -> Any:
        if options.get("return_parser"):
            return original(*args, **options)
        spec = _specification(partial(original, *args, **options))
        final = not options.get("return_unknown_args")
        bridge.register(_all_flags(spec), final)
        words = list(sys.argv[1:] if options.get("args") is None else options["args"])
        offered.clear()
        arranged = _arrange(spec, list(words), [], offered, bridge)
        if final:
            bridge.reject_unknown()
        made = original(*args, **options | {"args": arranged if offered else words})
        return partial(call, made) if final else made

    def call(make: Any) -> Any:
        result = make()
        bridge.watch(result, paths)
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
        bridge.receive(values, {name: offered[name] for name in values if name in offered})
        if bridge.watcher:
            bridge.watcher.follow_call(function, {name: (name,) for name in values})
        if isinstance(make, partial) and bound:
            bridge.place_paths(bound, {name: (name,) for name in bound})
            keywords = {name: bound.pop(name) for name in make.keywords}
            make = partial(make.func, *bound.values(), *make.args[len(bound) :], **keywords)
        return make, consumed

    patcher.wrap(import_module("tyro._cli"), "_cli_impl", cli)
    patcher.wrap(import_module("tyro._calling"), "callable_with_args", fill)


def _specification(build: Any) -> Any:
    def capture(original: Any, *args: Any, **kwargs: Any) -> Any:
        patches.undo()
        raise _Specified(original(*args, **kwargs))

    patches, parsers = Patches(), import_module("tyro._parsers")
    patches.wrap(parsers.ParserSpecification, "from_callable_or_type", capture)
    try:
        build()
    except _Specified as built:
        return built.args[0]
    finally:
        patches.undo()


def _arrange(
    spec: Any, rest: list[str], later: list[Any], offered: dict[str, Any], bridge: ParserBridge
) -> list[str]:
    """Take this parser's words from `rest`, add its flags, and go on into its sub-commands."""
    groups = list(spec.subparsers_from_intern_prefix.values())
    names = {name for group in (*groups, *later) for name in group.parser_from_name}
    cut = next((at for at, word in enumerate(rest) if word in names), len(rest))
    words, rest[:cut] = rest[:cut], []
    arguments = {_name(each): each for each in _arguments(spec)}
    given = bridge.offer_all(_flag(each, bool(spec.intern_prefix)) for each in arguments.values())
    typed = [word.partition("=")[0] for word in words if word.startswith("--")]
    given = bridge.unless_typed(
        given, [w.replace("no-", "").replace("no_", "") for w in typed] + typed
    )
    offered |= given
    for name, value in reversed(given.items()):
        more = _words(arguments[name], value)
        words = [*words, *more] if arguments[name].lowered.dest else [*more, *words]
    for at, group in enumerate(groups):
        flag, commands = _picker(group)
        value = bridge.offer(flag)
        if rest and rest[0] in group.parser_from_name:
            if value is not ABSENT:
                bridge.yield_to_argv(flag.name, value)
            chosen, value = rest.pop(0), ABSENT
        elif value is not ABSENT:
            chosen = commands[offered.setdefault(flag.name, value)]
        elif (chosen := group.default_name) is None:
            break
        bridge.receive({flag.name: chosen.rpartition(":")[2]}, {flag.name: value})
        others = [*groups[at + 1 :], *later]
        words += [chosen, *_arrange(_child(group, chosen), rest, others, offered, bridge)]
    return words if later else [*words, *(rest.pop(0) for _ in list(rest))]


def _words(argument: Any, value: Any) -> list[str]:
    lowered = argument.lowered
    option = max(lowered.name_or_flags, key=len)
    if lowered.action == "boolean_optional_action":
        prefix, dot, last = option[2:].rpartition(".")
        return [option if value else f"--{prefix}{dot}no-{last}"]
    if lowered.action in ("store_true", "store_false"):
        stored_value = lowered.action == "store_true"
        if value == stored_value:
            return [option]
        return []
    if lowered.action == "count":
        return [option] * int(value)
    items = [x for pair in value.items() for x in pair] if isinstance(value, dict) else value
    words = [
        str(each) if each is None or isinstance(each, bool) else format_value(each)
        for each in (items if isinstance(items, list) else [items])
    ]
    if lowered.action == "append":
        return [f"{option}={word}" for word in words]
    if not lowered.dest:  # a positional argument
        return words
    return [f"{option}={words[0]}"] if len(words) == 1 else [option, *words]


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
    default = None if required or "MISSING" in repr(field.default) else field.default
    about = field.helptext() if callable(field.helptext) else field.helptext
    flag = typed_flag(_name(argument), default, field.type_stripped, ORIGIN)
    # A sub-command, such as a preset, decides the defaults under it.
    return flag._replace(required=required, help=about or "", in_config=in_sub_command)


def _picker(group: Any) -> tuple[Flag, dict[str, str]]:
    """The flag that picks a sub-command, and the sub-command for each of its values."""
    commands = {name.rpartition(":")[2]: name for name in group.parser_from_name}
    default = group.default_name and group.default_name.rpartition(":")[2]
    name = option_name(group.extern_prefix) or COMMAND
    return Flag(name, "str", default, choices=tuple(commands), origin=ORIGIN), commands


def _child(group: Any, name: str) -> Any:
    child = group.parser_from_name[name]
    return child.evaluate() if hasattr(child, "evaluate") else child


def _all_flags(spec: Any, under: str = "") -> Iterator[Flag]:
    yield from (of_sub_command(_flag(each), under) for each in _arguments(spec))
    for group in spec.subparsers_from_intern_prefix.values():
        flag, commands = _picker(group)
        yield of_sub_command(flag, under)
        for word, name in commands.items():
            yield from _all_flags(_child(group, name), f"{under}({word}) ")
