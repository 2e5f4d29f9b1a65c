"""`Loop`, the wrapper for a user's own training loop."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Self

from trialrun._log import logger
from trialrun._loop.batches import Batches, IterableBatches, size_of, source_of
from trialrun._loop.dispatch import read_hooks
from trialrun._loop.history import History
from trialrun._loop.hook import Hook
from trialrun._loop.progress import Progress
from trialrun._loop.state import LoopState
from trialrun._values.validation import read_count


class Loop(LoopState):
    """Counts the epochs and steps of your own loop, keeps its means, and calls its hooks.

    `progress` adds a progress bar and `history` a history, unless one is among the `hooks`. `model`
    is what hooks save and restore by default. Results go to the active run, if there is one, under
    `fold` if that is given.
    """

    def __init__(
        self,
        hooks: Hook | Iterable[Hook] | None = None,
        *,
        model: Any = None,
        progress: bool = True,
        history: bool = True,
        fold: int | str | None = None,
    ) -> None:
        listed = read_hooks(hooks)
        for wanted, kind in ((history, History), (progress, Progress)):
            if wanted and not any(isinstance(hook, kind) for hook in listed):
                listed.insert(0, kind())
        super().__init__(listed, model, fold)
        #: The `History` hook, if there is one.
        self.history = next((hook for hook in listed if isinstance(hook, History)), None)
        self._skip = 0  # batches that were trained on before the checkpoint

    def epochs(self, count: int | None = None) -> Iterator[int]:
        """The epochs' numbers, from 1. With no `count`, it goes on until it is stopped."""
        count = read_count("the number of epochs", count, least=0)
        with self._guard():
            self._begin(count, None, by_epochs=True)
            self._skip = self.batch
            while self.stop_reason is None and (count is None or self.epochs_done < count):
                self._begin_epoch()
                yield self.epochs_done + 1
                self._leave(2)
                self._pass_over(self._skip)  # zero, unless the data has shrunk
                self._end_epoch()
            self._exit()

    def steps(self, count: int | None = None) -> Iterator[int]:
        """The numbers of `count` steps, from 1, for a loop that fetches its own data, if any."""
        with self._guard():
            for _ in self._train(IterableBatches(itertools.count()), count, repeat=False):
                yield self.step

    def batches(
        self,
        data: Any,
        *,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        steps: int | None = None,
        repeat: bool = False,
    ) -> Iterator[Any]:
        """Yield a batch for each step of an epoch or, outside `epochs`, of the whole training.

        `data` is any iterable of batches. With `batch_size` it is an array, or a tuple or dict of
        arrays, and the last batch may be short. It ends after `steps`, or at the end of the data
        unless `repeat` is set.

        `shuffle` gives the arrays' rows a new order on each pass, which `seed` fixes.
        """
        return self._train(source_of(data, batch_size, shuffle, seed), steps, repeat)

    def evaluate(
        self,
        data: Any,
        *,
        batch_size: int | None = None,
        steps: int | None = None,
        prefix: str | None = None,
    ) -> Iterator[Any]:
        """Batches in evaluation mode. The means of what they log are reported at the end.

        Their names get `prefix`: by default `val_` during a training, and `eval_` outside one.

        `data` and `batch_size` are as in `batches`. `steps` limits the number of batches.
        """
        source, steps = source_of(data, batch_size, False, 0), read_count("steps", steps)
        if prefix is None:
            prefix = "val_" if self._open else "eval_"
        with self._guard():
            self._begin_evaluation(_least(source.length, steps))
            for batch in itertools.islice(source.open((), 0)[0], steps):
                self._size, self._in_batch = size_of(batch), True
                yield batch
                self._end_evaluation_step()
            self._mention_shortfall(self.evaluated_batches, steps)
            self._end_evaluation(prefix)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """End the loop. Needed only if an iterator is kept in a variable and outlives its `for`."""
        self._leave(0)

    def _train(self, source: Batches, steps: int | None, repeat: bool) -> Iterator[Any]:
        steps = read_count("steps", steps, least=0)
        total = steps
        if not repeat:
            total = _least(source.length, steps)
        alone = self._open[-1:] != ["epoch"]
        with self._guard():
            if alone:
                self._begin(None, total, by_epochs=False)
                self._skip = self.batch
            start, depth = self.batch - self._skip, len(self._open)
            last = left = None
            if total is not None:
                last = start + total
            if steps is not None:
                left = max(steps - self._skip, 0)
            self._expect(last)
            if self.stop_reason is None:
                for batch in itertools.islice(self._draw(source, repeat), left):
                    self._begin_step(size_of(batch))
                    yield batch
                    self._leave(depth + 1)
                    self._end_step()
                    if self.stop_reason is not None:
                        break
                else:
                    self._pass_over(min(self._skip, steps or 0))
                    self._ran_out(self.batch - start, steps)
            if alone:
                if self.history is None:  # else it has reported the means as they came
                    self._report_epoch()
                self._exit()

    def _draw(self, source: Batches, repeat: bool) -> Iterator[Any]:
        for turn in itertools.count():
            if turn > 0 and not repeat:
                return
            if source.length and self._skip >= source.length:
                self._pass_over(source.length)
                continue
            self._randomness.begin_pass()
            batches, count = source.open((self.epoch or 0, turn), self._skip)
            self._pass_over(count)
            for batch in batches:
                count += 1
                yield batch
            if not count:
                return

    def _pass_over(self, count: int) -> None:
        self._skip -= count
        if count > 0:  # the checkpoint holds their sums
            self._unreported = True
        if not self._skip:
            self._randomness.caught_up()

    def _ran_out(self, count: int, asked: int | None) -> None:
        if count or asked == 0:
            self._passing = False
            self._mention_shortfall(count, asked)
            return
        message = f"the data gave no batch, after {self.step} steps in all."
        if self.step > 0:
            message += " A generator is used up by one pass: make it inside the epoch."
        logger.warning(message, topic="empty", scope=self)
        self.stop("the data ran out")

    def _mention_shortfall(self, count: int, asked: int | None) -> None:
        if asked is not None and count < asked:
            logger.warning(
                f"the data ended after {count} of the {asked} steps asked for.",
                topic="short",
                scope=self,
            )


def _least(*counts: int | None) -> int | None:
    return min((count for count in counts if count is not None), default=None)
