import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.stats import pearsonr

from boldcast.errors import InputError
from boldcast.fitting.fitter import training_data
from boldcast.fitting.result import FitResult, validation_file
from boldcast.inference.predictor import Predictor
from boldcast.models.data import UNSEEN, Shape
from boldcast.models.encoders.encoder import SubjectHeads
from boldcast.models.samples import FeatureReader
from simulation import haemodynamic_study, smooth_noise
from studies import CPU, bundle_of, delayed, fit_here, metrics_of, overall, plan_here, planted_study, score, write_table

NONLINEAR = ["attention", "fusion", "mlp", "lstm", "bilstm", "conv_lstm", "transformer"]


def features_of(root, stimulus):
    return {name: np.load(root / f"data/{name}_s{stimulus}.npy") for name in "ab"}


@pytest.mark.parametrize("kind", ["ridge", "temporal", *NONLINEAR, "my_package:TwoRowsAgo"])
def test_each_kind_pools_subjects_with_a_head_for_each(tmp_path, kind):
    def respond(a, b, subject):
        return delayed(np.hstack([a[:, :2], b[:, :2] * (1 if subject == "01" else -1)]), 2)

    job = planted_study(tmp_path, ["01", "02"], stimuli=6, width=3, noise=0.3, respond=respond)
    (fit,) = fit_here(
        job
        | {
            "models": {
                "m": {"kind": kind, "subjects": "pooled", "epochs": 40}
                if kind != "ridge"
                else {"kind": kind, "subjects": "pooled"}
            }
        }
    )
    scores = FitResult.load(fit.folder).scores
    assert min(scores["01"].min(), scores["02"].min()) > 0.6
    predicted = Predictor(bundle_of(fit).for_subject("02")).predict(features=features_of(tmp_path, 5))
    measured = fit.cohort.subjects["02"].bold[fit.cohort.layout.runs[-1].run].load()
    assert np.corrcoef(predicted[:, 3], measured[:, 3])[0, 1] == pytest.approx(scores["02"][3], abs=1e-4)


@pytest.fixture(scope="module")
def interaction(tmp_path_factory):
    return haemodynamic_study(
        tmp_path_factory.mktemp("study"), stimuli=12, causes=2, width=8, targets=12, noise=0.3, interaction=0.7
    )


@pytest.mark.parametrize("kind", NONLINEAR)
def test_nonlinear_models_beat_temporal_on_a_planted_interaction(interaction, kind):
    metrics = metrics_of(
        fit_here(
            interaction
            | {"models": {"linear": {"kind": "temporal", "bagging": False}, "m": {"kind": kind, "epochs": 40}}}
        )
    )
    assert overall(metrics, "r", model="m") > overall(metrics, "r", model="linear") + 0.05


@pytest.mark.parametrize("most_copied", [0, 10**6])
@pytest.mark.parametrize("subjects", [[2, UNSEEN, 0, 2, 0], [UNSEEN], [1]])
def test_each_example_gets_its_own_subjects_head_and_gradient(monkeypatch, most_copied, subjects):
    monkeypatch.setattr("boldcast.models.encoders.encoder.MOST_COPIED_WEIGHTS", most_copied)
    heads, hidden = SubjectHeads(4, Shape({}, targets=6, subjects=3), own_pace=0.5), torch.randn(len(subjects), 2, 4)
    torch.nn.init.normal_(heads.own)
    own = [
        0.5 * (subject != UNSEEN) * rows @ heads.own[subject] for rows, subject in zip(hidden, subjects, strict=True)
    ]
    both = heads(hidden, torch.tensor(subjects)), heads.shared(hidden) + torch.stack(own)
    torch.testing.assert_close(*both)
    gradients = [torch.autograd.grad(each.square().sum(), heads.own, materialize_grads=True) for each in both]
    torch.testing.assert_close(*gradients)


def test_temporal_does_not_lose_to_ridge(tmp_path):
    job = haemodynamic_study(tmp_path, noise=2) | {"models": {kind: {"kind": kind} for kind in ("ridge", "temporal")}}
    metrics = metrics_of(fit_here(job))
    assert overall(metrics, "r", model="temporal") >= overall(metrics, "r", model="ridge") > 0.2


