"""The flags that the code has put where no variable leads: in a seed, the environment or a global.

Whatever is computed afterwards may depend on them.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType, ModuleType
from typing import NamedTuple

from trialrun._capture.analysis import reach, steps
from trialrun._capture.analysis.trail import Place, Trail, flags_among, is_code
from trialrun._flags.scan.modules import DEFINITIONS

_SEEDS = re.compile(r"(?i)seed|set_(rng_)?state")
_SETTERS = re.compile(r"(set|use|enable|disable|config).*|putenv|update")
# These decide where a computation runs, or how it is shown.
_HARMLESS = re.compile(
    r"(?i)cuda|cudnn|gpu|device|thread|determinis|hashseed|grad|(?<![a-z])log|verbos|warn|print"
    r"|wandb|mlflow|^(plt|sns|matplotlib|mpl|sys|trialrun|tr)\."
)
_UNDRAWN = 624  # the position of a Mersenne Twister that has just been seeded


class Effects(NamedTuple):
    settings: frozenset[str] = frozenset()
    seeds: frozenset[str] = frozenset()

    def flags(self, is_random: bool) -> frozenset[str]:
        """A seed counts if the source shows a draw, or if a library has drawn since."""
        if self.seeds and (is_random or _has_drawn()):
            return self.settings | self.seeds
        return self.settings


def effects_so_far(frames: list[FrameType], flags: tuple[str, ...]) -> Effects:
    settings: set[str] = set()
    seeds: set[str] = set()
    for depth, place in enumerate(map(Place, frames)):
        running = place.around[-1].lineno if place.around else 0
        for step in steps.steps_in(place.scope):
            if step.line >= running or not step.nodes or isinstance(step.nodes[0], DEFINITIONS):
                continue
            are_seeds = []
            words = set()
            for code in reach.reached(map(place.code, step.nodes)):
                for is_seed, node in _effects_in(code, is_called=code.node not in step.nodes):
                    are_seeds.append(is_seed)
                    words |= reach.words_in([code._replace(node=node)])
            if not are_seeds:
                continue
            trail = Trail(flags)
            trail.follow(frames[depth:], step.nodes, step.line)
            used = trail.flags | flags_among(words, flags)
            if all(are_seeds):
                seeds |= used
            else:
                settings |= used
    return Effects(frozenset(settings), frozenset(seeds))


def _effects_in(code: reach.Code, is_called: bool) -> Iterator[tuple[bool, ast.AST]]:
    """Each effect's node, after whether it sets a seed.

    `is_called` is for a function that the running code calls. There a change to a global dict or
    class counts too; in the running code, the trail follows such variables itself.
    """
    for root, is_seed, node in _candidates(code.node):
        value = code.globals.get(root)
        if isinstance(node, ast.Global):
            yield False, code.node
        elif isinstance(node, ast.Call):
            if is_called and not steps.names_in([*node.args, *node.keywords]):
                continue
            is_a_setter = is_code(value) and steps.is_library(value.__module__)
            if is_seed or is_a_setter or _is_shared(root, value):
                yield is_seed, node
        elif _is_shared(root, value) or (is_called and isinstance(value, dict | type)):
            yield False, node


def _is_shared(name: str, value: object) -> bool:
    if value is None:  # it may be imported in a function
        return name in sys.modules
    return isinstance(value, ModuleType) or name == "environ"


@lru_cache(4096)
def _candidates(top: ast.AST) -> list[tuple[str, bool, ast.AST]]:
    """What may be an effect: the name that it begins with, whether it seeds, and its node."""
    found: list[tuple[str, bool, ast.AST]] = []
    for node in ast.walk(top):
        if isinstance(node, ast.Global):
            found.append(("", False, node))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            call = node.value
            name = steps.called(call)
            is_seed = bool(_SEEDS.search(name))
            text = " ".join(map(ast.unparse, [call.func, *call.args[:1]]))
            if is_seed or (_SETTERS.fullmatch(name) and not _HARMLESS.search(text)):
                found.append((reach.root_of(call), is_seed, call))
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                is_part = isinstance(target, ast.Attribute | ast.Subscript)
                if is_part and not _HARMLESS.search(ast.unparse(target)):
                    found.append((reach.root_of(target), False, node))
    return found


def _has_drawn() -> bool:
    """Whether a library's global generator has moved on from its seed."""
    python, numpy, torch = map(sys.modules.get, ("random", "numpy.random", "torch"))
    if python and python.getstate()[1][-1] != _UNDRAWN:
        return True
    if numpy:
        position = numpy.get_state(legacy=False)["state"].get("pos")
        if position not in (_UNDRAWN, _UNDRAWN - 1):  # one that was never seeded begins one short
            return True
    if torch:
        seeded = torch.Generator().manual_seed(torch.initial_seed())
        return not torch.equal(seeded.get_state(), torch.get_rng_state())
    return False
