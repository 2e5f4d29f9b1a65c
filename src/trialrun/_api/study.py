"""A study, to read its results or to ask it for trials."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._api.arguments import RunConfig, secrets_among
from trialrun._api.callbacks import Callback, read_callbacks, subscribe
from trialrun._api.recording import caller_snapshot
from trialrun._errors import Exhausted, FlagError, UsageError, suggest
from trialrun._exec.config import listed
from trialrun._exec.in_process.filled_caches import FilledCaches
from trialrun._exec.in_process.runs import open_run
from trialrun._help import with_arguments
from trialrun._lifecycle import Ending, State
from trialrun._run.outcome import Outcome
from trialrun._run.run import Run
from trialrun._search.objective import Objective
from trialrun._store.catalog.catalog import Catalog
from trialrun._store.catalog.ranking import front_of, ranking
from trialrun._store.catalog.tables import Records
from trialrun._store.layout import StrPath, runs_root
from trialrun._store.record import Record
from trialrun._store.studies import StudyFolder, study_names
from trialrun._study.config import StudyConfig
from trialrun._study.coordinator import Coordinator
from trialrun._study.inputs import program
from trialrun._study.scores.results import load_search
from trialrun._study.space.fingerprints import is_masked

if TYPE_CHECKING:
    import pandas
    from plotly.graph_objects import Figure

    from trialrun.pruners import Pruner
    from trialrun.samplers import Sampler

Constraint = str | Callable[[Any], bool]


class Study:
    """A named search, to read its results or to `ask` it for trials."""

    _share: Sequence[str] = ()
    _callbacks: Sequence[Callback] = ()

    @with_arguments(
        name="The study's name.", flags="Values that are not searched, such as {'epochs': 20}."
    )
    def __init__(
        self,
        name: str | None = None,
        *,
        minimize: str | Sequence[str] | None = None,
        maximize: str | Sequence[str] | None = None,
        objective: str | Sequence[str] | None = None,
        require: str | Sequence[str] | None = None,
        score: str | None = None,
        space: Mapping[str, Any] | None = None,
        flags: Mapping[str, Any] | None = None,
        trials: int | None = None,
        cost: str | None = None,
        seed: int | None = None,
        sampler: Sampler | str | None = None,
        pruner: Pruner | str | None = None,
        constraint: Constraint | Iterable[Constraint] | None = None,
        first: Any = None,
        repeats: int = 1,
        warm_start: Any = None,
        accept_changes: bool = False,
        callbacks: Callback | Iterable[Callback] | None = None,
        share: StrPath | Iterable[StrPath] = (),
        tags: str | Iterable[str] = (),
        dir: StrPath | None = None,
    ) -> None:
        """With an objective, the study is created or resumed. Without one, it is opened."""
        self._run = RunConfig(flags, tags=tags, dir=dir)
        self._score = score
        self._config = partial(
            StudyConfig, study=name, space=space, trials=trials, seed=seed, constraint=constraint,
            sampler=sampler, pruner=pruner, first=first, warm_start=warm_start, cost=cost,
            accept_changes=accept_changes, asking=True,
        )  # fmt: skip
        self._coordinator: Coordinator | None = None
        self._share = listed(share)
        self._callbacks = read_callbacks(callbacks)
        root = runs_root(dir)
        if name is None or (minimize, maximize, objective) != (None, None, None):
            goal = {"minimize": minimize, "maximize": maximize, "objective": objective}
            goal |= {"require": require}
            self._coordinator = self._open(root, self._run, **goal, score=score, repeats=repeats)
            name = self._coordinator.folder.name
        elif require is not None:
            raise UsageError("a requirement goes with an objective: give minimize= or maximize=.")
        self._folder = StudyFolder(root, name)
        self._settings = self._folder.settings()

    @property
    def name(self) -> str:
        return self._folder.name

    @property
    def objective(self) -> str | None:
        """The first objective's name. A grid may have none."""
        return self._objective.metric

    @property
    def direction(self) -> str:
        """`minimize` or `maximize`."""
        return self._objective.direction

    @property
    def trials(self) -> Records:
        """The trials as they are now, ordered by number. Archived trials are left out."""
        records = Catalog(self._folder.root).select(study=self.name)
        return Records(sorted(records, key=lambda record: record.trial or 0))

    @property
    def best(self) -> Record | None:
        """Of the `front`, the best on the first objective; `None` if it is empty."""
        leading = self.top(1)
        return leading[0] if leading else None

    @property
    def front(self) -> Records:
        """The completed trials that meet the requirement, and that no other of those beats."""
        return Records(result.record for result in front_of(self.trials, self._objective))

    @property
    def stop_reason(self) -> str | None:
        """Why this object's search ended, if it has."""
        if self._coordinator and self._coordinator.stop_reason:
            return self._coordinator.stop_reason.text
        return None

    @property
    def _objective(self) -> Objective:
        return Objective.from_settings(self._settings)

    def top(self, count: int) -> Records:
        """The best `count` trials, the front first. With repeats: each setting's first run."""
        return Records(record for _, record in ranking(self.trials, self._objective)[:count])

    def importance(self, objective: str | None = None) -> dict[str, float]:
        """Each flag's share of the effect on `objective`, or on the first; `{}` if unknown."""
        from trialrun._gp.importance import importances

        names = self._objective.names
        if objective is not None and objective not in names:
            known = suggest(str(objective), names, "objectives")
            raise UsageError(f"study {self.name!r} has no objective {objective!r}. {known}")
        found = importances(load_search(self._folder, self.trials))
        return found[names.index(objective or names[0])].score

    def summary(self) -> str:
        """The best flags, what pruning saved, which flags mattered, and where to look further."""
        from trialrun._study.reporting.summary_text import describe

        trials = self.trials
        own = self._coordinator
        if own is None:
            return describe(self._folder, trials, load_search(self._folder, trials), None)
        return describe(self._folder, trials, own.store.without_stopped(), own.stop_reason)

    def to_pandas(self) -> pandas.DataFrame:
        return self.trials.to_pandas()

    def plot(self, kind: str = "progress", *, log: bool = False) -> Figure:
        """A Plotly figure. With `log`, the values are drawn on a log scale.

        `kind` is `progress`, `curves`, `front`, `parallel`, `flags`, `importance` or `timeline`.
        """
        from trialrun._web.notebook import plot_study

        return plot_study(self._folder.root, self.name, kind, log)

    def _repr_html_(self) -> str:
        from trialrun._web.notebook import study_html

        return study_html(self._folder.root, self.name)

    def ask(self) -> Run:
        """The next trial, for a `with` block. Raises `Exhausted` when there is none.

        A block that is pruned ends quietly, and so does one whose flags turn out to be forbidden
        or a repeat, which leaves no record.
        """
        if self._coordinator is None:
            self._coordinator = self._reopen()
        coordinator = self._coordinator
        with coordinator.lock:
            if not coordinator.inputs.is_following:
                coordinator.inputs.review(_work_of_asking(coordinator))
        coordinator.stopper.note(State.COMPLETED, False)  # the caller sees each failure itself
        trial = coordinator.ask()
        error = coordinator.fatal_error
        if error:
            coordinator.fatal_error = None
            raise error
        if trial is None:
            raise Exhausted(f"study {self.name!r} has no further trial: {self.stop_reason}.")

        def settle(outcome: Outcome) -> bool:
            coordinator.tell(trial, outcome)
            error = coordinator.fatal_error
            coordinator.fatal_error = None
            if error is not None and outcome.exception is None:
                raise error
            return outcome.ending in (Ending.PRUNED, Ending.REJECTED)

        state = open_run(coordinator.job(trial), settle)
        try:
            self._caches.renew(state)
        except FlagError as refusal:
            state.end(refusal, None)
            raise
        return state.run

    @cached_property
    def _caches(self) -> FilledCaches:
        return FilledCaches()

    def _open(self, root: Path, run: RunConfig, **objective: Any) -> Coordinator:
        coordinator = for_function("ask", run, self._config(run.given([Path.cwd()]), **objective))
        coordinator.open(root)
        coordinator.leftovers.earlier.share(self._share)
        subscribe(coordinator, self._callbacks)
        return coordinator

    def _reopen(self) -> Coordinator:
        was = self._objective
        config = self._run
        if was.metric is None:
            raise UsageError(f"study {self.name!r} has no objective, so it cannot be asked.")
        if config.flags is None:
            config = config._replace(flags=self._settings.get("fixed") or {})
            masked = [name for name, value in config.flags.items() if is_masked(value)]
            if masked:
                name = masked[0]
                raise UsageError(
                    f"study {self.name!r} does not hold the secret {name!r}. Open it with its "
                    f"fixed flags: tr.Study({self.name!r}, flags={{{name!r}: ...}})."
                )
        goal = was.as_arguments() | {"score": self._score or was.score}
        return self._open(self._folder.root, config, **goal)

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = state.get("_options")
        if options:  # the first release pickled its arguments
            del options["self"]
            Study.__init__(self, **options | {"dir": state["_folder"].root})
        vars(self).update(state)

    def __repr__(self) -> str:
        if self.objective:
            return f"<Study {self.name!r} {self._objective.goal}>"
        return f"<Study {self.name!r}>"


@with_arguments()
def studies(*, dir: StrPath | None = None) -> list[Study]:
    """Every study in the runs folder, by name."""
    return [Study(name, dir=dir) for name in study_names(runs_root(dir))]


def for_function(label: str, run: RunConfig, config: StudyConfig) -> Coordinator:
    """A coordinator for trials that are calls of a function, or `Study.ask` blocks."""
    secrets = secrets_among(config.given)
    snapshot, origin = caller_snapshot(secrets, runs_root(run.dir))
    header = {"script": origin.get("script"), "function": label}
    return Coordinator(config, snapshot, header | run.header(secrets))


def _work_of_asking(coordinator: Coordinator) -> program.Work:
    blocks = program.of_ask_blocks(coordinator.snapshot.secrets)
    return program.in_process(blocks, coordinator.snapshot)


def wrap(coordinator: Coordinator) -> Study:
    study = Study(coordinator.folder.name, dir=coordinator.folder.root)
    study._coordinator = coordinator
    return study
