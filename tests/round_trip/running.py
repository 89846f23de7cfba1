"""Fitting a case, taking each way out, and noting what came of it."""

import io
import tempfile
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.dask.clusters import open_cluster
from tests.round_trip import learning_on, onnx_export, refits, serving, xgboost_export, xgboost_layer
from tests.round_trip.answers import list_answers
from tests.round_trip.cases import Case
from tests.round_trip.refusals import DoesNotApply, Refusal, may_refuse

PASSED, REFUSED, FAILED = "passed", "refused", "failed"
FIT, NEW_ROWS = "fit", "new rows"
WAYS_OUT = {
    "file": serving.check_file,
    "pickle": serving.check_pickle,
    "ids stay behind": serving.check_ids_stay_behind,
    "one row": serving.check_one_row,
    "dicts": serving.check_dicts,
    "Polars": serving.check_polars,
    "SHAP sums": serving.check_shap_sums,
    "ONNX": onnx_export.check_onnx,
    "XGBoost": xgboost_export.check_xgboost,
    "XGBoost's margins and rounds": xgboost_export.check_xgboost_margins_and_rounds,
    "XGBoost on numbers": xgboost_export.check_xgboost_on_numbers,
    "XGBoost on categories": xgboost_export.check_xgboost_on_categories,
    "gpuboost.xgboost": xgboost_layer.check_xgboost_layer,
    "warm start": refits.check_warm_start,
    "warm start from a file": refits.check_warm_start_from_file,
    "warm start on later rows": learning_on.check_learning_on,
    "GPU": refits.check_gpu,
    "Dask": refits.check_dask,
}


@dataclass(frozen=True)
class Fit:
    """What a way out is given."""

    case: Case
    model: object
    samples: list  # the training rows and the new rows, each with the model's answers
    folder: Path
    open_cluster: Callable

    @property
    def is_saveable(self):
        """Not if scikit-learn holds the members, as in bagging, stacking and AdaBoost of its classifiers."""
        return hasattr(self.model, "save") and not hasattr(self.model, "scikit_learn_")

    @property
    def has_trees(self):
        return self.is_saveable and self.case.options.get("booster") != "gblinear"

    @property
    def is_categorical(self):
        flags = self.model.is_categorical_
        return np.zeros(self.model.n_features_in_, bool) if flags is None else flags

    def require(self, applies):
        if not applies:
            raise DoesNotApply


class Step(NamedTuple):
    name: str
    result: str
    detail: str = ""


class Outcome(NamedTuple):
    case: Case  # as it was fitted, without the options that were refused
    n_drawn_options: int
    steps: list[Step]
    derived_kinds: frozenset = frozenset()  # of the columns that the model derives

    def list_steps(self, result):
        return [step for step in self.steps if step.result == result]

    def describe_failures(self):
        return "".join(
            f"\n{step.name} failed. Replay it with `python -m tests.round_trip --seed {self.case.seed}`.\n{step.detail}"
            for step in self.list_steps(FAILED)
        )


@contextmanager
def lazy_cluster():
    """Gives a function that starts the cluster when it is first called."""
    with ExitStack() as clean_up:
        yield cache(lambda: clean_up.enter_context(open_cluster(2)))


def run_case(case, open_cluster, ways=WAYS_OUT):
    steps, n_drawn_options = [], len(case.options)
    with _quietly(), case.scaling.applied(), tempfile.TemporaryDirectory() as folder:
        case, model, samples = _fit(case, steps)
        if samples:
            with _noting(NEW_ROWS, steps), may_refuse(case):
                samples.append((case.table.new, list_answers(model, case.table.new)))
            for name in ways:
                with _noting(name, steps):
                    WAYS_OUT[name](Fit(case, model, samples, Path(folder), open_cluster))
    derived = model._fitted.schema.derived if hasattr(model, "_fitted") else ()
    return Outcome(case, n_drawn_options, steps, frozenset(each.kind for each in derived))


def _fit(case, steps):
    """Does what a user would: leaves out the option that a refusal names, and tries again."""
    with _noting(FIT, steps):
        while True:
            try:
                with may_refuse(case):
                    model = case.fit(case.make())
                return case, model, [(case.table.training, list_answers(model, case.table.training))]
            except Refusal as refusal:
                named = [name for name in refusal.causes if name in case.options and "estimators" not in name]
                if not named:
                    raise
                steps.append(Step(f"option {named[0]}", REFUSED, str(refusal)))
                case = replace(case, options={name: each for name, each in case.options.items() if name != named[0]})
    return case, None, []


@contextmanager
def _noting(name, steps):
    try:
        yield
    except DoesNotApply:
        pass
    except Refusal as refusal:
        steps.append(Step(name, REFUSED, str(refusal)))
    except Exception:
        steps.append(Step(name, FAILED, traceback.format_exc()))
    else:
        steps.append(Step(name, PASSED))


@contextmanager
def _quietly():
    """Odd tables draw warnings, and `verbose` is one of the options."""
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield
