"""Fire: the parameters of each class or function that it calls are flags."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

from trialrun._capture.bridge import ParserBridge
from trialrun._flags.flag import Flag
from trialrun._flags.typed import typed_flag
from trialrun._run.hp import restore
from trialrun.integrations import Patcher

ORIGIN = "fire"


def patch_flags(core: ModuleType, patcher: Patcher, bridge: ParserBridge) -> None:
    def make_parser(original: Any, function: Any, metadata: Any) -> Any:
        spec = core.inspectutils.GetFullArgSpec(function)
        defaults = dict(zip(reversed(spec.args), reversed(spec.defaults), strict=False))
        defaults |= spec.kwonlydefaults
        flags = [_flag(name, defaults, spec.annotations) for name in (*spec.args, *spec.kwonlyargs)]
        is_last = not inspect.isclass(function)  # a class is followed by one of its methods
        if spec.varkw and is_last:
            names = {flag.name for flag in flags}
            flags += bridge.unlisted(ORIGIN, f"**{spec.varkw}", names)

        def parse(args: list[str]) -> Any:
            bridge.register(flags, is_last)
            typed, _, positional = core._ParseKeywordArgs(args, spec)
            unnamed = [name for name in spec.args if name not in typed][: len(positional) * is_last]
            offered = bridge.unless_typed(bridge.offer_all(flags), [*typed, *unnamed])
            values = {name: restore(each, defaults.get(name)) for name, each in offered.items()}
            words = [f"--{name}={_word(core, each)}" for name, each in values.items()]
            parsed = original(function, metadata)([*args, *words])
            varargs, kwargs = parsed[0]
            bridge.receive(defaults | dict(zip(spec.args, varargs, strict=False)) | kwargs, offered)
            bridge.place_paths(varargs, {name: (at,) for at, name in enumerate(spec.args)})
            bridge.place_paths(kwargs, {name: (name,) for name in kwargs})
            if bridge.watcher:
                bridge.watcher.follow_call(function, {flag.name: (flag.name,) for flag in flags})
            if is_last:
                bridge.reject_unknown()
            return parsed

        return parse

    patcher.wrap(core, "_MakeParseFn", make_parser)


def _flag(name: str, defaults: dict[str, Any], annotations: dict[str, Any]) -> Flag:
    flag = typed_flag(name, defaults.get(name), annotations.get(name), ORIGIN)
    return flag._replace(required=name not in defaults, choices=())


def _word(core: ModuleType, value: Any) -> str:
    """Fire reads a word as a Python literal if it can, so text such as `007` needs quotes."""
    if isinstance(value, str) and core.parser.DefaultParseValue(value) != value:
        return repr(value)
    return str(value)
