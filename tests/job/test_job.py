import numpy as np
import pytest
import yaml

from boldcast.errors import InputError, Problems
from boldcast.fitting.result import FitResult, unfinished
from boldcast.job.schema import read_job
from studies import fit_here, gather_inputs, plan_here, planted_study


def test_names_in_yaml_stay_as_typed(tmp_path):
    (path := tmp_path / "my job.yaml").write_text(
        "features: {w: {kind: word_rate}}\nsplit: {by: subject, test: [010, no, 1.50]}\n"
        "models: {m: {kind: attention, learning_rate: 1e-4}}\n"
    )
    job = read_job(path, ["models.m.lags=[0, -1]", "bold.detrend=false"], problems := Problems())
    model = job.models["m"].variations["base"].model
    assert not problems
    assert (job.name, job.split.test, job.bold.detrend) == ("my job", ["010", "no", "1.50"], False)
    assert (model.learning_rate, model.lags) == (1e-4, [-1, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nname: b\n", "line 2: the key 'name' is given twice"),
        ("a: [1\n", "line 2"),
        ("- 1\n", "not a job"),
        ("a: &a [*a]", "aliases"),
    ],
)
def test_broken_yaml_is_explained(tmp_path, text, message):
    (path := tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_job(path, [], Problems())


def test_every_mistake_is_listed_at_once_before_ray_starts(tmp_path, cli):
    job = planted_study(tmp_path) | {"modles": {}, "split": {"test": ["s9"]}}
    job["models"] = {"m": {"kind": "ridge", "lag": 2}, "n": {"kind": "rige"}, "o": {"kind": "ridge", "features": ["c"]}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    (tmp_path / "data/01_s1.npy").unlink()
    (tmp_path / "data/a_s2.npy").unlink()
    runs = tmp_path / "runs.tsv"
    runs.write_text(runs.read_text().replace("s3.npy\t2.0", "s3.npy\t").replace("s0.npy\t2.0", "s0.npy\t2000"))
    done = cli("run", "job.yaml", status=2, env={"PYTHONPROFILEIMPORTTIME": "1"})
    for expected in (
        "job.yaml: modles: unknown key; did you mean 'models'?",
        "models.m.lag: unknown key; did you mean 'lags'?",
        "models.n.kind: unknown kind 'rige'; did you mean 'ridge'?",
        "models.o.features: there is no feature 'c'",
        "runs.tsv, line 2, tr: 2000 is outside",
        "runs.tsv, line 5, tr: missing",
        "01_s1.npy does not exist",
        "a_s2.npy does not exist",
        "split.test: 's9' matches no stimulus",
    ):
        assert expected in done.stderr
    assert " ray\n" not in done.stderr


def test_the_plan_multiplies_out_and_registers_the_first_of_each(tmp_path):
    job = planted_study(tmp_path, subjects=["01", "02"]) | {"split": {"folds": 2}}
    job["models"] = {
        "m": {"kind": "attention", "seeds": 3, "vary": {"heads": [2, 4], "a.step": [2.01], "features": [["b"]]}}
    }
    fits = plan_here(job)
    assert list(dict.fromkeys(fit.variation for fit in fits)) == [
        "base",
        "heads=2",
        "heads=4",
        "a.step=2.01",
        "features=b",
    ]
    assert len(fits) == 5 * 2 * 2 * 3
    assert len(unfinished(fits)) == 4 * 2 * 2 * 3  # four heads is the base
    assert [str(fit) for fit in fits if fit.is_registered] == [f"m, subject 0{n}, fold 0, seed 0" for n in (1, 2)]


def test_only_what_a_change_touches_is_fitted_again(tmp_path):
    job = planted_study(tmp_path, subjects=["01", "02"])
    fit_here(job)
    assert unfinished(plan_here(job, "name=renamed", "models.linear.features=[a, b]")) == []
    for change in ("models.linear.pca=2", "bold.detrend=false", "split.test=[s0]", "features.a.step=1.97"):
        assert len(unfinished(plan_here(job, change))) == 2
    np.save(tmp_path / "data/02_s0.npy", np.random.default_rng(0).normal(size=(80, 8)))
    assert [list(fit.cohort.subjects) for fit in unfinished(plan_here(job))] == [["02"]]


def test_unusable_targets_and_subjects_are_reported_and_left_out(tmp_path):
    job = planted_study(tmp_path, subjects=["01", "02"])
    bold = np.load(path := tmp_path / "data/01_s1.npy")
    bold[:, 2], bold[5, 4] = 7, np.nan
    np.save(path, bold)
    for run in range(5):
        np.save(tmp_path / f"data/02_s{run}.npy", np.zeros((80, 8)))
    assert list(map(str, gather_inputs(job).notes)) == [
        "subject 01: constant or NaN, and left out: target 2, 4",
        "subject 02 is left out: every target is constant or NaN",
    ]
    (fit,) = fit_here(job)
    result = FitResult.load(fit.folder)
    assert np.flatnonzero(np.isnan(result.scores["01"])).tolist() == [2, 4]
    assert result.overall()[0]["value"] == pytest.approx(np.nanmean(result.scores["01"]))
