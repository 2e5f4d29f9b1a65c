"""`study-ids` is two merged runs folders, whose studies have ids and inputs. It never changes.

Both ran the source that their runs hold, on a `train.csv` that held 10.
"""

import shutil
from pathlib import Path

import pytest

import trialrun as tr


def test_each_study_opens_whole_and_knows_its_data(project):
    shutil.copytree(Path(__file__).with_name("study-ids"), project.runs)
    high, low = sorted(tr.studies(), key=lambda study: study.direction)
    assert [trial.score for trial in high.trials] == [13, 14] and high.best.score == 14
    shutil.copyfile(low.best.source["train.py"], "train.py")
    project.write("train.csv", "20")
    with pytest.raises(tr.UsageError, match=r"comparable: train\.csv changed"):
        tr.tune("train.py", {"lr": [1, 2, 3]}, minimize="loss", study=low.name)
    project.write("train.csv", "10")
    tr.tune("train.py", {"lr": [1, 2, 3]}, minimize="loss", study=low.name)
    assert [trial.score for trial in low.trials] == [11, 12, 13]
