"""Running a recorded script again: as a new run, or as a further attempt at the same one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trialrun._api.arguments import RunConfig, given_flags
from trialrun._api.changed_inputs import ChangedInputs
from trialrun._api.launching import recorded, supervise
from trialrun._api.unmasking import Unmasker
from trialrun._capture.files.files import changed_outputs
from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._capture.snapshot.source import CONFIG, Source, read_source
from trialrun._errors import UsageError
from trialrun._exec.config import FOR_RERUN, ExecConfig
from trialrun._exec.process_worker import ProcessWorker
from trialrun._exec.supervision.job_process import JobProcess
from trialrun._exec.targets.find_target import find_script, of_kind
from trialrun._exec.targets.target import ScriptTarget
from trialrun._exec.workdir.isolation import Isolation
from trialrun._exec.workdir.plan.project import project_of
from trialrun._flags.flag import FlagValue, Given, canonical
from trialrun._flags.scan.script_flags import ScriptFlags
from trialrun._help import with_arguments
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._status import CUT_OFF, Status
from trialrun._store import layout
from trialrun._store.catalog.catalog import Catalog, RunRef
from trialrun._store.files.made import is_bookkeeping
from trialrun._store.masking.rules import NUMBER
from trialrun._store.masking.secrets import MASK
from trialrun._store.record import Record, initial_flags, stored
from trialrun._store.write.attempt import Attempt
from trialrun._values.conversion import format_value
from trialrun._values.formatting import some

_KEPT = ("script", "entry", "module", "project", "cwd", "options")


@with_arguments(flags="The flags to change, such as {'epochs': 20}.")
def rerun(
    run: RunRef,
    flags: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    tags: str | Iterable[str] = (),
    note: str | None = None,
    properties: Mapping[str, Any] | None = None,
    dir: layout.StrPath | None = None,
) -> Record:
    """A new run of the recorded source, with the recorded flags except for these.

    It runs in a private view of the project, so the files that it writes are in its record alone.
    Data is used as it is now. The property `changed_inputs` names whatever has changed.
    """
    config = RunConfig(flags, name=name, tags=tags, note=note, properties=properties, dir=dir)
    return recorded(*rerun_record(run, config))


@with_arguments(
    flags="The values of secrets, which the record does not hold.",
    accept_changes="Go on although a file that the run wrote in your folder has changed.",
)
def resume(
    run: RunRef,
    flags: Mapping[str, Any] | None = None,
    *,
    accept_changes: bool = False,
    dir: layout.StrPath | None = None,
) -> Record:
    """Resume an interrupted, lost or failed run. It keeps its id and its `run_dir()`."""
    return recorded(*resume_record(run, RunConfig(flags, dir=dir), accept_changes))


def rerun_record(run: RunRef, config: RunConfig) -> tuple[Attempt, Outcome]:
    record = Catalog(layout.runs_root(config.dir)).get(run)
    summary = stored(record)
    script = _script_of(record)
    unmasker = Unmasker(record, given_flags(config.flags))
    secrets = unmasker.secrets
    arguments = unmasker.fill_arguments(script.arguments)
    source = unmasker.fill_source(script)
    overrides = unmasker.other_flags()
    changed = overrides.keys() - unmasker.used
    if script.kind == "script":
        arguments = _without(arguments, changed, initial_flags(record))
    script = script._replace(arguments=arguments)
    given = _recalled(record, script, overrides, unmasker)
    if _chooses_defaults({name: overrides[name] for name in changed}, record, source):
        given = {name: each for name, each in given.items() if each.role != "recalled"}
    flags = _flags_of_recorded_source(record, script, given)
    flags.check(overrides)
    snapshot = Snapshot(script.root, secrets, source)
    snapshot.fields()["git"] = record.git
    id = layout.new_id()
    worker = _worker(script._replace(flags=flags), snapshot, record, given, rerun=id)
    assert worker.isolation is not None
    header = {part: summary.get(part) for part in _KEPT} | config.header(secrets)
    header |= {part: summary[part] for part in ("kind", "config_files") if part in summary}
    secrets.learn_arguments(script.arguments)
    header["arguments"] = list(script.arguments)
    header["rerun_of"] = record.id
    chosen = [name for name, each in given.items() if each.role != "recalled"]
    header["options"] = (header["options"] or {}) | {"given": chosen}
    inputs = ChangedInputs(record, snapshot, overrides, worker.isolation)
    with JobProcess(trial=False, kept=True) as process:
        attempt = Attempt.create(record.dir.parent, header, secrets, id)

        def note_changes() -> None:
            attempt.log.set(properties={"changed_inputs": list(inputs.changed)})

        inputs.on_change = note_changes
        if inputs.changed:
            note_changes()
        attempt, outcome = supervise(worker, process, attempt, snapshot, given, inputs)
    inputs.explain(outcome)
    return attempt, outcome


def _flags_of_recorded_source(record: Record, script: ScriptTarget, given: Given) -> ScriptFlags:
    folder = record.dir / layout.SOURCE
    files = []
    for file in script.config_files:
        if file not in record.source:  # so it is read from the user's folder
            file = str(script.cwd / file)
        files.append(file)
    frozen = script._replace(root=folder, cwd=folder)
    if script.entry:
        frozen = frozen._replace(path=folder / script.entry)
    flags = frozen._replace(config_files=tuple(files)).read_flags()
    if not flags.parser:
        frozen.add_named_files(flags, [each.value for each in given.values()])
    flags.settle_command({name: [each] for name, each in given.items()})
    return flags


def _check_resumable(record: Record, again: str) -> None:
    """`again` says how to train it afresh."""
    if record.status not in (*CUT_OFF, Status.FAILED):
        raise UsageError(
            f"only an interrupted, lost or failed run can be resumed, and {record.id} is "
            f"{record.status}. {again}"
        )
    if record.study is not None and stored(record).get("stopped"):
        raise UsageError(
            f"run {record.id} is a trial that you stopped, so its study does not resume it. {again}"
        )
    if record.study is not None and record.status == Status.FAILED:
        raise UsageError(
            f"run {record.id} is a trial that failed. Its study tries it again only with more "
            f"--retries: give its command again, with that and --study {record.study}. {again}"
        )
    if record.study is not None:
        raise UsageError(
            f"run {record.id} is a trial. Give its study's command again, with "
            f"--study {record.study}, to resume it. {again}"
        )


def resume_record(run: RunRef, config: RunConfig, accept_changes: bool) -> tuple[Attempt, Outcome]:
    record = Catalog(layout.runs_root(config.dir)).get(run)
    script = _script_of(record)
    again = f"To train it afresh: trialrun rerun {record.id}"
    _check_resumable(record, again)
    unmasker = Unmasker(record, given_flags(config.flags))
    secrets = unmasker.secrets
    script = script._replace(arguments=unmasker.fill_arguments(script.arguments))
    is_rerun = "rerun_of" in stored(record)
    source = None
    if is_rerun:  # it goes on with the recorded source, and any other run with the project's
        source = unmasker.fill_source(script)
    overrides = unmasker.other_flags()
    for name in overrides:
        if MASK not in format_value(record.flags.get(name, record.flags.get(canonical(name)))):
            raise UsageError(f"a resumed run keeps its flags, so {name!r} cannot change. {again}")
    given = _recalled(record, script, overrides, unmasker)
    if source is None:
        if not script.path.is_file() and script.kind != "command":
            raise UsageError(f"a run resumes in its project, and {script.path} is gone. {again}")
        if not accept_changes:
            _check_outputs(record, script.cwd)
        source = read_source(script.root, script.entry, secrets, record.dir.parent)
        edited = [
            p for p, file in record.source.items() if source.files.get(p) != file.read_bytes()
        ]
        if edited:
            logger.warning(f"{', '.join(edited[:5])} changed since run {record.id} began.")
    snapshot = Snapshot(script.root, secrets, source)
    if is_rerun:
        worker = _worker(script._replace(flags=None), snapshot, record, given, rerun=record.id)
    else:
        script = script._replace(flags=script.read_flags())
        worker = _worker(script, snapshot, record, given, rerun=None)
    with JobProcess(trial=False, kept=is_rerun or script.kind == "command") as process:
        attempt = Attempt.claim(record.dir, record.attempt + 1, secrets)
        if attempt is None:
            raise UsageError(f"another command has just resumed run {record.id}.")
        return supervise(worker, process, attempt, snapshot, given)


def _check_outputs(record: Record, folder: Path) -> None:
    changed = changed_outputs(record.dir, record.attempt, folder)
    changed = [path for path in changed if not is_bookkeeping(path) and (folder / path).exists()]
    if changed:
        raise UsageError(
            f"{some(changed)} changed since run {record.id} stopped, so it could go on from "
            f"another run's state. Put back its own files from {record.dir / layout.FILES}, or "
            f"give --accept-changes. To train it afresh: trialrun rerun {record.id}"
        )


def _worker(
    script: ScriptTarget, snapshot: Snapshot, record: Record, given: Given, rerun: str | None
) -> ProcessWorker:
    """`rerun` is the id of a run in a private folder."""
    options = stored(record).get("options", {})
    config = ExecConfig(**{name: options[name] for name in FOR_RERUN if name in options})
    isolation = None
    if rerun is not None:
        words = " ".join(str(each.value) for each in given.values())
        config.files = config.files._replace(limit=None, aside=str(script.cwd / f"rerun-{rerun}"))
        isolation = Isolation(project_of(script, snapshot, record.dir.parent, words, config.share))
    return ProcessWorker(script.with_ranks(config.ranks), config, isolation)


def _chooses_defaults(changed: Given, record: Record, source: Source) -> bool:
    """Whether a new value names a file or a preset, from which other flags take their defaults."""
    was = {canonical(name): value for name, value in record.flags.items()}
    texts = [each.value for name, each in changed.items() if each.value != was.get(name)]
    texts = [text for text in texts if isinstance(text, str) and not NUMBER.fullmatch(text)]
    if any(text.lower().endswith((*CONFIG, ".py")) for text in texts):
        return True
    return bool(texts) and any(b"set_defaults(**" in data for data in source.files.values())


def _script_of(record: Record) -> ScriptTarget:
    """The run's script in its original project, or in the working folder if that is gone."""
    summary = stored(record)
    entry, module = summary.get("entry"), summary.get("module")
    kind = summary.get("kind", "script")
    if record.status == Status.DAMAGED:
        raise UsageError(f"run {record.id} is damaged: {record.error}")
    if summary.get("function") or not (module or entry in record.source or kind == "command"):
        raise UsageError(
            f"only a script's run can be run again, and {record.id} came from a function or "
            f"from `tr.start`. Its source is in {record.dir / layout.SOURCE}."
        )
    arguments = tuple(summary.get("arguments") or ())
    root, cwd = Path(summary["project"]), Path(summary["cwd"])
    if not (root.is_dir() and cwd.is_dir()):
        root = cwd = Path.cwd()
    if entry:
        path = root / entry
    elif kind == "command":
        path = find_script(None, command=arguments).path
    else:
        path = find_script(None, module).path
    files = tuple(summary.get("config_files", ()))
    return of_kind(kind)(path, module, arguments, cwd, root, config_files=files)


