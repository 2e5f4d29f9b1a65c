"""Recording a run in the caller's own process."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trialrun._api.arguments import RunConfig, given_flags, recording_root, secrets_among
from trialrun._api.secret_options import snapshot_of
from trialrun._capture.patches import Patches
from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._exec.in_process.runs import open_run
from trialrun._exec.job import Job
from trialrun._exec.targets.find_target import find_script
from trialrun._flags.standalone import main_script
from trialrun._help import with_arguments
from trialrun._log import logger
from trialrun._run import active
from trialrun._run.outcome import Outcome, end_attempt
from trialrun._run.protocol import TrialClient
from trialrun._run.run import Run
from trialrun._run.state import RunState
from trialrun._store.layout import StrPath
from trialrun._store.masking.secrets import Secrets
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import scalar
from trialrun.integrations._registry import activate_results


@with_arguments(flags="The run's flags: a dict, an argparse namespace or a dataclass.")
def start(
    name: str | None = None,
    flags: Any = None,
    *,
    tags: str | Iterable[str] = (),
    note: str | None = None,
    properties: Mapping[str, Any] | None = None,
    dir: StrPath | None = None,
) -> Run:
    """Begin a run, and make it the active one. End it with a `with` block, or `finish()`.

    In a script that `trialrun run` or `trialrun tune` started, the first call joins that run.
    """
    given = given_flags(flags)
    values = {flag: each.value for flag, each in given.items()}
    secrets = secrets_among(given)
    header = RunConfig(name=name, tags=tags, note=note, properties=properties).header(secrets)
    outer = active.current()
    if outer is not None and outer.joinable:
        return _join(outer, header, values)
    if not dir:
        dir = outer.dir.parent if outer else None
    root = recording_root(dir)
    snapshot, origin = caller_snapshot(secrets, root)
    attempt = Attempt.create(root, origin | header, secrets)

    def settle(outcome: Outcome) -> bool:
        score = None
        with logger.guard("the score", attempt.log):
            if outcome.returned is not None:
                score = scalar(outcome.returned)
        end_attempt(attempt, outcome, score=score)
        return False

    job = Job(attempt, snapshot, lambda: {**active.standalone(), **given}, TrialClient())
    state = open_run(job, settle)
    earlier = {}
    if origin:  # a notebook has none, and what it declared earlier may be stale
        earlier = active.declared_without_a_run()
    state.resolver.receive(earlier | values, earlier)
    return state.run


def caller_snapshot(secrets: Secrets, runs: Path) -> tuple[Snapshot, dict[str, Any]]:
    """Return a snapshot of the running program's source, and its script's header fields."""
    path = main_script()
    if path is None or not path.is_file():
        return Snapshot.take(Path.cwd(), None, secrets, runs), {}
    script = find_script(path, None, sys.argv[1:])
    snapshot = snapshot_of(script, {}, secrets, runs, may_probe=False)
    return snapshot, script.header()


def _join(state: RunState, header: dict[str, Any], values: dict[str, Any]) -> Run:
    state.joinable = False
    run = state.run
    if state.is_inherited:  # in a command's process, which trialrun did not start
        activate_results(Patches())
    state.resolver.receive(values, {})
    state.log.set(**{part: header[part] for part in ("name", "note") if part in header})
    if header["properties"]:
        run.set_properties(header["properties"])
    if header["tags"]:
        run.tag(*header["tags"])
    return run
