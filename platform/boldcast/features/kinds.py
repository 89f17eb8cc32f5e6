"""The built-in kinds of feature."""

from typing import Any

from boldcast.features.extractor import Extractor
from boldcast.options import parse_kind

KINDS = {
    kind: f"boldcast.features.extractors.{kind}:{name}"
    for kind, name in {
        "xclip": "XClip",
        "video": "VideoModel",
        "image": "ImageModel",
        "face": "Face",
        "luminance": "Luminance",
        "whisper": "Whisper",
        "audio": "AudioModel",
        "mfcc": "Mfcc",
        "envelope": "Envelope",
        "bert": "Bert",
        "causal_lm": "CausalLm",
        "sentence": "Sentence",
        "word_rate": "WordRate",
        "signal": "ResampledSignal",
        "precomputed": "Precomputed",
    }.items()
}


def parse_feature(given: Any, where: str) -> Extractor:
    """Build a feature from its options in a job file. `where` is their dotted key, for messages."""
    return parse_kind(Extractor, KINDS, given, where)
