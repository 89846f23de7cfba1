"""scikit-learn's stacking, with what it lacks: frames that reach the final estimator whole, and blending."""

import copy
from functools import cache, partial
from numbers import Real
from typing import Any, Self

import narwhals
import numpy as np
import sklearn
from sklearn import ensemble
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import Bunch, check_random_state, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from gpuboost.data.dataset import find_duplicates
from gpuboost.data.holdout import Split, deal_folds, hold_out, split_by_folds
from gpuboost.data.labels import Inputs, Labels, TargetReader, read_classes, read_labels, read_numbers
from gpuboost.data.tables.names import categorical_mask
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.settling import Settled, reading_as_settled
from gpuboost.data.tables.slicing import align_table, as_sliceable, is_frame, name_columns, take_rows
from gpuboost.data.targets import several_columns
from gpuboost.estimators.delegating import (
    ScoresOnHost,
    find_reader,
    forget_ids,
    route,
    settle_text,
    take_parameter_rows,
    warning_once,
    weigh_by_position,
)
from gpuboost.limits import check_limit
from gpuboost.parameters.conflicts import Call, check_conflicts
from gpuboost.parameters.ranges import Range, check_value
from gpuboost.parameters.shared import SHARED_PARAMETERS
from gpuboost.warning import diverting_warnings, warn

_DEFAULT_FOLDS = 5  # as in scikit-learn
_RESPONSES = ("predict", "predict_proba", "decision_function")


def _read_as_given(y: Any, n_rows: int, kept_rows: np.ndarray | None, known: Any) -> Labels:
    """Return y's kept rows unchanged, as scikit-learn encodes several columns of labels itself."""
    values = np.asarray(y)
    return Labels(values if kept_rows is None else values[kept_rows], values.shape[1])


