"""What earlier releases stored still opens, and what a later release stores is refused."""

import json
import shutil
import sqlite3
import tarfile
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest

import boldcast
from boldcast.inference.bundle import FORMAT
from boldcast.registry.catalogue import list_models
from boldcast.registry.versions import download, find
from registered import open_client, register
from studies import gather_inputs, overall, planted_study, read_metrics, store_features


def extract(archive, folder):
    with tarfile.open(Path(__file__).parent / archive) as opened:
        opened.extractall(folder, filter="data")


def stamps(home, *caches):
    """Each stored file, with what changes if it is written again."""
    files = [path for cache in caches for path in (home / cache).rglob("*") if path.is_file()]
    return {path: (path.stat().st_ino, path.stat().st_size) for path in files}


def unpack(release, home):
    """Returns what its models predicted. The database still names the folder in which the home was made."""
    extract(f"{release}/home.tar.xz", home)
    with sqlite3.connect(home / "mlflow/mlflow.db") as database:
        database.executescript((home / "mlflow/mlflow.sql").read_text())
    return np.load(home / "expected.npz")


@pytest.fixture
def expected(home):
    return unpack("release_0_1_0", home)


@pytest.mark.parametrize("kind", ["ridge", "temporal", "noema"])
@pytest.mark.parametrize(("release", "format_number"), [("release_0_1_0", 1), ("release_0_3_0", 2)])
def test_a_version_and_a_bundle_from_an_earlier_release_predict_the_same(home, release, format_number, kind):
    expected, client = unpack(release, home), open_client()
    folder = download(client, find(client, f"planted-{kind}-01"))
    assert json.loads((folder / "bundle.json").read_text())["format"] == format_number
    for model in (boldcast.load(f"planted-{kind}-01/1"), boldcast.load(folder)):
        if kind == "noema":
            ranked = model.decode(expected["01"], top=3)
            np.testing.assert_allclose(ranked["cosine"], expected["cosine"], atol=1e-5)
            np.testing.assert_array_equal(ranked["end"], expected["end"])
        else:
            predicted = model.predict(features={name: expected[name] for name in "ab"})
            assert expected[kind].std() > 1e-3
            np.testing.assert_allclose(predicted, expected[kind], atol=1e-5)


def test_the_versions_of_0_4_0_predict_the_same_from_files(home):
    expected = unpack("release_0_4_0", home)
    files = [home / f"study/s2.{ending}" for ending in ("mp4", "tsv", "csv")]
    for kind in ("ridge", "temporal", "ensemble"):
        assert expected[kind].std() > 1e-3
        np.testing.assert_allclose(boldcast.load(f"film-{kind}-01").predict(*files), expected[kind], atol=1e-5)
    ranked = boldcast.load("film-noema-01").decode(np.load(home / "study/s2.npy"), top=3)
    np.testing.assert_allclose(ranked["cosine"], expected["cosine"], atol=1e-5)
    np.testing.assert_array_equal(ranked["end"], expected["end"])


def test_a_job_of_0_4_0_runs_again_and_fits_only_its_ensemble(home):
    expected = unpack("release_0_4_0", home)
    stored, fits = stamps(home, "features", "bold"), stamps(home, "fits")
    boldcast.run(home / "study/job.yaml", overrides=["resources.execution=inline"])
    assert stamps(home, "features", "bold") == stored
    written = [path for path, _ in stamps(home, "fits").items() - fits.items()]
    kinds = [json.loads(path.read_text())["model"]["kind"] for path in written if path.name == "bundle.json"]
    assert kinds == ["ensemble"] and len({path.relative_to(home / "fits").parts[0] for path in written}) == 1
    files = [home / f"study/s2.{ending}" for ending in ("mp4", "tsv", "csv")]
    np.testing.assert_allclose(boldcast.load("film-ensemble-01").predict(*files), expected["ensemble"], atol=1e-5)


def test_the_features_of_0_3_0_that_are_still_right_are_not_computed_again(home, tmp_path):
    extract("release_0_4_0/home.tar.xz", tmp_path / "later")
    extract("release_0_3_0/features.tar.xz", home)
    entries = gather_inputs(tmp_path / "later/study/job.yaml").catalogue.entries()
    # 0.4.0 corrected how a signal's columns are read.
    assert [entry.extractor.kind for entry in entries if not entry.is_complete] == ["signal"] * 3
    entries = [entry for entry in entries if entry.is_complete]
    assert len(entries) == 12
    kept = [entry.read().vectors for entry in entries]
    shutil.rmtree(home / "features")
    assert store_features(entries) == []
    for entry, vectors in zip(entries, kept, strict=True):
        np.testing.assert_allclose(vectors, entry.read().vectors, rtol=1e-4, atol=1e-4)


def test_an_earlier_results_folder_is_drawn_with_its_scores(home, cli):
    unpack("release_0_3_0", home)
    r = overall(read_metrics(home / "results"), "r", model="ridge")
    cli("report", home / "results")
    assert f"{r:.3f}" in (home / "results/report.html").read_text()


def test_the_first_releases_store_is_listed_and_added_to(expected, tmp_path):
    noema, ridge, _ = list_models(open_client())
    assert (noema["kind"], noema["decodes"], ridge["kind"], ridge["decodes"]) == ("noema", True, "ridge", False)
    assert ridge["scores"]["test_r"] > 0.5 and "test_top10" in noema["scores"]
    job = planted_study(tmp_path) | {"models": {"ridge": {"kind": "ridge"}}}
    assert register(job) == {"planted-ridge-01": 2}
    assert [version["format"] for version in list_models(open_client())[1]["versions"]] == [1, FORMAT]


def test_a_version_that_lost_its_files_does_not_hide_the_others(expected, home):
    next(home.rglob("planted-ridge-01/bundle.json")).unlink()
    assert [model["kind"] for model in list_models(open_client())] == ["noema", "unreadable", "temporal"]
    with pytest.raises(boldcast.WorkFailed, match="missing or damaged"):
        boldcast.load("planted-ridge-01")


def test_a_newer_format_is_refused_by_both_loaders(client, tmp_path):
    register(planted_study(tmp_path))
    folder = download(client, find(client, "planted-linear-01"))
    (folder / "bundle.json").write_text(json.dumps({"format": FORMAT + 1, "boldcast": "9.0.0"}))
    for load in (boldcast.load, mlflow.pyfunc.load_model):
        with pytest.raises(boldcast.InputError, match=r"boldcast 9\.0\.0 in the newer format.*upgrade"):
            load(str(folder))
