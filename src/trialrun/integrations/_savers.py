"""Following a library's callbacks that save the best model, to know what was logged for it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from trialrun._loop.callback_bridge import CallbackBridge
from trialrun._loop.kept import KeptModel, preferred
from trialrun._run.state import RunState
from trialrun._store.write.events import single_numbers
from trialrun.integrations._training import Training

Row = dict[str, float]  # the metrics that were logged at one step

# A callback that is used again still has an earlier training's best. This saves reading the log.
_best_rows: WeakKeyDictionary[RunState, dict[tuple[Any, ...], Row]] = WeakKeyDictionary()


@dataclass
class _Saver:
    by: str
    monitor: str
    read_best: Callable[[], Any]
    best: Any  # as it was last read; compared by identity, since a tensor's value needs its device
    row: Row | None = None  # of `best`, if that is from this training


class SavingTraining(Training):
    """A training whose score is that of the best model that its callbacks keep."""

    def __init__(self, model: Any, resumes: bool = False) -> None:
        """`resumes`: the model and its callbacks were loaded from a checkpoint."""
        super().__init__()
        trained = self._run and self._run.trained
        # Else a callback's earlier best is that of another model, such as another fold's.
        self._goes_on = resumes or not trained or trained() is model
        self.trains(model)
        self._savers: list[_Saver] = []
        self._row: Row = {}
        self._row_step: float | None = None
        self._latest: dict[str, Row] = {}  # for each metric, the last row that has it

    def follow(self, by: str, monitor: str, read_best: Callable[[], Any]) -> None:
        """`read_best` gives the `monitor` of the best model that a callback has saved so far."""
        self._savers.append(_Saver(by, monitor, read_best, read_best()))

    def note_saves(self) -> None:
        """Call it once the callbacks have seen the latest metrics, and before more are logged."""
        for saver in self._savers:
            best = saver.read_best()
            if best is not saver.best:
                if saver.monitor not in self._latest:  # Lightning's second name for a metric
                    saver.monitor = saver.monitor.removesuffix("_epoch")
                saver.best, saver.row = best, self._latest.get(saver.monitor, {})

    def report_kept(
        self, callbacks: Iterable[Any] = (), restored: Iterable[KeptModel] = ()
    ) -> None:
        """Trialrun's own hooks, among the `callbacks`, may have kept a model too."""
        self.note_saves()
        models = [*filter(None, map(self._saved_by, self._savers)), *restored]
        for callback in callbacks:
            if isinstance(callback, CallbackBridge):
                models += callback.loop.kept
        if models:
            model = preferred(models)
            self.restored(model.values, model.by, model.as_file)

    def _logged(self, values: Mapping[str, float], step: float) -> None:
        if not self._savers:
            return
        if step != self._row_step or not self._row.keys().isdisjoint(values):
            self._row, self._row_step = {}, step
        self._row.update(values)
        self._latest.update(dict.fromkeys(values, self._row))

    def _saved_by(self, saver: _Saver) -> KeptModel | None:
        score = single_numbers({"best": saver.best}).get("best", math.nan)
        if self._run is None or not math.isfinite(score):
            return None
        if saver.row is None and not self._goes_on:
            return None
        known = _best_rows.setdefault(self._run, {})
        key = self._run.printed_fold(), self._run.fold_marks, saver.monitor, score
        if saver.row is None:
            if key not in known:
                known[key] = _stored_row(self._run, saver.monitor, score)
        elif saver.row.get(saver.monitor) == score:
            known[key] = saver.row
        else:  # it was saved between two reports, by a value of one batch
            known[key] = {saver.monitor: score}
        if not known[key]:
            return None
        return KeptModel(saver.by, saver.monitor, known[key], as_file=True)


def _stored_row(run: RunState, monitor: str, score: float) -> Row:
    """What was logged where `monitor` was first `score`, in its latest fold; or else nothing."""
    from trialrun._store.read.reader import LogReader

    series = LogReader(run.dir).series(lambda block: block)
    monitor = monitor if monitor in series else monitor.removesuffix("_epoch")
    if not series.get(monitor):
        return {}
    fold = series[monitor][-1].key[2]
    rows: dict[float, Row] = {}
    for name, blocks in series.items():
        for block in blocks:
            if block.key[2] == fold:
                for step, value in zip(block.steps, block.values, strict=True):
                    rows.setdefault(step, {})[name] = float(value)
    steps = [step for step, row in rows.items() if row.get(monitor) == score]
    return rows[min(steps)] if steps else {}
