"""Headers are told from data, and the named columns of features pair by name."""

import numpy as np
import pandas as pd
import pytest

from boldcast.errors import InputError
from boldcast.inference.predictor import Predictor
from boldcast.study.arrays import read_series
from boldcast.study.bold_files import read_header, read_raw
from boldcast.study.clock import BoldSource
from boldcast.study.recipe import BoldRecipe
from studies import bundle_of, feature_rows, fit_here, metrics_of, overall, planted_study, write_table

RANDOM = np.random.default_rng(0)
FRACTIONS = RANDOM.normal(size=(30, 3)).round(4)
LEVELS = (FRACTIONS * 3 + [480, 500, 530]).round(2)
COUNTS = RANDOM.integers(700, 900, (30, 3))
WIDE = RANDOM.normal(size=(30, 8)).round(4)
TIMED = np.column_stack([np.arange(30) * 0.5, COUNTS[:, 0]])


def saved(path, top, values, separator="\t"):
    path.write_text(top + "".join(separator.join(f"{value:g}" for value in row) + "\n" for row in values))
    return path


@pytest.mark.parametrize(
    ("first", "values"),
    [
        ([481, 499, 531], LEVELS),
        ([750, 800, 850], COUNTS),
        ([1100, 1200, 1300], COUNTS),
        ([0, 0, 0], FRACTIONS),
        ([-1, 0, 2], FRACTIONS),
        ([np.inf] * 3, FRACTIONS),
        ([np.nan] * 3, FRACTIONS),
        ([3], COUNTS[:, :1]),
        ([1, 0], np.eye(30)[:, [9, 20]]),
    ],
)
def test_a_first_row_of_data_is_kept(tmp_path, first, values):
    whole = np.vstack([first, values])
    np.testing.assert_array_equal(read_series(saved(tmp_path / "a.tsv", "", whole)).values, whole)


@pytest.mark.parametrize(
    ("top", "values", "names"),
    [
        ("0\t1\t2\n", FRACTIONS, "0 1 2"),
        ("0\t1\t2\n", COUNTS, "0 1 2"),
        ("0\n", LEVELS[:, :1], "0"),
        ("30\t10\t20\n", FRACTIONS, "30 10 20"),
        ("1\t2\t3\n", LEVELS, "1 2 3"),
        ("\t".join(f"{n}.0" for n in range(1, 9)) + "\n", WIDE, "1 2 3 4 5 6 7 8"),
        ("1\t2\tpons\n", COUNTS, "1 2 pons"),
        ("# a\tb\tc\n", FRACTIONS, "a b c"),
        ("a\tb\tc\n", np.vstack([[1, 2, 3], FRACTIONS]), "a b c"),
    ],
)
def test_a_header_is_not_data(tmp_path, top, values, names):
    series = read_series(saved(tmp_path / "a.tsv", top, values))
    assert np.array_equal(series.values, values) and series.names == names.split()


@pytest.mark.parametrize(
    ("top", "values", "message"),
    [
        ("0\t1\t2\n", RANDOM.integers(0, 3, (30, 3)), "names of the columns or the first row of data"),
        ("0\n", FRACTIONS[:, :1], "names of the columns or the first row of data"),
        ("2\t0\t1\n", FRACTIONS, "names of the columns or the first row of data"),
        ("750\toops\t850\n", COUNTS, "'oops' is not a number"),
        ("#DIV/0!\t#DIV/0!\t#DIV/0!\n", FRACTIONS, "is not a number"),
        ("a\tb\tc\n\t\t\n", FRACTIONS, "line 2: this row is empty"),
        ("\t\t\n", FRACTIONS, "line 1: this row is empty"),
        ("", TIMED, "rises in equal steps"),
    ],
)
def test_a_first_row_that_could_be_either_is_refused(tmp_path, top, values, message):
    with pytest.raises(InputError, match=message):
        read_series(saved(tmp_path / "a.tsv", top, values))


@pytest.mark.parametrize("values", [FRACTIONS, COUNTS])
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda frame, path: frame.to_csv(path)),
        ("a.csv", lambda frame, path: frame.reset_index().to_csv(path)),
        ("a.csv", lambda frame, path: frame.rename_axis("volume").to_csv(path)),
        ("a.csv", lambda frame, path: frame.set_axis(frame.index * 1.49).rename_axis("Time (s)").to_csv(path)),
        ("a.parquet", lambda frame, path: frame.rename(columns=str).reset_index().to_parquet(path)),
        ("a.txt", lambda frame, path: np.savetxt(path, frame, header="0 1 2")),
    ],
)
def test_row_numbers_and_times_are_neither_targets_nor_features(tmp_path, name, save, values):
    save(pd.DataFrame(values), path := tmp_path / name)
    series = read_raw(source := BoldSource((path,)), BoldRecipe())
    assert np.array_equal(series.values, values) and series.names == list("012") and read_header(source).columns == 3
    rows = feature_rows({"kind": "precomputed", "path": str(path), "step": 1.49})
    np.testing.assert_allclose(rows.vectors, values, rtol=1e-6)


@pytest.mark.parametrize(("top", "separator"), [("# Made by a program for subject one\n", " "), ("Run one\n,,\n", ",")])
def test_a_title_is_not_a_header(tmp_path, top, separator):
    series = read_series(saved(tmp_path / "a.txt", top, FRACTIONS, separator))
    assert np.array_equal(series.values, FRACTIONS) and series.names == list("012")


def test_a_table_whose_times_are_not_its_steps_is_refused(tmp_path):
    path = saved(tmp_path / "a.tsv", "time\tloudness\n", TIMED)
    with pytest.raises(InputError, match=r"`time` column does not go from 0 in steps of 2 s"):
        feature_rows({"kind": "precomputed", "path": str(path), "step": 2})


@pytest.mark.parametrize("kind", ["precomputed", "signal"])
def test_a_features_columns_pair_by_name_in_the_study_and_in_prediction(tmp_path, kind):
    def save(name, frame):
        (frame.assign(time=frame.index * 2.0) if kind == "signal" else frame).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    job = planted_study(tmp_path, width=3, respond=lambda a, b, subject: np.roll(a, 2, axis=0), noise=0.1)
    for number in range(5):
        frame = pd.DataFrame(np.load(tmp_path / f"data/a_s{number}.npy"), columns=["faces", "speech", "motion"])
        save(f"s{number}.csv", frame.iloc[:, np.roll([0, 1, 2], number)])
    write_table(
        tmp_path / "stimuli.tsv", [{"stimulus": f"s{n}", "signal": f"s{n}.csv" * (kind == "signal")} for n in range(5)]
    )
    job["features"] = {"x": {"kind": kind} | ({"values": 1} if kind == "signal" else {"path": "{stimulus}.csv"})}
    fits = fit_here(job)
    assert overall(metrics_of(fits), "r") > 0.95
    model, track = Predictor(bundle_of(fits[0])), "signal" if kind == "signal" else "x"
    expected, turned = model.predict(features={"x": frame.to_numpy()}), frame.iloc[:, ::-1]
    np.testing.assert_allclose(model.predict(features={"x": turned}), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict(**{track: save("new.csv", turned)})[:80], expected, atol=1e-4)
    other = frame.rename(columns={"faces": "places"})
    with pytest.raises(InputError, match="has places, and lacks faces"):
        model.predict(**{track: save("new.csv", other)})
    save("s3.csv", other)
    with pytest.raises(InputError, match=r"s3\.csv has places, and lacks faces, unlike .*s0\.csv"):
        fit_here(job)
