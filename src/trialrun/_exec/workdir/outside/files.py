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

from trialrun._capture.files.journal import Journal
from trialrun._capture.files.native import NATIVE
from trialrun._capture.snapshot.source import CODE
from trialrun._errors import FlagError, TrialrunError
from trialrun._exec.workdir import links, strays
from trialrun._exec.workdir.folders.folder import Workdir
from trialrun._exec.workdir.folders.mirror import Room, is_large
from trialrun._exec.workdir.guard.ledger import Ledger, Touch
from trialrun._exec.workdir.guard.origins import flows_into, has_only_fetched
from trialrun._exec.workdir.guard.write_guard import GuardRules
from trialrun._exec.workdir.links import is_within, real_path
from trialrun._exec.workdir.outside.watch import Loss, WriteWatch
from trialrun._flags.flag import canonical
from trialrun._log import logger
from trialrun._run.protocol import FileRead
from trialrun._store.files.made import UNKNOWN_FLAGS, Made, is_bookkeeping, is_model
from trialrun._store.files.written import stamp_of
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.labels import set_labels

_OUTPUT = re.compile(r"(?i)(?<![a-z])(out|log|exp|run)|output|save|work|checkpoint|ckpt|result")
_MOST_FOLLOWED = 100
_MOST_IN_FOLDER = 50
_NEVER_OUTPUTS = (*CODE, ".yaml", ".yml", ".toml")


