import numpy as np
import pytest

from boldcast.errors import InputError
from downloads import write_sound
from studies import gather_inputs, plan_here, planted_study, write_table


def resize(path, rows):
    np.save(path, np.resize(values := np.load(path), (rows, values.shape[1])))


@pytest.mark.parametrize("rows", [77, 83])
def test_a_gap_of_three_rows_is_padded_and_logged(tmp_path, rows):
    job = planted_study(tmp_path)
    resize(tmp_path / "data/01_s4.npy", rows)
    resize(tmp_path / "data/a_s1.npy", 78)
    (note,) = map(str, gather_inputs(job).notes)
    assert f"run 4 has {rows} rows for 80" in note and "a_s1.npy has 78 rows of 80" in note
    assert plan_here(job)[0].partition.test.sum() == rows


@pytest.mark.parametrize(
    ("file", "rows", "message"),
    [
        ("01_s4", 84, "run 4 has 84 rows, but s4 lasts 80"),
        ("01_s4", 50, "run 4 has 50 rows, but s4 lasts 80"),
        ("a_s1", 50, r"a_s1\.npy has 50 rows, but .*b_s1\.npy lasts 80"),
    ],
)
def test_a_larger_gap_is_an_error_with_both_lengths(tmp_path, file, rows, message):
    job = planted_study(tmp_path)
    resize(tmp_path / f"data/{file}.npy", rows)
    with pytest.raises(InputError, match=message):
        gather_inputs(job)


def test_a_stated_duration_allows_rest_after_the_stimulus(tmp_path):
    job = planted_study(tmp_path)
    resize(tmp_path / "data/01_s4.npy", 100)
    header, *rows = (tmp_path / "runs.tsv").read_text().splitlines()
    (tmp_path / "runs.tsv").write_text("\n".join([f"{header}\tDuration (s)", *(f"{row}\t160" for row in rows)]))
    assert plan_here(job)[0].partition.test.sum() == 80 + 6  # and 12 s of response


@pytest.mark.parametrize("files", ["01_s2", "01_*", "a_s2", "[ab]_*"])
def test_a_transposed_array_is_called_so(tmp_path, files):
    job = planted_study(tmp_path)
    for path in tmp_path.glob(f"data/{files}.npy"):
        np.save(path, np.load(path).T)
    with pytest.raises(InputError, match="looks transposed"):
        gather_inputs(job)


def test_transposed_bold_is_told_by_the_length_of_its_sound(tmp_path):
    write_sound(tmp_path / "a.wav", 100)
    np.save(tmp_path / "b.npy", np.random.default_rng(0).normal(size=(400, 54)))
    write_table(tmp_path / "stimuli.tsv", [{"stimulus": "a", "audio": "a.wav"}])
    write_table(tmp_path / "runs.tsv", [{"subject": 1, "run": 1, "bold": "b.npy", "tr": 2, "stimulus": "a"}])
    with pytest.raises(
        InputError, match=r"400 rows and 54 columns, where its stimuli last 50 rows; it looks transposed"
    ):
        gather_inputs({"features": {"e": {"kind": "envelope"}}, "models": {"m": {"kind": "ridge"}}})
