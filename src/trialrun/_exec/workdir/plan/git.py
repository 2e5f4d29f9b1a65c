"""Keeping git at work in a private folder, and away from the user's repository."""

import os
import re
import subprocess
from collections.abc import Collection
from contextlib import suppress

from trialrun._capture.snapshot.commands import GIT, run_command
from trialrun._exec.workdir.frozen import Frozen
from trialrun._exec.workdir.links import is_within

STORES = ("lfs", "annex")  # of large files, beside `objects`
REWRITTEN = ("index", "info/exclude")  # by `overlook_links`
_PASSWORD = re.compile(rb"(?i)://[^/\s]+@|extraheader|password|token")


def holds_password(file: str) -> bool:
    """Whether a repository's file may have one, as in a remote's address. It is not copied."""
    if os.path.basename(file) not in ("config", "FETCH_HEAD"):
        return False
    with suppress(OSError), open(file, "rb") as opened:
        return bool(_PASSWORD.search(opened.read()))
    return False


def alternates(objects: str) -> Frozen:
    """The file by which a private store for new objects also offers those of the user's."""
    return os.fsencode(objects) + b"\n", 0o644, 0


def folders_elsewhere(top: str) -> list[str]:
    """The repository of a linked worktree or a submodule, whose `.git` is a file that names it."""
    with suppress(OSError), open(f"{top}/.git", "rb") as file:
        named = os.fsdecode(file.readline()).removeprefix("gitdir:").strip()
        own = os.path.realpath(os.path.join(top, named))
        if os.path.exists(f"{own}/commondir"):
            return [os.path.dirname(os.path.dirname(own))]
        if os.path.exists(f"{own}/HEAD"):
            return [own]
    return []


def overlook_links(top: str, place: str, linked: Collection[str]) -> None:
    """Have git take each link in the private copy of `top` for what it stands for, unchanged."""
    repository = f"{place}/.git"
    inside = {path[len(top) + 1 :] for path in linked if is_within(path, top)}
    paths = {path for path in inside if not is_within(path, ".git")}
    if not paths or os.path.islink(repository) or not os.path.isfile(f"{repository}/HEAD"):
        return
    folders = [path for path in paths if os.path.isdir(f"{top}/{path}")]
    with suppress(OSError, subprocess.SubprocessError):
        os.makedirs(f"{repository}/info", exist_ok=True)
        with open(f"{repository}/info/exclude", "ab") as file:  # `data/` does not match a link
            for folder in folders:
                file.write(os.fsencode("\n/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", folder)))
        git = [*GIT, "-c", "core.hooksPath=/dev/null", f"--git-dir={repository}"]
        starts = tuple(f"{folder}/" for folder in folders)
        tracked = run_command([*git, "ls-files", "-z"], place).split("\0")
        names = [name for name in tracked if name in paths or name.startswith(starts)]
        if names and "GIT_INDEX_FILE" not in os.environ:
            subprocess.run(
                [*git, "update-index", "--assume-unchanged", "-z", "--stdin"],
                cwd=place,
                input=os.fsencode("\0".join(names)),
                capture_output=True,
                timeout=60,
            )
