"""AdaBoost, with scikit-learn's names."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from gpuboost.backends.choice import DeviceChoice
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Array, Backend
from gpuboost.cart.config import AdaBoostConfig
from gpuboost.cart.training import train_adaboost
from gpuboost.data.labels import Inputs
from gpuboost.data.row_order import warn_if_reordered
from gpuboost.estimators.base import reads_one_fit, saveable, score_labels
from gpuboost.estimators.cart import CartClassifier
from gpuboost.estimators.decision_trees import DecisionTreeClassifier
from gpuboost.estimators.explaining import NoTreesError
from gpuboost.estimators.members import HasMembers, Members
from gpuboost.limits import check_limit, check_sizes
from gpuboost.parameters.cart import ADABOOST_PARAMETERS
from gpuboost.parameters.conflicts import ADABOOSTS_OWN
from gpuboost.trees.prediction import Response, predict_in_stages


def _respond_on_host(respond: Response, decisions: np.ndarray) -> Any:
    with open_backend("cpu", 1) as host:
        return respond(host, np.ascontiguousarray(np.column_stack([decisions])))


@saveable
class AdaBoostClassifier(HasMembers, CartClassifier):
    """A weighted vote of small trees, each grown on the mistakes of those before it (SAMME).

    It stops early at a tree that is perfect, or no better than chance.

    Parameters
    ----------
    estimator : a classifier, or None, default=None
        The classifier to boost. None is a tree with one split. Any other than gpuboost's `DecisionTreeClassifier` is
        boosted by scikit-learn, and must take `sample_weight`.
    n_estimators : int >= 1, default=50
        The most trees to grow.
    learning_rate : float > 0, default=1.0
        The factor on each tree's vote.
    resample : bool, default=False
        Whether each tree grows on a sample of rows that is drawn by weight, and not on all the weighted rows.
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
    estimators_ : the trees, read-only.
    estimator_weights_, estimator_errors_ : each tree's weight and weighted error. After an early stop, they are
        padded with 0 and 1 to `n_estimators`, if that is at most a million.
    ensemble_errors_ : the error of all trees so far on the training rows, after each tree.
    sample_weight_ : the rows' weights after the last tree, which add up to 1. Outliers have the largest.
    classes_, n_classes_ : the sorted labels, and their number.
    device_, n_features_in_, feature_names_in_, n_outputs_ : where the fit ran, and the columns of X and y.
    feature_importances_ : each column's fraction of the fall in impurity.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.AdaBoostClassifier().fit([[1], [2], [3], [4]] * 9, [0, 0, 1, 1] * 9).predict([[1], [4]])
    array([0, 1])
    """

    _parameter_table = ADABOOST_PARAMETERS
    _config_type = AdaBoostConfig
    _takes_several_outputs = False
    estimator: Any

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        resample: bool = False,
        max_bin: int | None = 256,
        categorical_features: Any = None,
        device: DeviceChoice = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees, on a table or a `Dataset`. If this fails, an earlier fit is left as it was."""
        inputs, delegates = Inputs(X, y, sample_weight), not isinstance(self.estimator, DecisionTreeClassifier | None)
        parameters = self._read_call(inputs, delegates=delegates).parameters
        if delegates:
            return self._boost_by_scikit_learn(parameters, inputs)
        tree = self._make_tree()._read_call(Inputs(None, None), is_in_adaboost=True)
        return self._adopt(self._train(train_adaboost, tree.parameters | parameters, inputs))

    def _boost_by_scikit_learn(self, parameters: dict[str, Any], inputs: Inputs) -> Self:
        # Imported here, as it would slow down `import gpuboost`. It comes from the private module because a program
        # may have replaced `sklearn.ensemble.AdaBoostClassifier` with gpuboost's class.
        from sklearn.ensemble._weight_boosting import AdaBoostClassifier as ScikitAdaBoost

        settings = {name: parameters[name] for name in ("n_estimators", "learning_rate", "random_state")}
        n_estimators = int(settings["n_estimators"])
        check_limit("With another estimator than a tree, n_estimators is", n_estimators, "", "MAX_ESTIMATORS")
        check_sizes("X", inputs.X, "MAX_COLUMNS")
        warn_if_reordered(**inputs._asdict())
        boosted = ScikitAdaBoost(self.estimator, **settings).fit(inputs.X, inputs.y, inputs.sample_weight)
        self._forget_fit()
        self.__dict__.update({name: value for name, value in vars(boosted).items() if name.endswith("_")})
        self.scikit_learn_ = boosted
        self.n_outputs_ = 1
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _require_fit(self) -> Any:
        if hasattr(self, "scikit_learn_"):
            raise NoTreesError("This needs gpuboost's DecisionTreeClassifier as the AdaBoost's estimator.")
        return super()._require_fit()

    def _predict(self, X: Any, respond: Response) -> Any:
        if hasattr(self, "scikit_learn_"):
            return _respond_on_host(respond, self.scikit_learn_.decision_function(X))
        return super()._predict(X, respond)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Return each column's fraction of a tree's fall in impurity, averaged by the trees' weights."""
        return vars(self).get("scikit_learn_", super()).feature_importances_

    def _make_tree(self) -> DecisionTreeClassifier:
        return DecisionTreeClassifier(max_depth=1) if self.estimator is None else clone(self.estimator)

    @property
    def estimator_(self) -> Any:
        if hasattr(self, "scikit_learn_"):
            return self.scikit_learn_.estimator_
        self._require_fit()
        return self._make_tree().set_params(**{name: vars(self)[name] for name in ADABOOSTS_OWN})

    @property
    @reads_one_fit
    def estimators_(self) -> Any:
        if hasattr(self, "scikit_learn_"):
            return self.scikit_learn_.estimators_
        return Members(self.estimator_, self._fitted)

    def _probability_scale(self) -> float:
        return 1 / max(self.n_classes_ - 1, 1)

    def _probabilities(self, backend: Backend, scores: Array) -> Any:
        scaled = backend.to_host(scores) * self._probability_scale()
        return backend.probabilities(backend.to_device(scaled), self.n_classes_)

    def _decisions(self, backend: Backend, scores: Array) -> Any:
        return scores.reshape(len(scores)) if self.n_classes_ == 2 else scores

    def _predict_in_stages(self, X: Any, respond: Response) -> Iterator[Any]:
        if hasattr(self, "scikit_learn_"):
            return (_respond_on_host(respond, each) for each in self.scikit_learn_.staged_decision_function(X))
        matrix = self._read_for_stages(X)
        divisors = iter(np.cumsum(np.asarray(self._fitted.estimator_weights)).tolist())

        def response(backend: Backend, sums: Array) -> Any:
            return respond(backend, backend.quotients(sums, next(divisors)))

        return predict_in_stages(self._fitted.predictor, matrix, None, response, 1, self.n_jobs)

    @reads_one_fit
    def decision_function(self, X: Any) -> Any:
        """Return the weighted vote, with a column for each class. For two classes it is the second's, from -2 to 2."""
        return self._predict(X, self._decisions)

    @reads_one_fit
    def staged_predict(self, X: Any) -> Iterator[Any]:
        """Yield what `predict` would give after each tree."""
        return self._predict_in_stages(X, self._labels)

    @reads_one_fit
    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """Yield what `predict_proba` would give after each tree."""
        return self._predict_in_stages(X, self._probabilities)

    @reads_one_fit
    def staged_decision_function(self, X: Any) -> Iterator[Any]:
        """Yield what `decision_function` would give after each tree."""
        return self._predict_in_stages(X, self._decisions)

    @reads_one_fit
    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield what `score` would give after each tree."""
        warn_if_reordered(X=X, y=y, sample_weight=sample_weight)
        return (score_labels(y, stage, sample_weight) for stage in self.staged_predict(X))