class OutsideFiles:
    def __init__(
        self,
        workdir: Workdir,
        attempt: Attempt,
        rules: GuardRules,
        watch: WriteWatch,
        on_input: Callable[[str], None],
        varied: Callable[[], Iterable[str]],
    ) -> None:
        """`on_input` is told of each named path that may hold a download.

        `varied` gives the flags that tell this trial from the others.
        """
        assert rules.ledger is not None
        self._workdir, self._project, self._attempt = workdir, workdir.project, attempt
        self._watch, self._on_input, self._is_trial = watch, on_input, rules.ledger.is_trial
        self.ledger, self._journal = Ledger(rules.ledger, rules.run), Journal(rules.journal)
        self._began = rules.ledger.began
        self.on_output: Callable[[Path], None] = lambda place: None  # where its writes land
        self._varied = varied
        self._run = attempt.dir.name
        self._made: list[Made] = []
        self._computed: dict[str, None] = {}  # the real paths that its code has put together
        self._shown: list[str] = []
        self._users: dict[str, str] = {}  # the user's text for each private one

    def private_path(self, name: str, text: str) -> tuple[str, str]:
        """What the job is to use for the value `text` of flag `name`, and what the user gave."""
        if text in self._users:
            return text, self._users[text]
        private, linked = text, len(self._workdir.mirror.linked)
        with logger.guard(f"the files under {text}", self._attempt.log):
            private = self._placed(name, text)
            self._users[private] = text
        if len(self._workdir.mirror.linked) > linked:
            self._watch.add_links(self._workdir)
        return private, text

    def begin(self) -> None:
        """Before the job starts."""
        workdir = self._workdir
        self._watch.begin(self._run, self.ledger)
        with logger.guard("the folders beside the project", self._attempt.log):
            for path in filter(self._project.may_be_private, self._watch.paths_beside(workdir)):
                if workdir.upper(os.path.realpath(path)) or _is_code_or_settings(path):
                    continue
                name = os.path.basename(path)
                is_output = bool(_OUTPUT.search(name)) or is_model(name)
                workdir.show(path, self._watch.room_for(path, is_output))
        self._watch.add_links(workdir)

    def note_computed(self, path: str) -> None:
        real = os.path.realpath(path)
        if real not in self._computed and self._project.is_exposed(real):
            self._computed[real] = None
            with logger.guard(f"the files under {path}", self._attempt.log):
                self._watch.add_place(self._run, real)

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
        """Once the job has ended, however it did."""
        with logger.guard("the files that it changed unseen", self._attempt.log):
            for loss in self._take_losses()[:_MOST_FOLLOWED]:  # if `finish` was not reached
                logger.warning(self._described(loss), topic=loss.path, scope=self._attempt.log)
        with logger.guard("the files that its downloads replaced", self._attempt.log):
            self.ledger.put_back()

    def check_writes(self, pid: int) -> None:
        """Raise if the guard has kept the trial from replacing a file."""
        self._watch.add_open_files(self._run, pid)
        entries, name = self._journal.read(), self._run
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
        """Raise if native code, which no hook sees, has changed or read another's file."""
        losses = self._take_losses()
        if losses:
            self._stop(self._described(losses[0]), losses[0].path)
        if self._is_trial:
            self._check_native_reads()
        with logger.guard("the files that it read", self._attempt.log):
            self._log_native_reads()

    def _check_native_reads(self) -> None:
        """A file's access time tells, and where it cannot, that the trial has computed its path.

        The time alone does not count if the trial has written the file's like, since the user may
        well look at an earlier trial's output.
        """
        own = [path for path in self.ledger.own_files() if os.path.isfile(path)]
        for path in own[:_MOST_FOLLOWED]:
            self.ledger.leave(path)
        kinds, left = set(map(_kind, own)), self.ledger.left_by_others()
        read = []
        for path in self._computed:
            is_its_own_write = self.ledger.has_seen(path, [self._run])
            if path not in left and self._may_read(path) and not is_its_own_write:
                read.append(path)
        for path, when in left.items():
            if (path in self._computed or _kind(path) not in kinds) and self._was_read(path, when):
                read.append(path)
        for path in filter(os.path.isfile, read):
            self.check_read(FileRead(path, [], opened=path))

    def _was_read(self, path: str, left: int) -> bool:
        """By its access time, since it was `left`."""
        with suppress(OSError):
            stat = os.stat(path)
            if stat.st_atime_ns < max(left, self._began):
                return False
            return stat.st_mtime_ns < self._began or not self._watch.reads_changed_files
        return False

    def _log_native_reads(self) -> None:
        """An earlier file whose path the run has computed is an input, if it may have read it."""
        read = {}
        for path in self._computed:
            for file in self._files_meant_by(path):
                with suppress(OSError):
                    stat = os.stat(file)
                    if stat.st_ctime_ns < self._began and self._may_be_an_input(file):
                        read[file] = stamp_of(stat)
        if read:
            self._attempt.log.set(read=read)

    def _files_meant_by(self, path: str) -> list[str]:
        """A folder that no further path was made from may be a data set in parts."""
        if os.path.isfile(path):
            return [path]
        if any(each.startswith(f"{path}/") for each in self._computed):
            return []
        parts = [each.path for each in links.entries(path) if each.name.endswith(NATIVE)]
        return sorted(parts)[:_MOST_IN_FOLDER]

    def _may_read(self, path: str) -> bool:
        return self._project.reads_unseen or path.lower().endswith(NATIVE)

    def _may_be_an_input(self, path: str) -> bool:
        if not self._may_read(path) or is_bookkeeping(path) or strays.may_be_a_cache(path):
            return False
        if self._project.is_inside(path) or self.ledger.latest_writer(path):
            return False
        return not os.path.lexists(self._workdir.upper(path) or "")  # there, it is an output

    def _take_losses(self) -> list[Loss]:
        written, losses = self._watch.end(self._run)
        entries = self._journal.read()
        is_download = has_only_fetched(entries) or self._project.fetches_by_shell
        for path in written:
            if not self.ledger.has_seen(path, [self._run]):
                self.ledger.note(Touch.WROTE, path)
                if is_download:
                    self.ledger.note(Touch.DOWNLOADS, path)
        if losses:
            self._attempt.log.set(wrote_through=[each.path for each in losses[:_MOST_FOLLOWED]])
        return losses

    def _described(self, loss: Loss) -> str:
        whose = "was there before it" if loss.was_the_users else "another trial wrote"
        return (
            f"{loss.path}, which {whose}, changed during run {self._run}. This system cannot keep "
            f"native code or another program from writing there. {loss.whereabouts}"
        ).rstrip()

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
        upper = workdir.upper(target)
        if upper:
            self.on_output(Path(upper))
            return text
        if is_relative and project.is_inside(path):
            return text
        if not project.is_inside(path):
            if not self._can_show(path) or (is_relative and path != written):
                return text
            self._show(path, self._watch.room_for(path, is_output))
        if is_relative:
            return text
        if text.endswith("/"):
            path += "/"
        return workdir.tree + path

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
        workdir.show(path, room)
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
