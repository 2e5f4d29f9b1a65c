"""Which flags a written file is taken to depend on."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import pytest

from trialrun._capture.analysis import dependence

SAVE = """
def save(*given):
    found.append(dependence.of_write(["n", "lr", "seed"]))
    return MagicMock()
"""
ANY = "any"
CASES = {
    "a download": ("save(fetch('address'))", ""),
    "a constant": ("save(n)", "n"),
    "a derived value": ("size = n * 2\nrows = [0] * size\nother = lr\nsave(rows)", "n"),
    "a parser's flag": ("save(args.n)", "n"),
    "all of a parser's flags": ("save(fetch(args))", ANY),
    "a table's flag": ("table = {'n': 1, 'lr': 2}\nsave(table['lr'])", "lr"),
    "a changed object": ("model = []\nopt = fetch(model)\nsave(model)", ANY),
    "another name": ("model = []\nstep = fetch(model, lr)\nsave(model)", "lr"),
    "a later use": ("rows = fetch()\nsave(rows)\nfetch(rows, lr)", ""),
    "a loop": ("w = []\nfor _ in 1, 2:\n    save(w)\n    w.append(lr)", "lr"),
    "a test": ("if n:\n    save(1)", "n"),
    "a printed flag": ("rows = []\nprint(rows, lr)\nsave(rows)", ""),
    "a block": ("with save() as f:\n    f.write(str(lr))", "lr"),
    "an open file": ("f = save()\nf.write(str(lr))", "lr"),
    "a function's global": ("def make():\n    return n\nsave(make())", "n"),
    "the parameter used": ("def make(a, b):\n    save(b)\nmake(lr, b=n)", "n"),
    "no parameter used": ("def make(a):\n    save(1)\nmake(args)", ""),
    "a method": ("class A:\n    def go(self):\n        save(self)\nx = A()\nx.y = n\nx.go()", "n"),
    "another file's code": ("save(elsewhere())", ANY),
    "made together": ("if not os.path.exists('x'):\n    save(1)\n    fetch(n)", "n"),
    "a seeded draw": ("import random\nsave(random.random())", "seed"),
    "the environment": ("os.environ['TZ_'] = str(n)\nsave(1)\ndel os.environ['TZ_']", "n"),
    "a device": ("os.environ.setdefault('CUDA_', str(n))\nsave(1)", ""),
    "a global seed": ("import random\nrandom.seed(n)\nsave(random.random())", "n seed"),
    "a hidden draw": ("import random as r\nr.seed(n)\nx = r.gauss()\nsave(x)", "n seed"),
    "an unused seed": ("import random as r\nr.seed(n)\nsave(1)", ""),
    "a library's global": ("import json\njson.size = n\nsave(1)\ndel json.size", "n"),
    "a helper's global": ("w = 0\ndef go(k):\n    global w\n    w = k\ngo(n)\nsave(w)", "n"),
    "a declared flag": ("def go(run):\n    k = run.hp.Int('n')\n    save(k)\ngo(mock)", "n"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_flags_behind_a_write(project, case):
    code, expected = CASES[case]
    path = project.write("train.py", "import os\ndef fetch(*given): return []\n" + code)
    found = []
    library = {"found": found, "dependence": dependence, "MagicMock": MagicMock, "__name__": "os"}
    exec(SAVE, library)
    names = {"n": 1, "lr": 0.1, "args": Namespace(n=1), "mock": MagicMock()}
    names |= {"save": library["save"], "elsewhere": lambda: 1}
    # In a thread, so that this file is not among the callers.
    with ThreadPoolExecutor() as pool:
        pool.submit(exec, compile(path.read_text(), str(path), "exec"), names).result()
    assert (ANY if found[0].is_vague else " ".join(sorted(found[0].flags))) == expected
