"""Giving each declared flag its value, and recording what the script really received."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from trialrun._errors import FlagError
from trialrun._flags.declare import fallback
from trialrun._flags.flag import Flag, FlagValue, Given, canonical
from trialrun._run.private_paths import PrivatePaths
from trialrun._run.protocol import ABSENT, TrialClient
from trialrun._store.masking.secrets import MASK, fits
from trialrun._values.conversion import format_value, identity, to_jsonable

SEARCH = "the search"
LIBRARY = "library"  # the origin of a flag whose default is what the script passed to a library


def _check_default(flag: Flag, masked: str) -> None:
    """Raise unless the default fits the masked secret. It may come from an unset variable."""
    default = fallback(flag)
    if default is None or not fits(masked, format_value(default)):
        raise FlagError(
            f"the record does not hold the secret in flag {flag.name!r}, and its default is no "
            f"longer like {masked}. Give {flag.name}=VALUE."
        )


def _is_typed(flag: Flag, value: Any) -> bool:
    """Whether the script's own arguments set this flag of its parser."""
    words = sys.argv[1:]
    options = [alias for alias in flag.aliases if alias.startswith("-")]
    for word in (each.partition("=")[0] for each in words if each.startswith("-")):
        if word.startswith("--"):
            name = canonical(word[2:])
            names = (canonical(each.lstrip("-")) for each in (flag.name, *options))
            if name and any(name in (each, f"no{each}", f"no_{each}") for each in names):
                return True
        elif word in options or word[:2] in options:
            return True
    values = value if isinstance(value, list) else [value]
    return not options and bool(values) and all(format_value(each) in words for each in values)


class Resolver:
    def __init__(
        self, given: Callable[[], Given], client: TrialClient, record: Callable[..., object]
    ) -> None:
        self._read_given = given
        self.client = client
        self._record = record
        self._given: dict[str, FlagValue] | None = None
        self.received: dict[str, Any] = {}
        self.inputs: dict[str, Any] = {}  # those of them that were given, as they were given
        self._initial: dict[str, Any] = {}
        self.paths = PrivatePaths(client)
        self.declared: dict[str, Flag] = {}  # by canonical name
        self.on_receive: Callable[[Iterable[Any]], None] = lambda values: None

    @property
    def given(self) -> dict[str, FlagValue]:
        if self._given is None:  # loaded on first use, as it may read files
            self._given = {canonical(name): each for name, each in self._read_given().items()}
        return self._given

    def declare(self, flag: Flag) -> Any:
        """The flag's value. A flag that is declared twice keeps its first value."""
        earlier = self.declared.get(canonical(flag.name))
        if earlier is not None and earlier.origin == flag.origin and flag.name in self.received:
            return self.paths.placed(flag.name, self.received[flag.name])
        value = self.offer(flag)
        if value is ABSENT:
            value = fallback(flag)
            inputs = {}
        else:
            inputs = {flag.name: value}
        self.receive({flag.name: value}, inputs)
        return self.paths.placed(flag.name, value)

    def offer(self, flag: Flag) -> Any:
        """The value that the user or the search has for `flag`, or `ABSENT`."""
        name = canonical(flag.name)
        self.declared[name] = flag
        given = self.given.get(name)
        value = ABSENT
        if given is not None and given.role == "recalled":
            if MASK in format_value(given.value):
                _check_default(flag, format_value(given.value))
            elif flag.in_config or flag.origin == LIBRARY:
                pass  # other flags may decide its default
            elif _is_typed(flag, given.value):
                pass  # the recorded arguments give it again
            elif identity(fallback(flag)) != identity(given.value):
                value = given.value
        elif given is not None:
            value = flag.accept(given)
        asked = flag
        if given is not None and value is not ABSENT:
            asked = flag._replace(default=value, required=False)
            if given.role != "default":  # it is fixed, so its range is not searched
                asked = asked._replace(domain=None)
        chosen = self.client.suggest_value(asked)
        if chosen is ABSENT:
            return value
        return flag.accept(FlagValue(chosen, SEARCH, role="default"))

    def receive(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
        """Record `values` as the script has them, and the `inputs` that would give them again."""
        values = {name: self.paths.as_given(to_jsonable(each)) for name, each in values.items()}
        self.received.update(values)
        self.inputs.update(inputs)
        if values and inputs:
            self._record(flags=values, inputs=dict(inputs))
        elif values:
            self._record(flags=values)
        self.on_receive(values.values())

    def change(self, name: str, value: Any) -> None:
        """The script has given a flag another value."""
        first = self._initial.setdefault(name, self.received[name])
        self.received[name] = value
        self._record(flags={name: value}, initial_flags={name: first})

    def wanted(self) -> set[str]:
        """The names that were given, recalled or searched."""
        return {*self.given, *map(canonical, self.client.searched)}

    def has_values(self) -> bool:
        """Whether any flag may get another value than its default. A search may set a seed."""
        return bool(self.wanted()) or self.client.objective is not None

    def unclaimed(self) -> dict[str, str]:
        """The source of each name that was given, and that the script has not declared."""
        sources = {
            name: each.source for name, each in self.given.items() if each.role != "recalled"
        }
        sources |= dict.fromkeys(map(canonical, self.client.searched), SEARCH)
        return {name: source for name, source in sources.items() if name not in self.declared}
