"""The estimator that ranks the rows of each query."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from gpuboost.boosting.training_data import choose_eval_pairs, list_eval_sets
from gpuboost.data.labels import Inputs, read_labels
from gpuboost.data.tables.placement import on_host
from gpuboost.estimators.arguments import explains_unknown_keywords
from gpuboost.estimators.base import restarts_if_refused, saveable
from gpuboost.estimators.boosting import BaseGradientBoosting, raw_scores
from gpuboost.estimators.snapshots import reads_one_fit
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
    @restarts_if_refused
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
        eval_sets = list_eval_sets(pairs, weights, base_margin_eval_set, base_margin is not None, queries)
        return self._fit(Inputs(X, y, sample_weight, base_margin, groups, (qid, group)), eval_sets)

    @reads_one_fit
    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return a score for each row, as a CuPy array if X is on a GPU. Within a query, the highest ranks first."""
        return self._predict(X, base_margin, raw_scores)

    @reads_one_fit
    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[Any]:
        """Yield what `predict` would give after each round."""
        return self._predict_in_stages(X, base_margin, raw_scores)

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
    kept_scores = scores if labels.kept_rows is None else scores[labels.kept_rows]
    return measure.measure_on_host(labels, np.ascontiguousarray(kept_scores, np.float64))
