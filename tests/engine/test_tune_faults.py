"""Faults while the trials of a search run."""

import os
import signal
from pathlib import Path

import pytest

from clusters import loopback_cluster, wait_until
from faults import fill_the_disk, kill_the_driver, kill_the_node, small_disk
from witnesses import Watched

pytestmark = pytest.mark.slow
TUNE = ("tune", "job.yaml", "--out", "out")


def searched():
    job = Watched(seeds=1, search={"models.net.learning_rate": [1e-3, 3e-3, 1e-2, 3e-2, 1e-1]})
    job.hold("train")
    return job


def test_a_search_that_loses_its_node_or_driver_and_is_then_started_twice_ends_the_same(start, home):
    job = searched()
    for fault in (kill_the_node, kill_the_driver):
        job.hold("train")
        command = start(*TUNE)
        fault(command, wait_until(lambda: job.seen("train"), command)[0]["pid"])

    job.hold("train")
    first = start(*TUNE)
    worker = wait_until(lambda: job.seen("train"), first)[0]["pid"]
    second = start(*TUNE)
    wait_until(lambda: "Another job is searching" in second.output, second)
    os.kill(worker, signal.SIGKILL)
    job.release("train")
    assert all("Best of 5 trials" in command.ends(0) for command in (first, second))
    job.assert_search_undisturbed()

    for path in (next(home.glob("fits/*/trial-*.json")), *home.glob("fits/*/manifest.json")):
        os.truncate(path, 10)
    start(*TUNE).ends(0)
    job.assert_search_undisturbed()


def test_a_search_outlives_one_node_of_a_cluster_and_stops_with_the_last(start):
    job = searched()
    with loopback_cluster() as cluster:
        nodes = {cluster.add(num_cpus=1) for _ in range(2)}
        command = start(*TUNE, env=cluster.env)
        wait_until(lambda: job.nodes("train") == nodes, command)
        cluster.kill(nodes.pop())
        job.release("train")
        command.ends(0)
        job.assert_search_undisturbed()

        job.hold("train")
        command = start(*TUNE, "--set", "models.net.epochs=4", env=cluster.env)
        wait_until(lambda: job.seen("train"), command)
        cluster.kill(nodes.pop())
        assert "the cluster lost" in command.ends(1)


def test_a_full_disk_stops_a_search(start, home):
    job = searched()
    command = start(*TUNE, before=small_disk(home / "fits"))
    wait_until(lambda: job.seen("train"), command)
    fill_the_disk(command, home / "fits")
    job.release("train")
    assert "is full" in command.ends(1) and not Path("out/search.parquet").exists()
    start(*TUNE).ends(0)
    job.assert_search_undisturbed()
