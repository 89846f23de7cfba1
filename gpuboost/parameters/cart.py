"""The parameters of single trees, forests and AdaBoost. `make docs` writes their docstrings and page from these."""

from numbers import Integral, Real

from gpuboost.limits import MAX_BIN, MAX_ROWS
from gpuboost.parameters.ranges import BOOLEANS, FLAG, SIZE, Choice, Form, Parameter, Range
from gpuboost.parameters.shared import SHARED_PARAMETERS

_MAX_LEARNING_RATE = 1e100  # the sum of AdaBoost's estimator weights must stay finite

_BINS = SHARED_PARAMETERS | {
    "max_bin": Parameter(
        Range(Integral, 2, MAX_BIN, also=(None,)),
        "The most bins that a column is cut into. `None` gives each distinct value its own, up to 65,535 in a column. "
        "With over 128 classes or outputs, that limit falls to 2^23 divided by their number. On a `Dataset`, "
        "`None` uses the bins that it has.",
    ),
}
_GROWTH = _BINS | {
    "criterion": Parameter(
        Choice(("squared_error", "friedman_mse", "poisson")),
        'The measure of impurity. The first two give the same splits. `"poisson"` is for counts, and never predicts 0.',
    ),
    "max_depth": Parameter(Range(Integral, 1, MAX_ROWS, also=(None,)), "The most levels of splits in a tree."),
    "min_samples_split": Parameter(
        Range(Integral, 2, MAX_ROWS, allows_fraction=True), "The fewest rows that a node must have to be split."
    ),
    "min_samples_leaf": Parameter(Range(Integral, 1, MAX_ROWS, allows_fraction=True), "The fewest rows in a leaf."),
    "min_weight_fraction_leaf": Parameter(Range(Real, 0, 0.5), "The least fraction of the total weight in a leaf."),
    "max_features": Parameter(
        Range(Integral, 1, also=("sqrt", "log2", None), allows_fraction=True),
        "How many columns each node draws. `None` is all of them. A node draws more if none of these can split it.",
    ),
    "max_leaf_nodes": Parameter(
        Range(Integral, 2, MAX_ROWS, also=(None,)), "The most leaves in a tree, which then grows best split first."
    ),
    "min_impurity_decrease": Parameter(
        SIZE, "A split must lower the tree's weighted impurity by this much. At 0, even a split with no gain is made."
    ),
    "monotonic_cst": Parameter(
        Form("a sequence, a mapping or None"),
        "1 means that the prediction may only rise with a column, and -1 that it may only fall. List one for each "
        "column, or map names to them. This constrains one numeric target, or the second of two classes' probability.",
    ),
}
FOR_CLASSES = {
    "criterion": Parameter(Choice(("gini", "entropy", "log_loss", "misclassification")), "The measure of impurity."),
    "class_weight": Parameter(
        Form(
            '"balanced", a mapping, a list of mappings, or None',
            lambda value: not isinstance(value, str) or value == "balanced",
        ),
        "The factor on the weights of each class's rows. If `y` has several columns, give a mapping for each.",
    ),
}
FOR_CLASSES_IN_FORESTS = FOR_CLASSES | {
    "class_weight": Parameter(
        Form('"balanced", "balanced_subsample", a mapping, a list of mappings, or None'),
        'The factor on the weights of each class\'s rows. `"balanced_subsample"` balances the classes among the rows '
        "that each tree drew. If `y` has several columns, give a mapping for each.",
    ),
}
TREE_PARAMETERS = _GROWTH | {
    "splitter": Parameter(
        Choice(("best", "random")), "Whether a node tries every cut of each column, or one that it draws at random."
    ),
    "ccp_alpha": Parameter(
        Range(Real, 0, also=("cv",)),
        'Pruning removes a branch unless it lowers the impurity by more than this for each leaf that it adds. `"cv"` '
        "chooses the value with the least cross-validated error. Among equally good trees it takes the smallest.",
    ),
    "prune_criterion": Parameter(
        Choice(("misclassification", None)), "The impurity that pruning goes by. `None` is `criterion`."
    ),
    "ccp_rule": Parameter(
        Choice(("least_error", "one_standard_error")),
        'Whether `ccp_alpha="cv"` takes the best tree, or the smallest that is within one standard error of the best.',
    ),
    "ccp_folds": Parameter(
        Range(Integral, 2, also=(None,), limit="MAX_FOLDS"), 'The number of folds for `ccp_alpha="cv"`. `None` is 10.'
    ),
    "missing": Parameter(
        Choice(("learned", "surrogate")),
        'Where a row goes if a split\'s column is missing in it. `"learned"` sends it to the side that was best for '
        'such rows in training. `"surrogate"` follows the splits on other columns that agree most with that split.',
    ),
    "max_surrogates": Parameter(
        Range(Integral, 1, 100, also=(None,)), "The most surrogates that a split keeps. `None` is 5."
    ),
}
FOREST_PARAMETERS = _GROWTH | {
    "n_estimators": Parameter(Range(Integral, 1, limit="MAX_ESTIMATORS"), "The number of trees."),
    "ccp_alpha": Parameter(SIZE, "Pruning removes a branch unless it lowers the impurity by more than this per leaf."),
    "bootstrap": Parameter(
        FLAG, "Whether rows are drawn with replacement. A row's chance is then in proportion to its weight."
    ),
    "max_samples": Parameter(
        Range(Integral, 1, MAX_ROWS, also=(None,), allows_fraction=True),
        "How many rows each tree draws. `None` is as many as there are. Without `bootstrap`, the rows are distinct, "
        "all are equally likely, and they keep their weights.",
    ),
    "oob_score": Parameter(
        Form("True, False or a function", lambda value: isinstance(value, BOOLEANS) or callable(value)),
        "Whether to score the forest by predicting each row with the trees that did not draw it. The score is R² or "
        "accuracy, unless this is a function of `(y_true, y_pred)`.",
    ),
    "voting": Parameter(
        Choice(("soft", "hard")),
        "Whether `predict` and `predict_proba` average the members' probabilities, or their votes.",
    ),
    "warm_start": Parameter(FLAG, "Whether `fit` adds to the forest, up to `n_estimators` trees in all."),
}
ADABOOST_PARAMETERS = _BINS | {
    "estimator": Parameter(
        Form("a classifier, or None"),
        "The classifier to boost. `None` is a tree with one split. Any other than gpuboost's `DecisionTreeClassifier` "
        "is boosted by scikit-learn, and must take `sample_weight`.",
    ),
    "n_estimators": Parameter(Range(Integral, 1), "The most trees to grow."),
    "learning_rate": Parameter(Range(Real, 0, _MAX_LEARNING_RATE, excluded=(0,)), "The factor on each tree's vote."),
    "resample": Parameter(
        FLAG, "Whether each tree grows on a sample of rows that is drawn by weight, and not on all the weighted rows."
    ),
}
