"""Each use of a private name of Ray still does what it is there for, and there are no others."""

import re
import threading

import pytest
import ray
import ray.data
from ray._private import services

from boldcast.engine.cluster import internals
from served import eventually

PRIVATE_IMPORT = re.compile(r"^\s*(?:from|import) (?:ray|mlflow|starlette)\b.*(?:\.|import |, )_(?!_)", re.M)


def test_only_one_module_of_each_library_imports_private_names_and_none_imports_mock(repository):
    sources = {path: path.read_text() for path in (repository / "platform").rglob("*.py")}
    assert {path.name for path, text in sources.items() if PRIVATE_IMPORT.search(text)} == {"internals.py"}
    assert not [path for path, text in sources.items() if "unittest" in text]


def test_a_private_node_takes_the_loopback_address(ray_cluster):
    with internals.on_loopback():
        assert services.get_node_ip_address() == "127.0.0.1"
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]


def test_a_core_that_is_held_is_not_free(ray_cluster):
    (node,) = ray_cluster.nodes
    holder = ray.remote(num_cpus=1)(type("Holder", (), {})).remote()
    eventually(lambda: internals.free_resources()[node.id].get("CPU") == node.cpus - 1)
    ray.kill(holder)


def test_a_cluster_without_an_autoscaler_has_no_groups(ray_cluster):
    """test_cluster.py announces one."""
    assert internals.autoscaling_groups() == []


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dataset_that_waits_for_room_that_never_comes_can_be_stopped(ray_cluster):
    dataset = ray.data.from_items([1]).map(lambda row: row, resources={"absent": 1})
    stop = internals.stopper_of(dataset)
    reader = threading.Thread(target=lambda: list(dataset.iter_batches(prefetch_batches=0)), daemon=True)
    reader.start()
    reader.join(3)
    assert reader.is_alive()
    stop()
    reader.join(30)
    assert not reader.is_alive()
