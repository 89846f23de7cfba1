"""Random forests, with scikit-learn's names."""

from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import sklearn
from scipy.sparse import hstack
from sklearn.base import is_classifier

from gpuboost.backends.choice import DeviceChoice
from gpuboost.cart.draws import Draws
from gpuboost.cart.fitted import FittedCarts
from gpuboost.cart.forests import grow_forest, grow_on_gpus, pick_classes, predict_out_of_bag
from gpuboost.cart.growing import prepare_problem
from gpuboost.cart.packing import PackedCarts, list_packed
from gpuboost.cart.settings import read_cart_settings
from gpuboost.cart.training import BY_SAMPLE, CartTraining
from gpuboost.data.labels import Inputs
from gpuboost.data.tables.placement import on_host
from gpuboost.estimators.base import restarts_if_refused, saveable
from gpuboost.estimators.cart import (
    AveragingClassifier,
    AveragingRegressor,
    CartModel,
    name_classes,
)
from gpuboost.estimators.decision_trees import BaseDecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gpuboost.estimators.members import HasMembers, Members
from gpuboost.estimators.snapshots import reads_one_fit
from gpuboost.estimators.tree_view import mark_paths
from gpuboost.parameters.cart import FOR_CLASSES_IN_FORESTS, FOREST_PARAMETERS
from gpuboost.warning import warn

_NOTABLY_FEW_DISTINCT = 0.9  # of the rows


