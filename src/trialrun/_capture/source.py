"""A snapshot of a project's code and configuration, without its secrets."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trialrun._capture.ignore import GitIgnore
from trialrun._capture.walk import capped, walk
from trialrun._store.secrets import MASK, Secrets

MAX_FILES = 2_000
MAX_TOTAL_BYTES = 30 * 2**20
MAX_CODE_BYTES = 2 * 2**20
MAX_CONFIG_BYTES = 256 * 2**10  # a larger JSON or YAML file is data

CODE = (
    *(".py", ".pyi", ".pyx", ".pxd", ".ipynb", ".sh", ".sbatch", ".slurm", ".r", ".jl", ".sql"),
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".lock", "makefile", "dockerfile"),
)
CONFIG = (".yml", ".yaml", ".toml", ".json", ".jsonnet", ".cfg", ".ini", ".conf", ".gin")
_PRIVATE = re.compile(r"(?i)^\.?env(\.|$)|\.env$|credential|secret|^kaggle\.json$|service.?account")


class Source(NamedTuple):
    files: dict[str, bytes]  # by path in the project
    left_out: dict[str, str]
    masked: dict[str, bytes]  # the user's own content, of the files that held a secret


def is_private(name: str) -> bool:
    """A file that exists to hold secrets. It is read for them, and never copied."""
    return bool(_PRIVATE.search(name)) and not name.endswith(".py")


def read_source(root: Path, entry: str | None, secrets: Secrets) -> Source:
    """`entry`, the script, is kept whatever the rules say."""
    ignore = GitIgnore(root)
    left_out: dict[str, str] = {}
    wanted: list[tuple[str, int]] = []

    def skip(folder: str) -> str | None:
        return "git-ignored" if ignore.ignores(folder) else None

    for path, found in walk(root, skip, left_out):
        name = found.name.lower()
        limit = _limit(name)
        if is_private(name) and (limit or "env" in name):
            left_out[path] = "it holds secrets"
            secrets.learn(_read(root / path, MAX_CONFIG_BYTES).decode(errors="replace"))
        elif path == entry or not limit or name.startswith("."):
            continue
        elif ignore.ignores(path):
            left_out[path] = "git-ignored"
        elif (size := found.stat().st_size) > limit:
            left_out[path] = f"over {limit // 1024} KB"
        else:
            wanted.append((path, size))
    files = {entry: _read(root / entry, MAX_TOTAL_BYTES)} if entry else {}
    total = 0
    for path, size in sorted(wanted, key=_importance):
        total += size
        if len(files) < MAX_FILES and total <= MAX_TOTAL_BYTES:
            files[path] = _read(root / path, size)
        else:
            left_out[path] = f"past {MAX_FILES} files or {MAX_TOTAL_BYTES // 2**20} MB"
    for path, data in files.items():
        secrets.learn(data.decode(errors="replace"), code=not path.lower().endswith(CONFIG))
    safe = {path: mask_file(data, secrets) for path, data in files.items()}
    return Source(safe, capped(left_out), {p: data for p, data in files.items() if safe[p] != data})


def _limit(name: str) -> int:
    if name.endswith(CODE) or (name.startswith("requirements") and name.endswith(".txt")):
        return MAX_CODE_BYTES
    return MAX_CONFIG_BYTES if name.endswith(CONFIG) else 0


def _importance(file: tuple[str, int]) -> tuple[bool, int, str]:
    return not file[0].endswith(".py"), file[0].count("/"), file[0]


def _read(path: Path, most: int) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(most)
    return b""


def mask_file(data: bytes, secrets: Secrets) -> bytes:
    for secret in map(os.fsencode, secrets.known):
        if secret not in data:
            continue
        if secret.isalpha() and len(secret) < 16:  # a plain word may also be a name in the code
            pattern = rb"""(["']|[:=][ \t]*)%b(?=["']|[ \t]*\r?$)""" % secret
            data = re.sub(pattern, rb"\1" + MASK.encode(), data, flags=re.MULTILINE)
        else:
            data = data.replace(secret, MASK.encode())
    return data
