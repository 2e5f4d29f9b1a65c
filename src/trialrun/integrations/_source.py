"""The protocol through which an integration gets and records its library's flags."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from trialrun._errors import FlagError
from trialrun._flags.flag import Flag, canonical
from trialrun._flags.nested import Keys, file_names
from trialrun._run.hp import restore
from trialrun._run.protocol import ABSENT
from trialrun._run.resolver import LIBRARY, SEARCH
from trialrun._values.conversion import format_value, to_jsonable

if TYPE_CHECKING:
    from trialrun._capture.flags.bridge import ParserBridge

Values = Mapping[str, Any]  # by the flags' names

_NO_ORIGIN = Flag("").origin


class FlagSource:
    """What `patch_flags` gets. `given` and `record` are enough for a dict of settings.

    A parser's integration calls `declare`, `offer`, `record`, `watch` and `check`, in that order.
    """

    def __init__(self, bridge: ParserBridge, library: str) -> None:
        self._bridge, self._library = bridge, library
        self._given: dict[str, Any] = {}  # what `given` returned, until it is recorded
        #: What is known of the script and its flags.
        self.script = ScriptFacts(bridge, library)

    def given(self, defaults: Values) -> dict[str, Any]:
        """Declare flags by their `defaults`, and return those that the user or the search sets."""
        flags = (Flag.like(name, to_jsonable(each), LIBRARY) for name, each in defaults.items())
        offered = self._bridge.offer_all(flags)
        self._given |= offered
        return {name: restore(each, defaults[name]) for name, each in offered.items()}

    def record(self, values: Values, offered: Values | None = None) -> None:
        """Record the flags' `values` as the script receives them.

        `offered` is what `offer` returned for them, which a rerun gives again.
        """
        if offered is None:
            offered = {name: self._given.pop(name, ABSENT) for name in values}
        self._bridge.receive(values, offered)

    def declare(self, flags: Iterable[Flag], final: bool = True) -> None:
        """State all the `flags` of a parser before it parses. Unless `final`, more may follow."""
        self._bridge.register(self._own(flags), final)

    def offer(self, flags: Iterable[Flag], typed: Iterable[str] = ()) -> dict[str, Any]:
        """The values that the user or the search has for some of the `flags`.

        `typed` names those that the script's own arguments set. Each of them is a `conflict`.
        """
        return self._bridge.unless_typed(self._bridge.offer_all(self._own(flags)), typed)

    def conflict(self, name: str, value: Any) -> None:
        """The script's own arguments set `name` too. Raises, unless `value` is only a default."""
        self._bridge.yield_to_argv(name, value)

    def refusal(self, name: str, value: Any, problem: object) -> FlagError:
        """The error to raise if the library does not take `value` for `name`, for a `problem`."""
        given = self._bridge.resolver.given.get(canonical(name))
        source = SEARCH
        if given is not None:
            source = given.source
        text = format_value(value)
        return FlagError(f"flag {name!r} cannot be {text!r}, from {source}: {problem}")

    def check(self) -> None:
        """After the final parse: raise for a given name that nothing can still take."""
        self._bridge.reject_unknown()

    def unlisted(self, taker: str, listed: Container[str] = ()) -> list[Flag]:
        """For code that takes any name: a flag for each given name that nothing else takes.

        `taker` names that code in a warning. It takes the `listed` names in any case.
        """
        found, resolver = self._bridge.script_flags, self._bridge.resolver
        flags = []
        for name in dict.fromkeys([*found.wanted, *resolver.unclaimed()]):
            is_taken = found.accepts(name) and found.flag(name).origin != self._library
            if name in listed or is_taken:
                continue
            flags.append(Flag(name, origin=self._library))
            if self.script.is_main_process:
                resolver.client.warn_once(
                    f"unlisted {name}",
                    f"flag {name!r} goes to {taker}, which takes any name. Check its spelling.",
                )
        return flags

    def parsing(self) -> AbstractContextManager[None]:
        """In this block, the files and parsers that the library uses give no flags of their own."""
        return self._bridge.parsing()

    def place_paths(self, holder: Any, paths: Mapping[str, Keys]) -> None:
        """In a trial, make each flag that names a path outside the project name a private copy.

        `paths` has, for each flag, the keys or attributes that lead to its value in `holder`.
        """
        self._bridge.place_paths(holder, paths)

    def watch(self, holder: Any, paths: Mapping[str, Keys], passed_to: Any = None) -> None:
        """Place the `paths` in `holder`, and record what the script then changes there.

        `passed_to` is the function that the library calls with it, if it is not returned.
        """
        self.place_paths(holder, paths)
        watcher = self._bridge.watcher
        if watcher is None:
            return
        watcher.watch(holder, paths)
        watcher.check()
        if passed_to is not None:
            watcher.follow_call(passed_to, paths, holder)

    def watch_call(self, function: Any, names: Iterable[str]) -> None:
        """As `watch`, where the library calls `function` with the flags `names` as parameters."""
        if self._bridge.watcher is not None:
            self._bridge.watcher.follow_call(function, {name: (name,) for name in names})

    def watch_attributes(self, holder: Any, names: Iterable[str] | None) -> None:
        """As `watch`, for attributes `names` of a `holder` whose assignments go through `assign`.

        `None` ends it, for a holder that the library is about to fill again.
        """
        watcher = self._bridge.watcher
        if watcher is None:
            return
        if names is None:
            watcher.forget(holder)
        else:
            watcher.watch(holder, {name: (name,) for name in names if name in self.script.recorded})

    def assign(
        self, holder: Any, name: str, value: Any, write: Callable[[], None], frame: FrameType
    ) -> None:
        """The code in `frame` sets `name` in `holder` to `value`, which calling `write` does."""
        watcher = self._bridge.watcher
        if watcher is not None and watcher.watches(holder, name):
            watcher.on_set(write, frame)
            return
        if isinstance(value, str):
            self._bridge.learn_secret(value, name)
        write()

    def suspect(self, name: str, where: str) -> None:
        """The script may replace the flag `name`, at the place that `where` describes."""
        self._bridge.resolver.client.flag_suspected(name, where)

    def load(
        self,
        flags: Sequence[Flag],
        path: Path | None,
        write: Callable[[str, Any], None],
        read: Callable[[], Values],
    ) -> None:
        """Declare, set and record the `flags` of a configuration, from the file `path` if any.

        `write` takes a key and a value, or raises `ValueError`. `read` returns all the values.
        Several configurations may have one key. `STEM.KEY` then sets it in one file alone.
        """
        bridge, path = self._bridge, path or Path(self._library)
        flags = [flag._replace(origin=path.name) for flag in flags]
        bridge.register(flags, final=False)
        for_this_file = bridge.offer_own(flags, path.stem)
        offered = bridge.offer_config(flags) | for_this_file
        written = {}
        for name, value in offered.items():
            key = name
            if name in for_this_file:
                key = name.removeprefix(f"{path.stem}.")
            try:
                write(key, value)
            except ValueError as error:
                raise self.refusal(name, value, error) from None
            written[key] = value
        if written and bridge.files and file_names([path.name]):
            bridge.files.write_values(path, written)
        if any("merge" in call for call in bridge.script_flags.calls):  # the merge will decide
            recorded = self.script.recorded
            fresh = {name: each for name, each in read().items() if recorded.get(name) is None}
            bridge.receive(fresh | for_this_file, offered)
        else:
            bridge.receive_config(read(), offered, path.stem)

    def load_typed(self, flags: Sequence[Flag], values: Values) -> None:
        """As `load`, for `flags` that the script's own arguments have set to these `values`."""
        bridge, flags = self._bridge, self._own(flags)
        bridge.register(flags, final=False)
        bridge.unless_typed(bridge.offer_config(flags), values)
        for name in values:
            bridge.resolver.inputs.pop(name, None)
        bridge.receive(values, {})

    def open_config(self, names: Iterable[str], is_empty: bool) -> list[Flag]:
        """The library has made its one configuration, to which the script may add keys later.

        Returns flags for the given names that may be such keys. `names` are the flags that it has
        already. If it `is_empty`, it takes any name.
        """
        bridge, found = self._bridge, self._bridge.script_flags
        bridge.awaited.discard(self._library)
        listed = {*map(canonical, names), *self.script.of_others}
        late = [name for name in sorted(bridge.resolver.wanted()) if self._is_set_later(name)]
        flags = [found.flag(name) for name in late if name not in listed and "." not in name]
        if is_empty or (found.has_unseen_keys and not found.parser):
            flags += self.unlisted(f"{self._library}.config", listed.union(late))
        return flags

    def refuse_unread(self, unread: Collection[str]) -> None:
        """When the script ends, refuse a flag of that configuration that is still in `unread`."""

        def check() -> None:
            never_set = filter(self._is_set_later, self._bridge.resolver.unclaimed())
            for name in (*unread, *never_set):
                raise FlagError(
                    f"flag {name!r} was set in {self._library}.config, but the script never read "
                    "it from there, so it had no effect. Set the flag that the value comes from: "
                    "see `trialrun flags`."
                )

        self._bridge.at_end.append(check)

    def _is_set_later(self, name: str) -> bool:
        found = self._bridge.script_flags
        return found.flag(name).origin == self._library and name in found.late_keys

    def _own(self, flags: Iterable[Flag]) -> list[Flag]:
        """With the library as the origin of each flag that states none."""
        own = []
        for flag in flags:
            if flag.origin == _NO_ORIGIN:
                flag = flag._replace(origin=self._library)
            own.append(flag)
        return own


