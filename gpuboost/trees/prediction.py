"""Scoring a table with a fitted model, on the device where that is fastest."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import tuning
from gpuboost.backends.choice import DeviceChoice, choose_device, list_devices, warn_of_refusal
from gpuboost.backends.cuda.runtime.driver import GPU_REFUSALS
from gpuboost.backends.dealing import dealing, divide
from gpuboost.backends.gpu_columns import ColumnTable
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Array, Backend, Predictor
from gpuboost.data.tables.placement import device_of, to_host_matrix
from gpuboost.data.tables.reading import Matrix

# Turns [row][output] scores into what the caller asked for, on the backend that holds them.
Response = Callable[[Backend, Array], Any]
# Computes float64 values for some rows of a host table.
RowWork = Callable[[Backend, slice], np.ndarray]

# Limits on the chunks that several GPUs take in turn.
_MOST_CHUNK_MULTIPLE = 64  # times `least_rows`: enough to be worth uploading the model, and Ctrl-C is soon felt
_MOST_CHUNK_BYTES = 1 << 30  # of results, which are in host memory twice until they are copied into place


def predict(
    predictor: Predictor,
    matrix: Matrix,
    start: np.ndarray | None,
    respond: Response,
    device: DeviceChoice,
    n_jobs: int | None,
) -> Any:
    """Return what `respond` makes of the rows' scores. `start`, as [row][score], replaces the base scores."""
    trees = range(len(predictor.walker.walks))

    def score_rows(backend: Backend, rows: slice) -> Array:
        return backend.add_trees(matrix[rows], predictor, trees, None if start is None else start[rows])

    home, scores = home_of(matrix), None
    if isinstance(matrix, ColumnTable):
        scores = _score_frame(predictor, matrix, trees, start, n_jobs)
    elif home == "cpu" and _repays_upload(predictor, matrix):
        least_rows = math.ceil(tuning.current.min_gpu_fit_cells / max(matrix.shape[1], 1))
        scores = try_gpus(score_rows, (len(matrix), predictor.walker.n_outputs), least_rows, device)
    with open_backend(home, n_jobs) as backend:
        return respond(backend, backend.add_trees(matrix, predictor, trees, start) if scores is None else scores)


def _score_frame(
    predictor: Predictor, table: ColumnTable, trees: range, start: np.ndarray | None, n_jobs: int | None
) -> np.ndarray:
    return compute_on_frame(table, lambda backend, matrix: backend.add_trees(matrix, predictor, trees, start), n_jobs)


def compute_on_frame(table: ColumnTable, work: Callable[[Backend, Array], Array], n_jobs: int | None) -> np.ndarray:
    """Return `work(backend, table)` for a cuDF frame, as a numpy array. If its GPU is full, the CPU works on a copy."""
    try:
        with open_backend(f"cuda:{table.device}", n_jobs) as backend:
            return backend.to_host(work(backend, table))
    except GPU_REFUSALS as error:
        warn_of_refusal(error)
    with open_backend("cpu", n_jobs) as host:
        return work(host, to_host_matrix(table))


def try_gpus(work: RowWork, shape: tuple[int, ...], least_rows: int, device: DeviceChoice) -> np.ndarray | None:
    """Return the result of `work` on all rows of a host table, or None if no GPU can compute it.

    A fitted model works anywhere, so its `device` is only a preference. `shape` is that of the whole result.
    A further GPU is used only if each then gets `least_rows`.
    """
    devices = list_devices(device, choose_device(device, gpu_is_faster=True, data_device=None, fall_back=True))
    try:
        if len(devices) > 1:
            return _deal_rows(work, shape, least_rows, devices)
        if devices != ("cpu",):
            with open_backend(devices[0], None) as backend:
                return work(backend, slice(None))
    except GPU_REFUSALS as error:
        warn_of_refusal(error)
    return None


def _deal_rows(work: RowWork, shape: tuple[int, ...], least_rows: int, devices: Sequence[str]) -> np.ndarray:
    result, least_rows = np.empty(shape), max(least_rows, 1)
    n_gpus = max(min(len(devices), len(result) // least_rows), 1)
    n_chunks = max(len(result) / (_MOST_CHUNK_MULTIPLE * least_rows), result.nbytes / _MOST_CHUNK_BYTES)
    chunks = divide(range(len(result)), n_gpus * math.ceil(n_chunks / n_gpus))

    def fill_chunks(backend: Backend, runs: Iterator[range]) -> Generator[None, None, None]:
        for [chunk] in runs:
            rows = slice(chunks[chunk].start, chunks[chunk].stop)
            result[rows] = work(backend, rows)
            yield

    with dealing(devices, divide(range(len(chunks)), len(chunks)), fill_chunks) as filled:
        list(filled)
    return result


def on_host_scores(respond: Callable[[np.ndarray], Any]) -> Response:
    """Turn a function of numpy scores into a Response. Its numeric results go back to the scores' device."""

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
    """Yield the response after each further `trees_per_stage` trees.

    The work stays on the matrix's device, as one stage is never worth a copy. No backend is open between stages.
    """
    scores = start
    for first in range(0, len(predictor.walker.walks), trees_per_stage):
        trees = range(first, first + trees_per_stage)
        # The caller gets a copy of the scores, so that changing it cannot spoil the next stage.
        with open_backend(home_of(matrix), n_jobs) as backend:
            if isinstance(matrix, ColumnTable):
                scores = _score_frame(predictor, matrix, trees, scores, n_jobs)
                response = respond(backend, scores.copy())
            else:
                scores = backend.add_trees(matrix, predictor, trees, scores)
                response = respond(backend, backend.add_trees(matrix, predictor, range(0), scores))
        yield response


def home_of(matrix: Matrix) -> str:
    """Return the device on which the caller gets the results. Even a frame on a GPU gives numpy arrays."""
    return "cpu" if isinstance(matrix, np.ndarray | ColumnTable) or issparse(matrix) else f"cuda:{device_of(matrix)}"


def _repays_upload(predictor: Predictor, matrix: np.ndarray) -> bool:
    settings = tuning.current
    if matrix.size < settings.min_gpu_fit_cells or issparse(matrix):
        return False
    return predictor.walker.walks["depth"].sum() >= settings.min_gpu_walks_per_cell * matrix.shape[1]
