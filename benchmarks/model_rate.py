"""Model time against the device's matrix-product rate at the same precision.

It uses random weights at the real sizes, and needs neither Ray nor a network, so it suits an offline GPU host.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from torch.utils.flop_counter import FlopCounterMode

from boldcast.devices import best_device, fast_dtype
from boldcast.features.kinds import parse_feature
from harness import best_of, print_header, print_row, scratch_folder
from random_networks import block_sizes
from studies import facts

PICTURES = {"size": 224, "crop_size": 224, "do_center_crop": True}
WHISPER_BASE = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048}


def xclip_large() -> hf.XCLIPModel:
    """X-CLIP-L/14's vision tower. The other parts are never run, so they are left small."""
    vision = block_sizes(1024, 24) | {"patch_size": 14}
    return hf.XCLIPModel(hf.XCLIPConfig(text_config=block_sizes(64, 1), vision_config=vision))


# Options, model, processor, one input, and how many make a batch on one core.
CASES = {
    "X-CLIP-B/32": (
        {"kind": "xclip"},
        lambda: hf.XCLIPModel(hf.XCLIPConfig()),
        None,
        np.zeros((8, 224, 224, 3), np.uint8),
        4,
    ),
    "X-CLIP-L/14": ({"kind": "xclip"}, xclip_large, None, np.zeros((8, 224, 224, 3), np.uint8), 1),
    "DINOv2-small": (
        {"kind": "image"},
        lambda: hf.Dinov2Model(hf.Dinov2Config(hidden_size=384, num_attention_heads=6, patch_size=14)),
        None,
        np.zeros((224, 224, 3), np.uint8),
        13,
    ),
    "V-JEPA 2 L, 16 frames": (
        {"kind": "video", "frames": 16},
        lambda: hf.VJEPA2Model(hf.VJEPA2Config()),
        None,
        np.zeros((16, 256, 256, 3), np.uint8),
        1,
    ),
    "V-JEPA 2 L, 64 frames": (
        {"kind": "video"},
        lambda: hf.VJEPA2Model(hf.VJEPA2Config()),
        None,
        np.zeros((64, 256, 256, 3), np.uint8),
        1 / 8,
    ),
    "Whisper-base": (
        {"kind": "whisper"},
        lambda: hf.WhisperModel(hf.WhisperConfig(**WHISPER_BASE, decoder_layers=1, decoder_attention_heads=8)),
        hf.WhisperFeatureExtractor,
        np.zeros(480_000, np.float32),
        1,
    ),
    "wav2vec 2 base": (
        {"kind": "audio", "layer": 12},
        lambda: hf.Wav2Vec2Model(hf.Wav2Vec2Config()),
        hf.Wav2Vec2FeatureExtractor,
        np.zeros(480_000, np.float32),
        1,
    ),
    "GPT-2": ({"kind": "causal_lm", "layer": 8}, lambda: hf.GPT2Model(hf.GPT2Config()), None, np.zeros(512, int), 3),
}
GPU_BATCH_FACTOR = 16
GPU_ONLY = ("X-CLIP-L/14", "V-JEPA 2 L, 64 frames")


def product_rate(device: torch.device) -> float:
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=device, dtype=fast_dtype(device))
    return 2 * size**3 / best_of(10, lambda: matrix @ matrix)[0]


@torch.no_grad()
def measure(name: str, folder: Path, device: torch.device, peak: float) -> None:
    options, build, processor, example, count = CASES[name]
    build().save_pretrained(folder)
    (processor() if processor else hf.BitImageProcessor(**PICTURES)).save_pretrained(folder)
    (folder / "vocab.txt").touch()
    extractor = parse_feature(options | {"model": str(folder), "step": 1.49}, name).pinned(folder, facts())
    count = math.ceil(count * (GPU_BATCH_FACTOR if device.type == "cuda" else torch.get_num_threads()))
    batch = torch.from_numpy(np.random.default_rng(0).uniform(0, 255, (count, *example.shape)).astype(example.dtype))
    fast, plain = (extractor.model_copy(update={"precision": choice}).load(device) for choice in ("auto", "float32"))
    extractor.states(fast, batch)
    seconds, states = best_of(3, lambda: extractor.states(fast, batch))
    packed_linear = {torch.ops.mkldnn._linear_pointwise: lambda x, w, *_, out_shape: 2 * np.prod(out_shape) * x[-1]}
    with FlopCounterMode(display=False, custom_mapping=packed_linear) as counter:
        extractor.states(fast, batch)
    cosine = torch.cosine_similarity(states[0][:1].mean(1), extractor.states(plain, batch[:1])[0].mean(1)).min()
    rate = counter.get_total_flops() / seconds
    share = f"{rate / peak:.0%}{'' if rate / peak >= 0.7 else ' (target 70%, not met)'}"
    print_row([name, f"{1000 * seconds / count:.2f} ms", f"{rate / 1e9:,.0f}", share, f"{cosine:.4f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="on a processor; each model worker has one")
    torch.set_num_threads(parser.parse_args().threads)
    device = best_device()
    peak = product_rate(device)
    print_header(
        "Model", "One input", "GFLOP/s", f"Share of {peak / 1e9:,.0f} in {fast_dtype(device)}", "Cosine with float32"
    )
    for name in (name for name in CASES if device.type == "cuda" or name not in GPU_ONLY):
        with scratch_folder() as folder:
            measure(name, folder, device, peak)


if __name__ == "__main__":
    main()
