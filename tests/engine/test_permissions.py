"""What a job saves has the permissions that the umask gives."""

import os
import stat
from contextlib import contextmanager

import pytest

import boldcast
from boldcast.engine.cluster.capacity import Capacity
from boldcast.engine.cluster.worker_resources import WorkerResources
from boldcast.store.home import Store
from studies import planted_study


@contextmanager
def under_umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


def deviating(mask, *folders):
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in paths}
    return {str(path): oct(mode) for path, mode in modes.items() if mode != (0o777 if path.is_dir() else 0o666) & ~mask}


@pytest.mark.parametrize("mask", [0o002, pytest.param(0o077, marks=pytest.mark.slow)], ids=oct)
def test_a_whole_home_and_results_folder_follow_the_umask(home, tmp_path, mask):
    job = planted_study(tmp_path / "study", ["01", "02"]) | {"analyses": ["significance"]}
    job["models"] |= {"back": {"kind": "ridge_decoder"}, "both": {"kind": "ensemble", "members": ["linear"]}}
    with under_umask(mask):
        results = boldcast.run(job)
        with Store.configured().scratch():
            assert deviating(mask, home, results.folder) == {}
    assert len(list(home.rglob("*.safetensors"))) > 12


def test_a_worker_takes_the_umask_of_its_driver():
    with under_umask(0o007):
        resources = WorkerResources.each_of(1, Capacity(1, 0, 1, 2**30), Store.configured())
    with under_umask(0o022):
        resources.enter(uses_device=False)
        assert os.umask(0o022) == 0o007
