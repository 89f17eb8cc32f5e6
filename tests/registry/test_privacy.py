"""A version holds one subject's model, and names no one else."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch

import boldcast
from boldcast.inference.predictor import Predictor
from boldcast.job.checking import Footprint
from boldcast.job.plan import make_plan
from boldcast.models.data import UNSEEN, Shape
from boldcast.models.encoders.encoder import EncoderModel, SubjectHeads
from boldcast.models.encoders.neural import NeuralEncoder
from boldcast.models.kinds import KINDS, parse_model
from boldcast.models.model import DataSize
from boldcast.models.one_subject import Inseparable, one_subject
from boldcast.registry.catalogue import describe
from boldcast.registry.recording import record_job
from boldcast.registry.registering import CONTENTS_TAG
from boldcast.registry.versions import download, find
from registered import features_of, fitted, register
from studies import bundle_of, gather_inputs, planted_study

PEOPLE = ["ada", "grace", "hedy"]
SHAPE = Shape({"a": 3}, targets=5, subjects=4)


def everything_of(client, name):
    """The version's files, its record, its model's and its run's, as one text."""
    version = find(client, name)
    files = [path.read_bytes().decode("latin-1") for path in download(client, version).iterdir()]
    run, candidates = client.get_run(version.run_id), boldcast.load(name).bundle.candidates
    records = [version, client.get_registered_model(name), run, describe(client, name)]
    return repr([*files, *records, None if candidates is None else candidates["stimulus"].to_list()])


def named_in(text):
    return [person for person in ("grace", "hedy") if person in text]


def test_a_pooled_fit_gives_each_subject_a_model_of_their_own(client, tmp_path):
    gains = dict(zip(PEOPLE, (1, -1, 2), strict=True))
    job = planted_study(tmp_path, PEOPLE, respond=lambda a, b, subject: gains[subject] * np.roll(a, 1, axis=0))
    job["study"]["subjects"] = PEOPLE
    job["models"] = {
        "linear": {"kind": "ridge", "subjects": "pooled"},
        "mine": {"kind": "my_package:TwoRowsAgo", "subjects": "pooled", "epochs": 2},
        "both": {"kind": "ensemble", "members": ["linear", "mine"]},
        "back": {"kind": "ridge_decoder", "subjects": "pooled"},
    }
    inputs, outcomes, files = fitted(job)
    record_job(inputs, outcomes, files)
    features, bold = features_of(tmp_path), np.load(tmp_path / "data/grace_s4.npy")
    for fit in outcomes:
        own, pooled = boldcast.load(f"planted-{fit.name}-grace"), Predictor(bundle_of(fit).for_subject("grace"))
        if fit.decodes:
            assert own.decode(bold).equals(pooled.decode(bold))
        else:
            np.testing.assert_allclose(own.predict(features=features), pooled.predict(features=features), atol=1e-5)
        assert named_in(everything_of(client, own.name)) == ["grace"]
        assert named_in(everything_of(client, f"planted-{fit.name}-ada")) == []
        weights = safetensors.torch.load_file(download(client, find(client, own.name)) / "weights.safetensors")
        assert not [name for name in weights if name.endswith(".own")]
    blend = boldcast.load("planted-both-grace").bundle.module.weights
    assert len(blend) == 2 and blend[0].equal(blend[1])
    assert np.corrcoef(boldcast.load("planted-linear-grace").predict(features=features)[:, 0], bold[:, 0])[0, 1] > 0.7


def test_the_group_model_names_no_one(client, tmp_path):
    job = planted_study(tmp_path, PEOPLE) | {"split": {"by": "subject", "test": ["hedy"]}}
    assert list(register(job)) == ["planted-linear-all"]
    assert named_in(everything_of(client, "planted-linear-all")) == []
    assert describe(client, "planted-linear-all")["data"]["train"]["subject_count"] == 2


