"""The files at absolute paths that a project's source mentions.

Where no hook sees what native code or another program writes, these are the places to look.
"""

import os
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from typing import TypeVar

P = TypeVar("P", bound=str | PurePath)

_PATH = re.compile(rb"""(?<![^\s=>'"])~?/[^\s,;'"\]){}$%*\0]+""")
_TEXTS = (".py", ".sh", ".yaml", ".yml", ".toml")
_SYSTEM = re.compile(r"/(dev(?!/shm/.)|proc|sys|etc|bin|lib\w*|run|usr)(/|$)")
_MOST_PLACES = 50
_MOST_ENTRIES = 500  # under each place, nearest first


def places_in(source: Mapping[P, bytes], words: str = "") -> list[str]:
    """Not a folder that all programs use, nor a text that merely looks like a path."""
    texts = [data for path, data in source.items() if str(path).endswith(_TEXTS)]
    general = (os.path.expanduser("~"), tempfile.gettempdir(), "/tmp", "/var/tmp")
    general_folders = [f"{os.path.realpath(each)}/" for each in general]
    found = []
    paths = (each for data in (os.fsencode(words), *texts) for each in _PATH.findall(data))
    for text in dict.fromkeys(paths):
        path = os.path.realpath(os.path.expanduser(os.fsdecode(text)))
        is_general = any(each.startswith(f"{path.rstrip('/')}/") for each in general_folders)
        top = "/".join(path.split("/")[:2])
        if not (is_general or _SYSTEM.match(path)) and os.path.isdir(top):
            found.append(path)
    return found[:_MOST_PLACES]


def files_at(places: Iterable[str], skip: Callable[[str], bool]) -> dict[str, os.stat_result]:
    found = {}
    for place in places:
        queue = deque([place])
        room = _MOST_ENTRIES
        while queue:
            path = queue.popleft()
            if os.path.islink(path) or skip(path):
                continue
            with suppress(OSError):
                if os.path.isfile(path):
                    found[path] = os.stat(path)
                    continue
                with os.scandir(path) as listing:
                    inside = [entry.path for entry in islice(listing, room)]
                room -= len(inside)
                queue += sorted(inside)
    return found
