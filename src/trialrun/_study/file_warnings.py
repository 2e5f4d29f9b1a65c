"""Warnings about trials that overwrite each other's files, split a store, or may fill the disk."""

import re
import shutil
import time
from contextlib import suppress

from trialrun._store.outputs import Outputs, regular_files
from trialrun._study.coordinator import Coordinator
from trialrun._study.running_trial import RunningTrial
from trialrun._values.formatting import format_size, plural, some

_UNLIMITED = 20  # the number of further trials to assume when there is no limit
_MOST_CONFLICTS = 10
_TRACKER_STORE = re.compile(r"(.*?/)??(wandb(?=/)|mlruns(?=/)|mlflow\.db$)")


class FileWarnings:
    def __init__(
        self, coordinator: Coordinator, total: int | None, workers: int, is_private: bool
    ) -> None:
        self._coordinator, self._keep = coordinator, coordinator.config.keep
        self._is_private = is_private  # each trial has a folder of its own
        # With one worker in the user's folder, trials run in sequence, so files cannot conflict.
        self._conflicts = workers > 1 or is_private
        self._writers: dict[str, int] = {}  # the first trial to write each path
        self._named: set[str] = set()
        self._ended = self._bytes = 0
        self._began, self._total = time.monotonic(), total

    def after(self, trial: RunningTrial) -> None:
        if self._conflicts:
            self._check_conflicts(trial)
        with suppress(OSError):
            self._check_trackers(trial)
            self._check_room(trial)

    def _check_conflicts(self, trial: RunningTrial) -> None:
        number = trial.entry.number
        paths = [p for p in trial.wrote_outside if self._writers.setdefault(p, number) != number]
        if (new := sorted(set(paths) - self._named)) and len(self._named) < _MOST_CONFLICTS:
            self._named.update(new)
            self._coordinator.warn(
                new[0],
                f"several trials wrote {some(new)}, so one may read or replace another's. Write to "
                "tr.run_dir() instead, or give --share PATH if a script's trials are meant to.",
            )

    def _check_trackers(self, trial: RunningTrial) -> None:
        paths = (path for path, _, _ in Outputs(trial.attempt.dir).files.values())
        stores = sorted({match[0] for match in map(_TRACKER_STORE.match, paths) if match})
        if stores and self._is_private:
            self._coordinator.warn(
                "tracker",
                f"each trial has its own {some(stores)}, kept in its files like any output. For "
                f"one store with all trials, give {' '.join(f'--share {x}' for x in stores[:3])}.",
            )

    def _check_room(self, trial: RunningTrial) -> None:
        self._ended += 1
        self._bytes += sum(
            min(stat.st_size, getattr(stat, "st_blocks", stat.st_size) * 512)
            for stat in (path.stat() for path in regular_files(trial.attempt.dir))
        )
        if not self._bytes:
            return
        each, further = self._bytes / self._ended, self._further()
        held = further if self._keep is None else min(further, max(self._keep - self._ended, 0) + 1)
        if each * held > (free := shutil.disk_usage(trial.attempt.dir).free):
            self._coordinator.warn(
                "disk",
                f"this search may fill the disk: a trial keeps about {format_size(each)} of files, "
                f"{self._coordinator.folder.root} has {format_size(free)} free, and there may be "
                f"{plural(further, 'more trial')}. Give --keep-files best:K or --exclude PATTERN, "
                "or another --dir.",
            )

    def _further(self) -> int:
        config, counts = self._coordinator.config, []
        if self._total:
            left = self._total - len(self._coordinator.store.finished)
            counts.append(left * config.objective.repeats)
        if config.timeout:
            spent = time.monotonic() - self._began
            counts.append(round(self._ended * (config.timeout - spent) / spent))
        return max(min(counts, default=_UNLIMITED), 0)
