"""What the checks on a search's reads and writes share: its flags, its files, and its stop."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from trialrun._errors import FlagError, TrialrunError
from trialrun._store.files.made import Origin, Program, as_text
from trialrun._store.files.written import stamp_at
from trialrun._store.write.labels import set_labels
from trialrun._study.leftovers.earlier_files import EarlierFiles, named_in
from trialrun._study.leftovers.probes import Probes

if TYPE_CHECKING:
    from trialrun._study.coordinator import Coordinator
    from trialrun._study.running_trial import RunningTrial

OWN_FOLDER = "Write it in tr.run_dir(), or under a name that holds the flags' values."


class GuardedSearch:
    def __init__(self, coordinator: Coordinator, runs: Path) -> None:
        self.coordinator, self.runs = coordinator, runs
        self.is_private = self.is_parallel = False
        self.probes: Probes | None = None  # with private folders on this machine
        self.began = time.time_ns()
        self.readers: dict[str, set[Path]] = {}  # of each file that was there before the search

    @cached_property
    def earlier(self) -> EarlierFiles:
        config, header = self.coordinator.config, self.coordinator.header
        cells = list(config.given.items())
        for row in config.rows:
            cells += row.values.items()
        for name, spec in config.specs.items():
            cells += [(name, choice) for choice in spec.choices]
        given = [(name.replace("-", "_"), str(each.value)) for name, each in cells]
        given += named_in(header.get("arguments") or ())
        return EarlierFiles(self.runs, Program.of(header), given)

    def searched(self) -> set[str]:
        config = self.coordinator.config
        return {*self.coordinator.space.domains, *(n for row in config.rows for n in row.values)}

    def changed(self) -> set[str]:
        """The fixed flags that were given another value than their default."""
        space, given = self.coordinator.space, self.coordinator.config.given
        if not space.script_flags:
            return set()
        declared = space.script_flags.flags
        changed = set()
        for name in given.keys() & declared.keys():
            with suppress(FlagError):  # a constant may share its name with a parser's flag
                if declared[name].accept(given[name]) != declared[name].default:
                    changed.add(name)
        return changed

    def is_ours(self, origin: Origin | None) -> bool:
        """Whether a trial of this study wrote the file."""
        entries = self.coordinator.store.entries.values()
        return origin is not None and any(entry.id == origin.run for entry in entries)

    def text(self, flags: dict[str, object]) -> dict[str, str]:
        return as_text(flags, self.coordinator.snapshot.secrets)

    def refuse_reading(self, trial: RunningTrial, path: str, why: str) -> NoReturn:
        origin = trial.files_read[path]
        name = os.path.relpath(path)
        if name.startswith("../../"):
            name = path
        if origin is None:
            stamp = stamp_at(path)
            is_ours = stamp is not None and stamp[1] > self.began
            source = "which was there before it"
        else:
            is_ours = self.is_ours(origin)
            source = f"which run {origin.run} wrote"
        share, private = f"--share {name}", ""
        if self.earlier.program.function is not None:
            share = f"share={name!r}"
        elif not self.is_private:
            private = " Or leave out --in-place."
        if is_ours:
            source = "which another trial wrote"
            remedy = (
                f"Delete it. {OWN_FOLDER}{private} If it is the same for every trial, make it "
                f"before the search, or give {share}."
            )
        else:
            remedy = (
                f"Move it away.{private} If every trial is meant to start from it, give {share}, "
                "or copy it to a name that the code does not write."
            )
        readers = [each for each in self.coordinator.running if path in each.files_read]
        self.refuse(
            readers,
            f"trial {trial.number} reads {name}, {source}, {why}. Its score would not be that of "
            f"its own flags. {remedy}",
            self.readers.get(path, ()),
        )

    def refuse(
        self, running: list[RunningTrial], message: str, ended: Iterable[Path] = ()
    ) -> NoReturn:
        """The trials are archived, so they are not ranked, and a resumed study runs them again."""
        for trial in running:
            trial.refusal = message
        for folder in {*ended, *(trial.attempt.dir for trial in running)}:
            with suppress(TrialrunError):
                set_labels(folder, archived=True)
        error = FlagError(message)
        self.coordinator.abort(error)
        raise error
