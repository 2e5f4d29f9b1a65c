"""Secrets stay out of what trialrun stores and shows, and masking changes no result."""

import base64
import json
import re

import pytest
from harness import wait_for

import trialrun as tr
from trialrun._store.masking.rules import holds_secret
from trialrun._store.masking.secrets import Secrets


def stored(project):
    """All but the runs' own outputs."""
    paths = (path for path in project.runs.rglob("*") if "files" not in path.parts)
    return b"".join(path.read_bytes() for path in paths if path.is_file()).decode(errors="replace")


def test_secrets_are_only_in_the_outputs_that_the_script_put_them_in(project):
    project.write(".env", "DB_PASSWORD=from-dot-env-123\n")
    project.write("settings.py", "API_KEY = 'in-the-source-456'")
    project.write(
        "train.py",
        """
        import os, sys, settings
        hf_token, max_tokens, tokenizer = "", 1, ""
        everything = [hf_token, open(".env").read(), settings.API_KEY]
        everything += [os.environ["MY_SECRET"], sys.argv]
        print(everything, len(settings.API_KEY))
        open("config.txt", "w").write(str(everything))
        open("harmless.txt", "w").write("shown on the page")
        assert max_tokens != 512, everything
        """,
    )
    words = ["hf_token=given-as-flag-789", "max_tokens=512", "tokenizer=bert"]
    env = {"MY_SECRET": "in-the-environment-0"}
    done = project.cli("run", *words, "--", "--password", "raw-argument-1", code=1, env=env)
    assert "given-as-flag-789" in done.stdout
    first = tr.get()
    project.cli("tune", words[0], "max_tokens=1,2", env=env)
    assert "hf_token=VALUE" in project.refused("rerun", "latest")
    assert " 17" in project.cli("rerun", "latest", words[0], env=env).stdout
    assert "password=VALUE" in project.refused("rerun", first.id, words[0])
    again = project.cli("rerun", first.id, words[0], "password=raw-argument-1", code=1, env=env)
    assert again.stdout == done.stdout
    masked = {"hf_token": "***", "settings.API_KEY": "***"}
    assert first.flags == masked | {"max_tokens": 512, "tokenizer": "bert"}
    secrets = "from-dot-env|in-the-source|given-as-flag|in-the-environment|raw-argument"
    assert not re.findall(secrets, stored(project))
    for run in tr.runs():
        assert "given-as-flag-789" in run.files["config.txt"].read_text()
        tr.view(run, save="page.html")
        page = (project.dir / "page.html").read_text()
        held = re.findall(r'href="data:[\w/-]+;base64,([^"]*)"', page)
        assert list(map(base64.b64decode, held)) == [b"shown on the page"]
        assert not re.findall(secrets, page) and "it holds a secret" in page


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("api_token", "maximum", True),
        ("ROOT_PASSWORD", "123456", True),
        ("slack_token", "xoxb-12-abc", True),
        ("pool_token", "attention", False),
        ("pool_token", "maximum,attention", False),
        ("blank_token", "<blank>", False),
        ("space_token", "@@SPACE@@", False),
        ("token", "123456", False),
        ("token", "[MASK]", False),
        ("password", "null", False),
    ],
)
def test_what_is_a_secret(name, value, secret):
    assert holds_secret(name, value) == secret


@pytest.mark.parametrize(
    ("text", "syntax", "masked"),
    [
        ("loss 0.1234567, 123456 rows, seed=123456", "text", None),
        ("DB_PASSWORD: 123456, db://me:123456@host", "text", "DB_PASSWORD: ***, db://me:***@host"),
        ("SEED = 123456; password = 123456; name = '123456'", "code", None),
        ("password = '123456'", "code", "password = '***'"),
        (
            "import postgres; x = postgres; f('postgres')",
            "code",
            "import postgres; x = postgres; f('***')",
        ),
        ("postgresql wants postgres.", "text", "postgresql wants ***."),
    ],
)
def test_a_number_or_a_word_is_masked_only_where_it_is_the_secret(text, syntax, masked):
    found, _ = Secrets(["123456", "postgres"]).mask(text.encode(), syntax)
    assert found.decode() == (masked or text)


@pytest.mark.parametrize(
    ("line", "code", "learnt"),
    [
        ('p.add_argument("--api-key", type=str, default="AAAq81zL")', True, ["AAAq81zL"]),
        ('key = os.getenv("COMET_API_KEY", "CCCq81zL")', True, ["CCCq81zL"]),
        ('DB_PASSWORD = "BBBx7$kq#92,Lm"', True, ["BBBx7$kq#92,Lm"]),
        ('url = "host?password=a1b2c3d4"; names = ["api_key", "another"]', True, ["a1b2c3d4"]),
        ('password = f"{prefix}-suffix"; token = "Enter your token"', True, []),
        ('export PASSWORD="horse battery staple"\r', False, ["horse battery staple"]),
        ("password: abc#1234 # a comment", False, ["abc#1234"]),
        ("db: {password: abcd1234, user: me}", False, ["abcd1234"]),
        ("api_key: <insert your key>\npassword: ${DB_PASSWORD}\nsecret: $OTHER_ONE", False, []),
    ],
)
def test_what_is_learnt_from_a_line(line, code, learnt):
    secrets = Secrets()
    secrets.learn(line, code)
    assert secrets.known == learnt


def test_secrets_are_learnt_from_files_that_are_not_recorded(project):
    project.write(".git/HEAD", "")
    project.write(".gitignore", "local.yaml")
    project.write(".env", "PASSWORD=at-the-top\\-1")
    project.write("src/local.yaml", "api_key: is-ignored-2")
    project.write(
        "src/train.py", "print([open(name).read() for name in ('../.env', 'local.yaml')])"
    )
    project.dir /= "src"
    project.cli("run")
    assert project.cli("output").stdout == "['PASSWORD=***', 'api_key: ***']\n"


