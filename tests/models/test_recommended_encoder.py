"""`kind: encoder`, with its default options, against planted truths and independent computations."""

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

from boldcast.fitting.result import FitResult
from boldcast.inference.predictor import Predictor
from boldcast.job.document import preset, read_document, with_value
from boldcast.models.solvers import response_prior
from boldcast.models.solvers.design import Design
from boldcast.models.solvers.ridge import RidgeSolver
from boldcast.models.solvers.shared_ridge import SharedRidge
from boldcast.models.solvers.whitening import Whitening
from designs import write_study
from simulation import haemodynamic_study, smooth_noise
from studies import bundle_of, delayed, fit_here, metrics_of, overall, plan_here, planted_study, score

ENCODER = {"models": {"m": {"kind": "encoder"}}}


def scores_of(job, **models):
    metrics = metrics_of(fit_here(job | {"models": models}))
    return {name: overall(metrics, "r", model=name) for name in models}


def impulse_response(fit, feature="a"):
    """Return the predicted (lags from −10, targets) response to one row of a feature."""
    model, still = Predictor(bundle_of(fit)), {name: np.full((40, 6), np.nan) for name in "ab"}
    pulses = [still | {feature: np.where(np.arange(40)[:, None] == 10, sign, still[feature])} for sign in (1, -1)]
    return model.predict(features=pulses[0]) - model.predict(features=pulses[1])


@pytest.mark.parametrize("lag", [-2, 0, 3, 7])
def test_the_delay_is_found_whatever_its_sign(tmp_path, lag):
    (fit,) = fit_here(planted_study(tmp_path, lag=lag) | ENCODER)
    assert np.abs(impulse_response(fit)).sum(1).argmax() == 10 + lag
    assert overall(metrics_of([fit]), "r") > 0.82  # the noise allows 0.89


def test_each_feature_has_a_delay_of_its_own(tmp_path):
    (fit,) = fit_here(planted_study(tmp_path, respond=lambda a, b, _: delayed(a, 1) + delayed(b, 5)) | ENCODER)
    assert [np.abs(impulse_response(fit, name)).sum(1).argmax() - 10 for name in "ab"] == [1, 5]


@pytest.mark.parametrize(
    "sizes", [{"noise": 3}, {"noise": 0.5, "peak": 8}, {"subjects": 3, "noise": 2, "responsive": 0.5}], ids=str
)
def test_it_does_not_lose_to_the_other_linear_kinds(tmp_path, sizes):
    others = {kind: {"kind": kind, "subjects": "pooled"} for kind in ("ridge", "temporal")}
    found = scores_of(haemodynamic_study(tmp_path, **sizes), encoder={"kind": "encoder"}, **others)
    assert found["encoder"] > max(found["ridge"], found["temporal"]) - 0.005


def test_a_wide_useless_feature_costs_little(tmp_path):
    job = planted_study(tmp_path, noise=1, respond=lambda a, b, _: delayed(a, 2))
    for number in range(5):
        np.save(tmp_path / f"data/b_s{number}.npy", np.random.default_rng(number).normal(size=(80, 500)))
    found = scores_of(job, both={"kind": "encoder"}, alone={"kind": "encoder", "features": "a"})
    assert found["both"] > found["alone"] - 0.02 > 0.6


def test_it_follows_an_interaction_unless_told_to_be_linear(tmp_path):
    job = haemodynamic_study(tmp_path, stimuli=12, causes=2, width=8, targets=12, noise=0.3, interaction=0.7)
    found = scores_of(job, full={"kind": "encoder"}, linear={"kind": "encoder", "nonlinear": False})
    assert found["full"] > found["linear"] + 0.1


