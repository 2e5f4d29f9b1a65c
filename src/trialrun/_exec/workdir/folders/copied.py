"""A private folder that is made of copies of the project's files, and past a budget of links."""

import os
from contextlib import suppress
from pathlib import Path

from trialrun._capture.files.files import file_system_now
from trialrun._capture.snapshot.source import is_private
from trialrun._exec.workdir import links
from trialrun._exec.workdir.folders.changes import Baseline, Changes, stamp
from trialrun._exec.workdir.folders.folder import Workdir, add_entry, is_content
from trialrun._exec.workdir.folders.tree import FOLDER, LINK, EntryKind, Tree, Wanted
from trialrun._exec.workdir.frozen import Frozen, read_frozen
from trialrun._exec.workdir.guard.write_guard import Zone
from trialrun._exec.workdir.plan import git
from trialrun._exec.workdir.plan.copies import SMALL_BYTES, CopyPlan
from trialrun._exec.workdir.plan.project import Project
from trialrun._store import layout


class CopiedFolder(Workdir):
    means = "copies"

    def __init__(
        self, project: Project, home: Path, temporary: str, spare: Tree | None = None
    ) -> None:
        self._in_vault: dict[str, Frozen] = {}
        super().__init__(project, home, temporary, spare)
        file_system_now(home)  # so that any change from now on moves a file's change time

    def upper(self, real: str) -> None:
        return None

    def mounts(self, needed: list[str]) -> None:
        return None

    def keep_for_next_trial(self, changes: Changes, store: Path) -> Tree:
        Baseline.forget(self.home)
        self.entries.move(f"{store}/{layout.new_id()}")
        self.entries.clean(changes, self.baseline, self.home)
        return self.entries

    def _make(self) -> None:
        project, tree = self.project, self.tree
        self.home.mkdir(parents=True, exist_ok=True)
        plan = project.copy_plan(str(self.home))
        wanted = self._wanted(plan)
        shared = [path for path in project.shared if os.path.exists(path)]
        with_code = [path for path in shared if wanted.get(path) == FOLDER]
        for path in filter(project.is_inside, shared):
            if path not in wanted:
                add_entry(wanted, path, LINK)
        self._set_secrets_aside(wanted)
        self.entries.make(wanted)
        for path, file in self._in_vault.items():
            self.vault.add(path, file)
        for path in with_code:
            links.link_entries(path, tree + path)
        self.linked = list(filter(self.entries.is_link, (*plan.linked, *plan.large)))
        for top in project.tops:
            git.overlook_links(top, tree + top, [*self.linked, *shared, *self._in_vault])
            for name in git.REWRITTEN:
                self.entries.forget(f"{top}/.git/{name}")
        for folder in plan.folders:
            links.copy_folder_stat(folder, tree + folder)

    def _wanted(self, plan: CopyPlan) -> dict[str, Wanted]:
        project = self.project
        wanted = self._surroundings() | dict.fromkeys(plan.folders, FOLDER)
        for path in plan.copies:
            wanted[path] = EntryKind.COPY, stamp(plan.stats[path])
        for path in plan.large:
            wanted[path] = EntryKind.LARGE, stamp(plan.stats[path])
        wanted |= dict.fromkeys(plan.linked, LINK)
        if not project.is_watched:  # a write would go through a link
            for path in filter(_is_a_small_secret, plan.linked):
                wanted[path] = EntryKind.COPY, stamp(os.stat(path))
        for path, target in plan.own_links.items():
            wanted[path] = EntryKind.OWN_LINK, target
        for folder in plan.git_objects:
            alternates = EntryKind.FROZEN, git.alternates(folder)
            add_entry(wanted, f"{folder}/info/alternates", alternates)
        for folder in project.folders:
            if not os.path.exists(folder):
                add_entry(wanted, folder, FOLDER)
        for path, file in project.frozen.items():
            add_entry(wanted, path, (EntryKind.FROZEN, file))
        return wanted

    def _set_secrets_aside(self, wanted: dict[str, Wanted]) -> None:
        """Have a link to the vault take the place of each copy that would hold a secret."""
        for path, (kind, source) in wanted.items():
            if kind is EntryKind.FROZEN and path in self.project.secret:
                self._in_vault[path] = source
            elif kind is EntryKind.COPY and self.project.holds_secret(path):
                with suppress(OSError):
                    self._in_vault[path] = read_frozen(path)
        for path in self._in_vault:
            wanted[path] = EntryKind.OWN_LINK, links.text_for(self.vault.folder + path)

    def _real_zones(self) -> dict[str, Zone]:
        project = self.project
        zones: dict[str, Zone] = dict.fromkeys((*project.link_targets, *project.tops), "protected")
        if project.is_inside(project.home):
            zones[f"{project.home}/."] = "shared"  # any hidden name, as libraries make them there
        return zones

    def _links_hide_files(self) -> bool:
        shared = filter(self.project.is_inside, self.project.asked)
        paths = [path for path in (*self.linked, *shared, *self._in_vault) if "/.git/" not in path]
        has_users_link = any(os.path.islink(path) and os.path.isdir(path) for path in paths)
        if has_users_link and not self.project.is_watched:
            return False  # nothing would guard what a program does behind that link
        return self.has_linked_downloads or any(map(is_content, paths))


def _is_a_small_secret(path: str) -> bool:
    is_secret = is_private(os.path.basename(path)) and "/.git/" not in path
    return is_secret and os.path.isfile(path) and os.path.getsize(path) <= SMALL_BYTES
