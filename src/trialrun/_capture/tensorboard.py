"""Scalars from TensorBoard event files, read as they grow."""

import re
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._capture.printed.reader import Emit, Reading
from trialrun._capture.walk import walk
from trialrun._capture.writers import Writer, Writers
from trialrun._errors import Warner

MAX_RECORD = 2**28
_SCAN_SHARE = 50  # looking for new files takes at most this fraction of the time: 1 in 50
_PACKED = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}  # by TensorFlow's DataType
_NOT_METRICS = ("epoch", "hp_metric")  # which Lightning adds
_PREFIXES = {"validation": "val_", "val": "val_", "valid": "val_", "eval": "eval_", "test": "test_"}


class Folders(NamedTuple):
    """Where a job writes, as its supervisor sees it."""

    private: list[Path]
    common: list[Path]  # others may write there too
    named: list[Path]  # shared too, but the user gave them with --tensorboard
    clock: Path  # a folder on the disk whose clock stamps its files
    writers: Writers


class EventFiles:
    """Reads the job's events after `since`. An unknown writer's count only in a named folder."""

    def __init__(self, folders: Folders, since: int, emit: Emit, warn: Warner) -> None:
        self._folders = folders
        self._since, self._emit, self._warn = since / 1e9, emit, warn
        self._foreign: set[str] = set()
        self._offsets: dict[str, int] = {}
        self._series: dict[tuple[str, str], str] = {}  # the name for a folder's tag
        self._ends: dict[tuple[str, Any], int] = {}  # the last step of each name, in each fold
        self._held: dict[str, dict[str, Reading | None]] = {}  # by file; see `_read`
        self._next_scan = time.monotonic() + 0.2

    def poll(self, pid: int, last: bool = False) -> None:
        if last or time.monotonic() >= self._next_scan:
            started = time.monotonic()
            self._scan(pid, last)
            now = time.monotonic()
            self._next_scan = now + (now - started) * _SCAN_SHARE
        for path in self._offsets:
            with suppress(OSError):
                for record in self._new_records(path):
                    self._read(record, path)
        for held in self._held.values() if last else ():
            for tag, reading in held.items():
                if reading and all(name != tag for name, _ in self._ends):
                    self._emit(reading)

    def _scan(self, pid: int, last: bool) -> None:
        private, common, named_folders, _, writers = self._folders
        for path in self._find(private):
            self._offsets.setdefault(path, 0)
        named = list(self._find(named_folders))
        paths = [path for path in (*self._find(common), *named) if path not in self._foreign]
        for path, writer in writers.tell(paths, pid).items():
            if writer in (Writer.THIS_RUN, Writer.AGAIN) or (
                writer is Writer.UNSEEN and path in named
            ):
                self._offsets.setdefault(path, 0)
                continue
            self._offsets.pop(path, None)
            if writer in (Writer.ANOTHER, Writer.SEVERAL):
                self._foreign.add(path)
            if writer is Writer.SEVERAL or (last and writer is not Writer.ANOTHER):
                self._warn(
                    "tensorboard writer",
                    f"the events in {path} are not recorded ({writer.value}). If they are this "
                    "run's, write them to tr.run_dir(), or give --tensorboard FOLDER.",
                )

    def _find(self, folders: list[Path]) -> Iterator[str]:
        for folder in folders:
            for _, entry in walk(folder, lambda path: None, {}, self._since):
                if "tfevents" in entry.name and entry.stat().st_ctime >= self._since:
                    yield entry.path

    def _new_records(self, path: str) -> Iterator[bytes]:
        """Yield complete new records. The format is: length, checksum, data, checksum."""
        with open(path, "rb") as file:
            file.seek(self._offsets[path])
            while len(head := file.read(12)) == 12:
                (length,) = struct.unpack_from("<Q", head)
                if length > MAX_RECORD or len(body := file.read(length + 4)) < length + 4:
                    return
                self._offsets[path] = file.tell()
                yield body[:-4]

    def _read(self, record: bytes, path: str) -> None:
        """`add_hparams` repeats final values at step 0, in a file of their own. So after such a
        summary a tag's first point is held, and counts only if it has a second or no other series.
        """
        if (kind := _event_class()) is None:
            self._warn(
                "tensorboard",
                "the script writes TensorBoard events. To record them: "
                "pip install 'trialrun[tensorboard]'",
            )
            return
        event = kind.FromString(record)
        if event.wall_time < self._since - 1:  # an earlier run's, in a file that is appended to
            return
        for value in event.summary.value:
            if (tag := value.tag) == "_hparams_/session_end_info":
                self._held.setdefault(path, {})
            if tag.endswith("_vs_iterations") or tag in _NOT_METRICS:  # Keras repeats itself so
                continue
            if (number := _scalar(value)) is None:
                continue
            reading = Reading({tag: number}, event.step, None, None, "tensorboard")
            held = self._held.get(path)
            if held is not None and tag not in held:
                held[tag] = reading
                continue
            if held and (first := held[tag]):
                held[tag] = None
                self._record(first, Path(path).parent)
            self._record(reading, Path(path).parent)

    def _record(self, reading: Reading, folder: Path) -> None:
        [(tag, number)], step = reading.values.items(), int(reading.step or 0)
        folds = re.findall(r"(?i)(?<![a-z])fold[_ -]?(\d+)", "/".join(folder.parts[-2:]))
        fold = int(folds[-1]) if folds else None
        if (name := self._series.get((str(folder), tag))) is None:
            name = _name(tag, folder)
            if step <= self._ends.get((name, fold), -1):  # another writer's series, not its sequel
                self._warn(
                    "tensorboard series",
                    f"several event folders hold {name!r}. The first keeps that name, and the next "
                    f"is '{folder.name}/{name}'. For cross-validation, name them fold0, fold1, ...",
                )
                name = f"{folder.name}/{name}"
            self._series[str(folder), tag] = name
        self._ends[name, fold] = step
        self._emit(reading._replace(values={name: number}, fold=fold))


def _name(tag: str, folder: Path) -> str:
    """`add_scalars` gives each series a folder, named after their common tag."""
    if folder.name.startswith(start := tag.replace("/", "_") + "_"):
        return f"{tag}/{folder.name.removeprefix(start)}"
    if folder.parent.as_posix().endswith(f"/{tag}"):  # tensorboardX nests them
        return f"{tag}/{folder.name}"
    prefix, tag = _PREFIXES.get(folder.name, ""), tag.removeprefix("epoch_")
    return tag if tag.startswith(prefix[:-1]) else prefix + tag


def _scalar(value: Any) -> float | None:
    if value.WhichOneof("value") == "simple_value":
        return float(value.simple_value)
    tensor = value.tensor
    if not value.HasField("tensor") or any(dim.size != 1 for dim in tensor.tensor_shape.dim):
        return None
    for numbers in (tensor.float_val, tensor.double_val, tensor.int_val, tensor.int64_val):
        if len(numbers) == 1:
            return float(numbers[0])
    with suppress(KeyError, struct.error):
        return float(struct.unpack(_PACKED[tensor.dtype], tensor.tensor_content)[0])
    return None


@cache
def _event_class() -> Any:
    """From either library that can have written the file."""
    for package in ("tensorboardX.proto", "tensorboard.compat.proto"):
        with suppress(ImportError):
            return import_module(f"{package}.event_pb2").Event
    return None
