"""Runs one case with neuralset 0.4, in its own Python. Prints the seconds from loading the model to the last row."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import transformers
from neuralset import extractors
from neuralset.events import etypes

CHUNK = 30.0  # neuralset gives a sound model its whole event, so it gets the recording in files this long


def run(case: dict) -> np.ndarray:
    kind, path, seconds, step = case["kind"], case["path"], case["seconds"], case["step"]
    common = {"model_name": case["model"], "layers": case["depth"]}
    if kind in ("image", "video"):
        events = [etypes.Video(filepath=path, start=0, timeline="s")]
        if kind == "image":
            extractor = extractors.HuggingFaceImage(event_types="Video", frequency=case["frames"] / step, **common)
        else:
            clip = {"num_frames": case["frames"], "clip_duration": case["window"]}
            extractor = extractors.HuggingFaceVideo(frequency=1 / step, **clip, **common)
    elif kind in ("whisper", "audio"):
        chunks = enumerate(sorted(Path(path).glob("*.wav")))
        events = [etypes.Audio(filepath=str(chunk), start=n * CHUNK, timeline="s") for n, chunk in chunks]
        extractor = (extractors.Whisper if kind == "whisper" else extractors.Wav2Vec)(aggregation="sum", **common)
    else:
        words = json.loads(Path(path).read_text())
        events = [
            etypes.Word(text=word, context=text, start=n, duration=1, timeline="s")
            for n, (word, text) in enumerate(words)
        ]
        extractor = extractors.HuggingFaceText(batch_size=8, **common)
        return np.stack([array.data for array in extractor._get_timed_arrays(events, 0, len(events))])
    return extractor(events, start=0, duration=seconds).numpy()


if __name__ == "__main__":
    case = json.loads(sys.argv[1])
    _ = transformers.GPT2Model  # so that importing is not timed, as on the other side
    start = time.perf_counter()
    run(case)
    print(time.perf_counter() - start)
