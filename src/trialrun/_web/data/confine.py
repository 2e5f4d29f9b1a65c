"""Access to a run's files that no link or `..` can use to escape its folder."""

import os
from contextlib import suppress
from pathlib import Path


def confined(folder: Path, path: str) -> Path | None:
    """The regular file at `path`, or `None` unless it resolves to a file inside `folder`."""
    with suppress(OSError, ValueError, RuntimeError):
        real = (folder / path).resolve()
        if ".." not in Path(path).parts and real.is_relative_to(folder.resolve()):
            if real.is_file():
                return real
            return None
    return None


def listing(folder: Path, part: str, most: int = 2000) -> dict[str, os.stat_result]:
    """The first `most` files under one part of a run, by path."""
    top, found = folder / part, {}
    if top.is_symlink():
        return {}
    for at, folders, names in os.walk(top):
        folders.sort()
        for name in sorted(names):
            file = os.path.join(at, name)
            path = Path(os.path.relpath(file, top)).as_posix()
            draft = name.startswith(".") and name.endswith(".tmp")
            if draft or (os.path.islink(file) and not confined(folder, f"{part}/{path}")):
                continue
            with suppress(OSError):
                if os.path.isfile(file):
                    found[path] = os.stat(file)
            if len(found) == most:
                return found
    return found
