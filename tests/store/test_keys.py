"""A change to any input of a stored artifact gives it a new key, and a change to anything else does not."""

import hashlib
import importlib
import os

import numpy as np
import pytest

import boldcast
from boldcast.analyses.analysis import plan_analyses
from boldcast.errors import InputError
from boldcast.features.kinds import parse_feature
from boldcast.features.transcription import Transcriber
from boldcast.inference.predictor import Predictor
from boldcast.media.writing import AudioTrack, write_media
from boldcast.store.home import Store
from boldcast.study.clock import AUTO, Stimulus
from registered import register
from searches import started, waves_of
from studies import bundle_of, facts, fit_here, gather_inputs, plan_here, planted_study, score, write_table, write_words

DECODER = {"models": {"m": {"kind": "ridge_decoder"}}}
BASE = """
import numpy as np
from boldcast.features.extractor import Extractor

class Base(Extractor):
    reads = "words"

    def compute(self, model, clip, steps):
        return steps.rows(np.sin(steps.starts * {}))
"""


def with_words(root, word):
    for n in range(5):
        write_words(root / f"s{n}.tsv", [(f"{word}{n}x{k}", 2 * k, 2 * k + 1) for k in range(80)])
    write_table(root / "stimuli.tsv", [{"stimulus": f"s{n}", "words": f"s{n}.tsv"} for n in range(5)])


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def double(path):
    np.save(path, 2 * np.load(path))


def keys_of(job, *overrides):
    (fit,) = plan_here(job, *overrides)
    bold = [each.path.name for each in fit.cohort.subjects["01"].bold.values()]
    return {"features": [entry.key for entry in fit.entries["a"].values()], "bold": bold, "fit": fit.key}


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        (lambda root: double(root / "data/a_s0.npy"), "features fit"),
        (lambda root: double(root / "data/01_s0.npy"), "bold fit"),
        (lambda root: edit(root / "s0.tsv", "old0x3", "new"), "fit"),
        (lambda root: edit(root / "runs.tsv", "01\t0\t", "01\tfirst\t"), "fit"),
        (lambda root: edit(root / "runs.tsv", "s0\t0\ta", "s0\t0\tc"), "fit"),
        ("features.a.step=2.001", "features fit"),
        ("bold.detrend=false", "bold fit"),
        ("split.test=s3", "fit"),
        ("models.m.frames=3", "fit"),
        ("name=other", ""),
        ("analyses=[attribution]", ""),
        (lambda root: (root / "data/a_s0.npy").touch(), ""),
    ],
)
def test_each_input_changes_the_keys_that_depend_on_it(tmp_path, change, stale):
    job = planted_study(tmp_path) | DECODER
    with_words(tmp_path, "old")
    before = keys_of(job)
    after = keys_of(job, change) if isinstance(change, str) else change(tmp_path) or keys_of(job)
    assert [name for name in before if before[name] != after[name]] == stale.split()


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        (lambda root: double(root / "data/01_s4.npy"), "ceiling attribution distractors trial"),
        (lambda root: double(root / "data/02_s4.npy"), "ceiling trial"),
        (lambda root: double(root / "data/a_s0.npy"), "attribution distractors trial"),
        (lambda root: double(root / "data/a_unseen.npy"), "distractors"),
        ("split.test=s3", "ceiling attribution distractors trial"),
        ("models.m.frames=3", "attribution distractors"),
        ("models.linear.pca=3", "trial"),
        ("search.metric=mse", "trial"),
        ("analyses.ceiling.VERSION", "ceiling"),
        ("analyses.attribution.VERSION", "attribution"),
        ("analyses.distractors.VERSION", "distractors"),
        ("resources.execution=inline", ""),
    ],
)
def test_each_input_changes_the_keys_of_analyses_and_trials(tmp_path, monkeypatch, change, stale):
    job = planted_study(tmp_path, subjects=["01", "02"]) | {"analyses": ["ceiling", "attribution"]}
    job |= {"models": job["models"] | DECODER["models"], "distractors": "unseen", "search": {"linear.lags": [2]}}
    write_table(tmp_path / "stimuli.tsv", [{"stimulus": name} for name in [*(f"s{n}" for n in range(5)), "unseen"]])
    for feature in "ab":
        np.save(tmp_path / f"data/{feature}_unseen.npy", np.random.default_rng(1).normal(size=(80, 6)))

    def keys(*overrides):
        """Those of the first subject."""
        work = plan_analyses(gather_inputs(job, overrides), plan_here(job, *overrides))
        trial = started(next(waves_of(job, *overrides))[0]).next_trial()
        return {each.analysis: each.key for each in reversed(work)} | {"trial": trial.key}

    before, is_override = keys(), isinstance(change, str) and "=" in change
    if callable(change):
        change(tmp_path)
    elif not is_override:
        monkeypatch.setattr(f"boldcast.{change}", 99)
    after = keys(*[change] * is_override)
    assert len(before) == 4 and {name for name in before if before[name] != after[name]} == set(stale.split())


