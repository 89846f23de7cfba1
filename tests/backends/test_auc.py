"""AUC and average precision, beside scikit-learn's."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import average_precision_score, roc_auc_score

from gpuboost.backends.protocol import EvalTable
from gpuboost.formulas.boosting.auc import AUC, AVERAGE_PRECISION, Curve
from tests.backends.stepping import backend_for
from tests.backends.tasks import random_task

REFERENCES = {AUC: roc_auc_score, AVERAGE_PRECISION: average_precision_score}


def measure(device, scores, targets, weights, label=1):
    with backend_for(device) as backend:
        bins = backend.import_bins(random_task(len(targets), 1, 2).bins())
        watched = backend.start_eval_scores(bins, EvalTable(np.atleast_2d(scores), np.array(targets, float), weights))
        return [value() for value in [watched.measure_auc(Curve(code, label)) for code in REFERENCES]]


@pytest.mark.parametrize("n_rows", [2, 33, 2049])
@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("n_scores", [1, 3])
@pytest.mark.parametrize("has_weights", [False, True])
def test_both_equal_scikit_learns(device, n_rows, decimals, n_scores, has_weights):
    rng = np.random.default_rng(n_rows)
    targets = np.arange(n_rows) % max(n_scores, 2)
    scores = rng.normal(size=(n_scores, n_rows)) + targets
    # Rounded scores tie, and -0.0 with 0.0. Whole rows are repeated, as a softmax ties only for those.
    scores = (
        scores.round(decimals) if n_scores == 1 else scores[:, rng.integers(10**decimals + 4, size=n_rows) % n_rows]
    )
    weights = rng.uniform(0.001, 2, n_rows) if has_weights else None
    values = scores[0] if n_scores == 1 else softmax(scores, axis=0)[1]
    actual = measure(device, np.ascontiguousarray(scores), targets, weights)
    expected = [reference(targets == 1, values, sample_weight=weights) for reference in REFERENCES.values()]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13)
    assert actual == measure("cpu", np.ascontiguousarray(scores), targets, weights)


@pytest.mark.parametrize(
    ("scores", "expected"), [([0, 0, 1, 2], [1, 1]), ([5, 5, 5, 5], [0.5, 0.5]), ([3, 2, 1, 1], [0, 0.5])]
)
def test_the_extremes_are_exact(device, scores, expected):
    assert measure(device, np.array(scores, float), [0, 0, 1, 1], None) == expected
