"""A trial is judged at one point of its training: that of the best model that it leaves."""

import json
import linecache
import textwrap
import weakref
from pathlib import Path

import pytest

import trialrun as tr

LOSSES = [0.9, 0.7, 0.4, 0.5, 0.6]
TUNE = ("tune", "train.py", "n=1,2", "--minimize", "val_loss", "--study", "s")


def scored(train, **options):
    return tr.tune(train, minimize="val_loss", trials=1, verbose=False, **options).trials[0]


def as_function(code):
    """Its source can be read, as a notebook's cell's can."""
    name = f"loop{abs(hash(code))}.py"

    def train(run):
        linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
        exec(compile(code, name, "exec"), {"run": run, "x": run.hp.Float("x", 0, 1)})

    return train


def looping(before="", after="", end="", start=""):
    """A training, with these lines before and after each report, and at its two ends."""
    code = "\n".join(
        [
            "import copy, os, pickle, shutil",
            "from copy import deepcopy",
            "from pathlib import Path",
            "def save(name): Path(name).parent.mkdir(exist_ok=True); Path(name).write_text('x')",
            f"best, w = 9, [0.0]\n{start}",
            f"for epoch, loss in enumerate({LOSSES}, 1):",
            "    w[0] -= 1",
            "    improves, best = loss < best, min(best, loss)",
            textwrap.indent(before, "    "),
            "    run.log({'val_loss': loss, 'fpr': epoch / 10}, epoch=epoch)",
            textwrap.indent(after, "    "),
            end,
        ]
    )
    return as_function(code)


USE = "w = kept; save('model.pkl')"
STOPPER = """
class Stopper:
    top = best_weights = None
    def __call__(self, loss, weights):
        score = -loss
        if self.top is not None and score < self.top:
            return
        self.top, self.best_weights = score, deepcopy(weights)
stop = Stopper()
"""
GLOBAL = """
top = 9
def remember():
    global top, kept
    if loss < top:
        top, kept = loss, w.copy()
"""
NESTED = """
class EarlyStopping:
    top = None
    def __call__(self, loss, weights):
        score = -loss
        if self.top is None:
            self.top = score
            self.checkpoint(loss, weights)
        elif score > self.top:
            self.top = score
            self.checkpoint(loss, weights)
    def checkpoint(self, loss, weights):
        self.best_weights = deepcopy(weights)
        self.least = loss
stop = EarlyStopping()
"""
RESTORE = "w = stop.best_weights"
ARRAYS = "import numpy as np; w, kept = np.zeros(2), np.zeros(2)"
LISTS = "import numpy as np; copies, losses = [], []"
APPENDS = "copies.append(w[:]); losses.append(loss)"

