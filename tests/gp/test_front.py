"""Dominance, hypervolumes and requirements, against brute force."""

import math
from itertools import product

import numpy as np
import pytest

from trialrun._gp.hypervolume import OpenRegion
from trialrun._gp.shifted_log import ShiftedLog
from trialrun._search.pareto import levels
from trialrun._search.requirement import Requirement, is_met
from trialrun._values.expression import compile_expression


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_levels_and_the_hypervolume_of_whole_numbers(width):
    rows = list(map(tuple, np.random.default_rng(width).integers(0, 6, (25, width)).tolist()))

    def covers(one, other):
        return all(a <= b for a, b in zip(one, other, strict=True))

    found = dict(zip(rows, levels(rows), strict=True))
    for row, level in found.items():
        assert level == max((found[r] + 1 for r in rows if r != row and covers(r, row)), default=0)
    cells = sum(any(covers(row, cell) for row in rows) for cell in product(range(5), repeat=width))
    assert OpenRegion.of(np.array(rows, float), np.full(width, 5.0)).hypervolume == cells


def test_a_forecasts_chance_and_distance_below_a_bar():
    warp = ShiftedLog.fitted(np.array([1.0, 2, 4, 9]), margin=0.5)
    draws = warp.median(np.random.default_rng(0).normal(0.2, 0.7, 400_000))
    chance, distance = warp.below(np.array([-np.inf, 3.0]), np.array([0.2]), np.array([0.49]))
    assert chance[0] == pytest.approx([0, (draws < 3).mean()], abs=0.005)
    assert distance[0] == pytest.approx([0, np.maximum(3 - draws, 0).mean()], abs=0.005)


@pytest.mark.parametrize(
    "rule", ["a < b", "0 < a <= 2 * b", "not (a > 1 or b >= 1) or a == 2", "not a < 1 and b in [1]"]
)
def test_a_requirement_holds_exactly_where_its_query_does(rule):
    query = compile_expression(rule, lambda name: lambda row: row[name.text], "query")
    for a, b in product([0, 1, 2, math.inf], repeat=2):
        row = {"a": a, "b": b}
        excesses, unmet = Requirement([rule]).judge(lambda name, row=row: row[name.text])
        assert is_met(excesses) == (not unmet) == query(row), row


def test_an_excess_is_the_distance_from_the_edge_and_nan_is_unknown():
    requirement = Requirement(["2 <= a < 9 and b > 0", "a > 20 or b > 0"])
    excesses, _ = requirement.judge(lambda name: 10 if name.text == "a" else math.nan)
    assert str(excesses) == "[-8.0, 1.0, nan, nan]"
