"""Files whose timestamps restart or jump play on one clock."""

import pickle
from fractions import Fraction

import av
import numpy as np
import pytest

from boldcast.errors import InputError
from boldcast.features import survey
from boldcast.media import timeline
from boldcast.media.frames import FrameRequest, Geometry
from boldcast.media.probe import estimate_spans, probe
from boldcast.media.sound import SoundRequest, read_sound
from boldcast.media.video import read_frames
from boldcast.media.writing import AudioTrack, VideoTrack, write_media
from boldcast.store.facts import Facts
from ffmpeg_tools import ffmpeg
from planted_media import HEIGHT, WIDTH, frame_numbers, numbered_frame
from studies import entry_of, facts, feature_rows

FPS, RATE = 25, 48000
CODECS = {
    ".ts": ("libx264", {"preset": "veryfast", "g": "30", "bf": "3"}, "mp2"),
    ".vob": ("mpeg2video", {"bf": "2", "g": "15", "qmax": "4"}, "ac3"),
    ".mkv": ("libx264", {"preset": "ultrafast"}, "flac"),
}


def part(folder, suffix, first, seconds, clock=0, silent_for=0):
    """Frames numbered from second `first`, with a beep and a flash half-way through each second."""
    codec, options, sound_codec = CODECS[suffix]
    frames = [(clock * FPS + n, numbered_frame(first * FPS + n, 10 <= n % FPS < 15)) for n in range(seconds * FPS)]
    if suffix == ".vob":  # frames as large as real ones, so that each has a timestamp of its own
        for number, pixels in frames:
            pixels[32:] = np.random.default_rng(number).integers(256, size=(HEIGHT - 32, WIDTH, 1))
    times = np.arange(silent_for * RATE, seconds * RATE) / RATE
    beeps = 0.5 * np.sin(2 * np.pi * 1000 * times) * (np.abs(times % 1 - 0.5) < 0.1)
    path = folder / f"part{suffix}"
    video = VideoTrack(frames, (HEIGHT, WIDTH), Fraction(FPS), codec, options=options)
    write_media(path, video, AudioTrack(beeps[None], RATE, sound_codec, start=clock + silent_for))
    return path.read_bytes()


def joined(folder, suffix, *parts):
    path = folder / f"joined{suffix}"
    path.write_bytes(b"".join(part(folder, suffix, *each) for each in parts))
    return path


def assert_plays_through(path, seconds, silent=()):
    """Every frame comes once and in order, and each beep comes with its flash."""
    (frames,) = read_frames(path, [FrameRequest(np.array([0, seconds + 1]), Geometry((HEIGHT, WIDTH)), True)])
    assert frame_numbers(frames.pixels).tolist() == list(range(seconds * FPS))
    assert np.abs(frames.times - np.arange(seconds * FPS) / FPS).max() < 0.15
    ((sound,),) = read_sound(path, [[SoundRequest(0, seconds + 1, 8000)]])
    loud = np.flatnonzero(np.abs(sound.samples) > 0.2) / 8000
    flashes = np.delete(frames.times[10::FPS], list(silent))
    np.testing.assert_allclose(loud[np.diff(loud, prepend=-1) > 0.3], flashes, atol=0.035)
    return frames


