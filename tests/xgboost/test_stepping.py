"""Training one round at a time, changing parameters between rounds, and reading the trees during a fit."""

import copy
import gc
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gpuboost.xgboost as xgb
from gpuboost.backends import tuning
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.boosting.trainer import Trainer
from gpuboost.xgboost.objectives import MEANINGS
from tests.emulator import emulated_gpu
from tests.models import assert_same_bits
from tests.xgboost.scripts import AMOUNT, COUNT, GRADE, IS_HIGH, WEIGHT, X, assert_near

FEW = slice(300)
SMALL = {"max_depth": 2}
FRAME = pd.DataFrame(X).add_prefix("c").assign(c2=pd.Categorical(np.array(list("abcd"))[X[:, 2].astype(int)]))
RATES = [0.5, 0.1, 0.9, 0.2, 0.4]
CASES = {
    "sampled": (SMALL | {"subsample": 0.7, "colsample_bytree": 0.6}, AMOUNT),
    "classes": (SMALL | {"objective": "multi:softprob", "num_class": 4}, GRADE),
    "binary": (SMALL | {"objective": "binary:logistic", "eval_metric": ["auc", "aucpr", "logloss"]}, IS_HIGH),
    "poisson": (SMALL | {"objective": "count:poisson"}, COUNT),
    "quantiles": (SMALL | {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, AMOUNT),
    "ranking": (SMALL | {"objective": "rank:ndcg"}, GRADE),
    "cox": (SMALL | {"objective": "survival:cox"}, np.exp(AMOUNT) * (2 * IS_HIGH - 1)),
    "dart": (SMALL | {"booster": "dart", "rate_drop": 0.5}, AMOUNT),
    "linear": ({"booster": "gblinear", "lambda": 0.1}, AMOUNT),
}
every_case = pytest.mark.parametrize("case", CASES)


class AfterEachRound(xgb.callback.TrainingCallback):
    def __init__(self, function):
        self.function = function

    def after_iteration(self, model, epoch, evals_log):
        self.function(model, epoch)
        return False


def make_case(case, device="cpu"):
    params, y = CASES[case]
    fields = {"qid": np.arange(300) // 20} if case == "ranking" else {"weight": WEIGHT[FEW] * (np.arange(300) % 9 > 0)}
    return params | {"device": device}, xgb.DMatrix(FRAME[FEW], y[FEW], **fields)


def updated(params, table, n_rounds, fobj=None):
    booster = xgb.Booster(params, [table])
    for index in range(n_rounds):
        booster.update(table, index, fobj)
    return booster


def assert_same_scores(actual, expected, table):
    assert actual.num_boosted_rounds() == expected.num_boosted_rounds()
    assert_same_bits(*(each.model.predict_raw(table.data) for each in (actual, expected)))


def counting(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def logistic(scores, table):
    return expit(scores) - table.get_label(), expit(scores) * expit(-scores)


def assert_alike(script):
    """The script is given a library and a table. Each library has its own base class of callbacks."""
    results = [script(each, each.DMatrix(X, IS_HIGH)) for each in (xgb, pytest.importorskip("xgboost"))]
    assert_near(*results)


def as_callback(library, function):
    return type("Callback", (library.callback.TrainingCallback,), {"after_iteration": staticmethod(function)})()


def read_line(line):
    first, *cells = line.split("\t")
    return {first: 1} | {name: float(value) for name, value in (cell.split(":") for cell in cells)}


@every_case
@pytest.mark.filterwarnings("ignore:Only gpuboost.xgboost")
def test_updates_give_the_file_of_train(case, device):
    params, table = make_case(case, device)
    assert updated(params, table, 3).save_raw() == xgb.train(params, table, 3).save_raw()


@every_case
def test_eval_gives_the_metrics_of_train(case):
    (params, table), log = make_case(case), {}
    if case == "sampled":
        table.set_base_margin(X[FEW, 5])
    xgb.train(params, table, 4, [(table, "own")], evals_result=log, verbose_eval=False)
    booster = xgb.Booster(params)
    for index in range(4):
        booster.update(table, index)
        cells = [f"own-{name}:{values[index]:.17f}" for name, values in log["own"].items()]
        assert booster.eval(table, "own", index) == "\t".join([f"[{index}]", *cells])
    assert booster.copy().eval(table, "own", 3) == booster.eval(table, "own", 3)


@every_case
def test_a_custom_metric_sees_the_predictions_for_rows_of_no_weight(case, device):
    (params, table), seen = make_case(case, device), []
    if case == "ranking":
        table.set_weight(np.arange(15) % 4)
    if case == "sampled":
        table.set_base_margin(X[FEW, 5])

    def metric(predicted, _):
        seen.append(predicted)
        return "seen", 0.0

    xgb.train(params, table, 3, [(table, "own")], verbose_eval=False, custom_metric=metric)
    for n_rounds, predicted in zip((1, 2, 3), seen, strict=True):
        expected = xgb.train(params | {"device": "cpu"}, table, n_rounds).predict(table)
        np.testing.assert_allclose(predicted, expected, rtol=1e-6)


def test_a_loop_keeps_the_scores_by_name_apart_from_those_by_position():
    frame = pd.DataFrame(X[FEW]).add_prefix("c")
    booster, swapped = updated(SMALL, xgb.DMatrix(frame, AMOUNT[FEW]), 2), xgb.DMatrix(frame.iloc[:, ::-1])
    for validates in (True, False):
        expected = booster.copy().predict(swapped, True, validate_features=validates)
        assert_same_bits(booster.predict(swapped, True, validate_features=validates), expected)


@every_case
def test_a_schedule_gives_the_bits_of_a_fit_for_each_rate(case, device):
    (params, table), log = make_case(case, device), {}
    options = {"evals": [(table, "own")], "evals_result": log, "verbose_eval": False}
    booster = xgb.train(params, table, 4, callbacks=[xgb.callback.LearningRateScheduler(RATES)], **options)
    expected = xgb.train(params | {"device": "cpu"}, table, 1)
    for rate in RATES[:3]:
        expected = xgb.train({"eta": rate}, table, 1, xgb_model=expected)
    assert_same_scores(booster, expected, table)
    assert booster.model.learning_rate_ == RATES[2]
    assert list(booster.model.evals_result_["validation_0"].values()) == list(log["own"].values())


@pytest.mark.parametrize(
    "change", [{"max_depth": 4, "eta": 0.1}, {"subsample": 0.5}, {"base_score": 2}, {"max_delta_step": 0.1}], ids=str
)
def test_a_callback_changes_any_parameter_from_the_next_round_on(change, device):
    params, table = make_case("sampled", device)
    callback = AfterEachRound(lambda model, epoch: epoch == 1 and model.set_param(change))
    expected = xgb.train(change, table, 2, xgb_model=xgb.train(params | {"device": "cpu"}, table, 2))
    assert_same_scores(xgb.train(params, table, 4, callbacks=[callback]), expected, table)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.set_label(COUNT[FEW]),
        lambda table: table.set_weight(WEIGHT[FEW][::-1]),
        lambda table: table.set_base_margin(X[FEW, 5]),
        lambda table: table.slice(np.arange(50, 300)),
    ],
    ids=["label", "weight", "margin", "rows"],
)
def test_an_update_follows_a_changed_table(change):
    params, table = make_case("sampled")
    booster, first = updated(params, table, 2), xgb.train(params, table, 2)
    booster.eval(table)
    table = change(table) or table
    assert booster.eval(table) == first.eval(table)
    for index in (2, 3):
        booster.update(table, index)
    assert_same_scores(booster, xgb.train({}, table, 2, xgb_model=first), table)


@pytest.mark.parametrize(
    "reopen",
    [
        *(copy.copy, copy.deepcopy, xgb.Booster.copy, xgb.Booster.reset),
        lambda booster: pickle.loads(pickle.dumps(booster)),
        lambda booster: xgb.Booster(model_file=booster.save_raw()),
    ],
)
def test_a_booster_and_its_copy_go_on_apart(reopen):
    params, table = make_case("sampled")
    booster = updated(params, table, 2)
    other = reopen(booster)
    other.update(table, 2)
    assert_same_scores(other, xgb.train(params, table, 3), table)
    booster.update(table, 2)
    assert_same_scores(booster, xgb.train(params, table, 3 + (other is booster)), table)


def test_loading_a_model_replaces_the_rounds_in_progress():
    params, table = make_case("sampled")
    booster = updated(params, table, 5)
    booster.load_model(xgb.train(params, table, 2).save_raw())
    booster.update(table, 2)
    assert_same_scores(booster, xgb.train(params, table, 3), table)


def test_updates_bin_once_and_build_no_model():
    table = xgb.DMatrix(X[FEW], IS_HIGH[FEW])
    with counting(CpuBackend, "bin_matrix") as binning, counting(Trainer, "make_fitted") as building:
        booster = xgb.Booster(SMALL)
        for index in range(5):
            booster.set_param("eta", RATES[index])
            booster.update(table, index, lambda *arguments: logistic(*arguments))
        assert (booster.num_boosted_rounds(), binning.call_count, building.call_count) == (5, 1, 0)
        booster.set_param("max_depth", 3)
        booster.update(table, 5, logistic)
        assert binning.call_count == 1


def test_a_loop_that_scores_a_table_walks_each_tree_once():
    table, booster = xgb.DMatrix(X[FEW], IS_HIGH[FEW]), xgb.Booster(SMALL)
    with counting(CpuBackend, "add_trees") as walking:
        for index in range(5):
            booster.boost(table, index, *logistic(booster.predict(table, output_margin=True), table))
            booster.eval(table)
    assert [len(call.args[3]) for call in walking.call_args_list] == [1] * 5


def test_each_fold_is_binned_once_and_its_model_is_built_once():
    callbacks = [xgb.callback.LearningRateScheduler(lambda epoch: 0.3 / (2 + epoch))]
    with counting(CpuBackend, "bin_matrix") as binning, counting(Trainer, "make_fitted") as building:
        xgb.cv(SMALL, xgb.DMatrix(X[FEW], AMOUNT[FEW]), 80, callbacks=callbacks, early_stopping_rounds=80)
    assert [len(call.args[1]) for call in binning.call_args_list] == [200, 100] * 3
    assert building.call_count == 3


def test_cv_gives_the_same_bits_on_a_gpu(gpu):
    table, callbacks = xgb.DMatrix(X[FEW], AMOUNT[FEW]), [xgb.callback.LearningRateScheduler([0.3, 0.1, 0.5, 1])]
    results = [xgb.cv(SMALL | {"device": each}, table, 4, 2, callbacks=callbacks) for each in ("cuda", "cpu")]
    assert_same_bits(*(each.to_numpy() for each in results))
    assert gpu.allocated_bytes == 0


@every_case
def test_a_callback_reads_the_finished_rounds(case, device):
    (params, table), seen = make_case(case, device), []
    booster = xgb.train(params, table, 3, callbacks=[AfterEachRound(lambda model, _: seen.append(pickle.dumps(model)))])
    for n_rounds, model in enumerate([*map(pickle.loads, seen[:2]), booster], 1):
        assert_same_scores(model, xgb.train(params | {"device": "cpu"}, table, n_rounds), table)


def test_watching_adds_no_wait_and_builds_no_model(emulator):
    table, waits = xgb.DMatrix(X[FEW], AMOUNT[FEW]), []
    watch = AfterEachRound(lambda model, _: (model.num_boosted_rounds(), model.set_param("eta", 0.5)))
    for callbacks in ([], [watch, xgb.callback.EarlyStopping(rounds=99)]):
        emulator.counters.reset()
        with counting(Trainer, "make_fitted") as building:
            params = {"max_depth": 1, "eta": 0.5, "device": "cuda"}
            xgb.train(params, table, 32, [(table, "own")], verbose_eval=False, callbacks=callbacks)
        assert building.call_count == 1
        waits.append(emulator.counters.waits)
    assert waits[0] == waits[1] < 16


@pytest.mark.parametrize("call", [xgb.train, xgb.cv])
def test_an_error_in_a_callback_frees_the_device_and_keeps_the_rounds(call, gpu):
    (params, table), seen = make_case("sampled", "cuda"), []
    with pytest.raises(ZeroDivisionError):
        call(params, table, 4, callbacks=[AfterEachRound(lambda model, epoch: (seen.append(model), 1 / (epoch - 1)))])
    assert gpu.allocated_bytes == 0
    booster, rows = (seen[0], table) if call is xgb.train else (seen[0].cvfolds[0].bst, seen[0].cvfolds[0].dtrain)
    assert_same_scores(booster, xgb.train(params | {"device": "cpu"}, rows, 2), table)


def test_an_update_that_fails_changes_nothing(device):
    params, table = SMALL | {"device": device}, xgb.DMatrix(X[FEW], IS_HIGH[FEW])
    booster = updated(params, table, 2, logistic)
    with pytest.raises(ValueError, match="gradient of shape"):
        booster.boost(table, 2, np.ones(7), np.ones(7))
    booster.set_param("eta", -1)
    with pytest.raises(ValueError, match="learning_rate must be"):
        booster.update(table, 2, logistic)
    booster.set_param("eta", 0.3)
    booster.update(table, 2, logistic)
    assert_same_scores(booster, xgb.train(SMALL, table, 3, obj=logistic), table)


@pytest.mark.parametrize("case", ["sampled", "linear"])
def test_a_dropped_booster_frees_the_device_at_once(case, gpu):
    params, table = make_case(case, "cuda")
    gc.disable()
    try:
        booster, held = xgb.Booster(params), []
        for index in range(3):
            booster.set_param("eta", RATES[index])
            booster.update(table, index, lambda scores, _, owner=booster: (scores, np.ones(len(scores))))
            held.append(gpu.allocated_bytes)
        assert 0 < held[0] == held[2]
        pickled = pickle.dumps(booster)
        del booster
        assert gpu.allocated_bytes == 0
    finally:
        gc.enable()
    assert pickle.loads(pickled).num_boosted_rounds() == 3


def test_updates_may_come_from_any_thread(device):
    (params, table), before = make_case("sampled", device), set(threading.enumerate())
    booster = updated(params, table, 1)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(booster.update, table, 1).result()
        booster.update(table, 2)
        executor.submit(booster.reset).result()
    assert set(threading.enumerate()) <= before
    assert_same_scores(booster, xgb.train(params | {"device": "cpu"}, table, 3), table)


def test_no_gpu_stays_current_between_updates(simulation, cupy):
    cupy.cuda.Device(0).use()
    params, table = make_case("sampled", "cuda:1")
    booster = updated(params, table, 2)
    assert cupy.cuda.runtime.getDevice() == 0
    booster.update(table, 2)
    assert_same_scores(booster.reset(), xgb.train(params | {"device": "cpu"}, table, 3), table)
    assert cupy.cuda.runtime.getDevice() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs a fork that is safe after threads, as on Linux")
@pytest.mark.filterwarnings("ignore:.*use of fork")
@tuning.override(min_cells_per_thread=1)
def test_a_forked_child_goes_on_without_its_parents_threads():
    params, table = make_case("cox")
    booster, expected = updated(params | {"nthread": 2}, table, 2), xgb.train(params, table, 3)

    def go_on():
        booster.update(table, 2)
        assert_same_scores(booster, expected, table)

    child = multiprocessing.get_context("fork").Process(target=go_on, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    go_on()


@tuning.override(min_gpu_fit_cells=1)
def test_the_cpu_continues_when_the_gpu_fills_up():
    params, table = make_case("sampled", "auto")
    with emulated_gpu() as gpu:
        booster = updated(params, table, 2).reset()
        assert booster.model.device_ == "cuda:0"
        taken = gpu.fill(left_bytes=10_000)
        with pytest.warns(UserWarning, match="using the CPU"):
            booster.update(table, 2)
        del taken
        assert (booster.model.device_, gpu.allocated_bytes) == ("cpu", 0)
    assert_same_scores(booster, xgb.train(params, table, 3), table)


def test_a_loop_of_updates_is_the_same_as_in_xgboost():
    def script(library, table):
        other = library.DMatrix(X[::2], IS_HIGH[::2], weight=WEIGHT[::2])
        booster, lines = library.Booster(SMALL | {"objective": "binary:logistic"}, [table, other]), {}
        booster.set_param("eval_metric", "auc")
        booster.set_param("eval_metric", "logloss")
        for index, rows in enumerate([table, table, other, table]):
            booster.update(rows, index, logistic if index == 1 else None)
            booster.set_param({"eta": RATES[index], "max_depth": 1 + index})
            for is_raw in (True, False):
                line = booster.eval_set([(table, "a"), (other, "b")], index, lambda p, _: ("top", p.max()), is_raw)
                lines[index, is_raw] = read_line(line)
        return lines | {"eval": read_line(booster.eval(other)), "values": booster.predict(table)}

    assert_alike(script)


@pytest.mark.parametrize("params", [{}, {"objective": "binary:logistic"}, {"base_score": 0.2}], ids=str)
def test_boost_is_the_same_as_in_xgboost(params):
    def script(library, table):
        booster = library.Booster(SMALL | params, [table])
        for index in range(3):
            grad, hess = logistic(booster.predict(table, output_margin=True, training=True), table)
            booster.boost(table, index, grad=grad, hess=hess)
        return booster.predict(table)

    assert_alike(script)


@pytest.mark.parametrize(
    "params", [{}, {"objective": "binary:logistic"}, {"objective": "multi:softprob", "num_class": 3}], ids=str
)
def test_boost_needs_no_labels(params):
    def script(library, _):
        table = library.DMatrix(X)
        booster = library.Booster(SMALL | params, [table])
        for index in range(2):
            predicted = booster.predict(table, training=True)
            grad = predicted - (np.eye(3)[IS_HIGH.astype(int)] if "num_class" in params else IS_HIGH)
            booster.boost(table, index, grad=grad, hess=np.ones_like(grad))
        return booster.predict(table)

    assert_alike(script)


@pytest.mark.parametrize(
    "params",
    [
        *({"objective": name} for name in MEANINGS if not name.startswith(("multi:", "reg:quant", "reg:expect"))),
        *({"objective": f"multi:{name}", "num_class": 3, "base_score": [0, 2, 1]} for name in ("softprob", "softmax")),
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
        {"objective": "binary:logistic", "base_score": 0.2},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*reg.linear")
def test_a_booster_with_no_trees_predicts_as_in_xgboost(params):
    def script(library, table):
        # Without `training`, XGBoost takes its default base_score for a raw score, whatever the objective's link.
        predict = partial(library.Booster(params, [table]).predict, training=library is not xgb)
        answers = {"plain": predict(table), "strict": predict(table, strict_shape=True)}
        if params["objective"] == "binary:logistic":
            answers["margins"] = predict(library.DMatrix(X, base_margin=X[:, 0]))
        return answers | {f"{name} shape": np.array(each.shape) for name, each in answers.items()}

    assert_alike(script)


def test_a_metric_is_added_to_the_default_once_that_was_measured():
    def script(library, table):
        params, log = SMALL | {"objective": "binary:logistic"}, {}
        boosters = [library.Booster(params, [table]) for _ in range(2)]
        for booster in boosters:
            booster.update(table, 0)
        boosters[1].eval(table)
        boosters.append(library.train(params, table, 1))
        for booster in boosters:
            booster.set_param("eval_metric", "auc")
        add = as_callback(library, lambda model, epoch, _: epoch == 1 and model.set_param("eval_metric", "auc"))
        library.train(params, table, 4, evals=[(table, "own")], evals_result=log, verbose_eval=False, callbacks=[add])
        return {index: read_line(each.eval(table)) for index, each in enumerate(boosters)} | log

    assert_alike(script)


@pytest.mark.parametrize("params", [SMALL, SMALL | {"booster": "dart"}, {"booster": "gblinear", "nthread": 1}], ids=str)
@pytest.mark.filterwarnings("ignore:Only gpuboost.xgboost")
def test_a_new_base_score_applies_at_once(params):
    def script(library, table):
        booster = library.train(params | {"objective": "binary:logistic"}, table, 2)
        twin = booster.copy()
        booster.set_param("base_score", 0.9)
        loaded = library.Booster(model_file=booster.save_raw())
        return {index: each.predict(library.DMatrix(X)) for index, each in enumerate((booster, loaded, twin))}

    assert_alike(script)


def test_the_same_base_score_does_not_bin_again():
    params, table = SMALL | {"base_score": 2}, xgb.DMatrix(X[FEW], AMOUNT[FEW])
    with counting(CpuBackend, "bin_matrix") as binning:
        xgb.train(params, table, 3, callbacks=[AfterEachRound(lambda model, _: model.set_param(params))])
    assert binning.call_count == 1


def test_cv_lists_a_custom_metric_last_as_xgboost_does():
    libraries = xgb, pytest.importorskip("xgboost")
    options = {"metrics": ["mae", "rmse"], "custom_metric": lambda predicted, _: ("top", predicted.max())}
    ours, theirs = (list(each.cv(SMALL, each.DMatrix(X[FEW], AMOUNT[FEW]), 1, **options)) for each in libraries)
    assert ours == theirs


def test_a_schedule_may_end_at_zero():
    callbacks = [xgb.callback.LearningRateScheduler([0.1, 0])]
    for _ in range(2):
        assert xgb.train(SMALL, xgb.DMatrix(X[FEW], AMOUNT[FEW]), 2, callbacks=callbacks).num_boosted_rounds() == 2


@pytest.mark.parametrize("rates", [RATES, lambda epoch: 0.8**epoch], ids=["list", "function"])
def test_a_schedule_is_the_same_as_in_xgboost(rates):
    def script(library, table):
        callbacks = [library.callback.LearningRateScheduler(rates)]
        folds = library.cv(SMALL, table, 5, callbacks=callbacks).filter(like="mean").to_dict("list")
        return folds | {"values": library.train(SMALL, table, 5, callbacks=callbacks).predict(table)}

    assert_alike(script)


def test_a_callback_sees_the_same_trees_as_in_xgboost():
    def script(library, table):
        seen = {}

        def look(model, epoch, log):
            booster = model.cvfolds[1].bst if hasattr(model, "cvfolds") else model
            answers = {"all": booster.predict(table), "last": booster[epoch:].predict(table), **booster.get_score()}
            seen[len(seen)] = answers | {"rounds": booster.num_boosted_rounds()}

        for call in (library.train, library.cv):
            call(SMALL, table, 3, callbacks=[as_callback(library, look)])
        return seen

    assert_alike(script)


@pytest.mark.parametrize("as_pickle", [False, True])
def test_checkpoints_are_the_same_as_in_xgboost(as_pickle, tmp_path):
    def script(library, table):
        (folder := tmp_path / library.__name__).mkdir()
        callbacks = [library.callback.TrainingCheckPoint(folder, "saved", as_pickle, interval=2)]
        library.train(SMALL, table, 6, callbacks=callbacks, xgb_model=library.train(SMALL, table, 1))
        load = pickle.loads if as_pickle else lambda raw: library.Booster(model_file=bytearray(raw))
        return {path.name: load(path.read_bytes()).predict(table) for path in sorted(folder.iterdir())}

    assert_alike(script)
