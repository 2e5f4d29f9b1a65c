"""With no overlay, a trial still sees the project as `python` would."""

import os
import textwrap
from pathlib import Path

import pytest
from harness import COMMAND, wait_for
from systems import ON_A_BUDGET, WATCHED, on

import trialrun as tr

copies = pytest.mark.parametrize("system", ["copies", "copies, unwatched"])
IMPORTS = "import glob, os, shutil, signal, subprocess, tarfile\nfrom pathlib import Path\nn = 0\n"
GIT = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid"]


def tune(project, system, body, *words, program=COMMAND):
    project.write("train.py", IMPORTS + textwrap.dedent(body))
    project.call([*on(system), *program, "tune", *words])
    trials = tr.studies()[-1].trials
    assert [trial.error for trial in trials] == [None] * len(trials)
    return trials


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


WALKS = """
    def shell(line):
        return subprocess.check_output(line, shell=True, text=True).splitlines()

    def walks():
        with tarfile.open(os.devnull, "w") as archive:
            archive.add(".")
            yield [each.name for each in archive.getmembers() if each.isfile()]
        yield list(map(str, Path().rglob("*.png")))
        yield glob.glob("**/*.png", recursive=True)
        yield [name for _, _, names in os.walk(".") for name in names]
        yield shell("find . -type f")
        yield shell("tar cf - . | tar tvf - | grep ^-")

    for made in range(3):
        counts = {{sum(name.endswith(".png") for name in names) for names in walks()}}
        assert counts == {{{} + made}}, counts
        if made < 2:
            open(["images/a/new.png", f"shared/{{n}}.png"][made], "w")
    os.remove(f"shared/{{n}}.png")
"""


@copies
def test_every_walk_sees_the_files_of_linked_and_shared_folders(project, system):
    for number in range(60):
        project.write(f"images/a/{number}.png", "")
    project.write("shared/deep/1.png", "")
    os.truncate(project.write("other/large.png", ""), 2 * 10**6)
    tune(project, system, WALKS.format(62), "n=1,2", "--share=shared", program=ON_A_BUDGET)
    assert len(os.listdir("images/a")) == 60


def test_any_program_sees_thousands_of_files(project):
    os.makedirs("images/a")
    for number in range(5_200):
        os.mknod(f"images/a/{number}.png")
    body = """
        listing = subprocess.check_output(["ls", "-lR"], text=True).splitlines()
        assert sum(line[:1] == "-" and line.endswith(".png") for line in listing) == 5_200
        os.remove("images/a/7.png")
    """
    tune(project, "copies", body, "n=1,2")


@copies
def test_a_trial_gets_the_last_ones_copies_but_none_of_its_changes(project, system):
    for name in ("a/same", "a/edited", "a/gone", "b/moved", "mode", "grows", "goes"):
        project.write(name, "x")
    body = """
        import os, pathlib
        n = 0
        sizes = {str(p): p.stat().st_size for p in pathlib.Path().rglob("*") if p.is_file()}
        del sizes["train.py"]
        expected = dict.fromkeys(("a/same", "a/edited", "a/gone", "b/moved", "mode"), 1)
        expected |= {"grows": 1, "goes": 1} if n == 1 else {"grows": 5, "comes": 5}
        assert sizes == expected and not os.path.exists("empty")
        assert os.stat("mode").st_mode & 0o777 == 0o644
        print("inode:", os.stat("a/same").st_ino)
        open("a/edited", "a").write("!")
        os.remove("a/gone")
        os.rename("b", "c")
        os.symlink("c", "b")
        os.chmod("mode", 0o600)
        os.makedirs("empty/folder")
        open("excluded", "w")
        print("loss:", n)
    """
    project.write("train.py", body)
    search = project.write(
        "../search.py",
        """
        import pathlib
        import trialrun as tr
        from trialrun._exec.workdir.isolation import Isolation
        from trialrun._study.leftovers.leftovers import Leftovers
        from trialrun._study.trials.evidence import EvidenceReader

        # A trial that started over, to try without a file, would see the later project.
        Leftovers.check_read = lambda *_: None
        # The project changes on purpose, which would stop a real search.
        EvidenceReader._unless_inputs_changed = lambda self, entry, outcome, result: outcome

        def close(*args, original=Isolation.close):
            original(*args)
            for name in ("grows", "comes"):
                pathlib.Path(name).write_text("later")
            pathlib.Path("goes").unlink(missing_ok=True)

        Isolation.close = close
        tr.tune("train.py", {"n": [1, 2, 3]}, minimize="loss", exclude="excluded")
        """,
    )
    project.enter = on(system)
    project.python(search)
    trials = tr.studies()[0].trials
    assert [trial.error for trial in trials] == [None] * 3
    assert len({trial.metrics["inode"] for trial in trials}) == 1
    wait_for(lambda: not os.listdir(project.runs / "_views"))


@copies
def test_git_works_and_the_repository_stays_as_it_is(project, system):
    for number in range(60):
        project.write(f"images/{number}.png", "")
        project.write(f"ignored/{number}.png", "")
    os.truncate(project.write("large.bin", ""), 2 * 10**6)
    project.write(".gitignore", "ignored/")
    project.write("notes.txt", "old")
    for words in ("init -q", "add .", "commit -qm first"):
        project.call([*GIT, *words.split()])
    project.write("notes.txt", "new")
    head, before = project.call(["git", "rev-parse", "HEAD"]).stdout, contents(".git")
    body = f"""
        def git(words):
            return subprocess.check_output([*{GIT}, *words.split()], text=True)

        assert git("status --porcelain") == " M notes.txt\\n?? train.py\\n"
        assert git("rev-parse HEAD") == {head!r} and "+new" in git("diff")
        assert len(git("ls-files").split()) == 63
        git("commit -qam second")
        assert git("log --format=%s").split() == ["second", "first"]
    """
    tune(project, system, body, "n=1,2", program=ON_A_BUDGET)
    assert contents(".git") == before


@pytest.mark.parametrize("system", WATCHED)
def test_git_leaves_the_repository_of_a_linked_worktree_alone(project, system):
    project.write("model.py", "")
    for words in ("init -q", "add .", "commit -qm first", "worktree add -q ../linked"):
        project.call([*GIT, *words.split()])
    repository = project.dir / ".git"
    before, project.dir = contents(repository), project.dir.parent / "linked"
    os.chdir(project.dir)
    body = 'assert subprocess.check_output(["git", "status", "-s"]) == b"?? train.py\\n"'
    tune(project, system, body, "n=1")
    assert contents(repository) == before


@pytest.mark.parametrize("system", WATCHED)
def test_no_signal_fails_a_call_that_waits_for_the_guard(project, system):
    body = """
        import pickle
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        for _ in range(150):
            os.mkdir("a")
            Path("a").rename("b")
            os.chmod("b", 0o700)
            os.rmdir("b")
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, ())
        assert os.unlink in os.supports_dir_fd and pickle.loads(pickle.dumps(os.rmdir)) is os.rmdir
    """
    tune(project, system, body, "n=1")
