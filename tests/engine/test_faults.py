"""Faults while extracting and training on one machine."""

import os
import signal
from pathlib import Path

import pytest
import torch

import boldcast
from boldcast.registry.client import writing_lock
from boldcast.store.home import Store
from clusters import loopback_cluster, wait_until
from faults import (
    fill_the_disk,
    kill_the_driver,
    kill_the_node,
    press_ctrl_c,
    reach_the_time_limit,
    small_disk,
    terminate,
)
from registered import numbers, open_client
from studies import plan_here, planted_study
from witnesses import Watched

RUN = ("run", "job.yaml", "--out", "out")


@pytest.mark.slow
def test_extraction_stops_cleanly_with_its_node(start):
    job = Watched()
    for fault in (reach_the_time_limit, kill_the_node):
        job.hold("extract")
        command = start(*RUN)
        fault(command, wait_until(lambda: job.seen("extract"), command)[0]["pid"])


@pytest.mark.slow
def test_training_that_is_stopped_in_every_way_ends_with_the_same_results(start):
    job = Watched()
    for fault in (press_ctrl_c, terminate, kill_the_driver):
        job.hold("train")
        command = start(*RUN)
        fault(command, wait_until(lambda: job.seen("train"), command)[0]["pid"])

    fit = plan_here(job.job)[-1]
    fit.folder.mkdir(parents=True, exist_ok=True)
    torch.save({"curve": torch.zeros(1000)}, fit.folder / "checkpoint.pt")
    os.truncate(fit.folder / "checkpoint.pt", 2000)
    job.release("train")
    start(*RUN).ends(0)
    job.assert_undisturbed()


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_a_second_job_waits_for_the_first(start):
    job = Watched()
    for stage in ("extract", "train"):
        job.hold(stage)
    first = start(*RUN)
    wait_until(lambda: job.seen("extract"), first)
    second = start(*RUN)
    wait_until(lambda: "Another job is extracting" in second.output, second)
    for stage in ("extract", "train"):
        os.kill(wait_until(lambda stage=stage: job.seen(stage), first)[0]["pid"], signal.SIGKILL)
        job.release(stage)
    assert sum("already fitted" in command.ends(0) for command in (first, second)) == 1
    job.assert_undisturbed()


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "folder"), [("extract", "features"), ("train", "fits")])
def test_a_full_disk_stops_the_job(stage, folder, start, home):
    job = Watched()
    job.hold(stage)
    command = start(*RUN, before=small_disk(home / folder))
    wait_until(lambda: job.seen(stage), command)
    fill_the_disk(command, home / folder)
    job.release(stage)
    (error,) = (line for line in command.ends(1).splitlines() if line.startswith("Error"))
    assert "is full" in error and "boldcast cache" in error
    start(*RUN).ends(0)
    job.assert_undisturbed()


@pytest.mark.slow
def test_registering_needs_no_node_and_can_be_stopped_in_every_way(start):
    job = Watched(seeds=1)

    def waiting_to_register(**options):
        Path("out/metrics.tsv").unlink(missing_ok=True)
        wait_until(Path("out/metrics.tsv").exists, command := start(*RUN, **options))
        return command

    with writing_lock(Store.configured()):
        for fault in (press_ctrl_c, terminate, kill_the_driver):
            fault(waiting_to_register(), None)
        with loopback_cluster() as cluster:
            cluster.add(num_cpus=2)
            job.job["models"]["net"]["epochs"] = 4
            job.save()
            command = waiting_to_register(env=cluster.env)
    command.ends(0)
    job.assert_undisturbed()
    assert numbers(open_client()) == [("watched-linear-01", 1), ("watched-net-01", 1)]


@pytest.mark.slow
def test_a_fit_that_kills_its_worker_is_named_and_the_others_finish(start):
    job = Watched()
    errors = start(*RUN, "--set", "models.net.fatal_seed=1").ends(1)
    assert all("trainer_size" in place for place in job.seen("train"))  # a crash does not move fits off Ray Train
    assert "net, subject 01, fold 0, seed 1 killed its worker" in errors
    assert "seed 0" not in errors and "seed 2" not in errors
    assert Path("out/metrics.tsv").read_text().count("net\tbase\t01\t0\t2\t")


@pytest.mark.slow
def test_a_group_starts_afresh_when_one_of_its_workers_fails(start):
    Watched(seeds=1)
    changes = ["resources.workers_per_fit=2", "models.net.failing_rank=1", "models.other.kind=mlp"]
    errors = start(*RUN, *(word for change in changes for word in ("--set", change))).ends(1)
    assert "net, subject 01, fold 0, seed 0: ValueError: only on one worker" in errors
    assert "\nother\t" in Path("out/metrics.tsv").read_text()


def test_files_that_were_cut_short_are_computed_again(tmp_path, home, ray_cluster):
    job = planted_study(tmp_path)
    boldcast.extract(job, "out")
    files = [next(home.glob("features/*/*.parquet")), next(tmp_path.glob("out/features/a/*.parquet"))]
    before = [path.read_bytes() for path in files]
    for path in files:
        os.truncate(path, path.stat().st_size // 2)
    boldcast.extract(job, "out")
    assert [path.read_bytes() for path in files] == before


@pytest.mark.parametrize(
    ("resources", "message"), [({"gpus": 1}, "there is no GPU"), ({"workers_per_fit": 64}, "64 is more than the")]
)
def test_resources_that_cannot_be_met_are_refused_before_any_work(resources, message, tmp_path, home, ray_cluster):
    if ray_cluster.gpus:
        pytest.skip("this machine has a GPU")
    with pytest.raises(boldcast.InputError, match=message):
        boldcast.run(planted_study(tmp_path) | {"resources": resources})
    assert not list(home.glob("features/*/*"))
