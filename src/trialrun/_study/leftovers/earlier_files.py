"""Which of the files that other runs left in the user's folder would change a new run's result."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from trialrun._capture.snapshot.source import CODE, is_dotenv
from trialrun._exec.workdir.links import entries, is_within
from trialrun._exec.workdir.strays import is_a_cache
from trialrun._run.protocol import FileRead
from trialrun._store.files.made import Origin, Origins, Program, is_bookkeeping, is_checkpoint
from trialrun._store.files.written import stamp_at
from trialrun._store.read.reader import files_read
from trialrun._values.formatting import some

if TYPE_CHECKING:
    from trialrun._exec.workdir.isolation import Isolation

_LOADS = re.compile(r"(?i)init|pretrain|resume|from|load|checkpoint|ckpt|model|weights|teacher")
_COUNT = re.compile(r"(?i)((?:[-_=./]|epoch|step|iter|ckpt|checkpoint))\d[\d.]*(?<!\.)")
_STAGE = re.compile(r"(?i)epoch|step|iter|checkpoint|ckpt|model|weights|snapshot")
_NEWEST = re.compile(r"(?i)(model.)?(last|latest|best)")


class EarlierFiles:
    def __init__(self, runs: Path, program: Program, given: Iterable[tuple[str, str]]) -> None:
        """`given` are the flags that the user gave to the new run, with their values as text."""
        self.origins, self.program = Origins(runs), program
        self.shared: list[str] = []
        self._runs = os.path.realpath(runs)
        self._hidden: dict[str, Origin] = {}
        self._named: dict[str, set[str]] = {}  # the flags that name each path
        for name, text in given:
            if text and "\0" not in text:
                self._named.setdefault(_absolute(text), set()).add(name)

    def share(self, paths: Iterable[str]) -> None:
        self.shared = []
        for path in map(_absolute, paths):
            self.shared += [path, os.path.realpath(path)]

    def is_exempt(self, path: str) -> bool:
        """Whether runs are meant to have it in common, or no training starts from it."""
        return self.is_common(path) or is_bookkeeping(path) or is_dotenv(path)

    def is_common(self, path: str) -> bool:
        is_shared = any(is_within(path, each) for each in self.shared)
        return is_shared or path.endswith(CODE) or is_a_cache(path)

    @property
    def named(self) -> Collection[str]:
        """The paths that the given flags may name."""
        return self._named.keys()

    def inputs_behind(self, origin: Origin) -> dict[str, list[int]]:
        """The files that its run read and did not write, each with its stamp now."""
        found = {}
        for path in files_read(Path(self._runs, origin.run)):
            made_by = self.origins.files.get(path)
            is_its_output = made_by is not None and made_by.run == origin.run
            stamp = stamp_at(path)
            if stamp and not path.endswith("/") and not is_its_output:
                found[path] = stamp
        return found

    def is_stale(self, origin: Origin) -> bool:
        """Whether the script, or a file that the run read, has changed since it made the file."""
        paths = filter(None, [self.program.script, *self.inputs_behind(origin)])
        with suppress(OSError):
            made_at = os.path.getctime(origin.made.path)
            return any(os.path.getctime(path) > made_at for path in paths if os.path.exists(path))
        return False

    def is_the_users(self, read: FileRead) -> bool:
        """Whether a run in a private folder reads what lies in the user's folder."""
        folders = (read.path, *map(str, Path(read.path).parents))
        is_hidden = any(each in self._hidden for each in folders)
        if is_hidden:  # an absolute path may still reach it
            return read.is_older and stamp_at(read.path) == read.stamp
        return read.is_older and os.path.exists(read.path)

    def is_in_a_record(self, path: str) -> bool:
        return is_within(path, self._runs) and self._runs != os.getcwd()

    def is_named(self, path: str, origin: Origin | None) -> bool:
        """Whether a flag asks for this file, rather than telling each run where to save."""
        folder = os.path.dirname(path)
        naming = [(name, path) for name in self._named.get(path, ())]
        naming += [(name, folder) for name in self._named.get(folder, ()) if _LOADS.search(name)]
        if origin is None:
            return any(place == path for _, place in naming)
        then = origin.made.flags  # a flag that named it then too has told that run where to save
        return any(name not in then or _absolute(then[name]) != place for name, place in naming)

    def differing(
        self, origin: Origin, flags: Mapping[str, str], searched: Collection[str]
    ) -> list[str]:
        """The flags behind the file that have other values in `flags`, or none.

        There are none if the run that wrote it had another task, such as `mode=prepare`.
        """
        made = origin.made
        names = [name for name, text in made.flags.items() if flags.get(name) != text]
        for name in names:
            text = made.flags[name]
            is_in_name = bool(re.search(r"[a-zA-Z]{3}", text)) and has_word(made.path, text)
            if name in flags and name not in searched and (name in made.guards or is_in_name):
                return []
        if made.is_vague and self.program.function is None:  # a run need not know all of its flags
            names += [name for name in searched if name not in made.flags]
        return names

    def hide(
        self,
        isolation: Isolation,
        flags: Mapping[str, str],
        searched: Collection[str],
        kept: Collection[str] = (),
    ) -> None:
        """Have private folders lack what the program made with other flags, so it is made anew."""
        self.origins.read()
        project = isolation.project

        def may_hide(path: str, origin: Origin) -> bool:
            is_private = not (project.is_shared(path) or self.is_in_a_record(path))
            is_wanted = path in kept or self.is_exempt(path) or self.is_named(path, origin)
            return is_private and origin.program == self.program and not is_wanted

        for path, origin in self.origins.files.items():
            if self.differing(origin, flags, searched) and may_hide(path, origin):
                self._hidden[path] = origin
        outermost = dict(self._hidden)
        for folder in sorted(self.origins.folders, key=len, reverse=True):
            origin = self.origins.folders[folder]
            if may_hide(folder, origin) and not is_within(project.cwd, folder):
                inside = [entry.path for entry in entries(folder)]
                if self._goes_whole(folder, inside, origin, kept):
                    self._hidden[folder] = outermost[folder] = origin
                    for path in inside:
                        outermost.pop(path, None)
        isolation.hidden = [os.path.relpath(path, project.cwd) for path in outermost]

    def _goes_whole(
        self, folder: str, inside: list[str], origin: Origin, kept: Collection[str]
    ) -> bool:
        """A script may test only for the folder, and native code may have filled it."""
        for path in inside:
            if path in self._hidden:
                continue
            if os.path.isdir(path) or os.lstat(path).st_ctime > origin.end:
                return False
            made_by = self.origins.files.get(path)
            if path in kept or self.is_named(path, made_by):
                return False
            is_part = re.search(r"(?i)(checkpoint|ckpt)\W?\d+$", folder)
            if not (is_part or (made_by and is_bookkeeping(path))):
                return False
        return any(path in self._hidden for path in inside)

    def missed_in(self, error: str | None) -> dict[str, str]:
        """The hidden paths that an error names, each with the run that left it."""
        names = {os.path.basename(path): path for path in self._hidden}
        last_line = (error or "").rstrip().rpartition("\n")[2]
        words = re.findall(r"[^\s'\"/:,()]+", last_line)
        paths = (names[word] for word in words if word in names)
        return {os.path.relpath(path): self._hidden[path].run for path in paths}

    def with_hint(self, error: str | None) -> str | None:
        missed = self.missed_in(error)
        if not missed:
            return error
        return (
            f"{error}\nTrials do not see {some(missed)}, which run {some(set(missed.values()))} of "
            "this script left. To have them all start from it, name it in a flag, or copy it to a "
            "name that the script does not write."
        )


def named_in(arguments: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each value among a script's raw arguments, with its option's name if it has one."""
    for before, word in pairwise(["", *arguments]):
        option, _, value = word.rpartition("=")
        if not option and before.startswith("-"):
            option = before
        yield option.lstrip("-+").replace("-", "_"), value


def has_word(path: str, word: str) -> bool:
    """Whether the file's path from the working folder holds it, and not as a part of another."""
    if not word:
        return False
    alike = r"\d" if word[-1].isdigit() else "[a-zA-Z]"
    return bool(re.search(f"(?<!{alike}){re.escape(word)}(?!{alike})", os.path.relpath(path)))


def follows(written: str, read: str) -> bool:
    """Whether a file takes the place of one that was read: as itself, or as the next checkpoint."""
    if written == read:
        return True
    tail = "/".join(read.split("/")[-2:])
    if _STAGE.search(tail) and _COUNT.sub(r"\1", written) == _COUNT.sub(r"\1", read):
        return True
    folder, name = os.path.split(read)
    is_beside = os.path.dirname(written) == folder and is_checkpoint(f"{folder}/")
    return is_beside and bool(_NEWEST.match(name))


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
