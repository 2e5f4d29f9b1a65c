"""The inputs that only a cluster's nodes have. They are known by the stamps that trials record."""

import time
from collections.abc import Collection, Mapping, Sequence

from trialrun._study.inputs.comparing import Changes, Difference
from trialrun._study.inputs.ledger import Input, InputLedger


class NodeInputs:
    """An entry's `digests` are the file's size, each node that has it, and its time on that node.

    Nodes may have a copy each, so only the size is compared between them.
    """

    def __init__(self, ledger: InputLedger) -> None:
        self._ledger = ledger
        self._opened = time.time_ns()

    def compare(
        self, node: str, read: Mapping[str, Sequence[int]], written: Collection[str]
    ) -> tuple[dict[str, Input], Changes]:
        """For one trial: the entries with what it has met, and those that it found changed."""
        updates: dict[str, Input] = {}
        changes: Changes = {}
        for path in written:
            if _key_of(path) in self._ledger.entries:
                updates[_key_of(path)] = Input(ignored=True)
        for path, (size, modified) in read.items():
            key = _key_of(path)
            entry = self._ledger.entries.get(key, Input())
            may_be_a_trials = not entry.digests and modified >= self._opened
            if entry.ignored or path in written or may_be_a_trials:
                continue
            size_mark, time_mark = f"{size} bytes", f"{node} at {modified}"
            if entry.digests and size_mark not in entry.digests:
                changes[key] = Difference.CHANGED
            elif node in entry.digests and time_mark not in entry.digests:
                changes[key] = Difference.UNKNOWN
            digests = tuple(dict.fromkeys((*entry.digests, size_mark, node, time_mark)))
            if digests != entry.digests:
                updates[key] = Input(digests=digests)
        return updates, changes


def _key_of(path: str) -> str:
    return f"<{path} on a node>"
