"""Each loss's derivatives against finite differences of the loss itself."""

import numpy as np
import pytest

from gpuboost.formulas.boosting import losses
from gpuboost.formulas.prediction import links

_STEP = 1e-3


def differences(loss, score):
    before, here, after = loss(score - _STEP), loss(score), loss(score + _STEP)
    return (after - before) / (2 * _STEP), (after - 2 * here + before) / _STEP**2


@pytest.mark.parametrize("score", [-30.0, -4.0, -0.3, 0.0, 1.0, 7.0, 30.0])
@pytest.mark.parametrize("target", [0.0, 1.0])
@pytest.mark.parametrize(
    ("derivatives", "loss"),
    [
        (losses.squared_error, lambda score, target: (score - target) ** 2 / 2),
        (losses.logistic_loss, lambda score, target: np.logaddexp(0, score * (1 - 2 * target))),
    ],
    ids=["squared error", "logistic"],
)
def test_derivatives_of_one_score(derivatives, loss, score, target):
    expected = differences(lambda moved: loss(moved, target), score)
    rounding = 4 * np.spacing(loss(score + _STEP, target)) / _STEP**2
    assert derivatives(score, target)[1:] == pytest.approx(expected, rel=1e-6, abs=rounding)


@pytest.mark.parametrize("output", range(4))
@pytest.mark.parametrize("target", [0, 2])
def test_softmax_has_the_gradient_and_twice_the_diagonal_hessian(output, target):
    scores = np.array([0.3, -2.0, 1.7, 0.0])

    def loss(score):
        moved = np.where(np.arange(4) == output, score, scores)
        return np.logaddexp.reduce(moved) - moved[target]

    numerators = [float(losses.softmax_numerator(score, scores.max())) for score in scores]
    gradient, hessian = losses.softmax_derivatives(numerators[output], sum(numerators), output == target)
    assert (gradient, hessian / 2) == pytest.approx(differences(loss, scores[output]), rel=1e-6)


def test_a_certain_row_still_has_a_hessian():
    assert losses.logistic_loss(1e4, 1.0).hessian == losses.softmax_derivatives(1.0, 1.0, True)[1]
    assert losses.logistic_loss(1e4, 1.0).hessian == pytest.approx(1e-16, rel=2**-20, abs=0)


@pytest.mark.parametrize("score", [0.0, 0.1, 40.0, 600.0])
def test_the_smaller_of_two_probabilities_keeps_its_precision(score):
    first, second = links.both_probabilities(score)
    assert (first, second) == pytest.approx((1 / (1 + np.exp(score)), 1 / (1 + np.exp(-score))), rel=1e-15, abs=0)
    assert links.both_probabilities(-score) == (second, first)


@pytest.mark.parametrize("score", [-6.0, -0.3, 0.0, 4.0])
@pytest.mark.parametrize(
    ("power", "target"),  # the gamma loss, of power 2, takes no zeros
    [(power, target) for power in (1.0, 1.1, 1.5, 1.9, 2.0) for target in (0.0, 0.4, 25.0) if target or power < 2],
)
def test_tweedie_derivatives(power, target, score):
    def integral(exponent, moved):
        """Of exp(exponent * score), which at the powers 1 and 2 is the score itself."""
        return np.expm1(exponent * moved) / exponent if exponent else moved

    def loss(moved):
        return integral(2 - power, moved) - target * integral(1 - power, moved)

    rounding = 8 * np.spacing(abs(integral(2 - power, score)) + target * abs(integral(1 - power, score))) / _STEP**2
    expected = differences(loss, score)
    assert losses.tweedie_loss(score, target, power)[1:] == pytest.approx(expected, rel=1e-6, abs=rounding)


def test_a_vanishing_mean_still_has_a_float32_hessian():
    assert np.float32(losses.tweedie_loss(-500.0, 0.0, 1.0).hessian) >= np.finfo(np.float32).smallest_normal
