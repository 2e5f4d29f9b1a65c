"""Warnings about trials that split a tracker's store, or may fill the disk."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from trialrun._log import logger
from trialrun._store import layout
from trialrun._store.files.outputs import Outputs, regular_files
from trialrun._study.coordinator import Coordinator
from trialrun._study.events import TrialEvent
from trialrun._study.running_trial import RunningTrial
from trialrun._values.formatting import format_size, plural, some

_UNLIMITED = 20  # the number of further trials to assume when there is no limit
_TRACKER_STORE = re.compile(r"(.*?/)??(wandb(?=/)|mlruns(?=/)|mlflow\.db$)")


class FileWarnings:
    def __init__(self, coordinator: Coordinator, total: int | None, is_private: bool) -> None:
        self._coordinator = coordinator
        self._keep = coordinator.config.keep
        self._is_private = is_private  # each trial has a folder of its own
        self._ended = self._bytes = 0
        self._began = time.monotonic()
        self._total = total

    def on_event(self, event: TrialEvent) -> None:
        if event.ended is None:
            return
        trial = event.ended.trial
        self._ended += 1
        if not (self._bytes or os.access(f"{trial.attempt.dir}/{layout.FILES}", os.F_OK)):
            return
        with suppress(OSError):
            self._check_trackers(trial)
            self._check_room(trial)

    def _check_trackers(self, trial: RunningTrial) -> None:
        paths = (path for path, _, _ in Outputs(trial.attempt.dir).files.values())
        stores = sorted({match[0] for match in map(_TRACKER_STORE.match, paths) if match})
        if stores and self._is_private:
            logger.warning(
                f"each trial has its own {some(stores)}, kept in its files like any output. For "
                f"one store with all trials, give {' '.join(f'--share {x}' for x in stores[:3])}.",
                topic="tracker",
                scope=self._coordinator,
            )

    def _check_room(self, trial: RunningTrial) -> None:
        self._bytes += sum(_size_on_disk(path) for path in regular_files(trial.attempt.dir))
        if not self._bytes:
            return
        each = self._bytes / self._ended
        further = self._further()
        held = further  # how many of those will have their files at one time
        if self._keep is not None:
            held = min(further, max(self._keep - self._ended, 0) + 1)
        free = shutil.disk_usage(trial.attempt.dir).free
        if each * held > free:
            logger.warning(
                f"this search may fill the disk: a trial keeps about {format_size(each)} of files, "
                f"{self._coordinator.folder.root} has {format_size(free)} free, and there may be "
                f"{plural(further, 'more trial')}. Give --keep-files best:K or --exclude PATTERN, "
                "or another --dir.",
                topic="disk",
                scope=self._coordinator,
            )

    def _further(self) -> int:
        """An estimate of how many more runs there will be."""
        config = self._coordinator.config
        counts = []
        if self._total:
            left = self._total - len(self._coordinator.store.finished)
            counts.append(left * config.objective.repeats)
        if config.timeout:
            spent = time.monotonic() - self._began
            counts.append(round(self._ended * (config.timeout - spent) / spent))
        return max(min(counts, default=_UNLIMITED), 0)


def _size_on_disk(path: Path) -> int:
    """A sparse file takes less room than its size."""
    stat = path.stat()
    return min(stat.st_size, getattr(stat, "st_blocks", stat.st_size) * 512)
