"""What a job's journal says of writes that were refused, or that went outside its own folder."""

import os
import re

from trialrun._capture.journal import Entries
from trialrun._flags.modules import is_installed

MOST_OUTSIDE = 100
CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "KERAS_HOME")
# Locks, and libraries' compile and download caches. Several trials are meant to write these.
_CACHES = re.compile(r"\.(lock|writes)$|/torchinductor_|/__pycache__/|/\.git/")


def refused(entries: Entries, error: str) -> list[str]:
    """The refused writes. A cache counts only if `error` names it, as libraries do without one."""
    return [path for path in entries.get("refused", ()) if path in error or not is_a_cache(path)]


def outside(entries: Entries) -> list[str]:
    """The files written outside the job's folder. Those that still exist come first."""
    paths = {**entries.get("wrote", {}), **entries.get("moved", {})}
    files = (path for path in paths if not (is_a_cache(path) or os.path.isdir(path)))
    return sorted(files, key=lambda path: not os.path.exists(path))[:MOST_OUTSIDE]


def is_a_cache(path: str) -> bool:
    variables = (*CACHE_VARIABLES, "TRITON_CACHE_DIR")
    homes = (f"{os.path.realpath(each)}/" for each in filter(None, map(os.environ.get, variables)))
    hidden = f"{os.path.realpath(os.path.expanduser('~'))}/."
    return bool(_CACHES.search(path)) or is_installed(path) or path.startswith((hidden, *homes))
