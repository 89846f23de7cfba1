"""From raw scores to predictions."""

from typing import Literal, assert_never

from gpuboost.backends.protocol import Array, Backend

# "sorted" is for several quantiles, which must not cross.
Link = Literal["identity", "sorted", "exp", "logistic", "softmax"]


def apply_link(link: Link, backend: Backend, scores: Array) -> Array:
    """From [row][score] to values or probabilities, as [row][column]."""
    match link:
        case "identity":
            return scores
        case "sorted":
            return backend.sort_rows(scores)
        case "exp":
            return backend.exponentials(scores)
        case "logistic":
            return backend.probabilities(scores, 2)
        case "softmax":
            return backend.probabilities(scores, scores.shape[1])
    assert_never(link)
