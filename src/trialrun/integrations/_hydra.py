"""Hydra: flags are added to its overrides, and its config groups are flags with choices."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from trialrun._capture.bridge import ParserBridge
from trialrun._capture.pausing import unwatched
from trialrun._errors import FlagError
from trialrun._flags.flag import Flag
from trialrun._run.active import current
from trialrun._search.objective import MAX_OBJECTIVES
from trialrun._store.events import single_numbers
from trialrun._values.conversion import format_value
from trialrun.integrations import Patcher
from trialrun.integrations._omegaconf import Settings

ORIGIN = "hydra"


def patch_flags(hydra: ModuleType, patcher: Patcher, bridge: ParserBridge) -> None:
    core, utils = (import_module(f"hydra._internal.{name}") for name in ("hydra", "utils"))
    stems: list[str] = []  # a name for each configuration that the script has composed itself

    def compose_config(
        original: Any, app: Any, config_name: Any, overrides: Any, run_mode: Any, **options: Any
    ) -> Any:
        def compose(more: Mapping[str, Any], **changed: Any) -> Any:
            words = [*overrides, *(f"{name}={_word(each)}" for name, each in more.items())]
            return original(app, config_name, words, run_mode, **options | changed)

        with bridge.parsing():
            if run_mode.name != "RUN":
                return compose({})
            typed = [each.lstrip("+~").partition("=")[0] for each in overrides]
            if options.get("from_shell", True) or not bridge.watcher:
                return _compose_with_flags(compose, app, typed, bridge)
            stem = str(config_name).removesuffix(".yaml")
            stems.append(f"{stem}_{len(stems) + 1}" if stem in stems else stem)
            in_use = bridge.watcher.used_flags()
            config = _compose_with_flags(compose, app, typed, bridge, in_use, stems[-1])
        paths = Settings(config, ["hydra"]).paths
        bridge.watch(config, {name: keys for name, keys in paths.items() if name not in in_use})
        return config

    def run(original: Any, app: Any, config_name: Any, task_function: Any, **options: Any) -> Any:
        def task(config: Any) -> Any:
            bridge.watch(config, Settings(config).paths, task_function)
            returned = task_function(config)
            _record_returned(returned)
            return returned

        return original(app, config_name, task, **options)

    def multirun(original: Any, *args: Any, **kwargs: Any) -> Any:
        raise FlagError(
            "Hydra's multirun would put several trainings into one record. Leave out --multirun, "
            "and give the values to `trialrun tune`."
        )

    def run_and_report(original: Any, function: Callable[[], Any]) -> Any:
        """It prints any error and exits, which would leave the record without that error."""
        try:
            return function()
        except hydra.errors.CompactHydraException as error:
            return original(partial(_raise, error))

    patcher.wrap(core.Hydra, "compose_config", compose_config)
    patcher.wrap(core.Hydra, "run", run)
    patcher.wrap(core.Hydra, "multirun", multirun)
    patcher.wrap(utils, "run_and_report", run_and_report)


def _record_returned(value: Any) -> None:
    """A sweeper takes a number, or a sequence of them. A mapping's numbers are kept by name."""
    run = current()
    if run is None:
        return
    with run.log.warn.guard("the value that Hydra's function returned"):
        numbers = _numbers_in(value)
        if run.objective:
            run.log.set(returned=list(map(list, numbers.items())))
        elif numbers:
            run.log.metrics(numbers, via="tracker")


def _numbers_in(value: Any) -> dict[str, float]:
    if isinstance(value, Mapping):
        return single_numbers({f"returned/{key}": value[key] for key in value})
    if not (isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1):
        return single_numbers({"returned": value})
    if isinstance(value, bytes) or len(value) > MAX_OBJECTIVES:
        return {}
    numbers = single_numbers({f"returned_{at}": each for at, each in enumerate(value)})
    return numbers if len(numbers) == len(value) else {}


