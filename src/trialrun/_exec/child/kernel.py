"""Inside the kernel of a notebook that trialrun runs: what `child` does for a script."""

import ast
import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from trialrun._capture.files.reads import ReadWatcher
from trialrun._capture.flags.bridge import ParserBridge
from trialrun._capture.flags.overrides import FlagWatcher
from trialrun._capture.patches import Patches
from trialrun._exec.child import joining, run_main
from trialrun._exec.child.part_watch import PartWatch
from trialrun._exec.job_spec import JobServer
from trialrun._exec.supervision.failed_parts import Failure
from trialrun._exec.targets.notebook import PART_NEWS
from trialrun._exec.targets.target import ScriptTarget
from trialrun._flags.files.notebook_file import NotebookFile
from trialrun._flags.flow import uses
from trialrun._flags.notebook import ipython_shell
from trialrun._flags.scan.script_flags import ScriptFlags
from trialrun._flags.scan.statement_checks import STATEMENT, add_checks
from trialrun._run.channel import Channel

_at_end: list[Callable[[], None]] = []


class _Checks(ast.NodeTransformer):
    def visit_Module(self, node: ast.Module) -> ast.Module:
        uses.cells.append(copy.deepcopy(node))
        # An expression stays last, so that the cell still shows its value.
        last = []
        if node.body and isinstance(node.body[-1], ast.Expr):
            last.append(node.body.pop())
        add_checks(node.body)
        node.body += last
        return node


def _tell_in_order(shell: Any, news: str | Failure) -> None:
    """Send the news along with the cell's output, so that the supervisor gets the two in order."""
    sys.stdout.flush()
    sys.stderr.flush()
    kernel = shell.kernel
    kernel.session.send(kernel.iopub_socket, PART_NEWS, {"news": news}, shell.parent_header)


def _watch_parts(shell: Any, patches: Patches) -> None:
    """A `!` command is watched below IPython's `system`, which reads its caller's variables."""
    parts = PartWatch(partial(_tell_in_order, shell))

    def is_checked() -> bool:
        return "_exit_code" in shell.history_manager.input_hist_raw[-1]

    def system(original: Any, line: str) -> int:
        return parts.command(line, lambda: original(line), is_checked)

    parts.watch(patches)
    patches.wrap(sys.modules["ipykernel.zmqshell"], "system", system)


def join() -> None:
    channel = Channel()
    shell = ipython_shell()
    patches = Patches()
    spec = channel.call(None, JobServer.job_spec)
    joined = channel.call(None, JobServer.run_spec)
    assert spec and joined and isinstance(spec.target, ScriptTarget)
    script = spec.target
    run = joining.join_run(joined, channel, leads=True)
    shell.user_ns.pop("open", None)  # IPython's own would bypass the changed configuration files
    reads = ReadWatcher(run, script.tree)
    joining.watch_results(spec, run, patches)
    _watch_parts(shell, patches)
    launches = joining.reach_children(spec, run.resolver.has_values(), patches, leads=True)
    reads.is_edited = launches.edits.is_edited
    watcher = FlagWatcher(run, script.path)
    bridge = ParserBridge(run.resolver, script.flags or ScriptFlags(script.label), watcher)
    run_main.connect(script, patches, bridge, launches)
    file = NotebookFile(script.path)
    constants = file.literals(file.tree).constants
    run_main.offer_literals(bridge, constants)
    bridge.prepare_files()
    watcher.watch_script(ast.Module([], []), shell.user_ns, constants)
    shell.ast_transformers.append(_Checks())
    shell.events.register("post_run_cell", lambda result: sys.audit(STATEMENT))
    _at_end.extend([run.wind_up, reads.close, lambda: bridge.reject_unknown(ended=True)])


def end() -> None:
    for call in _at_end:
        call()
