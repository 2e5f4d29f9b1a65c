"""Finding secrets in text: in any line, in a configuration file, and in a program's literals.

Every project is searched before each run, so a pattern runs only where a quick hint has matched.
"""

import re
import string
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from trialrun._store.masking.expressions import REACH, Expression
from trialrun._store.masking.rules import (
    Suspicion,
    holds_secret,
    is_placeholder,
    is_suspect,
    is_unreadable,
    names_a_secret,
    suspicion_of,
)
from trialrun._store.masking.unnamed import keys_in, logins_in

Span = tuple[int, int]
_compiled = cache(re.compile)  # on first use, since most runs need few of these patterns

_IN_URL = r"[^/\s@'\"{}]"
_SCHEMES = "[Bb]earer|Basic|[Tt]oken|Api-?Key"
# By its hint: a pattern whose group is a secret under any name.
_SHAPES = {
    "://": rf"://[^/\s:@'\"]*:(?![$%]\D|%s)([^/\s'\"{{}}]{{3,}})@{_IN_URL}*(?!{_IN_URL}*@)",
    "@": r"://((?=[\w-]*\d)[\w-]{20,})(?::|:x-oauth-basic)?@",
    "earer ": r"[Bb]earer +((?=[\w.~+/-]*\d)[\w.~+/-]{8,}=*|[A-Za-z]{20,})",
    "uthorization": rf"uthorization\W{{0,3}}[:=,]\W{{0,4}}(?:{_SCHEMES}) +([\w.~+/-]{{6,}}=*)",
    "curl ": r"curl [^\n]*?(?:-u|--user) +['\"]?[\w.@-]+:([^\s'\"${}]{3,})",
    "sig=": r"[?&]sig=([\w%+/=-]{8,})",
    "ignature=": r"[?&][\w-]*[Ss]ignature=([\w%+/=~-]{8,})",
    "app": r"(?i)(?:[?&]app_?(?:id|key)=|[\"']appid[\"']: *[\"'])([0-9a-f]{32,})\b",
    "APP": r"[?&]APP_?(?:ID|KEY)=([0-9a-f]{32,})\b",
    "hooks": r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks)/[\w/]+/([\w-]{16,})",
    ":AA": r"\d{8}:(AA[\w-]{30,})",
    "eyJ": r"(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})",
}
# A password in a program's command line, as one text or as a list of words.
_GAP = r"""(?:[ \t]+|["'], *["'])"""
_WORDS = rf"""(?:{_GAP}[^\s"';|&]{{1,200}}+|[ \t]+["'][^\n"']{{0,200}}["']){{0,20}}?{_GAP}"""
_IN_QUOTES = r"""(?<=["'])[^\s"'$`{\\,)\]+][^\n"'\\]{2,}(?=\\?["'])"""
_PASSWORD = rf"""\\?["']?({_IN_QUOTES}|[^\s"'$`{{\\,)\]+-][^\s"'`;|&\\]{{2,}})"""
_SHAPES |= {
    "wandb": rf"wandb{_GAP}login{_WORDS}[\"']?((?:local-)?[0-9a-f]{{40}})\b",
    "login": rf"\b(?:docker|podman|registry|az|oc){_GAP}login{_WORDS}-p(?:=|{_GAP}){_PASSWORD}",
    "sshpass": rf"sshpass{_GAP}-p{_GAP}?{_PASSWORD}",
    "mysql": rf"\bmysql[a-z]*{_WORDS}-p{_PASSWORD}",
    "mariadb": rf"\bmariadb[a-z-]*{_WORDS}-p{_PASSWORD}",
    "redis-cli": rf"redis-cli{_WORDS}-a{_GAP}{_PASSWORD}",
}
# The keys that services issue: by prefix, the pattern of the rest.
_ISSUED = {
    "sk-": r"(?=[\w-]*[A-Za-z0-9]{16})[\w-]{20,}",
    "sk_": r"(?:(?:live|test)_)?[A-Za-z0-9]{24,}",
    "gsk_": r"[A-Za-z0-9]{40,}",
    "hf_": r"[A-Za-z0-9]{30,}",
    "gh": r"[pousr]_[A-Za-z0-9]{30,}",
    "github_pat_": r"\w{30,}",
    "glpat-": r"[\w-]{20,}",
    "AKIA": r"[A-Z0-9]{16}\b",
    "ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{35}(?![\w+/-])",
    "ya29.": r"[\w.-]{30,}",
    "xox": r"[abeprs]-[\w-]{16,}",
    "dapi": r"[0-9a-f]{32}\b",
    "nvapi-": r"[\w-]{40,}",
    "pypi-AgE": r"[\w-]{40,}",
    "wandb_v1_": r"\w{40,}",
}
_SHAPES |= {
    prefix: rf"({re.escape(prefix)}(?<![A-Za-z0-9]{re.escape(prefix)}){rest})"
    for prefix, rest in _ISSUED.items()
}
_PRIVATE_KEY = r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.{0,8000}?)(?:-----END|\Z)"

