"""A given value reaches every process that reads it, and the user's files stay as they are."""

import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest
from harness import wait_for
from systems import on

import trialrun as tr

CONSTANT = "LR = 0.1"
OPTION = """
parser = argparse.ArgumentParser()
parser.add_argument("--LR", type=float, default=0.1)
parser.add_argument("--child", action="store_true")
LR = parser.parse_args().LR
"""
HEAD = "import argparse, os, subprocess, sys\n"
AGAIN = {
    "exec": "os.execv(sys.executable, [sys.executable, '-u', *sys.argv])",
    "child": "subprocess.run([sys.executable, __file__, '--child'], check=True)",
    "bare environment": "subprocess.run([sys.executable, __file__], env={'AGAIN': '1'})",
    "shell": "os.environ['PYTHONPATH'] = '.'; os.system(f'{sys.executable} -Bm train')",
    "import": "subprocess.run([sys.executable, '-c', 'import train'], check=True)",
}


def write_relaunch(project, declaration, again):
    launch = f"os.environ['AGAIN'] = '1'; {again}"
    body = f"if 'AGAIN' in os.environ:\n    print('loss:', LR)\nelse:\n    {launch}\n"
    return project.write("train.py", f"{HEAD}{declaration}\n{body}")


def losses():
    return [(record.flags["LR"], record.metrics["loss"]) for record in tr.runs()[::-1]]


@pytest.mark.parametrize("again", AGAIN)
@pytest.mark.parametrize("declaration", [CONSTANT, OPTION], ids=["constant", "option"])
def test_a_run_that_starts_its_script_again(project, declaration, again):
    script = write_relaunch(project, declaration, AGAIN[again])
    before = script.read_text()
    project.cli("run", "LR=0.5")
    assert losses() == [(0.5, 0.5)] and script.read_text() == before and not tr.get().files
    assert project.python("train.py").stdout == "loss: 0.1\n"


def test_a_launcher_that_leaves_the_parsing_to_its_child(project):
    launch = "if not os.getenv('AGAIN'):\n    os.environ['AGAIN'] = '1'\n    "
    launch += "sys.exit(subprocess.call([sys.executable, *sys.argv]))\n"
    project.write("train.py", f"{HEAD}{launch}{OPTION}print('loss:', LR)")
    project.cli("tune", "LR=0.2,0.5", "--minimize", "loss")
    assert losses() == [(0.2, 0.2), (0.5, 0.5)]


def test_a_childs_own_arguments_and_options_are_its_own(project):
    project.write("other.py", f"{HEAD}{OPTION}print('other:', LR)")
    children = "[subprocess.run([sys.executable, *x.split()]) for x in ('other.py', __file__ + "
    write_relaunch(project, OPTION, f"{children}' --LR 7')]")
    record = tr.run("train.py", {"LR": 0.5})
    assert (record.flags["LR"], record.metrics) == (0.5, {"other": 0.1, "loss": 7})


def test_arguments_that_are_passed_on_bring_the_flags(project):
    project.write("other.py", f"{HEAD}{OPTION}print('loss:', LR)")
    write_relaunch(project, OPTION, "subprocess.run([sys.executable, 'other.py', *sys.argv[1:]])")
    assert tr.run("train.py", {"LR": 0.5}).metrics["loss"] == 0.5


