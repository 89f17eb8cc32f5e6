"""Each kind against its model's own processor and float32 forward pass, on real weights."""

import av
import numpy as np
import pytest
import scipy.fft
import torch
import transformers
from transformers import audio_utils

from boldcast.errors import InputError
from boldcast.media.sound import SoundRequest, read_sound
from boldcast.study.words import read_words
from studies import cosines, entry_of, feature_rows, store_features, write_words

TR = 1.49
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def frames_showing(path, times):
    """Full-size frames from a plain forward decode."""
    with av.open(path) as media:
        frames = list(media.decode(video=0))
    at = np.searchsorted([frame.time for frame in frames], times + 0.0005, side="right") - 1
    return [frames[index].to_ndarray(format="rgb24") for index in at]


def waveform(path, seconds):
    return next(read_sound(path, [[SoundRequest(0, seconds, 16000)]]))[0].samples


def test_xclip(real_data):
    name, path = "microsoft/xclip-base-patch32", real_data / "media/obama_speech.mp4"
    rows = feature_rows({"kind": "xclip", "step": TR, "layer": [11, 12, 3]}, video=path)
    model, processor = (
        transformers.XCLIPModel.from_pretrained(name),
        transformers.AutoImageProcessor.from_pretrained(name),
    )
    for step in (0, 3, 5):
        frames = frames_showing(path, (step + (np.arange(8) + 0.5) / 8) * TR)
        pixels = processor(frames, return_tensors="pt")["pixel_values"][0]
        states = model.vision_model(pixels, output_hidden_states=True).hidden_states
        expected = [states[layer].mean(1).amax(0) for layer in (11, 12, 3)]
        assert cosines(rows.vectors[step].reshape(3, -1), np.stack(expected)).min() > 0.999


