"""Keeping the files of the best few trials only."""

from contextlib import suppress

from trialrun._errors import TrialrunError
from trialrun._search.requirement import distances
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
        self._kept = self._best(holders, self._keep)
        why = f"only the best {self._keep} trials keep their files"
        for first in set(holders).difference(self._kept):
            for folder in (self._store.folder.root / each.id for each in (first, *first.repeats)):
                if (folder / layout.FILES).exists():
                    with suppress(OSError, TrialrunError):
                        set_labels(folder, dropped=why)
                        delete_folder(folder / layout.FILES)

    def _best(self, holders: list[TrialEntry], count: int) -> list[TrialEntry]:
        """A whole Pareto front is kept. Those nearest to the requirement fill any places left."""
        objective = self._store.config.objective
        ranked = objective.rank((entry.means, entry) for entry in holders)
        if count and objective.further:
            count = max(count, sum(level == 0 for level, _ in ranked))
        missed = [e for e in holders if e.trial and e.trial.scores and not e.means]
        far = distances([entry.trial.excesses for entry in missed if entry.trial])
        nearest = sorted(missed, key=dict(zip(missed, far, strict=True)).__getitem__)
        return [*(entry for _, entry in ranked), *nearest][:count]
