"""`effort="thorough"`: its generated columns, its blend, and the parameters that it must obey."""

import pickle
import re
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, RobustScaler

import gpuboost
from gpuboost import GradientBoostingClassifier as Classifier
from gpuboost import GradientBoostingRegressor as Regressor
from gpuboost.boosting import defaults, thorough_training
from gpuboost.boosting.search import thorough
from gpuboost.boosting.search.blending import choose_weights
from gpuboost.data.projections import ScaledNumbers
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.deriving import add_derived
from tests.compatibility import faulty
from tests.models import assert_gpu_equals_cpu, assert_same_bits, assert_same_model

pytestmark = pytest.mark.filterwarnings("ignore:The search for rounds ended")


def make_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(1, 3, (n_rows, 3)), columns=["debt", "income", "age"])
    X["town"], X["shop"] = rng.choice(list("abcdef"), n_rows), rng.choice([f"s{each}" for each in range(40)], n_rows)
    words = rng.choice(["late", "paid", "in", "full", "the", "Thanks!", *map(str, range(30))], (n_rows, 5))
    X["note"] = list(map(" ".join, words))
    y = (
        4 * np.sin(5 * X["debt"] / X["income"])
        + 3 * (words == "late").any(axis=1)
        + (X["town"] < "c")
        + X["shop"].str.len()
    )
    X.loc[::17, ["age", "town", "note"]] = None
    return X, y.to_numpy() + rng.normal(size=n_rows) / 3


X, Y = make_table(600)
X_NEW, Y_NEW = make_table(600, seed=1)
NUMBERS = ["debt", "income", "age"]


def quick(kind=Regressor, **parameters):
    return kind(**{"effort": "thorough", "learning_rate": 0.4} | parameters)


@cache
def blend():
    return Regressor(effort="thorough").fit(X, Y)


def blend_evenly(model, table, y):
    """Fit every member, with equal weights."""
    with mock.patch.object(thorough_training, "choose_weights", lambda each, _: np.ones(len(each)) / len(each)):
        return model.fit(table, y)


@cache
def blend_of_all():
    return blend_evenly(quick(), X, Y)


@contextmanager
def sharing_trials(trials):
    """Fill an empty list with the trials of one fit, or give those to a fit that differs only after its search."""
    try_setting, recorded = thorough.try_setting, list(trials)

    def record(*arguments):
        trials.append(try_setting(*arguments))
        return trials[-1]

    with mock.patch.object(thorough, "try_setting", side_effect=recorded or record):
        yield


def test_it_finds_a_ratio_and_a_word_in_text_that_it_has_not_seen():
    errors = [root_mean_squared_error(Y_NEW, model.predict(X_NEW)) for model in (blend(), Regressor().fit(X, Y))]
    assert errors[0] < 0.6 * errors[1]
    assert {"'late' in note"} < set(blend().trees_table()["feature"])
    assert blend().feature_importances_[[0, 1, 5]].sum() > 0.85
    assert "with arithmetic" in str(blend().describe())


def test_a_blend_describes_the_search_of_its_heaviest_member_at_that_members_last_round():
    table = np.random.default_rng(0).normal(size=(100, 4))
    model = Regressor(effort="thorough", learning_rate=0.5).fit(table[:, :3], table[:, 0] * table[:, 1] + table[:, 3])
    members, [(name, values)] = model._fitted.members, model.search_result_.items()
    n_rounds = members[np.argmax([each.weight for each in members])].n_rounds
    assert n_rounds < min(len(values), model.n_estimators_)
    [line] = [each for each in str(model.describe()).splitlines() if "Held-out" in each]
    assert line.split() == f"Held-out {name} of the heaviest member {values[n_rounds - 1]:.6g}".split()


