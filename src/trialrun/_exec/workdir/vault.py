"""Keeping a trial's copies of files that hold secrets out of the runs folder, which people share.

Each lies in the job's temporary folder, which only the user can enter, and the private folder has
a link to it. A program may resolve that link to find the project. So the folders of the vault hold
links back to all else in the private folder, and Python resolves them to the private folder itself.
"""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trialrun._capture.flags import edit_notes
from trialrun._exec.workdir import links
from trialrun._exec.workdir.frozen import Frozen, write_frozen
from trialrun._store import layout
from trialrun._store.files.written import stamp_at

_NEIGHBOURS = 500  # linked in each folder


class Vault(NamedTuple):
    folder: str  # under it, each file lies at its real path
    tree: str
    layers: Mapping[str, str] = {}  # for each overlay's real folder, its layer in memory

    def add(self, real: str, file: Frozen) -> None:
        for above in map(str, reversed(Path(real).parents)):
            self._open(above.rstrip("/"))
        layout.remove(self.folder + real)
        write_frozen(self.folder + real, file)

    def rewrite(self, place: str, real: str, file: Frozen) -> None:
        """In the job: give other content to its private copy at `place`."""
        if real.endswith(".py"):
            write_no_bytecode()
        if self._rewrite_in_memory(place, real, file):
            return
        self.add(real, file)
        with layout.draft_in(os.path.dirname(place)) as draft:
            links.link(self.folder + real, str(draft))
            os.replace(draft, place)

    def stamps(self) -> dict[str, list[int] | None]:
        """Of each file, by its real path."""
        found = {}
        for folder, _, names in os.walk(self.folder):
            for path in (f"{folder}/{name}" for name in names):
                if not os.path.islink(path):
                    found[path.removeprefix(self.folder)] = stamp_at(path)
        return found

    def hand_back(
        self, at_start: Mapping[str, list[int] | None], private: Callable[[str], str]
    ) -> None:
        """After the trial: what it wrote here is an output, so it goes into the private folder."""
        edited = edit_notes.noted(os.path.dirname(self.tree))
        for real, stamp in self.stamps().items():
            path, place = self.folder + real, private(real)
            if stamp == at_start.get(real):
                continue
            if real in edited and edit_notes.is_as_edited(path, edited[real]):
                continue
            is_linked = links.stands_for(place) == path
            is_new = real not in at_start and real not in edited and not os.path.lexists(place)
            if is_linked or is_new:
                layout.remove(place)
                os.makedirs(os.path.dirname(place), exist_ok=True)
                links.copy(path, place)

    def _open(self, folder: str) -> None:
        place = self.folder + folder
        if os.path.islink(place):
            os.unlink(place)
        if os.path.isdir(place):
            return
        os.mkdir(place)
        for entry in islice(links.entries(self.tree + folder), _NEIGHBOURS):
            os.symlink(entry.path, f"{place}/{entry.name}")

    def _rewrite_in_memory(self, place: str, real: str, file: Frozen) -> bool:
        """Under an overlay, frozen source needs no link. Returns whether the job sees the data."""
        data, _, modified = file
        for top, layer in self.layers.items():
            if links.is_within(real, top):
                with suppress(OSError):
                    with open(layer + real.removeprefix(top), "r+b") as frozen:
                        frozen.write(data)
                        frozen.truncate()
                    os.utime(frozen.name, ns=(modified, modified))
                    return layout.holds(place, data)
        return False


def write_no_bytecode() -> None:
    """For this process and its children. A module's cached code would hold its secrets too."""
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
