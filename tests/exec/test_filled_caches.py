"""A function's trials share a process, but not what one of them has made from its flags."""

import os
import sqlite3
import sys
from contextlib import closing
from textwrap import dedent, indent

import pytest

import trialrun as tr

HEAD = """
import functools, os, sqlite3, types
import trialrun as tr
DATA, READY, CACHE, ROWS, BUILT = None, False, {}, [], []
class State:
    rows, is_first = None, True
def build(value):
    BUILT.append(value)
    return value
def get(key, width):
    if key in CACHE:
        return CACHE[key]
    CACHE[key] = build(width)
    return CACHE[key]
class Rows:
    def __init__(self, rows=None):
        self.rows, self.kept, self.by_key = rows, None, {}
    def load(self, width):
        if self.rows is None:
            self.rows = build(width)
        return self.rows
    def keep(self):
        if self.kept is None:
            self.kept = build(self.width)
        return self.kept
    def get(self, key, width):
        cache = self.by_key
        if key not in cache:
            cache[key] = build(width)
        return cache[key]
    @functools.cached_property
    def lazy(self):
        return build(self.width)
LOADER, SETTINGS = Rows(), {}
def memoised(function):
    seen = {}
    def wrapper(*key):
        if key not in seen:
            seen[key] = function(*key)
        return seen[key]
    return wrapper
@memoised
def from_settings(key):
    return build(SETTINGS["width"])
@functools.lru_cache
def from_global():
    return build(DATA)
@functools.cache
def declaring():
    return tr.hp.Choice("n", [2, 3])
@functools.cache
def from_argument(n):
    return build(n)
def by_default(width, seen=[]):
    if not seen:
        seen.append(width)
    return seen[0]
def into(cache, width):
    return cache.setdefault("a", width)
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
    "or": "DATA = DATA or size\nreturn DATA",
    "if else": "DATA = DATA if DATA is not None else size\nreturn DATA",
    "the first time": (
        "if State.is_first:\n    State.rows, State.is_first = size, False\nreturn State.rows"
    ),
    "an inner function": "def f():\n    return CACHE.setdefault('a', size)\nreturn f()",
    "an object": "return LOADER.load(size)",
    "an object's field": "LOADER.width = size\nreturn LOADER.keep()",
    "an object's dict": "return LOADER.get(other, size)",
    "an object that is made once": "if DATA is None:\n    DATA = Rows()\nreturn DATA.get(0, size)",
    "cached_property": "LOADER.width = size\nreturn LOADER.lazy",
    "a decorator's dict": "SETTINGS.update(width=size)\nreturn from_settings(other)",
    "lru_cache": "DATA = size\nreturn from_global()",
    "lru_cache that declares": "return declaring()",
    "a default": "return by_default(size)",
    "an argument": "return into(CACHE, size)",
    "a field of the settings": (
        "cfg = types.SimpleNamespace(path='a', width=size)\nreturn get(cfg.path, cfg.width)"
    ),
    "the environment": "os.environ.setdefault('WIDTH', str(size))\nreturn int(os.getenv('WIDTH'))",
}
# Each with the number of times that it builds.
KEPT = {
    "constant": ("if DATA is None:\n    DATA = build(0)\nreturn DATA + size", 1),
    "keyed": ("return get(size, size)", 2),
    "a constant beside a keyed one": ("return get('a', 0) + size", 1),
    "keyed in an object": ("return LOADER.get(size, size)", 2),
    "a constant in an object": ("LOADER.width = size\nreturn LOADER.load(0) + size", 1),
    "lru_cache by the flag": ("return from_argument(size)", 2),
    "a constant lru_cache": ("return from_argument(0) + size", 1),
    "a writer of results": (
        "if DATA is None:\n    DATA = open(f'{build(size)}.log', 'w')\nDATA.close()\nreturn size",
        1,
    ),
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
    os.environ.pop("WIDTH", None)


def search(function, *space):
    study = tr.tune(function, *space, minimize="loss", verbose=False)
    assert study.trials
    assert [each.score for each in study.trials] == [each.flags["n"] for each in study.trials]


@pytest.mark.parametrize("case", STALE)
def test_each_trial_fills_a_cache_from_its_own_flags(module_with, case):
    search(module_with(STALE[case]).train)


@pytest.mark.parametrize("case", KEPT)
def test_other_values_stay(module_with, case):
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


class Objective:
    def __init__(self):
        self.features, self.results = None, []

    def __call__(self, run):
        self.size = run.hp.Choice("n", [2, 3])
        self.results.append(self.size)
        if self.features is None:
            self.features = self.size
        return self.features


@pytest.mark.parametrize("as_method", [False, True])
def test_an_objective_that_was_called_before_the_search(project, as_method):
    objective = Objective()
    with tr.start(flags={"n": 3}) as run:
        objective(run)
    search(objective.__call__ if as_method else objective, {"n": [2, 4]})
    assert sorted(objective.results) == [2, 3, 4]


def test_other_processes_get_no_copy_of_such_a_value(project):
    made = {}

    def train(run):
        return made.setdefault("a", run.hp.Choice("n", [2, 3]))

    with tr.start() as run:
        train(run)
    study = tr.tune(train, minimize="loss", workers=2, verbose=False)
    assert sorted(each.score for each in study.trials) == [2, 3]


def test_other_processes_get_empty_caches_of_the_program_and_of_its_imports(project):
    helper = """
        import functools
        SETTINGS = {"n": 1}
        @functools.cache
        def rows():
            return SETTINGS["n"] * 10
        SHAPE = rows()
        """
    program = """
        import functools, helper
        import trialrun as tr
        @functools.lru_cache(maxsize=4)
        def count(limit):
            return count(limit - 1) + 1 if limit else 0
        class Data:
            @functools.cached_property
            def offset(self):
                return 100
        def train(run):
            helper.SETTINGS["n"] = run.hp.Choice("n", [2, 3])
            return Data().offset + helper.rows() + count(helper.SETTINGS["n"])
        tr.tune(train, minimize="loss", workers=2)
        """
    project.write("helper.py", helper)
    project.write("search.py", program)
    project.call([sys.executable, "search.py"])
    assert sorted(each.score for each in tr.studies()[0].trials) == [122, 133]


def test_workers_may_each_have_a_database_in_memory(project):
    def train(run):
        size = run.hp.Choice("n", [2, 3])
        with closing(sqlite3.connect(":memory:")) as database:
            return database.execute("select ?", (size,)).fetchone()[0]

    study = tr.tune(train, minimize="loss", workers=2, verbose=False)
    assert sorted(each.score for each in study.trials) == [2, 3]


def test_a_global_that_was_filled_before_the_search(module_with):
    module = module_with("return get('a', size)")
    module.get("a", 7)
    search(module.train)


def test_what_the_program_has_put_there_itself_stays(module_with):
    module = module_with("return LOADER.load(size)")
    module.LOADER = module.Rows(7)
    study = tr.tune(module.train, minimize="loss", verbose=False)
    assert {each.score for each in study.trials} == {7}


def test_a_value_that_either_may_have_put_there_stops_the_search(module_with):
    module = module_with("return LOADER.load(size)")
    module.LOADER.load(7)
    with pytest.raises(tr.UsageError, match="a call before the search may have filled it from n"):
        tr.tune(module.train, minimize="loss", verbose=False)
    assert not tr.runs()


def test_so_does_what_its_caller_has_put_in_a_global(module_with):
    module = module_with(STALE["None"])
    module.DATA = 7
    assert tr.tune(module.train, minimize="loss", verbose=False).best.score == 7


def test_the_objects_of_earlier_trials_stay_whole(module_with):
    module = module_with("DATA = Rows()\nROWS.append(DATA)\nreturn DATA.get(0, size)")
    search(module.train)
    assert all(each.by_key for each in module.ROWS)


def test_a_loop_over_ask(project):
    study, data, best = tr.Study(minimize="loss"), None, None
    for _ in range(2):
        with study.ask() as run:
            size = run.hp.Choice("n", [2, 3])
            if data is None:
                data = size
            if best is None or data < best:
                best = data
            run.finish(data)
    assert [each.score for each in study.trials] == [each.flags["n"] for each in study.trials]
    assert best == 2


def test_trials_side_by_side_cannot_share_a_cache(module_with):
    module, study = module_with("return get('a', size)"), tr.Study(minimize="loss")
    with pytest.raises(tr.UsageError, match="side by side"), study.ask() as first:
        module.train(first)
        with study.ask() as second:
            second.finish(module.train(second))


def test_optunas_objective(project):
    from trialrun.compat import optuna

    cache = {}

    def objective(trial):
        return cache.setdefault("a", trial.suggest_int("n", 1, 1000))

    study = optuna.create_study()
    study.optimize(objective, n_trials=2)
    assert [each.value for each in study.trials] == [each.params["n"] for each in study.trials]


def test_a_database_that_was_opened_before_the_search(module_with):
    body = """
        row = DATA.execute("select x from t").fetchone()
        if row is None:
            DATA.execute("insert into t values (?)", row := (size,))
        return row[0]
    """
    module = module_with(body)
    with closing(sqlite3.connect(":memory:")) as module.DATA:
        module.DATA.execute("create table t(x)")
        with pytest.raises(tr.UsageError, match="stores a row that is made from n"):
            tr.tune(module.train, minimize="loss", verbose=False)
    assert all(each.score in (None, each.flags.get("n")) for each in tr.runs())
