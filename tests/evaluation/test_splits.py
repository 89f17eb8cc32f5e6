import numpy as np
import pytest

from boldcast.errors import InputError
from studies import plan_here, planted_study, write_table


def sides(fit, label, holdout=None):
    masks = (holdout.rest, holdout.held) if holdout else (fit.partition.train, fit.partition.test)
    return [fit.cohort.layout.names(label, mask) for mask in masks]


def rewrite_runs(root, changes):
    header, *lines = (root / "runs.tsv").read_text().splitlines()
    rows = [dict(zip(header.split("\t"), line.split("\t"), strict=True)) for line in lines]
    write_table(root / "runs.tsv", changes(rows))


def test_folds_test_every_stimulus_once_and_keep_groups_whole(tmp_path):
    job = planted_study(tmp_path, stimuli=8)
    write_table(tmp_path / "stimuli.tsv", [{"stimulus": f"s{n}", "group": f"g{n % 4}"} for n in range(8)])
    fits = plan_here(job | {"split": {"folds": 4}})
    assert [sides(fit, "stimulus")[1] for fit in fits] == [[f"s{n}", f"s{n + 4}"] for n in range(4)]
    for fit in fits:
        for holdout in (None, fit.partition.validation, *fit.partition.inner_folds):
            train, held = sides(fit, "group", holdout)
            assert train and held and not set(train) & set(held)
            assert holdout is None or not ((holdout.held | holdout.rest) & fit.partition.test).any()
    assert sides(plan_here(job | {"split": {"test": "s1"}})[0], "stimulus")[1] == ["s1", "s5"]


def test_a_story_in_the_test_session_is_not_trained_on_in_another(tmp_path):
    job = planted_study(tmp_path, stimuli=8)
    np.save(tmp_path / "again.npy", np.random.default_rng(0).normal(size=(80, 8)))
    rewrite_runs(tmp_path, lambda rows: [*rows, rows[7] | {"run": "again", "bold": "again.npy", "session": 0}])
    (fit,) = plan_here(job | {"split": {"by": "session", "test": [3]}})
    assert sides(fit, "stimulus") == [[f"s{n}" for n in range(6)], ["s6", "s7"]]
    assert fit.partition.removed_groups == ["s7"]


def test_a_split_by_subject_makes_one_fit_of_the_others(tmp_path):
    job = planted_study(tmp_path, subjects=["01", "02", "03", "04", "10"], stimuli=5)
    job["split"] = {"by": "subject", "test": 0.2, "validation": ["01"], "exclude": ["03"]}
    (fit,) = plan_here(job)
    assert sides(fit, "subject") == [["01", "02", "04"], ["10"]]
    assert sides(fit, "stimulus") == [["s0", "s1", "s2", "s3"], ["s4"]]
    assert sides(fit, "subject", fit.partition.validation) == [["02", "04"], ["01"]]
    assert sides(fit, "stimulus", fit.partition.validation) == [["s0", "s1", "s2"], ["s3"]]
    (fit,) = plan_here(job, "split.same_stimuli=true")
    assert fit.partition.train.sum() == 3 * fit.partition.test.sum() == 3 * 5 * 80


def test_new_subjects_are_tested_on_a_block_of_the_one_story_and_on_all_that_is_their_own(tmp_path):
    job = planted_study(tmp_path, subjects=["01", "02", "03"], stimuli=2, rows=100)
    rewrite_runs(tmp_path, lambda rows: [row for row in rows if row["stimulus"] == "s0" or row["subject"] == "03"])
    (fit,) = plan_here(job | {"split": {"by": "subject", "test": "03"}})
    assert np.flatnonzero(fit.partition.test).tolist() == list(range(280, 400))
    assert np.flatnonzero(fit.partition.train).tolist() == [*range(74), *range(100, 174)]


def test_each_fold_of_subjects_has_other_stimuli(tmp_path):
    job = planted_study(tmp_path, subjects=["01", "02", "03"], stimuli=5)
    fits = plan_here(job | {"split": {"by": "subject", "folds": 3}})
    assert [sides(fit, "stimulus")[1] for fit in fits] == [["s4"], ["s3"], ["s2"]]
    for fit in fits:
        for holdout in (None, *fit.partition.inner_folds):
            assert not set.intersection(*map(set, sides(fit, "stimulus", holdout)))


def test_time_blocks_are_the_same_moments_for_everyone_with_a_gap(tmp_path):
    job = planted_study(tmp_path, subjects=["01", "02"], stimuli=1, rows=100)
    rewrite_runs(tmp_path, lambda rows: [rows[0], rows[1] | {"onset": 8}])
    fits = plan_here(job | {"split": {"by": "time", "folds": 5}})
    early, late = fits[2], fits[7]
    assert np.flatnonzero(early.partition.test).tolist() == list(range(40, 60))
    assert np.flatnonzero(late.partition.test).tolist() == list(range(44, 64))
    assert np.flatnonzero(early.partition.train).tolist() == [*range(34), *range(66, 100)]  # lags 1-5 reach six rows
    assert not late.partition.train[:4].any()  # before the stimulus


def test_stimuli_that_play_together_are_tested_together(tmp_path):
    job = planted_study(tmp_path, stimuli=5)
    rewrite_runs(tmp_path, lambda rows: [*rows, rows[0] | {"stimulus": "s4"}])
    assert sides(plan_here(job)[0], "stimulus") == [["s1", "s2", "s3"], ["s0", "s4"]]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"test": ["s9*"]}, "'s9\\*' matches no stimulus"),
        ({"test": ["s*"]}, "no training rows"),
        ({"folds": 6}, "cannot fill 6 parts"),
        ({"by": "subject"}, "cannot fill 2 parts"),
        ({"test": ["s1"], "exclude": ["s1"]}, "no subject has test rows"),
        ({"test": ["s1"], "validation": ["s1"]}, "no validation rows"),
        ({"test": ["s1"], "folds": 2}, "not both"),
        ({"same_stimuli": True}, "is for `by: subject`"),
    ],
)
def test_an_empty_split_is_refused(tmp_path, split, message):
    with pytest.raises(InputError, match=message):
        plan_here(planted_study(tmp_path) | {"split": split})
