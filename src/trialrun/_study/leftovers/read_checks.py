"""Stopping a search when a trial reads what another run made from other flags."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from trialrun._capture.files.files import changed_outputs
from trialrun._capture.snapshot.source import CODE, is_dotenv
from trialrun._run.protocol import FileRead
from trialrun._store import layout
from trialrun._store.files.made import (
    UNKNOWN_FLAGS,
    Origin,
    has_a_key,
    is_bookkeeping,
    is_checkpoint,
    pattern_of,
)
from trialrun._store.read.reader import files_read
from trialrun._study.leftovers.earlier_files import has_word
from trialrun._study.leftovers.guarded_search import OWN_FOLDER, GuardedSearch
from trialrun._study.leftovers.write_checks import WriteChecks
from trialrun._values.formatting import some

if TYPE_CHECKING:
    from trialrun._study.running_trial import RunningTrial


class ReadChecks:
    def __init__(self, search: GuardedSearch, writes: WriteChecks) -> None:
        self._search, self._writes = search, writes
        self._changed_outputs: WeakKeyDictionary[RunningTrial, set[str]] = WeakKeyDictionary()

    def check(self, trial: RunningTrial, read: FileRead) -> None:
        search = self._search
        earlier, path = search.earlier, read.path
        if earlier.is_common(path) or earlier.is_in_a_record(path) or trial.must_start_over:
            return
        if search.is_private and is_dotenv(path):
            return  # the user's settings, even if the script sets a key in its copy
        if read.scored_rows:
            self._check_scored_rows(trial, read)
            return
        if not search.is_private and trial.attempt.number > 1:
            self._check_unchanged(trial, read)
        remade = self._remade_from(trial, read)
        read = read._replace(remade_from=remade)
        if search.probes is not None and search.probes.settles(trial, read):
            trial.files_read[path] = None
            return
        if search.probes is not None and search.probes.has_tried(path):
            remade = []
        if not remade and (is_bookkeeping(path) or not read.is_opened):
            return
        is_a_nodes_cache = bool(remade) and search.probes is None  # this machine may not have it
        is_from_before = is_a_nodes_cache or earlier.is_the_users(read)
        if search.is_private and (trial.attempt.number > 1 or not is_from_before):
            return
        origin = earlier.origins.of(path)
        if not _is_its_own(trial, read, origin):
            self._check_anothers(trial, read, origin, remade)

    def _check_anothers(
        self, trial: RunningTrial, read: FileRead, origin: Origin | None, remade: list[str]
    ) -> None:
        """`remade` are the flags from which the trial would make the file, were it missing."""
        search = self._search
        earlier, path = search.earlier, read.path
        if origin is not None and origin.program.script != earlier.program.script:
            is_same_code = bool(read.site) and origin.made.site == read.site
            if not (is_same_code or remade):
                if trial.probing is not None and not earlier.is_named(path, origin):
                    trial.files_read[path] = origin
                self._check_earlier_stage(trial, origin)
                return
        if not (remade or search.is_ours(origin)) and earlier.is_named(path, origin):
            return
        trial.files_read[path] = origin
        if not search.is_ours(origin):
            search.readers.setdefault(path, set()).add(trial.attempt.dir)
        if origin is None or origin.program != earlier.program or not origin.made.was_seen:
            names = self._flags_by_source(trial, read, origin, remade)
        else:
            names = self._flags_by_record(trial, read, origin, remade)
        if names:
            why = f"and whose content may depend on {_flags(names)}"
            search.refuse_reading(trial, path, why)
        if origin is None or origin.program != earlier.program or search.is_ours(origin):
            return
        behind = earlier.inputs_behind(origin)
        if behind:  # so that the study notices when they change
            trial.attempt.log.set(read=behind)

    def _flags_by_source(
        self, trial: RunningTrial, read: FileRead, origin: Origin | None, remade: list[str]
    ) -> list[str]:
        """The varied flags that may be behind a file which this program was not seen to write."""
        varied = self._search.searched()
        if origin is None:
            varied |= self._search.changed()
        behind_it = {*read.made_from, *self._behind_its_like(trial, read)}
        return sorted(varied.intersection(behind_it).union(remade))

    def _flags_by_record(
        self, trial: RunningTrial, read: FileRead, origin: Origin, remade: list[str]
    ) -> list[str]:
        """The flags behind the file that had other values in the run that wrote it."""
        differing = self._differing(trial, read, origin)
        if differing:
            return differing
        then, now = origin.made.flags, self._values(trial, read)
        differing = [name for name in remade if then.get(name) not in (None, now.get(name))]
        if not differing and read.is_store:  # its rows are of several runs
            return remade
        return differing

    def _check_scored_rows(self, trial: RunningTrial, read: FileRead) -> None:
        if read.scored_rows == "last" and not self._search.is_parallel:
            return
        name = os.path.relpath(read.path)
        source = f"{name}, which other runs append to as well"
        if read.scored_rows == "count":
            source = f"a count of files such as {name}, which another run left"
        self._search.refuse(
            [trial],
            f"trial {trial.number} takes its score from {source}, so it would not be that of its "
            f"own flags. {OWN_FOLDER}",
        )

    def _check_unchanged(self, trial: RunningTrial, read: FileRead) -> None:
        """A resumed trial that only writes such a file anew has started over by itself."""
        attempt, path = trial.attempt, read.path
        if not read.is_older or is_bookkeeping(path) or not (read.is_opened or is_checkpoint(path)):
            return
        if trial not in self._changed_outputs:
            changed = changed_outputs(attempt.dir, attempt.number - 1, Path.cwd())
            self._changed_outputs[trial] = set(map(os.path.abspath, changed))
        if path not in self._changed_outputs[trial]:
            return
        origin = self._search.earlier.origins.of(path)
        is_known = origin is not None and origin.run != attempt.dir.name and origin.made.was_seen
        if is_known and not is_checkpoint(path):
            return  # it is judged by the flags behind it, as in any trial
        name = os.path.relpath(path)
        self._search.refuse(
            [trial],
            f"{name} has changed since trial {trial.number} stopped, so it would go on from "
            f"another run's state. The trial is archived. Move {name} away, and give the same "
            "command again to run its flags afresh.",
        )

    def _behind_its_like(self, trial: RunningTrial, read: FileRead) -> set[str]:
        """A script that picks from a folder of its checkpoints may pick one from before."""
        writer, flags = self._writes.series.get(pattern_of(read.path), (None, set()))
        if writer is trial and read.was_listed:
            return flags
        return set()

    def _remade_from(self, trial: RunningTrial, read: FileRead) -> list[str]:
        """The flags by which the file may differ from what this trial would make in its place."""
        search = self._search
        path = read.path
        if not read.remade_from:
            return []
        if is_bookkeeping(path) and not read.is_opened:
            return []
        varied = search.searched()
        if read.stamp[1] < search.began and search.earlier.origins.of(path) is None:
            varied |= search.changed()
        values = self._values(trial, read)
        names = varied.intersection(read.remade_from)
        return sorted(name for name in names if not has_word(path, values.get(name, "")))

    def _check_earlier_stage(self, trial: RunningTrial, origin: Origin) -> None:
        """For another script's output: it may have taken a searched key from the same file."""
        search = self._search
        flags = search.coordinator.space.flags
        keys = [name for name in search.searched() if name in flags]
        if not keys or not origin.made.replaces or origin.program.script is None:
            return
        read = {os.path.basename(path) for path in files_read(search.runs / origin.run)}
        keys = [name for name in keys if os.path.basename(flags[name].origin) in read]
        stage = os.path.normpath(origin.program.script)
        files = search.coordinator.snapshot.source.files
        for name in sorted(keys):
            word = re.compile(rb"\b%s\b" % re.escape(name.rpartition(".")[2].encode()))
            users = [
                str(path) for path in files if str(path).endswith(CODE) and word.search(files[path])
            ]
            if users == [stage]:
                search.refuse(
                    [trial],
                    f"trial {trial.number} reads {os.path.relpath(origin.made.path)}, which "
                    f"{stage} made in run {origin.run}, and only {stage} uses {name}. So {name} "
                    f"would have no effect. Leave it out, or have each trial run {stage} first, "
                    "with --command.",
                )

    def _differing(self, trial: RunningTrial, read: FileRead, origin: Origin) -> list[str]:
        made, searched = origin.made, self._search.searched()
        if has_a_key(made.path):
            return []
        flags = self._values(trial, read)
        keys = (name for name in searched if made.flags.get(name, "") == flags.get(name))
        if made.is_vague and any(has_word(made.path, flags[name]) for name in keys):
            return []  # its name says which flags matter
        if origin.run in made.path:
            return []
        names = self._search.earlier.differing(origin, flags, searched)
        return [name for name in names if name in flags or name == UNKNOWN_FLAGS]

    def _values(self, trial: RunningTrial, read: FileRead) -> dict[str, str]:
        return self._search.text(trial.entry.point) | dict(read.flags)


def _flags(names: list[str]) -> str:
    if UNKNOWN_FLAGS in names:
        return "the flags"
    return some(names)


def _is_its_own(trial: RunningTrial, read: FileRead, origin: Origin | None) -> bool:
    """Whether the trial has made the file, in this attempt or in an earlier one."""
    if origin is not None:
        return origin.run == trial.attempt.dir.name
    if not read.is_older:
        return True
    began = os.path.getmtime(trial.attempt.dir / layout.HEADER) * 1e9
    return trial.attempt.number > 1 and read.stamp[1] >= began
