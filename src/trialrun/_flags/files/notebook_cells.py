"""A notebook's code cells, parsed as one module."""

from __future__ import annotations

import ast
import json
import re
from itertools import accumulate
from pathlib import Path

from trialrun._errors import UsageError
from trialrun._flags.files.textfile import read_text
from trialrun._flags.scan.parsing import parse_code

_MAGIC = re.compile(r"(?m)^([ \t]*)(?:([\w, ]+=) *)?[%!?].*(\\\n.*)*")
_RUNS_PYTHON = ("%%time", "%%capture", "%%prun")


class NotebookCells:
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
            tree = parse_code(code)
            if tree is not None:
                self.tree.body += ast.increment_lineno(tree, start - 1).body

    def _cell_at(self, line: int) -> int:
        return sum(start <= line for start in self._starts) - 1


def _python(source: str) -> str:
    """The cell without IPython's own syntax. Every other line keeps its number."""
    if source.lstrip().startswith("%%") and not source.lstrip().startswith(_RUNS_PYTHON):
        return ""
    if parse_code(source):
        return source
    return _MAGIC.sub(lambda m: f"{m[1]}{m[2] or ''}..." + "\n" * m[0].count("\n"), source)
