"""Recognising secrets, and masking them in what trialrun itself stores and shows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

MASK = "***"
SHORTEST = 6  # a shorter secret is hidden only under its own name: it would match too much else

_LAST_WORDS = {"token", "secret", "password", "passwd", "passphrase", "apikey", "credentials"}
_KEYS = {"api", "access", "secret", "private", "auth", "license", "wandb", "openai", "account"}
_TOKENS = {"", "hf", "hub", "gh", "github", "gitlab", "bearer", "bot", "refresh", "session", *_KEYS}
_TEXT_TOKENS = {
    *("bos", "cls", "end", "eos", "image", "mask", "max", "min", "next", "num", "pad", "per"),
    *("sep", "sos", "special", "start", "stop", "unk", "oov", "padding", "first", "last"),
}
# Each pattern's group is a secret under any name. A pattern runs only on text with its hint.
_SHAPES = (
    ("://", r"://[^/\s:@'\"]*:([^/\s@'\"{}$%]{3,})@"),
    ("sk-", r"\b(sk-[\w-]{20,})"),
    ("hf_", r"\b(hf_[A-Za-z0-9]{30,})"),
    ("gh", r"\b(gh[pousr]_[A-Za-z0-9]{30,})"),
    ("AKIA", r"\b(AKIA[A-Z0-9]{16})\b"),
)
_HINTS = ("token", "secret", "passw", "passphrase", "key", "credentials")
_ASSIGNED = r"""(?<![\w.-])([\w.-]{1,80})["'\]]*[ \t]*(?::[ \t]*str[ \t]*=|[:=])[ \t]*"""
# As in `add_argument("--api-key", default="...")` and `os.getenv("API_KEY", "...")`.
_DEFAULTED = (
    r"""(?:\b(?:getenv|get|setdefault)\(["']([\w-]+)["'],\s*|["']--([\w-]+)["'][^()]*?\bdefault=)"""
)
_QUOTED = r"""(?:"([^"]+)"|'([^']+)')"""
_BARE = r"""(<.*>|[^"'\s{}|>][^"'\s{}]*?)(?=,?(?:["'\s}]|$)|,\w+[:=])"""
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_WORD = re.compile(r"[A-Za-z_]{1,15}")
_PLACEHOLDER = re.compile(r"(?is)<.*>|\[.*\]|\*\*\*.*|\$[A-Z_]*|.*\{.*\}.*|none|null|true|false")
_CREDENTIAL = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s<>]{8,}|[A-Za-z]{16,}")
_PASSWORDS = {"password", "passwd", "passphrase"}
_LIKE_PASSWORDS = {"pass", "pw", "pwd", "auth", "login", ""}  # a known secret is masked here
# The fields of a record that are free text. The others are paths, names and states that trialrun
# acts on, so a password that is also a word or a folder's name must not alter them.
_MASKED_FIELDS = {
    *("flags", "initial_flags", "inputs", "properties", "model", "git", "context"),
    *("name", "note", "error", "reason"),
}

Syntax = Literal["text", "code"]


