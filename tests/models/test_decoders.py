import numpy as np
import pytest
import torch
from torch.nn import functional

from boldcast.models.decoders.decoder import Recording
from boldcast.models.decoders.noema import NoemaNetwork
from boldcast.pipeline.prediction import Predictor
from studies import TR, bundle_of, fit_here, metrics_of, overall, planted_study, score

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
    best = Predictor(bundle_of(fit)).decode(np.load(tmp_path / "data/01_s7.npy"), TR).filter(rank=1)
    assert np.mean((best["time"] == best["end"]).to_numpy()) == pytest.approx(overall(metrics, "top1"), abs=0.03)


def test_the_offset_is_measured_from_the_end_of_the_segment(tmp_path):
    job = planted_study(tmp_path, stimuli=8, rows=120, targets=30, lag=3, noise=0.3)
    # Row t + 3 is centred 2.5 rows after the end of step t.
    scores = [
        score(job, "models.linear={kind: noema, frames: 1}", f"models.linear.offset={offset}", metric="top10")
        for offset in (5, 1)
    ]
    assert scores[0] > 0.8 and scores[1] < 0.2
