"""Pages of runs, comparisons and studies: served, or saved as one file."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trialrun._api import managing
from trialrun._api.stopping import stop
from trialrun._errors import UsageError, suggest
from trialrun._help import with_arguments
from trialrun._store import layout
from trialrun._store.catalog.catalog import Catalog, RunRef
from trialrun._store.record import Record
from trialrun._web.data.catalog_cache import LiveCatalog
from trialrun._web.data.study import StudyData
from trialrun._web.pages.compare import check_count, compare_page
from trialrun._web.pages.context import ExportContext, Page, compare_path, run_path, study_path
from trialrun._web.pages.document import saved_document
from trialrun._web.pages.run import run_page
from trialrun._web.pages.study import study_page

if TYPE_CHECKING:
    from trialrun._api.study import Study
    from trialrun._web.server.thread import Server

LOOPBACK = "127.0.0.1"

_EDITS: dict[str, Callable[[list[Path], str], object]] = {
    "tag": lambda runs, text: managing.tag(runs, text),
    "untag": lambda runs, text: managing.tag(runs, remove=text),
    "note": lambda runs, text: managing.note(runs, text),
    "rename": lambda runs, text: managing.rename(runs, text),
    "stop": lambda runs, text: stop(runs),
    "archive": lambda runs, text: managing.archive(runs),
    "restore": lambda runs, text: managing.restore(runs),
}


@with_arguments()
def ui(
    *,
    host: str = LOOPBACK,
    port: int | None = None,
    token: bool = False,
    dir: layout.StrPath | None = None,
) -> str:
    """Serve every run and study for as long as this process lives, and return the address."""
    return _kept_server(layout.runs_root(dir), (), host, port, token).url()


@with_arguments(run="A run, named as for `get`, or a `Study`.")
def view(
    run: RunRef | Study = "latest",
    *,
    save: layout.StrPath | None = None,
    dir: layout.StrPath | None = None,
) -> str:
    """Open a run's or a study's page, or `save` it as one file. Returns its address."""
    if isinstance(run, str | os.PathLike | Record):
        return _show(run_subject(run, dir), save)
    folder = getattr(run, "_folder", None)
    if folder is None:
        raise UsageError(f"view takes a run or a Study, got {run!r:.60}. For several, use compare.")
    return _show(study_subject(folder.name, folder.root), save)


@with_arguments(runs="The runs, each named as for `get`, or lists of them.")
def compare(
    *runs: RunRef | Iterable[RunRef],
    save: layout.StrPath | None = None,
    dir: layout.StrPath | None = None,
) -> str:
    """Open a comparison, or `save` it as one file. Returns its address.

    Given one run, it is compared with the latest; given none, the latest two are.
    """
    refs: list[RunRef] = []
    for run in runs:
        if isinstance(run, str | os.PathLike | Record):
            refs.append(run)
        else:
            refs.extend(run)
    return _show(comparison_subject(refs, None, dir), save)


class Subject(NamedTuple):
    """What a page shows."""

    root: Path
    records: Sequence[Record]
    path: str
    build: Callable[[LiveCatalog, ExportContext], Page]

    def save(self, to: layout.StrPath) -> Path:
        target = Path(to).expanduser().absolute()
        context = ExportContext()
        if target.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"a page is saved as an .html file, got {str(to)!r}. Try page.html.")
        text = saved_document(self.build(LiveCatalog(self.root, self.records), context), context)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            layout.replace_file(target, text.encode())
        except OSError as error:
            raise UsageError(f"cannot write {to}: {error.strerror}. Name another file.") from None
        return target


def run_subject(run: RunRef, dir: layout.StrPath | None) -> Subject:
    catalog = Catalog(layout.runs_root(dir))
    record = catalog.get(run)
    return Subject(
        _root_of(record, catalog),
        [record],
        run_path(record.id),
        lambda catalogs, context: run_page(catalogs.read(record.id), context),
    )


def comparison_subject(
    runs: Sequence[RunRef], where: str | None, dir: layout.StrPath | None
) -> Subject:
    catalog = Catalog(layout.runs_root(dir))
    if where is None and not runs:
        runs = catalog.latest(2)
    elif where is None and len(runs) == 1:
        runs = [*runs, "latest"]
    found = [catalog.get(run) for run in runs]
    if where is not None:
        found += catalog.select(where)
    records = {record.id: record for record in found}
    check_count(len(records))
    return Subject(
        _root_of(found[0], catalog),
        list(records.values()),
        compare_path(list(records)),
        lambda catalogs, context: compare_page([catalogs.read(id) for id in records], context),
    )


def study_subject(name: str, dir: layout.StrPath | None) -> Subject:
    root = layout.runs_root(dir)
    Catalog(root).trials(name)  # raises for an unknown name
    return Subject(
        root,
        [],
        study_path(name),
        lambda catalogs, context: study_page(StudyData(catalogs, name), context),
    )


def _root_of(record: Record, catalog: Catalog) -> Path:
    """The record's parent if that is a runs folder; for a copied run, the catalog's root."""
    if (record.dir.parent / layout.MARKER).exists():
        return record.dir.parent
    return catalog.root


def serve(
    root: Path,
    records: Iterable[Record] = (),
    host: str = LOOPBACK,
    port: int | None = None,
    token: bool = False,
    allow_host: Iterable[str] = (),
) -> Server:
    from trialrun._web.server.app import Site
    from trialrun._web.server.thread import Server

    return Server(
        Site(LiveCatalog(root, records), partial(_edit, root)), host, port, token, allow_host
    )


_kept_server = cache(serve)


def _edit(root: Path, action: str, runs: list[Path], text: str) -> object:
    if action == "stop-study":
        return stop(study=text, dir=root)
    if action not in _EDITS:
        raise UsageError(f"there is no action {action!r}. {suggest(action, _EDITS, 'actions')}")
    return _EDITS[action](runs, text)


def _show(subject: Subject, save: layout.StrPath | None) -> str:
    if save is not None:
        return subject.save(save).as_uri()
    external_runs = tuple(record for record in subject.records if record.dir.parent != subject.root)
    url = _kept_server(subject.root, external_runs, LOOPBACK, None, False).url(subject.path)
    open_browser(url)
    return url


def open_browser(url: str) -> None:
    """Open `url`, unless there is no display: a text browser would take over the terminal."""
    import threading
    import webbrowser

    screens = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    if sys.platform != "linux" or any(os.environ.get(name) for name in screens):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
