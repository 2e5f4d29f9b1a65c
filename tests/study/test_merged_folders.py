"""Studies of one name stay whole and apart when their runs folders are merged."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import trialrun as tr
from trialrun._store.studies import StudyFolder


def double(run):
    return 2 * run.flags.x


@pytest.fixture
def merged(project):
    """The full names of two studies `s`: one that minimizes, and one that maximizes."""
    tr.tune(double, {"x": [1, 2]}, minimize="loss", study="s")
    tr.tune(double, {"x": [3, 4, 5]}, maximize="gain", study="s", dir="other")
    shutil.copytree("other", project.runs, dirs_exist_ok=True)
    return [study.name for study in sorted(tr.studies(), key=lambda study: len(study.trials))]


def test_each_keeps_its_trials_and_its_objective(project, merged):
    low, high = merged
    assert low.startswith("s@") and high.startswith("s@") and low != high
    assert tr.get(f"best:{low}").scores == {"loss": 2}
    assert tr.get(f"best:{high}").scores == {"gain": 10}
    assert tr.get(tr.get(f"best:{low}").id).study == low
    assert [run.score for run in tr.runs(study=high, sort="trial", limit=9)] == [6, 8, 10]
    assert len(tr.runs(where=f"study == '{low}'", limit=9)) == 2
    listed = {each["name"]: (each["trials"], each["score"]) for each in project.json("studies")}
    assert listed == {low: (2, 2), high: (3, 10)}
    tr.view(tr.Study(low), save="study.html")
    page = Path("study.html").read_text()
    assert {run.study for run in tr.runs() if run.id in page} == {low}


@pytest.mark.parametrize(
    "use",
    [
        lambda: tr.Study("s"),
        lambda: tr.get("best:s"),
        lambda: tr.runs(study="s"),
        lambda: tr.runs(study="s", limit=1),
        lambda: tr.tune(double, {"x": [9]}, minimize="loss", study="s"),
        lambda: tr.tune(double, {"x": [9]}, minimize="loss", warm_start="s"),
    ],
)
def test_the_bare_name_is_refused_with_both_full_names(merged, use):
    with pytest.raises(tr.UsageError) as error:
        use()
    assert all(word in str(error.value) for word in (*merged, "minimize loss", "maximize gain"))


def test_one_resumes_alone(merged):
    low, high = merged
    study = tr.tune(double, {"x": [1, 2, 3]}, minimize="loss", study=low)
    assert [(trial.trial, trial.score) for trial in study.trials] == [(1, 2), (2, 4), (3, 6)]
    assert len(tr.Study(high).trials) == 3


def test_unnamed_studies_stay_apart_and_the_next_gets_a_free_name(project):
    names = {tr.tune(double, {"x": [1, 2]}, minimize="loss", dir=dir).name for dir in "ab"}
    shutil.copytree("b", "a", dirs_exist_ok=True)
    assert len(names) == 1 and [len(study.trials) for study in tr.studies(dir="a")] == [2, 2]
    assert tr.tune(double, {"x": [1, 2]}, minimize="loss", dir="a").name.endswith("-2")


def test_a_study_with_no_id_stays_apart_from_a_new_one(project):
    tr.tune(double, {"x": [1, 2]}, minimize="loss", study="a study")
    shutil.copytree(
        Path(__file__).parents[1] / "release/format-1", project.runs, dirs_exist_ok=True
    )
    old = tr.Study("a study@old")
    assert (len(old.trials), old.best.score) == (3, 0.25)
    assert sorted(len(study.trials) for study in tr.studies()) == [2, 3]


def test_a_trial_that_was_copied_alone_does_not_join_a_study_of_its_name(project):
    study = tr.tune(double, {"x": [5, 6]}, minimize="loss", study="s")
    stranger = tr.tune(double, {"x": [1, 2]}, minimize="loss", study="s", dir="other").best
    tr.copy(stranger, project.runs / stranger.id)
    assert study.best.score == 10 and tr.get(stranger.id).study.startswith("s@")


def test_a_study_that_lost_its_folder_keeps_its_id(project):
    tr.tune(double, {"x": [1, 2]}, minimize="loss", study="s")
    shutil.rmtree(project.runs / "_studies")
    study = tr.tune(double, {"x": [1, 2, 3]}, minimize="loss", study="s")
    assert [trial.score for trial in study.trials] == [2, 4, 6]


def test_commands_that_begin_a_study_together_share_it(project):
    settings = {"objective": "loss", "direction": "minimize"}
    folders = [StudyFolder(project.runs, "s") for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map(lambda folder: folder.create(settings), folders))
    assert sum(created) == 1 and len({folder.path for folder in folders}) == 1
