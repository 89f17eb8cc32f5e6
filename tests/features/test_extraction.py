import shutil
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

from boldcast.features import entries as store
from boldcast.features import extraction
from boldcast.features.extraction import Models, extract_here, plan_tasks
from boldcast.media.writing import AudioTrack, VideoTrack, write_media
from boldcast.store.home import Store
from studies import CPU, cosines, entry_of, feature_rows, store_features, write_words

SMALL = {
    "luminance": {"kind": "luminance"},
    "image": {"kind": "image", "frames": 1, "layer": 1},
    "envelope": {"kind": "envelope"},
    "mfcc": {"kind": "mfcc"},
    "whisper": {"kind": "whisper", "model": "openai/whisper-tiny", "layer": 1},
    "audio": {"kind": "audio", "layer": 1, "window": 2},
    "causal_lm": {"kind": "causal_lm", "layer": 1, "context": 32},
    "bert": {"kind": "bert", "layer": 1, "context": 40},
    "sentence": {"kind": "sentence"},
    "word_rate": {"kind": "word_rate"},
}


def write_clip(path, seconds, level=100, loudness=0.0):
    frames = [np.full((48, 64, 3), level, np.uint8)] * round(seconds * 10)
    sound = AudioTrack(
        np.random.default_rng(level).uniform(-loudness, loudness, (1, round(seconds * 16000))), 16000, "flac"
    )
    write_media(path, VideoTrack(enumerate(frames), (48, 64), Fraction(10)), sound)
    return path


@pytest.mark.parametrize("name", SMALL)
def test_sharded_equals_unsharded(real_data, tmp_path, monkeypatch, name):
    words = write_words(tmp_path / "w.tsv", [(f"word{n % 7}", n / 3, n / 3 + 0.2) for n in range(200)])
    tracks = {"video": real_data / "media/tears-of-steel.webm", "words": words}
    options = (
        SMALL[name]
        | {"step": 2.98}
        | ({"precision": "float32"} if "layer" in SMALL[name] or name == "sentence" else {})
    )
    results = []
    for seconds in (7, 1000):
        monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / str(seconds)))
        for track in store.SHARD_SECONDS:
            monkeypatch.setitem(store.SHARD_SECONDS, track, seconds)
        assert (len(entry_of(options, **tracks).shards()) > 1) == (seconds == 7)
        results.append(feature_rows(options, **tracks))
    assert np.array_equal(results[0].starts, results[1].starts)
    np.testing.assert_allclose(results[0].vectors, results[1].vectors, rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("name", [*SMALL, "xclip"])
def test_silence_no_words_and_a_very_short_clip_give_finite_rows_or_none(tmp_path, name):
    (tmp_path / "w.tsv").write_text("word\tonset\toffset\n")
    options = SMALL.get(name, {"kind": name}) | {"step": 2}
    rows = feature_rows(options, video=write_clip(tmp_path / "v.mkv", 0.1), words=tmp_path / "w.tsv")
    assert rows.ends.tolist() == ([] if name in ("causal_lm", "bert", "sentence") else [2])
    assert np.isfinite(rows.vectors).all()


@pytest.mark.parametrize(
    "options", [SMALL["causal_lm"], SMALL["whisper"], {"kind": "image", "model": "microsoft/resnet-50"}]
)
def test_features_that_differ_only_in_layer_share_a_pass_and_equal_their_results_alone(tmp_path, monkeypatch, options):
    words = write_words(tmp_path / "w.tsv", [(f"word{n % 7}", n, n + 0.2) for n in (*range(20), 1300)])
    tracks = {"video": write_clip(tmp_path / "v.mkv", 55, loudness=0.3), "words": words}
    features = [options | {"step": 8, "precision": "float32", "layer": layer} for layer in (1, [3, 0], 3)]
    entries, models = [entry_of(each, **tracks) for each in features], Models(CPU)
    assert len(list(extraction.shards_of(plan_tasks(entries)))) == len(entries[0].shards()) > 1
    assert extract_here(entries, models, Store.configured()) == [] and len(models.loaded) == 1
    monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / "alone"))
    for entry, each in zip(entries, features, strict=True):
        together, alone = entry.read(), feature_rows(each, **tracks)
        assert together.starts.tolist() == alone.starts.tolist()
        np.testing.assert_allclose(together.vectors, alone.vectors, atol=1e-4)


