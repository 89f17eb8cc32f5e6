"""Several hosts at one SQLite file. A host here is a thread or process that gives another host name."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import sqlalchemy

import boldcast
from boldcast.registry import hosts
from boldcast.registry.catalogue import describe, list_models
from boldcast.registry.recording import record_job
from boldcast.registry.versions import promote
from registered import fitted, numbers
from studies import planted_study


@pytest.fixture
def host(monkeypatch):
    """Set its `name` to move this thread to another host. File locks do nothing, as on NFS mounted with nolock."""
    local = threading.local()
    monkeypatch.setattr(socket, "gethostname", lambda: getattr(local, "name", "login"))
    monkeypatch.setattr("boldcast.registry.client.FileLock", lambda *_, **__: nullcontext())
    return local


def test_hosts_never_have_the_database_open_together(client, host, tmp_path):
    work = fitted(planted_study(tmp_path, subjects=["01", "02"]))
    open_on, together = [], []

    def opened(*_):
        open_on.append(socket.gethostname())
        together.append(len(set(open_on)))

    def closed(*_):
        open_on.remove(socket.gethostname())

    def use(name):
        host.name = name
        versions = record_job(*work)
        promote(client, "planted-linear-01", "1", name)
        assert len(list_models(client)) == 2 and name in describe(client, "planted-linear-01")["aliases"]
        return versions, boldcast.load("planted-linear-02").version

    for event, listener in (("connect", opened), ("close", closed)):
        sqlalchemy.event.listen(sqlalchemy.Engine, event, listener)
    try:
        with ThreadPoolExecutor(3) as threads:
            results = list(threads.map(use, ["node1", "node2", "node3"]))
    finally:
        for event, listener in (("connect", opened), ("close", closed)):
            sqlalchemy.event.remove(sqlalchemy.Engine, event, listener)
    assert set(together) == {1} and not open_on
    assert results == [(dict(numbers(client)), 1)] * 3 and len(numbers(client)) == 2


def test_a_live_claim_is_waited_for_and_that_of_a_killed_process_expires(host, tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "PATIENCE", 0.1)
    monkeypatch.setattr(hosts, "RENEWAL", 0.01)
    database, long_ago = tmp_path / "mlflow.db", (time.time() - 2 * hosts.EXPIRY,) * 2
    with hosts.claimed(database):
        (claim,) = tmp_path.glob(".*/login*")
        os.utime(claim, long_ago)
        while claim.stat().st_mtime < time.time() - hosts.EXPIRY:  # until its holder renews it
            time.sleep(0.01)
        with hosts.claimed(database):  # the same host
            host.name = "node1"
        with pytest.raises(boldcast.WorkFailed, match="in use on login"), hosts.claimed(database):
            pass
    left = claim.with_name(f"{claim.name}-killed")
    left.touch()
    os.utime(left, long_ago)
    with hosts.claimed(database):
        assert [path.name[:5] for path in claim.parent.iterdir()] == ["node1"]
