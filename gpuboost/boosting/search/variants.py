"""The settings that a thorough fit tries. They vary only the parameters that the user left at "auto"."""

from typing import NamedTuple

from gpuboost.boosting.defaults import choose_node_fraction, resolve_auto, samples_by_node
from gpuboost.boosting.request import Request, Setting

_VARIED = ("learning_rate", "max_depth", "min_samples_leaf", "subsample", "colsample_bynode")


class Variant(NamedTuple):
    """How a setting differs from the one that the "auto" rules give. None leaves a parameter as it is."""

    generates: bool = False  # whether its trees see the generated columns
    more_levels: int = 0
    rate_factor: float = 1.0
    node_fraction: float | None = None  # colsample_bynode
    row_fraction: float | None = None  # subsample
    leaf_rows: int | None = None  # min_samples_leaf


# The first variant's trees rank the user's columns, and new columns are generated from the best of those.
VARIANTS = (
    Variant(),
    Variant(generates=True),
    Variant(generates=True, more_levels=-3, rate_factor=2),
    Variant(generates=True, more_levels=-4, rate_factor=4, node_fraction=0.15),
    Variant(more_levels=-4, rate_factor=4),
    Variant(more_levels=-2, rate_factor=1.5, node_fraction=1.0, row_fraction=0.5),
    Variant(more_levels=2, node_fraction=1.0, row_fraction=0.5),
    Variant(more_levels=4, node_fraction=0.15, leaf_rows=1),
)


def make_setting(request: Request, variant: Variant) -> Setting:
    """Return the variant's value for each parameter of the trees that is "auto"."""
    parameters = request.parameters
    values = resolve_auto(parameters, request.data)
    if parameters["n_estimators"] == "auto":  # with a given number of rounds, the rate must stay the one that suits it
        values["learning_rate"] *= variant.rate_factor
    if values["max_depth"]:
        values["max_depth"] = max(values["max_depth"] + variant.more_levels, 1)
    if samples_by_node(parameters):  # also with given rounds, as other variants use all columns
        values["colsample_bynode"] = variant.node_fraction or choose_node_fraction(request.data)
    if variant.row_fraction and values["subsample"] < 1:
        values["subsample"] = variant.row_fraction
    values["min_samples_leaf"] = variant.leaf_rows or values["min_samples_leaf"]
    return {name: values[name] for name in _VARIED if parameters[name] == "auto"}
