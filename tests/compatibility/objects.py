"""Each public object that is not a plain model: how to make it, and what a user would read from it."""

import dataclasses
import tempfile
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression, Ridge

import gpuboost
import gpuboost.xgboost
from gpuboost.boosting import thorough_training
from tests.fitted import fit, make_table, outputs
from tests.ids import make_ids
from tests.texts import make_reviews

X, Y = make_table()
LABELS = np.median(Y) < Y
WEIGHTS = np.arange(len(Y)) % 4
CROWDED = X.assign(shop=[f"s{row * 7 % 270}" for row in range(len(X))])  # more categories than bins
RANKED = X.astype({"when": str, "town": pd.CategoricalDtype(["Ayr", "<i>$Cork$", "Bath"], ordered=True)})
NUMBERS = np.arange(len(Y))[:, None] * [3, 5, 7] % 29 * (np.arange(len(Y))[:, None] % [13, 17, 19] == 0) * 1.0
CUSTOMERS = X.assign(
    shop=X["shop"].where(X.index % 9 > 0, X.index.astype(str) + "@example.org"),
    email="to" + X.index.astype(str) + "@example.com",
    country="same",
    engine=np.float32(X.index % 3 * 1.2),
    code=np.int32(X.index % 4),
)
INSURED = X.assign(years=X.index % 5 / 2)
FIXED = {"n_estimators": 3, "learning_rate": 0.5, "max_depth": 3, "min_samples_leaf": 1, "device": "cpu"}
FIXED |= {"subsample": 1, "colsample_bynode": 1}


def lopsided(targets, scores):
    cost = np.where(scores > targets, 1.0, 4.0)
    return cost * (scores - targets), cost


_HOURS = pd.Timestamp("2023-01-01", tz="Europe/Berlin") + pd.to_timedelta(np.arange(len(Y)) * 37 % 300 * 29, "h")
TYPED = pd.DataFrame(
    {
        "price": [f"{each:.1f} €".replace(".", ",") for each in Y],
        "day": _HOURS.strftime("%d/%m/%y"),
        "zoned": _HOURS,
        "town": np.array(["Bath", "BATH ", "Cork"])[np.arange(len(Y)) % 3],
    }
)


def _booster(**parameters):
    return gpuboost.GradientBoostingRegressor(**FIXED | parameters)


def _members(booster, tree):
    return [("booster", booster(**FIXED)), ("tree", tree(max_depth=3))]


def _loaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        return gpuboost.load(Path(folder) / "model")


def _last_round():
    rounds = []
    _booster(eval_metric="mae", callbacks=[rounds.append]).fit(X, Y)
    return rounds[-1]


NOTED = X.assign(note=[f"row {row} is {'high' if y > 4 else 'low'} and {row % 3}" for row, y in enumerate(Y)])


def _blend():
    y = Y + NOTED.iloc[:, 0].fillna(0) * NOTED["count"]
    return gpuboost.GradientBoostingRegressor(effort="thorough", learning_rate=0.5, max_depth=2).fit(NOTED, y)


def _list_members(model):
    """Before format 8, a member recorded only whether it saw generated columns, and not their kind."""
    return [member._replace(columns=bool(member.columns)) for member in model._fitted.members]


def _blend_of_every_kind():
    """All members get a weight, so it has every kind of generated column."""
    X, y = make_ids(500)
    X = X.assign(price=np.arange(500) * 7 % 60 / 4, note=make_reviews(500)[0].iloc[:, 0])
    model = gpuboost.GradientBoostingRegressor(effort="thorough", learning_rate=0.5, max_depth=3)
    with mock.patch.object(thorough_training, "choose_weights", lambda each, _: np.ones(len(each)) / len(each)):
        return model.fit(X, y + X["price"] % 2 + make_reviews(500)[1]), X


def _dask_model():
    from gpuboost.dask import GradientBoostingRegressor

    return GradientBoostingRegressor(**FIXED)._adopt(_booster().fit(X, Y)._fitted)


