import h5py
import numpy as np
import polars as pl
import pytest

from boldcast.errors import InputError, Problems
from boldcast.store.home import Store
from boldcast.study.arrays import read_series
from boldcast.study.clock import Placement
from boldcast.study.formats.format import Wanted
from boldcast.study.formats.table import TableFormat
from boldcast.study.tables import read_text
from boldcast.study.words import read_words
from studies import write_table

WORDS = "word\tonset\toffset\nNone\t0.5\t1.25\nété\t1.25\t2\nNA\t2\t2.5\n"
SAVED = {
    "clean": WORDS.encode(),
    "bom and crlf": WORDS.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": WORDS.encode("utf-16"),
    "split accents": WORDS.replace("é", "e\u0301").encode(),
    "windows": WORDS.encode("cp1252"),
    "commas": WORDS.replace("\t", ", ").encode(),
    "semicolons": WORDS.replace("\t", ";").replace(".", ",").encode(),
    "title": ("Words of the story\n\n" + WORDS.replace("word\tonset", "Word \t Onset") + "\t\t\n").encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_word_table_reads_the_same_however_it_was_saved(tmp_path, name):
    (path := tmp_path / "words.tsv").write_bytes(SAVED[name])
    words = read_words(path)
    assert (words.text, words.offsets.tolist()) == (["None", "été", "NA"], [1.25, 2, 2.5])


def test_a_lone_quotation_mark_does_not_swallow_rows(tmp_path):
    (path := tmp_path / "words.tsv").write_text('word\tonset\toffset\n"Hello\t0\t1\nthere"\t1\t2\n')
    assert read_words(path).text == ['"Hello', 'there"']


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a\t1,234\t1,250", "could mean 1.234 or 1234"),
        ("a\t\t2", "line 2"),
        ("a\t3\t2", "before"),
        ("\t1\t2", "column is empty"),
        ("a\t0\t1\nb\t1\t2\nTotal\t1\t3", "total"),
        ("a\t100\t450", "milli"),
    ],
)
def test_doubtful_word_times_are_refused(tmp_path, row, message):
    (path := tmp_path / "words.tsv").write_text(f"word\tonset\toffset\n{row}\n")
    with pytest.raises(InputError, match=message):
        read_words(path)


