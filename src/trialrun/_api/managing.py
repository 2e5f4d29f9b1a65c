"""Labelling, copying and removing runs. Each function takes runs, a query, or both."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from trialrun._errors import TrialrunError, UsageError
from trialrun._help import with_arguments
from trialrun._log import logger
from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.catalog.catalog import Catalog, RunRef
from trialrun._store.catalog.tables import Records
from trialrun._store.record import Record, read_record, stored
from trialrun._store.write import blobs
from trialrun._store.write.attempt import delete_folder
from trialrun._store.write.labels import change_tags, set_labels
from trialrun._values.formatting import some

Runs = RunRef | Iterable[RunRef] | None
Dir = layout.StrPath | None


@with_arguments(tags="The tags to add.", remove="A tag to remove, or several.")
def tag(
    runs: Runs = None,
    *tags: str,
    remove: str | Iterable[str] = (),
    where: str | None = None,
    dir: Dir = None,
) -> Records:
    """Change the tags of runs."""
    records = chosen(runs, where, dir)
    for record in records:
        change_tags(record.dir, tags, remove)
    return _afresh(records)


@with_arguments(text="The new note. Empty text removes it.")
def note(
    runs: Runs = None, text: str = "", *, where: str | None = None, dir: Dir = None
) -> Records:
    """Replace the note on runs."""
    records = chosen(runs, where, dir)
    for record in records:
        set_labels(record.dir, note=str(text) or None)
    return _afresh(records)


def rename(runs: Runs, name: str) -> None:
    """Empty text removes the name."""
    for record in chosen(runs, None, None):
        set_labels(record.dir, name=name or None)


@with_arguments()
def archive(runs: Runs = None, *, where: str | None = None, dir: Dir = None) -> Records:
    """Hide runs from listings, and from their studies' results. `restore` undoes it."""
    records = _not_running(chosen(runs, where, dir), "archived")
    for record in records:
        set_labels(record.dir, archived=True)
    return _afresh(records)


@with_arguments()
def restore(runs: Runs = None, *, where: str | None = None, dir: Dir = None) -> Records:
    """Bring archived runs back. `where` selects among the archived."""
    records = chosen(runs, where, dir, archived=True)
    for record in records:
        set_labels(record.dir, archived=False)
    return _afresh(records)


@with_arguments()
def purge(runs: Runs = None, *, where: str | None = None, dir: Dir = None) -> Records:
    """Delete archived runs for good: those named or matched, or else all of them."""
    records = to_purge(runs, where, dir)
    for record in records:
        try:
            _delete_run(record.dir)
        except OSError as error:
            raise layout.unwritable(record.dir, error) from None
    for root in filter(_is_runs_folder, {record.dir.parent for record in records}):
        blobs.sweep(root)
        Catalog(root).select(limit=0)  # drops the purged runs from the index
    return Records(records)


def _delete_run(folder: Path) -> None:
    """Delete a run's folder, but keep any files that the user added to it."""
    names = os.listdir(folder)
    others = sorted(name for name in names if not layout.belongs_in_run(name))
    if others:
        doomed = folder / f".{layout.new_id()}.gone"
        doomed.mkdir()
        for name in filter(layout.belongs_in_run, names):
            (folder / name).rename(doomed / name)
        delete_folder(doomed)
        logger.info(f"kept {folder}, which has files that trialrun did not write: {some(others)}.")
    else:
        delete_folder(folder)
    if not _is_runs_folder(folder.parent):
        return
    for part in (layout.VIEWS, layout.CACHE):
        delete_folder(folder.parent / part / folder.name)
        for journal in (folder.parent / part).glob(f"{folder.name}-*{layout.JOURNAL}"):
            journal.unlink(missing_ok=True)


def _is_runs_folder(root: Path) -> bool:
    return (root / layout.MARKER).exists()


@with_arguments(to="A new folder for one run. Several each get a new folder inside it.")
def copy(
    runs: Runs,
    to: layout.StrPath,
    *,
    files_only: bool = False,
    where: str | None = None,
    dir: Dir = None,
) -> list[Path]:
    """Copy runs out of the runs folder, and return the paths of the copies."""
    records = chosen(runs, where, dir)
    alone = where is None and isinstance(runs, str | os.PathLike | Record)
    targets = [Path(to) / record.id for record in records]
    if alone:
        targets = [Path(to)]
    sources = [record.dir for record in records]
    if files_only:
        sources = [folder / layout.FILES for folder in sources]
    for record, source, target in zip(records, sources, targets, strict=True):
        if os.path.lexists(target):
            raise UsageError(
                f"a copy never replaces anything, and {target} exists. Name a new folder."
            )
        if target.resolve().is_relative_to(record.dir.resolve()):
            raise UsageError(f"{target} lies inside the run. Name a folder outside it.")
        if alone and not source.is_dir():
            raise UsageError(f"run {record.id} has no files. Copy it whole instead.")
    for record, source, target in zip(records, sources, targets, strict=True):
        keeps_links = "imported" not in stored(record)  # else they lead into the other tool's store
        try:
            with layout.draft_in(target.parent) as draft:
                if source.is_dir():
                    shutil.copytree(source, draft, symlinks=keeps_links).rename(target)
        except OSError as error:
            raise TrialrunError(f"cannot copy to {target}: {error.strerror or error}.") from None
    return [target for target in targets if target.exists()]


def chosen(runs: Runs, where: str | None, dir: Dir, archived: bool = False) -> list[Record]:
    if runs is None and where is None:
        raise UsageError("name a run, such as `latest`, or give a query with --where.")
    catalog = Catalog(layout.runs_root(dir))
    if isinstance(runs, str | os.PathLike | Record):
        runs = [runs]
    matched: Iterable[Record] = ()
    if where is not None:
        matched = catalog.select(where, archived=archived)
    named = [catalog.get(ref) for ref in runs or ()]
    records = list(dict.fromkeys([*named, *matched]))
    for record in records:
        if stored(record).get("newer"):
            raise TrialrunError(stored(record)["damage"])
    return records


def to_purge(runs: Runs, where: str | None, dir: Dir) -> list[Record]:
    if runs is None and where is None:
        where = "true"
    records = chosen(runs, where, dir, archived=True)
    for record in _not_running(records, "purged"):
        if not record.archived:
            raise UsageError(
                f"only archived runs are purged, and {record.id} is not. "
                f"First: trialrun archive {record.id}"
            )
    return records


def _not_running(records: list[Record], verb: str) -> list[Record]:
    for record in records:
        if record.status == Status.RUNNING:
            raise UsageError(f"run {record.id} is running, so it cannot be {verb}. Stop it first.")
    return records


def _afresh(records: list[Record]) -> Records:
    return Records(read_record(record.dir) for record in records)
