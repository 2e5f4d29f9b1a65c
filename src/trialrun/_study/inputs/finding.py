"""Which files and folders a trial used: those it was seen to read, and those that it names.

Native code and other programs read unseen. So where a trial may have used either, a file also
counts if its code, its flags or its arguments name it, unless the trial wrote it.
"""

import ast
import glob
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

from trialrun._capture.files import sought
from trialrun._capture.files.native import NATIVE, READS_UNSEEN
from trialrun._capture.files.reads import FEW_OF_A_KIND, MOST_IN_FOLDER
from trialrun._capture.snapshot.source import CODE, CONFIG, holds_only_secrets
from trialrun._exec.workdir.strays import may_be_a_cache
from trialrun._flags.scan.modules import is_installed, parse, project_modules
from trialrun._store.files.made import MadeList, is_bookkeeping
from trialrun._store.files.outputs import Outputs
from trialrun._study.inputs.contents import Contents
from trialrun._study.inputs.optional import optional_in, tested_in, tested_in_text
from trialrun._study.inputs.program import TrialProgram
from trialrun._study.inputs.statements import texts_in
from trialrun._study.inputs.variables import variables_in

_MEDIA = (".png", ".jpg", ".jpeg", ".tif", ".wav", ".flac", ".mp3")
DATA = (
    *(*NATIVE, ".csv", ".tsv", ".txt", ".jsonl", ".gz", ".libsvm", ".svm", ".data", ".dat"),
    *(".npy", ".npz", ".h5", ".hdf5", ".xlsx", ".duckdb", *_MEDIA),
)
_TOKENISER = re.compile(r"(?i).*(tok|vocab|bpe)[^/]*\.json|.*\.model")
_SHELLS = (".sh", ".sbatch", ".slurm")
_BY_PYTHON = (".csv", ".tsv", ".txt", ".jsonl", ".npy", ".npz", ".pkl", ".py", *CONFIG)
_WORD = re.compile(r"[\w./~*+@-]+")
_MOST_WORDS = 5_000
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/bin/", "/lib/", "/run/", "/var/")


