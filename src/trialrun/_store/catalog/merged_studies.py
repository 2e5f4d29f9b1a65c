"""Telling apart studies that have one name and no id, after their runs folders were merged.

Such a merge shows as two runs with one trial number. The one folder that is left holds the settings
of one study. The runs of any other go by `NAME@ID`, with the id of the first of them.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from trialrun._errors import TrialrunError
from trialrun._store.read.summary import Summary
from trialrun._store.studies import StudyFolder
from trialrun._store.study_names import NO_ID, StudyKey

Chain = list[Summary]  # one study's runs, by number

_SETUP = ("project", "cwd", "script", "arguments", "function", "command", "host")


def separated(root: Path, summaries: Iterable[Summary]) -> dict[str, str]:
    """By a run's id: its study's label, if its name now stands for another study."""
    by_name: dict[str, list[Summary]] = {}
    for each in summaries:
        if each.get("study") and each.get("trial") and "study_id" not in each:
            by_name.setdefault(each["study"], []).append(each)
    labels: dict[str, str] = {}
    for name, runs in by_name.items():
        if len({run["trial"] for run in runs}) < len(runs):
            for chain in _others(StudyFolder(root, StudyKey(name, NO_ID)), runs):
                labels |= {run["id"]: f"{name}@{chain[0]['id']}" for run in chain}
    return labels


def _others(folder: StudyFolder, runs: list[Summary]) -> list[Chain]:
    """The runs of each study but the folder's own. That one too, if any of it is in doubt."""
    counts = Counter(run["trial"] for run in runs)
    claimed = {(folder.claimed(number) or {}).get("id") for number in counts}
    chains: list[Chain] = []
    doubtful: list[Chain] = []
    for run in sorted(runs, key=lambda run: (run["trial"], run.get("start", 0))):
        earlier = [chain for chain in chains if chain[-1]["trial"] < run["trial"]]
        rivals = claimed if counts[run["trial"]] > 1 else set()
        likeness = [_likeness(chain[-1], run, rivals) for chain in earlier]
        best = [c for c, each in zip(earlier, likeness, strict=True) if each == max(likeness)]
        if len(best) == 1:
            best[0].append(run)
        else:
            chains.append([run])
            doubtful += best
    own = _of_settings(folder, chains)
    return [chain for chain in chains if chain is not own or chain in doubtful]


def _likeness(before: Summary, run: Summary, claimed: set[str | None]) -> tuple[bool, ...]:
    """The evidence that both are of one study, the strongest first.

    Of two claims to a number, a merge keeps the same side's each time.
    """
    is_same_process = all(before.get(part) == run.get(part) for part in ("pid", "host"))
    return (
        (before["id"] in claimed) == (run["id"] in claimed),
        all(before.get(part) == run.get(part) for part in _SETUP),
        before.get("start", 0) <= run.get("start", 0),
        is_same_process,
    )


def _of_settings(folder: StudyFolder, chains: list[Chain]) -> Chain | None:
    """A study's first run begins just after its settings are written."""
    try:
        began = folder.settings().get("start", 0)
    except TrialrunError:
        return None
    later = [chain for chain in chains if chain[0].get("start", 0) >= began]
    return min(later, key=lambda chain: chain[0].get("start", 0), default=None)
