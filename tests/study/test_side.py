import numpy as np
import pytest
from nilearn.signal import clean

from boldcast.fitting.encoder_scores import runs_with
from boldcast.fitting.fitter import training_data
from boldcast.models.samples import FeatureReader
from designs import drifting
from studies import CPU, plan_here, planted_study, run_fits, write_table


def standard(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


@pytest.mark.parametrize("has_confounds", [False, True])
def test_a_side_of_a_run_is_what_nilearn_makes_of_its_rows_alone(tmp_path, has_confounds):
    job = planted_study(tmp_path, stimuli=1, rows=200) | {"split": {"by": "time", "folds": 4}}
    random = np.random.default_rng(0)
    motion = drifting(random, 200, 3)
    np.save(tmp_path / "bold.npy", raw := 500 + drifting(random, 200, 8) + motion @ random.normal(size=(3, 8)))
    run = {"subject": "01", "run": 1, "bold": "bold.npy", "tr": 2, "stimulus": "s0"}
    if has_confounds:
        run["confounds"] = write_table(tmp_path / "motion.tsv", [dict(zip("xyz", row, strict=True)) for row in motion])
        job["bold"] = {"confounds": list("xyz")}
    write_table(tmp_path / "runs.tsv", [run])
    fit = plan_here(job)[1]
    train, test = fit.partition.train, fit.partition.test
    regressors = np.column_stack([np.arange(200), *([motion] * has_confounds)])
    expected = clean(raw[train], detrend=False, confounds=regressors[train], standardize=None)
    np.testing.assert_allclose(training_data(fit, FeatureReader(fit.entries)).bold(), standard(expected), atol=1e-4)
    if not has_confounds:
        ((_, _, measured),) = runs_with(fit, "01", test)
        np.testing.assert_allclose(measured[test], standard(clean(raw[test], standardize=None)), atol=1e-4)


def test_a_training_side_with_fewer_rows_than_confounds_is_refused(tmp_path):
    job = planted_study(tmp_path, stimuli=1, rows=60) | {"split": {"by": "time", "test": 0.4}}
    names = [f"c{n}" for n in range(30)]
    rows = [dict(zip(names, row, strict=True)) for row in np.random.default_rng(0).normal(size=(60, 30))]
    run = {"subject": "01", "run": 1, "bold": "data/01_s0.npy", "tr": 2, "stimulus": "s0"}
    write_table(tmp_path / "runs.tsv", [run | {"confounds": write_table(tmp_path / "motion.tsv", rows)}])
    (failure,) = run_fits(plan_here(job | {"bold": {"confounds": names}}), CPU)
    assert "too few training rows each for their confounds" in failure
