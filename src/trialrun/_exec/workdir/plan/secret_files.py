"""Which of the user's files hold a secret, among those that are not the project's source."""

import os
import re
from collections import Counter
from contextlib import suppress

from trialrun._capture.snapshot.source import CONFIG, is_dotenv, is_private
from trialrun._store.masking.secrets import Secrets

_KEYS = re.compile(r"\.(netrc|pgpass|pypirc|npmrc)|id_(rsa|ecdsa|ed25519)|.*\.pem")
_SCANNED = (*CONFIG, ".py", ".sh")
_MOST_BYTES = 100_000
_MOST_FILES, _MOST_IN_FOLDER = 2_000, 20  # past these, they are a data set


class SecretFiles:
    def __init__(self) -> None:
        self._scanned: dict[str, bool] = {}
        self._counts: Counter[str] = Counter()

    def holds_secret(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if "/.git/" in path:
            return False
        if is_private(name) or _KEYS.fullmatch(name):
            return True
        has_room = len(self._scanned) < _MOST_FILES and self._counts[folder] < _MOST_IN_FOLDER
        if has_room and path not in self._scanned and name.endswith(_SCANNED):
            self._counts[folder] += 1
            self._scanned[path] = _scan(path)
        return self._scanned.get(path, False)


def is_a_file_of_secrets(name: str, content: str) -> bool:
    """Whether it is there to hold secrets. `content` is the path at which it can be read."""
    if is_dotenv(name) or _KEYS.fullmatch(name):
        return True
    return is_private(name) and _scan(content)  # the name alone may be that of a result


def _scan(path: str) -> bool:
    secrets = Secrets()
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _MOST_BYTES:
            with open(path, errors="replace") as file:
                secrets.learn(file.read(), code=path.endswith(".py"))
    return bool(secrets.known)
