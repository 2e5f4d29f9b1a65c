"""The home folder's hidden entries: which are a library's, and which the project's own."""

import os
import re
import sys
from functools import cache
from pathlib import PurePath
from types import FrameType

from trialrun._capture import stack

# Each of these holds one entry for each program.
_CONTAINERS = (".cache", ".config", ".local/share", ".local/state", ".local")
# Programs whose folder is not named after an installed package.
_TOOLS = re.compile(
    r"huggingface|torch\w*|keras|tensorflow\w*|jax\w*|triton|nv|nvidia|cuda|miopen|mesa\w*|openai"
    r"|fontconfig|matplotlib|pip|uv|pypoetry|pyenv|conda\w*|mamba|ipython|jupyter|julia|cargo|r"
    r"|wandb|comet\w*|netrc|ssh|gnupg|aws|azure|gcloud|kube|docker|kaggle\w*|git\w*|bin|lib"
)


def entry_name(path: str) -> str | None:
    """`tool` for a path in `~/.cache/tool`, and `.tool` for one in `~/.tool`.

    Empty for `~/.cache` itself, and `None` if the path is not hidden.
    """
    folder = f"{path}/"
    for start, kept in _starts(os.path.expanduser("~"), os.environ.get("XDG_CACHE_HOME", "")):
        if folder.startswith(start):
            return kept + folder[len(start) :].partition("/")[0]
    return None


def is_a_librarys(path: str) -> bool:
    name = entry_name(path)
    return name is not None and _names_a_library(name.lstrip(".").lower().replace("-", "_"))


def is_the_projects(path: str) -> bool:
    """Whether this thread opens a hidden path on the word of the project's own code.

    It does if no library is involved, or if that code holds the entry's name.
    """
    name = entry_name(path)
    if not name or is_a_librarys(path):
        return False
    is_through_a_library = False
    for frame in stack.callers():
        if not stack.is_the_users(frame):
            is_through_a_library |= "-packages/" in frame.f_code.co_filename
        elif not is_through_a_library or _holds(frame, name):
            return True
    return False


def _holds(frame: FrameType, name: str) -> bool:
    values = (*frame.f_code.co_consts, *frame.f_locals.values(), *frame.f_globals.values())
    paths = (str(each) for each in values if issubclass(type(each), str | PurePath))
    return any(name in path.split("/") for path in paths if len(path) < 4096)


@cache
def _starts(home: str, cache_home: str) -> list[tuple[str, str]]:
    """How a hidden path may begin, each with the part of that which belongs to the name."""
    homes = dict.fromkeys((home, os.path.realpath(home)))
    folders = [f"{each}/{name}" for each in homes for name in _CONTAINERS]
    if os.path.isabs(cache_home):
        folders += [cache_home, os.path.realpath(cache_home)]
    return [*((f"{each}/", "") for each in folders), *((f"{each}/.", ".") for each in homes)]


@cache
def _names_a_library(name: str) -> bool:
    if not name or _TOOLS.fullmatch(name):
        return True
    return any(os.path.isdir(f"{each}/{name}") for each in sys.path if each.endswith("-packages"))
