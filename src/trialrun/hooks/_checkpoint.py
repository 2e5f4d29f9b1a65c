"""Saving checkpoints, and resuming from them."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from trialrun._errors import TrialrunError, UsageError, suggest
from trialrun._log import logger
from trialrun._loop.hook import SAVES, Hook
from trialrun._loop.loop import Loop
from trialrun._loop.models import load_all, named, save_all
from trialrun._run.active import current, is_further_rank, run_dir
from trialrun._search.objective import Objective
from trialrun._store.layout import StrPath
from trialrun._values.validation import read_count
from trialrun.hooks._checkpoint_folder import CheckpointFolder, SavedCheckpoint

_trainings: Counter[Any] = Counter()  # trainings in this process, by run, attempt and fold


class Checkpoint(Hook):
    """Saves as often as `every` says and at the end, and resumes from the last checkpoint.

    `objects` is a model, or a dict of models, optimisers and schedulers; by default the loop's.
    `save` and `load` take a folder, and handle anything else. The last `keep` checkpoints stay;
    with `best`, a metric's name, the best `keep` and the last, and the run is scored by the best.
    `folder` lies in `tr.run_dir()`.

    `direction` is "minimize" or "maximize", for a metric whose name does not tell. Without
    `resume`, the training starts from the beginning.
    """

    _rank = SAVES

    def __init__(
        self,
        objects: Any = None,
        *,
        every: int | str = "1m",
        keep: int | None = 2,
        best: str | None = None,
        direction: str | None = None,
        folder: StrPath | None = None,
        resume: bool = True,
        save: Callable[[Path], object] | None = None,
        load: Callable[[Path], object] | None = None,
    ) -> None:
        super().__init__(every)
        if (save is None) != (load is None):
            raise UsageError("give both save= and load=, or neither. Each takes a folder.")
        self._objects = {}
        if objects is not None:
            self._objects = named(objects)
        self._keep = read_count("keep", keep)
        self._goal = None
        if best is not None:
            self._goal = Objective.of_metric(best, direction)
        self._folder, self._resume, self._save, self._load = folder, resume, save, load
        self._loop: Loop | None = None
        self._kept: dict[SavedCheckpoint, float | None] = {}  # oldest first, each with its score

    @property
    def last(self) -> Path | None:
        """The latest checkpoint's folder."""
        if not self._kept:
            return None
        return max(self._kept).path

    @property
    def best(self) -> Path | None:
        """The folder of the checkpoint with the best value of the `best` metric."""
        return next((saved.path for saved in self._ranked()), None)

    def load(self, checkpoint: StrPath | None) -> None:
        """Put a `checkpoint`, such as `.best`, back into the objects."""
        if checkpoint is None or not Path(checkpoint).is_dir():
            raise UsageError(f"there is no checkpoint at {checkpoint}.")
        load_all(self._things(), Path(checkpoint))
        if self._load is not None:
            self._load(Path(checkpoint))

    def _prepare(self, loop: Loop) -> None:
        if sum(isinstance(hook, Checkpoint) for hook in loop.hooks) > 1:
            raise UsageError("a loop takes one Checkpoint. With best=, it keeps the last one too.")
        self._loop, self._kept, self._due = loop, {}, False
        self._reported_at = -1  # the position of the latest report
        self._reported: dict[str, float] = {}  # all that was reported there
        self._values: dict[SavedCheckpoint, dict[str, float]] = {}  # the same, for each checkpoint
        self._things()
        self._stored = CheckpointFolder(self._choose_folder(loop))
        self._saved_at = self._place(loop)
        loop.expect_snapshots()
        found = self._stored.saved()
        if not (self._resume and found):
            return
        self._carry_on(loop, found)
        for saved in found:
            with suppress(OSError, ValueError, KeyError, TypeError):
                state = saved.state()
                self._kept[saved] = state["score"]
                self._values.setdefault(saved, self._values_in(state))

    def on_report(self, loop: Loop, values: Mapping[str, float]) -> None:
        if self._goal is None:
            return
        if self._reported_at != loop.position:
            self._reported_at, self._reported = loop.position, {}
        self._reported.update(values)
        value = values.get(self._goal.name)
        if value is None:
            return
        rivals, to_beat = self._ranked()[: self._keep], None
        if len(rivals) == self._keep:
            to_beat = self._kept[rivals[-1]]
        if self._goal.loss(value) < self._goal.loss(to_beat):
            self._due = True

    def on_due(self, loop: Loop) -> None:
        self._due = True

    def on_step_end(self, loop: Loop) -> None:
        if self._due and not loop.cut_short:
            self._write(loop)

    on_epoch_end = on_step_end

    def on_loop_end(self, loop: Loop) -> None:
        if self._folder is None and (not loop.cut_short or current() is not None):
            _trainings[self._home] += 1
        if self._due or self._place(loop) != self._saved_at:
            self._write(loop)
        if self._goal is None:
            return
        ranked = self._ranked()
        if ranked:
            values = self._values[ranked[0]]
            loop.keep(values, "the Checkpoint hook", self._goal.name, as_file=True)
        elif not loop.cut_short:
            hint = suggest(self._goal.name, loop.reported, "metrics")
            loop.warn("best", f"no checkpoint has a finite {self._goal.name!r}. {hint}")

    def _write(self, loop: Loop) -> None:
        self._due, snapshot = False, loop.snapshot()
        losses = (each for name, each in snapshot["metrics"].items() if name.endswith("loss"))
        if is_further_rank():
            return
        if not all(map(math.isfinite, losses)):  # it would replace the good checkpoints
            loop.warn("diverged", "no checkpoint is saved while a loss is NaN or infinite.")
            return
        values, score = {}, None
        if self._goal is not None and self._reported_at == loop.position:
            values, score = self._reported, self._reported.get(self._goal.name)
        state = snapshot | {"score": score, "reported": values}
        try:
            saved = self._stored.add(state, loop.hook_states(), self._write_objects)
        except (OSError, RuntimeError) as error:  # torch raises RuntimeError on a full disk
            loop.warn("checkpoint", f"cannot save a checkpoint ({error}). Training goes on.")
            return
        self._saved_at = self._place(loop)
        if loop.step:  # an earlier one of this step holds the same weights
            self._kept = {k: v for k, v in self._kept.items() if k.step != loop.step}
        self._kept[saved], self._values[saved] = score, values
        if self._goal is None:
            wanted = sorted(self._kept, reverse=True)
        else:
            wanted = self._ranked()
        self._kept = {each: self._kept[each] for each in sorted({saved, *wanted[: self._keep]})}
        self._values = {each: self._values[each] for each in self._kept}
        for each in set(self._stored.saved()).difference(self._kept):
            self._stored.remove(each)

    def _write_objects(self, folder: Path) -> None:
        save_all(self._things(), folder)
        if self._save is not None:
            self._save(folder)

    def _carry_on(self, loop: Loop, found: list[SavedCheckpoint]) -> None:
        faults = []
        for saved in reversed(found):
            try:
                state = saved.state()
                hooks = saved.hook_states(state)
                self.load(saved.path)
                loop.resume(state, hooks)
            except TrialrunError:
                raise
            except Exception as error:
                faults.append(f"{saved.path} ({type(error).__name__}: {error!s:.300})")
                continue
            for fault in faults:
                logger.warning(f"skipping the unreadable checkpoint {fault}.")
            logger.info(f"carrying on from step {loop.step}, in {saved.path}")
            self._reported_at, self._reported = loop.position, self._values_in(state)
            self._values[saved] = self._reported
            self._saved_at = self._place(loop)
            return
        raise UsageError(
            f"cannot carry on from {faults[0]}. The model must be built, and match the saved one. "
            "To start afresh, give resume=False or another folder."
        )

    def _values_in(self, state: dict[str, Any]) -> dict[str, float]:
        """What was reported where a checkpoint was saved. An older one has only its score."""
        if self._goal is None or state["score"] is None:
            return {}
        return dict(state.get("reported") or {self._goal.name: state["score"]})

    def _choose_folder(self, loop: Loop) -> Path:
        """The checkpoint folder. By default one per training, the same in every attempt."""
        run, name = current(), self._folder
        self._home = run_dir(), run and run.log.attempt, loop.fold
        if name is None:
            name = "checkpoints"
            if _trainings[self._home]:
                name += f"-{_trainings[self._home] + 1}"
        folder = run_dir() / name
        if loop.fold is not None:
            folder /= f"fold-{loop.fold}"
        return folder

    def _things(self) -> dict[str, Any]:
        own = {}
        if self._loop is not None:
            own = self._loop.objects()  # always read: on JAX, this syncs Keras's weights
        if self._objects or self._save is not None:
            return self._objects
        if own.get("model") is None:
            raise UsageError(
                "there is nothing to save. Give Checkpoint({'model': model, 'optimizer': "
                "optimizer}), or your own save= and load= functions."
            )
        return named(own)

    def _ranked(self) -> list[SavedCheckpoint]:
        """The kept checkpoints that have a finite score, the best first."""
        if self._goal is None:
            return []
        losses = {saved: self._goal.loss(score) for saved, score in self._kept.items()}
        return sorted((each for each in losses if losses[each] < math.inf), key=losses.__getitem__)

    def _place(self, loop: Loop) -> tuple[int, int]:
        return loop.step, loop.epochs_done
