"""The same content under two names is one group."""

import shutil

import av
import numpy as np
import polars as pl
import pytest

from boldcast.errors import InputError
from downloads import write_film, write_sound
from studies import plan_here, planted_study, write_table, write_words

STORY = ["once", "upon", "a", "time", "there", "was", "a", "king"]


def groups_of(job, *overrides):
    return [rows.groups[0] for rows in plan_here(job, *overrides)[0].cohort.layout.runs]


def with_tracks(root, tracks):
    """Five stimuli of 40 s, whose precomputed features all differ."""
    job = planted_study(root, rows=20)
    write_table(root / "stimuli.tsv", [{"stimulus": f"s{n}"} | tracks.get(n, {}) for n in range(5)])
    return job


def test_a_copy_goes_to_the_side_of_its_original(tmp_path):
    job = planted_study(tmp_path)
    shutil.copy(tmp_path / "data/a_s1.npy", tmp_path / "data/a_s4.npy")
    (fit,) = plan_here(job)
    assert fit.cohort.layout.names("stimulus", fit.partition.test) == ["s1", "s4"]
    (fit,) = plan_here(job, "split.exclude=s1")
    assert fit.cohort.layout.names("stimulus", fit.partition.test) == ["s4"]


def test_a_table_is_a_copy_whatever_its_digits_and_order_of_columns(tmp_path):
    job = planted_study(tmp_path) | {"features": {"a": {"kind": "precomputed", "path": "{stimulus}.parquet"}}}
    for n in range(5):
        table = pl.DataFrame(np.load(tmp_path / f"data/a_s{n % 4}.npy"), list("uvwxyz"))
        (table.cast(pl.Float32).select(list("zyxwvu")) if n == 4 else table).write_parquet(tmp_path / f"s{n}.parquet")
    assert groups_of(job) == ["s0", "s1", "s2", "s3", "s0"]


def test_a_film_in_another_container_and_a_text_at_another_pace_are_copies(tmp_path):
    write_film(tmp_path / "a.mkv", 40, has_sound=False)
    with av.open(tmp_path / "a.mkv") as source, av.open(tmp_path / "a.mp4", "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            copy.mux(packet)
    for name, pace in (("slow", 4), ("fast", 3)):
        write_words(tmp_path / f"{name}.tsv", [(word, pace * n, pace * n + 1) for n, word in enumerate(STORY)])
    tracks = {0: {"video": "a.mkv"}, 2: {"video": "a.mp4"}, 1: {"words": "slow.tsv"}, 4: {"words": "fast.tsv"}}
    assert groups_of(with_tracks(tmp_path, tracks)) == ["s0", "s1", "s0", "s3", "s1"]


def test_what_all_share_and_what_says_little_make_no_copies(tmp_path):
    write_sound(tmp_path / "hum.wav", 40)
    write_words(tmp_path / "brief.tsv", [("thank", 1, 2), ("you", 2, 3)])
    job = with_tracks(tmp_path, {n: {"audio": "hum.wav", "words": "brief.tsv" * (n < 2)} for n in range(5)})
    for n in range(5):
        np.save(tmp_path / f"data/b_s{n}.npy", np.eye(2)[[n % 2] * 20])  # the condition
    assert groups_of(job) == [f"s{n}" for n in range(5)]


def test_a_study_of_nothing_but_copies_is_refused_with_the_cause(tmp_path):
    job = planted_study(tmp_path, stimuli=2)
    for name in "ab":
        shutil.copy(tmp_path / f"data/{name}_s0.npy", tmp_path / f"data/{name}_s1.npy")
    with pytest.raises(InputError, match=r"same content .* s0 = s1"):
        plan_here(job)
