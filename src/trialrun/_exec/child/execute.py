"""Inside a job's process: executing its target."""

from __future__ import annotations

import pickle
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from trialrun._capture.patches import Patches
from trialrun._exec.child.launches import Launches
from trialrun._exec.child.run_main import run_with_flags
from trialrun._exec.targets.target import FunctionTarget, Target
from trialrun._run.state import RunState
from trialrun._store.write.events import scalar

if TYPE_CHECKING:
    from trialrun._exec.targets.command import CommandTarget
    from trialrun._exec.targets.notebook import NotebookTarget


def execute(
    target: Target, run: RunState, patches: Patches, launches: Launches, leads: bool
) -> Any:
    """Return what the target gave as its score, if anything."""
    if isinstance(target, FunctionTarget):
        return _call_function(target, run)
    if target.kind == "script":
        run_with_flags(target, run, patches, launches, leads)
        return run.score
    return cast("CommandTarget | NotebookTarget", target).execute(run, patches, launches, leads)


def _call_function(target: FunctionTarget, run: RunState) -> Any:
    sys.path[:] = dict.fromkeys([str(target.cwd), *target.sys_path, *sys.path])
    source: Any = target.function
    if isinstance(source, bytes):
        function = pickle.loads(source)
    else:
        with open(source, "rb") as file:
            function = pickle.load(file)
    if target.caches:
        from trialrun._exec.in_process.filled_caches import empty_after_import

        empty_after_import(function, target.caches)
    returned = function(run.run)
    run.declare_given(ending=True)
    with suppress(Exception):
        if isinstance(returned, tuple | list | dict):
            return returned
        return scalar(returned)
    if returned is None:
        return run.score
    return repr(returned)
