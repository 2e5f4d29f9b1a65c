"""Searching for the best flags of a script or a function."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._api.arguments import RunConfig
from trialrun._api.callbacks import Callback, read_callbacks, subscribe
from trialrun._api.launching import describe_script, with_flags
from trialrun._api.study import Constraint, Study, for_function, wrap
from trialrun._errors import UsageError
from trialrun._exec.config import ExecConfig
from trialrun._exec.pool import WorkerPool
from trialrun._exec.targets.find_target import find_script
from trialrun._exec.targets.target import FunctionTarget, ScriptTarget, Target
from trialrun._flags.flag import Given
from trialrun._help import with_arguments
from trialrun._run.run import Run
from trialrun._store.layout import StrPath, runs_root
from trialrun._study.config import StudyConfig
from trialrun._study.coordinator import Coordinator
from trialrun._study.inputs import program
from trialrun._study.inputs.absences import is_hidden_by
from trialrun._study.optimize import OptimizeLoop
from trialrun._study.reporting.diagnostics import StudyWarnings
from trialrun._study.reporting.file_warnings import FileWarnings
from trialrun._study.reporting.reporters import LineReporter, LiveReporter
from trialrun._study.reporting.state import recording_state
from trialrun._study.trials.retention import Retention

if TYPE_CHECKING:
    from trialrun.pruners import Pruner
    from trialrun.samplers import Sampler


@with_arguments(
    train="A script's or a notebook's path, or a function that takes a `Run`.",
    flags="Values that are not searched, such as {'epochs': 20}.",
    verbose="Whether to show the progress and the summary.",
)
def tune(
    train: Callable[[Run], Any] | StrPath | None = None,
    space: Mapping[str, Any] | None = None,
    *,
    # The objective, and when to stop.
    minimize: str | Sequence[str] | None = None,
    maximize: str | Sequence[str] | None = None,
    objective: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    score: str | None = None,
    trials: int | None = None,
    timeout: float | str | None = None,
    cost: str | None = None,
    target: float | None = None,
    patience: int | None = None,
    # How to search.
    study: str | None = None,
    seed: int | None = None,
    sampler: Sampler | str | None = None,
    pruner: Pruner | str | None = None,
    sample: float | None = None,
    candidates: Any = None,
    first: Any = None,
    constraint: Constraint | Iterable[Constraint] | None = None,
    repeats: int = 1,
    warm_start: Any = None,
    accept_changes: bool = False,
    callbacks: Callback | Iterable[Callback] | None = None,
    # Where trials run.
    workers: int | None = None,
    gpus: str | Iterable[int] | None = None,
    gpus_per_trial: float | None = None,
    cpus_per_trial: float | None = None,
    ranks: int | None = None,
    ray: str | None = None,
    cold: bool = False,
    in_place: bool = False,
    share: StrPath | Iterable[StrPath] = (),
    trial_timeout: float | str | None = None,
    retries: int = 0,
    keep_files: str = "all",
    # As in `run`.
    flags: Mapping[str, Any] | None = None,
    module: str | None = None,
    args: Iterable[str] = (),
    command: str | Iterable[str] | None = None,
    config_file: StrPath | Iterable[StrPath] = (),
    flags_file: StrPath | None = None,
    profile: str | None = None,
    tags: str | Iterable[str] = (),
    properties: Mapping[str, Any] | None = None,
    metrics: Mapping[str, str] | None = None,
    tensorboard: StrPath | Iterable[StrPath] = (),
    files: bool = True,
    exclude: str | Iterable[str] = (),
    max_files_size: int | str | None = None,
    verbose: bool = True,
    dir: StrPath | None = None,
) -> Study:
    """Search the flags of a script, or of a function that takes a `Run`, and return the study.

    The space is what the code declares with `hp`, and the ranges or lists of choices in `space`.
    `trials` is the study's total, so the same call with the same `study` finishes it.

    Example:
        study = tr.tune("train.py", {"lr": "1e-4..1e-1:log"}, minimize="val_loss", trials=20)
        print(study.best.flags)
    """
    if callable(train):
        _refuse(module=module, args=args, in_place=in_place)
        _refuse(command=command, config_file=config_file)
        ranks = ranks or None
    run = RunConfig(flags, flags_file, profile, tags=tags, properties=properties, dir=dir)
    work, given = find_target(train, run, module, args, command, config_file)
    config = StudyConfig(
        given, space=space, study=study, seed=seed, constraint=constraint,
        minimize=minimize, maximize=maximize, objective=objective, score=score, repeats=repeats,
        trials=trials, timeout=timeout, cost=cost, target=target, patience=patience,
        sampler=sampler, pruner=pruner, sample=sample, candidates=candidates, first=first,
        warm_start=warm_start, retries=retries, keep_files=keep_files, require=require,
        accept_changes=accept_changes,
    )  # fmt: skip
    execution = ExecConfig(
        workers=workers, gpus=gpus, gpus_per_trial=gpus_per_trial, cpus_per_trial=cpus_per_trial,
        ranks=ranks, ray=ray, cold=cold, in_place=in_place, share=share,
        trial_timeout=trial_timeout, metrics=metrics, tensorboard=tensorboard,
        files=files, exclude=exclude, max_files_size=max_files_size,
    )  # fmt: skip
    found = search(work, run, config, execution, verbose, callbacks=read_callbacks(callbacks))
    if verbose:
        print(f"\n{found.summary()}", file=sys.stderr)
    return found


def find_target(train: Any, run: RunConfig, *details: Any) -> tuple[Target, Given]:
    """Return the script or function to tune, and its given flags. `details` are `find_script`'s."""
    if callable(train):
        return FunctionTarget(train, Path.cwd()), run.given([Path.cwd()])
    return with_flags(find_script(train, *details), run, always_read=True)


