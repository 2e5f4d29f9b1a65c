"""How a project appears in a private folder with no overlay: as copies, and past a budget links."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from trialrun._capture.snapshot.source import is_private
from trialrun._exec.workdir import links
from trialrun._exec.workdir.plan import git
from trialrun._store.files.made import is_checkpoint, is_model

SMALL_BYTES = 16 * 2**20  # a file of a data set, as opposed to a checkpoint
ENTRIES_BEHIND_LINK = 5_000  # a link of the user's to a larger folder stays a link


class CopyBudget(NamedTuple):
    entries: int  # past this many, each of the largest folders becomes one link
    bytes: int  # past these, the largest files are cloned if they can be, else linked
    small_bytes: int = 0  # in addition, for small files
    model_bytes: int = 0  # in addition, for files that a training is likely to write anew


class CopyPlan:
    """The project as it is now. Paths are the real ones."""

    def __init__(
        self,
        tops: Collection[str],
        cwd: str,
        entered: Iterable[str],
        skip: Callable[[str], bool],
        budget: CopyBudget,
        counts: dict[str, int] | None = None,
    ) -> None:
        """The folders in `entered`, and those above them, are real folders whatever their size.

        Directory walks do not follow links below their start. So a folder is linked whole only if
        it is directly in `cwd` or above, where a walk is likely to start at that folder. `counts`
        keeps the folders' sizes for a later plan.
        """
        self._tops, self._cwd, self._skip = tops, cwd, skip
        self._entered = {folder for each in (cwd, *entered) for folder in _and_above(each)}
        self._counts = {} if counts is None else counts
        self.folders: list[str] = []
        self.stats: dict[str, os.stat_result] = {}  # of each file
        self.copies: list[str] = []
        self.large: list[str] = []  # files
        self.linked: list[str] = []
        self.own_links: dict[str, str] = {}  # from one place in the project to another
        self.git_objects: list[str] = []  # folders that git is told to read where they are
        self._undecided: list[str] = []
        self._git_files: set[str] = set()
        for top in tops:
            self._enter(top, whole=False)
        room = budget.entries
        counted = sorted((self._count(each, budget.entries), each) for each in self._undecided)
        for count, folder in counted:
            room -= count
            if room >= 0:
                self._enter(folder, whole=True)
            else:
                self.linked.append(folder)
        self._choose_copies(budget)

    def _choose_copies(self, budget: CopyBudget) -> None:
        spent, for_models = 0, budget.model_bytes
        for size, path in sorted((stat.st_size, path) for path, stat in self.stats.items()):
            spent += size
            room = budget.bytes
            if size <= SMALL_BYTES or budget.model_bytes:  # the latter, where a link is not safe
                room += budget.small_bytes
            is_in_budget = spent <= room and len(self.copies) < 2 * budget.entries
            if is_in_budget or path in self._git_files:
                self.copies.append(path)
            elif size <= for_models and (is_model(path) or is_checkpoint(path)):
                for_models -= size
                self.copies.append(path)
            else:
                self.large.append(path)
        # Scripts find their latest checkpoint with `max(paths, key=os.path.getctime)`.
        self.copies.sort(key=lambda path: self.stats[path].st_ctime_ns)

    def _enter(self, folder: str, whole: bool) -> None:
        self.folders.append(folder)
        for entry in links.entries(folder):
            if entry.name == "__pycache__" or self._skip(entry.path):
                continue
            try:
                self._add(entry, whole)
            except OSError:
                continue

    def _add(self, entry: os.DirEntry[str], whole: bool) -> None:
        path = entry.path
        target = entry.is_symlink() and self._target_inside(path)
        if target:
            self.own_links[path] = target
        elif entry.is_file() and not is_private(entry.name):  # a kill must leave no copy of .env
            self.stats[path] = entry.stat()
        elif path in self._entered:
            self._enter(path, whole=whole or not links.is_within(self._cwd, path))
        elif entry.name == ".git" and entry.is_dir():
            self._enter_git(path)
        elif not entry.is_dir() or links.belongs_to_a_tool(path) or self._leads_far(entry):
            self.linked.append(path)
        elif whole:
            self._enter(path, whole=True)
        else:
            self._undecided.append(path)

    def _enter_git(self, folder: str) -> None:
        """Git takes a link for a broken file, so all but the stores of content is copied."""
        self.folders.append(folder)
        is_repository = os.path.exists(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects")
        for entry in links.entries(folder):
            if is_repository and entry.name == "objects":
                self.git_objects.append(entry.path)
            elif is_repository and entry.name in git.STORES:
                self.linked.append(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                self._enter_git(entry.path)
            elif not entry.is_file() or (is_repository and git.holds_password(entry.path)):
                self.linked.append(entry.path)
            elif not entry.name.endswith(".lock"):  # of a command that is running now
                with suppress(OSError):
                    self.stats[entry.path] = entry.stat()
                    self._git_files.add(entry.path)

    def _leads_far(self, folder: os.DirEntry[str]) -> bool:
        """Whether it is a link to much. A walk does not follow it in the project either."""
        if not folder.is_symlink():
            return False
        return self._count(folder.path, ENTRIES_BEHIND_LINK) > ENTRIES_BEHIND_LINK

    def _target_inside(self, link: str) -> str | None:
        target = os.path.realpath(link)
        if any(links.is_within(target, top) for top in self._tops):
            return os.path.relpath(target, os.path.dirname(link))
        return None

    def _count(self, folder: str, most: int) -> int:
        if folder not in self._counts:
            self._counts[folder] = _count(folder, most)
        return self._counts[folder]


def _and_above(folder: str) -> Iterable[str]:
    while len(folder) > 1:
        yield folder
        folder = os.path.dirname(folder)


def _count(folder: str, most: int) -> int:
    """The entries under `folder`, counted only until there are more than `most`."""
    count, queue = 0, [folder]
    while queue:
        with suppress(OSError), os.scandir(queue.pop()) as listing:
            for entry in listing:
                count += 1
                if count > most:
                    return count
                if not entry.is_dir() or links.belongs_to_a_tool(entry.path):
                    continue
                if not entry.is_symlink() or os.path.islink(folder):
                    queue.append(entry.path)
    return count