def test_each_generated_column_is_what_its_name_says():
    model = blend_of_all()
    found = pd.DataFrame(model.encode(X_NEW), columns=model._fitted.schema.matrix_names)
    checked = set()
    for name, derived in zip(found.columns[6:], model._fitted.schema.derived, strict=True):
        first, last = (X_NEW.columns[derived.sources[end]] for end in (0, -1))
        if derived.kind == "pair":
            assert_array_equal(
                found[name].factorize()[0],
                (X_NEW[first] + X_NEW[last])[found[name].notna()].reindex(X_NEW.index).factorize()[0],
            )
        elif derived.kind == "excess" and last != "note":
            assert_allclose(found[name], X_NEW[first] - X_NEW[last].map(X.groupby(last)[first].mean()), atol=1e-12)
        elif derived.kind == "word" and derived.word.isalnum():
            has_word = X_NEW["note"].str.contains(rf"\b{derived.word}\b", case=False)
            assert_array_equal(found[name], has_word.astype(float).where(X_NEW["note"].notna()))
        elif derived.kind == "text":
            sums = pd.DataFrame(model.words_table(X_NEW)).groupby("row")["contribution"].sum()
            assert_allclose(found[name], sums.reindex(X_NEW.index), atol=1e-6)
        elif derived.kind == "linear":
            assert (
                found[name].corr(
                    pd.Series(LinearRegression().fit(X[NUMBERS].fillna(2), Y).predict(X_NEW[NUMBERS].fillna(2)))
                )
                > 0.99
            )
        elif derived.kind == "ridge":
            names = X.columns[list(derived.sources)]
            ridge = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge(4)).fit(X[names], Y)
            assert found[name].corr(pd.Series(ridge.predict(X_NEW[names]))) > 0.95
        elif derived.kind == "length":
            assert_array_equal(found[name], X_NEW["note"].str.len())
        elif derived.kind in ("difference", "sum", "product", "ratio"):
            assert_allclose(found[name], X_NEW.eval(name))
        checked.add(derived.kind)
    assert len(checked) == 12


def test_a_blend_is_an_ordinary_model(tmp_path):
    model, expected = blend_of_all(), blend_of_all().predict(X_NEW)
    model.save(tmp_path / "model")
    for opened in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_bits(opened.predict(X_NEW), expected)
        assert str(opened.describe()) == str(model.describe())
    values = model.shap_values(X_NEW[:50])
    assert values.shape == (50, 6)
    assert_allclose(values.sum(axis=1) + model.expected_value_, expected[:50], atol=1e-9)
    assert_same_bits(list(model.staged_predict(X_NEW[:3]))[-1], expected[:3])
    assert_same_bits(model.predict(X_NEW.iloc[1].to_dict()), expected[1:2])
    assert_same_bits(model.predict(X_NEW.iloc[:, ::-1].assign(extra=1)), expected)
    assert_same_bits(model.predict(X_NEW[:1]), expected[:1])  # its text is all missing
    xgboost = pytest.importorskip("xgboost")
    model.export_xgboost(tmp_path / "model.json")
    exported = xgboost.Booster(model_file=tmp_path / "model.json").inplace_predict(model.encode(X_NEW))
    assert_allclose(exported, expected, atol=1e-3)


def test_a_blend_is_the_weighted_sum_of_its_members():
    """Of three classes, so that further target statistics follow each member's generated columns."""
    labels, trials = np.digitize(Y, [2, 6]), []

    def fit(weights):
        choose = mock.patch.object(thorough_training, "choose_weights", lambda each, _: weights[: len(each)])
        with choose, sharing_trials(trials):
            return quick(Classifier).fit(X, labels)

    weights = np.array([1, 2, 4, 1, 8, 0, 0, 0]) / 16
    blended, members = fit(weights), [fit(each) for each in np.eye(8)[:5]]
    kinds = [each.columns for each in blended._fitted.members]
    assert kinds == ["", "rotations", "arithmetic", "pairs and counts", "ridge"]
    scores = [model.decision_function(X_NEW) for model in members]
    assert_allclose(blended.decision_function(X_NEW), np.tensordot(weights[:5], scores, 1), atol=1e-9)
    assert members[0].encode(X).shape[1] == 7 < members[1].encode(X).shape[1] < blended.encode(X).shape[1]
    assert log_loss(np.digitize(Y_NEW, [2, 6]), blended.predict_proba(X_NEW)) < 0.7


def test_rotations_are_the_principal_components_of_the_weighted_numbers():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(3000, 4)) @ rng.normal(size=(4, 4))
    gains = np.array([9.0, 4, 1, 16])
    derived = ScaledNumbers(numbers, [0, 1, 2, 3]).rotate(gains)
    found = add_derived(numbers, Schema((ColumnSchema("number"),) * 4, derived=tuple(derived)), None)[:, 4:]
    scaled = RobustScaler().fit_transform(numbers)
    expected = PCA().fit_transform(scaled / np.sqrt(1 + scaled**2 / 16) * np.sqrt(gains / 16))
    assert_allclose(np.abs(np.corrcoef(found.T, expected.T).diagonal(4)), 1, atol=1e-3)