def test_a_small_useful_band_survives_beside_a_wide_useless_one(tmp_path):
    job = planted_study(tmp_path, width=20, noise=1, respond=lambda a, b, _: delayed(a[:, :8], 1))
    for number in range(5):
        np.save(tmp_path / f"data/b_s{number}.npy", np.random.default_rng(number).normal(size=(80, 2000)))
    plain, banded = (score(job, "models.linear.lags=1", f"models.linear.banded={choice}") for choice in ("no", "yes"))
    assert plain < 0.35 and banded > 0.6


def test_modality_dropout_prepares_a_model_for_a_silent_film(tmp_path):
    job = planted_study(tmp_path, stimuli=8, width=3, noise=0.3, respond=lambda a, b, _: delayed(a, 2))
    for number in range(8):  # the sound repeats the picture, so a model may lean on both
        np.save(tmp_path / f"data/b_s{number}.npy", np.load(tmp_path / f"data/a_s{number}.npy"))
    models = {"m": {"kind": "mlp", "lags": 2, "vary": {"modality_dropout": [0.5]}, "ensemble": True}}
    plain, prepared = [fit for fit in fit_here(job | {"models": models}) if not fit.members]
    measured = list(plain.cohort.subjects["01"].bold.values())[-1].load()
    errors = [
        np.square(
            Predictor(bundle_of(fit)).predict(features={"a": features_of(tmp_path, 7)["a"]}, allow_missing=True)
            - measured
        ).mean()
        for fit in (plain, prepared)
    ]
    assert errors[1] < 0.75 * errors[0] and errors[1] < 0.25


def test_an_ensemble_weighs_its_members_per_target_by_validation_r(tmp_path):
    job = planted_study(
        tmp_path, ["01", "02"], width=2, noise=0.3, respond=lambda a, b, _: delayed(np.hstack([a, b]), 2)
    )
    members = {"a": {"kind": "ridge", "features": "a"}, "b": {"kind": "mlp", "features": "b", "seeds": 2, "epochs": 30}}
    models = {name: member | {"subjects": "pooled"} for name, member in members.items()}
    *fits, blend = fit_here(job | {"models": {"both": {"kind": "ensemble", "members": ["a", "b"]}} | models})
    assert FitResult.load(blend.folder).scores["02"].min() > 0.9
    r = torch.stack([safetensors.torch.load_file(validation_file(fit))["02"] for fit in fits])
    features = features_of(tmp_path, 4)
    each = [
        Predictor(bundle_of(fit).for_subject("02")).predict(features={name: features[name] for name in fit.entries})
        for fit in fits
    ]
    expected = (torch.softmax(r / 0.1, 0).numpy()[:, None] * each).sum(0)
    np.testing.assert_allclose(
        Predictor(bundle_of(blend).for_subject("02")).predict(features=features), expected, atol=1e-5
    )
    assert r[0, 2:].abs().max() < 0.25  # the ridge member had not seen those rows


@pytest.mark.parametrize("by", ["stimulus", "subject"])
def test_the_ensemble_of_the_seeds_is_what_is_registered(tmp_path, by):
    job = planted_study(tmp_path, ["01", "02", "03", "04"][: 4 if by == "subject" else 1]) | {"split": {"by": by}}
    fits = fit_here(job | {"models": {"m": {"kind": "mlp", "seeds": 2, "epochs": 10, "ensemble": True}}})
    assert [(fit.variation, fit.is_registered) for fit in fits] == [
        ("base", False),
        ("base", False),
        ("ensemble", True),
    ]
    metrics = metrics_of(fits)
    assert overall(metrics, "r", variation="ensemble") > overall(metrics, "r", variation="base")


def test_an_ensemble_of_unlike_members_is_refused(tmp_path):
    models = {
        "a": {"kind": "ridge"},
        "b": {"kind": "ridge", "subjects": "pooled"},
        "c": {"kind": "ensemble", "members": ["a", "b"]},
    }
    with pytest.raises(InputError, match="differ in `subjects`"):
        plan_here(planted_study(tmp_path, ["01", "02"]) | {"models": models})