CASES = {
    "no model": (looping(), 0.6),
    "its best": (looping(after="if improves: save('net.pth')"), 0.4),
    "its best, saved before the report": (looping(before="if improves: save('net.pth')"), 0.4),
    "its best, by a rename": (
        looping(after="if improves: save('a.tmp'); os.replace('a.tmp', 'model.bin')"),
        0.4,
    ),
    "its best, under a name that says nothing": (looping(after="if improves: save('r.pkl')"), 0.4),
    "its best, under a name like a prediction's": (
        looping(after="if improves: save('optimal_prediction_model.pkl')"),
        0.4,
    ),
    "its best, named with a setting": (looping(after="if improves: save('pretrained.pt')"), 0.4),
    **{
        f"its best, kept as {made}": (looping(after=f"if improves: kept = {made}", end=USE), 0.4)
        for made in ("w.copy()", "list(w)", "w[:]", "deepcopy(w)", "pickle.dumps(w)", "{'w': [*w]}")
    },
    "its best, copied before the report": (looping("if improves: kept = w[:]", end=USE), 0.4),
    "its best, which a new object replaces": (
        looping("w = [loss]\nif improves: kept = w", end=USE),
        0.4,
    ),
    "its best, in an attribute": (looping(start=STOPPER, after="stop(loss, w)", end=RESTORE), 0.4),
    "its best, copied in place": (
        looping(start="kept = [0.0]", after="if improves: kept[:] = w", end=USE),
        0.4,
    ),
    "its best, in a global": (looping(start=GLOBAL, after="remember()", end=USE), 0.4),
    "its best, two calls below": (looping(start=NESTED, after="stop(loss, w)", end=RESTORE), 0.4),
    "a stopper whose copy it never uses": (
        looping(start=NESTED, after="stop(loss, w)", end="str(stop.least)"),
        0.6,
    ),
    "its best, by a call that only an improvement makes": (
        looping(start=NESTED, after="if improves: stop.checkpoint(loss, w)", end=RESTORE),
        0.4,
    ),
    "its best, by copyto": (
        looping(start=ARRAYS, after="if improves: np.copyto(kept, w)", end=USE),
        0.4,
    ),
    "its best, copied in place with no running best": (
        looping(
            start="kept, losses = [0.0], []",
            after="losses.append(loss)\nif loss <= min(losses): kept[:] = w",
            end=USE,
        ),
        0.4,
    ),
    "its best, by an update": (
        looping(
            start="top = {'loss': 9}",
            after="if loss < top['loss']: top.update(loss=loss, w=w[:])",
            end="w = top['w']",
        ),
        0.4,
    ),
    "its best, chosen from all copies": (
        looping(start=LISTS, after=APPENDS, end="at = np.argmin(losses)\nw = copies[at]"),
        0.4,
    ),
    "its best, chosen from copies made before the reports": (
        looping(
            "copies.append(w[:])", "losses.append(loss)", "w = copies[np.argmin(losses)]", LISTS
        ),
        0.4,
    ),
    "its best, chosen from pairs": (
        looping(
            start=LISTS,
            after="copies.append((loss, w[:]))",
            end="_, w = min(copies, key=lambda pair: pair[0])",
        ),
        0.4,
    ),
    "its best, by the least of two pairs": (
        looping(start="top = 9, None", after="top = min(top, (loss, w[:]))", end="w = top[1]"),
        0.4,
    ),
    "the least of two pairs, with no model": (
        looping(start="top = 9, None", after="top = min(top, (loss, 1))", end="kept = top[1]"),
        0.6,
    ),
    "the last of all copies": (
        looping(start=LISTS, after=APPENDS, end="print(copies[np.argmin(losses)])\nw = copies[-1]"),
        0.6,
    ),
    "the best row of a history": (
        looping(
            start="import json; rows, weight_decay = [], 0",
            after="rows.append({'loss': loss, 'decay': weight_decay})",
            end="json.dumps(min(rows, key=lambda row: row['loss']))",
        ),
        0.6,
    ),
    "an alias of its best": (looping(after="if improves: kept = w", end=USE), 0.6),
    "an alias, beside its score": (
        looping(after="if improves: kept = {'w': w, 'loss': loss}", end=USE),
        0.6,
    ),
    "a shallow copy of arrays": (
        looping(
            start="import numpy; layers = [numpy.ones(2)]",
            after="layers[0] -= 1\nif improves: kept = list(layers)",
            end=USE,
        ),
        0.6,
    ),
    "a copy that it never uses": (looping(after="if improves: kept = deepcopy(w)"), 0.6),
    "a copy of its best metrics": (
        looping(after="if improves: kept = {'a': loss}", end="str(kept)"),
        0.6,
    ),
    "copies at an interval": (
        looping(after="if epoch in (1, 3): kept = w[:]", end="len(kept)"),
        0.6,
    ),
    "its best in memory, by another measure": (
        looping(
            start="top = 0.0",
            after="acc = epoch % 2 / epoch\nif acc > top: top, kept = acc, w[:]",
            end=USE,
        ),
        0.9,
    ),
    "a periodic save after the report": (looping(after="if epoch == 2: save('a.pt')"), 0.7),
    "a periodic save before the report": (looping("if epoch % 4 == 0: save('a.pt')"), 0.5),
    "its best by another measure": (looping(after="if epoch < 3: save('r.pkl')"), 0.7),
    "its best, which a further training did not beat": (
        looping(
            after="save('last.pt')\nif improves: save('best.pt')",
            end="for e in (1, 2): run.log({'val_loss': 1 / e, 'fpr': 0}, epoch=e); save('last.pt')",
        ),
        0.4,
    ),
    "a pre-training's best": (
        looping(
            start="run.log({'val_loss': 0, 'fpr': 0}, epoch=3); save('ae_best.pt')",
            end="save('clf.pt')",
        ),
        0.6,
    ),
    "its best, in the record": (looping(after="if improves: save(run.run_dir() / 'a.pt')"), 0.4),
    "its best, loaded and then removed": (
        looping(
            after="if improves: save('t/a.pt')", end="open('t/a.pt').close(); shutil.rmtree('t')"
        ),
        0.4,
    ),
    "its last, in a file that was opened at the start": (
        looping(
            start="import time; file = open('best.pt', 'w')",
            end="time.sleep(0.1); file.write('x'); file.close()",
        ),
        0.6,
    ),
    "its best, removed": (looping(after="if improves: save('a.pt')", end="os.remove('a.pt')"), 0.6),
    "its best, removed by another program": (
        looping(after="if improves: save('a.pt')", end="os.system('rm a.pt')"),
        0.6,
    ),
    "its best, overwritten at the end": (
        looping(after="if improves: save('a.pt')", end="save('a.pt')"),
        0.6,
    ),
    "one epoch, copied at the end": (
        looping(
            after="save(f'c/{epoch}.pt')", end="shutil.copy('c/2.pt', 'a.pt'); shutil.rmtree('c')"
        ),
        0.7,
    ),
    "folders that are renamed": (
        looping(after="save('t/model.bin'); os.rename('t', f'step-{epoch}')"),
        0.4,
    ),
    "the last two": (
        looping(after="save(f'{epoch}.pt'); Path(f'{epoch - 2}.pt').unlink(missing_ok=True)"),
        0.5,
    ),
    "data that it prepared": (looping(start="save('train.pt')"), 0.6),
    "its starting weights": (looping(start="save('model.pt')"), 0.6),
    "predictions of each epoch": (looping(after="save(f'preds_{epoch}.pt')"), 0.6),
    "outputs of each epoch": (looping(after="save(f'outputs_{epoch}.h5')"), 0.6),
    "arrays at an interval": (looping(after="if epoch in (1, 3): save('z.npy')"), 0.6),
    "arrays of each epoch": (looping(after="save(f'{epoch}.npy')"), 0.6),
    "a note of its best score": (looping(after="if improves: save('best_score.json')"), 0.6),
}


