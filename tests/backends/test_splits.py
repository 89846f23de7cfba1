"""The best split of each node, against trying them all."""

import itertools

import numpy as np
import pytest

from gpuboost.backends.protocol import Step
from gpuboost.formulas.layouts.records import MISSING_LEFT, MISSING_RIGHT, MISSING_UNSEEN, NONE
from tests.backends import twins
from tests.backends.stepping import NO_PENALTY, Task, stepping
from tests.backends.tasks import each_task, random_task


def split_root(device, task):
    with stepping(device, task) as stepper:
        stepper.start_trees()
        stepper.run(Step.HISTOGRAMS, Step.SPLITS)
        return stepper.nodes()[0]


def score_of(node, tree):
    return node["score"] * tree["hessian_scale"] / tree["gradient_scale"] ** 2


@each_task
def test_each_node_takes_the_first_of_its_best_splits(device, task):
    with stepping(device, task) as stepper:
        stepper.start_trees()
        trees, derivatives = stepper.trees(), stepper.derivatives()
        for level in stepper.search_levels():
            nodes = stepper.nodes()
            for index in level:
                node, tree = nodes[index], trees[nodes["tree"][index]]
                rows, steps = twins.search_steps(stepper.entries(index), derivatives[node["tree"]], tree)
                expected = twins.best_split(task, rows, steps, tree)
                if expected is None:
                    assert (node["feature"], node["left_child"]) == (NONE, NONE)
                    continue
                assert (node["feature"], node["missing_side"]) == (expected.feature, expected.missing_side)
                assert score_of(node, tree) == pytest.approx(expected.score, rel=1e-13, abs=0)
                if expected.feature in task.categorical:
                    assert twins.categories_in(node["left_categories"]) == expected.left_bins
                    assert twins.categories_in(node["seen_categories"]) == sorted(
                        set(task.columns[expected.feature, rows])
                    )
                else:
                    assert node["bin"] == expected.bin
    left_children = np.sort(nodes["left_child"][nodes["left_child"] != NONE])
    assert left_children.tolist() == list(range(len(trees), len(nodes), 2))


@pytest.mark.parametrize(
    ("bins", "targets", "expected"),
    [
        ([0, 1, 2, 3], [0, 0, 0, 1], (2, MISSING_LEFT)),
        ([0, 1, 2, 3], [1, 0, 0, 1], (2, MISSING_RIGHT)),
        ([0, 1, 2, 3], [1, 0, 0, 0], (0, MISSING_LEFT)),
        ([1, 1, 2, 3], [0, 0, 1, 1], (1, MISSING_UNSEEN)),
    ],
)
def test_missing_values_go_where_they_fit(device, bins, targets, expected):
    root = split_root(device, Task(np.array([bins]), [4], np.array(targets)))
    assert (root["bin"], root["missing_side"]) == expected


@pytest.mark.parametrize("n_candidates", [1, 3, 1 << 16])
@pytest.mark.parametrize("first_useful", [0, 2, 31, 33])
def test_ties_go_to_the_lowest_feature(device, first_useful, n_candidates):
    columns = np.ones((70, 4), int)
    columns[first_useful::2], columns[first_useful + 1 :: 2] = [200, 200, 9, 9], [1, 1, 2, 2]
    task = Task(columns, [256] * 70, np.array([0, 0, 1, 1]), max_depth=1, settings={"n_candidates": n_candidates})
    root = split_root(device, task)
    assert (root["feature"], root["bin"]) == (first_useful, 9)


@pytest.mark.parametrize("bins", [(1, 2, 3), (5, 37, 255), (31, 33, 34), (100, 300, 699)])
def test_ties_go_to_the_lowest_bin(device, bins):
    assert split_root(device, Task(np.array([bins]), [bins[-1] + 1], np.array([1, -1, 1])))["bin"] == bins[0]


@pytest.mark.parametrize("is_fine", [False, True])
def test_a_pure_node_is_not_split(device, is_fine):
    task = random_task(255, 3, 256, is_fine=is_fine)
    task.targets, task.scores = np.full(255, 0.7 if is_fine else 0.75), None
    assert split_root(device, task)["left_child"] == NONE


@pytest.mark.parametrize(("limit", "last_bin"), [({}, 1), ({"min_rows": 3.0}, 3), ({"min_hessian": 2.0}, 4)])
def test_a_child_may_be_exactly_as_small_as_the_limit(device, limit, last_bin):
    targets, rules = np.r_[1, np.zeros(9)], NO_PENALTY._replace(**limit)
    task = Task(np.arange(1, 11)[None], [11], targets, weights=np.full(10, 0.5), rules=rules)
    assert split_root(device, task)["bin"] == last_bin


@pytest.mark.parametrize("n_categories", [2, 3, 7, 11])
@pytest.mark.parametrize("is_fine", [False, True])
def test_ordering_levels_finds_the_best_of_all_subsets(device, n_categories, is_fine):
    task = random_task(257, 1, n_categories, categorical=(0,), has_weights=True, is_fine=is_fine)
    with stepping(device, task) as stepper:
        stepper.start_trees()
        stepper.run(Step.HISTOGRAMS, Step.SPLITS)
        root, tree = stepper.nodes()[0], stepper.trees()[0]
        rows, steps = twins.search_steps(stepper.entries(0), stepper.derivatives()[0], tree)
    subsets = np.array(list(itertools.product([False, True], repeat=n_categories)))
    scores = twins.split_scores(subsets[:, task.columns[0, rows]], steps, tree, task.rules)
    best = subsets[scores.argmax()]
    assert score_of(root, tree) == pytest.approx(scores.max(), rel=1e-13, abs=0)
    assert twins.categories_in(root["left_categories"]) in (
        np.flatnonzero(best).tolist(),
        np.flatnonzero(~best).tolist(),
    )
