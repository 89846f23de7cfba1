from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuboost
from tests.fitted import ODD_NAME, WITH_TREES, fit, make_table
from tests.models import signal_table

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def assert_no_overlap(ax):
    ax.figure.canvas.draw()
    boxes = [(text.get_bbox_patch() or text).get_window_extent() for text in ax.texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize("name", WITH_TREES)
def test_every_kind_of_tree_is_drawn(name):
    model = fit(name)[0]
    ax = gpuboost.plot_tree(model)
    assert_no_overlap(ax)
    assert sum(text.get_bbox_patch() is not None for text in ax.texts) == np.count_nonzero(
        model.trees_table()["tree"] == 0
    )


@pytest.mark.parametrize("size", [None, (9, 6)])
def test_long_names_do_not_overlap_at_depth_four(size):
    X, y = signal_table(3000, 3)
    frame = pd.DataFrame(X).add_prefix("W" * 60).assign(category=["M" * 30 + str(int(each * 3)) for each in y])
    ax = gpuboost.plot_tree(
        gpuboost.DecisionTreeRegressor().fit(frame, y + X[:, 1]), ax=size and plt.subplots(figsize=size)[1]
    )
    assert sum("goes on" in text.get_text() for text in ax.texts) > 12
    assert_no_overlap(ax)


def test_names_and_categories_stay_text():
    model = fit("surrogates")[0]
    texts = [*gpuboost.plot_tree(model).texts, *gpuboost.plot_importance(model).get_yticklabels()]
    marked = [text for text in texts if "$" in text.get_text()]
    assert sum(ODD_NAME in text.get_text() for text in marked) >= 2 and any(
        "<u>$low$" in text.get_text() for text in marked
    )
    assert not any(text.get_parse_math() for text in marked)


def test_bars_are_the_largest_importances():
    model = fit("regressor")[0]
    bars = gpuboost.plot_importance(model, "cover", max_features=2).patches
    assert_array_equal([bar.get_width() for bar in bars], np.sort(model.get_importance("cover"))[-2:])


def test_histories():
    X, y = make_table()
    watched, forest, searched = fit("regressor")[0], fit("forest")[0], gpuboost.GradientBoostingRegressor().fit(X, y)
    folds = gpuboost.cv(watched, X, y)
    for source, line, expected in [
        (watched, 0, watched.evals_result_["training"]["mae"]),
        (folds, 1, folds.history["test_mae_mean"]),
        (forest, 0, forest.oob_errors_),
        (searched, 0, searched.search_result_["rmse"]),
    ]:
        assert_array_equal(gpuboost.plot_history(source).lines[line].get_ydata(), expected)
    with pytest.raises(ValueError, match="no history"):
        gpuboost.plot_history(fit("surrogates")[0])


def test_the_pruning_curve_and_the_errors_of_a_vote():
    tree, vote = fit("tree")[0], fit("adaboost")[0]
    points = gpuboost.plot_history(tree).lines[0]
    assert_array_equal(points.get_data(), [tree.cv_results_["n_leaves"], tree.cv_results_["errors"]])
    assert_array_equal(gpuboost.plot_history(vote).lines[1].get_ydata(), vote.ensemble_errors_)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_only_missing_values_get_dashes_and_their_legend(missing):
    X, y = signal_table(200, 2, missing=missing)
    ax = gpuboost.plot_tree(gpuboost.DecisionTreeClassifier(max_depth=2).fit(X, np.where(y > 0, "_up", "down")))
    assert any(line.get_linestyle() == "--" for line in ax.lines) == bool(missing)
    expected = ["_up", "down", "missing values go this way"][: 3 if missing else 2]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == expected
