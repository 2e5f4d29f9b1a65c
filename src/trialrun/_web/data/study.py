"""A study as its page needs it: its trials, their ranking, and which flags mattered."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._errors import TrialrunError, UsageError
from trialrun._flags.flag import canonical
from trialrun._search.domains import Domain
from trialrun._search.objective import Objective, mean
from trialrun._search.requirement import is_met
from trialrun._status import Status
from trialrun._store.catalog.judged import final_metrics
from trialrun._store.catalog.ranking import (
    Result,
    front_of,
    has_diverged,
    nearest_miss,
    ranking,
    results_of,
)
from trialrun._store.record import Record, stored
from trialrun._store.studies import StudyFolder
from trialrun._study.reporting.state import StudyState, state_of
from trialrun._study.scores.results import load_search
from trialrun._values.conversion import identity
from trialrun._web.data.catalog_cache import REST, LiveCatalog, NotFound
from trialrun._web.data.metric_names import by_interest
from trialrun._web.data.series import Series
from trialrun._web.data.tail import RunData


class StudySummary:
    """A study's ranking from its run summaries. It works even if the study's folder is damaged."""

    def __init__(self, root: Path, name: str, trials: Sequence[Record]) -> None:
        self.folder, self.name = StudyFolder(root, name), name
        self.trials = sorted((t for t in trials if not t.archived), key=lambda t: t.trial or 0)
        self.settings, self.objective, self.problem = {}, Objective(), None
        try:
            self.settings = self.folder.settings()
            self.objective = Objective.from_settings(self.settings)
        except TrialrunError as error:
            if self.folder.exists():
                self.problem = str(error)
        self.metric, self.ranked = self.objective.metric, ranking(self.trials, self.objective)

    @cached_property
    def points(self) -> dict[Record, list[Record]]:
        """The runs of each setting, by the first of them."""
        runs: dict[str, list[Record]] = {}
        for trial in self.trials:
            runs.setdefault(stored(trial).get("repeat_of", trial.id), []).append(trial)
        scored = {first: result.runs for first, result in self.scored.items()}
        return {each[0]: scored.get(each[0], each) for each in runs.values()}

    @cached_property
    def scored(self) -> dict[Record, Result]:
        """The settings whose runs have all completed, by the first of them."""
        return {each.record: each for each in results_of(self.trials, self.objective)}

    @cached_property
    def incomplete(self) -> set[Record]:
        """The completed runs of each setting that lacks some of its repeats."""
        if not self.metric or self.objective.repeats <= 1:
            return set()
        lacking = (runs for first, runs in self.points.items() if first not in self.scored)
        return {run for runs in lacking for run in runs if run.status == Status.COMPLETED}

    @property
    def has_folds(self) -> bool:
        return any("fold_means" in stored(trial) for trial in self.trials)

    @cached_property
    def front(self) -> list[Result]:
        return front_of(self.trials, self.objective)

    @cached_property
    def disqualified(self) -> set[Record]:
        """The runs of each completed setting that breaks the requirement."""
        firsts = (first for first, each in self.scored.items() if not is_met(each.excesses))
        return {run for first in firsts for run in self.points.get(first, ())}

    @cached_property
    def nearest(self) -> Record | None:
        """The trial that comes closest to the requirement, if none meets it."""
        if self.ranked:
            return None
        result = nearest_miss(self.trials, self.objective)
        if result:
            return result.record
        return None

    @cached_property
    def state(self) -> StudyState:
        return state_of(self.folder, self.trials)

    @property
    def tally(self) -> list[tuple[str, int]]:
        """How many runs have each status."""
        counts: Counter[str] = Counter()
        for trial in self.trials:
            if trial.status == Status.COMPLETED and has_failed(trial):
                counts["diverged"] += 1
            else:
                counts[trial.status] += 1
        return counts.most_common()


def has_failed(trial: Record) -> bool:
    """It crashed, or its score is not finite."""
    return has_diverged(trial) or trial.status in (Status.FAILED, Status.LOST)


class StudyData(StudySummary):
    def __init__(self, catalogs: LiveCatalog, name: str, charted: str = "") -> None:
        """The charts show the metric `charted`: by default the objective, or else any."""
        try:
            trials = catalogs.catalog().trials(name)
        except UsageError as error:
            raise NotFound(str(error)) from None
        super().__init__(catalogs.root, name, trials)
        self._catalogs, self._readings = catalogs, dict[Path, RunData]()
        self.metrics = by_interest({name: None for trial in self.trials for name in trial.metrics})
        self.charted = self.metric or next(iter(self.metrics), None)
        if charted and charted in self.metrics:
            self.charted = charted

    def reading(self, trial: Record) -> RunData:
        if trial.dir not in self._readings:
            self._readings[trial.dir] = self._catalogs.run_cache.read(trial.dir)
        return self._readings[trial.dir]

    @cached_property
    def curve_name(self) -> str | None:
        """The charted metric; or if that is logged once, an objective that has a curve."""
        counts = [stored(trial).get("statistics", {}) for trial in self.trials]
        names = [self.charted]
        if self.charted in self.objective.names:
            names += self.objective.names
        return next((n for n in names if any(n in c and c[n][3] > 1 for c in counts)), None)

    def curves(self, trial: Record) -> list[Series]:
        """A trial's curves of that metric, one for each fold."""
        return list(self.reading(trial).metrics.get(self.curve_name or "", {}).values())

    def own_result(self, trial: Record) -> float | None:
        """A run's score, or else the final value of its curve."""
        if trial.score is not None and self.charted == self.metric:
            return trial.score
        values: dict[Any, float] = final_metrics(trial) | stored(trial).get("scores", {})
        return values.get(self.charted)

    def results(self, first: Record) -> list[float]:
        """Of a setting's completed runs, or else of its first run so far."""
        runs = [run for run in self.points[first] if run.status == Status.COMPLETED] or [first]
        return [value for value in map(self.own_result, runs) if value is not None]

    def result(self, first: Record) -> float | None:
        """The mean of a setting's results; `None` unless finite."""
        values = self.results(first)
        if not values:
            return None
        value = mean(values)
        if math.isfinite(value):
            return value
        return None

    def failure(self, first: Record) -> Record | None:
        return next(filter(has_failed, self.points[first]), None)

    @cached_property
    def space(self) -> dict[str, Domain]:
        with suppress(TrialrunError):
            return load_search(self.folder, ()).space
        return {}

    @cached_property
    def searched(self) -> list[str]:
        """The flags that the search varied, as the trials spell them."""
        values: dict[str, set[Any]] = {}
        given = {name for trial in self.points for name in stored(trial).get("inputs") or ()}
        for trial in self.points:
            for name, value in trial.flags.items():
                if not self.space or canonical(name) in self.space or name in given:
                    values.setdefault(name, set()).add(identity(value))
        return [name for name, seen in values.items() if len(seen) > 1]

    def importance_result(self, seconds: float | None) -> ImportanceResult:
        """Flag importances. If fitting takes over `seconds`, the previous result is returned."""
        ended = tuple(trial for trial in self.trials if trial.status != Status.RUNNING)
        return _importance_cache(self.folder.root, self.name, self.explained).compute(
            ended, seconds
        )

    @property
    def explained(self) -> str:
        """The objective whose importances are shown."""
        if self.charted in self.objective.names:
            return self.charted
        return self.objective.name


