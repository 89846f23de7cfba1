"""The links, which turn raw scores into predictions."""

from typing import Literal, assert_never

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.elementwise import exp_each

# "sorted" is for several quantiles, which must not cross. "logistic" gives two classes' probabilities, and "sigmoid"
# one for each score. "first" keeps only a row's first score.
Link = Literal["identity", "sorted", "exp", "expm1", "sigmoid", "first", "logistic", "softmax"]


def apply_link(link: Link, backend: Backend, scores: Array) -> Array:
    """Turn raw scores, as [row][score], into values or probabilities, as [row][column]."""
    match link:
        case "identity":
            return scores
        case "sorted":
            return backend.sort_rows(scores)
        case "exp":
            return backend.exponentials(scores)
        case "expm1":
            return backend.to_device(exp_each(backend.to_host(scores)) - 1)
        case "sigmoid":
            with open_backend("cpu", 1) as host:
                both = host.probabilities(backend.to_host(scores).reshape(-1, 1), 2)
            return backend.to_device(both[:, 1].reshape(scores.shape).copy())
        case "first":
            return backend.to_device(backend.to_host(scores)[:, :1].copy())
        case "logistic":
            return backend.probabilities(scores, 2)
        case "softmax":
            return backend.probabilities(scores, scores.shape[1])
    assert_never(link)
