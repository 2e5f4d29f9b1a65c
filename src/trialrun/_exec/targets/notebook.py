"""A notebook as a target: its cells run in a Jupyter kernel, and the executed copy is kept."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from trialrun._errors import FlagError, Pruned, Rejected, UsageError
from trialrun._exec.targets.target import ScriptTarget
from trialrun._flags.files.notebook_file import NotebookFile
from trialrun._flags.scan.script_flags import ScriptFlags, read_script_flags
from trialrun._log import logger

if TYPE_CHECKING:
    from trialrun._capture.patches import Patches
    from trialrun._exec.child.launches import Launches
    from trialrun._run.state import RunState

PART_NEWS = "trialrun_part"  # the type of a message from the kernel, for the supervisor
_KERNEL = "__import__('importlib').import_module('trialrun._exec.child.kernel')"
_OURS = {each.__name__: each for each in (FlagError, Pruned, Rejected)}


class NotebookTarget(ScriptTarget):
    @property
    def kind(self) -> str:
        return "notebook"

    @property
    def config_folders(self) -> list[Any]:
        return [self.path.parent]

    def scan(self) -> ScriptFlags:
        if not all(map(find_spec, ("nbclient", "ipykernel"))):
            raise UsageError("a notebook needs nbclient: pip install 'trialrun[notebook]'")
        literals = NotebookFile(self.path).literals
        flags = read_script_flags(self.path, self.label, [self.cwd], literals)
        flags.remedy = (
            "A notebook's flags are the constants of its cell tagged `parameters`, if any."
        )
        return flags

    def execute(self, run: RunState, patches: Patches, launches: Launches, leads: bool) -> Any:
        import nbformat
        from nbclient.exceptions import CellExecutionError, DeadKernelError

        from trialrun._capture.flags.bridge import ParserBridge
        from trialrun._exec.child.run_main import offer_literals

        file = NotebookFile(self.path)
        bridge = ParserBridge(run.resolver, ScriptFlags(self.label))
        file.replace(offer_literals(bridge, file.literals(file.tree).constants))
        for cell in file.cells:
            cell.update(outputs=[], execution_count=None)
        notebook = nbformat.v4.to_notebook(file.document)
        try:
            _run_cells(notebook, str(self.path.parent), file.is_python)
        except CellExecutionError as error:
            if error.ename in _OURS:
                raise _OURS[error.ename](error.evalue) from None
            raise SystemExit(re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()) from None
        except DeadKernelError:
            raise SystemExit("the notebook's kernel died, perhaps for lack of memory") from None
        finally:
            with logger.guard("the executed notebook", run.log):
                text = run.log.secrets.hide(nbformat.v4.writes(notebook))
                (run.run.run_dir() / self.path.name).write_text(text, "utf-8")


def _raise_shown_error(cell: Any) -> None:
    """`%run` shows its script's error, and lets the cell go on."""
    from nbclient.exceptions import CellExecutionError

    if "raises-exception" not in cell.metadata.get("tags", ()):
        for output in cell.get("outputs", ()):
            if output.output_type == "error":
                raise CellExecutionError.from_cell_and_msg(cell, output)


def _run_cells(notebook: Any, folder: str, is_python: bool) -> None:
    """A Python notebook runs on trialrun's own interpreter, as a script does."""
    from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient
    from nbformat.v4 import new_code_cell

    from trialrun._exec.child.part_watch import tell_supervisor
    from trialrun._exec.supervision.failed_parts import Failure
    from trialrun._run.channel import Channel

    tell = tell_supervisor(Channel())
    last_written: dict[Any, str] = {}  # to each stream, by this cell

    def end_lines() -> None:
        while last_written:
            stream, last = last_written.popitem()
            if last != "\n":
                stream.write("\n")

    class EchoingClient(NotebookClient):  # type: ignore[misc]
        def process_message(self, msg: Any, *args: Any) -> Any:
            if msg["msg_type"] == PART_NEWS:
                news = msg["content"]["news"]
                sys.stdout.flush()
                sys.stderr.flush()
                if not isinstance(news, str):
                    news = Failure(*news)
                tell(news)
                return None
            if msg["msg_type"] == "stream":
                stream = sys.stderr if msg["content"]["name"] == "stderr" else sys.stdout
                text = msg["content"]["text"]
                stream.write(text)
                last_written[stream] = text[-1:] or last_written.get(stream, "\n")
            return super().process_message(msg, *args)

    def call(function: str) -> None:
        cell = new_code_cell(f"{_KERNEL}.{function}()")
        notebook.cells.append(cell)
        try:
            client.execute_cell(cell, len(notebook.cells) - 1, store_history=False)
        finally:
            notebook.cells.pop()

    if is_python:
        name = "python3"
        specs = KernelSpecManager(kernel_dirs=[])
    else:
        name = notebook.metadata.kernelspec.get("name", "")
        specs = KernelSpecManager()
    # The kernel draws figures inline, and echoes to its own streams what it also sends here.
    environment = {name: each for name, each in os.environ.items() if name != "MPLBACKEND"}
    options = {"env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory(prefix="trialrun-") as sockets:
        manager = AsyncKernelManager(
            kernel_name=name, kernel_spec_manager=specs, transport="ipc", ip=f"{sockets}/kernel",
            connection_file=f"{sockets}/connection.json",
        )  # fmt: skip
        client = EchoingClient(notebook, manager, resources={"metadata": {"path": folder}})
        try:
            with client.setup_kernel(cleanup_kc=True, **options):
                if is_python:
                    call("join")
                for at, cell in enumerate(notebook.cells):
                    executed = [each for each in notebook.cells if each.get("execution_count")]
                    client.execute_cell(cell, at, len(executed) + 1)
                    end_lines()
                    _raise_shown_error(cell)
                if is_python:
                    call("end")
        except NoSuchKernel:
            raise FlagError(f"the notebook's kernel {name!r} is not installed.") from None