def test_stimuli_that_are_named_after_another_participant_are_left_out(client, tmp_path):
    job = planted_study(tmp_path, PEOPLE) | {"models": {"back": {"kind": "ridge_decoder", "subjects": "pooled"}}}
    runs = (tmp_path / "runs.tsv").read_text()
    for seed, person in enumerate(PEOPLE):
        runs = runs.replace(f"{person}_s4.npy\t2.0\ts4", f"{person}_s4.npy\t2.0\t{person}_talk")
        for feature in "ab":
            np.save(tmp_path / f"data/{feature}_{person}_talk.npy", np.random.default_rng(seed).normal(size=(80, 6)))
        with (tmp_path / "stimuli.tsv").open("a") as stimuli:
            print(f"{person}_talk", file=stimuli)
    (tmp_path / "runs.tsv").write_text(runs)
    register(job | {"split": {"test": [f"{person}_talk" for person in PEOPLE]}})
    assert named_in(everything_of(client, "planted-back-ada")) == []
    assert set(boldcast.load("planted-back-ada").candidates["stimulus"]) == {"ada_talk", "s0", "s1", "s2", "s3"}


def test_a_version_from_before_heads_were_parted_is_followed_by_a_clean_one(client, tmp_path):
    work = fitted(planted_study(tmp_path))
    record_job(*work)
    client.delete_model_version_tag("planted-linear-01", "1", CONTENTS_TAG)
    assert record_job(*work) == record_job(*work) == {"planted-linear-01": 2}


def test_the_registry_grows_by_what_check_expects(client, home, tmp_path):
    job = planted_study(tmp_path, [f"{number:02}" for number in range(12)], stimuli=3, rows=40, targets=200)
    job["models"]["linear"]["subjects"] = "pooled"
    inputs = gather_inputs(job)
    expected, before = Footprint.of(inputs, make_plan(inputs)).disk, size_of(home)
    register(job)
    assert 0.7 < (size_of(home) - before) / expected < 1.3
    description = json.loads((download(client, find(client, "planted-linear-07")) / "bundle.json").read_text())
    assert (description["subjects"], description["shape"]["subjects"]) == (["07"], 1)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Varied(NeuralEncoder):
    """Keeps its subjects apart in each of the ways that torch offers."""

    def network(self, widths, shape):
        return VariedNetwork(shape)


class VariedNetwork(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shift = torch.nn.Embedding(shape.subjects, 3)
        self.gain = torch.nn.Parameter(torch.ones(3, shape.subjects + 1))
        self.layers = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(shape.subjects))
        self.heads = SubjectHeads(3, shape, own_pace=0.5)

    def forward(self, stretch, subject):
        hidden = (stretch + self.shift(subject)[:, None]) * self.gain.T[subject][:, None]
        return self.heads(self.layers[subject[0]](hidden), subject)


class OneHot(NeuralEncoder):
    def network(self, widths, shape):
        return OneHotNetwork(3 + shape.subjects, shape.targets)


class OneHotNetwork(torch.nn.Linear):
    def forward(self, stretch, subject):
        code = torch.eye(self.in_features - 3)[subject][:, None].expand(-1, stretch.shape[1], -1)
        return super().forward(torch.cat([stretch, code], dim=-1))


def with_random_weights(model):
    torch.manual_seed(0)
    module = model.build(SHAPE).eval().requires_grad_(False)
    unfitted = [buffer for buffer in module.buffers() if buffer.is_floating_point() and not buffer.any()]
    for weight in [*module.parameters(), *unfitted]:
        weight.normal_(std=0.2)
    return module


BUILT_IN = [parse_model({"kind": kind}, "") for kind in KINDS if kind != "ensemble"]
ENCODERS = [model.sized(DataSize(500, 2.0, 0.3)) for model in BUILT_IN if isinstance(model, EncoderModel)]


@pytest.mark.parametrize("model", [*ENCODERS, Varied(kind="varied")], ids=lambda model: model.kind)
def test_every_kind_of_encoder_is_cut_down_to_one_subject(model):
    pooled, given = with_random_weights(model), ({"a": torch.randn(30, 3)}, {"a": torch.ones(30, dtype=torch.bool)})
    assert not pooled(*given, 2).allclose(pooled(*given, 1), atol=1e-3)
    for head in (2, 0) if isinstance(model, Varied) else (2, 0, UNSEEN):
        single = one_subject(model, pooled, SHAPE, head)
        torch.testing.assert_close(single(*given, min(head, 0)), pooled(*given, head), atol=1e-5, rtol=1e-4)


def test_a_network_whose_subjects_cannot_be_parted_is_refused():
    model = OneHot(kind="one_hot")
    with pytest.raises(Inseparable, match="SubjectHeads"):
        one_subject(model, with_random_weights(model), SHAPE, 1)
