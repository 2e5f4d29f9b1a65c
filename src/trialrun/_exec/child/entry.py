"""Inside a script's own process: join the run, set the flags, execute, and say how it ended."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trialrun._capture.files.hooks import watch_computed_paths
from trialrun._capture.files.reads import ReadWatcher, watch_child
from trialrun._capture.flags.changed_values import DOUBTS
from trialrun._capture.patches import Patches
from trialrun._errors import Pruned
from trialrun._exec.child import run_main
from trialrun._exec.child.execute import execute
from trialrun._exec.child.job_facts import JobFacts
from trialrun._exec.child.joining import (
    enter_folder,
    is_a_further_rank,
    join_run,
    open_log,
    reach_children,
    watch_results,
)
from trialrun._exec.child.ranks import leave_the_callers_ranks
from trialrun._exec.job_spec import JobServer, JobSpec
from trialrun._exec.targets.target import ScriptTarget, is_notebook
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run import active
from trialrun._run.channel import ADDRESS, Channel, RemoteClient, RunSpec
from trialrun._run.outcome import users_traceback
from trialrun._run.resolver import Resolver
from trialrun._values.conversion import to_jsonable
from trialrun.integrations._registry import installed

PRUNE = signal.SIGUSR2  # for a script that has no `log` call to raise from


def die_with(lifeline: int) -> None:
    """Have the kernel kill this process when the lifeline closes. Linux only."""
    os.set_inheritable(lifeline, False)
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)


def main(
    leads: bool = True,
    is_first: bool = True,
    arguments: list[str] | None = None,
    before_target: Callable[[JobSpec], None] = lambda spec: None,
) -> None:
    """`is_first` unless it is a rank, or the script is run again, perhaps with new `arguments`."""
    channel = Channel()
    installed()  # while the supervisor is still preparing the run
    spec = channel.call(None, JobServer.job_spec)
    if spec is None:  # the command has been refused
        return
    if is_first:
        os.chdir(spec.target.cwd)
        if spec.view is not None:
            os.environ.update(spec.view.environment)
    if is_first and (spec.target.ranks or spec.is_trial):
        leave_the_callers_ranks()
    target = spec.target
    if arguments is not None and isinstance(target, ScriptTarget):
        target = target._replace(arguments=tuple(arguments))
    if is_first and spec.target.ranks:
        run_main.become_torchrun(spec.target.ranks)
    if spec.probe is not None:
        from trialrun._exec.discover_flags import discover_here

        before_target(spec)
        discover_here(spec, target, channel)
    joined = channel.call(None, JobServer.run_spec)
    if joined is None:
        return
    run = join_run(joined, channel, leads)
    reads = ReadWatcher(run, spec.tree, is_child=not leads)
    error = returned = None
    try:
        if leads and joined.objective is not None:
            signal.signal(PRUNE, _stop)
        patches = Patches()
        watch_results(spec, run, patches)
        if joined.objective is not None:
            _watch_parts(channel, patches, is_a_part=False)
        launches = reach_children(spec, run.resolver.has_values(), patches, leads)
        if launches.facts.has_values and not is_first:  # another process may make the edits
            launches.edits.redirect.install()
        reads.is_edited = launches.edits.is_edited
        _tell_computed_paths(spec, channel, patches)
        if spec.view is not None:
            for name in spec.view.variables:
                if name in os.environ:
                    os.environ[name] = run.resolver.paths.placed(name, os.environ[name])
        before_target(spec)
        returned = to_jsonable(execute(target, run, patches, launches, leads))
        signal.signal(PRUNE, signal.SIG_IGN)
    except BaseException as raised:
        signal.signal(PRUNE, signal.SIG_IGN)
        error = raised
        returned = to_jsonable(run.score)
    run.wind_up()
    with logger.guard("the files that it read", run.log):
        reads.close()
    outcome = run.outcome(error, returned)
    fails_the_job = outcome.ending is Ending.FAILED and is_a_further_rank()
    if (leads or fails_the_job or outcome.ending is Ending.REFUSED) and run.pid == os.getpid():
        channel.call(None, JobServer.end, outcome._replace(exception=None))
    _exit(error, outcome.ending)


def again() -> None:
    """Entry point of the script when the job runs it again, by `exec` or in a child."""
    leads = JobFacts.inherited().leader == os.getpid()
    main(leads, is_first=False, arguments=sys.argv[2:])


def rank() -> None:
    main(leads=not active.is_further_rank(), is_first=False)


def join() -> None:
    """Before any other Python program of the job, such as a child of `multiprocessing`."""
    channel = Channel()
    patches = Patches()
    facts = JobFacts.inherited()
    spec = channel.call(None, JobServer.job_spec)
    if spec is None:
        return
    enter_folder(spec, patches)
    if spec.is_trial or is_notebook(spec.target):
        _watch_parts(channel, patches, is_a_part=True)
    launches = reach_children(spec, facts.has_values, patches, leads=False)
    watch_child(facts.tree, patches, launches.edits.is_edited)
    _tell_computed_paths(spec, channel, patches)
    if not (facts.script and facts.has_values):
        return
    joined = channel.call(None, JobServer.run_spec)
    if joined is not None and isinstance(spec.target, ScriptTarget):
        run_main.connect_child(spec.target, joined.given, RemoteClient(channel, joined), patches)
        _trace_replacements(spec.target, joined, channel)


def _trace_replacements(script: ScriptTarget, joined: RunSpec, channel: Channel) -> None:
    """The script may have found that this process will replace a flag in its own copy."""
    saved = Path(os.environ[ADDRESS]).with_name(DOUBTS)
    if saved.exists():
        from trialrun._capture.flags.replaced import ReplacedFlags

        log = open_log(joined, channel)
        resolver = Resolver(lambda: joined.given, RemoteClient(channel, joined), log.set)
        ReplacedFlags(resolver, script.path).follow_in_child(saved.read_bytes())


def _tell_computed_paths(spec: JobSpec, channel: Channel, patches: Patches) -> None:
    def tell(path: str) -> None:
        channel.call(None, JobServer.path_computed, path)

    if spec.view is not None:
        watch_computed_paths(spec.view.tree, tell, patches)


def _watch_parts(channel: Channel, patches: Patches, is_a_part: bool) -> None:
    from trialrun._exec.child.part_watch import PartWatch, tell_supervisor

    parts = PartWatch(tell_supervisor(channel))
    parts.watch(patches)
    if is_a_part:
        parts.watch_own_end(patches)


def _stop(number: int, frame: Any) -> None:
    run = active.current()
    if run is not None:
        run.pruned = "stopped by the search"
    raise Pruned


def _exit(error: BaseException | None, ending: Ending) -> None:
    """Exit as Python would, but without trialrun's frames in the traceback."""
    if isinstance(error, SystemExit):
        raise error
    if error is None or isinstance(error, Pruned) or ending is Ending.REJECTED:
        return
    if ending is Ending.REFUSED:
        raise SystemExit(2)
    frames = users_traceback(error)
    sys.excepthook(type(error), error.with_traceback(frames), frames)
    if isinstance(error, KeyboardInterrupt):
        raise SystemExit(128 + signal.SIGINT)
    raise SystemExit(1)
