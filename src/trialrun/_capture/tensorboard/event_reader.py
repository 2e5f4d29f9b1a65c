"""The scalars and media in TensorBoard's event files, under trialrun's names."""

import os
import re
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._capture.printed.reader import Emit, Reading
from trialrun._log import logger
from trialrun._store.marks import RUN, Mark

MAX_RECORD = 2**28
_PACKED = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}  # by TensorFlow's DataType
_NO_HP_METRIC = ("hp_metric", -1)  # Lightning's placeholder
PREFIXES = {
    **dict.fromkeys(("validation", "val", "valid"), "val_"),
    **dict.fromkeys(("eval", "evaluation"), "eval_"),
    **dict.fromkeys(("test", "testing"), "test_"),
}
_FOLD = r"(?i)(?<![a-z\d])fold[_ -]?(\d{1,3})(?!\d)"


class SeriesListener:
    """Is told how the series of one name in several folders relate."""

    followed: Sequence[str] = ()

    def mark(self, mark: Mark) -> None:
        """They are trainings that follow one another."""

    def note_rivals(self, name: str, choices: list[str]) -> None:
        """They were written side by side. `choices` has a name for each."""


class _End(NamedTuple):
    """A series' last point so far."""

    step: int
    time: float
    folder: Path


class EventReader:
    """Reads one run's files as they grow. Events before the time `since` are skipped.

    The name of `home`, the run's own folder, is no part of a metric's name. With `verifies`, a
    wrong checksum raises `ValueError`.
    """

    def __init__(
        self,
        emit: Emit,
        since: float = 0.0,
        home: Path | None = None,
        verifies: bool = False,
        listener: SeriesListener | None = None,
    ) -> None:
        self._emit, self._since = emit, since
        self._home, self._verifies = home, verifies
        self._listener = listener or SeriesListener()
        self.resumed_at: int | None = None  # a writer's `purge_step`
        self.time = since  # of the event that is being read
        self.hparams: list[bytes] = []  # what the HParams plugin wrote at a session's start
        self.offsets: dict[str, int] = {}  # the files to read, and how far that has come
        self._plugins: dict[str, str] = {}  # by tag
        self._series: dict[tuple[str, str], str] = {}  # the name for a folder's tag
        self._ends: dict[tuple[str, Any], _End] = {}  # of each name, in each fold
        self._opened: dict[str, float] = {}  # the time of each folder's first event
        self._held: dict[str, dict[str, Reading | None]] = {}  # by file; see `_read`

    def read_on(self, path: str, most: int | None = None) -> None:
        for record in islice(self._new_records(path), most):
            self._read(record, path)

    def finish(self) -> None:
        for held in self._held.values():
            for tag, reading in held.items():
                if reading and all(name != tag for name, _ in self._ends):
                    self._emit(reading)

    def _new_records(self, path: str) -> Iterator[bytes]:
        """Yield complete new records. The format is: length, checksum, data, checksum."""
        with open(path, "rb") as file:
            file.seek(self.offsets[path])
            while len(head := file.read(12)) == 12:
                (length,) = struct.unpack_from("<Q", head)
                self._verify(head, path)
                if length > MAX_RECORD:
                    return
                body = file.read(length + 4)
                if len(body) < length + 4:
                    return
                self._verify(body, path)
                self.offsets[path] = file.tell()
                yield body[:-4]

    def _verify(self, checked: bytes, path: str) -> None:
        if self._verifies and _checksum(checked[:-4]) != checked[-4:]:
            raise ValueError(f"{Path(path).name} fails its checksum at byte {self.offsets[path]}")

    def _read(self, record: bytes, path: str) -> None:
        """`add_hparams` repeats final values at step 0, in a file of their own. So after such a
        summary a tag's first point is held, and counts only if it has a second or no other series.
        """
        kind = event_class()
        if kind is None:
            logger.warning(
                "the script writes TensorBoard events. To record them: "
                "pip install 'trialrun[tensorboard]'",
                topic="tensorboard",
                scope=self,
            )
            return
        event = kind.FromString(record)
        if event.wall_time < self._since - 1:  # an earlier run's, in a file that is appended to
            return
        self.time = event.wall_time
        self._opened.setdefault(os.path.dirname(path), self.time)
        if event.HasField("session_log") and event.session_log.status == event.session_log.START:
            self.resumed_at = event.step
        for value in event.summary.value:
            tag = value.tag
            if tag == "_hparams_/session_start_info":
                self.hparams.append(value.metadata.plugin_data.content)
            if tag == "_hparams_/session_end_info":
                self._held.setdefault(path, {})
            number = _scalar(value)
            if tag.endswith("_vs_iterations"):  # Keras repeats itself so
                continue
            if tag == "epoch" or (tag, number) == _NO_HP_METRIC:
                continue
            if number is None:
                self._read_media(value, event.step, Path(path).parent)
                continue
            reading = Reading({tag: number}, event.step, None, None, "tensorboard", time=self.time)
            held = self._held.get(path)
            if held is not None and tag not in held:
                held[tag] = reading
                continue
            if held:
                first = held[tag]
                held[tag] = None
                if first:
                    self._record(first, Path(path).parent)
            self._record(reading, Path(path).parent)

    def _read_media(self, value: Any, step: int, folder: Path) -> None:
        from trialrun._media.from_tensorboard import media_of

        plugin = self._plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
        items: Any = media_of(value, plugin)
        if items:
            name = self._name(value.tag.removesuffix("/text_summary"), folder)
            self._emit(Reading({name: items}, step, None, None, "tensorboard"))

    def _record(self, reading: Reading, folder: Path) -> None:
        [(tag, number)] = reading.values.items()
        step = int(reading.step or 0)
        folds = re.findall(_FOLD, "/".join(folder.parts[-3:]))
        fold = int(folds[-1]) if folds else None
        name = self._series.get((str(folder), tag))
        if name is None:
            name = self._name_series(tag, folder, fold, step)
            self._series[str(folder), tag] = name
        self._ends[name, fold] = _End(step, self.time, folder)
        self._emit(reading._replace(values={name: number}, fold=fold))

    def _name_series(self, tag: str, folder: Path, fold: int | None, step: int) -> str:
        name = self._name(tag, folder)
        full_name = f"{folder.name}/{name}"
        if full_name in self._listener.followed:
            return full_name
        end = self._ends.get((name, fold))
        if end is None or step > end.step:  # the first of its name, or a sequel
            return name
        opened = self._opened.get(str(folder), 0)
        other = self._opened.get(str(end.folder), 0)
        if opened < end.time and other < self.time:  # the two were written side by side
            self._listener.note_rivals(name, [f"{end.folder.name}/{name}", full_name])
            return full_name
        for time, each in (other, end.folder), (opened, folder):
            run = f"{zlib.crc32(os.fsencode(each)):x}"
            self._listener.mark(Mark(time, RUN, "tensorboard", run=run))
        return name

    def _name(self, tag: str, folder: Path) -> str:
        """`add_scalars` gives each series a folder, named after their common tag."""
        if folder == self._home:
            return tag
        start = tag.replace("/", "_") + "_"
        if folder.name.startswith(start):
            return f"{tag}/{folder.name.removeprefix(start)}"
        if folder.parent.as_posix().endswith(f"/{tag}"):  # tensorboardX nests them
            return f"{tag}/{folder.name}"
        if folder.name in ("train", "validation"):  # as Keras names them
            tag = tag.removeprefix("epoch_")
        prefix = PREFIXES.get(folder.name, "")
        is_marked = re.match(rf"{prefix[:-1]}(id|idation|uation)?(?![a-z])", tag)
        return tag if is_marked else prefix + tag


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as the format has it."""
    from google_crc32c import value

    crc = value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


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
def event_class() -> Any:
    """From either library that can have written the file."""
    with suppress(ImportError):
        return _import_alone("tensorboardX", "proto.event_pb2").Event
    with suppress(ImportError):
        return import_module("tensorboard.compat.proto.event_pb2").Event
    return None


def _import_alone(package: str, module: str) -> Any:
    """Without running the package itself, which imports torch and holds the job up for seconds."""
    spec = None if package in sys.modules else find_spec(package)
    if spec is None:
        return import_module(f"{package}.{module}")
    sys.modules[package] = module_from_spec(spec)
    try:
        return import_module(f"{package}.{module}")
    finally:
        for name in list(sys.modules):
            if name.partition(".")[0] == package:
                del sys.modules[name]
