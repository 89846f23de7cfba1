"""XGBoost's plots."""

from typing import Any

import numpy as np

from gpuboost.explain import tree_plot
from gpuboost.explain.plots import AS_TEXT, open_axes
from gpuboost.xgboost.booster import Booster
from gpuboost.xgboost.parameters import refuse


def plot_importance(
    booster: Any,
    ax: Any = None,
    *,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: str = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v}",
    **kwargs: Any,
) -> Any:
    """Draw `get_score` of a `Booster` or an estimator, or a dict of scores, as XGBoost does. Return the axes."""
    scores = booster if isinstance(booster, dict) else Booster(model_file=booster).get_score(fmap, importance_type)
    if not scores:
        raise ValueError("There are no importances to plot, as no tree has a split.")
    names = sorted(scores, key=scores.__getitem__)[-(max_num_features or len(scores)) :]
    ax = open_axes(ax, 7, max(1.5 + 0.25 * len(names), 3))
    bars = ax.barh(np.arange(len(names)), [scores[name] for name in names], height=height, **kwargs)
    if show_values:
        ax.bar_label(bars, [values_format.format(v=scores[name]) for name in names], padding=3)
    ax.set_yticks(np.arange(len(names)), names, **AS_TEXT)
    ax.set(xlim=xlim or (0, 1.1 * scores[names[-1]]), ylim=ylim or (-1, len(names)))
    ax.set(title=title or "", xlabel=xlabel or "", ylabel=ylabel or "")
    ax.grid(grid)
    return ax


def plot_tree(booster: Any, *, num_trees: int | None = None, tree_idx: int = 0, ax: Any = None, **others: Any) -> Any:
    """Draw a tree as `gpuboost.plot_tree` does, which needs no Graphviz. Return the axes."""
    for name in others:
        refuse(f"{name} in plot_tree")
    model = Booster(model_file=booster)._require_model()
    return tree_plot.plot_tree(model, num_trees or tree_idx, max_depth=min(model.max_depth or 8, 8), ax=ax)
