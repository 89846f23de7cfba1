"""Cutting columns, and finding each value's bin."""

import numpy as np
import pytest

from gpuboost.backends import tuning
from gpuboost.backends.protocol import FeatureCuts
from tests.backends.stepping import backend_for
from tests.models import assert_same_bits

_LARGEST, _SMALLEST = np.finfo(np.float64).max, 5e-324


@pytest.fixture
def place(device, request):
    """Puts a matrix where the device's backend reads it in place."""
    return request.getfixturevalue("gpu").to_device if device == "cuda" else np.asarray


@pytest.fixture
def cut(device, place):
    def cut(matrix, max_bins, weights=None, rows=None):
        matrix = np.asarray(matrix, np.float64).reshape(len(matrix), -1)
        with backend_for(device) as backend:
            return backend.find_cuts(place(matrix), rows, weights, np.arange(matrix.shape[1]), max_bins)

    return cut


def mixed_matrix(n_rows, n_features):
    generator = np.random.default_rng([n_rows, n_features])
    makers = [
        lambda: generator.normal(size=n_rows),
        lambda: generator.integers(-3, 4, n_rows),
        lambda: generator.normal(size=n_rows) * (generator.random(n_rows) < 0.4),
        lambda: generator.geometric(0.05, n_rows),
    ]
    matrix = np.column_stack([makers[feature % 4]() for feature in range(n_features)])
    return np.where(generator.random(matrix.shape) < 0.1, np.nan, matrix)


