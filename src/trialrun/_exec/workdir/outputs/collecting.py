"""Moving what a trial wrote into its record."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from trialrun._capture.files.files import FileRules
from trialrun._capture.snapshot.source import HOLDS_SECRETS
from trialrun._capture.snapshot.walk import capped
from trialrun._errors import TrialrunError
from trialrun._exec.workdir.folders.changes import TREE, Baseline, Changes
from trialrun._exec.workdir.folders.scratch import discard
from trialrun._exec.workdir.links import is_stand_in, is_within
from trialrun._exec.workdir.plan.secret_files import is_a_file_of_secrets
from trialrun._log import logger
from trialrun._store import layout
from trialrun._store.files.outputs import Outputs, name_in_record, renew_files
from trialrun._store.write.attempt import Attempt

TENTATIVE = "tentative"  # marks a private folder that may lack an input, so nothing in it is kept


def home_of(attempt: Attempt) -> Path:
    return attempt.dir.parent.resolve() / layout.VIEWS / attempt.dir.name


def collect(
    attempt: Attempt,
    baseline: Baseline,
    rules: FileRules,
    changes: Changes | None = None,
) -> None:
    """Move a trial's files into its record. The caller then deletes the private folder."""
    home, outputs = home_of(attempt), Outputs(attempt.dir)
    changes = changes or Changes(home, baseline)
    if baseline.restored:  # the private folder has these as they are now, or has removed them
        for name in baseline.restored:
            outputs.forget(name)
        baseline.restored = []
        baseline.save(home)
    reals: dict[str, str] = {}
    left_out: dict[str, str] = {}
    for real, private in changes.files.items():
        if _repeats_the_users_secrets(real, private, baseline.cwd):
            left_out[baseline.path_of(real)] = HOLDS_SECRETS
        else:
            reals[baseline.path_of(real)] = real
    sizes = {path: os.lstat(changes.files[real]).st_size for path, real in reals.items()}
    chosen = rules.select(sizes, left_out)
    outputs.folders = {baseline.path_of(real): each for real, each in changes.folders.items()}
    outputs.removed = list(map(baseline.path_of, changes.removed))
    try:
        for path in chosen:
            target = outputs.place(name_in_record(path))
            _move(changes.files[reals[path]], target, home, baseline, outputs.top)
            outputs.add(target, path)
    finally:
        outputs.save()
    others = reals.keys() - set(chosen)
    if rules.aside and others:
        for path in others:
            target = Path(rules.aside, name_in_record(path))
            target.parent.mkdir(parents=True, exist_ok=True)
            _move(changes.files[reals[path]], target, home, baseline, Path(rules.aside))
        logger.info(f"the files that the record leaves out are in {os.path.relpath(rules.aside)}.")
    if left_out:
        attempt.log.set(left_out={"files": capped(left_out)})


def recover(attempt: Attempt) -> None:
    """Collect what an earlier attempt left, if its command died before it could."""
    home = home_of(attempt)
    if attempt.number == 1 or not home.exists():
        return
    if (home / TENTATIVE).exists():
        return discard(home)
    try:
        baseline = Baseline.load(home)
        if baseline is not None:
            collect(attempt, baseline, FileRules())
        elif (home / "since").exists():
            _recover_first_layout(attempt, home)
        if attempt.has_rival:
            renew_files(attempt.dir)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise TrialrunError(
            f"cannot move the files of run {attempt.dir.name}'s earlier attempt from {home} into "
            f"its record: {error}. They are still there."
        ) from None
    discard(home)


def _repeats_the_users_secrets(real: str, private: str, cwd: str) -> bool:
    """Whether it is the trial's version or copy of a file such as `.env`, which the user has."""
    name = os.path.basename(real)
    if not is_a_file_of_secrets(name, private):
        return False
    return os.path.isfile(real) or os.path.isfile(f"{cwd}/{name}")


def _move(source: str, target: Path, home: Path, baseline: Baseline, files: Path) -> None:
    if is_stand_in(source) and os.path.exists(source):  # the trial renamed a file of the user's
        copy = shutil.copytree if os.path.isdir(source) else shutil.copy2
        copy(os.path.realpath(source), target)
    elif os.path.islink(source) and is_within(os.readlink(source), f"{home}/{TREE}"):
        real = os.readlink(source).removeprefix(f"{home}/{TREE}")
        inside = files / name_in_record(baseline.path_of(real))
        target.unlink(missing_ok=True)
        target.symlink_to(os.path.relpath(inside, target.parent))
    else:
        shutil.move(source, target)


def _recover_first_layout(attempt: Attempt, home: Path) -> None:
    """Recover an early format 1 folder, whose outputs are the files changed after `since`."""
    since = int((home / "since").read_text() or 0)
    cwd = Path(layout.read_document(attempt.dir / layout.HEADER)["cwd"])
    place, outputs = home.joinpath("0", *cwd.parts[1:][-4:]), Outputs(attempt.dir)
    for folder, _, names in os.walk(home / "0"):
        for file in (Path(folder, name) for name in names):
            if file.lstat().st_ctime_ns < since or file.is_symlink() or "__pycache__" in file.parts:
                continue
            path = os.path.relpath(file, place)
            with suppress(OSError):
                kept = outputs.top / path
                if kept.samefile(file):
                    kept.unlink()
            target = outputs.place(name_in_record(path))
            shutil.move(file, target)
            outputs.add(target, path)
    outputs.save()
