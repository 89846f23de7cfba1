"""What one row adds to a metric, and the fixed point in which the rows are summed."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.boosting.losses import logistic_loss, normal_terms, score_loss
from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.prediction.links import both_probabilities
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.floats import exp, log, power_of_two
from gpuboost.formulas.runtime.pointers import Float64s, int64

SQUARED, ABSOLUTE, RELATIVE, SQUARED_LOG, LOG_LOSS, MISTAKE, OWN_LOSS = range(7)
GIVEN_LOSS = 7  # the passes of a joint loss have already written each row's loss
SQUARED_Z, LOG_SPREAD = 8, 9  # the two terms of the normal distribution's loss
IDENTITY, EXPONENTIAL, SIGMOID, EXPONENTIAL_LESS_1 = range(4)  # the links from a score to its prediction

_LEAST_DIVISOR = 2.0**-52  # the smallest denominator of a relative error, as in scikit-learn


class RowLoss(NamedTuple):
    code: int
    link: int = IDENTITY
    residual_factor: float = 1.0  # a power of two that keeps squares within range
    loss_code: int = NONE  # the objective's loss, if `code` is OWN_LOSS
    only_output: int = NONE  # if set, this output is measured, and not the mean over all outputs


class Watched(NamedTuple):
    """A table whose scores are updated as the fit goes on, so that metrics can be measured on it."""

    columns: Columns
    n_outputs: int
    sum_bits: int  # the bits that one row's loss has in the sum
    has_weights: int
    weights: Float64s
    target_stride: int  # between one output's targets and the next's; 0 if all outputs have the same targets
    targets: Float64s
    scores: Float64s  # [output][row]
    parameters: Float64s  # [output]: the loss's parameter
    losses: Float64s  # [row], weighted


@formula
def find_top_score(watched: Watched, row: int) -> tuple[int, float]:
    """Return the first class that has the row's top score, and that score."""
    best, top_score = 0, -np.inf
    for output in range(watched.n_outputs):
        score = watched.scores[output * watched.columns.n_rows + row]
        if score > top_score:
            best, top_score = output, score
    return best, top_score


@formula
def softmax_divisor(watched: Watched, row: int, top_score: float) -> float:
    total = 0.0
    for output in range(watched.n_outputs):
        total += exp(watched.scores[output * watched.columns.n_rows + row] - top_score)
    return total


@formula
def _class_loss(watched: Watched, code: int, row: int) -> float:
    label = int64(watched.targets[row])
    best, top_score = find_top_score(watched, row)
    if code == MISTAKE:
        return 0.0 if best == label else 1.0
    own_score = watched.scores[label * watched.columns.n_rows + row]
    return log(softmax_divisor(watched, row, top_score)) + (top_score - own_score)


@formula
def _rank_of(watched: Watched, output: int, row: int) -> int:
    n_rows = watched.columns.n_rows
    score = watched.scores[output * n_rows + row]
    rank = 0
    for other in range(watched.n_outputs):
        other_score = watched.scores[other * n_rows + row]
        rank += 1 if other_score < score or (other_score == score and other < output) else 0
    return rank


@formula
def _predict(link: int, score: float) -> float:
    if link == IDENTITY:
        return score
    if link == SIGMOID:
        return both_probabilities(score)[1]
    return exp(score) - (1.0 if link == EXPONENTIAL_LESS_1 else 0.0)


@formula
def _output_loss(watched: Watched, loss: RowLoss, output: int, row: int) -> float:
    score = watched.scores[output * watched.columns.n_rows + row]
    target = watched.targets[output * watched.target_stride + row]
    if loss.code == OWN_LOSS:
        # Several scores for one target are sorted when they are predicted, so each takes the parameter of its rank.
        parameter = watched.parameters[output if watched.target_stride else _rank_of(watched, output, row)]
        return score_loss(loss.loss_code, score, target, parameter).value
    prediction = _predict(loss.link, score)
    residual = abs(prediction - target) * loss.residual_factor
    if loss.code == SQUARED:
        return residual * residual
    if loss.code == ABSOLUTE:
        return residual
    if loss.code == RELATIVE:
        return abs(prediction - target) / (abs(target) if abs(target) > _LEAST_DIVISOR else _LEAST_DIVISOR)
    if loss.code == SQUARED_LOG:
        gap = log(1.0 + (prediction if prediction > 0.0 else 0.0)) - log(1.0 + target)
        return gap * gap
    return np.nan


@formula
def row_loss(watched: Watched, loss: RowLoss, row: int) -> float:
    """Return a row's unweighted loss, averaged over the outputs. An unknown code gives NaN."""
    if loss.code == GIVEN_LOSS:
        return watched.losses[row]
    if loss.code == SQUARED_Z or loss.code == LOG_SPREAD:
        spread_score = watched.scores[watched.columns.n_rows + row]
        terms = normal_terms(watched.scores[row], spread_score, watched.targets[row], watched.parameters[0])
        return terms[0] if loss.code == SQUARED_Z else terms[1]
    if loss.code != LOG_LOSS and loss.code != MISTAKE:
        total = 0.0
        for output in range(watched.n_outputs):
            if loss.only_output == NONE or loss.only_output == output:
                total += _output_loss(watched, loss, output, row)
        return total / watched.n_outputs if loss.only_output == NONE else total
    if watched.n_outputs > 1:
        return _class_loss(watched, loss.code, row)
    if loss.code == LOG_LOSS:
        return logistic_loss(watched.scores[row], watched.targets[row]).value
    return 0.0 if (watched.scores[row] > 0.0) == (watched.targets[row] > 0.0) else 1.0


@formula
def loss_scale(top_bits: int, sum_bits: int) -> float:
    """Return the scale that puts the largest loss, given by its float64 bits, just below 2**sum_bits."""
    return power_of_two(min(sum_bits + 1022 - (top_bits >> 52), 1000))


@formula
def unscale_losses(total: int, top_bits: int, sum_bits: int) -> float:
    """Convert a fixed-point sum of losses to a float. The result is infinite if the largest loss is not finite."""
    return total / loss_scale(top_bits, sum_bits) if top_bits >> 52 < 0x7FF else np.inf
