"""No use from Python may corrupt memory, or give a bad model or a bad file with no word of it."""

import os
import stat
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import gpuboost
from gpuboost import Dataset
from gpuboost import GradientBoostingClassifier as Classifier
from gpuboost import GradientBoostingRegressor as Regressor
from gpuboost.cart.growing import CartGrower
from gpuboost.files import replace_file
from gpuboost.io import container
from tests.backends.stepping import backend_for
from tests.models import assert_same_bits, signal_table

X, Y = signal_table(300, 6)
NINE, TWO = Y.argsort().argsort() % 9, Y > 0
CLASSIFIERS = [Classifier, gpuboost.AdaBoostClassifier]


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("method", ["staged_predict_proba", "staged_predict", "staged_decision_function"])
@pytest.mark.parametrize(("first", "second"), [(NINE, TWO), (TWO, NINE)])
def test_stages_keep_the_model_that_they_began_with(kind, method, first, second):
    model = kind(n_estimators=3).fit(X, first)
    expected = list(getattr(model, method)(X))
    stages = getattr(model, method)(X)
    next(stages)
    model.fit(X[:, :2], second)
    assert_same_bits(list(stages), expected[1:])


@pytest.mark.parametrize("kind", [*CLASSIFIERS, gpuboost.RandomForestClassifier])
@pytest.mark.parametrize("method", ["predict", "predict_proba", "shap_values", "apply"])
def test_a_refit_in_the_middle_of_a_call_does_not_reach_it(kind, method):
    model = kind(n_estimators=3).fit(X, NINE)
    expected = getattr(model, method)(X)

    class Refitting:
        def __array__(self, dtype=None, copy=None):
            model.fit(np.tile(X, 9), TWO)
            return X

    assert_same_bits(getattr(model, method)(Refitting()), expected)


def test_a_thread_that_predicts_during_refits_sees_one_model_or_the_other():
    model = Classifier(n_estimators=2)
    expected = {model.fit(X, y).predict_proba(X).tobytes() for y in (NINE, TWO)}
    with ThreadPoolExecutor(1) as pool:
        refits = pool.submit(lambda: [model.fit(X, y) for y in (NINE, TWO) * 20])
        seen = {model.predict_proba(X).tobytes()}
        while not refits.done():
            seen.add(model.predict_proba(X).tobytes())
    assert seen <= expected and refits.result()


def test_a_table_that_changes_between_stages_is_refused_or_was_copied():
    model, table, matrix = Regressor(n_estimators=3).fit(X, Y), X.copy(), sparse.csr_array(X)
    stages, sparse_stages = model.staged_predict(table), model.staged_predict(matrix)
    next(stages)
    table.resize((900, 2), refcheck=False)
    matrix.indices[:] = 10**9
    with pytest.raises(ValueError, match="do not agree"):
        next(stages)
    assert_same_bits(list(sparse_stages)[-1], model.predict(X))


def test_a_backend_checks_the_sizes_that_it_is_given(device):
    predictor = Classifier(n_estimators=2).fit(X, NINE)._forest.predictor
    with backend_for(device) as backend:
        for matrix, trees, scores in [(X[:, :1], 1, None), (X, 19, None), (X, 1, np.zeros((300, 2)))]:
            with pytest.raises(ValueError, match="do not agree"):
                backend.add_trees(matrix, predictor, range(trees), scores)
        with pytest.raises(ValueError, match="scores and the classes"):
            backend.probabilities(backend.to_device(np.zeros((3, 9))), 2)
        with pytest.raises(ValueError, match="scores and the classes"):
            backend.labels(backend.to_device(np.zeros((3, 9))), np.arange(2))


@pytest.mark.parametrize("model", [Regressor(n_estimators=2), gpuboost.DecisionTreeRegressor(max_bin=256)])
def test_a_dataset_whose_shape_was_changed_is_refused(model):
    dataset = Dataset(X)
    dataset.shape = (30, 6)
    with pytest.raises(ValueError, match="X and y do not agree"):
        model.fit(dataset, Y[:30])


def spoil(layout, attribute, place, value, table=X):
    matrix = sparse.coo_array(table).asformat(layout)
    if place is None:
        setattr(matrix, attribute, value(getattr(matrix, attribute)))
    else:
        getattr(matrix, attribute)[place] = value
    return matrix


@pytest.mark.parametrize(
    "arguments",
    [
        ("coo", "col", 0, 6),
        ("coo", "row", 0, -1),
        ("coo", "row", 5, 10**9),
        ("coo", "data", None, lambda data: data[:7]),
        ("csr", "indices", 0, 6),
        ("csr", "indptr", 9, 10**9),
        ("csr", "indptr", 9, 0),
        ("csr", "indptr", 9, 10**6, np.zeros_like(X)),
        ("csr", "indptr", 9, -5, np.zeros_like(X)),
        ("csr", "indptr", None, lambda starts: starts[:9]),
        ("csr", "indices", None, lambda indices: indices.astype(np.int64) + 2**32),
        ("csc", "indices", 0, 300),
        ("csc", "data", None, lambda data: data[:7]),
        ("bsr", "indices", 0, 6),
        ("lil", "rows", 0, [0, 1, 2, 3, 4, 99]),
        ("lil", "data", 0, [1.0] * 10**5),
        ("dia", "offsets", None, lambda offsets: offsets[:1], np.eye(300, 6) + np.eye(300, 6, 1)),
    ],
    ids=lambda arguments: "-".join(map(str, arguments[:3])),
)
@pytest.mark.parametrize("model", [Regressor(n_estimators=2), gpuboost.BaggingRegressor(n_estimators=2)])
def test_a_spoiled_sparse_matrix_is_refused_before_it_is_converted(model, arguments):
    for call in (lambda matrix: model.fit(matrix, Y), model.fit(X, Y).predict):
        with pytest.raises(ValueError, match="X is not a valid sparse matrix"):
            call(spoil(*arguments))