class _Sheltered(BaseEstimator):
    """A wrapper that gives the final estimator only the weights, and not what scikit-learn routes to the others."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **routed: Any) -> Self:
        self.estimator.fit(X, y, **({} if sample_weight is None else {"sample_weight": sample_weight}))
        return self

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)


class _Settled(BaseEstimator):
    """A stand-in for an estimator during the fit, which makes it read text as the whole table has settled."""

    def __init__(self, estimator: Any, settled: Settled) -> None:
        self.estimator = estimator
        self.settled = settled

    def fit(self, X: Any, y: Any, **parameters: Any) -> Self:
        with reading_as_settled(X, self.settled):
            self.estimator.fit(X, y, **parameters)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "estimator":
            raise AttributeError(name)
        found = getattr(self.estimator, name)
        # It predicts only rows of the training table, of which the fit has warned already.
        return diverting_warnings(lambda _: None)(found) if name in _RESPONSES else found

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.estimator)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self.estimator, "n_features_in_")

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)


def _unwrap(member: Any) -> Any:
    return member.estimator if isinstance(member, _Settled) else member


class _Stacking(ScoresOnHost, BaseEstimator):
    estimators: list[tuple[str, Any]]
    final_estimator: Any
    cv: Any
    n_jobs: int | None
    passthrough: bool
    holdout: float | None
    random_state: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit the estimators, and the final one on their predictions. A failure leaves an earlier fit as it was."""
        check_value("holdout", self.holdout, Range(Real, 0, 1, excluded=(0, 1), also=(None,)))
        check_conflicts(Call(defaults={}, holdout=self.holdout, cv=self.cv))
        check_value("n_jobs", self.n_jobs, SHARED_PARAMETERS["n_jobs"].allowed)
        if isinstance(n_folds := getattr(self.cv, "n_splits", self.cv), int | np.integer):
            check_limit("cv has", int(n_folds), "folds", "MAX_FOLDS")
        table = as_sliceable(X)
        n_rows = table.shape[0]
        y = on_host(y)
        read_target: TargetReader = read_numbers
        if is_classifier(self):
            read_target = _read_as_given if self.holdout is None and several_columns(y) else read_classes
        labels = read_labels(Inputs(X, y, sample_weight), n_rows, read_target)
        if self.cv is None or (isinstance(self.cv, int | np.integer) and self.cv > 1):  # the user names no rows
            labels = labels._replace(holdout_keys=find_duplicates(table, labels, self.n_jobs))
        kept = labels.kept_rows
        table = table if kept is None else take_rows(table, kept)

        twin = copy.copy(self)
        twin._schema = name_columns(table)
        twin.__dict__.pop("feature_names_in_", None)
        if kept is not None and isinstance(self.cv, list | tuple):  # these folds number X's rows, not the kept ones
            twin.cv = [
                tuple(np.flatnonzero(np.isin(kept, np.arange(n_rows)[side])) for side in fold) for fold in self.cv
            ]
        if labels.holdout_keys is not None and self.holdout is None:
            folds = deal_folds(labels, self.cv or _DEFAULT_FOLDS, self._draw_seed())
            twin.cv = split_by_folds(folds, np.unique(folds))
        if labels.classes is not None:
            twin.final_estimator = weigh_by_position(self.final_estimator, labels.classes[0])
            if self.final_estimator is None and [len(each) for each in labels.classes] == [1]:
                twin.final_estimator = sklearn.dummy.DummyClassifier()  # a logistic regression refuses a single class
            if not isinstance(self.cv, str):
                twin.estimators = [(name, weigh_by_position(each, labels.classes[0])) for name, each in self.estimators]
        if takes_mean := twin._can_keep_proportion() and self.final_estimator is None:
            twin.final_estimator = sklearn.linear_model.LinearRegression(fit_intercept=False, positive=True)
        routed = route(self, "fit", fit_params)
        parameters = take_parameter_rows(fit_params, n_rows, kept)
        whole = table
        twin._settle_text(table)
        if self.holdout is not None:
            first, held = self._hold_out(labels, self.holdout)
            twin.estimators = twin._fit_estimators(take_rows(table, first), labels.take(first), routed)
            twin.cv = "prefit"
            table = take_rows(table, held)
            labels = labels.take(held)
            parameters = {}
        if parameters:
            default = sklearn.linear_model.LogisticRegression if is_classifier(self) else sklearn.linear_model.RidgeCV
            twin.final_estimator = _Sheltered(twin.final_estimator or default())
        super(_Stacking, twin).fit(table, labels.given_values, **_weighing(labels), **parameters)
        if parameters:
            twin.final_estimator_ = twin.final_estimator_.estimator
        twin.estimators_, twin.final_estimator_ = list(map(_unwrap, twin.estimators_)), _unwrap(twin.final_estimator_)
        twin.named_estimators_ = Bunch(**{name: _unwrap(each) for name, each in twin.named_estimators_.items()})
        if takes_mean:  # each member's predictions add up to y, and a weighted mean of them does so too
            weights = twin.final_estimator_.coef_
            weights[:] = weights / weights.sum() if weights.any() else 1 / len(weights)
        if self.holdout is not None:
            forget_ids(whole, ((each, range(whole.shape[1])) for each in (*twin.estimators_, twin.final_estimator_)))
        self.__dict__ = vars(twin) | {name: vars(self)[name] for name in ("estimators", "final_estimator", "cv")}
        return self

    def _settle_text(self, table: Any) -> None:
        """Make our estimators read the table's text in the same way, whichever fold or holdout they are fitted on."""
        settle = cache(partial(settle_text, table))

        def wrap(member: Any) -> Any:
            if (reader := find_reader(member)) is None:
                return member
            settled = settle(tuple(categorical_mask(getattr(reader, "categorical_features", None), self._schema)))
            # The positions count from the end, as the final estimator gets the predictions first.
            from_end = {position - table.shape[1]: column for position, column in settled.items()}
            return _Settled(member, from_end) if settled else member

        if not isinstance(self.cv, str):
            self.estimators = [(name, wrap(each)) for name, each in self.estimators]
        # The final estimator's own choice of categories may refer to the predictions, which this table lacks.
        if self.passthrough and getattr(find_reader(self.final_estimator), "categorical_features", None) is None:
            self.final_estimator = wrap(self.final_estimator)

    def _can_keep_proportion(self) -> bool:
        """Whether the predictions can be in proportion to an exposure. Warn if the user's choices prevent that."""
        have_exposures = [_has_exposure(each) for _, each in self.estimators if not isinstance(each, str)]
        if not any(have_exposures):
            return False
        is_linear = self.final_estimator is None or getattr(self.final_estimator, "fit_intercept", True) is False
        if all(have_exposures) and is_linear and not self.passthrough:
            return True
        warn(
            "A member has an exposure, but this stack's predictions will not be in proportion to it. To keep them so, "
            "give every member the exposure, and leave passthrough and final_estimator out."
        )
        return False

    def _draw_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _hold_out(self, labels: Labels, fraction: float) -> Split:
        first, held = hold_out(labels, fraction, self._draw_seed(), "holdout")
        if len(np.unique(labels.values[held])) < labels.n_classes:
            raise ValueError(
                f"holdout={fraction} holds out no row of the rarest class. Raise it, or stack out of fold."
            )
        return first, held

    def _fit_estimators(self, X: Any, labels: Labels, routed: Any) -> list[tuple[str, Any]]:
        names, estimators = self._validate_estimators()
        y = labels.values if labels.classes is None else labels.values.astype(np.int32)
        fits = []
        for name, estimator in zip(names, estimators, strict=True):
            own = take_parameter_rows(routed[name].fit if routed else {}, labels.n_given_rows, labels.kept_rows)
            fits.append(delayed(_fit_unless_dropped)(estimator, X, y, _weighing(labels) | own))
        return list(zip(names, Parallel(n_jobs=self.n_jobs)(fits), strict=True))

    def transform(self, X: Any) -> Any:
        """Return the final estimator's input: the estimators' predictions, followed under `passthrough` by X."""
        check_is_fitted(self)
        return warning_once(partial(super().transform, align_table(X, self._schema)))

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
        predictions_first = [*range(X.shape[1], X.shape[1] + len(added)), *range(X.shape[1])]
        return frame.with_columns(*series)[:, predictions_first].to_native()


