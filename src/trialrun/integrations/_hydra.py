"""Hydra: flags are added to its overrides, and its config groups are flags with choices."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from trialrun.integrations import FlagSource, Patcher
from trialrun.integrations._omegaconf import Settings
from trialrun.integrations.tools import Flag, FlagError, format_value, record_returned, unwatched


def patch_flags(hydra: ModuleType, patcher: Patcher, flags: FlagSource) -> None:
    core, utils = (import_module(f"hydra._internal.{name}") for name in ("hydra", "utils"))
    stems: list[str] = []  # a name for each configuration that the script has composed itself

    def compose_config(
        original: Any, app: Any, config_name: Any, overrides: Any, run_mode: Any, **options: Any
    ) -> Any:
        def compose(more: Mapping[str, Any], **changed: Any) -> Any:
            words = [*overrides, *(f"{name}={_word(each)}" for name, each in more.items())]
            return original(app, config_name, words, run_mode, **options | changed)

        with flags.parsing():
            if run_mode.name != "RUN":
                return compose({})
            typed = [each.lstrip("+~").partition("=")[0] for each in overrides]
            if options.get("from_shell", True) or not flags.script.is_main_process:
                return _compose_with_flags(compose, app, typed, flags)
            stem = str(config_name).removesuffix(".yaml")
            if stem in stems:
                stem = f"{stem}_{len(stems) + 1}"
            stems.append(stem)
            in_use = flags.script.used
            config = _compose_with_flags(compose, app, typed, flags, in_use, stem)
        paths = Settings(config, ["hydra"]).paths
        flags.watch(config, {name: keys for name, keys in paths.items() if name not in in_use})
        return config

    def run(original: Any, app: Any, config_name: Any, task_function: Any, **options: Any) -> Any:
        def task(config: Any) -> Any:
            flags.watch(config, Settings(config).paths, task_function)
            returned = task_function(config)
            record_returned(returned, "Hydra")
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


def _raise(error: Exception) -> None:
    raise error


def _compose_with_flags(
    compose: Callable[..., Any],
    app: Any,
    typed: list[str],
    flags: FlagSource,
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
    flags.declare(groups, final=False)
    offered = flags.offer(groups, typed)
    more = {}
    for name, value in offered.items():
        if config and name not in choices:  # a group that the defaults do not list
            more[f"+{name}"] = value
        else:
            more[name] = value
    if more or config is None:
        config = attempt(more, with_log_configuration=False)
    added = [Flag(name) for name in sorted(flags.script.wanted) if name.startswith("+")]
    choices = _choices(config)
    keys = [flag for flag in Settings(config, ["hydra"]).flags() if flag.name not in choices]
    flags.declare([*keys, *added])
    overridden = [name for name in typed if name in in_use]
    for name in overridden:
        flags.suspect(name, "an override in `compose`")
    free = (flag for flag in (*keys, *added) if flag.name not in overridden)
    values = flags.offer(free, typed)
    config = attempt(more | values)
    chosen = {name: each for name, each in _choices(config).items() if each is not None}
    additions = {name: each for name, each in values.items() if name.startswith("+")}
    settings = Settings(config, ["hydra"]).values
    for name in settings.keys() & in_use:
        if settings[name] != flags.script.recorded.get(name):
            settings[f"{stem}.{name}"] = settings.pop(name)
    flags.record(settings | chosen | additions, offered | values)
    flags.place_paths(config, Settings(config, ["hydra"]).paths)
    flags.check()
    return config


def _choices(config: Any) -> dict[str, Any]:
    if config is None:
        return {}
    choices = config.hydra.runtime.choices
    return {name: choices[name] for name in choices if name.split("/")[0] != "hydra"}


def _groups(app: Any, choices: Mapping[str, Any]) -> Iterator[Flag]:
    groups = (each for each in app.list_all_config_groups() if each.split("/")[0] != "hydra")
    for name in dict.fromkeys((*choices, *groups)):
        options = app.config_loader.get_group_options(name.partition("@")[0])
        flag = Flag(name, "str", choices.get(name), help="a config group")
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
    if value is None:
        return "null"
    return format_value(value)
