"""Which runs are repeats: the same code, arguments and flags, but for seeds and output places."""

import hashlib
import math
import os
import re
import statistics
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from trialrun._flags.scan.modules import project_modules
from trialrun._store import layout
from trialrun._store.record import Record, stored
from trialrun._values.conversion import format_value, identity
from trialrun._web.data.confine import confined

_SEED = re.compile(r"(?i)(.*[._-])?(seed|random.state)")
_OUTPUT = re.compile(
    r"(?i)(.*[._-])?((run|exp|experiment).?(name|id)"
    r"|(out|output|save|log|logging|results?|work|run|exp|experiment).?(dir|folder|root|path|file)"
    r"|(ckpt|checkpoints?).?dir)"
)
_MAYBE_OUTPUT = re.compile(r"(?i)out|output")  # `output=softmax` is a setting
_digests, _lock = LRUCache[Any, str](1024), threading.Lock()


def settings_among(records: Sequence[Record]) -> list[list[int]]:
    """The indices of the runs, with the repeats of each setting together."""
    alike: dict[Any, list[int]] = {}
    repeating = {record.study for record in records if "repeat_of" in stored(record)}
    for at, record in enumerate(records):
        origin = record.script, stored(record).get("function"), *arguments_of(record)
        if "imported" in stored(record):  # only its flags tell what it ran, if it has any
            origin = record.study, None
            if not record.flags:
                origin = record.study, record.id
        setting = identity(setting_of(record))
        if record.study in repeating:  # its study has said which runs are repeats
            origin, setting = (stored(record).get("repeat_of", record.id),), None
        alike.setdefault((origin, setting), []).append(at)
    groups: dict[Any, list[int]] = {}
    for key, places in alike.items():
        for at in places:
            code = ""
            if len(places) > 1 and key[1] is not None:  # else there is nothing to tell apart
                code = code_of(records[at])
            groups.setdefault((key, code), []).append(at)
    return sorted(groups.values())


def setting_of(record: Record) -> dict[str, Any]:
    """Its flags, less those that repeats may differ in."""
    return {name: x for name, x in sorted(record.flags.items()) if not _may_differ(name, x)}


def _may_differ(name: str, value: Any) -> bool:
    if _SEED.fullmatch(name):
        return True
    if _MAYBE_OUTPUT.fullmatch(name):
        return isinstance(value, str) and bool(re.search(r"[/\\]|\.[A-Za-z]", value))
    return isinstance(value, str) and bool(_OUTPUT.fullmatch(name))


def arguments_of(record: Record) -> Iterator[str]:
    """Its raw arguments, less seeds and output places."""
    words = ["", *map(str, stored(record).get("arguments") or ()), ""]
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        name, equals, value = word.partition("=")
        is_value = before.startswith("--") and "=" not in before and not word.startswith("--")
        if equals:
            option = name
        elif word.startswith("--"):
            option, value = name, after
        elif is_value:
            option, value = before, word
        else:
            option, value = "", after
        if not _may_differ(option.lstrip("-+"), value):
            yield word


def code_of(record: Record) -> str:
    """A digest of its script, the modules that this imports, and the files that they mention.

    An edit to any other file of the project leaves it as it is.
    """
    entry = confined(record.dir, f"{layout.SOURCE}/{stored(record).get('entry')}")
    with suppress(OSError):
        if entry is not None:
            top = (record.dir / layout.SOURCE).resolve()
            files = {path.relative_to(top): path.lstat() for path in _files(top)}
            words = " ".join([*arguments_of(record), format_value(setting_of(record))])
            named = {path for path in files if path.name in words}
            # Runs with the same file share it by a hard link.
            stamps = frozenset((p, each.st_ino, each.st_mtime_ns) for p, each in files.items())
            with _lock:
                key = (entry.relative_to(top), stamps, frozenset(named))
                if key not in _digests:
                    _digests[key] = _digest(top, entry, set(files), named)
                return _digests[key]
    return ""


def _files(top: Path) -> Iterator[Path]:
    paths = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
    return (path for path in paths if not path.is_symlink())


def _digest(top: Path, entry: Path, files: set[Path], named: set[Path]) -> str:
    modules = {entry, *project_modules(entry, [entry.parent, top])}
    used = named | {path for path in files if top / path in modules}
    code = b"".join((top / path).read_bytes() for path in used)
    used |= {path for path in files if os.fsencode(path.name) in code}
    digest = hashlib.blake2b(digest_size=3)
    for path in sorted(used):
        digest.update(os.fsencode(path) + (top / path).read_bytes())
    return digest.hexdigest()


def deviation(values: Sequence[float]) -> float | None:
    """The sample's standard deviation, if it has one."""
    with suppress(OverflowError):
        if len(values) > 1 and all(map(math.isfinite, values)):
            return statistics.stdev(values)
    return None