def _has_exposure(member: Any) -> bool:
    """Whether the member, or an estimator inside it, has an exposure."""
    parameters = member.get_params() if isinstance(member, BaseEstimator) else {}
    return any(name.rpartition("__")[2] == "exposure" and value is not None for name, value in parameters.items())


def _weighing(labels: Labels) -> dict[str, np.ndarray]:
    return {} if labels.weights is None else {"sample_weight": labels.weights}


def _fit_unless_dropped(estimator: Any, X: Any, y: np.ndarray, parameters: dict[str, Any]) -> Any:
    return estimator if isinstance(estimator, str) else clone(estimator).fit(X, y, **parameters)


class StackingRegressor(_Stacking, ensemble.StackingRegressor):
    """A final regressor on the predictions of several others.

    With `passthrough`, a DataFrame reaches the final estimator as a DataFrame.

    Parameters
    ----------
    estimators : list of (name, estimator)
        The parameters not listed here, and the attributes, are those of scikit-learn's `StackingRegressor`.
    holdout : float or None, default=None
        Blend in place of stacking out of fold: the estimators are fitted once, without this fraction of the rows,
        and the final estimator on their predictions for it.
    random_state : int, RandomState or None, default=0
        Chooses those rows, and the folds of a table with duplicate rows, whose copies are kept together.

    Examples
    --------
    >>> import gpuboost
    >>> stack = gpuboost.StackingRegressor([("tree", gpuboost.DecisionTreeRegressor())])
    >>> stack.fit([[1], [2], [3], [4]] * 9, [10, 10, 20, 20] * 9).predict([[1], [4]]).round()
    array([10., 20.])
    """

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
        self.holdout = holdout
        self.random_state = random_state


class StackingClassifier(_Stacking, ensemble.StackingClassifier):
    """A final classifier on the predictions of several others.

    With `passthrough`, a DataFrame reaches the final estimator as a DataFrame.

    Parameters
    ----------
    estimators : list of (name, estimator)
        The parameters not listed here, and the attributes, are those of scikit-learn's `StackingClassifier`.
    holdout : float or None, default=None
        Blend in place of stacking out of fold: the estimators are fitted once, without this fraction of the rows,
        and the final estimator on their predictions for it.
    random_state : int, RandomState or None, default=0
        Chooses those rows, and the folds of a table with duplicate rows, whose copies are kept together.

    Examples
    --------
    >>> import gpuboost
    >>> stack = gpuboost.StackingClassifier([("tree", gpuboost.DecisionTreeClassifier())])
    >>> stack.fit([[1], [2], [3], [4]] * 9, [0, 0, 1, 1] * 9).predict([[1], [4]])
    array([0, 1])
    """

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
        self.stack_method = stack_method
        self.holdout = holdout
        self.random_state = random_state
