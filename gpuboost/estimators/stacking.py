"""scikit-learn's stacking, with what it lacks: frames that reach the final estimator whole, and blending."""

import copy
from numbers import Real
from typing import Any, Self

import narwhals
import numpy as np
from sklearn import ensemble
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from gpuboost.data.dataset import on_host, read_weighted_rows
from gpuboost.data.holdout import hold_out
from gpuboost.data.slicing import align_table, as_sliceable, is_frame, name_columns, take_rows
from gpuboost.data.targets import read_labels, read_numeric_target, several_columns
from gpuboost.parameters.ranges import Range, check_ranges

_REFERENCE = """

    It has the parameters and attributes of scikit-learn's class of this name. With `passthrough`, a DataFrame
    reaches the final estimator as a DataFrame.

    Parameters
    ----------
    holdout : float or None, default=None
        Blend in place of stacking out of fold: the estimators are fitted once, without this share of the rows, and
        the final estimator on their predictions for it.
    random_state : int, RandomState or None, default=0
        Chooses those rows.
    """


class _Stacking(BaseEstimator):
    estimators: list[tuple[str, Any]]
    cv: Any
    n_jobs: int | None
    passthrough: bool
    holdout: float | None
    random_state: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the estimators, and the final one on their predictions. A failure leaves an earlier fit as it was."""
        check_ranges(vars(self), {"holdout": Range(Real, 0, 1, excluded=0, allows_none=True)})
        if self.holdout is not None and (self.holdout == 1 or self.cv is not None):
            raise ValueError("holdout must be below 1, and takes the place of cv, which must then be None.")
        table, y = as_sliceable(X), on_host(y)
        n_rows, codes = table.shape[0], None
        rows = read_weighted_rows(sample_weight, n_rows)
        kept = np.arange(n_rows) if rows.kept is None else rows.kept
        if not is_classifier(self):
            targets = read_numeric_target(y, n_rows)[kept]
        elif self.holdout is None and several_columns(y):
            targets = np.asarray(y)[kept]
        else:
            classes, codes = read_labels(y, n_rows, rows.kept)
            targets = classes[codes]
        table, weights = table if rows.kept is None else take_rows(table, kept), rows.weights

        twin = copy.copy(self)
        twin._schema = name_columns(table)
        twin.__dict__.pop("feature_names_in_", None)
        if rows.kept is not None and isinstance(self.cv, list | tuple):  # its rows are numbered as in X
            twin.cv = [
                tuple(np.flatnonzero(np.isin(kept, np.arange(n_rows)[side])) for side in fold) for fold in self.cv
            ]
        if self.holdout is not None:
            first, held = self._hold_out(len(targets), codes, self.holdout)
            part = take_rows(table, first), (targets if codes is None else codes)[first]
            twin.estimators, twin.cv = self._fit_estimators(*part, _weighing(weights, first)), "prefit"
            table, targets, weights = take_rows(table, held), targets[held], None if weights is None else weights[held]
        super(_Stacking, twin).fit(table, targets, **_weighing(weights, ...))
        self.__dict__ = vars(twin) | {"estimators": self.estimators, "cv": self.cv}
        return self

    def _hold_out(self, n_rows: int, codes: np.ndarray | None, share: float) -> tuple[np.ndarray, np.ndarray]:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        first, held = hold_out(n_rows, codes, share, seed, "holdout")
        if codes is not None and len(np.unique(codes[held])) <= codes.max():
            raise ValueError(f"holdout={share} holds out no row of the rarest class. Raise it, or stack out of fold.")
        return first, held

    def _fit_estimators(self, X: Any, y: np.ndarray, weighing: dict[str, Any]) -> list[tuple[str, Any]]:
        names, estimators = self._validate_estimators()
        fits = (delayed(_fit_unless_dropped)(estimator, X, y, weighing) for estimator in estimators)
        return list(zip(names, Parallel(n_jobs=self.n_jobs)(fits), strict=True))

    def transform(self, X: Any) -> Any:
        """What the final estimator is given: the estimators' predictions, and with `passthrough` X."""
        check_is_fitted(self)
        return super().transform(align_table(X, self._schema))

    def _concatenate_predictions(self, X: Any, predictions: list[Any]) -> Any:
        if not (self.passthrough and is_frame(X)):
            return super()._concatenate_predictions(X, predictions)
        stacked = super()._concatenate_predictions(np.empty((X.shape[0], 0)), predictions)
        if self._schema.names is None:
            return np.hstack([stacked, np.asarray(X)])
        frame = narwhals.from_native(X)
        frame = frame.rename({label: str(label) for label in frame.columns})
        prefix = f"{type(self).__name__.lower()}_"
        while any(name.startswith(prefix) for name in frame.columns):
            prefix += "_"
        added = {f"{prefix}{position}": column for position, column in enumerate(stacked.T)}
        series = (narwhals.new_series(name, column, backend=frame.implementation) for name, column in added.items())
        return frame.with_columns(*series)[
            :, [*range(X.shape[1], X.shape[1] + len(added)), *range(X.shape[1])]
        ].to_native()


def _weighing(weights: np.ndarray | None, rows: Any) -> dict[str, np.ndarray]:
    return {} if weights is None else {"sample_weight": weights[rows]}


def _fit_unless_dropped(estimator: Any, X: Any, y: np.ndarray, weighing: dict[str, Any]) -> Any:
    return estimator if isinstance(estimator, str) else clone(estimator).fit(X, y, **weighing)


class StackingRegressor(_Stacking, ensemble.StackingRegressor):
    __doc__ = f"A final regressor on the predictions of several others.{_REFERENCE}"

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        final_estimator: Any = None,
        *,
        cv: Any = None,
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
        holdout: float | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(estimators, final_estimator, cv=cv, n_jobs=n_jobs, passthrough=passthrough, verbose=verbose)
        self.holdout, self.random_state = holdout, random_state


class StackingClassifier(_Stacking, ensemble.StackingClassifier):
    __doc__ = f"A final classifier on the predictions of several others.{_REFERENCE}"

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        final_estimator: Any = None,
        *,
        cv: Any = None,
        stack_method: str = "auto",
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
        holdout: float | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(estimators, final_estimator, cv=cv, n_jobs=n_jobs, passthrough=passthrough, verbose=verbose)
        self.stack_method, self.holdout, self.random_state = stack_method, holdout, random_state
