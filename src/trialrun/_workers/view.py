"""A private view of the project: frozen source, real folders, small files copied, big ones linked.

The folders above it are mirrored with links, so that `../data` still opens.
"""

from __future__ import annotations

import os
import re
import shutil
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from trialrun._capture.files import DATA_FOLDERS, file_system_now, link_or_copy
from trialrun._errors import UsageError, say
from trialrun._store import layout
from trialrun._store.attempt import Attempt, delete_folder
from trialrun._workers.job import Outcome
from trialrun._workers.survey import Survey

LEVELS_ABOVE = 3
SIBLINGS = 1_000  # linked at each of them


class Project:
    def __init__(
        self, root: Path, cwd: Path, source: Mapping[str, bytes], share: Iterable[Any] = ()
    ) -> None:
        """`source` is by path under `root`. A script that lies elsewhere has another `cwd`."""
        self.root, self.cwd, self.source = root, cwd, source
        self.share = [*DATA_FOLDERS, *(self._inside(path) for path in share)]
        self._surveys = {cwd: Survey(cwd, (), self.share)} if cwd != root else {}
        self._surveys[root] = Survey(root, source, self.share if cwd == root else ())
        self._lock = threading.Lock()
        self._open: list[View] = []
        #: Whether the first trial may have to fetch data that the others will want.
        self.awaits_data = any(
            not any((cwd / name).glob("*"))
            and not (cwd / name).is_file()
            and any(
                re.search(rb"""["'](\./)?%b[/"']""" % re.escape(os.fsencode(name)), data)
                for data in source.values()
            )
            for name in self.share
        )

    def lay_out(self, attempt: Attempt) -> View:
        self.adopt_data()
        view = View(self, attempt)
        stamp = view.home / "since"
        try:
            if not stamp.exists():  # else an earlier attempt's files are there, checkpoints too
                delete_folder(view.home)
                for real, survey in self._surveys.items():
                    _mirror_above(real, view.places[real])
                    _fill(real, view.places[real], survey)
            self._freeze(view.places[self.root])
            self._link_shared(view.places[self.cwd])
            if not stamp.exists():
                stamp.write_text(str(file_system_now(view.home)))
            view.since = int(stamp.read_text() or 0)
        except OSError as error:
            raise layout.unwritable(view.home, error) from None
        for real, survey in self._surveys.items():
            view.guard(real, survey)
        with self._lock:
            self._open.append(view)
        return view

    def adopt_data(self, closing: View | None = None) -> None:
        """A shared folder that a trial was the first to make becomes the project's."""
        with self._lock:
            for view in self._open:
                for name in self.share:
                    made, real = view.places[self.cwd] / name, self.cwd / name
                    if made.is_dir() and not made.is_symlink() and not real.exists():
                        with view.attempt.warn.guard(f"the folder {name}"):
                            shutil.copytree(made, real, symlinks=True, copy_function=link_or_copy)
            if closing is not None:
                self._open.remove(closing)

    def _freeze(self, place: Path) -> None:
        for path, data in self.source.items():
            target = place / path
            if not (target.exists() and target.read_bytes() == data):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
                with suppress(OSError):
                    target.chmod((self.root / path).stat().st_mode | 0o200)

    def _link_shared(self, place: Path) -> None:
        for name in self.share:
            real, seen = self.cwd / name, place / name
            if seen.is_dir() and not seen.is_symlink():  # it holds source, as a `data` package does
                _link_missing(real, seen, below=True)
            elif real.exists() and not os.path.lexists(seen):
                seen.parent.mkdir(parents=True, exist_ok=True)
                seen.symlink_to(real)

    def _inside(self, path: Any) -> str:
        relative = os.path.relpath(os.path.join(self.cwd, path), self.cwd)
        if relative == "." or relative.split(os.sep)[0] == "..":
            raise UsageError(
                f"a shared path lies inside {self.cwd}, got {path}. What is outside is shared "
                "anyway; to share everything, use --in-place."
            )
        return relative


