"""Finding the arguments that set a secret without naming it, before anything is stored.

`-t VALUE` is one if the parser also calls it `--token`. The project's source usually says so.
Where it does not, the parser itself is asked, by a probe that stores nothing.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._exec.targets.target import ScriptTarget
from trialrun._flags.flag import Given, canonical, option_name
from trialrun._store.masking.rules import NUMBER, Suspicion, is_secret, is_suspect, suspicion_of
from trialrun._store.masking.secrets import SHORTEST, Secrets

_OPTION = r"""["']--?\w[\w-]*["']"""
# Each matches one declaration, and its names are the words that `_NAME` finds in it.
_DECLARATIONS = {
    "'-": rf"""(?:{_OPTION},\s*)*{_OPTION}""",
    '"-': rf"""(?:{_OPTION},\s*)*{_OPTION}""",
    "OPTARG": r"""\b\w\)\s*(?:export )?\w+=["']?\$\{?OPTARG""",
    "|-": r"--?[\w-]+(?:\|--?[\w-]+)+\)",
    "short_name": r"""DEFINE_\w+\(\s*["']\w+["'][^()]*short_name=["']\w+["']""",
}
_DESTINATION = r"""(?:(?!add_argument)[^\n]|(?<=,)\n){0,300}?\bdest=["'](\w+)|,\s*["'](\w+)["']"""
_PARAMETER = r"(\w+):[^\n]*(?:\n[^\n:]*)?Option\([^()]*\Z"  # as Typer declares an option


def snapshot_of(
    script: ScriptTarget, given: Given, secrets: Secrets, runs: Path, may_probe: bool
) -> Snapshot:
    """The script's snapshot. `secrets` also learns those that its arguments and flags hold."""
    secrets.learn_arguments(script.arguments)
    snapshot = Snapshot.take(script.root, script.entry, secrets, runs)
    knew = set(secrets.known)
    values = dict(_options_in(script.arguments))
    if script.kind == "script":  # a flag may be given by its short option, as in `t=VALUE`
        values |= {name: str(each.value) for name, each in given.items() if len(name) == 1}
    values = {n: v for n, v in values.items() if not is_secret(n) and not NUMBER.fullmatch(v)}
    secrets.aliases = _aliases(values, script, snapshot, runs, may_probe)
    secrets.learn_arguments(script.arguments)
    secrets.learn_fields({name: each.value for name, each in given.items()})
    words = [word for word in _positionals(script.arguments) if _is_mixed(word)]
    if words and _takes_a_secret_by_position(snapshot):
        secrets.add(*words)
    learnt = Secrets(set(secrets.known) - knew)
    if learnt.known and any(map(learnt.find, snapshot.source.files.values())):  # mask those too
        return Snapshot.take(script.root, script.entry, secrets, runs)
    return snapshot


def _options_in(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option's name, with what may be its value."""
    for word, following in zip(arguments, [*arguments[1:], "-"], strict=False):
        name, equals, value = word.partition("=")
        if not re.match(r"--?[A-Za-z]", word):
            continue
        if not word.startswith("--") and len(name) > 2:  # as in `-tVALUE`
            yield word[1], word[2:]
        if equals:
            yield name.lstrip("-"), value
        elif not following.startswith("-"):
            yield name.lstrip("-"), following


def _positionals(arguments: Sequence[str]) -> Iterator[str]:
    for before, word in zip(["", *arguments], arguments, strict=False):
        if not word.startswith("-") and ("=" in before or not before.startswith("-")):
            yield word


def _is_mixed(word: str) -> bool:
    return is_suspect(word, Suspicion.MIXED) and not os.path.exists(word)


def _takes_a_secret_by_position(snapshot: Snapshot) -> bool:
    pattern = r"""argument\(\s*["'](\w+)["']|(\w+)["'\]]* = \w*\.?argv\[\d\]"""
    matches = (match for text in _texts(snapshot).values() for match in re.finditer(pattern, text))
    return any(is_secret(match[1] or match[2]) for match in matches)


def _texts(snapshot: Snapshot) -> dict[str, str]:
    files = snapshot.source.files.items()
    programs = (".py", ".sh", ".sbatch", ".slurm", ".r", ".jl")
    return {p: data.decode(errors="replace") for p, data in files if p.lower().endswith(programs)}


def _aliases(
    values: Mapping[str, str], script: ScriptTarget, snapshot: Snapshot, runs: Path, may_probe: bool
) -> dict[str, str]:
    """The secret's name for each of these options that sets one. It probes once at most."""
    aliases: dict[str, str] = {}
    own = _of_parser(script)  # the script's own declarations
    others = None  # those in the project's other files, which are read only if needed
    for names in own:
        secret = _secret_among(names)
        if secret:
            aliases |= {name: secret for name in names if not is_secret(name)}
    if not values:
        return aliases
    texts = _texts(snapshot)
    own += _declared([texts.pop(script.entry or "", "")])
    for name, value in values.items():
        meanings = _meanings(name, own, abbreviated=len(name) > 1)
        if not meanings:
            if others is None:
                others = list(_declared(texts.values()))
            meanings = _meanings(name, others, abbreviated=len(name) > 1)
            is_unsure = len(set(map(bool, meanings))) != 1
            could_be_one = len(name) == 1 and len(value) >= SHORTEST and not os.path.exists(value)
            if may_probe and is_unsure and could_be_one:
                own = _probed(script, runs) + own
                may_probe = False
                meanings = _meanings(name, own) or meanings
        if any(meanings):
            aliases[name] = max(meanings, key=suspicion_of)
    return aliases


def _meanings(name: str, declarations: Sequence[set[str]], abbreviated: bool = True) -> list[str]:
    """For each declaration of this option: the secret that it sets, or "" for anything else."""
    name = canonical(name)
    matching = [names for names in declarations if name in names]
    if abbreviated and not matching:  # parsers take the start of an option for it
        matching = [names for names in declarations if any(n.startswith(name) for n in names)]
    return list(map(_secret_among, matching))


def _secret_among(names: set[str]) -> str:
    return max(filter(is_secret, sorted(names)), key=suspicion_of, default="")


def _declared(texts: Iterable[str]) -> Iterator[set[str]]:
    """The names of each option that these sources declare."""
    for text in texts:
        patterns = {pattern for hint, pattern in _DECLARATIONS.items() if hint in text}
        for match in (match for each in patterns for match in re.finditer(each, text)):
            before = text[max(match.start() - 200, 0) : match.start()]
            if match[0][0] in "\"'" and not re.search(r"\((\s*[\w.\"']+,)?\s*\Z", before):
                continue  # it is passed to a program, and not declared
            names = set(re.findall(r"\w[\w-]*", match[0])) - {"export", "OPTARG", "short_name"}
            destination = re.compile(_DESTINATION).match(text, match.end())
            if destination:
                names.add(destination[1] or destination[2])
            if "Option(" in before:
                parameter = re.search(_PARAMETER, before)
                if parameter:
                    names.add(parameter[1])
            yield set(map(canonical, names))


def _of_parser(script: ScriptTarget) -> list[set[str]]:
    if not script.flags:
        return []
    flags = script.flags.flags.items()
    return [{name, *map(option_name, flag.aliases)} for name, flag in flags]


def _probed(script: ScriptTarget, runs: Path) -> list[set[str]]:
    from trialrun._exec.discover_flags import discover_flags

    if script.kind != "script" or (script.flags and script.flags.probed):
        return []
    script = script._replace(flags=script.read_flags())  # the run's own flags stay as they are
    discover_flags(script, runs)
    return _of_parser(script)
