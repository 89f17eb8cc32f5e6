"""Each paper's job file, on a small simulated study. Only its large pretrained models and its sizes are swapped."""

import csv

import numpy as np
import polars as pl
import pytest

from boldcast.errors import Problems
from boldcast.job.document import preset, presets, read_document
from boldcast.job.schema import read_job
from boldcast.study.arrays import read_series
from boldcast.study.simulated import simulate_study
from studies import fit_here, metrics_of, overall, write_table

NAMES = {"film1": "s01e01a", "film2": "s02e01a", "film3": "s03e01a", "film4": "s04e01a", "film5": "s06e01a"}
NAMES |= {
    "film6": "figures01",
    "story1": "bourne01",
    "story2": "life01",
    "story3": "wolf01",
    "story4": "wheretheressmoke",
}
XCLIP = "{kind: xclip, layer: 1}"
WHISPER = "{kind: whisper, model: openai/whisper-tiny, layer: 1}"
GPT2 = "{kind: causal_lm, layer: 1, context: 32}"
SMALL_DECODERS = [
    f"models.{name}.{key}={value}"
    for name in ("noema", "context_mlp", "mlp", "mindeye_mlp")
    for key, value in {"width": 8, "epochs": 1}.items()
]
SMALL_TEXT = [f"features.gpt2={GPT2}", "features.smollm={kind: causal_lm, layer: 2, context: 32}"]
SMALL = {
    "movie": [
        f"features.video={XCLIP}",
        f"features.audio={WHISPER}",
        "features.text={kind: bert, layer: 1, context: 16}",
        "models.linear.pca=2",
        "models.attention.epochs=2",
    ],
    "encoding": [f"features.sound={WHISPER}", f"features.text={GPT2}"],
    "decoding": [f"features.sound={WHISPER}", f"features.text={GPT2}"],
    "lebel-encoding": [*SMALL_TEXT, "split.test=[wheretheressmoke]"],
    "lebel-decoding": [*SMALL_TEXT, "split.test=[bourne01, life01]", "split.exclude=[wheretheressmoke]"],
    "algonauts-baseline": [],
    "algonauts": [
        f"features.{name}={options}" for name, options in {"video": XCLIP, "audio": WHISPER, "text": GPT2}.items()
    ]
    + ["export=null", "features.frames={kind: image, layer: 1, frames: 1}"]
    + [f"models.{name}.{key}=2" for name in ("temporal", "transformer") for key in ("seeds", "epochs")],
    "lebel": [f"features.text={GPT2}"],
    "conversation": ["bold={}", "features.video={kind: image, layer: 1, frames: 1}"]
    + [
        f"models.{name}.{key}=1"
        for name in ("fusion", "mlp", "lstm", "bilstm", "conv_lstm")
        for key in ("seeds", "epochs")
    ],
    "noema": [
        "bold.average=1",
        f"features.audio={WHISPER}",
        "features.text.model=sentence-transformers/all-MiniLM-L6-v2",
        "features.speech={kind: whisper, model: openai/whisper-tiny, layer: 0}",
        "models.noema.vary={frames: 1, shuffle: each, offset: 0, training_share: 0.5}",
        *SMALL_DECODERS,
    ],
    "noema-laptop": [f"features.audio={WHISPER}", "features.speech.layer=1", "models.noema.epochs=2"],
    "noema-lebel": ["split.test=[bourne01, life01]", "split.exclude=[wheretheressmoke]", *SMALL_DECODERS],
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """With the names, sessions and files that the real datasets have, and two more subjects."""
    root = tmp_path_factory.mktemp("study")
    simulate_study(root, films=6, stories=4, duration=40)
    stimuli, runs = (
        list(csv.DictReader((root / name).read_text().splitlines(), delimiter="\t"))
        for name in ("stimuli.tsv", "runs.tsv")
    )
    for row in stimuli + runs:
        row["stimulus"] = NAMES.get(row["stimulus"], row["stimulus"])
    runs = [row | {"session": 19 + list(NAMES).index(row["run"]) % 5} for row in runs]
    write_table(root / "stimuli.tsv", stimuli)
    others = [row | {"subject": "1" + row["subject"], "bold": row["bold"] + ".parquet"} for row in runs]
    for seed, (row, other) in enumerate(zip(runs, others, strict=True)):
        bold, names = read_series(root / row["bold"])
        noise = 0.1 * np.random.default_rng(seed).normal(size=bold.shape)
        pl.DataFrame(bold + noise, names, orient="row").write_parquet(root / other["bold"])
    write_table(root / "runs.tsv", runs + others)
    for folder in ("visual", "audio", "language"):
        (root / "features" / folder).mkdir(parents=True)
        for name in NAMES.values():
            np.save(root / f"features/{folder}/{name}.npy", np.random.default_rng(0).normal(size=(20, 12)))
    return root


def test_every_preset_is_run_by_a_test():
    assert set(presets()) == {*SMALL, "demo", "alice", "noema-search", "movie-search"}


@pytest.mark.parametrize("name", SMALL)
def test_a_preset_runs(study, monkeypatch, name):
    read_job(preset(name), [], problems := Problems())
    assert not problems
    monkeypatch.setenv("BOLDCAST_HOME", str(study / "home"))  # the presets share their features
    fits = fit_here(preset(name), f"study={{root: {study}}}", *SMALL[name])
    metrics = metrics_of(fits)
    for model in read_document(preset(name))["models"]:
        decodes = next(fit.decodes for fit in fits if fit.name == model)
        assert np.isfinite(overall(metrics, "top10" if decodes else "r", model=model))
    if name == "conversation":
        assert metrics.filter(model="fusion")["variation"].n_unique() == 7 and metrics["subject"].n_unique() == 1