class View:
    def __init__(self, project: Project, attempt: Attempt) -> None:
        self.project, self.attempt = project, attempt
        self.home = attempt.dir.parent / layout.VIEWS / attempt.dir.name
        self.places = {
            real: self.home.joinpath(str(at), *real.parts[1:][-LEVELS_ABOVE - 1 :])
            for at, real in enumerate(dict.fromkeys((project.cwd, project.root)))
        }
        self.since = 0
        self._linked: dict[Path, Any] = {}  # the user's own, as they were
        self._shared = [str(self.places[project.cwd] / name) for name in project.share]

    def guard(self, real: Path, survey: Survey) -> None:
        self._linked |= {real / path: _stamp(real / path) for path in survey.links}
        self._shared += [str(self.places[real] / path) for path in survey.shared]

    def spec(self, spec: dict[str, Any]) -> dict[str, Any]:
        """What changes in a job's description when it runs here."""
        root, path = self.project.root, Path(spec["path"])
        if path.is_relative_to(root):
            path = self.places[root] / path.relative_to(root)
        places = {str(real): str(place) for real, place in self.places.items()}
        view = {"places": places, "shared": self._shared, "linked": bool(self._linked)}
        return {"path": str(path), "cwd": str(self.places[self.project.cwd]), "view": view}

    def close(self, outcome: Outcome) -> Outcome:
        self.project.adopt_data(closing=self)
        with self.attempt.warn.guard("files"):
            self._keep_strays()
        written = [str(path) for path, stamp in self._linked.items() if _stamp(path) != stamp]
        if written:
            self.attempt.log.set(wrote_through=written)
            say(
                f"warning: {', '.join(written[:3])} changed during run {self.attempt.dir.name}, "
                "which had only a link to it: native code may have written through the link. "
                "Write to tr.run_dir() instead, or share the path on purpose with --share."
            )
        if outcome.status not in ("interrupted", "lost"):  # those get another attempt, here
            delete_folder(self.home)
        error = outcome.error
        for real, place in self.places.items():
            error = error and error.replace(str(place), str(real))
        return outcome._replace(error=error)

    def _keep_strays(self) -> None:
        """What was written to `../out` must not vanish with the view."""
        inner = self.places[self.project.cwd]
        for level in range(1, len(inner.relative_to(self.home).parts)):
            for entry in os.scandir(inner.parent):
                if not entry.is_symlink() and entry.name != inner.name:
                    target = self.attempt.dir / layout.FILES / f"up-{level}"
                    target.mkdir(parents=True, exist_ok=True)
                    shutil.move(entry, target / entry.name)
            inner = inner.parent


def _mirror_above(real: Path, place: Path) -> None:
    place.mkdir(parents=True)
    for above, mirror in islice(zip(real.parents, place.parents, strict=False), LEVELS_ABOVE):
        _link_missing(above, mirror, below=False)


def _link_missing(real: Path, place: Path, below: bool) -> None:
    with suppress(OSError), os.scandir(real) as listing:
        for entry in listing if below else islice(listing, SIBLINGS):
            target = f"{place}/{entry.name}"
            try:
                os.symlink(entry.path, target)
            except FileExistsError:
                if below and entry.is_dir() and not os.path.islink(target):
                    _link_missing(Path(entry), Path(target), below)


def _fill(real: Path, place: Path, survey: Survey) -> None:
    for path in survey.folders:
        os.mkdir(f"{place}/{path}")
    for path in survey.copies:
        with suppress(FileNotFoundError, PermissionError):
            shutil.copy2(f"{real}/{path}", f"{place}/{path}")
    for path in (*survey.links, *survey.shared):
        os.symlink(f"{real}/{path}", f"{place}/{path}")


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        stat = path.stat()
        return stat.st_size, stat.st_mtime_ns
    return None
