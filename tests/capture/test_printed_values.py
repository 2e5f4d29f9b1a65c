"""Numbers as frameworks spell them, values that are no numbers, repeats, and rival series."""

import math

import pytest

import trialrun as tr
from trialrun.integrations._mirror import Mirror


def trial(*lines, minimize="val_loss", **options):
    def train(run):
        print(*lines, sep="\n")

    tr.tune(train, minimize=minimize, trials=1, **options)
    return tr.get()


def curve(record, name="val_loss"):
    return ["nan" if math.isnan(each) else each for each in record.history(name).values.tolist()]


SPELLINGS = {
    "tensor(0.7, device='cuda:0', grad_fn=<DivBackward0>)": 0.7,
    "tensor([7.], dtype=torch.float64)": 7,
    "tensor(0.7, device='cuda:0', dtype=torch.float16,\n       grad_fn=<MeanBackward0>)": 0.7,
    "tf.Tensor(0.7, shape=(), dtype=float32)": 0.7,
    "<tf.Tensor: shape=(), dtype=float32, numpy=0.7>": 0.7,
    "<tf.Tensor: shape=(1,), dtype=float32, numpy=array([0.7], dtype=float32)>": 0.7,
    "<tf.Variable 'v:0' shape=() dtype=float32, numpy=0.7>": 0.7,
    "np.float32(0.7)": 0.7,
    "np.int64(7)": 7,
    "array([0.7])": 0.7,
    "array(0.7, dtype=float32)": 0.7,
    "Array(0.7, dtype=float32, weak_type=True)": 0.7,
    "Tensor(shape=[], dtype=float32, place=Place(gpu:0), stop_gradient=False,\n       0.7)": 0.7,
    "Tensor(shape=[], dtype=Float32, value= 0.7)": 0.7,
    "Decimal('0.7')": 0.7,
    "[0.7]": 0.7,
    "[[0.7]]": 0.7,
    "(0.7,)": 0.7,
    "[1] 0.7": 0.7,
    "7.0f0": 7,
    "1.0f-3": 0.001,
    "Float32(0.7)": 0.7,
    "Float32[0.7]": 0.7,
    "\N{MINUS SIGN}0.7": -0.7,
    "Inf16": math.inf,
    "-Inf": -math.inf,
    "NaN32": "nan",
    "tensor(nan)": "nan",
    "tensor([0.1, 0.2])": "nan",
    "0.7.1": "nan",
    "diverged": "nan",
}


def test_spellings():
    lines = [f"epoch {at} val_loss: {text} acc: 0.5" for at, text in enumerate(SPELLINGS)]
    record = trial(*lines)
    assert list(zip(SPELLINGS, curve(record), strict=True)) == list(SPELLINGS.items())
    assert record.metrics.keys() == {"val_loss", "acc"} and len(curve(record, "acc")) == len(lines)


@pytest.mark.parametrize(
    "lines",
    [
        *(
            ["epoch 1 val_loss: 0.1", f"epoch 2 val_loss: {word}"]
            for word in ("NA", "None", "NA_real_", "NULL", "missing", "nothing", "", "n/a", "?!")
        ),
        ["epoch 1 val_loss 0.1", "epoch 2 val_loss None"],
        ["val loss=0.1", "val loss=None"],
        ['{"val_loss": 0.1}', '{"val_loss": null}'],
        ["{'val_loss': 0.1}", "{'val_loss': None}"],
        ['[1] "val_loss: 0.1"', '[1] "val_loss: NA"'],
        ["epoch  loss  val_loss", "1  0.5  0.1", "2  0.5  NA"],
        ["| val_loss | 0.1 |", "----", "| val_loss | None |", "----"],
    ],
    ids=lambda lines: lines[-1],
)
def test_a_last_value_that_is_no_number_is_nan(lines):
    record = trial(*lines)
    assert curve(record) == [0.1, "nan"] and math.isnan(record.score)


@pytest.mark.parametrize(
    ("group", "last"),
    [(r"(\S+)", "NA"), (r"(\S+)", "oops"), ("([0-9.]+)", "NA"), ("([0-9.]+)", "nan")],
)
def test_a_pattern_with_no_number(group, last):
    lines = ["we got 0.1 here", f"we got {last} here"]
    record = trial(*lines, metrics={"val_loss": f"got {group} here"})
    assert curve(record) == [0.1, "nan"]


def test_a_pattern_reads_a_tensor():
    record = trial("got tensor(0.5, device='cuda:0')", metrics={"val_loss": r"got (\S+)"})
    assert record.score == 0.5


