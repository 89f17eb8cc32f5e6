"""Pictures are those that a player shows."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from boldcast.errors import InputError
from boldcast.features.survey import media_corrections
from boldcast.media.colour import to_ordinary_range
from boldcast.media.decord_reader import read_frames_forward
from boldcast.media.frames import FrameRequest, Geometry
from boldcast.media.video import read_frames
from boldcast.media.writing import VideoTrack, write_media
from ffmpeg_tools import ffmpeg, shown_by_ffmpeg
from studies import facts, feature_rows

HEIGHT, WIDTH = 96, 160
ROWS, COLUMNS = np.indices((HEIGHT, WIDTH))
PICTURE = np.stack([40 + COLUMNS, 30 + 2 * ROWS, 200 - ROWS - COLUMNS // 2], axis=-1).astype(np.uint8)
TIMES = np.arange(0.1, 1, 0.2)
TO_HDR = "zscale=tin=bt709:pin=bt709:min=170m:t={0}:p=bt2020:m=bt2020nc:npl={1},format=yuv420p10le"


def write_picture(path, picture=PICTURE, **options):
    write_media(path, VideoTrack(enumerate([picture] * 5), picture.shape[:2], Fraction(5), **options))
    return path


@pytest.fixture
def plain(tmp_path):
    return write_picture(tmp_path / "plain.mp4", options={"crf": "4"})


def with_matrix(source, degrees, mirror=False):
    path = source.with_stem("turned")
    with av.open(source) as media, av.open(path, "w") as target:
        stream = target.add_stream_from_template(media.streams.video[0])
        stream.set_display_rotation(degrees, hflip=mirror)
        for packet in media.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return path


def seen(path, short_side=HEIGHT, times=TIMES):
    (frames,) = read_frames(path, [FrameRequest(times, Geometry(short_side))])
    return frames.pixels[frames.showing(times)]


def assert_alike(pixels, expected, within=3):
    assert pixels.shape[-3:] == expected.shape[-3:]
    assert np.abs(pixels.astype(int) - expected).mean(axis=(-3, -2, -1)).max() < within


def assert_decord_refuses(path):
    with pytest.raises(InputError, match="remove `reader: decord`"):
        feature_rows({"kind": "luminance", "step": 1, "reader": "decord"}, video=path)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_all_eight_orientations_are_shown_as_ffmpeg_shows_them(plain, degrees, mirror):
    path = with_matrix(plain, degrees, mirror)
    expected = np.rot90(PICTURE, degrees // 90)[:, :: -1 if mirror else 1]
    assert_alike(seen(path), expected)
    assert media_corrections(path, "video", facts()) == (("mirror",) if mirror else ())
    if mirror:
        assert_decord_refuses(path)
    else:
        ((frames,),) = read_frames_forward(path, [[FrameRequest(TIMES, Geometry(HEIGHT))]])
        assert_alike(frames.pixels, expected)
    assert_alike(seen(path), shown_by_ffmpeg(path, *expected.shape[:2]))


@pytest.mark.parametrize("degrees", [30, -100])
def test_any_other_angle_turns_the_picture_within_its_borders(plain, degrees):
    expected = shown_by_ffmpeg(with_matrix(plain, degrees), HEIGHT, WIDTH)
    assert_alike(seen(with_matrix(plain, degrees)), expected)
    assert media_corrections(with_matrix(plain, degrees), "video", facts()) == ("tilt",)
    assert_alike(seen(with_matrix(plain, degrees, mirror=True)), expected[:, :, ::-1], within=4)


def test_an_orientation_in_the_codec_holds_for_the_frames_after_its_keyframe(plain):
    path = plain.with_stem("turned")
    ffmpeg("-i", plain, "-c copy -bsf:v h264_metadata=display_orientation=insert:rotate=180", path)
    assert_alike(seen(path), PICTURE[::-1, ::-1])
    assert media_corrections(path, "video", facts())
    assert_decord_refuses(path)


@pytest.mark.parametrize(("curve", "white"), [("smpte2084", 203), ("arib-std-b67", 203), ("bt709", 100)])
def test_hdr_and_wide_gamut_come_back_as_the_picture_that_they_were_made_from(plain, curve, white):
    path = plain.with_name("hdr.mkv")
    tags = f"-color_trc {curve} -color_primaries bt2020 -colorspace bt2020nc"
    ffmpeg("-i", plain, "-vf", TO_HDR.format(curve, white), tags, "-c:v ffv1", path)
    assert_alike(seen(path), PICTURE, within=4)
    assert np.abs(shown_by_ffmpeg(path, HEIGHT, WIDTH) - PICTURE.astype(int)).mean() > 6  # without mapping
    light = [feature_rows({"kind": "luminance", "step": 1}, video=file).vectors for file in (path, plain)]
    np.testing.assert_allclose(*light, atol=0.015)
    assert media_corrections(path, "video", facts()) == ("colour",)
    assert_decord_refuses(path)


@pytest.mark.parametrize(("curve", "reference_white"), [(16, 0.58), (18, 0.75)])  # PQ and HLG, by BT.2408
def test_reference_white_is_near_white_and_highlights_are_brighter_still(curve, reference_white):
    greys = (np.array([0, 0.3, reference_white, 1]) * 65535).astype(np.uint16)
    black, grey, white, peak = to_ordinary_range(np.repeat(greys[None, :, None], 3, axis=2), curve, 9)[0, :, 1]
    assert 0 == black < grey < 245 < white < peak == 255


def test_hdr_that_begins_in_the_middle_of_a_file_changes_its_key(plain):
    folder = plain.parent
    ffmpeg("-i", plain, "-c:v libx264", folder / "0.ts")
    tags = "-color_trc smpte2084 -color_primaries bt2020 -colorspace bt2020nc"
    ffmpeg("-i", plain, "-vf", TO_HDR.format("smpte2084", 203), tags, "-c:v libx264", folder / "1.ts")
    (folder / "list").write_text("file 0.ts\nfile 1.ts\n")
    ffmpeg("-f concat -i", folder / "list", "-c copy", folder / "both.mkv")
    assert_alike(seen(folder / "both.mkv", times=np.array([0.5, 1.5])), PICTURE, within=5)
    assert media_corrections(folder / "both.mkv", "video", facts()) == ("colour",)


@pytest.mark.parametrize(
    ("matrix", "levels", "pixels"),
    [("bt709", "tv", "yuv420p"), ("bt709", "pc", "yuv420p10le"), ("bt470bg", "pc", "yuv444p")],
)
def test_the_colour_matrix_and_range_are_followed_under_an_unchanged_key(plain, matrix, levels, pixels):
    path = plain.with_name("tagged.mkv")
    convert = f"-vf format=rgb24,scale=out_color_matrix={matrix}:out_range={levels},format={pixels}"
    ffmpeg("-i", plain, convert, f"-colorspace {matrix} -color_range {levels} -crf 4", path)
    ((forward,),) = read_frames_forward(path, [[FrameRequest(TIMES, Geometry(HEIGHT))]])
    assert_alike(seen(path), PICTURE, within=4)
    assert_alike(forward.pixels, PICTURE, within=4)
    assert media_corrections(path, "video", facts()) == ()


def with_clean_aperture(source, width, height, across, down):
    """The header is the last box of the file, so it can grow without moving the frames."""
    content = bytearray(source.read_bytes())
    header = content.rindex(b"moov")
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, across, 1, down, 1)
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = content.index(name, header) - 4
        struct.pack_into(">I", content, at, struct.unpack_from(">I", content, at)[0] + len(box))
    at = content.index(b"avcC", header) - 4
    path = source.with_stem("cropped")
    path.write_bytes(content[:at] + box + content[at:])
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_margins_that_the_container_hides_are_not_seen(plain, suffix):
    source = with_clean_aperture(plain, 100, 60, -10, 4)
    path = source.with_name("copied" + suffix)
    with av.open(source) as media, av.open(path, "w") as target:  # FFmpeg itself reads the crop and writes it anew
        stream = target.add_stream_from_template(media.streams.video[0])
        for packet in media.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    assert_alike(seen(path, 60), PICTURE[22:82, 20:120])
    assert media_corrections(path, "video", facts()) == ("crop",)
    assert_decord_refuses(path)


def test_a_margin_that_the_codec_hides_on_the_left_is_not_seen(plain):
    path = plain.with_stem("cropped")
    ffmpeg("-i", plain, "-c copy -bsf:v h264_metadata=crop_left=16:crop_top=8", path)
    assert_alike(seen(path, HEIGHT - 8), PICTURE[8:, 16:])
    assert media_corrections(path, "video", facts()) == ("crop",)


@pytest.mark.parametrize("left_opacity", [0, 128, 255])
def test_what_is_transparent_shows_black(tmp_path, left_opacity):
    opacity = np.where(COLUMNS < 80, left_opacity, 255).astype(np.uint8)[..., None]
    path = tmp_path / "overlay.mov"
    with av.open(path, "w") as media:
        stream = media.add_stream("png", 1, width=WIDTH, height=HEIGHT, pix_fmt="rgba")
        media.mux(stream.encode(av.VideoFrame.from_ndarray(np.dstack([PICTURE, opacity]), "rgba")) + stream.encode())
    assert_alike(seen(path), PICTURE * (opacity / 255), within=0.5)
    assert media_corrections(path, "video", facts()) == (("transparency",) if left_opacity < 255 else ())


@pytest.mark.parametrize(("change", "name"), [("setsar=1/2", "both.ts"), ("scale=80:96,setsar=1", "both.mkv")])
def test_a_picture_that_changes_its_shape_gets_black_bars(plain, change, name):
    folder = plain.parent
    ffmpeg("-i", plain, "-vf setsar=1 -c:v libx264", folder / "0.ts")
    ffmpeg("-i", plain, "-vf", change, "-c:v libx264", folder / "1.ts")
    (folder / "list").write_text("file 0.ts\nfile 1.ts\n")
    ffmpeg("-f concat -i", folder / "list", "-c copy", folder / name)
    before, after = seen(folder / name, 48, np.array([0.9, 1.1]))
    height, width = 57, 48  # the second part is narrower than it is high
    assert before.shape == after.shape == (height, 80, 3)
    assert_alike(after[:, 16 : 16 + width], seen(folder / "1.ts", 48)[0])
    assert_alike(before[4:52], seen(plain, 48)[0])
    assert not after[:, :16].any()
    if name.endswith(".mkv"):
        with pytest.raises(InputError, match="decord cannot follow"):
            next(read_frames_forward(folder / name, [[FrameRequest(TIMES, Geometry(48))]]))
    else:
        assert media_corrections(folder / name, "video", facts()) == ("pixel shape",)


def test_theora_repeats_a_still_frame(plain):
    path = plain.with_suffix(".ogv")
    ffmpeg("-f lavfi -i color=gray:s=64x64:r=5:d=3 -c:v libtheora", path)
    np.testing.assert_allclose(feature_rows({"kind": "luminance", "step": 1}, video=path).vectors[:, 0], 0.5, atol=0.01)
