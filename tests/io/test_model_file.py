import contextlib
import copy
import datetime
import enum
import multiprocessing
import os
import pickle
import signal
import struct
import subprocess
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone

import gpuboost
from gpuboost.explain.shap import explain
from gpuboost.files import replace_file
from gpuboost.io import container, migrations
from gpuboost.trees.prediction import predict
from tests.fitted import KINDS, fit, make_table, outputs
from tests.models import assert_same_bits, assert_same_model


def public_state(model):
    return {name: value for name, value in vars(model).items() if name not in ("_fitted", "estimator")}


@pytest.mark.parametrize("name", KINDS)
def test_a_file_and_a_pickle_keep_everything(name, tmp_path):
    model, X, _ = fit(name)
    model.save(tmp_path / "model")
    for opened in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert type(opened) is type(model) and repr(opened) == repr(model)
        assert_equal(public_state(opened), public_state(model))
        assert_same_bits(outputs(opened, X[X.columns[::-1]]), outputs(model, X))
        opened.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("name", ["multiclass", "dart"])
def test_a_loaded_model_can_be_continued(name, tmp_path):
    model, X, y = fit(name)
    model.save(tmp_path / "model")
    continued = gpuboost.load(tmp_path / "model").set_params(warm_start=True, n_estimators=5).fit(X, y)
    assert_same_model(continued, clone(continued).fit(X, y))


