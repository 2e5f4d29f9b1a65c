"""A function's trials share a process, but not what one of them has made from its flags."""

import sys
from textwrap import dedent, indent

import pytest

import trialrun as tr

HEAD = """
DATA, READY, CACHE, ROWS, BUILT = None, False, {}, [], []
class State:
    rows = None
def build(value):
    BUILT.append(value)
    return value
def get(key, width):
    if key in CACHE:
        return CACHE[key]
    CACHE[key] = build(width)
    return CACHE[key]
def train(run):
    global DATA, READY
    size, other = run.hp.Choice("n", [2, 3]), run.hp.Choice("m", [0, 1])
"""
STALE = {
    "None": "if DATA is None:\n    DATA = build(size)\nreturn DATA",
    "a switch": "if not READY:\n    DATA, READY = build(size), True\nreturn DATA",
    "a constant key": "if 'a' not in CACHE:\n    CACHE['a'] = size\nreturn CACHE['a']",
    "another flag's key": "return get(other, size)",
    "get": "x = CACHE.get('a')\nif x is None:\n    x = CACHE['a'] = size\nreturn x",
    "setdefault": "return CACHE.setdefault('a', size)",
    "try": "try:\n    x = CACHE['a']\nexcept KeyError:\n    x = CACHE['a'] = size\nreturn x",
    "a list": "if not ROWS:\n    ROWS.extend([size])\nreturn ROWS[0]",
    "a class": "if State.rows is None:\n    State.rows = size\nreturn State.rows",
    "hasattr": "if not hasattr(build, 'x'):\n    build.x = size\nreturn build.x",
}
# Each with the number of times that it builds.
KEPT = {
    "constant": ("if DATA is None:\n    DATA = build(0)\nreturn DATA + size", 1),
    "keyed": ("return get(size, size)", 2),
    "a constant beside a keyed one": ("return get('a', 0) + size", 1),
    "first of each": ("if other not in CACHE:\n    CACHE[other] = build(size)\nreturn size", 2),
    "best": (
        "if DATA is None:\n    DATA = build(size)\nDATA = min(DATA, size)\nreturn size",
        1,
    ),
    "a history": (
        "if not ROWS:\n    ROWS.append(build(size))\nROWS.append(size)\nreturn ROWS[-1]",
        1,
    ),
}


@pytest.fixture
def module_with(project, monkeypatch):
    monkeypatch.syspath_prepend(project.dir)

    def make(body):
        project.write("work.py", HEAD + indent(dedent(body), "    "))
        return __import__("work")

    yield make
    sys.modules.pop("work", None)


def search(function, *space):
    study = tr.tune(function, *space, minimize="loss", verbose=False)
    assert study.trials
    assert [each.score for each in study.trials] == [each.flags["n"] for each in study.trials]


@pytest.mark.parametrize("case", STALE)
def test_each_trial_fills_a_global_from_its_own_flags(module_with, case):
    search(module_with(STALE[case]).train)


@pytest.mark.parametrize("case", KEPT)
def test_other_globals_stay(module_with, case):
    body, builds = KEPT[case]
    search((module := module_with(body)).train)
    assert len(module.BUILT) == builds


def test_it_is_filled_after_the_search_and_anew_in_the_next(module_with):
    module = module_with(STALE["None"])
    for size in (2, 3):
        search(module.train, {"n": size})
        assert size == module.DATA
    assert module.BUILT == [2, 3]


def test_a_closures_variable_is_filled_anew_too(project):
    data = None

    def train(run):
        nonlocal data
        if data is None:
            data = run.hp.Choice("n", [2, 3])
        return data

    search(train)
