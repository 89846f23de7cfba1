import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from gpuboost.data.ridge import solve_ridges


def test_each_regression_agrees_with_scikit_learns():
    rng = np.random.default_rng(0)
    ones, penalties = (rng.random((300, 40)) < 0.1) * 1.0, rng.uniform(2, 8, 40)
    weights, targets = rng.random((300, 3)), rng.normal(size=(300, 3)) * [1, 1, 0]
    solutions = solve_ridges(csr_array(ones), weights, weights * targets, penalties)
    for solution, own_weights, own_targets in zip(solutions.T, weights.T, targets.T, strict=True):
        ridge = Ridge(fit_intercept=False).fit(ones / np.sqrt(penalties), own_targets, own_weights)
        np.testing.assert_allclose(solution, ridge.coef_ / np.sqrt(penalties), atol=1e-5)
