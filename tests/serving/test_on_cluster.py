"""The server on a cluster that it did not start, with declared GPUs."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from clusters import loopback_cluster
from served import eventually, running_server

pytestmark = pytest.mark.slow


def test_extractors_run_on_the_gpus_and_grow_apart_from_the_api(lab):
    files, enough = {"video": ("clip.mp4", lab.clip["video"].read_bytes())}, Event()
    expected = lab.load("film-heard-01").predict(lab.clip["video"])

    def keep_uploading(server):
        answers = []
        while not enough.is_set():
            answers.append(server.post("film-heard-01", files=files).json()["bold"])
        return answers

    with loopback_cluster() as cluster:
        cluster.add(num_cpus=1)
        with_gpu = {cluster.add(num_cpus=1, num_gpus=1) for _ in range(2)}
        with running_server(lab.home, env=cluster.env) as server, ThreadPoolExecutor(6) as threads:
            assert len(server.samples("loaded_networks")) == 1
            clients = [threads.submit(keep_uploading, server) for _ in range(6)]
            try:
                eventually(lambda: server.total("loaded_networks") == 2)
            finally:
                enough.set()
            answers = [answer for client in clients for answer in client.result()]
            assert len(server.samples("queue_depth")) == 1
            assert set(cluster.ask("actors", name="Extractors")) == with_gpu
        assert cluster.ask("actors", name="Extractors") == cluster.ask("actors", name="Api") == []
    np.testing.assert_allclose(answers, [expected] * len(answers), atol=1e-3)
