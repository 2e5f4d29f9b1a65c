"""Starting programs from a job's process, so that they get its values too.

Python children run `startup/sitecustomize.py` first. Other programs need help only to read a
configuration file whose edited copy is not in its place, which `other_programs` gives them.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from trialrun._capture.flags.edits import Edits
from trialrun._capture.flags.redirect import COPIES
from trialrun._capture.patches import Patches
from trialrun._errors import FlagError
from trialrun._exec.child.job_facts import VARIABLE, JobFacts
from trialrun._flags.nested import file_names
from trialrun._run.channel import ADDRESS

_STARTUP = os.path.join(os.path.dirname(os.path.dirname(__file__)), "startup")
_SCRIPTS = (".py", ".sh", ".r", ".jl")
_ISOLATING = re.compile(r"-[a-zA-Z]*[IES][a-zA-Z]*")  # Python's options that skip `sitecustomize`


class Launches:
    def __init__(self, facts: JobFacts, edits: Edits) -> None:
        self.facts = facts
        self.edits = edits
        self.on_launch: Callable[[Callable[[str], bool]], None] = lambda is_named: None
        self.on_script: Callable[[str], None] = lambda path: None

    def set_environment(self) -> None:
        os.environ[VARIABLE] = json.dumps(self.facts._asdict())
        os.environ["PYTHONPATH"] = _with_startup(os.environ.get("PYTHONPATH", ""))

    def watch(self, patches: Patches) -> None:
        """Watch each way to start a program, also one that gives it an environment of its own."""
        patches.wrap(type(os.environ), "__setitem__", _set_variable)
        patches.wrap(os, "system", self._system)
        patches.wrap(os, "execv", self._exec)
        patches.wrap(os, "execve", self._exec)

        def patch_subprocess(module: ModuleType) -> None:
            patches.wrap(module.Popen, "__init__", self._popen)

        def patch_tarfile(module: ModuleType) -> None:
            patches.wrap(module.TarFile, "gettarinfo", self._tar_entry)
            patches.wrap(module, "bltn_open", _open_as_patched)

        patches.when_imported("subprocess", patch_subprocess)
        if self.facts.has_values:
            patches.when_imported("tarfile", patch_tarfile)

    def _tar_entry(
        self, original: Any, archive: Any, name: Any = None, *rest: Any, **options: Any
    ) -> Any:
        """Its size must be that of the copy, which is what `open` will read."""
        entry = original(archive, name, *rest, **options)
        if entry is not None and entry.isreg() and file_names([str(name)]):
            open(name, "rb").close()  # which makes the copy, if one is due
        copy = self.edits.redirect.copy_of(name)
        if copy is not None and entry.isreg():
            entry.size = os.path.getsize(copy)
        return entry

    def _popen(self, original: Any, process: Any, args: Any, *rest: Any, **options: Any) -> Any:
        if options.get("env") is not None:
            options["env"] = self._completed(options["env"])
        if isinstance(args, str | bytes | os.PathLike):
            words = [os.fsdecode(args)]
        else:
            args = list(args)
            words = [os.fsdecode(word) for word in args]
        if options.get("shell"):
            words = [os.fsdecode(options.get("executable") or "/bin/sh"), "-c", *words]
        elif options.get("executable"):
            words = [os.fsdecode(options["executable"]), *words[1:]]
        helped = self._helped(words, os.fsdecode(options.get("cwd") or "."))
        if helped is not None:
            args = helped
            options.update(shell=False, executable=None)
        return original(process, args, *rest, **options)

    def _system(self, original: Any, command: Any) -> Any:
        helped = self._helped(["/bin/sh", "-c", os.fsdecode(command)], ".")
        if helped is None:
            return original(command)
        import shlex

        return original(shlex.join(["exec", *helped]))

    def _exec(self, original: Any, path: Any, args: Any, *rest: Any, **options: Any) -> Any:
        rest = tuple(map(self._completed, rest))  # the environment, if it is given
        options = {name: self._completed(each) for name, each in options.items()}
        if not isinstance(path, int) and os.access(path, os.X_OK):
            helped = self._helped([os.fsdecode(word) for word in (path, *args[1:])], ".")
            if helped is not None:
                path, args = helped[0], helped
        return original(path, args, *rest, **options)

    def _completed(self, environment: Mapping[Any, Any]) -> dict[Any, Any]:
        variables = {os.fsdecode(name): value for name, value in environment.items()}
        variables.setdefault(VARIABLE, json.dumps(self.facts._asdict()))
        variables.setdefault(ADDRESS, self.facts.link)
        variables["PYTHONPATH"] = _with_startup(os.fsdecode(variables.get("PYTHONPATH", "")))
        return variables

    def _helped(self, words: list[str], cwd: str) -> list[str] | None:
        """The words to run instead, if the program would else miss the values."""
        if not (words and self.facts.has_values) or any("trialrun._exec" in w for w in words):
            return None
        for word in " ".join(words).split():
            path = os.path.join(cwd, word)
            if word.lower().endswith(_SCRIPTS) and self.edits.real(path) != self.facts.script:
                self.on_script(os.path.abspath(path))
        self.on_launch(partial(self._is_named, words, cwd))
        self._refuse_isolated_python(words, cwd)
        if not os.path.exists(f"{self.edits.folder}/{COPIES}"):
            return None
        from trialrun._exec.child import other_programs

        return other_programs.helped(words, cwd, self.edits)

    def _is_named(self, words: list[str], cwd: str, real: str) -> bool:
        """Whether the program's words or script name this file, or it copies the file's folder."""
        if any(os.path.basename(real) in word for word in words):
            return os.path.basename(words[0]) != "git"
        from trialrun._exec.child.shell_words import Launch

        launch = Launch(words, cwd)
        for path in (real, self.facts.tree + real):
            if launch.names(path) or (launch.copies_files and launch.names_a_folder_of(path)):
                return True
        return False

    def _refuse_isolated_python(self, words: list[str], cwd: str) -> None:
        if not os.path.basename(words[0]).startswith("python"):
            return
        script = next((word for word in words[1:] if not word.startswith("-")), None)
        if script is None or self.edits.real(os.path.join(cwd, script)) != self.facts.script:
            return
        is_unreached = self.edits.redirect.copy_of(os.path.join(cwd, script))
        for option in filter(_ISOLATING.fullmatch, words[1 : words.index(script)]):
            if is_unreached or self.facts.has_options:
                raise FlagError(
                    f"the script starts itself again by `python {option}`, where it cannot get "
                    f"its flags. Leave out {option}."
                )


def _open_as_patched(original: Any, *args: Any, **options: Any) -> Any:
    return open(*args, **options)


def _with_startup(folders: str) -> str:
    if not folders:
        return _STARTUP
    others = [folder for folder in folders.split(":") if folder != _STARTUP]
    return ":".join([_STARTUP, *others])


def _set_variable(original: Any, environment: Any, name: Any, value: Any) -> Any:
    if name == "PYTHONPATH" and isinstance(value, str):
        value = _with_startup(value)
    return original(environment, name, value)