def test_it_learns_that_the_bold_was_high_passed(tmp_path):
    random = np.random.default_rng(0)
    features = {f"s{number}": smooth_noise(random, (500, 4), 0.98) for number in range(6)}
    runs = []
    for name, values in features.items():
        signal = delayed(values, 2)
        drift = np.column_stack([np.convolve(column, np.ones(81) / 81, "same") for column in signal.T])
        runs.append(("01", signal - drift + 0.1 * random.normal(size=signal.shape), [(name, 0)]))
    job = write_study(tmp_path, features, runs, 2) | {"bold": {"detrend": False}}
    found = scores_of(job, full={"kind": "encoder"}, short={"kind": "encoder", "before": 10, "after": 4})
    assert found["full"] > max(0.96, found["short"] + 0.03)


@pytest.mark.parametrize("tr", [0.5, 3])
def test_any_tr_will_do(tmp_path, tr):
    random = np.random.default_rng(0)
    features = {f"s{number}": smooth_noise(random, (int(200 / tr), 4), 0.5 ** (tr / 2)) for number in range(5)}
    responses = {name: delayed(lfilter([1], [1, -(0.5**tr)], x, axis=0), round(6 / tr)) for name, x in features.items()}
    runs = [("01", y / y.std() + 0.3 * random.normal(size=y.shape), [(name, 0)]) for name, y in responses.items()]
    assert score(write_study(tmp_path, features, runs, tr) | ENCODER) > 0.88


def test_blocks_of_targets_give_the_scores_of_one(tmp_path, monkeypatch):
    job = haemodynamic_study(tmp_path, subjects=2, targets=150) | ENCODER
    whole = score(job)
    monkeypatch.setattr("boldcast.models.encoders.adaptive.rows.MOST_TARGETS", 64)
    monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / "other"))
    assert score(job) == pytest.approx(whole, abs=0.01) and score(job) != whole


def test_subjects_are_pooled_only_if_they_have_the_same_targets_and_stimuli(tmp_path):
    job = planted_study(tmp_path, ["01", "02"]) | ENCODER
    assert [list(fit.cohort.subjects) for fit in plan_here(job)] == [["01", "02"]]
    assert len(plan_here(job, "models.m.subjects=each")) == 2
    table = (tmp_path / "runs.tsv").read_text()
    (tmp_path / "runs.tsv").write_text("".join(line for line in table.splitlines(True) if "02_s1" not in line))
    assert len(plan_here(job)) == 2
    assert min(FitResult.load(fit_here(job, "models.m.subjects=pooled")[0].folder).scores["02"]) > 0.7
    (tmp_path / "runs.tsv").write_text(table)
    for number in range(5):
        np.save(path := tmp_path / f"data/02_s{number}.npy", np.load(path)[:, :5])
    assert len(plan_here(job)) == 2


@pytest.mark.parametrize(("sign", "least_gain"), [(1, 0.03), (-1, -0.01)])
def test_pooling_helps_alike_subjects_and_does_not_harm_unlike_ones(tmp_path, sign, least_gain):
    def respond(a, b, subject):
        return delayed(np.hstack([a, b]), 2) * (sign if subject in "13" else 1)

    job = planted_study(tmp_path, list("1234"), width=10, noise=2.5, respond=respond)
    found = scores_of(job, pooled={"kind": "encoder"}, each={"kind": "encoder", "subjects": "each"})
    assert found["pooled"] > found["each"] + least_gain > 0.15


def test_constant_features_and_a_constant_target_do_no_harm(tmp_path):
    job = planted_study(tmp_path, respond=lambda a, b, _: delayed(a, 2))
    for number in range(5):
        np.save(tmp_path / f"data/b_s{number}.npy", np.ones((80, 6)))
        np.save(path := tmp_path / f"data/01_s{number}.npy", np.load(path) * [0, 1, 1, 1, 1, 1])
    r = FitResult.load(fit_here(job | ENCODER)[0].folder).scores["01"]
    assert np.isnan(r[0]) and r[1:].min() > 0.8
    assert abs(score(job | ENCODER, "models.m.features=b")) < 0.1


