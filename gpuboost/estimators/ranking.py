"""The estimator that ranks the rows of each query."""

from typing import Any, ClassVar, Self

import numpy as np

from gpuboost.boosting.training_data import choose_eval_pairs, list_eval_sets
from gpuboost.data.labels import Inputs, read_labels
from gpuboost.data.tables.placement import on_host
from gpuboost.estimators.base import explains_unknown_keywords, reads_one_fit, saveable
from gpuboost.estimators.boosting import BaseGradientBoosting, raw_scores
from gpuboost.objectives.base import RANKING
from gpuboost.objectives.query_metrics import read_query_metric
from gpuboost.objectives.ranking import check_relevance


@saveable
class GradientBoostingRanker(BaseGradientBoosting):
    """Gradient boosted trees that put the most relevant rows of each query first (LambdaMART).

    X may be a numpy array, a DataFrame with strings and missing values, a sparse matrix, a CuPy array or a `Dataset`.
    The same data and parameters give the same model, bit for bit, on any device and with any number of threads.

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
    tweedie_variance_power, quantile_alpha, expectile_alpha, huber_slope, aft_distribution, exposure, coverage
        These are for the other boosters, and must be left out.
    class_weight
        These are for the other boosters, and must be left out.

    Attributes
    ----------
    n_estimators_ : the number of rounds. The other attributes are the regressor's too.

    Examples
    --------
    >>> import gpuboost
    >>> X, y, qid = [[1], [2], [3]] * 50, [0, 2, 1] * 50, [row // 3 for row in range(150)]
    >>> model = gpuboost.GradientBoostingRanker().fit(X, y, qid=qid)
    >>> (-model.predict([[1], [2], [3]])).argsort().tolist()
    [1, 2, 0]
    """

    _task = RANKING
    __metadata_request__fit: ClassVar = {"base_margin": True, "groups": True, "qid": True}
    __metadata_request__score: ClassVar = {"base_margin": True, "qid": True}

    @explains_unknown_keywords
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        group: Any = None,
        base_margin: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        eval_group: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
    ) -> Self:
        """Train on a table. If this fails, an earlier fit is left as it was.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix, GPU array or Dataset of shape (n_rows, n_columns)
        y : array of shape (n_rows,)
            Grades of relevance from 0 to 31. Higher is better.
        sample_weight : array of shape (n_rows,) or (n_queries,), optional
            A weight for each query needs each query's rows to be adjacent. Rows of weight zero are dropped.
        qid : array of shape (n_rows,)
            Each row's query: any labels, in any order.
        group : array of shape (n_queries,)
            In place of `qid`, the number of rows of each query in turn.
        base_margin : array of shape (n_rows,), optional
            Added to the scores.
        groups : array of shape (n_rows,), optional
            Labels of queries that belong together, such as a person's. A group is held out whole, as a query always is.
        eval_set : list of (X, y) pairs, optional
            Measured after each round.
        eval_qid, eval_group, sample_weight_eval_set, base_margin_eval_set : list, optional
            An entry for each pair of `eval_set`. Either `eval_qid` or `eval_group` is needed.
        X_val, y_val, sample_weight_val, qid_val : optional
            In place of an `eval_set` of one pair. A `Pipeline` with `transform_input=["X_val"]` transforms it.
        """
        pairs, weights = choose_eval_pairs(eval_set, sample_weight_eval_set, X_val, y_val, sample_weight_val)
        queries = eval_qid if qid_val is None else [qid_val], eval_group
        eval_sets = list_eval_sets(pairs, weights, base_margin_eval_set, queries)
        return self._fit(Inputs(X, y, sample_weight, base_margin, groups, (qid, group)), eval_sets)

    @reads_one_fit
    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return a score for each row, as a CuPy array if X is on a GPU. Within a query, the highest ranks first."""
        return self._predict(X, base_margin, raw_scores)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        group: Any = None,
        base_margin: Any = None,
        metric: str = "ndcg@10",
    ) -> float:
        """Return the queries' mean `metric`: "ndcg", "map" or "mrr", with or without a cutoff such as "@10"."""
        scores = on_host(self._predict_to_score(X, base_margin))
        return score_ranks(scores, Inputs(X, y, sample_weight, queries=(qid, group)), metric)


def score_ranks(scores: np.ndarray, inputs: Inputs, metric: str) -> float:
    if (measure := read_query_metric(str(metric))) is None:
        raise ValueError(f'metric must be "ndcg", "map" or "mrr", with or without an "@10", not {metric!r}.')
    labels = read_labels(inputs, len(scores), RANKING.read_target)
    check_relevance(labels.values)
    return measure.measure_on_host(labels, np.ascontiguousarray(scores[labels.given_rows], np.float64))
