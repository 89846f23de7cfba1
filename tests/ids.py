"""A made-up table of ids, in which a pair of columns decides the target and neither does so alone."""

import numpy as np
import pandas as pd


def make_ids(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    users, items, shops = (rng.integers(0, size, n_rows) for size in (120, 6, 50))
    X = pd.DataFrame({"user": users, "item": items, "shop": shops}).astype(str).radd("id ")
    X["size"] = rng.normal(size=n_rows)
    effects = np.random.default_rng(9).normal(size=(120, 6))
    return X, effects[users, items] + X["size"].to_numpy() / 3 + rng.normal(size=n_rows) / 3
