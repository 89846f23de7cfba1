"""Intervals beside MAPIE's over LightGBM, and spreads beside CatBoost's: ``python -m benchmarks.uncertainty``."""

import logging
from collections.abc import Iterator

import lightgbm
import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from scipy.stats import norm
from sklearn.model_selection import ShuffleSplit, train_test_split

import gpuboost
from benchmarks import real_tables

# The defaults were chosen with the first four in view.
TABLES = ("concrete", "ames", "Wage", "gss_wages", "Sacramento", "txhousing", "CPS1988", "diamonds")
_COVERAGE = 0.9


def _split(name: str) -> Iterator[tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]]:
    """A small table has more splits, as its few test rows tell little."""
    X, y = real_tables.load(name)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    n_splits = 2 if len(y) > 20_000 else 3 if len(y) > 2000 else 6
    for train, test in ShuffleSplit(n_splits, test_size=0.25, random_state=0).split(X):
        yield X.iloc[train], y[train], X.iloc[test], y[test]


def _mapie_intervals(X: pd.DataFrame, y: np.ndarray, X_test: pd.DataFrame) -> list[np.ndarray]:
    """Around a mean, and from quantiles."""
    X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.25, random_state=0)
    methods = (
        SplitConformalRegressor(lightgbm.LGBMRegressor(verbose=-1), _COVERAGE, prefit=False),
        ConformalizedQuantileRegressor(lightgbm.LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1), _COVERAGE),
    )
    return [each.fit(X_fit, y_fit).conformalize(X_held, y_held).predict_interval(X_test)[1][..., 0] for each in methods]


def compare_intervals(name: str) -> np.ndarray:
    """As [ours, and MAPIE's two][coverage, mean width]."""
    figures = []
    for X, y, X_test, y_test in _split(name):
        ours = gpuboost.GradientBoostingRegressor(coverage=_COVERAGE).fit(X, y).predict_interval(X_test)
        bounds = [each.T for each in (ours, *_mapie_intervals(X, y, X_test))]
        figures.append([[np.mean((low <= y_test) & (y_test <= high)), np.mean(high - low)] for low, high in bounds])
    return np.mean(figures, axis=0)


def _catboost_spreads(X: pd.DataFrame, y: np.ndarray, X_test: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    text = list(X.select_dtypes("category"))
    X, X_test = (
        each.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "missing")) for each in (X, X_test)
    )
    model = CatBoostRegressor(
        loss_function="RMSEWithUncertainty", cat_features=text, verbose=False, allow_writing_files=False
    )
    means, variances = model.fit(X, y).predict(X_test).T
    return means, np.sqrt(variances)


def compare_spreads(name: str) -> np.ndarray:
    """The held-out log loss of ours and of CatBoost's, on the first split."""
    X, y, X_test, y_test = next(_split(name))
    ours = gpuboost.GradientBoostingRegressor(objective="normal").fit(X, y).predict(X_test, return_std=True)
    return np.array([-norm.logpdf(y_test, *each).mean() for each in (ours, _catboost_spreads(X, y, X_test))])


def main() -> None:
    logging.disable(logging.INFO)  # MAPIE reports every crossing of its quantiles
    print("| Table | Coverage | Width over MAPIE's mean | Its quantiles | Their coverages | Log loss | CatBoost's |")
    print("|---" + "|--:" * 6 + "|")
    for name in TABLES:
        (coverage, *theirs), (width, *widths) = compare_intervals(name).T
        cells = [f"{coverage:.1%}", *(f"{width / each:.2f}" for each in widths), "{:.1%}, {:.1%}".format(*theirs)]
        print(f"| {name} | {' | '.join(cells + [f'{each:.3f}' for each in compare_spreads(name)])} |", flush=True)


if __name__ == "__main__":
    main()
