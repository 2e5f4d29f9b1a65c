"""The verbose lines of scikit-learn's searches, which score each candidate on each fold."""

import math

from trialrun._capture.printed.words import NUMBER, regex

_FITTING = r"Fitting \d+ folds for each of \d+ candidates, totalling (\d+) fits"
_LINE = r"\[CV(?: \d+/\d+(?:; \d+/\d+)?)?\] (START|END)?[ .]*(.*)"
_SCORE = rf"([\w.-]+)(?:=|: )(?:\((?:train={NUMBER}, )?test=)?({NUMBER})"


class Candidates:
    """Gives the mean score of a search's best candidate, which is the model that it leaves."""

    def __init__(self) -> None:
        self._scores: dict[str, list[dict[str, float]]] = {}  # by the candidate's parameters
        self._awaited: int | None = None  # fits, if the search has announced them
        self._is_outdated = False

    def read(self, text: str) -> dict[str, float] | None:
        """`None` for a line that is not a search's. Else its result, once that is known."""
        if "[CV" not in text and "Fitting " not in text:
            return None
        if text.count("[CV") > 1:  # one worker has printed before another's newline
            results = [self.read(f"[CV{part}") or {} for part in text.split("[CV")[1:]]
            return max(results, key=len)
        if fitting := regex(_FITTING).search(text):
            self._scores, self._awaited, self._is_outdated = {}, int(fitting[1]), False
            return {}
        if not (line := regex(_LINE).search(text)):
            return None
        if line[1] != "END":
            return {} if line[1] else None
        parameters, _, rest = line[2].partition("total time=")[0].rpartition(";")
        if scores := regex(_SCORE).findall(rest):
            fit = {name: float(value) for name, value in scores}
            self._scores.setdefault(parameters, []).append(fit)
        if self._awaited is None:
            return {}
        self._awaited -= 1
        if self._awaited:
            return {}
        self._awaited = None
        return self.result()

    def result(self, later: frozenset[str] = frozenset()) -> dict[str, float]:
        """For a search that has ended. The script is about to print the metrics named `later`."""
        if self._awaited is not None:  # a worker's lines may come after the script's own result
            names = {name for fits in self._scores.values() for name in fits[0]}
            self._is_outdated = self._is_outdated or bool(later & names)
            return {}
        means = [_means(fits) for fits in self._scores.values()]
        self._scores = {}
        if self._is_outdated or not means:
            self._is_outdated = False
            return {}
        if len(means) == 1:
            return means[0]
        if len(means[0]) > 1:  # the lines do not say which score chooses the model
            return {}
        [name] = means[0]
        scores = [each.get(name, math.nan) for each in means]
        return {name: max((score for score in scores if score == score), default=math.nan)}


def _means(fits: list[dict[str, float]]) -> dict[str, float]:
    return {name: sum(fit.get(name, math.nan) for fit in fits) / len(fits) for name in fits[0]}