def test_runs_in_one_pass_get_the_predictions_that_they_get_alone(tmp_path):
    model, random = Predictor(bundle_of(fit_here(planted_study(tmp_path) | ENCODER)[0])), np.random.default_rng(0)
    runs = [{name: random.normal(size=(rows, 6)) for name in "ab"} for rows in (1, 30, 7)]
    for run, found in zip(runs, model.predict_many(runs), strict=True):
        np.testing.assert_allclose(found, model.predict(features=run), atol=1e-5)


def test_whitening_recovers_an_autoregression_and_stops_at_breaks():
    noise = lfilter([1], [1, -0.5, -0.2], np.random.default_rng(0).normal(size=(4000, 10)), axis=0)
    clock, noise = torch.arange(4000) + 50 * (torch.arange(4000) >= 2000), torch.from_numpy(noise)
    whitening = Whitening.of(clock, noise)
    np.testing.assert_allclose(whitening.coefficients, [0.5, 0.2], atol=0.02)
    expected = np.vstack([lfilter([1, *-whitening.coefficients], [1], run, axis=0) for run in noise.split(2000)])
    np.testing.assert_allclose(whitening.outputs(noise), expected, atol=1e-10)
    timeline = torch.zeros(4052, 10, dtype=noise.dtype).index_copy(0, clock + 2, noise)
    np.testing.assert_allclose(whitening.design(timeline, clock + 2).matrix(), expected, atol=1e-10)


def test_the_evidence_is_the_gaussian_marginal_likelihood():
    random, rows = np.random.default_rng(0), 40
    x, factor = random.normal(size=(rows, 6)), random.normal(size=(3, 3))
    y = x @ random.normal(size=6) + 2 * random.normal(size=rows)
    design = Design(torch.tensor(x), torch.arange(rows))
    prior = response_prior.ResponsePrior(None, design.gram(), design, torch.tensor(y)[:, None], [2])
    kernel = x @ np.kron(np.eye(2), factor @ factor.T) @ x.T

    def at_best_noise(covariance):
        return multivariate_normal(cov=covariance * (y @ np.linalg.solve(covariance, y)) / rows).logpdf(y)

    best = max(at_best_noise(np.eye(rows) + kernel / alpha) for alpha in np.logspace(-3, 5, 200))
    found = prior.posterior([torch.tensor(factor)]).evidence
    assert found == pytest.approx(best - at_best_noise(np.eye(rows)), abs=0.1)


@pytest.mark.parametrize(("rank", "most"), [(3, 0.5), (40, 1.1)])
def test_shared_components_lower_the_error_where_targets_share_causes(rank, most):
    random = torch.Generator().manual_seed(0)
    x, left, right, noise = (
        torch.randn(size, generator=random) for size in [(600, 40), (40, rank), (rank, 80), (600, 80)]
    )
    truth = left @ right / (3 * (40 * rank) ** 0.5)
    x, y = x - x.mean(0), x @ truth + noise
    design, folds = Design(x, torch.arange(600)), [(held := torch.arange(600) // 120 == n, ~held) for n in range(5)]
    shared, apart = SharedRidge(design, folds).solve(y - y.mean(0)).whole, RidgeSolver(design, folds).solve(y).weights
    assert (shared.T - truth).square().sum() < most * (apart.T - truth).square().sum()


@pytest.mark.slow
def test_on_alice_it_equals_temporal_without_being_told_the_delay(real_data, tmp_path):
    job = with_value(read_document(preset("alice")), "study.root", str(real_data / "alice")) | ENCODER
    for part in (real_data / "alice").iterdir():
        if part.name != "runs.tsv":
            (tmp_path / part.name).symlink_to(part)
    (tmp_path / "runs.tsv").write_text((real_data / "alice/runs.tsv").read_text().replace("\t20\n", "\t16\n"))
    as_shipped, moved_back = score(job), score(job, f"study.root={tmp_path}")
    assert as_shipped > score(job, "models.m={kind: temporal, subjects: pooled}") - 0.005
    assert moved_back == pytest.approx(as_shipped, abs=0.01) and moved_back != as_shipped
