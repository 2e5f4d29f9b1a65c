"""Inside the kernel of a notebook that trialrun runs: what `child` does for a script."""

import ast
import copy
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from trialrun._capture.bridge import ParserBridge
from trialrun._capture.overrides import FlagWatcher
from trialrun._capture.patches import Patches
from trialrun._capture.reads import ReadWatcher
from trialrun._exec import child, run_main
from trialrun._exec.job_spec import JobServer
from trialrun._exec.target import ScriptTarget
from trialrun._flags import uses
from trialrun._flags.notebook import ipython_shell
from trialrun._flags.notebook_file import NotebookFile
from trialrun._flags.script_flags import ScriptFlags
from trialrun._flags.statement_checks import STATEMENT, add_checks
from trialrun._run.channel import Channel
from trialrun._run.state import RunState

_at_end: list[Callable[[], None]] = []


class _Checks(ast.NodeTransformer):
    def visit_Module(self, node: ast.Module) -> ast.Module:
        uses.cells.append(copy.deepcopy(node))
        # An expression stays last, so that the cell still shows its value.
        last = [node.body.pop() for each in node.body[-1:] if isinstance(each, ast.Expr)]
        add_checks(node.body)
        node.body += last
        return node


def _check_exit_code(run: RunState, variables: dict[str, Any], result: Any) -> None:
    """Jupyter goes on after a `!` command that fails, and so does the run."""
    commands = re.findall(r"(?m)^\s*(!.+)", result.info.raw_cell)
    if commands and (code := variables.get("_exit_code")):
        run.client.warn_once(
            commands[-1],
            f"`{commands[-1]:.60}` exited with code {code} in run {run.dir.name}. As in Jupyter, "
            "the notebook goes on. To make such a run fail, add `assert not _exit_code` after it.",
        )


def join() -> None:
    channel, shell, patches = Channel(), ipython_shell(), Patches()
    spec, joined = channel.call(None, JobServer.job_spec), channel.call(None, JobServer.run_spec)
    assert spec and joined and isinstance(spec.target, ScriptTarget)
    script, run = spec.target, child.join_run(joined, channel, leads=True)
    shell.user_ns.pop("open", None)  # IPython's own would bypass the changed configuration files
    reads = ReadWatcher(run, script.tree)
    child.watch_results(spec, run, patches)
    launches = child.reach_children(spec, run.resolver.has_values(), patches, leads=True)
    reads.is_edited = launches.edits.is_edited
    watcher = FlagWatcher(run, script.path)
    bridge = ParserBridge(run.resolver, script.flags or ScriptFlags(script.label), watcher)
    run_main.connect(script, patches, bridge, launches)
    file = NotebookFile(script.path)
    run_main.offer_literals(bridge, constants := file.literals(file.tree).constants)
    bridge.prepare_files()
    watcher.watch_script(ast.Module([], []), shell.user_ns, constants)
    shell.ast_transformers.append(_Checks())
    shell.events.register("post_run_cell", lambda result: sys.audit(STATEMENT))
    shell.events.register("post_run_cell", partial(_check_exit_code, run, shell.user_ns))
    _at_end.extend([reads.close, lambda: bridge.reject_unknown(ended=True)])


def end() -> None:
    for call in _at_end:
        call()
