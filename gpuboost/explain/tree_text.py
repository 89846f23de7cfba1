"""A tree as indented text."""

from numbers import Integral
from typing import Any

from gpuboost.explain.ensemble import ensemble_of
from gpuboost.explain.node_words import MOST_COUNTED_CLASSES, NodeWords
from gpuboost.explain.report import printable
from gpuboost.parameters.ranges import Range, check_value

_LIST_WIDTH = 80


def export_text(model: Any, tree: int = 0, *, max_depth: int | None = 10, surrogates: bool = False) -> str:
    """Return one of a model's trees as text, with a line for each node and the figures that `plot_tree` shows.

    Parameters
    ----------
    model : a fitted booster, tree, forest or AdaBoost
    tree : int, default=0
        The number of the tree, as in `trees_table`.
    max_depth : int or None, default=10
    surrogates : bool, default=False
        Whether a split lists its surrogates, each with the fraction of the rows on which it agrees.

    Examples
    --------
    >>> import gpuboost
    >>> print(gpuboost.export_text(gpuboost.DecisionTreeRegressor().fit([[1], [2], [3]], [10, 10, 40])))
    x0 ≤ 2.5?  (variance 200, 3 rows, mean 20)
    ├─ yes: 10  (variance 0, 2 rows)
    └─ no: 40  (variance 0, 1 row)
    """
    words = NodeWords(ensemble_of(model), tree, _LIST_WIDTH)
    check_value("max_depth", max_depth, Range(Integral, 0, also=(None,)))
    counts_classes = words.class_fractions(0) is not None and len(words.names) <= MOST_COUNTED_CLASSES
    lines = [f"Classes: {' / '.join(words.names)}"] if counts_classes else []
    pending = [(0, 0, "", "")]  # a node, its depth, the start of its line, and that of the lines below it
    while pending:
        node, depth, start, indent = pending.pop()
        figures = f"  ({', '.join(words.list_figures(node))})"
        if not words.is_split(node):
            lines.append(f"{start}{', '.join(words.answer(node))}{figures}")
            continue
        is_cut_off = depth == max_depth
        lines.append(f"{start}{' '.join(words.ask(node))}?{figures}{' goes on' * is_cut_off}")
        if is_cut_off:
            continue
        lines += [f"{indent}│  {each}" for each in words.list_surrogates(node) if surrogates]
        for side, answer, branch, below in ((1, "no", "└─", "   "), (0, "yes", "├─", "│  ")):
            answer += " or missing" * (side == words.missing_side(node))
            child = int(words.nodes["left_child"][node]) + side
            pending.append((child, depth + 1, f"{indent}{branch} {answer}: ", indent + below))
    return "\n".join(map(printable, lines))
