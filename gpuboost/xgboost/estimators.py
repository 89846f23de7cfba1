"""XGBoost's scikit-learn classes, which call `train`."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpuboost.data.tables.placement import on_host
from gpuboost.files import FilePath
from gpuboost.xgboost.booster import Booster
from gpuboost.xgboost.matrix import BorrowedMatrix, DMatrix
from gpuboost.xgboost.parameters import refuse
from gpuboost.xgboost.training import train

_NOT_FOR_THE_BOOSTER = (
    *("n_estimators", "missing", "importance_type", "enable_categorical", "feature_types"),
    *("early_stopping_rounds", "callbacks"),
)
_DEFAULT_ROUNDS = 100


class XGBModel(BaseEstimator):
    """The base class of the three estimators. Their parameters are XGBoost's, and None means XGBoost's default."""

    _default_objective: ClassVar[str] = "reg:squarederror"
    objective: Any
    missing: float
    importance_type: str | None

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | None = None,
        verbosity: int | None = None,
        objective: Any = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | None = None,
        random_state: Any = None,
        missing: float = np.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: bool | None = None,
        enable_categorical: bool = True,
        feature_types: Any = None,
        multi_strategy: str | None = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        callbacks: Any = None,
        **kwargs: Any,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name not in ("self", "kwargs")})
        if kwargs:
            self.kwargs = kwargs

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep=False) | vars(self).get("kwargs", {})

    def set_params(self, **params: Any) -> Self:
        """Change parameters. A name that is not in the signature, such as `eta`, is only checked by `fit`."""
        named = self._get_param_names()
        self.__dict__.update({name: value for name, value in params.items() if name in named})
        if others := {name: value for name, value in params.items() if name not in named}:
            self.kwargs = vars(self).get("kwargs", {}) | others
        if hasattr(self, "_booster") and params.keys() & {"device", "n_jobs"}:
            self._booster.set_param({name: params.get(name) for name in ("device", "n_jobs")})
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that are passed to `train`."""
        params = {name: value for name, value in self.get_params().items() if name not in _NOT_FOR_THE_BOOSTER}
        return params | {"objective": self.objective or self._default_objective}

    def get_num_boosting_rounds(self) -> int:
        return _DEFAULT_ROUNDS if (n_rounds := vars(self)["n_estimators"]) is None else n_rounds

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: bool | int = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train the model. The arguments mean what they do in XGBoost."""
        table = self._make_matrix(X, y, weight=sample_weight, base_margin=base_margin, feature_weights=feature_weights)
        evals = self._list_evals(eval_set, weight=sample_weight_eval_set, base_margin=base_margin_eval_set)
        return self._train(table, evals, verbose, xgb_model)

    def _make_matrix(self, X: Any, y: Any, **fields: Any) -> DMatrix:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        options = {name: vars(self)[name] for name in ("missing", "enable_categorical", "feature_types")}
        return BorrowedMatrix(X, y, **options, **fields)

    def _list_evals(self, eval_set: Any, **lists: Any) -> list[tuple[DMatrix, str]]:
        pairs = list(eval_set or ())
        for name, given in lists.items():
            if given is not None and len(given) != len(pairs):
                raise ValueError(f"eval_set has {len(pairs)} pairs, but its {name} has {len(given)} entries.")
        evals = []
        for index, (X, y) in enumerate(pairs):
            fields = {name: each and each[index] for name, each in lists.items()}
            evals.append((self._make_matrix(X, y, **fields), f"validation_{index}"))
        return evals

    def _choose_objective(self, labels: np.ndarray, given: str | None, earlier: Booster) -> dict[str, Any]:
        return {"objective": given or self._default_objective}

    def _train(self, table: DMatrix, evals: list[tuple[DMatrix, str]], verbose: Any, xgb_model: Any) -> Self:
        params, history = self.get_xgb_params(), dict[str, Any]()
        function = self.objective if callable(self.objective) else None
        earlier = Booster(model_file=xgb_model)
        params |= self._choose_objective(table.label, None if function else self.objective, earlier)
        metrics = params["eval_metric"] if isinstance(params["eval_metric"], list | tuple) else [params["eval_metric"]]
        params["eval_metric"] = [each for each in metrics if isinstance(each, str)]
        if isinstance(generator := params["random_state"], np.random.RandomState | np.random.Generator):
            params["random_state"] = int.from_bytes(generator.bytes(4)) >> 1
        self._booster = train(
            params,
            table,
            self.get_num_boosting_rounds(),
            evals,
            function and _adapt_objective(function),
            evals_result=history,
            verbose_eval=verbose,
            xgb_model=earlier,
            custom_metric=_adapt_metrics(list(filter(callable, metrics))),
            **{name: vars(self)[name] for name in ("early_stopping_rounds", "callbacks")},
        )
        self.__dict__.pop("evals_result_", None)
        if history:
            self.evals_result_ = history
        return self

    def get_booster(self) -> Booster:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("need to call fit or load_model beforehand")
        return self._booster

    def evals_result(self) -> dict[str, Any]:
        """Return each metric's value for each round, by the names of the table and the metric."""
        if not hasattr(self, "evals_result_"):
            raise ValueError("No evaluation result, `eval_set` is not used during training.")
        return self.evals_result_

    def _choose_rounds(self, iteration_range: tuple[int, int] | None) -> tuple[int, int]:
        """Return the range of rounds to predict with. By default it ends with the best round."""
        if iteration_range is not None and iteration_range[1]:
            return iteration_range
        return 0, getattr(self.get_booster(), "best_iteration", -1) + 1

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        *,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        """Return float32 predictions. After early stopping, they come from the rounds up to the best."""
        return self.get_booster().inplace_predict(
            X,
            iteration_range=self._choose_rounds(iteration_range),
            predict_type="margin" if output_margin else "value",
            missing=self.missing,
            validate_features=validate_features,
            base_margin=base_margin,
        )

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> np.ndarray:
        """Return the number of each row's leaf in each tree."""
        table = BorrowedMatrix(X, missing=self.missing)
        return self.get_booster().predict(table, pred_leaf=True, iteration_range=self._choose_rounds(iteration_range))

    def save_model(self, fname: FilePath) -> None:
        self.get_booster().save_model(fname)

    def load_model(self, fname: FilePath | bytearray) -> None:
        self._booster = Booster(model_file=fname)
        self.objective = self._booster.params["objective"]

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self.get_booster().feature_names) is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's `importance_type`, by default its mean gain, as a fraction of the sum over all columns."""
        booster = self.get_booster()
        scores = booster.get_score(importance_type=self.importance_type or "gain")
        values = np.array([scores.get(name, 0) for name in booster._list_names()], np.float32)
        return values / (values.sum() or 1)

    @property
    def coef_(self) -> np.ndarray:
        coefficients = self.get_booster().model.coef_
        return coefficients[0] if coefficients.shape[:-1] == (1,) else coefficients

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_booster")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _adapt_objective(function: Callable[..., Any]) -> Callable[..., Any]:
    def objective(scores: np.ndarray, table: DMatrix) -> Any:
        if table.weight is not None and "sample_weight" not in inspect.signature(function).parameters:
            raise ValueError("With sample_weight, a custom objective needs a parameter of that name.")
        return function(table.get_label(), scores, **_list_weights(table))

    return objective


