"""The flags that a script takes, found by scanning its source."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._errors import FlagError, UsageError, suggest
from trialrun._flags.declare import BUILDERS, hp_flag
from trialrun._flags.flag import Flag, FlagValue, Given, canonical, option_name
from trialrun._flags.nested import config_flag, dotted, file_names, leaves
from trialrun._flags.scan.constants import find_constants, literal
from trialrun._flags.scan.literals import Literals, find_literals
from trialrun._flags.scan.modules import project_modules, reachable
from trialrun._libraries import LIBRARIES, Library
from trialrun._values.conversion import format_value, infer, to_jsonable

if TYPE_CHECKING:
    from trialrun._flags.files.config_file import ConfigFile

_HP_KINDS = {"Int": "int", "Float": "float", "Boolean": "bool"}


class ScriptFlags:
    def __init__(self, script: str) -> None:
        self.script = script
        self.remedy = ""  # for a name that it does not take
        self.flags: dict[str, Flag] = {}  # by canonical name
        self.patterns: list[str] = []  # for names built at run time, such as f"units_{i}"
        self.rebound: set[str] = set()  # would be constants, but are assigned again
        self.imports: set[str] = set()  # top-level names
        self.declares = False  # it calls `tr.flags` or `hp`
        self.dynamic = False  # it may declare any name at all
        # A parser's flags are known only once it is built: "" for no parser, "partial" if it
        # leaves unknown arguments alone, else "whole".
        self.parser = ""
        self.parser_reached = False
        self.parses = 0  # how many calls parse; options may be added between them
        self.options: set[str] = set()  # the names in `add_argument` calls
        self.later: set[str] = set()  # the libraries that declare flags apart from a parser
        self.late_keys: set[str] = set()  # those that it sets in a live config after `init`
        self.has_unseen_keys = False  # it sets more of them, whose names are not in its source
        self.probed = False  # the flags of the parser and of those libraries have been added
        self.failure = ""  # the error that ended a probe
        self.wanted: set[str] = set()  # the names that a probe is looking for
        self.calls: set[str] = set()  # the names that it calls, with imports resolved
        self.texts: set[str] = set()  # its strings that look like a configuration file's path

    @property
    def is_incomplete(self) -> bool:
        """Whether it may take flags that are not known yet."""
        return self.dynamic or (bool(self.parser or self.later) and not self.probed)

    def add(self, flag: Flag) -> None:
        known = self.flags.get(canonical(flag.name))
        if known is not None and known.origin == flag.origin:  # two branches: either may run
            kind = flag.kind if flag.kind == known.kind else "any"
            choices: tuple[Any, ...] = ()
            if known.choices and flag.choices:
                choices = tuple(dict.fromkeys(known.choices + flag.choices))
            flag = known._replace(kind=kind, choices=choices)
        self.flags[canonical(flag.name)] = flag

    def flag(self, name: str) -> Flag:
        return self.flags.get(canonical(name)) or Flag(name)

    def accepts(self, name: str) -> bool:
        name = canonical(name)
        if name in self.flags or any(re.fullmatch(each, name) for each in self.patterns):
            return True
        return any(name in flag.switches or name in flag.aliases for flag in self.flags.values())

    def add_files(self, files: Iterable[ConfigFile]) -> None:
        for file in files:
            for flag in file.flags():
                self.add_setting(flag)

    def add_setting(self, flag: Flag) -> None:
        """Add it unless its name is taken. Where two files differ, each also gets `STEM.NAME`."""
        known = self.flags.setdefault(canonical(flag.name), flag)
        in_two_files = len(set(file_names([known.origin, flag.origin]))) == 2
        if in_two_files and known.default != flag.default:
            for each in known, flag:
                name = f"{Path(each.origin).stem}.{each.name}"
                self.flags.setdefault(canonical(name), each._replace(name=name))

    def check(self, given: Given, searched: Mapping[str, str] | None = None) -> None:
        """Raise before the script starts for any flag or value that it is sure to reject."""
        sources = {name: each.source for name, each in given.items() if each.role != "recalled"}
        for name, source in (sources | dict(searched or {})).items():
            if not (self.accepts(name) or self.is_incomplete):
                raise self.unknown(name, source, given.get(name))
            if name in given and not (self.parser and self.flag(name).origin == "constant"):
                self.flag(name).accept(given[name])

    def settle_command(self, values: Mapping[str, Sequence[FlagValue]]) -> None:
        """Check that each of a command's placeholders has `values`, and decide its type.

        The program gets text, so a value that would be spelt otherwise, as `TRUE`, the version
        `1.10` or the hash `12e4567` would, stays text.
        """
        plain_number = r"-?(0?\.\d+|[\d.]+[eE][-+]\d+|\d(\.\d+)?[eE]\d\d?)"
        for name, flag in self.flags.items():
            if flag.origin != "command":
                continue
            if name not in values:
                raise FlagError(
                    f"the command has {{{name}}}, and no value is given. Add {name}=VALUE, or "
                    "write {{ and }} for braces."
                )
            texts = (str(each.value) for each in values[name] if not each.typed)
            respelt = (text for text in texts if format_value(infer(text)) != text)
            if not all(re.fullmatch(plain_number, text) for text in respelt):
                self.flags[name] = flag._replace(kind="str")

    def unknown(self, name: str, source: str, given: FlagValue | None = None) -> UsageError:
        hint = suggest(name, [flag.name for flag in self.flags.values()], "flags")
        if name in self.rebound:
            hint = f"The script assigns {name} more than once, so it is no constant. {hint}"
        files = [file.path for file in self.unlisted_files() if name in map(canonical, file.values)]
        if files:
            hint = f"It is a setting in {files[0]}: add --config-file {files[0]}."
        elif given is not None and given.role == "default":
            hint += " To go without the flags file, add --flags none."
        elif self.remedy:
            hint += f" {self.remedy}"
        elif not self.flags:
            hint += " Arguments after `--` reach the script as they are."
        shown = ""
        if given is not None:
            shown = f" (given {format_value(given.value)[:60]!r})"
        return FlagError(f"{self.script} takes no flag {name!r}{shown} from {source}. {hint}")

    def unlisted_files(self) -> list[ConfigFile]:
        """The configuration files that its source mentions, and whose settings are not flags."""
        from trialrun._flags.files.config_file import named_files

        files = named_files(sorted(self.texts), [Path()])
        return [file for file in files if not any(map(self.accepts, file.values))]


def read_script_flags(
    script: Path,
    label: str,
    roots: Iterable[Path] = (),
    literals: Callable[..., Literals] | None = None,
    others: Iterable[Library] = (),
) -> ScriptFlags:
    """`others` are the libraries whose integrations come from other packages."""
    found = ScriptFlags(label)
    folders = [script.parent, *roots]
    libraries = (*LIBRARIES, *others)
    trees = project_modules(script, folders)
    found.dynamic = None in trees.values()
    parsed = {path: tree for path, tree in trees.items() if tree is not None}
    sources: dict[ast.AST, str] = {}
    for path, tree in parsed.items():
        if path == script:
            constants, found.rebound, _ = (literals or find_literals)(tree, folders)
            for constant in constants.values():
                found.add(constant.flag)
        known = {name: each.flag.default for name, each in find_constants(tree)[0].items()}
        sources |= _Scanner(found, tree, path, known, libraries).scan()
    if sources:
        reached = {sources[node] for node in reachable(parsed.values()) if node in sources}
        for library in libraries:
            is_live = library.has_live_config and library.name in reached
            if is_live and not _add_late_keys(found, parsed.values(), library.name):
                reached.discard(library.name)
            if library.replaces and any(re.search(library.parser_calls, x) for x in found.calls):
                reached.difference_update(library.replaces)
        found.parser_reached = "" in reached
        found.later = reached - {""}
    return found


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Name):
        return node.id
    return ""


def _add_late_keys(found: ScriptFlags, trees: Iterable[ast.Module], library: str) -> bool:
    """Add the keys that are set after `init`. False if the config only describes the run."""
    from trialrun._flags.scan.live_config import ConfigUses

    uses = [ConfigUses(tree, library) for tree in trees]
    if not any(each.is_read for each in uses):
        return False
    for values in (values for each in uses for values in each.settings()):
        found.has_unseen_keys |= values is None
        for keys, value in leaves(values):
            found.late_keys.add(canonical(dotted(keys)))
            found.add_setting(config_flag(dotted(keys), value, library))
    return True


def declares_flags(tree: ast.Module) -> bool:
    """Whether this one module has flags of its own, by a parser or by trialrun's calls."""
    found = ScriptFlags("")
    with suppress(UsageError):
        _Scanner(found, tree, Path(), {}, LIBRARIES).scan()
    return bool(found.declares or found.parser)


