"""Every kind of model on a stand-in GPU, which raises wherever CUDA would for a tensor in the wrong place."""

from pkgutil import resolve_name

import numpy as np
import pytest
import torch

import boldcast
from boldcast.devices import NO_ACTIVATION, packed_linear
from boldcast.errors import WorkFailed
from boldcast.fitting.fitter import fittings
from boldcast.fitting.result import bundle_folder
from boldcast.job.analyses import KINDS as ANALYSES
from boldcast.models import checkpoints
from boldcast.models.encoders.mlp import Mlp
from boldcast.models.encoders.windowed import WindowedNetwork
from boldcast.models.kinds import KINDS
from boldcast.work import Worker, run_here
from gpus import Gpu, stand_in
from studies import metrics_of, plan_here, planted_study, run_fits

CUDA = torch.device("cuda")
CLOSED_FORM = {kind for kind, name in KINDS.items() if resolve_name(name).is_closed_form}
DECODERS = {"noema": {"width": 16}, "context_mlp": {}, "mindeye_mlp": {}, "ridge_decoder": {}}


def models_of(kind, **training):
    if kind == "ensemble":
        return {
            "a": {"kind": "ridge"},
            "b": {"kind": "mlp", "epochs": 2} | training,
            "m": {"kind": kind, "members": ["a", "b"]},
        }
    options = {} if kind in CLOSED_FORM else {"epochs": 2, "averaging": 1} | training
    return {"m": {"kind": kind, "pca": 4} | options | DECODERS.get(kind, {})}


def fit_and_predict(job, device):
    """Returns the scores of a pooled fit, and what the saved model gives for new input."""
    fits = plan_here(job)
    assert run_fits(fits, device) == []
    model, random = boldcast.load(bundle_folder(fits[-1])), np.random.default_rng(0)
    assert {weight.device.type for weight in model.bundle.module.state_dict().values()} == {device.type}
    if model.is_decoder:
        answer = model.decode(random.normal(size=(30, 8)), top=3)["cosine"].to_numpy()
    else:
        model = type(model)(model.bundle.for_subject("02"))
        answer = model.predict(features={name: random.normal(size=(30, 6)) for name in "ab"})
    return metrics_of(fits)["value"].to_numpy(), answer


def pooled_job(root, models):
    pooled = {name: model if "members" in model else model | {"subjects": "pooled"} for name, model in models.items()}
    return planted_study(root, ["01", "02"], rows=40) | {"models": pooled}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_on_a_gpu_what_it_gives_on_the_cpu(kind, tmp_path, monkeypatch):
    job = pooled_job(tmp_path, models_of(kind, precision="float32"))
    expected = fit_and_predict(job, torch.device("cpu"))
    monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / "on-gpu"))
    with stand_in() as machine:
        found = fit_and_predict(job, CUDA)
    assert machine.products.total() > 0
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=2e-3)


@pytest.mark.parametrize(("capability", "fastest"), [((8, 0), torch.bfloat16), ((7, 5), torch.float16)])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in CLOSED_FORM])
def test_each_network_trains_in_mixed_precision_and_never_in_float16_without_loss_scaling(
    kind, capability, fastest, tmp_path, monkeypatch
):
    scales, step = set(), torch.amp.GradScaler.step
    monkeypatch.setattr(torch.amp.GradScaler, "step", lambda self, of: scales.add(self.get_scale()) or step(self, of))
    with stand_in(Gpu(capability=capability, casts=True)) as machine:
        _, answer = fit_and_predict(pooled_job(tmp_path, models_of(kind)), CUDA)
    halves = {dtype for _, dtype in machine.products if dtype.itemsize == 2}
    assert halves == {torch.float16 if "lstm" in kind else fastest} and np.isfinite(answer).all()
    assert (min(scales) > 1) == (torch.float16 in halves)


