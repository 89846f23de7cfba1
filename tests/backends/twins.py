"""What each step of growth should give, in slow and obvious numpy. Nothing here comes from gpuboost."""

from typing import NamedTuple

import numpy as np

MISSING_RIGHT, MISSING_LEFT, MISSING_UNSEEN = range(3)


class Split(NamedTuple):
    score: float
    feature: int
    bin: int
    missing_side: int
    left_bins: list[int]  # of those that the node's rows have


def derivatives(task):
    """[output][gradient, hessian][row]"""
    scores = task.scores
    if task.n_classes == 0:
        gradients, hessians = (scores - task.targets) * task.gradient_factor, np.ones_like(scores)
    elif task.n_classes == 2:
        signs = 1 - 2 * task.targets
        gradients, hessians = signs / (1 + np.exp(-signs * scores)), 1 / (2 + 2 * np.cosh(scores))
    else:
        probabilities = np.exp(scores) / np.exp(scores).sum(axis=0)
        gradients = probabilities - (task.targets == np.arange(task.n_classes)[:, None])
        hessians = 2 * probabilities * (1 - probabilities)
    pairs = np.stack([gradients, np.maximum(hessians, 1e-16)], axis=1)
    if task.n_classes:  # these have 20 bits
        mantissas, exponents = np.frexp(pairs)
        pairs = np.ldexp(np.rint(np.ldexp(mantissas, 20)), exponents - 20)
    return pairs * row_weights(task)


def row_weights(task):
    return np.ones(task.n_rows) if task.weights is None else task.weights.astype(np.float32).astype(np.float64)


def unpack(entries):
    """Rows, coarse gradients and coarse hessians."""
    fields = np.ascontiguousarray(entries).view([("row", "<u4"), ("hessian", "<u2"), ("gradient", "<i2")])
    return tuple(fields[name].astype(np.int64) for name in ("row", "gradient", "hessian"))


def nearest_steps(pairs, gradient_scale, hessian_scale):
    gradients, hessians = pairs.astype(np.float64)
    steps = [np.rint(gradients * gradient_scale), np.maximum(np.rint(hessians * hessian_scale), hessians > 0)]
    return np.array(steps, np.int64)


def search_steps(entries, pairs, tree):
    """A node's rows, and their [gradient, hessian, 1][row] as integers."""
    rows, *steps = unpack(entries)
    if tree["is_fine"]:
        steps = nearest_steps(pairs[:, rows], tree["gradient_scale"], tree["hessian_scale"])
    return rows, np.array([*steps, np.ones_like(rows)])


def histogram(bins, n_bins, steps):
    """[lane][bin]"""
    sums = np.zeros((n_bins, len(steps)), np.int64)
    np.add.at(sums, bins, steps.T)
    return sums.T


def leaf_score(gradient, hessian, rules):
    """How far the best value lowers 2 G v + (H + lambda) v**2 + 2 alpha |v|."""
    curvature, limit = hessian + rules.reg_lambda, rules.max_delta_step or np.inf
    value = np.clip(-np.sign(gradient) * np.maximum(abs(gradient) - rules.reg_alpha, 0) / curvature, -limit, limit)
    return -(2 * gradient * value + curvature * value**2 + 2 * rules.reg_alpha * abs(value))


def split_scores(sides, steps, tree, rules):
    """For each [candidate][row] mask of the rows that go left. 0 if a child would be too small."""
    units = np.array([[tree["gradient_scale"]], [tree["hessian_scale"]], [1]])
    children = [steps @ side.T / units for side in (sides, ~sides)]
    is_allowed = [(hessian >= rules.min_hessian) & (count >= rules.min_rows) for _, hessian, count in children]
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(np.all(is_allowed, axis=0), sum(leaf_score(*child[:2], rules) for child in children), 0)


def best_split(task, rows, steps, tree):
    """The first of the best splits, by feature, bin and then side of the missing values. None if none gains."""
    totals = steps[0].sum() / tree["gradient_scale"], steps[1].sum() / tree["hessian_scale"]
    best, to_beat = None, leaf_score(*totals, task.rules)
    for feature, bins in enumerate(task.columns[:, rows]):
        if feature in task.categorical:
            labels, sides = _level_candidates(bins, steps, tree, task.rules)
        else:
            labels, sides = _threshold_candidates(bins)
        for label, side, score in zip(labels, sides, split_scores(sides, steps, tree, task.rules), strict=True):
            if score > to_beat * (1 + 1e-13):  # equal but for rounding is a tie
                best, to_beat = Split(score, feature, *label, np.unique(bins[side]).tolist()), score
    return best


def _threshold_candidates(bins):
    missing_sides = (MISSING_RIGHT, MISSING_LEFT) if 0 in bins else (MISSING_UNSEEN,)
    labels = [(last, side) for last in np.unique(bins) for side in missing_sides]
    return labels, np.array([np.where(bins == 0, side == MISSING_LEFT, bins <= last) for last, side in labels])


def _level_candidates(bins, steps, tree, rules):
    gradients, hessians, _ = histogram(bins, bins.max() + 1, steps)
    penalty = rules.reg_lambda * tree["hessian_scale"]
    categories = sorted(np.unique(bins), key=lambda category: gradients[category] / (hessians[category] + penalty))
    prefixes = [categories[: last + 1] for last in range(len(categories))]
    labels = [(last, int(0 in prefix) if 0 in categories else MISSING_UNSEEN) for last, prefix in enumerate(prefixes)]
    return labels, np.array([np.isin(bins, prefix) for prefix in prefixes])


def categories_in(words):
    return np.flatnonzero(np.unpackbits(np.ascontiguousarray(words).view(np.uint8), bitorder="little")).tolist()


def goes_left(task, node, rows):
    bins = task.columns[node["feature"], rows]
    if node["feature"] in task.categorical:
        return np.isin(bins, categories_in(node["left_categories"]))
    return np.where(bins == 0, node["missing_side"] == MISSING_LEFT, bins <= node["bin"])


def rows_by_leaf(task, nodes, index, rows):
    node = nodes[index]
    if node["left_child"] < 0:
        return {index: rows}
    is_left, left = goes_left(task, node, rows), int(node["left_child"])
    return rows_by_leaf(task, nodes, left, rows[is_left]) | rows_by_leaf(task, nodes, left + 1, rows[~is_left])
