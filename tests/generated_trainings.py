"""Small trainings that differ in how they report, which models they keep, and how they are judged.

A model's file holds its own results. So the best model that a training leaves can be read from
the folder of a plain run, with no knowledge of when it was saved.
"""

import json
import random
import statistics
import subprocess
import sys
import textwrap
from typing import NamedTuple

CANDIDATES = (1, 2, 3)
LIMIT = 0.6  # of the requirement

_SCRIPT = """\
import json, os, random
from pathlib import Path
$imports
n = 1
seed = 0

def save(name):
    Path(f"{name}-{fold}.pt").write_text(json.dumps([fold, loss, fpr]))

state = Path("progress.json")
start, best = json.loads(state.read_text()) if state.exists() else ([0, 0], None)
for fold in range($folds):
    if fold < start[0] or ($skips and n == $skipper and fold == 1):
        continue
    first = start[1] if fold == start[0] else 0
    best = best if first else None
    weights = []
    $heading
    for epoch in range(first + 1, 7):
        draw = random.Random(f"$salt {n} {seed} {fold} {epoch}")
        loss, fpr = round(draw.random() + (fold == 1), 4), round(draw.random(), 4)
        improves = best is None or $monitor < best[0]
        if improves:
            best = [$monitor, epoch]
$body
        if (n, fold, epoch) == (2, $folds - 1, 4):
            os.system('[ -z "$KILL" ] || kill -9 $KILL')
        Path("progress.tmp").write_text(json.dumps([[fold, epoch], best]))
        os.replace("progress.tmp", state)
        if "CURVES" in os.environ:
            print(json.dumps([fold, loss, fpr]), file=open(os.environ["CURVES"], "a"))
    $restore
    $trailer
"""

_LINE = 'print(f"epoch {epoch} val_loss: {loss} fpr: {fpr}")'
REPORTS = {
    "one line": _LINE,
    "two lines": 'print(f"epoch {epoch} fpr: {fpr}")\nprint(f"epoch {epoch} val_loss: {loss}")',
    "one call": 'tr.log({"val_loss": loss, "fpr": fpr}, epoch=epoch)',
    "two calls": 'tr.log({"val_loss": loss}, step=epoch)\ntr.log({"fpr": fpr}, step=epoch)',
    "call and line": 'tr.log({"val_loss": loss}, epoch=epoch)\nprint(f"epoch {epoch} fpr: {fpr}")',
}
_TRAINS = "weights[:] = fold, loss, fpr"
# The lines before the report, and those after it.
KEEPS = {
    "nothing": ("", ""),
    "the final one": ("", 'if epoch == 6:\n    save("model")'),
    "the latest": ("", 'save("model")'),
    "the best": ("", 'if improves:\n    save("model")'),
    "the best, saved first": ('if improves:\n    save("model")', ""),
    "the best by another metric": ("", 'if improves:\n    save("best")'),
    "the best and the latest": ("", 'save("last")\nif improves:\n    save("best")'),
    "all": ("", 'save(f"epoch{epoch}")'),
    "all, saved first": ('save(f"epoch{epoch}")', ""),
    "all but the worse": (
        "",
        "save(epoch)\nfor other in set(range(1, 7)) - {best[1]}:\n"
        '    Path(f"{other}-{fold}.pt").unlink(missing_ok=True)',
    ),
    "every fourth, saved first": ('if epoch % 4 == 0:\n    save("checkpoint")', ""),
    "a copy of the best": ("", f"{_TRAINS}\nif improves:\n    kept = weights.copy()"),
    "a copy of the best, made first": (f"{_TRAINS}\nif improves:\n    kept = list(weights)", ""),
    "an alias of the best": ("", f"{_TRAINS}\nif improves:\n    kept = weights"),
    "every fourth": ("", 'if epoch % 4 == 0:\n    save("checkpoint")'),
}
FOLDS = ("none", "none", "named before", "named after", "one is skipped", "seeds")
RULES = (None, None, None, None, "best", "last", "mean:2")
INTERRUPTIONS = ("none", "resume", "kill")