# By its hint: what may follow it in a secret's name.
_HINTS = {
    "token": r"(?!iz|_id|[\w/]*[=:] ?[\d.]+[\s,])",
    "key": "(?!word)",
    "pass": "(?!e[sd]|ing|age)",
    "secret": "",
    "pw": "d?(?![a-z])",
    "cred": "",
    "auth": "(?!or(?!iz))",
    "cookie": "",
    "jwt": "",
    "_pat": "(?![a-z])",
}
_NAME_ENDS = {hint: rf"{hint}{rest}[\w-]{{0,60}}" for hint, rest in _HINTS.items()}
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_QUOTED = r"""(?:"([^"\n]+)"|'([^'\n]+)')"""
_PAIR = r"""\\?["']?(=|: ?| = | )\\?["']?([^\s"'`\\&;,(){}<>\[\]]{1,4000}+)(?![^\s"'`\\&;,)}\]])"""
_CONNECTION = r"(?i)\b(?:host|server|user|uid|dbname|database|user id)=[^\s,;()]+[ ;\"']"
_BARE = r"""(<.*>|[^"'\s{}|>][^"'\s{}]{0,4000}?)(?=,?(?:["'\s}]|$)|,\w+[:=])"""
_WHOLE_LINE = r"""([^\s"']*[^\s"':])[ \t]*\r?$"""
_ITEM = r"""(?:([\w.-]+)"?: *|[-,\[]\s*)["']?([^\s"',\]]+)"""  # with its key, if it has one
_SETTINGS = (
    rf"""["'\]]*[ \t]*(?::-|[:?]?=|:(?: +[!&]\S+(?= ))*+(?! +\*))[ \t]*(?:{_QUOTED}|{_BARE})""",
    # YAML: on a line of its own, and as the `value` that follows a variable's `name`.
    rf"""(?::| ?=)[ \t]*(?:[|>][-+]?)?\r?\n[ \t]+(?:- )?(?:{_QUOTED}|{_WHOLE_LINE})""",
    rf"""["']?,?\s+"?value"?:[ \t]*(?:{_QUOTED}|{_BARE})""",
)
# A variable's fallback, in a shell script and in OmegaConf.
_FALLBACKS = (
    r"""=["']?\$\{\w+:?[-=]([^\s"'${}]+)\}""",
    r":[ \t]*[\"']?\$\{(?:oc\.)?env:\w+, ?'?([^\s'{}]+)'?\}",
)
_AFTER_A_SPACE = rf"[ \t]+(?:{_QUOTED}|(?![-\\]){_BARE})"

_ASSIGNMENT = r"""["'\]]*[ \t]*(?::[ \t]*[\w.\[\]| ]+=(?!=)|[:=!]?=|:|<-)"""
_TOKEN_LIST = r"""(?i)(?<![\w-])tokens["']? *[:=](?: *\[([^\]]{0,4000})\]|((?:\s*\n *- .*)+))"""
_GENERATED = r"(?=.*\d)(?=.*[A-Za-z]{2})(?=.*[A-Za-z0-9]{10})[\w+/=-]+"
_MOST_READABLE = 20  # a file with more readable tokens than this is a vocabulary or a corpus