class InputFinder:
    def __init__(self, program: TrialProgram, contents: Contents, project: str, runs: str) -> None:
        self._program, self._contents, self._project, self._runs = program, contents, project, runs
        self._bases = list(dict.fromkeys([os.path.realpath(program.cwd), project]))
        self._scanned: set[str] = set()
        self._tried: set[str] = set()
        self._reads_unseen = program.is_opaque
        self._seen: set[str] = set()  # read, or known to be run
        self._found: set[str] = set()  # named
        #: The environment variables that the code so far reads.
        self.variables = variables_in("\n".join(program.statements))
        self._sought: set[str] = set()  # looked for, and known to be the trials' own
        self._general = [project, os.path.expanduser("~"), tempfile.gettempdir(), *self._bases]
        self._tested = self._resolved(program.tested)  # by the source, for tests that are not seen

    def find(self, fields: Mapping[str, Any], run: Path) -> dict[str, tuple[str, ...]]:
        """The inputs that no earlier call returned, each with the suffixes that count in it."""
        read = [path for path in fields.get("read", ()) if path not in self._program.sliced]
        new = [path for path in (*self._program.files, *read) if path not in self._seen]
        values = [*texts_among(fields.get("flags")), *self._program.words]
        if not new and self._tried.issuperset(values) and self._scanned:
            return {}
        self._seen.update(new)
        files = [path for path in new if not path.endswith("/")]
        found: dict[str, tuple[str, ...]] = dict.fromkeys(files, ())
        written = self.written(fields, run)
        named = (path for path in self._named(files, values) if not _holds_any(path, written))
        found |= dict.fromkeys(named, ())
        groups = (path for path in self._sampled(files) if not _holds_any(path, written))
        found |= dict.fromkeys(groups, ())
        for folder in (path for path in new if path.endswith("/")):
            suffixes = self._suffixes_read(folder[:-1])
            is_source = bool(suffixes) and set(suffixes) <= {*CODE, *CONFIG} - {".json"}
            if not (is_source or self._is_general(folder[:-1]) or _holds_any(folder, written)):
                found[folder] = suffixes
        is_later_attempt = fields.get("attempt", 1) > 1  # it began with what it had written
        inputs = {}
        for path, suffixes in found.items():
            is_output = path in written and (is_later_attempt or self._is_added_to(path, run))
            if not (is_output or is_exempt(path)):
                inputs[path] = suffixes
        return inputs

    def _is_added_to(self, path: str, run: Path) -> bool:
        """Whether it is a table of results, which the trial wrote back with further rows."""
        if not is_bookkeeping(f"{os.path.splitext(path)[0]}.csv"):  # so not as a file of settings
            return False
        outputs = Outputs(run)
        separator = b"," if path.endswith(".json") else b"\n"
        for name, (place, _, _) in outputs.files.items():
            if os.path.normpath(os.path.join(self._bases[0], place)) == path:
                with suppress(OSError):
                    before, after = Path(path).read_bytes(), (outputs.top / name).read_bytes()
                    return after.count(separator) > before.count(separator)
        return False

    def sought(self, fields: Mapping[str, Any], run: Path) -> dict[str, str]:
        """Where the trial looked for files, as its record and the code that `find` met tell."""
        kinds = {}
        for path in self._tested:
            kinds[path] = sought.PATTERN if "*" in path else sought.MISSING
        self._tested = []
        for path, kind in (fields.get("sought") or {}).items():
            if kind != sought.LISTED:
                kinds[path] = kind
                continue
            suffixes = (each for each in self._suffixes_read(path) if each in (*DATA, ".json"))
            kinds |= {f"{path}/*{suffix}": sought.PATTERN for suffix in suffixes}
        kinds = {path: kind for path, kind in kinds.items() if path not in self._sought}
        if not kinds:
            return {}
        written = self.written(fields, run)
        for path, kind in kinds.items():
            if kind == sought.PATTERN:
                inputs = (each for each in fields.get("read", ()) if each not in written)
                is_output = _matches_any(path, written) and not _matches_any(path, inputs)
            else:
                may_be_the_users = os.path.exists(path) and not self.may_write_unseen(path)
                is_output = _holds_any(path, written) and not may_be_the_users
            if is_output or kind == sought.MADE:
                kinds[path] = sought.MADE
                self._sought.add(path)
        return {path: kind for path, kind in kinds.items() if not is_exempt(path)}

    def missing_here(self, fields: Mapping[str, Any]) -> dict[str, list[int]]:
        """The files that a trial has read on another machine, and this one lacks, with stamps."""
        found = {}
        for path, stamp in fields.get("read", {}).items():
            if path.endswith("/") or os.path.exists(path):
                continue
            if not (self._is_general(path) or is_exempt(path) or may_be_a_cache(path)):
                found[path] = stamp
        return found

    def may_write_unseen(self, path: str) -> bool:
        """Whether native code or another program could have written this file for a trial."""
        return self._reads_unseen or not path.lower().endswith(_BY_PYTHON)

    def _resolved(self, names: Iterable[str], *more_bases: str) -> list[str]:
        bases = dict.fromkeys([self._bases[0], *more_bases])
        paths = (os.path.join(base, os.path.expanduser(name)) for name in names for base in bases)
        return [path for path in map(os.path.normpath, paths) if not self._is_general(path)]

    def _sampled(self, files: list[str]) -> Iterator[str]:
        """The groups of which these files are only the sample that a record lists."""
        counts = Counter(map(os.path.dirname, self._seen))
        kinds = {(os.path.dirname(each), os.path.splitext(each)[1]) for each in files}
        for folder, suffix in kinds:
            if counts[folder] >= MOST_IN_FOLDER and suffix and suffix.lower() not in CODE:
                yield f"{folder}/*{suffix}"
        media = [path for path in files if path.lower().endswith(_MEDIA)]
        if len(media) >= FEW_OF_A_KIND:  # all that is recorded of a data loader's process
            for folder in dict.fromkeys(map(os.path.dirname, media)):
                top = folder
                if f"{os.path.dirname(folder)}/" in self._seen:  # so it is one class of many
                    top = os.path.dirname(folder)
                if not self._is_general(top):
                    yield f"{top}/**"

    def _suffixes_read(self, folder: str) -> tuple[str, ...]:
        files = (path for path in self._seen if not path.endswith("/"))
        inside = (path for path in files if os.path.dirname(path) == folder)
        return tuple(sorted({os.path.splitext(path)[1] for path in inside}))

    def written(self, fields: Mapping[str, Any], run: Path) -> set[str]:
        outputs = Outputs(run)
        left_out = (fields.get("left_out") or {}).get("files") or ()
        paths = [*(each[0] for each in outputs.files.values()), *outputs.folders, *left_out]
        paths += [*fields.get("wrote_outside", ()), *MadeList(run).paths()]
        return {os.path.normpath(os.path.join(self._bases[0], path)) for path in paths}

    def _named(self, files: list[str], values: list[str]) -> Iterator[str]:
        """What the `values` and the code among `files` name, and so on through further code."""
        given = self._paths(values)
        yield from filter(os.path.isfile, given)
        queue = [*files, *given]
        folders = [path for path in given if os.path.isdir(path)]
        in_code = []
        if not self._scanned:
            in_code = self._paths(self._program.texts)
        yield from filter(os.path.isfile, in_code)  # it may have been read before the search
        self._scanned.add("")  # it stands for the program's own texts
        while queue:
            code = queue.pop()
            if code in self._scanned or not code.lower().endswith(CODE) or not os.path.isfile(code):
                continue
            self._scanned.add(code)
            is_python = code.endswith((".py", ".ipynb"))
            if is_python and self._program.is_opaque:
                modules = list(map(str, project_modules(Path(code), [Path(code).parent])))
                queue += modules
                yield from modules
            for path in self._paths(self._texts_of(code), os.path.dirname(code), *folders):
                if os.path.isdir(path):
                    folders.append(path)
                elif not is_python or self._may_be_read(path):
                    queue.append(path)
                    yield path
        if not self._reads_unseen:
            return
        for folder in (*folders, *filter(os.path.isdir, in_code)):
            if not any(path.startswith(f"{folder}/") for path in (*self._seen, *self._found)):
                yield f"{folder}/**"

    def _may_be_read(self, path: str) -> bool:
        """Whether Python code that names this file may read it unseen."""
        suffix = os.path.splitext(path)[1].lower()
        if suffix in NATIVE or (self._reads_unseen and _TOKENISER.fullmatch(path)):
            return True
        if not self._reads_unseen or suffix not in (*DATA, ".sh", ".r", ".jl", ".sql"):
            return False
        return not any(seen.endswith(suffix) for seen in self._seen)  # Python reads this kind

    def _texts_of(self, code: str) -> list[str]:
        try:
            data = self._contents.text(code)
        except OSError:
            return []
        self.variables |= variables_in(os.fsdecode(data), code.endswith(_SHELLS))
        if code.endswith((".py", ".ipynb")):
            self._reads_unseen |= bool(READS_UNSEEN.search(data))
            tree = parse(Path(code)) or ast.Module([], [])
            self._tested += self._resolved(optional_in(tree), os.path.dirname(code))
            if self._program.sliced or self._program.is_opaque:  # it may run outside a trial
                self._tested += self._resolved(tested_in(tree, {}))
            return texts_in(tree)
        self._reads_unseen = True
        lines = (line for line in os.fsdecode(data).splitlines() if line.lstrip()[:1] != "#")
        text = "\n".join(lines)
        self._tested += self._resolved(tested_in_text(text))
        return _WORD.findall(text)

    def _paths(self, texts: Iterable[str], *more_bases: str) -> list[str]:
        """The files and folders that exist under these names, or under a word of one."""
        texts = [text for text in dict.fromkeys(texts) if text not in self._tried]
        self._tried.update(texts)
        words = [word for text in texts for word in _WORD.findall(text) if "." in word]
        names = [name for name in dict.fromkeys((*texts, *words)) if name.strip("./*~ ")]
        found = self._existing(names[:_MOST_WORDS], [*self._bases, *more_bases])
        inner = [name.lstrip("/") for name in names[:_MOST_WORDS] if "." in name]
        found += self._existing(inner, list(filter(os.path.isdir, found)))  # DATA / "train.csv"
        self._found.update(filter(os.path.isfile, found))
        return list(dict.fromkeys(found))

    def _existing(self, names: list[str], bases: list[str]) -> list[str]:
        found: list[str] = []
        for base in dict.fromkeys(bases):
            for name in names:
                with suppress(ValueError):
                    path = os.path.normpath(os.path.join(base, os.path.expanduser(name)))
                    if "*" in name and name.endswith(DATA):
                        found += islice(glob.iglob(path), MOST_IN_FOLDER)
                    elif os.path.exists(path):
                        found.append(path)
        return [path for path in found if not self._is_general(path)]

    def _is_general(self, path: str) -> bool:
        """Whether it is the system's or trialrun's, or a folder that holds all sorts of things."""
        is_above = any(f"{each}/".startswith(f"{path.rstrip('/')}/") for each in self._general)
        if is_above or f"{path}/".startswith(f"{self._runs}/") or is_installed(path):
            return True
        if path.startswith(f"{self._project}/"):
            return False
        return f"{path}/".startswith((*_SYSTEM, os.path.expanduser("~/.")))


def texts_among(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from texts_among(list(value.values()))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from texts_among(each)


def _matches_any(pattern: str, paths: Iterable[str]) -> bool:
    pattern = pattern.replace("**/", "")  # here, a single star matches slashes too
    return any(fnmatchcase(path, pattern) for path in paths)


def _holds_any(path: str, written: set[str]) -> bool:
    place = path.removesuffix("**").rstrip("/")
    return place in written or any(each.startswith(f"{place}/") for each in written)


def is_exempt(path: str) -> bool:
    """A file of secrets alone, git's own, or the one by which a function reaches its workers."""
    is_gits = "/.git/" in path and "/.git/annex/" not in path
    return is_gits or holds_only_secrets(path) or os.path.basename(path) == "function.pickle"
