"""What the busiest worker sends and receives for each tree: ``python -m benchmarks.dask_traffic``."""

from typing import Any

import numpy as np
from distributed import Client

from benchmarks import datasets
from benchmarks.dask_speed import make_models, open_cluster, spread
from gpuboost.dask.links import Links
from gpuboost.dask.mesh import Message

_ROWS, _COLUMNS, _ROUNDS = 2_000_000, 28, 10


def _start_counting(dask_worker: Any) -> None:
    swap = Links.swap
    dask_worker.traffic = counts = np.zeros(3, np.int64)

    def count_and_swap(links: Links, messages: list[Message]) -> list[Message]:
        received = swap(links, messages)
        counts[:] += [*(sum(map(len, each)) - len(each[links.rank]) for each in (messages, received)), 1]
        return received

    Links.swap = count_and_swap  # type: ignore[assignment, method-assign]


def _count(client: Client, data: list[Any], rounds: int) -> np.ndarray:
    """By worker, for one fit: the bytes out, the bytes in, and the exchanges."""
    client.run(lambda dask_worker: dask_worker.traffic.fill(0))
    make_models(rounds)["gpuboost.dask"].fit(*data)
    return np.array([counts for _, counts in sorted(client.run(lambda dask_worker: dask_worker.traffic).items())])


def main() -> None:
    table = datasets.binary(_ROWS, _COLUMNS)
    print("| Workers | MB out | MB in | MB through | Exchanges |\n|--:|--:|--:|--:|--:|")
    for n_workers in (2, 4, 8):
        with open_cluster(n_workers) as cluster, Client(cluster) as client:
            client.run(_start_counting)
            data = [spread(client, each) for each in table]
            for_a_tree = (_count(client, data, 1 + _ROUNDS) - _count(client, data, 1)) / _ROUNDS
        sent, received, n_exchanges = max(for_a_tree, key=lambda counts: counts[0] + counts[1])
        cells = [f"{amount / 1e6:.2f}" for amount in (sent, received, sent + received)]
        print(f"| {n_workers} | {' | '.join(cells)} | {n_exchanges:.0f} |", flush=True)


if __name__ == "__main__":
    main()
