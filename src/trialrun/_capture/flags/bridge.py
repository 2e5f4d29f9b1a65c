"""Where a script's parsers, files and constants get their flags, and unknown ones are refused.

An integration reaches it only through its `FlagSource`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from trialrun._capture.flags.overrides import FlagWatcher
from trialrun._capture.pausing import unwatched
from trialrun._errors import FlagError
from trialrun._flags.flag import Flag, FlagValue, canonical, is_seed, option_name
from trialrun._flags.nested import Keys
from trialrun._flags.scan.modules import is_installed
from trialrun._flags.scan.script_flags import ScriptFlags
from trialrun._run.protocol import ABSENT, Effect, FlagChange
from trialrun._run.resolver import SEARCH, Resolver
from trialrun._values.conversion import format_value, identity, to_jsonable

if TYPE_CHECKING:
    from trialrun._capture.flags.config_files import ConfigFiles
    from trialrun._flags.files.config_file import ConfigFile


class ParserBridge:
    def __init__(
        self, resolver: Resolver, flags: ScriptFlags, watcher: FlagWatcher | None = None
    ) -> None:
        """With no `watcher`, this is not the script's main process, and it refuses nothing."""
        self.resolver, self.script_flags, self.watcher = resolver, flags, watcher
        self.files: ConfigFiles | None = None
        self.scan: Callable[[], ScriptFlags] = lambda: flags
        self.awaited = set(flags.later)  # the libraries that may still declare flags
        self.has_parsed = not flags.parser_reached  # its last parser has declared its flags
        self.is_parsing = False  # a library is reading the command line, or its own files
        self.learn_secret: Callable[[str, str], object] = lambda value, name: None
        self.at_end: list[Callable[[], None]] = []  # checks for when the script has ended well
        self.on_claim: Callable[[str], None] = lambda name: None
        self.is_claimed_elsewhere: Callable[[str], bool] = lambda name: False
        self._files_of: dict[str, str] = {}  # the stem of the file that each flag was read from
        self._programs: dict[str, set[str]] = {}  # each with the flags that were read before it
        self._typed: set[str] = set()  # a file's flags that the script's raw arguments set
        self._parses = 0
        self._switched: dict[str, dict[str, Any]] = {}  # by flag: the switches given for it
        self._in_files: set[str] = set()
        self.others: dict[str, Flag] = {}  # every flag of a parser, in any sub-command

    def register(self, flags: Iterable[Flag], final: bool) -> None:
        """Register a parser's flags before it parses. `final` means that it is the last parser."""
        fresh = {canonical(flag.name): flag for flag in flags}
        self.others |= fresh
        if self.files and not self.is_parsing:  # the parser itself may open the file
            self.files.consider(map(self._expected, fresh.values()))
        self._parses += 1
        if final and not self.awaits_options():
            self.has_parsed = True

    def _expected(self, flag: Flag) -> Any:
        """The value that `flag` will have, as far as that is known before the parse."""
        names, given = map(option_name, (flag.name, *flag.aliases)), self.resolver.given
        values = [given[name].value for name in names if name in given]
        is_typed = any(word.partition("=")[0] in flag.aliases for word in sys.argv[1:])
        if values:
            return values[0]
        if is_typed:
            return None
        return flag.default

    def read_calls(self) -> None:
        """A run that is given no flags starts before its source has been scanned."""
        flags = self.script_flags
        if not flags.calls:
            scanned = self.scan()
            flags.calls, flags.later, self.awaited = scanned.calls, scanned.later, {*scanned.later}

    def awaits_options(self) -> bool:
        """Whether a later parse may take a name that is given and not yet known."""
        missing = self.resolver.unclaimed().keys() - self.others.keys()
        found = self.script_flags
        return self._parses < found.parses and not found.options.isdisjoint(missing)

    def offer(self, flag: Flag) -> Any:
        """The value for `flag`, given under its name or under one of its option strings."""
        resolver = self.resolver
        wanted = resolver.wanted()
        names = [name for name in map(option_name, flag.aliases) if name not in self.others]
        names = [name for name in dict.fromkeys(names) if name in wanted]
        synonym = next((name for name in names if name not in flag.switches), flag.name)
        switches = (Flag(n, "bool", False, origin=flag.origin) for n in names if n in flag.switches)
        offered = {switch.name: resolver.offer(switch) for switch in switches}
        self._switched[flag.name] = {n: each for n, each in offered.items() if each is not ABSENT}
        given = resolver.given.get(canonical(synonym))
        if self._switched[flag.name] and given and given.role == "recalled":
            del resolver.given[canonical(synonym)]  # the switches made that value, and do so again
        value = resolver.offer(flag._replace(name=synonym))
        setters = {}  # the value that each given name would set
        if value is not ABSENT:
            setters[synonym] = value
        for name, is_on in self._switched[flag.name].items():
            if is_on:
                setters[name] = flag.switches[name]
        if not setters:
            return ABSENT
        asked = [name for name in setters if self._is_asked_for(name)]
        if len(asked) > 1:
            raise FlagError(f"{' and '.join(asked)} both set the flag {flag.name!r}. Keep one.")
        if not asked:
            return list(setters.values())[-1]
        if asked[0] == synonym:
            del self._switched[flag.name]
        return setters[asked[0]]

    def offer_all(self, flags: Iterable[Flag]) -> dict[str, Any]:
        """The values that the user or the search has for some of `flags`."""
        offered = {flag.name: self.offer(flag) for flag in flags}
        return {name: value for name, value in offered.items() if value is not ABSENT}

    def offer_config(self, flags: Sequence[Flag]) -> dict[str, Any]:
        """As `offer_all`. A flag that the script has from elsewhere too gets the same value."""
        inputs = {canonical(name): value for name, value in self.resolver.inputs.items()}
        known = [flag for flag in flags if self._is_decided(flag.name)]
        offered = self.offer_all(flag for flag in flags if not self._is_decided(flag.name))
        for flag in known:
            value = inputs.get(canonical(flag.name), ABSENT)
            if value is not ABSENT:
                offered[flag.name] = flag.accept(FlagValue(value, SEARCH, role="default"))
        return offered

    def _is_decided(self, name: str) -> bool:
        """A parser's seed that was left at `None` leaves the repeats to the file's."""
        is_open = is_seed(name) and self.resolver.received.get(name, ABSENT) is None
        return canonical(name) in self.resolver.declared and not is_open

    def take_file(self, file: ConfigFile, words: Sequence[str] | None = None) -> ConfigFile:
        """The script opens its configuration file. Returns it with the flags that are given."""
        if words is None:
            words = sys.argv[1:]
        flags, stem = file.flags(), file.path.stem
        typed = _typed_values(flags, words)
        self._typed.update(typed)
        offered = self.unless_typed(self.offer_config(flags), typed)
        own = self.offer_own(flags, stem)
        changes = offered | {name.removeprefix(f"{stem}."): value for name, value in own.items()}
        if changes:
            file = file.changed(changes)
        paths = self.resolver.paths
        placed = {name: paths.placed(name, value) for name, value in file.values.items()}
        self.receive_config(file.values | typed, offered | own, stem)
        private = {name: each for name, each in placed.items() if each is not file.values[name]}
        if private:
            with suppress(FlagError):  # the guard then refuses a write to the user's path
                return file.changed(private)
        return file

    def offer_own(self, flags: Iterable[Flag], stem: str) -> dict[str, Any]:
        """The values for one file alone, which are given as `STEM.NAME`."""
        names = {canonical(flag.name) for flag in flags}
        wanted = self.resolver.wanted() - names
        own = (flag._replace(name=f"{stem}.{flag.name}") for flag in flags)
        return self.offer_all(flag for flag in own if canonical(flag.name) in wanted)

    def receive_config(self, values: Mapping[str, Any], inputs: Mapping[str, Any], of: str) -> None:
        """Which of two values for one name the script uses is not known, so both are recorded.

        Of two files, the later has the plain name, as it would in a merge.
        """
        received = {canonical(name): each for name, each in self.resolver.received.items()}
        self._in_files.update(map(canonical, values))
        named = {}
        for name, value in values.items():
            value = self.resolver.paths.as_given(value)
            known, earlier = received.get(canonical(name)), self._files_of.get(name)
            differs = known is not None and identity(known) != identity(to_jsonable(value))
            if f"{of}.{name}" in inputs or (differs and name not in inputs):
                named[f"{of}.{name}"] = value
            if differs and earlier:
                named[f"{earlier}.{name}"] = known
            if earlier or not differs or name in inputs:
                named[name] = value
            if earlier or canonical(name) not in received:
                self._files_of[name] = of
        self.receive(named, inputs)

    def watch_loaded(self, file: ConfigFile, loaded: Any) -> None:
        """A name that a parser or an earlier file has too is watched there."""
        if self.watcher is None:
            return
        paths = {}
        for name, keys in file.keys.items():
            is_from_a_file = self._files_of.get(name) and name not in self._typed
            if is_from_a_file and not self.watcher.is_watching(name):
                paths[name] = keys
        self.watcher.watch(loaded, paths)

    def place_paths(self, holder: Any, paths: Mapping[str, Keys]) -> None:
        """In a private folder, have each flag that names a path outside name its private copy."""
        with self.parsing():
            self.resolver.paths.place_in(holder, paths)

    @contextmanager
    def parsing(self) -> Iterator[None]:
        was_parsing, self.is_parsing = self.is_parsing, True
        try:
            yield
        finally:
            self.is_parsing = was_parsing

    def unless_typed(self, offered: Mapping[str, Any], typed: Iterable[str]) -> dict[str, Any]:
        """Less the flags that the raw arguments set too, which `yield_to_argv` judges."""
        names = set(map(option_name, typed))
        for name in (name for name in offered if option_name(name) in names):
            self.yield_to_argv(name, offered[name])
        return {name: each for name, each in offered.items() if option_name(name) not in names}

    def note_program(self, path: str) -> None:
        """The job starts a script in any language, which may overwrite the flags that it reads."""
        self._programs.setdefault(path, set(self.resolver.received))

    def review_programs(self) -> None:
        """Only where one program alone gets a flag does its text decide the flag's value."""
        resolver = self.resolver
        for path, known in self._programs.items():
            from trialrun._flags.scan.overwrites import overwrite_in

            text = ""
            with unwatched(), suppress(OSError), open(path, errors="replace") as file:
                text = file.read(2**20)
            for name, given in resolver.inputs.items():
                found = overwrite_in(text, name.rpartition(".")[2])
                if found is None or identity(found.value) == identity(resolver.received.get(name)):
                    continue
                where = f"{os.path.basename(path)} line {found.line}"
                if found.is_certain and len(self._programs) == 1 and name not in known:
                    resolver.change(name, found.value)
                    change = FlagChange(name, given, found.value, Effect.NONE, where)
                    resolver.client.flag_changed(change)
                else:
                    resolver.client.flag_suspected(name, where)

    def _is_asked_for(self, name: str) -> bool:
        """By the command or the search, and not only by a flags file or an earlier run."""
        given = self.resolver.given.get(canonical(name))
        return given is None or given.role == "fixed" or name in self.resolver.client.searched

    def yield_to_argv(self, name: str, value: Any) -> None:
        """Let the script's raw arguments override a default. Raises for any other value."""
        if self._is_asked_for(name):
            raise FlagError(
                f"flag {name!r} is set both as {name}={format_value(value)} and by the script's "
                "raw arguments. Keep one."
            )

    def receive(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
        given = {name: value for name, value in inputs.items() if value is not ABSENT}
        for name in values.keys() & self._switched.keys():
            switches = self._switched.pop(name)
            if any(switches.values()):  # they give the value again, so it is no input itself
                given.pop(name, None)
            given |= switches
        self.resolver.receive(values, given)
        for name in self.resolver.wanted() & self.resolver.declared.keys():
            self.on_claim(name)

    def prepare_files(self) -> None:
        """Edit each file that alone has a given flag, since a child may be the one to open it."""
        if self.files is None or not self.has_parsed or self.awaited:
            return
        for name in self.resolver.unclaimed().keys() - self.others.keys():
            file = self.files.holding(name)
            if file is not None:
                self.files.prepare(file)

    def unrecorded(self) -> ParserBridge:
        """A bridge that has the same values, and records none."""
        resolver = Resolver(lambda: self.resolver.given, self.resolver.client, lambda **_: None)
        return ParserBridge(resolver, self.script_flags)

    def _has_other_readers(self, name: str) -> bool:
        return canonical(name) in self._in_files or self.is_claimed_elsewhere(canonical(name))

    def reject_unknown(self, ended: bool = False) -> None:
        """Raise for a given flag that no parser or declaration can still accept."""
        found = self.script_flags
        is_open = found.dynamic or self.awaited or self.awaits_options()
        if not ended:
            self.prepare_files()
        if self.watcher is None or (is_open and not ended):
            return
        if ended:
            if self.files:
                self.files.take_what_children_opened()
                self.review_programs()
            for check in self.at_end:
                check()
            self.watcher.report_unread(self._has_other_readers)
        for name, source in self.resolver.unclaimed().items():
            given = self.resolver.given.get(name)
            if self.is_claimed_elsewhere(name):
                continue
            file = self.files and self.files.holding(name)
            if file and not ended:
                continue
            if file:
                raise FlagError(
                    f"flag {name!r} from {source} is a setting in {file.name}, which the script "
                    "never opened. If it starts a program that reads it, name the file among that "
                    "program's arguments, or run that program with --command."
                )
            if name in self.others and (given is None or given.role == "fixed"):
                pickers = (self.resolver.declared.get(n) for n in self.resolver.client.searched)
                if given is None and any(flag and flag.choices for flag in pickers):
                    continue  # another trial of the search may pick its sub-command
                raise FlagError(
                    f"flag {name!r} from {source} belongs to a sub-command that is not being run. "
                    "`trialrun flags` lists the flag that picks one."
                )
            if not (found.accepts(name) or name in self.others):
                found.flags |= self.others | self.resolver.declared
                if self.files:
                    found.add_files(self.files.unopened.values())
                raise found.unknown(name, source, given)


def _typed_values(flags: Iterable[Flag], words: Sequence[str]) -> dict[str, Any]:
    """What arguments such as `SOLVER.LR 0.5` or `optim.lr=0.5` tell the script to merge in."""
    by_name, values = {flag.name: flag for flag in flags}, {}
    for word, following in zip_longest(words, words[1:]):
        name, equals, text = word.partition("=")
        if not equals and ("." in name or name.isupper()):
            text = following
        if name in by_name and text:
            with suppress(FlagError):
                values[name] = by_name[name].accept(FlagValue(text, "an argument", typed=False))
    return values


def called_by_project(*libraries: str) -> bool:
    """Whether the caller, looking past trialrun and these `libraries`, is the user's code."""
    package, path = caller(*libraries)
    return package == "__main__" or not is_installed(path)


def caller(*libraries: str) -> tuple[str, str]:
    """The package and the file of the nearest frame outside trialrun and `libraries`."""
    frame: Any = sys._getframe()
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("trialrun", *libraries):
            return package, frame.f_code.co_filename
        frame = frame.f_back
    return "", "<none>"
