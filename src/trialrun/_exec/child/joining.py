"""Inside any Python process of a job: joining its run, and entering its folder."""

from __future__ import annotations

import os
import sys
from typing import Any

from trialrun._capture.files.hooks import watch_native_files
from trialrun._capture.flags.edits import Edits
from trialrun._capture.fold_order import keep_in_order
from trialrun._capture.patches import Patches
from trialrun._exec.child.job_facts import JobFacts
from trialrun._exec.child.launches import Launches
from trialrun._exec.child.ranks import archive_further_tasks
from trialrun._exec.job_spec import JobServer, JobSpec
from trialrun._exec.targets.target import is_command
from trialrun._exec.workdir.guard.write_guard import WriteGuard, guard_python
from trialrun._exec.workdir.links import is_within
from trialrun._flags.scan.modules import is_installed
from trialrun._log import logger
from trialrun._run import active, open_runs
from trialrun._run.channel import Channel, RemoteClient, RunSpec
from trialrun._run.state import RunState
from trialrun._store.masking.secrets import Secrets
from trialrun._store.write.events import EventLog
from trialrun.integrations._registry import activate_results


class _SharedSecrets(Secrets):
    """Sends each new secret to the supervisor, so that the console is masked too."""

    def __init__(self, known: list[str], channel: Channel) -> None:
        self.known = known
        self._channel = channel

    def add(self, *values: str) -> None:
        before = len(self.known)
        super().add(*values)
        if len(self.known) > before:
            self._channel.call(None, JobServer.add_secrets, self.known)


def open_log(spec: RunSpec, channel: Channel) -> EventLog:
    """Its new secrets and its failed writes are passed on to the supervisor."""

    def relay(topic: str, message: str) -> bool:
        return channel.call(False, JobServer.warn, topic, message)

    logger.relay = relay
    return EventLog(spec.dir, spec.attempt, _SharedSecrets(list(spec.secrets), channel))


def watch_results(spec: JobSpec, run: RunState, patches: Patches) -> None:
    activate_results(patches)
    keep_in_order(run.printed_fold, lambda text: run.before_report(text))
    enter_folder(spec, patches)
    watch_native_files(patches)
    archive_further_tasks(run, patches)


def reach_children(spec: JobSpec, has_values: bool, patches: Patches, leads: bool) -> Launches:
    """Have the processes that this one starts get the job's values."""
    leader = os.getpid() if leads else 0
    facts = JobFacts.of(spec, has_values, leader)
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


def is_a_further_rank() -> bool:
    return active.is_further_rank() or os.environ.get("LOCAL_RANK", "0") != "0"


def join_run(spec: RunSpec, channel: Channel, leads: bool) -> RunState:
    def end(error: BaseException | None, score: Any) -> bool:
        if score is not None:
            run.score = score
        return False  # the run itself ends with the process

    log = open_log(spec, channel)
    log.earlier = spec.earlier or {}
    run = RunState(log, lambda: spec.given, RemoteClient(channel, spec), end)
    run.joinable = not spec.by_name
    if not leads and is_a_further_rank():
        run.mute()
    os.environ[active.INHERITED] = f"{spec.attempt}:{spec.dir}"
    open_runs.push(run)
    return run


def enter_folder(spec: JobSpec, patches: Patches) -> None:
    """Guard this process's writes, and import from the private folder if there is one."""
    view = spec.view
    guard_python(spec.guard, patches, by_kernel=bool(view and view.watched))
    if view is None:
        return
    view.adapt_python(patches)
    for at, folder in enumerate(sys.path):  # a project that is installed as editable is frozen too
        if is_installed(folder) or is_within(folder, view.tree):
            continue
        if any(is_within(folder, top) for top in view.tops):
            sys.path[at] = view.tree + folder
