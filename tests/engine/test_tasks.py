import os

from boldcast import storage
from boldcast.engine.cluster.tasks import as_tasks
from boldcast.store.files import write_text


def test_an_item_that_kills_its_worker_is_named_and_its_neighbours_finish(ray_cluster):
    def run(names):
        for name in names:
            if name == "fatal":
                os._exit(1)
            write_text(storage.home() / name, "")
        return [f"{name} is bad" for name in names if name == "c"]

    failures = as_tasks(run, [["a", "fatal", "b"], [], ["c"]], ray_cluster, uses_device=False)
    assert sorted(failure.split()[0] for failure in failures) == ["c", "fatal"]
    assert {path.name for path in storage.home().glob("[!.]*")} == set("abc")
