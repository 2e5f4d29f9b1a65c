"""Rules of the source's structure that the import contract cannot state."""

import ast
import graphlib
import inspect
import re
from collections import Counter
from pathlib import Path

import click
import pytest

import trialrun as tr
from trialrun._api.arguments import RunConfig
from trialrun._cli.group import trialrun as command
from trialrun._exec.config import ExecConfig
from trialrun._study.config import StudyConfig

SOURCE = Path(tr.__file__).parent
TREES = {path.relative_to(SOURCE): ast.parse(path.read_bytes()) for path in SOURCE.rglob("*.py")}
PUBLIC = set(Path(__file__).with_name("surface.txt").read_text().split())


def test_no_two_private_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1 and name not in PUBLIC]


def test_only_its_own_package_touches_a_runs_private_members():
    found = [
        f"{path}:{node.lineno}"
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr in ("_state", "_log")
        if path.parts[0] != "_run" and ast.unparse(node.value) != "self"
    ]
    assert not found


def test_nothing_else_touches_a_loops_private_members():
    """The linter checks the hooks. Integrations need their libraries' private members."""
    found = [
        f"{path}:{node.lineno}"
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)
        if re.search(r"(^|\.)_?loop$", ast.unparse(node.value))
    ]
    assert not found


MAY_MASK = {
    # The writers of a run's folder and of a study's.
    "_capture/console_writer.py",
    "_capture/snapshot/snapshot.py",
    "_capture/snapshot/source.py",
    "_exec/targets/notebook.py",
    "_importers/writing.py",
    "_store/files/made.py",
    "_store/files/model_log.py",
    "_store/write/attempt.py",
    "_store/write/events.py",
    "_store/write/labels.py",
    "_store/write/media_writer.py",
    "_study/writer.py",
    "compat/optuna/_results.py",
    # What shows a text. The supervisor passes on a script's values for warnings and errors.
    "_api/masks.py",
    "_cli/flags.py",
    "_exec/supervision/supervisor.py",
    "_log.py",
    "_study/reporting/reporters.py",
    # What takes an input's digest without its secrets, so that a new key is no change.
    "_study/inputs/contents.py",
    "_study/inputs/program.py",
    "_study/inputs/variables.py",
}


def test_only_what_stores_or_shows_a_text_masks_it():
    """Any other code passes the real value to one of these, or calls `Secrets.learn_fields`."""
    masking = r".*\.hide_(fields|arguments|record)|.*[sS]ecrets.*\.(hide|mask)|with_masks"
    found = {
        path.as_posix()
        for path, tree in TREES.items()
        if path.parent.name != "masking"
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute | ast.Name)
        if re.search("hide|mask", getattr(node, "attr", "") or getattr(node, "id", ""))
        if re.fullmatch(masking, ast.unparse(node))
    }
    assert found == MAY_MASK


def test_new_javascript_goes_where_it_is_checked():
    """ESLint and `tsc` skip the ten classic scripts. Write an ES module in another folder."""
    assert len(list((SOURCE / "_web/scripts").iterdir())) == 10


@pytest.mark.parametrize("name", ["run", "tune"])
def test_each_option_of_a_command_reaches_one_config(name):
    """The commands match them by name, so a misspelt one would be ignored."""
    kinds = [RunConfig, ExecConfig, *[StudyConfig] * (name == "tune")]
    taken = Counter(each for kind in kinds for each in inspect.signature(kind).parameters)
    options = {each.name for each in command.get_command(click.Context(command), name).params}
    own = {"words", "module", "command", "config_file", "view", "yes", "quiet"}
    assert {taken[option] for option in options - own} == {1}


def module_of(path):
    return ".".join(("trialrun", *path.with_suffix("").parts)).removesuffix(".__init__")


def imported_names(node):
    """Also within functions, but not under `TYPE_CHECKING`."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom):
        yield from ((node.module, alias.name) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imported_names(child)


def test_no_modules_import_each_other_in_a_circle():
    modules = {module_of(path): tree for path, tree in TREES.items()}
    imports = graphlib.TopologicalSorter()
    for module, tree in modules.items():
        for source, name in imported_names(tree):
            imports.add(module, f"{source}.{name}" if f"{source}.{name}" in modules else source)
    imports.prepare()  # it raises `CycleError`, which names the circle
