"""Columns of free text, as a user of the boosters meets them."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline

import gpuboost
from gpuboost import Dataset
from gpuboost import GradientBoostingClassifier as Classifier
from gpuboost import GradientBoostingRegressor as Regressor
from tests.models import assert_same_bits, assert_same_model
from tests.texts import SCRIPTS, list_words, make_reviews

X, Y = make_reviews(1200)
NEW, NEW_Y = make_reviews(1000, seed=1)


def few(kind=Regressor, **parameters):
    return kind(**{"n_estimators": 40, "max_depth": 3, "device": "cpu"} | parameters)


def make_noisy_texts(n_rows, seed):
    """Texts of so many words that a linear model could learn any target by heart. Only the first word matters."""
    rng = np.random.default_rng(seed)
    y = rng.random(n_rows) < 0.5
    hints = np.where(y ^ (rng.random(n_rows) < 0.25), "good", "bad")
    words = np.char.add("w", rng.integers(0, 1500, (n_rows, 25)).astype(str))
    return pd.DataFrame({"text": list(map(" ".join, np.c_[hints, words]))}), y


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_default_model_reads_any_script_as_well_as_scikit_learns_tf_idf(script):
    (X, y), (new, new_y) = make_reviews(1500, script), make_reviews(500, script, seed=1)
    with warnings.catch_warnings(action="error"):
        probabilities = Classifier().fit(X[["review"]], y > 0).predict_proba(new)
    terms = {"analyzer": "char", "ngram_range": (1, 4)}
    terms = {"token_pattern": r"\S+", "ngram_range": (1, 2)} if script in ("Latin", "Cyrillic", "Hindi") else terms
    texts = [each["review"].str.replace(" ", "" if "analyzer" in terms else " ") for each in (X, new)]
    peer = make_pipeline(TfidfVectorizer(binary=True, **terms), Ridge(4)).fit(texts[0], y > 0)
    peers_auc = roc_auc_score(new_y > 0, peer.predict(texts[1]))
    assert roc_auc_score(new_y > 0, probabilities[:, 1]) > peers_auc - 0.02 > 0.75


def test_text_scores_can_be_turned_off():
    assert few().fit(X, Y).score(NEW, NEW_Y) > 0.75
    assert few(text_scores=False).fit(X, Y).score(NEW, NEW_Y) < 0.15


def test_a_table_of_fewer_texts_than_bins_is_scored_too():
    assert few().fit(X[:250], Y[:250]).score(NEW, NEW_Y) > 0.4


def test_an_outlier_of_y_does_not_hide_the_words():
    model = few(objective="absolute_error", n_estimators=100).fit(X, np.r_[1e9, Y[1:]])
    assert model.score(NEW, NEW_Y) > 0.7


def test_each_class_has_a_score():
    def label(y):
        return np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])]

    model = few(Classifier).fit(X, label(Y))
    assert {"text score of review for low", "text score of review for top"} <= {*model.words_table()["feature"]}
    assert model.score(NEW, label(NEW_Y)) > 0.7


def test_rankers_and_survival_models_read_text():
    ranker = few(gpuboost.GradientBoostingRanker).fit(X, np.digitize(Y, [-1, 0, 1]), qid=np.arange(len(Y)) // 10)
    lifetimes = pd.DataFrame({"time": np.exp(-Y), "event": np.arange(len(Y)) % 4 > 0})
    for model in (ranker, few(gpuboost.GradientBoostingSurvival).fit(X, lifetimes)):
        assert np.corrcoef(model.predict(NEW), NEW_Y)[0, 1] > 0.75


def test_text_that_says_nothing_of_the_target_gets_no_score():
    assert not few().fit(X, NEW_Y[np.arange(len(X)) % 1000])._fitted.schema.derived


def test_long_names_that_repeat_stay_categories():
    rows = np.arange(1200) % 60
    model = few().fit(X.iloc[rows, :1], Y[rows])
    assert not model._fitted.schema.derived and model.score(X[:60], Y[:60]) > 0.9


@pytest.mark.parametrize("n_copies", [1, 2])
@pytest.mark.parametrize("options", [{}, {"effort": "thorough", "n_estimators": 60}, {"early_stopping_rounds": 20}])
def test_no_rows_target_leaks_into_its_score(options, n_copies):
    (X, y), (new, new_y) = make_noisy_texts(1000, 0), make_noisy_texts(2000, 1)
    rows = np.tile(np.arange(len(y)), n_copies)
    model = Classifier(**options).fit(X.iloc[rows], y[rows])
    assert model._fitted.schema.text_scorers[0].correlations[0] < 0.5  # that of the one word that matters
    assert log_loss(new_y, model.predict_proba(new)) < 0.67  # a leak makes the model so sure that it is worse than 0.69


@pytest.mark.filterwarnings("ignore:No new round")
def test_a_warm_start_that_stops_early_keeps_the_scores_of_the_earlier_trees():
    model = few(n_estimators=3, warm_start=True).fit(X, Y)
    before = model.predict(NEW)
    model.set_params(n_estimators=9, early_stopping_rounds=2).fit(X, Y)
    assert_same_bits(model.first_rounds(3).predict(NEW), before)


def test_the_rows_of_a_group_do_not_teach_each_others_scores():
    X, y = make_noisy_texts(400, 0)
    groups = np.arange(2000) // 5
    near_copies = pd.DataFrame({"text": [f"{X['text'][group]} n{row}" for row, group in enumerate(groups)]})
    model, (new, new_y) = Classifier().fit(near_copies, y[groups], groups=groups), make_noisy_texts(2000, 1)
    assert log_loss(new_y, model.predict_proba(new)) < 0.7
    assert gpuboost.cv(few(Classifier), near_copies, y[groups], GroupKFold(3), groups=groups).best_score > 0.55


def test_a_fold_knows_nothing_of_its_test_rows_targets():
    split = next(KFold(3).split(X))
    changed = np.where(np.isin(np.arange(len(Y)), split[1]), Y + np.sin(np.arange(len(Y))), Y)
    first, second = (gpuboost.cv(few(n_estimators=5), X, y, [split]) for y in (Y, changed))
    assert_same_bits(first.oof_predictions, second.oof_predictions)
    assert_same_bits(first.estimators[0].predict(X.iloc[split[1]]), first.oof_predictions[split[1]])


def test_a_grid_search_refits_with_scores():
    search = gpuboost.grid_search(few(), {"max_depth": [1, 3]}, X, Y, cv=2)
    assert_same_bits(search.best_estimator.predict(NEW), few(**search.best_params).fit(X, Y).predict(NEW))
    assert search.best_estimator.score(NEW, NEW_Y) > 0.7


@pytest.mark.parametrize("split", ["random", "last"])
def test_a_fit_that_stops_early_keeps_the_scores_that_its_trees_saw(split):
    model = few(early_stopping_rounds=5, validation_split=split).fit(X, Y)
    assert model.score(NEW, NEW_Y) > 0.75


def test_an_eval_set_is_measured_as_predict_would():
    model = few().fit(X, Y, eval_set=[(NEW, NEW_Y)])
    rmse = np.sqrt(np.mean((model.predict(NEW) - NEW_Y) ** 2))
    assert model.evals_result_["validation_0"]["rmse"][-1] == pytest.approx(rmse, rel=1e-6)


def test_the_training_table_as_eval_set_does_not_choose_the_rounds():
    assert_same_bits(Regressor().fit(X, Y, eval_set=[(X.copy(), Y)]).predict(NEW), Regressor().fit(X, Y).predict(NEW))


def test_intervals_cover():
    low, high = Regressor(coverage=0.8).fit(X, Y).predict_interval(NEW).T
    assert 0.74 < np.mean((low <= NEW_Y) & (high >= NEW_Y)) < 0.88 and np.mean(high - low) < 1.5 * Y.std()


def test_every_form_of_the_table_gives_the_same_model():
    expected = few().fit(X, Y).predict(NEW)
    batches = Dataset.from_batches(lambda: [(X[:500], Y[:500]), (X[500:], Y[500:])])
    shouted = X.assign(review=X["review"].str.upper())
    for form in (Dataset(X), pickle.loads(pickle.dumps(batches)), X.astype({"review": "category"})):
        assert_same_bits(few().fit(form, Y).predict(NEW), expected)
    np.testing.assert_allclose(few().fit(shouted, Y).predict(NEW), expected, atol=0.5)


def test_rows_of_weight_zero_teach_nothing():
    weights = np.arange(len(Y)) % 3 * 1.0
    expected = few().fit(X[weights > 0], Y[weights > 0], weights[weights > 0])
    assert_same_bits(few().fit(X, Y * (weights > 0), weights).predict(NEW), expected.predict(NEW))
    assert few().fit(Dataset(X), Y * (weights > 0), weights).score(NEW, NEW_Y) > 0.7


def test_a_dict_is_scored_as_its_row_is(tmp_path):
    few().fit(X, Y).save(tmp_path / "model")
    model, rows = gpuboost.load(tmp_path / "model"), NEW[:3].assign(review=[NEW["review"][0], None, "nothing known"])
    assert_same_bits(np.concatenate(list(map(model.predict, rows.to_dict("records")))), model.predict(rows))
    assert np.isnan(model.encode(rows)[:, -1]).tolist() == [False, True, True]


def test_a_number_among_free_text_is_read_as_its_text():
    model, row = few().fit(X, Y), NEW.iloc[0].to_dict()
    assert_same_bits(model.predict(row | {"review": 10}), model.predict(row | {"review": "10"}))


def test_the_training_rows_are_measured_and_balanced_as_predict_would():
    model = few(objective="gamma", eval_metric="mae").fit(X, np.exp(Y / 3))
    assert model.predict(X).sum() == pytest.approx(np.exp(Y / 3).sum())
    model = few(eval_metric="mae").fit(X, Y)
    assert model.evals_result_["training"]["mae"][-1] == pytest.approx(np.abs(model.predict(X) - Y).mean(), rel=1e-6)


def test_shaps_explanation_shows_the_text():
    pytest.importorskip("shap")
    model, rows = few().fit(X, Y), NEW[:3].assign(review=["kaka kalo", None, "kaka " * 20])
    explanation = model.explanation(rows)
    assert explanation.display_data[:, 0].tolist() == ["kaka kalo", "missing", "kaka " * 8 + "..."]
    np.testing.assert_allclose(explanation.data[:, 0], model.encode(rows)[:, -1], atol=1e-6)
    assert pd.DataFrame(model.words_table(rows[:0])).empty


def test_a_gpu_gives_the_same_model(gpu):
    model = few(n_estimators=2, early_stopping_rounds=2)
    on_gpu, on_cpu = (clone(model).set_params(device=each).fit(X[:300], Y[:300]) for each in ("cuda", "cpu"))
    assert on_gpu.device_ == "cuda:0" and on_gpu._fitted.schema.text_scorers == on_cpu._fitted.schema.text_scorers != {}
    assert_same_model(on_gpu, on_cpu)
    assert gpu.allocated_bytes == 0


def test_no_text_and_no_rare_word_is_kept(tmp_path):
    texts = [f"{text} secret{row // 4}" for row, text in enumerate(X["review"])]
    rows = np.r_[
        np.arange(len(Y)), np.arange(100), np.arange(100), [0] * 80
    ]  # some texts repeat, so they could be categories
    model = few(n_estimators=100).fit(X.assign(review=texts).iloc[rows], Y[rows] + 5 * (rows < 100))
    model.save(tmp_path / "model")
    model.export_xgboost(tmp_path / "model.json")
    for content in (pickle.dumps(model), *(path.read_bytes() for path in tmp_path.iterdir())):
        assert b"secret" not in content


@pytest.mark.parametrize("form", [lambda X: X, Dataset])
def test_a_warm_start_on_the_same_rows_equals_one_fit(form):
    model = few(n_estimators=15, learning_rate=0.2, warm_start=True).fit(form(X), Y)
    model = pickle.loads(pickle.dumps(model)).set_params(n_estimators=40).fit(form(X), Y)
    assert_same_bits(model.predict(NEW), few(learning_rate=0.2).fit(X, Y).predict(NEW))


@pytest.mark.parametrize("later", [slice(0, 1500), slice(1000, 1500), slice(150)], ids=["grown", "new", "a few old"])
def test_a_warm_start_does_not_trust_scores_that_flatter_its_rows(later):
    (X, y), (new, new_y) = make_noisy_texts(1500, 0), make_noisy_texts(2000, 1)
    model = few(Classifier, n_estimators=20, learning_rate=0.1, max_depth=2, warm_start=True).fit(X[:1000], y[:1000])
    scorers = model._fitted.schema.text_scorers
    model.set_params(n_estimators=60).fit(X[later], y[later])
    assert model._fitted.schema.text_scorers == scorers
    assert log_loss(new_y, model.predict_proba(new)) < 0.67


def test_a_warm_start_on_the_same_rows_is_calibrated_as_one_fit():
    whole = few(objective="normal", n_estimators=6, learning_rate=0.2, coverage=0.8)
    model = clone(whole).set_params(n_estimators=3, warm_start=True).fit(X, Y).set_params(n_estimators=6).fit(X, Y)
    assert_same_bits(model.predict(NEW, return_std=True)[1], whole.fit(X, Y).predict(NEW, return_std=True)[1])
    assert_same_bits(model.predict_interval(NEW), whole.predict_interval(NEW))


def test_a_warm_start_on_a_few_rows_keeps_none_of_their_texts():
    model = few(warm_start=True).fit(X, Y).set_params(n_estimators=60, min_samples_leaf=1)
    model.fit(NEW[:20].assign(review=NEW["review"][:20] + " secret"), NEW_Y[:20])
    assert b"secret" not in pickle.dumps(model)


def test_a_warm_start_scores_text_that_the_first_fit_did_not():
    model = few(n_estimators=2, text_scores=False, warm_start=True).fit(X, Y)
    assert r2_score(NEW_Y, model.set_params(n_estimators=40, text_scores=True).fit(X, Y).predict(NEW)) > 0.7


def test_explanations_name_the_words():
    model, (best, worst, *_) = few().fit(X, Y), list_words("Latin")
    words = pd.DataFrame(model.words_table())
    assert {*words["word"][:2]} == {best, worst} and words.set_index("word")["weight"][best] > 0
    assert dict(model.describe().sections["Words"])["Lowering text score of review"].startswith(repr(worst))

    rows = NEW[:5].assign(review=[*NEW["review"][:4], None])
    sums = pd.DataFrame(model.words_table(rows)).groupby("row")["contribution"].sum()
    np.testing.assert_allclose(sums.reindex(range(5)), model.encode(rows)[:, -1], atol=1e-6)
    values = model.shap_values(rows)
    np.testing.assert_allclose(values.sum(axis=1) + model.expected_value_, model.predict(rows))
    assert values.shape == rows.shape and model.feature_importances_.argmax() == 0


def test_a_model_without_text_has_no_words():
    model = few().fit(X[["price"]], Y)
    assert pd.DataFrame(model.words_table()).empty and pd.DataFrame(model.words_table(X)).empty
    assert "Words" not in model.describe().sections
