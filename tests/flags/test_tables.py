import pandas as pd
import pytest

import trialrun as tr

ROWS = [{"lr": 0.5, "units": 64, "opt": "adam"}, {"lr": 0.025, "units": 128, "opt": "sgd"}]


def tried(candidates, **options):
    def train(run):
        run.hp.Float("lr", 0, 1, default=0.1), run.hp.Int("units", 1, 9), run.hp.Fixed("opt", "x")

    return [trial.flags for trial in tr.tune(train, candidates=candidates, **options).trials]


def saved(project, data):
    (project.dir / "rows.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return "rows.csv"


@pytest.mark.parametrize(
    "data",
    [
        "lr,units,opt\n0.5,64,adam\n0.025,128,sgd\n",
        "\ufefflr,units,opt\r\n0.5,64,adam\r\n\r\n2.5e-2,128.0,sgd\r\n,,\r\n",
        "lr;units;opt\n0,5;64;adam\n0,025;128;sgd\n",
        "sep=;\nlr;units;opt\n0,5;64;adam\n0,025;128;sgd\n",
        "My sweep, second try\n\nlr,units,opt\n0.5,64,adam\n0.025,128,sgd\n",
        "My sweep;;\n;;\nlr;units;opt;\n0,5;64;adam;\n0,025;128;sgd;\n",
        'lr,units,opt\n"0,5",64,adam\n"0,025",128,sgd\n',
        "lr\tunits\topt\n0.5\t64\tadam\n0.025\t128\tsgd\n".encode("utf-16"),
        ",lr,units,opt\n0,0.5,64,adam\n1,0.025,128,sgd\n",
        "LR, Units, Opt\n0.5, 64, adam\n0.025, 128, sgd",
    ],
)
def test_a_table_as_people_save_it(project, data):
    assert tried(saved(project, data)) == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("lr,units\n", "no rows"),
        ("0.5,64\n0.1,32\n", "Add a header"),
        ("lr,lr\n1,2\n", "'lr' twice"),
        ("lr,units\n0.1,2\n0.2,3\n0,5,64\n", "line 4 has 3 cells under 2 names"),
        ("lr,units\n0,5,64\n0,1,32\n", "3 cells under 2 names"),
        ("lr;units\n1;1,024\n", "thousands separator"),
        ("lr,units\n0.5,lots\n", "'lots' from rows.csv line 2"),
        (b"PK\x03\x04\x00\x00", "not text"),
    ],
)
def test_an_unclear_table_names_the_cause(project, data, message):
    with pytest.raises(tr.UsageError, match=message):
        tried(saved(project, data))
    assert not tr.runs()


def test_a_data_frame_keeps_its_types_and_blanks_take_defaults():
    frame = pd.DataFrame({"lr": [0.5, None], "units": [64, 128]})
    assert tried(frame) == [
        {"lr": 0.5, "units": 64, "opt": "x"},
        {"lr": 0.1, "units": 128, "opt": "x"},
    ]


def test_a_table_resumes_by_content_and_keeps_its_repeats():
    assert tried([ROWS[0], ROWS[0]], study="s") == [ROWS[0], ROWS[0]]
    assert tried([ROWS[1], ROWS[0], ROWS[0]], study="s") == [ROWS[0], ROWS[0], ROWS[1]]
    assert len(tried([{"units": n} for n in range(10)], sample=0.3)) == 3


def test_the_command_checks_every_row_first(project):
    project.write("train.py", "lr = 0.1\nlabel = 'a'\nprint('loss:', lr)")
    project.write("rows.csv", "lr,label\n0.5,007\nfast,b\n")
    assert "rows.csv line 3" in project.refused("tune", "--candidates", "rows.csv")
    assert not tr.runs() and not tr.studies()
    project.write("rows.csv", "LR,label\n0.5,007\n2,1.10\n")
    project.cli("tune", "--candidates", "rows.csv")
    assert [run.flags for run in tr.runs()] == [
        {"lr": 2.0, "label": "1.10"},
        {"lr": 0.5, "label": "007"},
    ]
