"""The text rebuilt from a transcript is the one that was spoken, in any script and format."""

import json
import random
import re

import numpy as np
import pytest

from boldcast.features.word_facts import word_facts
from boldcast.store.home import Store
from boldcast.study.formats.bids_events import EventOptions, EventReader
from boldcast.study.formats.bids_files import Tree
from boldcast.study.transcripts.transcript import as_table
from boldcast.study.words import read_words
from studies import entry_of, facts, feature_rows, write_table

# A bar marks where one timed piece ends and the next begins. The number is that of the words.
TEXTS = {
    "今天|天气|很好|\uff0c|我们|去|公园|。": 6,
    "き|ょ|う|は|「|コーヒー|」|を|飲む|。": 7,
    "วันนี้|อากาศ|ดี|มาก": 4,
    "我|用|iPhone|打|电话": 5,
    "she| said| the| word| 你好| and| left": 7,
    "오늘| 날씨가| 좋다|.": 3,
    "a| well|-known| singer| paid| $3|.50| at| nine| o|'clock": 8,
    "L|'enfant| n|'a| pas| vu| l|'arc|-en|-ciel| aujourd|'hui": 6,
    'he| said|,| "|go| home|"| and| left|…': 6,
    "the| kids'| apples| get| 'em| going": 6,
}


def timed(pieces):
    return [(index / 2, index / 2 + 0.4, piece) for index, piece in enumerate(pieces)]


def items(rows, strip=False):
    return [{"word": text.strip() if strip else text, "start": a, "end": b} for a, b, text in rows]


def joined(rows):
    return "".join(text for _, _, text in rows)


def textgrid(*tiers):
    top = f'File type = "ooTextFile"\nObject class = "TextGrid"\n0\n30\n<exists>\n{len(tiers)}\n'
    return top + "".join(
        f'"IntervalTier"\n"{number} - words"\n0\n30\n{len(rows)}\n'
        + "".join(f'{a}\n{b}\n"{text.strip().replace(chr(34), 2 * chr(34))}"\n' for a, b, text in rows)
        for number, rows in enumerate(tiers)
    )


def stamp(seconds):
    return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}"


def vtt(cues):
    return "WEBVTT\n\n" + "".join(f"{stamp(a)} --> {stamp(b)}\n{text}\n\n" for a, b, text in cues)


def srt(cues):
    return "".join(
        f"{number}\n{f'{stamp(a)} --> {stamp(b)}'.replace('.', ',')}\n{text}\n\n"
        for number, (a, b, text) in enumerate(cues, 1)
    )


def highlights(rows, light):
    """A cue for each piece. `light` marks up what was said before it, the piece, and the rest."""
    return [(a, b, light(joined(rows[:at]), text, joined(rows[at + 1 :]))) for at, (a, b, text) in enumerate(rows)]


def underline(before, piece, after):
    return f"{before}<u>{piece}</u>{after}"


WRITERS = {
    "table": as_table,
    "shuffled table": lambda rows: as_table(random.Random(0).sample(rows, len(rows))),
    "textgrid": textgrid,
    "whisper": lambda rows: json.dumps({"segments": [{"text": joined(rows), "words": items(rows)}]}),
    "whisper without text": lambda rows: json.dumps({"segments": [{"words": items(rows)}]}),
    "whisperx": lambda rows: json.dumps({"segments": [{"text": joined(rows), "words": items(rows, strip=True)}]}),
    "pipeline": lambda rows: json.dumps({"chunks": [{"text": text, "timestamp": [a, b]} for a, b, text in rows]}),
    "gentle": lambda rows: json.dumps({"transcript": joined(rows), "words": items(rows, strip=True)}),
    "timestamps": lambda rows: vtt([(0, rows[-1][1], "".join(f"<{stamp(a)}>{text}" for a, _, text in rows))]),
}


@pytest.fixture
def write(tmp_path):
    def written(content):
        (path := tmp_path / "words.txt").write_text(content, "utf-8")
        return path

    return written


def text_of(path):
    return read_words(path).between(np.array([0.0]), np.array([1e4]))[0]


def word_counts(path, step=2):
    return feature_rows({"kind": "word_rate", "step": step}, words=path).vectors[:, 0].tolist()


@pytest.mark.parametrize("form", WRITERS)
def test_the_text_and_its_words_come_back(write, form):
    for text, count in TEXTS.items():
        words = read_words(write(WRITERS[form](rows := timed(text.split("|")))))
        assert ("".join(words.pieces()), len(words.whole)) == (joined(rows), count)
        np.testing.assert_allclose(words.onsets, [onset for onset, _, _ in rows])


