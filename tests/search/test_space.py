import numpy as np
import pytest

import boldcast
from boldcast.errors import InputError
from boldcast.job.plan import make_plan
from boldcast.search.draft import Draft
from boldcast.search.space import read_searches
from boldcast.search.values import Choices, Range
from searches import started, waves_of
from studies import gather_inputs, planted_study

JOB = {
    "study": {"root": "."},
    "features": {"a": {"kind": "envelope"}, "text": {"kind": "causal_lm"}},
    "models": {"linear": {"kind": "ridge"}, "net": {"kind": "mlp"}},
}
PCA = ("models", "linear", "pca")
RATE = ("models", "net", "learning_rate")


def searches_of(search, *overrides):
    draft = Draft.of(JOB | {"search": search}, overrides)
    return read_searches(draft, draft.read())


@pytest.mark.parametrize(
    "search",
    [
        {"models.linear.pca": [4, 2]},
        {"linear.pca": {"choices": [2, 4]}},
        {"space": {"models.linear.pca": [2, 4, 4]}, "trials": 9},
        {"models": {"linear": {"pca": {"choices": [2, 4]}}}},
        {"pca": {"min": 2, "max": 5, "step": 2}, "model": "linear"},
        {"linear": {"pca": [2, 4]}, "trials": "all"},
    ],
)
def test_choices_can_be_spelt_in_several_ways(search):
    (found,) = searches_of(search)
    assert (found.space, found.trials, found.metric) == ({PCA: Choices((2, 4), True)}, 2, "r")


@pytest.mark.parametrize(
    "written",
    [
        "{low: 1e-5, high: 1e-2, log: true}",
        "{min: 1e-5, max: 0.01, log: true}",
        "{loguniform: [1e-5, 1e-2]}",
    ],
)
def test_a_range_can_be_spelt_in_several_ways(written):
    (found,) = searches_of({}, f"search.learning_rate={written}")
    assert found.space == {RATE: Range(low=1e-5, high=1e-2, log=True)}


def test_a_range_is_of_whole_numbers_where_its_key_takes_no_others():
    (found,) = searches_of({"linear.pca": {"low": 1, "high": 9}, "alphas": {"low": 1, "high": 9}})
    assert [values.integer for values in found.space.values()] == [True, False]


def test_a_shared_key_is_chosen_by_the_first_searched_model():
    (found,) = searches_of({"text.layer": [1, 2], "bold.detrend": [True, False], "net.epochs": [1, 2]})
    assert found.model == "net" and found.shared_keys == [("features", "text", "layer"), ("bold", "detrend")]


def test_searching_one_features_components_leaves_the_others_as_written():
    draft = Draft.of(JOB, ["models.linear.pca=7"]).having({(*PCA, "a"): 2})
    assert draft.read().models["linear"].variations["base"].model.pca == {"a": 2, "text": 7}


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({}, "no key to search"),
        ({"trails": 3, "pca": [1]}, "search.trails: unknown key; did you mean 'trials'"),
        ({"linear.pac": [1, 2]}, "did you mean 'pca'"),
        ({"models.lineer.pca": [1, 2]}, "did you mean 'models.linear.pca'"),
        ({"pca": [2, -1]}, "-1 cannot be tried"),
        ({"pca": []}, "choices"),
        ({"pca": 3}, "give a list of choices"),
        ({"pca": {"low": 5, "high": 2}}, "is empty"),
        ({"pca": {"low": 5}}, "high: this key is required"),
        ({"alphas": {"low": 0, "high": 2, "log": True}}, "above 0"),
        ({"alphas": {"low": 0, "high": 2, "step": 1e-9}}, "step"),
        ({"a.step": {"low": 0.5, "high": 2}}, "computed ahead"),
        ({"split.test": [0.1, 0.2]}, "same rows"),
        ({"linear.seeds": [1, 2]}, "other than seeds"),
        ({"pca": [1], "metric": "top10"}, "linear has no 'top10'"),
        ({"pca": [1], "trials": 10**9}, "search.trials"),
        ({"pca": [1], "model": "lin"}, "did you mean 'linear'"),
        ({"alphas": {"low": 1, "high": 2}, "trials": "all"}, "give a number of trials"),
        ({"pca": [1], "num_samples": 9}, "search.num_samples: unknown key"),
        ({"alphas": "loguniform(1, 9)"}, "give a list of choices, or a range"),
    ],
)
def test_a_mistake_is_named(search, message):
    with pytest.raises(InputError, match=message):
        searches_of(search)


