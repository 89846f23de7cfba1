"""A workload at a size for the emulator."""

from dataclasses import replace

_N_COLUMNS = 9


def shrink(workload):
    def source(rows):
        X, y = workload.source(rows)
        return X.iloc[:, -_N_COLUMNS:] if hasattr(X, "iloc") else X[:, :_N_COLUMNS].copy(), y

    settings = workload.settings
    settings = replace(settings, rounds=2, depth=min(settings.depth, 2), max_leaves=min(settings.max_leaves, 4))
    return replace(workload, source=source, train_rows=100, test_rows=10, settings=settings)
