import numpy as np
import pytest

from gpuboost import Dataset, GradientBoostingRegressor
from tests.models import assert_same_model, small_problem

NOT_A_SIZE = [-1e-9, np.nan, np.inf, 10**400, None, "1", True]
NOT_A_FRACTION = [0, 1.01, *NOT_A_SIZE]
BAD_VALUES = {
    "exposure": [-1, 1.5, True, ["years"]],
    "n_estimators": [0, -1, 2.0, None, True],
    "learning_rate": [0, *NOT_A_SIZE],
    "max_depth": [-1, 2.5, "6", 2**70],
    "max_bin": [1, 65_537, 16.0, None],
    "min_child_weight": NOT_A_SIZE,
    "min_samples_leaf": [0, 0.5, None, 2**31],
    "reg_lambda": NOT_A_SIZE,
    "reg_alpha": NOT_A_SIZE,
    "gamma": NOT_A_SIZE,
    "max_delta_step": [value for value in NOT_A_SIZE if value is not None],
    "max_leaves": [-1, 1, 2.5, "6", 2**70],
    "grow_policy": ["leafwise", None, 0],
    "subsample": NOT_A_FRACTION,
    "colsample_bytree": NOT_A_FRACTION,
    "colsample_bylevel": NOT_A_FRACTION,
    "colsample_bynode": NOT_A_FRACTION,
    "tweedie_variance_power": [0.9, 2.1, np.nan, "1.5"],
    "expectile_alpha": [0, 1, [0.5], np.nan],
    "huber_slope": [0, -1, np.inf, "1"],
    "aft_distribution": ["weibull", 0],
    "coverage": [0, 1, 90, "0.9", np.nan],
    "effort": ["high", None, 1],
    "sampling_method": ["gradient_based", None],
    "top_rate": [0, 1.5, "0.2"],
    "other_rate": [0, 1.5, "0.1"],
    "multi_strategy": ["vector", 1],
    "booster": ["linear", None, ["dart"]],
    "rate_drop": [-0.1, 1.1, "0.1"],
    "skip_drop": [-0.1, 1.1, np.nan],
    "one_drop": [1, "yes"],
    "normalize_type": ["trees", 0],
    "sample_type": ["weight", 0],
    "early_stopping_rounds": [0, 2.0, True],
    "validation_fraction": [1, *NOT_A_FRACTION],
    "validation_split": [b"day", None, -1, 0.2, True, str, [([0], [1])]],
    "balance_total": [1, None, "yes"],
    "callbacks": [print, [1], "print"],
    "calendar_parts": [1, None, "auto"],
    "target_statistics": [1, None, "auto"],
    "category_pairs": ["all", True, ["town", "shop"], [(0, 1, 2)], {(0, 1)}],
    "category_counts": [1, None, "yes"],
    "text_scores": [1, None, "auto"],
    "warm_start": [1, None, "yes"],
    "device": ["gpu", "cuda:", "cuda:-1", None, 0],
    "n_jobs": [0, 1.5, "all"],
    "random_state": [-1, 2**63, 0.5, "seed"],
    "verbose": [-1, "yes", None],
}


def test_every_parameter_has_bad_values_here_or_is_checked_against_the_data():
    against_target = {"base_score", "objective", "quantile_alpha", "class_weight", "eval_metric"}
    against_columns = {"categorical_features", "monotone_constraints", "interaction_constraints"}
    assert {*BAD_VALUES, *against_target, *against_columns} == set(GradientBoostingRegressor().get_params())


@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_is_named_before_the_data_is_read(name):
    for value in BAD_VALUES[name]:
        with pytest.raises(ValueError, match=f"^{name} must be"):
            GradientBoostingRegressor(**{name: value}).fit(None, None)


@pytest.mark.parametrize("name", ["max_bin", "device", "n_jobs"])
def test_a_dataset_checks_its_parameters(name):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        Dataset(None, **{name: BAD_VALUES[name][0]})


@pytest.mark.filterwarnings("error")
def test_numpy_scalars_mean_what_python_numbers_do():
    scalars = {
        "n_estimators": np.uint8(2),
        "learning_rate": np.float32(0.5),
        "max_bin": np.int16(256),
        "max_depth": np.int8(2),
        "min_samples_leaf": np.uint64(9),
        "gamma": np.float16(2),
        "n_jobs": np.int8(-2),
        "random_state": np.uint32(4),
        "verbose": np.False_,
    }
    actual, X, y = small_problem(0, **scalars)
    expected, _, _ = small_problem(0, **{name: value.item() for name, value in scalars.items()})
    assert_same_model(actual.fit(X, y), expected.fit(X, y))


@pytest.mark.parametrize(
    ("extreme", "equivalent"),
    [
        ({"max_depth": 2**31 - 1}, {"max_depth": None}),
        ({"max_bin": 65_536}, {"max_bin": 300}),
        ({"n_jobs": 1000}, {"n_jobs": -1000}),
        ({"max_delta_step": 1e308}, {}),
        ({"min_samples_leaf": 2**31 - 1}, {"gamma": 1e308}),
        ({"min_child_weight": 1e308}, {"gamma": 1e308}),
        ({"reg_lambda": 1e308}, {"reg_alpha": 1e308}),
    ],
    ids=str,
)
def test_the_ends_of_each_range_work(device, extreme, equivalent):
    actual, X, y = small_problem(0, n_rows=60, device=device, **extreme)
    expected, _, _ = small_problem(0, device=device, **equivalent)
    np.testing.assert_allclose(actual.fit(X, y).predict(X), expected.fit(X, y).predict(X), atol=1e-7, equal_nan=False)
