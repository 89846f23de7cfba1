"""Random forests, with scikit-learn's names."""

from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import hstack
from sklearn.base import is_classifier

from gpuboost.backends.choice import DeviceChoice
from gpuboost.cart.config import ForestConfig
from gpuboost.cart.training import train_forest
from gpuboost.data.labels import Inputs
from gpuboost.data.tables.placement import on_host
from gpuboost.estimators.base import restarts_if_refused, saveable
from gpuboost.estimators.cart import CartClassifier, CartModel, CartRegressor
from gpuboost.estimators.decision_trees import BaseDecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gpuboost.estimators.members import HasMembers, Members
from gpuboost.estimators.snapshots import reads_one_fit
from gpuboost.estimators.tree_view import mark_paths
from gpuboost.parameters.cart import FOR_CLASSES_IN_FORESTS, FOREST_PARAMETERS


class BaseForest(HasMembers, CartModel):
    _config_type = ForestConfig
    warm_start: bool

    @restarts_if_refused
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees, on a table or a `Dataset`. If this fails, an earlier fit is left as it was."""
        parameters = self._read_parameters()
        earlier = self._fitted.as_saved() if self.warm_start and self.__sklearn_is_fitted__() else None
        config = self._make_config(parameters, earlier)
        if earlier is not None:
            self._check_continuation(earlier, len(earlier.carts), config.n_estimators, config.bin_limit)
        return self._adopt(train_forest(config, Inputs(X, y, sample_weight), earlier))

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
