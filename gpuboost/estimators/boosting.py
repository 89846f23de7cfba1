"""The gradient boosting estimators."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin

from gpuboost.backends.choice import DeviceChoice
from gpuboost.backends.protocol import Array, Backend
from gpuboost.boosting.boosters.base import Fitted, Member
from gpuboost.boosting.boosters.linear import LinearModel
from gpuboost.boosting.doubts import warn_of
from gpuboost.boosting.forgetting import as_saved, clear_unused_columns, with_schema
from gpuboost.boosting.intervals import scale_to_exposures, train_with_intervals
from gpuboost.boosting.monitoring import copy_history
from gpuboost.boosting.request import make_request
from gpuboost.boosting.thorough_training import train_thoroughly
from gpuboost.boosting.training import train
from gpuboost.boosting.training_data import choose_eval_pairs, list_eval_sets, read_training_data
from gpuboost.data.dataset import Dataset
from gpuboost.data.derivations import CALENDAR_PARTS
from gpuboost.data.elementwise import log_each
from gpuboost.data.exposures import take_exposures
from gpuboost.data.labels import Inputs, check_margin_width, read_margins
from gpuboost.data.row_order import warn_if_reordered
from gpuboost.data.schema import Schema
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.names import read_directions
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import Matrix, read_column
from gpuboost.data.tables.sources import open_once
from gpuboost.data.target_statistics import list_bucketed_columns, list_known_categories
from gpuboost.estimators.base import (
    Regressor,
    draw_seed,
    explains_unknown_keywords,
    read_score_weights,
    reads_one_fit,
    restarts_if_refused,
    saveable,
    score_labels,
)
from gpuboost.estimators.explaining import Explainable, NoTreesError
from gpuboost.explain.ensemble import Ensemble
from gpuboost.explain.report import Section
from gpuboost.explain.words import tabulate_contributions, tabulate_weights
from gpuboost.io import states
from gpuboost.objectives.base import CLASSIFICATION, REGRESSION, Task, choose_objective
from gpuboost.objectives.links import apply_link
from gpuboost.objectives.metric_choice import is_scorer, list_entries
from gpuboost.objectives.normal import Normal
from gpuboost.objectives.ranking import Pointwise
from gpuboost.objectives.regression import Huber
from gpuboost.parameters.boosting import BOOSTING_PARAMETERS, check_boosting_parameters
from gpuboost.parameters.conflicts import Call
from gpuboost.parameters.peers import explain_unknown
from gpuboost.parameters.ranges import Range, check_value
from gpuboost.trees.forest import Forest
from gpuboost.trees.order import keeps_directions
from gpuboost.trees.prediction import Response, on_host_scores, predict, predict_in_stages
from gpuboost.warning import warn

Auto = Literal["auto"]


class BaseGradientBoosting(Explainable):
    _task: ClassVar[Task]
    _parameter_table = BOOSTING_PARAMETERS
    _fitted: Fitted
    # With scikit-learn's metadata routing on, its cross-validation passes these along unasked.
    __metadata_request__fit: ClassVar = {"base_margin": True, "groups": True}
    __metadata_request__score: ClassVar = {"base_margin": True}

    @explains_unknown_keywords
    def __init__(
        self,
        *,
        n_estimators: int | Auto = "auto",
        effort: Literal["standard", "thorough"] = "standard",
        learning_rate: float | Auto = "auto",
        max_depth: int | Auto | None = "auto",
        max_bin: int = 256,
        min_child_weight: float = 0.1,
        min_samples_leaf: int | Auto = "auto",
        reg_lambda: float = 3.0,
        reg_alpha: float = 0.0,
        gamma: float = 0.0,
        max_delta_step: float | None = None,
        base_score: Any = None,
        objective: str | Callable[[Any, Any], tuple[Any, Any]] | None = None,
        tweedie_variance_power: float | None = None,
        quantile_alpha: Any = None,
        expectile_alpha: float | None = None,
        huber_slope: float | Sequence[float] | str | None = "auto",
        aft_distribution: Literal["normal", "logistic", "extreme"] | None = None,
        exposure: str | int | None = None,
        coverage: float | None = None,
        balance_total: bool | Auto = "auto",
        max_leaves: int | None = None,
        grow_policy: Literal["depthwise", "lossguide"] = "depthwise",
        subsample: float | Auto = "auto",
        sampling_method: Literal["uniform", "goss"] = "uniform",
        top_rate: float | None = None,
        other_rate: float | None = None,
        colsample_bytree: float = 1.0,
        colsample_bylevel: float = 1.0,
        colsample_bynode: float | Auto = "auto",
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        multi_strategy: Literal["one_output_per_tree", "multi_output_tree"] | None = None,
        booster: Literal["gbtree", "dart", "gblinear"] = "gbtree",
        rate_drop: float | None = None,
        skip_drop: float | None = None,
        one_drop: bool | None = None,
        normalize_type: Literal["tree", "forest"] | None = None,
        sample_type: Literal["uniform", "weighted"] | None = None,
        class_weight: Any = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float = 0.1,
        validation_split: Any = "auto",
        callbacks: Any = None,
        warm_start: bool = False,
        categorical_features: Any = None,
        calendar_parts: bool = True,
        target_statistics: bool = True,
        category_pairs: Any = "auto",
        category_counts: bool | Auto = "auto",
        text_scores: bool = True,
        device: DeviceChoice = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    @explains_unknown_keywords
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on a table. If this fails, an earlier fit is left as it was.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix, GPU array or Dataset of shape (n_rows, n_columns)
        y : array of shape (n_rows,) or, for a regressor, (n_rows, n_outputs)
            A Dataset that was made from batches has its own.
        sample_weight : array of shape (n_rows,), optional
            Rows of weight zero are dropped, and weights whose mean is below 1 are scaled to a mean of 1.
        base_margin : array of shape (n_rows,) or (n_rows, n_scores), optional
            Added to the raw scores, such as those of another model that this one is to improve on.
        groups : array of shape (n_rows,), optional
            Labels of rows that belong together, such as a person's. A group is held out whole.
        eval_set : list of (X, y) pairs, optional
            Measured after each round.
        sample_weight_eval_set, base_margin_eval_set : list, optional
            An entry for each pair.
        X_val, y_val, sample_weight_val : optional
            In place of an `eval_set` of one pair. A `Pipeline` with `transform_input=["X_val"]` transforms it.
        """
        pairs, weights = choose_eval_pairs(eval_set, sample_weight_eval_set, X_val, y_val, sample_weight_val)
        eval_sets = list_eval_sets(pairs, weights, base_margin_eval_set)
        return self._fit(Inputs(X, y, sample_weight, base_margin, groups), eval_sets)

    def _fit(self, inputs: Inputs, eval_sets: list[Inputs], **facts: Any) -> Self:
        call = self._read_call(inputs, eval_sets, warns=not hasattr(self, "_is_refit"), **facts)
        return self._train(call.parameters, inputs, eval_sets, call.earlier)

    @restarts_if_refused
    def _train(self, parameters: dict[str, Any], inputs: Inputs, eval_sets: list[Inputs], earlier: Any) -> Self:
        is_thorough = parameters["effort"] == "thorough" and earlier is None
        with ExitStack() as clean_up:
            data = read_training_data(self._task, parameters, inputs, clean_up, eval_sets, earlier)
            seed = draw_seed(self.random_state) if earlier is None else earlier.seed
            request = make_request(parameters, data, seed)
            fit = partial(train_thoroughly, X=inputs.X) if is_thorough else train
            fitted = fit(request) if parameters["coverage"] is None else train_with_intervals(fit, request, _DEFAULTS)
        warn_of(fitted.doubts)
        return self._adopt(clear_unused_columns(fitted))

    def set_params(self, **params: Any) -> Self:
        """Change parameters, for the next fit."""
        known = self.get_params(deep=False)
        for name in (name for name in params if name.partition("__")[0] not in known):
            raise ValueError(f"Invalid parameter {name!r}: {explain_unknown(type(self).__name__, name, known)}")
        return super().set_params(**params)

    @reads_one_fit
    def predict_raw(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return the raw scores, before any link: a number for each row, or a column for each of several scores."""
        return self._predict(X, base_margin, raw_scores)

    @reads_one_fit
    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[Any]:
        """Yield what `predict` would give after each round."""
        return self._predict_in_stages(X, base_margin, self._to_predictions)

    @reads_one_fit
    def first_rounds(self, n_rounds: int) -> Self:
        """Return a copy of the model with only its first rounds, which predicts, explains and saves as any other.

        It has no intervals. Survival curves and spreads keep the whole model's calibration.
        """
        check_value("n_rounds", n_rounds, Range(Integral, 1, self._require_fit().model.n_rounds))
        return self._keep_rounds(0, int(n_rounds))

    @reads_one_fit
    def words_table(self, X: Any = None) -> dict[str, Any]:
        """Return the words that the scores of free text depend on, as a dictionary of columns for `pandas.DataFrame`.

        Without X, it lists each `feature`'s known words with the most important first: the `word`, its `weight`, and
        the `n_texts` that had it in training. With X, it lists the known words of each `row`, and each word's
        `contribution`. A row's contributions to one feature add up to that text score.
        """
        schema = self._require_fit().schema
        if X is None:
            return tabulate_weights(schema)
        X = open_once(X)
        n_rows = self._read_matrix(X).shape[0]  # this refuses whatever `predict` would
        return tabulate_contributions(schema, partial(read_column, X, schema) if n_rows else lambda _: Column.empty(0))

    def _keep_rounds(self, start: int, stop: int) -> Self:
        model = self._fitted.model.take_rounds(start, stop)
        return self._adopt(self._fitted._replace(model=model, best=None, intervals=None, members=()))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return the accuracy of a classifier, or the R² of a regressor. Several quantiles give their mean D²."""
        warn_if_reordered(X=X, y=y, sample_weight=sample_weight)
        return self._score_predictions(y, self._predict_to_score(X, base_margin), sample_weight)

    def _predict_to_score(self, X: Any, base_margin: Any) -> Any:
        if base_margin is None and self._require_fit().has_margins:
            warn(
                "The model was fitted with base_margin, but is scored without. Pass it to score too. For "
                "scikit-learn's cross-validation to do so, call sklearn.set_config(enable_metadata_routing=True)."
            )
            base_margin = 0
        # A subclass may have a `predict` that takes no margins.
        return self.predict(X) if base_margin is None else self.predict(X, base_margin=base_margin)

    def _score_predictions(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        objective = self._fitted.objective
        if objective.n_classes:
            return score_labels(y, predicted, sample_weight)
        y, predicted, weights = on_host(y), on_host(predicted), read_score_weights(sample_weight)
        if objective.link != "sorted":
            return sklearn.metrics.r2_score(y, predicted, sample_weight=weights)
        score_quantile = partial(sklearn.metrics.d2_pinball_score, y, sample_weight=weights)
        pairs = zip(predicted.T, objective.parameters, strict=True)
        return float(np.mean([score_quantile(column, alpha=alpha) for column, alpha in pairs]))

    def _read_parameters(self) -> dict[str, Any]:
        """Return all parameters, checked. `get_params` would miss those that a subclass's constructor lacks."""
        parameters = {name: getattr(self, name) for name in self._parameter_table}
        for name in ("max_depth", "max_leaves"):
            if isinstance(parameters[name], Integral) and parameters[name] == -1:
                raise ValueError(
                    f"{name} must be 0 or more, not -1. For no limit, {type(self).__name__} takes {name}=None."
                )
        check_boosting_parameters(parameters)
        return parameters

    def _read_call(self, inputs: Inputs, eval_sets: Sequence[Inputs] = (), **facts: Any) -> Call:
        """Check all that can be checked before X is read. The call has the `parameters`, and any `earlier` fit."""
        parameters = self._read_parameters()
        if parameters["warm_start"] and self.__sklearn_is_fitted__():  # it goes on as a loaded copy would
            facts.update(earlier=as_saved(self._fitted), n_earlier=self.n_estimators_)
            facts["had_buckets"] = list_bucketed_columns(getattr(self._fitted.model, "categories", {}))
            facts["had_text_scores"] = self._fitted.schema.text_scorers
            facts["had_parts"] = any(each.kind in CALENDAR_PARTS for each in self._fitted.schema.derived)
            if not facts.get("takes_xgboost_steps"):  # XGBoost checks neither of these
                facts.update(had_margins=self._fitted.has_margins, breaks_order=self._breaks_order())
        facts.update(task=self._task.name, loss=choose_objective(self._task, parameters).kind, eval_sets=eval_sets)
        facts["evaluates_dataset"] = any(isinstance(each.X, Dataset) for each in eval_sets)
        facts["lacks_margins"] = eval_sets and all(each.base_margin is None for each in eval_sets)
        facts["has_margins"] = any(each.base_margin is not None for each in (inputs, *eval_sets))
        facts["has_scorer"] = any(map(is_scorer, list_entries(parameters["eval_metric"])))
        call = self._check_call(parameters, inputs, **facts)
        if call.earlier is not None:  # a warm start keeps the loss of the first fit
            call.parameters.update(self._list_chosen_slope(call.earlier))
            if parameters["objective"] is None and isinstance(call.earlier.objective, Pointwise):
                call.parameters["objective"] = Pointwise.name
        return call

    def _list_chosen_slope(self, fitted: Fitted) -> dict[str, Any]:
        """Return the value that huber_slope="auto" has in this fit, as parameters, or no parameters."""
        if isinstance(fitted.objective, Huber) and isinstance(vars(self)["huber_slope"], str):
            return {"huber_slope": fitted.objective.slope_parameter}
        return {}

    def _breaks_order(self) -> bool:
        """Whether the fitted trees break `monotone_constraints`. A linear model's next round would mend that."""
        model, schema, given = self._fitted.model, self._fitted.schema, vars(self)["monotone_constraints"]
        if given is None or not isinstance(model, Forest):
            return False
        return not keeps_directions(model, schema, read_directions(given, schema))

    def _take_on(self, fitted: Fitted) -> None:
        super()._take_on(fitted)
        self.n_estimators_: int = fitted.model.n_rounds
        self.learning_rate_ = fitted.learning_rate
        if len(fitted.members) == 1:
            self.chosen_params_ = {"n_estimators": self.n_estimators_, **fitted.members[0].settings}
            self.chosen_params_ |= self._list_chosen_slope(fitted)
        if isinstance(fitted.model, LinearModel):
            coefficients, intercepts = fitted.model.in_user_units()
            is_single = len(intercepts) == 1 and fitted.classes is None
            self.coef_: np.ndarray = coefficients[0] if is_single else coefficients
            self.intercept_: Any = intercepts[0] if is_single else intercepts
            self.coef_names_ = np.array(fitted.model.terms.list_names(), dtype=object)
        if fitted.classes is not None:
            self.classes_: np.ndarray = fitted.classes
            self.n_classes_ = len(fitted.classes)
        if fitted.history is not None:
            self.evals_result_ = copy_history(fitted.history)
        if fitted.search is not None:
            self.search_result_ = {name: values[:] for name, values in fitted.search.items()}
        if fitted.best is not None:
            self.best_iteration_, self.best_score_ = fitted.best

    def _list_known_categories(self) -> dict[int, np.ndarray]:
        model, cuts = self._fitted.model, self._fitted.cuts
        if isinstance(model, LinearModel):
            return model.terms.categories
        return list_known_categories(model.categories, cuts)

    def _find_start(self, matrix: Matrix, base_margin: Any) -> np.ndarray | None:
        """Return each row's base scores plus its margins, or None if there are no margins."""
        if self._fitted.schema.exposure is not None:
            if base_margin is not None:
                raise ValueError(
                    "base_margin cannot be used with exposure, as the model reads its offsets from X. To predict "
                    "rates, set the exposure's column to 1."
                )
            return self._fitted.model.base_scores + log_each(take_exposures(matrix, self._fitted.schema))[:, None]
        self._warn_if_margins_lack(base_margin)
        n_rows, n_scores = matrix.shape[0], self._fitted.objective.n_scores
        if isinstance(base_margin, Real):
            base_margin = np.broadcast_to(float(base_margin), (n_rows, n_scores)) if base_margin else None
        if (margins := read_margins(base_margin, n_rows)) is None:
            return None
        check_margin_width(margins, n_scores)
        return self._fitted.model.base_scores + margins

    def _warn_if_margins_lack(self, base_margin: Any) -> None:
        if base_margin is None and self._require_fit().has_margins:
            warn(
                "The model was fitted with base_margin, but is given none, so it predicts as if each were 0. Pass "
                "base_margin, or base_margin=0 to ask for rates. scikit-learn's scorer does not pass on margins, nor "
                "does cross_val_predict: use gpuboost.cv, or leave scoring out and turn metadata routing on. If the "
                "margins are the log of an exposure, make that a column of X, and name it in exposure."
            )

    def _predict(self, X: Any, base_margin: Any, respond: Response) -> Any:
        if base_margin is not None:
            warn_if_reordered(X=X, base_margin=base_margin)
        matrix = self._read_matrix(X)
        start = self._find_start(matrix, base_margin)
        return self._run_model(self._fitted.model, matrix, start, self._keep_zeros(respond, start))

    def _keep_zeros(self, respond: Response, start: np.ndarray | None) -> Response:
        """Return a response that predicts exactly 0 for an exposure of 0. The link alone would give exp(-700)."""
        if self._fitted.schema.exposure is None or start is None or respond is raw_scores:
            return respond
        if not (are_unexposed := start[:, 0] == -np.inf).any():
            return respond

        def respond_with_zeros(backend: Backend, scores: Array) -> Array:
            predictions = backend.to_host(respond(backend, scores))
            predictions[are_unexposed] = 0
            return backend.to_device(predictions)

        return respond_with_zeros

    def _run_model(self, model: Any, matrix: Matrix, start: np.ndarray | None, respond: Response) -> Any:
        """Return `respond` applied to the model's raw scores. A `start`, as [row][score], replaces the base scores."""
        if isinstance(model, LinearModel):
            return next(replace(model, path=model.path[-1:]).predict_in_stages(matrix, start, respond))
        return predict(model.predictor, matrix, start, respond, self.device, self.n_jobs)

    def _predict_in_stages(self, X: Any, base_margin: Any, respond: Response) -> Iterator[Any]:
        warn_if_reordered(X=X, base_margin=base_margin)
        matrix, model = self._read_for_stages(X), self._fitted.model
        start = self._find_start(matrix, base_margin)
        respond = self._keep_zeros(respond, start)
        if isinstance(model, LinearModel):
            return model.predict_in_stages(matrix, start, respond)
        return predict_in_stages(model.predictor, matrix, start, respond, model.trees_per_round, self.n_jobs)

    def _apply_link(self, backend: Backend, scores: Array) -> Array:
        return apply_link(self._fitted.objective.link, backend, scores)

    def _to_predictions(self, backend: Backend, scores: Array) -> Array:
        if self._fitted.classes is not None:
            return backend.labels(scores, np.asarray(self.classes_))
        return raw_scores(backend, self._apply_link(backend, scores))

    @property
    def _forest(self) -> Forest:
        if not isinstance(self._fitted.model, Forest):
            raise NoTreesError('This model has no trees: it was fitted with booster="gblinear". See its coef_.')
        return self._fitted.model

    @property
    def _ensemble(self) -> Ensemble:
        objective, classes = self._require_fit().objective, self._fitted.classes
        if classes is not None:
            names = list(map(str, classes[-objective.n_scores :]))
        elif objective.score_names:
            names = list(objective.score_names)
        elif objective.link == "sorted":
            names = [f"{objective.name} {parameter:g}" for parameter in objective.parameters]
        else:
            names = [f"y{output}" if objective.n_scores > 1 else "" for output in range(objective.n_scores)]
        ensemble = Ensemble(self._forest, self._forest, self._fitted.schema, names, objective.link)
        ensemble.has_margins = self._fitted.has_margins
        return ensemble

    def _number_leaves(self) -> Forest:
        forest = self._forest
        trees = forest.trees.copy()
        trees["output"] = np.arange(len(trees))
        roots = np.cumsum(trees["n_nodes"]) - trees["n_nodes"]
        numbers = np.arange(len(forest.nodes)) - np.repeat(roots, trees["n_nodes"])
        values = numbers[:, None] * 1.0
        return Forest(np.zeros(len(trees)), trees, forest.nodes, values, forest.left_categories, forest.categories)

    def _describe_training(self) -> Section:
        fitted, n_rounds = self._fitted, self.n_estimators_
        rows = [("Objective", fitted.objective.name), ("Rounds", f"{n_rounds:,} at rate {fitted.learning_rate:.3g}")]
        rows += map(_describe_member, fitted.members)
        rows += [_describe_holdout(use, method, fitted.schema) for use, method in fitted.held_out.items()]
        # A blend keeps the search of its heaviest member, which has only some of the blend's rounds.
        n_searched = max(fitted.members, key=lambda each: each.weight).n_rounds if fitted.members else n_rounds
        whose = " of the heaviest member" if len(fitted.members) > 1 else ""
        for name, values in (fitted.search or {}).items():
            rows.append((f"Held-out {name}{whose}", f"{values[:n_searched][-1]:.6g}"))
        for table, by_metric in (fitted.history or {}).items():
            rows += [(f"{table} {name}", f"{values[:n_rounds][-1]:.6g}") for name, values in by_metric.items()]
        return rows

    def _replace_schema(self, schema: Schema) -> None:
        self._adopt(with_schema(self._fitted, schema))

    def _write_fit(self) -> dict[str, Any]:
        return states.write_booster(as_saved(self._fitted))

    def _restore(self, state: dict[str, Any]) -> Self:
        return self._adopt(states.read_booster(state, self._task))


_DEFAULTS = inspect.unwrap(BaseGradientBoosting.__init__).__kwdefaults__
_HELD_OUT_LABELS = {"rounds": "Rounds chosen on", "calibration": "Calibrated on", "intervals": "Intervals set on"}


def _describe_holdout(use: str, method: str | int, schema: Schema) -> tuple[str, str]:
    if isinstance(method, int):
        rows = "scattered times and " * (use == "rounds") + f"the latest rows by {schema.matrix_names[method]!r}"
    else:
        rows = {"random": "random rows", "last": "the last rows", "splitter": "the splitter's test rows"}[method]
    return _HELD_OUT_LABELS[use], rows


def _describe_member(member: Member) -> tuple[str, str]:
    parts = [f"{member.n_rounds:,} rounds"]
    parts += [
        f"{name}={value:{'g' if isinstance(value, float) else ''}}" for name, value in member.settings.items() if value
    ]
    parts += [f"with {member.columns}"] if member.columns else []
    return "Chosen" if member.weight == 1 else f"Blended, {member.weight:.0%}", ", ".join(parts)


def raw_scores(backend: Backend, scores: Array) -> Array:
    return scores.reshape(len(scores)) if scores.shape[1] == 1 else scores


@saveable
class GradientBoostingRegressor(Regressor, BaseGradientBoosting):
    """Gradient boosted trees for one or several numeric targets.

    X may be a numpy array, a DataFrame with strings and missing values, a sparse matrix, a CuPy array or a `Dataset`.
    The same data and parameters give the same model, bit for bit, on any device and with any number of threads.

    Parameters
    ----------
    n_estimators : int >= 1 or "auto", default="auto"
        The number of rounds. "auto" finds it on an `eval_set`, or on held-out rows before training on all rows.
    effort : "standard" or "thorough", default="standard"
        "thorough" generates columns, and blends models that see different ones. It takes about three times as long.
    learning_rate : float > 0 or "auto", default="auto"
        The factor on every leaf's value. "auto" is 0.04 to 0.1, rising with the number of rows. It is higher if there
        are many classes, or if `n_estimators` is small.
    max_depth : int >= 0, "auto" or None, default="auto"
        The most levels of splits in a tree. 0 and None mean no limit. "auto" is 5 to 10, rising with the number of
        rows, or 2 to 10 with a survival model's events. If `max_leaves` is given, it sets no limit.
    max_bin : int in [2, 65536], default=256
        The most bins that a column is cut into. At 256 and 65,536, one is kept for missing values.
    min_child_weight : float >= 0, default=0.1
        The least sum of hessians that a leaf may have.
    min_samples_leaf : int >= 1 or "auto", default="auto"
        The fewest rows in a leaf, whatever their weights. "auto" is 1 for a classifier, and otherwise up to 5.
    reg_lambda : float >= 0, default=3.0
        The L2 penalty on leaf values, or on a linear model's coefficients.
    reg_alpha : float >= 0, default=0.0
        The L1 penalty on leaf values, or on a linear model's coefficients.
    gamma : float >= 0, default=0.0
        A split that gains less than this is pruned, unless a split below it is kept.
    max_delta_step : float >= 0 or None, default=None
        The largest absolute value of a leaf, before `learning_rate` is applied. 0 means no limit. None is 0.7 for the
        Poisson, gamma, Tweedie and Cox objectives, and 0 for the others.
    base_score : a number, a sequence or None, default=None
        The prediction before any tree: a value of `y`, the probability of the second of two classes, or one for each
        class. None is the constant with the least loss, but see offsets and custom objectives.
    objective : a name, a function or None, default=None
        The loss to minimise. None is squared error, log loss or Cox's loss. In a ranker, it lets held-out queries
        choose the loss. XGBoost's names work too. A regressor or a classifier also takes a function from `(y_true,
        raw_score)` to `(gradient, hessian)`.
    tweedie_variance_power : float in [1, 2] or None, default=None
        The power of `objective="tweedie"`: 1 is Poisson, 2 is gamma. None is 1.5.
    quantile_alpha : a number above 0 and below 1, a rising list of such, or None, default=None
        What `objective="quantile"` predicts. None is 0.5. Several quantiles give a column each, and never cross.
    expectile_alpha : float in (0, 1) or None, default=None
        The weight that `objective="expectile"` gives to a prediction that is too low. None is 0.5.
    huber_slope : a number above 0, a list of such, "auto" or None, default="auto"
        The residual beyond which the "huber" and "pseudo_huber" objectives become linear. A list has one for each
        column of `y`. "auto" is the median distance of `y` from its median, and None is 1.
    exposure : a column's name or position, or None, default=None
        The column of X that holds each row's exposure, such as the years that a policy ran. Predictions are in
        proportion to it, and it is no feature. It needs the Poisson, gamma or Tweedie objective.
    coverage : float in (0, 1) or None, default=None
        The fraction of new rows that a regressor's `predict_interval` is to cover. Giving it costs a second fit.
    balance_total : "auto", True or False, default="auto"
        Whether the predictions of the Poisson, gamma and Tweedie objectives are scaled to add up to the training rows'
        `y`. "auto" scales those of gamma and Tweedie.
    max_leaves : int >= 0 but not 1 or None, default=None
        The most leaves in a tree. 0 and None mean no limit. If `max_depth` is given, it applies too.
    grow_policy : "depthwise" or "lossguide", default="depthwise"
        Whether a tree that is limited by `max_leaves` grows level by level, or always by its best split next.
    subsample : float in (0, 1] or "auto", default="auto"
        The chance that a row, or a ranker's query, takes part in a tree. "auto" is 0.7, or 1 with "goss".
    sampling_method : "uniform" or "goss", default="uniform"
        "goss" keeps the rows with the largest gradients, and a random sample of the others at a higher weight.
    top_rate : float in (0, 1] or None, default=None
        The fraction of all rows that "goss" keeps. None is 0.2.
    other_rate : float in (0, 1] or None, default=None
        The fraction of all rows that "goss" samples. None is 0.1.
    colsample_bytree : float in (0, 1], default=1.0
        The fraction of all columns that each round draws.
    colsample_bylevel : float in (0, 1], default=1.0
        The fraction of a tree's columns that each level draws.
    colsample_bynode : float in (0, 1] or "auto", default="auto"
        The fraction of a level's columns that each node draws. "auto" is 0.3, but at least four columns. It is 1 if
        `n_estimators` is a number, or if columns are already sampled by tree or by level, or limited by
        `interaction_constraints`.
    monotone_constraints : a mapping, a sequence or None, default=None
        1 means that the prediction may only rise with a column, -1 that it may only fall, and 0 that it is free. Map
        column names or positions to these, or list one for each column.
    interaction_constraints : a list of lists of columns, or None, default=None
        The columns on a path from the root must all be in one of these lists. An unlisted column is used only alone.
    multi_strategy : "one_output_per_tree", "multi_output_tree" or None, default=None
        Whether a round grows a tree for each output, or one tree with vector leaves. None uses vector leaves if `y` has
        several columns, and grows a tree for each class or quantile.
    booster : "gbtree", "dart" or "gblinear", default="gbtree"
        Whether to boost trees, trees with dropout, or a linear model.
    rate_drop : float in [0, 1] or None, default=None
        The chance that "dart" drops each earlier round. None is 0.1.
    skip_drop : float in [0, 1] or None, default=None
        The chance that a round of "dart" skips the dropout. None is 0.
    one_drop : True, False or None, default=None
        Whether "dart" drops at least one earlier round whenever it does not skip the dropout. None is False.
    normalize_type : "tree", "forest" or None, default=None
        Whether "dart" gives a new round the weight of one dropped round, or of them all. None is "tree".
    sample_type : "uniform", "weighted" or None, default=None
        Whether "dart" drops all rounds equally often, or the heavier ones more often. None is "uniform".
    eval_metric : a name, a function, a scorer, a list of those, or None, default=None
        What to measure after each round. None is the objective's own metric. A function maps `(y_true, prediction)` to
        a number. It is minimised, unless it has `greater_is_better = True` or is a `*_score` of scikit-learn.
    early_stopping_rounds : int >= 1 or None, default=None
        The fit stops when the last metric on the last `eval_set`, or else on held-out rows, has not improved for this
        many rounds. The model keeps the rounds up to the best one.
    validation_fraction : float in (0, 1), default=0.1
        The fraction of rows that is held out to choose the number of rounds, and to calibrate the "normal" and "aft"
        objectives, unless an `eval_set` does that. At least this fraction sets the intervals of `coverage`.
    validation_split : "auto", "random", "last", a time column or a scikit-learn splitter, default="auto"
        How the held-out rows are chosen for the rounds, calibration, intervals and a number of folds in `cv`. "auto"
        takes the latest if the rows are in or near the order of a date column, and otherwise random ones. Give a
        column's name or position to take the latest by that column, in whatever order the rows are.
    callbacks : a list of functions, or None, default=None
        Each callback is given every round's `iteration` and `evals_result` in one object. Returning True stops the fit.
    warm_start : bool, default=False
        Whether `fit` adds to the model. `n_estimators` counts all its rounds.
    categorical_features : names, positions, a mask, "from_dtype" or None, default=None
        The columns whose numbers or dates are only categories, such as ids. Other text, and any category dtype, is
        categorical anyway, so "from_dtype" means the same as None.
    calendar_parts : bool, default=True
        Whether trees may also split on a date's hour, weekday, day and month.
    target_statistics : bool, default=True
        Whether a column of over 32 categories is split by each category's smoothed, out-of-fold mean of `y`.
    category_pairs : "auto", None, or a list of pairs of columns, such as [("user", "item")], default="auto"
        The pairs of categorical columns whose combinations get target statistics. Give each column by its name, or as
        an integer by its position. "auto" tries some if it also chooses the rounds.
    category_counts : "auto", True or False, default="auto"
        Whether trees may also split on how many rows have a category, wherever they use target statistics. "auto" tries
        that if it also chooses the rounds.
    text_scores : bool, default=True
        Whether trees split on an out-of-fold linear score of the words in a column of free text.
    device : "auto", "cpu", "cuda", a name such as "cuda:1", or a list of such names, default="auto"
        Where to compute. "auto" uses a GPU for a large table, and for data that is already on one. Several GPUs divide
        a forest's trees, the folds, or the rows to predict or explain among them.
    n_jobs : int but not 0 or None, default=None
        The number of CPU threads. None and -1 use every core that this process may use, and -2 all but one.
    random_state : int >= 0, RandomState or None, default=0
        The seed of every random choice. It is drawn from a `RandomState`, or with None from numpy's global one.
    verbose : int >= 0 or bool, default=0
        Whether to show a progress bar.
    aft_distribution, class_weight
        These are for the other boosters, and must be left out.

    Attributes
    ----------
    device_ : "cpu" or "cuda:N", where the fit ran.
    n_estimators_, learning_rate_ : the number of rounds, and their rate.
    chosen_params_ : what held-out rows chose, as parameters. A blend or a warm start has none.
    search_result_, evals_result_ : the metrics by round, of a search for the rounds and of each measured table.
    best_iteration_, best_score_ : with early stopping, the best round, from 0, and its metric.
    feature_importances_, expected_value_ : each column's fraction of the gain, and the baseline of `shap_values`.
    n_features_in_, feature_names_in_ : the number of columns, and their names if X had any.
    coef_, intercept_, coef_names_ : for "gblinear", the coefficients of the numeric columns, then of each category.

    Examples
    --------
    >>> import gpuboost
    >>> X, y = [[1], [2], [3], [4]] * 50, [10, 10, 20, 20] * 50
    >>> gpuboost.GradientBoostingRegressor().fit(X, y).predict([[1], [4]]).round()
    array([10., 20.])
    """

    _task = REGRESSION
    score = BaseGradientBoosting.score  # or else Regressor's would be found first

    @reads_one_fit
    def predict(self, X: Any, *, base_margin: Any = None, return_std: bool = False) -> Any:
        """Return a float64 prediction for each row, with a column for each of several outputs or quantiles.

        If X is on a GPU, the result is a CuPy array. With `return_std`, which needs `objective="normal"`, it is a pair:
        the means and their standard deviations.
        """
        if not return_std:
            return self._predict(X, base_margin, self._to_predictions)
        if not isinstance(objective := self._require_fit().objective, Normal):
            raise ValueError(f'return_std needs objective="normal", but the model has {objective.name!r}.')
        respond = on_host_scores(lambda scores: [scores[:, 0], objective.find_deviations(scores[:, 1])])
        return tuple(self._predict(X, base_margin, respond))

    @reads_one_fit
    def predict_interval(self, X: Any) -> Any:
        """Return a lower and an upper bound for each row. A fraction `coverage` of new rows have y between them."""
        if (intervals := self._require_fit().intervals) is None:
            raise ValueError("predict_interval needs a model that was fitted with a coverage, such as coverage=0.9.")
        matrix, schema, objective = self._read_matrix(X), self._fitted.schema, self._fitted.objective
        find_bounds: Callable[[np.ndarray], np.ndarray] = intervals.find_bounds
        if schema.exposure is not None:
            find_bounds = partial(
                scale_to_exposures, intervals, objective.parameters[0], take_exposures(matrix, schema)
            )
        return self._run_model(intervals.model, matrix, None, on_host_scores(find_bounds))


@saveable
class GradientBoostingClassifier(ClassifierMixin, BaseGradientBoosting):
    """Gradient boosted trees that minimise log loss, for any number of classes.

    X may be a numpy array, a DataFrame with strings and missing values, a sparse matrix, a CuPy array or a `Dataset`.
    The same data and parameters give the same model, bit for bit, on any device and with any number of threads.

    Parameters
    ----------
    n_estimators : int >= 1 or "auto", default="auto"
        The number of rounds. "auto" finds it on an `eval_set`, or on held-out rows before training on all rows.
    effort : "standard" or "thorough", default="standard"
        "thorough" generates columns, and blends models that see different ones. It takes about three times as long.
    learning_rate : float > 0 or "auto", default="auto"
        The factor on every leaf's value. "auto" is 0.04 to 0.1, rising with the number of rows. It is higher if there
        are many classes, or if `n_estimators` is small.
    max_depth : int >= 0, "auto" or None, default="auto"
        The most levels of splits in a tree. 0 and None mean no limit. "auto" is 5 to 10, rising with the number of
        rows, or 2 to 10 with a survival model's events. If `max_leaves` is given, it sets no limit.
    max_bin : int in [2, 65536], default=256
        The most bins that a column is cut into. At 256 and 65,536, one is kept for missing values.
    min_child_weight : float >= 0, default=0.1
        The least sum of hessians that a leaf may have.
    min_samples_leaf : int >= 1 or "auto", default="auto"
        The fewest rows in a leaf, whatever their weights. "auto" is 1 for a classifier, and otherwise up to 5.
    reg_lambda : float >= 0, default=3.0
        The L2 penalty on leaf values, or on a linear model's coefficients.
    reg_alpha : float >= 0, default=0.0
        The L1 penalty on leaf values, or on a linear model's coefficients.
    gamma : float >= 0, default=0.0
        A split that gains less than this is pruned, unless a split below it is kept.
    max_delta_step : float >= 0 or None, default=None
        The largest absolute value of a leaf, before `learning_rate` is applied. 0 means no limit. None is 0.7 for the
        Poisson, gamma, Tweedie and Cox objectives, and 0 for the others.
    base_score : a number, a sequence or None, default=None
        The prediction before any tree: a value of `y`, the probability of the second of two classes, or one for each
        class. None is the constant with the least loss, but see offsets and custom objectives.
    objective : a name, a function or None, default=None
        The loss to minimise. None is squared error, log loss or Cox's loss. In a ranker, it lets held-out queries
        choose the loss. XGBoost's names work too. A regressor or a classifier also takes a function from `(y_true,
        raw_score)` to `(gradient, hessian)`.
    balance_total : "auto", True or False, default="auto"
        Whether the predictions of the Poisson, gamma and Tweedie objectives are scaled to add up to the training rows'
        `y`. "auto" scales those of gamma and Tweedie.
    max_leaves : int >= 0 but not 1 or None, default=None
        The most leaves in a tree. 0 and None mean no limit. If `max_depth` is given, it applies too.
    grow_policy : "depthwise" or "lossguide", default="depthwise"
        Whether a tree that is limited by `max_leaves` grows level by level, or always by its best split next.
    subsample : float in (0, 1] or "auto", default="auto"
        The chance that a row, or a ranker's query, takes part in a tree. "auto" is 0.7, or 1 with "goss".
    sampling_method : "uniform" or "goss", default="uniform"
        "goss" keeps the rows with the largest gradients, and a random sample of the others at a higher weight.
    top_rate : float in (0, 1] or None, default=None
        The fraction of all rows that "goss" keeps. None is 0.2.
    other_rate : float in (0, 1] or None, default=None
        The fraction of all rows that "goss" samples. None is 0.1.
    colsample_bytree : float in (0, 1], default=1.0
        The fraction of all columns that each round draws.
    colsample_bylevel : float in (0, 1], default=1.0
        The fraction of a tree's columns that each level draws.
    colsample_bynode : float in (0, 1] or "auto", default="auto"
        The fraction of a level's columns that each node draws. "auto" is 0.3, but at least four columns. It is 1 if
        `n_estimators` is a number, or if columns are already sampled by tree or by level, or limited by
        `interaction_constraints`.
    monotone_constraints : a mapping, a sequence or None, default=None
        1 means that the prediction may only rise with a column, -1 that it may only fall, and 0 that it is free. Map
        column names or positions to these, or list one for each column.
    interaction_constraints : a list of lists of columns, or None, default=None
        The columns on a path from the root must all be in one of these lists. An unlisted column is used only alone.
    multi_strategy : "one_output_per_tree", "multi_output_tree" or None, default=None
        Whether a round grows a tree for each output, or one tree with vector leaves. None uses vector leaves if `y` has
        several columns, and grows a tree for each class or quantile.
    booster : "gbtree", "dart" or "gblinear", default="gbtree"
        Whether to boost trees, trees with dropout, or a linear model.
    rate_drop : float in [0, 1] or None, default=None
        The chance that "dart" drops each earlier round. None is 0.1.
    skip_drop : float in [0, 1] or None, default=None
        The chance that a round of "dart" skips the dropout. None is 0.
    one_drop : True, False or None, default=None
        Whether "dart" drops at least one earlier round whenever it does not skip the dropout. None is False.
    normalize_type : "tree", "forest" or None, default=None
        Whether "dart" gives a new round the weight of one dropped round, or of them all. None is "tree".
    sample_type : "uniform", "weighted" or None, default=None
        Whether "dart" drops all rounds equally often, or the heavier ones more often. None is "uniform".
    class_weight : "balanced", a mapping from labels to weights, or None, default=None
        A classifier's factor on the weights of each class's rows, in training and wherever log loss is measured.
    eval_metric : a name, a function, a scorer, a list of those, or None, default=None
        What to measure after each round. None is the objective's own metric. A function maps `(y_true, prediction)` to
        a number. It is minimised, unless it has `greater_is_better = True` or is a `*_score` of scikit-learn.
    early_stopping_rounds : int >= 1 or None, default=None
        The fit stops when the last metric on the last `eval_set`, or else on held-out rows, has not improved for this
        many rounds. The model keeps the rounds up to the best one.
    validation_fraction : float in (0, 1), default=0.1
        The fraction of rows that is held out to choose the number of rounds, and to calibrate the "normal" and "aft"
        objectives, unless an `eval_set` does that. At least this fraction sets the intervals of `coverage`.
    validation_split : "auto", "random", "last", a time column or a scikit-learn splitter, default="auto"
        How the held-out rows are chosen for the rounds, calibration, intervals and a number of folds in `cv`. "auto"
        takes the latest if the rows are in or near the order of a date column, and otherwise random ones. Give a
        column's name or position to take the latest by that column, in whatever order the rows are.
    callbacks : a list of functions, or None, default=None
        Each callback is given every round's `iteration` and `evals_result` in one object. Returning True stops the fit.
    warm_start : bool, default=False
        Whether `fit` adds to the model. `n_estimators` counts all its rounds.
    categorical_features : names, positions, a mask, "from_dtype" or None, default=None
        The columns whose numbers or dates are only categories, such as ids. Other text, and any category dtype, is
        categorical anyway, so "from_dtype" means the same as None.
    calendar_parts : bool, default=True
        Whether trees may also split on a date's hour, weekday, day and month.
    target_statistics : bool, default=True
        Whether a column of over 32 categories is split by each category's smoothed, out-of-fold mean of `y`.
    category_pairs : "auto", None, or a list of pairs of columns, such as [("user", "item")], default="auto"
        The pairs of categorical columns whose combinations get target statistics. Give each column by its name, or as
        an integer by its position. "auto" tries some if it also chooses the rounds.
    category_counts : "auto", True or False, default="auto"
        Whether trees may also split on how many rows have a category, wherever they use target statistics. "auto" tries
        that if it also chooses the rounds.
    text_scores : bool, default=True
        Whether trees split on an out-of-fold linear score of the words in a column of free text.
    device : "auto", "cpu", "cuda", a name such as "cuda:1", or a list of such names, default="auto"
        Where to compute. "auto" uses a GPU for a large table, and for data that is already on one. Several GPUs divide
        a forest's trees, the folds, or the rows to predict or explain among them.
    n_jobs : int but not 0 or None, default=None
        The number of CPU threads. None and -1 use every core that this process may use, and -2 all but one.
    random_state : int >= 0, RandomState or None, default=0
        The seed of every random choice. It is drawn from a `RandomState`, or with None from numpy's global one.
    verbose : int >= 0 or bool, default=0
        Whether to show a progress bar.
    tweedie_variance_power, quantile_alpha, expectile_alpha, huber_slope, aft_distribution, exposure, coverage
        These are for the other boosters, and must be left out.

    Attributes
    ----------
    classes_, n_classes_ : the sorted labels, and their number. The other attributes are the regressor's.

    Examples
    --------
    >>> import gpuboost
    >>> X, y = [[1], [2], [3], [4]] * 50, ["low", "low", "high", "high"] * 50
    >>> gpuboost.GradientBoostingClassifier().fit(X, y).predict([[1], [4]]).tolist()
    ['low', 'high']
    """

    _task = CLASSIFICATION
    score = BaseGradientBoosting.score  # or else ClassifierMixin's would be found first

    @reads_one_fit
    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return the likeliest label of each row. If X is on a GPU and the labels are numbers, it is a CuPy array."""
        return self._predict(X, base_margin, self._to_predictions)

    @reads_one_fit
    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return probabilities, with a column for each of `classes_`. If X is on a GPU, they are a CuPy array."""
        return self._predict(X, base_margin, self._apply_link)

    @reads_one_fit
    def decision_function(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return the raw scores: the log odds of the second of two classes, or else a column for each class."""
        return self._predict(X, base_margin, raw_scores)

    @reads_one_fit
    def staged_predict_proba(self, X: Any, *, base_margin: Any = None) -> Iterator[Any]:
        """Yield what `predict_proba` would give after each round."""
        return self._predict_in_stages(X, base_margin, self._apply_link)

    @reads_one_fit
    def staged_decision_function(self, X: Any, *, base_margin: Any = None) -> Iterator[Any]:
        """Yield what `decision_function` would give after each round."""
        return self._predict_in_stages(X, base_margin, raw_scores)
