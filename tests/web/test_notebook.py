import math
from urllib.request import urlopen

import pytest
from IPython.core.formatters import DisplayFormatter

import trialrun as tr


@pytest.fixture
def study():
    def objective(run):
        x, y = run.hp.Float("x", 0, 1), run.hp.Choice("y", ["a", "b"])
        for epoch in (1, 2, 3):
            run.log({"loss": x / epoch, "val_loss": x + len(y) / epoch}, 10 * epoch, epoch=epoch)

    return tr.tune(objective, minimize="val_loss", trials=12, sampler="random", pruner="none")


def displayed(value):
    return DisplayFormatter().format(value)[0]["text/html"]


def test_records_and_studies_display_themselves_without_a_script(study):
    best = study.best
    assert f"{best.flags['x']:.4g}" in displayed(best) and "<svg" in displayed(best)
    assert displayed(study.trials).count("<tr>") == 13
    assert "12 completed" in displayed(study) and f"trial {best.trial}" in displayed(study)
    assert "<table>" in displayed(tr.runs("x > 2"))
    assert "<script" not in displayed(best) + displayed(study)


def test_plot_returns_a_figure(study):
    best = study.best
    loss, val_loss = best.plot().data
    assert (loss.name, loss.x, val_loss.yaxis) == ("loss", (1, 2, 3), loss.yaxis)
    assert list(val_loss.y) == best.history("val_loss").values.tolist()
    figure = best.plot("loss", x="step", smoothing=0.5, log=True)
    assert figure.data[0].x == (10, 20, 30) and figure.layout.yaxis.type == "log"
    assert figure.data[0].y[1] == pytest.approx((0.5 * loss.y[0] + loss.y[1]) / 1.5)
    assert len(study.trials.plot("loss").data) == 12
    assert study.plot().data[0].y[-1] == best.score
    for kind in ("curves", "parallel", "flags", "importance", "timeline"):
        assert study.plot(kind).data


def test_a_plot_marks_what_is_no_number():
    with tr.start() as run:
        run.log({"loss": 1}), run.log({"loss": math.nan})
    line, marks = tr.get().plot().data
    assert line.y == (1, None) and marks.text == ("NaN",) and marks.yaxis != line.yaxis


def test_a_plot_that_cannot_be_is_refused(study):
    for call, message in (
        (lambda: study.best.plot("los"), "Did you mean 'loss'"),
        (lambda: study.best.plot(x="time "), "x is one of step, epoch, time"),
        (lambda: study.best.plot(smoothing=1), "from 0 to below 1"),
        (lambda: study.plot("paralel"), "Did you mean 'parallel'"),
        (lambda: tr.Records().plot(), "nothing to plot"),
        (lambda: tr.Study("new", minimize="loss").plot(), "too few results"),
        (lambda: tr.view(study.trials), "For several, use compare"),
    ):
        with pytest.raises(tr.UsageError, match=message):
            call()


def test_python_opens_and_saves_pages(study, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    for url, heading in (
        (tr.view(study), study.name),
        (tr.view(study, save="out/study.html"), study.name),
        (tr.view(study.best), f"{study.name} #{study.best.trial}"),
        (tr.compare(study.top(3)), "3 runs"),
        (tr.ui(), "Runs"),
    ):
        with urlopen(url) as answer:
            assert f"<h1>{heading}</h1>" in answer.read().decode()
