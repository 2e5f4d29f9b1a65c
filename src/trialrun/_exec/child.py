"""Inside a script's own process: join the run, set the flags, execute, and say how it ended."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trialrun._capture.edits import Edits
from trialrun._capture.fold_order import keep_in_order
from trialrun._capture.overrides import DOUBTS
from trialrun._capture.patches import Patches
from trialrun._capture.reads import (
    ReadWatcher,
    watch_child,
    watch_computed_paths,
    watch_native_files,
)
from trialrun._errors import Pruned, Warner
from trialrun._exec import run_main
from trialrun._exec.job_spec import JobServer, JobSpec
from trialrun._exec.launches import JobFacts, Launches
from trialrun._exec.ranks import archive_further_tasks, leave_the_callers_ranks
from trialrun._exec.target import ScriptTarget, is_command, is_notebook
from trialrun._exec.workdir.guard.write_guard import WriteGuard, guard_python
from trialrun._exec.workdir.links import is_within
from trialrun._flags.modules import is_installed
from trialrun._lifecycle import Ending
from trialrun._run import active
from trialrun._run.channel import ADDRESS, Channel, RemoteClient, RunSpec
from trialrun._run.outcome import users_traceback
from trialrun._run.resolver import Resolver
from trialrun._run.state import RunState
from trialrun._store.events import EventLog
from trialrun._store.secrets import Secrets
from trialrun._values.conversion import to_jsonable
from trialrun.integrations._registry import activate_results, installed

PRUNE = signal.SIGUSR2  # for a script that has no `log` call to raise from


class _SharedSecrets(Secrets):
    """Sends each new secret to the supervisor, so that the console is masked too."""

    def __init__(self, known: list[str], channel: Channel) -> None:
        self.known, self._channel = known, channel

    def add(self, *values: str) -> None:
        before = len(self.known)
        super().add(*values)
        if len(self.known) > before:
            self._channel.call(None, JobServer.add_secrets, self.known)


class _SharedWarner(Warner):
    """Sends OS errors to the supervisor, so that a full disk is reported only once."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def _say(self, topic: str, message: str) -> None:
        is_shared = topic.startswith("errno")
        if not (is_shared and self._channel.call(False, JobServer.warn, topic, message)):
            super()._say(topic, message)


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
    if (spec := channel.call(None, JobServer.job_spec)) is None:  # the command has been refused
        return
    if is_first:
        os.chdir(spec.target.cwd)
        os.environ.update(spec.view.environment if spec.view else {})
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
    if (joined := channel.call(None, JobServer.run_spec)) is None:
        return
    run = join_run(joined, channel, leads)
    reads = ReadWatcher(run, spec.view.tree if spec.view else "", is_child=not leads)
    error = returned = None
    try:
        if leads and joined.objective is not None:
            signal.signal(PRUNE, _stop)
        watch_results(spec, run, patches := Patches())
        if joined.objective is not None:
            _watch_parts(channel, patches, is_a_part=False)
        launches = reach_children(spec, run.resolver.has_values(), patches, leads)
        if launches.facts.has_values and not is_first:  # another process may make the edits
            launches.edits.redirect.install()
        reads.is_edited = launches.edits.is_edited
        _tell_computed_paths(spec, channel, patches)
        for name in spec.view.variables if spec.view else ():
            if name in os.environ:
                os.environ[name] = run.resolver.paths.placed(name, os.environ[name])
        before_target(spec)
        returned = to_jsonable(target.execute(run, patches, launches, leads))
        signal.signal(PRUNE, signal.SIG_IGN)
    except BaseException as raised:
        signal.signal(PRUNE, signal.SIG_IGN)
        error, returned = raised, to_jsonable(run.score)
    run.wind_up()
    with run.log.warn.guard("the files that it read"):
        reads.close()
    outcome = run.outcome(error, returned)
    fails_the_job = outcome.ending is Ending.FAILED and _is_a_further_rank()
    if (leads or fails_the_job or outcome.ending is Ending.REFUSED) and run.pid == os.getpid():
        channel.call(None, JobServer.end, outcome._replace(exception=None))
    _exit(error, outcome.ending)


def watch_results(spec: JobSpec, run: RunState, patches: Patches) -> None:
    activate_results(patches)
    keep_in_order(run.printed_fold, lambda text: run.before_report(text))
    enter_folder(spec, patches)
    watch_native_files(patches)
    archive_further_tasks(run, patches)


