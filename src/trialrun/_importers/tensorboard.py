"""A folder of TensorBoard's logs, in which each folder with event files is a run."""

import math
import os
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from trialrun._capture.printed.reader import Reading
from trialrun._capture.tensorboard.event_reader import PREFIXES, EventReader, event_class
from trialrun._errors import needed
from trialrun._importers.foreign import ForeignRun, ForeignStudy, Log, Store, digest
from trialrun._status import Status
from trialrun._store import layout

_HPARAMS = ("tensorboard.plugins.hparams.plugin_data_pb2", "tensorboardX.proto.plugin_hparams_pb2")
_LONGEST_SUMMARY = 200  # events, of those that `add_hparams` writes
_UP_TO_TIME = 21  # the bytes of a file up to the end of its first event's time

# A training's files. With each, by name: the step from which a later file replaces its points.
Limits = dict[Path, dict[str, float]]


def event_files(folder: Path) -> dict[Path, list[str]]:
    """The names of each folder's event files. A runs folder's own copies are left out."""
    found = {}
    for at, folders, names in os.walk(folder):
        if layout.MARKER in names:
            folders.clear()
        folders.sort()
        files = sorted(name for name in names if "tfevents" in name)
        if files:
            found[Path(at)] = files
    return found


def from_folder(folder: Path, files: dict[Path, list[str]], alone: bool = False) -> Store:
    """With `alone`, the runs in folders below are left out."""
    if event_class() is None:
        needed("tensorboardX", "tensorboard")
    runs: dict[Path, list[Path]] = {}
    for at, owner in _owners(folder, files).items():
        if owner == folder or not alone:
            runs.setdefault(owner, []).extend(at / name for name in files[at])
    study = ForeignStudy(folder.name, digest("tensorboard", folder), {}, {})
    loads = [
        (str(at), partial(_run, at, folder, limits, number, study))
        for at, paths in runs.items()
        for number, limits in enumerate(_trainings(paths, at), 1)
    ]
    return Store("TensorBoard", iter(loads), len(loads))


def _owners(top: Path, files: dict[Path, list[str]]) -> dict[Path, Path]:
    """Keras, `add_scalars` and `add_hparams` each put a part of a run in a folder of its own.

    Several calls of `add_hparams` on one writer are as many runs.
    """
    owners = {folder: folder for folder in files}
    summaries: dict[Path, list[Path]] = {}
    for folder in files.keys() - {top}:
        is_split = folder.parent in files or folder.parent / "train" in files
        if folder.name in ("train", *PREFIXES) and is_split:
            owners[folder] = folder.parent
        outer = next((each for each in folder.parents if each in files), None)
        if outer is not None:
            reader, names = _start_of(folder / files[folder][0], _LONGEST_SUMMARY)
            place = folder.relative_to(outer).as_posix()
            if any(place in (name, name.replace("/", "_")) for name in names):
                owners[folder] = outer
            elif reader.hparams and not names and owners[folder] == folder:
                summaries.setdefault(outer, []).append(folder)
    owners |= {each[0]: outer for outer, each in summaries.items() if len(each) == 1}
    return {folder: owners.get(owner, owner) for folder, owner in owners.items()}


def _start_of(path: Path, events: int) -> tuple[EventReader, set[str]]:
    """A reader that has read a file's first events, and the curves that it met."""
    names: set[str] = set()
    reader = EventReader(lambda reading: names.update(reading.values))
    reader.offsets[str(path)] = 0
    with suppress(Exception):  # it is named as damaged when it is read whole
        reader.read_on(str(path), most=events)
    return reader, names


