from fractions import Fraction

import numpy as np
import pytest

from boldcast.errors import InputError
from boldcast.features.alignment import align
from boldcast.features.series import Rows
from boldcast.media.writing import AudioTrack, VideoTrack, write_media
from studies import entry_of, feature_rows, write_table, write_words


def test_alignment_is_the_overlap_weighted_mean():
    random = np.random.default_rng(0)
    starts = random.uniform(-5, 40, 25).round(2)
    rows = Rows(starts, starts + random.uniform(0.1, 4, 25).round(2), random.normal(size=(25, 3)))
    bins = np.arange(40) * 1.49
    values, present = align(rows, bins, bins + 1.49)
    overlap = (np.minimum(rows.ends, bins[:, None] + 1.49) - np.maximum(rows.starts, bins[:, None])).round(6).clip(0)
    assert present.tolist() == overlap.any(axis=1).tolist()
    np.testing.assert_allclose(
        values[present], (overlap @ rows.vectors)[present] / overlap.sum(1)[present, None], atol=1e-5
    )
    assert not values[~present].any()


def test_a_word_that_ends_on_a_border_is_counted_in_the_later_step(tmp_path):
    ends = [round(step * 1.49, 2) for step in range(1, 600)]
    words = write_words(tmp_path / "w.tsv", [("word", end - 0.3, end) for end in ends])
    assert feature_rows({"kind": "word_rate", "step": 1.49}, words=words).vectors[:, 0].tolist() == [0] + [1] * 599


def test_silence_after_the_last_word_counts_zero_words(tmp_path):
    write_media(tmp_path / "a.wav", audio=AudioTrack(np.zeros((1, 80000)), 8000, "pcm_s16le"))
    words = write_words(tmp_path / "w.tsv", [("one", 0, 0.5), ("sp", 0.5, 0.7), ("two", 0.7, 1)])
    rows = feature_rows({"kind": "word_rate", "step": 2}, words=words, audio=tmp_path / "a.wav")
    assert rows.vectors.tolist() == [[2, 6]] + [[0, 0]] * 4


def test_envelope_is_rms_amplitude_even_above_speech_frequencies(tmp_path):
    times = np.arange(44100 * 5) / 44100
    tone = np.sin(2 * np.pi * 12000 * times) * np.array([0.1, 0.4, 0.0, 0.8, 0.2])[times.astype(int)]
    write_media(tmp_path / "a.wav", audio=AudioTrack(np.stack([tone, tone]), 44100, "pcm_s16le", "stereo"))
    rows = feature_rows({"kind": "envelope", "step": 1}, audio=tmp_path / "a.wav")
    np.testing.assert_allclose(rows.vectors[:, 0], np.array([0.1, 0.4, 0, 0.8, 0.2]) / np.sqrt(2), atol=1e-3)


def test_luminance_is_brightness_contrast_and_change(tmp_path):
    grey, halves = np.full((72, 128, 3), 51, np.uint8), np.zeros((72, 128, 3), np.uint8)
    halves[:, 64:] = 255
    frames = [grey] * 300 + [halves] * 10  # the change falls on the border between two shards
    write_media(tmp_path / "v.mp4", VideoTrack(enumerate(frames), (72, 128), Fraction(10)))
    rows = feature_rows({"kind": "luminance", "step": 1}, video=tmp_path / "v.mp4")
    np.testing.assert_allclose(rows.vectors, [[0.2, 0, 0]] * 30 + [[0.5, 0.5, 0.05]], atol=0.01)
    assert entry_of({"kind": "envelope", "step": 1}, video=tmp_path / "v.mp4") is None


def test_a_signal_becomes_the_mean_of_each_part_of_a_step(tmp_path):
    times = np.arange(800) / 200
    path = write_table(
        tmp_path / "pulse.tsv", [{"time": t, "pulse": t // 0.5 + (-1) ** n} for n, t in enumerate(times)]
    )
    rows = feature_rows({"kind": "signal", "step": 2, "values": 4}, signal=path)
    np.testing.assert_allclose(rows.vectors, np.arange(8).reshape(2, 4), atol=1e-4)
    np.save(tmp_path / "pulse.npy", times)
    with pytest.raises(InputError, match="rate_hz"):
        entry_of({"kind": "signal", "step": 2}, signal=tmp_path / "pulse.npy")


def test_precomputed_rows_have_a_step_or_their_own_times(tmp_path):
    np.save(tmp_path / "s.npy", [[np.nan, np.nan], [1, 2], [3, 4]])
    rows = feature_rows({"kind": "precomputed", "path": "{stimulus}.npy", "step": 1.49})
    assert (rows.starts.tolist(), rows.ends.tolist(), rows.vectors.tolist()) == (
        [1.49, 2.98],
        [2.98, 4.47],
        [[1, 2], [3, 4]],
    )
    write_table(tmp_path / "s.tsv", [{"start": 5, "end": 5.5, "x": 1}, {"start": 0.2, "end": 0.3, "x": 2}])
    rows = feature_rows({"kind": "precomputed", "path": "{stimulus}.tsv", "step": 2})
    assert (rows.starts.tolist(), rows.vectors.tolist()) == ([0.2, 5], [[2], [1]])


def test_a_partly_missing_precomputed_row_is_refused(tmp_path):
    np.save(tmp_path / "s.npy", [[1, 2], [np.nan, 2]])
    with pytest.raises(InputError, match="row 1 is partly NaN"):
        entry_of({"kind": "precomputed", "path": "{stimulus}.npy", "step": 1})
