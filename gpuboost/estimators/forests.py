"""Random forests, with scikit-learn's names."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import hstack
from sklearn.base import is_classifier

from gpuboost.backends.choice import DeviceChoice
from gpuboost.cart.config import ForestConfig
from gpuboost.cart.training import train_forest
from gpuboost.data.labels import Inputs
from gpuboost.data.tables.names import read_directions
from gpuboost.data.tables.placement import on_host
from gpuboost.estimators.base import reads_one_fit, saveable
from gpuboost.estimators.cart import CartClassifier, CartModel, CartRegressor
from gpuboost.estimators.decision_trees import BaseDecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gpuboost.estimators.members import HasMembers, Members
from gpuboost.estimators.tree_view import mark_paths
from gpuboost.parameters.cart import FOR_CLASSES_IN_FORESTS, FOREST_PARAMETERS
from gpuboost.trees.order import keeps_directions


class BaseForest(HasMembers, CartModel):
    _config_type = ForestConfig
    monotonic_cst: Any
    warm_start: bool

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees, on a table or a `Dataset`. If this fails, an earlier fit is left as it was."""
        inputs = Inputs(X, y, sample_weight)
        earlier = self._fitted.as_saved() if self.warm_start and self.__sklearn_is_fitted__() else None
        facts = {} if earlier is None else {"n_earlier": len(earlier.carts), "breaks_order": self._breaks_order()}
        call = self._read_call(inputs, earlier=earlier, **facts)
        return self._adopt(self._train(partial(train_forest, earlier=earlier), call.parameters, inputs, earlier))

    def _breaks_order(self) -> bool:
        """Whether the fitted trees break `monotonic_cst`, which constrains the last of a leaf's values."""
        if self.monotonic_cst is None:
            return False
        forest, schema = self._fitted.make_summing_forest(), self._fitted.schema
        directions = read_directions(self.monotonic_cst, schema, "monotonic_cst")
        return not keeps_directions(replace(forest, values=forest.values[:, -1:]), schema, directions)

    @property
    def estimator_(self) -> BaseDecisionTree:
        self._require_fit()
        tree = DecisionTreeClassifier() if is_classifier(self) else DecisionTreeRegressor()
        shared = {name: getattr(self, name) for name in tree.get_params() if hasattr(self, name)}
        if isinstance(shared.get("class_weight"), str):  # a single tree has no "balanced_subsample"
            shared["class_weight"] = "balanced"
        return tree.set_params(**shared)

    @property
    @reads_one_fit
    def estimators_(self) -> Members:
        return Members(self.estimator_, self._fitted)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        fitted = self._require_fit()
        if fitted.draws is None:
            raise AttributeError("estimators_samples_ is unknown, as the fits of a warm start drew rows differently.")
        samples = map(fitted.draws.list_rows, range(len(fitted.carts)))
        return [rows if fitted.kept_rows is None else fitted.kept_rows[rows] for rows in samples]

    @reads_one_fit
    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """Return a sparse `[row][node]` matrix of the nodes that rows pass, and where each tree's columns start."""
        leaves = on_host(self.apply(X))
        carts = self._fitted.carts
        starts = np.cumsum([0, *(len(cart.nodes) for cart in carts)])
        return hstack(list(map(mark_paths, carts, leaves.T)), format="csr"), starts