class BaseForest(HasMembers, CartModel):
    n_estimators: int
    bootstrap: bool
    max_samples: Any
    oob_score: Any
    warm_start: bool

    @restarts_if_refused
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees, on a table or a `Dataset`. If this fails, an earlier fit is left as it was."""
        self._check_parameters()
        earlier = self._fitted.as_saved() if self.warm_start and self.__sklearn_is_fitted__() else None
        if earlier is not None:
            self._check_continuation(earlier, len(earlier.carts), self.n_estimators, self._bin_limit)
        with ExitStack() as clean_up:
            training = self._read_training(Inputs(X, y, sample_weight), vars(self), earlier, clean_up)
            outcome = training.outcome
            draws = self._plan_draws(training)
            carts = list_packed(earlier.carts if earlier else ())
            is_traceable = earlier is None or _draw_alike(draws, earlier.draws)
            if self.oob_score and not is_traceable:
                raise ValueError(
                    "With warm_start, oob_score needs the rows, weights and max_samples of the earlier fits."
                )
            settings = read_cart_settings(vars(self), training)
            outcome = outcome._replace(weights=np.ones(draws.n_rows)) if draws.replaces else outcome
            balances = self._balances_each_sample
            settings = settings._replace(shuffles_features=True)
            problem = prepare_problem(outcome, settings, training.cuts, draws.n_draws, reweighs=balances)
            trees = range(len(carts), int(self.n_estimators))
            task = training.backend, training.bins, problem, draws, trees, balances, self.n_jobs, clean_up
            if trees and len(training.devices) > 1:
                grown = dict(self._show_progress(grow_on_gpus(training.devices, *task), len(trees), training.devices))
                carts += [grown[tree] for tree in trees]
            elif trees:
                carts += self._show_progress(grow_forest(*task), len(trees), training.devices)
            fitted = training.describe_fit(
                PackedCarts(carts),
                votes_hard=vars(self).get("voting") == "hard",
                cuts=training.table.cuts,
                draws=draws if is_traceable else None,
                kept_rows=training.labels.kept_rows,
            )
            if len(training.devices) > 1:  # the first may have been left out since
                fitted = replace(fitted, device=training.table.choose_device(self.device))
            if self.oob_score:
                fitted = replace(fitted, attributes=self._judge_out_of_bag(fitted, training, draws))
        return self._adopt(fitted)

    def _plan_draws(self, training: CartTraining) -> Draws:
        n_rows = training.bins.n_rows
        weights = training.outcome.weights
        given = self.max_samples
        n_draws = (
            n_rows if given is None else int(given) if isinstance(given, Integral) else max(int(given * n_rows), 1)
        )
        if n_draws > n_rows and not self.bootstrap:
            raise ValueError(f"Without bootstrap, max_samples cannot exceed the {n_rows} rows, but is {given}.")
        chances = weights if self.bootstrap and (weights != weights[0]).any() else None
        draws = Draws(n_rows, n_draws, bool(self.bootstrap), training.seed, chances)
        if self.oob_score and draws.takes_every_row:
            raise ValueError("oob_score needs rows to be left out: set bootstrap=True, or a smaller max_samples.")
        return draws

    def _judge_out_of_bag(self, fitted: FittedCarts, training: CartTraining, draws: Draws) -> dict[str, Any]:
        keys = training.table.key_copies(training.labels).holdout_keys
        if keys is not None and len(np.unique(keys)) < _NOTABLY_FEW_DISTINCT * len(keys):
            warn(
                "X has copies of rows, so a row that is out of bag may have a copy that is in it, and oob_score_ is "
                "too good. Drop the copies, or give them as sample_weight."
            )
        finder = training.make_finder(self.n_jobs, for_held_out_rows=True)
        outcome = training.outcome
        values, errors = predict_out_of_bag(fitted.carts, fitted.votes_hard, draws, finder, outcome)
        is_judged = ~np.isnan(values[:, 0])
        warn_of_unjudged_rows(is_judged)
        truth = outcome.values[is_judged]
        predicted = values[is_judged]
        spread = training.spread(values, np.nan)
        if fitted.classes is None:
            name = "oob_prediction_"
            metric = sklearn.metrics.r2_score
        else:
            name = "oob_decision_function_"
            metric = _fraction_all_right
            positions = truth.astype(np.intp), pick_classes(predicted, fitted.value_starts)
            truth, predicted = (name_classes(fitted.classes, each) for each in positions)
        if outcome.values.shape[1] == 1:
            truth, predicted = truth.reshape(-1), predicted.reshape(-1)
            spread = spread[:, 0] if fitted.classes is None else spread
        elif fitted.classes is not None:
            spread = _stack_outputs(spread, fitted.value_starts)
        metric = self.oob_score if callable(self.oob_score) else metric
        return {
            name: spread,
            "oob_errors_": errors,
            "oob_score_": float(metric(truth, predicted)) if len(truth) else np.nan,
        }

    @property
    def estimator_(self) -> BaseDecisionTree:
        self._require_fit()
        tree = DecisionTreeClassifier() if is_classifier(self) else DecisionTreeRegressor()
        tree.set_params(**{name: vars(self)[name] for name in tree.get_params() if name in vars(self)})
        return tree.set_params(class_weight="balanced") if self._balances_each_sample else tree

    @property
    def _balances_each_sample(self) -> bool:
        return isinstance(given := vars(self).get("class_weight"), str) and given == BY_SAMPLE

    @property
    @reads_one_fit
    def estimators_(self) -> Members:
        return Members(self.estimator_, self._fitted)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        fitted = self._require_fit()
        if fitted.draws is None:
            raise AttributeError("estimators_samples_ is unknown, as the fits of a warm start drew in different ways.")
        samples = map(fitted.draws.list_rows, range(len(fitted.carts)))
        return [rows if fitted.kept_rows is None else fitted.kept_rows[rows] for rows in samples]

    @reads_one_fit
    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """A sparse `[row][node]` matrix of the nodes that each row passes, and where each tree's columns start."""
        leaves = on_host(self.apply(X))
        carts = self._fitted.carts
        starts = np.cumsum([0, *(len(cart.nodes) for cart in carts)])
        return hstack(list(map(mark_paths, carts, leaves.T)), format="csr"), starts


def warn_of_unjudged_rows(is_judged: np.ndarray) -> None:
    if n_unjudged := np.count_nonzero(~is_judged):
        warn(
            f"{n_unjudged} of {len(is_judged)} rows were never out of bag. Their predictions are NaN, and oob_score_ "
            "leaves them out. Raise n_estimators."
        )


def _fraction_all_right(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.mean((truth == predicted).reshape(len(truth), -1).all(axis=1)))


def _draw_alike(draws: Draws, other: Draws | None) -> bool:
    return other is not None and all(
        np.array_equal(np.asarray(a), np.asarray(b)) for a, b in zip(draws, other, strict=True)
    )


