"""Whether a value is a secret, judged by its name and its form.

The rules are our own because the scanning libraries take too long to import, and take a
tokeniser's settings for secrets. `benchmarks/secret_scanners.py` measures that.
"""

import re
from enum import IntEnum
from functools import lru_cache

MASK = "***"


class Suspicion(IntEnum):
    """Which values are secrets under a name. Each level includes those before it."""

    NONE = 0  # `lr`, `pad_token`, `api_key_file`
    RANDOM = 1  # long random text, as under `cache_key`
    MIXED = 2  # letters mixed with digits, as under `pool_token`
    TEXT = 3  # anything but a number, as under `hf_token`
    ANY = 4  # as under `password`


_PASSWORDS = {"password", "passwd", "passphrase"}
_SHORT_PASSWORDS = {"pass", "pw", "pwd"}
_ACCOUNTS = {
    *("db", "database", "sql", "mysql", "pg", "postgres", "mongo", "redis", "rabbitmq", "smtp"),
    *("mail", "email", "ftp", "sftp", "ssh", "proxy", "user", "admin", "root", "login", "auth"),
}
_KEYS = {
    *("api", "access", "secret", "private", "auth", "license", "account", "subscription"),
    *("encryption", "signing", "wandb", "openai", "anthropic", "comet", "kaggle", "aws"),
}
_TOKENS = {
    *("", "hf", "huggingface", "hub", "gh", "github", "gitlab", "slack", "bearer", "bot"),
    *("refresh", "session", "security", "oauth", "sas", "jwt", *_KEYS),
}
_TEXT_TOKENS = {
    *("bos", "cls", "end", "eos", "image", "mask", "max", "min", "next", "num", "pad", "per"),
    *("sep", "sos", "special", "start", "stop", "unk", "oov", "padding", "first", "last"),
}
_BY_FORM = {"auth", "authorization", "cookie", "cred", "creds", "credential", "jwt", "secrets"}
# After a secret's name, these say which secret it is, as in `API_KEY_PROD`.
_VARIANTS = {
    *("prod", "production", "dev", "development", "staging", "stage", "test", "live", "local"),
    *("old", "new", "backup", "primary", "secondary", "default", "read", "write", "ro", "rw"),
    *("admin", "v", "value", "str", "string"),
}
# These say that the value only describes a secret, as in `api_key_file`.
_DESCRIPTIONS = {
    *("file", "filename", "path", "dir", "folder", "env", "var", "name", "names", "id", "ids"),
    *("url", "uri", "endpoint", "type", "kind", "mode", "method", "format", "pattern", "regex"),
    *("len", "length", "size", "count", "prefix", "suffix", "field", "column", "col", "arn"),
    *("algorithm", "version", "region", "user", "username", "host", "chars", "re"),
    *("sha", "md", "digest", "checksum", "dtype"),
}
_ENDINGS = (*_PASSWORDS, "secret", "token", "key", "pass", "pwd")
_VOCABULARY = {*_ENDINGS, *_KEYS, *_TOKENS, *_ACCOUNTS, *_BY_FORM, "client", "credentials", "x"}

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_PLACEHOLDER = (
    r"(?s)<.*>|\[.*\]|.*\*\*\*.*|\$[A-Z_]*|\$\(.*|.*\{.*\}.*|\?+|([a-z]+[-_])?[xX]+"
    r"|.*%(\(\w+\))?[sd]\W*|.*(\.\.\.|…).*"
    r"|(?i:none|null|true|false|empty|(your|insert)[-_ ].*|.*\.(json|txt|pem|ya?ml))"
)
_MIXED = r"(?=.*\d)(?=.*[A-Za-z])[^\s<>]{8,}|[A-Za-z]{16,}"
# One part of a name that a person made up, such as `resnet50`, `Conv2d`, `3x3` or `FP16`.
_READABLE = (
    r"([A-Z]?[a-z]{2,}|[A-Z]{2,5}(?![a-z]))*+[A-Za-z]?(\d+([A-Za-z]\d*|[a-z]{3,})?)?"
    r"|\d*([A-Z][a-z]{2,}\d*)+"
)
_KEY = r"[A-Za-z0-9]{20,64}"
# An alphabet, or the id of a file on Google Drive, of content on IPFS, or of an author on Colab.
_PUBLIC = r".*(abcde|ABCDE|01234|12345).*|0B.{26}|1.{32}|1.{43}|Qm.{44}|ABX9Ty.*"
_UNPRONOUNCEABLE = r"(?i)^[^aeiouy]+$|[^aeiouy]{4}|q(?!u)|j[^aeiou]|^[a-f]+$"
_IDS = {
    *("id", "ids", "uid", "uuid", "guid", "hash", "sha", "md", "digest", "checksum", "etag"),
    *("revision", "commit", "drive", "gdrive", "gdown", "file", "path", "dir", "folder", "url"),
    *("name", "tag", "model", "dataset", "run", "seed", "smiles", "alphabet", "chars", "version"),
}
_RANDOM = r"(?=.*\d)(?=.*[A-Za-z0-9]{12})[\w+/=-]{20,}"


