"""A warm start learns numbers and categories that its first fit never saw."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import gpuboost
import gpuboost.xgboost as xgb
from gpuboost.backends.protocol import FeatureCuts
from gpuboost.data.binning.binned_table import bin_to_continue
from gpuboost.data.binning.continuing import EarlierBins
from gpuboost.data.derivations import Derivation
from gpuboost.data.labels import WeightedRows
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.learning import ColumnOptions
from tests.fitted import learn_on_towns
from tests.models import assert_same_bits, assert_same_model

pytestmark = pytest.mark.filterwarnings("ignore:.*not fitted on")

Booster = partial(gpuboost.GradientBoostingRegressor, learning_rate=0.5, max_depth=4, warm_start=True, n_jobs=1)
KINDS = {
    "trees": Booster,
    "dart": partial(Booster, booster="dart"),
    "linear": partial(Booster, booster="gblinear", max_depth="auto"),
    "forest": partial(gpuboost.RandomForestRegressor, warm_start=True, n_jobs=1),
}


def make_wave(start, n_rows=1000, decimals=9):
    x = np.random.default_rng(0).uniform(start, start + 10, (n_rows, 1)).round(decimals)
    return x, np.sin(x[:, 0])


def make_towns(towns, name="town {}".format):
    codes = np.random.default_rng(0).permutation(np.repeat(towns, 20))
    return pd.DataFrame({"town": pd.Categorical(list(map(name, codes)))}), np.sin(codes * 1.7)


def predict_first_trees(model, X, n_trees):
    if isinstance(model, gpuboost.RandomForestRegressor):
        return np.array([model.estimators_[tree].predict(X) for tree in range(n_trees)])
    return model.first_rounds(n_trees).predict(X)


def check_learning_on(kind, first, later, probes, least_score=0.9):
    """Continue a model on the `later` rows, in one fit and in two, and return it."""
    model = KINDS[kind](n_estimators=2).fit(*first)
    before = predict_first_trees(model, probes, 2)
    in_steps = copy.deepcopy(model).set_params(n_estimators=5).fit(*later)
    model.set_params(n_estimators=24).fit(*later)
    assert model.score(*later) > least_score
    if kind != "dart":  # whose later rounds rescale the earlier ones
        assert_same_bits(predict_first_trees(model, probes, 2), before)
    assert_same_bits(in_steps.set_params(n_estimators=24).fit(*later).predict(probes), model.predict(probes))
    return model


@pytest.mark.parametrize("kind", ["trees", "dart", "forest"])
@pytest.mark.parametrize(("start", "decimals"), [(20, 9), (-20, 9), (8, 9), (20, 0)])
def test_numbers_beyond_the_first_range(kind, start, decimals):
    first, later = make_wave(0, decimals=decimals), make_wave(start, decimals=decimals)
    check_learning_on(kind, first, later, np.linspace(-30, 40, 999)[:, None])


def test_numbers_in_a_gap_of_the_first_fit():
    first = [np.concatenate(pair) for pair in zip(make_wave(0), make_wave(40), strict=True)]
    check_learning_on("trees", first, make_wave(20), first[0])


def test_rows_like_the_first_keep_the_bins():
    X, y = make_wave(0, 20_000)
    model = Booster(n_estimators=1).fit(X[:10_000], y[:10_000])
    edges = model._fitted.cuts[0].upper_edges
    assert_same_bits(model.set_params(n_estimators=2).fit(X[10_000:], y[10_000:])._fitted.cuts[0].upper_edges, edges)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", [int, "town {}".format])
@pytest.mark.parametrize(("n_first", "n_later"), [(4, 9), (20, 60), (60, 70), (300, 400)])
def test_new_categories(kind, name, n_first, n_later):
    first, later = make_towns(np.arange(n_first) * 2, name), make_towns(np.arange(n_later), name)
    probes = pd.DataFrame({"town": [*map(name, range(2 * n_later)), None]})
    check_learning_on(kind, first, later, probes)


def test_new_categories_without_target_statistics():
    model = Booster(n_estimators=2, target_statistics=False).fit(*make_towns(np.arange(40) * 2))
    later = make_towns(np.arange(100))
    assert model.set_params(n_estimators=20).fit(*later).score(*later) > 0.99
    assert not any(table.is_bucketed for table in model._forest.categories.values())


def test_the_last_bins_go_to_the_heaviest_new_categories_and_the_rest_give_a_warning():
    model = Booster(n_estimators=2, target_statistics=False).fit(*make_towns(range(250), int))
    later = make_towns([*range(250, 300), *[*range(295, 300)] * 3], int)
    with pytest.warns(UserWarning, match="'town' of X has no bins left for 45 of its new categories, so 900 rows"):
        model.set_params(n_estimators=20).fit(*later)
    assert model.score(*make_towns(range(295, 300), int)) > 0.99
    assert model.set_params(n_estimators=40, target_statistics=True).fit(*later).score(*later) > 0.9


STEPS = np.random.default_rng(0).permutation(600) % 12
FILLINGS = {
    "numbers": 1e9 + STEPS,
    "text": [f"town {each}" for each in STEPS],
    "many texts": [f"town {each}" for each in STEPS * 5 + np.arange(600) % 5],
    "fractions as categories": pd.Categorical((STEPS / 10).astype(np.float32)),
    "dates": np.datetime64("2020-01-01") + STEPS,
    "dates as text": (np.datetime64("2020-01-01") + STEPS).astype(str),
    "durations": STEPS * np.timedelta64(1, "h"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("filling", FILLINGS)
def test_a_column_that_was_empty_is_learned_as_in_a_first_fit(kind, filling, tmp_path):
    noise = np.random.default_rng(1).normal(size=600)
    first, later = (pd.DataFrame({"note": each, "x": noise}) for each in (None, FILLINGS[filling]))
    model = check_learning_on(kind, (first, noise), (later, STEPS + noise), later, 0.85)
    assert model._fitted.schema.columns == KINDS[kind](n_estimators=2).fit(later, STEPS)._fitted.schema.columns
    model.save(tmp_path / "model")
    assert_same_bits(gpuboost.load(tmp_path / "model").predict(later), model.predict(later))


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pd.DataFrame.to_numpy, lambda X: X.to_numpy().tolist(), lambda X: X.to_dict("records")],
)
def test_an_empty_column_is_found_in_any_form_of_table(convert):
    first, later = (pd.DataFrame({"x": 1.0, "note": each}, range(600)) for each in (None, FILLINGS["text"]))
    model = Booster(n_estimators=1).fit(first, STEPS).set_params(n_estimators=20)
    assert model.fit(convert(later), STEPS).score(later, STEPS) > 0.99


def test_fractions_that_join_whole_categories_are_found_in_either_precision():
    first, later = (pd.DataFrame({"size": pd.Categorical(each)}) for each in (STEPS * 1.0, STEPS / 10))
    model = Booster(n_estimators=1).fit(first, STEPS).set_params(n_estimators=9).fit(later, STEPS)
    assert_same_bits(model.predict(later.astype(np.float32)), model.predict(later))


def make_grades(declared, present=None):
    grades = np.repeat(list(present or declared), 50)
    return pd.DataFrame({"grade": pd.Categorical(grades, list(declared), ordered=True)}), grades.view(np.uint32) - 65.0


@pytest.mark.parametrize("kind", ["trees", "linear"])
def test_an_order_gains_the_categories_that_follow_its_last(kind):
    model = KINDS[kind](n_estimators=3, monotone_constraints=[1]).fit(*make_grades("ABC"))
    known, later = make_grades("ABC")[0], make_grades("BCDEF", "BCEF")
    before = model.predict(known)
    assert model.set_params(n_estimators=20).fit(*later).score(*later) > 0.99
    assert_same_bits(model.first_rounds(3).predict(known), before)
    assert (np.diff(model.predict(make_grades("ABCDEF")[0])) >= 0).all()


@pytest.mark.parametrize("later", [make_grades("ABCD")[0], make_grades("ACDB")[0].astype(str)])
def test_a_category_with_no_place_at_the_end_of_an_order_is_refused(later):
    model = Booster(n_estimators=1, monotone_constraints=[1]).fit(*make_grades("ACD")).set_params(n_estimators=2)
    with pytest.raises(ValueError, match=r"'grade' of X is split by the order .* 'B' has no place.* after 'D'"):
        model.fit(later, np.arange(200))
    model.fit(*make_grades("ABCD", "ACD"))


def make_days(start, n_days):
    """Return sales that are higher at weekends. With many shops and two outputs, a feature follows the columns."""
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.repeat(np.arange(start, start + n_days), 100), "D")
    shops = np.arange(len(days)) * 7 % 300
    sales = 3.0 * (days.day_of_week.to_numpy() > 4)[:, None] + 4 * np.column_stack([shops % 2, shops // 150])
    return pd.DataFrame({"day": days, "shop": pd.Categorical(shops)}), sales


@pytest.mark.parametrize("kind", ["trees", "dart", "forest"])
def test_a_cycle_that_only_the_later_rows_show_is_added(kind):
    future = make_days(41, 14)
    model = check_learning_on(kind, make_days(0, 6), make_days(6, 35), future[0])
    assert "weekday of day" in model._fitted.schema.matrix_names
    assert model.score(*future) > 0.9
    assert model._fitted.schema.width in model._ensemble.forest.nodes["feature"]


def test_no_calendar_part_is_added_if_they_are_off_or_no_cycle_repeats():
    for later, parts in [(make_days(6, 35), False), (make_days(6, 7), True)]:
        model = Booster(n_estimators=1, calendar_parts=parts).fit(*make_days(0, 6))
        assert not model.set_params(n_estimators=2).fit(*later)._fitted.schema.derived


@pytest.mark.parametrize("kind", KINDS)
def test_a_further_column_is_refused(kind):
    X, y = make_towns(range(4))
    model = KINDS[kind](n_estimators=1).fit(X, y).set_params(n_estimators=2)
    with pytest.raises(ValueError, match="warm_start cannot add columns, but X also has 'size'"):
        model.fit(X.assign(size=y), y)


NEW_ROWS = [(make_wave(0), make_wave(20)), (make_towns(range(4)), make_towns(range(4, 60)))]


@pytest.mark.parametrize(("first", "later"), NEW_ROWS)
def test_the_new_members_of_bagging_learn_what_is_new(first, later):
    model = gpuboost.BaggingRegressor(n_estimators=1, warm_start=True, random_state=0).fit(*first)
    assert model.set_params(n_estimators=12).fit(*later).score(*later) > 0.9


@pytest.mark.parametrize(("first", "later"), NEW_ROWS)
def test_xgb_model_learns_what_is_new(first, later):
    settings, rows = {"nthread": 1}, xgb.DMatrix(*later)
    booster = xgb.train(settings, rows, 20, xgb_model=xgb.train(settings, xgb.DMatrix(*first), 3))
    assert_allclose(booster.predict(rows), later[1], atol=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_holds_what_was_learned(kind, tmp_path):
    model, X = learn_on_towns(KINDS[kind])
    model.save(tmp_path / "model")
    assert_same_bits(gpuboost.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("kind", [*KINDS.values(), partial(Booster, target_statistics=False)])
def test_the_ids_of_a_small_later_table_stay_out_of_the_file(kind, tmp_path):
    model = kind(n_estimators=5).fit(*make_towns(range(40)))
    X, y = make_towns(range(4))
    X = pd.DataFrame({"town": [*X["town"], *(f"secret {each}" for each in range(20))]})
    model.set_params(n_estimators=10).fit(X, np.append(y, np.arange(20.0))).save(tmp_path / "model")
    [names] = (column.categories for column in gpuboost.load(tmp_path / "model")._fitted.schema.columns)
    assert "town 3" in names and not any("secret" in name for name in names if name)


def test_a_warm_start_that_adds_no_round_keeps_its_balance():
    x, y = make_wave(0, 300)
    model = Booster(objective="gamma", n_estimators=40).fit(x, np.exp(y))
    expected = model.predict(x)
    with pytest.warns(UserWarning, match="No new round"):
        model.set_params(n_estimators=45, early_stopping_rounds=2).fit(x, 3 * np.exp(y), eval_set=[(x, np.exp(y))])
    assert_same_bits(model.predict(x), expected)


def test_a_forgotten_id_is_learned_once_it_recurs():
    X, y = make_towns(np.arange(40))
    X = pd.concat([X.astype(str), pd.DataFrame({"town": ["passing", "once"]})])
    model = Booster(n_estimators=3).fit(X, np.append(y, [0, 0]))
    later, y = X.replace("town 3", "passing"), np.append(y, [0, 0])
    y = np.where(later["town"] == "passing", 9, y)
    model.set_params(n_estimators=20).fit(later, y)
    assert_allclose(model.predict({"town": "passing"}), 9, atol=0.5)
    assert "once" not in copy.deepcopy(model)._fitted.schema.columns[0].categories


@pytest.mark.parametrize(("n_towns", "n_kept"), [(3, 3), (2, 0), (40, 0)])
def test_a_generated_column_drops_the_codes_of_forgotten_names_on_other_rows(n_towns, n_kept):
    excess = Derivation("excess", (1, 0), ((0.0, 1.0, 2.0),), (5.0, 6.0, 7.0))
    schema = Schema((ColumnSchema("text", True, (None,) * 3), ColumnSchema("number")), ("town", "x"), (excess,))
    earlier = EarlierBins(schema, [FeatureCuts(np.empty(0), np.empty(0), True)] * 3)
    X = make_towns(range(n_towns))[0].assign(x=1.0)
    [kept] = bin_to_continue(X, WeightedRows(None, None), earlier, ColumnOptions(), 256, "cpu", 1).schema.derived
    assert len(kept.categories[0]) == len(kept.means) == n_kept


@pytest.mark.parametrize("kind", ["trees", "dart", "forest"])
def test_a_constraint_is_refused_only_if_the_earlier_trees_break_it(kind):
    (x, wave), name = make_wave(0), "monotonic_cst" if kind == "forest" else "monotone_constraints"
    for y, first, later, is_kept in [
        (wave, 1, 1, True),
        (-x[:, 0], 0, -1, True),
        (wave, 0, 1, False),
        (x[:, 0], 1, -1, False),
    ]:
        model = KINDS[kind](n_estimators=1, **{name: [first]}).fit(x, y).set_params(n_estimators=3, **{name: [later]})
        if is_kept:
            assert (np.diff(model.fit(x, y).predict(np.sort(x, axis=0))) * later >= 0).all()
            continue
        with pytest.raises(ValueError, match="a monotone constraint that the earlier trees break"):
            model.fit(x, y)


def make_mixed(step, n_classes=0):
    """Return rows that have later times, and new categories in a column of few and in one of many, at each step."""
    random = np.random.default_rng(step)
    X = np.column_stack([random.uniform(0, 9, 600) + 9 * step, random.integers(0, [4, 50], (600, 2)) * (3 - step)])
    y = np.sin(X * 1.3).sum(axis=1)
    return X, np.digitize(y, [-0.5, 0.5]) if n_classes else y


def fit_mixed(n_classes=0, convert=np.asarray, **settings):
    kind = gpuboost.GradientBoostingClassifier if n_classes else gpuboost.GradientBoostingRegressor
    model = kind(warm_start=True, categorical_features=[1, 2], max_depth=3, **settings)
    for step in range(3):
        X, y = make_mixed(step, n_classes)
        model.set_params(n_estimators=2 * step + 2).fit(convert(X), y, eval_set=[make_mixed(0, n_classes)])
    return model


ALL_MIXED = np.vstack([make_mixed(step)[0][:100] for step in range(3)])


@pytest.mark.parametrize("n_classes", [0, 3])
def test_every_device_and_a_sparse_table_learn_the_same(device, n_classes):
    expected = fit_mixed(n_classes, device="cpu")
    assert_same_model(fit_mixed(n_classes, csr_array if device == "cpu" else np.asarray, device=device), expected)


def test_an_eval_set_of_the_first_rows_is_scored_as_predict_scores_it():
    model, (X, y) = fit_mixed(), make_mixed(0)
    assert_allclose(model.evals_result_["validation_0"]["rmse"][-1], np.sqrt(np.mean((model.predict(X) - y) ** 2)))


@pytest.mark.parametrize("has_eval_set", [False, True])
@pytest.mark.parametrize("booster", ["gbtree", "dart"])
def test_a_default_model_chooses_the_rounds_to_add(booster, has_eval_set):
    model = gpuboost.GradientBoostingRegressor(booster=booster, n_estimators=30, n_jobs=1).fit(*make_wave(0, 300))
    (X, y), rate = make_wave(20, 600), model.learning_rate_
    model.set_params(warm_start=True, n_estimators="auto")
    model.fit(X[:300], y[:300], eval_set=[(X[300:400], y[300:400])] if has_eval_set else None)
    assert model.score(X[400:], y[400:]) > 0.95
    assert model.learning_rate_ == rate and not hasattr(model, "chosen_params_")


def test_a_default_model_learns_on_and_adds_little_for_rows_that_it_knows(tmp_path):
    def make_rows(start):
        random = np.random.default_rng(start)
        X = random.uniform(start, start + 10, (400, 6))
        return X, np.sin(X[:, 0]) + random.normal(0, 0.2, 400)

    model = gpuboost.GradientBoostingRegressor(warm_start=True, n_jobs=1).fit(*make_rows(0))
    n_first, X = model.n_estimators_, make_rows(20)[0]
    with pytest.warns(UserWarning, match="added no tree"):
        assert model.fit(*make_rows(0)).n_estimators_ == n_first
    model.fit(*make_rows(20)).save(tmp_path / "model")
    new = np.random.default_rng(1).uniform(20, 30, X.shape)
    assert gpuboost.load(tmp_path / "model").score(new, np.sin(new[:, 0])) > 0.9
