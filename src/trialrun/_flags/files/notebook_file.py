"""Finding and replacing a notebook's flags."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trialrun._flags.files.notebook_cells import NotebookCells
from trialrun._flags.scan.constants import Constant, assignments
from trialrun._flags.scan.literals import Literals, find_literals, write_values


class NotebookFile(NotebookCells):
    def literals(self, tree: ast.Module, folders: Sequence[Path] = ()) -> Literals:
        """Those in the cell tagged `parameters`, or with no such cell those in all of them."""
        tagged = [at for at, cell in enumerate(self.cells) if _is_parameters(cell)]
        if not tagged:
            return find_literals(tree)
        later = [each for each in tree.body if self._cell_at(each.lineno) > tagged[-1]]
        constants: dict[str, Constant] = {}
        rebound: set[str] = set()
        for at in tagged:
            own = [each for each in tree.body if self._cell_at(each.lineno) == at]
            found = find_literals(ast.Module(own, []))
            constants |= found.constants
            rebound |= found.rebound
        for name, value, _ in assignments(later):
            uses_itself = any(getattr(node, "id", "") == name for node in ast.walk(value))
            if name in constants and not uses_itself:
                del constants[name]
                rebound.add(name)
        return Literals(constants, rebound, {})

    def replace(self, values: Mapping[Any, Any]) -> None:
        """Write each node's new value into its cell, so that the executed copy shows it."""
        for at, cell in enumerate(self.cells):
            own = {node: each for node, each in values.items() if self._cell_at(node.lineno) == at}
            if own:
                cell["source"] = write_values(cell["source"], own, self._starts[at])


def _is_parameters(cell: Mapping[str, Any]) -> bool:
    """In a notebook that Papermill has run, the cell that it added has the last word."""
    tags = cell.get("metadata", {}).get("tags", ())
    return not {"parameters", "injected-parameters"}.isdisjoint(tags)