@pytest.mark.parametrize("case", CASES)
def test_a_loop_is_scored_by_the_best_model_that_it_leaves(project, case):
    train, score = CASES[case]
    trial = scored(train, require="fpr < 1")
    assert trial.score == score
    [row] = tr.runs(where=f"scores.fpr == {(LOSSES.index(score) + 1) / 10}")
    assert row == trial and trial.metrics["val_loss"] == trial.history("val_loss").values[-1]


@pytest.mark.parametrize(("test", "score"), [("loss < best", 0.4), ("epoch % 2 == 0", 0.6)])
def test_a_deep_copy_in_code_with_no_source(project, test, score):
    code = f"""
        import copy
        def train(run):
            best, w = 9, [run.hp.Float("x", 0, 1)]
            kept = copy.deepcopy(w)
            for epoch, loss in enumerate({LOSSES}, 1):
                run.log(dict(val_loss=loss), epoch=epoch)
                if {test}:
                    best, kept = loss, copy.deepcopy(w)
    """
    names = {"__name__": "__main__"}
    exec(compile(textwrap.dedent(code), "<stdin>", "exec"), names)
    assert scored(names["train"]).score == score


def sparse(saves, end="", least=7):
    """A training whose loss is least at one epoch, and is reported at every fifth."""
    code = f"""
def save(name): open(name, "w").close()
def checkpoint(is_best):
    save("last.pt")
    if is_best: save("best.pt")
def train():
    best, top, w = 99, 0, [0.0]
    for epoch in range(1, 18):
        w[0] -= 1
        loss = 5.0 + abs(epoch - {least})
        acc = 1 / loss
        improves, best = loss < best, min(best, loss)
        if epoch % 5 == 0: print(f"epoch {{epoch}} val_loss: {{loss}} fpr: {{epoch / 10}}")
        {saves}
    {end}
train()
"""
    return as_function(NESTED + "nested = stop" + STOPPER + "from copy import deepcopy" + code)


