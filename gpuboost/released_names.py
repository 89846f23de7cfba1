"""The names under which released pickles refer to classes that have since moved. This is the one place that knows."""

import sys
from importlib import import_module
from types import ModuleType

_CURRENT_NAMES = {
    "boosting.watching.Round": "boosting.monitoring.Round",
    "data.level_groups.LevelTable": "data.target_statistics.LevelTable",
    "estimators.cart_fit.FittedCarts": "cart.fitted.FittedCarts",
    "formulas.columns.Lists": "formulas.layouts.columns.Lists",
    "trees.cart.Cart": "cart.tree.Cart",
}


def restore_released_names() -> None:
    """Unpickling imports gpuboost first, and then finds these in `sys.modules`."""
    for released, current in _CURRENT_NAMES.items():
        old_module, _, old_name = f"gpuboost.{released}".rpartition(".")
        module, _, name = f"gpuboost.{current}".rpartition(".")
        moved = getattr(import_module(module), name)
        setattr(sys.modules.setdefault(old_module, ModuleType(old_module)), old_name, moved)
