"""The settings that a thorough fit tries. They vary only what the user left to "auto"."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuboost.boosting.defaults import resolve_auto, samples_by_node
from gpuboost.boosting.training_data import TrainingData

_VARIED = ("learning_rate", "max_depth", "min_samples_leaf", "subsample", "colsample_bynode")


class Variant(NamedTuple):
    """How it differs from the standard setting."""

    generates: bool = False  # whether it sees the generated columns
    more_levels: int = 0
    rate_factor: float = 1.0
    node_fraction: float | None = None
    row_fraction: float | None = None
    leaf_rows: int | None = None


# The first ranks the columns, from which others are generated.
THOROUGH_VARIANTS = (
    Variant(),
    Variant(generates=True),
    Variant(generates=True, more_levels=-3, rate_factor=2),
    Variant(generates=True, more_levels=-4, rate_factor=4, node_fraction=0.15),
    Variant(more_levels=-4, rate_factor=4),
    Variant(more_levels=-2, rate_factor=1.5, node_fraction=1.0, row_fraction=0.5),
    Variant(more_levels=2, node_fraction=1.0, row_fraction=0.5),
    Variant(more_levels=4, node_fraction=0.15, leaf_rows=1),
)


def vary(parameters: Mapping[str, Any], data: TrainingData, variant: Variant) -> dict[str, Any]:
    """A value for each of the trees' parameters that is "auto"."""
    settings = resolve_auto(parameters, data)
    if parameters["n_estimators"] == "auto":  # or else the rate must suit the rounds
        settings["learning_rate"] *= variant.rate_factor
    if settings["max_depth"]:
        settings["max_depth"] = max(settings["max_depth"] + variant.more_levels, 1)
    if variant.node_fraction and samples_by_node(parameters):
        settings["colsample_bynode"] = variant.node_fraction
    if variant.row_fraction and settings["subsample"] < 1:
        settings["subsample"] = variant.row_fraction
    settings["min_samples_leaf"] = variant.leaf_rows or settings["min_samples_leaf"]
    return {name: settings[name] for name in _VARIED if parameters[name] == "auto"}
