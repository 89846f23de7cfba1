"""Models that the release of format 4 saved in a state that it could not open. Only that release can write them."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gpuboost

ROW = np.arange(500)
X = pd.DataFrame(
    {
        "size": np.where(ROW % 5 == 0, np.nan, ROW * 37 % 101 / 8),
        "town": np.array(list("pqrs"))[ROW * 7 % 11 % 4],
        "kind": np.array(list("wxyz"))[ROW * 5 % 13 % 4],
        "shop": [f"s{each * 3 % 41}" for each in ROW],
    }
)
Y = 9 * X["size"].notna() + 3 * ((X["town"] == "p") ^ (X["kind"] == "w")) + (ROW * 3 % 41 < 15) * 2
Y += ROW**3 % 997 / 300

FAULTY = {
    "monotone_tree": gpuboost.DecisionTreeRegressor(max_depth=3, monotonic_cst={"size": 1}),
    "monotone_forest": gpuboost.RandomForestRegressor(3, max_depth=3, monotonic_cst={"size": 1}),
    "thorough_intervals": gpuboost.GradientBoostingRegressor(
        effort="thorough", coverage=0.9, n_estimators=4, learning_rate=0.5, max_depth=2
    ),
}


def read_answers(model):
    return np.c_[model.predict(X), model.predict_interval(X)] if hasattr(model, "coverage") else model.predict(X)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for name, model in FAULTY.items():
        model.fit(X, Y).save(folder / f"{name}.gpuboost")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    np.savez_compressed(folder / "outputs.npz", **{name: read_answers(model) for name, model in FAULTY.items()})
