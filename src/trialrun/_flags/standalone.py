"""Flags for a script under plain `python`: `flags.yml`, `--lr 0.01` and `--help`."""

import sys
from functools import cache
from pathlib import Path

from trialrun._errors import UsageError
from trialrun._flags.declare import fallback
from trialrun._flags.files.yaml_file import NAMES, file_flags
from trialrun._flags.flag import COMMAND_LINE, FlagValue, canonical
from trialrun._flags.notebook import ipython_shell
from trialrun._flags.scan.modules import is_installed
from trialrun._flags.scan.script_flags import ScriptFlags, read_script_flags
from trialrun._values.conversion import format_value


def main_script() -> Path | None:
    """The user's script that Python is running; none in a notebook, or under a test runner."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    if not file or is_installed(file) or not file.endswith(".py") or ipython_shell() is not None:
        return None
    return Path(file).absolute()


def standalone_flags() -> dict[str, FlagValue]:
    script = main_script()
    if script is None:
        return file_flags(None, None, [Path.cwd()])
    return _script_flags(script, tuple(sys.argv[1:]), Path.cwd())


@cache
def _script_flags(script: Path, arguments: tuple[str, ...], cwd: Path) -> dict[str, FlagValue]:
    folders = [cwd, script.parent]
    if not arguments and not any((folder / name).exists() for folder in folders for name in NAMES):
        return {}
    found = read_script_flags(script, script.name, [cwd])
    given = {}
    if found.declares:
        given = _read_arguments(list(arguments), found)
    options = {}  # trialrun's own, unless the script has a flag of the same name
    for name in ("flags", "profile"):
        if name in given and name not in found.flags:
            options[name] = given.pop(name).value
    given = file_flags(options.get("flags"), options.get("profile"), folders) | given
    if found.declares:
        found.check(given)
    return given


def _read_arguments(arguments: list[str], found: ScriptFlags) -> dict[str, FlagValue]:
    # Constants can be set only by `trialrun run`, and a parser handles its own options.
    found.flags = {n: f for n, f in found.flags.items() if f.origin != "constant"}
    given = {}
    while arguments:
        argument = arguments.pop(0)
        if argument == "--":
            break
        if argument in ("-h", "--help") and not found.parser:
            print(_help(found))
            raise SystemExit(0)
        name, equals, value = argument.removeprefix("--").partition("=")
        name = canonical(name)
        if not argument.startswith("--") and not (equals and found.accepts(name)):
            continue
        if found.parser and not found.accepts(name):
            continue
        if not equals:
            name, value = _option_value(name, arguments, found)
        given[name] = FlagValue(value, COMMAND_LINE, typed=False)
    return given


def _option_value(name: str, rest: list[str], found: ScriptFlags) -> tuple[str, str]:
    negated = name.removeprefix("no_")
    if name not in found.flags and found.flag(negated).kind == "bool":
        return negated, "false"
    if rest and not rest[0].startswith("--"):
        return name, rest.pop(0)
    if found.flag(name).kind in ("bool", "any") and name not in ("flags", "profile"):
        return name, "true"
    raise UsageError(f"--{name} needs a value, as in --{name} VALUE.")


def _help(found: ScriptFlags) -> str:
    rows = []
    for flag in found.flags.values():
        if flag.kind == "bool":
            option = f"--{flag.name}, --no-{flag.name}"
        elif flag.kind == "any":
            option = f"--{flag.name} VALUE"
        else:
            option = f"--{flag.name} {flag.kind.upper()}"
        about = flag.help or f"default {format_value(fallback(flag), quote=True)}"
        if flag.domain and flag.kind != "bool":
            about += f"; tuned over {flag.domain}"
        rows.append((option, about))
    rows += [(f"--{each.replace('.*', '*')} VALUE", "") for each in found.patterns]
    rows += [
        ("--flags FILE", "read values from FILE, not from flags.yml"),
        ("--profile NAME", "use this profile of the flags file"),
    ]
    width = max(len(option) for option, _ in rows)
    lines = [f"  {option:{width}}  {about}".rstrip() for option, about in rows]
    about = (sys.modules["__main__"].__doc__ or "").strip()
    usage = f"usage: python {found.script} [--FLAG VALUE ...]"
    footer = f"To record a run: trialrun run {found.script} FLAG=VALUE ..."
    return "\n\n".join(filter(None, [usage, about, "\n".join(lines), footer]))