def test_a_rerun_never_takes_another_value_for_a_masked_one(project):
    url = "postgresql://me:Zq81zLmw93@prod/db"
    project.write("flags.yml", f"default:\n  db: sqlite:///dev.db\nprod:\n  db: {url}")
    project.write(
        "train.py",
        """
        import argparse, os
        parser = argparse.ArgumentParser()
        parser.add_argument("--db", default=os.environ.get("DATABASE_URL", "sqlite:///dev.db"))
        print("loss:", len(parser.parse_args().db))
        """,
    )
    assert tr.rerun(tr.run(profile="prod")).metrics == {"loss": len(url)}
    assert "Give db=VALUE" in project.refused("rerun", tr.run(flags={"db": url}).id)
    project.cli("run", "--flags", "none", env={"DATABASE_URL": url})
    assert "Give db=VALUE" in project.refused("rerun")
    assert f"loss: {len(url)}" in project.cli("rerun", env={"DATABASE_URL": url}).stdout


def test_a_trial_that_was_stored_with_only_a_mask_is_not_resumed_as_another(project):
    project.write("train.py", "import os, time\npool = 'a'\ntime.sleep(int(os.environ['WAIT']))")
    words = ["tune", "pool=a,b", "--study", "s"]
    search = project.start(*words, env={"WAIT": "300"})
    wait_for(lambda: any(run.flags for run in tr.runs()))
    search.kill()
    search.wait()
    for path in (*project.runs.glob("_studies/s.*/trial-*"), *project.runs.glob("*/events-*")):
        path.write_text(path.read_text().replace('"pool":"a"', '"pool":"***"'))
    assert "is not resumed" in project.cli(*words, env={"WAIT": "0"}).stderr
    assert [(run.flags["pool"], run.attempt) for run in tr.Study("s").trials[1:]] == [
        ("a", 1),
        ("b", 1),
    ]


def test_a_password_changes_no_output_score_or_state(project):
    project.write("compose.yml", "a:\n  password: 123456\nb:\n  password: completed\n")
    project.write(".env", "PASSWORD=project\nOTHER_PASSWORD=attention")
    project.write(
        "train.py",
        """
        import json
        pooling, blank_token, SEED = "mean", "<blank>", 123456
        json.dump({blank_token: [0.1234567, SEED, pooling]}, open("out.json", "w"))
        print("password:", SEED)
        print("loss:", 0.1234567 * len(pooling) / 9)
        """,
    )
    study = tr.tune("train.py", {"pooling": ["attention", "a longer one"]}, minimize="loss")
    assert [trial.status for trial in study.trials] == ["completed"] * 2
    assert study.best.flags["pooling"] == "attention"
    assert study.best.output() == "password: ***\nloss: 0.1234567\n"
    project.write("train.py", "raise SystemExit('edited')")
    for run in (study.best, tr.rerun(study.best)):
        assert json.loads(run.files["out.json"].read_text()) == {
            "<blank>": [0.1234567, 123456, "attention"]
        }


@pytest.mark.parametrize("how", ["given", "declared", "function"])
def test_a_search_over_secret_choices_ends_and_resumes(project, how):
    choices = ["short", "maximum", "an-actual-key-1", "attention"]

    def train(run):
        return len(run.hp.Choice("api_token", choices))

    project.write("choices.txt", " ".join(choices))
    value = (
        "'x'" if how == "given" else "tr.hp.Choice('api_token', open('choices.txt').read().split())"
    )
    project.write(
        "train.py", f"import trialrun as tr\napi_token = {value}\nprint('loss:', len(api_token))"
    )
    work = train if how == "function" else "train.py"
    space = {"api_token": choices} if how == "given" else None
    for trials in (2, 9, 9):
        study = tr.tune(work, space, minimize="loss", study="s", trials=trials, sampler="grid")
    assert sorted(trial.score for trial in study.trials) == [5, 7, 9, 15]
    assert not re.findall("|".join(choices[1:]), stored(project) + study.summary())
    tr.view(study, save="study.html")


def test_a_rerun_takes_a_secret_from_the_users_file_or_asks_for_it(project):
    config = 'print("*** start ***")\nscale = {}\nfirst = dict(api_key="{}")\n'
    project.write("settings.py", config.format(2, "key-one-1234"))
    project.write("flags.yml", "hf_token: from-the-flags-file")
    project.write(
        "train.py",
        "from settings import *\nhf_token = ''\n"
        "print('loss:', scale * len(first['api_key'] + hf_token))",
    )
    run = tr.run()
    project.write("settings.py", "# edited\n" + config.format(50, "key-one-1234"))
    assert tr.rerun(run).metrics == run.metrics == {"loss": 62}
    project.write("settings.py", "")
    assert "'api_key' in settings.py line 3" in project.refused("rerun", run.id)
    again = tr.rerun(run, {"api_key": "key-one-1234"})
    assert (again.metrics, again.output()[:13]) == (run.metrics, "*** start ***")
    assert "key-one" not in stored(project) and "from-the-flags" not in stored(project)


def test_a_study_that_is_opened_again_asks_for_a_fixed_secret():
    tr.Study("s", minimize="loss", flags={"api_key": "key-one-1234"})
    with pytest.raises(tr.UsageError, match="does not hold the secret 'api_key'"):
        tr.Study("s").ask()
    with tr.Study("s", flags={"api_key": "key-one-1234"}).ask() as run:
        assert run.flags.api_key == "key-one-1234"
        run.finish(1)
