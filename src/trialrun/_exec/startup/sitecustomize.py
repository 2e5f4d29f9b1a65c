"""The first code that each Python process under a job's script runs. It is on their PYTHONPATH.

The process may be of another environment. So this uses the standard library alone, and no syntax
that Python 3.8 lacks, until it knows that the environment is the job's own.
"""

from __future__ import annotations

import os
import sys

sys.modules["_trialrun_start"] = type(sys)("_trialrun_start")  # `shadows.MARK`

import json  # noqa: E402
from importlib.machinery import SourceFileLoader  # noqa: E402
from types import ModuleType  # noqa: E402
from typing import Any  # noqa: E402

_HERE = os.path.dirname(os.path.abspath(__file__))
_RUN_AGAIN = "import sys; del sys.path[0]; from trialrun._exec.child.entry import again; again()"
_RUN_COPY = (
    "import os, runpy, sys; del sys.argv[0]; "
    "sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0])); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def _load_the_hidden_one() -> None:
    """The environment may have a module of this name too."""
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        pass
    finally:
        sys.modules.setdefault(__name__, ours)


def _command_line() -> tuple[list[str], str]:
    """The interpreter's options, and the script, module or code that follows them."""
    words = getattr(sys, "orig_argv", [sys.executable, *sys.argv])
    at = max(len(words) - len(sys.argv), 0)
    options, program = words[1:at], words[at]
    if sys.argv[0] in ("-m", "-c") and program.startswith("-"):  # as in -mpip
        program = program.partition(sys.argv[0][1])[2]
    elif sys.argv[0] in ("-m", "-c") and options:  # its last letter, also in -um
        options = [*options[:-1], options[-1][:-1]]
    return [option for option in options if option != "-"], program


def _is_the_script(job: dict[str, Any], program: str) -> bool:
    if sys.argv[0] == "-m":
        return bool(job["module"]) and program in (job["module"], f"{job['module']}.__main__")
    if sys.argv[0] == "-c" or not job["script"]:
        return False
    real = os.path.realpath(program)
    return job["script"] in (real, real[len(job["tree"]) :])


def _may_run_the_project(job: dict[str, Any], program: str) -> bool:
    """Tools such as pip are spared the time that joining the job takes."""
    if sys.argv[0] == "-c":
        return "resource_tracker" not in program
    if sys.argv[0] == "-m":
        package = program.partition(".")[0]
        is_the_projects = os.path.exists(package) or os.path.exists(f"{package}.py")
        return is_the_projects or "loky" in program or package == job["module"].partition(".")[0]
    real = os.path.realpath(program)
    return "site-packages" not in real and os.path.dirname(real) != f"{sys.prefix}/bin"


def _load(package: str, name: str) -> Any:
    """One of trialrun's modules, which this environment may lack."""
    module = ModuleType(f"_trialrun_{name}")
    SourceFileLoader(module.__name__, f"{_HERE}/../../{package}/{name}.py").exec_module(module)
    return module


def _redirect(job: dict[str, Any]) -> Any:
    redirect = _load("_capture/flags", "redirect").Redirect(
        job["edits"], job["tree"], job["leader"]
    )
    redirect.install()
    return redirect


def _refuse(problem: str) -> None:
    sys.stderr.write(f"trialrun: error: {problem}\n")
    os._exit(2)


def _start(job: dict[str, Any]) -> None:
    options, program = _command_line()
    vault = f"{os.path.dirname(job['edits'])}/secrets"  # `redirect.VAULT`
    if os.path.isdir(vault):
        _load("_capture/flags", "redirect").hide_vault(vault, job["tree"])
    if sys.argv[0] == "-c" and "trialrun._exec" in program:
        return
    is_alive = os.path.exists(job["link"])
    is_alike = sys.prefix == job["prefix"]
    if _is_the_script(job, program):
        if is_alive and is_alike:
            os.execv(sys.executable, [sys.executable, *options, "-c", _RUN_AGAIN, *sys.argv])
        if job["has_values"] and not is_alive:
            _refuse(f"{program} was started after its run had ended, so it cannot get its flags.")
        if job["has_options"] and sys.argv[1:] == job["arguments"]:
            _refuse(
                f"{program} was started again by the Python in {sys.prefix}, where its options "
                "cannot be set. Run trialrun in that environment."
            )
    if is_alive and job["has_values"] and _redirect(job).copy_of(sys.argv[0]):
        os.execv(sys.executable, [sys.executable, *options, "-c", _RUN_COPY, *sys.argv])
    if is_alive and is_alike and _may_run_the_project(job, program):
        from trialrun._exec.child import entry

        entry.join()
    if not getattr(sys.flags, "safe_path", False):
        folder = os.getcwd()
        if sys.argv[0] not in ("-c", "-m", "-", ""):
            folder = os.path.dirname(os.path.realpath(program))
        _load("_exec/child", "shadows").Shadows(folder).install()


_load_the_hidden_one()
if "TRIALRUN_JOB" in os.environ:
    _start(json.loads(os.environ["TRIALRUN_JOB"]))