def test_a_broken_word_counts_once_in_the_step_where_it_ends(write):
    path = write(WRITERS["whisper"](timed([" It", " is", " very", " well", "-known", "."])))
    assert feature_rows({"kind": "word_rate", "step": 2}, words=path).vectors.tolist() == [[3, 8], [1, 9]]


def test_elisions_that_an_aligner_timed_as_words(write):
    path = write(textgrid(timed(["qu'", "il", "n'", "a", "do", "n't"])))
    assert (text_of(path), len(read_words(path).whole)) == ("qu'il n'a don't", 6)


def test_gentle_keeps_the_punctuation_of_its_transcript(write):
    words = items(timed(["Well", "it's", "a", "well", "known", "tale"]))
    words[2:2] = [
        {"word": "not", "case": "not-found-in-audio"},
        {"case": "not-found-in-transcript", "start": 1, "end": 1},
    ]
    path = write(json.dumps({"transcript": '"Well," it\'s not\na well-known tale.\n', "words": words}))
    assert text_of(path) == '"Well," it\'s a well-known tale.'
    assert (word_facts(path, facts()).dropped, word_facts(path, facts()).unspelled) == (1, 1)


def test_corrected_words_win_over_a_text_that_was_left_as_it_was(write):
    segment = {"text": " I scream, too", "words": items(timed([" ice", " cream", " too"]))}
    assert text_of(write(json.dumps({"segments": [segment]}))) == "ice cream too"


OVERRUN = [(0.1, 0.3, "the"), (0.3, 1.3, " dog"), (0.7, 0.9, " bit"), (0.9, 1.1, " a"), (1.1, 1.6, " man")]


@pytest.mark.parametrize("form", [form for form in WRITERS if form != "timestamps"])
def test_words_wait_for_one_that_overruns_them(write, form):
    words = read_words(path := write(WRITERS[form](OVERRUN)))
    assert words.between(np.zeros(3), np.array([1, 1.4, 2])) == ["the", "the dog bit a", "the dog bit a man"]
    assert word_counts(path, 1)[:2] == [2, 3]


def test_an_end_that_is_far_too_late_holds_nothing_back(write):
    words = read_words(write(as_table([(0, 25, "the"), (0.5, 0.9, "dog"), (1, 1.4, "ran")])))
    assert words.between(np.zeros(1), np.ones(1)) == ["the dog"]


@pytest.mark.parametrize("form", ["table", "textgrid", "whisper", "pipeline"])
def test_equal_and_jittered_times_keep_the_order_of_the_file(write, form):
    rows = [(1, 2, "zebras"), (1, 2, " are"), (1, 1.5, " not"), (2.1, 2.5, " at"), (2.05, 2.6, " all")]
    assert text_of(write(WRITERS[form](rows))) == "zebras are not at all"


def test_two_speakers_are_read_as_their_words_begin(write):
    first, second = [(0, 1, "are"), (1, 2.6, "you"), (4, 5, "good")], [(2, 2.4, "yes"), (3, 4, "ready")]
    assert (
        text_of(write(textgrid(first, second))) == text_of(write(as_table(second + first))) == "are you yes ready good"
    )


def test_overlapping_cues_are_read_whole_unless_one_goes_on_and_on(write):
    assert text_of(write(srt([(2, 6, "no it is not"), (0, 4, "it is my turn")]))) == "it is my turn no it is not"
    words = read_words(write(srt([(0, 60, "la la la la la la"), (12, 13, "hush")])))
    assert words.offsets[words.text.index("hush")] < 21


SENTENCE_WRITERS = {
    "word column": as_table,
    "text column": lambda rows: as_table(rows, "text"),
    "textgrid": textgrid,
    "srt": srt,
    "segments": lambda rows: json.dumps({"segments": [{"start": a, "end": b, "text": text} for a, b, text in rows]}),
    "list": lambda rows: json.dumps(items(rows)),
}


