"""What the boosting estimators share: their parameters, the fit, and reading a table to predict."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from gpuboost.boosting.boosters import check_booster, name_booster
from gpuboost.boosting.defaults import is_auto
from gpuboost.boosting.linear import LinearModel
from gpuboost.boosting.sampling import choose_features
from gpuboost.boosting.training import Fitted, fit_estimator, read_training
from gpuboost.boosting.tree_booster import Settings
from gpuboost.data.schema import Schema
from gpuboost.data.table import Matrix
from gpuboost.estimators.explaining import NoTreesError
from gpuboost.estimators.inputs import read_eval_sets, read_margins
from gpuboost.estimators.restarting import restarts_on_cpu
from gpuboost.estimators.tree_model import TreeModel
from gpuboost.explain.ensemble import Ensemble, Link
from gpuboost.explain.report import Section
from gpuboost.formulas.losses import QUANTILE
from gpuboost.formulas.workspace import Rules
from gpuboost.io import states
from gpuboost.objectives.base import LossOptions, Objective, Target, check_margin_width
from gpuboost.parameters.ranges import check_parameters, read_gradient_rates
from gpuboost.trees.forest import Forest
from gpuboost.trees.grower import Shape
from gpuboost.trees.prediction import Response, predict, predict_in_stages, predict_linear


class BaseGradientBoosting(TreeModel):
    _fitted: Fitted
    coef_: np.ndarray
    intercept_: Any

    def __init__(
        self,
        *,
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_depth: int | str | None = "auto",
        max_bin: int = 256,
        min_child_weight: float = 0.1,
        min_samples_leaf: int | str = "auto",
        reg_lambda: float = 3.0,
        reg_alpha: float = 0.0,
        gamma: float = 0.0,
        max_delta_step: float | None = None,
        base_score: Any = None,
        objective: Any = None,
        tweedie_variance_power: float | None = None,
        quantile_alpha: Any = None,
        huber_slope: float | None = None,
        max_leaves: int | None = None,
        grow_policy: str = "depthwise",
        subsample: float | str = "auto",
        sampling_method: str = "uniform",
        top_rate: float | None = None,
        other_rate: float | None = None,
        colsample_bytree: float = 1.0,
        colsample_bylevel: float = 1.0,
        colsample_bynode: float | str = "auto",
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        multi_strategy: str | None = None,
        booster: str = "gbtree",
        rate_drop: float | None = None,
        skip_drop: float | None = None,
        one_drop: bool | None = None,
        normalize_type: str | None = None,
        sample_type: str | None = None,
        class_weight: Any = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float = 0.1,
        callbacks: Any = None,
        warm_start: bool = False,
        categorical_features: Any = None,
        target_statistics: bool = True,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_bin = max_bin
        self.min_child_weight = min_child_weight
        self.min_samples_leaf = min_samples_leaf
        self.reg_lambda = reg_lambda
        self.reg_alpha = reg_alpha
        self.gamma = gamma
        self.max_delta_step = max_delta_step
        self.base_score = base_score
        self.objective = objective
        self.tweedie_variance_power = tweedie_variance_power
        self.quantile_alpha = quantile_alpha
        self.huber_slope = huber_slope
        self.max_leaves = max_leaves
        self.grow_policy = grow_policy
        self.subsample = subsample
        self.sampling_method = sampling_method
        self.top_rate = top_rate
        self.other_rate = other_rate
        self.colsample_bytree = colsample_bytree
        self.colsample_bylevel = colsample_bylevel
        self.colsample_bynode = colsample_bynode
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.multi_strategy = multi_strategy
        self.booster = booster
        self.rate_drop = rate_drop
        self.skip_drop = skip_drop
        self.one_drop = one_drop
        self.normalize_type = normalize_type
        self.sample_type = sample_type
        self.class_weight = class_weight
        self.eval_metric = eval_metric
        self.early_stopping_rounds = early_stopping_rounds
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.warm_start = warm_start
        self.categorical_features = categorical_features
        self.target_statistics = target_statistics
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @restarts_on_cpu
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
    ) -> Self:
        """Train on a table or a `Dataset`. If this fails, an earlier fit is left as it was.

        Rows of weight zero are dropped, and weights whose mean is below 1 are scaled to a mean of 1. `base_margin`
        is added to the raw scores, as the log of an exposure is. `eval_set` lists (X, y) pairs to measure after
        each round; the last two arguments have an entry for each pair.
        """
        self._check_parameters()
        eval_sets = read_eval_sets(eval_set, sample_weight_eval_set, base_margin_eval_set, base_margin is not None)
        earlier = self._fit_to_continue()
        with ExitStack() as clean_up:
            training = read_training(self, X, y, sample_weight, base_margin, earlier, clean_up, eval_sets)
            fitted = fit_estimator(self, training, earlier, clean_up)
        return self._adopt(fitted)

    def _check_parameters(self) -> None:
        check_parameters(vars(self))
        check_booster(self)
        if self.warm_start and is_auto(self.n_estimators):
            raise ValueError('warm_start needs a number for n_estimators, not "auto".')

    def _fit_to_continue(self) -> Fitted | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        if self.booster != (booster := name_booster(self._fitted.model)):
            raise ValueError(f"warm_start cannot change booster, which was {booster!r}.")
        self._check_continuation(self.n_estimators_, int(self.n_estimators), self.max_bin)
        return self._fitted

    def _adopt(self, fitted: Fitted) -> Self:
        self._take_on(fitted)
        self.n_estimators_: int = fitted.model.n_rounds
        self.learning_rate_ = fitted.learning_rate
        if isinstance(fitted.model, LinearModel):
            coefficients, intercepts = fitted.model.in_user_units()
            is_single = len(intercepts) == 1 and fitted.classes is None
            self.coef_, self.intercept_ = (coefficients[0], intercepts[0]) if is_single else (coefficients, intercepts)
            self.coef_names_ = np.array(fitted.model.terms.list_names(), dtype=object)
        if fitted.classes is not None:
            self.classes_, self.n_classes_ = fitted.classes, len(fitted.classes)
        if fitted.history is not None:
            self.evals_result_ = fitted.history
        if fitted.search is not None:
            self.search_result_ = fitted.search
        if fitted.best is not None:
            self.best_iteration_, self.best_score_ = fitted.best.iteration, fitted.best.score
        return self

    @property
    def _forest(self) -> Forest:
        if isinstance(self._fitted.model, LinearModel):
            raise NoTreesError('This model has no trees: it was fitted with booster="gblinear". See its coef_.')
        return self._fitted.model

    def _make_ensemble(self) -> Ensemble:
        fitted, forest = self._fitted, self._forest
        objective, n_scores = fitted.objective, len(forest.base_scores)
        link: Link = "exp" if objective.has_log_link else "sorted" if objective.has_several_quantiles else "identity"
        names = [f"y{output}" if n_scores > 1 else "" for output in range(n_scores)]
        if fitted.classes is not None:
            link, names = (
                "logistic" if n_scores < len(fitted.classes) else "softmax",
                list(map(str, fitted.classes[-n_scores:])),
            )
        elif objective.has_several_quantiles:
            names = [f"quantile {level:g}" for level in objective.parameters]
        return Ensemble(forest, forest, fitted.schema, names, link)

    def _number_leaves(self) -> Forest:
        forest, trees = self._forest, self._forest.trees.copy()
        numbers = np.arange(len(forest.nodes)) - np.repeat(
            np.cumsum(trees["n_nodes"]) - trees["n_nodes"], trees["n_nodes"]
        )
        trees["output"] = np.arange(len(trees))
        return Forest(
            np.zeros(len(trees)), trees, forest.nodes, numbers[:, None] * 1.0, forest.left_levels, forest.levels
        )

    def _own_values(self, tree: int) -> tuple[np.ndarray, list[str]]:
        ensemble = self._ensemble
        return ensemble.forest.values[ensemble.roots[tree] :], ensemble.score_names[
            ensemble.forest.trees["output"][tree] :
        ]

    def _describe_training(self) -> Section:
        fitted = self._fitted
        rows = [
            ("Objective", fitted.objective.name),
            ("Rounds", f"{self.n_estimators_:,} at rate {fitted.learning_rate:.3g}"),
        ]
        for metric, values in (fitted.search or {}).items():
            rows.append((f"Held-out {metric}", f"{values[min(self.n_estimators_, len(values)) - 1]:.6g}"))
        for table, metrics in (fitted.history or {}).items():
            rows += [
                (f"{table} {metric}", f"{values[: self.n_estimators_][-1]:.6g}") for metric, values in metrics.items()
            ]
        return rows

    def _write_fit(self) -> dict[str, Any]:
        return states.write_booster(self._fitted)

    def _restore(self, state: dict[str, Any]) -> Self:
        return self._adopt(states.read_booster(state, is_classifier(self)))

    def _read_target(
        self, y: Any, n_rows: int, kept_rows: np.ndarray | None, classes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The kept rows' targets as float64, and the classes that they number: the given ones, if any."""
        raise NotImplementedError

    def _pose(self, target: Target, classes: np.ndarray | None) -> tuple[Objective, Target]:
        """The objective for these training rows, and the rows as it weighs them."""
        raise NotImplementedError

    def _loss_options(self) -> LossOptions:
        return LossOptions(self.tweedie_variance_power, self.quantile_alpha, self.huber_slope)

    def _settings(self, schema: Schema, objective: Objective, seed: int) -> Settings:
        """Of an estimator that has been settled."""
        shares = (float(self.colsample_bytree), float(self.colsample_bylevel), float(self.colsample_bynode))
        choice = choose_features(schema, shares, self.monotone_constraints, self.interaction_constraints)
        if choice.has_directions and objective.n_classes and len(objective.base_scores) > 1:
            raise ValueError("monotone_constraints cannot hold under softmax, where every class moves the others.")
        if self.booster == "gblinear" and objective.code == QUANTILE:
            raise ValueError(f'booster="gblinear" needs a smooth loss, which {objective.name!r} is not. Try "huber".')
        step_limit = objective.step_limit if self.max_delta_step is None else self.max_delta_step
        penalties = (self.reg_lambda, self.reg_alpha, step_limit, self.min_child_weight, self.min_samples_leaf)
        return Settings(
            learning_rate=float(self.learning_rate),
            shape=Shape(
                int(self.max_depth or 0) or None, int(self.max_leaves or 0) or None, self.grow_policy == "lossguide"
            ),
            rules=Rules(*map(float, penalties)),
            gamma=float(self.gamma),
            subsample=float(self.subsample),
            gradient_rates=read_gradient_rates(vars(self)),
            choice=choice,
            seed=seed,
            has_vector_leaves=self.multi_strategy == "multi_output_tree"
            if self.multi_strategy
            else objective.is_multi_output,
            shares=shares,
            uses_statistics=bool(self.target_statistics),
        )

    def _read_table(self, X: Any, base_margin: Any) -> tuple[Matrix, np.ndarray | None]:
        """Also returns the scores to start from, unless they are just the base scores."""
        matrix = self._read_matrix(X)
        margins = read_margins(base_margin, matrix.shape[0], None)
        if margins is None:
            return matrix, None
        check_margin_width(margins, len(self._fitted.model.base_scores))
        return matrix, self._fitted.model.base_scores + margins

    def _predict(self, X: Any, base_margin: Any, respond: Response) -> Any:
        matrix, start = self._read_table(X, base_margin)
        if isinstance(model := self._fitted.model, LinearModel):
            return next(predict_linear(model, model.path[-1:], matrix, start, respond))
        return predict(model, matrix, start, respond, self.device, self.n_jobs)

    def _predict_in_stages(self, X: Any, base_margin: Any, respond: Response) -> Iterator[Any]:
        matrix, start = self._read_table(X, base_margin)
        if isinstance(model := self._fitted.model, LinearModel):
            return predict_linear(model, model.path, matrix, start, respond)
        return predict_in_stages(model, matrix, start, respond, model.trees_per_round, self.n_jobs)
