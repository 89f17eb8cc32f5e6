"""Word states become steps by their mean, their sum or a Lanczos filter."""

import math

import numpy as np
import pytest
import torch
import transformers

from boldcast.evaluation.retrieval import overlapping
from boldcast.features.extractor import feature_reach
from boldcast.features.kinds import parse_feature
from boldcast.inference.predictor import Predictor
from boldcast.study.clock import ticks
from studies import bundle_of, entry_of, feature_rows, fit_here, plan_here, store_features, write_table, write_words

GPT2 = "openai-community/gpt2"
SMALL = {"kind": "causal_lm", "layer": 1, "context": 8, "precision": "float32"}
SENTENCE = "so my grandmother kept an unpronounceable parrot in the kitchen and it never said one word again"
TEXT = SENTENCE.split()
# Shards last 600 s. Words lie on both sides of the first border and across it, and none reaches the third shard.
ONSETS = [0.1, 0.5, 2.9, 4.0, 9.3, 594.2, 596.0, 598.1, 599.0, 599.8, 600.7, 603.0, 605.5, 1192, 1900, 1900.6, 1903]
WORDS = [(word, onset, round(onset + 0.4, 3)) for word, onset in zip(TEXT, ONSETS, strict=True)]


@pytest.fixture(scope="module")
def states():
    """GPT-2's own states for each beginning of the text, as (words, layers, width)."""
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(GPT2), transformers.AutoModel.from_pretrained(GPT2)
    found = []
    with torch.no_grad():
        for count in range(1, len(TEXT) + 1):
            tokens = [tokenizer.bos_token_id, *tokenizer(" ".join(TEXT[:count]))["input_ids"]]
            found.append(torch.stack(model(torch.tensor([tokens]), output_hidden_states=True).hidden_states)[:, 0, -1])
    return torch.stack(found).double().numpy()


def weight(pool, start, end, onset, offset):
    if pool == "sum":
        return float(start <= offset < end)
    angle = math.pi * ((start + end) / 2 - (onset + offset) / 2) / (end - start)
    if abs(angle) >= 3 * math.pi:
        return 0.0
    return 3 * math.sin(angle) * math.sin(angle / 3) / angle**2 if angle else 1.0


@pytest.mark.parametrize("step", [2, 1.49])
@pytest.mark.parametrize("pool", ["sum", "lanczos"])
def test_every_step_is_the_weighted_sum_of_gpt2s_word_states(tmp_path, states, pool, step):
    path = write_words(tmp_path / "a.tsv", WORDS)
    options = {"kind": "causal_lm", "pool": pool, "step": step, "precision": "float32"}
    entries = {layer: entry_of(options | {"layer": layer}, words=path) for layer in (0, 3)}  # which share a pass
    assert len(entries[0].shards()) == 4
    assert store_features(list(entries.values())) == []
    for layer, entry in entries.items():
        rows = entry.read()
        np.testing.assert_allclose(rows.starts, np.arange(math.ceil(WORDS[-1][2] / step)) * step)
        spans = zip(rows.starts, rows.ends, strict=True)
        weights = np.array([[weight(pool, *span, onset, offset) for _, onset, offset in WORDS] for span in spans])
        np.testing.assert_allclose(rows.vectors, weights @ states[:, layer], atol=1e-3)
        assert not rows.vectors[~weights.any(axis=1)].any()


def test_the_mean_leaves_out_the_steps_without_words(tmp_path, states):
    options = {"kind": "causal_lm", "layer": 3, "step": 2, "precision": "float32"}
    rows = feature_rows(options, words=write_words(tmp_path / "a.tsv", WORDS))
    starts = np.array([offset // 2 * 2 for _, _, offset in WORDS])
    assert rows.starts.tolist() == sorted(set(starts))
    np.testing.assert_allclose(rows.vectors, [states[starts == at, 3].mean(axis=0) for at in rows.starts], atol=1e-3)


def test_a_word_that_ends_on_a_border_is_summed_in_the_later_step(tmp_path):
    path = write_words(tmp_path / "a.tsv", [("one", 0, 0.3), ("two", 0.5, 0.6)])
    rows = feature_rows(SMALL | {"pool": "sum", "step": 0.1}, words=path)
    assert np.flatnonzero(rows.vectors.any(axis=1)).tolist() == [3, 6]


@pytest.mark.parametrize("pool", ["sum", "lanczos"])
def test_a_transcript_of_silence_gives_zeros(tmp_path, pool):
    rows = feature_rows(SMALL | {"pool": pool, "step": 2}, words=write_words(tmp_path / "a.tsv", [("{NS}", 0, 6)]))
    assert rows.vectors.shape == (3, 768) and not rows.vectors.any()


def test_segments_that_share_a_word_through_the_filter_are_neighbours():
    reach = feature_reach({"text": parse_feature(SMALL | {"pool": "lanczos", "step": 2}, "text")})
    segments = np.column_stack([np.zeros(20, int), ticks(np.arange(20) * 2.0), ticks(np.arange(1, 21) * 2.0)])
    assert overlapping(segments, int(ticks(reach)))[10].tolist() == [5, 16]


def story_job(root, pool):
    random = np.random.default_rng(0)
    write_words(root / "story.tsv", [(random.choice(TEXT), at, at + 0.9) for at in range(400) if not 50 < at < 70])
    np.save(root / "bold.npy", random.normal(size=(200, 3)))
    write_table(root / "runs.tsv", [{"subject": "01", "run": 1, "bold": "bold.npy", "tr": 2, "stimulus": "story"}])
    write_table(root / "stimuli.tsv", [{"stimulus": "story", "words": "story.tsv"}])
    return {
        "name": "story",
        "study": {"root": str(root)},
        "features": {"text": SMALL | {"pool": pool}},
        "split": {"by": "time", "test": 0.2},
        "models": {"linear": {"kind": "ridge", "pca": 4, "lags": [1, 2, 3, 4]}},
    }


@pytest.mark.parametrize(("pool", "gap"), [("mean", 5), ("sum", 5), ("lanczos", 11)])
def test_the_gap_around_test_rows_covers_the_filter(tmp_path, pool, gap):
    (fit,) = plan_here(story_job(tmp_path, pool))
    assert np.flatnonzero(fit.partition.test)[0] - np.flatnonzero(fit.partition.train)[-1] - 1 == gap


@pytest.mark.parametrize("pool", ["sum", "lanczos"])
def test_a_saved_model_pools_new_words_as_it_was_fitted(tmp_path, pool):
    (fit,) = fit_here(story_job(tmp_path, pool))
    predictor = Predictor(bundle_of(fit))
    path = write_words(tmp_path / "new.tsv", [*WORDS[:5], ("kitchen", 40, 40.5)])
    rows = feature_rows(SMALL | {"pool": pool, "step": 2}, words=path)
    expected = predictor.predict(features={"text": rows.vectors})
    np.testing.assert_allclose(predictor.predict(words=path, tail=False), expected, atol=1e-6)
