"""Walking fitted trees, and turning scores into probabilities and labels."""

import numpy as np
import pytest

from gpuboost.backends import tuning
from gpuboost.data.target_statistics import CategoryTable
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, NONE
from gpuboost.trees.forest import FITTED_NODE, FITTED_TREE, Forest
from tests.backends.stepping import backend_for
from tests.models import assert_same_bits

_LEVELS = {
    1: CategoryTable(1, np.arange(255.0) - 2, np.arange(1, 256).astype(np.uint8), False),
    4: CategoryTable(4, np.array([-1.0, 0.5, 2.0]), np.array([7, 2, 7], np.uint8), True),
}
_N_FEATURES = 6


@pytest.fixture
def call(device, request):
    """Calls a backend's method with its first array on the device, and brings the result to the host."""
    place = request.getfixturevalue("gpu").to_device if device == "cuda" else np.asarray

    def call(method, array, *arguments):
        with backend_for(device) as backend:
            result = getattr(backend, method)(place(array), *arguments)
        return result if isinstance(result, np.ndarray) else result.get()

    return call


def random_forest(n_trees, n_outputs, leaf_width):
    generator = np.random.default_rng([n_trees, n_outputs])
    trees, nodes, n_sets = np.zeros(n_trees, FITTED_TREE), [], 0
    for tree in range(n_trees):
        depths = [0]
        for depth in depths:  # it grows as children are opened
            node = np.zeros((), FITTED_NODE)
            node["feature"] = node["left_child"] = node["category_set"] = NONE
            if depth < (tree + 3) % 7 and (depth == 0 or generator.random() < 0.8):
                node["feature"], node["left_child"] = generator.choice([0, 1, 2, 4, 5]), len(depths)
                node["threshold"] = generator.choice([-np.inf, -1, 0, 0.5, 1, np.inf])
                node["missing_goes_left"] = generator.integers(2)
                if int(node["feature"]) in _LEVELS:
                    node["category_set"], n_sets = n_sets, n_sets + 1
                depths += [depth + 1] * 2
            nodes.append(node)
        trees[tree] = len(depths), max(depths), tree % (n_outputs - leaf_width + 1)
    values = generator.normal(size=(len(nodes), leaf_width))
    left_categories = generator.integers(0, 2**32, (n_sets, CATEGORY_WORDS), np.uint32)
    return Forest(generator.normal(size=n_outputs), trees, np.array(nodes), values, left_categories, _LEVELS)


def random_matrix(n_rows, dtype):
    """Many values lie on a threshold, and some are categories that the forest has not seen."""
    generator = np.random.default_rng(n_rows)
    matrix = generator.choice([np.nan, -np.inf, -1, -0.0, 0.25, 0.5, 1, 2, np.inf], (n_rows, _N_FEATURES))
    matrix[::2, 1] = generator.integers(-4, 256, len(matrix[::2]))
    return matrix.astype(dtype)


def goes_left(forest, node, value):
    if node["category_set"] == NONE:
        return node["missing_goes_left"] if np.isnan(value) else value <= node["threshold"]
    table = forest.categories[node["feature"]]
    positions = table.bins[table.categories == value].astype(int) - 1
    bit = int(positions[0]) + 1 if len(positions) else 0
    return int.from_bytes(forest.left_categories[node["category_set"]].tobytes(), "little") >> bit & 1


def twin_scores(forest, matrix, trees):
    scores = np.tile(forest.base_scores, (len(matrix), 1))
    for tree in trees:
        root, output = forest.trees["n_nodes"][:tree].sum(), forest.trees["output"][tree]
        for row, row_scores in zip(matrix, scores, strict=True):
            index = root
            while (node := forest.nodes[index])["feature"] != NONE:
                index = root + node["left_child"] + (0 if goes_left(forest, node, row[node["feature"]]) else 1)
            row_scores[output : output + forest.values.shape[1]] += forest.values[index]
    return scores


