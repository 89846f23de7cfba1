"""Single trees, with scikit-learn's names."""

from typing import Any, Literal, Self

import numpy as np
from sklearn.utils import Bunch

from gpuboost.backends.choice import DeviceChoice
from gpuboost.cart.config import TreeConfig
from gpuboost.cart.training import find_pruning_path, train_tree
from gpuboost.data.labels import Inputs
from gpuboost.data.tables.placement import on_host
from gpuboost.estimators.base import reads_one_fit, saveable
from gpuboost.estimators.cart import CartClassifier, CartModel, CartRegressor
from gpuboost.estimators.tree_view import TreeView, mark_paths, view_tree
from gpuboost.parameters.cart import FOR_CLASSES, TREE_PARAMETERS


class BaseDecisionTree(CartModel):
    _config_type = TreeConfig

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow and prune the tree, on a table or a `Dataset`. If this fails, an earlier fit is left as it was."""
        inputs = Inputs(X, y, sample_weight)
        return self._adopt(self._train(train_tree, self._read_call(inputs).parameters, inputs))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Return the `ccp_alphas` at which pruning removes each branch, and the remaining leaves' `impurities`."""
        inputs = Inputs(X, y, sample_weight)
        path = self._train(find_pruning_path, self._read_call(inputs, warns=False).parameters, inputs)
        return Bunch(ccp_alphas=path.alphas, impurities=path.risks)

    @property
    @reads_one_fit
    def tree_(self) -> TreeView:
        return view_tree(self._require_fit(), self)

    def get_depth(self) -> int:
        """Return the largest number of splits between the root and a leaf."""
        return int(self._require_fit().carts[0].trees["depth"][0])

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return len(self._require_fit().carts[0].nodes) // 2 + 1

    @reads_one_fit
    def apply(self, X: Any) -> Any:
        """Return the leaf that each row reaches."""
        leaves = super().apply(X)
        return leaves.reshape(len(leaves))

    @reads_one_fit
    def decision_path(self, X: Any) -> Any:
        """Return a sparse `[row][node]` matrix, with a 1 for each node that a row passes."""
        leaves = on_host(self.apply(X))
        return mark_paths(self._fitted.carts[0], leaves)


@saveable
class DecisionTreeRegressor(CartRegressor, BaseDecisionTree):
    """A CART tree for one or several numeric targets.

    Parameters
    ----------
    criterion : "squared_error", "friedman_mse" or "poisson", default="squared_error"
        The measure of impurity. The first two give the same splits. "poisson" is for counts, and never predicts 0.
    splitter : "best" or "random", default="best"
        Whether a node tries every cut of each column, or one that it draws at random.
    max_depth : int >= 1 or None, default=None
        The most levels of splits in a tree.
    min_samples_split : int >= 2 or a float fraction, default=2
        The fewest rows that a node must have to be split.
    min_samples_leaf : int >= 1 or a float fraction, default=1
        The fewest rows in a leaf.
    min_weight_fraction_leaf : float in [0, 0.5], default=0.0
        The least fraction of the total weight in a leaf.
    max_features : int >= 1, a float fraction, "sqrt", "log2" or None, default=None
        How many columns each node draws. None is all of them. A node draws more if none of these can split it.
    max_leaf_nodes : int >= 2 or None, default=None
        The most leaves in a tree, which then grows best split first.
    min_impurity_decrease : float >= 0, default=0.0
        A split must lower the tree's weighted impurity by this much. At 0, even a split with no gain is made.
    ccp_alpha : float >= 0 or "cv", default=0.0
        Pruning removes a branch unless it lowers the impurity by more than this for each leaf that it adds. "cv"
        chooses the value with the least cross-validated error. Among equally good trees it takes the smallest.
    ccp_folds : int >= 2 or None, default=None
        The number of folds for `ccp_alpha="cv"`. None is 10.
    ccp_rule : "least_error" or "one_standard_error", default="least_error"
        Whether `ccp_alpha="cv"` takes the best tree, or the smallest that is within one standard error of the best.
    missing : "learned" or "surrogate", default="learned"
        Where a row goes if a split's column is missing in it. "learned" sends it to the side that was best for such
        rows in training. "surrogate" follows the splits on other columns that agree most with that split.
    max_surrogates : int in [1, 100] or None, default=None
        The most surrogates that a split keeps. None is 5.
    monotonic_cst : a sequence, a mapping or None, default=None
        1 means that the prediction may only rise with a column, and -1 that it may only fall. List one for each column,
        or map names to them. This constrains one numeric target, or the second of two classes' probability.
    max_bin : int in [2, 65536] or None, default=None
        The most bins that a column is cut into. None gives each distinct value its own, up to 65,535 in a column. With
        over 128 classes or outputs, that limit falls to 2^23 divided by their number. On a `Dataset`, None uses the
        bins that it has.
    categorical_features : names, positions, a mask, "from_dtype" or None, default=None
        The columns whose numbers or dates are only categories, such as ids. Other text, and any category dtype, is
        categorical anyway, so "from_dtype" means the same as None.
    device : "auto", "cpu", "cuda", a name such as "cuda:1", or a list of such names, default="auto"
        Where to compute. "auto" uses a GPU for a large table, and for data that is already on one. Several GPUs divide
        a forest's trees, the folds, or the rows to predict or explain among them.
    n_jobs : int but not 0 or None, default=None
        The number of CPU threads. None and -1 use every core that this process may use, and -2 all but one.
    random_state : int >= 0, RandomState or None, default=0
        The seed of every random choice. It is drawn from a `RandomState`, or with None from numpy's global one.
    verbose : int >= 0 or bool, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    tree_ : a read-only view of the nodes.
    ccp_alpha_ : the alpha at which the tree was pruned.
    cv_results_ : under "cv", the `ccp_alphas` that were tried, with their `errors`, `standard_errors` and `n_leaves`.
    device_, n_features_in_, feature_names_in_, n_outputs_ : where the fit ran, and the columns of X and y.
    feature_importances_ : each column's fraction of the fall in impurity.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.DecisionTreeRegressor().fit([[1], [2], [3], [4]] * 9, [10, 10, 20, 20] * 9).predict([[1], [4]])
    array([10., 20.])
    """

    _parameter_table = TREE_PARAMETERS

    def __init__(
        self,
        *,
        criterion: Literal["squared_error", "friedman_mse", "poisson"] = "squared_error",
        splitter: Literal["best", "random"] = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | Literal["sqrt", "log2"] | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float | Literal["cv"] = 0.0,
        ccp_folds: int | None = None,
        ccp_rule: Literal["least_error", "one_standard_error"] = "least_error",
        missing: Literal["learned", "surrogate"] = "learned",
        max_surrogates: int | None = None,
        monotonic_cst: Any = None,
        max_bin: int | None = None,
        categorical_features: Any = None,
        device: DeviceChoice = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())


