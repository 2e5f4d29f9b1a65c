"""A script's own YAML, JSON or TOML file: the run sees a changed copy of it."""

import codecs
import json
import random
import tomllib
from pathlib import Path

import pytest
import yaml

import trialrun as tr
from trialrun._flags.files.config_file import ConfigFile
from trialrun._flags.nested import leaves

FILES = {
    "c.yaml": ("# rates\noptim:\n  lr: 0.5  # high\n  name: sgd\n", "yaml.safe_load(open(path))"),
    "c.json": ('{"optim": {"lr": 0.5, "name": "sgd"}}', "json.loads(Path(path).read_text())"),
    "c.toml": ('[optim]\nlr = 0.5\nname = "sgd"\n', 'tomllib.load(open(path, "rb"))'),
}
SCRIPT = """
import argparse, json, sys, tomllib, yaml
from pathlib import Path
{}
optim = {}["optim"]
print("loss:", optim["lr"] * 1.0, "with", optim["name"])
"""
OPTION = """
parser = argparse.ArgumentParser()
parser.add_argument("--config", default={!r})
path = parser.parse_args().config
"""


def write(project, name, finding):
    text, loading = FILES[name]
    project.write(name, text)
    project.write("train.py", SCRIPT.format(finding, loading))


@pytest.mark.parametrize("name", FILES)
def test_an_options_default_is_tuned_and_left_as_it_is(project, name):
    write(project, name, OPTION.format(name))
    project.cli("tune", "optim.lr=1e-5,0.25", "optim.name=no", "--minimize", "loss")
    plain, given = tr.run(), tr.run(flags={"optim.lr": 2})
    for record, lr in zip(tr.runs()[::-1], (1e-5, 0.25, 0.5, 2), strict=True):
        assert record.flags["optim.lr"] == record.metrics["loss"] == lr
    assert "with no" in tr.studies()[0].best.output() and "with sgd" in plain.output()
    assert Path(name).read_text() == FILES[name][0] and name not in given.files
    assert "Did you mean 'optim.lr'?" in project.refused("run", "lr=0.1")


def test_a_file_that_is_opened_in_the_call_that_parses(project):
    project.write("c.yaml", FILES["c.yaml"][0])
    finding = OPTION.format("c.yaml").replace("path =", "#")
    project.write(
        "train.py", SCRIPT.format(finding, "yaml.safe_load(open(parser.parse_args().config))")
    )
    assert tr.run().flags["optim.lr"] == 0.5
    assert tr.run(flags={"optim.lr": 0.1}).metrics["loss"] == 0.1


def test_a_file_that_the_parser_opens(project):
    project.write("c.yaml", FILES["c.yaml"][0])
    finding = OPTION.format("c.yaml").replace("default=", "type=argparse.FileType(), default=")
    project.write("train.py", SCRIPT.format(finding, "yaml.safe_load(path)"))
    assert tr.run(flags={"optim.lr": 0.1}).metrics["loss"] == 0.1


@pytest.mark.parametrize("name", FILES)
def test_a_setting_that_is_replaced_after_loading_is_recorded_as_used(project, name):
    write(project, name, "path = sys.argv[1]")
    code = Path("train.py").read_text().replace("print(", "optim['lr'] = 0.7\nprint(")
    project.write("train.py", code)
    assert "optim.lr" in project.cli("run", "optim.lr=0.1", "--", name).stderr
    assert tr.get().flags["optim.lr"] == 0.7


def test_two_files_with_one_key_are_told_apart(project):
    project.write("gen.yaml", "lr: 0.1")
    project.write("disc.yaml", "lr: 0.2")
    code = """
        import argparse, yaml
        parser = argparse.ArgumentParser()
        parser.add_argument("--files", nargs=2, default=["gen.yaml", "disc.yaml"])
        print([yaml.safe_load(open(path))["lr"] for path in parser.parse_args().files])
    """
    project.write("train.py", code)
    for given, used in (
        ({}, [0.1, 0.2]),
        ({"gen.lr": 0.5}, [0.5, 0.2]),
        ({"disc.lr": 0.5}, [0.1, 0.5]),
    ):
        record = tr.run(flags=given)
        assert json.loads(record.output()) == used
        assert [record.flags[name] for name in ("gen.lr", "disc.lr", "lr")] == [*used, used[1]]
    assert tr.rerun(record).output() == record.output()


