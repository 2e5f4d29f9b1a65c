"""Notebooks in a real kernel: those that trialrun runs, and those that call trialrun."""

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

import trialrun as tr


def write(*sources, tagged=None):
    cells = [new_code_cell(source) for source in sources]
    if tagged is not None:
        cells[tagged].metadata.tags = ["parameters"]
    nbformat.write(notebook := new_notebook(cells=cells), "n.ipynb")
    return notebook


def test_its_parameters_are_tuned_and_the_executed_copy_is_kept(project):
    train = """
from matplotlib import pyplot
import trialrun as tr
other = 3
for step in (1, 2):
    tr.log({"loss": lr / step}, step=step)
pyplot.plot([1, 2]);
"""
    write("%time pass\nname = 'é'; lr = 0.5", train, "open('done', 'w'); lr * 2", tagged=0)
    before = (project.dir / "n.ipynb").read_bytes()
    project.cli("tune", "n.ipynb", "lr=0.1,900", "--minimize=loss", "--pruner=threshold:upper=500")
    good, bad = tr.studies()[0].trials
    assert (good.flags, good.score, len(good.plots)) == ({"name": "é", "lr": 0.1}, 0.05, 1)
    cells = nbformat.read(good.files["n.ipynb"], 4).cells
    assert cells[0].source.endswith("lr = 0.1") and cells[2].outputs[0].data["text/plain"] == "0.2"
    assert bad.status == "pruned" and "done" not in bad.files and "n.ipynb" in bad.files
    assert (project.dir / "n.ipynb").read_bytes() == before
    assert "tagged `parameters`" in project.refused("run", "n.ipynb", "other=1")


def test_with_no_tag_its_constants_are_flags_and_a_failure_keeps_the_copy(project):
    write("lr = 0.5", "class CFG:\n    n = 2", "print('loss:', lr * CFG.n)", "1 / (CFG.n - 4)")
    project.cli("run", "n.ipynb", "lr=0.25", "CFG.n=4", code=1)
    record = tr.get()
    assert (record.status, record.metrics) == ("failed", {"loss": 1})
    assert "ZeroDivisionError" in record.error and "n.ipynb" in record.files
    project.cli("rerun", "latest", "CFG.n=8")
    assert tr.get().metrics == {"loss": 2}


def test_the_cell_that_papermill_added_holds_the_flag(project):
    notebook = write("lr = 0.5; n = 1", "lr = 0.7", tagged=0)
    notebook.cells[1].metadata.tags = ["injected-parameters"]
    nbformat.write(notebook, "n.IPYNB")
    listed = project.json("flags", "n.IPYNB")
    assert {each["name"]: each["default"] for each in listed} == {"lr": 0.7, "n": 1}


@pytest.mark.parametrize("text", ["", "[]", '{"metadata": {}, "worksheets": []}'])
def test_a_file_that_is_no_notebook_is_refused(project, text):
    project.write("n.ipynb", text)
    assert "save it again" in project.refused("run", "n.ipynb")


def test_a_search_and_its_displays_in_a_kernel(project):
    tune = """
import trialrun as tr
def train(run):
    x = run.hp.Float("x", 0, 1)
    for step in (1, 2):
        print(f"epoch {step} loss: {x / step}")
study = tr.tune(train, minimize="loss", trials=4, pruner="none")
"""
    notebook = write(tune, "study", "study.best", "tr.runs()", "study.best.plot()")
    NotebookClient(notebook).execute()
    best = tr.studies()[0].best
    assert best.score == best.flags["x"] / 2
    study, record, runs, chart = (cell.outputs[-1].data for cell in notebook.cells[1:])
    assert best.study in study["text/html"] and "<svg" in record["text/html"]
    assert runs["text/html"].count("completed") == 4 and any("plotly" in kind for kind in chart)


def test_a_cell_opens_the_changed_configuration_file(project):
    project.write("c.json", '{"decay": 1}')
    write("path = 'c.json'", "import json\nprint('loss:', json.load(open(path))['decay'] * 2)")
    project.cli("run", "n.ipynb", "decay=7")
    assert (tr.get().flags["decay"], tr.get().metrics) == (7, {"loss": 14})


@pytest.mark.parametrize(("start", "flag"), [("lr = 0.5", "lr"), ("c = {'lr': 0.5}", "c.lr")])
def test_a_schedule_leaves_the_flag_as_it_was_given(project, start, flag):
    lr = "lr" if flag == "lr" else "c['lr']"
    write(start, f"for epoch in (1, 2):\n    print('epoch', epoch, 'loss:', {lr})\n    {lr} /= 2")
    assert "warning" not in project.cli("run", "n.ipynb", f"{flag}=8.0").stderr
    assert (tr.get().flags, tr.get().metrics) == ({flag: 8}, {"loss": 4})


def test_a_flags_name_may_be_used_again_after_the_result_but_not_before(project):
    train, again = "print('loss:', depth)", "for depth in range(9): pass"
    write("depth = 1", train, again, tagged=0)
    project.cli("tune", "n.ipynb", "depth=2,3,4", "--minimize=loss")
    assert all(trial.flags == {"depth": trial.score} for trial in tr.runs())
    write("depth = 1", "globals().update(depth=7)\npass", train, tagged=0)
    assert "no difference" in project.refused("tune", "n.ipynb", "depth=2,3,4", "--minimize=loss")


def test_a_cell_ends_its_line_and_only_the_crash_of_its_own_program_fails_a_run(project):
    write("print('loss: 0.25', end='')", "print(12)", "!true", "!exit 3", "pass")
    project.cli("run", "n.ipynb")
    assert tr.get().metrics == {"loss": 0.25}
    project.write("fit.sh", "exit 3")
    write("!sh fit.sh")
    project.cli("run", "n.ipynb", code=1)
    assert "`sh fit.sh` exited with code 3" in tr.get().error