class _Scanner:
    def __init__(
        self,
        found: ScriptFlags,
        tree: ast.Module,
        path: Path,
        known: dict[str, Any],
        libraries: Sequence[Library],
    ) -> None:
        self.parser_calls = re.compile(
            "|".join(x.parser_calls for x in libraries if x.parser_calls)
        )
        self.config_calls = {
            x.name: re.compile(x.config_calls) for x in libraries if x.config_calls
        }
        self.found = found
        self.path = path
        self.known = known
        self.nodes = list(ast.walk(tree))

    def scan(self) -> dict[ast.AST, str]:
        """Returns the library of each call that declares flags as it runs; "" for a parser."""
        found = self.found
        imported = self._imported_names()
        sources: dict[ast.AST, str] = {}
        calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
            written = _dotted(call.func)
            receiver, _, method = written.rpartition(".")
            first, dot, rest = written.partition(".")
            called = imported.get(first, first) + dot + rest
            found.calls.add(called)
            if called == "trialrun.flags":
                self._flags(call)
            elif method in BUILDERS and isinstance(call.func, ast.Attribute):
                self._hp(call, receiver, method)
            elif method == "name_scope" and receiver.endswith("hp"):
                found.dynamic = True
            elif self.parser_calls.search(called) or self.parser_calls.search(written):
                sources[call] = ""
                if "parse_known" not in called:
                    found.parser = "whole"
                elif not found.parser:
                    found.parser = "partial"
                if method.startswith("parse_"):
                    found.parses += 1
            elif method == "add_argument":
                words = (each.value for each in call.args if isinstance(each, ast.Constant))
                found.options |= {option_name(str(word)) for word in words}
            else:
                for library, pattern in self.config_calls.items():
                    if pattern.search(called):
                        sources.setdefault(call, library)
        found.texts.update(file_names(n.value for n in self.nodes if isinstance(n, ast.Constant)))
        return sources

    def _imported_names(self) -> dict[str, str]:
        """The full name of what each import binds."""
        names: dict[str, str] = {}
        for node in self.nodes:
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                self.found.imports.add(node.module.partition(".")[0])
                names |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
                if names.pop("*", "") == "trialrun.*":
                    names["flags"] = "trialrun.flags"
            elif isinstance(node, ast.Import):
                self.found.imports.update(a.name.partition(".")[0] for a in node.names)
                names |= {a.asname: a.name for a in node.names if a.asname}
            elif isinstance(node, ast.Assign) and _dotted(node.value) == "flags.FLAGS":
                names[_dotted(node.targets[0])] = "absl.flags.FLAGS"
        return names

    def _flags(self, call: ast.Call) -> None:
        self.found.declares = True
        for keyword in call.keywords:
            try:
                value = to_jsonable(literal(keyword.value, self.known))
                declared = {keyword.arg: value} if keyword.arg else dict(value)
            except (ValueError, TypeError):
                if not keyword.arg:  # as in `**settings`
                    self.found.dynamic = True
                    continue
                declared = {keyword.arg: None}
            for name, default in declared.items():
                self.found.add(Flag.like(name, default))

    def _hp(self, call: ast.Call, receiver: str, method: str) -> None:
        options = {each.arg or "**": each.value for each in call.keywords}
        name = options.pop("name", None)
        args = call.args[1:]
        if call.args:
            name = call.args[0]
        if isinstance(name, ast.Constant) and isinstance(name.value, str):
            self.found.add(self._hp_flag(call, method, name.value, args, options))
        elif isinstance(name, ast.JoinedStr):
            pattern = ""
            for part in name.values:
                if isinstance(part, ast.Constant):
                    pattern += re.escape(canonical(str(part.value)))
                else:
                    pattern += ".*"
            self.found.dynamic |= not pattern.replace(".*", "").strip("_")
            if not self.found.dynamic:
                self.found.patterns.append(pattern)
        elif receiver.endswith("hp"):
            self.found.dynamic = True
        else:
            return
        self.found.declares = True

    def _hp_flag(
        self, call: ast.Call, method: str, name: str, args: list[Any], options: dict[str, ast.expr]
    ) -> Flag:
        try:
            values = [literal(arg, self.known) for arg in args]
            named = {
                key: literal(value, self.known)
                for key, value in options.items()
                if not key.startswith("parent_")
            }
            return hp_flag(method, name, *values, **named)
        except UsageError as error:
            nodes = (n for arg in (*args, *options.values()) for n in ast.walk(arg))
            if not any(isinstance(node, ast.Name) for node in nodes):  # constants can be overridden
                raise UsageError(f"{self.path.name} line {call.lineno}: {error}") from None
        except (ValueError, TypeError):
            pass
        about = "its range is set at run time"
        return Flag(name, _HP_KINDS.get(method, "any"), help=about, partial=True)