def _run(
    folder: Path, top: Path, limits: Limits, number: int, study: ForeignStudy
) -> ForeignRun | None:
    def read(log: Log) -> dict[str, Any]:
        times: list[float] = []

        def record(reading: Reading) -> None:
            [name] = reading.values
            if (reading.step or 0) >= min(limit, limits[path].get(name, math.inf)):
                return
            times[:] = min([*times, reader.time]), max([*times, reader.time])
            log(reading.values, reader.time, reading.step, reading.fold)

        reader = EventReader(record, home=folder, verifies=True)
        for path, limit in _purged_from(paths).items():  # noqa: B007  # `record` reads it
            reader.offsets[str(path)] = 0
            reader.read_on(str(path))
            if not reader.offsets[str(path)]:
                raise ValueError(f"{path.name} holds no event")
        reader.finish()
        name = top.name
        if folder != top:
            name = folder.relative_to(top).as_posix()
        if number > 1:
            name += f"-{number}"
        return {
            "name": name,
            "start": min(times, default=reader.time),
            "end": max(times, default=reader.time),
            "status": Status.COMPLETED,
            "reason": "TensorBoard's logs do not say how it ended",
            "flags": {name: x for data in reader.hparams for name, x in _flags(data).items()},
        }

    paths = [path for path in limits if path.stat().st_size]
    if not paths:
        return None
    first = min(paths, key=lambda path: path.name)  # its name has the second, and the host
    with open(first, "rb") as file:
        key = digest("tensorboard", folder.name, first.name, file.read(_UP_TO_TIME))
    stamp = digest([(path.name, path.stat().st_size) for path in paths])
    return ForeignRun(key, stamp, study, read)


def _trainings(paths: list[Path], home: Path) -> list[Limits]:
    """A file that takes a curve back to its start begins another training.

    One that takes it back less far resumes the training from there.
    """
    trainings: list[Limits] = []
    for folder in dict.fromkeys(path.parent for path in paths):
        files = [path for path in paths if path.parent == folder]
        number = 0
        so_far: dict[str, tuple[float, float]] = {}  # each curve's first and last step
        for path in files:
            spans = {}
            if len(files) > 1:
                spans = _spans(path, home)
            back = {
                name: first
                for name, (first, _) in spans.items()
                if name in so_far and first < so_far[name][1]
            }
            if any(step <= so_far[name][0] for name, step in back.items()):
                number += 1
                so_far = {}
                back = {}
            if number == len(trainings):
                trainings.append({})
            for earlier, limits in trainings[number].items():
                if earlier.parent == folder:
                    for name, step in back.items():
                        limits[name] = min(step, limits.get(name, math.inf))
            trainings[number][path] = {}
            for name, (first, last) in spans.items():
                so_far[name] = so_far.get(name, (first, last))[0], last
    return trainings


def _spans(path: Path, home: Path) -> dict[str, tuple[float, float]]:
    """The first and the last step of each curve in a file."""
    spans: dict[str, tuple[float, float]] = {}

    def note(reading: Reading) -> None:
        [name] = reading.values
        step = reading.step or 0
        spans[name] = spans.get(name, (step, step))[0], step

    reader = EventReader(note, home=home)
    reader.offsets[str(path)] = 0
    with suppress(Exception):  # it is named as damaged when it is imported
        reader.read_on(str(path))
    return spans


def _purged_from(paths: list[Path]) -> dict[Path, float]:
    """For each file, the step from which a later writer in its folder has discarded its events."""
    limits = {}
    steps: dict[Path, float] = {}
    for path in reversed(paths):
        limits[path] = steps.get(path.parent, math.inf)
        reader, _ = _start_of(path, 3)
        step = reader.resumed_at
        if step is not None:
            steps[path.parent] = min(step, limits[path])
    return dict(reversed(limits.items()))


def _flags(data: bytes) -> dict[str, Any]:
    """The plugin keeps every number as a float, so a whole one is taken for an int."""
    for module in _HPARAMS:
        with suppress(ImportError):
            info = import_module(module).HParamsPluginData.FromString(data).session_start_info
            flags = {}
            for name in sorted(info.hparams):
                message = info.hparams[name]
                value = getattr(message, message.WhichOneof("kind") or "string_value")
                if isinstance(value, float) and value.is_integer():
                    value = int(value)
                flags[name] = value
            return flags
    return {}
