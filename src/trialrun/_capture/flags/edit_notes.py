"""Which files of a private folder hold given values. They are no outputs.

The notes lie beside the folder, so that they outlast a command that is killed.
"""

import json
import os
from contextlib import suppress

_FILE = "edited.jsonl"


def note(tree: str, real: str, data: bytes) -> None:
    with open(f"{os.path.dirname(tree)}/{_FILE}", "a") as file:
        file.write(json.dumps([real, _digest(data)]) + "\n")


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
        return _digest(file.read()) == digest
    return False


def _digest(data: bytes) -> str:
    from hashlib import sha256

    return sha256(data).hexdigest()
