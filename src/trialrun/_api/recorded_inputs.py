"""What a recorded run read and looked for, and which of that has changed since."""

import os
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from trialrun._capture.files import sought
from trialrun._capture.files.files import is_in_data_folder
from trialrun._capture.files.native import NATIVE
from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._status import TRAINED
from trialrun._store.files.made import MadeList, is_bookkeeping
from trialrun._store.files.outputs import Outputs
from trialrun._store.files.written import stamp_at
from trialrun._store.read.reader import LogReader
from trialrun._store.record import Record, stored
from trialrun._store.studies import StudyFolder
from trialrun._store.study_names import StudyKey
from trialrun._study.inputs import variables
from trialrun._study.inputs.absences import matches_of
from trialrun._study.inputs.contents import Contents
from trialrun._study.inputs.finding import is_exempt
from trialrun._study.inputs.ledger import InputLedger


class RecordedInputs:
    """A run's inputs. If the project has moved, its paths are translated to the new place."""

    def __init__(self, record: Record, snapshot: Snapshot, cwd: str) -> None:
        self._record = record
        self._cwd = cwd
        self._contents = Contents(snapshot, {})
        self._variables = variables.Variables(snapshot.secrets)
        self._runs = f"{os.path.realpath(record.dir.parent)}/"
        summary = stored(record)
        reader = LogReader(record.dir)
        reader.series(lambda block: None, only="")
        self._project = os.path.realpath(snapshot.root)
        self._then = os.path.realpath(summary.get("project") or self._project)
        self.read = self._moved(reader.fields.get("read"))
        self._sought = self._moved(reader.fields.get("sought"))
        self._digests = self._moved(reader.fields.get("digests"))
        self.began = (summary.get("start") or 0) * 1e9  # in nanoseconds, like a file's times
        self.ended = (summary.get("end") or 0) * 1e9
        outputs = Outputs(record.dir)
        #: The record's copy of each file that the run wrote.
        self.outputs = {
            os.path.normpath(f"{cwd}/{path}"): outputs.top / name
            for name, (path, _, _) in outputs.files.items()
        }
        made = [path for path, kind in self._sought.items() if kind == sought.MADE]
        self._written = {*self.outputs, *made, *self._moved(MadeList(record.dir).read())}

    def differing(self, restored: Collection[str], is_hidden: Callable[[str], bool]) -> list[str]:
        """The inputs that changed or appeared, other than those `restored` from the record."""
        changed = [path for path in self.read if path not in restored and self.has_changed(path)]
        new = [path for path in self._appeared() if not (is_hidden(path) or self._is_own(path))]
        return [*changed, *self._changed_unseen(), *(path for path in new if not is_exempt(path))]

    def _changed_unseen(self) -> Iterator[str]:
        """The changed inputs that only its study lists: variables, and native code's files."""
        for name, known in self._of_its_study.items():
            if name.startswith(variables.PREFIX):
                if self._variables.digest(name) not in known:
                    yield name.strip("<>")
            elif name.endswith(NATIVE) and name not in self.read and not self._is_own(name):
                is_touched = os.path.isfile(name) and os.stat(name).st_ctime_ns > self.ended
                if is_touched and set(known).isdisjoint(self._contents.digests(name)):
                    yield name

    def has_changed(self, path: str) -> bool:
        stamp = stamp_at(path)
        was = self.read[path]
        if is_exempt(path) or path == self._runs:
            return False
        if stamp == was and (path.endswith("/") or not self._is_relinked(path)):
            return False
        if path.endswith("/"):
            is_own = self._is_own(path.rstrip("/")) or self._was_downloaded(path, stamp)
            return not is_own and self._stamp_without_strays(path) != was
        if self._was_downloaded(path, stamp) or (is_bookkeeping(path) and self._is_own(path)):
            return False
        known = self._digests.get(path) or self._of_its_study.get(path, ())
        if not (stamp and known):
            return bool(stamp != was)
        return not any(each in known for each in self._contents.digests(path))

    def _is_relinked(self, path: str) -> bool:
        """Whether a link on the path is newer than the run. Its new target may look the same."""
        links = (each for each in (Path(path), *Path(path).parents) if os.path.islink(each))
        return any(os.lstat(each).st_ctime_ns > self.began for each in links)

    def _stamp_without_strays(self, folder: str) -> list[int] | None:
        """A folder's stamp. If the run globbed it, new names that no pattern finds are ignored."""
        patterns = [os.path.split(p) for p, kind in self._sought.items() if kind == sought.PATTERN]
        tops = [(f"{top}/".replace("**/", "*"), name) for top, name in patterns]
        wanted = [name for top, name in tops if fnmatchcase(folder, top)]

        def is_stray(name: str) -> bool:
            if name.startswith("."):  # only a pattern that begins with a dot asks for it
                is_found = any(each.startswith(".") for each in wanted)
            else:
                is_found = os.path.isdir(folder + name) or any(fnmatchcase(name, p) for p in wanted)
            return not is_found and os.lstat(folder + name).st_ctime_ns > self.began

        with suppress(OSError):
            names = sorted(name for name in os.listdir(folder) if not (wanted and is_stray(name)))
            return [len(names), zlib.crc32(os.fsencode("/".join(names)))]
        return None

    def may_be_a_download(self, path: str) -> bool:
        """A trial's downloads do not reach the user's folder, so a later run may put them there."""
        is_data = is_in_data_folder(f"{os.path.relpath(path, self._cwd)}/")
        return is_data and self._record.study is not None

    def _was_downloaded(self, path: str, stamp: list[int] | None) -> bool:
        """Whether the run got this from another trial, and it is now absent or of the same size."""
        if not (stored(self._record).get("downloads") and self.may_be_a_download(path)):
            return False
        if path in self._of_its_study:
            return False
        return stamp is None or stamp[0] == self.read[path][0]

    def _appeared(self) -> list[str]:
        found: list[str] = []
        for path, kind in self._sought.items():
            if kind == sought.MISSING and os.path.exists(path):
                found.append(path)
            elif kind == sought.PATTERN:
                matches = matches_of(path, os.path.realpath(self._record.dir.parent))
                found += [each for each in matches if self._is_newer(each)]
        lacked = stored(self._record).get("hidden", ())
        hidden = [os.path.normpath(f"{self._cwd}/{path}") for path in lacked]
        return [path for path in dict.fromkeys(found) if path not in (*self.read, *hidden)]

    def _is_newer(self, path: str) -> bool:
        stamp = stamp_at(path)
        return stamp is not None and stamp[1] > self.ended and not os.path.isdir(path)

    def _is_own(self, path: str) -> bool:
        """Whether the run wrote it, or a file in it."""
        return any(f"{each}/".startswith(f"{path}/") for each in self._written)

    @cached_property
    def _of_its_study(self) -> dict[str, tuple[str, ...]]:
        """The digests that count as the same for the study in which it is ranked."""
        record = self._record
        if record.study is None or record.status not in TRAINED:
            return {}
        folder = StudyFolder(record.dir.parent, StudyKey.of_run(stored(record)))
        ledger = InputLedger(folder, self._project)
        with suppress(OSError):
            ledger.sync()
        files = {key: each for key, each in ledger.entries.items() if each.stamp and each.digests}
        named = {k: e.digests for k, e in ledger.entries.items() if k.startswith(variables.PREFIX)}
        return named | {ledger.locate(key): each.digests for key, each in files.items()}

    def _moved(self, by_path: Any) -> dict[str, Any]:
        if not isinstance(by_path, dict):
            return {}
        moved = {}
        for path, value in by_path.items():
            if path.startswith(f"{self._then}/"):
                path = self._project + path.removeprefix(self._then)
            moved[path] = value
        return moved