def _fitting(table, y=Y):
    def read(dataset):
        predictions = _booster().fit(dataset, y).predict(table)
        return [predictions, dataset.shape, dataset.device, dataset.max_bin]

    return read


def _read_members(members):
    return [[outputs(tree, X), tree.tree_.threshold, repr(tree)] for tree in members]


def _read_cv(result):
    members = [each.predict(X) for each in result.estimators]
    return [result.history, result.best_iteration, result.best_score, result.oof_predictions, members]


def _read_search(result):
    return [result.results, result.best_params, result.best_score, result.best_estimator.predict(X)]


def _read_bagging(model):
    return [outputs(model, X), model.estimators_samples_]


def _read_stacking(model):
    """Not its predictions: the final estimator's come from BLAS, whose bits depend on the machine."""
    return [model.transform(X), model.final_estimator_.coef_, model.predict(X).shape]


def _xgboost_model():
    model = gpuboost.xgboost.XGBClassifier(n_estimators=9, max_depth=2, early_stopping_rounds=2, eta=0.9)
    return model.fit(X[:200], LABELS[:200], eval_set=[(X[200:], LABELS[200:])], verbose=False)


def _dask_ranker():
    from gpuboost.dask import GradientBoostingRanker

    return GradientBoostingRanker(**FIXED)._adopt(fit("ranker")[0]._fitted)


def _forgetful():
    """Its file has every kind of forgotten category, and those that are rounded or are narrow integers."""
    return _booster(categorical_features=["engine", "code"], max_depth=5).fit(CUSTOMERS, Y + CUSTOMERS["engine"])


def _read_exposed(model):
    return [model.predict(INSURED), model.predict_interval(INSURED), _loaded(model).predict_interval(INSURED)]


def _fit_reviews(script):
    X, y = make_reviews(300, script)
    return _booster().fit(X, np.c_[y, -y])


def _read_reviews(script, model):
    return [model.predict(make_reviews(50, script, seed=1)[0]), model.words_table()["weight"]]


def _save(model):
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        return path.read_bytes()


def _load(raw):
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(raw)
        return gpuboost.load(path)


