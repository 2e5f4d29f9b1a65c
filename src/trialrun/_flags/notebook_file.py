"""A notebook's code as one module, in which its flags are found and replaced."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from trialrun._errors import UsageError
from trialrun._flags.constants import Constant, assignments
from trialrun._flags.literals import Literals, find_literals, write_values
from trialrun._flags.modules import parse_code
from trialrun._flags.textfile import read_text

_MAGIC = re.compile(r"(?m)^([ \t]*)(?:([\w, ]+=) *)?[%!?].*(\\\n.*)*")
_RUNS_PYTHON = ("%%time", "%%capture", "%%prun")


class NotebookFile:
    def __init__(self, path: Path) -> None:
        try:
            self.document = json.loads(read_text(path, "notebook", megabytes=200))
            metadata = self.document["metadata"].get("kernelspec", {})
            self.is_python = metadata.get("language", "python").lower() == "python"
            self.cells = [each for each in self.document["cells"] if each["cell_type"] == "code"]
            for cell in self.cells:
                cell["source"] = re.sub(r"\r\n?", "\n", "".join(cell["source"]))
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(
                f"{path.name} is not a notebook in format 4 ({type(error).__name__}: {error}). "
                "Open it in Jupyter, and save it again."
            ) from None
        codes = [_python(cell["source"] if self.is_python else "") for cell in self.cells]
        self._starts = list(accumulate((code.count("\n") + 1 for code in codes), initial=1))
        self.tree = ast.Module([], [])
        for start, code in zip(self._starts, codes, strict=False):
            if tree := parse_code(code):
                self.tree.body += ast.increment_lineno(tree, start - 1).body

    def literals(self, tree: ast.Module, folders: Sequence[Path] = ()) -> Literals:
        """Those in the cell tagged `parameters`, or with no such cell those in all of them."""
        tagged = [at for at, cell in enumerate(self.cells) if _is_parameters(cell)]
        if not tagged:
            return find_literals(tree)
        later = [each for each in tree.body if self._cell_at(each.lineno) > tagged[-1]]
        constants, rebound = dict[str, Constant](), set[str]()
        for at in tagged:
            own = [each for each in tree.body if self._cell_at(each.lineno) == at]
            found = find_literals(ast.Module(own, []))
            constants |= found.constants
            rebound |= found.rebound
        for name, value, _ in assignments(later):
            if not any(getattr(node, "id", "") == name for node in ast.walk(value)):
                rebound |= {name} if constants.pop(name, None) else set()
        return Literals(constants, rebound, {})

    def replace(self, values: Mapping[Any, Any]) -> None:
        """Write each node's new value into its cell, so that the executed copy shows it."""
        for at, cell in enumerate(self.cells):
            own = {node: each for node, each in values.items() if self._cell_at(node.lineno) == at}
            if own:
                cell["source"] = write_values(cell["source"], own, self._starts[at])

    def _cell_at(self, line: int) -> int:
        return sum(start <= line for start in self._starts) - 1


def _is_parameters(cell: Mapping[str, Any]) -> bool:
    """In a notebook that Papermill has run, the cell that it added has the last word."""
    return bool({"parameters", "injected-parameters"} & {*cell.get("metadata", {}).get("tags", ())})


def _python(source: str) -> str:
    """The cell without IPython's own syntax. Every other line keeps its number."""
    if source.lstrip().startswith("%%") and not source.lstrip().startswith(_RUNS_PYTHON):
        return ""
    if parse_code(source):
        return source
    return _MAGIC.sub(lambda m: f"{m[1]}{m[2] or ''}..." + "\n" * m[0].count("\n"), source)