@pytest.mark.parametrize("labels", [Y, NINE.astype(str), NINE.astype(object)])
def test_batches_that_come_in_another_order_are_refused(labels):
    rng = np.random.default_rng(0)

    def shuffle():
        return ((X[rows], labels[rows]) for rows in np.split(rng.permutation(300), 3))

    with pytest.raises(ValueError, match="turn shuffling off"):
        Dataset.from_batches(shuffle)


def test_nothing_that_is_put_in_the_history_spoils_a_saved_model(tmp_path):
    def meddle(finished):
        finished.evals_result["training"]["rmse"].append(1)
        finished.evals_result["training"].setdefault("count", []).append(finished.iteration)
        finished.evals_result["best"] = 3

    model = Regressor(n_estimators=3, eval_metric="rmse", callbacks=[meddle]).fit(X, Y)
    model.evals_result_["training"]["rmse"].append("later")
    model.save(tmp_path / "model")
    expected = Regressor(n_estimators=3, eval_metric="rmse").fit(X, Y).evals_result_
    expected["training"]["count"] = [0.0, 1.0, 2.0]
    assert gpuboost.load(tmp_path / "model").evals_result_ == expected


def test_a_file_of_format_1_with_such_a_history_opens(tmp_path, monkeypatch):
    from tests.compatibility.record import SAVED

    _, state = container.read(SAVED / "format-1/regressor.gpuboost")
    state["fitted"]["history"] = {"training": {"mae": [0.5, 1], "note": "x"}, "best": 3}
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 1)
        replace_file(tmp_path / "model", container.list_parts(state))
    assert gpuboost.load(tmp_path / "model").evals_result_ == {"training": {"mae": [0.5, 1.0]}}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("method", ["save", "export_xgboost"])
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path, method):
    write = getattr(Regressor(n_estimators=2).fit(X, Y), method)
    os.mkfifo(tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append((tmp_path / "pipe").read_bytes()), daemon=True)
    reader.start()
    write(tmp_path / "pipe")
    reader.join(30)
    write(tmp_path / "file")
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode) and received == [(tmp_path / "file").read_bytes()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "model",
    [
        Classifier(n_estimators=3),
        Classifier(n_estimators=3, class_weight={True: 1e300}),
        Classifier(class_weight="balanced", booster="dart", n_estimators=3),
        gpuboost.DecisionTreeClassifier(class_weight={True: 1e300}),
        gpuboost.RandomForestClassifier(3, bootstrap=False),
        gpuboost.AdaBoostClassifier(n_estimators=3),
    ],
)
def test_huge_weights_give_finite_results(model):
    model.fit(X, TWO, 1e307 * (1 + np.arange(300) % 9))
    for result in (model.predict_proba(X), model.shap_values(X), model.feature_importances_, model.expected_value_):
        assert np.isfinite(result).all()
    assert model.score(X, TWO, np.full(300, 1e307)) == pytest.approx(model.score(X, TWO))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("scale", "weight"), [(2.0**532, 1), (2.0**-560, 1), (2.0**990, 2.0**1020)])
def test_the_scale_of_y_does_not_change_the_importances(scale, weight):
    model = Regressor(n_estimators=3, reg_lambda=0, min_child_weight=0)
    expected = model.fit(X, Y, 2).feature_importances_, model.shap_values(X)
    model.fit(X, Y * scale, 2 * weight)
    np.testing.assert_allclose(model.feature_importances_, expected[0])
    np.testing.assert_allclose(model.shap_values(X) / scale, expected[1], atol=1e-12)


def test_an_interrupted_forest_does_not_wait_for_the_trees_that_its_threads_began(monkeypatch):
    """The first tree fails, as Ctrl-C would end the wait for it. The second is held until then."""
    second_began, outcomes = threading.Event(), []
    grow = CartGrower.grow

    def interrupt_or_wait(grower, tree, counts):
        if tree == 0:
            second_began.wait(60)
            raise KeyboardInterrupt
        second_began.set()
        grower._growth._cancelled.wait(60)
        with pytest.raises(CancelledError):
            grow(grower, tree, counts)
        outcomes.append("cancelled")

    monkeypatch.setattr(CartGrower, "grow", interrupt_or_wait)
    monkeypatch.setattr("gpuboost.cart.forests.count_threads", lambda n_jobs: 2)
    with pytest.raises(KeyboardInterrupt):
        gpuboost.RandomForestRegressor(9).fit(X, Y)
    assert outcomes
