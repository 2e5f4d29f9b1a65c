"""Which fold of a cross-validation a printed line belongs to."""

from collections.abc import Collection

from trialrun._capture.printed.pairs import ParsedLine
from trialrun._capture.printed.words import is_result, regex

Fold = float | str | None

OVER_FOLDS = r"(?i)\b(?:overall|average|mean|summary|across|folds|cv|cross.validation|oof)\b"
_AFTER_FOLDS = r"\b(?:retrain|refit|(?:all|full|whole|entire) (?:\w+ )?data|final model)"
_ENDED = r"(?i)\b(?:done|finished|completed?|end)\b"


class FoldTracker:
    def __init__(self) -> None:
        self.fold: Fold = None  # for the lines that name none
        self.has_trained = False  # as is known from elsewhere than the printed lines
        self.is_late = False  # folds are named after their trainings, which may print nothing
        self._repeats: list[float] = []  # the first and the latest
        self._trails: bool | None = None  # a fold's line comes after its training, not before
        self._with_own_fold: set[str] = set()  # the names on lines that give a fold
        self._names: set[str] = set()  # in this fold

    def current(self, begins_training: bool = False) -> Fold:
        """The fold of what a library or a tracker reports now."""
        self.has_trained |= begins_training
        return None if self.is_late else self.fold

    def follow(self, line: ParsedLine, has_trained: bool) -> Fold:
        """The fold of this line. `has_trained` if results with an epoch or a step came before."""
        places, names = line.places, {pair.name for pair in line.pairs}
        if "repeat" in places:
            self._repeats = [*self._repeats[:1], places["repeat"]]
        if "fold" in places:
            if self._trails is None:
                concludes = any(map(is_result, names)) or bool(regex(_ENDED).search(line.lead))
                self._trails = has_trained and concludes
                is_midway = bool(places.keys() - {"fold", "repeat"})
                self.is_late = self._trails or (self.has_trained and concludes and not is_midway)
            fold: Fold = places["fold"]
            if len(set(self._repeats)) > 1:
                fold = f"{self._repeats[-1]:g}/{fold:g}"
            self._with_own_fold |= names
            is_over = self._trails or (names and regex(_ENDED).search(line.lead))
            self._enter(None if is_over else fold, names)
            return fold
        if self.fold is None:
            return None
        self._enter(None if not places and self._closes(line.lead, names) else self.fold, names)
        # In `Fold 3: acc=0.3` and then `acc=0.7`, the second is over all the folds.
        return None if not places and names & self._with_own_fold else self.fold

    def _closes(self, lead: str, names: Collection[str]) -> bool:
        is_first_here = names and self._names.isdisjoint(names)  # as in each fold's `Overall: ...`
        return not is_first_here and bool(regex(f"{OVER_FOLDS}|{_AFTER_FOLDS}").search(lead))

    def _enter(self, fold: Fold, names: set[str]) -> None:
        self._names = names if fold != self.fold else self._names | names
        self.fold = fold
