"""Having a program that is not Python read the edited copy of one of the user's files.

Each copy is mounted on its file, for that program alone. Where that cannot be done, the copy's path
replaces the file's in the words, what a copying program has made is mended, and the run is refused
if any other program opens the file.
"""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from typing import NoReturn

from trialrun._capture.flags.bridge import called_by_project
from trialrun._capture.flags.edits import Edits
from trialrun._capture.flags.redirect import touch
from trialrun._errors import FlagError
from trialrun._exec.child.shell_words import COPIERS, TOKEN, Launch
from trialrun._exec.job_spec import JobServer
from trialrun._flags.nested import file_names
from trialrun._run.channel import Channel

_BOOT = "import sys; del sys.path[0]; from trialrun._exec.child.other_programs import main; main()"
_SHIMS = "shims"  # a folder of the job's edits, with scripts that stand in for programs
_COVERED = "covered"  # where each file of the user's can be reached while its copy covers it


def helped(words: list[str], cwd: str, edits: Edits) -> list[str] | None:
    """The words that start the program through `main`, if it may read a file that has a copy."""
    program = words[0]
    if "/" in program:
        program = os.path.join(cwd, program)
    if not shutil.which(program):
        return None
    launch = Launch(words, cwd)
    copies = _copies_for(launch, edits)
    if not (launch.has_scripts or called_by_project("subprocess", "os", "asyncio")):
        # Libraries start compilers and the like all the time.
        copies = {p: c for p, c in copies.items() if launch.names(p) or launch.copies_files}
    if not copies:
        return None
    return [sys.executable, "-c", _BOOT, *words]


def main() -> None:
    from trialrun._exec.child.job_facts import JobFacts
    from trialrun._run.outcome import outcome_of

    facts = JobFacts.inherited()
    edits = Edits(facts.edits, facts.tree, facts.leader, is_private=lambda path: False)
    folders = os.get_exec_path()
    os.environ["PATH"] = ":".join(each for each in folders if not each.startswith(edits.folder))
    try:
        if sys.argv[1] == "git":
            _uncover(edits)
            _exec(sys.argv[1:])
        become(sys.argv[1:], edits)
    except FlagError as error:
        Channel().call(None, JobServer.end, outcome_of(error)._replace(exception=None))
        sys.exit(2)


def become(words: list[str], edits: Edits, files: Iterable[str] = ()) -> NoReturn:
    """Exec the program. It is known to read `files`, and may read any other."""
    launch = Launch(words)
    known = {os.path.realpath(file) for file in files}
    copies = _copies_for(launch, edits)
    if not copies:
        _exec(words)
    if launch.works_elsewhere:
        problem = "it needs other rights"
    else:
        problem = _cover(copies, edits)
    if not problem:
        _exec(words)
    replaced = [_with_copies(word, edits) for word in words]
    if os.path.basename(words[0]) in COPIERS:
        code = subprocess.call(replaced, close_fds=False)
        edits.mend_duplicates(word.rpartition("=")[2] for word in words[1:])
        if code < 0:
            code = 128 - code  # as a shell reports a signal
        sys.exit(code)
    unmended = launch.programs - set(_stand_in_for(COPIERS, edits))
    if not unmended:
        _exec(replaced)
    for path in file_names(copies):
        refusal = (
            f"cannot give {os.path.basename(words[0])} a changed copy of {os.path.basename(path)} "
            f"under its own path ({problem}). Name the file as a word of its command instead."
        )
        is_unreached = replaced == words and not launch.has_python
        if is_unreached and launch.names(path):
            raise FlagError(refusal)
        is_watched = Channel().call(False, JobServer.forbid_opening, path, os.getpid(), refusal)
        if is_unreached and not is_watched and (path in known or launch.has_scripts):
            raise FlagError(refusal)
    _exec(replaced)


def _exec(words: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        raise FlagError(f"cannot run {words[0]}: {error.strerror}.") from None


def _copies_for(launch: Launch, edits: Edits) -> dict[str, str]:
    """Those that the program may read and would miss, by the real path of the user's file."""
    if launch.is_python:
        return {}
    copies = {}
    for path, copy in edits.copies().items():
        if file_names([path]):
            may_read = bool(launch.programs)
        else:
            may_read = launch.copies_files
        if (may_read or launch.names(path)) and not _is_covered(path, copy):
            copies[path] = copy
    return copies


def _is_covered(path: str, copy: str) -> bool:
    return os.path.exists(path) and os.path.samefile(path, copy)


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
    return TOKEN.sub(lambda token: replaced(token[0]), word)


def _cover(copies: dict[str, str], edits: Edits) -> str:
    """Mount the copies. Returns the reason, if it cannot."""
    aside = {f"{edits.folder}/{_COVERED}{path}": path for path in copies}
    for place in aside:
        touch(place)
    problem = _mount(aside | copies)
    if not problem:
        _stand_in_for(["git"], edits)
    return problem


def _uncover(edits: Edits) -> None:
    covered = (path for path, copy in edits.copies().items() if _is_covered(path, copy))
    originals = {path: f"{edits.folder}/{_COVERED}{path}" for path in covered}
    if not originals:
        return
    problem = _mount(originals)
    if problem:
        raise FlagError(f"cannot show git your own files ({problem}). Run it from Python instead.")


def _mount(sources: dict[str, str]) -> str:
    if sys.platform != "linux":
        return "this is not Linux"
    from trialrun._exec.workdir.mounts.overlay import cover_files

    try:
        cover_files(sources)
    except OSError as error:
        return str(error.strerror)
    return ""


def _stand_in_for(programs: Iterable[str], edits: Edits) -> list[str]:
    """Have a shell start these programs through `main`. Returns those for which it will."""
    folder = f"{edits.folder}/{_SHIMS}/{os.getpid()}"
    os.makedirs(folder, exist_ok=True)
    installed = [name for name in programs if shutil.which(name)]
    for name in installed:
        with open(f"{folder}/{name}", "w") as file:
            file.write(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", _BOOT, name])} "$@"\n')
        os.chmod(file.name, 0o700)
    os.environ["PATH"] = ":".join([folder, *os.get_exec_path()])
    return [name for name in installed if os.access(f"{folder}/{name}", os.X_OK)]
