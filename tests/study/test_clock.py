"""Properties of the clock and of alignment, against exact fractions."""

from fractions import Fraction

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from boldcast.evaluation.groups import Membership
from boldcast.evaluation.layout import place_rows
from boldcast.features.alignment import align
from boldcast.features.series import Rows
from boldcast.study.arrays import read_series
from boldcast.study.clock import Placement, Run, Stimulus, Study
from boldcast.study.formats.bids_files import BidsFile
from boldcast.study.words import Words

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
TR = st.sampled_from([Fraction(text) for text in ("0.52", "1.205", "1.49", "2")])
TIME = st.integers(-5000, 30_000).map(lambda n: Fraction(n, 1000))


@seeded
@given(TR, st.integers(0, 100_000))
def test_a_word_that_ends_on_a_border_belongs_to_the_later_row(tr, row):
    end = np.array([float(tr * row)])
    assert Words(["a"], end, end, 0).ended_before(np.array([row, row + 1]) * float(tr)).tolist() == [0, 1]


@seeded
@given(TR, TR, TIME, TIME)
def test_alignment_is_the_overlap_weighted_mean(step, tr, onset, start):
    values = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)
    steps, rows = np.arange(13) * float(step), float(start) + np.arange(21) * float(tr)
    found, present = align(Rows(steps[:-1], steps[1:], values).placed(float(onset)), rows[:-1], rows[1:])
    for row in range(20):
        low, high = start + row * tr - onset, start + (row + 1) * tr - onset
        weights = [float(max(0, min(high, (k + 1) * step) - max(low, k * step))) for k in range(12)]
        assert present[row] == any(weights)
        np.testing.assert_allclose(found[row], np.average(values, 0, weights) if any(weights) else 0, atol=1e-5)


@seeded
@given(TR, TIME, TIME, TIME)
def test_a_row_belongs_to_a_stimulus_if_that_or_its_response_covers_over_a_sliver_of_it(tr, onset, start, shift):
    def owners(moved):
        run = Run("s", "r", float(tr), (Placement("a", float(onset + moved), duration=7.5),), float(start + moved))
        study = Study(None, {"a": Stimulus("a", "a")}, (run,))
        return (
            place_rows(run, run.tr, np.ones(40, bool), study, {"a": 20.0}, {"a": Membership("a", "a", "a")}).owner == 0
        ).tolist()

    end = onset + Fraction("7.5") + 12
    expected = [min(start + (j + 1) * tr, end) - max(start + j * tr, onset) > Fraction("0.1") for j in range(40)]
    assert owners(0) == owners(shift) == expected


@seeded
@given(
    values=st.lists(st.lists(st.integers(-(10**6), 10**6), min_size=2, max_size=2), min_size=3, max_size=8),
    marks=st.sampled_from(["\t.", ",.", ";,", "\t,", ";."]),
    title=st.sampled_from(["", "Run 1\n", "Run 1\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_table_of_numbers_comes_back_however_it_was_saved(tmp_path, values, marks, title, encoding):
    numbers = np.array(values) / 100
    lines = [["left", "right"], *([f"{number:.2f}".replace(".", marks[1]) for number in row] for row in numbers)]
    (path := tmp_path / "a.csv").write_text(title + "".join(marks[0].join(line) + "\r\n" for line in lines), encoding)
    assert read_series(path).names == ["left", "right"] and np.allclose(read_series(path).values, numbers)


@seeded
@given(st.permutations(["sub-01", "task-a", "run-01", "hemi-L", "space-fsaverage5"]))
def test_bids_entities_are_read_in_any_order(tmp_path, parts):
    file = BidsFile(tmp_path / ("_".join(parts) + "_bold.func.gii"))
    assert (file.run, file.suffix, file.extension) == ((("sub", "01"), ("task", "a"), ("run", "1")), "bold", "func.gii")
