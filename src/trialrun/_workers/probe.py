"""Learning a parser's flags, by running a script up to the moment that it would parse.

Only a script whose source leads to a parser is probed. In case it does other work first, the probe
writes to none of the project's files, and ends at the first sign of training.
"""

from __future__ import annotations

import builtins
import io
import os
import signal
import sys
import time
from collections.abc import Iterable
from typing import Any, NoReturn

from trialrun._capture.binder import Binder
from trialrun._capture.frameworks import watch_parsers
from trialrun._capture.patches import Patches
from trialrun._capture.printed import PrintedMetrics
from trialrun._flags.interface import Interface
from trialrun._flags.modules import is_installed
from trialrun._run.channel import Channel
from trialrun._run.link import Link
from trialrun._run.resolver import Resolver
from trialrun._space.flag import Flag, canonical
from trialrun._store.console import Lines
from trialrun._workers.process import Process, Starter
from trialrun._workers.script import Script

TIME_LIMIT = 60.0

_TRAINING = {
    "fit",
    "partial_fit",
    "backward",
    "apply_gradients",
    "train_on_batch",
    "train",
    "learn",
}


def complete(script: Script, interface: Interface, starter: Starter | None = None) -> None:
    """Add the parser's flags. If they could all be read, nothing is left open for a parser."""
    from trialrun._workers.conversation import converse

    if not interface.parser_reached:
        return
    spec = script.spec(interface) | {"probe": True}
    deadline = time.monotonic() + TIME_LIMIT

    def answer(request: dict[str, Any]) -> dict[str, Any]:
        if request["op"] == "hello":
            return spec
        for flag in map(Flag.from_json, request["flags"]):
            known = interface.flags.get(canonical(flag.name))
            if known is not None and known.origin == flag.origin:
                flag = flag._replace(help=known.help if known.help[:1] != "(" else "")
                interface.flags[canonical(flag.name)] = known._replace(help=flag.help)
            interface.add(flag)
        interface.probed = request["final"]
        return {}

    def stop_at_a_curve(values: Any, step: Any, epoch: Any, *rest: Any) -> None:
        if epoch is not None or step > 2:
            process.send(signal.SIGKILL)

    def tick() -> None:
        if time.monotonic() > deadline:
            process.send(signal.SIGKILL)

    lines, printed = Lines(), PrintedMetrics(stop_at_a_curve, {}, None)
    with Process(True, {"MPLBACKEND": "Agg"}, starter) as process:
        converse(process, answer, lambda stream, data: printed.feed(lines.feed(data)), tick)


def probe_here(spec: dict[str, Any], channel: Channel) -> NoReturn:
    """The child's side."""
    from trialrun._workers.child import interface_from, run_script

    class Surveyor(Binder):
        def survey(self, flags: Iterable[Flag], final: bool) -> None:
            channel.ask("flags", flags=[flag.to_json() for flag in flags], final=final)
            if final:
                os._exit(0)

    patches = Patches()
    resolver = Resolver(dict, Link(), lambda **fields: None)
    watch_parsers(patches, Surveyor(resolver, interface_from(spec)))
    _harmless(patches, spec["cwd"])
    try:
        run_script(spec, patches, lambda tree: {})
    finally:
        os._exit(0)


def _harmless(patches: Patches, project: str) -> None:
    def is_ours(path: Any) -> bool:
        if not isinstance(path, str | os.PathLike):
            return False
        path = os.path.abspath(path)
        return path.startswith(project) and not is_installed(path) and "__pycache__" not in path

    def open_nothing(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if is_ours(file) and set(mode) & set("wax"):
            file, mode = os.devnull, mode.replace("x", "w")
        return original(file, mode, *args, **kwargs)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.remove", "os.rename", "shutil.rmtree")) and is_ours(args[0]):
            os._exit(0)

    def trace(frame: Any, event: str, argument: Any) -> None:
        code = frame.f_code
        if code.co_name in _TRAINING and is_installed(code.co_filename):
            os._exit(0)
        if code.co_name in ("log", "start") and frame.f_globals["__name__"][:9] == "trialrun.":
            os._exit(0)

    patches.wrap(builtins, "open", open_nothing)
    patches.wrap(io, "open", open_nothing)
    sys.dont_write_bytecode = True
    sys.addaudithook(audit)
    sys.settrace(trace)
