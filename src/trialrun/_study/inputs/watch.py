"""Checking a study's inputs when a command begins, and before and after each of its trials."""

from __future__ import annotations

import os
import shlex
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._capture.snapshot.source import CODE, CONFIG
from trialrun._errors import TrialrunError, UsageError
from trialrun._lifecycle import State
from trialrun._log import logger
from trialrun._study.inputs import variables
from trialrun._study.inputs.absences import Absences
from trialrun._study.inputs.comparing import Changes, Difference, TrialWrites, difference
from trialrun._study.inputs.contents import Contents, is_group
from trialrun._study.inputs.earlier import inputs_in_record
from trialrun._study.inputs.finding import DATA, InputFinder
from trialrun._study.inputs.ledger import Input, InputLedger
from trialrun._study.inputs.nodes import NodeInputs
from trialrun._study.inputs.program import Work
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._study.trials.trial_store import TrialStore

MOST_INPUTS = 3_000
AT_ONCE_BYTES = 2**29  # hashed at a trial's end. The rest is hashed while the search goes on.
_DOUBTED_BYTES = 2**25  # hashed at a start although their stamps are the same
_AWAITED_BYTES, _AWAITED_SECONDS = 2**33, 15
_GROUP_REST = 50  # the pause between two looks at groups of files, as a multiple of one's time
_GROUP_SHARE = 10  # they are also looked at after any trial that took this many times as long
_MOST_NAMED = 5
_ONE_AT_A_TIME = threading.Lock()  # of the large inputs that are hashed meanwhile


