import numpy as np
import pytest

from boldcast.errors import InputError
from boldcast.media.decord_reader import read_frames_forward
from boldcast.media.frames import FrameRequest, Geometry
from boldcast.media.probe import CorruptMedia, probe
from boldcast.media.sound import SoundRequest, read_sound
from boldcast.media.video import read_frames
from ffmpeg_tools import ffmpeg
from planted_media import EVENTS, HEIGHT, LENGTH, RECIPES, WIDTH, frame_numbers, write_planted
from studies import entry_of, feature_rows

TR = 1.49


@pytest.fixture(scope="module", params=RECIPES, ids=lambda recipe: recipe.name)
def planted(request, tmp_path_factory):
    return request.param, write_planted(tmp_path_factory.mktemp("media"), request.param)


def picture_delay(recipe, path):
    """MPEG-TS cannot hide the sound encoder's lead-in, so its first picture comes a little after the origin."""
    return probe(path)["video"].start if recipe.name.endswith(".ts") else 0.0


@pytest.mark.parametrize("start", [0, 3.93, 31.9, 60.5])
def test_the_frame_on_screen_is_chosen_from_any_starting_point(planted, start):
    recipe, path = planted
    appears = recipe.numbers / float(recipe.fps) - recipe.cut_at + picture_delay(recipe, path)
    times = np.arange(start + 0.013, start + 9, 0.11)
    times = times[np.abs(times[:, None] - appears).min(axis=1) > 0.0011]
    (frames,) = read_frames(path, [FrameRequest(times, Geometry((HEIGHT, WIDTH)))])
    expected = recipe.numbers[np.maximum(np.searchsorted(appears, times) - 1, 0)]
    assert frame_numbers(frames.pixels[frames.showing(times)]).tolist() == expected.tolist()


def test_a_flash_and_its_beep_land_in_the_same_rows(planted):
    _, path = planted
    light = feature_rows({"kind": "luminance", "step": TR}, video=path)
    sound = feature_rows({"kind": "envelope", "step": TR}, video=path)
    expected = pytest.approx([TR * (event // TR) for event in EVENTS])
    assert sorted(light.starts[light.vectors[:, 0].argsort()[-2:]]) == expected
    assert sound.starts[sound.vectors[:, 0] > 0.01].tolist() == expected
    assert light.ends[-1] == sound.ends[-1] == pytest.approx(47 * TR)


def test_the_last_beep_is_timed_to_the_millisecond(planted):
    recipe, path = planted
    ((sound,),) = read_sound(path, [[SoundRequest(60, LENGTH, 16000)]])
    heard = 60 + np.argmax(np.abs(sound.samples) > 0.05) / 16000
    assert heard == pytest.approx(EVENTS[-1] + picture_delay(recipe, path), abs=0.001)


def test_sound_in_pieces_equals_sound_read_whole(planted):
    _, path = planted
    ((whole,),) = read_sound(path, [[SoundRequest(0, 69, 16000)]])
    pieces = read_sound(path, [[SoundRequest(start, start + 23, 16000)] for start in (0, 23, 46)])
    assert np.array_equal(np.concatenate([sound.samples for (sound,) in pieces]), whole.samples)


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_a_file_that_was_cut_off_is_refused_by_name(tmp_path, suffix):
    path = write_planted(tmp_path, next(recipe for recipe in RECIPES if recipe.name.endswith(suffix)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(CorruptMedia, match=path.name):
        probe(path)


def test_lengths_come_from_the_streams_not_from_the_header(real_data):
    nasa, popeye = probe(real_data / "media/nasa_13013.mp4"), probe(real_data / "media/popeye.mkv")
    assert nasa["video"].end == pytest.approx(13.0, abs=0.1)
    assert list(popeye) == ["video"]


def test_decord_gives_the_same_frames_or_refuses_the_container(planted):
    recipe, path = planted
    if recipe.name.endswith((".avi", ".ts")) or recipe.cut_at:
        with pytest.raises(InputError, match="decord cannot time"):
            entry_of({"kind": "luminance", "step": TR, "reader": "decord"}, video=path)
        return
    rounds = [
        [FrameRequest(np.arange(start + 0.013, start + 34, 0.37), Geometry((HEIGHT, WIDTH)))] for start in (0, 30)
    ]
    for (request,), (ours,) in zip(rounds, read_frames_forward(path, rounds), strict=True):
        (reference,) = read_frames(path, [request])
        chosen = [frame_numbers(frames.pixels[frames.showing(request.times)]).tolist() for frames in (ours, reference)]
        assert chosen[0] == chosen[1]
    light = [feature_rows({"kind": "luminance", "step": TR, "reader": name}, video=path) for name in ("pyav", "decord")]
    np.testing.assert_allclose(light[0].vectors, light[1].vectors, atol=0.01)


@pytest.mark.parametrize("ending", ["m4a", "ogg", "opus"])
def test_a_sound_ends_before_the_padding_of_its_last_packet(tmp_path, ending):
    ffmpeg("-f lavfi -i sine=d=1.5", path := tmp_path / f"tone.{ending}")
    assert probe(path)["audio"].end == pytest.approx(1.5, abs=1e-4)
