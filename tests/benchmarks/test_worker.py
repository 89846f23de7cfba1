from unittest.mock import Mock

import joblib
import pytest

from benchmarks import datasets
from benchmarks.libraries import LIBRARIES
from benchmarks.settings import Settings
from benchmarks.worker import Job, measure
from benchmarks.workloads import Split


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_xgboost_falling_back_to_the_cpu_is_a_failure(tmp_path):
    if pytest.importorskip("xgboost").build_info()["USE_CUDA"]:
        pytest.skip("needs an XGBoost that cannot use a GPU")
    X, y = datasets.regression(100, 5)
    joblib.dump(Split(X, y, X, y), tmp_path / "split")
    job = Job("xgboost", Settings("regression", rounds=2, depth=2, device="cuda"), tmp_path / "split", "host", False)
    with pytest.raises(RuntimeError, match="asked for cuda, but the fit ran on cpu"):
        measure(LIBRARIES["xgboost"].load(), job)


def test_lightgbm_tries_no_layout_in_a_timed_fit(tmp_path, monkeypatch):
    lightgbm = pytest.importorskip("lightgbm")
    train = Mock(wraps=lightgbm.train)
    monkeypatch.setattr(lightgbm, "train", train)
    X, y = datasets.regression(100, 5)
    joblib.dump(Split(X, y, X, y), tmp_path / "split")
    job = Job("lightgbm", Settings("regression", rounds=3, depth=2), tmp_path / "split", "host", False)
    measure(LIBRARIES["lightgbm"].load(), job)
    _, *timed = (call.args[0] for call in train.call_args_list)  # the first warms up
    assert timed and all(each.get("force_row_wise") or each.get("force_col_wise") for each in timed)
