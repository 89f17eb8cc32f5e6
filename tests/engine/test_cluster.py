"""Jobs on a cluster that they did not start: several raylets on loopback, some with declared GPUs."""

import os
import socket
import sys
from pathlib import Path

import pytest

from boldcast import InputError
from boldcast.engine.cluster.capacity import Capacity, Node
from boldcast.engine.cluster.joining import require_reachable
from clusters import PYTHONPATH, loopback_cluster, wait_until
from studies import plan_here
from witnesses import Watched

RUN = ("run", "job.yaml", "--out", "out")


@pytest.mark.slow
def test_a_submitted_job_puts_models_on_gpus_and_decodes_elsewhere(start, home):
    job = Watched()
    with loopback_cluster(dashboard=True) as cluster:
        plain = {cluster.add(num_cpus=1) for _ in range(2)}
        with_gpu = {cluster.add(num_cpus=1, num_gpus=1) for _ in range(2)}
        for stage in ("decode", "extract"):
            job.hold(stage)
        entry = ["env", f"BOLDCAST_HOME={home}", Path(sys.executable).with_name("boldcast")]
        entry += ["run", job.folder / "job.yaml", "--out", job.folder / "out"]
        address = {"RAY_ADDRESS": f"http://{cluster.dashboard}"}
        command = start("job", "submit", "--", *entry, program="ray", env=cluster.env | address)
        for stage in ("decode", "extract"):  # held, so that no node can finish it all before another has started
            wait_until(lambda stage=stage: len(job.nodes(stage)) == 2, command)
            job.release(stage)
        command.ends(0)
    assert job.nodes("decode") == plain and job.nodes("extract") == job.nodes("train") == with_gpu
    gpus = {stage: {place["gpus"] for place in job.seen(stage)} for stage in ("decode", "extract", "train")}
    assert {place["trainer_size"] for place in job.seen("train")} == {2}
    assert gpus == {"decode": {0}, "extract": {1}, "train": {1}}
    job.assert_undisturbed()


@pytest.mark.slow
def test_a_job_outlives_a_node_in_each_stage_and_stops_when_none_is_left(start):
    job = Watched()
    with loopback_cluster() as cluster:
        nodes = {cluster.add(num_cpus=1) for _ in range(3)}
        for stage in ("extract", "train"):
            job.hold(stage)
        command = start(*RUN, env=cluster.env)
        for stage in ("extract", "train"):
            wait_until(lambda stage=stage: job.nodes(stage) == nodes, command)
            cluster.kill(nodes.pop())
            job.release(stage)
        command.ends(0)
        job.assert_undisturbed()

        cluster.kill(cluster.add(num_cpus=1))  # Ray may still list it when the job checks its nodes
        job.hold("extract")
        command = start(*RUN, "--set", "features.peak.step=2", env=cluster.env)
        wait_until(lambda: job.seen("extract"), command)
        cluster.kill(nodes.pop())
        assert "the cluster lost" in command.ends(1)


@pytest.mark.slow
def test_joining_checks_the_nodes_and_waits_only_for_what_can_come(start, tmp_path):
    job, extract = Watched(stimuli=2, seconds=30), ("extract", "job.yaml", "--out", "out")
    with loopback_cluster() as cluster:
        assert "no node with a CPU" in start(*extract, env=cluster.env).ends(2)
        assert "cannot join Ray" in start(*extract, env=cluster.env | {"RAY_AUTH_TOKEN": "0" * 64}).ends(2)

        cluster.ask("announce", groups=[{"resources": {"CPU": 2, "GPU": 1}, "max_count": 1}])
        command = start(*extract, "--set", "resources.gpus=1", env=cluster.env)
        wait_until(lambda: "autoscaler" in command.output, command)
        late = cluster.add(num_cpus=2, num_gpus=1)
        command.ends(0)
        assert job.nodes("extract") == {late}

        (old := tmp_path / "old/boldcast").mkdir(parents=True)
        (old / "__init__.py").write_text("__version__ = '0.0.1'")
        stale = cluster.add(num_cpus=1, env_vars={"PYTHONPATH": os.pathsep.join([str(old.parent), PYTHONPATH])})
        # Every node has folders of these names, but the job sees others in their place.
        unshared = "mv study copy && mkdir study && for at in home out study; do mount -t tmpfs none $at; done"
        errors = start(*extract, env=cluster.env, before=f"{unshared} && cp copy/* study").ends(2).splitlines()
    assert [line for line in errors if "version is 0.0.1" in line and stale[:8] in line and late[:8] not in line]
    for folder in ("home", "out", "study"):
        assert [line for line in errors if f"cannot use {tmp_path / folder};" in line and late[:8] in line]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "feature"), [("extract", {}), ("extract", {"kind": "envelope"}), ("run", {}), ("tune", {})]
)
def test_a_node_that_joins_later_is_checked_before_it_works(command, feature, start, home):
    job = Watched(stimuli=4, seconds=30, seeds=1, search={"models.net.learning_rate": [0.1, 0.01]})
    job.job["features"]["peak"] = feature or job.job["features"]["peak"]
    job.save()
    if command != "extract":
        plan_here(job.job)
    home.mkdir(exist_ok=True)
    with loopback_cluster() as cluster:
        cluster.ask("announce", groups=[{"resources": {"CPU": 2, "GPU": 1}, "max_count": 1}])
        unshared = f"cp -a {home} copy && mount --bind copy {home} && rm -f {home}/.home-*"
        running = start(command, "job.yaml", "--set", "resources.gpus=1", env=cluster.env, before=unshared)
        wait_until(lambda: "autoscaler" in running.output, running)
        cluster.add(num_cpus=2, num_gpus=1)
        assert f"cannot use {home}; put it on a file system" in running.ends(1)


@pytest.mark.slow
def test_as_many_groups_train_as_there_is_room_for_and_each_takes_the_next_fit(start):
    job = Watched(stimuli=3, seconds=60, seeds=3, resources={"workers_per_fit": 2})
    del job.job["models"]["linear"]
    job.save()
    plan_here(job.job)
    job.hold("train")
    with loopback_cluster() as cluster:
        cluster.add(num_cpus=5)
        command = start(*RUN, env=cluster.env)
        wait_until(lambda: len({place["pid"] for place in job.seen("train")}) == 4, command)
        job.release("train")
        command.ends(0)
    assert [place["trainer_size"] for place in job.seen("train")] == [4] * 6
    job.assert_undisturbed()


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        reasons = {f"127.0.0.1:{port}": "refused", f"http://127.0.0.1:{port}": "ray job submit", "head": "HOST:PORT"}
        for address, reason in reasons.items():
            with pytest.raises(InputError, match=reason):
                require_reachable(address)


@pytest.mark.parametrize(
    ("nodes", "workers", "threads"),
    [
        ([(3, 0, 3), (3, 0, 3)], 3, 1),  # two each would add up, but a node has room for only one such worker
        ([(8, 4, 8), (64, 0, 64)], 4, 2),  # the cores without a GPU beside them are of no use to a model
        ([(8, 0, 7)], 1, 7),  # a server holds one for good
        ([(8, 0, 8), (8, 0, 8)], 4, 4),
    ],
)
def test_workers_ask_only_for_room_that_exists(nodes, workers, threads):
    nodes = tuple(Node(cpus, gpus, 0, free) for cpus, gpus, free in nodes)
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    assert Capacity(cpus, gpus, nodes[0].cpus, 0, nodes).threads_each(workers) == threads
