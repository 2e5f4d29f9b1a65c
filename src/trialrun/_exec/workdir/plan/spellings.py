"""The paths that a project's source puts together, for where no guard sees native writes."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping

from trialrun._capture.files.mentioned import places_in

_TEXTS = (".py", ".sh", ".R", ".r", ".jl", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".json")
# The home folder as code spells it, and the quoted names that are joined to it.
_HOME = re.compile(
    rb"""\$\{?HOME\b\}?|(?:home\(\)|["'](?:~|HOME)["'][\])])\}?"""
    rb"""((?:\s*[/,+]\s*f?["'][^"'\n]*["'])*)"""
)
_QUOTED = re.compile(rb"""["']/?([^"']*)["']""")
_NAME = re.compile(rb"""(?:\.\./|["']/?)(\w[\w.-]*)(?=[/"'\s]|$)""")
_AFTER_A_FOLDER = re.compile(rb"""(?:\}|%s|\+\s*f?["'])/(\w[\w./-]*\.\w+)(?=["'\s])""")
_JOINS_A_NAME = re.compile(rb"""/\{|/%s|/["']\s*\+""")
_FILE_NAME = re.compile(rb"""["'](\w[\w-]*\.[a-z]\w{0,11})["']""")
_MOST_NAMES = 100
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


def paths_in_general_folders(texts: list[bytes]) -> list[str]:
    """Those that the source may join to the home or the temporary folder, as in f"{home}/a.bin"."""
    code = b"\n".join(texts)
    folders = []
    if re.search(rb"expanduser\(|home\(\)|\bHOME\b", code):
        folders.append(os.path.expanduser("~"))
    if re.search(rb"gettempdir\(", code):
        folders.append(tempfile.gettempdir())
    if re.search(rb"""["']/tmp/?["'{]""", code):
        folders.append("/tmp")
    names = _AFTER_A_FOLDER.findall(code)
    if _JOINS_A_NAME.search(code):
        names += _FILE_NAME.findall(code)
    names = list(dict.fromkeys(names))[:_MOST_NAMES]
    return [os.path.realpath(f"{each}/{os.fsdecode(name)}") for each in folders for name in names]


def names_in(texts: Iterable[bytes]) -> set[str]:
    """The words that may be the first part of a path, or follow `../`."""
    return {os.fsdecode(name) for text in texts for name in _NAME.findall(text)}


def _from_home(match: re.Match[bytes]) -> bytes:
    return b"/".join([b" ~", *_QUOTED.findall(match[1] or b"")])
