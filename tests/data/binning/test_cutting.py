import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpuboost import Dataset
from gpuboost.backends import tuning
from tests.models import one_tree


def rows_per_bin(column, **parameters):
    """The missing bin comes first."""
    return np.bincount(Dataset(column[:, None], **parameters)._table.on_host().bins.columns[0])


@pytest.mark.parametrize(
    ("low", "high", "threshold"),
    [
        (1, 4, 2.5),
        (1_700_000_000, 1_700_000_001, 1_700_000_000.5),
        (1.0, np.nextafter(1, 2), 1.0),
        (2.0**1023, 1.5 * 2.0**1023, 1.25 * 2.0**1023),
        (0.0, 5e-324, 0.0),
        (3.0, np.inf, 3.0),
        (-np.inf, 3.0, -np.inf),
        (-np.inf, np.inf, -np.inf),
    ],
)
def test_thresholds_lie_midway_in_float64(device, low, high, threshold):
    model = one_tree(device=device).fit(np.array([[low], [high]]), [0, 1])
    probes = np.array([[low, threshold, np.nextafter(threshold, np.inf), high]]).T
    assert model.predict(probes).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("max_bin", "n_bins"), [(2, 2), (100, 100), (255, 255), (256, 255), (257, 257), (1000, 1000)])
def test_bins_hold_equal_numbers_of_rows(device, max_bin, n_bins):
    column = np.random.default_rng(0).lognormal(0, 3, 4 * n_bins)
    assert rows_per_bin(column, max_bin=max_bin, device=device).tolist() == [0] + [4] * n_bins


def test_bins_hold_equal_weight(device):
    counts = rows_per_bin(np.arange(40.0), sample_weight=np.repeat([3, 1], [10, 30]), max_bin=4, device=device)
    assert counts.tolist() == [0, 5, 5, 15, 15]


def test_a_common_value_takes_only_one_bin(device):
    column = np.concatenate([np.zeros(900), np.arange(1.0, 91), np.full(7, np.nan)])
    assert rows_per_bin(column, max_bin=10, device=device).tolist() == [7, 900] + [10] * 9


@pytest.mark.parametrize("categorical_features", [None, [0]])
def test_values_that_the_sample_missed_get_their_bins(device, categorical_features):
    column = np.arange(3000.0) % 2
    column[[5, 500, 1500, 2500]] = [-1, 0.25, 0.5, 7]
    with tuning.override(bin_sample_rows=100):
        counts = rows_per_bin(column, max_bin=8, categorical_features=categorical_features, device=device)
    assert counts.tolist() == [0, *np.unique(column, return_counts=True)[1]]


def test_the_sample_is_spread_over_a_sorted_column(device):
    with tuning.override(bin_sample_rows=1000):
        counts = rows_per_bin(np.arange(8000.0), max_bin=4, device=device)
    assert_allclose(counts[1:], 2000, rtol=0.25)  # four standard errors


@pytest.mark.parametrize("max_bin", [256, 1000])
def test_beyond_255_categories_the_rarest_count_as_missing(device, max_bin):
    codes = np.repeat(np.arange(400), np.where(np.arange(400) < 145, 1, 3))
    X, y = pd.DataFrame({"shop": [f"shop {code}" for code in codes]}), np.where(codes < 145, 5, codes % 2)
    model = one_tree(max_bin=max_bin, device=device, target_statistics=False).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-6)
    assert_allclose(model.predict(pd.DataFrame({"shop": ["new", None]})), 5, atol=1e-6)


def test_the_two_zeros_are_one_value(device):
    assert rows_per_bin(np.array([-0.0, 0.0, -0.0, 1.0]), device=device).tolist() == [0, 3, 1]