def test_short_files_share_a_batch_and_equal_their_results_alone(tmp_path, monkeypatch):
    files = [write_clip(tmp_path / f"{n}.mkv", 2, 30 * n, 0.1 * n) for n in range(1, 5)]
    options = {"kind": "audio", "step": 1, "layer": 4}
    entries = [entry_of(options, video=path) for path in files]
    assert len(plan_tasks(entries)) == 1
    assert store_features(entries) == []
    monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / "alone"))
    assert cosines(entries[2].read().vectors, feature_rows(options, video=files[2]).vectors).min() > 0.9999


def test_a_file_is_decoded_once_for_all_its_features(tmp_path, monkeypatch):
    path, passes = write_clip(tmp_path / "v.mkv", 50), []
    for name in ("read_frames", "read_sound"):
        reader = getattr(extraction, name)
        monkeypatch.setattr(
            extraction, name, lambda *given, reader=reader: passes.append(reader.__name__) or reader(*given)
        )
    kinds = {"luminance": 2, "my_package:Redness": 1.49, "envelope": 2, "mfcc": 0.5}
    entries = [entry_of({"kind": kind, "step": step}, video=path) for kind, step in kinds.items()]
    assert store_features(entries) == []
    assert passes == ["read_frames", "read_frames", "read_sound"]  # two shards of picture
    np.testing.assert_allclose(entries[1].read().vectors, np.full((34, 1), 100), atol=2)


def test_the_key_follows_content_options_revision_and_version_but_not_the_path(tmp_path, monkeypatch):
    path, options = write_clip(tmp_path / "v.mkv", 4), {"kind": "whisper", "step": 2}
    entry = entry_of(options, video=path)
    assert entry_of(options | {"layer": -1}, audio=Path(shutil.copy(path, tmp_path / "moved.mkv"))).key == entry.key
    changes = [
        {"step": 1},
        {"layer": 2},
        {"window": "step"},
        {"precision": "float32"},
        {"model": "openai/whisper-tiny"},
    ]
    keys = [entry_of(options | change, video=path).key for change in changes]
    keys.append(
        store.Entry.of(
            entry.extractor.model_copy(update={"revision": "other"}), path, entry.steps, Store.configured()
        ).key
    )
    keys.append(entry_of(options, video=write_clip(path, 4, loudness=0.1)).key)
    monkeypatch.setattr(type(entry.extractor), "version", 99)
    keys.append(entry_of(options, video=tmp_path / "moved.mkv").key)
    assert len({entry.key, *keys}) == len(keys) + 1


def test_running_out_of_memory_halves_the_batch(tmp_path, real_data):
    entry = entry_of({"kind": "image", "step": 1, "frames": 2, "layer": 2}, video=real_data / "media/obama_speech.mp4")
    models = Models(CPU)
    assert extract_here([entry], models, Store.configured()) == []
    (network,) = models.loaded.values()
    assert network.batch_sizes[224, 224, 3] > 3

    def small_device(_module, _args, inputs):
        if len(inputs["pixel_values"]) > 3:
            raise torch.OutOfMemoryError

    network.module.register_forward_pre_hook(small_device, with_kwargs=True)
    again = replace(entry, path=entry.path.with_stem("again"))
    assert extract_here([again], models, Store.configured()) == []
    assert network.batch_sizes[224, 224, 3] <= 3
    assert cosines(again.read().vectors, entry.read().vectors).min() > 0.9999


def test_no_block_past_the_last_layer_is_run(tmp_path):
    entry = entry_of(
        {"kind": "image", "step": 2, "frames": 1, "layer": [1, 3]}, video=write_clip(tmp_path / "v.mkv", 2)
    )
    network, finished = entry.extractor.load(CPU), []
    for block in set(network.module.encoder.layer):
        block.register_forward_hook(lambda *_: finished.append(1))
    assert len(network(pixel_values=torch.zeros(1, 3, 224, 224))) == 2
    assert len(finished) == 3
