"""Which programs a command starts and which paths it names, by its words and its shell scripts."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from trialrun._capture.pausing import unwatched
from trialrun._capture.snapshot.source import CODE
from trialrun._flags.nested import file_names

MOST_SCRIPT_BYTES = 2**20

TOKEN = re.compile(r"""[^\s'"`=;|&<>(),]+""")
COPIERS = ("cp", "rsync", "tar", "unzip")

_PYTHON = re.compile(r"\b(python[\d.]*(?! +-[a-zA-Z]*[IES])|torchrun|accelerate|deepspeed)(\s|$)")
_SEPARATOR = re.compile(r"(?<!\\)\n|(?<!>)&|[;|`<]|\$\(")
_PREFIX = re.compile(r"""([\s({!]+|\w+=("[^"]*"|'[^']*'|\S*)|(if|then|else|do|exec|env|time)\s)*""")
_SHELLS = ("sh", "bash", "dash", "zsh")
# These read no settings. Git does, and must see the user's own.
_INERT = {
    *("git", "cd", "export", "set", "echo", "printf", "exit", "true", "sleep", "wait", "for"),
    *("done", "fi", "[", "[[", "test", "mkdir", "rm", "mv", "ln", "ls", "touch", "chmod", "pwd"),
    *("dirname", "basename", "date", "clear", "uname", "hostname", "nvidia-smi", "df", "du", "pip"),
}
# These fail in a user namespace, or hand the work to a process outside it.
_ELSEWHERE = {"sudo", "su", "ssh", "scp", "docker", "podman", "singularity", "apptainer", "sbatch"}


class Launch:
    def __init__(self, words: list[str], cwd: str = ".") -> None:
        self.words = words
        self._cwd = cwd
        name = os.path.basename(words[0])
        line = " ".join([name, *words[1:]])
        self.is_python = bool(_PYTHON.match(line))
        runs_no_script = self.is_python or name in _INERT or name in COPIERS
        self._scripts: dict[str, str] = {}
        if not runs_no_script:
            self._scripts = dict(_scripts(words, cwd))
        self.has_scripts = bool(self._scripts)
        if words[0] in self._scripts:
            line = " ".join(words)  # with the script's whole path, by which it is known
        commands = [line]
        if name in _SHELLS and "-c" in words:
            commands = _SEPARATOR.split(" ".join(words[words.index("-c") + 1 :]))
        commands += [each for text in self._scripts.values() for each in _SEPARATOR.split(text)]
        self.has_python = any(map(_PYTHON.search, commands))
        self.programs: set[str] = set()  # less Python, which finds the values by itself
        self._tokens: set[str] = set()
        if not (self.has_python or name == "git"):
            self._tokens.update(words)  # a word may hold spaces
        for command in commands:
            self._add(_PREFIX.sub("", command, count=1))

    def _add(self, command: str) -> None:
        tokens = TOKEN.findall(command)
        if not tokens or tokens[0].startswith("#") or tokens[0] == "git" or _PYTHON.search(command):
            return
        self._tokens.update(tokens)
        script = tokens[0]
        if script in _SHELLS and len(tokens) > 1:
            script = tokens[1]
        is_known = script.endswith(".sh") and script in self._scripts  # its commands are added too
        if not is_known and tokens[0] not in _INERT:
            self.programs.add(tokens[0])

    @property
    def copies_files(self) -> bool:
        return not self.programs.isdisjoint(COPIERS)

    @property
    def works_elsewhere(self) -> bool:
        is_remote = "rsync" in self.programs and any(":" in each for each in self._tokens)
        return is_remote or not self.programs.isdisjoint(_ELSEWHERE)

    def names(self, real: str) -> bool:
        values = (token.partition("=")[2] for token in self._tokens)
        return real in map(self._real, file_names([*self._tokens, *values]))

    def names_a_folder_of(self, real: str) -> bool:
        folders = (self._real(token.partition("*")[0]) for token in self._tokens)
        return any(real.startswith(f"{folder}/") for folder in folders)

    def _real(self, token: str) -> str:
        with suppress(ValueError):
            return os.path.realpath(os.path.join(self._cwd, token))
        return "/"


def _scripts(words: list[str], cwd: str) -> Iterator[tuple[str, str]]:
    """Each script that the words name, such as a shell's, with its text. Python's are left out."""
    for token in {*words, *TOKEN.findall(" ".join(words))}:
        path = os.path.join(cwd, token)
        if token.endswith(".py") or file_names([token]) or not os.path.isfile(path):
            continue
        is_code = token.lower().endswith(CODE)
        if not (is_code or os.access(path, os.X_OK)) and os.path.splitext(token)[1]:
            continue  # a look at a data file would count as the trial's read
        text = b""
        with unwatched(), suppress(OSError), open(path, "rb") as file:
            if is_code or file.peek(2).startswith(b"#!"):
                text = file.read(MOST_SCRIPT_BYTES)
        if text:
            yield token, text.decode(errors="replace")
