"""The names under which the pickles of earlier releases refer to classes that have since moved."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from gpuboost.cart.fitted import FittedCarts
from gpuboost.cart.surrogates import SURROGATE
from gpuboost.trees.forest import FITTED_NODE

_CURRENT_NAMES = {
    "backends.protocol.LevelCodes": "backends.protocol.CategoryCodes",
    "boosting.watching.Round": "boosting.monitoring.Round",
    "data.level_groups.LevelTable": "data.target_statistics.CategoryTable",
    "estimators.cart_fit.FittedCarts": "released_names.ReleasedCarts",
    "formulas.columns.Lists": "formulas.layouts.columns.Lists",
    "trees.cart.Cart": "cart.tree.Cart",
}


class ReleasedCarts:
    """An old pickle's FittedCarts, whose fields had other names. It turns into a FittedCarts as it is unpickled."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        state.pop("summing_forest", None)
        state["categories"] = state.pop("levels")
        state["estimator_weights"] = state.pop("says")
        state["carts"] = [
            cart._replace(nodes=cart.nodes.view(FITTED_NODE), surrogates=cart.surrogates.view(SURROGATE))
            for cart in state["carts"]
        ]
        self.__dict__.update(state)
        self.__class__ = FittedCarts  # type: ignore[assignment]


def restore_released_names() -> None:
    """Make each old name importable. Unpickling imports gpuboost first, and then finds them in `sys.modules`."""
    for released, current in _CURRENT_NAMES.items():
        old_module, _, old_name = f"gpuboost.{released}".rpartition(".")
        module, _, name = f"gpuboost.{current}".rpartition(".")
        moved = getattr(import_module(module), name)
        setattr(sys.modules.setdefault(old_module, ModuleType(old_module)), old_name, moved)
