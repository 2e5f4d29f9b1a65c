"""Keeping the files of the best few trials only."""

import os
from contextlib import suppress
from pathlib import Path

from trialrun._errors import TrialrunError
from trialrun._lifecycle import State
from trialrun._search.objective import mean
from trialrun._search.requirement import distances, is_met
from trialrun._store import layout
from trialrun._store.write.attempt import delete_folder
from trialrun._store.write.labels import set_labels
from trialrun._study.events import TrialEvent
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._study.trials.trial_store import TrialStore


class Retention:
    def __init__(self, store: TrialStore) -> None:
        self._store = store
        self._keep = store.config.keep
        self._kept: set[TrialEntry] = set()
        self._seen = 0

    def on_event(self, event: TrialEvent) -> None:
        """Delete all but the best trials' files. A trial that may be retried keeps its own."""
        if self._keep is None or not event.state.is_finished:
            return
        new = self._store.finished[self._seen :]
        self._seen = len(self._store.finished)
        holders = [entry for entry in {*self._kept, *new} if self._competes(entry)]
        holders.sort(key=lambda entry: entry.number)
        self._kept = self._best(holders, self._keep)
        why = f"only the best {self._keep} trials keep their files"
        for first in set(holders) - self._kept:
            for folder in self._folders_with_files(first):
                with suppress(OSError, TrialrunError):
                    set_labels(folder, dropped=why)
                    delete_folder(folder / layout.FILES)

    def _competes(self, first: TrialEntry) -> bool:
        """One that has no files takes no place. Imported and archived ones are left alone."""
        folder = self._store.folder.root / first.id
        try:
            facts = layout.read_document(folder / layout.HEADER)
            if (folder / layout.LABELS).exists():
                facts |= layout.read_document(folder / layout.LABELS)
            is_left_alone = facts.get("imported") or facts.get("archived")
            return not is_left_alone and bool(self._folders_with_files(first))
        except (OSError, ValueError, TrialrunError):
            return False

    def _folders_with_files(self, first: TrialEntry) -> list[Path]:
        folders = (self._store.folder.root / run.id for run in (first, *first.repeats))
        return [each for each in folders if _has_files(each / layout.FILES)]

    def _best(self, holders: list[TrialEntry], count: int) -> set[TrialEntry]:
        """Those nearest to the requirement fill any places left.

        A point that lacks a repeat is not ranked, but its model may be the best that there is. So
        it is kept besides, while the runs that it has would earn it a place.
        """
        ranked = self._leaders([(entry.means, entry) for entry in holders], count)
        missed = [e for e in holders if e.trial and e.trial.scores and not e.means]
        far = distances([entry.trial.excesses for entry in missed if entry.trial])
        nearest = sorted(missed, key=dict(zip(missed, far, strict=True)).__getitem__)
        places_left = max(count - len(ranked), 0)
        so_far = [(entry.means or _means_so_far(entry), entry) for entry in holders]
        return {*ranked, *nearest[:places_left], *self._leaders(so_far, count)}

    def _leaders(
        self, scored: list[tuple[tuple[float, ...], TrialEntry]], count: int
    ) -> list[TrialEntry]:
        """A whole Pareto front is kept."""
        objective = self._store.config.objective
        ranked = objective.rank(scored)
        if count and objective.further:
            count = max(count, sum(level == 0 for level, _ in ranked))
        return [entry for _, entry in ranked[:count]]


def _has_files(folder: Path) -> bool:
    return any(names for _, _, names in os.walk(folder))


def _means_so_far(first: TrialEntry) -> tuple[float, ...]:
    """Of a point's completed runs, if some other did not complete."""
    runs = [run for run in (first, *first.repeats) if run.state is State.COMPLETED]
    if first.trial is None or first.trial.scores:
        return ()
    if any(None in run.scores or not is_met(run.excesses) for run in runs):
        return ()
    return tuple(map(mean, zip(*(run.scores for run in runs), strict=False)))
