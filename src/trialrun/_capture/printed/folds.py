"""The marks that printed lines leave of a cross-validation's folds."""

import math
import time
from collections.abc import Callable

from trialrun._capture.fold_order import FOLDS_ARE_OVER
from trialrun._capture.printed.pairs import ParsedLine
from trialrun._capture.printed.words import EPOCHS, is_result, regex
from trialrun._store.marks import AFTER, BEFORE, FOLD, OVER, SEEDS, Fold, Mark

_ENDED = r"(?i)\b(?:done|finished|completed?|end(?:ed)?|took|saved|results?)\b"
_BEGUN = r"(?i)\b(?:start|begin|running|training|processing|fitting)"
_PLANNED = r"(?i)\bfold\W{0,3}\d+\s*(?:/|of|out of)\s*(\d{1,6})\b"
_RECALLED = r"(?i)\b(?:best|worst)\W+(?:(?:is|was|in|at|from)\s+)?(?:fold|seed)\b"
_SEED = r"(?i)(?<![\w/.-])seed[ :=#]{0,3}(\d{1,15})(?!\w|\.\d)(?:/\d+)?"
_MOST_SEEDS = 1_000  # changes of the seed that are marked

# Given a mark, and the number of folds if its line announces that.
OnMark = Callable[[Mark, int | None], None]


class FoldLines:
    def __init__(self, on_mark: OnMark) -> None:
        self._on_mark = on_mark
        self.named: Fold = None  # by the latest line that named one
        self._repeats: list[float] = []  # the first and the latest

    def follow(self, line: ParsedLine, text: str) -> Mark | None:
        """Mark what the line says of folds. Returns the mark of the fold that it names."""
        places = line.places
        if "repeat" in places:
            self._repeats = [*self._repeats[:1], places["repeat"]]
        if "fold" not in places:
            if self.named is not None and not places and regex(FOLDS_ARE_OVER).search(line.lead):
                self._on_mark(Mark(time.time(), OVER, "printed"), None)
            return None
        fold: Fold = places["fold"]
        if len(set(self._repeats)) > 1:
            fold = f"{self._repeats[-1]:g}/{fold:g}"
        mark = Mark(time.time(), FOLD, "printed", fold, _place_of(line))
        is_within_epoch = bool(places.keys() - {"fold", "repeat", *EPOCHS})
        if regex(_RECALLED).search(text) or (is_within_epoch and fold == self.named):
            return mark
        planned = regex(_PLANNED).search(text)
        count = int(planned[1]) if planned else None
        self._on_mark(mark, count)
        self.named = fold
        return mark


class SeedLines:
    """Marks each seed as a fold. If no second seed follows, the reader of marks ignores it."""

    def __init__(self, on_mark: OnMark) -> None:
        self._on_mark = on_mark
        self._last: int | None = None
        self._count = 0
        self._seeded_epoch = math.nan  # the last that was announced before the latest seed
        self._epochs: list[float] = []  # the last three announced, from the latest seed's on

    def follow(self, line: ParsedLine, text: str) -> tuple[ParsedLine, bool]:
        """Returns the line without its seed, and whether the seed has changed."""
        self._note_epoch(line)
        if "eed" not in text and "EED" not in text:
            return line, False
        named = regex(_SEED).search(text)
        if named is None or regex(_RECALLED).search(text) or self._count >= _MOST_SEEDS:
            return line, False
        line = line._replace(lead=regex(_SEED).sub("", line.lead))
        before = self._last
        self._last = int(named[1])
        if before == self._last:
            return line, False
        is_next_epoch = self._epochs == [self._seeded_epoch, self._seeded_epoch + 1]
        self._epochs = self._epochs[-1:]
        self._seeded_epoch = self._epochs[0] if self._epochs else math.nan
        if is_next_epoch:  # one training, which seeds each of its epochs
            return line, False
        self._count += 1
        self._on_mark(Mark(time.time(), FOLD, SEEDS, self._last, _place_of(line)), None)
        return line, before is not None

    def _note_epoch(self, line: ParsedLine) -> None:
        """Only of a line that announces an epoch. One with results may sum up a whole training."""
        epoch = line.places.get("epoch")
        if epoch is None or any(is_result(pair.name) for pair in line.pairs):
            return
        if self._epochs[-1:] != [epoch]:
            self._epochs = [*self._epochs[-2:], epoch]


def _place_of(line: ParsedLine) -> str:
    """Whether the line comes before or after its fold's work. Empty if it does not tell."""
    if line.places.keys() - {"fold", "repeat"}:
        return ""
    if any(is_result(pair.name) for pair in line.pairs) or regex(_ENDED).search(line.lead):
        return AFTER
    is_bare = not line.pairs and not regex(r"\w").search(line.lead)
    if is_bare or regex(_BEGUN).search(line.lead):
        return BEFORE
    return ""