def _adapt_metrics(functions: list[Callable[..., Any]]) -> Callable[..., Any] | None:
    def measure(predicted: np.ndarray, table: DMatrix) -> list[tuple[str, float]]:
        return [(each.__name__, each(table.get_label(), predicted, **_list_weights(table))) for each in functions]

    return measure if functions else None


def _list_weights(table: DMatrix) -> dict[str, np.ndarray]:
    return {} if table.weight is None else {"sample_weight": table.get_weight()}


class XGBRegressor(RegressorMixin, XGBModel):
    """XGBoost's regressor, with its parameters and defaults.

    Examples
    --------
    >>> from gpuboost.xgboost import XGBRegressor
    >>> XGBRegressor().fit([[1], [2]] * 50, [10, 20] * 50).predict([[1], [2]]).round()
    array([10., 20.], dtype=float32)
    """


class XGBClassifier(ClassifierMixin, XGBModel):
    """XGBoost's classifier, with its parameters and defaults. The labels are 0, 1, 2 and so on.

    Examples
    --------
    >>> from gpuboost.xgboost import XGBClassifier
    >>> XGBClassifier().fit([[1], [2]] * 50, [0, 1] * 50).predict([[1], [2]])
    array([0, 1])
    """

    _default_objective = "binary:logistic"

    def _make_matrix(self, X: Any, y: Any, **fields: Any) -> DMatrix:
        if y is not None and (labels := np.asarray(on_host(y))).dtype.kind in "OUS" and isinstance(labels.flat[0], str):
            raise _invalid_classes(np.unique(labels))
        return super()._make_matrix(X, y, **fields)

    def _choose_objective(self, labels: np.ndarray, given: str | None, earlier: Booster) -> dict[str, Any]:
        """Return the objective and `num_class`. The labels may lack a class if the number of classes is known."""
        found = np.unique(labels)
        n_known = self.get_params().get("num_class") or (earlier.model is not None and _count_classes(earlier))
        if not n_known and not np.array_equal(found, np.arange(len(found))):
            raise _invalid_classes(found)
        if (n_classes := max(int(n_known), len(found))) > 2 or (given or "").startswith("multi:"):
            objective = "multi:softmax" if given == "multi:softmax" else "multi:softprob"
            return {"objective": objective, "num_class": n_classes}
        if not np.isin(found, (0, 1)).all():
            raise _invalid_classes(found)
        return super()._choose_objective(labels, given, earlier)

    @property
    def n_classes_(self) -> int:
        return _count_classes(self.get_booster())

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.n_classes_)

    def predict(self, X: Any, output_margin: bool = False, **options: Any) -> Any:
        """Return each row's class, or its raw scores. `options` are those of `XGBModel.predict`."""
        is_multiclass = self.get_booster().params["objective"].startswith("multi:")
        values = super().predict(X, output_margin or is_multiclass, **options)
        if output_margin:
            return values
        return values.argmax(axis=1) if is_multiclass else (values > 0.5).astype(np.int64)

    def predict_proba(self, X: Any, **options: Any) -> Any:
        """Return a column of probabilities for each class or label. `options` are those of `XGBModel.predict`."""
        if self.get_booster().params["objective"] == "multi:softmax":
            return softmax(on_host(super().predict(X, True, **options)), axis=1)
        values = super().predict(X, **options)
        return values if values.ndim > 1 else np.column_stack([1 - values, values])


