"""The marks that a tracker leaves: which of its runs is in use, and which fold that has."""

import re
import time
from typing import Any

from trialrun._run.active import current
from trialrun._store.marks import FOLD, RUN, Fold, Mark

_IN_NAME = r"(?i)(?<![a-z\d])fold[_ =-]?(\d+)"


class TrackerRuns:
    """One tracker's runs. A single run with no fold leaves no mark."""

    def __init__(self) -> None:
        self._recorded: object = None  # the run of ours that the rest is about
        self._turn: Mark | None = None
        self._is_marked = False
        self._folds: dict[str, Fold] = {}

    def use(self, id: str) -> None:
        """The tracker's run `id` is about to log."""
        run = current()
        if run is None:
            return
        if run is not self._recorded:
            self._recorded, self._turn, self._is_marked, self._folds = run, None, False, {}
        if self._turn is not None and self._turn.run == id:
            return
        turn = Mark(time.time(), RUN, "tracker", run=id)
        if self._turn is not None:
            if not self._is_marked:
                run.mark(self._turn)
            run.mark(turn)
            self._is_marked = True
        self._turn = turn

    def has_fold(self, id: str) -> bool:
        return id in self._folds

    def name_fold(self, id: str, fold: Any) -> None:
        if not isinstance(fold, int | str) or isinstance(fold, bool):
            return
        self.use(id)
        run = current()
        if run is not None and self._folds.get(id) != fold:
            self._folds[id] = fold
            run.mark(Mark(0, FOLD, "tracker", fold, run=id))

    def begin(self, id: str, name: Any) -> None:
        """A name such as `fold-2` gives the run's fold."""
        self.use(id)
        if not isinstance(name, str):
            return
        found = re.search(_IN_NAME, name)
        if found:
            self.name_fold(id, int(found[1]))
