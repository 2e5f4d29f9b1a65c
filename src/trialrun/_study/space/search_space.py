"""A study's space: the ranges that were given, and those that the code declares as it runs."""

from contextlib import suppress
from typing import Any

from trialrun._errors import FlagError, UsageError
from trialrun._flags.declare import fallback
from trialrun._flags.flag import Flag, canonical
from trialrun._flags.scan.script_flags import ScriptFlags
from trialrun._search.domains import Domain
from trialrun._study.config import StudyConfig
from trialrun._study.space.dependent_domains import union
from trialrun._values.conversion import identity


class SearchSpaceTracker:
    def __init__(self, config: StudyConfig, found: ScriptFlags | None) -> None:
        self.config = config
        self.script_flags = found
        self.domains: dict[str, Domain] = {}
        self.flags: dict[str, Flag] = {}  # each as it was last declared
        self.settled: dict[str, Any] = {}  # the values of those that are not searched
        self.recalled: set[str] = set()  # known only from an earlier command, whose code may differ
        self.varying: set[str] = set()  # whose range depends on other flags
        self._declared: set[str] = set()  # by the code as it is now
        self.changed = True  # since it was last stored
        known = found.flags if found else {}
        for name in (*config.specs, *known, *config.given):
            flag = known.get(name) or Flag(name, origin="given")
            given = config.given.get(name)
            if given is not None:
                with suppress(FlagError):  # a constant may share its name with a parser's flag
                    flag = flag._replace(default=flag.accept(given))
                if given.role != "default":
                    flag = flag._replace(domain=None)
            self.learn(flag)

    def recall(self, stored: Any, edited: bool = False) -> None:
        """Load the flag declarations that another command stored."""
        if not isinstance(stored, list):
            return
        for data in stored:
            with suppress(UsageError, KeyError, TypeError):
                self._recall_flag(Flag.from_json(data), edited)

    def _recall_flag(self, flag: Flag, edited: bool) -> None:
        name = canonical(flag.name)
        known = self.flags.get(name)
        says_more = known is None or flag.varies or known.origin == "given" or known.partial
        if not says_more or name in self._declared:
            return
        found = self.script_flags
        if found and not (found.accepts(name) or found.dynamic):  # the script no longer has it
            return
        changed = self.changed
        self.learn(flag)
        self.recalled.add(name)
        self.changed = changed  # what is already stored need not be written again
        if flag.varies and not edited:
            self.varying.add(name)
            self._declared.add(name)

    def declare(self, flag: Flag, may_depend: bool) -> Domain | None:
        """As `learn`, for a running trial. Its range `may_depend` on flags that it has read."""
        name = canonical(flag.name)
        was = None
        if may_depend and name in self._declared:
            was = self.domains.get(name)
        domain = self.learn(flag)
        if was is not None and domain is not None and name not in self.config.specs:
            domain = flag.domain or domain
            self.domains[name] = union(was, domain)
            if was != domain:
                self.varying.add(name)
        if flag.origin != "given":
            self._declared.add(name)
        return domain

    def stored_flag(self, name: str) -> Flag:
        flag = self.flags[name]
        if name in self.varying:
            return flag._replace(domain=self.domains[name], choices=(), varies=True)
        return flag

    def learn(self, flag: Flag) -> Domain | None:
        """Register a flag's declaration. Returns its domain, or `None` if it is not searched."""
        name = canonical(flag.name)
        known = self.flags.get(name)
        if flag.origin == "given" and known is not None:  # read by name, which declares nothing
            return self.domains.get(name)
        if known is None and self.config.rows and flag.origin != "given":
            declared = {n: each for n, each in self.flags.items() if self.is_declared(n)}
            for other in self.config.match_names(declared | {name: flag}):
                self.flags.pop(other, None)
                self.domains.pop(other, None)
        stale = name in self.recalled
        self.recalled.discard(name)
        if flag != known:
            domain = self._domain_of(name, flag)
            self.flags[name] = flag
            if domain is not None:
                self.domains[name] = domain
                self.settled.pop(name, None)
                self.changed = True
            elif stale or name not in self.domains:
                self.domains.pop(name, None)
                self.settled[name] = fallback(flag)
        if name in self.config.specs or flag.domain is not None:
            return self.domains.get(name)
        return None

    def _domain_of(self, name: str, flag: Flag) -> Domain | None:
        """A range that the user gives comes before one that the code declares."""
        if name in self.config.specs:
            return self.config.specs[name].domain(flag)
        if self.config.searches_declared:
            return flag.domain
        return None

    def retyped(self, name: str, value: Any, earlier: Flag | None) -> Any:
        """Convert a choice that was picked before the flag's type was known to that type."""
        spec, flag = self.config.specs.get(name), self.flags[name]
        if spec is None or earlier is None or earlier is flag:
            return value
        for choice in spec.choices:
            if identity(earlier.accept(choice)) == identity(value):
                return flag.accept(choice)
        return value

    def is_declared(self, name: str) -> bool:
        return name in self.flags and self.flags[name].origin != "given"