@saveable
class RandomForestRegressor(CartRegressor, BaseForest):
    """The mean of many trees, each grown on a sample of the rows.

    Parameters
    ----------
    n_estimators : int >= 1, default=100
        The number of trees.
    criterion : "squared_error", "friedman_mse" or "poisson", default="squared_error"
        The measure of impurity. The first two give the same splits. "poisson" is for counts, and never predicts 0.
    max_depth : int >= 1 or None, default=None
        The most levels of splits in a tree.
    min_samples_split : int >= 2 or a float fraction, default=2
        The fewest rows that a node must have to be split.
    min_samples_leaf : int >= 1 or a float fraction, default=1
        The fewest rows in a leaf.
    min_weight_fraction_leaf : float in [0, 0.5], default=0.0
        The least fraction of the total weight in a leaf.
    max_features : int >= 1, a float fraction, "sqrt", "log2" or None, default=1.0
        How many columns each node draws. None is all of them. A node draws more if none of these can split it.
    max_leaf_nodes : int >= 2 or None, default=None
        The most leaves in a tree, which then grows best split first.
    min_impurity_decrease : float >= 0, default=0.0
        A split must lower the tree's weighted impurity by this much. At 0, even a split with no gain is made.
    bootstrap : bool, default=True
        Whether rows are drawn with replacement. A row's chance is then in proportion to its weight.
    max_samples : int >= 1, a float fraction or None, default=None
        How many rows each tree draws. None is as many as there are. Without `bootstrap`, the rows are distinct, all are
        equally likely, and they keep their weights.
    oob_score : True, False or a function, default=False
        Whether to score the forest by predicting each row with the trees that did not draw it. The score is R² or
        accuracy, unless this is a function of `(y_true, y_pred)`.
    warm_start : bool, default=False
        Whether `fit` adds to the forest, up to `n_estimators` trees in all.
    ccp_alpha : float >= 0, default=0.0
        Pruning removes a branch unless it lowers the impurity by more than this per leaf.
    monotonic_cst : a sequence, a mapping or None, default=None
        1 means that the prediction may only rise with a column, and -1 that it may only fall. List one for each column,
        or map names to them. This constrains one numeric target, or the second of two classes' probability.
    max_bin : int in [2, 65536] or None, default=256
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
    estimators_, estimators_samples_ : the trees, read-only, and the rows that each drew.
    oob_score_, oob_prediction_ : under `oob_score`, the out-of-bag score and predictions. A row that every tree
        drew is predicted as NaN.
    oob_errors_ : the out-of-bag mean squared error, or fraction of mistakes, after each tree.
    device_, n_features_in_, feature_names_in_, n_outputs_ : where the fit ran, and the columns of X and y.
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
class RandomForestClassifier(CartClassifier, BaseForest):
    """The vote of many trees, each grown on a sample of the rows and with some of the columns.

    Parameters
    ----------
    n_estimators : int >= 1, default=100
        The number of trees.
    criterion : "gini", "entropy", "log_loss" or "misclassification", default="gini"
        The measure of impurity.
    max_depth : int >= 1 or None, default=None
        The most levels of splits in a tree.
    min_samples_split : int >= 2 or a float fraction, default=2
        The fewest rows that a node must have to be split.
    min_samples_leaf : int >= 1 or a float fraction, default=1
        The fewest rows in a leaf.
    min_weight_fraction_leaf : float in [0, 0.5], default=0.0
        The least fraction of the total weight in a leaf.
    max_features : int >= 1, a float fraction, "sqrt", "log2" or None, default="sqrt"
        How many columns each node draws. None is all of them. A node draws more if none of these can split it.
    max_leaf_nodes : int >= 2 or None, default=None
        The most leaves in a tree, which then grows best split first.
    min_impurity_decrease : float >= 0, default=0.0
        A split must lower the tree's weighted impurity by this much. At 0, even a split with no gain is made.
    bootstrap : bool, default=True
        Whether rows are drawn with replacement. A row's chance is then in proportion to its weight.
    max_samples : int >= 1, a float fraction or None, default=None
        How many rows each tree draws. None is as many as there are. Without `bootstrap`, the rows are distinct, all are
        equally likely, and they keep their weights.
    oob_score : True, False or a function, default=False
        Whether to score the forest by predicting each row with the trees that did not draw it. The score is R² or
        accuracy, unless this is a function of `(y_true, y_pred)`.
    warm_start : bool, default=False
        Whether `fit` adds to the forest, up to `n_estimators` trees in all.
    voting : "soft" or "hard", default="soft"
        Whether `predict` and `predict_proba` average the members' probabilities, or their votes.
    class_weight : "balanced", "balanced_subsample", a mapping, a list of mappings, or None, default=None
        The factor on the weights of each class's rows. "balanced_subsample" balances the classes among the rows that
        each tree drew. If `y` has several columns, give a mapping for each.
    ccp_alpha : float >= 0, default=0.0
        Pruning removes a branch unless it lowers the impurity by more than this per leaf.
    monotonic_cst : a sequence, a mapping or None, default=None
        1 means that the prediction may only rise with a column, and -1 that it may only fall. List one for each column,
        or map names to them. This constrains one numeric target, or the second of two classes' probability.
    max_bin : int in [2, 65536] or None, default=256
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
    classes_, n_classes_ : the sorted labels, and their number.
    oob_decision_function_ : under `oob_score`, the out-of-bag probabilities. The other attributes are the regressor's.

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
