"""Finding the script, notebook or command that a user names."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from trialrun._errors import UsageError, nearest
from trialrun._exec.config import Paths, listed
from trialrun._exec.targets.target import ScriptTarget
from trialrun._flags.scan.modules import find_module
from trialrun._store.layout import StrPath

_INTERPRETERS = {".sh": "bash", ".r": "Rscript", ".jl": "julia"}


def find_script(
    name: StrPath | None,
    module: str | None = None,
    arguments: Iterable[str] = (),
    command: str | Iterable[str] | None = None,
    config_file: Paths = (),
) -> ScriptTarget:
    cwd = Path.cwd()
    arguments = tuple(str(each) for each in arguments)
    if command is not None:
        from trialrun._exec.targets.command import find_command

        if name or module:
            raise UsageError(f"give a command or a script, not both; got {name or module} too.")
        script: ScriptTarget = find_command(command, arguments, cwd)
    else:
        if module:
            path = _module_path(module, cwd)
        else:
            path = _script_path(name, cwd)
        root = cwd
        if not module and not path.is_relative_to(cwd):
            root = path.parent
        program = _INTERPRETERS.get(path.suffix.lower())
        if program is not None:
            example = shlex.quote(f"{program} {name} {{lr}}")
            raise UsageError(f"{name} is not Python. Run it as in --command {example} lr=0.1.")
        script = ScriptTarget(path, module, arguments, cwd, root)
        if path.suffix.lower() == ".ipynb":
            if arguments:
                raise UsageError("a notebook takes no raw arguments. Give flags as NAME=VALUE.")
            script = of_kind("notebook")(path, None, (), root, root)
    files = (os.path.relpath(os.path.abspath(each), script.cwd) for each in listed(config_file))
    script = script._replace(config_files=tuple(files))
    list(script.given_files())  # raises for one that cannot be read
    return script


def of_kind(kind: str) -> type[ScriptTarget]:
    if kind == "command":
        from trialrun._exec.targets.command import CommandTarget

        return CommandTarget
    if kind == "notebook":
        from trialrun._exec.targets.notebook import NotebookTarget

        return NotebookTarget
    return ScriptTarget


def _script_path(name: str | os.PathLike[str] | None, cwd: Path) -> Path:
    if name is None:
        scripts = _scripts(cwd)
        if "train.py" in scripts:
            return cwd / "train.py"
        if len(scripts) == 1:
            return cwd / scripts[0]
        found = "no other script"
        if scripts:
            found = f"several others: {', '.join(scripts[:10])}"
        raise UsageError(f"{cwd} has no train.py, and {found}. Name the script to run.")
    path = Path(os.path.abspath(name))
    if path.is_file():
        return path
    if path.exists():
        raise UsageError(f"a script is a file, and {name} is a folder. For a package use -m.")
    if str(name).startswith("python"):
        raise UsageError(
            f"leave out `{name}`: give the script alone, as in `trialrun run train.py`."
        )
    close = nearest(path.name, _scripts(path.parent))
    hint = f"Did you mean {close}?" if close else "Check the name and the working folder."
    raise UsageError(f"there is no script {name} in {cwd}. {hint}")


def _scripts(folder: Path) -> list[str]:
    names = (path.name for path in folder.glob("*.py"))
    return sorted(n for n in names if n[0] not in "._" and n not in ("setup.py", "conftest.py"))


def _module_path(module: str, cwd: Path) -> Path:
    folders = [cwd, *(Path(each) for each in sys.path if each)]
    path = None
    if all(part.isidentifier() for part in module.split(".")):
        path = find_module(f"{module}.__main__", folders) or find_module(module, folders)
    if path is None or path.name == "__init__.py":
        raise UsageError(f"there is no module {module!r} to run. Does `python -m {module}` work?")
    return path.absolute()
