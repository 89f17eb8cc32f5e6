"""`kind: decoder` with its default options, and decoding from several subjects together."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import multivariate_normal

import boldcast
from boldcast.errors import InputError
from boldcast.fitting.decoder_scores import Retrieval
from boldcast.inference.predictor import Predictor
from boldcast.models.decoders.likelihood import BoldSide, SegmentSide
from boldcast.models.samples import FeatureReader
from boldcast.models.solvers import discriminant
from simulation import haemodynamic_study
from studies import TR, bundle_of, fit_here, metrics_of, overall, planted_study, read_metrics, score

DECODER = {"models": {"m": {"kind": "decoder"}}}
INLINE = {"resources": {"execution": "inline"}}


@pytest.mark.parametrize("lag", [-1, 2, 6])
def test_the_segment_is_retrieved_at_any_delay_in_scoring_and_from_the_saved_model(tmp_path, lag):
    (fit,) = fit_here(planted_study(tmp_path, stimuli=8, rows=120, targets=30, lag=lag, noise=0.3) | DECODER)
    top1 = overall(metrics_of([fit]), "top1")
    assert top1 > 0.9
    ranked = Predictor(bundle_of(fit)).decode(np.load(tmp_path / "data/01_s7.npy"), TR, top=8 * 120)
    best = ranked.filter(stimulus="s7").unique("time", keep="first")
    assert np.mean((best["time"] == best["end"]).to_numpy()) == pytest.approx(top1, abs=0.03)


@pytest.mark.parametrize(
    "sizes", [{"targets": 100, "noise": 1.5}, {"targets": 300, "noise": 3, "responsive": 0.5, "peak": 6}], ids=str
)
def test_it_does_not_lose_to_the_other_kinds(tmp_path, sizes):
    models = {kind: {"kind": kind} for kind in ("decoder", "noema", "ridge_decoder")}
    metrics = metrics_of(fit_here(haemodynamic_study(tmp_path, stimuli=12, **sizes) | {"models": models}))
    ours, *others = (overall(metrics, "top10", model=name) for name in models)
    assert ours > max(others) - 0.01


def test_less_training_data_lowers_the_score(tmp_path):
    job = haemodynamic_study(tmp_path, noise=2) | DECODER
    assert score(job, "models.m.training_share=0.2", metric="top10") < score(job, metric="top10") - 0.05


def test_a_candidates_embedding_depends_on_no_other_candidate(tmp_path):
    decoder = bundle_of(fit_here(planted_study(tmp_path) | DECODER)[0]).module
    features, order = {name: torch.randn(50, 6) for name in "ab"}, torch.randperm(50)[:20]
    present = dict.fromkeys("ab", torch.arange(50) != 3)
    whole = decoder.embed(features, present)
    some = decoder.embed(*({name: each[order] for name, each in side.items()} for side in (features, present)))
    torch.testing.assert_close(some, whole[order])
    assert not whole[3].any()


def test_cosines_rank_segments_as_the_gaussian_likelihood_does(monkeypatch):
    for name in ("FEATURE_PENALTY", "LOADING", "SIGNAL_FLOOR", "LEAST_NOISE"):
        monkeypatch.setattr(discriminant, name, 1e-9)
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 4))
    y = x @ random.normal(size=(4, 6)) + random.normal(size=(500, 6)) @ (np.eye(6) + 0.3 * random.normal(size=(6, 6)))
    means = x @ np.linalg.lstsq(x, y)[0]
    noise = multivariate_normal(cov=(y - means).T @ (y - means) / 500)
    expected = np.array([noise.logpdf(window - means[:30]) for window in y[:10]])

    x, y = torch.tensor(x).float(), torch.tensor(y).float()
    readout, weights = discriminant.discriminant(
        discriminant.Moments(x.T @ x / 500, x.T @ y / 500, y.T @ y / 500, 500), 1, 4
    )
    bold_side, segment_side = BoldSide(6, 6, 1, 4), SegmentSide([4], False, 4)
    bold_side.axes[:], bold_side.readout[:] = torch.eye(6), readout
    segment_side.set_weights(weights, x)
    cosines = torch.cosine_similarity(bold_side(y[:10, None]), segment_side(x[:30])[None], dim=-1)
    for found, wanted in zip(cosines.numpy(), expected, strict=True):
        assert np.corrcoef(found, wanted)[0, 1] > 0.99999


def test_distractors_are_embedded_as_the_saved_model_embeds_them(tmp_path):
    job = haemodynamic_study(tmp_path, noise=2, unseen=1) | DECODER | INLINE | {"distractors": ["s8"]}
    boldcast.run(job, tmp_path / "out")
    (fit,), metrics = fit_here(job), read_metrics(tmp_path / "out")
    decoder = bundle_of(fit).module
    found = Retrieval.of(fit, decoder, FeatureReader(fit.entries), "0")
    features = {name: torch.from_numpy(np.load(tmp_path / f"data/{name}_s8.npy")) for name in "ab"}
    pool = torch.cat([found.pool, decoder.embed(features, dict.fromkeys("ab", torch.ones(150, dtype=torch.bool)))])
    cosines = torch.cosine_similarity(
        torch.cat([decoder(run.bold, run.centres) for run in found.runs])[:, None], pool, -1
    )
    top10 = ((cosines >= cosines.gather(1, found.true[:, None])).sum(1) <= 10).numpy().mean()
    assert overall(metrics, "top10_with_distractors") == pytest.approx(top10, abs=0.005)
    assert top10 < overall(metrics, "top10")


@pytest.mark.parametrize("model", [{"kind": "decoder"}, {"kind": "ridge_decoder", "subjects": "pooled"}], ids=str)
def test_subjects_together_score_as_their_summed_cosines_do(tmp_path, model):
    job = (
        haemodynamic_study(tmp_path, subjects=3, noise=3) | INLINE | {"models": {"m": model}, "analyses": ["together"]}
    )
    boldcast.run(job, tmp_path / "out")
    metrics, cosines = read_metrics(tmp_path / "out"), 0
    for fit in fit_here(job):
        decoder = bundle_of(fit).module
        for subject in fit.cohort.subjects:
            found = Retrieval.of(fit, decoder, FeatureReader(fit.entries), subject)
            predicted = torch.cat([decoder(run.bold, run.centres) for run in found.runs])
            cosines += torch.cosine_similarity(predicted[:, None], found.pool, -1)
    top10 = ((cosines >= cosines.diag()[:, None]).sum(1) <= 10).numpy().mean()
    assert overall(metrics, "top10_together") == pytest.approx(top10, abs=0.005)
    assert top10 > overall(metrics, "top10") + 0.1
    assert overall(metrics, "top10_chance_together") == pytest.approx(10 / len(cosines), abs=0.002)
    assert metrics.filter(metric="subjects_together")["value"].to_list() == [3, 3, 3]
    assert "Subjects together" in (tmp_path / "out/report.html").read_text()


def test_a_segment_that_one_subject_alone_had_is_decoded_from_that_subject(tmp_path):
    job = planted_study(tmp_path, ["01", "02"], noise=2) | INLINE | {"analyses": ["together"]}
    lines = (tmp_path / "runs.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "runs.tsv").write_text("".join(line for line in lines if "01_s3" not in line and "02_s4" not in line))
    boldcast.run(job | {"split": {"test": ["s3", "s4"]}, "models": {"m": {"kind": "ridge_decoder"}}}, tmp_path / "out")
    metrics = read_metrics(tmp_path / "out").filter(pl.col("subject") == "01")
    assert overall(metrics, "subjects_together") == 1
    assert overall(metrics, "median_rank_together") == overall(metrics, "median_rank")


def test_together_needs_a_decoder(tmp_path):
    with pytest.raises(InputError, match="together: this is for decoders"):
        fit_here(planted_study(tmp_path) | {"analyses": ["together"]})
