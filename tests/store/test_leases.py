"""Whoever computes an artifact keeps out the others who need it, and no one else."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from boldcast.store.home import Store
from studies import entry_of, store_features, write_words

HOLDER = """
import sys
from boldcast.store.home import Store

with Store.configured().lease(sys.argv[1:], lambda: print("waiting", flush=True)):
    print("holding", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def hold():
    started = []

    def start(*keys):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", HOLDER, *keys], **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_job_waits_only_for_one_that_shares_some_of_its_work(hold):
    with Store.configured().lease(["film", "story"]):
        sharing, apart = hold("story", "song"), hold("talk", "song")
        assert (sharing.stdout.readline(), apart.stdout.readline()) == ("waiting\n", "holding\n")
        apart.communicate()
    assert sharing.stdout.readline() == "holding\n"


def test_a_killed_holder_releases_its_keys_and_leaves_nothing(hold, home):
    first = hold("film")
    assert first.stdout.readline() == "holding\n"
    second = hold("film")
    assert second.stdout.readline() == "waiting\n"
    first.kill()
    assert second.communicate()[0] == "holding\n"
    assert [path.name for path in (home / "locks").iterdir()] == ["holders"]


def test_threads_exclude_each_other_whatever_the_order_of_their_keys():
    store, counts = Store.configured(), [0]

    def add(number):
        with store.lease([*map(str, range(number, number + 2000)), "shared"][:: (-1) ** number]):
            seen = counts[0]
            threading.Event().wait(0.002)
            counts[0] = seen + 1

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(40)))
    assert counts == [40]


def test_a_prediction_waits_for_the_job_that_is_extracting_its_file(tmp_path):
    entry = entry_of({"kind": "word_rate", "step": 1}, words=write_words(tmp_path / "a.tsv", [("hello", 0, 1)]))
    with ThreadPoolExecutor(1) as thread:
        with Store.configured().lease([entry.key]):
            with pytest.raises(TimeoutError):
                (extraction := thread.submit(store_features, [entry])).result(0.5)
            assert not entry.is_complete
        assert extraction.result() == [] and entry.is_complete
