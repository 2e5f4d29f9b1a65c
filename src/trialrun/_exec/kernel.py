"""Inside the kernel of a notebook that trialrun runs: what `child` does for a script."""

import ast
import sys
from collections.abc import Callable

from trialrun._capture.bridge import ParserBridge
from trialrun._capture.overrides import FlagWatcher
from trialrun._capture.patches import Patches
from trialrun._capture.reads import ReadWatcher
from trialrun._exec import child, run_main
from trialrun._exec.job_spec import JobServer
from trialrun._exec.target import ScriptTarget
from trialrun._flags.notebook import ipython_shell
from trialrun._flags.notebook_file import NotebookFile
from trialrun._flags.script_flags import ScriptFlags
from trialrun._flags.statement_checks import STATEMENT, add_checks
from trialrun._run.channel import Channel

_at_end: list[Callable[[], None]] = []


class _Checks(ast.NodeTransformer):
    def visit_Module(self, node: ast.Module) -> ast.Module:
        last = node.body[-1:]  # it stays last, so that the cell still shows its value
        del node.body[-1:]
        add_checks(node.body)
        node.body += last
        return node


def join() -> None:
    channel, shell, patches = Channel(), ipython_shell(), Patches()
    spec, joined = channel.call(None, JobServer.job_spec), channel.call(None, JobServer.run_spec)
    assert spec and joined and isinstance(spec.target, ScriptTarget)
    script, run = spec.target, child.join_run(joined, channel, leads=True)
    shell.user_ns.pop("open", None)  # IPython's own would bypass the changed configuration files
    reads = ReadWatcher(run, script.tree)
    child.watch_results(spec, run, patches)
    watcher = FlagWatcher(run, script.path)
    bridge = ParserBridge(run.resolver, script.flags or ScriptFlags(script.label), watcher)
    run_main.connect(script, patches, bridge)
    file = NotebookFile(script.path)
    run_main.offer_literals(bridge, constants := file.literals(file.tree).constants)
    watcher.watch_script(ast.Module([], []), shell.user_ns, constants)
    shell.ast_transformers.append(_Checks())
    shell.events.register("post_run_cell", lambda result: sys.audit(STATEMENT))
    _at_end.extend([reads.close, lambda: bridge.reject_unknown(ended=True)])


def end() -> None:
    for call in _at_end:
        call()