@pytest.mark.parametrize("form", SENTENCE_WRITERS)
@pytest.mark.parametrize(
    ("sentence", "half"),
    [
        ("one cat sat too", "one cat"),
        ("今天天气真的很好", "今天天气"),
        ("きょうはあめです", "きょうは"),
        ("ที่นี่มีน้ำดีที่ดีนี้", "ที่นี่มีน้ำ"),
        ("오늘 날씨 정말 좋다", "오늘 날씨"),
    ],
)
def test_a_sentence_in_one_cell_is_spread_over_its_time(write, form, sentence, half):
    words = read_words(write(SENTENCE_WRITERS[form]([(0, 4, sentence)])))
    assert words.between(np.zeros(2), np.array([2.2, 5])) == [half, sentence]
    assert words.estimated == len(words.text)


def test_a_cue_keeps_its_own_spaces_and_loses_what_is_not_spoken(write):
    cues = [(0, 4, "\uff08笑\uff09我用iPhone 15打\n电话。"), (4, 6, "<ruby>漢<rt>かん</rt></ruby>字")]
    assert text_of(write(vtt(cues))) == "我用iPhone 15打电话。漢字"
    assert text_of(write(srt([(0, 2, "- Quoi ?\n- Mon LG [soupir] !")]))) == "Quoi ? Mon LG!"
    assert text_of(write(as_table([(0, 3, "[laughs] I know it [sighs]"), (3, 4, "[door slams]")]))) == "I know it"


def test_a_name_of_two_words_among_words_stays_one(write):
    assert read_words(write(as_table(timed(["in", "New York", "today"])))).text == ["in", "New York", "today"]


@pytest.mark.parametrize(
    ("column", "rows", "text", "count"),
    [
        ("text", [(3, 2, "a cat sat"), (0, 2, "look")], "look a cat sat", 4),
        ("word", [(0, 2, "a cat sat"), (3, 2, "on a mat")], "a cat sat on a mat", 6),
        ("word", [(0, 1, "zebras"), (0, 1, "are"), (1, 1, "<unk>"), (2, 1, "here")], "zebras are here", 4),
    ],
)
def test_bids_events_are_read_as_a_transcript_is(tmp_path, column, rows, text, count):
    events = [{"onset": onset, "duration": duration, column: cell} for onset, duration, cell in rows]
    write_table(tmp_path / "sub-01/func/sub-01_task-tale_events.tsv", events)
    reader = EventReader(EventOptions(), Tree(tmp_path), Store.configured())
    reader.placements({"sub": "01", "task": "tale"}, "run")
    path = reader.stimuli["tale"].tracks["words"]
    assert (text_of(path), sum(word_counts(path))) == (text, count)


LIGHTS = {
    "underline": underline,
    "font": lambda before, piece, after: f'{before}<font color="#00ff00">{piece}</font>{after}',
    "bold in italics": lambda before, piece, after: f"<i>{before}<b>{piece}</b>{after}</i>",
    "filling": lambda before, piece, after: f"<c.sung>{before}{piece}</c>{after}",
    "emptying": lambda before, piece, after: f"{before}{piece}<font color=grey>{after}</font>",
    "two colours": lambda before, piece, after: f"<c.red>{before}{piece}</c><c.white>{after}</c>",
    "growing": lambda before, piece, after: before + piece,
}


@pytest.mark.parametrize("light", LIGHTS)
@pytest.mark.parametrize("line", ["no| no| the| bridge| fell", "今天|天气|很好", "beau|ti|ful| day"])
def test_a_highlighted_line_is_said_once_for_each_time_that_it_is_sung(write, light, line):
    rows = [(at, at + 1, piece) for at, piece in enumerate(line.split("|"))]
    again = [(a + len(rows), b + len(rows), piece) for a, b, piece in rows]
    words = read_words(write(vtt(highlights(rows, LIGHTS[light]) + highlights(again, LIGHTS[light]))))
    assert words.text == [piece.strip() for _, _, piece in rows + again]
    assert words.offsets.tolist() == [offset for _, offset, _ in rows + again]
    assert "".join(words.pieces()).startswith(joined(rows))


def test_whisperx_highlights_with_a_speaker_a_pause_and_an_untimed_numeral(write):
    lines = ["<u>in</u> 1984 we left", "in 1984 we left", "in 1984 <u>we</u> left", "in 1984 we <u>left</u>"]
    words = read_words(write(srt([(at, at + 1, f"[SPEAKER_00]: {line}") for at, line in enumerate(lines)])))
    assert (words.text, words.offsets.tolist()) == (["in", "1984", "we", "left"], [1, 2, 3, 4])


def test_a_window_that_slides_with_its_highlight(write):
    lines = ["<b>one</b> two", "one <b>two</b> three", "two <b>three</b> four", "three <b>four</b>"]
    assert text_of(write(srt(timed(lines)))) == "one two three four"


