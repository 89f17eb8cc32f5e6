"""Runs that share a pass, and a transcript that another process is writing."""

from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import wavfile

from boldcast.features.extraction import Models
from boldcast.features.kinds import parse_feature
from boldcast.features.transcription import Transcriber
from boldcast.inference.bundle import Bundle
from boldcast.inference.predictor import Predictor
from boldcast.inference.requirements import FeatureRequirements
from boldcast.models.data import Shape
from boldcast.models.encoders.encoder import EncoderModel
from boldcast.models.kinds import KINDS, parse_model
from boldcast.models.model import DataSize
from boldcast.store.files import write_json
from boldcast.store.home import Store
from boldcast.study.clock import AUTO, Stimulus
from boldcast.study.recipe import BoldRecipe
from studies import CPU

EVENTS = DataSize(500, 2.0, 0.3, rest=0.5)
MODELS = [parse_model({"kind": kind}, "") for kind in [*KINDS, "my_package:TwoRowsAgo"] if kind != "ensemble"]
ENCODERS = [model.sized(EVENTS) for model in MODELS if isinstance(model, EncoderModel)]


@pytest.mark.parametrize("model", ENCODERS, ids=lambda model: model.kind)
def test_runs_that_are_predicted_together_do_not_affect_each_other(model):
    assert model.absent == "zero"
    assert model.is_local == (model.kind not in ("transformer", "my_package:TwoRowsAgo"))
    torch.manual_seed(0)
    module = model.build(shape := Shape({"a": 3}, targets=2, subjects=1)).eval().requires_grad_(False)
    for weight in module.parameters():
        weight.normal_(std=0.2)
    features = {"a": parse_feature({"kind": "precomputed", "path": "{stimulus}.npy"}, "a")}
    predictor = Predictor(Bundle(model, module, shape, features, BoldRecipe(), 2.0, ["x", "y"], []))
    runs = [{"a": torch.randn(rows, 3).numpy()} for rows in (21, 5, 40)]
    for run, together in zip(runs, predictor.predict_many(runs), strict=True):
        np.testing.assert_allclose(together, predictor.predict(features=run), atol=1e-4, rtol=1e-4)


def test_a_prediction_waits_for_the_transcript_that_another_is_writing(tmp_path):
    write_json(tmp_path / "whisper/config.json", {"model_type": "whisper"})  # without weights, so it cannot transcribe
    wavfile.write(tmp_path / "story.wav", 8000, np.sin(np.arange(32_000, dtype=np.float32)))
    store, tracks = Store.configured(), {"audio": tmp_path / "story.wav", "words": AUTO}
    transcriber = Transcriber(str(tmp_path / "whisper"), None, Path())
    _, (work,) = transcriber.assign(Stimulus("story", "story", tracks), store)
    extractor = parse_feature({"kind": "word_rate", "step": 2}, "rate").pinned(Path(), store.facts)
    requirements = FeatureRequirements({"rate": extractor}, {"rate": 2}, 2.0, transcriber=transcriber)
    with ThreadPoolExecutor() as threads, store.lease([work.key]):
        extraction = threads.submit(requirements.extract, tracks, False, Models(CPU), store)
        assert not wait([extraction], timeout=1).done
        write_json(work.path, {"words": [{"word": "late", "start": 2.5, "end": 3.0}]})
    assert np.nan_to_num(requirements.rows(extraction.result())["rate"][:, 0]).nonzero()[0].tolist() == [1]