@pytest.mark.parametrize("window", [None, "step"])
def test_whisper_pools_only_each_steps_own_frames(real_data, window):
    name = "openai/whisper-base"
    path = real_data / ("media/obama_speech.mp4" if window else "media/tears-of-steel.webm")
    rows = feature_rows({"kind": "whisper", "step": 2, "layer": [3, 6], "window": window}, video=path)
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    processor, sound = transformers.AutoFeatureExtractor.from_pretrained(name), waveform(path, 90)
    for step in (0, 3) if window else (0, 16, 34):
        start, length = (2 * step, 2) if window else (2 * step // 30 * 30, 30)
        mel = processor(sound[start * 16000 : (start + length) * 16000], sampling_rate=16000, return_tensors="pt")
        states = encoder(mel["input_features"], output_hidden_states=True).hidden_states
        first = (2 * step - start) * 50
        expected = [states[layer][0, first : first + 100].mean(0) for layer in (3, 6)]
        assert cosines(rows.vectors[step].reshape(2, -1), np.stack(expected)).min() > 0.999


def test_causal_lm_gives_each_word_the_context_less_a_stride_and_none_of_the_future(real_data):
    name, path = "openai-community/gpt2", real_data / "alice/alice.TextGrid"
    rows = feature_rows({"kind": "causal_lm", "step": 2, "layer": 8, "context": 129, "stride": 64}, words=path)
    model, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    words = read_words(path)
    for row in (0, 1, 100, np.searchsorted(rows.starts, 600), len(rows) - 1):
        expected = []
        for word in np.flatnonzero((words.offsets >= rows.starts[row]) & (words.offsets < rows.ends[row])):
            tokens = tokenizer("".join(words.pieces()[: word + 1]))["input_ids"]
            while len(tokens) > 128:
                tokens = tokens[64:]
            states = model(torch.tensor([[tokenizer.bos_token_id, *tokens]]), output_hidden_states=True).hidden_states
            expected.append(states[8][0, -1])
        assert cosines(rows.vectors[row], torch.stack(expected).mean(0)) > 0.999
    assert rows.starts[0] == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "whisper", "layer": 7}, "has 6 blocks"),
        ({"kind": "whisper", "model": "openai-community/gpt2"}, "is a gpt2 model"),
        ({"kind": "video", "model": "facebook/dinov2-small"}, "use `kind: image`"),
        ({"kind": "sentence", "model": "openai-community/gpt2"}, "how to pool"),
        ({"kind": "causal_lm", "context": 2048}, "at most 1024"),
        ({"kind": "causal_lm", "model": "google-bert/bert-base-uncased"}, "sees later words"),
        ({"kind": "causal_lm", "model": "no/such/folder"}, "is not a folder"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_its_weights_load(options, message):
    with pytest.raises(InputError, match=message):
        entry_of(options | {"step": 2})


@pytest.mark.parametrize(
    ("name", "options", "layers"),
    [
        ("facebook/dinov2-small", {"layer": [6, -1]}, [6, 12]),
        ("facebook/dinov2-small", {"pool": "cls"}, [12]),
        ("google/vit-base-patch16-224", {"layer": 4}, [4]),
        ("microsoft/resnet-50", {}, [-1]),
    ],
)
def test_image_models(real_data, name, options, layers):
    path = real_data / "media/obama_speech.mp4"
    rows = feature_rows({"kind": "image", "model": name, "step": 3, "frames": 2} | options, video=path)
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(
        frames_showing(path, np.array([3.75, 5.25])), return_tensors="pt"
    )
    states = transformers.AutoModel.from_pretrained(name)(**pixels, output_hidden_states=True).hidden_states
    tokens = [state.flatten(2).mT if state.ndim == 4 else state for state in (states[layer] for layer in layers)]
    expected = [each[:, 0].mean(0) if "pool" in options else each.mean((0, 1)) for each in tokens]
    assert cosines(rows.vectors[1].reshape(len(layers), -1), np.stack(expected)).min() > 0.999


def test_vjepa2_sees_a_clip_that_ends_with_the_step(real_data):
    name, path = "facebook/vjepa2-vitl-fpc64-256", real_data / "media/obama_speech.mp4"
    rows = feature_rows({"kind": "video", "step": 4.5, "frames": 4, "window": 2, "layer": [8, 24]}, video=path)
    frames = np.stack(frames_showing(path, np.array([2.75, 3.25, 3.75, 4.25])))
    pixels = transformers.AutoVideoProcessor.from_pretrained(name)(frames, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(name)(
        **pixels, skip_predictor=True, output_hidden_states=True
    ).hidden_states
    assert cosines(rows.vectors[0].reshape(2, -1), torch.cat([states[8].mean(1), states[24].mean(1)])).min() > 0.999


def test_videomae_from_a_folder_with_random_weights(real_data, tmp_path):
    sizes = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 128}
    model = transformers.VideoMAEModel(transformers.VideoMAEConfig(num_frames=4, **sizes)).eval()
    processor, path = transformers.VideoMAEImageProcessor(), real_data / "media/obama_speech.mp4"
    for part in (model, processor):
        part.save_pretrained(tmp_path / "mine")
    rows = feature_rows({"kind": "video", "model": "mine", "step": 4}, video=path)
    pixels = processor(frames_showing(path, np.arange(4.5, 8)), return_tensors="pt")
    assert cosines(rows.vectors[1], model(**pixels, output_hidden_states=True).hidden_states[3][0].mean(0)) > 0.999


@pytest.mark.parametrize(
    ("name", "layers"), [("facebook/wav2vec2-base-960h", [0, 8, 12]), ("nvidia/parakeet-ctc-0.6b", [23])]
)
def test_speech_encoders_on_a_trailing_window(real_data, name, layers):
    path = real_data / "media/obama_speech.mp4"
    rows = feature_rows({"kind": "audio", "model": name, "step": 2, "window": 5, "layer": layers}, video=path)
    model = transformers.AutoModelForCTC.from_pretrained(name, dtype=torch.float32)
    model = model.encoder if "parakeet" in name else model.wav2vec2
    processor, sound = transformers.AutoFeatureExtractor.from_pretrained(name), waveform(path, 8)
    for step, (start, end) in {0: (0, 2), 3: (3, 8)}.items():
        inputs = processor(sound[start * 16000 : end * 16000], sampling_rate=16000, return_tensors="pt")
        states = model(**inputs, output_hidden_states=True).hidden_states
        expected = torch.cat([states[layer].mean(1) for layer in layers])
        assert cosines(rows.vectors[step].reshape(len(layers), -1), expected).min() > 0.999


def test_a_sentence_transformers_sound_model_pools_itself(real_data, tmp_path):
    from sentence_transformers import SentenceTransformer

    path, model = real_data / "media/obama_speech.mp4", SentenceTransformer("facebook/wav2vec2-base-960h")
    model.save(str(tmp_path / "mine"))
    rows = feature_rows({"kind": "audio", "model": "mine", "step": 2, "window": 3}, video=path)
    expected = model.encode([{"array": waveform(path, 6)[48000:], "sampling_rate": 16000}])
    assert cosines(rows.vectors[2], expected[0]) > 0.999


@pytest.fixture
def opening_of_alice(real_data, tmp_path):
    words = read_words(real_data / "alice/alice.TextGrid")
    return write_words(tmp_path / "w.tsv", list(zip(words.text, words.onsets, words.offsets, strict=True))[:120])


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_bert_sees_the_last_tokens_up_to_each_step(opening_of_alice, name):
    rows = feature_rows(
        {"kind": "bert", "model": name, "step": 4, "context": 64, "layer": [7, 12]}, words=opening_of_alice
    )
    model, words = transformers.AutoModel.from_pretrained(name), read_words(opening_of_alice)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, truncation_side="left")
    for row in (1, len(rows) - 1):
        before, through = (
            "".join(words.pieces()[: (words.offsets < time).sum()]) for time in (rows.starts[row], rows.ends[row])
        )
        own = len(tokenizer.tokenize(through)) - len(tokenizer.tokenize(before))
        states = model(
            **tokenizer(through, truncation=True, max_length=64, return_tensors="pt"), output_hidden_states=True
        )
        expected = torch.stack([states.hidden_states[layer][0, -own - 1 : -1].mean(0) for layer in (7, 12)])
        assert cosines(rows.vectors[row].reshape(2, -1), expected).min() > 0.999


