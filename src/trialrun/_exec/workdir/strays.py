"""What a job's journal says of writes that were refused, or that went outside its own folder."""

import os
import re
from contextlib import suppress

from trialrun._capture.files import hidden
from trialrun._capture.files.journal import Entries
from trialrun._flags.scan.modules import is_installed

MOST_OUTSIDE = 100
_LIBRARIES_VARIABLES = (
    *("HF_HOME", "TORCH_HOME", "KERAS_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE"),
    *("TRANSFORMERS_CACHE", "TFDS_DATA_DIR", "NLTK_DATA", "MPLCONFIGDIR", "NUMBA_CACHE_DIR"),
    *("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH"),
    "JAX_COMPILATION_CACHE_DIR",
)
CACHE_VARIABLES = ("XDG_CACHE_HOME", *_LIBRARIES_VARIABLES)
# Locks, and libraries' compile and download caches. Several trials are meant to write these.
_CACHES = re.compile(
    r"\.(lock|writes)$|/torchinductor_|/(models|datasets)--[^/]+/"
    r"|/(__pycache__|\.git|torch_extensions|tensorflow_datasets|nltk_data|scikit_learn_data)/"
)


def refused(entries: Entries, error: str) -> list[str]:
    """The refused writes. A cache counts only if `error` names it, as libraries do without one."""
    paths = [
        path for path in entries.get("refused", ()) if path in error or not may_be_a_cache(path)
    ]
    if re.search(r"read-?only|SIGSEGV", error):  # from SQLite, or at a write to a mapped file
        paths += entries.get("read-only", ())
    return paths


def outside(entries: Entries) -> list[str]:
    """The files written outside the job's folder. Those that still exist come first."""
    paths = {**entries.get("wrote", {}), **entries.get("moved", {})}
    files = (path for path in paths if not (may_be_a_cache(path) or os.path.isdir(path)))
    return sorted(files, key=lambda path: not os.path.exists(path))[:MOST_OUTSIDE]


def cache_folders() -> list[str]:
    return [os.path.realpath(each) for each in map(os.environ.get, CACHE_VARIABLES) if each]


def is_a_cache(path: str) -> bool:
    if _CACHES.search(path) or is_installed(path) or hidden.is_a_librarys(path):
        return True
    folders = filter(None, map(os.environ.get, _LIBRARIES_VARIABLES))
    return path.startswith(tuple(f"{os.path.realpath(each)}/" for each in folders))


def may_be_a_cache(path: str) -> bool:
    """Any hidden entry of the home folder may be that of a library that is not known here."""
    return hidden.entry_name(path) is not None or is_a_cache(path)


def is_a_database(path: str) -> bool:
    return start_of(path).startswith(b"SQLite format 3")


def start_of(path: str) -> bytes:
    """Empty unless it is a file that can be read."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(4096)
    return b""
