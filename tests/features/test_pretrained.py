"""Each kind against its model's own processor and float32 forward pass, on real weights."""

import av
import numpy as np
import pytest
import torch
import transformers

from boldcast.errors import InputError
from boldcast.media.sound import SoundRequest, read_sound
from boldcast.study.words import read_words
from studies import cosines, entry_of, feature_rows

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


def test_causal_lm_gives_each_word_at_least_half_the_context_and_none_of_the_future(real_data):
    name, path = "openai-community/gpt2", real_data / "alice/alice.TextGrid"
    rows = feature_rows({"kind": "causal_lm", "step": 2, "layer": 8, "context": 129}, words=path)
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
        ({"kind": "causal_lm", "context": 2048}, "at most 1024"),
        ({"kind": "causal_lm", "model": "google-bert/bert-base-uncased"}, "sees later words"),
        ({"kind": "causal_lm", "model": "no/such/folder"}, "is not a folder"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_its_weights_load(options, message):
    with pytest.raises(InputError, match=message):
        entry_of(options | {"step": 2})