@pytest.mark.parametrize(
    "lines",
    [
        ["Let me go!", "Let me go!", "Let me go!"],
        ["I said no", "I said <b>no</b>"],
        ['<font color="red">Hello there</font>', '<font color="blue">Hello there</font>'],
        ["I <u>really</u> mean it", "you <u>never</u> listen", "so <u>what</u> now"],
        ["Who is it?\nNot me.", "Not me.\nThen who?", "It was him.\nOf course.", "No.\nNo."],
    ],
)
def test_speech_that_is_repeated_or_stressed_stays(write, lines):
    spoken = re.sub("<.*?>", "", " ".join(lines))
    assert text_of(write(srt([(at, at + 1, line) for at, line in enumerate(lines)]))) == " ".join(spoken.split())


def test_youtubes_rolling_captions_with_and_without_their_tags(write):
    cues = [
        (0, 2, " \nlet<00:00:00.200><c> me</c><00:00:00.400><c> go</c>"),
        (2, 2.01, "let me go\n "),
        (2.01, 4, "let me go\nlet<00:00:02.200><c> me</c><00:00:03.400><c> go</c>"),
        (4, 4.01, "let me go\n "),
        (4.01, 6, "let me go\nnow"),
        (6, 6.01, " \n "),
        (9, 10, " \nnow"),
    ]
    words = read_words(write(vtt(cues)))
    assert " ".join(words.text) == "let me go let me go now now"
    assert words.offsets.tolist() == [0.2, 0.4, 2, 2.2, 3.4, 4, 6, 10]
    bare = [(a, b, re.sub("<.*?>", "", text)) for a, b, text in cues]
    assert read_words(write(srt(bare))).text == words.text
    assert "srt tags" in read_words(write(srt(bare))).corrections
    assert not read_words(write(srt([(0, 1, "<i>let</i> me go")]))).corrections


def test_the_markup_of_srt_is_read_as_that_of_webvtt(write):
    cues = [(0, 2, "<v Ann>salt &amp; <span>pepper</span>"), (2, 4, "R&D<00:00:03.500><c> costs</c>")]
    words, expected = read_words(write(srt(cues))), read_words(write(vtt(cues)))
    assert words.text == expected.text == ["salt", "&", "pepper", "R&D", "costs"]
    assert words.onsets.tolist() == expected.onsets.tolist() and words.onsets[-1] == 3.5


def test_an_arrow_in_a_caption_does_not_hide_its_words(write):
    words = read_words(write(srt([(0, 2, "go\n\nleft --> right")])))
    assert words.text[-1] == "right" and "srt arrows" in words.corrections


def test_captions_that_roll_up_through_three_lines(write):
    lines = ["a b", "c d", "c d", "e f", "g h"]
    cues = [(at, at + 1, "\n".join(lines[max(0, at - 2) : at + 1])) for at in range(5)]
    assert text_of(write(srt(cues))) == " ".join(lines)


def test_words_without_a_spelling_are_counted_and_not_read(write):
    path = write(textgrid(timed(["we", "met", "<unk>", "sp", "in", "spn", "{LG}", "today"])))
    assert (text_of(path), word_counts(path)[:2], word_facts(path, facts()).unspelled) == ("we met in today", [3, 3], 2)


@pytest.mark.parametrize(
    ("content", "is_plain"),
    [
        *(
            (writer(timed(["we", " met", " at", " nine."])), True)
            for form, writer in WRITERS.items()
            if form != "timestamps"
        ),
        (srt([(0, 2, "We met [cough]\nat nine.")]), True),
        (srt(highlights(timed(["we", " met"]), underline)), True),
        (srt(highlights(timed(["we", " met"]), LIGHTS["font"])), False),
        (as_table(OVERRUN), False),
        (as_table(timed("今天")), False),
        (as_table([(0, 2, "we met today")]), False),
        (srt([(0, 2, "今天")]), False),
        (json.dumps({"transcript": "We met.", "words": items(timed(["We", "met"]))}), False),
    ],
    ids=lambda value: value if isinstance(value, bool) else "",
)
def test_only_a_transcript_that_is_not_read_plainly_has_corrections_in_its_key(write, content, is_plain):
    entry = entry_of({"kind": "word_rate", "step": 2}, words=write(content))
    assert bool(entry.extractor.corrections(entry.source, facts())) != is_plain
