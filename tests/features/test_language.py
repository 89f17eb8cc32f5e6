"""Language features read the text so far, and nothing that follows."""

import json
from itertools import accumulate

import numpy as np
import pytest
import torch
import transformers

from boldcast.errors import InputError
from boldcast.features import transcription
from boldcast.features.networks import causality
from boldcast.features.networks.tokens import Tokens
from boldcast.store.files import write_json
from boldcast.store.keys import key_of
from boldcast.study.transcripts.transcript import Piece
from boldcast.study.words import read_words
from studies import cosines, entry_of, facts, feature_rows, store_features, write_words

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
# A bar marks where one timed piece ends and the next begins.
BROKEN = "I| do|n't| like| th|e|se| pie|ces|.|.|.| き|ょ|う|の|天|気|は|い|い| a<|endoftext|>b| [SEP],| was|n't| it"


def write_pieces(path, text):
    """One piece in each second."""
    pieces = text.replace("<|endoftext|>", "\0").split("|")
    pieces = [piece.replace("\0", "<|endoftext|>") for piece in pieces]
    words = [{"word": piece, "start": at, "end": at + 0.5} for at, piece in enumerate(pieces)]
    path.write_text(json.dumps({"text": "".join(pieces), "words": words}))
    return path, list(accumulate(pieces))


def small_model(folder, model_type, tokenizer_name, **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **SIZES | settings)
    model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return model, tokenizer


def encode(tokenizer, text):
    return tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]


@pytest.mark.parametrize("name", [GPT2, BERT, pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.slow)])
def test_the_tokens_up_to_each_piece_are_those_of_the_text_so_far(tmp_path, name):
    path, texts = write_pieces(tmp_path / "a.json", "| ".join([BROKEN] * 4))
    tokens = Tokens(tokenizer := transformers.AutoTokenizer.from_pretrained(name), read_words(path))
    for count, text in enumerate(texts, 1):
        shared, ending = tokens.until(count)
        assert tokens.ids[:shared] + ending == encode(tokenizer, text)
    assert not {tokenizer.eos_token_id, tokenizer.sep_token_id} & {*tokens.ids}


@pytest.mark.parametrize(("context", "stride"), [(128, None), (4, 1)])
def test_causal_lm_gives_the_last_state_of_the_text_so_far(tmp_path, context, stride):
    model, tokenizer = small_model(tmp_path / "mine", "gpt2", GPT2)
    path, texts = write_pieces(tmp_path / "a.json", BROKEN)
    options = {"model": "mine", "layer": 2, "context": context, "stride": stride, "precision": "float32"}
    rows = feature_rows({"kind": "causal_lm", "step": 1} | options, words=path)
    inputs = [[tokenizer.bos_token_id, *encode(tokenizer, text)[1 - context :]] for text in texts]
    expected = [model(torch.tensor([tokens])).last_hidden_state[0, -1] for tokens in inputs]
    np.testing.assert_allclose(rows.vectors, torch.stack(expected), atol=1e-4)


def test_a_row_of_bert_is_the_same_without_the_rest_of_the_transcript(tmp_path):
    small_model(tmp_path / "mine", "bert", BERT)
    options = {"kind": "bert", "model": "mine", "step": 1, "context": 8, "precision": "float32"}
    whole = feature_rows(options, words=write_pieces(tmp_path / "a.json", BROKEN)[0])
    for count in (2, 5, 6, 8):
        path, _ = write_pieces(tmp_path / "a.json", "|".join(BROKEN.split("|")[:count]))
        np.testing.assert_allclose(feature_rows(options, words=path).vectors, whole.vectors[:count], atol=1e-5)


@pytest.mark.slow
def test_sentence_keeps_the_latest_words_of_a_window_that_is_too_long(tmp_path):
    from sentence_transformers import SentenceTransformer

    words = ["rain"] * 300 + ["music", "a[SEP]b"] * 20
    path = write_words(tmp_path / "a.tsv", [(word, at / 100, at / 100) for at, word in enumerate(words)])
    rows, model = feature_rows({"kind": "sentence", "step": 4}, words=path), SentenceTransformer(MINILM)
    text = " ".join(["rain"] * (model.max_seq_length - 2 - 20 * 6) + ["music a [ sep ] b"] * 20)
    assert cosines(rows.vectors[0], model.encode(text)) > 0.9995


