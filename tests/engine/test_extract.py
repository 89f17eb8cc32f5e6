"""Extraction as a command, with the faults that it must survive."""

import json
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
import yaml

from boldcast.media.writing import AudioTrack, write_media
from studies import write_table, write_words


@pytest.fixture
def own_code(repository):
    return {"PYTHONPATH": str(repository / "tests/support")}


def write_job(sounds, features, **sections):
    """Each sound is given as its level in each second."""
    for name, levels in sounds.items():
        write_media(Path(f"{name}.wav"), audio=AudioTrack(np.repeat(levels, 8000)[None], 8000, "pcm_f32le"))
    write_words(Path("words.tsv"), [("hello", 0, 0.5)])
    write_table(
        Path("stimuli.tsv"), [{"stimulus": name, "audio": f"{name}.wav", "words": "words.tsv"} for name in sounds]
    )
    job = {"features": {name: {"step": 1} | options for name, options in features.items()}}
    Path("job.yaml").write_text(yaml.safe_dump(job | sections))


def stored(feature, out="out"):
    table = pl.read_parquet(json.loads(Path(out, "features.json").read_text())[feature])
    return {name: rows["vector"].to_numpy()[:, 0] for (name,), rows in table.group_by("stimulus")}


def test_bad_files_are_named_and_the_rest_finish_on_one_core(cli, own_code):
    levels = np.linspace(0.1, 0.5, 40)
    features = {
        "peak": {"kind": "my_package:Peak", "fatal": 0.8},
        "loud": {"kind": "envelope"},
        "rate": {"kind": "word_rate"},
    }
    write_job(
        {"good": levels, "junk": levels, "crasher": levels * 2, "last": levels / 2}, features, resources={"cpus": 1}
    )
    Path("junk.wav").write_bytes(b"not a sound" * 100)
    errors = cli("extract", "job.yaml", "--out", "out", status=1, env=own_code).stderr
    assert "junk.wav cannot be decoded" in errors and "crasher.wav" in errors and "good.wav" not in errors
    assert set(stored("peak")) == {"good", "last"} and set(stored("loud")) == {"good", "last", "crasher"}
    np.testing.assert_allclose(stored("peak")["good"], levels, atol=1e-6)


@pytest.mark.slow
def test_a_kill_costs_only_the_shards_in_flight_and_two_jobs_can_finish_together(cli, own_code, home):
    levels, log = np.linspace(0.1, 0.5, 600), Path("log").absolute()
    write_job({"long": levels}, {"peak": {"kind": "my_package:Peak", "log": str(log), "pause": 0.3}})
    command = cli("extract", "job.yaml", "--out", "out", env=own_code, wait=False)
    while len(list(home.glob("features/*/*.shards/*.parquet"))) < 6:
        assert command.poll() is None, command.communicate()[0]
        time.sleep(0.05)
    processes = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
    for process in processes:
        process.kill()
    psutil.wait_procs(processes, timeout=2)
    kept = {30 * int(path.stem) for path in home.glob("features/*/*.shards/*.parquet")}
    assert 6 <= len(kept) < 20 and len(log.read_text().split()) - len(kept) <= 2
    log.write_text("")

    commands = {out: cli("extract", "job.yaml", "--out", out, env=own_code, wait=False) for out in ("out", "other")}
    for out, command in commands.items():
        assert command.wait(300) == 0, command.communicate()[0]
        np.testing.assert_allclose(stored("peak", out)["long"], levels, atol=1e-6)
    assert set(map(int, log.read_text().split())) == set(range(0, 600, 30)) - kept


def test_after_fetch_a_job_runs_offline(cli, tmp_path):
    write_job({"hum": [0.1, 0.2]}, {"sound": {"kind": "whisper", "model": "openai/whisper-tiny"}})
    empty_cache = {"HF_HOME": str(tmp_path / "hub")}
    offline = empty_cache | {"HF_HUB_OFFLINE": "1"}
    assert "boldcast fetch" in cli("extract", "job.yaml", env=offline, status=2).stderr
    assert "151 MB" in cli("fetch", "job.yaml", env=empty_cache).stdout
    cli("extract", "job.yaml", "--out", "out", env=offline)
    assert len(stored("sound")["hum"]) == 2
