from unittest.mock import Mock

import joblib
import pytest

from benchmarks import datasets, device
from benchmarks.libraries import LIBRARIES
from benchmarks.settings import Settings
from benchmarks.worker import Job, measure
from benchmarks.workloads import Split
from tests.benchmarks.marks import measures_memory


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_xgboost_falling_back_to_the_cpu_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(device, "wait", lambda: None)
    if pytest.importorskip("xgboost").build_info()["USE_CUDA"]:
        pytest.skip("needs an XGBoost that cannot use a GPU")
    X, y = datasets.regression(100, 5)
    joblib.dump(Split(X, y, X, y), tmp_path / "split")
    job = Job("xgboost", Settings("regression", rounds=2, depth=2, device="cuda"), tmp_path / "split", "host")
    with pytest.raises(RuntimeError, match="asked for cuda, but the fit ran on cpu"):
        measure(LIBRARIES["xgboost"].load(), job)


@pytest.fixture
def shap_job(tmp_path):
    X, y = datasets.regression(100, 5)
    joblib.dump(Split(X, y, X, y), tmp_path / "split")
    return Job("gpuboost", Settings("regression", rounds=3, depth=2), tmp_path / "split", "host", ("shap",))


@measures_memory
@pytest.mark.parametrize("library", ["gpuboost", "xgboost"])
def test_a_fit_has_two_parts_and_shap_values_are_timed(shap_job, library):
    pytest.importorskip(library)
    measures = measure(LIBRARIES[library].load(), shap_job._replace(library=library))
    assert set(measures) >= {"ingest_seconds", "rounds_seconds", "shap_seconds", "interaction_seconds"}


@measures_memory
def test_shap_values_that_do_not_add_up_are_a_failure(shap_job):
    class Halving(LIBRARIES["gpuboost"].load()):
        def explain(self, X, in_pairs):
            return super().explain(X, in_pairs) / 2

    with pytest.raises(ValueError, match="shap values do not add up"):
        measure(Halving, shap_job)


@measures_memory
def test_lightgbm_tries_no_layout_in_a_timed_fit(tmp_path, monkeypatch):
    lightgbm = pytest.importorskip("lightgbm")
    train = Mock(wraps=lightgbm.train)
    monkeypatch.setattr(lightgbm, "train", train)
    X, y = datasets.regression(100, 5)
    joblib.dump(Split(X, y, X, y), tmp_path / "split")
    job = Job("lightgbm", Settings("regression", rounds=3, depth=2), tmp_path / "split", "host")
    measure(LIBRARIES["lightgbm"].load(), job)
    _, *timed = (call.args[0] for call in train.call_args_list)  # the first warms up
    assert timed and all(each.get("force_row_wise") or each.get("force_col_wise") for each in timed)
