"""Weights & Biases: what a run logs, and its summary, are mirrored."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from typing import Any

from trialrun._errors import Pruned
from trialrun._log import logger
from trialrun._run.active import current
from trialrun.integrations import Patcher
from trialrun.integrations._mirror import Mirror
from trialrun.integrations._tracker_folds import TrackerRuns
from trialrun.integrations._wandb_config import first_values, wrap_setters
from trialrun.integrations._wandb_summary import Stated, Summary
from trialrun.integrations.tools import called_by_project, leaves


def patch_results(wandb: Any, patcher: Patcher) -> None:
    followed: list[_Followed] = []
    runs, stated = TrackerRuns(), Stated()

    def follow(run: Any, config: Any, title: Any = None) -> None:
        """On the run itself, since a disabled one has methods of its own."""
        if run is not None and not any(each.run is run for each in followed):
            mirror = Mirror(not followed, runs, run.id)
            runs.begin(run.id, title)
            mirror.params(first_values(config))
            own = _Followed(run, mirror, Summary(mirror, stated))
            followed.append(own)
            for name in ("log", "define_metric", "finish"):
                patcher.wrap(run, name, getattr(own, name))
        if run is not None and run is wandb.run:
            wandb.log = lambda *args, **options: run.log(*args, **options)
            wandb.define_metric = lambda *args, **options: run.define_metric(*args, **options)

    def init(original: Any, *args: Any, **options: Any) -> Any:
        for each in followed:  # W&B may finish them now
            each.commit()
        run = original(*args, **options)
        follow(run, options.get("config"), options.get("name"))
        return run

    def set_config(write: Callable[[Any], None], config: Any, values: dict[str, Any]) -> None:
        write(values)
        for each in followed:
            if each.run.config is config and called_by_project("wandb"):
                each.mirror.params(values)

    def state(summary: Any, values: Mapping[str, Any]) -> None:
        for each in followed:
            if each.run.summary is summary and not each.is_logging:
                each.commit()
                each.summary.state(values)

    def update_summary(original: Any, summary: Any, record: Any) -> None:
        original(summary, record)
        state(summary, {"/".join(map(str, item.key)): item.value for item in record.update})

    def update_disabled(original: Any, summary: Any, *args: Any, **named: Any) -> None:
        if len(args) == 2:  # one key and its value
            values = {args[0]: args[1]}
        else:
            values = dict(*args, **named)
        dict.update(summary, values)
        state(summary, values)

    follow(wandb.run, {})
    patcher.wrap(wandb, "init", init)
    wrap_setters(patcher, wandb.sdk.wandb_config.Config, set_config)
    patcher.wrap(wandb.sdk.wandb_summary.Summary, "_update", update_summary)
    for name in ("__setitem__", "__setattr__", "update"):
        patcher.wrap(import_module("wandb.sdk.lib.disabled").SummaryDisabled, name, update_disabled)


class _Followed:
    """One of the script's runs in W&B."""

    def __init__(self, run: Any, mirror: Mirror, summary: Summary) -> None:
        self.run, self.mirror, self.summary = run, mirror, summary
        self.is_logging = False  # a disabled run logs by updating its summary
        self._position: int | None = None  # W&B's for a call with no step, once one was given
        self._row: dict[str, Any] = {}  # what was logged with `commit=False`
        self._media: dict[str, list[Any]] = {}
        self._step: int | None = None  # the row's, if a call gave it
        self._at: int | None = None

    def log(
        self, original: Any, data: Any = None, step: Any = None, *args: Any, **more: Any
    ) -> Any:
        media = _media_in(data)  # first, as W&B moves their files
        self.is_logging = True
        try:
            result = original(data, step, *args, **more)
        finally:
            self.is_logging = False
        if args:
            commit = args[0]
        else:
            commit = more.get("commit")
        if step is not None and step != (self._at or 0):
            self.commit()
        if step is None:
            self._at = self._position
        else:
            self._at = self._step = step
        advances = commit
        if commit is None:  # W&B stays at a step that was given
            advances = step is None
        self._position = self._at
        if advances and self._position is not None:
            self._position += 1
        self._row.update(data)
        self._media.update(media)
        if commit is None or commit:
            self.commit()
            return result
        run = current()
        if run and self._commit_at_end not in run.before_end:
            run.before_end.append(self._commit_at_end)
        return result

    def commit(self) -> None:
        """Record the row, as a later call may give its fold or its epoch."""
        row, media, step = self._row, self._media, self._step
        if not row:
            return
        self._row, self._media, self._step = {}, {}, None
        self.summary.note_logged(row)
        self.mirror.metrics(row, step, media, self._at)

    def finish(self, original: Any, *args: Any, **options: Any) -> Any:
        self._commit_at_end()
        return original(*args, **options)

    def define_metric(self, original: Any, *args: Any, **options: Any) -> Any:
        result = original(*args, **options)
        names = ("name", "step_metric", "step_sync", "hidden", "summary", "goal")
        given = dict(zip(names, args, strict=False)) | options
        self.summary.define(given["name"], given.get("summary"), given.get("goal"))
        return result

    def _commit_at_end(self) -> None:
        with suppress(Pruned):
            self.commit()


def _media_in(data: Any) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    run = current()
    if isinstance(data, Mapping) and run is not None:
        with logger.guard("W&B's media", run.log):
            for keys, value in leaves(data):
                if not isinstance(value, list | tuple):
                    value = [value]
                items = map(_converted, value)
                media = list(takewhile(lambda each: each is not None, items))
                if media:
                    found["/".join(map(str, keys))] = media
    return found


def _converted(value: Any) -> Any:
    """`None` for what is no media, or of a kind that trialrun lacks, such as a video."""
    is_wandbs = type(value).__module__.startswith("wandb.")
    kind = type(value).__name__
    if not is_wandbs and not hasattr(value, "savefig") and kind != "DataFrame":
        return None
    from trialrun._media.kinds import Audio, Histogram, Image, Table, Text

    if kind == "DataFrame":
        return Table(value)
    caption = getattr(value, "_caption", None)
    if not is_wandbs:  # a figure
        return Image(value, caption=caption)
    if kind == "Image":
        return Image(value._path, caption=caption)
    if kind == "Histogram":
        return Histogram(counts=value.histogram, bins=value.bins)
    if kind == "Table":
        return Table(value.data, columns=value.columns)
    if kind == "Audio":
        return Audio(value._path, caption=caption)
    if kind == "Html":
        return Text(value.html)
    return None
