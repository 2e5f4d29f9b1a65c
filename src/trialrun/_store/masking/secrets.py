"""Masking secrets in what trialrun itself stores and shows, and recognising a mask."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from trialrun._store.masking.rules import MASK as MASK
from trialrun._store.masking.rules import (
    NUMBER,
    Suspicion,
    holds_secret,
    is_login,
    is_secret,
    names_an_id,
    suspicion_of,
)
from trialrun._store.masking.search import Span, in_any_text, in_file
from trialrun._store.masking.unnamed import keys_in
from trialrun._values.conversion import identity

SHORTEST = 6  # a shorter secret is hidden only under its own name: it would match too much else
SAMPLE = "a1B2c3D4" * 6  # fits a secret of nearly any shape

_ASSIGNED = r"""(?<![\w.-])([\w.-]{1,80})\\?["'\]]*[ \t]*(?::[ \t]*str[ \t]*=|[:=])[ \t]*"""
_PASSWORD_OPTIONS = (b" -p", b" -p ", b" -a ")  # of the programs that `search.py` knows
_IN_A_LOGIN = rb"""(?i)(log_?in|sign_in|auth|credential|ftp)\w*( ?= ?)?[(\[][^()]*,\s*\\?["']\Z"""
_WORD = re.compile(r"[A-Za-z_]{1,15}")
# Stars that a person typed: around a heading or an emphasis, or as a rule between lines.
_ORNAMENT = r"(?<!\S)\*{3} ?\w[\w ,.:!?'-]*\*{3}(?![^\s,.:!?])|\n\*{3}(?=\n)|\*{4,}"
# The fields of a record that are free text. The others are paths, names and states that trialrun
# acts on, so a password that is also a word or a folder's name must not alter them.
_MASKED_FIELDS = {
    *("flags", "initial_flags", "inputs", "properties", "model", "git", "context"),
    *("name", "note", "error", "reason"),
}

Syntax = Literal["text", "code"]


def fits(masked: str, value: str) -> bool:
    """Whether `value` could be what was masked."""
    return bool(re.fullmatch(".+".join(map(re.escape, masked.split(MASK))), value, re.DOTALL))


def has_mask(value: Any) -> bool:
    """Whether a value that someone gives has a mask where a record or a page hid a secret."""
    if isinstance(value, Mapping):
        return any(map(has_mask, value.values()))
    if isinstance(value, list | tuple):
        return any(map(has_mask, value))
    return isinstance(value, str) and MASK in value and MASK in re.sub(_ORNAMENT, "", value)


def stands_for_secret(name: str, value: Any) -> bool:
    """Whether `value` has a mask just where a secret under this name would be."""
    if not (isinstance(value, str) and MASK in value):
        return False
    hidden: str = Secrets().hide_fields(value.replace(MASK, SAMPLE), name)
    return hidden == value


def name_before(text: bytes) -> str:
    """The name that is being assigned to at the end of `text`, if any."""
    match = re.search(_ASSIGNED + r"""\\?["']?\Z""", os.fsdecode(text[-200:]))
    return match[1] if match else ""


def _places(secret: str, data: bytes, syntax: Syntax) -> Iterator[Span]:
    """The spans of `secret` in `data`. A number or a plain word counts only in some contexts."""
    pattern = re.escape(os.fsencode(secret))
    is_number = NUMBER.fullmatch(secret)
    is_ambiguous = is_number or _WORD.fullmatch(secret)
    if is_ambiguous:
        pattern = rb"(?:(?<![A-Za-z0-9_.])|(?<= -p))%b(?![A-Za-z0-9_]|\.\d)" % pattern
    for match in re.finditer(pattern, data):
        start, end = match.span()
        before, after = data[max(start - 200, 0) : start], data[end : end + 1]
        if not is_ambiguous or (before.endswith(b":") and after == b"@"):
            yield start, end
        elif syntax == "code" and not _is_in_a_string(before, after):
            continue
        elif not is_number or is_secret(name_before(before)) or before.endswith(_PASSWORD_OPTIONS):
            yield start, end


def _places_of_short(secret: str, data: bytes, syntax: Syntax) -> Iterator[Span]:
    """Only under the name of a password or a key, and as a later argument of a login."""
    pattern = rb"%b(?=[\"'\s,\\]|\Z)" % re.escape(os.fsencode(secret))
    openings: tuple[bytes, ...] = (b'"', b"'")
    if syntax != "code":
        openings += (b" ", b"=")
    for match in re.finditer(pattern, data):
        before = data[max(match.start() - 200, 0) : match.start()]
        if not before.endswith(openings):
            continue
        is_named = suspicion_of(name_before(before)) is Suspicion.ANY
        if is_named or re.search(_IN_A_LOGIN, before):
            yield match.span()


def _is_in_a_string(before: bytes, after: bytes) -> bool:
    """Whether a word of a program is a whole string, or the secret part of a longer one."""
    if before.endswith(_PASSWORD_OPTIONS):
        return True
    if before.endswith(b"="):
        return after in b"\"'\\;& " and is_secret(name_before(before))
    return before.endswith((b"'", b'"', b"earer ", b"Basic ")) and after in b"\"'\\"


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def with_masks(data: bytes, spans: Iterable[Span], skip: int = 0) -> tuple[bytes, list[int]]:
    """`data` with a mask for each span, and where the masks now are.

    The first `skip` bytes were only context for matching, and are not returned.
    """
    masked = bytearray()
    offsets = []
    done = skip
    for start, end in _merged(spans):
        if end > done:
            masked += data[done:start]
            offsets.append(len(masked))
            masked += MASK.encode()
            done = end
    return bytes(masked) + data[done:], offsets


def evident_in(data: bytes) -> list[Span]:
    """The secrets that their shape or their name gives away, known or not."""
    text = data.decode("latin-1")  # one character for each byte
    return [*in_any_text(text), *keys_in(text)]


@lru_cache(maxsize=64)  # a program that starts many runs has the same source for each
def _secrets_of_file(text: str, code: bool) -> tuple[str, ...]:
    return tuple(in_file(text, code))


class Secrets:
    """The secret values known so far.

    Whatever stores or shows a text masks it, by `mask` or a `hide` method. Those also learn the
    secrets that they find. Other code passes on real values, and at most calls a `learn` method.
    """

    #: The script's options that set a secret without saying so: `{"t": "token"}` for `-t`.
    aliases: Mapping[str, str] = {}
    #: Those in files that are too short to be masked anywhere but in a secret's place.
    short: frozenset[str] = frozenset()
    _last_arguments: tuple[object, Sequence[str]] = None, ()

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.known: list[str] = []  # longest first, since one can contain another
        self.add(*known)

    @classmethod
    def from_environment(cls) -> Secrets:
        secrets = cls()
        for name, value in os.environ.items():
            if holds_secret(name, value) and not os.path.isabs(value):
                secrets.add(value)
        values = "\n".join(os.environ.values())  # as in `DATABASE_URL`
        secrets.add(*(values[start:end] for start, end in in_any_text(values)))
        return secrets

    def add(self, *values: str) -> None:
        forms = set(values)
        forms.update(value.replace("\\", "\\\\") for value in values)  # as `repr` escapes them
        for value in values:
            if "\n" in value:  # a terminal or `repr` changes its line ends
                forms.update(line for line in value.split() if len(line) >= 16)
        new = {form for form in forms if len(form) >= SHORTEST}.difference(self.known)
        if new:
            self.known = sorted([*self.known, *new], key=len, reverse=True)

    def learn(self, text: str, code: bool = False) -> None:
        """Find the secrets in a file. In `code` only a quoted value is a literal."""
        found = _secrets_of_file(text, code)
        self.add(*found)
        self.short |= {each for each in found if 1 < len(each) < SHORTEST}

    def learn_fields(self, value: Any, name: str = "") -> None:
        """Find the secrets in JSON-like data, so that they are masked wherever else they occur."""
        self.hide_fields(value, name)

    def learn_arguments(self, arguments: Iterable[str]) -> None:
        """Find the secrets in a command line, so that they are masked wherever else they occur."""
        self.hide_arguments(arguments)

    def would_hide(self, value: Any, name: str = "") -> bool:
        """Whether JSON-like data holds a secret, which is then known."""
        return identity(self.hide_fields(value, name)) != identity(value)

    def find(self, data: bytes, syntax: Syntax = "text") -> list[Span]:
        """The start and end of each known secret in `data`, in order."""
        present = (secret for secret in self.known if os.fsencode(secret) in data)
        spans = [span for each in present for span in _places(each, data, syntax)]
        spans += [span for each in self.short for span in _places_of_short(each, data, syntax)]
        return _merged(spans)

    def mask(self, data: bytes, syntax: Syntax = "text") -> tuple[bytes, list[int]]:
        """`data` without the known secrets, and where the masks now are."""
        return with_masks(data, self.find(data, syntax))

    def hide(self, text: str, name: str = "") -> str:
        """`name` is that of the field which holds the text."""
        data = text.encode(errors="backslashreplace")
        evident = list(in_any_text(data.decode("latin-1")))
        if not names_an_id(name):
            evident += keys_in(data.decode("latin-1"))
        if evident:
            self.add(*(data[start:end].decode(errors="replace") for start, end in evident))
        spans = evident + self.find(data)
        if not spans:
            return text
        masked, _ = with_masks(data, spans)
        return masked.decode(errors="replace")

    def is_in_path(self, path: str) -> bool:
        """A script may test whether its key or its URL is a file's name."""
        data = os.fsencode(f"{path} {os.path.basename(path)}")
        return ":/" in path or bool(self.find(data) or evident_in(data))

    def hide_record(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A run's fields with their secrets masked, ready to store."""
        hidden = dict(fields)
        for name in _MASKED_FIELDS.intersection(fields):
            hidden[name] = self.hide_fields(fields[name])
        for name in {"command", "arguments"}.intersection(fields):
            hidden[name] = self.hide_arguments(fields[name])
        return hidden

    def hide_fields(self, value: Any, name: str = "") -> Any:
        """A copy of JSON-like data, without the text under secret names or any known secret."""
        name = self.aliases.get(name.lstrip("-"), name)
        if isinstance(value, str):
            if holds_secret(name, value):
                self.add(value)
                return MASK
            if _WORD.fullmatch(value) and not is_login(name):
                return value  # keep `backend=postgres`, even if that word is also a password
            if value.startswith(("{", "[")):  # settings of its own, as JSON
                self.add(*in_file(value, code=True))
            return self.hide(value, name)
        if isinstance(value, Mapping):
            return {key: self.hide_fields(each, str(key)) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide_fields(each, name) for each in value]
        if type(value) is int and value > 999 and suspicion_of(name) is Suspicion.ANY:
            return self.hide_fields(str(value), name)
        return value

    def hide_arguments(self, arguments: Iterable[str]) -> list[str]:
        """A command line without the values of `token=X`, `--token=X`, `--token X` and `-tX`."""
        words = tuple(arguments)
        key = words, len(self.known), self.short, dict(self.aliases)
        last_key, hidden = self._last_arguments  # each trial of a search has the same command
        if key != last_key:
            hidden = self._hide_each(words)
            self._last_arguments = key, hidden
        return list(hidden)

    def _hide_each(self, arguments: Iterable[str]) -> list[str]:
        hidden = []
        option = ""  # the argument before, if it is an option that awaits its value
        for argument in arguments:
            name, equals, value = argument.partition("=")
            is_named = bool(equals and re.fullmatch(r"[\w.+~/@-]+", name))
            is_awaited = is_secret(self.aliases.get(option.lstrip("-"), option))
            if re.fullmatch(r"\{[\w./-]+\}", value or argument):  # a command's placeholder
                hidden.append(argument)
            elif re.match(r"-\w[^=]", argument) and argument[1] in self.aliases:
                hidden.append(argument[:2] + self.hide_fields(argument[2:], argument[1]))
            elif is_named and (argument.startswith("--") or not is_awaited):
                hidden.append(f"{self.hide(name)}={self.hide_fields(value, name)}")
            elif argument.startswith("--"):
                hidden.append(self.hide_fields(argument))
            else:
                hidden.append(self.hide_fields(argument, option))
            option = ""
            if argument.startswith("-") and not equals and hidden[-1] == argument:
                option = name
        return hidden
