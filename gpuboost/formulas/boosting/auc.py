"""AUC and average precision. Each is 1 minus a fixed-point sum over the runs of rows with equal scores."""

from typing import NamedTuple

from gpuboost.formulas.boosting.metrics import Watched, find_top_score, softmax_divisor
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.floats import exp, power_of_two, round_to_int
from gpuboost.formulas.runtime.pointers import int64

AUC, AVERAGE_PRECISION = range(2)

SHORTFALL_SCALE = 2.0**62


class Curve(NamedTuple):
    code: int
    label: int  # the class that counts as positive


class Weights(NamedTuple):
    """The weights of the positive and the negative rows in some set of rows, in integer steps."""

    positive: int
    negative: int


@formula
def ranked_value(watched: Watched, label: int, row: int) -> float:
    """Return the value by which a row is ranked: its only score, or else the predicted probability of the class."""
    scores, n_rows = watched.scores, watched.columns.n_rows
    if watched.n_outputs == 1:
        return scores[row]
    top_score = find_top_score(watched, row)[1]
    return exp(scores[label * n_rows + row] - top_score) / softmax_divisor(watched, row, top_score)


@formula
def ranked_weight(watched: Watched, row: int) -> int:
    """Return a row's weight in integer steps. A row with any weight counts at least one step."""
    if not watched.has_weights:
        return 1
    weight = watched.weights[row]
    return max(round_to_int(weight * power_of_two(watched.sum_bits - 1)), 1 if weight > 0.0 else 0)


@formula
def run_shortfall(code: int, run: Weights, below: Weights, total: Weights) -> int:
    """Return how much a run of tied rows lowers the metric from 1, in steps of 1 / SHORTFALL_SCALE."""
    if run.positive == 0:
        return 0
    negative_from_here = total.negative - below.negative
    if code == AUC:  # a tie counts half
        fault = (float(negative_from_here) - 0.5 * float(run.negative)) / float(total.negative)
    else:
        fault = float(negative_from_here) / float(negative_from_here + total.positive - below.positive)
    return int64(float(run.positive) / float(total.positive) * fault * SHORTFALL_SCALE)