@pytest.mark.parametrize(
    "labels",
    [
        [True, False],
        np.array([3, 2**63 + 1], np.uint64),
        np.array([b"a", b"\xff"]),
        pd.Series(["", "a\0b"]),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_labels_keep_their_type(labels, tmp_path):
    model = gpuboost.DecisionTreeClassifier().fit([[0], [1]], labels)
    model.save(tmp_path / "model")
    assert_array_equal(gpuboost.load(tmp_path / "model").predict([[0], [1]]), model.predict([[0], [1]]), strict=True)


def test_labels_that_need_code_are_refused(tmp_path):
    labels = list(enum.Enum("Colour", ["RED", "BLUE"]))
    with pytest.raises(TypeError, match="Use pickle"):
        gpuboost.DecisionTreeClassifier().fit([[0], [1]], labels).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def squared(y_true, raw_score):
    return raw_score - y_true, np.ones(len(y_true))


def test_a_file_keeps_a_functions_name_and_a_pickle_the_function(tmp_path):
    X, y = make_table()
    model = gpuboost.GradientBoostingRegressor(n_estimators=2, objective=squared, random_state=np.random.RandomState(0))
    model.fit(X, y).save(tmp_path / "model")
    model.note_ = "a user's own"
    opened, unpickled = gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="only the name of the function 'squared'"):
        opened.fit(X, y)
    assert_same_bits(opened.predict(X), model.predict(X))
    assert (unpickled.objective, unpickled.note_) == (squared, "a user's own")


def test_a_model_from_a_gpu_opens_where_there_is_none(gpu, tmp_path):
    X, y = make_table(60)
    model = gpuboost.GradientBoostingRegressor(n_estimators=2, max_depth=2, device="cuda").fit(X, y)
    (tmp_path / "both").write_bytes(pickle.dumps((model, X, model.predict(X))))
    script = "import pickle, sys; sys.modules['cupy'] = None; model, X, y = pickle.load(open(sys.argv[1], 'rb'))\n"
    command = [sys.executable, "-c", script + "assert (model.predict(X) == y).all()", tmp_path / "both"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_failed_or_killed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, model = tmp_path / "model", fit("binary")[0]
    fit("tree")[0].save(path)
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError):
        model.save(path)
    assert list(tmp_path.iterdir()) == [path]
    monkeypatch.setattr(os, "fsync", lambda _: os.kill(os.getpid(), signal.SIGKILL))
    child = multiprocessing.get_context("fork").Process(target=model.save, args=[path])
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL and path.read_bytes() == old


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a gpuboost model"),
        (lambda data: pickle.dumps(data), "not a gpuboost model"),
        (lambda data: data[:10], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"..", "2 bytes too many"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data[:8] + struct.pack("<I", 99) + data[12:], "format 99.*Upgrade"),
        (lambda data: data[:24] + struct.pack("<Q", 2**60) + data[32:], "cut short"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    fit("tree")[0].save(path := tmp_path / "model")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        gpuboost.load(path)


def test_a_newer_pickle_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 99)
        data = pickle.dumps(fit("tree")[0])
    with pytest.raises(ValueError, match="Upgrade"):
        pickle.loads(data)


def test_files_and_pickles_pass_through_each_later_migration(monkeypatch, tmp_path):
    model, X, _ = fit("regressor")
    model.save(tmp_path / "model")
    data = pickle.dumps(model)

    def double_the_leaves(parameters, fitted):
        parameters["verbose"] = 7
        fitted["base_scores"] *= 2
        fitted["learner"]["values"] *= 2

    monkeypatch.setattr(migrations, "VERSION", container.VERSION + 1)
    monkeypatch.setattr(migrations, "MIGRATIONS", {container.VERSION - 1: None, container.VERSION: double_the_leaves})
    for opened in (gpuboost.load(tmp_path / "model"), pickle.loads(data)):
        assert_same_bits(opened.predict(X), 2 * model.predict(X))
        assert opened.verbose == 7


def mutate(state, rng):
    """Change one entry somewhere, mostly in an array."""
    places = []

    def visit(holder):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.extend([(holder, key)] * (6 if isinstance(holder[key], np.ndarray) else 1))
            if isinstance(holder[key], dict | list):
                visit(holder[key])

    visit(state)
    holder, key = places[rng.integers(len(places))]
    value, numbers = holder[key], [-2, -1, 0, 1, 2, 5, 7, 200, 2**31 - 1]
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "iufb" and rng.random() < 0.7:
        choices = np.array([*numbers, np.nan, np.inf] if value.dtype.kind == "f" else numbers)
        value.flat[rng.integers(value.size)] = rng.choice(choices).astype(value.dtype)
    elif isinstance(value, np.ndarray | list | tuple) and rng.random() < 0.8:
        holder[key] = value[: len(value) // 2] if rng.random() < 0.5 else value[::-1]
    else:
        holder[key] = [*numbers, None, "text", [], {}, 0.5, True][rng.integers(len(numbers) + 6)]


@pytest.mark.parametrize("name", KINDS)
def test_a_mutated_state_is_refused_or_safe_for_the_kernels(name, emulator, tmp_path):
    """With a valid checksum. The emulator checks every address that prediction reads."""
    (model, X, _), path, n_refused = fit(name), tmp_path / "model", 0
    original, rng = model._write_recipe() | {"fitted": model._write_fit()}, np.random.default_rng(len(name))
    matrix = emulator.to_device(model.encode(X[:8]))
    for _ in range(120):
        state = copy.deepcopy(original)
        mutate(state["fitted"], rng)
        replace_file(path, container.list_parts(state))
        try:
            opened = gpuboost.load(path)
        except ValueError:
            n_refused += 1
            continue
        if name != "linear" and opened.n_features_in_ == 5:
            with warnings.catch_warnings(action="ignore"):
                predict(opened._ensemble.walked.predictor, matrix, None, lambda backend, scores: None, "cuda", 1)
                explain(opened._ensemble, matrix, "cuda", 1)
    assert 20 < n_refused < 120


def test_mutated_bytes_are_refused_or_harmless(tmp_path):
    model, X, _ = fit("samme")
    model.save(path := tmp_path / "model")
    data, rng = path.read_bytes(), np.random.default_rng(0)
    n_text_bytes = struct.unpack_from("<Q", data, 16)[0]
    for _ in range(600):
        changed = bytearray(data)
        changed[32 + rng.integers(n_text_bytes)] = rng.choice(list(b'0123456789-[]{}",:ef'))
        struct.pack_into("<I", changed, 12, zlib.crc32(changed[32:]))
        path.write_bytes(changed)
        with contextlib.suppress(ValueError):
            assert gpuboost.load(path).predict_proba(X).shape == (300, 3)


def test_a_model_that_would_not_open_is_not_saved(tmp_path):
    model = fit("regressor")[0]
    model.save(path := tmp_path / "model")
    before = path.read_bytes()
    model._forest.nodes["threshold"][0] = np.nan
    with pytest.raises(ValueError, match=r"so it was not saved: .* a split cannot be right"):
        model.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
