"""The handle that writes to a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from trialrun._errors import UsageError
from trialrun._log import logger
from trialrun._run.flags import Flags
from trialrun._run.hp import HyperParameters
from trialrun._run.open_runs import bring_to_front
from trialrun._store import layout
from trialrun._values.conversion import to_jsonable

if TYPE_CHECKING:
    from trialrun._run.state import RunState


class Run:
    """A run that is being recorded. It comes from `tr.start`, `Study.ask` or `tr.tune`."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._log = state.log
        self.dir = state.dir
        self.id: str = self.dir.name
        self.attempt: int = state.log.attempt
        self.hp = HyperParameters(lambda: state.resolver)

    @property
    def flags(self) -> Flags:
        """The flags declared so far, and those that were given to this run by name."""
        if not self._state.joinable:  # a script's flags wait for its own declarations
            self._state.declare_given(ending=False)
        resolver = self._state.resolver
        placed = resolver.paths.placed
        return Flags({name: placed(name, value) for name, value in resolver.received.items()})

    def log(
        self,
        values: Mapping[str, Any],
        step: float | None = None,
        *,
        epoch: float | None = None,
        fold: int | str | None = None,
    ) -> None:
        """Record metrics and media. With no `step`, each name's step is its last plus one.

        The values have reached the operating system when this returns. In a trial, it raises
        `Pruned` when the trial is pruned.

        `values` maps names to numbers or media. `step` and `epoch` place them on the curve, and
        `fold` names the fold of a cross-validation that they belong to.
        """
        if self._state.followed:
            self._state.before_report(values)
        event = self._log.metrics(values, step, epoch, fold)
        if self._state.followed:
            self._state.report(event)

    def run_dir(self) -> Path:
        """The folder for this run's own files. A later attempt at the run gets the same one."""
        folder = self._state.own_dir() / layout.FILES
        with logger.guard("files", self._log):
            folder.mkdir(exist_ok=True)
        return folder

    def save(self, path: layout.StrPath, name: str | None = None) -> Path:
        """Copy the file or folder `path` into the record, under `name` or its own name.

        Returns the path of the copy.
        """
        import shutil

        source = Path(path)
        target = self.run_dir() / _inside(name or source.resolve().name)
        with logger.guard(f"the file {path}", self._log):
            target.parent.mkdir(parents=True, exist_ok=True)
            if not source.exists():
                raise LookupError("there is no such file")
            if source.resolve() == target.resolve():
                pass
            elif source.is_dir():
                runs = self.dir.parent.resolve()
                shutil.copytree(
                    source,
                    target,
                    ignore=lambda at, names: names if Path(at).resolve() == runs else [],
                    dirs_exist_ok=True,
                )
            else:
                shutil.copy2(source, target)
        return target

    def figure(self, figure: Any = None, name: str | None = None) -> None:
        """Record a Matplotlib `figure`, or else the current one, as the PNG `name` in `plots/`."""
        from trialrun._run.plots import save_figure

        if isinstance(figure, str):  # the name may come first
            figure, name = name, figure
        if name:
            name = str(_inside(name))
        with logger.guard("a figure", self._log):
            save_figure(self._state.own_dir(), figure, name)

    def tag(self, *tags: str) -> None:
        """Add `tags` to the run."""
        from trialrun._store.write.labels import as_tags, change_tags

        checked = as_tags(tags)
        with logger.guard("tags", self._log):
            change_tags(self._state.own_dir(), add=checked)

    def note(self, text: str) -> None:
        """Replace the run's note with `text`."""
        from trialrun._store.write.labels import set_labels

        with logger.guard("the note", self._log):
            set_labels(self._state.own_dir(), self._log.secrets, note=str(text))

    def set_properties(self, properties: Mapping[str, Any]) -> None:
        """Record `properties`: facts that are neither inputs nor measurements.

        A data set's version is an example.
        """
        with logger.guard("properties", self._log):
            self._log.set(properties=to_jsonable(dict(properties)))

    def finish(self, score: float | Sequence[float] | Mapping[str, float] | None = None) -> None:
        """End the run, if it is not in a `with` block. In a trial, `score` is its result.

        With several objectives it has a number for each: by name, or in their order.
        """
        self._state.end(None, score)

    def __enter__(self) -> Self:
        bring_to_front(self._state)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        return self._state.end(error, None)

    def __repr__(self) -> str:
        return f"<Run {self.id}>"


def state_of(run: Run) -> RunState:
    return run._state


def _inside(name: str) -> Path:
    path = Path(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise UsageError(f"a name must stay inside the run's folder, got {name!r}.")
    return path
