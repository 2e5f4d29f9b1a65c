"""What a job's journal says of writes that were refused, or that went outside its own folder."""

import os
import re

from trialrun._capture.journal import Entries
from trialrun._flags.modules import is_installed

MOST_OUTSIDE = 100
CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "KERAS_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE"),
    *("TRANSFORMERS_CACHE", "TFDS_DATA_DIR", "NLTK_DATA", "MPLCONFIGDIR", "NUMBA_CACHE_DIR"),
    *("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH"),
    "JAX_COMPILATION_CACHE_DIR",
)
# Locks, and libraries' compile and download caches. Several trials are meant to write these.
_CACHES = re.compile(
    r"\.(lock|writes)$|/torchinductor_|/(models|datasets)--[^/]+/"
    r"|/(__pycache__|\.git|torch_extensions|tensorflow_datasets|nltk_data|scikit_learn_data)/"
)


def refused(entries: Entries, error: str) -> list[str]:
    """The refused writes. A cache counts only if `error` names it, as libraries do without one."""
    return [path for path in entries.get("refused", ()) if path in error or not is_a_cache(path)]


def outside(entries: Entries) -> list[str]:
    """The files written outside the job's folder. Those that still exist come first."""
    paths = {**entries.get("wrote", {}), **entries.get("moved", {})}
    files = (path for path in paths if not (is_a_cache(path) or os.path.isdir(path)))
    return sorted(files, key=lambda path: not os.path.exists(path))[:MOST_OUTSIDE]


def cache_folders() -> list[str]:
    return [os.path.realpath(each) for each in map(os.environ.get, CACHE_VARIABLES) if each]


def is_a_cache(path: str) -> bool:
    homes = (f"{folder}/" for folder in cache_folders())
    hidden = f"{os.path.realpath(os.path.expanduser('~'))}/."
    return bool(_CACHES.search(path)) or is_installed(path) or path.startswith((hidden, *homes))
