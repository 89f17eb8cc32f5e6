"""Whole jobs through the Python interface, on a real Ray and a real MLflow."""

import json

import numpy as np
import polars as pl
import pytest
import torch

import boldcast
from boldcast.study.words import read_words
from registered import open_client
from studies import overall, planted_study, read_metrics, write_table, write_words

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_a_job_is_tracked_registered_and_repeatable_from_its_record(tmp_path, monkeypatch):
    subject = "=<b>/.."
    job = planted_study(tmp_path, subjects=["01", "x"])
    runs = tmp_path / "runs.tsv"
    header, *rows = runs.read_text().replace("\nx\t", f"\n{subject}\t").splitlines()
    runs.write_text("\n".join([f"{header}\trows", *rows, "01\tnew\t\t2\ts4\t\t\t75"]))
    job["models"]["net"] = {"kind": "attention", "epochs": 4, "seeds": 2}
    results = boldcast.run(job, "out")

    metrics = read_metrics("out")
    assert " ".join(metrics.columns) == "model variation subject fold seed split condition group metric value"
    assert set(metrics["subject"]) == {"01", "'" + subject}
    assert set(metrics.select("condition", "group").rows()) == {("all", "all"), ("a", "all"), ("all", "s4")}
    scores = pl.read_parquet("out/scores.parquet")
    assert scores.filter(model="linear")["r"].mean() == pytest.approx(overall(metrics, "r", model="linear"))
    assert "<b>" not in (results.folder / "report.html").read_text()

    features = {name: np.load(tmp_path / f"data/{name}_s4.npy") for name in "ab"}
    predicted = boldcast.load("planted-linear-01").predict(features=features)
    np.testing.assert_allclose(np.load("out/predictions/linear/01/new.npy"), predicted[:75], atol=1e-5)

    client = open_client()
    experiment = client.get_experiment_by_name("planted").experiment_id
    (net,) = client.search_runs([experiment], "params.model = 'net' and params.subject = '01' and params.seed = '1'")
    assert net.data.metrics["test_r"] == pytest.approx(overall(metrics, "r", model="net", subject="01", seed=1))
    assert len(client.get_metric_history(net.info.run_id, "loss")) == 4
    assert boldcast.run(job, "out").models == results.models
    assert set(results.models.values()) == {1} and len(results.models) == 4
    assert len(client.search_runs([experiment])) == 1 + 2 * 3

    changed = boldcast.run(job, "changed", ["models.linear.pca=2"])
    client.set_registered_model_alias("planted-linear-01", "best", "1")
    assert (changed.models["planted-linear-01"], changed.models["planted-net-01"]) == (2, 1)
    assert [boldcast.load(f"planted-linear-01{choice}").version for choice in ("", "@best", "/1")] == [2, 1, 1]
    with pytest.raises(boldcast.InputError, match="did you mean 'planted-linear-01'"):
        boldcast.load("planted-linaer-01")

    monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / "elsewhere"))
    again = boldcast.run("out/job.yaml", "again")
    np.testing.assert_allclose(again.metrics["value"], results.metrics["value"], atol=1e-6)


def test_alice_is_predicted_from_its_words_and_not_from_shifted_ones(real_data, repository, tmp_path):
    results = boldcast.run(repository / "jobs/alice.yaml")
    assert overall(results.metrics, "r") >= 0.12
    assert results.notes == ["subject s33 is left out: every target is constant or NaN"]
    assert len(results.models) == 27

    words = read_words(real_data / "alice/alice.TextGrid")
    onsets = (words.onsets - 20 + 240) % 722 + 20
    write_words(tmp_path / "words.tsv", zip(words.text, onsets, onsets + words.offsets - words.onsets, strict=True))
    write_table(tmp_path / "stimuli.tsv", [{"stimulus": "alice", "words": "words.tsv"}])
    (tmp_path / "runs.tsv").write_text(
        (real_data / "alice/runs.tsv").read_text().replace("bold/", f"{real_data}/alice/bold/")
    )
    shifted = boldcast.run(repository / "jobs/alice.yaml", "shifted", [f"study.root={tmp_path}"])
    assert abs(overall(shifted.metrics, "r")) < 0.05


def test_features_come_out_of_every_real_media_file(real_data, tmp_path):
    files = [path for path in sorted((real_data / "media").iterdir()) if path.suffix != ".srt"]
    write_table(tmp_path / "stimuli.tsv", [{"stimulus": path.stem, "video": path} for path in files])
    kinds = ("xclip", "luminance", "whisper", "envelope")
    boldcast.extract({"features": {kind: {"kind": kind, "step": 5} for kind in kinds}}, "out")
    steps = {"lecture": 41, "nasa_13013": 3, "obama_speech": 2, "popeye": 12, "tears-of-steel": 15}
    for kind, folder in json.loads((tmp_path / "out/features.json").read_text()).items():
        table = pl.read_parquet(folder)
        lacking = "lecture" if kind in kinds[:2] else "popeye"
        assert table.columns == ["stimulus", "start", "end", "vector"]
        assert dict(table["stimulus"].value_counts().rows()) == {
            name: n for name, n in steps.items() if name != lacking
        }
        assert table["vector"].to_numpy().ndim == 2 and np.isfinite(table["vector"].to_numpy()).all()


@pytest.mark.slow
def test_a_fit_over_two_workers_equals_one_on_a_single_worker(tmp_path, monkeypatch):
    exact = {"dropout": 0, "epochs": 4, "batch": 50}
    job = planted_study(tmp_path) | {"models": {kind: {"kind": kind} | exact for kind in ("mlp", "noema")}}
    job["models"]["noema"]["input_dropout"] = 0
    weights = []
    for workers in (1, 2):
        monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / f"home{workers}"))
        boldcast.run(job | {"resources": {"workers_per_fit": workers}})
        weights.append([boldcast.load(f"planted-{kind}-01").bundle.module.state_dict() for kind in job["models"]])
    torch.testing.assert_close(*weights, atol=2e-4, rtol=0)


def test_results_never_replace_the_users_own_files(tmp_path):
    job = planted_study(tmp_path)
    (own := tmp_path / "features/a/mine.parquet").parent.mkdir(parents=True)
    own.write_text("mine")
    boldcast.extract(job, tmp_path)
    (tmp_path / "job.yaml").write_text("# mine")
    with pytest.raises(boldcast.InputError, match="would replace your own"):
        boldcast.run(job, tmp_path)
    assert (own.read_text(), (tmp_path / "job.yaml").read_text()) == ("mine", "# mine")