@pytest.mark.parametrize(("n_rows", "n_trees"), [(1, 9), (31, 1), (33, 19), (255, 9), (257, 9), (2049, 2)])
@pytest.mark.parametrize(("n_outputs", "leaf_width"), [(1, 1), (3, 1), (3, 3), (5, 2)])
def test_walks_equal_following_each_row(call, n_rows, n_trees, n_outputs, leaf_width):
    forest = random_forest(n_trees, n_outputs, leaf_width)
    matrix = random_matrix(n_rows, np.float32 if n_rows % 4 == 1 else np.float64)
    with tuning.override(chunk_bytes=10_000):
        found = call("add_trees", matrix, forest.predictor, range(n_trees), None)
    assert_same_bits(found, twin_scores(forest, matrix, range(n_trees)))


@pytest.mark.parametrize(("n_rows", "n_trees"), [(5, 1), (511, 9), (513, 9), (1025, 3)])
@pytest.mark.parametrize(("n_outputs", "leaf_width"), [(1, 1), (3, 1), (3, 3), (5, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_masks_equal_following_each_row(n_rows, n_trees, n_outputs, leaf_width, dtype):
    forest, matrix = random_forest(n_trees, n_outputs, leaf_width), random_matrix(n_rows, dtype)
    with backend_for("cpu") as backend, tuning.override(walk_cost_factor=1e12):
        earlier = backend.add_trees(matrix, forest.predictor, range(n_trees // 2), None)
        found = backend.add_trees(matrix, forest.predictor, range(n_trees // 2, n_trees), earlier)
    assert forest.predictor.cpu_masking.is_prepared
    assert_same_bits(found, twin_scores(forest, matrix, range(n_trees)))


@pytest.mark.parametrize("order", ["C", "F"])
def test_walks_of_a_host_matrix_go_on_from_earlier_scores(device, order):
    forest, matrix = random_forest(9, 3, 2), np.asarray(random_matrix(257, np.float64), order=order)
    with backend_for(device) as backend, tuning.override(chunk_bytes=5000):
        earlier = backend.add_trees(matrix, forest.predictor, range(4), None)
        later = backend.add_trees(matrix, forest.predictor, range(4, 9), earlier)
    assert_same_bits(earlier, twin_scores(forest, matrix, range(4)))
    assert_same_bits(later, twin_scores(forest, matrix, range(9)))


@pytest.mark.parametrize("n_rows", [1, 33, 257, 4097])
@pytest.mark.parametrize(("n_scores", "n_classes"), [(1, 1), (1, 2), (3, 3), (33, 33)])
def test_probabilities_are_the_softmax(call, n_rows, n_scores, n_classes):
    scores = np.random.default_rng(0).uniform(-300, 300, (n_rows, n_scores)) / np.arange(1, n_rows + 1)[:, None]
    # So large an offset would overflow a softmax that did not take the top score off first.
    scores += 5000 * (n_scores == n_classes)
    logits = scores if n_scores == n_classes else np.column_stack([np.zeros(n_rows), scores])
    shares = np.exp(logits - logits.max(axis=1, keepdims=True))
    expected = shares / shares.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(call("probabilities", scores, n_classes), expected, rtol=2e-15, equal_nan=False)


@pytest.mark.parametrize("n_rows", [1, 257, 4097])
@pytest.mark.parametrize(
    "classes",
    [[False, True], np.int16([-7, 300]), np.float32([0.5, 2, 3]), [2**62, 2**62 + 1, 2**62 + 2], ["a", "bb", "c", "d"]],
    ids=["bool", "int16", "float32", "int64", "text"],
)
def test_labels_are_the_first_of_the_likeliest(call, n_rows, classes):
    classes = np.asarray(classes)
    scores = np.random.default_rng(0).integers(-1, 2, (n_rows, 1 if len(classes) == 2 else len(classes))).astype(float)
    logits = np.column_stack([np.zeros(n_rows), scores]) if len(classes) == 2 else scores
    assert_same_bits(call("labels", scores, classes), classes[logits.argmax(axis=1)])


@pytest.mark.parametrize("n_rows", [1, 33, 257, 4097])
def test_exponentials(call, n_rows):
    scores = np.random.default_rng(n_rows).uniform(-700, 700, (n_rows, 1))
    np.testing.assert_allclose(call("exponentials", scores), np.exp(scores), rtol=1e-15)
