"""The one writer of a study's folder. It conceals secrets on the way out, and reveals them again.

So the rest of the search works on real values. A searched value that would be masked is stored as
its fingerprint, which a command that knows the flag's choices turns back into the value.
"""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._flags.flag import Flag, canonical
from trialrun._search.domains import Choice, Domain, domain_to_json
from trialrun._search.search import Point
from trialrun._store import liveness
from trialrun._store.write.attempt import Attempt
from trialrun._study.opening.create import OpenedStudy, open_study, settings_of
from trialrun._study.space.fingerprints import fingerprint, reveal
from trialrun._study.space.search_space import SearchSpaceTracker
from trialrun._study.trials.trial_entry import Claim, TrialEntry


class StudyWriter:
    """Nothing is written until `open`."""

    def __init__(
        self, space: SearchSpaceTracker, snapshot: Snapshot, header: Mapping[str, Any]
    ) -> None:
        self._space = space
        self._snapshot = snapshot
        self._secrets = snapshot.secrets
        #: What the trials' headers share. Its command lines are masked, so that they can be
        #: compared with those of earlier runs.
        self.header = dict(header)
        for part in ("command", "arguments"):
            if part in header:
                self.header[part] = self._secrets.hide_arguments(header[part])

    def open(self, root: Path) -> OpenedStudy:
        """Create the study's folder, or check that this command may go on with the study."""
        settings = settings_of(self._space, self.header, self._snapshot)
        settings["fixed"] = self._secrets.hide_fields(settings["fixed"])
        is_function = "function" in self.header
        self._opened = open_study(root, self._space.config, settings, is_function)
        self.folder = self._opened.folder
        return self._opened

    def accept_changes(self) -> None:
        """Store this command's settings, where they differ from the study's."""
        if self._opened.changes:
            self.folder.replace_settings(self._opened.settings)

    def claim(self, number: int, claim: Claim) -> Claim | None:
        """Take a trial number. Returns the claim as others read it, or `None` if it was taken."""
        claim = claim | {"time": time.time(), "machine": liveness.machine(), "pid": os.getpid()}
        stored = claim | {"point": self._concealed_point(claim["point"])}
        if not self.folder.claim(number, stored):
            return None
        return claim | {"point": self.revealed(claim["point"])}

    def claimed(self, number: int) -> Claim | None:
        """What was claimed under `number`: `None` if nothing, and `{}` if it cannot be read."""
        claim = self.folder.claimed(number)
        if claim:
            for part in ("point", "drawn"):
                if claim.get(part):
                    claim[part] = self.revealed(claim[part])
        return claim

    def revealed(self, point: Mapping[str, Any]) -> Point:
        """A stored point with its real values, as far as the space has them by now."""
        return reveal(point, self._space.domains)

    def create_run(self, entry: TrialEntry) -> Attempt:
        header = {**self.header, **self.folder.header(), "trial": entry.number}
        header |= {name: entry.claim[name] for name in ("repeat_of", "row") if name in entry.claim}
        return Attempt.create(self.folder.root, header, self._secrets, entry.id)

    def resume_run(self, entry: TrialEntry) -> Attempt | None:
        """Begin the run's next attempt. `None` if another command was quicker."""
        return Attempt.claim(self.folder.root / entry.id, entry.attempt + 1, self._secrets)

    def note_drawn(self, entry: TrialEntry) -> None:
        """Add the values that a trial drew as it ran to its claim, so that no other takes them."""
        self.folder.amend(entry.number, drawn=self._concealed_point(entry.point))

    def note_value(self, attempt: Attempt, name: str, value: Any) -> None:
        """If the trial's record masks this value, add the fingerprint that tells which it was."""
        stored = self._concealed(name, value)
        if stored is not value:
            attempt.log.set(fingerprints={name: stored})

    def write_space(self) -> None:
        space = self._space
        space.changed = False
        domains = {
            name: domain_to_json(self._concealed_domain(name, domain))
            for name, domain in space.domains.items()
        }
        declared = [space.stored_flag(name) for name in space.domains if space.is_declared(name)]
        flags = [self._concealed_flag(flag).to_json() for flag in declared]
        self.folder.write_space({"trials": space.config.trials, "space": domains, "flags": flags})

    def note_start(self) -> None:
        self.folder.write_state(machine=liveness.machine(), pid=os.getpid())

    def note_end(self, reason: str) -> None:
        self.folder.write_state(reason=self._secrets.hide(reason))

    def _concealed(self, name: str, value: Any) -> Any:
        if isinstance(value, str | list | dict) and self._secrets.would_hide(value, name):
            return fingerprint(name, repr(value))
        return value

    def _concealed_point(self, point: Mapping[str, Any]) -> Point:
        return {name: self._concealed(name, value) for name, value in point.items()}

    def _concealed_domain(self, name: str, domain: Domain) -> Domain:
        if isinstance(domain, Choice):
            return Choice(tuple(self._concealed(name, value) for value in domain))
        return domain

    def _concealed_flag(self, flag: Flag) -> Flag:
        name = canonical(flag.name)
        default = self._concealed(name, flag.default)
        choices = tuple(self._concealed(name, choice) for choice in flag.choices)
        domain = flag.domain
        if domain is not None:
            domain = self._concealed_domain(name, domain)
        help = self._secrets.hide(flag.help)
        return flag._replace(default=default, choices=choices, domain=domain, help=help)