def test_sentence_embeds_the_words_of_a_trailing_window(opening_of_alice):
    from sentence_transformers import SentenceTransformer

    rows, words = feature_rows({"kind": "sentence", "step": 2}, words=opening_of_alice), read_words(opening_of_alice)
    texts = [
        "".join(np.array(words.pieces())[(words.offsets >= end - 10) & (words.offsets < end)]) for end in rows.ends
    ]
    expected = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)
    assert rows.starts[0] == 20 and cosines(rows.vectors, expected).min() > 0.999


def test_a_qwen_shaped_model_that_16_bits_would_spoil_falls_back_to_float32(opening_of_alice, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    torch.manual_seed(0)
    model = transformers.Qwen2Model(
        transformers.Qwen2Config(vocab_size=len(tokenizer), initializer_range=2.0, **sizes)
    ).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "mine")
    words = read_words(opening_of_alice)
    rows = feature_rows({"kind": "causal_lm", "model": "mine", "step": 0.02, "layer": 3}, words=opening_of_alice)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "mine")
    tokens = [tokenizer.bos_token_id, *tokenizer("".join(words.pieces()))["input_ids"]]
    assert cosines(rows.vectors[-1], model(torch.tensor([tokens])).last_hidden_state[0, -1]) > 0.99999


def test_a_checkpoint_with_missing_weights_is_refused(real_data, tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2))
    model.config.num_hidden_layers = 2
    for part in (model, transformers.ViTImageProcessor()):
        part.save_pretrained(tmp_path / "mine")
    entry = entry_of({"kind": "image", "model": "mine", "step": 4}, video=real_data / "media/obama_speech.mp4")
    assert "lacks the weights" in store_features([entry])[0]


def test_mfcc_equals_the_textbook_computation(real_data):
    path = real_data / "media/obama_speech.mp4"
    rows = feature_rows({"kind": "mfcc", "step": 2, "coefficients": 30}, video=path)
    sound = next(read_sound(path, [[SoundRequest(2, 4, 22050)]]))[0].samples
    bank = audio_utils.mel_filter_bank(1025, 128, 0, 11025, 22050, norm="slaney", mel_scale="slaney")
    window = audio_utils.window_function(2048)
    mel = audio_utils.spectrogram(
        sound, window, 2048, 512, power=2, pad_mode="constant", mel_filters=bank, log_mel="dB", db_range=80
    )
    np.testing.assert_allclose(rows.vectors[1], scipy.fft.dct(mel, axis=0, norm="ortho")[:30].mean(1), atol=0.01)
