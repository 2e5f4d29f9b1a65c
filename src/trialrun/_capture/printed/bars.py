"""Reading a progress bar that runs over the epochs, whose states are a curve.

Any other bar shows a running value, so only its last state counts.
"""

import re
from collections.abc import Sequence

from trialrun._capture.printed.noise import NoiseFilter
from trialrun._capture.printed.numbers import with_plain_numbers
from trialrun._capture.printed.pairs import Pair, ParsedLine, read_line
from trialrun._capture.printed.words import is_result, regex
from trialrun._store.read.terminal_text import LineBuffer, strip_escapes

_STATE = rb"\r[^\r\n]{0,300}?\d%\|[^\r\n|]*\| *(\d{1,9})/(\d+) \[[^\r\n]{0,700}\]"
_EPOCH = rb"(?i)(?<![\w-])epoch[ :\[#]{0,3}\d"
_NAMES_EPOCHS = r"(?i)^\W*(?:training )?epochs?\W*\d+%\||[\d?]epochs?/s|s/epoch"
_EVALUATED = r"(?i)(?<![a-z])(?:val(?:i|id|idat\w+)?|dev|test(?:ing)?|eval(?:uat\w+)?)(?![a-z])"
_NAMES_A_TRAINING = rb"(?i)(?<![a-z])(?:fold|seed|run)\W{0,3}\d"

# The line that takes back the curve of a first bar, which has proved to be an evaluation's.
NO_CURVE = "\ue002\ue002\ue002"


class PrintedLines(LineBuffer):
    """It also gives a line for each state of such a bar that has new results."""

    def __init__(self, followed: Sequence[str]) -> None:
        super().__init__()
        self._spelling = {name.lower(): name for name in followed if name}
        self._words = [name.encode().split(b"_") for name in self._spelling]
        self._is_over_epochs: dict[bytes, bool] = {}  # by a bar's total
        self._done: dict[bytes, int] = {}
        self._has_epochs = False  # a line has counted epochs, or another bar has shown a loss
        # The total of a bar that was taken to count epochs, but may be an evaluation's.
        self._doubted: bytes | None = None
        self._shown: list[Pair] = []  # the results of the last state
        # A bar that shows its first epoch may yet prove to count epochs: its epoch and last state.
        self._held: dict[bytes, tuple[float, bytes]] = {}

    def feed(self, data: bytes) -> bytes:
        if not self._words or b"%|" not in data:
            return self._feed(data)
        lines = b""
        start = 0
        for state in re.finditer(_STATE, data):
            lines += self._feed(data[start : state.start()])
            start = state.start()
            done, total = int(state[1]), state[2]
            # A quick bar never shows more than 0, so the next one is known by its empty state.
            is_bare = not done and b"<?" in state[0] and not self._follows(state[0])
            if done < self._done.get(total, 0) or is_bare:  # a new bar begins
                self._is_over_epochs.pop(total, None)
                self._held.pop(total, None)
                if total == self._doubted:
                    lines += self._take_back()
            self._done[total] = done
            line = self._read(state[0][1:], done, total)
            if line is None:
                self._has_epochs |= b"loss" in state[0].lower()
            else:
                lines += line
                start = state.end()
                super().close()  # the state has drawn over the open line
        return lines + self._feed(data[start:])

    def _feed(self, data: bytes) -> bytes:
        lines = super().feed(data)
        if lines and self._words and not self._has_epochs:
            self._has_epochs = bool(re.search(_EPOCH, lines))
        if self._doubted is not None and re.search(_NAMES_A_TRAINING, lines):
            self._doubted = None
        return lines

    def _take_back(self) -> bytes:
        """The doubted bar has begun again, so it is an evaluation's and gives no curve."""
        self._doubted, self._has_epochs = None, True
        return f"{NO_CURVE}\n".encode()

    def _follows(self, state: bytes) -> bool:
        lowered = state.lower()
        return any(all(word in lowered for word in words) for words in self._words)

    def _read(self, state: bytes, done: int, total: bytes) -> bytes | None:
        """`None` if it is no state of a bar over the epochs. Empty if its results are not new."""
        epoch, held = self._held.pop(total, (None, b""))
        may_count_epochs = held or self._is_over_epochs.get(total, True)
        if not (self._follows(state) and may_count_epochs):
            return None
        text = strip_escapes(state.decode(errors="replace"))
        line = read_line(NoiseFilter().clean(with_plain_numbers(text)) or "", self._spelling)
        followed = [pair.name for pair in line.pairs if pair.name.lower() in self._spelling]
        if not followed:
            return None
        if total not in self._is_over_epochs:
            self._is_over_epochs[total] = self._begins_epochs(text, line, followed, total)
        now = line.places.get("epoch")
        if now is not None and now < done - 1:  # it counts one epoch's batches
            self._is_over_epochs[total] = False
            return None
        if epoch is not None and now == epoch + 1:  # the epoch has changed within one bar
            self._is_over_epochs[total] = True
        if not self._is_over_epochs[total]:
            if now is not None and now <= 1:
                self._held[total] = now, state + b"\n"
            return None
        shown = [pair for pair in line.pairs if is_result(pair.name) or pair.name in followed]
        if shown == self._shown and not held:
            return b""
        self._shown = shown
        return held + state + b"\n"

    def _begins_epochs(
        self, text: str, line: ParsedLine, followed: list[str], total: bytes
    ) -> bool:
        """Whether a new bar counts epochs.

        It does if it says so, or if it shows an evaluation's result and is not that evaluation's.
        """
        if regex(_NAMES_EPOCHS).search(text):
            return True
        is_evaluated = regex(_EVALUATED).search
        if self._has_epochs or is_evaluated(line.lead) or not any(map(is_evaluated, followed)):
            return False
        has_training = any(is_result(p.name) and not is_evaluated(p.name) for p in line.pairs)
        has_title = regex(r"[^\W\d]").search(text.partition("%|")[0])
        if not (has_training or line.places or has_title):
            self._doubted = total
        return has_training or "epoch" not in line.places
