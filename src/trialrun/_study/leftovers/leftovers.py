"""Keeping a search's trials from starting with what another run left.

A private folder lacks such files: those that the records tell of, and those that probing finds.
Where they cannot be hidden, the search stops, and no trial that read the file keeps its score.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trialrun._capture.analysis.program_caches import (
    caches_in_another_language,
    is_in_another_language,
)
from trialrun._capture.analysis.shell_tests import caches_in, shell_texts
from trialrun._errors import FlagError
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import FileRead
from trialrun._store.files.made import Made
from trialrun._study.leftovers.earlier_files import EarlierFiles
from trialrun._study.leftovers.guarded_search import GuardedSearch
from trialrun._study.leftovers.probes import Probes
from trialrun._study.leftovers.probing import Place
from trialrun._study.leftovers.read_checks import ReadChecks
from trialrun._study.leftovers.suspects import Suspects
from trialrun._study.leftovers.write_checks import WriteChecks
from trialrun._values.formatting import some

if TYPE_CHECKING:
    from trialrun._exec.workdir.isolation import Isolation
    from trialrun._study.coordinator import Coordinator
    from trialrun._study.running_trial import RunningTrial


class Leftovers:
    def __init__(self, coordinator: Coordinator, runs: Path) -> None:
        self._search = GuardedSearch(coordinator, runs)
        self._writes = WriteChecks(self._search)
        self._reads = ReadChecks(self._search, self._writes)

    @property
    def earlier(self) -> EarlierFiles:
        return self._search.earlier

    @property
    def probes(self) -> Probes | None:
        return self._search.probes

    def check_read(self, trial: RunningTrial, read: FileRead) -> None:
        self._reads.check(trial, read)

    def check_write(self, trial: RunningTrial, made: Made) -> None:
        self._writes.check(trial, made)

    def begin(
        self, shared: Iterable[str], isolation: Isolation | None, is_private: bool, workers: int
    ) -> None:
        search = self._search
        search.is_private = is_private
        search.is_parallel = workers > 1
        search.earlier.share(shared)
        if isolation is None:
            self._check_shell()
            return
        searched = search.searched()
        settled = search.coordinator.space.settled
        fixed = {name: value for name, value in settled.items() if name not in searched}
        search.earlier.hide(isolation, search.text(fixed), searched)
        command = str(search.coordinator.header.get("command", ""))
        given = search.text(dict.fromkeys(search.coordinator.config.given))
        suspects = Suspects(isolation.project, command)
        search.probes = Probes(search.earlier, suspects, search.searched, given)

    def review(self, trial: RunningTrial, outcome: Outcome, place: Place) -> None:
        search = self._search
        if search.probes is None:
            return
        for suspect in search.probes.review(trial, outcome, place):
            name = some(sorted(map(os.path.relpath, suspect.paths)))
            if not suspect.used_by:
                logger.info(
                    f"trials do not start from your {name}, since the script makes its own. To "
                    "start them all from yours, name it in a flag, or give --share with its path."
                )
                continue
            with suppress(FlagError):
                search.refuse(
                    [],
                    f"the first trials read {name}, which was there before the search, and a "
                    "later one showed that the script makes it from its flags. Their scores were "
                    "not their own, so they are archived. Move it away, and search again.",
                    suspect.used_by,
                )

    def _check_shell(self) -> None:
        """Refuse a command that makes a file from its flags only if the file is missing.

        In the user's folder, the first trial's file would serve all. On Ray each trial has a
        folder of its own, so only a file that the user has already would.
        """
        search = self._search
        source = search.coordinator.snapshot.source.files
        command = str(search.coordinator.header.get("command", ""))
        texts = shell_texts(command, {str(path): data for path, data in source.items()})
        names = [name for text in texts for name in caches_in(text)]
        for script in filter(is_in_another_language, map(str, source)):
            if os.path.basename(script) in command:
                names += caches_in_another_language(os.fsdecode(source[script]))
        for name in names:
            path = os.path.abspath(name)
            if search.earlier.is_common(path) or (search.is_private and not os.path.exists(path)):
                continue
            remedy = "Move it away." if search.is_private else "Leave out --in-place."
            raise FlagError(
                f"the command makes {name} from its flags only if it is missing, so a trial would "
                f"use what other flags made. {remedy} If it is the same for every trial, give "
                f"--share {name}."
            )
