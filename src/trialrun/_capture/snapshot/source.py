"""A snapshot of a project's code and configuration, without its secrets."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trialrun._capture.snapshot.ignore import GitIgnore, top_of
from trialrun._capture.snapshot.walk import capped, walk
from trialrun._store.files.written import Written, recall_written, stamp_of
from trialrun._store.json import loads
from trialrun._store.masking.secrets import Secrets

MAX_FILES = 2_000
MAX_TOTAL_BYTES = 30 * 2**20
MAX_CODE_BYTES = 2 * 2**20
MAX_CONFIG_BYTES = 256 * 2**10  # a larger JSON or YAML file is data
MAX_UNRECORDED = 100  # files that are read for their secrets alone, as the script may print them
HOLDS_SECRETS = "it holds secrets"

CODE = (
    *(".py", ".pyi", ".pyx", ".pxd", ".ipynb", ".sh", ".sbatch", ".slurm", ".r", ".jl", ".sql"),
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".lock", "makefile", "dockerfile"),
)
CONFIG = (".yml", ".yaml", ".toml", ".json", ".jsonnet", ".cfg", ".ini", ".conf", ".gin")
_DOTENV = re.compile(r"^\.env(\.|rc$|$)|\.env$|^env$")
_CREDENTIALS = re.compile(r"^env\.|credential|secrets?(?![a-z])|^kaggle\.json$|service.?account")


class Source(NamedTuple):
    files: dict[str, bytes]  # by path in the project
    left_out: dict[str, str]
    masked: dict[str, bytes]  # the original content of each file that held a secret
    masks: dict[str, list[int]]  # where each of those has its masks, in bytes


def is_dotenv(path: str) -> bool:
    return bool(_DOTENV.search(os.path.basename(path).lower()))


def is_private(name: str) -> bool:
    """Whether this is a secrets file, such as `.env`. It is scanned but never copied."""
    name = name.lower()
    is_text = name.endswith((*CONFIG, ".sh", ".txt")) or "." not in name[1:]
    return is_dotenv(name) or bool(is_text and _CREDENTIALS.search(name))


def holds_only_secrets(path: str) -> bool:
    name = os.path.basename(path)
    return is_private(name) and not is_dotenv(name)


def read_source(
    root: Path, entry: str | None, secrets: Secrets, runs: Path | None = None
) -> Source:
    """Read a project's source. `entry`, the script, is included even if a rule excludes it."""
    ignore = GitIgnore(root)
    written = recall_written(runs) if runs else {}
    left_out: dict[str, str] = {}
    wanted: list[tuple[str, int]] = []
    top = top_of(root)
    unrecorded = [folder / ".env" for folder in root.parents if folder.is_relative_to(top)]

    def skip(folder: str) -> str | None:
        if ignore.ignores(folder):
            return "git-ignored"
        return None

    for path, found in walk(root, skip, left_out):
        name = found.name.lower()
        limit = _limit(name)
        if is_private(name):
            left_out[path] = HOLDS_SECRETS
            unrecorded.insert(0, root / path)
        elif path == entry or not limit or name.startswith("."):
            continue
        elif ignore.ignores(path):
            left_out[path] = "git-ignored"
            if path.count("/") < 2 and name.endswith((*CONFIG, ".py")):
                unrecorded.append(root / path)
        elif name.endswith(CONFIG) and (run := _writer(found, written)):
            left_out[path] = f"an output of run {run}"
        elif found.stat().st_size > limit:
            left_out[path] = f"over {limit // 1024} KB"
        else:
            wanted.append((path, found.stat().st_size))
    for file in unrecorded[:MAX_UNRECORDED]:
        secrets.learn(_read(file, MAX_CONFIG_BYTES).decode(errors="replace"), file.suffix == ".py")
    files = {entry: _read(root / entry, MAX_TOTAL_BYTES)} if entry else {}
    total = 0
    for path, size in sorted(wanted, key=_importance):
        total += size
        if len(files) < MAX_FILES and total <= MAX_TOTAL_BYTES:
            files[path] = _read(root / path, size)
        else:
            left_out[path] = f"past {MAX_FILES} files or {MAX_TOTAL_BYTES // 2**20} MB"
    for path, data in files.items():
        secrets.learn(_as_written(path, data), code=is_program(path))
    source = Source({}, capped(left_out), {}, {})
    for path, data in files.items():
        source.files[path], masks = secrets.mask(data, "code" if is_program(path) else "text")
        if masks:
            source.masked[path], source.masks[path] = data, masks
    return source


def _as_written(path: str, data: bytes) -> str:
    """A file's text. That of a notebook is its cells and their outputs, without JSON's escapes."""
    text = data.decode(errors="replace")
    if path.endswith(".ipynb"):
        with suppress(ValueError, RecursionError):
            return "\n".join(_strings(loads(data)))
    return text


def _strings(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        for key, each in node.items():
            if not key.startswith("image/"):
                yield from _strings(each)
    elif isinstance(node, list):
        for each in node:
            yield from _strings(each)
    elif isinstance(node, str):
        yield node.removesuffix("\n")


def _writer(file: os.DirEntry[str], written: Mapping[str, Written]) -> str | None:
    """The run that left the file as it is, unless that only updated a file that it had read."""
    known = written.get(os.path.normpath(file.path))
    if known and not known.was_input and known.stamp == stamp_of(file.stat()):
        return known.run
    return None


def is_program(path: str) -> bool:
    """Whether strings in this file are quoted, so that a bare word or number is not a secret."""
    return not path.lower().endswith(
        (*CONFIG, ".sh", ".sbatch", ".slurm", "makefile", "dockerfile")
    )


def _limit(name: str) -> int:
    if name.endswith(CODE) or (name.startswith("requirements") and name.endswith(".txt")):
        return MAX_CODE_BYTES
    if name.endswith(CONFIG):
        return MAX_CONFIG_BYTES
    return 0


def _importance(file: tuple[str, int]) -> tuple[bool, int, str]:
    return not file[0].endswith(".py"), file[0].count("/"), file[0]


def _read(path: Path, most: int) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(most)
    return b""
