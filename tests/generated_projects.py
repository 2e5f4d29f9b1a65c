"""Small projects that differ in where a value is declared, who reads it, and what is saved where.

A project is written for any values of its two settings. So the same project with other values is
what a user would have after editing it by hand.
"""

import random
import textwrap
from pathlib import Path
from typing import NamedTuple

DEFAULTS = {"rate": 0.5, "size": 3}


class Declaration(NamedTuple):
    code: str  # it leaves the values in `rate` and `size`
    prefix: str = ""  # of the flags' names
    file: str = ""
    text: str = ""


_PARSER = """
parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, default=$rate)
parser.add_argument("--size", type=int, default=$size)
args = parser.parse_known_args()[0]
rate, size = args.rate, args.size
"""
_DATACLASS = """
@dataclasses.dataclass
class Settings:
    rate: float = $rate
    size: int = $size
cfg = Settings()
rate, size = cfg.rate, cfg.size
"""


def _loading(name, call, keys=""):
    return f'PATH = "{name}"\nfound = {call}{keys}\nrate, size = found["rate"], found["size"]'


DECLARATIONS = {
    "constants": Declaration("rate = $rate\nsize = (\n    $size\n)"),
    "dict": Declaration(
        'c = {"rate": $rate, "size": $size}\nrate, size = c["rate"], c["size"]', "c."
    ),
    "dataclass": Declaration(_DATACLASS, "cfg."),
    "module": Declaration(
        "import config\nrate, size = config.rate, config.size",
        "config.",
        "config.py",
        "rate = $rate\nsize = $size\n",
    ),
    "argparse": Declaration(_PARSER),
    "yaml": Declaration(
        "import yaml\n" + _loading("c.yaml", "yaml.safe_load(open(PATH))", '["fit"]'),
        "fit.",
        "c.yaml",
        "other: &other 0.5\nfit:\n  rate: $alias\n  size: $size\n",
    ),
    "json": Declaration(
        _loading("conf/c.json", "json.loads(Path(PATH).read_text())"),
        "",
        "conf/c.json",
        '{"rate": $rate,\n "size": $size}\n',
    ),
    "toml": Declaration(
        "import tomllib\n" + _loading("c.toml", 'tomllib.load(open(PATH, "rb"))'),
        "",
        "c.toml",
        "rate = $rate\nsize = $size\n",
    ),
}

_AGAIN = 'if os.environ.get("AGAIN"):\n    main()\nelse:\n    os.environ["AGAIN"] = "1"\n    '
_IN_CHILD = "import train; train.main()"
# What the script does under its `__main__` guard.
PROCESSES = {
    "main": "main()",
    "helper imports it": "import helper",
    "exec": _AGAIN + "os.execv(sys.executable, [sys.executable, *sys.argv])",
    "child": _AGAIN + "subprocess.run([sys.executable, __file__], check=True)",
    "child with options": _AGAIN + "subprocess.run([sys.executable, __file__, '-x'], check=True)",
    "other program": "subprocess.run([sys.executable, 'helper.py'], check=True)",
    "shell": f"""sys.exit(os.system(f'{{sys.executable}} -c "{_IN_CHILD}"') and 1)""",
    "spawn": "import multiprocessing as mp\n(p := mp.get_context('spawn').Process(target=main))"
    ".start()\np.join()",
    "fork": "import multiprocessing as mp\n(p := mp.get_context('fork').Process(target=main))"
    ".start()\np.join()",
}

# Each is a folder, as an expression. `OUT` is a flag, and `elsewhere` is not.
CACHES = {
    "none": None,
    "project": '"cache"',
    "data": '"data"',
    "beside": '"../cache"',
    "flag": "OUT",
    "unnamed": "elsewhere",
}
SAVES = {
    "here": '"."',
    "data": '"data"',
    "by __file__": 'os.path.dirname(os.path.abspath(__file__)) + "/out"',
    "beside": '"../out"',
    "flag": 'OUT + "/models"',
    "unnamed": "elsewhere",
}
EXTRAS = ("none", "download", "earlier checkpoint", "git")

_SCRIPT = """\
import argparse, dataclasses, json, os, subprocess, sys
from pathlib import Path

OUT = "$scratch/named"
$declaration

def main():
    elsewhere = os.path.join("$scratch", "unnamed")
    loss = rate + len(list(Path().rglob("*.csv")))
$steps
    os.makedirs($save, exist_ok=True)
    Path($save, "model.txt").write_text(f"model {loss}")
    print("loss:", loss)

if __name__ == "__main__":
$process
"""
_CACHE = """
features = Path($cache, "features.txt")
if not features.exists():
    features.parent.mkdir(parents=True, exist_ok=True)
    features.write_text(str(size * 10))
loss += int(features.read_text())
"""
_STEPS = {
    "none": "",
    "download": """
if not os.path.exists("data/set.bin"):
    Path("data/set.bin").write_bytes(b"x" * 200_000)
loss += len(Path("data/set.bin").read_bytes())
""",
    "earlier checkpoint": """
if os.path.exists("last.ckpt"):
    loss += 1000 * float(Path("last.ckpt").read_text())
Path("last.ckpt").write_text(str(rate))
""",
    "git": """
subprocess.run(["git", "status"], check=True, capture_output=True)
loss += 100 * len(subprocess.check_output(["git", "ls-files", "data"]).split())
""",
}


class Shape(NamedTuple):
    declaration: str
    process: str
    cache: str
    save: str
    extra: str

    @classmethod
    def drawn(cls, seed: int) -> "Shape":
        """Each kind comes up once in every run of as many seeds as there are kinds."""
        picks = []
        for axis, kinds in enumerate((DECLARATIONS, PROCESSES, CACHES, SAVES, EXTRAS)):
            turn, at = divmod(seed, len(kinds))
            picks.append(random.Random(f"{axis} {turn}").sample(list(kinds), len(kinds))[at])
        return cls(*picks)

    @property
    def is_ordinary(self) -> bool:
        """Otherwise runs have a file in common outside the project, and may be refused for it."""
        has_stale_cache = self.extra == "earlier checkpoint" and self.cache in ("beside", "flag")
        return not (has_stale_cache or "unnamed" in (self.cache, self.save))

    def flag(self, name: str) -> str:
        return DECLARATIONS[self.declaration].prefix + name

    def write(self, folder: Path, scratch: Path, values: dict) -> None:
        declaration = DECLARATIONS[self.declaration]
        steps = _STEPS[self.extra]
        if CACHES[self.cache] is None:
            steps += "\nloss += size * 10"
        else:
            steps += _CACHE.replace("$cache", CACHES[self.cache])
        is_default = values["rate"] == DEFAULTS["rate"]
        parts = {
            "declaration": declaration.code,
            "steps": textwrap.indent(steps, "    "),
            "process": textwrap.indent(PROCESSES[self.process], "    "),
            "save": SAVES[self.save],
            "scratch": scratch,
            "alias": "*other" if is_default else values["rate"],
            **values,
        }
        files = {
            "train.py": _SCRIPT,
            "helper.py": "from train import main\nmain()\n",
            "data/train.csv": "1\n",
            "data/more/test.csv": "2\n",
        }
        if declaration.file:
            files[declaration.file] = declaration.text
        for name, text in files.items():
            for part, filling in parts.items():
                text = text.replace(f"${part}", str(filling))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        (scratch / "named").mkdir(parents=True, exist_ok=True)
