"""What is private to each trial, what is shared, and what is frozen. Paths are the real ones."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from trialrun._capture.files import native
from trialrun._capture.files.files import DATA_FOLDERS
from trialrun._capture.snapshot.ignore import top_of
from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._capture.snapshot.source import CODE, read_source
from trialrun._errors import UsageError
from trialrun._exec.targets.target import ScriptTarget
from trialrun._exec.workdir.frozen import Frozen, freeze
from trialrun._exec.workdir.links import belongs_to_a_tool, entries, is_within, real_path
from trialrun._exec.workdir.plan import spellings, survey
from trialrun._exec.workdir.plan.copies import CopyBudget, CopyPlan
from trialrun._exec.workdir.plan.secret_files import SecretFiles
from trialrun._exec.workdir.plan.variables import folder_variables
from trialrun._exec.workdir.strays import CACHE_VARIABLES, cache_folders, is_a_cache, is_a_database
from trialrun._flags.scan.modules import is_installed, project_modules
from trialrun._store import layout
from trialrun._store.layout import holds

BUDGET = CopyBudget(entries=200_000, bytes=256 * 2**20, small_bytes=2 * 2**30)
COVERED_LINKS = 16  # to folders elsewhere, each of which gets an overlay of its own
_PATH = re.compile(r"""(?<![^\s=,'"\[])(?:/|~/|\.\./)[^\s,'"\]\0]+""")
_SYSTEM = ("/dev", "/proc", "/sys", "/etc", "/bin", "/lib", "/run", "/usr/bin", "/usr/lib")


class Project:
    def __init__(
        self,
        folders: Iterable[Path],
        runs: Path,
        source: Mapping[Path, bytes],
        share: Iterable[str] = (),
        secret: Iterable[Path] = (),
        words: str = "",
    ) -> None:
        """The first of `folders` is the working folder.

        The `secret` files of `source` hold secrets. `words` are the job's flags and arguments.
        """
        cwd, *others = map(os.path.realpath, folders)
        self.cwd, self.runs = cwd, os.path.realpath(runs)
        self._source = {real_path(path): data for path, data in source.items()}
        self.secret = list(map(real_path, secret))
        self.holds_secret = SecretFiles().holds_secret  # for any other file
        self.tops = _outermost(str(top_of(Path(folder))) for folder in (cwd, *others))
        self.tops = _outermost([*self.tops, *map(os.path.dirname, self._source)])
        self.home = os.path.realpath(Path.home())
        self.general = [*self.tops, self.home, os.path.realpath("/tmp")]
        self.asked = [self._shared_path(path) for path in share]
        self.shared = list(dict.fromkeys((*self.asked, *self._tool_folders())))
        self.folders: list[str] = []  # to make, on a machine that does not have the project
        self.budget = BUDGET
        self.is_watched = True  # else native code can write through a link
        self._small_bytes: int | None = None
        self._model_bytes = 0
        self._counts: dict[str, int] = {}
        self._words = os.fsencode(words)
        self._survey = survey.Survey(self.tops, lambda path: path in self.shared)

    def is_inside(self, path: str) -> bool:
        return any(is_within(path, top) for top in self.tops)

    def is_general(self, folder: str) -> bool:
        """Whether it holds the project, or a place that all programs use."""
        places = (*self.general, self.runs, os.path.realpath(tempfile.gettempdir()), "/var/tmp")
        return any(is_within(place, folder) for place in (*places, os.path.realpath(sys.prefix)))

    def may_be_private(self, path: str) -> bool:
        """Whether a flag that names `path` may give each trial its own."""
        for each in (path, os.path.realpath(path)):
            if any(is_within(each, top) for top in (*_SYSTEM, self.runs)) or self.is_common(each):
                return False
            if self.is_general(each) and not self.is_inside(each):
                return False
        return True

    def is_common(self, path: str) -> bool:
        """Whether all trials are to have it in common: it is shared, or a library's."""
        is_a_tool = is_within(path, sys.prefix) or belongs_to_a_tool(path)
        return self.is_shared(path) or is_a_cache(path) or is_a_cache(f"{path}/") or is_a_tool

    def is_exposed(self, path: str) -> bool:
        """Whether a trial's write to this real path would reach the user's or another trial's."""
        if any(is_within(path, top) for top in (*_SYSTEM, "/usr", self.runs)):
            return False
        is_temporary = bool(re.search("/trialrun-[0-9a-f]{12}/", path))  # a job's own folder
        return not (is_temporary or self.is_general(path) or self.is_common(path))

    def is_shared(self, path: str) -> bool:
        """Whether `path` is shared. The target of another project link is not, even inside one."""
        shared = any(is_within(path, each) for each in self._shared_targets)
        return shared and not any(is_within(path, each) for each in self._private_in_shared)

    @cached_property
    def variables(self) -> dict[str, str]:
        """The folders outside that the source names through the environment, by variable."""
        found = folder_variables(self._source, self._words).items()
        return {name: path for name, path in found if not self.is_inside(os.path.realpath(path))}

    @cached_property
    def mentioned(self) -> list[str]:
        """The absolute paths in the source and the flags."""
        texts = spellings.texts_of(self._source, self._words)
        return [*spellings.absolute_paths(texts), *spellings.paths_in_general_folders(texts)]

    @cached_property
    def reads_unseen(self) -> bool:
        """Whether the source uses native code or another program that may read files."""
        code = (data for path, data in self._source.items() if path.endswith((".py", ".ipynb")))
        return any(map(native.READS_UNSEEN.search, code))

    @cached_property
    def names(self) -> set[str]:
        """The words in the source and the flags that may be a part of a path."""
        return spellings.names_in(spellings.texts_of(self._source, self._words))

    @cached_property
    def fetches_by_shell(self) -> bool:
        scripts = (data for path, data in self._source.items() if path.endswith(".sh"))
        return any(re.search(rb"\b(wget|curl)\b", text) for text in (self._words, *scripts))

    @cached_property
    def frozen(self) -> dict[str, Frozen]:
        """The source to freeze, less links to other frozen files and unimported shared files."""

        def stays_live(path: str, data: bytes) -> bool:
            if self.is_shared(path) and os.path.exists(path):
                return not (path.endswith(".py") and self._is_imported(path))
            return os.path.islink(path) and self._source.get(os.path.realpath(path)) == data

        return {p: freeze(p, data) for p, data in self._source.items() if not stays_live(p, data)}

    def frozen_content(self) -> dict[str, bytes]:
        """Each frozen file's content, by its real path and by its paths through links."""
        content = {path: data for path, (data, _, _) in self.frozen.items()}
        for link, target in self._survey.links.items():
            if self.is_inside(target) and os.path.isdir(target):
                for path in filter(partial(is_within, folder=target), self.frozen):
                    content.setdefault(link + path[len(target) :], content[path])
        return content

    @cached_property
    def link_targets(self) -> dict[str, str]:
        """Each link target outside the project, mapped to the first link to it."""
        found: dict[str, str] = {}
        for link, target in self._survey.links.items():
            general = any(is_within(path, target) for path in self.general)
            system = target.startswith(("/dev/", "/proc/", "/sys/")) and "/shm/" not in target
            if not (self.is_inside(target) or self._shares(link, target) or general or system):
                found.setdefault(target, link)
        return found

    @cached_property
    def covered(self) -> list[str]:
        """The folders that get an overlay: the project, and those that it links to or names."""
        mounts = survey.mount_points()
        targets = [
            target
            for target in _outermost([*self.link_targets, *self._named_folders()])
            if os.path.isdir(target)
            and not (is_within(target, self.runs) or survey.is_foreign(target))
            and not any(point != target and is_within(point, target) for point in mounts)
        ]
        return [*self.tops, *targets[:COVERED_LINKS]]

    @cached_property
    def relative_links(self) -> dict[str, str]:
        """Relative links that leave the project, and so would break in a private folder."""
        leaving = {}
        for link, target in self._survey.links.items():
            with suppress(OSError):
                text = os.readlink(link)
                inside = self.is_inside(os.path.normpath(f"{os.path.dirname(link)}/{text}"))
                if not (os.path.isabs(text) or inside or link in self.frozen):
                    leaving[link] = target
        return leaving

    def suits_overlay(self) -> bool:
        """False if an overlay would hide a mount, expose other trials, or misplace a frozen file.

        A shared SQLite file must not be a mount either, or its journal would be private.
        """
        covers_runs = any(is_within(self.runs, folder) for folder in self.covered)
        mounted = (
            point
            for point in survey.mount_points()
            if self.is_inside(point) and point not in self.tops and not self.is_shared(point)
        )
        return not (
            sys.platform != "linux"
            or self._survey.foreign
            or any(survey.is_foreign(top) or not os.path.isdir(top) for top in self.tops)
            or any(mounted)
            or any(map(is_a_database, self.asked))
            or (covers_runs and not (self.hides_runs or self.is_shared(self.runs)))
            or any(self.is_shared(path) and not os.path.exists(path) for path in self.frozen)
        )

    @cached_property
    def hides_runs(self) -> bool:
        """Whether to hide the runs folder, so that `**/*.ckpt` matches no other trial's files."""
        names = (entry.name for entry in entries(self.runs))
        only_runs = all(layout.belongs_in_root(name) or name == ".gitignore" for name in names)
        return only_runs and not is_within(self.cwd, self.runs) and not self.is_shared(self.runs)

    @cached_property
    def named_runs(self) -> list[str]:
        """The runs whose id appears in the job's source, flags or links. They stay visible."""
        ids = {entry.name for entry in entries(self.runs)}
        texts = (self._words, os.fsencode(" ".join(self._survey.links.values())))
        pattern = re.compile(rf"\b{layout.NEW_ID}\b".encode())
        found = {id for text in (*texts, *self._source.values()) for id in pattern.findall(text)}
        return [f"{self.runs}/{id}" for id in sorted(ids.intersection(map(bytes.decode, found)))]

    def copy_plan(self, disk: str) -> CopyPlan:
        """Small files get at most a twentieth of what is free at `disk`, beyond the usual."""
        skipped = {*self.frozen, *self.shared}
        if self.hides_runs:
            skipped.add(self.runs)
        in_runs = f"{self.runs}/"

        def skip(path: str) -> bool:
            is_a_run = path.startswith(in_runs) and layout.belongs_in_root(path[len(in_runs) :])
            return is_a_run or path in skipped

        if self._small_bytes is None:
            self._small_bytes = min(self.budget.small_bytes, shutil.disk_usage(disk).free // 20)
            self._model_bytes = shutil.disk_usage(disk).free // 10
        budget = self.budget._replace(small_bytes=self._small_bytes)
        if not self.is_watched:
            budget = budget._replace(model_bytes=self._model_bytes)
        return CopyPlan(self.tops, self.cwd, self._entered, skip, budget, self._counts)

    @cached_property
    def _entered(self) -> list[str]:
        pinned = [
            path
            for path, (data, _, _) in self.frozen.items()
            if path.endswith(CODE) or not holds(path, data)
        ]
        return [self.runs, *map(os.path.dirname, (*pinned, *self.shared))]

    @cached_property
    def _shared_targets(self) -> list[str]:
        targets = (os.path.realpath(path) for path in self.shared)
        return [*self.shared, *(path for path in targets if not is_within(self.cwd, path))]

    @cached_property
    def _private_in_shared(self) -> list[str]:
        return [
            target
            for target in self.link_targets
            if any(is_within(target, each) for each in self._shared_targets)
        ]

    def _named_folders(self) -> Iterable[str]:
        """Under an overlay the flag can keep its value. Other named paths are mirrored later."""
        for text in (*_PATH.findall(os.fsdecode(self._words)), *self.variables.values()):
            path = os.path.realpath(os.path.join(self.cwd, os.path.expanduser(text)))
            holds_common = any(is_within(each, path) for each in (*cache_folders(), *self.shared))
            if self.is_inside(path) or holds_common or not os.access(path, os.W_OK):
                continue
            if self.may_be_private(path):
                yield path

    def _shares(self, link: str, target: str) -> bool:
        """With `data -> /scratch`, a link `checkpoints -> /scratch/checkpoints` is not shared."""
        if target in self._shared_targets:
            return True
        with suppress(OSError):
            written = os.path.normpath(os.path.join(link, "..", os.readlink(link)))
            return any(is_within(path, each) for each in self.shared for path in (link, written))
        return False

    @cached_property
    def _imported(self) -> set[str]:
        lines = re.compile(rb"(?m)^[ \t]*(?:import|from)[ \t].*")
        code = (data for path, data in self._source.items() if path.endswith(".py"))
        return set(
            re.findall(
                r"\w+", " ".join(os.fsdecode(line) for data in code for line in lines.findall(data))
            )
        )

    def _is_imported(self, path: str) -> bool:
        """Whether the source imports this module. A script such as `data/prepare.py` is not."""
        file = Path(path)
        if file.stem == "__init__":
            return file.parent.name in self._imported
        return file.stem in self._imported

    def _shared_path(self, given: str) -> str:
        path = real_path(os.path.normpath(os.path.join(self.cwd, os.path.expanduser(given))))
        if is_within(self.cwd, path):
            raise UsageError(
                f"a shared path does not hold the working folder, got {given}. To share "
                "everything, use --in-place."
            )
        return path

    def _tool_folders(self) -> list[str]:
        """The environment and the libraries' caches, inside the project or a data folder's link."""
        home = self.home
        folders = [sys.prefix, *filter(None, map(os.environ.get, ("TMPDIR", *CACHE_VARIABLES)))]
        if self.is_inside(home):
            folders += [entry.path for entry in entries(home) if entry.name.startswith(".")]
            folders.append(f"{home}/.cache")
        paths = (os.path.realpath(folder) for folder in folders if os.path.isabs(folder))
        data = (os.path.realpath(f"{top}/{name}") for top in self.tops for name in DATA_FOLDERS)
        private = [*self.tops, *data]
        return [
            path
            for path in paths
            if any(is_within(path, each) for each in private) and not is_within(self.cwd, path)
        ]


def project_of(
    script: ScriptTarget, snapshot: Snapshot, runs: Path, words: str, share: Iterable[str] = ()
) -> Project:
    """Build the `Project`. It also freezes, without recording, the rest of the repository and all
    that the script imports from the project, even if git-ignored or behind a link.
    """
    source: dict[Path, bytes] = {}
    secret: list[Path] = []
    parts = [(script.root, snapshot.source)]
    top = top_of(script.root)
    if top != script.root:
        parts.insert(0, (top, read_source(top, None, snapshot.secrets)))
    for root, part in parts:
        source |= {root / path: data for path, data in (part.files | part.masked).items()}
        secret += [root / path for path in part.masked]
    modules = project_modules(script.path, script.folders) if script.entry else ()
    for path in modules:
        if path not in source and path.is_relative_to(top) and not is_installed(path):
            with suppress(OSError):
                source[path] = path.read_bytes()
                if snapshot.secrets.find(source[path], "code"):
                    secret.append(path)
    paths = []
    if script.flags:
        defaults = (str(flag.default) for flag in script.flags.flags.values())
        paths = [each for each in defaults if "/" in each]
    words = " ".join([words, *script.arguments, *paths])
    return Project(script.folders, runs, source, share, secret, words)


def _outermost(folders: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for folder in sorted(dict.fromkeys(folders), key=lambda folder: folder.count("/")):
        if not any(is_within(folder, outer) for outer in kept):
            kept.append(folder)
    return kept