SAVES_BEST = "if improves: save('best.pt')"
BY_ACCURACY = "if acc > top: top = acc; save('best.pt')"
SAYS_BEST = "print('Best val_loss:', best)"


@pytest.mark.parametrize(
    ("train", "score"),
    [
        (sparse(SAVES_BEST), 5),
        (sparse(SAVES_BEST, least=3), 5),
        (sparse(SAVES_BEST, least=16), 5),
        (sparse("checkpoint(improves)"), 5),
        (sparse("if improves: kept = w[:]", "w = kept"), 5),
        (sparse("if improves: kept = w[:]", "return kept", least=16), 5),
        (sparse("stop(loss, w)", RESTORE), 5),
        (sparse("nested(loss, w)", "w = nested.best_weights"), 5),
        (sparse(BY_ACCURACY, least=10), 5),
        (sparse(BY_ACCURACY, SAYS_BEST), 5),
        (sparse("", f"save('best.pkl'); {SAYS_BEST}"), 5),
        (sparse("", f"save('model.pkl'); {SAYS_BEST}"), 13),
        (sparse("if epoch % 2 == 0: save(f'ckpt_{epoch}.pt')"), 8),
    ],
)
def test_a_model_from_between_the_reports(project, train, score):
    assert scored(train).score == score


@pytest.mark.parametrize(
    ("train", "rule", "name"),
    [
        (sparse(BY_ACCURACY), None, "val_loss"),
        (sparse("if epoch < 8: save('best.pt')"), None, "val_loss"),
        (sparse("if epoch in (1, 7): save('best.pt')"), None, "val_loss"),
        (sparse("if epoch < 8: best_w = w[:]", "w = best_w"), None, "val_loss"),
        (sparse(SAVES_BEST), "fpr < 9", "fpr"),
    ],
)
def test_a_model_whose_result_was_never_seen_is_not_ranked(project, train, rule, name):
    with pytest.raises(tr.TrialrunError, match=f"did not report '{name}'"):
        tr.tune(train, minimize="val_loss", require=rule, trials=9, verbose=False)


def test_a_slow_save_goes_with_the_same_report(project):
    slow = "save('a.pt'); os.utime('a.pt', (0, time.time() + 0.06)); time.sleep(0.07)"
    assert scored(looping(f"if epoch == 4: {slow}", start="import time")).score == 0.5


def test_a_curve_that_is_reported_after_the_training(project):
    def train(run):
        run.hp.Float("x", 0, 1)
        for loss in LOSSES[:3]:
            Path("best.pt").write_text(str(loss))
        for loss in LOSSES:
            run.log({"val_loss": loss})

    assert scored(train).score == 0.4


@pytest.mark.parametrize(
    ("rule", "score", "rate"), [("last", 0.6, 0.5), ("best", 0.4, 0.3), ("mean:2", 0.55, 0.45)]
)
def test_a_given_rule_moves_every_metric(project, rule, score, rate):
    train = looping(after="if epoch == 2: save('a.pt')")
    trial = scored(train, score=rule, require=f"{rate - 0.01} < fpr < {rate + 0.01}")
    assert trial.score == pytest.approx(score) and not trial.unmet


