"""Slow links, TLS, workers that are threads, and too little memory for the table."""

import asyncio
import socket
import subprocess
import time

import numpy as np
import pandas as pd
import pytest

import gpuboost
from tests.dask.clusters import for_dask, open_cluster, scatter
from tests.models import assert_same_model, signal_table

distributed, dd = pytest.importorskip("distributed"), pytest.importorskip("dask.dataframe")

X, y = signal_table(60_000, 30)  # so that some messages outgrow the sockets' buffers
LOCAL = gpuboost.GradientBoostingRegressor(n_estimators=1, max_depth=1, callbacks=[id])


def assert_fits_alike(client):
    assert_same_model(for_dask(LOCAL).fit(*(scatter(client, each, [25_000], 2) for each in (X, y))), LOCAL.fit(X, y))


def delay_messages(set_attribute=setattr):
    from distributed.comm.tcp import TCP

    from gpuboost.dask import wires

    read, receive = TCP.read, wires._receive

    async def read_late(*arguments, **options):
        message = await read(*arguments, **options)
        await asyncio.sleep(0.2)
        return message

    def receive_late(*arguments):
        message = yield from receive(*arguments)
        time.sleep(0.2)
        return message

    set_attribute(TCP, "read", read_late)
    set_attribute(wires, "_receive", receive_late)


def test_every_link_takes_200_ms(monkeypatch):
    with open_cluster(2) as client:
        client.run(delay_messages)
        delay_messages(monkeypatch.setattr)  # the scheduler is in this process too
        assert_fits_alike(client)


def shorten_tcp_timeout():
    """Dask itself takes none below 11 seconds."""
    from distributed.comm import tcp

    tcp.set_tcp_timeout = lambda stream: stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 500)


def fall_behind():
    """Before each swap that outgrows the sockets' buffers."""
    from gpuboost.dask.links import Links

    swap = Links.swap

    def swap_late(links, messages):
        if max(map(len, messages)) > 2**21:
            Links.n_delays += 1
            time.sleep(3)
        return swap(links, messages)

    Links.swap, Links.n_delays = swap_late, 0


def count_delays():
    from gpuboost.dask.links import Links

    return Links.n_delays


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux's TCP_USER_TIMEOUT")
def test_a_worker_may_fall_behind_for_longer_than_dasks_tcp_timeout(monkeypatch):
    monkeypatch.setattr("gpuboost.dask.coordinator._MOST_ATTEMPTS", 1)
    with open_cluster(2) as client:
        slow = min(client.nthreads())
        client.run(shorten_tcp_timeout)
        client.run(fall_behind, workers=[slow])
        assert_fits_alike(client)
        assert client.run(count_delays, workers=[slow])[slow] > 0


def test_workers_that_are_threads():
    with open_cluster(2, processes=False, host=None) as client:
        assert_fits_alike(client)


def test_a_worker_that_waits_for_its_peers_holds_up_no_other_in_its_process(monkeypatch):
    """The first must greet the second, and here is the last to start."""
    from gpuboost.dask.links import Links

    swap, started = Links.swap, set()

    def start_late(links, messages):
        if links.rank == 0 and links not in started:
            started.add(links)
            time.sleep(1)
        return swap(links, messages)

    monkeypatch.setattr(Links, "swap", start_late)
    with open_cluster(2, processes=False, protocol="tcp") as client:
        assert_fits_alike(client)


def test_a_cluster_that_requires_tls(tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    files = {"key": key, "cert": certificate}
    by_role = {f"tls_{role}_{kind}": files[kind] for role in ("client", "scheduler", "worker") for kind in files}
    security = distributed.Security(require_encryption=True, tls_ca_file=certificate, **by_role)
    with open_cluster(2, security=security, protocol="tls") as client:
        assert all(address.startswith("tls://") for address in client.nthreads())
        assert_fits_alike(client)


def list_held_bytes(dask_worker):
    return sum(dask_worker.state.tasks[key].get_nbytes() for key in dask_worker.data)


def test_only_bins_are_kept_of_parquet_files(client, tmp_path):
    frame = pd.DataFrame(signal_table(60_000, 20)[0]).add_prefix("c")
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    lazy, held = dd.read_parquet(tmp_path), []

    def measure(finished):
        held.append(sum(client.run(list_held_bytes).values()))
        return held[-1] < 1000

    model = for_dask(gpuboost.GradientBoostingRegressor(n_estimators=999, max_depth=1, callbacks=[measure]))
    model.fit(lazy.drop(columns="c0"), lazy["c0"], eval_set=[(lazy.drop(columns="c0"), lazy["c1"])])
    assert held[-1] < 1000
    local = gpuboost.GradientBoostingRegressor(
        n_estimators=model.n_estimators_, max_depth=1, learning_rate=model.learning_rate_
    )
    np.testing.assert_array_equal(
        model.predict(lazy).compute(), local.fit(frame.drop(columns="c0"), frame["c0"]).predict(frame)
    )
