"""Channels that would cancel in the mono mix are heard, and all others are mixed as FFmpeg mixes them."""

import numpy as np
import pytest

from boldcast.features.survey import media_corrections
from boldcast.media.sound import SoundRequest, read_sound
from boldcast.media.writing import AudioTrack, write_media
from boldcast.store.keys import key_of
from ffmpeg_tools import ffmpeg
from studies import entry_of, facts, feature_rows

RATE = 8000
TIMES = np.arange(40 * RATE) / RATE
NOISE = np.random.default_rng(0).normal(scale=0.1, size=(3, len(TIMES)))
VOICE = NOISE[0] * (TIMES % 1 < 0.7)


def written(path, channels, layout="stereo", codec="pcm_s16le"):
    write_media(path, audio=AudioTrack(np.stack(channels), RATE, codec, layout))
    return path


def heard(path, seconds=40):
    ((sound,),) = read_sound(path, [[SoundRequest(0, seconds, RATE)]])
    return sound.samples


@pytest.mark.parametrize(("start", "end"), [(0, 40), (0, 33), (28.3, 31.5), (10, 10.4)])
def test_an_inverted_side_sounds_as_if_it_were_not(tmp_path, start, end):
    signs = np.where((start <= TIMES) & (end > TIMES), -1, 1)
    path = written(tmp_path / "inverted.wav", [VOICE, VOICE * signs])
    np.testing.assert_allclose(heard(path), VOICE, atol=1e-4)
    levels = feature_rows({"kind": "envelope", "step": 1}, audio=path).vectors[:, 0]
    np.testing.assert_allclose(levels, np.sqrt(np.square(VOICE).reshape(40, -1).mean(axis=1)), atol=1e-4)
    assert media_corrections(path, "audio", facts()) == ("polarity",)


def test_an_inverted_side_is_found_in_wide_and_unbalanced_stereo_after_lossy_coding(tmp_path):
    left, right = VOICE + 0.7 * NOISE[1], 0.6 * (VOICE + 0.7 * NOISE[2])
    paths = [written(tmp_path / f"{sign}.m4a", [left, sign * right], codec="aac") for sign in (1, -1)]
    assert np.corrcoef(heard(paths[1]), left + right)[0, 1] > 0.9
    assert heard(paths[1]).std() == pytest.approx(heard(paths[0]).std(), rel=0.05)


@pytest.mark.parametrize("signs", [(1, -1, 0, 0, 0, 0), (1, 1, -1, 0, 0, 0), (1, -1, 1, 1, 1, -1), (0, 0, 0, 0, 1, -1)])
def test_inverted_surround_channels_are_turned_back(tmp_path, signs):
    inverted = written(tmp_path / "inverted.flac", np.outer(signs, VOICE[: 2 * RATE]), "5.1", "flac")
    right = written(tmp_path / "right.flac", np.outer(np.abs(signs), VOICE[: 2 * RATE]), "5.1", "flac")
    np.testing.assert_allclose(heard(inverted, 2), heard(right, 2), atol=1e-4)


ORDINARY = {
    "the same": (VOICE, VOICE),
    "unrelated": (NOISE[1], NOISE[2]),
    "one silent side": (VOICE, 0 * VOICE),
    "silence": (0 * VOICE, 0 * VOICE),
    "a brief effect": (VOICE, VOICE * np.where(np.abs(TIMES - 5.3) < 0.05, -1, 1)),
    "binaural beats": (0.3 * np.sin(2 * np.pi * 200 * TIMES), 0.3 * np.sin(2 * np.pi * 201 * TIMES)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_stereo_is_the_mean_of_its_sides_and_keeps_its_key(tmp_path, name):
    path = written(tmp_path / "stereo.wav", ORDINARY[name])
    np.testing.assert_allclose(heard(path), np.mean(ORDINARY[name], axis=0), atol=1e-4)
    entry = entry_of({"kind": "envelope", "step": 1}, audio=path)
    assert entry.path.stem == key_of(facts().content_key(path), 0, 40)


def test_real_recordings_need_no_correction(real_data):
    for name in ("tears-of-steel.webm", "nasa_13013.mp4", "obama_speech.mp4"):
        assert not any(media_corrections(real_data / "media" / name, kind, facts()) for kind in ("video", "audio"))


def test_a_real_film_with_one_side_inverted_sounds_as_ffmpeg_mixes_the_original(real_data, tmp_path):
    film = real_data / "media/tears-of-steel.webm"
    ffmpeg("-i", film, f"-vn -t 40 -ar {RATE}", tmp_path / "film.wav")
    ffmpeg("-i", tmp_path / "film.wav", "-af pan=stereo|c0=c0|c1=-1*c1", tmp_path / "inverted.wav")
    expected = np.frombuffer(ffmpeg("-i", tmp_path / "film.wav", "-ac 1 -f s16le -"), np.int16) / 2**15
    np.testing.assert_allclose(heard(tmp_path / "inverted.wav")[: len(expected)], expected, atol=2e-4)


def test_sound_that_turns_from_mono_to_inverted_stereo_at_another_rate_is_heard_throughout(tmp_path):
    tone = "0.4*sin(2*PI*440*t)"
    ffmpeg(f"-f lavfi -i aevalsrc={tone}:s=44100:d=2 -c:a aac", tmp_path / "0.ts")
    ffmpeg(f"-f lavfi -i aevalsrc={tone}|-{tone}:s=48000:d=2 -c:a aac", tmp_path / "1.ts")
    (tmp_path / "both.ts").write_bytes((tmp_path / "0.ts").read_bytes() + (tmp_path / "1.ts").read_bytes())
    levels = feature_rows({"kind": "envelope", "step": 1}, audio=tmp_path / "both.ts").vectors[:4, 0]
    np.testing.assert_allclose(levels, 0.4 / np.sqrt(2), rtol=0.06)
