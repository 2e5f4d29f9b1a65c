"""At no moment does the runs folder hold a secret, so no kill can leave one there."""

import subprocess

import pytest
from systems import SYSTEMS, on

import trialrun as tr

TRAIN = """
import json, os, subprocess, sys
from pathlib import Path
import helper
API_KEY = "hush-in-the-script-123"
n = 0
here = Path(__file__).resolve().parent
assert here == Path(helper.__file__).parent == Path("conf.json").resolve().parent == Path.cwd()
if sys.argv[1:] == ["child"]:
    sys.exit(print(n))
config = json.load(open("conf.json"))
shell = lambda line: subprocess.run(line, shell=True, stdout=subprocess.PIPE, text=True).stdout
assert shell(f"{sys.executable} train.py child") == f"{n}\\n"
assert json.loads(shell("cat conf.json")) == config
assert shell("cat .env local.yaml").count("hush" + "-") == 2
assert not shell("FIND_SECRETS")
shell("echo 1 > $(dirname $(readlink -f conf.json))/beside.txt")
print("loss:", n + config["width"] + len(config["api_token"]))
"""


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_trials_copies_of_secrets_are_not_in_the_runs_folder(project, system, tmp_path_factory):
    runs = tmp_path_factory.mktemp("runs")
    # The private folder's mounts are left out: only the trial has them, and they are in memory.
    found = f"find -P {runs} -type f -not -path '*/memory/*' MOUNTED -exec grep -l 'hus[h]-' {{}} +"
    found = found.replace("MOUNTED", "-not -path '*/tree/*'" if "overlay" in system else "")
    project.write("train.py", TRAIN.replace("FIND_SECRETS", found))
    project.write("helper.py", 'PASSWORD = "hush-in-a-module-321"')
    project.write(".env", "DB_PASSWORD=hush-from-dot-env-123")
    project.write(".gitignore", "local.yaml")
    project.write("local.yaml", "password: hush-git-ignored-789")
    project.write("conf.json", '{"width": 1, "api_token": ""}')
    project.enter = on(system)
    words = ["n=1,2", "width=10", "api_token=hush-given-456", "--minimize", "loss", "--dir", runs]
    project.cli("tune", "train.py", "--config-file=conf.json", *map(str, words))
    trials = tr.studies(dir=runs)[0].trials
    assert [(each.score, list(each.files)) for each in trials] == [
        (25, ["beside.txt"]),
        (26, ["beside.txt"]),
    ]
    assert not subprocess.run(["grep", "-rl", "hush-", runs], capture_output=True).stdout


EDITS_DOTENV = """
import os, shutil
n = 0
earlier = open(".env").read() if os.path.exists(".env") else ""
with open(".draft", "w") as draft:  # as `dotenv.set_key` does
    draft.write(f"{earlier}\\nLAST={n}")
os.replace(".draft", ".env")
os.mkdir("out")
shutil.copy(".env", "out")
open("secrets.txt", "w").write(f"found {n}")
print("loss:", n + len(earlier))
"""


@pytest.mark.parametrize("system", ["overlay", "copies, unwatched"])
def test_a_trials_version_of_a_file_of_secrets_is_not_recorded(project, system):
    project.write("train.py", EDITS_DOTENV)
    dotenv = project.write(".env", "DB_PASSWORD=hush-from-dot-env-123")
    project.write("secrets.txt", "found none")
    project.enter = on(system)
    project.cli("tune", "train.py", "n=1,2", "--minimize", "loss")
    results = [(each.score, list(each.files)) for each in tr.studies()[0].trials]
    assert results == [(34, ["secrets.txt"]), (35, ["secrets.txt"])]
    assert dotenv.read_text() == "DB_PASSWORD=hush-from-dot-env-123"
    assert not subprocess.run(["grep", "-rl", "hush-", "trialruns"], capture_output=True).stdout
