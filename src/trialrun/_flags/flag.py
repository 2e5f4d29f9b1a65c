"""A flag as a script declares it, and a value as a user gives it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from trialrun._errors import FlagError, nearest
from trialrun._search.domains import Domain, domain_from_json, domain_to_json
from trialrun._store.masking.secrets import MASK, has_mask
from trialrun._values.conversion import (
    NOTHING,
    NOUNS,
    TooDeep,
    common_kind,
    convert,
    format_value,
    identity,
    kind_of,
    to_jsonable,
)

COMMAND_LINE = "the command line"


class FlagValue(NamedTuple):
    value: Any
    source: str  # for messages: "the command line", "flags.yml line 3"
    typed: bool = True  # False for text that has yet to be read as a value
    # "fixed" sets the flag's value. A "default" (from a flags file) is still searched if it has a
    # range. A "recalled" one (from a record) is used only if the script's default has changed.
    role: str = "fixed"


Given = Mapping[str, FlagValue]  # by the flags' names


class Flag(NamedTuple):
    name: str
    kind: str = "any"
    default: Any = None
    item: str = "any"  # the kind of a list's items
    domain: Domain | None = None  # what a search may try
    choices: tuple[Any, ...] = ()  # if any, the only values allowed
    required: bool = False
    help: str = ""
    origin: str = "trialrun"  # or "constant", a library's name, or a configuration file's
    aliases: tuple[str, ...] = ()  # a parser's option strings
    in_sub_command: bool = False
    partial: bool = False  # its declaration can be read in full only when the script runs
    untyped: bool = False  # only its default, such as 0, says that it is a whole number
    varies: bool = False  # its range or choices depend on other flags
    switches: Mapping[str, Any] = {}  # options such as `--no-cuda`, with the value that each sets
    in_config: bool = False  # no type is declared, and other flags may decide its default
    follows_seed: bool = False  # a configuration computes it from another seed, as `${seed}`

    @classmethod
    def like(cls, name: str, default: Any, origin: str = "trialrun") -> Flag:
        """A flag with the type of its default."""
        kind = kind_of(default)
        item = common_kind(default) if kind == "list" else "any"
        return cls(name, kind, default, item, origin=origin, untyped=kind == "int")

    def accept(self, given: FlagValue) -> Any:
        """The given value in this flag's type."""
        value = given.value
        if has_mask(value) and value not in (self.default, *self.choices):
            raise FlagError(
                f"flag {self.name!r} is {format_value(value)[:200]!r} from {given.source}, and "
                f"{MASK} stands for a secret that trialrun did not store. Give the real value."
            )
        if self.in_config and (value is None or (value == "null" and not given.typed)):
            return None
        if self.choices:
            return self._pick(given)
        if self.default is None and not self.required and self.domain is None:
            worded = not given.typed and self.kind != "str" and str(value).lower() in NOTHING
            if value is None or worded:
                return None
        try:
            return convert(value, self.kind, self.item, given.typed)
        except ValueError as error:
            # A search or a record has settled that it takes fractions. 0 and 1 say little anyway.
            if self.untyped and (self.default in (0, 1) or (given.typed and given.role != "fixed")):
                with suppress(ValueError):
                    return convert(value, "float", typed=given.typed)
            if self.in_config and self.kind == "int":
                return convert(value, "any", typed=given.typed)  # as in `devices=auto`
            rule = NOUNS[self.kind]
            if self.kind == "list" and self.item != "any":
                rule = f"a list in which each item is {NOUNS[self.item]}"
            raise self._refusal(given, rule, self._remedy(given, error)) from None

    def _pick(self, given: FlagValue) -> Any:
        exact = [c for c in self.choices if given.typed and identity(c) == identity(given.value)]
        for choice in exact or self.choices:
            try:
                value = convert(given.value, kind_of(choice), typed=given.typed)
            except ValueError:
                continue
            if identity(value) == identity(choice):
                return choice
        words = [format_value(choice) for choice in self.choices]
        close = nearest(format_value(given.value), words)
        remedy = f"Did you mean {close!r}?" if close else "Give one of those."
        raise self._refusal(given, f"one of {', '.join(words)}", remedy)

    def _remedy(self, given: FlagValue, error: ValueError) -> str:
        text = format_value(given.value)
        if isinstance(error, TooDeep):
            return f"Simplify it: {error}."
        if self.kind in ("int", "float") and any(mark in text for mark in ("..", ",", ":")):
            return (
                f"Decimals take a point. `trialrun tune` takes a range as {self.name}=LOW..HIGH, "
                f"and choices as {self.name}=A,B with no brackets."
            )
        example = "VALUE" if self.default is None else format_value(self.default)
        remedy = f"Give it as in {self.name}={example}"
        if self.kind == "int" and "." in text:
            return f"{remedy}, or declare the flag as a float in the script."
        return f"{remedy}."

    def _refusal(self, given: FlagValue, rule: str, remedy: str) -> FlagError:
        got = "no value"
        if given.value is not None:
            got = repr(format_value(given.value)[:200])
        return FlagError(
            f"flag {self.name!r} takes {rule}, but got {got} from {given.source}. {remedy}"
        )

    def to_json(self) -> dict[str, Any]:
        data = self._asdict()
        if self.domain:
            data["domain"] = domain_to_json(self.domain)
        return data

    def portable(self) -> Flag:
        """A copy without the script's own classes, which another process could not load."""
        return Flag.from_json(to_jsonable(self.to_json()))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Flag:
        domain = data["domain"]
        if domain:
            domain = domain_from_json(domain)
        choices = tuple(data["choices"])
        aliases = tuple(data.get("aliases", ()))
        return cls(**data)._replace(domain=domain, choices=choices, aliases=aliases)


def canonical(name: str) -> str:
    """`batch-size` and `batch_size` name one flag."""
    return name.replace("-", "_")


def option_name(option: str) -> str:
    return canonical(option.lstrip("-"))


def is_seed(name: str) -> bool:
    return canonical(name).lower().rpartition(".")[2] in ("seed", "random_seed", "random_state")
