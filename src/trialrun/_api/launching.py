"""Recording one run of a script."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from trialrun._api.arguments import RunConfig, recording_root, secrets_among
from trialrun._api.masks import refuse_masks
from trialrun._api.read_digests import digests_of_reads
from trialrun._api.secret_options import snapshot_of
from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._errors import FlagError
from trialrun._exec.config import ExecConfig
from trialrun._exec.job import Job
from trialrun._exec.process_worker import ProcessWorker
from trialrun._exec.signals import on_stop
from trialrun._exec.supervision.job_process import JobProcess
from trialrun._exec.targets.find_target import find_script
from trialrun._exec.targets.target import ScriptTarget
from trialrun._flags.flag import FlagValue, Given
from trialrun._help import with_arguments
from trialrun._lifecycle import Ending, leaves_no_record
from trialrun._log import logger
from trialrun._run.outcome import Cause, Outcome, end_attempt
from trialrun._run.protocol import TrialClient
from trialrun._store.layout import StrPath, runs_root
from trialrun._store.masking.secrets import MASK
from trialrun._store.write.attempt import Attempt
from trialrun._values.conversion import format_value

if TYPE_CHECKING:
    from trialrun._store.record import Record


@with_arguments(
    script="A script's or a notebook's path. By default train.py, or the only script here."
)
def run(
    script: StrPath | None = None,
    flags: Mapping[str, Any] | None = None,
    *,
    module: str | None = None,
    args: Iterable[str] = (),
    command: str | Iterable[str] | None = None,
    config_file: StrPath | Iterable[StrPath] = (),
    flags_file: StrPath | None = None,
    profile: str | None = None,
    name: str | None = None,
    tags: str | Iterable[str] = (),
    note: str | None = None,
    properties: Mapping[str, Any] | None = None,
    metrics: Mapping[str, str] | None = None,
    tensorboard: StrPath | Iterable[StrPath] = (),
    files: bool = True,
    exclude: str | Iterable[str] = (),
    max_files_size: int | str | None = None,
    ranks: int | None = None,
    dir: StrPath | None = None,
) -> Record:
    """Run a script, a notebook or a command in a process of its own, and return its record.

    A script that fails gives a record whose status is `failed`. Bad flags raise `UsageError`.
    """
    config = RunConfig(flags, flags_file, profile, name, tags, note, properties, dir)
    execution = ExecConfig(
        ranks=ranks, metrics=metrics, tensorboard=tensorboard,
        files=files, exclude=exclude, max_files_size=max_files_size,
    )  # fmt: skip
    with JobProcess(trial=False, kept=command is not None) as process:
        target = find_script(script, module, args, command, config_file)
        return recorded(*launch(target, config, execution, process))


def launch(
    script: ScriptTarget,
    config: RunConfig,
    execution: ExecConfig,
    process: JobProcess,
    started: Callable[[Attempt], None] = lambda attempt: None,
) -> tuple[Attempt, Outcome]:
    """Run `script` in the already started `process`. `started` is called with the new attempt."""
    script, given = with_flags(script.with_ranks(execution.ranks), config)
    flags = script.flags
    if flags is not None:
        if flags.later and not all(flags.accepts(name) or name in flags.options for name in given):
            from trialrun._exec.discover_flags import discover_flags

            # Otherwise a wrong name would be refused only after the script has run.
            discover_flags(script, runs_root(config.dir), given=given)
        flags.settle_command({name: [each] for name, each in given.items()})
        flags.check(given)
    snapshot, header = describe_script(script, config, execution, given)
    attempt = Attempt.create(recording_root(config.dir), header, snapshot.secrets)
    started(attempt)
    return supervise(ProcessWorker(script, execution), process, attempt, snapshot, given)


def with_flags(
    script: ScriptTarget, config: RunConfig, always_read: bool = False
) -> tuple[ScriptTarget, dict[str, FlagValue]]:
    """Return the script, with its flags read if they are needed, and the given flag values."""
    given = config.given([script.cwd, script.path.parent])
    if not (given or always_read or script.kind != "script"):
        return script._replace(flags=None), given
    flags = script.read_flags()
    if not flags.parser:
        script.add_named_files(flags, [each.value for each in given.values()])
    takes_flags = flags.flags or flags.parser or flags.declares or flags.later
    if not takes_flags and not config.flags_file:  # the folder's flags file is another script's
        given = {name: each for name, each in given.items() if each.role != "default"}
    return script._replace(flags=flags), given


def describe_script(
    script: ScriptTarget, config: RunConfig, execution: ExecConfig, given: Given
) -> tuple[Snapshot, dict[str, Any]]:
    """Return the script's snapshot, and a run header with the options that a rerun needs."""
    secrets = secrets_among(given)
    kept = execution.for_rerun()
    snapshot = snapshot_of(script, given, secrets, runs_root(config.dir), may_probe=True)
    refuse_masks(script, given, secrets)
    if secrets.aliases:
        kept["secret_options"] = secrets.aliases
    labels = config.header(secrets)
    from_file = {name: each.value for name, each in given.items() if each.role == "default"}
    names = [  # those that will have a mask in the record, so a rerun must read them again
        name
        for name, value in from_file.items()
        if secrets.would_hide(value, name) or MASK in format_value(value)
    ]
    if names:
        file = config.flags_file and str(config.flags_file)
        kept["flags_file"] = {"file": file, "profile": config.profile, "names": names}
    return snapshot, script.header() | {"options": kept} | labels


def supervise(
    worker: ProcessWorker,
    process: JobProcess,
    attempt: Attempt,
    snapshot: Snapshot,
    given: Given,
    client: TrialClient | None = None,
) -> tuple[Attempt, Outcome]:
    """Run a script outside a study until it exits, and end its attempt."""
    job = Job(attempt, snapshot, lambda: given, client or TrialClient())
    if given:  # flag values are written into copies of the user's files, and may be secrets
        process.clean_up_after_a_kill()
    began = time.monotonic()
    with on_stop(worker.interrupt):
        try:
            outcome = worker.supervise(process, job)
        except BaseException as error:
            reason = f"its recording failed: {error}"
            end_attempt(attempt, Outcome(Ending.INTERRUPTED, reason=reason))
            raise
        is_refused = outcome.ending is Ending.REFUSED
        if is_refused and leaves_no_record(outcome.ending, attempt.number, _has_results(attempt)):
            attempt.discard()
        else:
            with logger.guard("the files that it read", attempt.log):
                digests = digests_of_reads(attempt.dir, snapshot, time.monotonic() - began)
                if digests:
                    attempt.log.set(digests=digests)
            end_attempt(attempt, outcome, score=outcome.returned)
    if is_refused:
        raise FlagError(outcome.error)
    return attempt, outcome


def _has_results(attempt: Attempt) -> bool:
    from trialrun._store.read.reader import LogReader

    return any(LogReader(attempt.dir).blocks())


def recorded(attempt: Attempt, outcome: Outcome) -> Record:
    from trialrun._store.record import read_record

    if outcome.cause is Cause.CTRL_C:  # a loop of runs must stop too
        raise KeyboardInterrupt
    return read_record(attempt.dir)