def twin_tops(column, max_bins):
    """Walk the distinct values. A heavy one gets a bin; the others fill theirs to an even share of what is left."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) <= max_bins:
        return values
    is_heavy = counts * max_bins > counts.sum()
    tops, first = [], 0
    while first < len(values):
        last = first
        if len(tops) == max_bins - 1:
            last = len(values) - 1
        elif not is_heavy[first]:
            n_light_bins = max(max_bins - len(tops) - is_heavy[first:].sum(), 1)
            light_rows = counts[first:][~is_heavy[first:]].sum()
            while counts[first : last + 1].sum() * n_light_bins < light_rows:
                last += 1
            last -= is_heavy[last]
        tops.append(values[last])
        first = last + 1
    return np.array(tops)


def twin_bins(column, cuts):
    bins = 1 + (column[:, None] > cuts.upper_edges[:-1]).sum(axis=1)
    is_stray = ~np.isnan(column) & ~np.isin(column, cuts.top_values) & cuts.is_exact
    return np.where(np.isnan(column) | is_stray, 0, bins), is_stray.any()


SIZES = [(1, 1, 2), (31, 3, 255), (33, 33, 2), (255, 3, 16), (257, 33, 255), (2049, 4, 255), (2049, 1, 700)]


@pytest.mark.parametrize(("n_rows", "n_features", "max_bins"), SIZES)
def test_cuts_equal_a_walk_over_the_distinct_values(cut, n_rows, n_features, max_bins):
    matrix = mixed_matrix(n_rows, n_features)
    with tuning.override(chunk_bytes=50_000):
        found = cut(matrix, max_bins)
    for column, cuts in zip(matrix.T, found, strict=True):
        tops, distinct = twin_tops(column, max_bins), np.unique(column[~np.isnan(column)])
        np.testing.assert_array_equal(cuts.top_values, tops)
        following = np.array([min(distinct[distinct > top], default=np.inf) for top in tops])
        np.testing.assert_array_equal(cuts.upper_edges, (tops + following) / 2)
        assert cuts.is_exact == (len(distinct) <= max_bins)


@pytest.mark.parametrize(("n_rows", "n_features", "max_bins"), SIZES)
def test_weights_equal_repeated_rows(cut, n_rows, n_features, max_bins):
    matrix, weights = mixed_matrix(n_rows, n_features), np.random.default_rng(0).geometric(0.3, n_rows)
    repeated = cut(matrix, max_bins, rows=np.repeat(np.arange(n_rows), weights))
    for found, expected in zip(cut(matrix, max_bins, weights << 28), repeated, strict=True):
        for found_field, expected_field in zip(found, expected, strict=True):
            assert_same_bits(found_field, expected_field)


def test_distinct_values_share_the_bins_evenly(cut):
    (cuts,) = cut(np.random.default_rng(0).permutation(2049), 255)
    assert len(cuts.top_values) == 255 and set(np.diff(cuts.top_values, prepend=-1)) == {8, 9}


@pytest.mark.parametrize("heavy", [0, 300, 999])
def test_a_heavy_value_gets_a_bin_to_itself_and_wastes_no_other(cut, heavy):
    column = np.r_[np.arange(1000), np.full(3000, heavy)]
    (cuts,) = cut(column, 16)
    bins = twin_bins(column, cuts)[0]
    assert set(column[bins == bins[-1]]) == {heavy}
    assert len(cuts.top_values) == 16


@pytest.mark.parametrize(
    "values",
    [
        [-np.inf, np.inf],
        [-np.inf, -_LARGEST, 0, _LARGEST / 1.5, _LARGEST, np.inf],
        1 + np.arange(5) * 2.0**-52,
        np.arange(-3, 4) * _SMALLEST,
    ],
    ids=["infinities", "largest", "adjacent", "subnormal"],
)
def test_extreme_and_adjacent_values_each_keep_a_bin(device, place, cut, values):
    column = np.r_[np.nan, values, -np.nan][::-1]
    (cuts,) = cut(column, 255)
    assert cuts.is_exact and cuts.top_values.tolist() == list(values)
    assert (cuts.top_values <= cuts.upper_edges).all() and (cuts.upper_edges[:-1] < cuts.top_values[1:]).all()
    with backend_for(device) as backend:
        bins, _ = backend.bin_matrix(place(column[:, None].copy()), None, [cuts], np.zeros(1, bool))
        assert backend.export_bins(bins).columns.tolist() == [[0, *range(len(values), -1, -1)]]


@pytest.mark.parametrize("weights", [None, np.arange(1, 5)])
@pytest.mark.parametrize("zeros", [[-0.0, -0.0, -0.0], [0.0, -0.0, 0.0]])
def test_both_zeros_are_one_positive_zero(cut, zeros, weights):
    assert_same_bits(cut([*zeros, 1.0], 2, weights)[0].top_values, [0.0, 1.0])


def test_a_column_of_missing_values_has_no_cuts(cut):
    assert len(cut(np.full(33, np.nan), 255)[0].top_values) == 0


@pytest.mark.parametrize(("n_rows", "n_features", "max_bins"), [*SIZES, (4099, 33, 16)])
@pytest.mark.parametrize("source", ["in place", "host chunks", "column-major chunks", "selected rows"])
def test_each_value_gets_the_bin_of_the_first_edge_at_or_above_it(device, place, n_rows, n_features, max_bins, source):
    matrix, cuts = mixed_matrix(n_rows, n_features), []
    for feature in range(n_features):
        tops = np.arange(-3.0, 4 - feature % 3) if feature % 4 == 1 else np.linspace(-3, 3, max_bins)
        cuts.append(FeatureCuts(np.r_[tops[:-1], np.inf], tops, is_exact=feature % 4 == 1))
    matrix[::7, 0] = np.resize(cuts[0].upper_edges, len(matrix[::7]))
    rows = np.arange(0, n_rows, 3) if source == "selected rows" else None
    given = {"host chunks": matrix, "column-major chunks": np.asfortranarray(matrix)}.get(source, place(matrix))
    with backend_for(device) as backend, tuning.override(chunk_bytes=10_000):
        bins, has_strays = backend.bin_matrix(given, rows, cuts, np.zeros(n_features, bool))
        columns = backend.export_bins(bins).columns
    assert columns.dtype == (np.uint16 if max_bins > 255 else np.uint8)
    for feature, column in enumerate((matrix if rows is None else matrix[rows]).T):
        expected, has_stray = twin_bins(column, cuts[feature])
        np.testing.assert_array_equal(columns[feature], expected)
        assert (has_strays[feature], bins.has_gaps[feature]) == (has_stray, np.isnan(column).any())
