"""Slow links, TLS, workers that are threads, and too little memory for the table."""

import asyncio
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

    def receive_late(own):
        message = yield from receive(own)
        time.sleep(0.2)
        return message

    set_attribute(TCP, "read", read_late)
    set_attribute(wires, "_receive", receive_late)


def test_every_link_takes_200_ms(monkeypatch):
    with open_cluster(2) as client:
        client.run(delay_messages)
        delay_messages(monkeypatch.setattr)  # the scheduler is in this process too
        assert_fits_alike(client)


def test_workers_that_are_threads():
    with open_cluster(2, processes=False, host=None) as client:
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
