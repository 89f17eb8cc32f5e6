"""What the workers of one fit listen on."""

import ipaddress
import json
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from served import eventually
from studies import planted_study

pytestmark = pytest.mark.slow


def test_training_on_one_machine_listens_on_loopback_alone(cli, tmp_path):
    net = {"kind": "witnesses:Learner", "folder": str(tmp_path), "epochs": 2}
    job = planted_study(tmp_path / "study") | {"models": {"net": net}, "resources": {"workers_per_fit": 2}}
    Path("job.yaml").write_text(yaml.safe_dump(job))
    (hold := tmp_path / "train.hold").touch()
    # A site's own choice of interface is for jobs that span machines.
    env = {
        "BOLDCAST_TEST_TAG": "ports",
        "PYTHONPATH": str(Path(__file__).parents[1] / "support"),
        "GLOO_SOCKET_IFNAME": "ib9",
    }
    command, seen = cli("run", "job.yaml", wait=False, env=env), tmp_path / "train.seen"
    try:
        eventually(lambda: command.poll() is not None or (seen.exists() and seen.read_text().count("\n") == 2))
        assert command.poll() is None, command.communicate()[0]
        driver, listening = psutil.Process(command.pid), {}
        for process in (driver, *driver.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                links = process.net_connections()
                listening[process.pid] = [link.laddr.ip for link in links if link.status == psutil.CONN_LISTEN]
    finally:
        hold.unlink()
        output = command.communicate(timeout=300)[0]
    assert command.returncode == 0, output
    workers = [json.loads(line)["pid"] for line in seen.read_text().splitlines()]
    assert sorted(len(listening[pid]) for pid in workers) == [2, 3]  # Ray's and gloo's, and the first one's store
    hosts = {host.removeprefix("::ffff:") for own in listening.values() for host in own}
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts), listening
