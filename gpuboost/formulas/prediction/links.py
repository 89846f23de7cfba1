"""Turning one row's raw scores into its prediction: probabilities, a class, or sorted quantiles."""

from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.floats import exp
from gpuboost.formulas.runtime.pointers import Float64s


@formula
def write_ascending(scores: Float64s, n_scores: int, ascending: Float64s) -> None:
    """Write one row's quantiles in ascending order. That keeps them from crossing, and never raises their loss."""
    for output in range(n_scores):
        place = output
        while place and ascending[place - 1] > scores[output]:
            ascending[place] = ascending[place - 1]
            place -= 1
        ascending[place] = scores[output]


@formula
def both_probabilities(score: float) -> tuple[float, float]:
    """Return both classes' probabilities from the second's log odds, without losing digits to 1 - p."""
    odds_of_less_likely = exp(-abs(score))
    more = 1.0 / (1.0 + odds_of_less_likely)
    less = odds_of_less_likely * more
    return (less if score > 0.0 else more), (more if score > 0.0 else less)


@formula
def likeliest_class(scores: Float64s, n_scores: int) -> int:
    """Return the class with the row's top score. A single score is the log odds of the second of two classes."""
    if n_scores == 1:
        return 1 if scores[0] > 0.0 else 0
    best = 0
    for output in range(1, n_scores):
        if scores[output] > scores[best]:
            best = output
    return best


@formula
def write_probabilities(scores: Float64s, n_scores: int, n_classes: int, probabilities: Float64s) -> None:
    if n_scores < n_classes:
        probabilities[0], probabilities[1] = both_probabilities(scores[0])
        return
    top_score = scores[likeliest_class(scores, n_scores) if n_scores > 1 else 0]
    total = 0.0
    for output in range(n_scores):
        probabilities[output] = exp(scores[output] - top_score)
        total += probabilities[output]
    for output in range(n_scores):
        probabilities[output] /= total
