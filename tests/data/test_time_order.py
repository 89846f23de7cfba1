"""Holding out the latest rows: when a fit does so, which rows those are, and what it gains."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

import gpuboost
from gpuboost import Dataset
from gpuboost import GradientBoostingClassifier as Classifier
from gpuboost import GradientBoostingRegressor as Regressor
from gpuboost.backends import tuning
from gpuboost.data import time_order
from gpuboost.estimators.base import restore_model
from gpuboost.io import container
from tests.compatibility.record import SAVED
from tests.models import assert_gpu_equals_cpu, assert_same_bits, assert_same_model, shorten_searches

pytestmark = pytest.mark.filterwarnings("ignore:The search for rounds ended at its limit")

ROWS = np.arange(200)
DAYS = pd.Series(pd.date_range("2024-01-01", periods=200))
X = pd.DataFrame({"price": np.random.default_rng(0).normal(size=200), "day": DAYS})
Y = X["price"].to_numpy() + ROWS / 100
SHUFFLED = np.random.default_rng(1).permutation(200)
SWAPPED = np.r_[199, 1:199, 0]
LATEST, AT_RANDOM = "the latest rows by 'day'", "random rows"
BY_DAY = f"scattered times and {LATEST}"


def stopping(kind=Regressor, **parameters):
    return kind(**{"n_estimators": 3, "early_stopping_rounds": 3} | parameters)


def described(model, label="Rounds chosen on"):
    return dict(row for rows in model.describe().sections.values() for row in rows).get(label)


def list_held_rows(table, arguments=None, **parameters):
    """Return the rows on which early stopping is measured. The target is the row's number, so a metric can see them."""
    seen = []

    def note_rows(y, predicted):
        seen.append(y)
        return float(np.abs(y - predicted).mean())

    stopping(eval_metric=note_rows, **parameters).fit(table, np.arange(table.shape[0]) * 1.0, **arguments or {})
    return seen[-1].astype(int).tolist()


