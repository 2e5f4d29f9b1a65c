"""An option that hides a secret's name leaks nothing, and no route trains with a mask."""

import html
import re
import shlex

import pytest
from harness import wait_for

import trialrun as tr
from trialrun._api.secret_options import snapshot_of
from trialrun._exec.targets.find_target import find_script
from trialrun._store.masking.secrets import Secrets

PARSER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument({})
parser.add_argument("--lr", default=0.1, type=float)
args = parser.parse_args()
print("got", args.token)
print("loss:", args.lr * len(args.token))
"""


def everything(project):
    return b"".join(path.read_bytes() for path in project.runs.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("declaration", "words", "hidden"),
    [
        ('p.add_argument("-t", "--token")', "-t swordfish", "-t ***"),
        ('p.add_argument("--token", "-t")', "-tswordfish -x other", "-t*** -x other"),
        ('p.add_argument("-t", "--token")', "-t=swordfish", "-t=***"),
        ('p.add_argument("--token")', "--tok swordfish", "--tok ***"),
        ('p.add_argument("-k", type=str, dest="api_key")', "-k swordfish", "-k ***"),
        ('p.add_argument("token")', "Vb72mQx90Lkw mnist", "*** mnist"),
        ('@click.option("-k", "api_key")', "-k swordfish", "-k ***"),
        ('def main(token: str = typer.Option("", "-t")): ...', "-t swordfish", "-t ***"),
        ('flags.DEFINE_string("token", "", "", short_name="t")', "-t swordfish", "-t ***"),
        ('p.add_argument("-t", "--task"); p.add_argument("--token")', "-t translate", None),
        ('p.add_argument("-t", "--tokenizer")', "-t gpt2-large", None),
    ],
)
def test_the_source_says_which_option_sets_a_secret(project, declaration, words, hidden):
    project.write("train.py", declaration)
    project.write("upload.py", 'p.add_argument("-t", "--token")')
    script, secrets = find_script("train.py", None, words.split()), Secrets()
    snapshot_of(script, {}, secrets, project.runs, may_probe=False)
    assert secrets.hide_arguments(script.arguments) == (hidden or words).split()


def test_a_short_option_is_masked_in_a_run_that_is_killed_before_it_parses(project):
    waits = "import sys, time\nprint(sys.argv, flush=True)\ntime.sleep(300)"
    project.write("train.py", waits + PARSER.format('"-t", "--token"'))
    project.write("launch.sh", "python train.py -t Vb72mQx90Lkw")
    process = project.start("run", "train.py", "--", "-t", "Vb72mQx90Lkw")
    wait_for(lambda: any("train.py" in run.output() for run in tr.runs()))
    process.kill()
    process.wait()
    assert b"Vb72" not in everything(project)
    project.write("train.py", PARSER.format('"-t", "--token"'))
    wait_for(lambda: tr.get().status != "running")
    assert "token=VALUE" in project.refused("resume", tr.get().id)
    assert "got Vb72mQx90Lkw" in project.cli("resume", tr.get().id, "token=Vb72mQx90Lkw").stdout
    assert b"Vb72" not in everything(project)


def test_a_parser_that_is_built_at_run_time_is_asked(project):
    project.write("train.py", PARSER.format('*("-" + name for name in "t -token".split())'))
    run = tr.run("train.py", args=["-t", "swordfish"])
    with pytest.raises(tr.UsageError, match="token=VALUE"):
        tr.rerun(run)
    with pytest.raises(tr.UsageError, match="real value"):
        tr.rerun(run, {"token": "***"})
    assert tr.rerun(run, {"token": "swordfish"}).metrics == run.metrics == {"loss": 0.9}
    project.cli("tune", "train.py", "lr=1,2", "t=swordfish", "--minimize", "loss")
    assert b"swordfish" not in everything(project)


def test_the_pages_command_is_refused_until_the_secret_is_put_in(project):
    project.write("train.py", 'lr = 0.1\nurl = ""\nprint("loss:", lr * len(url))')
    url = "https://example.invalid/a?token=Vb72mQx90Lkw"
    project.cli("tune", "lr=1,2", f"url={url}", "--minimize", "loss", "--trials", "1")
    tr.view(tr.studies()[0], save="page.html")
    page = (project.dir / "page.html").read_text()
    assert "in place of each ***" in page
    command = html.unescape(re.search(r"<code>trialrun (tune .*?)</code>", page)[1])
    command = command.replace("--trials 1", "--trials 2")
    assert "Give the real value" in project.refused(*shlex.split(command))
    project.cli(*shlex.split(command.replace("***", "Vb72mQx90Lkw")))
    assert sorted(trial.score for trial in tr.studies()[0].trials) == [len(url), 2 * len(url)]


@pytest.mark.parametrize(
    "start",
    [
        lambda: tr.run("train.py", {"token": "***"}),
        lambda: tr.run("train.py", args=["--token", "***"]),
        lambda: tr.run(command="python train.py --token=***"),
        lambda: tr.run("train.py", flags_file="masked.yml"),
        lambda: tr.tune("train.py", {"token": ["***1f2e3d4c", "***"]}, minimize="loss"),
        lambda: tr.tune("train.py", candidates=[{"token": "***"}], minimize="loss"),
        lambda: tr.tune(lambda run: len(run.flags.token), flags={"token": "***"}, minimize="x"),
        lambda: tr.tune(lambda run: len(run.flags.token), {"token": ["***"] * 2}, minimize="x"),
    ],
)
def test_a_mask_is_refused(project, start):
    project.write("train.py", PARSER.format('"--token"'))
    project.write("masked.yml", "token: '***'")
    with pytest.raises(tr.UsageError, match="Give the real value"):
        start()
    assert not [run for run in tr.runs() if run.metrics or run.score]


def test_stars_that_are_no_mask_are_taken(project):
    project.write("train.py", 'rule, title = "***", ""\nprint("loss:", len(rule + title))')
    assert tr.run("train.py", {"rule": "***", "title": "*** A ***"}).metrics == {"loss": 12}


def test_masked_source_is_never_run(project):
    project.write("keys.py", 'API_KEY = "Vb72mQx90Lkw"')
    project.write("config.yaml", "password: swordfish")
    project.write("train.py", 'import keys\nconfig = ""\nprint("loss:", len(keys.API_KEY))')
    run = tr.run("train.py")
    with pytest.raises(tr.UsageError, match=f"trialrun rerun {run.id}"):
        tr.run(run.source["train.py"])
    with pytest.raises(tr.UsageError, match=r"config\.yaml in the record"):
        tr.run("train.py", {"config": str(run.source["config.yaml"])})
    project.write("keys.py", run.source["keys.py"].read_text())
    with pytest.raises(tr.UsageError, match=r"'API_KEY' in keys\.py line 1"):
        tr.rerun(run)


def test_a_study_is_not_resumed_with_another_address_around_the_secret(project):
    def search(url):
        return tr.tune(lambda run: 1, flags={"url": url}, minimize="x", study="s", trials=1)

    search("https://example.invalid/a.csv?token=Vb72mQx90Lkw")
    assert len(search("https://example.invalid/a.csv?token=renewed123").trials) == 1
    with pytest.raises(tr.UsageError, match=r"b\.csv"):
        search("https://example.invalid/b.csv?token=Vb72mQx90Lkw")


def test_a_warm_start_takes_no_masked_value(project):
    seen = []

    def train(run):
        seen.append(run.hp.Choice("api_token", ["first-key-1", "second-key-22"]))
        return len(seen[-1]) * run.hp.Float("lr", 1, 2)

    for study, earlier in ("a", None), ("b", "a"):
        tr.tune(train, minimize="x", study=study, warm_start=earlier, trials=2, sampler="random")
    with tr.Study("b").ask() as run:
        run.finish(train(run))
    assert len(seen) == 5 and set(seen) <= {"first-key-1", "second-key-22"}


def test_a_records_flags_are_not_read_back_with_their_masks(project):
    with tr.start(flags={"api_key": "Vb72mQx90Lkw", "rule": "***"}) as run:
        assert run.flags == {"api_key": "Vb72mQx90Lkw", "rule": "***"}
    with tr.start(flags=tr.get().flags) as run, pytest.raises(tr.UsageError, match="'api_key'"):
        _ = run.flags