def in_any_text(text: str) -> Iterator[Span]:
    """The secrets that need no knowledge of the language, as in a URL, a header or a DSN."""
    yield from _shaped(text)
    for name, start, end in _names(text):
        yield from _paired(text, name, start, end)


def in_file(text: str, code: bool) -> Iterator[str]:
    """All the secrets of a file. In `code`, only a quoted value is a literal."""
    spans = list(_shaped(text))
    tokens = set()  # readable values, which may be the words of a vocabulary
    for name, start, end in _names(text):
        spans += _paired(text, name, start, end)
        values: Iterable[str]
        if code:
            values = _literals(text, name, start, end)
        else:
            values = _settings(text, name, start, end)
        level = suspicion_of(name)
        if code and name.lower() == "token":  # as often a word of a text, as in a lexer
            level = Suspicion.MIXED
        for value in values:
            if not is_suspect(value, level) or names_a_secret(value):
                continue
            if level is Suspicion.ANY or is_unreadable(value):
                yield value
            else:
                tokens.add(value)
    if len(tokens) <= _MOST_READABLE:
        yield from tokens
    yield from (text[start:end] for start, end in spans)
    yield from _listed_tokens(text, code)
    yield from (text[start:end] for start, end in keys_in(text, code))
    if code:
        yield from logins_in(text)


def _shaped(text: str) -> Iterator[Span]:
    for hint, shape in _SHAPES.items():
        if hint in text:
            for match in re.finditer(shape, text):
                if not (is_placeholder(match[1]) or names_a_secret(match[1])):
                    yield match.span(1)
    if "PRIVATE KEY" in text:
        # Each line is a secret of its own, so that masking keeps the line numbers.
        for key in re.finditer(_PRIVATE_KEY, text):
            lines = _compiled(r"(?:(?<=\\n)|(?<![\\\w+/]))[A-Za-z0-9+/]{16,}=*")
            for line in lines.finditer(text, *key.span(1)):
                if is_unreadable(line[0]):
                    yield line.span()


def _names(text: str) -> Iterator[tuple[str, int, int]]:
    """Each name that a secret may have, with its start and its end."""
    lowered = text.encode("ascii", "replace").lower().decode()  # keeps the offsets the same
    for hint, pattern in _NAME_ENDS.items():
        if hint not in lowered:
            continue
        for match in _compiled(pattern).finditer(lowered):
            at, end = match.span()
            before = text[max(at - 60, 0) : at]
            start = at - len(before) + len(before.rstrip(_NAME_CHARACTERS))
            name = text[start:end]
            if suspicion_of(name):
                yield name, start, end


def _paired(text: str, name: str, start: int, end: int) -> Iterator[Span]:
    """The value in `name=value` or `name: value`, unless it could be prose or a variable."""
    match = _compiled(_PAIR).match(text, end)
    if match is None or match[2].startswith(("-", "$", "%", ":")):
        return
    operator, value = match.groups()
    level = suspicion_of(name)
    is_option = name.startswith("--")
    if (operator == " " and not is_option) or (level is Suspicion.RANDOM and len(value) < 20):
        return
    if operator == "=" and _is_in_an_address(text, start, match.end()):
        if name.lower() in ("pass", "pwd"):
            level = Suspicion.ANY
        if is_suspect(value, level) and not names_a_secret(value):
            yield match.span(2)
        return
    is_mixed = is_suspect(value, min(level, Suspicion.MIXED)) and any(map(str.isdigit, value))
    is_class = bool(re.search("Key|Token|Secret", value))  # as in `Ed25519PrivateKey`
    # Quoted, as in JSON.
    is_quoted = text[match.start(2) - 1] in "\"'" and not text.startswith(",", match.end())
    line = text[max(start - 200, 0) : start].rpartition("\n")[2]
    is_noted = "#" in line and not re.search(r"[._]", value)  # in a comment, and no variable
    is_literal = level is Suspicion.ANY and (is_quoted or is_noted)
    if is_mixed and (is_option or is_literal or (is_unreadable(value) and not is_class)):
        yield match.span(2)