def reach_children(spec: JobSpec, has_values: bool, patches: Patches, leads: bool) -> Launches:
    """Have the processes that this one starts get the job's values."""
    facts = JobFacts.of(spec, has_values, os.getpid() if leads else 0)
    guard = WriteGuard(spec.guard)
    write_secret = spec.view.vault.rewrite if spec.view else None
    edits = Edits(
        facts.edits, facts.tree, facts.leader, lambda p: guard.zone(p) == "private", write_secret
    )
    launches = Launches(facts, edits)
    launches.set_environment()
    if not is_command(spec.target):
        launches.watch(patches)
    return launches


def again() -> None:
    """Entry point of the script when the job runs it again, by `exec` or in a child."""
    leads = JobFacts.inherited().leader == os.getpid()
    main(leads, is_first=False, arguments=sys.argv[2:])


def rank() -> None:
    main(leads=not active.is_further_rank(), is_first=False)


def join() -> None:
    """Before any other Python program of the job, such as a child of `multiprocessing`."""
    channel, patches, facts = Channel(), Patches(), JobFacts.inherited()
    spec = channel.call(None, JobServer.job_spec)
    if spec is None:
        return
    enter_folder(spec, patches)
    if spec.is_trial or is_notebook(spec.target):
        _watch_parts(channel, patches, is_a_part=True)
    launches = reach_children(spec, facts.has_values, patches, leads=False)
    watch_child(facts.tree, patches, launches.edits.is_edited)
    _tell_computed_paths(spec, channel, patches)
    joined = channel.call(None, JobServer.run_spec) if facts.script and facts.has_values else None
    if joined is not None and isinstance(spec.target, ScriptTarget):
        run_main.connect_child(spec.target, joined.given, RemoteClient(channel, joined), patches)
        _trace_replacements(spec.target, joined, channel)


def _trace_replacements(script: ScriptTarget, joined: RunSpec, channel: Channel) -> None:
    """The script may have found that this process will replace a flag in its own copy."""
    saved = Path(os.environ[ADDRESS]).with_name(DOUBTS)
    if saved.exists():
        from trialrun._capture.replaced import ReplacedFlags

        secrets = _SharedSecrets(list(joined.secrets), channel)
        log = EventLog(joined.dir, joined.attempt, secrets, _SharedWarner(channel))
        resolver = Resolver(lambda: joined.given, RemoteClient(channel, joined), log.set)
        ReplacedFlags(resolver, script.path).follow_in_child(saved.read_bytes())


def _tell_computed_paths(spec: JobSpec, channel: Channel, patches: Patches) -> None:
    def tell(path: str) -> None:
        channel.call(None, JobServer.path_computed, path)

    if spec.view is not None:
        watch_computed_paths(spec.view.tree, tell, patches)


def _watch_parts(channel: Channel, patches: Patches, is_a_part: bool) -> None:
    from trialrun._exec.part_watch import PartWatch, tell_supervisor

    parts = PartWatch(tell_supervisor(channel))
    parts.watch(patches)
    if is_a_part:
        parts.watch_own_end(patches)


def _is_a_further_rank() -> bool:
    return active.is_further_rank() or os.environ.get("LOCAL_RANK", "0") != "0"


def _stop(number: int, frame: Any) -> None:
    run = active.current()
    if run is not None:
        run.pruned = "stopped by the search"
    raise Pruned


def join_run(spec: RunSpec, channel: Channel, leads: bool) -> RunState:
    def end(error: BaseException | None, score: Any) -> bool:
        run.score = run.score if score is None else score  # the run itself ends with the process
        return False

    secrets = _SharedSecrets(list(spec.secrets), channel)
    log = EventLog(spec.dir, spec.attempt, secrets, _SharedWarner(channel))
    log.earlier = spec.earlier or {}
    run = RunState(log, lambda: spec.given, RemoteClient(channel, spec), end)
    run.joinable = not spec.by_name
    if not leads and _is_a_further_rank():
        run.mute()
    os.environ[active.INHERITED] = f"{spec.attempt}:{spec.dir}"
    active.push(run)
    return run


def enter_folder(spec: JobSpec, patches: Patches) -> None:
    """Guard this process's writes, and import from the private folder if there is one."""
    view = spec.view
    guard_python(spec.guard, patches, by_kernel=bool(view and view.watched))
    if view:
        view.adapt_python(patches)
    for at, folder in enumerate(sys.path):  # a project that is installed as editable is frozen too
        if not view or is_installed(folder) or is_within(folder, view.tree):
            continue
        if any(is_within(folder, top) for top in view.tops):
            sys.path[at] = view.tree + folder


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
    raise SystemExit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)
