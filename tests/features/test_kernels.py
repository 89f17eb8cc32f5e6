"""The fast layers are used where they are right, and the public path where they are not."""

import copy

import pytest
import torch
import transformers
from torch import nn
from transformers.activations import ACT2FN

from boldcast import devices
from boldcast.features.networks import cpu_attention, cpu_kernels
from boldcast.features.networks.mapped_weights import MappedWeights
from boldcast.features.networks.precision import Precision
from boldcast.media.sound import SoundRequest, read_sound
from studies import CPU, cosines, feature_rows

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def fresh_checks():
    devices.has_fast_product.cache_clear()
    with torch.no_grad(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield
    devices.has_fast_product.cache_clear()


@pytest.fixture
def bfloat16_kernel(monkeypatch):
    """On a processor for which oneDNN has no bfloat16, its float32 kernel stands in, with the same rounding."""
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return
    reorder, kernel = torch.ops.mkldnn._reorder_linear_weight, torch.ops.mkldnn._linear_pointwise

    def rounded(values, weight, bias, *activation):
        return kernel(values.float(), weight, None if bias is None else bias.float(), *activation).to(values.dtype)

    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_linear_weight", lambda weight, rows: reorder(weight.float(), rows))
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", rounded)


@pytest.fixture(params=["absent", "raises", "wrong", "ignores the activation"])
def broken_kernel(request, bfloat16_kernel, monkeypatch):
    """Stands in for a torch whose private kernel has changed."""
    kernel = torch.ops.mkldnn._linear_pointwise
    changed = {
        "raises": lambda *args: kernel(*args[:-1]),
        "wrong": lambda *args: kernel(*args).flip(-1),
        "ignores the activation": lambda *args: kernel(*args[:3], "none", [], ""),
    }
    if request.param == "absent":
        monkeypatch.setattr(torch.ops, "mkldnn", object())
    else:
        monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", changed[request.param])


def small_model(name):
    """A model with weights large enough that its feed-forward blocks matter, and an input for it."""
    tokens = torch.randint(50, (2, 20))
    if name == "bert":
        model, values = transformers.BertModel(transformers.BertConfig(vocab_size=50, **SIZES)), tokens
    elif name == "gpt2":
        model, values = transformers.GPT2Model(transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2)), tokens
    elif name == "clip":
        model = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(image_size=16, patch_size=4, **SIZES))
        values = torch.randn(2, 3, 16, 16)
    else:
        sizes = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 64}
        config = transformers.WhisperConfig(
            max_source_positions=10, decoder_layers=0, decoder_attention_heads=2, **sizes
        )
        model, values = transformers.WhisperModel(config).encoder, torch.randn(2, 80, 20)
    for part in model.modules():
        if isinstance(part, nn.Linear | transformers.Conv1D):
            part.weight.normal_(std=0.15)
    return model.eval(), values


def in_bfloat16(model, values):
    """A converted copy of the model, which must give the original's output."""
    fast, precision = copy.deepcopy(model), Precision(CPU, torch.bfloat16)
    precision.place(precision.plan(fast), CPU, MappedWeights(fast.parameters()))
    with precision.active():
        found = fast(values)[0].float()
    assert torch.cosine_similarity(found, model(values)[0], dim=-1).min() > 0.999
    return fast


def activations_in(model):
    return sum(type(part) in cpu_kernels.FUSIONS for part in model.modules())


@pytest.mark.parametrize("name", ["bert", "gpt2", "clip", "whisper"])
def test_the_installed_libraries_take_every_fast_path(bfloat16_kernel, name):
    model, values = small_model(name)
    fast = in_bfloat16(model, values)
    assert (activations_in(model), activations_in(fast)) == (2, 0)
    layers = [part for part in fast.modules() if isinstance(part, nn.Linear | nn.Conv1d | transformers.Conv1D)]
    assert all("forward" in vars(layer) for layer in layers)
    assert devices.has_fast_product() and cpu_attention.blocked_attention_works()


@pytest.mark.parametrize("name", ["gpt2", "clip"])
def test_a_broken_kernel_is_not_used(broken_kernel, name):
    assert activations_in(in_bfloat16(*small_model(name))) == 2
    left, right = torch.randn(40, 50), torch.randn(50, 60)
    torch.testing.assert_close(devices.product(left, right), left @ right, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("precision", "lowest"), [("auto", 0.999), ("float32", 0.999999)])