@saveable
class DecisionTreeClassifier(CartClassifier, BaseDecisionTree):
    """A CART tree for one or several columns of labels.

    Parameters
    ----------
    criterion : "gini", "entropy", "log_loss" or "misclassification", default="gini"
        The measure of impurity.
    splitter : "best" or "random", default="best"
        Whether a node tries every cut of each column, or one that it draws at random.
    max_depth : int >= 1 or None, default=None
        The most levels of splits in a tree.
    min_samples_split : int >= 2 or a float fraction, default=2
        The fewest rows that a node must have to be split.
    min_samples_leaf : int >= 1 or a float fraction, default=1
        The fewest rows in a leaf.
    min_weight_fraction_leaf : float in [0, 0.5], default=0.0
        The least fraction of the total weight in a leaf.
    max_features : int >= 1, a float fraction, "sqrt", "log2" or None, default=None
        How many columns each node draws. None is all of them. A node draws more if none of these can split it.
    max_leaf_nodes : int >= 2 or None, default=None
        The most leaves in a tree, which then grows best split first.
    min_impurity_decrease : float >= 0, default=0.0
        A split must lower the tree's weighted impurity by this much. At 0, even a split with no gain is made.
    class_weight : "balanced", a mapping, a list of mappings, or None, default=None
        The factor on the weights of each class's rows. If `y` has several columns, give a mapping for each.
    ccp_alpha : float >= 0 or "cv", default=0.0
        Pruning removes a branch unless it lowers the impurity by more than this for each leaf that it adds. "cv"
        chooses the value with the least cross-validated error. Among equally good trees it takes the smallest.
    prune_criterion : "misclassification" or None, default=None
        The impurity that pruning goes by. None is `criterion`.
    ccp_folds : int >= 2 or None, default=None
        The number of folds for `ccp_alpha="cv"`. None is 10.
    ccp_rule : "least_error" or "one_standard_error", default="least_error"
        Whether `ccp_alpha="cv"` takes the best tree, or the smallest that is within one standard error of the best.
    missing : "learned" or "surrogate", default="learned"
        Where a row goes if a split's column is missing in it. "learned" sends it to the side that was best for such
        rows in training. "surrogate" follows the splits on other columns that agree most with that split.
    max_surrogates : int in [1, 100] or None, default=None
        The most surrogates that a split keeps. None is 5.
    monotonic_cst : a sequence, a mapping or None, default=None
        1 means that the prediction may only rise with a column, and -1 that it may only fall. List one for each column,
        or map names to them. This constrains one numeric target, or the second of two classes' probability.
    max_bin : int in [2, 65536] or None, default=None
        The most bins that a column is cut into. None gives each distinct value its own, up to 65,535 in a column. With
        over 128 classes or outputs, that limit falls to 2^23 divided by their number. On a `Dataset`, None uses the
        bins that it has.
    categorical_features : names, positions, a mask, "from_dtype" or None, default=None
        The columns whose numbers or dates are only categories, such as ids. Other text, and any category dtype, is
        categorical anyway, so "from_dtype" means the same as None.
    device : "auto", "cpu", "cuda", a name such as "cuda:1", or a list of such names, default="auto"
        Where to compute. "auto" uses a GPU for a large table, and for data that is already on one. Several GPUs divide
        a forest's trees, the folds, or the rows to predict or explain among them.
    n_jobs : int but not 0 or None, default=None
        The number of CPU threads. None and -1 use every core that this process may use, and -2 all but one.
    random_state : int >= 0, RandomState or None, default=0
        The seed of every random choice. It is drawn from a `RandomState`, or with None from numpy's global one.
    verbose : int >= 0 or bool, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    classes_, n_classes_ : the sorted labels, and their number. The other attributes are the regressor's.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.DecisionTreeClassifier().fit([[1], [2], [3], [4]] * 9, [0, 0, 1, 1] * 9).predict([[1], [4]])
    array([0, 1])
    """

    _parameter_table = TREE_PARAMETERS | FOR_CLASSES

    def __init__(
        self,
        *,
        criterion: Literal["gini", "entropy", "log_loss", "misclassification"] = "gini",
        splitter: Literal["best", "random"] = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | Literal["sqrt", "log2"] | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float | Literal["cv"] = 0.0,
        prune_criterion: Literal["misclassification"] | None = None,
        ccp_folds: int | None = None,
        ccp_rule: Literal["least_error", "one_standard_error"] = "least_error",
        missing: Literal["learned", "surrogate"] = "learned",
        max_surrogates: int | None = None,
        monotonic_cst: Any = None,
        max_bin: int | None = None,
        categorical_features: Any = None,
        device: DeviceChoice = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())
