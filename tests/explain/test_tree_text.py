import pandas as pd
import pytest
from sklearn.datasets import load_iris

import gpuboost
from tests.fitted import WITH_TREES, fit


def test_the_textbook_tree_of_iris():
    iris = load_iris(as_frame=True)
    model = gpuboost.DecisionTreeClassifier(max_depth=2).fit(iris.data, iris.target_names[iris.target])
    assert gpuboost.export_text(model).splitlines() == [
        "Classes: setosa / versicolor / virginica",
        "petal length (cm) ≤ 2.45?  (gini 0.667, 150 rows, counts 50 / 50 / 50)",
        "├─ yes: setosa: 100%  (gini 0, 50 rows, counts 50 / 0 / 0)",
        "└─ no: petal width (cm) ≤ 1.75?  (gini 0.5, 100 rows, counts 0 / 50 / 50)",
        "   ├─ yes: versicolor: 91%  (gini 0.168, 54 rows, counts 0 / 49 / 5)",
        "   └─ no: virginica: 98%  (gini 0.0425, 46 rows, counts 0 / 1 / 45)",
    ]


def test_missing_values_are_named_only_where_there_were_some():
    X = pd.DataFrame({"gappy": [1, 2, None, 1, 2, None], "whole": [0, 0, 0, 1, 1, 1]})
    lines = gpuboost.export_text(gpuboost.DecisionTreeRegressor().fit(X, [0, 1, 1, 9, 9, 9])).splitlines()
    assert [line.split(":")[0].strip("│├└─ ") for line in lines[1:]] == ["yes", "yes", "no or missing", "no"]


def test_surrogates_are_listed_on_request():
    X = pd.DataFrame({"age": range(10), "youth": [9, 8, 7, 6, 0, 5, 4, 3, 2, 1]})
    model = gpuboost.DecisionTreeRegressor(missing="surrogate").fit(X, X["age"] > 4)
    assert "or youth > 5.5: 90%" in gpuboost.export_text(model, surrogates=True)
    assert "youth" not in gpuboost.export_text(model)


@pytest.mark.parametrize("name", WITH_TREES)
def test_every_node_has_a_line(name):
    model = fit(name)[0]
    lines = gpuboost.export_text(model, max_depth=None).splitlines()
    assert sum(not line.startswith("Classes") for line in lines) == (model.trees_table()["tree"] == 0).sum()