def _count_classes(booster: Booster) -> int:
    return getattr(booster.model, "n_classes_", max(booster.params.get("num_class", 0), 2))


def _invalid_classes(found: np.ndarray) -> ValueError:
    return ValueError(
        f"Invalid classes inferred from unique values of `y`. Expected: {np.arange(len(found))}, got {found}"
    )


class XGBRanker(XGBModel):
    """XGBoost's ranker, with its parameters and defaults.

    Examples
    --------
    >>> from gpuboost.xgboost import XGBRanker
    >>> XGBRanker().fit([[1], [2]] * 50, [0, 1] * 50, group=[2] * 50).predict([[1], [2]]).argmax()
    np.int64(1)
    """

    _default_objective = "rank:ndcg"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        group: Any = None,
        qid: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_group: Any = None,
        eval_qid: Any = None,
        verbose: bool | int = False,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train the ranker, as in XGBoost. A frame may hold the queries as a column named "qid"."""
        if callable(self.objective) or callable(vars(self)["eval_metric"]):
            refuse("a function as a ranker's objective or metric", "train takes a custom_metric.")
        fields = {"weight": sample_weight, "base_margin": base_margin, "feature_weights": feature_weights}
        lists = {"weight": sample_weight_eval_set, "base_margin": base_margin_eval_set}
        table = self._make_matrix(X, y, group=group, qid=qid, **fields)
        evals = self._list_evals(eval_set, group=eval_group, qid=eval_qid, **lists)
        return self._train(table, evals, verbose, xgb_model)

    def _make_matrix(self, X: Any, y: Any, **fields: Any) -> DMatrix:
        X, queries = _take_queries(X)
        table = super()._make_matrix(X, y, **fields | ({} if queries is None else {"qid": queries}))
        if table.qid is None:
            raise ValueError("Either `group` or `qid` is required for ranking task, also for each pair of eval_set.")
        return table

    def predict(self, X: Any, output_margin: bool = False, **options: Any) -> Any:
        """Return a score for each row. `options` are those of `XGBModel.predict`."""
        return super().predict(_take_queries(X)[0], output_margin, **options)

    def score(self, X: Any, y: Any) -> float:
        """Return the value of the last metric. X must be a frame with a column named "qid"."""
        booster, table = self.get_booster(), self._make_matrix(X, y)
        default = "map@32" if booster.params["objective"] == "rank:map" else "ndcg@32"
        metric = (booster.params.get("eval_metric") or [default])[-1]
        return booster.model.score(table.data, table.label, qid=table.qid, metric=metric)


def _take_queries(X: Any) -> tuple[Any, Any]:
    if "qid" not in getattr(X, "columns", ()):
        return X, None
    return X[[name for name in X.columns if name != "qid"]], X["qid"]
