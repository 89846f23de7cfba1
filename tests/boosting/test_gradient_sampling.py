"""One-side sampling keeps the large gradients, and weighs a sample of the others up."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from tests.models import signal_table
from tests.plain import plain_classifier, plain_regressor


@pytest.mark.parametrize("has_ties", [False, True])
def test_the_shares_are_met_and_the_sums_stay_unbiased(device, has_ties):
    n_rows = 8000
    is_large = np.arange(n_rows) < 1200
    y = np.where(is_large, 50.0, 1.0) + (0 if has_ties else np.random.default_rng(0).random(n_rows))
    model = plain_regressor(n_estimators=1, max_depth=1, base_score=0, sampling_method="goss", device=device)
    small, large = model.set_params(top_rate=0.25, other_rate=0.15).fit(is_large[:, None], y)._forest.nodes[1:]
    assert large["weight"] == large["cover"] == 1200
    assert small["weight"] == pytest.approx((0.25 + 0.15) * n_rows - 1200, rel=0.07)
    assert small["cover"] == pytest.approx(n_rows - 1200, rel=0.08)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_third_of_the_rows_learn_almost_as_well_as_all(n_classes):
    (X, y), (X_test, y_test) = signal_table(40_000, 5), signal_table(20_000, 5, seed=1)
    y, y_test = (np.digitize(values, [0, 0.8][: n_classes - 1]) for values in (y, y_test))
    models = (plain_classifier(n_estimators=60, max_depth=4, sampling_method=name) for name in ("goss", "uniform"))
    sampled, whole = (log_loss(y_test, model.fit(X, y).predict_proba(X_test)) for model in models)
    assert sampled != whole and sampled < 1.02 * whole


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling_method": "gradient_based"}, "sampling_method must"),
        ({"top_rate": 0.3}, "top_rate cannot be used without sampling_method"),
        ({"sampling_method": "goss", "subsample": 0.5}, "subsample below 1 cannot be used"),
        ({"sampling_method": "goss", "top_rate": 0.95}, "add up to at most 1"),
    ],
)
def test_contradictions_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        plain_regressor(**options).fit(None, None)
