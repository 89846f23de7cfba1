"""The parameters of single trees, forests and AdaBoost. `make docs` writes their docstrings and page from these."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from gpuboost.limits import MAX_BIN, MAX_ROWS
from gpuboost.parameters.ranges import BOOLEANS, FLAG, SIZE, Choice, Form, Parameter, Range, check_parameters
from gpuboost.parameters.shared import SHARED_PARAMETERS

_MAX_LEARNING_RATE = 1e100  # the sum of AdaBoost's estimator weights must stay finite

_BINS = SHARED_PARAMETERS | {
    "max_bin": Parameter(
        Range(Integral, 2, MAX_BIN, also=(None,)),
        "The most bins for a column's values. `None` tries every distinct value, up to 65,535 a column. "
        "With over 128 classes or outputs, it is at most 2^23 divided by their number.",
    ),
}
_GROWTH = _BINS | {
    "criterion": Parameter(
        Choice(("squared_error", "friedman_mse", "poisson")),
        'The impurity. The first two choose the same splits. `"poisson"` is for counts, and leaves no leaf at 0.',
    ),
    "max_depth": Parameter(Range(Integral, 1, MAX_ROWS, also=(None,)), "The most levels of splits."),
    "min_samples_split": Parameter(
        Range(Integral, 2, MAX_ROWS, allows_fraction=True), "The fewest rows in a node that is split."
    ),
    "min_samples_leaf": Parameter(Range(Integral, 1, MAX_ROWS, allows_fraction=True), "The fewest rows in a leaf."),
    "min_weight_fraction_leaf": Parameter(Range(Real, 0, 0.5), "The least fraction of the total weight in a leaf."),
    "max_features": Parameter(
        Range(Integral, 1, also=("sqrt", "log2", None), allows_fraction=True),
        "How many columns each node draws; `None` is all. If none of them can split it, it draws more.",
    ),
    "max_leaf_nodes": Parameter(
        Range(Integral, 2, MAX_ROWS, also=(None,)), "The most leaves. With a limit, a tree grows best first."
    ),
    "min_impurity_decrease": Parameter(
        SIZE, "A split must lower the tree's weighted impurity by this much. At 0, an impure node may gain nothing."
    ),
    "monotonic_cst": Parameter(
        Form("a sequence, a mapping or None"),
        "1 for a column with which the prediction may only rise, and -1 only fall: an entry for each column, or by "
        "name. It is for one numeric target, or the second of two classes.",
    ),
}
FOR_CLASSES = {
    "criterion": Parameter(Choice(("gini", "entropy", "log_loss", "misclassification")), "The impurity."),
    "class_weight": Parameter(
        Form(
            '"balanced", a mapping, a list of mappings, or None',
            lambda value: not isinstance(value, str) or value == "balanced",
        ),
        "Multiplies the rows' weights by class. Several outputs take a mapping each.",
    ),
}
FOR_CLASSES_IN_FORESTS = FOR_CLASSES | {
    "class_weight": Parameter(
        Form('"balanced", "balanced_subsample", a mapping, a list of mappings, or None'),
        'Multiplies the rows\' weights by class. `"balanced_subsample"` balances the rows that each tree drew. Several '
        "outputs take a mapping each.",
    ),
}
TREE_PARAMETERS = _GROWTH | {
    "splitter": Parameter(
        Choice(("best", "random")), "Whether a node tries every cut of each column, or one that it draws at random."
    ),
    "ccp_alpha": Parameter(
        Range(Real, 0, also=("cv",)),
        'Pruning removes each branch that lowers the risk by no more than this for each leaf that it adds. `"cv"` '
        "chooses the value of least squared error, or fewest mistakes, by cross-validation, and of equally good "
        "trees the smallest.",
    ),
    "prune_criterion": Parameter(
        Choice(("misclassification", None)), "The risk that pruning weighs. `None` is `criterion`."
    ),
    "ccp_rule": Parameter(
        Choice(("least_error", "one_standard_error")),
        'For `ccp_alpha="cv"`. `"one_standard_error"` takes the smallest tree within a standard error of the best.',
    ),
    "ccp_folds": Parameter(
        Range(Integral, 2, also=(None,), limit="MAX_FOLDS"), 'The folds for `ccp_alpha="cv"`. `None` is 10.'
    ),
    "missing": Parameter(
        Choice(("learned", "surrogate")),
        "A row that lacks a split's column takes the side that was best for such rows, or follows the splits on other "
        "columns that agree most with it.",
    ),
    "max_surrogates": Parameter(
        Range(Integral, 1, 100, also=(None,)), "How many surrogates a split keeps. `None` is 5."
    ),
}
FOREST_PARAMETERS = _GROWTH | {
    "n_estimators": Parameter(Range(Integral, 1, limit="MAX_ESTIMATORS"), "The number of trees."),
    "ccp_alpha": Parameter(SIZE, "Prunes each tree, as it does a single one."),
    "bootstrap": Parameter(
        FLAG, "Whether rows are drawn with replacement. Row and class weights are then their chances."
    ),
    "max_samples": Parameter(
        Range(Integral, 1, MAX_ROWS, also=(None,), allows_fraction=True),
        "The draws for each tree. `None` is as many as there are rows. Without `bootstrap` this is pasting: distinct "
        "rows, drawn evenly, that keep their weights.",
    ),
    "oob_score": Parameter(
        Form("True, False or a function", lambda value: isinstance(value, BOOLEANS) or callable(value)),
        "Whether to predict each row by the trees that left it out. A function of `(y_true, y_pred)` replaces R² or "
        "accuracy.",
    ),
    "voting": Parameter(
        Choice(("soft", "hard")),
        "Whether the members' probabilities are averaged, or their votes, also in `predict_proba`.",
    ),
    "warm_start": Parameter(FLAG, "Whether `fit` adds to the forest, up to `n_estimators` trees in all."),
}
ADABOOST_PARAMETERS = _BINS | {
    "estimator": Parameter(
        Form("a classifier, or None"),
        "What to boost. `None` is a stump. Any but gpuboost's `DecisionTreeClassifier` must take `sample_weight`, and "
        "is boosted by scikit-learn.",
    ),
    "n_estimators": Parameter(Range(Integral, 1), "The most trees."),
    "learning_rate": Parameter(Range(Real, 0, _MAX_LEARNING_RATE, excluded=(0,)), "Multiplies each tree's weight."),
    "resample": Parameter(
        FLAG, "Whether each tree is grown on rows drawn by weight, in place of all rows with their weights."
    ),
}


def check_cart_parameters(parameters: Mapping[str, Any], table: Mapping[str, Parameter]) -> None:
    check_parameters(parameters, table)
    if parameters.get("monotonic_cst") is not None and parameters.get("missing") == "surrogate":
        raise ValueError('monotonic_cst needs missing="learned", as a surrogate split would not keep the order.')
    if parameters.get("max_surrogates") is not None and parameters["missing"] != "surrogate":
        raise ValueError('max_surrogates needs missing="surrogate".')
    if parameters.get("ccp_folds") is not None and parameters["ccp_alpha"] != "cv":
        raise ValueError('ccp_folds needs ccp_alpha="cv".')
    if parameters.get("ccp_rule") == "one_standard_error" and parameters["ccp_alpha"] != "cv":
        raise ValueError('ccp_rule needs ccp_alpha="cv".')