@pytest.mark.parametrize("source", ["log", "print", "tracker"])
@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ([0.1, None], [0.1, "nan"]),
        ([0.1, "failed"], [0.1, "nan"]),
        ([0.5, None, None, 0.3], [0.5, 0.3]),
        ([None, None, 0.5, None, None, 0.3, None], [0.5, 0.3]),
        ([None, 0.5, None, 0.3, None, None], [0.5, 0.3, "nan"]),
    ],
    ids=str,
)
def test_epochs_that_are_not_evaluated(source, given, wanted):
    def train(run):
        mirror = Mirror()
        for epoch, value in enumerate(given):
            if source == "log":
                run.log({"val_loss": value}, epoch=epoch)
            elif source == "tracker":
                mirror.metrics({"val_loss": value, "epoch": epoch})
            else:
                print(f"epoch {epoch} val_loss: {value}")

    [record] = tr.tune(train, minimize="val_loss", trials=1, pruner="threshold:upper=9").trials
    assert record.status == "completed" and curve(record) == wanted


def test_a_last_none_counts_however_the_script_exits(project):
    script = "import os, trialrun as tr\ntr.log({'loss': 0.1})\ntr.log({'loss': None})\nos._exit(0)"
    project.write("train.py", script)
    project.cli("tune", "train.py", "--minimize", "loss", "--trials", "1", code=None)
    assert tr.get().status == "failed" and "was no number" in tr.get().error


@pytest.mark.parametrize(
    "remark",
    [
        "val_loss 0.3456 is the best so far",
        "Saving the model with val_loss: 0.35",
        "val_loss 0.2 is still the best",
        "val_loss improved from 0.5 to 0.3456",
        "val_loss did not improve from 0.2",
        "val_loss decreased, so we go on",
        "monitoring val_loss: yes",
        "resume: None",
    ],
)
def test_a_remark_adds_no_point(remark):
    record = trial("epoch 1 val_loss: 0.2", "epoch 2 val_loss: 0.3456", remark)
    assert curve(record) == [0.2, 0.3456] and list(record.metrics) == ["val_loss"]
    assert record.status == "completed"


def test_a_reading_beside_a_remark_is_a_point():
    record = trial(
        "epoch 1 val_loss: 0.2 (improved from inf)",
        "epoch 2 val_loss: 0.2, the best so far",
        "epoch 3 val_loss: 0.4 did not improve from 0.2",
    )
    assert curve(record) == [0.2, 0.2, 0.4]


def test_further_shapes():
    record = trial(
        "Episode 20 1PE: 9.8 score: 4/20 = 20.00%", "Mean reward per episode: 3.5", minimize="1PE"
    )
    assert record.metrics == {"1PE": 9.8, "score": 20, "mean_reward_per_episode": 3.5}
    assert record.history("1PE").epochs.tolist() == [20]


def test_the_limit_on_names_hides_none_that_the_search_follows():
    lines = [f"class_{k}_acc: 0.5" for k in range(600)]
    lines += ["[a] loss: 1.5", "[b] loss: 2.5", "fpr: 0.01"]
    record = trial(*lines, minimize="b_loss", require="fpr < 0.1")
    assert (record.status, record.score, record.metrics["fpr"]) == ("completed", 2.5, 0.01)


@pytest.mark.parametrize(
    "lines",
    [
        ["loss: 0.7", "Value loss: 0.1"],
        ["Policy loss: 0.1", "Value loss: 0.2", "loss: 0.7"],
        ["Training:", "loss: 0.1", "Validation:", "loss: 0.7"],
        ["Validation:", "loss: 0.7", "Training:", "loss: 0.1"],
    ],
    ids=str,
)
def test_the_series_that_is_surely_meant(lines):
    record = trial(*lines * 2, minimize="loss")
    assert record.status == "completed" and curve(record, "loss") == [0.7, 0.7]


@pytest.mark.parametrize(
    ("lines", "choices"),
    [
        (["Policy loss: 0.1", "Value loss: 0.7"], ["policy_loss", "value_loss"]),
        (["[rank0] loss: 0.1", "[rank1] loss: 0.7"], ["rank0_loss", "rank1_loss"]),
        (["Validation:", "loss: 0.1", "Test:", "loss: 0.7"], ["validation_loss", "test_loss"]),
        (["epoch 1 loss: 0.1", "Testing", "loss: 0.7"], ["loss_1", "testing_loss"]),
        (["loss: 0.1 loss: 0.7"], ["loss_1", "loss_2"]),
    ],
    ids=str,
)
def test_rival_series_are_refused_with_names_that_work(lines, choices):
    with pytest.raises(tr.UsageError, match=f"name one of {', '.join(choices)}"):
        trial(*lines, minimize="loss")
    for name, value in zip(choices, (0.1, 0.7), strict=True):
        assert curve(trial(*lines * 2, minimize=name), name) == [value, value]


def test_a_fold_that_ends_with_no_number_makes_the_mean_nan():
    folds = {1: (0.1, "NA"), 2: (0.3, 0.2)}
    lines = [
        f"Fold {k}\nepoch 1 val_loss: {a}\nepoch 2 val_loss: {b}" for k, (a, b) in folds.items()
    ]
    assert math.isnan(trial(*lines).score)