def _without(
    arguments: Iterable[str], overrides: Iterable[str], flags: Mapping[str, Any]
) -> tuple[str, ...]:
    """The recorded raw arguments, less the options that are now given as flags."""
    names = set(map(canonical, overrides))
    kept = []
    values = 0  # how many of the next words belong to an option that is left out
    for argument in arguments:
        option, equals, _ = argument.partition("=")
        if option.startswith("--") and canonical(option[2:]) in names:
            was = flags.get(canonical(option[2:]))
            if equals or isinstance(was, bool):
                values = 0
            elif isinstance(was, list):
                values = len(was)
            else:
                values = 1
        elif equals and not values and canonical(option.lstrip("+")) in names:  # as Hydra takes it
            continue
        elif values and not argument.startswith("--"):
            values -= 1
        else:
            kept.append(argument)
            values = 0
    return tuple(kept)


def _recalled(record: Record, script: ScriptTarget, overrides: Given, unmasker: Unmasker) -> Given:
    """The flags' values: the overrides, then the run's own inputs, then all that it recorded."""
    source = f"run {record.id}"
    inputs = stored(record).get("inputs", {})
    chosen = stored(record).get("options", {}).get("given")  # a rerun's other inputs were recalled
    inputs = {n: each for n, each in inputs.items() if chosen is None or canonical(n) in chosen}
    layers = (
        {
            name: FlagValue(value, source, role="recalled")
            for name, value in initial_flags(record).items()
        },
        {name: FlagValue(value, source, role="default") for name, value in inputs.items()},
        overrides,
    )
    given = {canonical(name): each for layer in layers for name, each in layer.items()}
    in_arguments = any(MASK in each for each in stored(record).get("arguments") or ())
    for name, each in list(given.items()):
        if each.source == source and MASK in format_value(each.value):
            if each.role != "recalled":
                given[name] = unmasker.fill_flag(name, each.value, script)
            elif in_arguments:  # a raw argument may have set it
                del given[name]
    unmasker.secrets.learn_fields({name: each.value for name, each in given.items()})
    return given