LONG = """File type = "ooTextFile"
Object class = "TextGrid"
xmin = 0
xmax = 4
tiers? <exists>
size = 2
item []:
  item [1]:
    class = "IntervalTier"
    name = "phone"
    xmin = 0
    xmax = 4
    intervals: size = 1
    intervals [1]:
      xmin = 0
      xmax = 4
      text = "AH0"
  item [2]:
    class = "IntervalTier"
    name = "word"
    xmin = 0
    xmax = 4
    intervals: size = 4
"""
INTERVALS = [(0, 1, "sp"), (1, 2.0001, 'dé ""2""!'), (2, 3, "{BR}"), (3, 3.5, "vu")]
GRIDS = {
    "long": LONG
    + "".join(f'intervals [{n}]:\nxmin = {a}\nxmax = {b}\ntext = "{t}"\n' for n, (a, b, t) in enumerate(INTERVALS)),
    "short": 'File type = "ooTextFile"\nObject class = "TextGrid"\n-0\n4\n<exists>\n1\n'
    + '"IntervalTier"\n"Mary"\n0\n4\n4\n'
    + "".join(f'{a}\n{b}\n"{t}"\n' for a, b, t in INTERVALS),
    "chronological": '"Praat chronological TextGrid text file"\n0 4 ! Time domain.\n2 ! 2 tiers\n'
    + '"TextTier" "bell" 0 4\n"IntervalTier" "words" 0 4\n1 0.5 "ding"\n'
    + "".join(f'! words:\n2 {a} {b}\n"{t}"\n' for a, b, t in INTERVALS),
}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("x\ty\n−0.25\t1\n0.5\t2\n", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
        ("a\tb\nÉ\t1\nÀ\t2\n", "cp1252"),
        ("", "utf-8"),
    ],
)
def test_a_few_accents_or_signs_among_numbers_are_read_as_they_were_saved(tmp_path, text, encoding):
    (path := tmp_path / "table.tsv").write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize("form", GRIDS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_textgrids_lose_their_pauses_and_noises(tmp_path, form, encoding):
    (path := tmp_path / "story.TextGrid").write_text(GRIDS[form], encoding)
    words = read_words(path)
    assert (words.text, words.onsets.tolist(), words.end) == (['dé "2"!', "vu"], [1, 3], 4)


def test_a_textgrid_that_was_cut_off_is_refused(tmp_path):
    (path := tmp_path / "story.TextGrid").write_text(GRIDS["long"][:-30])
    with pytest.raises(InputError, match="not a complete TextGrid"):
        read_words(path)


def test_the_alice_textgrid(real_data):
    words = read_words(real_data / "alice/alice.TextGrid")
    assert words.text[:3] == ["Alice", "was", "beginning"]
    assert 2120 <= len(words.text) <= 2423 - 290


VALUES = np.random.default_rng(0).normal(size=(6, 3)).round(3)


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file["sub/run"] = VALUES


def save_text(header, separator, decimal=".", index=False):
    rows = [[str(n)] * index + [str(value).replace(".", decimal) for value in row] for n, row in enumerate(VALUES)]
    return lambda path: path.write_text(header + "".join(separator.join(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    ("name", "save", "names"),
    [
        ("a.npy", lambda path: np.save(path, VALUES), "012"),
        ("a.h5", save_hdf5, "012"),
        ("a.parquet", lambda path: pl.DataFrame(VALUES, list("xyz")).write_parquet(path), "xyz"),
        ("a.tsv", save_text("x\ty\tz\n", "\t"), "xyz"),
        ("bare.csv", save_text("", ","), "012"),
        ("bare.txt", save_text("", " "), "012"),
        ("excel.csv", save_text("Subject 1\nx;y;z\n", ";", ","), "xyz"),
        ("pandas.csv", save_text(",0,1,2\n", ",", index=True), "012"),
        ("r.txt", save_text("x y z\n", " ", index=True), "xyz"),
        ("labels.csv", save_text("3,5,8\n", ","), "358"),
    ],
)
def test_arrays_in_every_format(tmp_path, name, save, names):
    save(tmp_path / name)
    series = read_series(tmp_path / name)
    assert np.array_equal(series.values, VALUES)
    assert series.names == list(names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1.5,2\n,\n3,4\n", "line 3: this row is empty"),
        ("x,y\n1.5,oops\n2,3\n3,4\n", "'oops' is not a number"),
        ("x;y\n1,5;2\n1.234;3\n", "could mean 1.234 or 1234"),
    ],
)
def test_a_doubtful_row_of_an_array_is_neither_dropped_nor_guessed(tmp_path, text, message):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_series(path)


def test_a_pickled_array_is_not_opened(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="plain array"):
        read_series(tmp_path / "a.npy")


def test_rows_of_one_run_become_its_placements(tmp_path):
    (tmp_path / "b.npy").touch()
    write_table(tmp_path / "stimuli.tsv", [{"stimulus": "x", "group": "g"}, {"stimulus": "y"}])
    first = {"subject": "01", "run": "1", "bold": "b.npy", "tr": 1.49, "stimulus": "x", "start": -3}
    write_table(
        tmp_path / "runs.tsv", [first, {"subject": "01", "run": "1", "stimulus": "y", "onset": 60, "condition": "c"}]
    )
    study = TableFormat(format="table", root=tmp_path).read(problems := Problems(), Wanted(), Store.configured())
    (run,) = study.runs
    assert not problems
    assert (run.subject, run.tr, run.start) == ("01", 1.49, -3)
    assert run.placements == (Placement("x", 0), Placement("y", 60, "c"))
    assert [stimulus.group for stimulus in study.stimuli.values()] == ["g", "y"]