def test_a_python_of_another_environment(project, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    again = f"subprocess.run(['{tmp_path}/bare/bin/python', __file__], check=True)"
    write_relaunch(project, CONSTANT, again)
    assert tr.run(flags={"LR": 0.5}).metrics["loss"] == 0.5
    write_relaunch(project, OPTION, again)
    assert "Run trialrun in that environment" in project.cli("run", "LR=0.5", code=1).stderr


def test_a_python_that_skips_its_start_up_is_refused(project):
    write_relaunch(project, CONSTANT, "subprocess.run([sys.executable, '-I', __file__])")
    assert "Leave out -I" in project.refused("run", "LR=0.5")


def test_the_environments_own_start_up_module_still_runs(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins\nbuiltins.OFFSET = 2")
    write_relaunch(project, "LR = 0.1\nLR += OFFSET", AGAIN["import"])
    project.cli("run", "LR=0.5", env={"PYTHONPATH": str(tmp_path)})
    assert tr.get().metrics["loss"] == 2.5


@pytest.mark.parametrize(("command", "rates"), [("run", "0.5"), ("tune", "0.5,0.7")])
def test_a_settings_module_keeps_its_lines_and_its_cached_bytecode(project, command, rates):
    text = "# coding: latin-1\nNAME = 'é'; SIZES = [\n    1,\n    2,\n]\nLR = 0.1\n"
    text += "import sys\nLINE = sys._getframe().f_lineno\n"
    Path("config.py").write_bytes(text.replace("\n", "\r\n").encode("latin-1"))
    project.write("fit.py", "from config import *\nprint(ascii(NAME), SIZES, LR, LINE)")
    project.write("train.py", f"{HEAD}import config\nsubprocess.run([sys.executable, 'fit.py'])")
    plain = project.python("train.py", env={"PYTHONDONTWRITEBYTECODE": ""}).stdout
    given = ["config.NAME=λ", "config.SIZES=[3]", f"config.LR={rates}"]
    project.cli(command, "train.py", *given)
    assert tr.runs()[-1].output().strip() == r"'\u03bb' [3] 0.5 8"
    assert project.python("train.py").stdout == plain


READERS = {
    "python": "subprocess.run([sys.executable, 'fit.py'], check=True)",
    "word": "subprocess.run(['sed', '-n', 's/LR/loss/p', 'c.yaml'], check=True)",
    "shell": "os.system('cat c.yaml | sed -n s/LR/loss/p')",
    "script": "subprocess.run(['sh', 'fit.sh'], check=True)",
}


def write_reader(project, reader, opens):
    project.write("c.yaml", "LR: 0.1\napi_key: made-up-0123456789\n")
    project.write("fit.py", "import yaml\nprint('loss:', yaml.safe_load(open('c.yaml'))['LR'])")
    project.write("fit.sh", "sed -n s/LR/loss/p c.yaml")
    opening = "open(sys.argv[1]).close()" if opens else ""
    project.write("train.py", f"{HEAD}{opening}\n{READERS[reader]}")


@pytest.mark.parametrize("system", ["overlay", "copies"])
@pytest.mark.parametrize("reader", READERS)
def test_a_child_reads_the_configuration(project, reader, system):
    write_reader(project, reader, opens=reader == "script")
    project.enter = on(system)
    project.cli("tune", "train.py", "LR=0.2,0.3", "--minimize", "loss", "--", "c.yaml")
    expected = [(0.2, 0.2), (0.3, 0.3)]
    if (reader, system) == ("script", "copies"):
        refused = project.cli("run", "train.py", "LR=0.5", "--", "c.yaml", code=2)
        assert "Name the file as a word" in refused.stderr
    else:
        project.cli("run", "train.py", "LR=0.5", "--", "c.yaml")
        expected.append((0.5, 0.5))
    assert losses() == expected and not any(record.files for record in tr.runs())
    assert Path("c.yaml").read_text().startswith("LR: 0.1")
    assert subprocess.run(["grep", "-r", "0123456789", "trialruns"]).returncode == 1


FOLDER_COPIES = {
    "cp": "os.system('mkdir out && cp -r conf out/')",
    "a glob": "os.system('mkdir -p out/conf; cp conf/* out/conf')",
    "tar": "os.system('mkdir out; tar cf - conf | tar xf - -C out')",
    "copytree": "import shutil; shutil.copytree('conf', 'out/conf')",
    "tarfile": "from shutil import *; unpack_archive(make_archive('a', 'tar', '.', 'conf'), 'out')",
}


@pytest.mark.parametrize(
    ("copying", "system"),
    [("cp", "overlay"), ("tar", "overlay"), *((each, "copies") for each in FOLDER_COPIES)],
)
def test_a_copy_of_the_configurations_folder_has_the_values(project, copying, system):
    project.write("conf/c.yaml", "LR: 0.1\n")
    training = "print(open('out/conf/c.' + 'yaml').read().replace('LR', 'loss'))"
    project.write("train.py", f"{HEAD}{FOLDER_COPIES[copying]}\n{training}")
    project.enter = on(system)
    project.cli("run", "LR=0.125", "--config-file", "conf/c.yaml")
    assert losses() == [(0.125, 0.125)] and Path("conf/c.yaml").read_text() == "LR: 0.1\n"


@pytest.mark.parametrize("system", ["overlay", "copies"])
def test_a_shell_script_that_computes_the_files_name(project, system):
    project.write("c.yaml", "LR: 0.1\n")
    project.write("fit.sh", 'name=c\nsed s/LR/loss/ "$name".y*')
    project.write("train.py", f"{HEAD}open(sys.argv[1])\nos.system('sh fit.sh')")
    project.enter = on(system)
    if system == "copies":
        assert "a changed copy of c.yaml" in project.refused("run", "LR=0.5", "--", "c.yaml")
        project.write("fit.sh", "echo LR: 0.5 | sed s/LR/loss/")  # it leaves the file alone
    project.cli("run", "LR=0.5", "--", "c.yaml")
    assert losses()[-1] == (0.5, 0.5)


def test_git_sees_the_users_file(project):
    project.write("c.yaml", "LR: 0.1\n")
    project.call(["sh", "-c", "git init -q && git add c.yaml"])
    project.write("fit.sh", "git diff --exit-code && sed s/LR/loss/ c.yaml")
    code = "open(sys.argv[1])\nos.system('git diff c.yaml')\nos.system('sh fit.sh')"
    project.write("train.py", HEAD + code)
    project.enter = on("overlay")
    assert project.cli("run", "LR=0.5", "--", "c.yaml").stdout == "loss: 0.5\n"


@pytest.mark.parametrize(("command", "rates"), [("run", "LR=0.5"), ("tune", "LR=0.5,0.6")])
def test_a_projects_module_wins_over_one_that_only_trialrun_has_imported(project, command, rates):
    names = "select, signal, random, logging, token, platform, queue, yaml, dis, time"
    for name in names.split(", "):
        project.write(f"{name}.py", "OWN = True")
    show = f"import {names}\nprint([m.__name__ for m in ({names}) if hasattr(m, 'OWN')])\n"
    project.write("child.py", show)
    project.write("c.yaml", "LR: 0.1")
    start = "import os, sys\nos.system(f'{sys.executable} child.py')\n"
    project.write("train.py", f"{start}{show}open(sys.argv[1])")
    plain = project.python("-u", "train.py", "c.yaml").stdout
    done = project.cli(command, "train.py", rates, "--", "c.yaml")
    assert "'random'" in plain and "warning" not in done.stderr
    assert {record.output() for record in tr.runs()} == {plain}


def test_a_child_that_never_opens_the_file_is_no_excuse(project):
    project.write("c.yaml", "LR: 0.1")
    project.write("train.py", f"{HEAD}subprocess.run([sys.executable, '-c', 'pass'])")
    assert "never opened" in project.refused("run", "LR=0.5", "--", "c.yaml")


def test_what_a_command_saves_beside_its_copy_is_kept(project):
    project.write("conf/c.yaml", "LR: 0.1\n")
    project.write("conf/base", "base\n")
    project.write("fit.sh", 'cat "$(dirname "$1")/base" "$1" > "$(dirname "$1")/model"')
    project.enter = on("copies")
    project.cli("run", "--command", "sh fit.sh conf/c.yaml", "LR=0.5")
    assert (tr.get().dir / "files/model").read_text() == "base\nLR: 0.5\n"


@pytest.mark.parametrize(
    ("system", "command"), [("overlay", "tune"), ("copies", "tune"), ("copies", "run")]
)
def test_a_killed_command_leaves_no_edited_copy(project, system, command, tmp_path):
    project.write("c.yaml", "LR: 0.1\napi_key: made-up-0123456789\n")
    code = f"""
        import os, sys, time
        open(sys.argv[1])
        open("{tmp_path}/began", "w").write(os.path.dirname(os.environ["TRIALRUN_LINK"]))
        time.sleep(300)
    """
    project.write("train.py", code)
    (began := tmp_path / "began").touch()
    program = [*on(system), sys.executable, "-m", "trialrun"]
    rates = "LR=0.2,0.3" if command == "tune" else "LR=0.2"
    process = project.start(command, rates, "--", "c.yaml", program=program)
    temporary = Path(wait_for(began.read_text))
    assert any(temporary.rglob("c.yaml"))
    process.kill()
    wait_for(lambda: not temporary.exists())
    wait_for(lambda: subprocess.run(["grep", "-rq", "0123456789", "trialruns"]).returncode)


def test_an_edited_copy_is_no_changed_input(project):
    project.write("c.yaml", "LR: 0.1")
    project.write("fit.py", "from train import SIZE\nopen('c.yaml')\nprint('loss:', SIZE)")
    launch = "if __name__ == '__main__':\n    subprocess.run([sys.executable, 'fit.py'])"
    project.write("train.py", f"{HEAD}SIZE = 1\n{launch}")
    project.cli("run", "train.py", "LR=0.5", "SIZE=2", "--", "c.yaml")
    assert "warning" not in project.cli("rerun", "latest").stderr
    for sizes in ("SIZE=3,4", "SIZE=3,4,5"):
        words = ["--minimize", "loss", "--study", "s", "--", "c.yaml"]
        project.cli("tune", "train.py", "LR=0.5", sizes, *words)
    assert "warning" not in project.cli("rerun", "best:s").stderr
    assert [record.metrics["loss"] for record in tr.runs()[::-1]] == [2, 2, 3, 4, 5, 3]


def test_a_trial_whose_search_has_died_takes_no_default(project, tmp_path):
    code = f"""
        import os, time, trialrun as tr
        open("{tmp_path}/began", "w").write(f"{{os.getpid()}}\\n")
        while not os.path.exists("{tmp_path}/go"):
            time.sleep(0.02)
        try:
            result = tr.flags(x=1).x
        except BaseException as error:
            result = type(error).__name__
        open("{tmp_path}/result", "w").write(f"{{result}}\\n")
    """
    project.write("train.py", code)
    (began := tmp_path / "began").touch()
    (result := tmp_path / "result").touch()
    search = project.start("tune", "x=5,7", "--minimize", "loss", "--in-place")
    script = int(wait_for(began.read_text))
    family = psutil.Process(search.pid).children(recursive=True)
    others = [process for process in family if process.pid != script]
    for process in others:  # as on a busy machine, where they are slow to end the trial
        process.suspend()
    try:
        search.kill()
        search.wait()
        (tmp_path / "go").touch()
        assert wait_for(result.read_text) == "SystemExit\n"
    finally:
        for process in others:
            process.resume()


@pytest.mark.parametrize("clearing", ["os.remove(path)", "shutil.move(path, 'old.json')"])
def test_a_script_that_clears_and_saves_its_file_leaves_the_users(project, clearing):
    project.write("c.json", '{"LR": 0.1}')
    code = f"""
        import os, shutil, sys
        text = open(path := sys.argv[1]).read()
        {clearing}
        open(path, "w").write(text + "saved")
    """
    project.write("train.py", code)
    record = tr.run(flags={"LR": 0.5}, args=["c.json"])
    assert Path("c.json").read_text() == '{"LR": 0.1}'
    assert record.files["c.json"].read_text() == '{"LR": 0.5}saved'


def test_what_depends_on_the_file_is_out_of_date(project):
    project.write("c.yaml", "LR: 0.1")
    project.write("features", "")
    project.write("fit.sh", "[ c.yaml -nt features ] && echo stale")
    project.cli("run", "--command", "sh fit.sh", "--config-file", "c.yaml", "LR=0.5")
    assert tr.get().output() == "stale\n"


@pytest.mark.parametrize("line", ["from . import config", "from pkg import config"])
def test_a_settings_module_in_a_package_on_the_path(project, line):
    project.write("src/pkg/__init__.py", "")
    project.write("src/pkg/config.py", "LR = 0.1")
    project.write("src/pkg/train.py", f"{line}\nprint('loss:', config.LR)")
    words = ["-m", "pkg.train", "config.LR=0.2,0.3", "--minimize", "loss"]
    project.cli("tune", *words, env={"PYTHONPATH": str(project.dir / "src")})
    assert [trial.score for trial in tr.studies()[0].trials] == [0.2, 0.3]


@pytest.mark.parametrize(
    "merge", ["cfg = {**vars(args), **loaded}", "cfg = vars(args).copy()\ncfg.update(loaded)"]
)
def test_a_file_that_is_merged_over_the_arguments_gets_the_value(project, merge):
    project.write("defaults.json", '{"LR": 7}')
    loading = "args = parser.parse_args()\nloaded = json.load(open('defaults.json'))"
    project.write("train.py", f"import json\n{HEAD}{OPTION}{loading}\n{merge}\nprint(cfg['LR'])")
    assert tr.run(flags={"LR": 0.5}).output() == "0.5\n"


def test_two_saved_files_of_one_name_are_both_kept(project):
    for folder in ("a", "b"):
        project.write(f"{folder}/c.json", '{"LR": 0.1}')
    code = "import sys\nfor path in sys.argv[1:]:\n    open(path).read()\n"
    project.write("train.py", code + "    open(path, 'w').write(path)")
    record = tr.run(flags={"LR": 0.5}, args=["a/c.json", "b/c.json"])
    assert sorted(path.read_text() for path in record.files.values()) == ["a/c.json", "b/c.json"]
