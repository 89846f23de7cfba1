"""The members that a thorough fit tries. Each sees other columns, so that their errors differ and a blend gains."""

from typing import NamedTuple

from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.search.held_out import has_many_classes

_MOST_RATE = 0.16  # a blend makes up for larger steps, but not for those beyond this


class Variant(NamedTuple):
    """How a member differs from the first, which has the user's columns and the setting of a standard search."""

    columns: str  # the kind of generated columns that it sees too
    more_levels: int


VARIANTS = (
    Variant("rotations", 2),
    Variant("arithmetic", 0),
    Variant("pairs", 0),
    Variant("exact values", -2),  # these two kinds hold most of what there is to learn from their sources
    Variant("ridge", -2),
    Variant("", 3),
)


def vary_depth(request: Request, first: Setting, variant: Variant) -> Setting:
    """Return the first member's setting with the variant's depth. Many classes seldom repay deeper trees."""
    if "max_depth" not in first:
        return first
    more_levels = min(variant.more_levels, 0) if has_many_classes(request) else variant.more_levels
    return first | {"max_depth": max(first["max_depth"] + more_levels, min(first["max_depth"], 2))}


def double_rate(request: Request, setting: Setting) -> Setting:
    """Return the setting with a rate that takes about half the rounds. Given rounds keep the rate that suits them."""
    if "learning_rate" not in setting or not request.stopping.is_automatic:
        return setting
    rate = setting["learning_rate"]
    return setting | {"learning_rate": max(rate, min(2 * rate, _MOST_RATE))}
