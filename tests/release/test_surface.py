"""The names that the manual documents exist, and each public argument is explained.

`surface.txt` lists those names. The manual's examples, in `test_docs.py`, show how they are called.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

import click
import pytest

import trialrun as tr
from trialrun._cli.group import trialrun as command

MODULES = ["", ".hooks", ".integrations", ".pruners", ".samplers"]

# trialrun makes these, so their constructors are not for users.
GIVEN_OUT = {"Run", "Record", "Records", "History", "Diff", "Flags", "HyperParameters", "Trained"}
GIVEN_OUT |= {"FlagSource", "MediaItem", "Search", "Trial"}


def documented():
    """Each owner, such as `trialrun.hooks`, with one of its names."""
    for line in Path(__file__).with_name("surface.txt").read_text().splitlines():
        owner, names = line.split(": ")
        for name in names.split():
            yield owner, name


def test_the_documented_names_exist():
    for owner, name in documented():
        if owner == "commands":
            assert command.get_command(click.Context(command), name), name
        else:
            assert hasattr(import_module(owner), name), (owner, name)


def public_functions():
    """Each public function, constructor and method, with its name and its documentation."""
    for path in MODULES:
        module = import_module(f"trialrun{path}")
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.isfunction(thing):
                yield name, thing, inspect.getdoc(thing)
            elif inspect.isclass(thing):
                yield from methods(name, thing)


def methods(name, kind):
    for member, method in inspect.getmembers(kind, inspect.isroutine):
        if not (getattr(method, "__module__", None) or "").startswith("trialrun"):
            continue
        if member == "__init__" and name not in GIVEN_OUT:
            texts = [inspect.getdoc(kind), inspect.getdoc(method)]
            if issubclass(kind, tr.Hook):
                texts.append(tr.Hook.__doc__)  # which explains `every`
            yield name, method, "\n".join(texts)
        elif not member.startswith("_") and method.__name__ != "<lambda>":  # a field's default
            protocols = [tr.samplers.Sampler, tr.pruners.Pruner]
            bases = [each for each in (*kind.__mro__, *protocols) if hasattr(each, member)]
            texts = [inspect.getdoc(getattr(each, member)) or "" for each in bases]
            yield f"{name}.{member}", method, "\n".join(texts)


def test_each_argument_is_explained():
    """It has a line under `Args:`, or the text names it in backticks."""
    unexplained = [
        f"{name}({argument})"
        for name, function, doc in public_functions()
        for argument in inspect.signature(function).parameters
        if argument != "self" and not re.search(rf"`{argument}`|^ +{argument}: \S", doc or "", re.M)
    ]
    assert not unexplained


@pytest.mark.parametrize("name", ["run", "tune"])
def test_a_function_explains_an_argument_as_its_command_does(name):
    function = getattr(tr, name)
    doc = " ".join(function.__doc__.split())
    for option in command.get_command(click.Context(command), name).params:
        if option.name in inspect.signature(function).parameters:
            assert f"{option.name}: {' '.join(option.help.split())}" in doc