def test_further_objectives_are_read_at_the_point_of_the_first_curve(project):
    def train(run):
        run.log({"size": 7})
        looping(after="if improves: save('a.pt')")(run)
        run.log({"size": 3})

    study = tr.tune(train, minimize=["size", "val_loss", "fpr"], trials=1, verbose=False)
    assert study.trials[0].scores == {"size": 3, "val_loss": 0.4, "fpr": 0.3}


def test_a_required_metric_that_was_not_measured_there_fails_the_trial(project):
    train = looping(
        after="if improves: save('a.pt')\nif epoch % 2 == 0: run.log({'f1': epoch}, epoch=epoch)"
    )
    with pytest.raises(tr.TrialrunError, match="'f1' was not logged at epoch 3"):
        tr.tune(train, minimize="val_loss", require="f1 > 0", trials=9, verbose=False)


def test_a_returned_value_names_its_point(project):
    def train(run):
        looping()(run)
        return 0.7

    assert not scored(train, require="fpr == 0.2").unmet


@pytest.mark.parametrize(
    ("steps", "last"),
    [
        ([10, 30, 50, 20], 50),
        ([20, 30, 40, 10], 40),
        ([10, 30, 50, 20, 40], 50),
        ([1, 2, 3, 4, 1, 2], 2),
        ([10, 20, 30, 20], 20),
        ([100, 200, 300, 0], 0),
        ([100, 200, 300, 10, 20], 20),
    ],
)
def test_the_last_value_is_that_of_the_last_trainings_furthest_step(project, steps, last):
    def train(run):
        run.hp.Float("x", 0, 1)
        for step in steps:
            run.log({"val_loss": step}, step=step)

    trial = scored(train)
    assert trial.score == trial.metrics["val_loss"] == last


def folded(skips, flag="n"):
    def train(run):
        n = run.hp.Choice(flag, [1, 2, 3])
        for fold in range(2 if n == skips else 3):
            run.log({"val_loss": fold + n / 10}, fold=fold)

    return tr.tune(train, minimize="val_loss", verbose=False)


@pytest.mark.parametrize("skips", [1, 3])
def test_a_trial_that_lacks_a_fold_fails_whenever_it_ran(project, skips):
    study = folded(skips)
    [failed] = [trial for trial in study.trials if trial.status == "failed"]
    assert failed.flags["n"] == skips and failed.score is None and "fold 2" in failed.error
    assert study.best.flags["n"] == (2 if skips == 1 else 1)


def test_a_flag_may_set_the_number_of_folds(project):
    assert [trial.status for trial in folded(1, "n_splits").trials] == ["completed"] * 3


KEEPS_ITS_BEST = """
    n = 1
    best = 9
    for epoch, loss in enumerate({1: [3, 2, 1.5], 2: [3, 1, 2], 3: [3, 0.5, 4]}[n], 1):
        print(f"epoch {epoch} val_loss: {loss} val_acc: {10 - loss}")
        if loss < best:
            best = loss
            open("best.pt", "w").write(str(loss))
"""


def test_the_summary_the_listing_and_the_pages_show_that_point(project):
    project.write("train.py", KEEPS_ITS_BEST)
    said = project.cli(*TUNE).stdout
    assert "Trial 2 is scored by the model that it saved as best.pt, at epoch 2." in said
    header, newest, _ = (row.split() for row in project.cli("ls").stdout.splitlines())
    assert newest[header.index("scores.val_acc")] == "9"
    assert "as best.pt, at epoch 2" in project.cli("show", "best:s").stdout
    project.cli("view", "--study", "s", "--save", "page.html")
    assert "scored by the model that it saved as best.pt" in Path("page.html").read_text()


