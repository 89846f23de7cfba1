"""The linear booster. A round is one sweep of coordinate descent over the terms: numbers and category indicators."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from gpuboost.backends.cpu.linear import add_terms
from gpuboost.backends.later import Later
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, EvalScores
from gpuboost.boosting.boosters.base import Booster, Rows, Setup
from gpuboost.data.design_matrix import DesignColumns, DesignMatrix
from gpuboost.data.labels import Labels
from gpuboost.data.tables.names import check_column_count
from gpuboost.data.tables.placement import to_host_matrix
from gpuboost.data.tables.reading import Matrix
from gpuboost.formulas.boosting.linear import LinearSizes, LinearWork, Penalties, TermColumns
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_bits
from gpuboost.objectives.metrics import hold_on_host
from gpuboost.trees.prediction import Response, home_of


@dataclass(frozen=True, eq=False)
class LinearModel:
    base_scores: np.ndarray  # [score]
    terms: DesignColumns
    path: np.ndarray  # [round][score][1 + term]: the intercept, then the coefficients

    @property
    def n_rounds(self) -> int:
        return len(self.path)

    def take_rounds(self, start: int, stop: int) -> "LinearModel":
        return replace(self, path=self.path[start:stop] - (self.path[start - 1] if start else 0))

    def find_unused_columns(self) -> set[int]:
        """Return the columns that have no category, or whose number has a coefficient of 0 in every round."""
        numeric = self.terms.numeric_columns
        is_used = self.path[:, :, 1 : 1 + len(numeric)].any(axis=(0, 1))
        return {*numeric[~is_used].tolist(), *(column for column, own in self.terms.categories.items() if not len(own))}

    def in_user_units(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the [score][term] coefficients and the intercepts, as they apply to X's unscaled numbers."""
        terms = self.terms
        coefficients = self.path[-1, :, 1:] * terms.pad_to_all_terms(terms.scales, 1.0)
        origins = terms.origins + [float(terms.schema.columns[column].origin) for column in terms.numeric_columns]
        offsets = [math.fsum(row[: len(origins)] * origins) for row in coefficients]
        return coefficients, self.base_scores + self.path[-1, :, 0] - offsets

    def predict_in_stages(self, matrix: Matrix, start: np.ndarray | None, respond: Response) -> Iterator[Any]:
        """Yield `respond` applied to the raw scores after each round. The terms are built on the host."""
        check_column_count(matrix.shape[1] if len(matrix.shape) == 2 else 0, self.terms.schema)
        cells = self.terms.encode(to_host_matrix(matrix))
        start = np.broadcast_to(self.base_scores if start is None else start, (cells.shape[0], len(self.base_scores)))
        for coefficients in self.path:
            scores = np.ascontiguousarray(linear_scores(cells, coefficients, start.T).T)
            with open_backend(home_of(matrix), 1) as backend:
                response = respond(backend, backend.to_device(scores))
            yield response


def columns_of(table: csc_array) -> TermColumns:
    return TermColumns(table.indptr.astype(np.int64), table.indices.astype(np.int32, copy=False), table.data)


def linear_scores(table: csc_array, coefficients: np.ndarray, start_scores: np.ndarray) -> np.ndarray:
    """Return `start_scores` plus the model's terms. Both arrays of scores are [score][row]."""
    scores = np.array(start_scores, order="C")
    add_terms(columns_of(table), coefficients.copy(), scores)
    return scores


class LinearBooster(Booster):
    """The booster of booster="gblinear". It scores its evaluation sets on the host, whatever the device."""

    name = "gblinear"

    def __init__(self, setup: Setup, rows: Rows, backend: Backend, first_backend: Backend) -> None:
        super().__init__(setup, rows, backend, first_backend)
        assert isinstance(setup.table, DesignMatrix)
        terms = self._terms = setup.table.terms
        n_rows, n_terms = rows.cells.shape
        n_scores = self.objective.n_scores
        path = np.zeros((1 + self.n_rounds, n_scores, 1 + n_terms))
        if self._earlier is not None:  # a new category has a coefficient of 0 in the earlier rounds
            old = self._earlier.terms
            places, old_places = np.append(True, terms.find_terms_of(old)), np.append(True, old.find_terms_of(terms))
            path[1:, :, places] = self._earlier.path[:, :, old_places]
        self._path = list(path)
        self._tracked_tables: list[tuple[EvalScores, csc_array, np.ndarray]] = []
        self._loss, factors = self._scale_loss()
        rules = self._config.rules
        scales = terms.pad_to_all_terms(terms.scales, 1.0)
        penalties = Penalties(
            learning_rate=self._config.learning_rate,
            is_plain=setup.table.is_plain,  # if true, then as in XGBoost no term is centred and every step is shrunk
            gradient_factor=factors.gradient,
            max_step=rules.max_delta_step or math.inf,
            reg_lambdas=rules.reg_lambda * factors.weight * scales * scales,
            reg_alphas=rules.reg_alpha * factors.weight * scales,
            reaches=abs(rows.cells).max(axis=0).toarray().ravel() if n_terms else np.empty(0),  # each term's max |x|
            directions=terms.pad_to_all_terms(self._config.features.directions[terms.numeric_columns], 0),
        )
        sizes = LinearSizes(n_rows, n_scores, n_terms)
        start_scores = self._labels.start_scores(self.objective.base_scores)
        work = LinearWork(sizes, self._loss, columns_of(rows.cells), penalties, start_scores, None, None, None, None)
        self._descent = self.backend.start_descent(work)
        self._joint_loss = self._bind_joint_loss(self._descent, 1.0)

    def queue_round(self) -> Later[None]:
        return self._sweep

    def _sweep(self) -> None:
        descent = self._descent
        descent.start_round(self._path[-1])
        if self.objective.function is not None:
            descent.set_derivatives(self._call_objective(self._loss, descent.read_scores()))
        elif self._joint_loss is not None:
            self._joint_loss(random_bits(key_for(self._config.seed, Purpose.ROW_SAMPLE), self.n_rounds))
        coefficients = descent.sweep()
        if not np.isfinite(coefficients).all():
            raise self._divergence()
        self._path.append(coefficients)
        self.n_rounds += 1
        for eval_scores, cells, start in self._tracked_tables:
            eval_scores.write_scores(linear_scores(cells, coefficients, start))

    def make_model(self, n_rounds: int) -> LinearModel:
        return LinearModel(self.objective.base_scores, self._terms, np.array(self._path[1 : 1 + n_rounds]))

    def track_scores(self, cells: csc_array, labels: Labels) -> EvalScores:
        start = labels.start_scores(self.objective.base_scores)
        eval_scores = hold_on_host(linear_scores(cells, self._path[-1], start), labels, self.objective)
        self._tracked_tables.append((eval_scores, cells, start))
        return eval_scores

    def score(self, model: LinearModel, rows: Rows) -> np.ndarray:
        return linear_scores(rows.cells, model.path[-1], rows.labels.start_scores(model.base_scores))