def test_each_input_changes_the_key_of_a_transcript(tmp_path):
    def key(level=0.1, model="openai/whisper-tiny", language=None, name="a.wav"):
        write_media(tmp_path / name, audio=AudioTrack(np.full((1, 8000), level), 8000, "pcm_f32le"))
        stimulus = Stimulus("s", "s", {"audio": tmp_path / name, "words": AUTO})
        (work,) = Transcriber(model, language, tmp_path).assign(stimulus, Store.configured())[1]
        return work.key

    assert len({key(), key(level=0.2), key(model="openai/whisper-base"), key(language="fr")}) == 4
    assert key(name="renamed.wav") == key()


def test_a_large_file_is_hashed_again_when_it_changes_even_if_its_time_is_put_back(tmp_path):
    (path := tmp_path / "film").write_bytes(bytes(2**21))
    before, stat = facts().content_key(path), path.stat()
    path.write_bytes(b"x" + bytes(2**21 - 1))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert before != facts().content_key(path) == hashlib.sha256(path.read_bytes()).hexdigest()[:24]


@pytest.mark.parametrize(
    ("version", "stale"),
    [
        ("features.extractors.precomputed.Precomputed.version", "features fit"),
        ("study.arrays.VERSION", "features bold fit"),
        ("study.bold.VERSION", "bold fit"),
        ("models.decoders.ridge_decoder.RidgeDecoder.version", "fit"),
        ("job.fit.VERSION", "fit"),
    ],
)
def test_each_version_of_the_code_changes_the_keys_that_depend_on_it(tmp_path, monkeypatch, version, stale):
    before = keys_of(job := planted_study(tmp_path) | DECODER)
    monkeypatch.setattr(f"boldcast.{version}", 99)
    assert [name for name, key in keys_of(job).items() if key != before[name]] == stale.split()


def test_a_corrected_transcript_and_the_studys_language_reach_the_registered_model(tmp_path):
    job = planted_study(tmp_path) | DECODER
    for word in ("old", "new"):
        with_words(tmp_path, word)
        register(job)
    assert boldcast.load("planted-m-01").candidates["words"].str.starts_with("new").all()
    job["study"] |= {"language": "fr", "transcriber": "openai/whisper-tiny"}
    assert register(job) == register(job) == {"planted-m-01": 3}
    transcriber = boldcast.load("planted-m-01").requirements.transcriber
    assert (transcriber.model, transcriber.language) == ("openai/whisper-tiny", "fr")


def test_an_edited_base_class_is_new_code_to_the_store_and_to_a_fitted_model(tmp_path, monkeypatch):
    (tmp_path / "lab_base.py").write_text(BASE.format(1))
    (tmp_path / "lab_kinds.py").write_text("from lab_base import Base\n\nclass Mine(Base): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    job = planted_study(tmp_path) | {"features": {"a": {"kind": "lab_kinds:Mine"}}}
    with_words(tmp_path, "old")
    before, predictor = keys_of(job), Predictor(bundle_of(fit_here(job)[0]))
    assert len(predictor.predict(words=tmp_path / "s0.tsv", tail=False)) == 80
    (tmp_path / "lab_base.py").write_text(BASE.format(2))
    assert keys_of(job)["features"] != before["features"]
    with pytest.raises(InputError, match=r"code of feature 'a' .* has changed"):
        predictor.predict(words=tmp_path / "s0.tsv")


def test_a_revision_left_from_another_face_detector_does_not_share_its_features(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/model.onnx").write_text("stand-in")
    options = {"kind": "face", "model": "weights", "detector": "weights"}
    first = parse_feature(options, "face").pinned(tmp_path, facts())
    second = parse_feature(first.model_dump() | {"detector": "haar"}, "face").pinned(tmp_path, facts())
    assert first.identity() != second.identity()


def test_each_member_of_an_ensemble_reads_its_own_form_of_a_feature(tmp_path):
    job = planted_study(tmp_path, respond=lambda a, b, subject: np.roll(np.hstack([a, b]), 2, axis=0))
    job["models"] = {
        "plain": {"kind": "ridge", "features": ["a"]},
        "other": {"kind": "ridge", "features": ["a"], "by_fold": [{"a.path": "data/b_{stimulus}.npy"}]},
    }
    assert score(job) < 0.5
    job["models"]["both"] = {"kind": "ensemble", "members": ["plain", "other"]}
    features = {"a": np.load(tmp_path / "data/a_s4.npy"), "a.other": np.load(tmp_path / "data/b_s4.npy")}
    predicted = Predictor(bundle_of(fit_here(job)[-1])).predict(features=features)
    measured = np.load(tmp_path / "data/01_s4.npy")
    assert min(np.corrcoef(predicted[:, n], measured[:, n])[0, 1] for n in range(12)) > 0.7
