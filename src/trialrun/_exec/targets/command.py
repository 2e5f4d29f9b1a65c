"""Any program as a target: a list of words with a `{name}` for each flag. No shell runs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._capture.snapshot.source import CODE
from trialrun._errors import UsageError
from trialrun._exec.targets.target import ScriptTarget
from trialrun._flags.flag import Flag, canonical
from trialrun._flags.nested import file_names
from trialrun._flags.scan.script_flags import ScriptFlags
from trialrun._values.conversion import format_value

if TYPE_CHECKING:
    from trialrun._capture.patches import Patches
    from trialrun._exec.child.launches import Launches
    from trialrun._flags.files.config_file import ConfigFile
    from trialrun._run.state import RunState

_BRACES = re.compile(r"\{\{|\}\}|\{([^\W\d][\w./-]*)\}|[{}]")
_QUOTED = re.compile(r"""'[^']*'|"(\\.|[^"\\])*"|\\.""", re.DOTALL)  # or escaped
_OPERATORS = ("|", "||", "&&", ";", "&", ">", ">>", "<", "2>", "2>&1")


class CommandTarget(ScriptTarget):
    """`arguments` are all of its words. `path` is the first source file among them, if any."""

    @property
    def kind(self) -> str:
        return "command"

    @property
    def entry(self) -> str | None:
        if not self.path.is_file():
            return None
        return super().entry

    def scan(self) -> ScriptFlags:
        flags = ScriptFlags("the command")
        flags.remedy = "Write {NAME} in the command where a flag's value goes."
        for name in _placeholders(self.arguments):
            flags.add(Flag(name, required=True, origin="command"))
        return flags

    def execute(self, run: RunState, patches: Patches, launches: Launches, leads: bool) -> Any:
        from trialrun._capture.flags.bridge import ParserBridge
        from trialrun._exec.child.other_programs import become

        flags = self.flags
        if flags is None or not flags.flags:
            flags = self.scan()
        bridge = ParserBridge(run.resolver, flags)
        edited = []
        bridge.note_program(str(self.path))
        values = {n: run.resolver.declare(flags.flag(n)) for n in _placeholders(self.arguments)}
        words = [_BRACES.sub(lambda m: _filled(m, values), word) for word in self.arguments]
        for file in self._config_files([*words, *values.values()]):
            changed = bridge.take_file(file, words)
            if changed is not file:
                launches.edits.put(file.path, changed.encoded())
                edited.append(str(file.path))
        bridge.review_programs()
        placed = run.resolver.paths.placed_word
        words[1:] = [placed(word, before) for before, word in pairwise(words)]
        become(words, launches.edits, edited)

    def _config_files(self, words: list[Any]) -> Iterable[ConfigFile]:
        from trialrun._flags.files.config_file import named_files

        files = (*self.given_files(), *named_files(file_names(words), self.config_folders))
        return {os.path.realpath(file.path): file for file in files}.values()


def _filled(match: re.Match[str], values: Mapping[str, Any]) -> str:
    if match[1]:
        return format_value(values[canonical(match[1])])
    return match[0][0]  # a doubled brace stands for one


def _placeholders(words: Iterable[str]) -> list[str]:
    names = []
    for word in words:
        for match in _BRACES.finditer(word):
            if len(match[0]) == 1:
                raise UsageError(
                    "in a command, braces hold a flag's name, as in {lr}, and {{ or }} is a "
                    f"brace itself; got {word!r}."
                )
            if match[1]:
                names.append(canonical(match[1]))
    return list(dict.fromkeys(names))


def find_command(command: str | Iterable[str], more: Iterable[str], cwd: Path) -> CommandTarget:
    """`more` words follow the command's, and hold no flags."""
    if isinstance(command, str):
        words = _split(command)
    else:
        words = [str(word) for word in command]
    if not words:
        raise UsageError("the command is empty. Give one such as 'Rscript train.R --lr {lr}'.")
    _placeholders(words)  # raises for a stray brace
    if isinstance(command, str):
        bare_words = _QUOTED.sub("_", command).split()
        operators = [word for word in bare_words if word in _OPERATORS]
        if operators:
            raise UsageError(
                f"no shell runs the command, so {operators[0]} would be an argument. Put the line "
                "in a script, and run that: --command 'bash train.sh {lr}'."
            )
    if not words[0].startswith("{") and not shutil.which(words[0]):
        remedy = "Check its name and PATH."
        if os.path.isfile(words[0]):
            remedy = f"Name its interpreter first, or make it executable and write ./{words[0]}."
        elif "=" in words[0]:
            remedy = f"To set a variable, begin with: env {words[0].partition('=')[0]}=VALUE"
        raise UsageError(f"there is no program {words[0]!r}. {remedy}")
    words += [word.replace("{", "{{").replace("}", "}}") for word in more]
    return CommandTarget(script_among(words, cwd), None, tuple(words), cwd, cwd)


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot split the command into words: {str(error).lower()}.") from None


def script_among(words: Iterable[str], cwd: Path) -> Path:
    """The first source file among the words, or else a made-up path that names the program."""
    paths = [Path(os.path.abspath(cwd / word)) for word in words]
    code = (path for path in paths if path.name.lower().endswith(CODE) and os.path.isfile(path))
    return next(code, cwd / "<command>" / paths[0].name)