@lru_cache(maxsize=4096)
def _last_words(name: str) -> tuple[str, str]:
    words = ["", "", *re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return words[-2].lower(), words[-1].lower()


def is_secret(name: str) -> bool:
    """`hf_token` and `apiKey` are; `max_tokens`, `tokenizer` and `pad_token` are not."""
    before, last = _last_words(name)
    if last == "key":
        return before in _KEYS
    return last in _LAST_WORDS and not (last == "token" and before in _TEXT_TOKENS)


@lru_cache(maxsize=4096)
def _may_be_secret(name: str) -> bool:
    return _last_words(name)[1] == "key" or is_secret(name)


def holds_secret(name: str, value: str) -> bool:
    """Whether `value` is a secret. Under `label_key` or `pool_token`, its form decides."""
    if not (value and _may_be_secret(name)) or _PLACEHOLDER.fullmatch(value):
        return False
    if not is_secret(name):
        return bool(re.fullmatch(r"(?=.*\d)[\w+=-]{20,}", value))
    before, last = _last_words(name)
    if _NUMBER.fullmatch(value):
        return last in _PASSWORDS or (last != "token" and bool(before))
    if last == "token" and before not in _TOKENS:
        return any(map(_CREDENTIAL.fullmatch, value.split(",")))
    return True


def fits(masked: str, value: str) -> bool:
    """Whether `value` could be what was masked."""
    return bool(re.fullmatch(".+".join(map(re.escape, masked.split(MASK))), value, re.DOTALL))


def name_before(text: bytes) -> str:
    """The name that is being assigned to at the end of `text`, if any."""
    match = re.search(_ASSIGNED + r"""["']?\Z""", os.fsdecode(text[-200:]))
    return match[1] if match else ""


def _places(secret: str, data: bytes, syntax: Syntax) -> Iterator[tuple[int, int]]:
    """The spans of `secret` in `data`. A number or a plain word counts only in some contexts."""
    pattern, number = re.escape(os.fsencode(secret)), _NUMBER.fullmatch(secret)
    if number or _WORD.fullmatch(secret):
        if syntax == "code":
            pattern = rb"""(?<=["':=])%b(?=["'@])""" % pattern
        else:
            pattern = rb"(?<![A-Za-z0-9_.])%b(?![A-Za-z0-9_]|\.\d)" % pattern
    for match in re.finditer(pattern, data):
        start, end = match.span()
        before = data[max(start - 200, 0) : start]
        in_address = before.endswith(b":") and data[end : end + 1] == b"@"
        if not number or in_address or is_secret(name_before(before)):
            yield start, end


def _lines_with_hints(text: str) -> Iterator[str]:
    """The lines that contain one of `_HINTS`. Only these go through the slow patterns."""
    lowered = text.encode("ascii", "replace").lower().decode()  # keeps the offsets the same
    for hint in _HINTS:
        end = 0
        while (at := lowered.find(hint, end)) >= 0:
            end = lowered.find("\n", at) + 1 or len(text)
            yield text[lowered.rfind("\n", 0, at) + 1 : end]


def _assignments(line: str, code: bool) -> Iterator[tuple[str, str]]:
    literal = _QUOTED if code else f"(?:{_QUOTED}|{_BARE})"
    for pattern in (_ASSIGNED + literal, *[_DEFAULTED + _QUOTED] * code):
        for match in re.finditer(f"(?={pattern})", line):  # a quoted value may hold another
            name, value = filter(None, match.groups())
            yield name, value


class Secrets:
    """The secret values known so far. The `hide` methods add any new ones that they find."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.known: list[str] = []  # longest first, since one can contain another
        self.add(*known)

    @classmethod
    def from_environment(cls) -> Secrets:
        secrets = cls()
        for name in filter(_may_be_secret, os.environ):
            if holds_secret(name, value := os.environ[name]) and not os.path.isabs(value):
                secrets.add(value)
        return secrets

    def add(self, *values: str) -> None:
        forms = (
            form for value in values for form in (value, value.replace("\\", "\\\\"))
        )  # also as `repr` escapes them
        new = {form for form in forms if len(form) >= SHORTEST}.difference(self.known)
        if new:
            self.known = sorted([*self.known, *new], key=len, reverse=True)

    def learn(self, text: str, code: bool = False) -> None:
        """Find what a file assigns to secret names. In `code` only a quoted value is a literal."""
        self._learn_shapes(text)
        for line in _lines_with_hints(text):
            for name, value in _assignments(line, code):
                names_another = value.isupper() and "_" in value and is_secret(value)
                if holds_secret(name, value) and not names_another and not (code and " " in value):
                    self.add(value)

    def _learn_shapes(self, text: str) -> None:
        for hint, shape in _SHAPES:
            if hint in text:
                self.add(*re.findall(shape, text))

    def find(self, data: bytes, syntax: Syntax = "text") -> list[tuple[int, int]]:
        """The start and end of each secret in `data`, in order."""
        present = (secret for secret in self.known if os.fsencode(secret) in data)
        spans: list[tuple[int, int]] = []
        for start, end in sorted(span for each in present for span in _places(each, data, syntax)):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans

    def mask(self, data: bytes, syntax: Syntax = "text", skip: int = 0) -> tuple[bytes, list[int]]:
        """`data` without its secrets, and where the masks now are.

        The first `skip` bytes are only context for matching, and are not returned.
        """
        masked, offsets, done = bytearray(), [], skip
        for start, end in self.find(data, syntax):
            if end > done:
                masked += data[done:start]
                offsets.append(len(masked))
                masked += MASK.encode()
                done = end
        return bytes(masked) + data[done:], offsets

    def hide(self, text: str) -> str:
        self._learn_shapes(text)
        if not any(secret in text for secret in self.known):
            return text
        return self.mask(text.encode(errors="backslashreplace"))[0].decode(errors="replace")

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
        if isinstance(value, str):
            if holds_secret(name, value):
                self.add(value)
                return MASK
            if _WORD.fullmatch(value) and _last_words(name)[1] not in _LIKE_PASSWORDS:
                return value  # keep `backend=postgres`, even if that word is also a password
            return self.hide(value)
        if isinstance(value, Mapping):
            return {key: self.hide_fields(each, str(key)) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide_fields(each, name) for each in value]
        return value

    def hide_arguments(self, arguments: Iterable[str]) -> list[str]:
        """A command line without the values of `token=X`, `--token=X` and `--token X`."""
        hidden, option = [], ""
        for argument in arguments:
            name, equals, value = argument.partition("=")
            if re.fullmatch(r"\{[\w./-]+\}", value or argument):  # a command's placeholder
                hidden.append(argument)
            elif equals and not is_secret(option):
                hidden.append(f"{self.hide(name)}={self.hide_fields(value, name)}")
            else:
                hidden.append(self.hide_fields(argument, "" if argument[:2] == "--" else option))
            option = name if argument[:1] == "-" and not equals else ""
        return hidden
