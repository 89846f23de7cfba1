"""scikit-learn's bagging, with what it lacks: frames that reach the members whole, and hard voting.

scikit-learn would turn a frame into an array. So in place of a frame it is given an array that numbers the frame's
cells. From its sample of those numbers, each member finds its rows and columns of the frame. An array with text takes
the same way, as a member must know its columns to read them as the whole table has settled.
"""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from gpuboost.cart.out_of_bag import OutOfBag
from gpuboost.data.dataset import find_duplicates
from gpuboost.data.holdout import KEYWORDS
from gpuboost.data.labels import Inputs, read_classes, read_labels, read_numbers
from gpuboost.data.schema import Schema
from gpuboost.data.tables.names import find_columns
from gpuboost.data.tables.settling import Settled, reading_as_settled
from gpuboost.data.tables.slicing import align_table, as_sliceable, is_frame, name_columns, take_columns, take_rows
from gpuboost.estimators.boosting import BaseGradientBoosting
from gpuboost.estimators.decision_trees import DecisionTreeClassifier, DecisionTreeRegressor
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
from gpuboost.parameters.cart import FOREST_PARAMETERS
from gpuboost.parameters.ranges import check_parameters
from gpuboost.warning import diverting_warnings

_ALL_ROWS = ensemble.BaggingClassifier().max_samples  # the default, which depends on scikit-learn's version


@dataclass
class _Shared:
    table: Any
    classes: np.ndarray | None = None
    holdout_keys: np.ndarray | None = None  # equal for the duplicates of a row
    settled: Settled = field(default_factory=dict)

    @property
    def goes_by_cells(self) -> bool:
        return is_frame(self.table) or bool(self.settled)

    def __sklearn_clone__(self) -> Self:
        return self


