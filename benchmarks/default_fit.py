"""A large default fit, beside one that grows its trees again: ``python -m benchmarks.default_fit``."""

import statistics
import time

from benchmarks.loss import mean_loss
from benchmarks.workloads import catalogue
from gpuboost import GradientBoostingClassifier
from gpuboost.backends import tuning

_SEEDS = range(3)
_LEAST_REFIT_ROWS = {"Leaves refitted": tuning.current.min_refit_rows, "Trees grown again": 2**62}


def main() -> None:
    print("| Table | Final fit | Seconds | Rounds | Test log loss |\n|---|---|--:|--:|--:|")
    for name in ("tall", "flights-weather"):
        split = catalogue()[name].load()
        figures: dict[str, list[tuple[float, int, float]]] = {way: [] for way in _LEAST_REFIT_ROWS}
        for seed in _SEEDS:
            for way, least_rows in _LEAST_REFIT_ROWS.items():
                start = time.perf_counter()
                with tuning.override(min_refit_rows=least_rows):
                    model = GradientBoostingClassifier(random_state=seed).fit(split.X_train, split.y_train)
                seconds = time.perf_counter() - start
                loss = mean_loss("binary", split.y_test, model.predict_proba(split.X_test))
                figures[way].append((seconds, model.n_estimators_, loss))
        for way, runs in figures.items():
            seconds, n_rounds, loss = map(statistics.median, zip(*runs, strict=True))
            print(f"| `{name}` | {way} | {seconds:.1f} | {n_rounds} | {loss:.5f} |", flush=True)


if __name__ == "__main__":
    main()
