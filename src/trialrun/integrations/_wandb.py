"""Weights & Biases: `wandb.init(config=...)` takes flags, and `log` is mirrored."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from itertools import takewhile
from types import ModuleType
from typing import Any

from trialrun._capture.bridge import ParserBridge
from trialrun._errors import FlagError
from trialrun._flags.flag import canonical
from trialrun._flags.nested import config_flag, dotted, get_at, leaves, set_at
from trialrun._run.active import current
from trialrun._run.hp import restore
from trialrun.integrations import Patcher
from trialrun.integrations._mirror import Mirror

ORIGIN = "wandb"

_NO_READERS = ("wandb", "trialrun")


def patch_flags(wandb: ModuleType, patcher: Patcher, bridge: ParserBridge) -> None:
    unread: dict[str, str] = {}  # the top key of each given flag

    def init(original: Any, *args: Any, **options: Any) -> Any:
        if ORIGIN not in bridge.script_flags.later:  # the script never reads `wandb.config`
            return original(*args, **options)
        config, declared = _as_dict(options.get("config")), bridge.resolver.declared
        others = {name for name, flag in declared.items() if flag.origin != ORIGIN}
        paths = {dotted(keys): keys for keys, _ in leaves(config)}
        paths = {name: keys for name, keys in paths.items() if canonical(name) not in others}
        flags = [config_flag(name, get_at(config, keys), ORIGIN) for name, keys in paths.items()]
        if options.get("config") is None:  # written for a sweep, whose agent gives the values
            flags = bridge.unlisted(ORIGIN, "wandb.config")
        bridge.awaited.discard(ORIGIN)
        bridge.register(flags, final=False)
        if offered := bridge.offer_all(flags):
            options["config"] = config = copy.deepcopy(config)
        for name, value in offered.items():
            old = get_at(config, paths[name]) if name in paths else None
            set_at(config, paths.setdefault(name, (name,)), restore(value, old))
        bridge.receive({name: get_at(config, keys) for name, keys in paths.items()}, offered)
        values = {name: get_at(config, keys) for name, keys in paths.items()}
        if any(bridge.resolver.paths.placed(n, each) is not each for n, each in values.items()):
            options["config"] = config = copy.deepcopy(config)
            bridge.place_paths(config, paths)
        if bridge.has_parsed:
            bridge.reject_unknown()
        run = original(*args, **options)
        unread.update({name: paths[name][0] for name in offered})
        bridge.watch(run.config, paths)
        return run

    def read(original: Any, config: Any, *args: Any) -> Any:
        """A call with no key reads them all."""
        if sys._getframe(2).f_globals["__name__"].partition(".")[0] not in _NO_READERS:
            for name in [name for name, key in unread.items() if args[:1] in ((), (key,))]:
                del unread[name]
        return original(config, *args)

    def check_read() -> None:
        for name in unread:
            raise FlagError(
                f"flag {name!r} was set in wandb.config, but the script never read it from there, "
                "so it had no effect. Set the flag that the value comes from: see `trialrun flags`."
            )

    bridge.read_calls()
    bridge.at_end.append(check_read)
    for name in ("__getitem__", "__getattr__", "get", "items", "as_dict"):
        patcher.wrap(wandb.sdk.wandb_config.Config, name, read)
    patcher.wrap(wandb, "init", init)


def patch_results(wandb: Any, patcher: Patcher) -> None:
    followed: list[Any] = []
    unfolded: dict[str, Mirror] = {}

    def follow(run: Any, config: Any) -> None:
        """On the run itself, since a disabled one has a `log` of its own."""
        position = None  # once a step has been given: W&B's for a call that gives none

        def log(original: Any, data: Any = None, step: Any = None, *args: Any, **more: Any) -> Any:
            nonlocal position
            media = _media_in(data)  # first, as W&B moves their files
            result = original(data, step, *args, **more)
            commit, at = args[0] if args else more.get("commit"), position if step is None else step
            if at is not None:
                position = at + bool(step is None if commit is None else commit)
            if (fold := run.config.get("fold")) is not None:  # it may have been set after `init`
                mirror.follow_fold(fold)
            mirror.metrics(data, step, media, at)
            return result

        if run is not None and not any(each is run for each in followed):
            is_reopened = any(each.id == run.id for each in followed)
            mirror = Mirror(not followed, None if is_reopened else unfolded)
            mirror.params(_as_dict(config))
            followed.append(run)
            patcher.wrap(run, "log", log)
        if run is not None and run is wandb.run:
            wandb.log = lambda *args, **options: run.log(*args, **options)

    def init(original: Any, *args: Any, **options: Any) -> Any:
        follow(run := original(*args, **options), options.get("config"))
        return run

    follow(wandb.run, {})
    patcher.wrap(wandb, "init", init)


def _media_in(data: Any) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    if isinstance(data, Mapping) and (run := current()) is not None:
        with run.log.warn.guard("W&B's media"):
            for keys, value in leaves(data):
                items = map(_converted, value if isinstance(value, list | tuple) else [value])
                if media := list(takewhile(lambda each: each is not None, items)):
                    found["/".join(map(str, keys))] = media
    return found


def _converted(value: Any) -> Any:
    """`None` for what is no media, or of a kind that trialrun lacks, such as a video."""
    is_wandbs = type(value).__module__.startswith("wandb.")
    kind = type(value).__name__
    if not is_wandbs and not hasattr(value, "savefig") and kind != "DataFrame":
        return None
    from trialrun._media.kinds import Audio, Histogram, Image, Table, Text

    if kind == "DataFrame":
        return Table(value)
    caption = getattr(value, "_caption", None)
    if not is_wandbs or kind == "Image":
        return Image(value._path if is_wandbs else value, caption=caption)
    if kind == "Histogram":
        return Histogram(counts=value.histogram, bins=value.bins)
    if kind == "Table":
        return Table(value.data, columns=value.columns)
    if kind == "Audio":
        return Audio(value._path, caption=caption)
    return Text(value.html) if kind == "Html" else None


def _as_dict(config: Any) -> dict[str, Any]:
    if hasattr(config, "to_dict"):
        config = config.to_dict()
    return dict(config if isinstance(config, Mapping) else getattr(config, "__dict__", {}))
