"""The linear booster: a round is one sweep of coordinate descent."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.linear import add_terms
from gpuboost.backends.cpu.tally import CpuTally
from gpuboost.backends.protocol import Backend, Bins
from gpuboost.boosting.booster import divergence, scale_loss
from gpuboost.boosting.tree_booster import Settings
from gpuboost.data.design_matrix import Terms
from gpuboost.formulas.linear import LinearSizes, LinearWork, Penalties, TermColumns
from gpuboost.objectives.base import Objective, Target
from gpuboost.objectives.custom import Presenter, call_objective


@dataclass(frozen=True, eq=False)
class LinearModel:
    base_scores: np.ndarray  # [output]
    terms: Terms
    path: np.ndarray  # [round][output][1 + term]: the intercept, then the coefficients

    @property
    def n_rounds(self) -> int:
        return len(self.path)

    def in_user_units(self) -> tuple[np.ndarray, np.ndarray]:
        """The [output][term] coefficients and the intercepts, for the numbers that the intake made of X."""
        terms = self.terms
        coefficients = self.path[-1, :, 1:] * terms.for_all_terms(terms.scales, 1.0)
        origins = terms.origins + [float(terms.schema.columns[column].origin) for column in terms.numeric_columns]
        offsets = [math.fsum(row[: len(origins)] * origins) for row in coefficients]
        return coefficients, self.base_scores + self.path[-1, :, 0] - offsets


def columns_of(table: csc_array) -> TermColumns:
    return TermColumns(table.indptr.astype(np.int64), table.indices.astype(np.int32, copy=False), table.data)


def linear_scores(table: csc_array, coefficients: np.ndarray, start_scores: np.ndarray) -> np.ndarray:
    """Both scores are [output][row]."""
    scores = np.array(start_scores, order="C")
    add_terms(columns_of(table), coefficients.copy(), scores)
    return scores


class LinearBooster:
    """The Learner of a linear model. Tables that follow it are scored on the host."""

    def __init__(
        self,
        backend: Backend,
        table: csc_array,
        terms: Terms,
        objective: Objective,
        target: Target,
        settings: Settings,
        presenter: Presenter,
        earlier: LinearModel | None = None,
    ) -> None:
        self.objective, self.presenter, self._terms = objective, presenter, terms
        (n_rows, n_terms), n_outputs = table.shape, len(objective.base_scores)
        self._path = [np.zeros((n_outputs, 1 + n_terms)), *([] if earlier is None else earlier.path)]
        self.n_rounds = len(self._path) - 1
        self._followers: list[tuple[CpuTally, csc_array, np.ndarray]] = []
        self._loss, factors = scale_loss(objective, target)
        rules, scales = settings.rules, terms.for_all_terms(terms.scales, 1.0)
        penalties = Penalties(
            learning_rate=settings.learning_rate,
            max_step=rules.max_delta_step or math.inf,
            reg_lambdas=rules.reg_lambda * factors.weight * scales * scales,
            reg_alphas=rules.reg_alpha * factors.weight * scales,
            reaches=abs(table).max(axis=0).toarray().ravel() if n_terms else np.empty(0),
            directions=terms.for_all_terms(settings.choice.directions[terms.numeric_columns], 0),
        )
        sizes, start_scores = LinearSizes(n_rows, n_outputs, n_terms), target.start_scores(objective.base_scores)
        work = LinearWork(sizes, self._loss, columns_of(table), penalties, start_scores, None, None, None, None)
        self._descent = backend.start_descent(work)

    def follow(self, table: csc_array, target: Target) -> CpuTally:
        start = target.start_scores(self.objective.base_scores)
        no_bins = Bins(np.empty(0, np.uint8), table.shape[0], np.zeros(1, np.int64), np.empty(0, bool))
        scores = linear_scores(table, self._path[-1], start)
        tally = CpuBackend(1).start_tally(no_bins, scores, target.by_output, target.weights)
        self._followers.append((tally, table, start))
        return tally

    def grow_round(self) -> None:
        descent, loss = self._descent, self._loss
        descent.start_round(self._path[-1])
        if self.objective.function is not None:
            scores = descent.read_scores()
            descent.set_derivatives(
                call_objective(self.objective, loss.targets.T, scores, loss.weights, self.presenter)
            )
        coefficients = descent.sweep()
        if not np.isfinite(coefficients).all():
            raise divergence(self.n_rounds)
        self._path.append(coefficients)
        self.n_rounds += 1
        for tally, table, start in self._followers:
            tally.write_scores(linear_scores(table, coefficients, start))

    def make_model(self, n_rounds: int) -> LinearModel:
        return LinearModel(self.objective.base_scores, self._terms, np.array(self._path[1 : 1 + n_rounds]))

    def score(self, model: LinearModel, table: csc_array, target: Target) -> np.ndarray:
        return linear_scores(table, model.path[-1], target.start_scores(model.base_scores))
