"""Shapes whose cost once outgrew the job. `benchmarks.large_shapes` times them; these check results and sizes."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, random_array

import gpuboost
from gpuboost import GradientBoostingRegressor as Regressor
from gpuboost.backends.cpu import shap
from gpuboost.boosting.boosters.sampling import choose_features
from gpuboost.cart import training_data
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.explain import table
from gpuboost.explain.shap import make_explainer
from tests.models import assert_same_bits, signal_table


class CountedName(str):
    n_comparisons = 0
    __hash__ = str.__hash__

    def __eq__(self, other):
        CountedName.n_comparisons += 1
        return str.__eq__(self, other)


def test_constraints_by_name_compare_each_name_a_few_times():
    names = [f"c{position}" for position in range(2000)]
    schema = Schema((ColumnSchema("number"),) * 2000, tuple(map(CountedName, names)))
    choice = choose_features(schema, (1, 1, 1), dict.fromkeys(names, -1), [names])
    assert (choice.directions == -1).all() and CountedName.n_comparisons < 10 * len(names)


@pytest.mark.parametrize("groups", [[[0, 1]], np.arange(100_000).reshape(-1, 2).tolist()])
def test_interaction_constraints_take_a_few_bytes_a_column(groups):
    choice = choose_features(Schema((ColumnSchema("number"),) * 100_000), (1, 1, 1), None, groups)
    assert choice.sets.nbytes + choice.set_starts.nbytes < 10 * 100_000


def test_a_stump_of_very_many_classes_has_fewer_bins_or_is_refused(monkeypatch):
    X, y = np.arange(6000.0)[:, None], np.arange(6000) // 2
    stump = gpuboost.DecisionTreeClassifier(max_depth=1, criterion="entropy").fit(X, y)
    assert stump.tree_.threshold[0] == pytest.approx(3000, abs=3)
    monkeypatch.setattr(training_data, "MAX_BIN_SUMS", 2**23 + 3000)
    assert_same_bits(stump.tree_.threshold, stump.fit(X, y).tree_.threshold)
    with pytest.raises(ValueError, match=r"6,001 bins times y's 3,000 classes.*Lower max_bin"):
        stump.set_params(max_bin=65536).fit(X, y)


def test_a_sparse_table_of_the_most_columns_gives_the_model_of_those_that_it_uses():
    X, y = signal_table(200, 3)
    narrow = csr_array(X * (X > 0))
    wide = csr_array((narrow.data, narrow.indices * (2**19 - 1), narrow.indptr), shape=(200, 2**20))
    model = Regressor(n_estimators=2, colsample_bynode=1)
    assert_same_bits(model.fit(wide, y).predict(wide), model.fit(narrow, y).predict(narrow))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_thorough_fit_of_a_small_wide_table_reserves_little(is_sparse):
    X, y = signal_table(500, 1000)
    X = random_array((500, 20_000), density=0.02, format="csr", random_state=0) if is_sparse else X
    tracemalloc.start()
    try:
        Regressor(effort="thorough", n_estimators=1, n_jobs=1, device="cpu").fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 2**29
    finally:
        tracemalloc.stop()


def test_shap_values_of_a_very_deep_tree_need_a_small_sheet():
    X = np.eye(601)
    model = gpuboost.DecisionTreeRegressor().fit(X, np.arange(601.0))
    n_lines = make_explainer(model._ensemble)[1]
    assert model.get_depth() == 600 and 8 * n_lines * (shap.count_block_rows(10**6, n_lines) + shap.PADDING) < 50e6
    np.testing.assert_allclose(model.shap_values(X[:20]).sum(axis=1) + model.expected_value_, range(20), atol=1e-7)


def test_a_table_of_trees_lists_each_set_of_many_categories_once(monkeypatch):
    codes = np.arange(20_000) % 5000
    model = Regressor(n_estimators=30).fit(pd.DataFrame({"shop": [f"s{code}" for code in codes]}), codes % 7)
    lists = [each for each in model.trees_table()["left_levels"] if each is not None]
    assert len({id(each) for each in lists}) <= 128 < len(lists)
    monkeypatch.setattr(table, "MAX_LISTED_CATEGORIES", 5000)
    with pytest.raises(ValueError, match="MAX_LISTED_CATEGORIES"):
        model.trees_table()


@pytest.mark.parametrize("n_estimators", [10**12, 10**30])
def test_adaboost_with_no_real_limit_keeps_only_its_trees(n_estimators):
    model = gpuboost.AdaBoostClassifier(n_estimators=n_estimators).fit([[0], [1]], [0, 1])
    assert model.estimator_weights_.tolist() == [1] and model.estimator_errors_.tolist() == [0]
