"""A table with all that a binned evaluation could read differently from `predict`."""

import numpy as np
import pandas as pd

from tests.plain import plain_classifier, plain_regressor


def mixed_problem(n_classes, n_rows=240, **parameters):
    """Like `small_problem`, with levels and a positive target. The last third has new levels and new gaps."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "count": rng.integers(0, 5, n_rows) * 2.0,
            "town": rng.choice(list("abcd"), n_rows),
            "agent": rng.integers(0, 4, n_rows) * 2,
        }
    )
    signal = X["size"] + X["count"] / 5 + X["town"].isin(["a", "c"]) + (X["agent"] == 2) + rng.normal(size=n_rows)
    late = 2 * n_rows // 3
    X.loc[::7, "size"] = np.nan
    X.loc[late::4, ["count", "agent"]] += 1
    X.loc[late + 1 :: 5, "count"] = np.nan
    X.loc[late + 2 :: 5, "town"] = "new"
    signal = signal.to_numpy()
    y = signal.argsort().argsort() * n_classes // n_rows if n_classes else np.exp(signal / 3)
    kind = plain_classifier if n_classes else plain_regressor
    defaults = {"n_estimators": 4, "max_depth": 3, "learning_rate": 0.3, "categorical_features": ["agent"]}
    return kind(**{**defaults, "max_bin": 32, **parameters}), X, y


def random_margins(n_classes, n_rows):
    return np.random.default_rng(1).normal(0, 0.3, (n_rows, n_classes) if n_classes > 2 else n_rows)
