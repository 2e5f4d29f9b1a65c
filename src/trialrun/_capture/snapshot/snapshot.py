"""A run's source and environment, captured before it trains."""

from pathlib import Path
from typing import Any

from trialrun._capture.snapshot import environment
from trialrun._capture.snapshot.source import Source, read_source
from trialrun._flags.notebook import ipython_shell
from trialrun._log import logger
from trialrun._store import layout
from trialrun._store.masking.secrets import Secrets
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.blobs import BlobSet

NOTEBOOK = "notebook-cells.py"

_git_states: dict[Any, dict[str, Any] | None] = {}


class Snapshot:
    """Taken once, and written into each of any number of runs."""

    def __init__(self, root: Path, secrets: Secrets, source: Source) -> None:
        self.root, self.secrets = root, secrets
        self.source = source
        files = {f"{layout.SOURCE}/{path}": data for path, data in self.source.files.items()}
        self._bundle = BlobSet(files | {layout.ENVIRONMENT: environment.describe_python()})
        self.digests = {path: self._bundle.digests[f"source/{path}"] for path in self.source.files}
        self._fields: dict[str, Any] | None = None

    @classmethod
    def take(cls, root: Path, entry: str | None, secrets: Secrets, runs: Path) -> "Snapshot":
        return cls(root, secrets, read_source(root, entry, secrets, runs))

    def record(self, attempt: Attempt) -> None:
        with logger.guard("the source", attempt.log):
            if attempt.number > 1:
                _set_aside(attempt, self._bundle)
            self._bundle.link_into(str(attempt.dir))
        with logger.guard("the environment", attempt.log):
            attempt.log.set(**self.fields(), knew_secrets=bool(self.secrets.known))

    @property
    def originals(self) -> dict[str, bytes]:
        """The source with its secrets unmasked, as needed to run it."""
        return self.source.files | self.source.masked

    def paths(self) -> set[str]:
        return {str(self.root / path) for path in self.source.files}

    def fields(self) -> dict[str, Any]:
        if self._fields is None:
            self._fields = {
                "git": self._git(),
                "context": environment.context(),
                "left_out": {"source": self.source.left_out},
                "masked": list(self.source.masked),
                "masks": self.source.masks,
            }
        return self._fields

    def _git(self) -> dict[str, Any] | None:
        stamp = environment.git_stamp(self.root)
        key = (self.root, stamp, *self.digests.items())
        if stamp is None or key not in _git_states:
            _git_states.clear()
            _git_states[key] = environment.git_state(self.root, self.digests)
        return _git_states[key]


def _set_aside(attempt: Attempt, bundle: BlobSet) -> None:
    """If the source has changed, move the previous attempt's `source/` to `source-N/`."""
    source = attempt.dir / layout.SOURCE
    held = {
        path.relative_to(attempt.dir).as_posix(): path.read_bytes()
        for path in source.rglob("*")
        if path.is_file()
    }
    if any(bundle.files.get(path) != data for path, data in held.items()):
        source.rename(f"{source}-{attempt.number - 1}")
    (attempt.dir / layout.ENVIRONMENT).unlink(missing_ok=True)


def record_notebook(attempt: Attempt) -> None:
    """Record the cells executed so far, in order, as one script."""
    shell = ipython_shell()
    if not shell or attempt.log.is_superseded():
        return
    with logger.guard("the notebook's cells", attempt.log):
        cells = [cell for cell in shell.history_manager.input_hist_raw if cell.strip()]
        text = "".join(f"# %% [{number}]\n{cell}\n\n" for number, cell in enumerate(cells, 1))
        attempt.log.secrets.learn(text, code=True)
        data, _ = attempt.log.secrets.mask(text.encode(errors="replace"), "code")
        (attempt.dir / layout.SOURCE / NOTEBOOK).unlink(missing_ok=True)
        BlobSet({f"{layout.SOURCE}/{NOTEBOOK}": data}).link_into(str(attempt.dir))