def test_lines_that_the_script_buffers_come_before_its_next_save(project):
    start = "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.buffer)"
    script = textwrap.dedent(KEEPS_ITS_BEST).replace("loss < best", "epoch == 2")
    project.write("train.py", start + script)
    project.cli(*TUNE)
    assert sorted(trial.score for trial in tr.runs()) == [1, 2]


def test_a_stored_study_keeps_its_rule(project):
    project.write("train.py", KEEPS_ITS_BEST)
    project.cli(*TUNE, "--score", "last")
    project.cli(*TUNE[:2], "n=1,2,3", *TUNE[3:])
    assert [trial.score for trial in tr.Study("s").trials] == [1.5, 2, 4]
    assert "the score was last" in project.refused(*TUNE, "--score", "kept")


def test_a_resume_reads_the_earlier_trials_requirement_at_their_scores_point(project):
    project.write("train.py", KEEPS_ITS_BEST)
    options = (*TUNE[3:], "--score", "best", "--require", "val_acc > 8.7")
    project.cli(*TUNE[:3], *options)
    log = tr.get("best:s").dir / "events-1.jsonl"
    *earlier, end = map(json.loads, log.read_text().splitlines())
    del end["set"]["judged"]  # as an earlier release judged it, by the last accuracy
    end["set"] |= {"readings": {"val_acc": 8}, "excesses": [0.7], "unmet": ["val_acc > 8.7"]}
    log.write_text("".join(f"{json.dumps(event)}\n" for event in (*earlier, end)))
    assert tr.Study("s").front == []
    project.cli(*TUNE[:3], *options)
    assert tr.Study("s").best.score == 1


def test_a_model_of_another_language_counts_by_its_files_time(project):
    project.write(
        "fit.sh",
        """
        for loss in 0.9 0.$1 0.8; do
            sleep 0.5; echo "val_loss: $loss"
            if [ $loss != 0.8 ]; then echo $loss > weights.ckpt; fi
        done
        """,
    )
    project.cli("tune", "--command", "sh fit.sh {n}", "n=3,4", "--minimize", "val_loss")
    assert sorted(trial.score for trial in tr.runs()) == [0.3, 0.4]


def test_the_pruner_forecasts_the_best_value_once_trials_keep_it(project):
    rules = []

    class Watching:
        def judge(self, search, trial):
            rules.append((trial.number, search.score))

    train = looping(after="if improves: save(run.run_dir() / 'a.pt')")
    tr.tune(train, minimize="val_loss", trials=2, pruner=Watching(), verbose=False)
    assert dict(rules) == {1: "last", 2: "best"}


TORCH = """
    import copy, json, torch
    import trialrun as tr

    KEEPS = {
        "copy": lambda model: copy.deepcopy(model.state_dict()),
        "clones": lambda model: {k: v.clone() for k, v in model.state_dict().items()},
        "model": copy.deepcopy,
        "alias": lambda model: model.state_dict(),
    }

    def train(run):
        keep, end = run.hp.Choice("keep", list(KEEPS)), run.hp.Choice("end", ["load", "save"])
        model, best = torch.nn.Sequential(torch.nn.Linear(1, 1)), 9
        for epoch, loss in enumerate([3.0, 1.0, 2.0], 1):
            model[0].weight.data.fill_(loss)
            run.log({"val_loss": loss}, epoch=epoch)
            if loss < best:
                best, kept = loss, KEEPS[keep](model)
        if end == "load":
            model.load_state_dict(kept.state_dict() if keep == "model" else kept)
            kept = model.state_dict()
        torch.save(kept, run.run_dir() / "model.pt")
        run.log({"weight": (kept.state_dict() if end + keep == "savemodel" else kept)["0.weight"]})

    def test(run):
        model = torch.nn.Linear(1, run.hp.Choice("outputs", [1]))
        for epoch, loss in enumerate([3.0, 1.0, 2.0], 1):
            model.weight.data.fill_(loss)
            run.log({"val_loss": loss}, epoch=epoch)
            if epoch < 3:
                kept = copy.deepcopy(model)
        run.log({"weight": kept.eval().weight})

    def write(run):
        holds = run.hp.Choice("holds", ["weights", "data", "script"])
        model = torch.nn.Linear(1, 1)
        for epoch, loss in enumerate([3.0, 1.0, 2.0], 1):
            run.log({"val_loss": loss, "weight": 2 if holds == "data" else 1}, epoch=epoch)
            if holds == "weights":
                torch.save({"net": model.state_dict()}, run.run_dir() / f"result_{epoch}.pt")
            elif holds == "data":
                torch.save(torch.ones(2), run.run_dir() / f"z_{epoch}.pt")
            elif epoch < 3:
                torch.jit.script(model).save(run.run_dir() / "m.pt")

    studies = [tr.tune(each, minimize="val_loss", verbose=False) for each in (train, test, write)]
    trials = [trial for study in studies for trial in study.trials]
    print(json.dumps([[each.score, each.metrics["weight"]] for each in trials]))
"""


