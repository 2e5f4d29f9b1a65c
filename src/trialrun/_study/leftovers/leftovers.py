"""Keeping a search's trials from starting with what another run left.

A private folder lacks such files: those that the records tell of, and those that probing finds.
Where they cannot be hidden, the search stops, and no trial that read the file keeps its score.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn
from weakref import WeakKeyDictionary

from trialrun._capture.analysis.program_caches import (
    caches_in_another_language,
    is_in_another_language,
)
from trialrun._capture.analysis.shell_tests import caches_in, shell_texts
from trialrun._capture.files.files import changed_outputs
from trialrun._capture.snapshot.source import CODE, is_dotenv
from trialrun._errors import FlagError, TrialrunError
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import FileRead
from trialrun._store import layout
from trialrun._store.files.made import (
    UNKNOWN_FLAGS,
    Made,
    Origin,
    Program,
    as_text,
    has_a_key,
    is_bookkeeping,
    is_checkpoint,
    pattern_of,
)
from trialrun._store.files.written import stamp_at
from trialrun._store.read.reader import files_read
from trialrun._store.write.labels import set_labels
from trialrun._study.leftovers.earlier_files import EarlierFiles, follows, has_word, named_in
from trialrun._study.leftovers.probes import Probes
from trialrun._study.leftovers.probing import Place
from trialrun._study.leftovers.suspects import Suspects
from trialrun._values.formatting import some

if TYPE_CHECKING:
    from trialrun._exec.workdir.isolation import Isolation
    from trialrun._study.coordinator import Coordinator
    from trialrun._study.running_trial import RunningTrial

_OWN_FOLDER = "Write it in tr.run_dir(), or under a name that holds the flags' values."


class Leftovers:
    def __init__(self, coordinator: Coordinator, runs: Path) -> None:
        self._coordinator, self._runs = coordinator, runs
        self._is_private = self._is_parallel = False
        self.probes: Probes | None = None  # with private folders on this machine
        # For each file that no trial was seen to write: its stamp, and those that may have.
        self._unseen: dict[str, tuple[list[int] | None, set[RunningTrial]]] = {}
        self._changed_outputs: WeakKeyDictionary[RunningTrial, set[str]] = WeakKeyDictionary()
        self._began = time.time_ns()
        self._readers: dict[str, set[Path]] = {}  # of each file that was there before the search
        self._writers: dict[str, RunningTrial] = {}  # the latest, of each file in the user's folder
        # For files whose names differ in a number: the latest writer, and the flags behind them.
        self._series: dict[str, tuple[RunningTrial, set[str]]] = {}

    @cached_property
    def earlier(self) -> EarlierFiles:
        config, header = self._coordinator.config, self._coordinator.header
        cells = [*config.given.items(), *(c for row in config.rows for c in row.values.items())]
        cells += [(name, each) for name, spec in config.specs.items() for each in spec.choices]
        given = [(name.replace("-", "_"), str(each.value)) for name, each in cells]
        given += named_in(header.get("arguments") or ())
        return EarlierFiles(self._runs, Program.of(header), given)

    def begin(
        self, shared: Iterable[str], isolation: Isolation | None, is_private: bool, workers: int
    ) -> None:
        self._is_private, self._is_parallel = is_private, workers > 1
        self.earlier.share(shared)
        if isolation is None:
            self._check_shell()
        else:
            searched = self._searched()
            settled = self._coordinator.space.settled
            fixed = {name: value for name, value in settled.items() if name not in searched}
            self.earlier.hide(isolation, self._text(fixed), searched)
            command = str(self._coordinator.header.get("command", ""))
            given = self._text(dict.fromkeys(self._coordinator.config.given))
            suspects = Suspects(isolation.project, command)
            self.probes = Probes(self.earlier, suspects, self._searched, given)

    def _check_shell(self) -> None:
        """In your folder, the first trial's cache would serve all. On Ray, only one of yours."""
        source = self._coordinator.snapshot.source.files
        command = str(self._coordinator.header.get("command", ""))
        texts = shell_texts(command, {str(path): data for path, data in source.items()})
        names = [name for text in texts for name in caches_in(text)]
        for script in filter(is_in_another_language, map(str, source)):
            if os.path.basename(script) in command:
                names += caches_in_another_language(os.fsdecode(source[script]))
        for name in names:
            path = os.path.abspath(name)
            if self.earlier.is_common(path) or (self._is_private and not os.path.exists(path)):
                continue
            remedy = "Move it away." if self._is_private else "Leave out --in-place."
            raise FlagError(
                f"the command makes {name} from its flags only if it is missing, so a trial would "
                f"use what other flags made. {remedy} If it is the same for every trial, give "
                f"--share {name}."
            )

    def review(self, trial: RunningTrial, outcome: Outcome, place: Place) -> None:
        if self.probes is None:
            return
        for suspect in self.probes.review(trial, outcome, place):
            name = some(sorted(map(os.path.relpath, suspect.paths)))
            if not suspect.used_by:
                logger.info(
                    f"trials do not start from your {name}, since the script makes its own. To "
                    "start them all from yours, name it in a flag, or give --share with its path."
                )
                continue
            with suppress(FlagError):
                self._refuse(
                    [],
                    f"the first trials read {name}, which was there before the search, and a "
                    "later one showed that the script makes it from its flags. Their scores were "
                    "not their own, so they are archived. Move it away, and search again.",
                    suspect.used_by,
                )

    def check_read(self, trial: RunningTrial, read: FileRead) -> None:
        earlier, path = self.earlier, read.path
        if earlier.is_common(path) or earlier.is_in_a_record(path) or trial.must_start_over:
            return
        if self._is_private and is_dotenv(path):
            return  # the user's settings, even if the script sets a key in its copy
        if read.scored_rows:
            return self._check_scored_rows(trial, read)
        if not self._is_private and trial.attempt.number > 1:
            self._check_unchanged(trial, read)
        remade = self._remade_from(trial, read)
        read = read._replace(remade_from=remade)
        if self.probes is not None and self.probes.settles(trial, read):
            trial.files_read[path] = None
            return
        if self.probes is not None and self.probes.has_tried(path):
            remade = []
        if not remade and (is_bookkeeping(path) or not read.is_opened):
            return
        is_a_nodes_cache = bool(remade) and self.probes is None  # this machine may not have it
        is_from_before = is_a_nodes_cache or earlier.is_the_users(read)
        if self._is_private and (trial.attempt.number > 1 or not is_from_before):
            return
        origin = earlier.origins.of(path)
        was_before_it = read.stamp[1] < os.path.getmtime(trial.attempt.dir / layout.HEADER) * 1e9
        if origin is None and not (read.is_older and (trial.attempt.number == 1 or was_before_it)):
            return  # its own, or its earlier attempt's
        if origin is not None and origin.run == trial.attempt.dir.name:
            return
        if origin is not None and origin.program.script != earlier.program.script:
            is_same_code = bool(read.site) and origin.made.site == read.site
            if not (is_same_code or remade):
                if trial.probing is not None and not earlier.is_named(path, origin):
                    trial.files_read[path] = origin
                self._check_earlier_stage(trial, origin)
                return
        if not (remade or self._is_ours(origin)) and earlier.is_named(path, origin):
            return
        trial.files_read[path] = origin
        if not self._is_ours(origin):
            self._readers.setdefault(path, set()).add(trial.attempt.dir)
        if origin is None or origin.program != earlier.program or not origin.made.was_seen:
            varied = self._searched() if origin else self._searched() | self._changed()
            behind_it = {*read.made_from, *self._behind_its_like(trial, read)}
            names = sorted(varied.intersection(behind_it).union(remade))
        else:
            was, now = origin.made.flags, self._values(trial, read)
            names = self._differing(trial, read, origin)
            names = names or [name for name in remade if was.get(name) not in (None, now.get(name))]
            names = names or (remade if read.is_store else [])  # its rows are of several runs
        if names:
            why = f"and whose content may depend on {_flags(names)}"
            self._refuse_reading(trial, path, why)
        if origin is None or origin.program != earlier.program or self._is_ours(origin):
            return
        if behind := earlier.inputs_behind(origin):  # so that the study notices when they change
            trial.attempt.log.set(read=behind)

    def _check_scored_rows(self, trial: RunningTrial, read: FileRead) -> None:
        if read.scored_rows == "last" and not self._is_parallel:
            return
        name = os.path.relpath(read.path)
        source = f"{name}, which other runs append to as well"
        if read.scored_rows == "count":
            source = f"a count of files such as {name}, which another run left"
        self._refuse(
            [trial],
            f"trial {trial.number} takes its score from {source}, so it would not be that of its "
            f"own flags. {_OWN_FOLDER}",
        )

    def _check_unchanged(self, trial: RunningTrial, read: FileRead) -> None:
        """A resumed trial that only writes such a file anew has started over by itself."""
        attempt, path = trial.attempt, read.path
        if not read.is_older or is_bookkeeping(path) or not (read.is_opened or is_checkpoint(path)):
            return
        if trial not in self._changed_outputs:
            changed = changed_outputs(attempt.dir, attempt.number - 1, Path.cwd())
            self._changed_outputs[trial] = set(map(os.path.abspath, changed))
        if path not in self._changed_outputs[trial]:
            return
        origin = self.earlier.origins.of(path)
        is_known = origin is not None and origin.run != attempt.dir.name and origin.made.was_seen
        if is_known and not is_checkpoint(path):
            return  # it is judged by the flags behind it, as in any trial
        name = os.path.relpath(path)
        self._refuse(
            [trial],
            f"{name} has changed since trial {trial.number} stopped, so it would go on from "
            f"another run's state. The trial is archived. Move {name} away, and give the same "
            "command again to run its flags afresh.",
        )

    def _behind_its_like(self, trial: RunningTrial, read: FileRead) -> set[str]:
        """A script that picks from a folder of its checkpoints may pick one from before."""
        writer, flags = self._series.get(pattern_of(read.path), (None, set()))
        return flags if writer is trial and read.was_listed else set()

    def _remade_from(self, trial: RunningTrial, read: FileRead) -> list[str]:
        """The flags that tell what this trial would make in the file's place from the file."""
        path = read.path
        if not read.remade_from:
            return []
        if is_bookkeeping(path) and not read.is_opened:
            return []
        varied = self._searched()
        if read.stamp[1] < self._began and self.earlier.origins.of(path) is None:
            varied |= self._changed()
        values = self._values(trial, read)
        names = varied.intersection(read.remade_from)
        return sorted(name for name in names if not has_word(path, values.get(name, "")))

    def check_write(self, trial: RunningTrial, made: Made) -> None:
        path = made.path
        if trial.probing is not None and not trial.must_start_over:
            trial.probing.note_write(made)
        if made.was_seen and is_bookkeeping(path) and not self._is_private:
            return self._check_handed_over(trial, made)
        is_output = made.replaces and self._varies(made) and not self.earlier.is_exempt(path)
        if trial.must_start_over or not is_output:
            return
        if not made.was_seen:
            return self._check_unseen_write(trial, path)
        for read in list(trial.files_read):
            if follows(path, read) and not (self.probes and self.probes.may_replace(trial, read)):
                written = "it anew" if path == read else os.path.relpath(path)
                self._refuse_reading(
                    trial, read, f"and then writes {written}, as with a checkpoint"
                )
        if self._is_private:
            return
        self._series[pattern_of(path)] = trial, set(made.flags)
        self._check_sole_writer(trial, path, is_read=False)

    def _check_handed_over(self, trial: RunningTrial, made: Made) -> None:
        """A trial in your folder tells of settings or results only if a part of it reads them."""
        if self.earlier.is_common(made.path) or not self._varies(made):
            return
        origin = self.earlier.origins.of(made.path) if UNKNOWN_FLAGS in made.flags else None
        if origin is None or UNKNOWN_FLAGS in origin.made.flags:  # else no program has written it
            self._check_sole_writer(trial, made.path, is_read=True)

    def _check_sole_writer(self, trial: RunningTrial, path: str, is_read: bool) -> None:
        """If the file `is_read` by its writers, the first may have read the second's."""
        other = self._writers.get(path, trial)
        if other is not trial and (self._is_parallel or not other.attempt.ended):
            self._refuse(
                [trial, other] if is_read else [trial],
                f"trials {other.number} and {trial.number} both write {os.path.relpath(path)}, and "
                "trials run side by side, so one could load or record another's. "
                f"{_OWN_FOLDER} Or run one trial at a time.",
            )
        self._writers[path] = trial

    def _check_unseen_write(self, trial: RunningTrial, path: str) -> None:
        """The file changed while the trial ran, so one of the running trials has written it."""
        stamp, running = stamp_at(path), {trial, *self._coordinator.running}
        was, writers = self._unseen.get(path, (None, running))
        if stamp == was or not self._is_parallel:
            return
        self._unseen[path] = stamp, writers & running
        if not writers & running:
            self._refuse(
                [trial],
                f"several trials write {os.path.relpath(path)}, and trials run side by side, so "
                f"one could load or record another's. {_OWN_FOLDER} Or run one trial at a time.",
                (each.attempt.dir for each in writers),
            )

    def _check_earlier_stage(self, trial: RunningTrial, origin: Origin) -> None:
        """For another script's output: it may have taken a searched key from the same file."""
        flags, runs = self._coordinator.space.flags, self._runs
        keys = [name for name in self._searched() if name in flags]
        if not keys or not origin.made.replaces or origin.program.script is None:
            return
        read = {os.path.basename(path) for path in files_read(runs / origin.run)}
        keys = [name for name in keys if os.path.basename(flags[name].origin) in read]
        stage = os.path.normpath(origin.program.script)
        files = self._coordinator.snapshot.source.files
        for name in sorted(keys):
            word = re.compile(rb"\b%s\b" % re.escape(name.rpartition(".")[2].encode()))
            users = [
                str(path) for path in files if str(path).endswith(CODE) and word.search(files[path])
            ]
            if users == [stage]:
                self._refuse(
                    [trial],
                    f"trial {trial.number} reads {os.path.relpath(origin.made.path)}, which "
                    f"{stage} made in run {origin.run}, and only {stage} uses {name}. So {name} "
                    f"would have no effect. Leave it out, or have each trial run {stage} first, "
                    "with --command.",
                )

    def _differing(self, trial: RunningTrial, read: FileRead, origin: Origin) -> list[str]:
        made, searched = origin.made, self._searched()
        if has_a_key(made.path):
            return []
        flags = self._values(trial, read)
        keys = (name for name in searched if made.flags.get(name, "") == flags.get(name))
        if made.is_vague and any(has_word(made.path, flags[name]) for name in keys):
            return []  # its name says which flags matter
        if origin.run in made.path:
            return []
        names = self.earlier.differing(origin, flags, searched)
        return [name for name in names if name in flags or name == UNKNOWN_FLAGS]

    def _values(self, trial: RunningTrial, read: FileRead) -> dict[str, str]:
        return self._text(trial.entry.point) | dict(read.flags)

    def _varies(self, made: Made) -> bool:
        return bool(made.flags.keys() & {*self._searched(), UNKNOWN_FLAGS})

    def _searched(self) -> set[str]:
        config = self._coordinator.config
        return {*self._coordinator.space.domains, *(n for row in config.rows for n in row.values)}

    def _changed(self) -> set[str]:
        """The fixed flags that were given another value than their default."""
        space, given = self._coordinator.space, self._coordinator.config.given
        declared = space.script_flags.flags if space.script_flags else {}
        changed = set()
        for name in given.keys() & declared.keys():
            with suppress(FlagError):  # a constant may share its name with a parser's flag
                if declared[name].accept(given[name]) != declared[name].default:
                    changed.add(name)
        return changed

    def _is_ours(self, origin: Origin | None) -> bool:
        """Whether a trial of this study wrote the file."""
        entries = self._coordinator.store.entries.values()
        return origin is not None and any(entry.id == origin.run for entry in entries)

    def _text(self, flags: dict[str, object]) -> dict[str, str]:
        return as_text(flags, self._coordinator.snapshot.secrets)

    def _refuse_reading(self, trial: RunningTrial, path: str, why: str) -> NoReturn:
        origin, name = trial.files_read[path], os.path.relpath(path)
        if name.startswith("../../"):
            name = path
        is_ours = self._is_ours(origin) if origin else (stamp_at(path) or [0, 0])[1] > self._began
        source = f"which run {origin.run} wrote" if origin else "which was there before it"
        if is_ours:
            source = "which another trial wrote"
        is_function = self.earlier.program.function is not None
        private = "" if is_function or self._is_private else " Or leave out --in-place."
        share = f"share={name!r}" if is_function else f"--share {name}"
        if is_ours:
            remedy = (
                f"Delete it. {_OWN_FOLDER}{private} If it is the same for every trial, make it "
                f"before the search, or give {share}."
            )
        else:
            remedy = (
                f"Move it away.{private} If every trial is meant to start from it, give {share}, "
                "or copy it to a name that the code does not write."
            )
        readers = [each for each in self._coordinator.running if path in each.files_read]
        self._refuse(
            readers,
            f"trial {trial.number} reads {name}, {source}, {why}. Its score would not be that of "
            f"its own flags. {remedy}",
            self._readers.get(path, ()),
        )

    def _refuse(
        self, running: list[RunningTrial], message: str, ended: Iterable[Path] = ()
    ) -> NoReturn:
        """The trials are archived, so they are not ranked, and a resumed study runs them again."""
        for trial in running:
            trial.refusal = message
        for folder in {*ended, *(trial.attempt.dir for trial in running)}:
            with suppress(TrialrunError):
                set_labels(folder, archived=True)
        error = FlagError(message)
        self._coordinator.abort(error)
        raise error


def _flags(names: list[str]) -> str:
    return "the flags" if UNKNOWN_FLAGS in names else some(names)
