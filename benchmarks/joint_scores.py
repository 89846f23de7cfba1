"""How rankers and survival models are judged, in one way for every library."""

import numpy as np
import pandas as pd
from sklearn.metrics import ndcg_score

from gpuboost.data.labels import Labels
from gpuboost.objectives.concordance import find_concordance


def mean_ndcg(y: np.ndarray, scores: np.ndarray, queries: np.ndarray) -> float:
    """scikit-learn's NDCG@10, over the queries whose order matters. The rows are sorted by query."""
    cuts = np.flatnonzero(np.diff(queries)) + 1
    pairs = zip(np.split(2.0**y - 1, cuts), np.split(scores, cuts), strict=True)
    return float(np.mean([ndcg_score([gains], [own], k=10) for gains, own in pairs if np.ptp(gains)]))


def concordance(y: pd.DataFrame, risks: np.ndarray) -> float:
    bounds = np.column_stack([y["time"], y["time"].where(y["event"], np.inf)]).astype(np.float64)
    found = find_concordance(Labels(bounds), risks)
    assert found is not None
    return found


def signed_times(y: pd.DataFrame) -> np.ndarray:
    """XGBoost's labels. It would read a time of 0 as censored."""
    return np.where(y["event"], 1, -1) * (y["time"].to_numpy() + 1e-3)
