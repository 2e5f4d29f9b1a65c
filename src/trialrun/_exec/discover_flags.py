"""Learning a parser's flags, by running a script up to the moment that it would parse.

This is done only if its source reaches a parser, or a library that declares flags. In case it does
other work first, it runs in a temporary private folder, and stops at the first sign of training.
"""

from __future__ import annotations

import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NoReturn

from trialrun._capture.flags.bridge import ParserBridge
from trialrun._capture.patches import Patches
from trialrun._capture.printed.reader import PrintedMetrics, Reading
from trialrun._errors import TrialrunError
from trialrun._exec.child.joining import enter_folder, reach_children
from trialrun._exec.child.run_main import connect, run_script
from trialrun._exec.job_spec import JobServer, JobSpec
from trialrun._exec.supervision.event_loop import run_until_exit
from trialrun._exec.supervision.job_process import JobProcess, Starter
from trialrun._exec.targets.target import ScriptTarget, Target
from trialrun._exec.workdir.guard.write_guard import GuardRules
from trialrun._exec.workdir.isolation import Isolation
from trialrun._exec.workdir.plan.copies import CopyBudget
from trialrun._exec.workdir.plan.project import Project
from trialrun._flags.flag import Flag, FlagValue, Given, canonical
from trialrun._flags.ranges import RangeSpec
from trialrun._flags.scan.modules import is_installed
from trialrun._flags.scan.script_flags import ScriptFlags
from trialrun._libraries import LIBRARIES
from trialrun._lifecycle import Ending
from trialrun._run.channel import Channel
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import TrialClient
from trialrun._run.resolver import Resolver
from trialrun._store.read.terminal_text import LineBuffer
from trialrun._store.write.attempt import delete_folder

TIME_LIMIT = 60.0
MOST_PROBES = 20

_TRAINS = ("fit", "partial_fit", "backward", "apply_gradients", "train_on_batch", "train", "learn")
_CONNECTS = ("init", "login", "start_run", "set_experiment")  # a tracker would record the probe
_TRACKERS = tuple(library.connects_in for library in LIBRARIES if library.connects_in)


class _FlagCollector(JobServer):
    def __init__(self, spec: JobSpec, found: ScriptFlags) -> None:
        self._spec = spec
        self._found = found
        self.has_parsed = not found.parser_reached

    def job_spec(self) -> JobSpec:
        return self._spec

    def add_flags(self, flags: list[Flag], final: bool) -> None:
        self.has_parsed = True
        for flag in flags:
            name = canonical(flag.name)
            known = self._found.flags.get(name)
            if known is not None and known.origin == flag.origin and known.in_sub_command:
                self._found.flags[name] = known._replace(help="")  # several sub-commands share it
            _add_flag(self._found, flag)
        if final:
            self._found.probed = True

    def end(self, outcome: Outcome) -> None:
        self._found.failure = outcome.error or ""


def _add_flag(found: ScriptFlags, flag: Flag) -> None:
    if flag.in_config:
        found.add_setting(flag)
    else:
        found.add(flag)


def discover_flags(
    script: ScriptTarget,
    runs: Path,
    starter: Starter | None = None,
    given: Given = MappingProxyType({}),
    searched: Mapping[str, RangeSpec] = MappingProxyType({}),
    lists_all: bool = False,
) -> None:
    """Add to `script.flags` those of its parser, its configuration files and its libraries.

    One flag's value may bring in others, as a choice of file or of Hydra's group does. So while a
    name is unknown, the script is probed again with the given values, and with each choice.
    With `lists_all` it is probed once, with the given values, for all the flags that they bring.
    """
    found = script.flags
    if found is None or not (found.parser_reached or found.later):
        return
    if script.kind != "script":
        return
    if lists_all:
        _probe(script, found, runs, starter, given)
        return
    names = {*given, *searched}
    found.wanted = names
    _probe(script, found, runs, starter, {})
    choices = [
        {name: each}
        for name, spec in searched.items()
        if found.accepts(name) and (found.parses > 1 or found.flag(name).kind in ("str", "any"))
        for each in spec.choices
    ]
    if found.parses > 1 or given:
        choices.insert(0, {})  # the given flags alone
    for choice in choices[:MOST_PROBES]:
        if not all(map(found.accepts, names)):
            unknown = {name: FlagValue(None, "") for name in names if not found.accepts(name)}
            _probe(script, found, runs, starter, {**given, **unknown, **choice})