def _is_in_an_address(text: str, start: int, end: int) -> bool:
    """Whether the pair at these offsets is part of a URL's query or of a connection string."""
    if text.endswith(("?", "&"), 0, start):
        return True
    if text.startswith((",", ")"), end):  # an argument of a call
        return False
    before = text[max(start - 200, 0) : start].rpartition("\n")[2]
    after = text[start : end + 200].partition("\n")[0]
    return bool(_compiled(_CONNECTION).search(before + after))


def _settings(text: str, name: str, start: int, end: int) -> Iterator[str]:
    """What a configuration file or a shell script gives to the name."""
    patterns = list(_SETTINGS)
    if name.startswith("--") or text.endswith(("ENV ", "setenv "), 0, start):
        patterns.append(_AFTER_A_SPACE)
    for pattern in patterns:
        match = _compiled("(?m)" + pattern).match(text, end, end + 8000)
        if match:
            yield next(group for group in match.groups() if group)
    yield from _nested(text, start, end)
    for pattern in _FALLBACKS:
        match = _compiled(pattern).match(text, end)
        if match:
            yield match[1]


def _nested(text: str, start: int, end: int) -> Iterator[str]:
    """What looks like a secret in the YAML block or the JSON container under the name."""
    indent = start - text.rfind("\n", 0, start) - 1
    block = rf""":[ \t]*(?:\r?\n(?: {{{indent + 1},}}| {{{indent}}}-).*)+|"?: *[\[{{][^\]}}]*"""
    if indent >= 80:
        return
    match = _compiled(block).match(text, end, end + 8000)
    if match:
        for key, value in re.findall(_ITEM, match[0]):
            if holds_secret(f"api_key.{key}", value) and is_unreadable(value):
                yield value


def _literals(text: str, name: str, start: int, end: int) -> list[str]:
    """The strings that a program may give to the name."""
    shortest = {Suspicion.RANDOM: 20, Suspicion.ANY: 2}.get(suspicion_of(name), 6)
    if not _compiled(rf"""["'][^\s"']{{{shortest},}}["']""").search(text, end, end + REACH):
        return []
    line = text[max(start - 200, 0) : start].rpartition("\n")[2]
    targets = _compiled(r"((?:, *[\w.]+)*) *=(?!=)").match(text, end)
    if targets and re.fullmatch(r"\s*([\w.]+, *)*", line) and (targets[1] or "," in line):
        values = Expression(text, targets.end()).siblings()
        if len(values) == line.count(",") + targets[1].count(",") + 1:
            return values[line.count(",")]
    assignment = _compiled(_ASSIGNMENT).match(text, end)
    if assignment:
        return Expression(text, assignment.end()).results()
    if line.startswith("#define "):
        return Expression(text, end).results()
    # The name is a string among a call's arguments, as in `os.getenv("API_KEY", "...")`.
    call = re.search(r"""(\w+)\(\s*(["'][\w-]+["'],\s*)?["']\Z""", text[max(start - 80, 0) : start])
    if call and text.startswith(("'", '"'), end):
        at = start - len(call[0])
        found = Expression(text, at).results()
        return [value for value in found if value != name]
    if name.startswith("--"):
        return _next_in_list(text, end)
    return []


def _next_in_list(text: str, end: int) -> list[str]:
    """An option's value in a list of words, as in `["--token", "..."]`."""
    item = _compiled(rf"""["'],\s*{_QUOTED}""").match(text, end)
    if item is None:
        return []
    value = item[1] or item[2]
    if value.startswith("-") or " " in value:
        return []
    return [value]


def _listed_tokens(text: str, code: bool) -> Iterator[str]:
    """A list named `tokens` is most often of words, so all its items must look generated."""
    if "tokens" not in text and "TOKENS" not in text:
        return
    for match in islice(_compiled(_TOKEN_LIST).finditer(text), _MOST_READABLE):
        are_variables = code and not re.search("[\"']", match[0].partition("[")[2])
        listed = re.sub(r"\s#.*|(?<!\S)- ", " ", match[1] or match[2] or "")
        items = [each for each in re.findall(r"""[^\s,"']+""", listed) if not is_placeholder(each)]
        if not are_variables and all(map(_looks_generated, items)):
            yield from items


def _looks_generated(value: str) -> bool:
    return bool(re.fullmatch(_GENERATED, value)) and is_unreadable(value)