def _raise(error: Exception) -> None:
    raise error


def _compose_with_flags(
    compose: Callable[..., Any],
    app: Any,
    typed: list[str],
    bridge: ParserBridge,
    in_use: Collection[str] = (),
    stem: str = "",
) -> Any:
    """The flags `in_use` keep the values of an earlier configuration, and get `STEM.NAME` here."""
    from hydra.errors import HydraException

    def attempt(more: Mapping[str, Any], **options: Any) -> Any:
        try:
            return compose(more, **options)
        except HydraException as error:
            if not more:
                raise
            given = " ".join(f"{name}={format_value(each)}" for name, each in more.items())
            cause = str(error.__cause__ or error).partition("\n")[0]
            raise FlagError(f"Hydra does not take {given}: {cause}") from None

    config = None
    with suppress(HydraException):  # as when a group has no default
        config = compose({}, with_log_configuration=False)
    choices = _choices(config)
    with unwatched():  # the script does not list these folders, so they are no inputs
        groups = list(_groups(app, choices))
    bridge.register(groups, final=False)
    offered = bridge.unless_typed(bridge.offer_all(groups), typed)
    more = {}
    for name, value in offered.items():
        if config and name not in choices:  # a group that the defaults do not list
            more[f"+{name}"] = value
        else:
            more[name] = value
    if more or config is None:
        config = attempt(more, with_log_configuration=False)
    names = {*bridge.resolver.wanted(), *bridge.script_flags.wanted}
    added = [Flag(name, origin=ORIGIN) for name in sorted(names) if name.startswith("+")]
    flags = [f for f in Settings(config, ["hydra"]).flags(ORIGIN) if f.name not in _choices(config)]
    bridge.register([*flags, *added], final=True)
    own = [name for name in typed if name in in_use]
    for name in own:
        bridge.resolver.client.flag_suspected(name, "an override in `compose`")
    free = (flag for flag in (*flags, *added) if flag.name not in own)
    values = bridge.unless_typed(bridge.offer_all(free), typed)
    config = attempt(more | values)
    chosen = {name: each for name, each in _choices(config).items() if each is not None}
    additions = {name: each for name, each in values.items() if name.startswith("+")}
    settings = Settings(config, ["hydra"]).values
    for name in settings.keys() & in_use:
        if settings[name] != bridge.resolver.received.get(name):
            settings[f"{stem}.{name}"] = settings.pop(name)
    bridge.receive(settings | chosen | additions, offered | values)
    bridge.place_paths(config, Settings(config, ["hydra"]).paths)
    bridge.reject_unknown()
    return config


def _choices(config: Any) -> dict[str, Any]:
    choices = {} if config is None else config.hydra.runtime.choices
    return {name: choices[name] for name in choices if name.split("/")[0] != "hydra"}


def _groups(app: Any, choices: Mapping[str, Any]) -> Iterator[Flag]:
    groups = (each for each in app.list_all_config_groups() if each.split("/")[0] != "hydra")
    for name in dict.fromkeys((*choices, *groups)):
        options = app.config_loader.get_group_options(name.partition("@")[0])
        flag = Flag(name, "str", choices.get(name), origin=ORIGIN, help="a config group")
        yield flag._replace(choices=tuple(options), in_config=True)


def _escaped(match: re.Match[str]) -> str:
    """Backslashes are doubled before a quote and at the end, and a quote gets one of its own."""
    backslashes, quote = match.groups()
    escaped = 2 * backslashes
    if quote:
        escaped += "\\'"
    return escaped


def _word(value: Any) -> str:
    """In Hydra's grammar of overrides."""
    if isinstance(value, list):
        return f"[{','.join(map(_word, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_word(each)}' for key, each in value.items())}}}"
    if isinstance(value, str):
        return "'" + re.sub(r"(\\*)('|$)", _escaped, value) + "'"
    return "null" if value is None else format_value(value)
