"""Fire: the parameters of each class or function that it calls are flags."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

from trialrun.integrations import FlagSource, Patcher
from trialrun.integrations.tools import Flag, restore, typed_flag


def patch_flags(core: ModuleType, patcher: Patcher, flags: FlagSource) -> None:
    def make_parser(original: Any, function: Any, metadata: Any) -> Any:
        spec = core.inspectutils.GetFullArgSpec(function)
        defaults = dict(zip(reversed(spec.args), reversed(spec.defaults), strict=False))
        defaults |= spec.kwonlydefaults
        names = [*spec.args, *spec.kwonlyargs]
        declared = [_flag(name, defaults, spec.annotations) for name in names]
        is_last = not inspect.isclass(function)  # a class is followed by one of its methods
        if spec.varkw and is_last:
            declared += flags.unlisted(f"**{spec.varkw}", names)

        def parse(args: list[str]) -> Any:
            flags.declare(declared, is_last)
            named, _, positional = core._ParseKeywordArgs(args, spec)
            typed = list(named)
            if is_last:  # else the positional words name the method, and its arguments
                typed += [name for name in spec.args if name not in named][: len(positional)]
            offered = flags.offer(declared, typed)
            values = {name: restore(each, defaults.get(name)) for name, each in offered.items()}
            words = [f"--{name}={_word(core, each)}" for name, each in values.items()]
            parsed = original(function, metadata)([*args, *words])
            varargs, kwargs = parsed[0]
            flags.record(defaults | dict(zip(spec.args, varargs, strict=False)) | kwargs, offered)
            flags.place_paths(varargs, {name: (at,) for at, name in enumerate(spec.args)})
            flags.place_paths(kwargs, {name: (name,) for name in kwargs})
            flags.watch_call(function, [flag.name for flag in declared])
            if is_last:
                flags.check()
            return parsed

        return parse

    patcher.wrap(core, "_MakeParseFn", make_parser)


def _flag(name: str, defaults: dict[str, Any], annotations: dict[str, Any]) -> Flag:
    flag = typed_flag(name, defaults.get(name), annotations.get(name))
    return flag._replace(required=name not in defaults, choices=())


def _word(core: ModuleType, value: Any) -> str:
    """Fire reads a word as a Python literal if it can, so text such as `007` needs quotes."""
    if isinstance(value, str) and core.parser.DefaultParseValue(value) != value:
        return repr(value)
    return str(value)
