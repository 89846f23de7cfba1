"""The members that a thorough fit tries. Each sees other columns, so that their errors differ and a blend gains."""

from typing import NamedTuple

from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.search.held_out import has_many_classes
from gpuboost.boosting.search.standard import overfits_early
from gpuboost.boosting.search.trials import Trial

PAIRS = "pairs and counts"  # a setting gives these, whereas `data/generating.py` makes the other kinds of column
_MOST_RATE = 0.16  # a blend makes up for larger steps, but not for those beyond this


class Variant(NamedTuple):
    """How a member differs from the first, which has the user's columns and the setting of a standard search."""

    columns: str  # the kind of generated columns that it sees too
    more_levels: int


VARIANTS = (
    Variant("rotations", 2),
    Variant("arithmetic", 0),
    Variant(PAIRS, 0),
    Variant("exact values", -2),  # these two kinds hold most of what there is to learn from their sources
    Variant("ridge", -2),
    Variant("", 3),
    Variant("", -4),
)


def vary_depth(request: Request, first: Trial, variant: Variant) -> Setting:
    """Return the first member's setting with the variant's depth, unless that depth is unlikely to repay its time."""
    is_too_deep = variant.more_levels > 0 and has_many_classes(request)
    is_too_shallow = variant.more_levels < 0 and not variant.columns and not overfits_early(request, first)
    if "max_depth" not in first.setting or is_too_deep or is_too_shallow:
        return first.setting
    return first.setting | {"max_depth": max(first.setting["max_depth"] + variant.more_levels, 1)}


def double_rate(request: Request, setting: Setting) -> Setting:
    """Return the setting with a rate that takes about half the rounds. Given rounds keep the rate that suits them."""
    if "learning_rate" not in setting or not request.stopping.is_automatic:
        return setting
    rate = setting["learning_rate"]
    return setting | {"learning_rate": max(rate, min(2 * rate, _MOST_RATE))}