def test_a_click_peaks_in_the_row_that_the_clock_says(tmp_path):
    job = planted_study(tmp_path, stimuli=1, rows=40)
    click = np.zeros((40, 6))
    click[10] = 1  # 20 to 22 s of the stimulus; with the onset, 27 to 29 s of the run; row 0 starts at −3 s
    np.save(tmp_path / "data/a_s0.npy", click)
    run = {"subject": "01", "run": 1, "bold": "data/01_s0.npy", "tr": 2, "stimulus": "s0", "onset": 7, "start": -3}
    write_table(tmp_path / "runs.tsv", [run])
    (fit,) = plan_here(job | {"split": {"test": []}})
    samples = FeatureReader(fit.entries).at_rows(fit.cohort.layout.runs[0])
    assert samples.features["a"][:, 0].nonzero().flatten().tolist() == [15]
    assert np.flatnonzero(fit.partition.train).tolist() == list(range(5, 40))


@pytest.mark.parametrize("kind", ["ridge", "temporal"])
def test_unrelated_slow_series_score_about_zero(tmp_path, kind):
    job, random = planted_study(tmp_path, stimuli=1, rows=600, width=20, targets=40), np.random.default_rng(1)
    for name, width in (("a", 20), ("b", 20), ("01", 40)):
        np.save(tmp_path / f"data/{name}_s0.npy", smooth_noise(random, (600, width), 0.9))
    assert abs(score(job | {"split": {"by": "time", "folds": 3}, "models": {"m": {"kind": kind}}})) < 0.05


@pytest.mark.parametrize("kind", ["ridge", "temporal", "transformer"])
def test_a_spike_at_the_end_of_a_run_is_absent_from_the_next(tmp_path, kind):
    job = planted_study(tmp_path, stimuli=2) | {"split": {"test": []}, "models": {"m": {"kind": kind}}}
    for name in "ab":
        np.save(tmp_path / f"data/{name}_s0.npy", np.outer(np.arange(80) == 79, np.ones(6)))
        np.save(tmp_path / f"data/{name}_s1.npy", np.zeros((80, 6)))
    (fit,) = plan_here(job)
    _, timeline = fit.model.prepare(training_data(fit, FeatureReader(fit.entries)), CPU)
    before, after = fit.model.context()
    seen = timeline.values[timeline.slots[80] - before : timeline.slots[-1] + after + 1]
    assert timeline.values[timeline.slots[79]].abs().max() > 5 and seen.abs().max() < 0.5


def test_scores_come_overall_by_condition_and_by_group(tmp_path):
    (fit,) = fit_here(planted_study(tmp_path, stimuli=6) | {"split": {"test": ["s3", "s4", "s5"]}})
    metrics, predictor = metrics_of([fit]).filter(metric="r"), Predictor(bundle_of(fit))
    measured = [bold.load() for bold in fit.cohort.subjects["01"].bold.values()]
    for (condition, group), numbers in {("all", "all"): [3, 4, 5], ("b", "all"): [3, 5], ("all", "s4"): [4]}.items():
        predicted = np.vstack([predictor.predict(features=features_of(tmp_path, n)) for n in numbers])
        expected = pearsonr(predicted, np.vstack([measured[n] for n in numbers])).statistic.mean()
        assert metrics.filter(condition=condition, group=group)["value"].item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["temporal", "conv_lstm", "transformer", "noema"])
def test_mixed_precision_learns_as_float32_does(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("boldcast.models.training.MIXED_PRECISION_FROM", 0)
    job = haemodynamic_study(tmp_path) | {"models": {"m": {"kind": kind, "epochs": 6}}}
    metric = "top10" if kind == "noema" else "r"
    mixed, exact = (score(job, f"models.m.precision={choice}", metric=metric) for choice in ("auto", "float32"))
    assert exact > 0.25 and mixed == pytest.approx(exact, abs=0.04)