def test_a_file_among_the_arguments(project):
    write(project, "c.yaml", "path = sys.argv[1]")
    assert tr.run(flags={"optim.lr": 0.1}, args=["c.yaml"]).metrics["loss"] == 0.1


def test_each_choice_of_file_gets_the_flags(project):
    write(project, "c.yaml", OPTION.format(None))
    project.write("d.yaml", "optim: {lr: 9, name: adam}")
    project.cli("tune", "config=c.yaml,d.yaml", "optim.lr=0.1", "--minimize", "loss")
    found = [(each.flags["optim.name"], each.score) for each in tr.studies()[0].trials]
    assert found == [("sgd", 0.1), ("adam", 0.1)]


def test_a_file_that_the_script_finds_itself_must_be_named(project):
    write(project, "c.yaml", "def find(): return 'c.yaml'\npath = find()")
    assert "add --config-file c.yaml" in project.refused("run", "optim.lr=0.1")
    project.cli("run", "--config-file", "c.yaml", "optim.lr=0.1")
    project.write("c.yaml", "optim: {lr: 7, name: edited}")
    project.cli("rerun", "latest")
    for record in tr.runs():
        assert record.metrics["loss"] == 0.1 and "with sgd" in record.output()


def test_a_flag_in_a_file_that_is_never_opened_is_an_error(project):
    write(project, "c.yaml", "path = 'd' + '.yaml'")
    project.write("d.yaml", FILES["c.yaml"][0])
    done = project.cli("run", "--config-file", "c.yaml", "optim.lr=0.1", code=None)
    assert done.returncode and "never opened" in done.stderr and "optim.lr" not in tr.get().flags


@pytest.mark.parametrize("saving", ["open(path, 'w')", "open('new', 'w')"])
def test_a_script_that_saves_its_file_does_not_change_the_users(project, saving):
    code = f"""
        import os, sys, yaml
        config = yaml.safe_load(open(path := sys.argv[1]))
        with {saving} as file:
            yaml.dump(config | {{"done": True}}, file)
        os.replace(file.name, path) if file.name == "new" else None
        assert yaml.safe_load(open(path)) == {{"lr": 0.1, "done": True}}
    """
    project.write("train.py", code)
    project.write("c.yaml", "lr: 0.5\n")
    assert "Your file is unchanged" in project.cli("run", "lr=0.1", "--", "c.yaml").stderr
    assert Path("c.yaml").read_text() == "lr: 0.5\n"


@pytest.mark.parametrize("name", FILES)
def test_a_bom_and_crlf_read_like_a_clean_file(project, name):
    Path(name).write_bytes(b"\xef\xbb\xbf" + FILES[name][0].replace("\n", "\r\n").encode())
    changed = ConfigFile(Path(name)).changed({"optim.lr": 0.1})
    assert changed.values == {"optim.lr": 0.1, "optim.name": "sgd"}


def test_a_file_of_data_gives_no_flags(project):
    project.write("words.json", json.dumps({f"w{n}": n for n in range(1000)}))
    project.write("train.py", "import json\nWORDS = 'words.json'\njson.load(open(WORDS))")
    assert tr.run().flags == {"WORDS": "words.json"}


def test_a_bad_file_is_refused_with_its_line(project):
    project.write("train.py", "")
    project.write("c.yaml", "a: 1\n\tb: 2\n")
    assert "line 2" in project.refused("run", "--config-file", "c.yaml")


