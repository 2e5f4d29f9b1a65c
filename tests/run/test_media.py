"""Pictures, texts, histograms, tables and sounds, by step."""

import csv
import wave

import numpy as np
import pandas
import PIL.Image
import pytest

import trialrun as tr

RED = np.zeros((5, 6, 3), np.uint8) + np.uint8([255, 0, 0])


def logged(item):
    with tr.start() as run:
        run.log({"it": item}, 3)
    [found] = tr.get(run.id).media("it")
    assert found.step == 3 and not tr.get(run.id).metrics
    return found.path


def rows(path):
    return list(csv.reader(path.open(newline="")))


def test_images_from_arrays_tensors_files_and_figures(project):
    import torch
    from matplotlib.figure import Figure

    PIL.Image.fromarray(RED).save("red.bmp")
    for image in (
        tr.Image(RED),
        tr.Image(RED / 255),
        tr.Image(RED / 127.5 - 1, range=(-1, 1)),
        tr.Image(torch.tensor(RED / 255).permute(2, 0, 1)[None].bfloat16().requires_grad_()),
        tr.Image(PIL.Image.fromarray(RED).convert("CMYK")),
        tr.Image("red.bmp"),
    ):
        assert np.array_equal(PIL.Image.open(logged(image)), RED)
    assert PIL.Image.open(logged(tr.Image(Figure((2, 1), dpi=50)))).size == (100, 50)


def test_histograms_tables_and_sounds_open_without_trialrun(project):
    histogram = tr.Histogram([0, 0, 1, 4, np.nan], bins=2)
    assert rows(logged(histogram))[1:] == [
        ["0.0", "2.0", "3"],
        ["2.0", "4.0", "1"],
        ["nan", "nan", "1"],
    ]
    project.write("t.csv", "").write_bytes("\ufeffword;n\r\n\r\n=é;-1,5\r\n".encode())
    for table in (
        tr.Table(pandas.DataFrame({"word": ["=é"], "n": [-1.5]})),
        tr.Table([{"word": "=é", "n": -1.5}]),
        tr.Table([["=é", np.float32(-1.5)]], columns=["word", "n"]),
        tr.Table({"word": {0: "=é"}, "n": {0: -1.5}}),
        tr.Table("t.csv"),
    ):
        assert rows(logged(table)) == [["word", "n"], ["'=é", "-1.5"]]
    by_class = tr.Table({"cat": {"f1": 1, "n": 2}, "dog": {"n": 3}})
    assert rows(logged(by_class)) == [["index", "cat", "dog"], ["f1", "1", ""], ["n", "2", "3"]]
    with wave.open(str(logged(tr.Audio([[0, 1, -1], [0, 0, 0.5]], 8000)))) as sound:
        samples = np.frombuffer(sound.readframes(9), "<i2").tolist()
        assert (sound.getframerate(), samples) == (8000, [0, 0, 32767, 0, -32767, 16384])


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (tr.Image(np.zeros((3, 8, 3))), "channels first or last"),
        (tr.Image(np.zeros((2, 8, 8, 3))), "log a list of images"),
        (tr.Image(np.full((8, 8), 7.5)), "values run from 7.5 to 7.5"),
        (tr.Image("absent.png"), "absent.png"),
        (tr.Audio(np.zeros(99)), "samples a second"),
        (tr.Table([[1, 2]]), "needs columns="),
        (tr.Table({"a": [1]}, columns=["b"]), "no column 'b'"),
        (tr.Table({"a": {"f1": 1}, "b": 0.5}), "these are mixed"),
        (tr.Table({"a": "xy", "b": "zw"}), "a list of one dict"),
        (tr.Image(np.eye(8, dtype=np.uint8)), "values run from 0 to 1"),
        (tr.Text(None), "a text is a string"),
    ],
)
def test_what_is_ambiguous_is_named_once_and_the_training_goes_on(capsys, item, message):
    with tr.start() as run:
        for _ in range(2):
            run.log({"it": item, "loss": 1})
    assert capsys.readouterr().err.count(message) == 1
    assert (tr.get().media(), tr.get().metrics) == ({}, {"loss": 1})


