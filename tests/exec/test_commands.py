"""`--command`: any program is recorded, isolated and pruned as a script is."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import trialrun as tr

TRAIN_R = """
lr <- as.numeric(commandArgs(trailingOnly = TRUE)[2])
weight <- 0
for (epoch in 1:4) {
  weight <- weight + lr * 2 * (3 - weight)
  cat(sprintf("epoch %d loss: %.6f\\n", epoch, (weight - 3)^2))
  if (weight > 10) Sys.sleep(600)
}
writeLines(format(lr), "model.txt")
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R: install r-base-core")
def test_r_is_tuned_pruned_and_isolated(project):
    project.write("train.R", TRAIN_R)
    project.write("model.txt", "mine")
    command = ["--command", "Rscript train.R --lr {lr}", "lr=0.25,5", "--minimize", "loss"]
    project.cli("tune", *command, "--pruner", "threshold:upper=500", "--workers", "2")
    good, bad = tr.studies()[0].trials
    assert (good.status, bad.status, good.flags) == ("completed", "pruned", {"lr": 0.25})
    assert good.history("loss").values.tolist() == [2.25, 0.5625, 0.140625, 0.035156]
    assert good.files["model.txt"].read_text() == "0.25\n" and "train.R" in good.source
    assert Path("model.txt").read_text() == "mine" and "model.txt" not in bad.files
    project.write("train.R", "stop('edited')")
    project.cli("rerun", good.id, "lr=0.5")
    assert tr.get().metrics["loss"] == 0
    assert "--command 'Rscript train.R {lr}'" in project.refused("run", "train.R")


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R: install r-base-core")
def test_the_index_that_r_prints_is_no_step(project):
    project.write("train.R", 'for (n in c(8, 4, 2)) print(paste("val_loss:", n))')
    project.cli("run", "--command", "Rscript train.R")
    curve = tr.get().history("val_loss")
    assert (curve.steps.tolist(), curve.values.tolist()) == ([1, 2, 3], [8, 4, 2])


def test_a_value_stays_one_argument_and_is_spelt_as_given(project):
    project.write("words.sh", 'printf "%s\\n" "$@"')
    command = "sh words.sh {words} --v={version} {{x}} {switch}"
    flags = "words=a b; touch $(no)", "version=1.10", "switch=TRUE"
    said = project.cli("run", "--command", command, *flags, "--", "{raw}").stdout
    assert said.splitlines() == ["a b; touch $(no)", "--v=1.10", "{x}", "TRUE", "{raw}"]


def test_a_quote_may_open_inside_a_word(project):
    command = r"""printf '%s\n' --sep=' ' --either='a | b' "c \" ; d" \;"""
    said = project.cli("run", "--command", command).stdout
    assert said.splitlines() == ["--sep= ", "--either=a | b", 'c " ; d', ";"]


def test_its_exit_code_is_the_runs(project):
    project.cli("run", "--command", "sh -c 'exit 3'", code=3)
    assert (tr.get().status, tr.get().exit_code) == ("failed", 3)


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("echo {rate}", "Add rate=VALUE"),
        ("echo", "Write {NAME} in the command"),
        ("echo {lr} | tee log", "no shell runs"),
        ("echo {lr", "is a brace itself"),
        ("LR={lr} sh a.sh", "env LR=VALUE"),
        ("no-such-program {lr}", "PATH"),
    ],
)
def test_a_bad_command_is_refused_before_a_run_is_made(project, command, remedy):
    assert remedy in project.refused("run", "--command", command, "lr=1") and not tr.runs()


def test_python_inside_a_shell_script_logs_to_the_run_and_is_pruned(project):
    code = """
        import sys, trialrun as tr
        with tr.start(tags="inner"):
            for step in (1, 2):
                tr.log({"loss": float(sys.argv[1]) / step}, step=step)
    """
    project.write("inner.py", code)
    project.write("train.sh", f'{sys.executable} inner.py "$1"\ntouch after')
    study = tr.tune(
        command=["sh", "train.sh", "{lr}"], space={"lr": [0.1, 900]}, minimize="loss",
        pruner="threshold:upper=500",
    )  # fmt: skip
    good, bad = study.trials
    assert (good.score, bad.status, len(tr.runs())) == (0.05, "pruned", 2)
    assert "after" in good.files and "after" not in bad.files and "inner" in good.tags


@pytest.mark.parametrize("words", [["cat c.json"], ["sh show.sh", "--config-file", "c.json"]])
def test_a_command_reads_a_changed_copy_of_its_file(project, words):
    project.write("c.json", '{"optim": {"lr": 0.5}, "n": 1}')
    project.write("show.sh", "cat c.json")
    project.cli("run", "--command", *words, "optim.lr=0.1")
    project.cli("tune", "--command", *words, "optim.lr=0.2,0.3")
    for record, lr in zip(tr.runs(), (0.3, 0.2, 0.1), strict=True):
        assert json.loads(record.output()) == {"optim": {"lr": lr}, "n": 1}
        assert record.flags == {"optim.lr": lr, "n": 1}
    assert Path("c.json").read_text() == '{"optim": {"lr": 0.5}, "n": 1}'


def test_a_hash_that_reads_like_a_number_stays_text(project):
    project.cli("run", "--command", "echo {a} {b} {lr}", "a=12e4567", "b=123e045", "lr=1e-3")
    assert tr.get().flags == {"a": "12e4567", "b": "123e045", "lr": 0.001}
    assert tr.get().output().split() == ["12e4567", "123e045", "0.001"]
