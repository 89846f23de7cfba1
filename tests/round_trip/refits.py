"""The ways out that fit the case again, and must end with the same bits: in two steps, on a GPU, and on Dask."""

import copy
import pickle
import warnings
from contextlib import ExitStack
from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

import gpuboost
import gpuboost.dask
from gpuboost.backends import tuning
from gpuboost.data.tables.placement import on_host
from gpuboost.objectives.metric_choice import is_function
from gpuboost.parameters.boosting import BOOSTING_PARAMETERS
from tests.emulator import emulated_gpu
from tests.models import assert_same_bits, random_speed_settings
from tests.round_trip.answers import assert_answers_alike, assert_same_answers, list_answers
from tests.round_trip.refusals import may_refuse
from tests.round_trip.scaling import Scaling
from tests.round_trip.tables import take_rows
from tests.stand_in_cudf import stand_in_cudf

_MOST_PAIRED_COLUMNS = 12  # whose interactions the emulator finds
_GPU_CHANCE = 0.2  # and less for a costly case, or the emulator would take longer than all other ways together
# A value for `device`, and the `device_` that it gives.
_GPUS = [("cuda", "cuda:0")] * 2 + [(["cuda:0", "cuda:0"], "cuda:0"), (["cuda:2", "cuda:0", "cuda:1"], "cuda:2")]
_DASK_CHANCE = 0.6
_SEARCHED_ROUNDS = 2
_ON_THIS_WORKER = ExitStack()


def _check_warm_start(fit, reopen):
    case, options = fit.case, fit.case.options
    n_rounds = options.get("n_estimators")
    fit.require("warm_start" in fit.model.get_params() and n_rounds not in ("auto", 1))
    # Each of these ends a fit with a step that depends on all its rounds, so the first fit has taken another.
    is_finished = options.get("early_stopping_rounds")
    fit.require(not (is_finished or options.get("effort") == "thorough" or options.get("objective") == "aft"))
    rate = {"learning_rate": fit.model.learning_rate_} if hasattr(fit.model, "learning_rate_") else {}
    n_first = int(case.draws("warm start").integers(1, n_rounds))
    with may_refuse(case):
        first = case.fit(case.make(n_estimators=n_first, warm_start=True, **rate))
    resumed = reopen(first).set_params(n_estimators=n_rounds)
    with may_refuse(case):
        case.fit(resumed)
    assert_answers_alike(resumed, fit.samples)


def check_warm_start(fit):
    fit.require(fit.is_saveable)  # scikit-learn's bagging draws other seeds for the members that it adds
    _check_warm_start(fit, fit.case.draws("pickle").pick(copy.copy, lambda model: pickle.loads(pickle.dumps(model))))


def reopen_from_file(fit, model):
    model.save(path := fit.folder / "first.gpuboost")
    loaded = gpuboost.load(path)
    unsaved = [name for name, value in loaded.get_params().items() if "UnsavedFunction" in repr(value)]
    return loaded.set_params(**{name: fit.case.options[name] for name in unsaved})


def check_warm_start_from_file(fit):
    fit.require(fit.is_saveable)
    _check_warm_start(fit, lambda model: reopen_from_file(fit, model))


def _move_to_cudf(case, cudf):
    """Move every frame and series of the case, those of its eval_set too."""

    def move(value):
        if isinstance(value, list | tuple):
            return type(value)(map(move, value))
        return cudf.from_pandas(value) if isinstance(value, pd.DataFrame | pd.Series) else value

    table = case.table._replace(training=move(case.table.training))
    arguments = {name: move(value) for name, value in case.arguments.items()}
    return replace(case, table=table, y=move(case.y), arguments=arguments)


def fit_on_gpu(case, estimator):
    """Half of the frames are given as cuDF's. The model comes back set to predict on the CPU."""
    with emulated_gpu(seed=case.seed) as gpu, stand_in_cudf(gpu.to_device) as cudf:
        is_cudf = case.table.form == "frame" and case.draws("cudf").chance(0.5)
        model = (_move_to_cudf(case, cudf) if is_cudf else case).fit(estimator.set_params(device="cuda"))
    return model.set_params(device="cpu")


