"""The estimator for the time to an event, where the times of some rows are censored."""

from typing import Any

import numpy as np

from gpuboost.boosting.boosters.base import Fitted
from gpuboost.data.labels import Inputs, read_labels
from gpuboost.data.tables.placement import on_host
from gpuboost.data.targets import read_named_numbers
from gpuboost.estimators.base import reads_one_fit, saveable
from gpuboost.estimators.boosting import BaseGradientBoosting, raw_scores
from gpuboost.limits import check_sizes
from gpuboost.objectives.aft import Aft
from gpuboost.objectives.base import SURVIVAL, Survival
from gpuboost.objectives.concordance import find_concordance
from gpuboost.trees.prediction import on_host_scores


@saveable
class GradientBoostingSurvival(BaseGradientBoosting):
    """Gradient boosted trees for a censored time to an event: Cox's model, or accelerated failure time.

    y is a table with the columns `event` and `time`, or scikit-survival's structured array. For `objective="aft"` its
    columns may be `lower` and `upper`. A column `entry` gives the time at which a row came under observation, if that
    was later than 0. X is as for the other boosters, and the model is the same on any device.

    Parameters
    ----------
    n_estimators : int >= 1 or "auto", default="auto"
        The number of rounds. "auto" finds it on an `eval_set`, or on held-out rows before training on all rows.
    effort : "standard" or "thorough", default="standard"
        "thorough" generates columns, and blends models that see different ones. It takes about three times as long.
    learning_rate : float > 0 or "auto", default="auto"
        The factor on every leaf's value. "auto" is 0.04 to 0.1, rising with the number of rows. It is higher if there
        are many classes, or if `n_estimators` is small.
    max_depth : int >= 0, "auto" or None, default="auto"
        The most levels of splits in a tree. 0 and None mean no limit. "auto" is 5 to 10, rising with the number of
        rows, or 2 to 10 with a survival model's events. If `max_leaves` is given, it sets no limit.
    max_bin : int in [2, 65536], default=256
        The most bins that a column is cut into. At 256 and 65,536, one is kept for missing values.
    min_child_weight : float >= 0, default=0.1
        The least sum of hessians that a leaf may have.
    min_samples_leaf : int >= 1 or "auto", default="auto"
        The fewest rows in a leaf, whatever their weights. "auto" is 1 for a classifier, and otherwise up to 5.
    reg_lambda : float >= 0, default=3.0
        The L2 penalty on leaf values, or on a linear model's coefficients.
    reg_alpha : float >= 0, default=0.0
        The L1 penalty on leaf values, or on a linear model's coefficients.
    gamma : float >= 0, default=0.0
        A split that gains less than this is pruned, unless a split below it is kept.
    max_delta_step : float >= 0 or None, default=None
        The largest absolute value of a leaf, before `learning_rate` is applied. 0 means no limit. None is 0.7 for the
        Poisson, gamma, Tweedie and Cox objectives, and 0 for the others.
    base_score : a number, a sequence or None, default=None
        The prediction before any tree: a value of `y`, the probability of the second of two classes, or one for each
        class. None is the constant with the least loss, but see offsets and custom objectives.
    objective : a name, a function or None, default=None
        The loss to minimise. None is squared error, log loss or Cox's loss. In a ranker, it lets held-out queries
        choose the loss. XGBoost's names work too. A regressor or a classifier also takes a function from `(y_true,
        raw_score)` to `(gradient, hessian)`.
    aft_distribution : "normal", "logistic", "extreme" or None, default=None
        The distribution of the noise in the log of the time, for `objective="aft"`. None is "normal".
    balance_total : "auto", True or False, default="auto"
        Whether the predictions of the Poisson, gamma and Tweedie objectives are scaled to add up to the training rows'
        `y`. "auto" scales those of gamma and Tweedie.
    max_leaves : int >= 0 but not 1 or None, default=None
        The most leaves in a tree. 0 and None mean no limit. If `max_depth` is given, it applies too.
    grow_policy : "depthwise" or "lossguide", default="depthwise"
        Whether a tree that is limited by `max_leaves` grows level by level, or always by its best split next.
    subsample : float in (0, 1] or "auto", default="auto"
        The chance that a row, or a ranker's query, takes part in a tree. "auto" is 0.7, or 1 with "goss".
    sampling_method : "uniform" or "goss", default="uniform"
        "goss" keeps the rows with the largest gradients, and a random sample of the others at a higher weight.
    top_rate : float in (0, 1] or None, default=None
        The fraction of all rows that "goss" keeps. None is 0.2.
    other_rate : float in (0, 1] or None, default=None
        The fraction of all rows that "goss" samples. None is 0.1.
    colsample_bytree : float in (0, 1], default=1.0
        The fraction of all columns that each round draws.
    colsample_bylevel : float in (0, 1], default=1.0
        The fraction of a tree's columns that each level draws.
    colsample_bynode : float in (0, 1] or "auto", default="auto"
        The fraction of a level's columns that each node draws. "auto" is 0.3, but at least four columns. It is 1 if
        `n_estimators` is a number, or if columns are already sampled by tree or by level, or limited by
        `interaction_constraints`.
    monotone_constraints : a mapping, a sequence or None, default=None
        1 means that the prediction may only rise with a column, -1 that it may only fall, and 0 that it is free. Map
        column names or positions to these, or list one for each column.
    interaction_constraints : a list of lists of columns, or None, default=None
        The columns on a path from the root must all be in one of these lists. An unlisted column is used only alone.
    multi_strategy : "one_output_per_tree", "multi_output_tree" or None, default=None
        Whether a round grows a tree for each output, or one tree with vector leaves. None uses vector leaves if `y` has
        several columns, and grows a tree for each class or quantile.
    booster : "gbtree", "dart" or "gblinear", default="gbtree"
        Whether to boost trees, trees with dropout, or a linear model.
    rate_drop : float in [0, 1] or None, default=None
        The chance that "dart" drops each earlier round. None is 0.1.
    skip_drop : float in [0, 1] or None, default=None
        The chance that a round of "dart" skips the dropout. None is 0.
    one_drop : True, False or None, default=None
        Whether "dart" drops at least one earlier round whenever it does not skip the dropout. None is False.
    normalize_type : "tree", "forest" or None, default=None
        Whether "dart" gives a new round the weight of one dropped round, or of them all. None is "tree".
    sample_type : "uniform", "weighted" or None, default=None
        Whether "dart" drops all rounds equally often, or the heavier ones more often. None is "uniform".
    eval_metric : a name, a function, a scorer, a list of those, or None, default=None
        What to measure after each round. None is the objective's own metric. A function maps `(y_true, prediction)` to
        a number. It is minimised, unless it has `greater_is_better = True` or is a `*_score` of scikit-learn.
    early_stopping_rounds : int >= 1 or None, default=None
        The fit stops when the last metric on the last `eval_set`, or else on held-out rows, has not improved for this
        many rounds. The model keeps the rounds up to the best one.
    validation_fraction : float in (0, 1), default=0.1
        The fraction of rows that is held out to choose the number of rounds, and to calibrate the "normal" and "aft"
        objectives, unless an `eval_set` does that. At least this fraction sets the intervals of `coverage`.
    validation_split : "auto", "random", "last", a time column or a scikit-learn splitter, default="auto"
        How the held-out rows are chosen for the rounds, calibration, intervals and a number of folds in `cv`. "auto"
        takes the latest if the rows are in or near the order of a date column, and otherwise random ones. Give a
        column's name or position to take the latest by that column, in whatever order the rows are.
    callbacks : a list of functions, or None, default=None
        Each callback is given every round's `iteration` and `evals_result` in one object. Returning True stops the fit.
    warm_start : bool, default=False
        Whether `fit` adds to the model. `n_estimators` counts all its rounds.
    categorical_features : names, positions, a mask, "from_dtype" or None, default=None
        The columns whose numbers or dates are only categories, such as ids. Other text, and any category dtype, is
        categorical anyway, so "from_dtype" means the same as None.
    calendar_parts : bool, default=True
        Whether trees may also split on a date's hour, weekday, day and month.
    target_statistics : bool, default=True
        Whether a column of over 32 categories is split by each category's smoothed, out-of-fold mean of `y`.
    category_pairs : "auto", None, or a list of pairs of columns, such as [("user", "item")], default="auto"
        The pairs of categorical columns whose combinations get target statistics. Give each column by its name, or as
        an integer by its position. "auto" tries some if it also chooses the rounds.
    category_counts : "auto", True or False, default="auto"
        Whether trees may also split on how many rows have a category, wherever they use target statistics. "auto" tries
        that if it also chooses the rounds.
    text_scores : bool, default=True
        Whether trees split on an out-of-fold linear score of the words in a column of free text.
    device : "auto", "cpu", "cuda", a name such as "cuda:1", or a list of such names, default="auto"
        Where to compute. "auto" uses a GPU for a large table, and for data that is already on one. Several GPUs divide
        a forest's trees, the folds, or the rows to predict or explain among them.
    n_jobs : int but not 0 or None, default=None
        The number of CPU threads. None and -1 use every core that this process may use, and -2 all but one.
    random_state : int >= 0, RandomState or None, default=0
        The seed of every random choice. It is drawn from a `RandomState`, or with None from numpy's global one.
    verbose : int >= 0 or bool, default=0
        Whether to show a progress bar.
    tweedie_variance_power, quantile_alpha, expectile_alpha, huber_slope, exposure, coverage, class_weight
        These are for the other boosters, and must be left out.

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

    @reads_one_fit
    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return a risk for each row, which is higher for a sooner event.

        Under "cox" it is the log hazard ratio, and under "aft" it is minus the centre of the log time.
        """
        return self._predict(X, base_margin, raw_scores)

    @reads_one_fit
    def predict_survival(self, X: Any, times: Any, *, base_margin: Any = None) -> Any:
        """Return each row's probability of having had no event by each of `times`, as `[row][time]`."""
        check_sizes("times", times)
        times = np.atleast_1d(on_host(times))
        times = read_named_numbers(times, len(times), "times")
        if not (times >= 0).all():
            raise ValueError(f"times must be 0 or more, but holds {times[~(times >= 0)][0]:g}.")
        objective: Survival = self._require_fit().objective
        respond = on_host_scores(lambda scores: objective.find_survival(scores[:, 0], times))
        return self._predict(X, base_margin, respond)

    @reads_one_fit
    def predict_time(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return each row's median time. Under "cox", a median after the last training event is infinite."""
        objective: Survival = self._require_fit().objective
        return self._predict(X, base_margin, on_host_scores(lambda scores: objective.find_medians(scores[:, 0])))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return Harrell's concordance: 0.5 for chance, and 1 if every earlier event has the higher risk."""
        risks = on_host(self._predict_to_score(X, base_margin))
        labels = read_labels(Inputs(X, y, sample_weight), len(risks), SURVIVAL.read_target)
        concordance = find_concordance(labels, risks if labels.kept_rows is None else risks[labels.kept_rows])
        if concordance is None:
            raise ValueError("y has no event that is known to come before another row's, so there is no pair to score.")
        return concordance
