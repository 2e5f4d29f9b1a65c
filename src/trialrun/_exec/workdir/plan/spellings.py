"""The paths that a project's source puts together, for where no guard sees native writes."""

import os
import re
from collections.abc import Iterable, Mapping

from trialrun._capture.mentioned import places_in

_TEXTS = (".py", ".sh", ".R", ".r", ".jl", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".json")
# The home folder as code spells it, and the quoted names that are joined to it.
_HOME = re.compile(
    rb"""\$\{?HOME\b\}?|(?:home\(\)|["'](?:~|HOME)["'][\])])\}?"""
    rb"""((?:\s*[/,+]\s*f?["'][^"'\n]*["'])*)"""
)
_QUOTED = re.compile(rb"""["']/?([^"']*)["']""")
_NAME = re.compile(rb"""(?:\.\./|["']/?)(\w[\w.-]*)(?=[/"'\s]|$)""")
_MOST_BYTES = 100_000  # a larger JSON file lists data


def texts_of(source: Mapping[str, bytes], words: bytes) -> list[bytes]:
    """Those that may spell a path: the job's words, then its code, then its settings."""
    texts = [words]
    for suffix in _TEXTS:
        for path, data in source.items():
            if path.endswith(suffix) and (suffix != ".json" or len(data) < _MOST_BYTES):
                texts.append(data)
    return texts


def absolute_paths(texts: Iterable[bytes]) -> list[str]:
    return places_in({}, os.fsdecode(_HOME.sub(_from_home, b"\n".join(texts))))


def names_in(texts: Iterable[bytes]) -> set[str]:
    """The words that may be the first part of a path, or follow `../`."""
    return {os.fsdecode(name) for text in texts for name in _NAME.findall(text)}


def _from_home(match: re.Match[bytes]) -> bytes:
    return b"/".join([b" ~", *_QUOTED.findall(match[1] or b"")])