def search(
    target: Target,
    run: RunConfig,
    config: StudyConfig,
    execution: ExecConfig,
    verbose: bool,
    confirm: Callable[[int], None] = lambda count: None,
    callbacks: Sequence[Callback] = (),
) -> Study:
    """Run a search. `confirm` is called with the number of runs left in a grid, and may raise."""
    root = runs_root(run.dir)
    with ExitStack() as cleanup:
        if isinstance(target, ScriptTarget):
            target = target.with_ranks(execution.ranks)
            _check(config, target)  # fail early, before the slow imports
        pool = WorkerPool(target, execution, cleanup)
        pool.start_fork_server(verbose)
        if isinstance(target, ScriptTarget):
            pool.discover_flags(target, root, config.given, config.specs)
            _check(config, target)
            snapshot, header = describe_script(target, run, execution, config.given)
            coordinator = Coordinator(config, snapshot, header, target.flags)
            _check(config, target, coordinator.constraint.names)
        else:
            label = getattr(target.function, "__name__", type(target.function).__name__)
            coordinator = for_function(label, run, config)
        workers = pool.workers(coordinator.snapshot, root, config.words())

        def hide_leftovers() -> None:
            coordinator.leftovers.begin(
                execution.share, pool.isolation, pool.is_private, len(workers)
            )

        coordinator.open(root, _work(target, coordinator, pool, execution), hide_leftovers)
        if pool.isolation is not None:
            pool.isolation.join_study(coordinator.folder.path.name, len(workers) > 1)
        cleanup.callback(coordinator.close)
        total = coordinator.queue.total()
        if total and config.exhaustive:
            confirm((total - coordinator.store.count) * config.objective.repeats)
        listeners = coordinator.events.listeners
        live = None
        if verbose and not pool.in_process and sys.stderr.isatty():
            live = cleanup.enter_context(closing(LiveReporter(coordinator, total)))
        if verbose:
            reporter = live or LineReporter(coordinator, total)
            listeners.append(reporter.on_event)
            coordinator.on_printed = reporter.show_printed
        files = FileWarnings(coordinator, total, pool.is_private)
        warnings = StudyWarnings(coordinator)
        listeners += [warnings.on_event, files.on_event, Retention(coordinator.store).on_event]
        subscribe(coordinator, callbacks)
        loop = OptimizeLoop(coordinator, workers, pool.isolation)
        tick = live.tick if live else lambda trials: None
        with recording_state(coordinator):
            loop.run(pool.in_process, tick)
        coordinator.inputs.finish()
        warnings.finish()
        if coordinator.fatal_error is not None:
            raise coordinator.fatal_error
        warnings.check_results()
    return wrap(coordinator)


def _work(
    target: Target, coordinator: Coordinator, pool: WorkerPool, execution: ExecConfig
) -> program.Work:
    snapshot = coordinator.snapshot
    if isinstance(target, ScriptTarget):
        runs = program.of_script(target)
    else:
        patterns = {name: each.pattern for name, each in execution.patterns.items()}
        runs = program.of_function(target.function, patterns, snapshot.secrets)
    if pool.in_process:
        return program.in_process(runs, snapshot)
    if pool.isolation:
        project = pool.isolation.project
        held = project.frozen_content()

        def is_private(path: str) -> bool:
            return project.is_inside(path) and not project.is_shared(path)

        def is_shared(path: str) -> bool:
            """Whether `path` is shared, or is a folder that holds a shared path."""
            holds_one = any(Path(each).is_relative_to(path) for each in project.asked)
            return holds_one or project.is_shared(path)

        isolation = pool.isolation
        return program.Work(runs, held, is_private, is_shared, partial(is_hidden_by, isolation))
    if pool.is_private:  # on Ray
        root = snapshot.root.resolve()
        return program.Work(runs, {f"{root}/{p}": data for p, data in snapshot.originals.items()})
    return program.Work(runs, {})


def _check(config: StudyConfig, script: ScriptTarget, constrained: Iterable[str] = ()) -> None:
    assert script.flags is not None
    values = {name: [each] for name, each in config.given.items()}
    values |= {name: list(spec.choices) for name, spec in config.specs.items()}
    if not script.flags.parser:
        script.add_named_files(script.flags, [x.value for each in values.values() for x in each])
    script.flags.settle_command(values)
    config.match_names(script.flags.flags)
    names = {name: spec.source for name, spec in config.specs.items()}
    names |= {name: each.source for row in config.rows[:100] for name, each in row.values.items()}
    script.flags.check(config.given, dict.fromkeys(constrained, "the constraint") | names)


def _refuse(**arguments: object) -> None:
    for name, value in arguments.items():
        if value:
            raise UsageError(f"{name} is for a script, and a function was given. Leave it out.")