class InputWatch:
    """Thread-safe."""

    def __init__(self, store: TrialStore, snapshot: Snapshot, began: float) -> None:
        self._store, self._snapshot, self._began = store, snapshot, began
        self._project = os.path.realpath(snapshot.root)
        self._ledger = InputLedger(store.folder, self._project)
        self._nodes = NodeInputs(self._ledger)
        self._lock = threading.RLock()
        self._verified: dict[str, list[int] | None] = {}  # the stamps at which they were the same
        self._vouched: set[str] = set()  # these may go on changing during this command
        self._hashing: dict[str, tuple[threading.Thread, int]] = {}  # with the input's size
        self._groups_due = self._look_seconds = 0.0
        self._variables = variables.Variables(snapshot.secrets)
        self._has_noted = False
        self.is_following = False
        self._accepts = store.config.accepts_changes
        self._other_ways_on = ""

    def review(self, work: Work | None, settings: Sequence[str] = ()) -> None:
        """Before any trial: raise for a changed input or these `settings`, unless accepted."""
        if work is not None:
            self.is_following = False
            self._program, self._contents = work.program, Contents(self._snapshot, work.held)
            self._other_ways_on = work.program.ways_on
            runs = os.path.realpath(self._store.folder.root)
            self._finder = InputFinder(work.program, self._contents, self._project, runs)
            self._writes = TrialWrites(self._store, self._began, work)
            self._absences = Absences(self._ledger, work, self._is_a_trials, runs)
        entries = list(self._store.entries.values())
        trained = [entry for entry in entries if entry.state.has_trained]
        has_scores = bool(trained) or any(entry.state is State.RUNNING for entry in entries)
        with self._lock:
            self._ledger.sync()
            if work and trained and not self._ledger.documents:
                run = self._store.folder.root / trained[-1].id
                self._post(inputs_in_record(run, self._project, self._began, work.program))
            changes: Changes = {}
            if work:
                changes = self._changes(at_start=True)
            doubts = changes if has_scores else {}  # without a score, files may change freely
            said = self._described(doubts, settings)
            if said and not self._accepts:
                raise UsageError(
                    f"study {self._name!r} cannot be resumed, as its scores would not be "
                    f"comparable: {said}. {self._ways_on()}"
                )
            if said:
                logger.info(f"accepted for study {self._name!r}: {said}.")
            if self._accepts:
                self._vouched.update(changes)
            if work:
                self._accept(changes, keeps_old=has_scores)
                self._add(dict.fromkeys(self._program.files, ()), {})
                self.is_following = True

    def before_trial(self) -> UsageError | None:
        """The error that ends the search, if an input has changed."""
        with self._lock:
            return self._judge(self._changes())

    def after_trial(self, trial: TrialEntry, fields: Mapping[str, Any]) -> UsageError | None:
        """Note what a trial that is about to be ranked used. With an error, it must not be."""
        with self._lock:
            run = self._store.folder.root / trial.id
            start = trial.claim.get("time", 0)
            self._add(self._finder.find(fields, run), fields.get("read", {}), start)
            entries = self._absences.entries_for(self._finder.sought(fields, run), start)
            has_secret = self._snapshot.secrets.is_in_path
            self._post({key: each for key, each in entries.items() if not has_secret(each.path)})
            if time.time() - start > _GROUP_SHARE * self._look_seconds:
                self._groups_due = 0
            self._has_noted = True
            error = self._judge(self._changes())
            if error is not None:
                return error
            return self._judge_on_node(fields, run)

    def finish(self) -> None:
        """At the end of a short search: wait a little for the digests that may be nearly done."""
        with self._lock:
            hashing = list(self._hashing.values())
        if sum(size for _, size in hashing) <= _AWAITED_BYTES:
            deadline = time.monotonic() + _AWAITED_SECONDS
            for thread, _ in hashing:
                thread.join(max(deadline - time.monotonic(), 0))

    @property
    def _name(self) -> str:
        return self._store.folder.name

    def _digest_of(self, key: str) -> str | None:
        """Of an input that is no file. `None` if this command's trials do not have it."""
        if key.startswith(variables.PREFIX):
            return self._variables.digest(key)
        return self._program.digests.get(key.strip("<>"))

    def _is_a_trials(self, path: str) -> bool:
        return self._writes.explain(path, Input(guessed=self._finder.may_write_unseen(path)))

    def _judge(self, changes: Changes) -> UsageError | None:
        if not changes:
            return None
        if not self._vouched.issuperset(changes):
            return self._stopped(f"while it ran, {self._described(changes)}")
        self._accept(changes, keeps_old=True)
        return None

    def _judge_on_node(self, fields: Mapping[str, Any], run: Path) -> UsageError | None:
        """A change to a file that only Ray's nodes have shows once a trial has read it."""
        context = fields.get("context") or {}
        if context.get("type") != "ray":
            return None
        read, written = self._finder.missing_here(fields), self._finder.written(fields, run)
        updates, changes = self._nodes.compare(str(context.get("node")), read, written)
        if changes and not self._accepts:
            return self._stopped(self._described(changes))
        entries = self._ledger.entries
        has_room = len(entries) < MOST_INPUTS
        self._post({key: each for key, each in updates.items() if has_room or key in entries})
        return None

    def _stopped(self, why: str) -> UsageError:
        return UsageError(
            f"study {self._name!r} stopped, as further scores would not be comparable: {why}. "
            f"{self._ways_on()}"
        )

    def _ways_on(self) -> str:
        if self._other_ways_on:
            return self._other_ways_on
        return (
            "Undo that, or start another study that learns from this one, with --warm-start "
            f"{shlex.quote(self._name)} in place of --study. If the change cannot affect a score, "
            "resume with --accept-changes. (In Python: warm_start= and accept_changes=True.)"
        )

    def _described(self, changes: Changes, settings: Iterable[str] = ()) -> str:
        parts = [f"{self._label(key)} {changes[key].value}" for key in sorted(changes, key=len)]
        if len(parts) > _MOST_NAMED:
            parts[_MOST_NAMED:] = [f"so did {len(parts) - _MOST_NAMED:,} more"]
        return "; ".join([*settings, *parts])

    def _label(self, key: str) -> str:
        if key in self._absences.appeared:
            path = self._absences.appeared[key][0]
        elif self._ledger.entries[key].path:
            path = self._ledger.locate(key)
        else:
            return key.strip("<>")
        shown = os.path.relpath(path)
        if shown.startswith("../../"):
            shown = path.rstrip("/")
        if is_group(path):
            return f"the data in {os.path.dirname(shown) or '.'}/"
        if path.endswith("/"):
            return f"the list of files in {shown}/"
        return shown

    def _changes(self, at_start: bool = False) -> Changes:
        """Entries that turn out to be touched, or the trials' own, are updated on the way."""
        for key in self._ledger.sync():
            self._verified.pop(key, None)
        changes: Changes = {}
        updates: dict[str, Input] = {}
        began = time.monotonic()
        room_for_doubt = _DOUBTED_BYTES if at_start else 0
        with_groups = began >= self._groups_due
        for key, entry in self._ledger.entries.items():
            if not entry.path:
                if self._digest_of(key) not in (None, *entry.digests):
                    changes[key] = Difference.CHANGED
                continue
            if entry.stamp is None or (is_group(key) and not with_groups):
                continue
            path = self._ledger.locate(key)
            stamp = self._contents.stamp(path)
            is_verified = key in self._verified and self._verified[key] == stamp
            if is_verified or path in self._program.sliced:
                continue
            is_doubted = entry.stamp[0] <= room_for_doubt and not is_group(key)
            if is_doubted:
                room_for_doubt -= entry.stamp[0]
            trusts = not is_doubted and path not in self._contents.held
            found = difference(self._contents, path, entry, stamp, trusts)
            if found is Difference.NONE:
                if not entry.digests:
                    self._hash_later(key, path, entry)
                elif stamp != entry.stamp and entry.stamp[0] > _DOUBTED_BYTES // 32:
                    updates[key] = entry._replace(stamp=stamp)  # so that it is not hashed again
                self._verified[key] = stamp
            elif found is Difference.GONE and (entry.made or entry.guessed):
                updates[key] = entry._replace(stamp=None, digests=())
            elif found is Difference.GONE and key.startswith("../"):
                self._verified[key] = None  # as on another machine; it is compared if it returns
            elif self._writes.explain(path, entry):
                updates[key] = Input(entry.path, ignored=True)
            else:
                changes[key] = found
        updates |= self._absences.look(with_patterns=with_groups)
        changes |= dict.fromkeys(self._absences.appeared, Difference.NEW)
        if with_groups:
            self._look_seconds = 0 if at_start else time.monotonic() - began
            self._groups_due = began + _GROUP_REST * self._look_seconds
        self._post(updates)
        return changes

    def _accept(self, changes: Changes, keeps_old: bool) -> None:
        """With `keeps_old`, a command that still runs the earlier version goes on too."""
        updates = {}
        for key in changes:
            entry = self._ledger.entries[key]
            if key in self._absences.appeared:
                updates[key] = self._absences.accepted(key)
                continue
            if entry.path:
                now = self._measured(self._ledger.locate(key), entry, AT_ONCE_BYTES)
            else:
                now = Input(digests=(str(self._digest_of(key)),))
            if keeps_old and now.digests:
                now = now._replace(digests=tuple(dict.fromkeys((*entry.digests, *now.digests))))
            updates[key] = now
        self._post(updates)

    def _add(
        self, found: Mapping[str, tuple[str, ...]], read: Mapping[str, Any], start: float = 0
    ) -> None:
        """Enter the inputs that are new. They were `read` by a trial that began at `start`."""
        entries = self._ledger.entries
        room = AT_ONCE_BYTES
        labels = [*self._program.digests, *(f"${name}" for name in self._finder.variables)]
        keys = [f"<{label}>" for label in labels if f"<{label}>" not in entries]
        new = {key: Input(digests=(str(self._digest_of(key)),)) for key in keys}
        for path, suffixes in found.items():
            key = self._ledger.key_of(path)
            known = entries.get(key, Input())
            is_full = len(entries) + len(new) >= MOST_INPUTS and not path.endswith((*CODE, *CONFIG))
            if known.stamp or known.ignored or is_full:
                continue
            entry = Input(path, suffixes=suffixes)
            if path not in self._contents.held and path not in self._program.files:
                if self._was_written_after_reading(path, read.get(path), start):
                    is_made = read[path][1] >= self._began * 1e9
                    new[key] = entry._replace(stamp=list(read[path]), made=is_made)
                    continue
                is_made = self._writes.may_have_made(path, is_first_trial=not self._has_noted)
                if is_made and (path.endswith("/") or is_group(path)):
                    continue
                is_guess = path not in read and not path.lower().endswith((*DATA, *CODE, *CONFIG))
                is_unread_folder = path.endswith("/") and not suffixes
                entry = entry._replace(made=is_made, guessed=is_guess or is_unread_folder)
            entry = self._measured(path, entry, room)
            if entry.stamp is not None:
                new[key] = entry
                if entry.digests:
                    room -= entry.stamp[0]
        while new and not self._ledger.add(new):
            for key in self._ledger.sync():  # the first to enter an input defines it
                self._verified.pop(key, None)
                new.pop(key, None)

    def _was_written_after_reading(self, path: str, stamp: Any, start: float) -> bool:
        if stamp is None or path.endswith("/") or self._contents.stamp(path) == list(stamp):
            return False
        with suppress(OSError):  # a file on another machine may just have another time
            return os.stat(path).st_ctime >= start
        return False

    def _measured(self, path: str, entry: Input, room: int) -> Input:
        """The entry as the input is now. If it is larger than `room`, its digest comes later."""
        stamp = self._contents.stamp(path)
        if stamp is None or (stamp[0] > room and not self._contents.is_text(path, stamp[0])):
            return entry._replace(stamp=stamp, digests=())
        digests = dict.fromkeys(self._contents.digests(path, entry.suffixes))
        return entry._replace(stamp=stamp, digests=tuple(digests))

    def _hash_later(self, key: str, path: str, entry: Input) -> None:
        def work() -> None:
            with _ONE_AT_A_TIME, suppress(TrialrunError):
                digests = tuple(self._contents.digests(path, entry.suffixes))
                with self._lock:
                    del self._hashing[key]
                    is_same = self._contents.stamp(path) == entry.stamp
                    if is_same and self._ledger.entries[key] == entry:
                        self._post({key: entry._replace(digests=digests)})

        if key not in self._hashing and entry.stamp:
            thread = threading.Thread(target=work, daemon=True)
            self._hashing[key] = thread, entry.stamp[0]
            thread.start()

    def _post(self, entries: dict[str, Input]) -> None:
        while entries and not self._ledger.add(entries):
            for key in self._ledger.sync():
                self._verified.pop(key, None)