def _stack_outputs(probabilities: np.ndarray, value_starts: np.ndarray) -> np.ndarray:
    """As `[row][class][output]`, with zeros beyond an output's classes."""
    width = np.diff(value_starts).max()
    parts = np.split(probabilities, value_starts[1:-1], axis=1)
    return np.stack([np.pad(part, [(0, 0), (0, width - part.shape[1])]) for part in parts], axis=2)


@saveable
class RandomForestRegressor(AveragingRegressor, BaseForest):
    """The mean of many trees, each grown on a sample of the rows.

    Parameters
    ----------
    n_estimators : int >= 1, default=100
        The number of trees.
    criterion : "squared_error", "friedman_mse" or "poisson", default="squared_error"
        The impurity. The first two choose the same splits. "poisson" is for counts, and leaves no leaf at 0.
    max_depth : int >= 1 or None, default=None
        The most levels of splits.
    min_samples_split : int >= 2 or a float fraction, default=2
        The fewest rows in a node that is split.
    min_samples_leaf : int >= 1 or a float fraction, default=1
        The fewest rows in a leaf.
    min_weight_fraction_leaf : float in [0, 0.5], default=0.0
        The least fraction of the total weight in a leaf.
    max_features : int >= 1, a float fraction, "sqrt", "log2" or None, default=1.0
        How many columns each node draws; None is all. If none of them can split it, it draws more.
    max_leaf_nodes : int >= 2 or None, default=None
        The most leaves. With a limit, a tree grows best first.
    min_impurity_decrease : float >= 0, default=0.0
        A split must lower the tree's weighted impurity by this much. At 0, an impure node may gain nothing.
    bootstrap : bool, default=True
        Whether rows are drawn with replacement. Row and class weights are then their chances.
    max_samples : int >= 1, a float fraction or None, default=None
        The draws for each tree. None is as many as there are rows. Without `bootstrap` this is pasting: distinct rows,
        drawn evenly, that keep their weights.
    oob_score : True, False or a function, default=False
        Whether to predict each row by the trees that left it out. A function of `(y_true, y_pred)` replaces R² or
        accuracy.
    warm_start : bool, default=False
        Whether `fit` adds to the forest, up to `n_estimators` trees in all.
    ccp_alpha : float >= 0, default=0.0
        Prunes each tree, as it does a single one.
    monotonic_cst : a sequence, a mapping or None, default=None
        1 for a column with which the prediction may only rise, and -1 only fall: an entry for each column, or by name.
        It is for one numeric target, or the second of two classes.
    max_bin : int in [2, 65536] or None, default=256
        The most bins for a column's values. None tries every distinct value, up to 65,535 a column. With over 128
        classes or outputs, it is at most 2^23 divided by their number.
    categorical_features : names, positions, a mask, "from_dtype" or None, default=None
        Columns that hold categories although they are numbers. Columns of text or of a category dtype always do, so
        "from_dtype" is None.
    device : "auto", "cpu", "cuda", a name such as "cuda:1", or a list of such names, default="auto"
        Where to work. "auto" takes a GPU for a large table, and for data that is already on one. Several GPUs divide a
        forest's trees, folds, and the rows to predict or explain.
    n_jobs : int but not 0 or None, default=None
        CPU threads. None and -1 are all the cores that this process may use, and -2 all but one.
    random_state : int >= 0, RandomState or None, default=0
        Seeds every random choice. A `RandomState` gives a seed, and None draws one from numpy.
    verbose : int >= 0 or bool, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    estimators_, estimators_samples_ : the trees, read-only, and the rows that each drew.
    oob_score_, oob_prediction_ : with `oob_score`. A row that no tree left out has NaN.
    oob_errors_ : the out-of-bag mean squared error, or fraction of mistakes, after each tree.
    device_, n_features_in_, feature_names_in_, n_outputs_ : where the fit ran, and on what.
    feature_importances_ : each column's fraction of the fall in impurity.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.RandomForestRegressor().fit([[1], [2], [3], [4]] * 9, [10, 10, 20, 20] * 9).predict([[1], [4]])
    array([10., 20.])
    """

    _parameter_table = FOREST_PARAMETERS

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Literal["squared_error", "friedman_mse", "poisson"] = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | Literal["sqrt", "log2"] | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        max_bin: int | None = 256,
        categorical_features: Any = None,
        device: DeviceChoice = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())


