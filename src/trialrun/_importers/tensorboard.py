"""A folder of TensorBoard's logs, in which each folder with event files is a run."""

import os
import re
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from trialrun._capture.event_reader import PREFIXES, EventReader, event_class
from trialrun._capture.printed.reader import Reading
from trialrun._errors import Warner, needed
from trialrun._importers.foreign import ForeignRun, ForeignStudy, Log, Store, digest
from trialrun._status import Status
from trialrun._store import layout

_HPARAMS = ("tensorboard.plugins.hparams.plugin_data_pb2", "tensorboardX.proto.plugin_hparams_pb2")


def event_files(folder: Path) -> dict[Path, list[str]]:
    """The names of each folder's event files. A runs folder's own copies are left out."""
    found = {}
    for at, folders, names in os.walk(folder):
        folders[:] = [] if layout.MARKER in names else sorted(folders)
        if files := sorted(name for name in names if "tfevents" in name):
            found[Path(at)] = files
    return found


def from_folder(folder: Path, files: dict[Path, list[str]]) -> Store:
    if event_class() is None:
        needed("tensorboardX", "tensorboard")
    runs: dict[Path, list[Path]] = {}
    for at, names in files.items():
        runs.setdefault(_owner(at, folder, files), []).extend(at / name for name in names)
    study = ForeignStudy(folder.name, digest("tensorboard", folder.name), {}, {})
    loads = ((str(at), partial(_run, at, folder, paths, study)) for at, paths in runs.items())
    return Store("TensorBoard", loads, len(runs))


def _owner(folder: Path, top: Path, files: dict[Path, list[str]]) -> Path:
    """Keras, `add_scalars` and `add_hparams` each put a part of a run in a folder of its own."""
    if folder == top:
        return top
    if folder.name in ("train", *PREFIXES):
        return folder.parent
    outer = next((each for each in folder.parents if each in files), None)
    if outer is None:
        return folder
    names: list[str] = []
    reader = EventReader(lambda reading: names.extend(reading.values), Warner())
    with suppress(Exception):  # it is named as damaged when it is read
        reader.offsets[path := str(folder / files[folder][0])] = 0
        reader.read_on(path, most=3)
    place = folder.relative_to(outer).as_posix()
    is_series = any(place in (name, name.replace("/", "_")) for name in names)
    return outer if is_series or re.fullmatch(r"\d{10}\.\d+", place) else folder


def _run(folder: Path, top: Path, paths: list[Path], study: ForeignStudy) -> ForeignRun:
    def read(log: Log) -> dict[str, Any]:
        times: list[float] = []

        def record(reading: Reading) -> None:
            times[:] = min([*times, reader.time]), max([*times, reader.time])
            log(reading.values, reader.time, reading.step, reading.fold)

        reader = EventReader(record, Warner())
        for path in map(str, paths):
            reader.offsets[path] = 0
            reader.read_on(path)
            if not reader.offsets[path] and os.path.getsize(path):
                raise ValueError(f"{os.path.basename(path)} holds no event")
        reader.finish()
        return {
            "name": folder.relative_to(top).as_posix() if folder != top else top.name,
            "start": min(times, default=reader.time),
            "end": max(times, default=reader.time),
            "status": Status.COMPLETED,
            "reason": "TensorBoard's logs do not say how it ended",
            "flags": {name: x for data in reader.hparams for name, x in _flags(data).items()},
        }

    first = min(paths, key=lambda path: path.name)  # its name has the time, and the host
    stamp = digest([(path.name, path.stat().st_size) for path in paths])
    return ForeignRun(digest("tensorboard", folder.name, first.name), stamp, study, read)


def _flags(data: bytes) -> dict[str, Any]:
    """The plugin keeps every number as a float, so a whole one is taken for an int."""
    for module in _HPARAMS:
        with suppress(ImportError):
            info = import_module(module).HParamsPluginData.FromString(data).session_start_info
            values = {
                n: getattr(x, x.WhichOneof("kind") or "string_value")
                for n, x in info.hparams.items()
            }
            return {
                n: int(x) if isinstance(x, float) and x.is_integer() else x
                for n, x in sorted(values.items())
            }
    return {}
