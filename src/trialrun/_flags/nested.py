"""Nested settings as flags with dotted names: `optim.lr`, `layers.0.units`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trialrun._flags.flag import Flag
from trialrun._values.conversion import MAX_DEPTH, to_jsonable

SUFFIXES = (".yaml", ".yml", ".json", ".toml")  # of the files that may hold them

Keys = tuple[Any, ...]  # from the top of the settings down to one of them


def file_names(values: Iterable[Any]) -> list[str]:
    """Those among arguments or flags' values that may name a configuration file."""
    words = []
    for value in values:
        if isinstance(value, list):
            words += value
        else:
            words.append(value)
    return [word for word in words if isinstance(word, str) and word.lower().endswith(SUFFIXES)]


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def leaves(tree: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """A list is one setting, unless it holds mappings. So is a table, whose keys are numbers."""
    children: Any = ()
    if isinstance(tree, Mapping) and all(isinstance(key, str) for key in tree):
        children = tree.items()
    elif isinstance(tree, list | tuple) and any(isinstance(each, Mapping) for each in tree):
        children = list(enumerate(tree))
    if children and len(keys) < MAX_DEPTH:
        for key, child in children:
            yield from leaves(child, (*keys, key))
    elif keys:
        yield keys, tree


def get_at(tree: Any, keys: Keys) -> Any:
    """By key in a mapping or a list, and by attribute in any other object."""
    for key in keys:
        if isinstance(tree, Mapping | list | tuple):
            tree = tree[key]
        else:
            tree = getattr(tree, key)
    return tree


def set_at(tree: Any, keys: Keys, value: Any) -> None:
    get_at(tree, keys[:-1])[keys[-1]] = value


def config_flag(name: str, value: Any, origin: str = "trialrun") -> Flag:
    return Flag.like(name, to_jsonable(value), origin)._replace(in_config=True)