def test_rotations_follow_a_slope_across_many_columns():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1500, 12))
    y = np.sin(table.sum(axis=1) / 3) + rng.normal(size=1500) / 20
    standard, model = (quick(effort=each).fit(table[:1000], y[:1000]) for each in ("standard", "thorough"))
    assert 1 - model.score(table[1000:], y[1000:]) < (1 - standard.score(table[1000:], y[1000:])) / 4


def make_prices(n_rows, seed):
    """Each price has an effect of its own, and there are more prices than bins."""
    rng = np.random.default_rng(seed)
    cents = rng.integers(0, 600, n_rows)
    table = pd.DataFrame({"price": cents / 100, "size": rng.normal(size=n_rows)})
    return table, np.random.default_rng(9).normal(size=600)[cents] + table["size"] + rng.normal(size=n_rows) / 4


def test_exact_values_are_learned_and_found_again_in_float32():
    (table, y), (new, new_y) = make_prices(4000, 0), make_prices(1000, 1)
    model = quick().fit(table, y)
    assert model.score(new, new_y) > 0.85 > 0.75 > quick(effort="standard").fit(table, y).score(new, new_y)
    assert model.score(new.astype(np.float32), new_y) > 0.85
    splits = pd.DataFrame(model.trees_table()).query("feature == 'exact value of price'")
    assert {*splits["left_levels"].iloc[0]} <= {*table["price"]}