@pytest.mark.parametrize(
    "model",
    [
        {"kind": "ridge", "banded": True, "band_candidates": 3, "lags": {"a": [1], "b": [2, 3]}},
        {"kind": "ridge", "lags": list(range(30)), "alphas": [0, 1]},  # more columns than rows, and float64
        {"kind": "mlp", "epochs": 1, "bagging": True, "modality_dropout": 0.5},
        {"kind": "noema", "epochs": 1, "width": 16, "learn_temperature": True, "stretch": 4},
    ],
    ids=["banded", "dual", "bagging", "temperature"],
)
def test_other_paths_through_the_models_keep_to_the_gpu(model, tmp_path):
    with stand_in():
        _, answer = fit_and_predict(pooled_job(tmp_path, {"m": model}), CUDA)
    assert np.isfinite(answer).all()


def test_a_checkpoint_from_the_cpu_resumes_on_a_gpu_with_loss_scaling_and_back(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHECKPOINT_EVERY", 0)
    monkeypatch.setattr(checkpoints, "TIME_SHARE", 1e9)
    work, epochs = fittings(plan_here(pooled_job(tmp_path, models_of("lstm", epochs=4)))), []

    def on_epoch(epoch):
        epochs.append(len(epoch.curve))
        if epochs in ([1, 2], [1, 2, 2, 3]):
            raise WorkFailed("interrupted")

    with stand_in(Gpu(casts=True)):
        causes = [[each.cause for each in run_here(work, Worker(gpu, on_epoch=on_epoch))] for gpu in (0, 1, 0)]
    assert causes == [["interrupted"], ["interrupted"], []] and epochs == [1, 2, 2, 3, 3, 4]


PLANTED_BUGS = {
    "same device": lambda rows: rows + torch.zeros(rows.shape[-1]),
    "same device, but __getitem__": lambda rows: rows * torch.ones(2)[(rows > 0).long()],
    "same device, but linear": lambda rows: torch.nn.Linear(*[rows.shape[-1]] * 2)(rows),
    "to numpy": lambda rows: rows * float(np.abs(rows.detach().numpy()).max() > -1),
    "for generator": lambda rows: rows + torch.empty_like(rows).normal_(generator=torch.Generator()),
    "'CUDA' backend": lambda rows: packed_linear(rows.new_ones([rows.shape[-1]] * 2), None, NO_ACTIVATION)(rows),
}


@pytest.mark.parametrize("message", PLANTED_BUGS)
def test_a_planted_bug_that_the_cpu_hides_is_caught(message, tmp_path, monkeypatch):
    forward, bug = WindowedNetwork.forward, PLANTED_BUGS[message]
    monkeypatch.setattr(WindowedNetwork, "forward", lambda self, rows, subject: forward(self, bug(rows), subject))
    fits = plan_here(pooled_job(tmp_path, models_of("mlp")))
    with stand_in():
        (failure,) = run_fits(fits, CUDA)
    assert message in failure
    assert run_fits(fits) == []


def test_a_tensor_that_is_no_buffer_is_caught_once_the_model_is_loaded(tmp_path, monkeypatch):
    (fit,), build, forward = plan_here(pooled_job(tmp_path, models_of("mlp"))), Mlp.network, WindowedNetwork.forward

    def network(self, *arguments):
        (built := build(self, *arguments)).gain = torch.ones(8)
        return built

    monkeypatch.setattr(Mlp, "network", network)
    monkeypatch.setattr(WindowedNetwork, "forward", lambda self, *inputs: forward(self, *inputs) * self.gain)
    assert run_fits([fit]) == []
    with stand_in(), pytest.raises(RuntimeError, match="same device"):
        boldcast.load(bundle_folder(fit)).predict(features={name: np.ones((9, 6)) for name in "ab"})


def test_a_whole_job_with_its_analyses_and_registration_keeps_to_the_gpu(tmp_path):
    models = {"linear": {"kind": "ridge"}, "reader": {"kind": "noema", "width": 16, "epochs": 1}}
    job = pooled_job(tmp_path, models) | {"analyses": list(ANALYSES), "resources": {"execution": "inline"}}
    with stand_in() as machine:
        results = boldcast.run(job, "out")
    assert machine.products.total() > 0 and len(results.models) >= 2 and list(tmp_path.glob("out/attribution*"))
