"""Which files of a private folder hold given values. They are no outputs, and may hold secrets.

The notes lie beside the folder, so that they outlast a command that is killed.
"""

import json
import os
from contextlib import suppress
from hashlib import sha256

_FILE = "edited.jsonl"


def note(tree: str, real: str, data: bytes) -> None:
    with open(f"{os.path.dirname(tree)}/{_FILE}", "a") as file:
        file.write(json.dumps([real, sha256(data).hexdigest()]) + "\n")


def noted(home: str) -> dict[str, str]:
    """The digest of each edited file's content, by its real path."""
    digests = {}
    with suppress(OSError, ValueError), open(f"{home}/{_FILE}") as file:
        for line in file:
            real, digest = json.loads(line)
            digests[real] = digest
    return digests


def is_as_edited(path: str, digest: str) -> bool:
    """If not, the job has written to the file itself."""
    with suppress(OSError), open(path, "rb") as file:
        return sha256(file.read()).hexdigest() == digest
    return False


def erase(tree: str) -> None:
    for real, digest in noted(os.path.dirname(tree)).items():
        if is_as_edited(tree + real, digest):
            with suppress(OSError):
                os.unlink(tree + real)
