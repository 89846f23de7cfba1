"""A fit from Parquet files that the workers' memory cannot hold: ``python -m benchmarks.dask_memory``."""

import tempfile
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from benchmarks.dask_speed import make_models, open_cluster

_FILES, _FILE_ROWS, _COLUMNS, _WORKERS, _WORKER_BYTES = 100, 50_000, 100, 2, 1_500_000_000


def _read_memory(dask_worker: Any) -> tuple[int, int]:
    """The process's, and that of Dask's results."""
    return dask_worker.monitor.get_process_memory(), dask_worker.state.nbytes


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for index in range(_FILES):
            values = np.random.default_rng(index).normal(size=(_FILE_ROWS, _COLUMNS))
            pd.DataFrame(values).add_prefix("c").to_parquet(Path(folder, f"{index:03}.parquet"))
        with open_cluster(_WORKERS, memory_limit=_WORKER_BYTES) as cluster, Client(cluster) as client:
            table, workers, readings = dd.read_parquet(folder), set(client.nthreads()), []
            model = make_models(10)["gpuboost.dask"]
            model.set_params(callbacks=[lambda _: readings.append(list(client.run(_read_memory).values()))])
            model.fit(table, table["c0"] > table["c1"])
            n_lost = len(workers - set(client.nthreads()))
    process_bytes, result_bytes = np.max(readings[-1], axis=0)
    table_bytes = 8 * _FILES * _FILE_ROWS * _COLUMNS
    print(f"{table_bytes / 1e9:.1f} GB on {_WORKERS} workers of {_WORKER_BYTES / 1e9} GB: {n_lost} lost")
    print(f"Last round: a worker had up to {process_bytes / 1e9:.2f} GB, and {result_bytes} bytes of partitions")


if __name__ == "__main__":
    main()