def test_mistakes_and_own_files_stop_a_search_before_any_work(tmp_path, home):
    job = planted_study(tmp_path / "study") | {"search": {"pca": [1, 2]}}
    (tmp_path / "best.yaml").write_text("name: mine")
    for out, overrides, message in [
        (".", [], "your own"),
        ("out", ["serach.trials=1"], "did you mean 'search'"),
        ("out", ["search.a.step={low: 1, high: 500}"], "over 200 ways"),
        ("out", ["split={by: time, test: 0.95}"], "rows"),
    ]:
        with pytest.raises(InputError, match=message):
            boldcast.tune(job, out, overrides)
    assert not (home / "fits").exists()


@pytest.mark.parametrize(
    "split",
    [
        "{test: 0.25}",
        "{folds: [s0, s7], validation: s3}",
        "{by: session, folds: [{test: 0, validation: 3}, {test: 3, validation: 0}]}",
        "{by: time, test: 0.2}",
        "{by: subject, test: '04'}",
        "{test: []}",
    ],
)
def test_no_trial_has_a_test_row_of_any_fold_subject_or_model(tmp_path, split):
    job = planted_study(tmp_path, subjects=("01", "02", "03", "04"), stimuli=8, rows=60)
    runs = (tmp_path / "runs.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "runs.tsv").write_text("".join(line for line in runs if "02_s6" not in line))  # 02 then tests on s5
    job |= {"search": {"linear.lags": [[1], [-4, 6]], "linear.subjects": ["each", "pooled"]}}
    job["models"]["pooled"] = {"kind": "ridge", "subjects": "pooled"}

    def rows(fit, mask):
        """A stimulus's moments count for all subjects, unless it is subjects that are held out."""
        layout = fit.cohort.layout
        who = layout.codes("subject" if "subject" in split else "stimulus")
        return set(zip(who[0][who[1]][mask], layout.stimulus_time[mask], strict=True))

    tested = set().union(*(rows(fit, fit.partition.test) for fit in make_plan(gather_inputs(job, [f"split={split}"]))))
    trials = [trial for each in next(waves_of(job, f"split={split}")) for trial in iter(started(each).next_trial, None)]
    fits = [fitting.fit for trial in trials for fitting in trial.fittings]
    assert len(fits) >= 4 and (tested or "[]" in split)
    for fit in fits:
        partition = fit.partition
        assert partition.test.any() and not (partition.train & partition.test).any()
        assert not rows(fit, partition.train | partition.test) & tested
        assert not any(((fold.held | fold.rest) & ~partition.train).any() for fold in partition.inner_folds)
        twins = [other for other in fits if other.cohort.key == fit.cohort.key]
        assert all(np.array_equal(other.partition.test, partition.test) for other in twins)
        if "s3" in split:
            assert fit.cohort.layout.names("stimulus", partition.test) == ["s3"]


def test_what_cannot_differ_between_folds_is_refused(tmp_path):
    job = planted_study(tmp_path) | {"split": {"folds": 3}}
    with pytest.raises(InputError, match="must be the same in all folds"):
        waves_of(job | {"search": {"bold.detrend": [True, False]}})
    with pytest.raises(InputError, match="one entry for each of the 3 folds"):
        make_plan(gather_inputs(job, ["models.linear.by_fold=[{pca: 2}]"]))