OBJECTS = {
    "exposure": (
        lambda: _booster(objective="tweedie", exposure="years", coverage=0.8).fit(INSURED, abs(Y) * INSURED["years"]),
        _read_exposed,
    ),
    "forgetful": (_forgetful, lambda model: [model.predict(CUSTOMERS), _loaded(model).encode(CUSTOMERS)]),
    "sparse_model": (
        lambda: _booster().fit(csr_array(NUMBERS), Y),
        lambda model: model.predict(np.where(NUMBERS == 0, np.nan, NUMBERS)),
    ),
    "xgboost_classifier": (
        _xgboost_model,
        lambda model: [model.predict_proba(X), model.best_iteration, model.evals_result()],
    ),
    "xgboost_file": (
        lambda: _xgboost_model().get_booster().save_raw(),
        lambda raw: [gpuboost.xgboost.Booster(model_file=raw).inplace_predict(X)],
    ),
    "xgboost_matrix": (
        lambda: gpuboost.xgboost.DMatrix(NUMBERS, Y, weight=WEIGHTS),
        lambda table: [gpuboost.xgboost.train({}, table).predict(table)],
    ),
    "text_model": (lambda: _fit_reviews("Latin"), partial(_read_reviews, "Latin")),
    "text_file": (lambda: _save(_fit_reviews("Japanese")), lambda raw: _read_reviews("Japanese", _load(raw))),
    "dask_ranker": (_dask_ranker, lambda model: [model.predict(X)]),
    "dataset": (lambda: gpuboost.Dataset(CROWDED, sample_weight=WEIGHTS), _fitting(CROWDED)),
    "sparse_dataset": (lambda: gpuboost.Dataset(csr_array(NUMBERS)), _fitting(NUMBERS)),
    "batched_dataset": (
        lambda: gpuboost.Dataset.from_batches(lambda: [(X[:100], Y[:100]), (X[100:], Y[100:])]),
        _fitting(X, None),
    ),
    "bagging_regressor": (
        lambda: gpuboost.BaggingRegressor(_booster(), 3, random_state=0).fit(X, Y, WEIGHTS),
        _read_bagging,
    ),
    "bagging_classifier": (
        lambda: gpuboost.BaggingClassifier(n_estimators=3, voting="hard", random_state=0).fit(X, LABELS),
        _read_bagging,
    ),
    "stacking_regressor": (
        lambda: gpuboost.StackingRegressor(
            _members(gpuboost.GradientBoostingRegressor, gpuboost.DecisionTreeRegressor), Ridge(), cv=2
        ).fit(X, Y),
        _read_stacking,
    ),
    "stacking_classifier": (
        lambda: gpuboost.StackingClassifier(
            _members(gpuboost.GradientBoostingClassifier, gpuboost.DecisionTreeClassifier),
            LogisticRegression(),
            holdout=0.3,
        ).fit(X, LABELS),
        _read_stacking,
    ),
    "cv": (lambda: gpuboost.cv(_booster(), X, Y, cv=2), _read_cv),
    "grid_search": (lambda: gpuboost.grid_search(_booster(), {"max_depth": [1, 2]}, X, Y, cv=2), _read_search),
    "tree_view": (lambda: fit("surrogates")[0].tree_, dataclasses.asdict),
    "forest_members": (lambda: fit("voting_forest")[0].estimators_, _read_members),
    "adaboost_members": (lambda: fit("samme")[0].estimators_, _read_members),
    "surrogate_members": (
        lambda: (
            gpuboost.AdaBoostClassifier(gpuboost.DecisionTreeClassifier(max_depth=3, missing="surrogate"))
            .set_params(n_estimators=2)
            .fit(X, LABELS)
            .estimators_
        ),
        _read_members,
    ),
    "report": (lambda: fit("binary")[0].describe(), str),
    "devices": (lambda: gpuboost.devices(), lambda found: [(each.device, each.usable) for each in found]),
    "round": (_last_round, lambda finished: [finished.iteration, finished.evals_result]),
    "custom_objective": (
        lambda: _booster(objective=lopsided).fit(X, Y),
        lambda model: [model.predict(X), model.set_params(base_score=0).fit(X, Y).predict(X)],
    ),
    "loaded_custom_objective": (
        lambda: _loaded(_booster(objective=lopsided).fit(X, Y)),
        lambda model: [model.predict(X), model.objective.name],
    ),
    "ranked_category": (
        lambda: _booster(monotone_constraints={"town": 1}, validation_split="last").fit(RANKED, Y),
        lambda model: [model.predict(X), _loaded(model).predict(X), model.validation_split],
    ),
    "blend": (_blend, lambda model: [model.predict(NOTED), _loaded(model).encode(NOTED), _list_members(model)]),
    "blend_of_every_kind": (
        _blend_of_every_kind,
        lambda pair: [pair[0].predict(pair[1]), _loaded(pair[0]).encode(pair[1]), pair[0]._fitted.members],
    ),
    "held_out_by_time": (
        lambda: _booster(early_stopping_rounds=2, coverage=0.8, validation_split="when").fit(X, Y),
        lambda model: [
            model.predict_interval(X),
            model.validation_split,
            list(_loaded(model)._fitted.held_out.items()),
        ],
    ),
    "typed_text": (
        lambda: _booster().fit(TYPED, Y),
        lambda model: [model.predict(TYPED), _loaded(model).predict(TYPED), _loaded(model).encode(TYPED[:3])],
    ),
    "unfitted": (lambda: _booster(reg_alpha=1), lambda model: model.fit(X, Y).predict(X)),
    "dask": (_dask_model, lambda model: [model.predict(X), model.to_local().predict(X)]),
}
