"""The layout of a runs folder, and atomic file operations on it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from trialrun import __version__
from trialrun._errors import TrialrunError, UsageError
from trialrun._store.json import loads

FORMAT = 1  # of a document, unless a release that knows only this would misread it
NEWEST_FORMAT = 2

HEADER = "run.json"
LABELS = "labels.json"
ENVIRONMENT = "environment.json"
OUTPUTS = "outputs.json"
SOURCE = "source"
FILES = "files"
PLOTS = "plots"
MEDIA = "media"
BLOBS = "_content"
STUDIES = "_studies"
STUDY_SETTINGS = "study.json"
VIEWS = "_views"
JOURNAL = ".writes"  # ends the name of a run's list of its writes, in VIEWS
CACHE = "_cache"
INDEX = "_index.sqlite"
RESERVE = ".reserve"  # deleted at the end, so that a full disk has room for the last event
MARKER = "_trialrun"  # so that a runs folder inside a project is never taken for its source

LOG = re.compile(r"events-(\d+)(-\w+)?\.jsonl")
MEDIA_LOG = re.compile(r"media-(\d+)-\w+\.jsonl")
MODEL_LOG = re.compile(r"models-(\d+)-\w+\.jsonl")
SYSTEM_LOG = re.compile(r"system-(\d+)\.jsonl")
CUT = re.compile(r"cut-(\d+)-([a-z]+)-(\w+)")
RUN_ID = re.compile(r"[a-z][a-z0-9]{9}")
_LETTERS = "abcdefghjkmnpqrstuvwxyz"
_SYMBOLS = _LETTERS + "123456789"
NEW_ID = f"[{_LETTERS}][{_SYMBOLS}]{{9}}"  # as `new_id` makes them, which few words match
_DRAFT = rf"\.{NEW_ID}\.(tmp|new|gone)"
_IN_ROOT = rf"{NEW_ID}|{_DRAFT}|{BLOBS}|{STUDIES}|{VIEWS}|{CACHE}|{MARKER}|{INDEX}(-journal)?"
_IN_RUN = (
    rf"{HEADER}|{LABELS}|{ENVIRONMENT}|{OUTPUTS}|{SOURCE}(-\d+)?|{FILES}|{PLOTS}|{LOG.pattern}"
    rf"|{MEDIA}|{MEDIA_LOG.pattern}|{MODEL_LOG.pattern}|{SYSTEM_LOG.pattern}|{CUT.pattern}"
    rf"|console-\d+\.log|stop-\d+\.json|\.reserve|\.incoming|{_DRAFT}"
)

StrPath = str | os.PathLike[str]


class NewerFormat(TrialrunError):
    """The file was written by a later version of trialrun, so it is neither read nor changed."""


def runs_root(dir: StrPath | None = None) -> Path:
    root = Path(dir or os.environ.get("TRIALRUN_DIR") or "trialruns").expanduser().absolute()
    if root.exists() and not root.is_dir():
        raise UsageError(f"runs are kept in a folder, but {root} is a file. Name another (--dir).")
    return root


def prepare_root(root: Path) -> None:
    if not os.access(f"{root}/{MARKER}", os.F_OK):
        root.mkdir(parents=True, exist_ok=True)
        if not any(root.iterdir()):  # never hide a folder of the user's own from git
            (root / ".gitignore").write_text("*\n")
        (root / MARKER).write_text(f"format {FORMAT}\n")


def belongs_in_root(name: str) -> bool:
    """Whether trialrun makes such a name in a runs folder, which may hold a user's files too."""
    return bool(re.fullmatch(_IN_ROOT, name))


def belongs_in_run(name: str) -> bool:
    return bool(re.fullmatch(_IN_RUN, name))


def unwritable(root: Path, error: OSError) -> TrialrunError:
    return TrialrunError(
        f"cannot write to {root}: {error.strerror}. Fix that, or name another folder with --dir."
    )


def new_id() -> str:
    """A new id of about 50 random bits. No seed affects it, and it never parses as a number."""
    return id_from(os.urandom(10))


def id_from(digest: bytes) -> str:
    first, *rest = digest[:10]
    return _LETTERS[first % len(_LETTERS)] + "".join([_SYMBOLS[byte % 32] for byte in rest])


def owner_log(attempt: int) -> str:
    return f"events-{attempt}.jsonl"


def console_log(attempt: int) -> str:
    return f"console-{attempt}.log"


def read_document(path: StrPath) -> dict[str, Any]:
    """Read a JSON object and check its format version. Damage raises OSError or ValueError."""
    with open(path, "rb", buffering=0) as file:
        return checked(loads(file.read()), path)


def checked(document: Any, path: StrPath) -> dict[str, Any]:
    """`document`, if it names a format that we can read."""
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise ValueError("it names no format version")
    if document["format"] > NEWEST_FORMAT:
        raise NewerFormat(
            f"{path} has format {document['format']}, and this trialrun reads up to "
            f"{NEWEST_FORMAT}. Upgrade trialrun."
        )
    return document


def stamp(folder: StrPath) -> str:
    """Text that changes when any file that a run's summary depends on does. Empty for no run."""
    parts = []
    for entry in os.scandir(folder):
        name = entry.name
        if name in (HEADER, LABELS) or name.startswith("events-"):
            stat = entry.stat()
            parts.append(f"{name} {stat.st_size} {stat.st_mtime_ns} {stat.st_ino}")
    # A folder of the user's own may well hold a labels.json.
    if not any(LOG.match(part) for part in parts) and not (
        parts and re.fullmatch(NEW_ID, os.path.basename(folder))
    ):
        return ""
    return f"{__version__} {' '.join(sorted(parts))}"


def cache_path(folder: Path, name: str) -> Path | None:
    """The path of a run's cache file. `None` outside a runs folder, or if a symlink leads out."""
    root = folder.parent
    path = root / CACHE / folder.name / name
    with suppress(OSError, RuntimeError):
        if (root / MARKER).exists() and path.resolve().is_relative_to(root.resolve()):
            return path
    return None


@contextmanager
def draft_in(folder: StrPath) -> Iterator[Path]:
    """A temporary path to write and rename, so no reader sees a partial file. Removed on exit."""
    draft = Path(folder, f".{new_id()}.tmp")
    try:
        yield draft
    finally:
        with suppress(OSError):
            remove(draft)


def remove(path: StrPath) -> None:
    """Delete a file, a link or a folder, if it exists."""
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    with draft_in(path.parent) as draft:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        os.replace(draft, path)


def replace_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(data)


def write_new(path: str, data: bytes) -> None:
    """Create a file exclusively."""
    with open(path, "xb", buffering=len(data) + 2) as file:  # a given size saves two system calls
        file.write(data)


def claim_file(path: StrPath, data: bytes) -> bool:
    """Create `path` exclusively. Of several processes, on any machines, exactly one succeeds."""
    draft = f"{os.path.dirname(path)}/.{new_id()}.tmp"
    try:
        write_new(draft, data)
        try:
            os.link(draft, path)
        except OSError:  # it exists; or there are no hard links, so it is briefly empty
            write_new(os.fspath(path), data)
    except FileExistsError:
        return False
    finally:
        with suppress(OSError):
            os.unlink(draft)
    return True


def holds(path: str, data: bytes) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(data) + 1) == data
    return False


def is_run(folder: Path) -> bool:
    try:
        return bool(stamp(folder))
    except (OSError, ValueError):
        return False