@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
@pytest.mark.parametrize(
    ("days", "held"),
    [
        (DAYS, range(180, 200)),
        (DAYS[::-1], range(20)),
        (DAYS.astype(str), range(180, 200)),
        (DAYS[ROWS // 8], range(176, 200)),  # no day is cut in two
        (DAYS[SWAPPED], [0, *range(180, 199)]),
        (DAYS[SWAPPED[::-1]], [*range(1, 20), 199]),
        (DAYS[ROWS ^ 3], range(180, 200)),  # every row is a little early or late
        (DAYS.where(ROWS % 5 < 4), [row for row in range(175, 200) if row % 5 < 4]),
    ],
)
def test_rows_in_the_order_of_a_date_hold_out_their_latest(days, held, booster):
    assert list_held_rows(X.assign(day=days.to_numpy()), booster=booster) == list(held)


@pytest.mark.parametrize(
    "days",
    [
        DAYS[SHUFFLED],
        DAYS[ROWS % 50],
        DAYS[ROWS * 0],
        DAYS[ROWS // 40],
        DAYS.where(ROWS % 3 == 0),
        DAYS[np.minimum(ROWS, 30)],
        ROWS,
        DAYS[ROWS % 100],
        DAYS[np.maximum(SHUFFLED, 188)],
    ],
    ids=[
        *("shuffled", "panel", "constant", "five dates", "mostly missing", "one huge last day", "numbers"),
        *("two series", "shuffled with one huge first day"),
    ],
)
def test_other_tables_keep_their_random_split(days, monkeypatch):
    shorten_searches(monkeypatch, 5)
    table = X.assign(day=np.asarray(days))
    model, expected = (Regressor(coverage=0.8, validation_split=each).fit(table, Y) for each in ("auto", "random"))
    assert_same_model(model, expected)
    assert_same_bits(model.predict_interval(table), expected.predict_interval(table))
    assert described(model) == described(model, "Intervals set on") == AT_RANDOM


def test_of_several_dates_the_finest_that_is_in_order_is_taken():
    table = pd.DataFrame({"born": DAYS[SHUFFLED].to_numpy(), "week": DAYS[ROWS // 7].to_numpy(), "day": DAYS})
    assert described(stopping().fit(table, Y)) == BY_DAY


def test_of_several_dates_the_best_sorted_is_taken():
    table = pd.DataFrame({"shipped": DAYS[ROWS ^ 3].to_numpy(), "day": DAYS[ROWS // 2].to_numpy()})
    assert described(stopping().fit(table, Y)) == BY_DAY


@pytest.mark.parametrize(("days", "expected"), [(ROWS ^ 3, BY_DAY), (ROWS % 20, AT_RANDOM), (SHUFFLED, AT_RANDOM)])
def test_a_sample_of_a_long_table_shows_its_order(days, expected, monkeypatch):
    monkeypatch.setattr(time_order, "_SAMPLE_ROWS", 11)
    assert described(stopping().fit(X.assign(day=DAYS[days].to_numpy()), Y)) == expected


@pytest.mark.parametrize(("max_bin", "expected"), [(2, AT_RANDOM), (16, BY_DAY), (1000, BY_DAY)])
def test_coarse_bins_are_used_while_they_can_cut_off_the_latest(max_bin, expected):
    assert described(stopping(max_bin=max_bin).fit(X, Y)) == expected


def test_rows_of_weight_zero_do_not_count():
    table, weights = X.assign(day=DAYS.where(ROWS >= 100, DAYS[::-1].to_numpy())), (ROWS >= 100) * 1.0
    for given in (table, Dataset(table), Dataset(table, sample_weight=ROWS >= 50)):
        assert list_held_rows(given, {"sample_weight": weights}) == list(range(190, 200))


def test_a_panel_is_held_out_by_the_column_that_is_named():
    steps, expected = ROWS % 50, np.flatnonzero(ROWS % 50 >= 45).tolist()
    panel = X.assign(day=DAYS[steps].to_numpy(), last=steps)
    assert list_held_rows(panel, validation_split="day") == expected
    assert list_held_rows(Dataset(panel), validation_split="day") == expected
    assert list_held_rows(panel, validation_split="last") == list(range(180, 200))  # a keyword is never a name
    assert list_held_rows(panel, validation_split=2) == expected
    numbers = np.c_[np.zeros((200, 40)), steps - 47]
    for table in (numbers, csr_array(numbers)):
        assert list_held_rows(table, validation_split=np.int64(40)) == expected


@pytest.mark.parametrize(
    ("split", "arguments", "message"),
    [
        ("date", {}, "validation_split names 'date', but X has no such column"),
        (9, {}, "validation_split holds 9, which is no column"),
        ("shop", {}, "Column 'shop' of X is categorical"),
        ("year", {}, "has only one time"),
        ("day", {"groups": ROWS % 4}, "For a panel, leave groups out"),
    ],
)
def test_a_column_that_cannot_work_is_refused(split, arguments, message):
    with pytest.raises(ValueError, match=message):
        stopping(validation_split=split).fit(X.assign(shop=["a", "b"] * 100, year=2024), Y, **arguments)


def test_a_group_goes_to_the_side_of_its_earliest_row():
    assert list_held_rows(X, {"groups": ROWS // 7}) == list(range(182, 200))


def survive(events):
    return {"event": events, "time": Y + 9}


@pytest.mark.parametrize(
    ("kind", "y", "arguments", "expected"),
    [
        (Regressor, Y, {"groups": ROWS % 20}, AT_RANDOM),
        (Regressor, Y, {"groups": ROWS // 4}, BY_DAY),
        (Regressor, Y * (ROWS >= 180), {}, AT_RANDOM),
        (Classifier, ROWS >= 180, {}, AT_RANDOM),
        (Classifier, ROWS // 70, {}, AT_RANDOM),
        (Classifier, ROWS % 60 == 30, {}, AT_RANDOM),
        (Classifier, np.where(ROWS == 199, 2, ROWS % 2), {}, BY_DAY),
        (gpuboost.GradientBoostingRanker, ROWS % 3, {"qid": ROWS % 20}, AT_RANDOM),
        (gpuboost.GradientBoostingRanker, ROWS % 3, {"qid": ROWS // 5}, BY_DAY),
        (gpuboost.GradientBoostingSurvival, survive(ROWS < 182), {}, AT_RANDOM),
        (gpuboost.GradientBoostingSurvival, survive(ROWS % 3 > 0), {}, BY_DAY),
    ],
)
def test_the_latest_rows_are_used_only_if_they_can_judge(kind, y, arguments, expected, monkeypatch):
    shorten_searches(monkeypatch, 3)
    assert described(kind().fit(X, y, **arguments)) == expected


@pytest.mark.parametrize("n_rows", [1, 2, 9, 10, 15, 40])
def test_tiny_tables_are_fitted(n_rows, monkeypatch):
    shorten_searches(monkeypatch, 3)
    assert np.isfinite(Regressor().fit(X[:n_rows], Y[:n_rows]).predict(X)).all()


def test_intervals_take_random_groups_if_too_few_begin_late():
    groups = np.where(ROWS < 170, ROWS % 85, ROWS)  # 97% intervals need 33 rows, and only 30 are in late groups
    model = Regressor(n_estimators=1, coverage=0.97).fit(X, Y, groups=groups)
    assert described(model, "Intervals set on") == AT_RANDOM


def make_drifting(seed, n_rows):
    """Return hourly rows whose target has a level that wanders, which only the date can tell."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"day": pd.date_range("2024", periods=n_rows, freq="h"), "price": random.normal(size=n_rows)})
    level = np.convolve(random.normal(size=n_rows + 24), np.ones(25) / 5, "valid")
    return table, 2 * table["price"].to_numpy() + level + random.normal(size=n_rows)


def cover(model, table, y):
    low, high = model.predict_interval(table).T
    return np.mean((low <= y) & (y <= high))


def test_intervals_cover_later_rows():
    table, y = make_drifting(0, 8000)
    model = Regressor(n_estimators=1, coverage=0.9).fit(table[:4000], y[:4000])
    assert cover(model, table[4000:], y[4000:]) == pytest.approx(0.9, abs=0.03)
    model.set_params(validation_split="random").fit(table[:4000], y[:4000])
    assert cover(model, table[4000:], y[4000:]) < 0.85


def test_two_swapped_rows_do_not_narrow_the_intervals():
    table, y = make_drifting(0, 8000)
    rows = np.r_[:100, 160, 101:160, 100, 161:4000]
    model = Regressor(n_estimators=1, coverage=0.9).fit(table.iloc[rows], y[rows])
    assert cover(model, table[4000:], y[4000:]) == pytest.approx(0.9, abs=0.03)


def test_intervals_follow_a_trend_to_the_latest_rows():
    y = Y + ROWS / 5
    model = Regressor(n_estimators=1, coverage=0.9).fit(X[:170], y[:170])
    assert cover(model, X[170:], y[170:]) >= 0.9


def make_lucky():
    """Return a target whose last tenth falls back to the overall mean, where an untrained model does best."""
    return np.where(ROWS < 180, ROWS / 10, 9) + X["price"].to_numpy() / 10


@pytest.mark.parametrize("effort", ["standard", "thorough"])
def test_one_lucky_period_does_not_leave_the_model_untrained(effort):
    y = make_lucky()
    assert Regressor(validation_split="last").fit(X, y).n_estimators_ < 5
    model = Regressor(effort=effort, learning_rate=0.3).fit(X, y)
    assert model.score(X, y) > 0.99 and described(model) == BY_DAY


def make_promotion(seed):
    """Return 1,200 days. A promotion that adds 10 to the target begins in the last tenth of the first 1,000."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"day": pd.date_range("2020", periods=1200), "price": random.normal(size=1200)})
    table["promotion"] = (random.random(1200) < 0.5) & (table.index >= 910)
    return table, 10 * table["promotion"].to_numpy() + random.normal(size=1200)


@pytest.mark.parametrize(
    ("seed", "parameters"),
    [
        *((seed, {}) for seed in range(4)),
        (0, {"validation_split": "day", "objective": "normal"}),
        (0, {"early_stopping_rounds": 10}),
        (0, {"effort": "thorough", "learning_rate": 0.3}),
    ],
)
def test_what_only_the_latest_rows_show_is_learned(seed, parameters):
    table, y = make_promotion(seed)
    assert Regressor(**parameters).fit(table[:1000], y[:1000]).score(table[1000:], y[1000:]) > 0.9


def test_intervals_are_centred_on_what_only_the_latest_rows_show():
    table, y = make_promotion(0)
    model = Regressor(n_estimators=1, coverage=0.7).fit(table[:1000], y[:1000])
    assert cover(model, table[1000:][y[1000:] > 5], y[1000:][y[1000:] > 5]) > 0.6


def make_panel():
    """Return 120 days of 20 shops. All shops share a chance effect of each day, which no forecast can use."""
    random, days = np.random.default_rng(0), np.arange(120).repeat(20)
    table = pd.DataFrame({"day": DAYS[days].to_numpy(), "price": random.normal(size=2400)})
    return table, table["price"].to_numpy() + random.normal(size=120)[days] + random.normal(size=2400) / 2


def test_the_chance_effects_of_days_do_not_raise_the_rounds():
    by_time, at_random = (Regressor(validation_split=each).fit(*make_panel()) for each in ("auto", "random"))
    assert 3 * by_time.n_estimators_ < at_random.n_estimators_


def test_a_step_on_the_last_day_of_a_panel_is_learned():
    table, _ = make_panel()
    is_last = (table["day"] == DAYS[119]).to_numpy()
    y = 10 * is_last + np.random.default_rng(1).normal(size=2400)
    assert Regressor().fit(table, y).predict(table[is_last].assign(day=DAYS[120])).mean() > 9


@pytest.mark.parametrize(("n_days", "n_refits"), [(200, 1), (50, 0)])
def test_a_large_table_is_searched_once_and_keeps_its_trees_if_it_has_many_times(n_days, n_refits, monkeypatch):
    random, days, titles = np.random.default_rng(0), np.arange(20_000) * n_days // 20_000, []
    table = pd.DataFrame(
        {"day": DAYS[days].to_numpy(), "promotion": (random.random(20_000) < 0.5) & (days > 0.95 * n_days)}
    )
    y = 10 * table["promotion"].to_numpy() + random.normal(size=20_000)
    monkeypatch.setattr("gpuboost.boosting.request.show_bar", lambda trainer, title: titles.append(title) or trainer)
    with tuning.override(min_refit_rows=20_000):
        model = Regressor(max_depth=2, learning_rate=0.5, verbose=True).fit(table, y)
    assert (titles.count("Choosing the rounds"), titles.count("Refitting the leaves")) == (1, n_refits)
    assert model.predict(table[table["promotion"]]).mean() == pytest.approx(10, abs=0.3)


def test_the_chosen_parameters_give_the_same_calibration():
    y = make_lucky()
    model = Regressor(objective="normal").fit(X, y)
    again = Regressor(objective="normal", **model.chosen_params_).fit(X, y)
    assert_same_bits(again.predict(X, return_std=True)[1], model.predict(X, return_std=True)[1])
    assert (described(again), described(again, "Calibrated on")) == (None, LATEST)


def test_the_model_is_trained_on_the_latest_rows_after_early_stopping():
    y, rounds = Y + ROWS, []
    model = stopping(n_estimators=30, callbacks=[lambda finished: rounds.append(finished.iteration)]).fit(X, y)
    assert rounds == list(range(len(model.evals_result_["validation"]["rmse"])))
    assert model.n_estimators_ == model.best_iteration_ + 1
    expected = Regressor(n_estimators=model.n_estimators_, learning_rate=model.learning_rate_).fit(X, y)
    assert_same_bits(model.predict(X), expected.predict(X))


def test_a_table_that_needs_several_folds_grows_new_trees():
    y = Y + ROWS
    with tuning.override(min_refit_rows=1):
        model = Regressor(learning_rate=0.3).fit(X, y)
    assert_same_model(model, Regressor(**model.chosen_params_, learning_rate=0.3).fit(X, y))


def test_a_warm_start_learns_what_only_its_latest_rows_show():
    y = Y + 50 * (ROWS >= 184)
    model = Regressor(warm_start=True, learning_rate=0.3).fit(X[:184], y[:184]).fit(X, y)
    assert root_mean_squared_error(y[184:], model.predict(X[184:])) < 10 and described(model) == AT_RANDOM


def make_next_day(n_days_later):
    return X[:40].assign(day=DAYS[199] + pd.Timedelta(days=n_days_later))


@pytest.mark.parametrize("split", ["day", "auto"])
def test_a_warm_start_on_one_new_time_moves_part_of_the_way(split):
    model = Regressor(warm_start=True, learning_rate=0.05, validation_split=split).fit(X, Y)
    for table in map(make_next_day, (1, 2)):
        before, n_rounds = model.predict(table), model.n_estimators_
        model.fit(table, before + 1)
        assert (model.n_estimators_, described(model)) == (n_rounds + 4, BY_DAY)
        assert np.mean(model.predict(table) - before) == pytest.approx(0.2, abs=0.04)


def test_one_new_time_keeps_the_calibration_and_cannot_set_intervals():
    model = Regressor(objective="normal", warm_start=True, learning_rate=0.2, validation_split="day").fit(X, Y)
    before = model._fitted.objective.calibration
    assert_same_bits(model.fit(make_next_day(1), Y[:40])._fitted.objective.calibration, before)
    with pytest.raises(ValueError, match="Give the rows of earlier times too"):
        model.set_params(coverage=0.8).fit(make_next_day(2), Y[:40])


def test_every_way_of_giving_the_table_gives_one_model(monkeypatch):
    shorten_searches(monkeypatch, 5)
    expected = Regressor().fit(X, Y)
    batches = [(X.iloc[rows], Y[rows]) for rows in np.array_split(ROWS, 7)]
    assert_same_model(Regressor().fit(Dataset.from_batches(batches.copy)), expected)
    assert_same_model(Regressor().fit(Dataset(X), Y), expected)
    assert_same_model(Regressor(validation_split="day").fit(X, Y), expected)
    assert described(expected) == BY_DAY


def test_a_cudf_frame_holds_out_the_same_rows(gpu):
    pytest.importorskip("pyarrow")
    from tests.stand_in_cudf import stand_in_cudf

    with stand_in_cudf(gpu.to_device) as cudf:
        model = stopping(max_depth=2).fit(cudf.from_pandas(X), Y)
    assert_same_model(model, stopping(max_depth=2, device="cpu").fit(X, Y))
    assert described(model) == BY_DAY


def test_a_gpu_gives_the_same_model(gpu, monkeypatch):
    shorten_searches(monkeypatch, 2)
    assert described(assert_gpu_equals_cpu(Regressor(max_depth=2), X, Y)) == BY_DAY


@pytest.mark.parametrize(
    ("split", "words"),
    [
        ("auto", BY_DAY),
        ("random", AT_RANDOM),
        ("last", "the last rows"),
        (TimeSeriesSplit(2), "the splitter's test rows"),
    ],
)
def test_a_saved_model_still_says_which_rows_were_held_out(split, words, tmp_path):
    model = stopping(validation_split=split).fit(X, Y)
    model.save(tmp_path / "model")
    for each in (model, gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert described(each) == words


@pytest.mark.parametrize("held_out", [None, {"rounds": 2}, {"rounds": True}, {"rounds": "auto"}, {"trees": "last"}])
def test_a_damaged_record_is_refused(held_out):
    state = stopping().fit(X, Y)._write_state()
    state["fitted"]["held_out"] = held_out
    with pytest.raises(ValueError, match="held_out"):
        restore_model(container.VERSION, state)


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("format-[1-5]/regressor.gpuboost")), ids=lambda path: path.parent.name
)
def test_an_older_model_keeps_its_random_split_with_no_warning(path):
    model = gpuboost.load(path)
    assert model.validation_split == "random" and described(model) is None
    gpuboost.cv(model.fit(X, Y), X, Y, cv=2)