@saveable
class RandomForestClassifier(AveragingClassifier, BaseForest):
    """The vote of many trees, each grown on a sample of the rows and with some of the columns.

    Parameters
    ----------
    n_estimators : int >= 1, default=100
        The number of trees.
    criterion : "gini", "entropy", "log_loss" or "misclassification", default="gini"
        The impurity.
    max_depth : int >= 1 or None, default=None
        The most levels of splits.
    min_samples_split : int >= 2 or a float fraction, default=2
        The fewest rows in a node that is split.
    min_samples_leaf : int >= 1 or a float fraction, default=1
        The fewest rows in a leaf.
    min_weight_fraction_leaf : float in [0, 0.5], default=0.0
        The least fraction of the total weight in a leaf.
    max_features : int >= 1, a float fraction, "sqrt", "log2" or None, default="sqrt"
        How many columns each node draws; None is all. If none of them can split it, it draws more.
    max_leaf_nodes : int >= 2 or None, default=None
        The most leaves. With a limit, a tree grows best first.
    min_impurity_decrease : float >= 0, default=0.0
        A split must lower the tree's weighted impurity by this much. At 0, an impure node may gain nothing.
    bootstrap : bool, default=True
        Whether rows are drawn with replacement. Row and class weights are then their chances.
    max_samples : int >= 1, a float fraction or None, default=None
        The draws for each tree. None is as many as there are rows. Without `bootstrap` this is pasting: distinct rows,
        drawn evenly, that keep their weights.
    oob_score : True, False or a function, default=False
        Whether to predict each row by the trees that left it out. A function of `(y_true, y_pred)` replaces R² or
        accuracy.
    warm_start : bool, default=False
        Whether `fit` adds to the forest, up to `n_estimators` trees in all.
    voting : "soft" or "hard", default="soft"
        Whether the members' probabilities are averaged, or their votes, also in `predict_proba`.
    class_weight : "balanced", "balanced_subsample", a mapping, a list of mappings, or None, default=None
        Multiplies the rows' weights by class. "balanced_subsample" balances the rows that each tree drew. Several
        outputs take a mapping each.
    ccp_alpha : float >= 0, default=0.0
        Prunes each tree, as it does a single one.
    monotonic_cst : a sequence, a mapping or None, default=None
        1 for a column with which the prediction may only rise, and -1 only fall: an entry for each column, or by name.
        It is for one numeric target, or the second of two classes.
    max_bin : int in [2, 65536] or None, default=256
        The most bins for a column's values. None tries every distinct value, up to 65,535 a column. With over 128
        classes or outputs, it is at most 2^23 divided by their number.
    categorical_features : names, positions, a mask, "from_dtype" or None, default=None
        Columns that hold categories although they are numbers. Columns of text or of a category dtype always do, so
        "from_dtype" is None.
    device : "auto", "cpu", "cuda", a name such as "cuda:1", or a list of such names, default="auto"
        Where to work. "auto" takes a GPU for a large table, and for data that is already on one. Several GPUs divide a
        forest's trees, folds, and the rows to predict or explain.
    n_jobs : int but not 0 or None, default=None
        CPU threads. None and -1 are all the cores that this process may use, and -2 all but one.
    random_state : int >= 0, RandomState or None, default=0
        Seeds every random choice. A `RandomState` gives a seed, and None draws one from numpy.
    verbose : int >= 0 or bool, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    classes_, n_classes_ : the sorted labels, and their number.
    oob_decision_function_ : in place of `oob_prediction_`. The other attributes are the regressor's.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.RandomForestClassifier().fit([[1], [2], [3], [4]] * 9, [0, 0, 1, 1] * 9).predict([[1], [4]])
    array([0, 1])
    """

    _parameter_table = FOREST_PARAMETERS | FOR_CLASSES_IN_FORESTS

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Literal["gini", "entropy", "log_loss", "misclassification"] = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | Literal["sqrt", "log2"] | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        voting: Literal["soft", "hard"] = "soft",
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        max_bin: int | None = 256,
        categorical_features: Any = None,
        device: DeviceChoice = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())
