"""One run's files outside the project.

A path that a flag names is made private. Anywhere else, the search stops before a trial replaces
a file that is not its own, or reads one that another trial wrote.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from trialrun._capture.journal import Journal
from trialrun._capture.source import CODE
from trialrun._errors import FlagError, TrialrunError
from trialrun._exec.workdir import links
from trialrun._exec.workdir.folders.folder import Workdir
from trialrun._exec.workdir.folders.mirror import Room, is_large
from trialrun._exec.workdir.guard import replaced
from trialrun._exec.workdir.guard.ledger import Ledger, Touch
from trialrun._exec.workdir.guard.origins import flows_into, has_only_fetched
from trialrun._exec.workdir.guard.write_guard import GuardRules
from trialrun._exec.workdir.links import is_within, real_path
from trialrun._exec.workdir.outside.unseen import Loss
from trialrun._flags.flag import canonical
from trialrun._run.protocol import FileRead
from trialrun._store.attempt import Attempt
from trialrun._store.labels import set_labels
from trialrun._store.made import UNKNOWN_FLAGS, Made, is_bookkeeping, is_model

_OUTPUT = re.compile(r"(?i)(?<![a-z])(out|log|exp|run)|output|save|work|checkpoint|ckpt|result")
# Most other paths are data sets, which must cost next to nothing.
_FOR_OUTPUTS, _FOR_OTHERS = Room(5_000, 256 * 2**20), Room(200, 4 * 2**20)
_MOST_FOLLOWED = 100
_NEVER_OUTPUTS = (*CODE, ".yaml", ".yml", ".toml")


class OutsideFiles:
    def __init__(
        self,
        workdir: Workdir,
        attempt: Attempt,
        rules: GuardRules,
        watched: bool,
        on_input: Callable[[str], None],
        varied: Callable[[], Iterable[str]],
    ) -> None:
        """`on_input` is told of each named path that may hold a download.

        `varied` gives the flags that tell this trial from the others.
        """
        assert rules.ledger is not None
        self._workdir, self._project, self._attempt = workdir, workdir.project, attempt
        self._watched, self._on_input, self._is_trial = watched, on_input, rules.ledger.is_trial
        self.ledger, self._journal = Ledger(rules.ledger, rules.run), Journal(rules.journal)
        self._began = rules.ledger.began
        self.on_output: Callable[[Path], None] = lambda place: None  # where its writes land
        self.unseen: Callable[[], tuple[list[str], list[Loss]]] = lambda: ([], [])
        self.on_links: Callable[[], None] = lambda: None  # the run has links to further paths
        self._varied = varied
        self._made: list[Made] = []
        self._shown: list[str] = []
        self._users: dict[str, str] = {}  # the user's text for each private one

    def private_path(self, name: str, text: str) -> tuple[str, str]:
        """What the job is to use for the value `text` of flag `name`, and what the user gave."""
        if text in self._users:
            return text, self._users[text]
        with self._attempt.warn.guard(f"the files under {text}"):
            private = self._placed(name, text)
            self._users[private] = text
            return private, text
        return text, text

    def show_beside(self) -> None:
        """Where no guard holds a native write, a link to `../out` would let it through."""
        for path in filter(self._project.may_be_private, self._workdir.named_beside()):
            if not (self._workdir.upper(os.path.realpath(path)) or _is_code_or_settings(path)):
                is_output = _OUTPUT.search(name := os.path.basename(path)) or is_model(name)
                self._workdir.show(path, _FOR_OUTPUTS if is_output else _FOR_OTHERS)

    def check_read(self, read: FileRead) -> None:
        real = os.path.realpath(read.opened)
        if not self._is_trial or is_bookkeeping(real) or self._project.is_shared(real):
            return
        run = self.ledger.other_writer(real)
        if run and not self._is_alike_for_all(real):
            self._stop(
                f"run {self._attempt.dir.name} reads {real}, which another trial (run {run}) "
                "wrote, so its score may not be that of its own flags. Delete that file.",
                real,
            )

    def note_made(self, made: Made) -> None:
        self._made.append(made)

    def flows(self, paths: Iterable[str]) -> dict[str, set[str]]:
        """The flags that may go into each of these real paths. If nothing shows which, all may."""
        varied = set(map(canonical, self._varied()))
        noted = flows_into(paths, self._journal.read(), self._workdir.tree)
        found = {path: varied if flags is None else flags for path, flags in noted.items()}
        for made in self._made:
            if made.path in found and UNKNOWN_FLAGS not in made.flags:
                behind = made.used if made.is_vague else made.flags
                found[made.path] = found[made.path].union(map(canonical, behind))
        return found

    def vouch(self) -> None:
        """After a training: let later trials read the files that their flags cannot change."""
        entries = self._journal.read()
        behind = self.flows(entries.get("traced", ()))
        for made in self._made:
            path = os.path.realpath(made.path)
            if path in behind:
                behind[path] = behind[path].union(map(canonical, made.flags))
        for entry in entries.get("after", ()):
            name, _, path = entry.partition(" ")
            behind[path] = behind.get(path, set()) | {name}
        for path, flags in behind.items():
            if UNKNOWN_FLAGS not in flags and os.path.isfile(path):
                self.ledger.note(Touch.TRACED, f"{','.join(flags)} {path}")

    def put_back(self) -> None:
        with self._attempt.warn.guard("the files that its downloads replaced"):
            self.ledger.put_back()

    def check_writes(self) -> None:
        """Raise if the guard has kept the trial from replacing a file."""
        entries, name = self._journal.read(), self._attempt.dir.name
        for path in entries.get("clash", ()):
            run = self.ledger.rival(path)
            whose = "was there before the search" if self._is_trial else "was there before it"
            if run:
                whose = f"another trial (run {run}) wrote"
            self._stop(f"run {name} would overwrite or remove {path}, which {whose}.", path)
        for path in entries.get("contested", ()):
            if os.path.isfile(path) and os.path.getsize(path):
                run = self.ledger.rival(path)
                self._stop(f"run {name} and another trial (run {run}) both write {path}.", path)

    def finish(self) -> None:
        """Raise if the trial seems to have read another's file by native code, which no hook sees.

        The file's access time tells. It does not count if the trial has written its like, since
        the user may well look at an earlier trial's output.
        """
        self._check_unseen()
        if not self._is_trial:
            return
        own = [path for path in self.ledger.own_files() if os.path.isfile(path)]
        for path in own[:_MOST_FOLLOWED]:
            self.ledger.leave(path)
        kinds = set(map(_kind, own))
        for path, left in self.ledger.left_by_others().items():
            with suppress(OSError):
                if _kind(path) not in kinds and os.stat(path).st_atime_ns >= max(left, self._began):
                    self.check_read(FileRead(path, [], opened=path))

    def _check_unseen(self) -> None:
        written, losses = self.unseen()
        entries = self._journal.read()
        is_download = has_only_fetched(entries) or self._project.fetches_by_shell
        for path in written:
            if not self.ledger.has_seen(path, [self._attempt.dir.name]):
                self.ledger.note(Touch.WROTE, path)
                if is_download:
                    self.ledger.note(Touch.DOWNLOADS, path)
        if not losses:
            return
        # Not in the run's own folder, which is deleted if the run has reported nothing.
        store = f"{self._project.runs}/{replaced.FOLDER}/{self._attempt.dir.name}"
        for loss in losses:
            if loss.copy is not None:
                links.put(loss.copy, store + loss.path)
        self._attempt.log.set(wrote_through=[each.path for each in losses[:_MOST_FOLLOWED]])
        path, was_the_users, copy = losses[0]
        whose = "was there before it" if was_the_users else "another trial wrote"
        kept = f" What it held is in {store}{path}." if copy else " There is no copy of it."
        self._stop(
            f"{path}, which {whose}, changed during run {self._attempt.dir.name}. This system "
            f"cannot keep native code or another program from writing there.{kept}",
            path,
        )

    def _is_alike_for_all(self, path: str) -> bool:
        flags = self.ledger.flags_behind(path)
        return flags is not None and flags.isdisjoint(map(canonical, self._varied()))

    def _stop(self, problem: str, path: str) -> NoReturn:
        with suppress(TrialrunError):  # so that a resumed study runs the trial again
            set_labels(self._attempt.dir, archived=True)
        remedy = f"If trials are meant to share it, give --share {path}, or its folder."
        if not self._is_trial:
            remedy = "Or move the file away, or use `trialrun run`, which may change it."
        raise FlagError(
            f"{problem} Outside the project, a run has its own copy only of what a flag names. "
            "Have a flag or a constant name that path, or write to a relative path or to "
            f"tr.run_dir(). {remedy}"
        )

    def _placed(self, name: str, text: str) -> str:
        workdir, project = self._workdir, self._project
        if re.search(r"[*<\0\n]|\.sock(et)?$", text):  # a pattern, a formula or an address
            return text
        written = os.path.normpath(os.path.join(project.cwd, os.path.expanduser(text)))
        path, is_relative = real_path(written), text.startswith("../")
        target = os.path.realpath(path)
        if not project.may_be_private(path) or _is_code_or_settings(path):
            return text
        is_output = bool(_OUTPUT.search(f"{name} {os.path.basename(path)}"))
        if not (is_output or project.is_inside(path)):
            self._on_input(target if workdir.upper(target) else path)
        if upper := workdir.upper(target):
            self.on_output(Path(upper))
            return text
        if is_relative and project.is_inside(path):
            return text
        if not project.is_inside(path):
            if not self._can_show(path) or (is_relative and path != written):
                return text
            self._show(path, _FOR_OUTPUTS if is_output else _FOR_OTHERS)
        if is_relative:
            return text
        return workdir.tree + path + ("/" if text.endswith("/") else "")

    def _can_show(self, path: str) -> bool:
        """Not if a write would fail anyway, or if the text is no path at all, as `/api/v1`."""
        nearest = path
        while not os.path.exists(nearest):
            nearest = os.path.dirname(nearest)
        if nearest == "/" or not (os.path.isdir(nearest) or os.path.isfile(path)):
            return False
        folder = nearest if os.path.isdir(nearest) else os.path.dirname(nearest)
        if not (os.access(nearest, os.W_OK) or os.access(folder, os.W_OK)):
            return False
        return folder == path or self._project.is_general(folder) or not is_large(folder)

    def _show(self, path: str, room: Room) -> None:
        workdir = self._workdir
        if any(is_within(path, each) for each in self._shown):
            return
        self._shown.append(path)
        if self._watched and os.path.isdir(path):
            room = room._replace(bytes=0)
        elif self._watched:  # SQLite and `resolve` would follow a link to the file
            room = _FOR_OTHERS
        workdir.show(path, room)
        self.on_links()
        if not os.path.islink(workdir.tree + path):
            self.on_output(Path(workdir.tree + path))
        self.ledger.note(Touch.NAMED, os.path.realpath(path))


def _kind(path: str) -> tuple[str, str]:
    """Alike for files that several trials name by their flags, or put in folders of their own."""
    return os.path.dirname(os.path.dirname(path)), os.path.splitext(path)[1]


def _is_code_or_settings(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        is_program = file.read(4).startswith((b"#!", b"\x7fELF"))
    return is_program or path.lower().endswith(_NEVER_OUTPUTS)
