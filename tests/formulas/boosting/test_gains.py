"""Leaf values and gains against searching for the minimum of the objective."""

import numpy as np
import pytest

from gpuboost.formulas.boosting.gains import Sums, leaf_score, leaf_value, score_to_beat, split_score
from gpuboost.formulas.layouts.workspace import Rules

each_rules = pytest.mark.parametrize(
    "rules",
    [Rules(penalty, alpha, limit, 0, 0) for penalty in (0, 2.5) for alpha in (0, 1.5) for limit in (0, 0.4)],
    ids=lambda rules: str(rules[:3]),
)


def minimise(gradient, hessian, rules):
    """The best value and how far it lowers the objective, from ever finer grids."""
    high = rules.max_delta_step or 1000.0
    low = -high
    for _ in range(8):
        values = np.linspace(low, high, 101)
        changes = 2 * gradient * values + (hessian + rules.reg_lambda) * values**2 + 2 * rules.reg_alpha * abs(values)
        best = changes.argmin()
        low, high = values[max(best - 1, 0)], values[min(best + 1, 100)]
    return values[best], -changes[best]


def random_sums(count):
    generator = np.random.default_rng(0)
    return [Sums(generator.integers(-40, 41) / 8, generator.integers(1, 80) / 8, 5.0) for _ in range(count)]


@each_rules
def test_a_leaf_minimises_the_objective(rules):
    for gradient, hessian, _ in random_sums(40):
        value, score = minimise(gradient, hessian, rules)
        assert leaf_value(gradient, hessian, rules) == pytest.approx(value, rel=1e-6, abs=1e-9)
        assert leaf_score(gradient, hessian, rules) == pytest.approx(score, rel=1e-10, abs=1e-10)


@each_rules
def test_a_split_scores_both_minima_whichever_side_is_left(rules):
    sums = random_sums(40)
    for left, right in zip(sums[::2], sums[1::2], strict=True):
        total = Sums(*np.add(left, right))
        expected = minimise(*left[:2], rules)[1] + minimise(*right[:2], rules)[1]
        assert split_score(left, total, rules) == pytest.approx(expected, rel=1e-10, abs=1e-10)
        assert split_score(left, total, rules) == split_score(right, total, rules)


@pytest.mark.parametrize(("min_hessian", "min_rows", "score"), [(2, 3, 4), (2.001, 3, 0), (2, 4, 0)])
def test_a_child_under_a_limit_scores_nothing(min_hessian, min_rows, score):
    rules, total = Rules(0, 0, 0, min_hessian, min_rows), Sums(-2, 10, 20)
    assert split_score(Sums(2, 2, 3), total, rules) == split_score(Sums(-4, 8, 17), total, rules) == score


@pytest.mark.parametrize("limit", [0, 0.4])
def test_rounding_never_makes_a_pure_node_worth_splitting(limit):
    rules = Rules(0, 0, limit, 0, 0)
    for gradient, hessian, n_left, n_right in np.random.default_rng(0).integers(1, 2**24, (2000, 4)).astype(float):
        left, total = (Sums(gradient * count, hessian * count, count) for count in (n_left, n_left + n_right))
        assert split_score(left, total, rules) <= score_to_beat(total.gradient, total.hessian, rules)