class ImportanceResult(NamedTuple):
    shares: dict[str, float]
    failure_shares: dict[str, float]
    saved: float  # the share of the training that pruning saved
    current: bool


class _ImportanceCache:
    def __init__(self, folder: StudyFolder, objective: str) -> None:
        self._folder, self._objective, self._lock = folder, objective, threading.Lock()
        self._due = 0.0
        self._answer: tuple[Any, dict[str, float], dict[str, float], float] = (None, {}, {}, 0.0)

    def compute(self, trials: tuple[Record, ...], seconds: float | None) -> ImportanceResult:
        key = [(trial.id, trial.status, trial.attempt) for trial in trials]
        if seconds is None and self._answer[0] != key:
            self._work(key, trials)
        with self._lock:
            if self._answer[0] != key and time.monotonic() > self._due:
                self._due = math.inf
                thread = threading.Thread(target=self._work, args=(key, trials), daemon=True)
                thread.start()
                thread.join(seconds)
        weighed, shares, failure_shares, saved = self._answer
        return ImportanceResult(shares, failure_shares, saved, weighed == key)

    def _work(self, key: Any, trials: tuple[Record, ...]) -> None:
        from trialrun._gp.importance import importances
        from trialrun._study.reporting.summary_text import training_saved

        began = time.monotonic()
        try:
            search = load_search(self._folder, trials)
            at = 0
            if self._objective in search.further:
                at = list(search.further).index(self._objective) + 1
            shares: dict[str, float] = {}
            failure_shares: dict[str, float] = {}
            if len(search.space) > 1:
                shares, failure_shares = importances(search)[at]
            self._answer = key, shares, failure_shares, training_saved(search)
        except TrialrunError:
            self._answer = key, {}, {}, 0.0
        finally:  # a search that ends a trial each second must not keep a core fitting
            self._due = time.monotonic() + REST * (time.monotonic() - began)


@lru_cache(maxsize=64)
def _importance_cache(root: Path, name: str, objective: str) -> _ImportanceCache:
    return _ImportanceCache(StudyFolder(root, name), objective)
