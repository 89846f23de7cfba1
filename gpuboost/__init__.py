"""Gradient boosting and other tree ensembles on NVIDIA GPUs and CPUs, with the same model on both."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuboost.backends.cpu import narrowing  # noqa: F401  # imported here so that it is compiled with the rest
from gpuboost.backends.hardware import devices
from gpuboost.data.dataset import Dataset
from gpuboost.estimators.adaboost import AdaBoostClassifier
from gpuboost.estimators.base import load
from gpuboost.estimators.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.estimators.decision_trees import DecisionTreeClassifier, DecisionTreeRegressor
from gpuboost.estimators.forests import RandomForestClassifier, RandomForestRegressor
from gpuboost.estimators.ranking import GradientBoostingRanker
from gpuboost.estimators.survival import GradientBoostingSurvival
from gpuboost.estimators.validation import cv, grid_search
from gpuboost.explain.plots import plot_history, plot_importance
from gpuboost.explain.tree_plot import plot_tree
from gpuboost.explain.tree_text import export_text
from gpuboost.released_names import restore_released_names

if TYPE_CHECKING:
    from gpuboost.estimators.bagging import BaggingClassifier, BaggingRegressor
    from gpuboost.estimators.stacking import StackingClassifier, StackingRegressor

__version__ = "1!0.1.0"

__all__ = [
    "AdaBoostClassifier",
    "BaggingClassifier",
    "BaggingRegressor",
    "Dataset",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "GradientBoostingSurvival",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "StackingClassifier",
    "StackingRegressor",
    "cv",
    "devices",
    "export_text",
    "grid_search",
    "load",
    "plot_history",
    "plot_importance",
    "plot_tree",
]

restore_released_names()


def __getattr__(name: str) -> Any:
    """Import bagging and stacking on first use, because importing `sklearn.ensemble` would slow every start."""
    if name in __all__:
        return getattr(import_module(f"gpuboost.estimators.{'bagging' if 'Bagging' in name else 'stacking'}"), name)
    raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
