"""What differs between two runs."""

import difflib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialrun._store.record import Record, stored
from trialrun._values.conversion import format_value, identity, is_number

Changes = dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Diff:
    """Each name that differs, with its old and new value; `None` where a run lacks it."""

    old: Record
    new: Record
    flags: Changes
    metrics: Changes
    packages: Changes
    source: dict[str, str]  # a unified diff for each file that was added, changed or deleted
    arguments: tuple[list[str], list[str]] | None = None  # what followed `--`, if that differs

    def __bool__(self) -> bool:
        return bool(self.flags or self.metrics or self.packages or self.source or self.arguments)

    def __str__(self) -> str:
        lines = [f"{self.old.id} -> {self.new.id}"]
        if self.arguments:
            before, after = (shlex.join(map(str, each)) or "-" for each in self.arguments)
            lines.append(f"\narguments\n  {before} -> {after}")
        for title in ("flags", "metrics", "packages"):
            changes: Changes = getattr(self, title)
            width = max(map(len, changes), default=0)
            lines.append(_heading(title, changes))
            for name, pair in changes.items():
                old, new = (_shown(value, title) for value in pair)
                change = ""
                if title == "metrics" and all(is_number(value) for value in pair):
                    change = f"  ({pair[1] - pair[0]:+.4g})"
                lines.append(f"  {name:{width}}  {old} -> {new}{change}")
        lines.append(_heading("source", self.source))
        return "\n".join([*lines, *self.source.values()])


def _heading(title: str, changes: Mapping[str, Any]) -> str:
    if changes:
        return f"\n{title}"
    return f"\n{title}: the same"


def _shown(value: Any, title: str) -> str:
    if value is None:
        return "-"
    if title == "metrics":
        return f"{value:.6g}"
    return format_value(value)


def compare(old: Record, new: Record) -> Diff:
    before, after = old.source, new.source
    texts = (
        (path, patch(path, before.get(path), after.get(path))) for path in sorted(before | after)
    )
    was, now = (stored(each).get("arguments") or [] for each in (old, new))
    arguments = None
    if was != now:
        arguments = was, now
    return Diff(
        old,
        new,
        flags=changes(old.flags, new.flags),
        metrics=changes(old.metrics, new.metrics),
        packages=changes(versions(old), versions(new)),
        source={path: text for path, text in texts if text},
        arguments=arguments,
    )


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Changes:
    pairs = {name: (old.get(name), new.get(name)) for name in {**old, **new}}
    return {name: pair for name, pair in pairs.items() if identity(pair[0]) != identity(pair[1])}


def versions(record: Record) -> dict[str, Any]:
    return {"python": record.environment.get("python"), **record.environment.get("packages", {})}


def patch(path: str, old: Path | None, new: Path | None) -> str:
    old_name, old_data = _side(f"a/{path}", old)
    new_name, new_data = _side(f"b/{path}", new)
    if old_data == new_data:
        return ""
    before = (old_data or b"").decode(errors="replace").splitlines()
    after = (new_data or b"").decode(errors="replace").splitlines()
    lines = list(difflib.unified_diff(before, after, old_name, new_name, lineterm=""))
    if not lines:
        lines = [f"--- {old_name}", f"+++ {new_name}", "(no line differs)"]
    return "\n".join(lines)


def _side(name: str, file: Path | None) -> tuple[str, bytes | None]:
    """The name and the content of one side of a patch."""
    if file is None:
        return "/dev/null", None
    return name, file.read_bytes()