def test_any_new_value_reads_back_and_the_rest_of_a_yaml_file_stays():
    text = (
        "base: &base {width: 8, act: relu}\nrate: &rate 1.0e-3  # note\nagain: *rate\n"
        "empty:\nsizes:\n  - 1\n  - 2\n\nwords: |\n  two\n  lines\nlayers:\n- units: 3\nlast: 'x'"
    )
    pool = [1e-7, 1e22, -3, True, None, "no", "1e3", "a: b #c", "é\n", "", [1.5, "x"], []]
    paths = [("base", "width"), ("empty",), ("sizes",), ("words",), ("layers", 0, "units")]
    file, draw = ConfigFile(Path("c.yaml"), text), random.Random(0)
    for _ in range(60):
        expected, values = yaml.safe_load(text), {}
        for *keys, last in draw.sample([*paths, ("last",), ("rate",)], 3):
            holder = expected
            for key in keys:
                holder = holder[key]
            holder[last] = values[".".join(map(str, (*keys, last)))] = draw.choice(pool)
        changed = file.changed(values).text
        assert yaml.safe_load(changed) == expected | {"again": expected["rate"]}
        assert "# note" in changed
        assert changed.count("\n") == text.count("\n")


ANCHORS = """\
rate: &rate 0.1
head_rate: *rate
base: &base
  width: 8
  inner: {rate: *rate, name: "a, b", use: yes, of: "${x}"}
same: *base
merged:
  <<: *base
  depth: 2
both:
  <<: [{width: 1}, *base]
layers: [*base]
"""


def test_an_anchor_moves_its_aliases_and_an_alias_moves_alone():
    """The expected values follow each alias to its anchor, unless a key on the way is given."""
    follows = {"head_rate": "rate", "base.inner.rate": "rate", "both.inner.rate": "base.inner.rate"}
    for heir in ("same", "merged", "layers.0"):
        follows |= {f"{heir}.{key}": f"base.{key}" for key in ("width", "inner.rate")}
    file, draw = ConfigFile(Path("c.yaml"), ANCHORS), random.Random(0)

    def expected(name, given):
        if name in given or name not in follows:
            return given.get(name, file.values[name])
        return expected(follows[name], given)

    names = sorted({*follows, *follows.values(), "both.width"})
    for _ in range(100):
        given = {name: draw.randrange(100, 999) for name in draw.sample(names, draw.randint(1, 4))}
        text = file.changed(given).text
        found = {".".join(map(str, keys)): value for keys, value in leaves(yaml.safe_load(text))}
        assert found == {name: expected(name, given) for name in file.values}
        assert text.count("\n") == ANCHORS.count("\n")


def test_a_tagged_value_takes_a_number_or_its_own_tag(project):
    project.write("c.yaml", "units: !double 4\n")
    code = """
        import sys, yaml
        yaml.SafeLoader.add_constructor("!double", lambda loader, node: 2 * int(node.value))
        print(repr(yaml.safe_load(open(sys.argv[1]))["units"]))
    """
    project.write("train.py", code)
    for given, used in (("8", "8\n"), ("!double 8", "16\n")):
        assert project.cli("run", f"units={given}", "--", "c.yaml").stdout == used


@pytest.mark.parametrize(
    ("name", "text", "load"),
    [
        ("c.json", '{"s": "],", "a": {"sizes": [\n1,\n2\n],\n"lr": 1}, "z": 0}\n', json.loads),
        ("c.toml", 's = "],"\nz = 0\n[a]\nsizes = [\n1,\n2,\n]\nlr = 1  # note\n', tomllib.loads),
    ],
)
def test_lines_keep_their_numbers_and_a_file_its_encoding(project, name, text, load):
    Path(name).write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    changed = ConfigFile(Path(name)).changed({"a.sizes": [3], "a.lr": 1e-5})
    assert load(changed.text) == {"s": "],", "a": {"sizes": [3], "lr": 1e-5}, "z": 0}
    assert changed.text.partition("lr")[0].count("\n") == text.partition("lr")[0].count("\n")
    assert changed.encoded() == codecs.BOM_UTF8 + changed.text.replace("\n", "\r\n").encode()
