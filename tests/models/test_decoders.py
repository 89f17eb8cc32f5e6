from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from torch.nn import functional

import boldcast
from boldcast.fitting.fitter import training_data
from boldcast.inference.predictor import Predictor
from boldcast.models.decoders.attribution import integrated_gradients, retrieval_losses
from boldcast.models.decoders.context_mlp import ContextMlp
from boldcast.models.decoders.decoder import Recording
from boldcast.models.decoders.noema import NoemaNetwork
from boldcast.models.samples import FeatureReader
from simulation import haemodynamic_study
from studies import CPU, TR, bundle_of, fit_here, metrics_of, overall, plan_here, planted_study, score

NOEMA = {"models": {"m": {"kind": "noema"}}}


def test_noema_has_the_papers_parameter_count():
    with torch.device("meta"):
        assert sum(weight.numel() for weight in NoemaNetwork(20484, 4096, 8704, 7, 0.7).parameters()) == 253_817_344


@pytest.mark.parametrize("frames", [1, 3, 5, 7])
def test_noema_on_a_stretch_equals_padded_convolutions_on_each_window(frames):
    network, stretch = NoemaNetwork(10, 8, 5, frames, 0.5).eval(), torch.randn(2, 12, 10)
    expected = []
    for first in range(13 - frames):
        hidden = network.project(stretch[:, first : first + frames])
        for block in network.blocks:
            kernel = block.across.weight.unflatten(1, (3, 8)).transpose(1, 2)
            across = functional.conv1d(
                hidden.mT, kernel, block.across.bias, padding=block.dilation, dilation=block.dilation
            )
            hidden = block.norm(hidden + block.within(functional.gelu(across.mT)))
        expected.append(network.head(hidden[:, frames // 2]))
    torch.testing.assert_close(network(stretch), torch.stack(expected, dim=1))


def test_frames_are_interpolated_and_stop_at_a_border():
    recording = Recording(torch.tensor([[10.0], [20], [30], [40]]), torch.tensor([0, 1, 2, -1, 3]))
    assert recording.frames(torch.tensor([0.0, 1.25]), 3)[..., 0].tolist() == [[0, 10, 20], [12.5, 22.5, 22.5]]


def test_the_heard_segment_is_retrieved_in_scoring_and_from_the_saved_model(tmp_path):
    (fit,) = fit_here(planted_study(tmp_path, stimuli=8, rows=120, targets=30, noise=0.3) | NOEMA)
    metrics = metrics_of([fit])
    assert overall(metrics, "top10") > 0.8 > 0.1 > overall(metrics, "top10_chance")
    ranked = Predictor(bundle_of(fit)).decode(np.load(tmp_path / "data/01_s7.npy"), TR, top=8 * 120)
    best = ranked.filter(stimulus="s7").unique("time", keep="first")
    assert np.mean((best["time"] == best["end"]).to_numpy()) == pytest.approx(overall(metrics, "top1"), abs=0.03)


def test_a_saved_decoder_ranks_a_whole_run_against_all_of_the_study(tmp_path):
    job = planted_study(tmp_path, subjects=["01", "02", "03"], stimuli=5, targets=30, noise=0.3)
    lines = (tmp_path / "runs.tsv").read_text().splitlines(keepends=True)
    lacking = ("01_s1", "01_s2", "02_s2")  # 03 alone had s2
    (tmp_path / "runs.tsv").write_text("".join(line for line in lines if not any(run in line for run in lacking)))
    job |= {"split": {"by": "time", "exclude": "s3"}, "models": {"m": {"kind": "ridge_decoder", "offset": 3}}}
    predictor = Predictor(bundle_of(fit_here(job)[0]))
    assert dict(predictor.candidates["stimulus"].value_counts().rows()) == {"s0": 80, "s1": 80, "s4": 80}
    best = predictor.decode(np.load(tmp_path / "data/01_s1.npy"), TR).filter(rank=1)
    assert ((best["stimulus"] == "s1") & (best["time"] == best["end"])).mean() > 0.9


def test_the_offset_is_measured_from_the_end_of_the_segment(tmp_path):
    job = planted_study(tmp_path, stimuli=8, rows=120, targets=30, lag=3, noise=0.3)
    # Row t + 3 is centred 2.5 rows after the end of step t.
    scores = [
        score(job, "models.linear={kind: noema, frames: 1}", f"models.linear.offset={offset}", metric="top10")
        for offset in (5, 1)
    ]
    assert scores[0] > 0.8 and scores[1] < 0.2


def test_the_context_mlp_has_the_papers_parameter_count():
    with torch.device("meta"):
        layers = ContextMlp(kind="context_mlp", width=4096, dropout=0.7).layers(20484, 8704)
    assert sum(weight.numel() for weight in layers.parameters()) == 622_981_632


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    return haemodynamic_study(root, stimuli=12, targets=100, responsive=0.5, noise=1.0, unseen=2)


@pytest.mark.parametrize("kind", ["context_mlp", "mindeye_mlp", "ridge_decoder"])
def test_each_kind_beats_chance(study, kind):
    metrics = metrics_of(fit_here(study | {"models": {"m": {"kind": kind}}}))
    assert overall(metrics, "top10") > 5 * overall(metrics, "top10_chance")


def test_the_papers_ablations_are_lines_of_vary(study):
    vary = {"frames": [1], "shuffle": ["each", "fixed"], "training_share": [0.2], "features": [["a"]], "offset": [-6]}
    metrics = metrics_of(fit_here(study | {"models": {"m": {"kind": "noema", "offset": 2.5, "vary": vary}}}))
    top10 = {name: overall(metrics, "top10", variation=name) for name in metrics["variation"].unique()}
    for worse in ("frames=1", "shuffle=each", "training_share=0.2", "features=a", "offset=-6"):
        assert top10[worse] < top10["base"] - 0.05, top10
    assert top10["shuffle=fixed"] > top10["shuffle=each"]


def test_the_ridge_decoder_equals_scikit_learns(tmp_path):
    model = {"kind": "ridge_decoder", "alphas": 50, "offset": 3, "scale": False}
    (fit,) = fit_here(planted_study(tmp_path) | {"models": {"m": model}})
    bold = [each.load() for each in fit.cohort.subjects["01"].bold.values()]
    targets = [np.hstack([normalize(np.load(tmp_path / f"data/{name}_s{n}.npy")) for name in "ab"]) for n in range(4)]
    reference = Ridge(50).fit(np.vstack([run[2:] for run in bold[:4]]), np.vstack([run[:-2] for run in targets]))
    predicted = bundle_of(fit).module(torch.tensor(bold[4]), torch.arange(80.0))
    np.testing.assert_allclose(predicted, reference.predict(bold[4]), atol=1e-4)


def test_unrelated_bold_scores_at_chance(tmp_path):
    metrics = metrics_of(fit_here(haemodynamic_study(tmp_path, stimuli=12, responsive=0) | NOEMA))
    assert overall(metrics, "top10") < 2 * overall(metrics, "top10_chance")
    assert overall(metrics, "median_relative_rank") == pytest.approx(0.5, abs=0.08)


def test_identical_targets_from_silence_are_never_retrieved(tmp_path):
    job = planted_study(tmp_path) | {"models": {"m": {"kind": "ridge_decoder"}}}
    for name in "ab":
        np.save(tmp_path / f"data/{name}_s4.npy", np.ones((80, 6)))
    metrics = metrics_of(fit_here(job))
    assert overall(metrics, "top10") == 0 and overall(metrics, "median_relative_rank") == 1


def test_a_training_window_reads_no_row_of_another_run_or_split(tmp_path):
    job = planted_study(tmp_path, stimuli=2) | NOEMA | {"split": {"by": "time", "test": 0.3, "gap": 0}}
    (fit,) = plan_here(job)
    data = training_data(fit, FeatureReader(fit.entries))
    _, examples = fit.model.prepare(data, CPU)
    examples.bold[:] = (
        torch.from_numpy(np.flatnonzero(data.partition.train))[:, None] + 1.0
    )  # each row holds its number
    rest = data.partition.validation.rest
    pairs = examples.pairs(rest)
    read = pairs.recording.frames(pairs.centres.floor(), 9)[..., 0].long().numpy() - 1
    assert (read < 0).any() and rest[read[read >= 0]].all()
    assert ((read // 80 == pairs.rows[:, None] // 80) | (read < 0)).all()


def test_seeds_of_a_decoder_combine(study):
    fits = fit_here(study | {"models": {"m": {"kind": "noema", "seeds": 2, "epochs": 8, "ensemble": True}}})
    metrics = metrics_of(fits)
    assert overall(metrics, "top10", variation="ensemble") >= overall(metrics, "top10", variation="base")
    assert len(bundle_of(fits[-1]).module.network) == 2


def test_integrated_gradients_equal_captums():
    from captum.attr import IntegratedGradients

    network, windows = NoemaNetwork(10, 16, 6, 7, 0.0).eval(), torch.randn(5, 7, 10)
    pool, true = functional.normalize(torch.randn(9, 6)), torch.tensor([0, 3, 3, 8, 1])
    reference = IntegratedGradients(lambda inputs, true: -retrieval_losses(network, inputs, pool, true, 0.1))
    expected = reference.attribute(windows, additional_forward_args=true, n_steps=50, method="riemann_middle")
    torch.testing.assert_close(
        integrated_gradients(network, windows, pool, true, 0.1), expected.float(), atol=1e-5, rtol=1e-3
    )


@pytest.mark.usefixtures("ray_cluster")
def test_attribution_finds_the_planted_targets_and_distractors_need_no_retraining(study, home):
    before = boldcast.run(study | NOEMA, "out")
    (manifest,) = home.glob("fits/*/manifest.json")
    written = manifest.stat().st_mtime_ns
    after = boldcast.run(study | NOEMA | {"analyses": ["attribution"], "distractors": ["s12", "s13"]}, "out")
    assert manifest.stat().st_mtime_ns == written
    metrics = after.metrics
    assert overall(metrics, "candidates_with_distractors") == overall(before.metrics, "candidates") + 300
    assert (
        0.2 < overall(metrics, "top10_with_distractors") < overall(metrics, "top10") == overall(before.metrics, "top10")
    )
    assert after.rank_curves.filter(k=10)["top_k"].item() == overall(metrics, "top10")
    by_target = pl.read_parquet("out/attribution.parquet").group_by("target").agg(pl.col("attribution").sum())
    assert by_target.top_k(50, by="attribution")["target"].cast(int).max() == 49

    root = Path(study["study"]["root"])
    new = [f"{name}={root}/data/{name}_s0.npy" for name in "ab"]
    best = boldcast.load("simulated-m-0").decode(np.load(root / "data/0_s0.npy"), candidates=new).filter(rank=1)
    assert set(best["stimulus"]) == {"a_s0"} and (best["time"] == best["end"]).mean() > 0.3
    with pytest.raises(boldcast.InputError, match="no unseen stimulus"):
        boldcast.run(study | NOEMA | {"distractors": ["s0"]})
