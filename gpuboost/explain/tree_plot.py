"""Drawing a tree from left to right, where each leaf has a line of its own and each depth a column."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuboost.explain.ensemble import Ensemble, ensemble_of
from gpuboost.explain.plots import AS_TEXT, open_axes, shorten
from gpuboost.formulas.layouts.records import NONE
from gpuboost.parameters.ranges import Range, check_value

_COLUMN_INCHES, _LINE_INCHES, _FONT_SIZE, _CHARACTERS = 2.6, 0.62, 9.0, 26
_BOX_WIDTH, _BOX_HEIGHT = 0.74, 0.84  # of a column and of a line; the rest is for edges
_MOST_DEPTH = 8


class _Box(NamedTuple):
    node: int
    depth: int
    line: float
    children: tuple["_Box", ...]


def plot_tree(model: Any, tree: int = 0, *, max_depth: int = 4, ax: Any = None) -> Any:
    """Draw one of a model's trees down to `max_depth`, and return the matplotlib axes.

    The upper branch answers yes. A dashed branch is the one that missing values take, where no surrogate tells.
    A booster's leaf shows what it adds to the raw score; any other shows its own mean, or its class fractions.

    Parameters
    ----------
    model : a fitted booster, tree, forest or AdaBoost
    tree : int, default=0
        Its number, as in `trees_table`.
    max_depth : int, default=4
    ax : matplotlib axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> import gpuboost
    >>> model = gpuboost.GradientBoostingRegressor().fit([[1], [2], [3], [4]] * 9, [10, 10, 20, 20] * 9)
    >>> gpuboost.plot_tree(model).figure.savefig("tree.png")
    """
    ensemble = ensemble_of(model)
    check_value("tree", tree, Range(Integral, 0, len(ensemble.roots) - 1))
    check_value("max_depth", max_depth, Range(Integral, 0, _MOST_DEPTH))
    root = int(ensemble.roots[tree])
    boxes = list[_Box]()
    _lay_out(ensemble.forest.nodes[root:], 0, 0, max_depth, boxes)
    n_columns = max(box.depth for box in boxes) + 1
    n_lines = sum(not box.children for box in boxes)
    ax = open_axes(ax, n_columns * _COLUMN_INCHES, n_lines * _LINE_INCHES + 0.2)
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_lines - 0.5, -0.5))
    ax.set_axis_off()

    values, names = ensemble.values_to_show(tree)
    texts = []
    for box in boxes:
        node, is_split = ensemble.forest.nodes[root + box.node], ensemble.is_split[root + box.node]
        lines = _ask(ensemble, root + box.node) if is_split else _answer(values[box.node], names)
        lines.append(f"weight {node['weight']:,.6g}" + (", goes on" if is_split and not box.children else ""))
        style = {"boxstyle": "round,pad=0.25", "facecolor": "#e8f0fa" if is_split else "#fdf1dc", "edgecolor": "#999"}
        label = "\n".join(shorten(line, _CHARACTERS) for line in lines)
        texts.append(
            ax.text(
                box.depth,
                box.line,
                label,
                ha="center",
                va="center",
                size=_FONT_SIZE,
                bbox=style,
                in_layout=False,
                **AS_TEXT,
            )
        )
        for side, child in enumerate(box.children):
            pattern = "--" if side != node["missing_goes_left"] else "-"
            middle = box.depth + 0.44
            corners = [box.depth, middle, middle, child.depth], [box.line, box.line, child.line, child.line]
            ax.plot(*(each[side:] for each in corners), color="#777", linestyle=pattern, linewidth=1, zorder=0)
            answer = ax.text(
                middle + 0.015,
                child.line - 0.04,
                ("yes", "no")[side],
                va="bottom",
                size=_FONT_SIZE - 1,
                in_layout=False,
            )
            texts.append(answer)
    _shrink_to_fit(ax, texts)
    return ax


def _lay_out(nodes: np.ndarray, node: int, depth: int, max_depth: int, boxes: list[_Box]) -> _Box:
    left = int(nodes[node]["left_child"])
    children = tuple[_Box, ...]()
    if left != NONE and depth < max_depth:
        children = tuple(_lay_out(nodes, child, depth + 1, max_depth, boxes) for child in (left, left + 1))
    line = (children[0].line + children[1].line) / 2 if children else sum(not box.children for box in boxes)
    boxes.append(_Box(node, depth, line, children))
    return boxes[-1]


def _show(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix("T00:00:00")


def _ask(ensemble: Ensemble, node: int) -> list[str]:
    split = ensemble.forest.nodes[node]
    column = int(ensemble.columns[node])
    if split["category_set"] == NONE:
        threshold = float(split["threshold"])
        return [
            ensemble.names[column],
            "is present" if threshold == np.inf else f"≤ {_show(ensemble.decode(column, threshold))}",
        ]
    categories, goes_left = ensemble.left_categories(node)
    if goes_left.all() or not goes_left.any():
        return [ensemble.names[column], "is present" if goes_left.any() else "is missing"]
    lists_left = 2 * goes_left.sum() <= len(categories)
    listed = [_show(ensemble.decode(column, category)) for category in categories[goes_left == lists_left].tolist()]
    verb = "is" if lists_left else "is not"
    n_shown = 1
    room = _CHARACTERS - len(f"{verb}  +{len(listed)}")
    while n_shown < len(listed) and len(", ".join(listed[: n_shown + 1])) <= room:
        n_shown += 1
    rest = f" +{len(listed) - n_shown}" if n_shown < len(listed) else ""
    return [ensemble.names[column], f"{verb} {shorten(', '.join(listed[:n_shown]), room)}{rest}"]


def _answer(values: np.ndarray, names: list[str]) -> list[str]:
    if len(values) == 1:
        return [f"{shorten(names[0], _CHARACTERS - 12)}: {values[0]:.4g}" if names[0] else f"{values[0]:.4g}"]
    top = np.argsort(-np.abs(values), kind="stable")[:2]
    return [f"{shorten(names[index], _CHARACTERS - 11)}: {values[index]:.3g}" for index in top]


def _shrink_to_fit(ax: Any, texts: list[Any]) -> None:
    """Fonts differ, and the caller's axes may be small."""
    ax.figure.draw_without_rendering()
    column, line = np.abs(np.diff(ax.transData.transform([(0, 0), (1, 1)]), axis=0))[0]
    extents = [text.get_window_extent() for text in texts]
    scale = min(1, *(min(_BOX_WIDTH * column / each.width, _BOX_HEIGHT * line / each.height) for each in extents))
    for text in texts:
        text.set_fontsize(text.get_fontsize() * scale)
