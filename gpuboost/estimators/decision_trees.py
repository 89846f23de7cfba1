"""Single trees, with scikit-learn's names."""

from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Bunch

from gpuboost.cart.growing import CartGrower, CartProblem, path_of, prepare_problem
from gpuboost.cart.pruning_folds import try_alphas
from gpuboost.cart.settings import check_cart_parameters, count_folds, read_cart_settings
from gpuboost.cart.tree import Cart
from gpuboost.cart.walking import LeafFinder
from gpuboost.cart.weakest_link import prune_at
from gpuboost.data.dataset import on_host
from gpuboost.estimators.cart import AveragingClassifier, AveragingRegressor, CartModel, CartTraining
from gpuboost.estimators.cart_reference import DATA_PARAMETERS, TREE_PARAMETERS
from gpuboost.estimators.restarting import restarts_on_cpu
from gpuboost.estimators.tree_view import TreeView, mark_paths, view_tree

_REFERENCE = f"""
    Parameters
    ----------
{TREE_PARAMETERS}    splitter : "best"
        "random" is not supported.
    ccp_alpha : float or "cv", default=0
        Weakest-link pruning removes each branch that lowers the risk by no more than this for each leaf it adds.
        "cv" chooses the value of least squared error, or fewest mistakes, by cross-validation.
    prune_criterion : "misclassification" or None, default=None
        Classifier: the risk that pruning weighs. None is `criterion`.
    ccp_folds : int or None, default=None
        The folds for ccp_alpha="cv". None is 10.
    missing : {{"learned", "surrogate"}}, default="learned"
        A row that lacks a split's column takes the side that was best for such rows, or follows the splits on other
        columns that agree most with it.
    max_surrogates : int or None, default=None
        How many of those a split keeps. None is 5.
{DATA_PARAMETERS}    tree_ : a read-only view of the nodes.
    ccp_alpha_, cv_results_ : the alpha that was used; and under "cv", the `ccp_alphas` tried and their `errors`.
"""


class BaseDecisionTree(CartModel):
    ccp_alpha: Any
    ccp_folds: int | None

    @restarts_on_cpu
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow and prune the tree, on a table or a `Dataset`. If this fails, an earlier fit is left as it was."""
        with ExitStack() as clean_up:
            training, problem, grower, cart = self._grow_whole(X, y, sample_weight, clean_up)
            attributes = {"max_features_": problem.settings.n_drawn_features, "ccp_alpha_": self.ccp_alpha}
            path = path_of(cart, problem) if self.ccp_alpha else None
            if path is not None and self.ccp_alpha == "cv":
                finder = LeafFinder(training.backend, training.bins, training.cuts, self.n_jobs)
                trials = try_alphas(grower, finder, problem, path, count_folds(self.ccp_folds, training.bins.n_rows))
                attributes["ccp_alpha_"] = trials.best_alpha
                attributes["cv_results_"] = {"ccp_alphas": trials.alphas, "errors": trials.errors}
        pruned = cart if path is None else prune_at(cart, path, attributes["ccp_alpha_"])
        return self._adopt(self._describe_fit(training, [pruned], attributes=attributes))

    @restarts_on_cpu
    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which pruning removes each branch, and the `impurities` of the leaves that remain."""
        with ExitStack() as clean_up:
            _, problem, _, cart = self._grow_whole(X, y, sample_weight, clean_up)
        path = path_of(cart, problem)
        return Bunch(ccp_alphas=path.alphas, impurities=path.risks)

    def _grow_whole(
        self, X: Any, y: Any, sample_weight: Any, clean_up: ExitStack
    ) -> tuple[CartTraining, CartProblem, CartGrower, Cart]:
        check_cart_parameters(vars(self), is_classifier(self))
        training = self._read_training(X, y, sample_weight, vars(self), None, clean_up)
        n_rows = training.bins.n_rows
        settings = read_cart_settings(vars(self), n_rows, len(training.cuts), training.seed)._replace(ccp_alpha=0.0)
        problem = prepare_problem(training.outcome, settings, training.cuts)
        grower = CartGrower(training.backend, training.bins, problem, 1)
        [[(cart, _)]] = self._show_progress(map(grower.grow, [0], [np.ones((1, n_rows), np.int32)]), 1, training)
        return training, problem, grower, cart

    @property
    def tree_(self) -> TreeView:
        fitted = self._require_fit()
        return view_tree(fitted.carts[0], fitted.value_starts, fitted.levels, self.n_features_in_)

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return int(self._require_fit().carts[0].trees["depth"][0])

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return len(self._require_fit().carts[0].nodes) // 2 + 1

    def apply(self, X: Any) -> Any:
        """The leaf that each row reaches."""
        return self._find_leaves(X, lambda leaves: leaves[:, 0])

    def decision_path(self, X: Any) -> Any:
        """A sparse [row][node] matrix, with a 1 for each node that a row passes."""
        leaves = on_host(self.apply(X))
        return mark_paths(self._fitted.carts[0], leaves)


class DecisionTreeRegressor(AveragingRegressor, BaseDecisionTree):
    __doc__ = f"A CART tree for one or several numeric targets.\n{_REFERENCE}"

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float | str = 0.0,
        ccp_folds: int | None = None,
        missing: str = "learned",
        max_surrogates: int | None = None,
        monotonic_cst: Any = None,
        max_bin: int | None = None,
        categorical_features: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())


class DecisionTreeClassifier(AveragingClassifier, BaseDecisionTree):
    __doc__ = f"A CART tree for one or several columns of labels.\n{_REFERENCE}"

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float | str = 0.0,
        prune_criterion: str | None = None,
        ccp_folds: int | None = None,
        missing: str = "learned",
        max_surrogates: int | None = None,
        monotonic_cst: Any = None,
        max_bin: int | None = None,
        categorical_features: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())
