"""Refusing to start a script on what was copied from a record, where that has masks."""

import os
from contextlib import suppress
from pathlib import Path

from trialrun._errors import UsageError
from trialrun._exec.targets.target import ScriptTarget
from trialrun._flags.flag import Given
from trialrun._store import layout
from trialrun._store.masking.secrets import MASK, Secrets, has_mask


def refuse_masks(script: ScriptTarget, given: Given, secrets: Secrets) -> None:
    """Check the raw arguments, and the files that are named. `Flag.accept` checks the flags."""
    for at, word in enumerate(script.arguments):
        if has_mask(word):
            shown = " ".join(secrets.hide_arguments(script.arguments)[max(at - 1, 0) : at + 1])
            raise UsageError(
                f"the arguments have `{shown}`, and {MASK} stands for a secret that trialrun did "
                "not store. Give the real value."
            )
    words = [*script.arguments, *script.config_files, *(str(v.value) for v in given.values())]
    _refuse_recorded(script.path, is_script=True)
    for word in words:
        path = script.cwd / word.rpartition("=")[2]
        if os.path.isfile(path):
            _refuse_recorded(path, is_script=False)


def _refuse_recorded(path: Path, is_script: bool) -> None:
    """A script counts as masked if any file of its recorded project is, as it may import that."""
    path = Path(os.path.realpath(path))
    for folder in path.parents:
        if folder.name.startswith(layout.SOURCE) and (folder.parent / layout.HEADER).is_file():
            masked = _masked_files(folder.parent)
            if not is_script:
                masked = [name for name in masked if folder / name == path]
            if masked:
                run = folder.parent.name
                raise UsageError(
                    f"{masked[0]} in the record of run {run} has {MASK} in place of its secrets. "
                    f"Use your own file, or restore them with: trialrun rerun {run}"
                )


def _masked_files(run: Path) -> list[str]:
    from trialrun._store.record import read_record, stored

    with suppress(UsageError, OSError, ValueError):
        return list(stored(read_record(run)).get("masked", ()))
    return []
