"""Having a program that is not Python read the edited copy of the user's configuration file."""

from __future__ import annotations

import os
import re
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NoReturn

from trialrun._capture.edits import Edits
from trialrun._capture.source import CODE
from trialrun._errors import FlagError
from trialrun._flags.nested import file_names

MOST_SCRIPT_BYTES = 2**20

_BOOT = "import sys; del sys.path[0]; from trialrun._exec.other_programs import main; main()"
_TOKEN = re.compile(r"""[^\s'"`=;|&<>(),]+""")
_PYTHON = re.compile(r"\b(python[\d.]*(?! +-[a-zA-Z]*[IES])|torchrun|accelerate|deepspeed)(\s|$)")


def helped(words: list[str], cwd: str, edits: Edits) -> list[str] | None:
    """The words that start the program through `main`, if it names a file that has a copy."""
    if not shutil.which(os.path.join(cwd, words[0]) if "/" in words[0] else words[0]):
        return None
    line = " ".join([os.path.basename(words[0]), *words[1:]])
    if _PYTHON.match(line):
        return None
    texts = [line, *_scripts(words, cwd)]
    commands = [each for text in texts for each in re.split(r"(?<!\\)\n|[;&|]", text)]
    others = [command for command in commands if not _PYTHON.search(command)]
    if not _PYTHON.search(line):
        others += words  # a word may hold spaces
    if not _copies_named_in(others, cwd, edits):
        return None
    return [sys.executable, "-c", _BOOT, *words]


def main() -> None:
    from trialrun._exec.job_spec import JobServer
    from trialrun._exec.launches import JobFacts
    from trialrun._run.channel import Channel
    from trialrun._run.protocol import outcome_of

    facts = JobFacts.inherited()
    edits = Edits(facts.edits, facts.tree, facts.leader, is_private=lambda path: False)
    try:
        become(sys.argv[1:], edits)
    except FlagError as error:
        Channel().call(None, JobServer.end, outcome_of(error)._replace(exception=None))
        sys.exit(2)


def become(words: list[str], edits: Edits, files: Iterable[str] = ()) -> NoReturn:
    """Exec the program. It is known to read `files`, and may read those that it names.

    Each copy is mounted on its file. Where that cannot be done, its path replaces the file's in
    the words.
    """
    scripts = list(_scripts(words, "."))
    copies = _copies_named_in([*files, *words, *scripts], ".", edits)
    problem = _mount(copies) if copies else ""
    if problem:
        unnamed = copies.keys() - _copies_named_in(words, ".", edits).keys()
        if unnamed and not any(map(_PYTHON.search, [" ".join(words), *scripts])):
            raise FlagError(
                f"cannot give {words[0]} a changed copy of {os.path.basename(min(unnamed))} under "
                f"its own path ({problem}). Name the file as a word of its command instead."
            )
        words = [_with_copies(word, edits) for word in words]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        raise FlagError(f"cannot run {words[0]}: {error.strerror}.") from None


def _scripts(words: list[str], cwd: str) -> Iterator[str]:
    """The text of each script that the words name, such as a shell's. Python's are left out."""
    for token in {*words, *_TOKEN.findall(" ".join(words))}:
        path = os.path.join(cwd, token)
        if token.endswith(".py") or file_names([token]) or not os.path.isfile(path):
            continue
        with suppress(OSError), open(path, "rb") as file:
            if token.lower().endswith(CODE) or file.peek(2).startswith(b"#!"):
                yield file.read(MOST_SCRIPT_BYTES).decode(errors="replace")


def _copies_named_in(texts: Iterable[str], cwd: str, edits: Edits) -> dict[str, str]:
    """By the real path of the user's file."""
    copies = {}
    for text in texts:
        for name in file_names([text, text.partition("=")[2], *_TOKEN.findall(text)]):
            path = os.path.join(cwd, name)
            copy = edits.redirect.copy_of(path)
            if copy is not None:
                copies[os.path.realpath(path)] = copy
    return copies


def _with_copies(word: str, edits: Edits) -> str:
    def replaced(name: str) -> str:
        if file_names([name]) and edits.redirect.copy_of(name):
            return edits.among_its_neighbours(name)
        return name

    option, equals, value = word.partition("=")
    if os.path.isfile(word):
        return replaced(word)
    if os.path.isfile(value):
        return option + equals + replaced(value)
    return _TOKEN.sub(lambda token: replaced(token[0]), word)


def _mount(copies: dict[str, str]) -> str:
    """Returns the reason, if it cannot."""
    if sys.platform != "linux":
        return "this is not Linux"
    from trialrun._exec.workdir.overlay import cover_files

    try:
        cover_files(copies)
    except OSError as error:
        return str(error.strerror)
    return ""
