"""Every format of words, on real files and on generated ones."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import boldcast
from boldcast.errors import InputError
from boldcast.features.extraction import Models
from boldcast.inference.requirements import FeatureRequirements
from boldcast.store.home import Store
from boldcast.study.transcripts.transcript import as_table, is_word
from boldcast.study.words import read_words, stated_end
from downloads import write_algonauts_words
from studies import CPU, gather_inputs, write_table

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
WORD = st.sampled_from(["None", "NA", "null", "nan", "it's", '"so', "a,b", "1984", "onset"]) | st.text(
    "abéß'.!", min_size=1, max_size=6
)


@st.composite
def transcripts(draw):
    words = draw(st.lists(WORD.filter(is_word), min_size=1, max_size=12))
    steps = draw(st.lists(st.integers(1, 300), min_size=2 * len(words), max_size=2 * len(words)))
    times = (np.cumsum(steps) / 100).tolist()
    return list(zip(times[::2], times[1::2], words, strict=True))


def delimited(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue()


def stamp(seconds, mark):
    return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", mark)


def timed(words):
    return [{"word": f" {word}", "start": start, "end": end} for start, end, word in words]


def textgrid(words):
    items = "".join(f'{start}\n{end}\n"{word.replace(chr(34), 2 * chr(34))}"\n' for start, end, word in words)
    top = 'File type = "ooTextFile"\nObject class = "TextGrid"\n0\n99\n<exists>\n1\n'
    return f'{top}"IntervalTier"\n"words"\n0\n99\n{len(words)}\n{items}'


WRITERS = {
    "table": as_table,
    "spreadsheet": lambda words: delimited(
        [
            ["My words"],
            [],
            ["Word", "Start Time", "End (s)"],
            *([w, *(f"{t:.2f}".replace(".", ",") for t in (a, b))] for a, b, w in words),
        ],
        ";",
    ),
    "events": lambda words: delimited(
        [["onset", "duration", "word"], [0, "n/a", "n/a"], *([a, b - a, w] for a, b, w in words)], "\t"
    ),
    "gentle csv": lambda words: delimited([["lost", "", "", ""], *([w, "<unk>", a, b] for a, b, w in words)]),
    "gentle json": lambda words: json.dumps({"words": [{"word": "x", "case": "not-found-in-audio"}, *timed(words)]}),
    "whisper": lambda words: json.dumps({"text": "", "segments": [{"start": 0, "end": 99, "words": timed(words)}]}),
    "whisperx": lambda words: json.dumps(
        {"segments": [{"words": timed(words)}], "word_segments": timed(words)}, indent=2
    ),
    "pipeline": lambda words: json.dumps({"chunks": [{"text": w, "timestamp": [a, b]} for a, b, w in words]}),
    "textgrid": textgrid,
    "srt": lambda words: "".join(
        f"{n + 7}\n{stamp(a, ',')} --> {stamp(b, ',')}\nso <u>{w}</u> on\n\n" for n, (a, b, w) in enumerate(words)
    ),
    "vtt": lambda words: (
        "WEBVTT\n\n"
        + "".join(f"{stamp(a, '.')[3:]} --> {stamp(b, '.')[3:]} line:0\n<v Al>{w}\n\n" for a, b, w in words)
    ),
}


@pytest.mark.parametrize("form", WRITERS)
@seeded
@given(
    words=transcripts(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_any_words_come_back_from_any_format(tmp_path, form, words, encoding, newline):
    (path := tmp_path / "words.txt").write_text(WRITERS[form](words).replace("\r\n", "\n"), encoding, newline=newline)
    found = read_words(path)
    assert found.text == [word for _, _, word in words]
    np.testing.assert_allclose([found.onsets, found.offsets], np.transpose([word[:2] for word in words]), atol=1e-6)
    assert found.dropped == form.startswith("gentle")


@seeded
@given(words=transcripts())
def test_any_words_come_back_from_an_algonauts_table(tmp_path, words):
    write_algonauts_words(path := tmp_path / "words.tsv", 60, [(word, a, b - a) for a, b, word in words])
    found = read_words(path)
    assert (found.text, found.end) == ([word for _, _, word in words], 60 * 1.49)
    np.testing.assert_allclose(found.offsets, [end for _, end, _ in words])


@pytest.mark.parametrize("form", WRITERS)
@seeded
@given(words=transcripts(), at=st.floats(0, 1), junk=st.text('"{}[],;\t\n-0.e<>', max_size=3))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, form, words, at, junk):
    text = WRITERS[form](words)
    (path := tmp_path / "words.txt").write_text(
        text[: int(at * len(text))] + junk + text[int(at * len(text)) + 4 :], "utf-8"
    )
    try:
        found = read_words(path)
    except InputError as error:
        assert "words.txt" in str(error)
    else:
        assert (found.onsets <= found.offsets).all()


def test_the_real_subtitles(real_data):
    english, german = (read_words(real_data / f"formats/subtitles/sintel-{code}.vtt") for code in ("en", "de"))
    assert " ".join(english.text[:6]) == "This blade has a dark past." and "finstere" in german.text
    assert (english.onsets[0], english.offsets[5], english.estimated) == (18.7, 21.5, len(english.text))
    assert read_words(real_data / "media/popeye.srt").text[:3] == ["Oh!", "Oh!", "W-What"]
    assert read_words(real_data / "media/nasa_13013.srt").text[:2] == ["This", "is"]


def test_whisperx_numerals_and_its_table_in_milliseconds(tmp_path):
    words = [{"word": "in", "start": 1, "end": 1.5}, {"word": "1984"}, {"word": "we", "start": 2.5, "end": 3}]
    (path := tmp_path / "a.json").write_text(json.dumps({"segments": [{"start": 1, "end": 3, "words": words}]}))
    assert (read_words(path).offsets.tolist(), read_words(path).estimated) == ([1.5, 2.5, 3], 1)
    (path := tmp_path / "a.tsv").write_text("start\tend\ttext\n1000\t3000\tin we\n")
    assert read_words(path).offsets.tolist() == [2, 3]


def test_automatic_captions_say_each_line_once(tmp_path):
    cues = [
        ("00:01.000", "00:02.000", "one<00:01.500><c> two</c>"),
        ("00:02.000", "00:02.010", "one two"),
        ("00:02.010", "00:03.000", "one two\nthree<c> four</c>"),
    ]
    (path := tmp_path / "a.vtt").write_text("WEBVTT\n\n" + "".join(f"{a} --> {b}\n{text}\n\n" for a, b, text in cues))
    assert read_words(path).text == ["one", "two", "three", "four"]


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
def test_whisper_transcribes_what_has_sound_and_no_words(tmp_path, real_data):
    films = [{"stimulus": name, "video": real_data / "media" / name} for name in ("nasa_13013.mp4", "popeye.mkv")]
    write_table(tmp_path / "stimuli.tsv", films)
    study = {"words": "auto", "transcriber": "openai/whisper-tiny", "language": "en"}
    job = {"study": study, "features": {"rate": {"kind": "word_rate", "step": 1}}}
    boldcast.extract(job)
    entries = gather_inputs(job, needs_bold=False).catalogue.features["rate"]
    assert list(entries) == ["nasa_13013.mp4"]  # the other is silent
    heard, subtitles = read_words(entries["nasa_13013.mp4"].source), read_words(real_data / "media/nasa_13013.srt")
    for word in ("optical", "telescope", "largest", "Goddard"):
        times = [
            found.offsets[[each.lower() for each in found.text].index(word.lower())] for found in (heard, subtitles)
        ]
        assert times[0] == pytest.approx(times[1], abs=1)
    requirements = FeatureRequirements({"rate": entries["nasa_13013.mp4"].extractor}, {"rate": 2}, 1.0)
    rows = requirements.rows(
        requirements.extract(
            {"video": films[0]["video"], "words": Path("auto")}, False, Models(CPU), Store.configured()
        )
    )
    assert rows["rate"][:, 0].sum() == pytest.approx(subtitles.ended_before(13.0), abs=4)


def test_the_end_of_a_transcript_follows_an_edit(tmp_path):
    for rows in (24, 30):
        write_algonauts_words(tmp_path / "words.tsv", rows)
        assert stated_end(tmp_path / "words.tsv") == pytest.approx(rows * 1.49)


@pytest.mark.parametrize("stray", ["", "\t\t\t", "text_per_tr\twords_per_tr\tonsets_per_tr\tdurations_per_tr"])
def test_a_blank_row_or_repeated_header_does_not_lengthen_an_algonauts_transcript(tmp_path, stray):
    write_algonauts_words(path := tmp_path / "words.tsv", 24)
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:5], stray, *lines[5:]]))
    assert stated_end(path) is None
    assert read_words(path).end == pytest.approx(24 * 1.49)