def test_a_torch_model_is_known_by_its_weights(project):
    project.write("tune.py", TORCH)
    assert json.loads(project.python("tune.py").stdout) == [[1, 1]] * 6 + [[2, 2]] * 2 + [
        [1, 1],
        [1, 1],
        [2, 2],
        [1, 1],
    ]


@pytest.mark.parametrize("measure", ["loss", "2 * loss + 1"])
def test_each_fold_keeps_a_copy_of_its_own(project, measure):
    code = f"""
        for fold in range(3):
            w = [0.0]
            best, best_w = 9.0, w[:]
            for epoch, loss in enumerate({LOSSES}, 1):
                w[0] -= 1
                error = {measure}
                run.log(dict(val_loss=loss), epoch=epoch, fold=fold)
                if error < best:
                    best, best_w = error, w[:]
            w = best_w
    """
    assert scored(as_function(textwrap.dedent(code))).score == pytest.approx(0.4)


def improving_folds(reports, heading=""):
    """Each fold's last epoch is its best, and its model is kept after the report."""
    code = f"""
        for fold in range(2):
            {heading}
            w, best, best_w = [0.0], float("inf"), None
            for epoch in range(1, 7):
                w[0] -= 1
                loss = 10.0 - epoch
                if {reports}:
                    run.log(dict(val_loss=loss), epoch=epoch, fold=fold)
                if loss < best:
                    best, best_w = loss, w[:]
            w = best_w
    """
    return as_function(textwrap.dedent(code))


@pytest.mark.parametrize(
    "train",
    [
        improving_folds("True"),
        improving_folds("epoch % 2 == 0"),
        improving_folds("epoch % 2 == 1", "print('Fold', fold)"),
    ],
)
def test_a_copy_that_is_kept_after_a_folds_last_report(project, train):
    assert scored(train).score == 4


def test_a_fold_whose_last_epochs_were_never_seen_is_not_ranked(project):
    with pytest.raises(tr.TrialrunError, match="did not report 'val_loss'"):
        tr.tune(improving_folds("epoch % 2 == 1"), minimize="val_loss", trials=9, verbose=False)


def test_looking_at_a_function_keeps_none_of_its_objects_alive(project):
    def train(run):
        best, model = 9, {run.hp.Float("x", 0, 1)}
        is_alive = weakref.ref(model)
        for loss in LOSSES:
            run.log({"val_loss": loss})
            if loss < best:
                best, best_model = loss, model.copy()
        del model
        assert is_alive() is None
        best_model.clear()

    assert scored(train).score == 0.4


def test_each_folds_final_model_goes_with_its_last_report(project):
    def train(run):
        for fold in range(3):
            for epoch, loss in enumerate(LOSSES, 1):
                run.log({"val_loss": loss}, epoch=epoch, fold=fold)
            Path(f"model-{fold}.pt").write_text("x")

    assert scored(train).score == pytest.approx(LOSSES[-1])