def _probe(
    script: ScriptTarget, found: ScriptFlags, runs: Path, starter: Starter | None, given: Given
) -> None:
    def stop_at_a_curve(reading: Reading) -> None:
        if reading.epoch is not None or (reading.step or 0) > 2:
            if server.has_parsed:
                found.probed = True
            process.send(signal.SIGKILL)

    def tick() -> None:
        if time.monotonic() > deadline:
            process.send(signal.SIGKILL)

    deadline = time.monotonic() + TIME_LIMIT
    lines = LineBuffer()
    printed = PrintedMetrics(stop_at_a_curve, {}, ())
    project = Project(script.folders, runs, {}, words=" ".join(script.arguments))
    project.budget = CopyBudget(entries=5_000, bytes=256 * 2**20)  # it stops before it trains
    isolation = Isolation(project, starter)
    home = Path(tempfile.mkdtemp(prefix="trialrun-")).resolve()
    try:
        workdir = isolation.create(home / "probe", str(home))
        with isolation.reporting_writes(workdir), JobProcess(True, starter=starter) as process:
            spec = isolation.begin(process, workdir, script, GuardRules())
            server = _FlagCollector(spec._replace(probe=given, is_trial=True), found)
            run_until_exit(process, server, lambda _, data: printed.feed(lines.feed(data)), tick)
    except OSError as error:
        raise TrialrunError(f"cannot read the script's flags in {home}: {error}.") from None
    finally:
        delete_folder(home)


def discover_here(spec: JobSpec, script: Target, channel: Channel) -> NoReturn:
    """In the script's process: run until its flags are declared, send them, and exit."""
    assert isinstance(script, ScriptTarget) and script.flags
    found = script.flags
    patches = Patches()
    resolver = Resolver(lambda: spec.probe or {}, TrialClient(), lambda **fields: None)

    class FlagSender(ParserBridge):
        def register(self, flags: Iterable[Flag], final: bool) -> None:
            flags = list(flags)
            super().register(flags, final)
            if self.files and not self.is_parsing:
                flags += [flag for file in self.files.unopened.values() for flag in file.flags()]
            for flag in flags:
                _add_flag(found, flag)
            is_enough = bool(found.wanted) and all(map(found.accepts, found.wanted))
            final = self.has_parsed and (is_enough or not self.awaited)
            channel.call(None, JobServer.add_flags, [flag.portable() for flag in flags], final)
            if final:
                os._exit(0)

    def end() -> NoReturn:
        """No more flags are to be expected."""
        if bridge.has_parsed:
            channel.call(None, JobServer.add_flags, [], True)
        os._exit(0)

    def watch_calls(frame: Any, event: str, argument: Any) -> None:
        code = frame.f_code
        module = str(frame.f_globals.get("__name__"))
        if code.co_name in _TRAINS and is_installed(code.co_filename):
            end()
        if code.co_name in ("log", "start") and module.startswith("trialrun."):
            end()
        if code.co_name in _CONNECTS and module.startswith(_TRACKERS):
            os._exit(0)

    enter_folder(spec, patches)
    launches = reach_children(spec, resolver.has_values(), patches, leads=True)
    bridge = FlagSender(resolver, found)
    connect(script, patches, bridge, launches)
    sys.settrace(watch_calls)
    try:
        run_script(script, bridge, launches.edits)
        end()
    except Exception as error:
        problem = f"{type(error).__name__}: {error}".partition("\n")[0]
        channel.call(None, JobServer.end, Outcome(Ending.FAILED, problem))
    finally:
        os._exit(0)
