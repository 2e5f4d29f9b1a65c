"""Finding secrets that have no name: in a call that logs in, or by their randomness alone."""

import re
import string
from collections.abc import Iterator

from trialrun._store.masking.expressions import Expression
from trialrun._store.masking.rules import (
    Suspicion,
    is_made_of_words,
    is_suspect,
    looks_like_a_key,
    names_a_secret,
    names_an_id,
)

_ALPHANUMERIC = (string.ascii_letters + string.digits).encode()
_AS_A = bytes.maketrans(_ALPHANUMERIC, b"a" * len(_ALPHANUMERIC))
_SHORTEST_KEY = b"a" * 20
_MOST_KEYS = 20  # a text with more is a list of ids
_LAST_NAME = r"""([\w.-]+)(?:: \w+)?\W{0,8}\Z"""

# By its hint: how the name of a call ends that takes a password, mostly after a user's name.
_LOGINS = {
    "ogin": r"ogin(?:_\w+)?\(",
    "n_in": r"(?<![a-z])sign_in(?:_with\w+)?\(",
    "g_in(": r"log_in\(",
    "uthenticat": r"uthenticat\w*\(",
    "uthorize": r"uthorize\(",
    "Auth": r"Auth\w*\(",
    "auth": r"auth(?:\(| ?= ?[(\[])",
    "Credential": r"Credentials?\(",
    "FTP": r"FTP(?:_TLS)?\(",
}
# The same for a call that takes a key.
_CLIENTS = {
    "Client(": r"Client\(",
    "Api(": r"Api\(",
    "API(": r"API\(",
    "AI(": r"AI\(",
    "Experiment(": r"Experiment\(",
    "Roboflow(": r"Roboflow\(",
    "connect(": r"connect\(",
    "_token(": r"(?:set|save|access|api|auth)_token\(",
    "_key(": r"(?:api|auth|access)_key\(",
}
_TAKES_ONLY_A_KEY = r"(?:api|auth|access)_(?:token|key)\("
_IS_A_KEY = r"(?=.*[A-Za-z0-9]{12})[\w+=.:|~-]{16,}"
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ADDRESS = r"(?i).*://.*|[/.~].*|[\w.-]+\.[a-z]{2,5}(:\d+)?|\S*@(\S+\.[a-z]+)?"


def keys_in(text: str, is_code: bool = False) -> list[tuple[int, int]]:
    """The words that look like keys. Not a part of a path or of encoded data, nor a named id."""
    marks = text.encode("ascii", "replace").translate(_AS_A)  # each letter and digit is an `a`
    found = []
    end = 0
    while (start := marks.find(_SHORTEST_KEY, end)) >= 0:
        word = re.compile(rb"a+").match(marks, start)
        assert word is not None
        end = word.end()
        before, after = text[start - 1 : start], text[end : end + 1]
        if is_code and before not in "\"'" and text[start:end].isalpha():  # an identifier
            continue
        is_whole = before in " \t\r\n\"'=:([," and after in " \t\r\n\"'\\,;)]}"
        if is_whole and looks_like_a_key(text[start:end]):
            name = re.search(_LAST_NAME, text[max(start - 60, 0) : start])
            if not (name and names_an_id(name[1])):
                found.append((start, end))
    if len(found) > _MOST_KEYS:
        return []
    return found


def logins_in(code: str) -> Iterator[str]:
    """The passwords and keys among the arguments of the calls that log in."""
    for hint, pattern in (_LOGINS | _CLIENTS).items():
        if hint not in code:
            continue
        for call in re.finditer(pattern, code):
            if re.search(r"(def|class) \w*\Z", code[max(call.start() - 60, 0) : call.start()]):
                continue
            arguments = Expression(code, call.end()).arguments()
            for keyword, values in arguments:
                if not names_an_id(keyword):
                    yield from filter(_is_a_key, values)
            if hint in _LOGINS or re.search(_TAKES_ONLY_A_KEY, call[0]):
                yield from _password(hint, [values for name, values in arguments if not name])


def _is_a_key(value: str) -> bool:
    if re.fullmatch(_ADDRESS, value) or not is_suspect(value, Suspicion.MIXED):
        return False
    is_long = re.fullmatch(_IS_A_KEY, value) and not is_made_of_words(value)
    return bool(is_long or re.fullmatch(_UUID, value))


def _password(hint: str, positionals: list[list[str]]) -> Iterator[str]:
    """It is the last, after a user's name and perhaps a host's. Alone, it must look like one."""
    level = Suspicion.ANY
    if hint == "FTP":
        values = positionals[2:3]
    elif len(positionals) > 1:
        values = [each for each in positionals[1:3] if each][-1:]
    else:
        values = positionals
        level = Suspicion.MIXED
    for value in (each for group in values for each in group):
        is_address = re.fullmatch(_ADDRESS, value)
        if is_suspect(value, level) and not (names_a_secret(value) or is_address):
            yield value
