"""The estimator for the time to an event, where the times of some rows are censored."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from gpuboost.boosting.booster import Fitted
from gpuboost.data.labels import Inputs, read_labels
from gpuboost.data.tables.placement import on_host
from gpuboost.data.targets import read_named_numbers
from gpuboost.estimators.base import saveable
from gpuboost.estimators.boosting import BaseGradientBoosting, raw_scores
from gpuboost.estimators.snapshots import reads_one_fit
from gpuboost.limits import check_sizes
from gpuboost.objectives.aft import Aft
from gpuboost.objectives.base import SURVIVAL
from gpuboost.objectives.concordance import find_concordance
from gpuboost.objectives.survival import Survival
from gpuboost.trees.prediction import on_host_scores


@saveable
class GradientBoostingSurvival(BaseGradientBoosting):
    """Gradient boosted trees for a censored time to an event: Cox's model, or accelerated failure time.

    y is a table with the columns `event` and `time`, or scikit-survival's structured array. For `objective="aft"` its
    columns may be `lower` and `upper`. X is as for the other boosters, and the model is the same on any device.

    Parameters
    ----------
    n_estimators : int >= 1 or "auto", default="auto"
        Boosting rounds. "auto" finds them on held-out rows and then trains on all, or follows an `eval_set`.
    effort : "standard" or "thorough", default="standard"
        "thorough" generates columns, tries several settings and blends the best, in about ten times as long.
    learning_rate : float > 0 or "auto", default="auto"
        Multiplies every leaf's value. "auto" is 0.04 to 0.1 by the number of rows, and more for many classes or few
        given rounds.
    max_depth : int >= 0, "auto" or None, default="auto"
        Levels of splits. 0 and None are unlimited. "auto" is 5 to 10 by the number of rows, 2 to 10 by that of a
        survival model's events, or unlimited with `max_leaves`.
    max_bin : int in [2, 65536], default=256
        The most bins for a column's values. 256 and 65,536 include the bin for missing values.
    min_child_weight : float >= 0, default=0.1
        The least sum of hessians in a leaf.
    min_samples_leaf : int >= 1 or "auto", default="auto"
        The fewest rows in a leaf, whatever their weights. "auto" is up to 5 for a regressor, and 1 for classes.
    reg_lambda : float >= 0, default=3.0
        The L2 penalty on leaf values, or on a linear model's coefficients.
    reg_alpha : float >= 0, default=0.0
        The L1 penalty on the same.
    gamma : float >= 0, default=0.0
        Splits that gain less are pruned, from the leaves up: a weak split above a strong one stays.
    max_delta_step : float >= 0 or None, default=None
        The largest size of a leaf's value before `learning_rate`. 0 is no limit. None is 0.7 for the Poisson, gamma,
        Tweedie and Cox objectives, and otherwise 0.
    base_score : a number, a sequence or None, default=None
        The prediction before any tree: a target value, the second of two classes' probability, or a probability for
        each class. None is the constant of least loss, but see offsets and custom objectives.
    objective : a name, a function or None, default=None
        The loss. None is squared error, log loss, NDCG or Cox's. XGBoost's names work too. A regressor's or a
        classifier's function maps `(y_true, raw_score)` to `(gradient, hessian)`.
    tweedie_variance_power : float in [1, 2] or None, default=None
        For `objective="tweedie"`. None is 1.5.
    quantile_alpha : a number above 0 and below 1, a rising list of such, or None, default=None
        For `objective="quantile"`. None is 0.5. Several quantiles give a column each, and never cross.
    expectile_alpha : float in (0, 1) or None, default=None
        For `objective="expectile"`: the weight of a prediction that is too low. None is 0.5.
    huber_slope : float > 0 or None, default=None
        For `objective="huber"` and "pseudo_huber": the residual beyond which the loss is linear. None is 1.
    aft_distribution : "normal", "logistic", "extreme" or None, default=None
        For `objective="aft"`: the noise in the log time. None is "normal".
    coverage : float in (0, 1) or None, default=None
        For a regressor: the fraction of new rows that `predict_interval` is to cover. It costs a second fit.
    balance_total : "auto", True or False, default="auto"
        For the Poisson, gamma and Tweedie objectives: whether the predictions are scaled to add up to the training
        rows' `y`. "auto" scales the last two when `n_estimators` is "auto".
    max_leaves : int >= 0 but not 1 or None, default=None
        The most leaves in a tree. 0 and None are unlimited. A given `max_depth` still applies.
    grow_policy : "depthwise" or "lossguide", default="depthwise"
        Which splits `max_leaves` keeps: the shallowest, or always the best one next.
    subsample : float in (0, 1] or "auto", default="auto"
        Each row's chance to take part in a tree, or a ranker's query's. "auto" is 0.7, or 1 under "goss".
    sampling_method : "uniform" or "goss", default="uniform"
        "goss" keeps the rows of largest gradient and an upweighted sample of the others.
    top_rate : float in (0, 1] or None, default=None
        For "goss": the fraction of all rows that is kept. None is 0.2.
    other_rate : float in (0, 1] or None, default=None
        For "goss": the fraction of all rows that is drawn. None is 0.1.
    colsample_bytree : float in (0, 1], default=1.0
        The fraction of all columns for a round's trees.
    colsample_bylevel : float in (0, 1], default=1.0
        The fraction of a tree's columns for a level.
    colsample_bynode : float in (0, 1] or "auto", default="auto"
        The fraction of a level's columns for a node. "auto" is 0.3 but at least four columns, or 1 if columns are
        otherwise sampled or grouped.
    monotone_constraints : a mapping, a sequence or None, default=None
        1 for a column with which the prediction may only rise, and -1 only fall: by name or position, or an entry for
        each column.
    interaction_constraints : a list of lists of columns, or None, default=None
        The columns on a path from the root must all be in one list. An unlisted column is used only alone.
    multi_strategy : "one_output_per_tree", "multi_output_tree" or None, default=None
        A tree for each output, or one with vector leaves. None is vectors for a `y` of several columns, and a tree each
        for classes and quantiles.
    booster : "gbtree", "dart" or "gblinear", default="gbtree"
        Trees, trees with dropout, or a linear model.
    rate_drop : float in [0, 1] or None, default=None
        For "dart": an earlier round's chance to be dropped. None is 0.1.
    skip_drop : float in [0, 1] or None, default=None
        For "dart": a round's chance to drop none. None is 0.
    one_drop : True, False or None, default=None
        For "dart": whether a round that does not skip drops at least one. None is False.
    normalize_type : "tree", "forest" or None, default=None
        For "dart": whether the new round weighs as one dropped round, or as all of them. None is "tree".
    sample_type : "uniform", "weighted" or None, default=None
        For "dart": whether heavier rounds are dropped more often. None is "uniform".
    class_weight : "balanced", a mapping from labels to weights, or None, default=None
        For a classifier: multiplies the rows' weights by class, in training and wherever log loss is measured.
    eval_metric : a name, a function, a scorer, a list of those, or None, default=None
        What to measure after each round. None is the objective's own. A function maps `(y_true, prediction)` to a
        number, and is minimised unless it has `greater_is_better = True` or is a `*_score` of scikit-learn.
    early_stopping_rounds : int >= 1 or None, default=None
        Stop when the last metric of the last `eval_set` has not improved for this many rounds, and keep those up to the
        best.
    validation_fraction : float in (0, 1), default=0.1
        The fraction of rows that early stopping, or the search for the rounds, holds out with no `eval_set`.
    validation_split : "random", "last" or a scikit-learn splitter, default="random"
        Which rows those are. "last" is for rows in time order.
    callbacks : a list of functions, or None, default=None
        Called after each round, with an object that has `iteration` and `evals_result`. Returning True stops the fit.
    warm_start : bool, default=False
        Whether `fit` adds to the model, up to `n_estimators` rounds in all.
    categorical_features : names, positions, a mask, "from_dtype" or None, default=None
        Columns that hold categories although they are numbers. Columns of text or of a category dtype always do, so
        "from_dtype" is None.
    calendar_parts : bool, default=True
        Whether trees may split on a date's hour, weekday, day and month too.
    target_statistics : bool, default=True
        Whether a column of over 32 categories is split by their smoothed, out-of-fold mean target.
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
    scale_ : for "aft", the scale of the noise in the log time. The other attributes are the regressor's.

    Examples
    --------
    >>> import gpuboost
    >>> X, y = [[1], [2]] * 50, {"event": [True, False] * 50, "time": [3, 9] * 50}
    >>> gpuboost.GradientBoostingSurvival().fit(X, y).predict_survival([[1], [2]], [2, 5]).round()
    array([[1., 0.],
           [1., 1.]])
    """

    _task = SURVIVAL

    def _take_on(self, fitted: Fitted) -> None:
        super()._take_on(fitted)
        if isinstance(fitted.objective, Aft):
            self.scale_ = fitted.objective.scale

    @property
    def _objective(self) -> Survival:
        return cast(Survival, self._require_fit().objective)

    @reads_one_fit
    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return a risk for each row, which is higher for a sooner event.

        Under "cox" it is the log hazard ratio, and under "aft" it is minus the centre of the log time.
        """
        return self._predict(X, base_margin, raw_scores)

    @reads_one_fit
    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[Any]:
        """Yield what `predict` would give after each round."""
        return self._predict_in_stages(X, base_margin, raw_scores)

    @reads_one_fit
    def predict_survival(self, X: Any, times: Any, *, base_margin: Any = None) -> Any:
        """Return each row's probability of having had no event by each of `times`, as `[row][time]`."""
        check_sizes("times", times)
        times = np.atleast_1d(on_host(times))
        times = read_named_numbers(times, len(times), "times")
        if not (times >= 0).all():
            raise ValueError(f"times must be 0 or more, but holds {times[~(times >= 0)][0]:g}.")
        objective = self._objective
        return self._predict(
            X, base_margin, on_host_scores(lambda scores: objective.find_survival(scores[:, 0], times))
        )

    @reads_one_fit
    def predict_time(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return each row's median time. Under "cox", a median after the last training event is infinite."""
        objective = self._objective
        return self._predict(X, base_margin, on_host_scores(lambda scores: objective.find_medians(scores[:, 0])))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return Harrell's concordance: 0.5 for chance, and 1 if every earlier event has the higher risk."""
        risks = on_host(self._predict_to_score(X, base_margin))
        labels = read_labels(Inputs(X, y, sample_weight), len(risks), SURVIVAL.read_target)
        concordance = find_concordance(labels, risks if labels.kept_rows is None else risks[labels.kept_rows])
        if concordance is None:
            raise ValueError("y has no event that is known to come before another row's, so there is no pair to score.")
        return concordance
