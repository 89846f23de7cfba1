"""Scoring a table with a fitted model, on the device where that is fastest."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import tuning
from gpuboost.backends.choice import choose_device, warn_of_refusal
from gpuboost.backends.cuda.runtime.driver import GPU_REFUSALS
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Array, Backend, Predictor
from gpuboost.data.tables.placement import device_of
from gpuboost.data.tables.reading import Matrix

# Turns [row][output] scores into what the caller asked for, on the backend that holds them.
Response = Callable[[Backend, Array], Any]


def predict(
    predictor: Predictor, matrix: Matrix, start: np.ndarray | None, respond: Response, device: str, n_jobs: int | None
) -> Any:
    """`start` holds [row][score] scores to use in place of the base scores."""

    def add_trees(backend: Backend) -> Array:
        return backend.add_trees(matrix, predictor, range(len(predictor.walker.walks)), start)

    home = home_of(matrix)
    scores = try_gpu(add_trees, device, n_jobs) if home == "cpu" and _repays_upload(predictor, matrix) else None
    with open_backend(home, n_jobs) as backend:
        return respond(backend, add_trees(backend) if scores is None else scores)


def try_gpu(work: Callable[[Backend], Array], device: str, n_jobs: int | None) -> Array | None:
    """For a host table. None if the CPU must do it: a fitted model works anywhere, so its GPU is only a preference."""
    device = choose_device(device, gpu_is_faster=True, data_device=None, fall_back=True)
    try:
        if device != "cpu":
            with open_backend(device, n_jobs) as backend:
                return work(backend)
    except GPU_REFUSALS as error:
        warn_of_refusal(error)
    return None


def on_host_scores(respond: Callable[[np.ndarray], Any]) -> Response:
    """For a response that numpy makes. Numbers go back to where the scores were."""

    def respond_at_home(backend: Backend, scores: Array) -> Any:
        def send(part: np.ndarray) -> Any:
            return backend.to_device(np.ascontiguousarray(part)) if part.dtype.kind in "biuf" else part

        response = respond(backend.to_host(scores))
        return list(map(send, response)) if isinstance(response, list) else send(response)

    return respond_at_home


def predict_in_stages(
    predictor: Predictor,
    matrix: Matrix,
    start: np.ndarray | None,
    respond: Response,
    trees_per_stage: int,
    n_jobs: int | None,
) -> Iterator[Any]:
    """Works where the matrix is, as one round never repays a copy. No device is held between stages."""
    scores = start
    for first in range(0, len(predictor.walker.walks), trees_per_stage):
        with open_backend(home_of(matrix), n_jobs) as backend:
            scores = backend.add_trees(matrix, predictor, range(first, first + trees_per_stage), scores)
            # The caller gets a copy, so that changing it cannot spoil the next stage.
            response = respond(backend, backend.add_trees(matrix, predictor, range(0), scores))
        yield response


def home_of(matrix: Matrix) -> str:
    return "cpu" if isinstance(matrix, np.ndarray) or issparse(matrix) else f"cuda:{device_of(matrix)}"


def _repays_upload(predictor: Predictor, matrix: np.ndarray) -> bool:
    settings = tuning.current
    if matrix.size < settings.min_gpu_fit_cells or issparse(matrix):
        return False
    return predictor.walker.walks["depth"].sum() >= settings.min_gpu_walks_per_cell * matrix.shape[1]