@pytest.mark.parametrize("kind", ["bert", "sentence"])
def test_a_language_that_the_model_cannot_spell_is_refused(tmp_path, kind):
    path, _ = write_pieces(tmp_path / "a.json", "|".join("今晚餐厅很热闹"))
    (failure,) = store_features([entry_of({"kind": kind, "model": MINILM, "step": 2}, words=path)])
    assert "vocabulary lacks" in failure


def test_wordpiece_reads_a_long_text_without_spaces(tmp_path):
    path, _ = write_pieces(tmp_path / "a.json", "|".join(["あさ", "の", "そら"] * 60))
    tokens = Tokens(tokenizer := transformers.AutoTokenizer.from_pretrained(BERT), read_words(path))
    assert tokenizer.unk_token_id not in tokens.ids


@pytest.mark.parametrize("name", [MINILM, "google-t5/t5-small"])
def test_a_well_known_two_way_model_is_refused_by_its_settings(name):
    with pytest.raises(InputError, match="sees later words"):
        entry_of({"kind": "causal_lm", "model": name, "step": 2})


@pytest.mark.parametrize(
    ("model_type", "settings", "is_causal"),
    [
        ("convbert", {"embedding_size": 32}, False),
        ("llama", {"is_causal": False}, False),
        ("bert", {"is_decoder": True}, True),
    ],
)
def test_any_other_model_is_tried_and_its_stored_rows_are_not_trusted(tmp_path, model_type, settings, is_causal):
    small_model(tmp_path / "mine", model_type, BERT, **settings)
    path, _ = write_pieces(tmp_path / "a.json", "she| reached| the| bank")
    entry = entry_of({"kind": "causal_lm", "model": "mine", "step": 2}, words=path)
    assert entry.path.stem != key_of(facts().content_key(path), entry.steps.first, entry.steps.stop)
    failures = store_features([entry])
    assert entry.is_complete == is_causal
    assert ["sees later words" in failure for failure in failures] == [True] * (not is_causal)


def test_gpt2_on_plain_words_has_no_corrections_in_its_key(tmp_path):
    path, _ = write_pieces(tmp_path / "a.json", "she| left|,| then")
    entry = entry_of({"kind": "causal_lm", "step": 2}, words=path)
    assert entry.path.stem == key_of(facts().content_key(path), entry.steps.first, entry.steps.stop)
    assert entry.extractor.corrections(write_words(tmp_path / "b.tsv", [("do", 0, 1), ("n't", 1, 2)]), facts())


@pytest.mark.slow
@pytest.mark.parametrize("model_type", sorted(causality.DECODERS | causality.ENCODERS))
def test_the_architectures_that_are_taken_on_trust(model_type):
    config = transformers.AutoConfig.for_model(model_type).to_dict()
    small = SIZES | {"vocab_size": 99, "pad_token_id": 0}
    special = {"num_key_value_heads": 2, "head_dim": 16, "rotary_dim": 8, "num_experts": 8, "num_local_experts": 8}
    small |= {key: value for key, value in special.items() if key in config}
    small |= {
        "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
        "codegen": {"num_attention_heads": 4},
        "longformer": {"attention_window": 8},
        "xlnet": {"d_head": 16},
        "mobilebert": {"intra_bottleneck_size": 16, "embedding_size": 16},
    }.get(model_type, {})
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **small))
    assert causality.looks_ahead(model, [1, 2], 512) == (model_type in causality.ENCODERS)


@pytest.mark.parametrize("text", ["a| well|-known| it|'s", "今天|天气| OK", "plain| words| alone."])
def test_whispers_own_spacing_survives_its_transcript_file(tmp_path, text):
    pieces = [Piece(at, at + 1, piece.strip(), piece[0] == " ") for at, piece in enumerate(text.split("|"))]
    write_json(path := tmp_path / "a.json", document := transcription._document(pieces))
    assert "".join(read_words(path).pieces()) == text.replace("|", "")
    assert ("text" in document) != text.startswith("plain")