class Result(NamedTuple):
    """Of each repeat."""

    losses: list[float]
    rates: list[float]

    @property
    def loss(self):
        return statistics.mean(self.losses)


class Training(NamedTuple):
    report: str
    keeps: str
    folds: str
    rule: str | None
    interruption: str
    repeats: int
    has_requirement: bool
    salt: int

    @classmethod
    def drawn(cls, seed):
        """Each kind comes up once in every run of as many seeds as there are kinds."""
        axes = (REPORTS, KEEPS, FOLDS, RULES, INTERRUPTIONS, (1, 1, 1, 2), (False, True))
        picks = []
        for axis, kinds in enumerate(axes):
            turn, at = divmod(seed, len(kinds))
            picks.append(random.Random(f"{axis} {turn}").sample(list(kinds), len(kinds))[at])
        training = cls(*picks, seed)
        if training.keeps_in_memory and training.interruption == "kill":  # which would lose that
            return training._replace(interruption="resume")
        return training

    @property
    def keeps_in_memory(self):
        return "kept" in "".join(KEEPS[self.keeps])

    @property
    def skipper(self):
        return CANDIDATES[self.salt % len(CANDIDATES)]

    @property
    def options(self):
        options = ["--minimize", "val_loss", "--repeats", self.repeats]
        if self.rule:
            options += ["--score", self.rule]
        if self.has_requirement:
            options += ["--require", f"fpr < {LIMIT}"]
        return options

    @property
    def script(self):
        before, after = KEEPS[self.keeps]
        body = "\n".join([before, REPORTS[self.report], after])
        is_named_before = self.folds in ("named before", "one is skipped")
        heading = 'print(f"Fold {fold}")' if is_named_before else ""
        restore = 'Path(f"model-{fold}.pt").write_text(json.dumps(kept))'
        parts = {
            "imports": "import trialrun as tr" if "tr.log" in body else "",
            "folds": 1 if self.folds == "none" else 3,
            "skips": self.folds == "one is skipped",
            "skipper": self.skipper,
            "heading": 'print(f"Seed {fold}")' if self.folds == "seeds" else heading,
            "restore": restore if self.keeps_in_memory else "",
            "trailer": 'print(f"Fold {fold} done")' if self.folds == "named after" else "",
            "monitor": "fpr" if "another" in self.keeps else "loss",
            "salt": self.salt,
            "body": textwrap.indent(body, " " * 8),
        }
        text = _SCRIPT
        for name, part in parts.items():
            text = text.replace(f"${name}", str(part))
        return text

    def allows(self, result):
        return not self.has_requirement or statistics.mean(result.rates) < LIMIT

    def result(self, n, folder):
        """From plain runs of edited copies. `None` if the setting cannot be ranked."""
        if self.folds == "one is skipped" and n == self.skipper:
            return None
        result = Result([], [])
        for seed in range(self.repeats):
            home = folder / str(seed)
            home.mkdir()
            edited = self.script.replace("n = 1", f"n = {n}").replace("seed = 0", f"seed = {seed}")
            edited = edited.replace("import trialrun as tr", "").replace("tr.log", "dict")
            (home / "train.py").write_text(edited)
            command = [sys.executable, "train.py"]
            subprocess.run(
                command, cwd=home, env={"CURVES": "curves"}, check=True, stdout=subprocess.DEVNULL
            )
            points = list(map(json.loads, (home / "curves").read_text().splitlines()))
            models = [json.loads(path.read_text()) for path in home.glob("*.pt")]
            judged = [self._judged(fold, points, models) for fold in {each[0] for each in points}]
            result.losses.append(statistics.mean(loss for loss, _ in judged))
            result.rates.append(statistics.mean(rate for _, rate in judged))
        return result

    def _judged(self, fold, points, models):
        points = [each[1:] for each in points if each[0] == fold]
        models = [each[1:] for each in models if each[0] == fold]
        if self.rule == "best":
            return min(points)
        if self.rule == "mean:2":
            return [statistics.mean(column) for column in zip(*points[-2:], strict=True)]
        return min(models) if models and self.rule is None else points[-1]
