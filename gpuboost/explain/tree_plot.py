"""Drawing a tree from left to right, where each leaf has a line of its own and each depth a column."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuboost.explain.ensemble import ensemble_of
from gpuboost.explain.node_words import MOST_COUNTED_CLASSES, NodeWords
from gpuboost.explain.plots import AS_TEXT, open_axes, shorten
from gpuboost.formulas.layouts.records import NONE
from gpuboost.parameters.ranges import Range, check_value

_COLUMN_INCHES, _TEXT_INCHES, _LEGEND_INCHES = 2.9, 0.145, 0.5
_FONT_SIZE, _CHARACTERS = 9.0, 32
_BOX_WIDTH, _BOX_HEIGHT = 0.74, 0.84  # as fractions of a column and of a line; the rest is for edges
_MOST_DEPTH = 8
_SPLIT_COLOUR, _LEAF_COLOUR, _EDGE_COLOUR = "#e8f0fa", "#fdf1dc", "#777"
_FULL_STRENGTH = 0.55  # a class's colour is at most this strong, so that black text can be read on it
_LEGEND_COLUMNS = 6


class _Box(NamedTuple):
    node: int
    depth: int
    line: float
    children: tuple["_Box", ...]


def plot_tree(model: Any, tree: int = 0, *, max_depth: int = 4, surrogates: bool = False, ax: Any = None) -> Any:
    """Draw one of a model's trees down to `max_depth`, and return the matplotlib axes.

    The upper branch answers yes. A booster's split shows its gain, and its leaf what it adds to the raw score. Any
    other node shows its impurity, its rows, and its mean or its classes' counts, in the colour of its leading class.

    Parameters
    ----------
    model : a fitted booster, tree, forest or AdaBoost
    tree : int, default=0
        The number of the tree, as in `trees_table`.
    max_depth : int, default=4
    surrogates : bool, default=False
        Whether a split lists its surrogates, each with the fraction of the rows on which it agrees.
    ax : matplotlib axes, optional
        The axes to draw on. By default, a new figure is made.

    Examples
    --------
    >>> import gpuboost
    >>> model = gpuboost.GradientBoostingRegressor().fit([[1], [2], [3], [4]] * 9, [10, 10, 20, 20] * 9)
    >>> gpuboost.plot_tree(model).figure.savefig("tree.png")
    """
    words = NodeWords(ensemble_of(model), tree, _CHARACTERS)
    check_value("max_depth", max_depth, Range(Integral, 0, _MOST_DEPTH))
    boxes = list[_Box]()
    _lay_out(words.nodes, 0, 0, max_depth, boxes)
    labels = [_list_lines(words, box, surrogates) for box in boxes]
    n_columns = max(box.depth for box in boxes) + 1
    n_lines = sum(not box.children for box in boxes)
    line_inches = (max(map(len, labels)) + 1) * _TEXT_INCHES / _BOX_HEIGHT
    ax = open_axes(ax, n_columns * _COLUMN_INCHES, n_lines * line_inches + _LEGEND_INCHES)
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_lines - 0.5, -0.5))
    ax.set_axis_off()

    texts = []
    font = {"size": _FONT_SIZE, "in_layout": False, **AS_TEXT}
    for box, lines in zip(boxes, labels, strict=True):
        style = {"boxstyle": "round,pad=0.25", "facecolor": _choose_colour(words, box), "edgecolor": "#999"}
        texts.append(ax.text(box.depth, box.line, "\n".join(lines), ha="center", va="center", bbox=style, **font))
        for side, child in enumerate(box.children):
            pattern = "--" if side == words.missing_side(box.node) else "-"
            middle = box.depth + 0.44
            corners = [box.depth, middle, middle, child.depth], [box.line, box.line, child.line, child.line]
            ax.plot(*(each[1:] for each in corners), color=_EDGE_COLOUR, linestyle=pattern, linewidth=1, zorder=0)
            ax.plot(*(each[:2] for each in corners), color=_EDGE_COLOUR, linewidth=1, zorder=0)
            texts.append(ax.text(middle + 0.015, child.line - 0.04, ("yes", "no")[side], va="bottom", **font))
    _add_legend(ax, words, boxes)
    _shrink_to_fit(ax, texts)
    return ax


def _list_lines(words: NodeWords, box: _Box, has_surrogates: bool) -> list[str]:
    lines = words.ask(box.node) if words.is_split(box.node) else words.answer(box.node)
    if len(joined := " ".join(lines)) <= _CHARACTERS and words.is_split(box.node):
        lines = [joined]
    lines += words.list_surrogates(box.node) if has_surrogates else []
    lines += words.list_figures(box.node)
    lines += ["(goes on)"] if words.is_split(box.node) and not box.children else []
    return [shorten(line, _CHARACTERS) for line in lines]


def _lay_out(nodes: np.ndarray, node: int, depth: int, max_depth: int, boxes: list[_Box]) -> _Box:
    left = int(nodes[node]["left_child"])
    children = tuple[_Box, ...]()
    if left != NONE and depth < max_depth:
        children = tuple(_lay_out(nodes, child, depth + 1, max_depth, boxes) for child in (left, left + 1))
    line = (children[0].line + children[1].line) / 2 if children else sum(not box.children for box in boxes)
    boxes.append(_Box(node, depth, line, children))
    return boxes[-1]


def _choose_colour(words: NodeWords, box: _Box) -> Any:
    """Return a node's colour. For a classifier it is that of the leading class, and paler if the lead is small."""
    from matplotlib.colors import to_rgb

    if (fractions := words.class_fractions(box.node)) is None:
        return _SPLIT_COLOUR if words.is_split(box.node) else _LEAF_COLOUR
    runner_up, top = np.sort(np.append(fractions, 0))[-2:]
    strength = _FULL_STRENGTH * (top - runner_up) / (1 - runner_up)
    return 1 - strength * (1 - np.array(to_rgb(f"C{fractions.argmax()}")))


def _add_legend(ax: Any, words: NodeWords, boxes: list[_Box]) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    handles: list[Any] = []
    if words.class_fractions(0) is not None:
        leaders = {int(np.argmax(words.values[box.node])) for box in boxes}
        for index in range(len(words.names)) if len(words.names) <= MOST_COUNTED_CLASSES else sorted(leaders):
            label = shorten(words.names[index], _CHARACTERS)
            handles.append(Patch(color=f"C{index}", alpha=_FULL_STRENGTH, linewidth=0, label=label))
    if any(box.children and words.missing_side(box.node) is not None for box in boxes):
        handles.append(Line2D([], [], color=_EDGE_COLOUR, linestyle="--", label="missing values go this way"))
    if handles:
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": min(len(handles), _LEGEND_COLUMNS)}
        # Labels are set afterwards, as matplotlib leaves out one that starts with an underscore.
        legend = ax.legend(handles, [""] * len(handles), frameon=False, fontsize=_FONT_SIZE, **place)
        for text, handle in zip(legend.get_texts(), handles, strict=True):
            text.set(text=handle.get_label(), **AS_TEXT)


def _shrink_to_fit(ax: Any, texts: list[Any]) -> None:
    """Shrink the font until every text fits its box. Fonts differ in size, and the caller's axes may be small."""
    ax.figure.draw_without_rendering()
    column, line = np.abs(np.diff(ax.transData.transform([(0, 0), (1, 1)]), axis=0))[0]
    extents = [text.get_window_extent() for text in texts]
    scale = min(1, *(min(_BOX_WIDTH * column / each.width, _BOX_HEIGHT * line / each.height) for each in extents))
    for text in texts:
        text.set_fontsize(text.get_fontsize() * scale)
