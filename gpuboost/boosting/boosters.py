"""Choosing the weak learner, and refusing the parameters that it would ignore."""

import inspect
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.booster import Learner
from gpuboost.boosting.dart import DartBooster, DartForest, Dropout
from gpuboost.boosting.linear import LinearBooster, LinearModel
from gpuboost.boosting.tree_booster import Booster
from gpuboost.data.dataset import Dataset
from gpuboost.data.design_matrix import Design
from gpuboost.objectives.base import Objective, Target
from gpuboost.objectives.custom import Presenter
from gpuboost.trees.forest import Forest

if TYPE_CHECKING:
    from gpuboost.estimators.base import BaseGradientBoosting

Model = Forest | LinearModel

_TREE_PARAMETERS = (
    "max_depth",
    "max_leaves",
    "grow_policy",
    "max_bin",
    "min_child_weight",
    "min_samples_leaf",
    "gamma",
    "subsample",
    "sampling_method",
    "colsample_bytree",
    "colsample_bylevel",
    "colsample_bynode",
    "interaction_constraints",
    "multi_strategy",
    "target_statistics",
)


def check_booster(estimator: "BaseGradientBoosting") -> None:
    for name in Dropout._fields:
        if getattr(estimator, name) is not None and estimator.booster != "dart":
            raise ValueError(f'{name} needs booster="dart", but booster is {estimator.booster!r}.')
    if estimator.booster == "gblinear":
        defaults = inspect.signature(type(estimator)).parameters
        for name in _TREE_PARAMETERS:
            if not np.array_equal(np.array(getattr(estimator, name), object), defaults[name].default):
                raise ValueError(f'{name} is for trees, but booster is "gblinear". Leave it at its default.')


def name_booster(model: Model) -> str:
    return "gblinear" if isinstance(model, LinearModel) else "dart" if isinstance(model, DartForest) else "gbtree"


def start_learner(
    estimator: "BaseGradientBoosting",
    backend: Backend,
    dataset: Dataset | Design,
    table: Any,
    posed: tuple[Objective, Target],
    seed: int,
    earlier: Any = None,
) -> Learner:
    """`earlier` is a model of the same booster, to go on from."""
    presenter = Presenter(backend if dataset._came_from_gpu and backend.name != "cpu" else None)
    shared = (*posed, estimator._settings(dataset._schema, posed[0], seed), presenter, earlier)
    if isinstance(dataset, Design):
        return LinearBooster(backend, table, dataset.terms, *shared)
    if estimator.booster == "gbtree":
        return Booster(backend, table, dataset._cuts, *shared)
    given = {name: value for name in Dropout._fields if (value := getattr(estimator, name)) is not None}
    return DartBooster(Dropout(**given), backend, table, dataset._cuts, *shared)