class ScriptFacts:
    """What a source of flags may ask about the script. None of it is to be changed."""

    def __init__(self, bridge: ParserBridge, library: str) -> None:
        self._bridge, self._library = bridge, library

    @property
    def wanted(self) -> set[str]:
        """The names that were given or are searched, with `_` for `-`."""
        return self._bridge.resolver.wanted() | self._bridge.script_flags.wanted

    @property
    def recorded(self) -> Values:
        """The flags that have been recorded so far."""
        return self._bridge.resolver.received

    @property
    def offered(self) -> Values:
        """Those of them that were given, as they were given."""
        return self._bridge.resolver.inputs

    @property
    def used(self) -> set[str]:
        """The flags that the script reads from what is watched so far."""
        if self._bridge.watcher is None:
            return set()
        return self._bridge.watcher.used_flags()

    @property
    def of_others(self) -> set[str]:
        """The names that the script has from elsewhere than this library, with `_` for `-`."""
        declared = self._bridge.resolver.declared
        return {name for name, flag in declared.items() if flag.origin != self._library}

    @property
    def is_main_process(self) -> bool:
        """False in a child or a further rank, where nothing is watched."""
        return self._bridge.watcher is not None

    @property
    def is_parsing(self) -> bool:
        """Whether any library is inside `parsing`."""
        return self._bridge.is_parsing

    @property
    def has_parsed(self) -> bool:
        """Whether the script's final parser, if it has one, has declared its flags."""
        return self._bridge.has_parsed

    @property
    def has_strict_parser(self) -> bool:
        """Whether its source calls a parser that refuses unknown arguments."""
        return self._bridge.script_flags.parser == "whole"

    @property
    def loads_config(self) -> bool:
        """Whether its source takes flags from one of this library's `CONFIG_CALLS`."""
        return self._library in self._bridge.script_flags.later
