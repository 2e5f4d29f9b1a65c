"""The state of a training: its position, its metrics, and the events that it sends to hooks."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from trialrun._errors import UsageError
from trialrun._log import logger
from trialrun._loop.dispatch import Dispatcher
from trialrun._loop.hook import Hook
from trialrun._loop.kept import KeptModel, preferred
from trialrun._loop.means import Means, Window, held
from trialrun._loop.models import describe
from trialrun._loop.randomness import Randomness
from trialrun._loop.timer import Timer
from trialrun._run.active import current
from trialrun._run.recorder import Recorder
from trialrun._store.write.events import scalar


@lru_cache(4096)
def is_evaluated(name: str) -> bool:
    """Whether a metric's name marks it as a result on held-out data."""
    return re.match(r"(val|valid|validation|eval|test)[_/]", name) is not None


class LoopState:
    """A training's state. `Loop` drives it by iterating, and `FrameworkLoop` by callbacks."""

    _by_framework = False  # if so, the integration records all but what hooks log

    def __init__(self, hooks: list[Hook], model: Any, fold: int | str | None) -> None:
        self.hooks, self.fold = tuple(hooks), fold
        self._dispatcher = Dispatcher(hooks, self)
        #: Returns what a checkpoint saves by default, by name.
        self.objects: Callable[[], dict[str, Any]] = lambda: {"model": model}
        self._open: list[str] = []  # of "loop", "epoch", "step" and "evaluation", outermost first
        self._reset()

    def _reset(self) -> None:
        #: Each counts from 1, and is the one in progress or else the last one done.
        self.step = self.batch = 0
        self.epoch: int | None = None
        self.total_steps: int | None = None
        self.total_epochs: int | None = None
        self.total_batches: int | None = None
        self.stop_reason: str | None = None
        self.cut_short = False
        self.epochs_done = 0
        self._means = Means()
        self._epoch_means = self._means.window()
        self._evaluation: tuple[Means, Window] | None = None
        self.evaluated_batches = 0  # of the evaluation in progress
        self.total_evaluated_batches: int | None = None
        self._passing = False  # a pass over the data has begun and has not reached its end
        self._latest: dict[str, Any] = {}
        self.reported: dict[str, float] = {}  # the latest report of each metric
        self._size: float = 1  # of the current batch
        self._in_batch = self._logged = self._unreported = False
        self._recorder: Recorder | None = None
        self.kept: list[KeptModel] = []  # the best models that hooks have saved or restored
        self._randomness = Randomness()

    @property
    def model(self) -> Any:
        """The model that was given to the loop, or that the framework is training."""
        return self.objects()["model"]

    @property
    def evaluating(self) -> bool:
        return self._evaluation is not None

    @property
    def training(self) -> bool:
        """False before and after a training, and in an evaluation that stands alone."""
        return "loop" in self._open

    @property
    def position(self) -> int:
        """The position of a report: the step, or the epoch in a loop that counts no steps."""
        return self.step or self.epoch or 0

    @property
    def epochs_trained(self) -> float | None:
        """The epochs trained, fractional in mid-epoch so that an epoch's reports stay in order."""
        if self.epoch and self.total_batches and 0 < self.batch < self.total_batches:
            return round(self.epoch - 1 + self.batch / self.total_batches, 6)
        return self.epoch

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's latest value. Reading it waits for the device."""
        return {name: float(scalar(value)) for name, value in self._latest.items()}

    @property
    def means(self) -> dict[str, float]:
        """The means so far of the epoch, or of the evaluation. Reading it waits for the device."""
        return self._current_window().means()

    @property
    def sums(self) -> dict[str, tuple[float, float]]:
        """The weighted total and the weight behind each of the `means`."""
        return self._current_window().sums()

    @property
    def epoch_means(self) -> dict[str, float]:
        """The means so far of the epoch's training steps, also during an evaluation."""
        return self._epoch_means.means()

    def window(self) -> Window:
        """A hook's own means of what the steps log from now on. Its `take()` restarts them."""
        return self._means.window()

    def log(self, values: Mapping[str, Any], *, size: float | None = None) -> None:
        """In a batch, `values` join the means, weighted by `size`, or else the batch's length.

        Anywhere else they are reported at once, and so is a name such as `val_loss` in a training
        step. In a trial, a report raises `Pruned` when the trial is pruned.
        """
        numbers = self._numbers(values)
        self._logged = True
        if size is None:
            size = self._size
        if self._evaluation is not None and self._in_batch:
            for name, value in numbers.items():
                self._evaluation[0].add(name, value, size)
            return
        if self._in_batch:
            for name in list(numbers):
                if not is_evaluated(name):
                    value = self._latest[name] = numbers.pop(name)
                    self._means.add(name, value, size)
                    self._unreported = True
        if numbers:
            self._report({name: scalar(value) for name, value in numbers.items()})

    def stop(self, reason: str = "it was asked to") -> None:
        """Stop training after this step. The code after the batches in this epoch still runs.

        `reason` says why, in a few words.
        """
        self.stop_reason = self.stop_reason or reason

    def report_means(self, means: dict[str, float]) -> None:
        """Report a window's `means`. Only the hooks get them if a framework records its own."""
        self._report(means, recorded=self._by_framework)

    def warn(self, key: str, message: str) -> None:
        """Give the warning `message`, only once for each `key`."""
        logger.warning(message, topic=key, scope=self)

    def keep(
        self, values: Mapping[str, float], by: str, metric: str, as_file: bool = False
    ) -> None:
        """Score the run by `values`, which were reported for a model that a hook has restored.

        `by` names the hook, and the model is the best by `metric`. `as_file`: it was only saved.
        """
        self.kept.append(KeptModel(by, metric, values, as_file))
        # A framework's integration records it instead, as its callbacks may keep others.
        if self._recorder is not None and not self._by_framework:
            best = preferred(self.kept)
            self._recorder.keep(best.values, best.by, best.as_file)

    def expect_snapshots(self) -> None:
        """Note the random state at the start of each pass, which `resume` needs to repeat it."""
        self._randomness.wanted = True

    def snapshot(self) -> dict[str, Any]:
        """What a checkpoint keeps of the loop."""
        batch, sums = 0, {}
        if self.epoch != self.epochs_done:  # it is in mid-epoch, or counts no epochs
            batch, sums = self.batch, self._epoch_means.sums()
        return {
            "step": self.step,
            "epochs": self.epochs_done,
            "batch": batch,
            "sums": sums,
            "metrics": self.metrics,
            "randomness": self._randomness.state(),
        }

    def hook_states(self) -> dict[str, dict[str, Any]]:
        """What a checkpoint keeps of the hooks."""
        return self._dispatcher.states()

    def resume(self, snapshot: dict[str, Any], hook_states: dict[str, dict[str, Any]]) -> None:
        """Go on from a `snapshot` and its `hook_states`. It must precede any `on_loop_begin`."""
        self.step, self.batch = snapshot["step"], snapshot["batch"]
        self.epochs_done, self._dispatcher.saved = snapshot["epochs"], hook_states
        if self._by_framework:  # a framework can only start an epoch at its beginning
            self.step, self.batch = self.step - self.batch, 0
        if self.epoch is not None:
            self.epoch = self.epochs_done
            if self.batch > 0:
                self.epoch += 1
        self._latest = dict(snapshot["metrics"])
        self._randomness.load(snapshot["randomness"])
        if self.batch:
            self._epoch_means.settled = snapshot["sums"]
        else:
            self._randomness.caught_up()

    def _current_window(self) -> Window:
        if self._evaluation is not None:
            return self._evaluation[1]
        return self._epoch_means

    def _numbers(self, values: Mapping[str, Any]) -> dict[str, Any]:
        if not hasattr(values, "items"):
            raise UsageError(f"log takes a dict such as {{'loss': 0.5}}, got {values!r:.60}.")
        numbers = {}
        for name, value in values.items():
            try:
                numbers[str(name)] = held(value)
            except Exception:
                rule = "a metric is one number"
                logger.warning(
                    f"{rule}, but {name!r} got {value!r:.60}. It is left out.",
                    topic=name,
                    scope=self,
                )
        return numbers

    def _report(self, values: dict[str, float], recorded: bool = False) -> None:
        """Record `values` and call the hooks. `recorded`: automatic capture has them already."""
        if self._open[-1:] == ["epoch"]:  # first, as a prune may follow from `values`
            self._report_epoch()
        self._latest.update(values)
        self.reported.update(values)
        recorder = self._recorder
        if recorder is None or not (self.training or recorder.run is current()):
            recorder = self._recorder = Recorder(fold=self.fold)
        try:
            if not recorded:
                if self.epoch is None and self.training:
                    self._record_progress()
                recorder.log(values, self.position, self.epochs_trained, judged=not self.cut_short)
        finally:
            if self.training:
                self._dispatcher.tell("on_report", values)

    def _report_epoch(self) -> None:
        unreported, self._unreported = self._unreported, False
        if unreported and not self._by_framework:
            means = self._epoch_means.means()
            if means:
                self._report(means)

    def _begin(self, epochs: int | None, steps: int | None, by_epochs: bool) -> None:
        if self._open:
            raise UsageError(
                "this loop is running already. Make another Loop for a training inside a training; "
                "to end one whose iterator you hold on to, put it in a `with loop:` block."
            )
        self._reset()
        self.total_epochs, self.total_steps = epochs, steps
        if by_epochs:
            self.epoch = 0
        self._recorder = Recorder(fold=self.fold)
        if not self._by_framework:
            self._recorder.begin(self.model)
        self._open.append("loop")
        self._dispatcher.begin()
        if not self._by_framework:
            self._recorder.keep(None)
        model = self.model
        if model is not None and not self._by_framework:
            self._recorder.describe(lambda: describe(model))
        self._record_progress()

    def _begin_epoch(self) -> None:
        if self.epoch == self.epochs_done:  # else it resumes in mid-epoch
            self._epoch_means.take()
            self.epoch, self.batch = self.epochs_done + 1, 0
        self._logged = False
        self._enter("epoch")

    def _begin_step(self, size: float) -> None:
        self.step += 1
        self.batch += 1
        self._enter("step")
        self._size, self._in_batch, self._logged = size, True, False

    def _end_step(self) -> None:
        self._in_batch, self._logged = False, True
        self._dispatcher.call_due(Timer.after_step, self.step)
        self._exit()
        self._logged = False

    def _end_epoch(self) -> None:
        self._logged = False
        self._report_epoch()
        self._dispatcher.call_due(Timer.after_epoch, self.epoch or 0)
        if self.stop_reason is None or self._epoch_is_whole():
            self.epochs_done += 1
        self._record_progress()
        self._exit()

    def _epoch_is_whole(self) -> bool:
        return not self._passing or self.batch == self.total_batches

    def _expect(self, batches: int | None) -> None:
        """A pass through the data begins, which will end at batch number `batches`."""
        self.total_batches, self._passing = batches, True
        if batches is not None and self.epoch and self.total_epochs:
            self.total_steps = self.step - self.batch
            self.total_steps += batches * (self.total_epochs - self.epoch + 1)

    def _begin_evaluation(self, batches: int | None) -> None:
        if self._evaluation is not None:
            raise UsageError("an evaluation is running already, and they do not nest.")
        means = Means()
        self._evaluation, self.evaluated_batches, self.total_evaluated_batches = (
            (means, means.window()),
            0,
            batches,
        )
        self._outer_batch = self._size, self._in_batch
        self._in_batch = False
        self._enter("evaluation")

    def _end_evaluation_step(self) -> None:
        self._in_batch = False
        self.evaluated_batches += 1
        self._dispatcher.tell("on_evaluation_step")

    def _end_evaluation(self, prefix: str, recorded: bool = False) -> None:
        means = {}
        for name, mean in self.means.items():
            if not is_evaluated(name):
                name = prefix + name
            means[name] = mean
        self._in_batch, self._logged = False, True
        self._latest.update(means)
        self._exit()
        if means:
            self._report(means, recorded)

    def _enter(self, part: str) -> None:
        self._open.append(part)
        self._dispatcher.tell(f"on_{part}_begin")

    def _exit(self) -> None:
        part = self._open[-1]
        try:
            self._dispatcher.end(f"on_{part}_end")
        finally:
            self._open.pop()
            if not self._open:
                self._open = []  # `_guard` tells one training from the next by this list
            if part == "evaluation":
                self._evaluation = None
                self._size, self._in_batch = self._outer_batch
            elif part == "loop" and self._recorder is not None and not self._by_framework:
                self._record_progress()
                self._recorder.end_at(self.position, self.epoch or 0)

    def _leave(self, depth: int) -> None:
        """End what a `break` or an exception left open. A step or epoch that logged counts."""
        while len(self._open) > depth:
            self.cut_short, self._in_batch, part = True, False, self._open[-1]
            if part == "epoch" and self._logged and self._epoch_is_whole():
                self.epochs_done = self.epoch or 0
            if part == "step" and not self._logged:
                self.step, self.batch = self.step - 1, self.batch - 1
            self._exit()
            self._logged = False
        if self._open:  # an outer part may well go on
            self.cut_short = False

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """End whatever began inside on an exception, including an abandoned generator's exit."""
        opened, depth = self._open, len(self._open)
        try:
            yield
        except BaseException:
            if opened is self._open:  # else that training has ended, and this may be another
                self._leave(depth)
            raise

    def _record_progress(self) -> None:
        recorder = self._recorder
        if recorder is None or self._by_framework:
            return
        unit, before, done, planned = "epochs", recorder.epoch, self.epochs_done, self.total_epochs
        if self.epoch is None:
            unit, before, done, planned = "steps", recorder.step, self.step, self.total_steps
        if planned:
            planned += before
        recorder.describe(lambda: {f"{unit}_done": before + done, f"{unit}_planned": planned})