@pytest.mark.parametrize("make", [make_table, make_prices])
def test_onnx_computes_every_generated_column(make, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    (table, y), (new, _) = make(1500, 0), make(300, 1)
    if "note" in new:
        new.loc[1:5, "note"] = ["LATE!", "x_late", "paid\tlate,ßİ", "late² «late»", " "]
        new.loc[1:3, "debt"] = [np.inf, -1e300, np.nan]
    model = blend_evenly(quick(), table, y)
    model.export_onnx(tmp_path / "model.onnx")
    feed = {name: (new[name] if new[name].dtype == float else new[name].fillna("")).to_numpy() for name in new}
    [served] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    assert_allclose(served, model.predict(new), rtol=1e-12)


def test_no_member_learns_from_the_rows_that_judge_it():
    """Among many columns and words, some follow a target of pure noise by chance."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 40))).rename(columns=str)
    table["note"] = list(map(" ".join, rng.integers(0, 1500, (400, 60)).astype(str)))
    table[["a", "b", "c"]] = rng.integers(0, 100, (400, 3)).astype(str).astype(object) + "th"
    y = rng.normal(size=400)
    with sharing_trials(trials := []):
        quick(learning_rate=0.1).fit(table, y)
    assert len(trials) >= 4 and min(trial.loss for trial in trials) > 0.98 * y.std()


@pytest.mark.parametrize("name", ["auc", "gamma", "custom", "ranker", "cox"])
def test_cv_gives_each_fold_a_whole_fit_of_its_own_rows(name):
    model, y, keywords = JOBS[name]
    y, (train, test) = pd.DataFrame(y) if isinstance(y, dict) else y, np.split(np.arange(len(Y)), [400])
    own, other = ({key: each[rows] for key, each in keywords.items()} for rows in (train, test))
    model = clone(model).set_params(effort="thorough")
    result, alone = gpuboost.cv(model, X, y, [(train, test)], **keywords), model.fit(X[:400], y[:400], **own)
    other.pop("qid", None)
    expected = getattr(alone, "predict_proba", alone.predict)(X[400:], **other)
    assert_allclose(result.oof_predictions[test], expected, rtol=1e-12)
    assert result.best_iteration + 1 == result.estimators[0].n_estimators_ == alone.n_estimators_


def test_the_history_of_cv_follows_each_folds_blend():
    splits = list(KFold(2).split(X))
    result = gpuboost.cv(quick(), X, Y, splits)
    for side, name in enumerate(("train_rmse_mean", "test_rmse_mean")):
        for n_rounds in (3, result.best_iteration + 1):
            errors = [
                root_mean_squared_error(
                    Y[rows], model.first_rounds(min(n_rounds, model.n_estimators_)).predict(X.iloc[rows])
                )
                for model, rows in zip(result.estimators, (split[side] for split in splits), strict=True)
            ]
            assert result.history[name][n_rounds - 1] == pytest.approx(np.mean(errors), rel=1e-5)
    assert result.best_score == result.history["test_rmse_mean"][-1]


def test_the_weights_are_those_of_least_loss():
    members = [[np.array([value])] for value in (0.0, 8.0, 100.0)]
    assert_allclose(choose_weights(members, lambda scores: abs(scores[0].item() - 3)), [5 / 8, 3 / 8, 0])


def test_given_parameters_are_obeyed():
    rounds = []
    model = quick(n_estimators=7, max_depth=2, callbacks=[rounds.append]).fit(X, Y)
    assert (model.n_estimators_, len(rounds), model.learning_rate_) == (7, 7, 0.4)
    assert model._forest.trees["depth"].max() == 2
    assert quick(min_samples_leaf=40, subsample=1).fit(X, Y).trees_table()["weight"].min() >= 40


def test_a_callback_that_only_watches_leaves_the_blend_as_it_is():
    seen = []

    def watch(finished):
        seen.append((finished.iteration, len(finished.evals_result["training"]["mae"])))
        finished.evals_result.setdefault("mine", {}).setdefault("count", []).append(len(seen))

    watched = quick(eval_metric="mae", callbacks=[watch]).fit(X, Y)
    with sharing_trials(trials := []):
        plain = quick(eval_metric="mae").fit(X, Y)
    assert len(plain._fitted.members) > 1 and watched._fitted.members == plain._fitted.members
    assert_same_bits(watched.predict(X_NEW), plain.predict(X_NEW))
    assert seen == [(index, index + 1) for index in range(plain.n_estimators_)]
    assert watched.evals_result_ == {"mine": {"count": list(range(1, len(seen) + 1))}}

    first, second = plain._fitted.members[:2]
    for n_rounds in (2, first.n_rounds + 1):
        with sharing_trials(trials):
            stopped = quick(eval_metric="mae", callbacks=[lambda each, n=n_rounds: each.iteration + 1 == n]).fit(X, Y)
        weights = [member.weight for member in stopped._fitted.members]
        assert stopped.n_estimators_ == n_rounds and sum(weights) == pytest.approx(1)
    assert weights[1] / weights[0] == pytest.approx(second.weight / second.n_rounds / first.weight)


def test_constraints_hold_through_crosses():
    model = quick(monotone_constraints={"debt": -1}, interaction_constraints=[NUMBERS, ["town", "shop"]]).fit(X, Y)
    grid = np.array([model.predict(X_NEW.assign(debt=debt)) for debt in np.linspace(1, 3, 20)])
    assert np.diff(grid, axis=0).max() <= 1e-12 < np.ptp(grid, axis=0).max()
    effects = model.predict(X_NEW.assign(town="a")) - model.predict(X_NEW.assign(town="f"))
    assert_allclose(pd.Series(effects).groupby(X_NEW["shop"]).std(), 0, atol=1e-9)


def test_an_eval_set_judges_the_settings_and_the_rounds():
    model = quick().fit(X, Y, eval_set=[(X_NEW, Y_NEW)])
    assert model.best_score_ == pytest.approx(root_mean_squared_error(Y_NEW, model.predict(X_NEW)))
    assert model.best_score_ < 0.7 * Regressor(learning_rate=0.4).fit(X, Y, eval_set=[(X_NEW, Y_NEW)]).best_score_


def test_rows_of_no_weight_change_nothing():
    weights = np.arange(len(Y)) % 3
    spoilt = X.astype({"age": object})
    spoilt.loc[weights == 0, "age"] = "n/a"
    assert_same_model(
        quick().fit(spoilt, Y, weights), quick().fit(X[weights > 0], Y[weights > 0], weights[weights > 0])
    )


def test_a_warm_start_goes_on_with_the_same_columns():
    model = quick(n_estimators=9, warm_start=True).fit(X, Y)
    before = model.predict(X)
    model.set_params(n_estimators=20).fit(X, Y)
    assert_same_bits(list(model.staged_predict(X))[8], before)
    assert model.score(X, Y) > 1 - np.var(Y - before) / np.var(Y)


LIVES = {"event": np.arange(len(Y)) % 4 > 0, "time": np.exp(Y / 3)}
JOBS = {
    "ranker": (quick(gpuboost.GradientBoostingRanker), np.digitize(Y, [2, 6]), {"qid": np.arange(len(Y)) // 10}),
    "cox": (quick(gpuboost.GradientBoostingSurvival), LIVES, {}),
    "aft": (quick(gpuboost.GradientBoostingSurvival, objective="aft"), LIVES, {}),
    "normal": (quick(objective="normal", coverage=0.8), Y, {}),
    "quantiles": (quick(objective="quantile", quantile_alpha=[0.3, 0.7], max_depth=3), Y, {}),
    "outputs": (quick(), np.c_[Y, -Y], {}),
    "gamma": (quick(objective="gamma"), np.exp(Y / 5), {"base_margin": np.ones(len(Y))}),
    "custom": (quick(objective=lambda y, scores: (scores - y, np.ones_like(y))), Y, {}),
    "dart": (quick(booster="dart", n_estimators=20), Y, {}),
    "auc": (quick(Classifier, eval_metric="auc", class_weight="balanced"), Y > 4, {}),
}


@pytest.mark.parametrize("name", JOBS)
def test_it_helps_every_kind_of_booster(name):
    model, y, keywords = JOBS[name]
    y = pd.DataFrame(y) if isinstance(y, dict) else y

    def score(effort):
        own, other = ({key: each[rows] for key, each in keywords.items()} for rows in (slice(400), slice(400, None)))
        return model.set_params(effort=effort).fit(X[:400], y[:400], **own).score(X[400:], y[400:], **other)

    assert score("thorough") > score("standard")


def test_intervals_gain_from_the_generated_columns_and_still_cover():
    table, y = make_table(1500)
    bounds = [
        quick(effort=each, coverage=0.9).fit(table, y).predict_interval(X_NEW) for each in ("standard", "thorough")
    ]
    assert np.diff(bounds[1]).mean() < 0.8 * np.diff(bounds[0]).mean()
    assert np.mean((bounds[1][:, 0] <= Y_NEW) & (bounds[1][:, 1] >= Y_NEW)) == pytest.approx(0.9, abs=0.04)


def test_calibrations_suit_the_blend():
    means, deviations = quick(objective="normal", learning_rate=0.1).fit(X, Y).predict(X_NEW, return_std=True)
    assert np.std((Y_NEW - means) / deviations) == pytest.approx(1, abs=0.2)
    assert quick(objective="gamma").fit(X, LIVES["time"]).predict(X).sum() == pytest.approx(LIVES["time"].sum())


@pytest.mark.parametrize("table", [csr_array(X[NUMBERS].fillna(0)), X[["debt"]], X[["debt"]] * 0, X[:1]])
def test_tables_with_nothing_to_generate_still_fit(table):
    model = quick().fit(table, Y[: table.shape[0]])
    assert model.encode(table).shape == table.shape and np.isfinite(model.predict(table)).all()


def test_one_progress_bar_covers_the_whole_job(capsys):
    quick(verbose=1).fit(X[NUMBERS], Y)
    shown = capsys.readouterr().err
    percentages = list(map(int, re.findall(r"(\d+)%", shown)))
    assert shown.count("\n") == 1 and percentages == sorted(percentages) and percentages[-1] == 100


@pytest.mark.parametrize(
    ("work", "complaint"),
    [
        (lambda: quick().fit(gpuboost.Dataset(X), Y), "Dataset cannot be used with effort"),
        (lambda: gpuboost.grid_search(Regressor(), {"effort": ["thorough"]}, X, Y), "each candidate with cv"),
        (lambda: quick(booster="gblinear").fit(X, Y), "effort cannot .* for trees"),
    ],
)
def test_what_cannot_be_thorough_is_refused(work, complaint):
    with pytest.raises(ValueError, match=complaint):
        work()


@pytest.mark.large
def test_a_gpu_gives_the_same_blend_from_its_own_array(gpu):
    numbers = X[NUMBERS].to_numpy(float)[:200]
    with mock.patch.object(defaults, "limit_rounds", return_value=4):
        model = assert_gpu_equals_cpu(quick(validation_split="last", validation_fraction=0.3), numbers, Y[:200])
        on_device = gpu.to_device(numbers)
        assert_same_model(quick(validation_split="last", validation_fraction=0.3).fit(on_device, Y[:200]), model)
    assert model._fitted.schema.derived
    assert_same_bits(model.predict(on_device).get(), model.predict(numbers))
    assert_same_bits(model.shap_values(on_device).get(), model.shap_values(numbers))


def test_intervals_beside_generated_columns_are_saved_and_continued(tmp_path):
    model = clone(faulty.FAULTY["thorough_intervals"]).fit(faulty.X, faulty.Y)
    assert "pair" in [each.kind for each in model._fitted.schema.derived]
    model.save(tmp_path / "model")
    loaded = gpuboost.load(tmp_path / "model")
    assert_same_bits(loaded.predict_interval(faulty.X), model.predict_interval(faulty.X))
    loaded.set_params(warm_start=True, n_estimators=6).fit(faulty.X, faulty.Y).save(tmp_path / "model")
    assert_same_bits(gpuboost.load(tmp_path / "model").predict_interval(faulty.X), loaded.predict_interval(faulty.X))