def _words(name: str) -> list[str]:
    """The words of a name, in lower case. `PGPASSWORD` has two, and `monkey` has one."""
    words: list[str] = []
    for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name):
        word = word.lower()
        ending = next((each for each in _ENDINGS if word.endswith(each)), "")
        start = word.removesuffix(ending)
        is_distinct = len(ending) > 4 or start in _KEYS or start in _ACCOUNTS
        if ending and start and is_distinct:
            words += [start, ending]
        else:
            words.append(word)
    return words


def _of_word(before: str, word: str) -> Suspicion:
    if word in _PASSWORDS:
        return Suspicion.ANY
    if word in _SHORT_PASSWORDS:
        return Suspicion.ANY if before in _ACCOUNTS else Suspicion.MIXED
    if word in ("secret", "credentials"):
        return Suspicion.ANY if before else Suspicion.TEXT
    if word == "key":
        return Suspicion.ANY if before in _KEYS else Suspicion.RANDOM
    if word == "token" and before not in _TEXT_TOKENS:
        return Suspicion.TEXT if before in _TOKENS else Suspicion.MIXED
    if word in ("keys", "tokens", "pat") and before and before in _TOKENS:
        return Suspicion.MIXED
    if word in _BY_FORM or word == "passwords":
        return Suspicion.MIXED
    return Suspicion.NONE


@lru_cache(maxsize=4096)
def suspicion_of(name: str) -> Suspicion:
    words = ["", *_words(name)]
    highest = Suspicion.NONE
    for at in range(1, len(words)):
        before, word, after = words[at - 1], words[at], set(words[at + 1 :])
        level = _of_word(before, word)
        # Without an owner before it, `token` usually starts a name such as `token_mixer`.
        is_clear = level >= Suspicion.TEXT and (word != "token" or bool(before))
        if after & _DESCRIPTIONS:
            continue
        if not after <= _VARIANTS:  # further words make it less likely to be the secret itself
            at_most = Suspicion.MIXED if is_clear else Suspicion.RANDOM
            level = min(level, at_most)
        elif after and not is_clear:
            level = min(level, Suspicion.MIXED)
        highest = max(highest, level)
    return highest


def is_secret(name: str) -> bool:
    """`hf_token` and `apiKey` are; `max_tokens`, `tokenizer` and `pad_token` are not."""
    return suspicion_of(name) >= Suspicion.MIXED


def holds_secret(name: str, value: str) -> bool:
    """Whether `value` is a secret. Under `label_key` or `pool_token`, its form decides."""
    return is_suspect(value, suspicion_of(name))


def is_suspect(value: str, level: Suspicion) -> bool:
    if not (value and level) or is_placeholder(value):
        return False
    if NUMBER.fullmatch(value):
        return level is Suspicion.ANY
    if level is Suspicion.RANDOM:
        return bool(re.fullmatch(_RANDOM, value)) and is_unreadable(value)
    if level is Suspicion.MIXED:
        parts = (part for part in value.split(",") if not part.startswith(("/", "./", "~/")))
        return any(re.fullmatch(_MIXED, part) for part in parts)
    return True


def is_placeholder(value: str) -> bool:
    return bool(re.fullmatch(_PLACEHOLDER, value))


def is_unreadable(value: str) -> bool:
    """Whether it looks generated, as `a8Fk20xQ` does and `layer4_conv3x3` does not."""
    parts = re.findall(r"[A-Za-z0-9]{6,}", value)
    return not all(re.fullmatch(_READABLE, part) for part in parts)


def looks_like_a_key(value: str) -> bool:
    """Whether it is random letters of both cases and digits, as no hash, name or word is."""
    if not re.fullmatch(_KEY, value) or re.fullmatch(_PUBLIC, value):
        return False
    upper = sum(map(str.isupper, value))
    lower = sum(map(str.islower, value))
    turns = len(re.findall(r"[A-Z]+|[a-z]+|\d+", value))
    is_varied = len(set(value)) >= min(len(value) * 0.6, 24)
    is_mixed = min(upper, lower) >= len(value) / 10 and turns >= len(value) * 0.35
    return is_varied and is_mixed and not is_made_of_words(value)


def is_made_of_words(value: str) -> bool:
    """As `Wav2Vec2CTCTokenizer` is."""
    parts = re.findall(r"[A-Z]?[a-z]{2,}", value)
    words = [part for part in parts if not re.search(_UNPRONOUNCEABLE, part)]
    has_a_long_one = any(len(word) >= 8 and word.istitle() for word in words)
    return has_a_long_one or sum(map(len, words)) >= len(value) * 0.45


def names_an_id(text: str) -> bool:
    """Whether these words say that a random value identifies something, and grants nothing."""
    return not _IDS.isdisjoint(_words(text))


def names_a_secret(value: str) -> bool:
    """Whether it is only the name of a variable or a header, as `HF_TOKEN` and `x-api-key` are."""
    if not (re.fullmatch(r"[A-Za-z_.-]+|[A-Z\d]+(_[A-Z\d]+)+", value) and is_secret(value)):
        return False
    is_variable = "." in value or (value.isupper() and "_" in value)
    return is_variable or _VOCABULARY.issuperset(_words(value))


def is_login(name: str) -> bool:
    """Whether a plain word under this name is masked once it is known to be a secret."""
    words = _words(name)
    return not words or words[-1] in (*_SHORT_PASSWORDS, "auth", "login")
