"""Keeping the files of the best few trials only."""

from contextlib import suppress

from trialrun._errors import TrialrunError
from trialrun._store import layout
from trialrun._store.attempt import delete_folder
from trialrun._store.labels import set_labels
from trialrun._study.running_trial import RunningTrial
from trialrun._study.trial_store import TrialEntry, TrialStore


class Retention:
    def __init__(self, store: TrialStore) -> None:
        self._store, self._keep = store, store.config.keep
        self._kept: list[TrialEntry] = []
        self._seen = 0

    def after(self, trial: RunningTrial) -> None:
        """Delete all but the best trials' files. A trial that may be retried keeps its own."""
        if self._keep is None:
            return
        new, self._seen = self._store.finished[self._seen :], len(self._store.finished)
        holders = sorted({*self._kept, *new}, key=lambda entry: entry.number)
        ranked = self._store.config.objective.rank((entry.mean, entry) for entry in holders)
        self._kept = [entry for _, entry in ranked[: self._keep]]
        why = f"only the best {self._keep} trials keep their files"
        for first in set(holders).difference(self._kept):
            for folder in (self._store.folder.root / each.id for each in (first, *first.repeats)):
                if (folder / layout.FILES).exists():
                    with suppress(OSError, TrialrunError):
                        set_labels(folder, dropped=why)
                        delete_folder(folder / layout.FILES)
