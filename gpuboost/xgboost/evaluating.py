"""Scoring and measuring a table outside the training loop, for `Booster.eval_set` and `Booster.predict`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.labels import check_margin_width, read_labels, read_margins
from gpuboost.data.tables.placement import on_host
from gpuboost.objectives.custom import Presenter
from gpuboost.objectives.metrics import ScoredTable, hold_on_host
from gpuboost.trees.forest import Forest
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.metrics import list_metric_names, read_metric
from gpuboost.xgboost.objectives import choose_reading


class Scored(NamedTuple):
    """A table's raw scores under the first rounds of a model."""

    n_rounds: int
    scores: np.ndarray  # [row][score]
    parts: list[Any]  # the table's contents when it was scored


def offset_margins(table: DMatrix, base_scores: np.ndarray) -> np.ndarray | float:
    """Return what gpuboost must add to the base scores so that the table's margins replace them, as in XGBoost."""
    if (margins := table.base_margin) is None:
        return 0.0
    check_margin_width(margins.reshape(len(margins), -1), len(base_scores))
    return margins - base_scores


def score_table(model: Any, table: DMatrix, X: Any, known: Scored | None) -> Scored:
    """Return the table's raw scores. If `known` has them for fewer rounds, only the later trees are walked."""
    learned, start = model._fitted.model, None
    parts = [*table._list_parts(), X is table.data]  # X is another object if its columns were renamed by position
    # DART's rounds change the earlier trees, and a linear model's rounds change all its coefficients.
    if known is not None and type(learned) is Forest and list(map(id, known.parts)) == list(map(id, parts)):
        if known.n_rounds == learned.n_rounds:
            return known
        learned, start = _drop_rounds(learned, known.n_rounds), known.scores
    elif table.base_margin is not None:
        start = learned.base_scores + read_margins(offset_margins(table, learned.base_scores), table.num_row())
    scores = model._run_model(learned, model._read_matrix(X), start, lambda _, raw: raw)
    return Scored(model.n_estimators_, on_host(scores), parts)


def _drop_rounds(forest: Forest, n_rounds: int) -> Forest:
    """Return the later rounds, for prediction only. `take_rounds` would take every tree apart, in each round."""
    n_trees = n_rounds * forest.trees_per_round
    n_nodes = forest.trees["n_nodes"][:n_trees].sum()
    return replace(forest, trees=forest.trees[n_trees:], nodes=forest.nodes[n_nodes:], values=forest.values[n_nodes:])


def measure_table(model: Any, params: dict[str, Any], table: DMatrix, scores: np.ndarray) -> dict[str, float]:
    """Return the value of each metric that `params` names, for the table's raw scores as [score][row]."""
    reading = choose_reading(params, [table], model)
    objective = reading.adapt_fit(model, params["objective"]).objective
    labels = read_labels(reading.make_inputs(table), table.num_row(), reading.read_target)
    n_outputs = objective.n_scores if objective.is_multi_output else 1
    if labels.n_outputs != n_outputs:
        raise ValueError(f"label has {labels.n_outputs} column(s), but the model was trained on {n_outputs}.")
    objective.check_targets(labels.values)
    kept = scores.take(labels.given_rows, axis=1)
    scored = ScoredTable(objective, labels, lambda own: hold_on_host(kept, own, objective), Presenter(None), {})
    return {name: read_metric(name, objective, params).prepare(scored)()() for name in list_metric_names(params)}
