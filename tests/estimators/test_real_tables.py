"""The shipped defaults on real tables, with their strings and gaps, as a user would fit them."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import gpuboost
from tests.fitted import outputs
from tests.models import assert_same_bits

real_tables = pytest.importorskip("benchmarks.real_tables")

# RMSE or log loss on a quarter of the rows. When the defaults improve, lower these.
LOSSES = {
    "ames": 25637,
    "concrete": 4.1012,
    "credit_data": 0.43067,
    "gss_wages": 24100,
    "hpc_data": 0.43777,
    "mlc_churn": 0.13628,
}


def make_default(family, y):
    return getattr(gpuboost, family + ("Regressor" if y.dtype.kind == "f" else "Classifier"))()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LOSSES)
def test_default_accuracy_is_kept(name):
    X, X_test, y, y_test = train_test_split(*real_tables.load(name), random_state=0)
    predictions = outputs(make_default("GradientBoosting", y).fit(X, y), X_test)
    loss = (root_mean_squared_error if y.dtype.kind == "f" else log_loss)(y_test, predictions)
    assert loss == pytest.approx(LOSSES[name], rel=0.005)


@pytest.mark.large
@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("GradientBoosting", "credit_data"),
        ("GradientBoosting", "Sacramento"),
        ("GradientBoosting", "hpc_data"),
        ("DecisionTree", "Sacramento"),
        ("RandomForest", "credit_data"),
        ("AdaBoost", "credit_data"),
    ],
)
def test_a_default_fit_of_a_raw_frame_is_the_same_on_a_gpu(gpu, family, name):
    X, y = real_tables.load(name)
    rows = np.linspace(0, len(y) - 1, 120).astype(int)
    model = make_default(family, y)
    on_gpu, on_cpu = (clone(model).set_params(device=each).fit(X.iloc[rows], y[rows]) for each in ("cuda", "cpu"))
    assert on_gpu.device_ == "cuda:0"
    assert getattr(on_gpu, "search_result_", None) == getattr(on_cpu, "search_result_", None)
    assert_same_bits(outputs(on_gpu, X), outputs(on_cpu, X))