def test_features_equal_the_reference_with_a_broken_kernel(broken_kernel, real_data, tmp_path, precision, lowest):
    """wav2vec 2 is not compared with float32 on its first input, and it has a float32 part among 16-bit ones."""
    config = transformers.Wav2Vec2Config(conv_dim=[32] * 7, initializer_range=0.1, **SIZES)
    model, processor = transformers.Wav2Vec2Model(config).eval(), transformers.Wav2Vec2FeatureExtractor()
    for part in (model, processor):
        part.save_pretrained(tmp_path / "mine")
    path = real_data / "media/obama_speech.mp4"
    options = {"kind": "audio", "model": "mine", "step": 2, "window": "step", "layer": 2, "precision": precision}
    sound = next(read_sound(path, [[SoundRequest(2, 4, 16000)]]))[0].samples
    expected = model(**processor(sound, sampling_rate=16000, return_tensors="pt")).last_hidden_state[0].mean(0)
    assert cosines(feature_rows(options, video=path).vectors[1], expected) > lowest


class Rewired(nn.Module):
    """Has the layers of a feed-forward block, under the usual names."""

    def __init__(self, activation, wiring):
        super().__init__()
        self.fc1, self.activation_fn, self.fc2 = nn.Linear(32, 32), ACT2FN[activation], nn.Linear(32, 32)
        self.wiring = wiring

    def forward(self, values):
        first, activation, second = self.fc1, self.activation_fn, self.fc2
        if self.wiring == "activation last":
            return activation(second(first(values)))
        if self.wiring == "activation twice":
            return activation(second(activation(first(values))))
        if self.wiring == "gated":
            return second(activation(first(values)) * first(values))
        if self.wiring == "reads the weights":
            return second(activation(nn.functional.linear(values, first.weight, first.bias)))
        return second(activation(first(values)))


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "quick_gelu"])
@pytest.mark.parametrize("wiring", ["activation last", "activation twice", "gated", "reads the weights"])
def test_a_block_that_is_wired_otherwise_keeps_its_activation(bfloat16_kernel, activation, wiring):
    model = nn.Sequential(Rewired(activation, "as usual"), Rewired(activation, wiring))
    assert [activations_in(block) for block in in_bfloat16(model, torch.randn(1, 8, 32))] == [0, 1]


def test_wrong_attention_and_convolutions_are_not_used(monkeypatch):
    convolve = torch.conv2d
    monkeypatch.setattr(torch, "conv2d", lambda *args: -convolve(*args))
    monkeypatch.setattr(torch, "bmm", lambda left, right: -(left @ right))
    assert not cpu_attention.blocked_attention_works()
    assert "forward" not in vars(in_bfloat16(*small_model("whisper")).conv1)


@pytest.mark.parametrize("is_causal", [False, True])
def test_heads_that_share_their_keys_take_the_fast_attention(monkeypatch, is_causal):
    query, (key, value) = torch.randn(2, 6, 140, 16), torch.randn(2, 2, 2, 140, 16)
    attend, multiply, products = nn.functional.scaled_dot_product_attention, torch.bmm, []
    monkeypatch.setattr(torch, "bmm", lambda *args: products.append(args) or multiply(*args))
    with torch.autocast("cpu", torch.bfloat16), cpu_attention.BlockedAttention():
        found = attend(query, key, value, is_causal=is_causal, enable_gqa=True)
    assert products
    assert cosines(found.float(), attend(query, key, value, is_causal=is_causal, enable_gqa=True)).min() > 0.999


def test_the_fast_product_is_never_given_a_slice(monkeypatch):
    """oneDNN would take a kernel that is a thousand times slower."""
    weights, linear = [], devices._linear
    assert devices.has_fast_product()
    monkeypatch.setattr(devices, "_linear", lambda values, weight: weights.append(weight) or linear(values, weight))
    left, whole = torch.randn(40, 50), torch.randn(120, 120)
    for right in (whole[:50, :60], whole.T[:50, :60], whole[:100:2, ::2]):
        torch.testing.assert_close(devices.product(left, right), left @ right, atol=1e-4, rtol=1e-4)
    assert len(weights) == 3 and all(each.is_contiguous() or each.T.is_contiguous() for each in weights)
