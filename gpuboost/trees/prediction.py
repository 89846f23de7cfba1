"""Scoring a table with a fitted model, on the device where that is fastest."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import tuning
from gpuboost.backends.choice import choose_device
from gpuboost.backends.cuda.driver import GPU_REFUSALS
from gpuboost.backends.fallback import warn_of_refusal
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Array, Backend
from gpuboost.boosting.linear import LinearModel, linear_scores
from gpuboost.data.design_matrix import to_host_matrix
from gpuboost.data.placement import device_of
from gpuboost.data.table import Matrix
from gpuboost.explain.ensemble import Ensemble
from gpuboost.explain.shap import make_explainer
from gpuboost.trees.forest import Forest

# Turns [row][output] scores into what the caller asked for, on the backend that holds them.
Response = Callable[[Backend, Array], Any]


def predict(
    forest: Forest, matrix: Matrix, start: np.ndarray | None, respond: Response, device: str, n_jobs: int | None
) -> Any:
    """`start` holds [row][output] scores to use in place of the base scores."""
    all_trees, home = range(len(forest.trees)), _home_of(matrix)
    if home == "cpu" and device != "cpu" and _repays_upload(forest, matrix):
        device = choose_device(device, gpu_is_faster=True, data_device=None, fall_back=True)
        try:
            with open_backend(device, n_jobs) as backend, open_backend(home, n_jobs) as host:
                return respond(host, backend.add_trees(matrix, forest.predictor, all_trees, start))
        except GPU_REFUSALS as error:  # a fitted model predicts on any machine, so the GPU is only a preference
            warn_of_refusal(error)
    with open_backend(home, n_jobs) as backend:
        return respond(backend, backend.add_trees(matrix, forest.predictor, all_trees, start))


def explain(ensemble: Ensemble, matrix: Matrix, device: str, n_jobs: int | None) -> Any:
    matrix = matrix.toarray() if issparse(matrix) else matrix  # the result is as large
    n_outputs, home = len(ensemble.forest.base_scores), _home_of(matrix)
    arguments = matrix, *make_explainer(ensemble), (*matrix.shape, n_outputs)[: 2 + (n_outputs > 1)]
    if home == "cpu" and device != "cpu" and len(matrix) >= tuning.current.min_gpu_explained_rows:
        device = choose_device(device, gpu_is_faster=True, data_device=None, fall_back=True)
        try:
            with open_backend(device, n_jobs) as backend:
                return backend.explain(*arguments)
        except GPU_REFUSALS as error:
            warn_of_refusal(error)
    with open_backend(home, n_jobs) as backend:
        return backend.explain(*arguments)


def on_host_scores(respond: Callable[[np.ndarray], Any]) -> Response:
    """For a response that numpy makes. Numbers go back to where the scores were."""

    def respond_at_home(backend: Backend, scores: Array) -> Any:
        def send(part: np.ndarray) -> Any:
            return backend.to_device(np.ascontiguousarray(part)) if part.dtype.kind in "biuf" else part

        response = respond(backend.to_host(scores))
        return list(map(send, response)) if isinstance(response, list) else send(response)

    return respond_at_home


def predict_in_stages(
    forest: Forest,
    matrix: Matrix,
    start: np.ndarray | None,
    respond: Response,
    trees_per_stage: int,
    n_jobs: int | None,
) -> Iterator[Any]:
    """Works where the matrix is, as one round never repays a copy. No device is held between stages."""
    scores = start
    for first in range(0, len(forest.trees), trees_per_stage):
        with open_backend(_home_of(matrix), n_jobs) as backend:
            scores = backend.add_trees(matrix, forest.predictor, range(first, first + trees_per_stage), scores)
            # The caller gets a copy, so that changing it cannot spoil the next stage.
            response = respond(backend, backend.add_trees(matrix, forest.predictor, range(0), scores))
        yield response


def predict_linear(
    model: LinearModel, path: np.ndarray, matrix: Matrix, start: np.ndarray | None, respond: Response
) -> Iterator[Any]:
    """With each set of coefficients on `path`. The terms are built on the host."""
    table = model.terms.encode(to_host_matrix(matrix))
    start = np.broadcast_to(model.base_scores if start is None else start, (table.shape[0], len(model.base_scores)))
    for coefficients in path:
        scores = np.ascontiguousarray(linear_scores(table, coefficients, start.T).T)
        with open_backend(_home_of(matrix), 1) as backend:
            response = respond(backend, backend.to_device(scores))
        yield response


def _home_of(matrix: Matrix) -> str:
    return "cpu" if isinstance(matrix, np.ndarray) or issparse(matrix) else f"cuda:{device_of(matrix)}"


def _repays_upload(forest: Forest, matrix: np.ndarray) -> bool:
    settings = tuning.current
    if matrix.size < settings.min_gpu_fit_cells or issparse(matrix):
        return False
    return forest.trees["depth"].sum() >= settings.min_gpu_walks_per_cell * matrix.shape[1]