@pytest.mark.parametrize("suffix", [".ts", ".vob"])
def test_joined_files_play_one_after_another_in_every_shard(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(timeline, "LEAD_IN_BYTES", 2**13)  # so that these small files are sought in
    path = joined(tmp_path, suffix, (0, 13), (13, 9), (22, 12))
    whole = assert_plays_through(path, 34)
    for start in (5, 12.9, 13.3, 22.2, 33):
        times = start + np.arange(0, 0.9, 0.11)
        (frames,) = read_frames(path, [FrameRequest(times, Geometry((HEIGHT, WIDTH)))])
        assert frame_numbers(frames.pixels[frames.showing(times)]).tolist() == whole.showing(times).tolist()
    light, sound = (feature_rows({"kind": kind, "step": 1}, video=path) for kind in ("luminance", "envelope"))
    assert light.starts.tolist() == sound.starts.tolist() == list(range(34))
    np.testing.assert_allclose(sound.vectors[:, 0], 0.5 * np.sqrt(0.1), atol=0.01)
    assert (
        survey.media_corrections(path, "video", facts())
        == survey.media_corrections(path, "audio", facts())
        == ("timestamps",)
    )
    assert len(ffmpeg("-i", path, "-f s16le -ar 1000 -")) / 2000 == pytest.approx(probe(path)["audio"].end, abs=0.1)


@pytest.mark.parametrize("clocks", [(0, 500, 20), (9000, 0, 2), (0, 1, 2)], ids=["ahead", "far back", "overlapping"])
def test_a_clock_that_jumps_either_way_is_joined_up(tmp_path, clocks):
    assert_plays_through(joined(tmp_path, ".ts", *((2 * n, 2, clock) for n, clock in enumerate(clocks[:2]))), 4)
    assert_plays_through(joined(tmp_path, ".ts", *((3 * n, 3, clock) for n, clock in enumerate(clocks))), 9)


def test_sound_that_starts_late_in_a_part_stays_with_its_picture(tmp_path):
    assert_plays_through(joined(tmp_path, ".ts", (0, 2), (2, 6, 0, 4)), 8, silent=range(2, 6))


def test_a_recording_that_stopped_in_mid_packet_can_be_joined_to_another(tmp_path):
    ffmpeg("-f lavfi -i testsrc2=s=64x64:d=3 -f lavfi -i anoisesrc=d=3:a=0.4:seed=1 -c:a aac", tmp_path / "whole.ts")
    whole = (tmp_path / "whole.ts").read_bytes()
    for packets in range(len(whole) // 188 // 2, len(whole) // 188 // 2 + 40, 8):
        path = tmp_path / f"{packets}.ts"
        path.write_bytes(whole[: 188 * packets] + whole)
        light, sound = (feature_rows({"kind": kind, "step": 0.5}, video=path) for kind in ("luminance", "envelope"))
        assert light.ends[-1] == sound.ends[-1] > 4
        np.testing.assert_allclose(sound.vectors[-5:-1, 0], sound.vectors[1, 0], rtol=0.1)


def test_a_clock_that_wraps_around_runs_on(tmp_path):
    path = joined(tmp_path, ".ts", (0, 4, 2**33 // 90000 - 1))
    assert_plays_through(path, 4)
    assert survey.media_corrections(path, "video", facts()) == ()


def edited(source, keeps):
    """A copy with only the packets for which `keeps(kind, time)` holds."""
    path = source.with_stem("edited")
    with av.open(source) as media, av.open(path, "w") as target:
        streams = [target.add_stream_from_template(stream) for stream in media.streams]
        zero = media.start_time / av.time_base
        for packet in media.demux():
            if packet.size and keeps(packet.stream.type, packet.pts * packet.time_base - zero):
                packet.stream = streams[packet.stream.index]
                target.mux(packet)
    return path


@pytest.mark.parametrize("suffix", [".ts", ".mkv"])
def test_a_long_gap_in_the_sound_alone_is_silence(tmp_path, suffix):
    path = edited(joined(tmp_path, suffix, (0, 15)), lambda kind, time: kind == "video" or not 1 < time < 13)
    assert_plays_through(path, 15, silent=range(1, 13))
    assert survey.media_corrections(path, "audio", facts()) == ()


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".ogg", "libvorbis"), (".opus", "libopus"), (".oga", "flac"), (".mp3", "libmp3lame")]
)
def test_chained_sound_files_are_heard_to_their_end(tmp_path, suffix, codec):
    path, parts = tmp_path / f"chained{suffix}", []
    for level in (0.2, 0.4, 0.6):
        ffmpeg(f"-f lavfi -i aevalsrc={level}*sin(2*PI*440*t)*between(t\\,0.3\\,1.3):s=48000:d=2 -c:a {codec}", path)
        parts.append(path.read_bytes())
    path.write_bytes(b"".join(parts))
    levels = feature_rows({"kind": "envelope", "step": 2}, audio=path).vectors[:, 0]
    np.testing.assert_allclose(levels[:3], [0.1, 0.2, 0.3], rtol=0.06)
    assert not (levels[3:] > 0.001).any()


def test_joined_files_of_a_format_that_cannot_restart_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"timestamps restart.*concat"):
        probe(joined(tmp_path, ".mkv", (0, 3), (3, 3)))


@pytest.mark.parametrize("padding", [0, 40_000])
def test_parts_that_use_different_streams_are_refused(tmp_path, padding):
    """Beyond the first megabytes, FFmpeg does not even list the second part's streams."""
    first = part(tmp_path, ".ts", 0, 8)
    ffmpeg("-i", tmp_path / "part.ts", "-c copy -mpegts_start_pid 0x200 -muxrate 1M", tmp_path / "other.ts")
    null_packets = (b"\x47\x1f\xff\x10" + b"\xff" * 184) * padding
    (tmp_path / "joined.ts").write_bytes(first + null_packets + (tmp_path / "other.ts").read_bytes())
    with pytest.raises(InputError, match=r"different streams.*concat"):
        probe(tmp_path / "joined.ts")
    (tmp_path / "padded.ts").write_bytes(first + null_packets)
    assert probe(tmp_path / "padded.ts")["video"].end == pytest.approx(8, abs=0.1)


def test_an_estimate_reads_a_steady_file_in_part_and_a_joined_one_in_full(tmp_path):
    steady = joined(tmp_path, ".ts", (0, 6))
    assert estimate_spans(steady) == probe(steady)
    path = joined(tmp_path, ".ts", (0, 3), (3, 3))
    assert survey.media_spans(path, Facts(tmp_path / "facts", allowance=0))["video"].end == pytest.approx(6, abs=0.1)


def test_a_shard_takes_the_timeline_to_its_worker(tmp_path):
    path = joined(tmp_path, ".ts", (0, 1), (1, 1))
    (shard,) = pickle.loads(pickle.dumps(entry_of({"kind": "luminance", "step": 1}, video=path).shards()))
    assert shard.repairs.timeline.shifts
