"""Extraction leaves the caller's process as it was."""

import json
import os
import subprocess
import sys

import torch

from boldcast.features.networks.facenet import build_facenet
from boldcast.features.networks.process_state import SET_BY_LIBRARIES

CALLER = """
import json, logging, os, sys
from pathlib import Path

import huggingface_hub.utils as hub
import torch
import transformers

from boldcast.errors import Problems
from boldcast.features.catalogue import build_catalogue
from boldcast.features.extraction import Models, extract_here
from boldcast.features.kinds import parse_feature
from boldcast.store.home import Store
from boldcast.study.clock import Stimulus


def state():
    return {
        "environment": dict(os.environ),
        "verbosity": [logging.getLogger(name).level for name in ("transformers", "huggingface_hub", "")],
        "bars": [transformers.logging.is_progress_bar_enabled(), transformers.logging.set_tqdm_hook(None) is None],
        "hub's bars": [hub.are_progress_bars_disabled(name) for name in (None, "mine")],
        "threads": torch.get_num_threads(),
        "random": hash(tuple(torch.get_rng_state().tolist())),
    }


transformers.logging.set_verbosity_info()
hub.disable_progress_bars("mine")
torch.set_num_threads(2)
before, store, film = state(), Store.configured(), Path(sys.argv[1])
features = {
    "sound": {"kind": "audio", "layer": 1},
    "text": {"kind": "sentence"},
    "face": {"kind": "face", "model": "facenet", "detector": "haar", "frames": 1},
    "mfcc": {"kind": "mfcc"},
}
extractors = {key: parse_feature(one | {"step": 5}, key).pinned(Path(), store.facts) for key, one in features.items()}
stimuli = {"film": Stimulus("film", "film", {"video": film, "words": Path("words.tsv")})}
entries = build_catalogue(extractors, stimuli, Path(), store, Problems()).entries()
assert not (failures := extract_here(entries, Models(torch.device("cpu")), store)), failures
assert [len(entry.read()) > 0 for entry in entries] == [True] * len(features)
after = state()

import cv2

assert cv2.getNumThreads() == 3
print(json.dumps([before, after]))
"""


def test_pretrained_features_are_quiet_and_change_nothing_in_the_process(real_data, tmp_path):
    (tmp_path / "facenet").mkdir()
    torch.save(build_facenet().state_dict(), tmp_path / "facenet/weights.pt")
    (tmp_path / "words.tsv").write_text("word\tonset\toffset\nhello\t0\t1\n")
    environment = {name: value for name, value in os.environ.items() if name not in SET_BY_LIBRARIES}
    done = subprocess.run(
        [sys.executable, "-c", CALLER, real_data / "media/obama_speech.mp4"],
        env=environment | {"OPENCV_FOR_THREADS_NUM": "3"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    before, after = json.loads(done.stdout)
    assert after == before