def test_a_kill_lists_only_whole_items_and_a_resumed_run_replaces_its_steps(project):
    project.write(
        "train.py",
        """
        import os, trialrun as tr
        attempt = tr.active_run().attempt
        for step in range(attempt, 4):
            tr.log({"said": [tr.Text(f"{attempt} {os.environ['MY_TOKEN']}")] * attempt}, step)
        if attempt == 1:
            [log] = tr.active_run().dir.glob("media-*")
            os.truncate(log, log.stat().st_size - 9)
            os.kill(os.getpid(), 9)
        """,
    )
    secret = {"MY_TOKEN": "hf_0123456789abcdefghijklmnopqrstuv"}
    project.cli("run", code=None, env=secret)
    assert [item.step for item in tr.get().media("said")] == [1, 2]
    project.cli("resume", "latest", env=secret)
    [copy] = tr.copy("latest", "copy")
    items = [(item.step, item.path.read_text()) for item in tr.get(copy).media("said")]
    assert items == [(1, "1 ***"), *[(2, "2 ***")] * 2, *[(3, "2 ***")] * 2]
    [gone] = tr.purge(tr.archive("latest"))
    assert not gone.dir.exists()


def test_media_of_an_unedited_scripts_event_files_and_wandb_calls(project, offline):
    project.write(
        "train.py",
        """
        import numpy as np, tensorboardX, wandb
        n, pixels = 1, np.full((3, 5, 6), 200, np.uint8)
        with tensorboardX.SummaryWriter("logs") as writer:
            writer.add_image("board/image", pixels, 7)
            writer.add_text("board/text", "<b>", 7)
            writer.add_histogram("board/histogram", np.arange(10.0), 7)
        wandb.init()
        table = wandb.Table(columns=["a"], data=[[1]])
        image = wandb.Image(pixels.transpose(1, 2, 0), caption="grey")
        wandb.log({"image": [image], "histogram": wandb.Histogram(range(10))}, step=7)
        wandb.log({"loss": 1, "table": table}, step=7)
        """,
    )
    project.cli("tune", "n=1,2", "--trials", "1", "--minimize", "loss", "--keep-files", "none")
    media = {name: item for name, [item] in tr.get().media().items()}
    assert {name: (item.kind, item.step) for name, item in media.items()} == {
        name: (name.removeprefix("board/"), 7)
        for name in ("board/image", "board/text", "board/histogram", "image", "histogram", "table")
    }
    assert media["board/text"].path.read_text() == "<b>" and media["image"].caption == "grey"
    for start in ("board/", ""):
        assert np.asarray(PIL.Image.open(media[f"{start}image"].path)).min() == 200
        assert sum(float(row[2]) for row in rows(media[f"{start}histogram"].path)[1:]) == 10


def test_tables_and_histograms_lose_nothing_and_relabel_nothing(project):
    counts = pandas.Series([7, 2], index=[3, 1], name="n")
    assert rows(logged(tr.Table(counts))) == [["index", "n"], ["3", "7"], ["1", "2"]]
    for data in ({"a": [1], "b": [2]}, pandas.DataFrame({"a": [1], "b": [2]})):
        assert rows(logged(tr.Table(data, columns=["b", "a"]))) == [["b", "a"], ["2", "1"]]
    outside = rows(logged(tr.Histogram([-5, 0.5, 9, 9], bins=[0, 1])))
    assert outside[1:] == [["-5.0", "0.0", "1"], ["0.0", "1.0", "1"], ["1.0", "9.0", "2"]]
    assert rows(logged(tr.Histogram([1, 1 + 3e-16])))[1][2] == "2"
    PIL.Image.fromarray(np.eye(5, dtype=np.uint8)).save("mask.png")
    assert np.asarray(PIL.Image.open(logged(tr.Image("mask.png", range=(0, 1))))).max() == 255


def test_an_item_with_no_step_has_that_of_the_metrics_beside_it(project, offline):
    project.write(
        "train.py",
        """
        import pandas, trialrun as tr, wandb
        wandb.init()
        for step in range(1, 7):
            tr.log({"loss": 1} | ({} if step % 3 else {"text": tr.Text("a")}))
            wandb.log({"score": 1} | ({} if step % 2 else {"table": pandas.DataFrame({"a": [1]})}))
        """,
    )
    project.cli("run")
    steps = {name: [item.step for item in items] for name, items in tr.get().media().items()}
    assert steps == {"text": [3, 6], "table": [2, 4, 6]}
