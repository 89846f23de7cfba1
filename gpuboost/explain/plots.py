"""Plots of importances and of a fit's history. matplotlib is imported only when one is drawn."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, Literal

import numpy as np

from gpuboost.explain.ensemble import ensemble_of
from gpuboost.explain.report import printable
from gpuboost.parameters.ranges import Range, check_value

AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

_Curve = tuple[str, str, Any, Any]  # a metric, a label, values, and their deviations or None


def open_axes(ax: Any, width: float, height: float) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def shorten(text: Any, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 1]}…"


def plot_importance(
    model: Any, kind: Literal["gain", "cover", "count"] = "gain", *, max_features: int | None = 20, ax: Any = None
) -> Any:
    """Draw the most important columns as bars, and return the matplotlib axes.

    Parameters
    ----------
    model : a fitted booster, tree, forest or AdaBoost
    kind : {"gain", "cover", "count"}, default="gain"
        What to add up over each column's splits, as in `get_importance`.
    max_features : int or None, default=20
        The largest number of bars to draw. None draws all.
    ax : matplotlib axes, optional
        The axes to draw on. By default, a new figure is made.

    Examples
    --------
    >>> import gpuboost
    >>> model = gpuboost.GradientBoostingRegressor().fit([[1], [2], [3], [4]] * 9, [10, 10, 20, 20] * 9)
    >>> gpuboost.plot_importance(model).figure.savefig("importance.png")
    """
    check_value("max_features", max_features, Range(Integral, 1, also=(None,)))
    ensemble = ensemble_of(model)
    totals = ensemble.importances(kind)
    top = np.argsort(-totals, kind="stable")[:max_features][::-1]
    ax = open_axes(ax, 7, 1 + 0.28 * len(top))
    ax.barh(np.arange(len(top)), totals[top])
    ax.set_yticks(np.arange(len(top)), [shorten(ensemble.names[column], 40) for column in top], **AS_TEXT)
    ax.set_xlabel("Splits" if kind == "count" else f"Total {kind} of the splits")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_history(source: Any, metric: str | None = None, *, ax: Any = None) -> Any:
    """Draw a metric against the rounds or trees, and return the matplotlib axes.

    Parameters
    ----------
    source : a fitted booster, the result of `cv`, a forest with `oob_score`, an AdaBoost, or a tree
        A tree needs `ccp_alpha="cv"`, and shows its error against its leaves.
    metric : str, optional
        The metric to draw. By default, it is the last one that was measured.
    ax : matplotlib axes, optional
        The axes to draw on. By default, a new figure is made.

    Examples
    --------
    >>> import gpuboost
    >>> model = gpuboost.GradientBoostingRegressor().fit([[1], [2], [3], [4]] * 9, [10, 10, 20, 20] * 9)
    >>> gpuboost.plot_history(model).figure.savefig("history.png")
    """
    if "n_leaves" in getattr(source, "cv_results_", {}):
        return _plot_pruning(source, open_axes(ax, 7, 4.5))
    curves = list(_list_curves(source))
    if not curves:
        raise ValueError(
            "There is no history to plot. Fit a booster with an eval_set, a forest with oob_score=True, or a tree with "
            'ccp_alpha="cv".'
        )
    metrics = list(dict.fromkeys(curve[0] for curve in curves))
    if (metric := metric or metrics[-1]) not in metrics:
        raise ValueError(f"metric must be one of {', '.join(map(repr, metrics))}, not {metric!r}.")
    ax = open_axes(ax, 7, 4.5)
    for _, label, values, deviations in (curve for curve in curves if curve[0] == metric):
        counts = np.arange(1, len(values) + 1)
        (line,) = ax.plot(counts, values, label=label)
        if deviations is not None:
            ax.fill_between(counts, values - deviations, values + deviations, color=line.get_color(), alpha=0.15)
    if (best := getattr(source, "best_iteration", getattr(source, "best_iteration_", None))) is not None:
        ax.axvline(best + 1, color="grey", linestyle=":", label="best")
    ax.set_xlabel("Trees" if hasattr(source, "n_outputs_") else "Rounds")
    ax.set_ylabel(printable(metric), **AS_TEXT)
    ax.legend()
    return ax


def _plot_pruning(tree: Any, ax: Any) -> Any:
    n_leaves, errors, spreads = (tree.cv_results_[name] for name in ("n_leaves", "errors", "standard_errors"))
    ax.errorbar(n_leaves, errors, spreads, marker="o", markersize=3, elinewidth=0.7, label="± one standard error")
    ax.axhline(errors.min() + spreads[errors.argmin()], color="grey", linestyle="--", label="best + standard error")
    ax.axvline(tree.get_n_leaves(), color="grey", linestyle=":", label=f"chosen: {tree.get_n_leaves():,}")
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter(lambda value, _: f"{value:,.0f}" if f"{value:g}"[0] in "25" else "")
    ax.set(xlabel="Leaves", ylabel=f"Cross-validated {'error' if hasattr(tree, 'classes_') else 'mean squared error'}")
    ax.legend()
    return ax


def _list_curves(source: Any) -> Iterator[_Curve]:
    for key, values in getattr(source, "history", {}).items():
        if key.endswith("_mean"):
            side, metric = key.removesuffix("_mean").split("_", 1)
            yield metric, side, values, source.history[f"{side}_{metric}_std"]
    for metric, values in getattr(source, "search_result_", {}).items():
        yield metric, "held out, in the search", values, None
    for table, metrics in getattr(source, "evals_result_", {}).items():
        yield from ((metric, table, values, None) for metric, values in metrics.items())
    if hasattr(source, "oob_errors_"):
        yield "error" if hasattr(source, "classes_") else "mean squared error", "out of bag", source.oob_errors_, None
    if hasattr(source, "estimator_errors_"):
        errors = source.estimator_errors_[: len(source.estimators_)]
        yield "weighted error", "each tree, on its reweighted rows", errors, None
    if hasattr(source, "ensemble_errors_"):
        yield "weighted error", "the vote so far, on the training rows", source.ensemble_errors_, None
