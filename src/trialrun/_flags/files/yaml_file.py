"""Flags files: flat YAML, or profiles that inherit from each other."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trialrun._errors import UsageError, suggest
from trialrun._flags.files.textfile import read_text
from trialrun._flags.files.yaml_nodes import MAX_DEPTH, NodeReader, compose, is_null, is_plain
from trialrun._flags.flag import FlagValue

NAMES = ("flags.yml", "flags.yaml")

Profile = dict[str, FlagValue]


def file_flags(file: Any, profile: str | None, folders: Iterable[Path]) -> Profile:
    """The values in `file`, or else in the first of `folders` that has a flags file."""
    if str(file) == "none":
        path = None
    elif file:
        path = Path(file)
    else:
        places = (folder / name for folder in folders for name in NAMES)
        path = next((place for place in places if place.is_file()), None)
    if path is not None:
        return _resolve(_profiles(path), profile or "default", path)
    if profile:
        raise UsageError(
            f"the profile {profile!r} needs a flags file, and there is no flags.yml here. "
            "Name one with --flags FILE."
        )
    return {}


def _resolve(profiles: dict[str, Profile], name: str, path: Path) -> Profile:
    order: dict[str, None] = {}

    def visit(name: str, trail: tuple[str, ...]) -> None:
        if name not in profiles:
            heir = f", which {trail[-1]!r} inherits" if trail else ""
            known = suggest(name, profiles, "profiles")
            raise UsageError(f"{path.name} has no profile {name!r}{heir}. {known}")
        if name in trail or len(trail) > MAX_DEPTH:
            raise UsageError(
                f"profiles in {path.name} inherit in a circle, or over {MAX_DEPTH} deep: "
                f"{' -> '.join((*trail, name))}. Remove one `inherits`."
            )
        if name not in order:
            inherits = profiles[name].get("inherits")
            parents = []
            if inherits and isinstance(inherits.value, list):
                parents = inherits.value
            elif inherits and inherits.value:
                parents = [inherits.value]
            for parent in parents:
                visit(str(parent), (*trail, name))
            order[name] = None

    visit("default", ())
    visit(name, ())
    merged = {flag: given for each in order for flag, given in profiles[each].items()}
    merged.pop("inherits", None)
    return merged


def _profiles(path: Path) -> dict[str, Profile]:
    text = read_text(path, "flags file", megabytes=1).replace("\xa0", " ")
    # Nodes, not values: `007`, `no` and `1.10` stay text until the flag's type is known.
    top = compose(text, path.name)
    reader = _Reader(path.name)
    entries = reader.entries(top, 0)
    nested = {name for name, node in entries.items() if node.id == "mapping"}
    if not nested or not ("default" in nested or all(map(_may_be_profile, entries.values()))):
        return {"default": reader.profile(entries)}
    for name, node in entries.items():
        if not _may_be_profile(node):
            raise UsageError(
                f"{reader.place(node)}: {name!r} is a flag among profiles. "
                "Indent it under `default:` or another profile."
            )
    profiles = {name: reader.profile(reader.entries(node, 1)) for name, node in entries.items()}
    return {"default": {}} | profiles


def _may_be_profile(node: Any) -> bool:
    return node.id == "mapping" or is_null(node)


class _Reader(NodeReader):
    def profile(self, entries: dict[str, Any]) -> Profile:
        profile = {}
        for name, node in entries.items():
            is_quoted = bool(getattr(node, "style", ""))
            profile[name] = FlagValue(self.value(node, 1), self.place(node), is_quoted, "default")
        return profile

    def value(self, node: Any, depth: int) -> Any:
        self.count(depth)
        if not is_plain(node):
            raise UsageError(f"{self.place(node)}: tags are never run. Write a plain value.")
        if node.id == "sequence":
            return [self.value(each, depth + 1) for each in node.value]
        if node.id == "mapping":
            return {k: self.value(v, depth + 1) for k, v in self.entries(node, depth).items()}
        if is_null(node):
            return None
        return node.value