class _Member(BaseEstimator):
    def __init__(self, estimator: Any, shared: _Shared) -> None:
        self.estimator = estimator
        self.shared = shared

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.estimator)

    def fit(self, cells: np.ndarray, y: np.ndarray, **parameters: Any) -> Self:
        table, settled = self.shared.table, self.shared.settled
        needed, drawn = _find_needed_columns(self.estimator, table), cells[0] % table.shape[1]
        if (drawn == needed.get("exposure")).all():  # an exposure is no feature, so the next column is taken too
            drawn = np.append(drawn, (drawn[0] + 1) % table.shape[1])
        self.features_ = np.union1d(drawn, list(needed.values())).astype(np.intp) if is_frame(table) else drawn
        columns = _list_columns(table, self.features_)
        for name, position in needed.items():
            if isinstance(getattr(self.estimator, name), Integral):
                self.estimator.set_params(**{name: columns.index(position)})
        part = take_rows(take_columns(table, columns), cells[:, 0] // table.shape[1])
        with reading_as_settled(part, {place: settled[each] for place, each in enumerate(columns) if each in settled}):
            self.estimator.fit(part, y, **parameters)
        self.shared = _Shared(None)  # or a worker would send the table back with each member
        return self


class _WeightedMember(_Member):
    def fit(self, cells: np.ndarray, y: np.ndarray, sample_weight: Any = None, **parameters: Any) -> Self:
        return super().fit(cells, y, sample_weight=sample_weight, **parameters)


def _find_needed_columns(estimator: Any, table: Any) -> dict[str, int]:
    """Return the position of each column that a member needs whatever it draws, by the parameter that names it."""
    if not isinstance(estimator, BaseGradientBoosting):
        return {}
    given = {"exposure": getattr(estimator, "exposure", None), "validation_split": vars(estimator)["validation_split"]}
    return {
        name: find_columns([column], name_columns(table), name)[0]
        for name, column in given.items()
        if isinstance(column, str | Integral) and (name == "exposure" or column not in KEYWORDS)
    }


def _list_features(member: Any, drawn: np.ndarray) -> np.ndarray:
    """Return the columns that a member drew, followed by any others that it was given."""
    return np.append(drawn, np.setdiff1d(member.features_, drawn)) if isinstance(member, _Member) else drawn


def _list_columns(table: Any, features: np.ndarray) -> list[int]:
    """Return the positions of a member's columns, each only once for a frame, which cannot hold a column twice."""
    return sorted(set(features.tolist())) if is_frame(table) else features.tolist()


def _columns_for(table: Any, features: np.ndarray) -> Any:
    return take_columns(table, _list_columns(table, features))


class _Bagging(ScoresOnHost, BaseEstimator):
    estimator: Any
    oob_score: bool
    estimators_: list[Any]
    estimators_features_: list[np.ndarray]
    _schema: Schema

    def _get_estimator(self) -> Any:
        base = self.estimator
        if base is None:
            base = DecisionTreeClassifier() if isinstance(self, ClassifierMixin) else DecisionTreeRegressor()
        if "_shared" not in vars(self):
            return base
        base = weigh_by_position(base, self._shared.classes)
        if not self._shared.goes_by_cells:
            return base
        return (_WeightedMember if has_fit_parameter(base, "sample_weight") else _Member)(base, self._shared)

    def get_metadata_routing(self) -> Any:
        """scikit-learn's own knows nothing of hard voting, and before version 1.7 it routes only to `fit`."""
        member, mapping = self._get_estimator(), MethodMapping().add(caller="fit", callee="fit")
        for caller, callee in self._name_callees(member).items():
            mapping.add(caller=caller, callee=callee)
        return MetadataRouter(owner=type(self).__name__).add(estimator=member, method_mapping=mapping)

    def _name_callees(self, member: Any) -> dict[str, str]:
        """Return the member's method that each of the ensemble's predicting methods calls."""
        return {"predict": "predict"}

    def _validate_estimator(self, default: Any = None) -> None:
        self.estimator_ = self._get_estimator()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit each member on a sample of the rows and columns. If this fails, an earlier fit is left as it was."""
        check_parameters(vars(self), {name: FOREST_PARAMETERS[name] for name in ("voting", "n_estimators", "n_jobs")})
        if isinstance(n_draws := vars(self)["max_samples"], int | np.integer):
            check_limit("max_samples is", int(n_draws), "", "MAX_ROWS")
        is_continued = vars(self)["warm_start"] and hasattr(self, "_schema")
        table = align_table(X, self._schema) if is_continued else as_sliceable(X)
        schema = name_columns(table)
        self._check_needed_columns(table)
        n_rows = table.shape[0]
        read_target = read_classes if isinstance(self, ClassifierMixin) else read_numbers
        labels = read_labels(Inputs(X, y, sample_weight), n_rows, read_target)
        if is_continued and labels.classes is not None and not np.array_equal(labels.classes[0], self.classes_):
            raise ValueError("warm_start needs y to have the classes that it had.")
        targets, rows = labels.given_values, labels.rows
        keys = find_duplicates(table, labels, vars(self)["n_jobs"]) if self.oob_score else None
        table = table if rows.kept is None else take_rows(table, rows.kept)
        shared = _Shared(table, None if labels.classes is None else labels.classes[0], keys, self._settle_text(table))
        cells = np.arange(len(targets) * schema.n_columns).reshape(len(targets), -1) if shared.goes_by_cells else table
        fit_params = take_parameter_rows(fit_params, n_rows, rows.kept)
        if rows.weights is not None:
            fit_params["sample_weight"] = rows.weights

        before, n_earlier = dict(vars(self)), len(self.estimators_) if is_continued else 0
        self._shared, self._rows = shared, (n_rows, rows.kept)
        try:
            super().fit(cells, targets, **fit_params)
        except BaseException:
            self.__dict__ = before
            raise
        del self._shared
        self._schema, self.estimator_ = schema, clone(self._get_estimator())
        self.estimators_features_ = list(map(_list_features, self.estimators_, self.estimators_features_))
        self.estimators_ = list(map(_unwrap, self.estimators_))
        positions = [_list_columns(table, features) for features in self.estimators_features_[n_earlier:]]
        forget_ids(table, zip(self.estimators_[n_earlier:], positions, strict=True))
        if schema.names is not None:
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        return self

    def _settle_text(self, table: Any) -> Settled:
        if (reader := find_reader(self._get_estimator())) is None:
            return {}
        exposure = _find_needed_columns(reader, table).get("exposure")
        return settle_text(table, getattr(reader, "categorical_features", None), exposure)

    def _check_needed_columns(self, table: Any) -> None:
        needed, most = _find_needed_columns(self.estimator, table), vars(self)["max_features"]
        takes_all = (
            most == (table.shape[1] if isinstance(most, Integral) else 1) and not vars(self)["bootstrap_features"]
        )
        if needed and not (takes_all or is_frame(table)):
            raise ValueError(
                f"Every member needs the column of {' and of '.join(needed)}, but members of an array get only the "
                "columns that they draw. Give X as a DataFrame, or leave max_features and bootstrap_features out."
            )

    def _respond(self, member: Any, part: Any, routed: Any = None) -> np.ndarray:
        return _ask(member, "predict", part, routed)

    def _average(self, X: Any, respond: Any, method: str, parameters: dict[str, Any]) -> Any:
        check_is_fitted(self, "_schema")
        table = align_table(X, self._schema)
        routed = route(self, method, parameters)
        pairs = zip(self.estimators_, self.estimators_features_, strict=True)
        responses = (respond(member, _columns_for(table, features), routed) for member, features in pairs)
        return warning_once(lambda: sum(responses)) / len(self.estimators_)

    def _predict_out_of_bag(self, n_values: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Predict each row by the members that drew neither it nor a duplicate of it.

        Return the values of all X's rows, with NaN where there are none; whether each row that took part has values;
        and the values of just those rows.
        """
        table, out_of_bag = self._shared.table, OutOfBag(self._shared.holdout_keys)
        n_rows, kept_rows = self._rows
        totals, counts = np.zeros((table.shape[0], n_values)), np.zeros(table.shape[0])
        samples = super().estimators_samples_  # these number only the rows that took part
        for member, features, drawn in zip(self.estimators_, self.estimators_features_, samples, strict=True):
            if len(rows := out_of_bag.list_rows(np.bincount(drawn, minlength=len(counts)))):
                part = take_rows(_columns_for(table, _list_features(member, features)), rows)
                with diverting_warnings(lambda _: None):  # the fit has warned of these rows already
                    totals[rows] += self._respond(_unwrap(member), part).reshape(len(rows), -1)
                counts[rows] += 1
        is_judged = counts > 0
        spread = np.full((n_rows, n_values), np.nan)
        out_of_bag.warn_of_unjudged_rows(is_judged)
        values = totals[is_judged] / counts[is_judged, None]
        spread[np.flatnonzero(is_judged) if kept_rows is None else kept_rows[is_judged]] = values
        return spread, is_judged, values

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """Return the rows of X that each member drew."""
        return [rows if self._rows[1] is None else self._rows[1][rows] for rows in super().estimators_samples_]


def _ask(member: Any, method: str, part: Any, routed: Any) -> np.ndarray:
    return getattr(member, method)(part, **({} if routed is None else routed.estimator.get(method, {})))


def _unwrap(member: Any) -> Any:
    return member.estimator if isinstance(member, _Member) else member


class BaggingRegressor(_Bagging, ensemble.BaggingRegressor):
    """The mean of one estimator's fits to samples of the rows and columns.

    A DataFrame reaches the members as a DataFrame, and a row that is never out of bag has NaN in `oob_prediction_`.

    Parameters
    ----------
    estimator : regressor or None, default=None
        None is gpuboost's `DecisionTreeRegressor`. The other parameters, and the attributes, are those of
        scikit-learn's `BaggingRegressor`.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.BaggingRegressor().fit([[1], [2], [3], [4]] * 9, [10, 10, 20, 20] * 9).predict([[1], [4]])
    array([10., 20.])
    """

    def _set_oob_score(self, X: Any, y: np.ndarray) -> None:
        spread, is_judged, values = self._predict_out_of_bag(y[0].size)
        self.oob_prediction_ = spread if y.ndim > 1 else spread[:, 0]
        self.oob_score_ = r2_score(y[is_judged], values) if len(values) else np.nan

    def predict(self, X: Any, **params: Any) -> np.ndarray:
        """Return the mean of the members' predictions."""
        return self._average(X, self._respond, "predict", params)


class BaggingClassifier(_Bagging, ensemble.BaggingClassifier):
    """The vote of one estimator's fits to samples of the rows and columns.

    A DataFrame reaches the members as a DataFrame.

    Parameters
    ----------
    estimator : classifier or None, default=None
        None is gpuboost's `DecisionTreeClassifier`. The parameters not listed here, and the attributes, are those of
        scikit-learn's `BaggingClassifier`.
    voting : {"soft", "hard"}, default="soft"
        Whether the members' probabilities are averaged, or their votes. Members with no `predict_proba` always vote.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.BaggingClassifier().fit([[1], [2], [3], [4]] * 9, [0, 0, 1, 1] * 9).predict([[1], [4]])
    array([0, 1])
    """

    classes_: np.ndarray

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: Any = _ALL_ROWS,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        voting: Literal["soft", "hard"] = "soft",
    ) -> None:
        inherited = {name: value for name, value in locals().items() if name not in ("self", "voting", "__class__")}
        super().__init__(**inherited)
        self.voting = voting

    def _name_callees(self, member: Any) -> dict[str, str]:
        asked = "predict_proba" if self.voting == "soft" and hasattr(member, "predict_proba") else "predict"
        callees = dict.fromkeys(("predict", "predict_proba", "predict_log_proba"), asked)
        return callees | {"decision_function": "decision_function"}

    def _respond(self, member: Any, part: Any, routed: Any = None) -> np.ndarray:
        """Return a member's probabilities or votes for all classes, although its rows may have lacked some."""
        probabilities = np.zeros((part.shape[0], len(self.classes_)))
        if self.voting == "soft" and hasattr(member, "predict_proba"):
            probabilities[:, member.classes_] = _ask(member, "predict_proba", part, routed)
        else:
            probabilities[np.arange(len(probabilities)), _ask(member, "predict", part, routed)] = 1
        return probabilities

    def _set_oob_score(self, X: Any, y: np.ndarray) -> None:
        self.oob_decision_function_, is_judged, probabilities = self._predict_out_of_bag(len(self.classes_))
        self.oob_score_ = accuracy_score(y[is_judged], probabilities.argmax(axis=1)) if len(probabilities) else np.nan

    def predict(self, X: Any, **params: Any) -> np.ndarray:
        """Return the likeliest label of each row."""
        positions = self.predict_proba(X, **params).argmax(axis=1)
        return self.classes_[positions]

    def predict_proba(self, X: Any, **params: Any) -> np.ndarray:
        """Return the members' mean probabilities, or the fractions of their votes."""
        return self._average(X, self._respond, "predict_proba", params)

    def predict_log_proba(self, X: Any, **params: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, **params))

    @available_if(lambda self: self.voting == "soft" and hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any, **params: Any) -> np.ndarray:
        """Return the mean of the members' decision functions."""
        check_is_fitted(self, "_schema")
        if any(len(member.classes_) < len(self.classes_) for member in self.estimators_):
            raise ValueError("A member drew no row of some class, so it has no score for it. Use predict_proba.")
        method = "decision_function"
        return self._average(X, lambda member, part, routed: _ask(member, method, part, routed), method, params)