def check_gpu(fit):
    case = fit.case
    has_many_fits = case.options.get("effort") == "thorough" or case.options.get("ccp_alpha") == "cv"
    cost = max(case.table.n_rows / 150, 1) * (6 if has_many_fits else 1)
    fit.require(fit.is_saveable and case.draws("gpu").chance(_GPU_CHANCE / cost))
    thresholds = case.scaling.thresholds | random_speed_settings(case.seed)
    with Scaling(thresholds, _SEARCHED_ROUNDS).applied():
        with may_refuse(case):
            on_cpu = case.fit(case.make(device="cpu"))
        samples = [(X, list_answers(on_cpu, X)) for X, _ in fit.samples]
        device, first = case.draws("gpus").pick(*_GPUS)
        with (
            emulated_gpu(seed=case.seed, n_devices=3) as gpu,
            stand_in_cudf(lambda array: gpu.to_device(array, int(first.removeprefix("cuda:")))) as cudf,
        ):
            is_cudf = case.table.form == "frame" and case.draws("cudf").chance(0.5)
            on_gpu = (_move_to_cudf(case, cudf) if is_cudf else case).fit(case.make(device=device))
            assert on_gpu.device_ == first
            X, expected = samples[-1]
            move = cudf.from_pandas if is_cudf else gpu.to_device if case.table.form == "array" else lambda X: X
            assert_same_answers(list_answers(on_gpu, move(X)), expected)
            if fit.has_trees:
                _check_gpu_explanations(on_gpu, take_rows(X, slice(2)), move)
            if device != "cuda":  # several GPUs divide even these few rows
                with tuning.override(min_gpu_fit_cells=1, min_gpu_walks_per_cell=0, min_gpu_explained_rows=1):
                    assert_same_answers(list_answers(on_gpu, X), expected)
    X, expected = samples[0]
    assert_same_answers(list_answers(on_gpu.set_params(device="cpu"), X), expected)
    np.testing.assert_equal(getattr(on_gpu, "evals_result_", None), getattr(on_cpu, "evals_result_", None))


def _check_gpu_explanations(model, X, move):
    for explain in (model.shap_values, model.shap_interaction_values)[
        : 1 + (model.n_features_in_ <= _MOST_PAIRED_COLUMNS)
    ]:
        expected = explain(X)  # the CPU's, for so few rows
        with tuning.override(min_gpu_explained_rows=1):
            assert_same_bits(on_host(explain(move(X))), expected)


def _is_offered_on_dask(name, value):
    """docs/scale.md lists what is not. Half of all cases have one of those, and still go to Dask without it."""
    if name == "eval_metric":
        return not is_function(value)
    if name == "validation_split":
        return isinstance(value, str | int)
    is_for_trees = name not in BOOSTING_PARAMETERS or "gbtree" in (BOOSTING_PARAMETERS[name].boosters or ["gbtree"])
    return is_for_trees and name not in ("booster", "effort", "coverage")


def _scale_worker(scaling):
    """It holds until the next case's."""
    _ON_THIS_WORKER.close()
    warnings.simplefilter("ignore")
    _ON_THIS_WORKER.enter_context(scaling.applied())


def check_dask(fit):
    options = {name: value for name, value in fit.case.options.items() if _is_offered_on_dask(name, value)}
    case, draws = replace(fit.case, options=options), fit.case.draws("dask")
    kind = getattr(gpuboost.dask, case.kind.__name__, None)
    # A whole search would take hundreds of rounds, each with many exchanges.
    is_quick = options.get("n_estimators") != "auto" or case.scaling.n_searched_rounds is not None
    fit.require(kind is not None and is_quick and draws.chance(_DASK_CHANCE))
    fit.require(case.table.form != "sparse" and not case.arguments.keys() & {"group", "eval_group"})
    n_partition_rows = draws.pick(17, 50, 100) * (1 + case.table.n_rows // 200)

    def spread(value):
        if isinstance(value, list | tuple):
            return type(value)(map(spread, value))
        if isinstance(value, pd.DataFrame):
            return dd.from_pandas(value, chunksize=n_partition_rows)
        return da.from_array(value, (n_partition_rows, *value.shape[1:]))

    with may_refuse(case):
        local = case.fit(case.make())
    samples = [(X, list_answers(local, X)) for X, _ in fit.samples]
    fit.open_cluster().run(_scale_worker, case.scaling)
    case.seed_numpy()
    with may_refuse(case):
        arguments = {name: spread(value) for name, value in case.arguments.items()}
        model = kind(**copy.deepcopy(options)).fit(spread(case.table.training), spread(case.y), **arguments)
    assert_answers_alike(model.to_local(), samples)
    X, expected = samples[-1]
    names = [name for name in ("predict", "predict_proba") if name in expected]
    for name, values in zip(names, dask.compute(*(getattr(model, name)(spread(X)) for name in names)), strict=True):
        assert_same_bits(values, expected[name])
