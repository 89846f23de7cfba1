"""One fit across separate hosts, which are network namespaces on this machine: ``python -m benchmarks.dask_hosts``.

It needs root, and `ip` from iproute2. The namespaces share a bridge in one of their own, and reach nothing else.
"""

import os
import subprocess
import sys
from contextlib import ExitStack

import dask.array as da
from distributed import Client

import gpuboost.dask
from benchmarks import datasets
from benchmarks.dask_speed import spread

_N_WORKERS = 3
_SCHEDULER = "tcp://192.0.2.1:8786"  # of a range that is kept for examples


def _ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


def _make_hosts(count: int, clean_up: ExitStack) -> list[str]:
    switch, *hosts = names = [f"gpuboost-{os.getpid()}-{index}" for index in range(count + 1)]
    for name in names:
        _ip(f"netns add {name}")
        clean_up.callback(_ip, f"netns delete {name}")
    _ip(f"-n {switch} link add bridge0 up type bridge")
    for number, host in enumerate(hosts, 1):
        _ip(f"-n {switch} link add port{number} type veth peer name eth0 netns {host}")
        _ip(f"-n {switch} link set port{number} master bridge0 up")
        _ip(f"-n {host} address add 192.0.2.{number}/24 dev eth0")
        _ip(f"-n {host} link set eth0 up")
        _ip(f"-n {host} link set lo up")
    return hosts


def _fit() -> None:
    X, y = datasets.binary(300_000, 28)
    with Client(_SCHEDULER) as client:
        client.wait_for_workers(_N_WORKERS, timeout=120)
        workers = sorted(client.nthreads())
        rows = spread(client, X)
        model = gpuboost.dask.GradientBoostingClassifier(n_estimators=50, max_depth=8).fit(rows, da.from_array(y))
    expected = gpuboost.GradientBoostingClassifier(**model.get_params()).fit(X, y).predict_proba(X)
    if model.predict_proba(X).tobytes() != expected.tobytes():
        sys.exit("The model differs from that of one process.")
    print(f"The bits of one process, from the workers at {', '.join(workers)}")


def main() -> int:
    with ExitStack() as clean_up:

        def start(host: str, command: str) -> subprocess.Popen:
            process = subprocess.Popen(["ip", "netns", "exec", host, sys.executable, "-m", *command.split()])
            clean_up.enter_context(process)
            clean_up.callback(process.terminate)
            return process

        scheduler, client, *workers = _make_hosts(2 + _N_WORKERS, clean_up)
        start(scheduler, f"distributed.cli.dask_scheduler --host {_SCHEDULER} --no-dashboard")
        for host in workers:
            start(host, f"distributed.cli.dask_worker {_SCHEDULER} --nthreads 1 --no-dashboard --no-nanny")
        return start(client, "benchmarks.dask_hosts client").wait()


if __name__ == "__main__":
    if sys.argv[1:] == ["client"]:
        _fit()
    else:
        sys.exit(main())
