"""What a registered version holds and says, in the embedded store."""

import json

import mlflow.pyfunc
import nibabel
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

import boldcast
from boldcast.api.predict import predict_files
from boldcast.registry.catalogue import describe, job_file, list_models
from boldcast.registry.versions import download, find, promote
from registered import features_of, numbers, register
from studies import fit_here, metrics_of, overall, planted_study


def test_the_catalogue_gives_each_subject_its_own_scores_and_the_data_behind_them(client, tmp_path):
    job = planted_study(tmp_path, subjects=["01", "02"])
    job["models"] = {"linear": {"kind": "ridge", "subjects": "pooled"}, "back": {"kind": "ridge_decoder"}}
    register(job)
    register(job, "models.linear.pca=2")
    assert promote(client, "planted-linear-02", "1", "champion") == (None, 1)
    client.create_registered_model("foreign")
    client.create_model_version("foreign", str(tmp_path))
    with pytest.raises(boldcast.InputError, match="not registered by boldcast"):
        boldcast.load("foreign")

    models = {model["name"]: model for model in json.loads(json.dumps(list_models(client), allow_nan=False))}
    assert list(models) == [f"planted-{name}-{subject}" for name in ("back", "linear") for subject in ("01", "02")]
    linear, back = models["planted-linear-02"], models["planted-back-01"]
    assert (linear["kind"], linear["decodes"], linear["latest"]) == ("ridge", False, 2)
    assert (back["kind"], back["decodes"], back["latest"]) == ("ridge_decoder", True, 1)
    assert linear["aliases"] == {"champion": 1}

    first, metrics = describe(client, "planted-linear-02@champion"), metrics_of(fit_here(job))
    assert first == linear["versions"][0]
    assert first["scores"]["test_r"] == pytest.approx(overall(metrics, "r", model="linear", subject="02"))
    assert first["data"]["test"]["stimuli"] == ["s4"] and first["data"]["train"]["rows"] == 2 * 4 * 80
    assert (first["features"]["a"]["width"], first["job"]) == (6, "planted")
    assert first["code"]["boldcast"] == boldcast.__version__
    assert "pca: 2" in job_file(client, "planted-linear-02")
    assert "pca: 2" not in job_file(client, "planted-linear-02/1")


def test_mlflow_loads_a_version_without_pickle_and_predicts_the_same(client, tmp_path, monkeypatch):
    job = planted_study(tmp_path)
    job["models"] |= {"back": {"kind": "ridge_decoder"}, "one": {"kind": "ridge", "features": "a"}}
    register(job)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    features, bold = features_of(tmp_path), np.load(tmp_path / "data/01_s4.npy")
    own, theirs = boldcast.load("planted-linear-01"), mlflow.pyfunc.load_model("models:/planted-linear-01/1")
    table = pd.DataFrame({name: list(values) for name, values in features.items()})
    for given in (features, {name: values.astype("float32") for name, values in features.items()}, table):
        np.testing.assert_array_equal(theirs.predict(given), own.predict(features=features))
    part = {"a": features["a"]}
    np.testing.assert_array_equal(
        theirs.predict(part, {"allow_missing": True}), own.predict(features=part, allow_missing=True)
    )
    with pytest.raises(MlflowException, match="lacks b"):
        theirs.predict(part)
    assert mlflow.pyfunc.load_model("models:/planted-one-01/1").predict(features["a"]).shape == (80, 8)

    ranked = mlflow.pyfunc.load_model("models:/planted-back-01/1").predict(bold, {"top": 3})
    pd.testing.assert_frame_equal(ranked, boldcast.load("planted-back-01").decode(bold, top=3).to_pandas())
    files = {path.name for path in download(client, find(client, "planted-back-01")).iterdir()}
    assert files == {"MLmodel", "bundle.json", "candidates.parquet", "weights.safetensors"}


def test_a_version_keeps_where_its_targets_lie_on_the_cortex_and_needs_no_atlas_file(client, tmp_path):
    job, sides = planted_study(tmp_path), np.arange(20_484, dtype=np.int32).reshape(2, -1) % 5
    register(job)
    atlas = [tmp_path / f"hemi-{side}.label.gii" for side in "LR"]
    for path, half in zip(atlas, sides, strict=True):
        nibabel.GiftiImage(darrays=[nibabel.gifti.GiftiDataArray(half, "NIFTI_INTENT_LABEL")]).to_filename(path)
    job["bold"] = {"atlas": list(map(str, atlas))}
    assert register(job) == register(job) == {"planted-linear-01": 2}
    for path in atlas:
        path.unlink()
    targets = np.where(sides, sides + np.array([[-1], [3]]), -1).ravel()  # four parcels on the left, then four more
    np.testing.assert_array_equal(boldcast.load("planted-linear-01").bundle.cortex, targets)
    assert boldcast.load("planted-linear-01/1").bundle.cortex is None
    assert [version["has_cortex"] for version in list_models(client)[0]["versions"]] == [False, True]

    files = [f"{name}={tmp_path}/data/{name}_s4.npy" for name in "ab"]
    written = [path for path, _ in predict_files("planted-linear-01", files, tmp_path / "seen.func.gii", False)]
    assert [path.name for path in written] == ["seen_hemi-L.func.gii", "seen_hemi-R.func.gii"]
    painted = np.hstack([[row.data for row in nibabel.load(path).darrays] for path in written])
    bold = boldcast.load("planted-linear-01").predict(**dict(file.split("=") for file in files))
    np.testing.assert_allclose(painted, np.where(targets < 0, np.nan, bold[:, targets]), atol=1e-5)
    for name, cause in (("seen.gii", "no place on the cortex"), ("seen.nii.gz", "not saved as .gz")):
        with pytest.raises(boldcast.InputError, match=cause):
            list(predict_files("planted-linear-01/1", files, tmp_path / name, False))


def test_going_back_to_earlier_options_makes_them_the_latest_version_again(client, tmp_path):
    job = planted_study(tmp_path)
    versions = [register(job, *change)["planted-linear-01"] for change in ([], ["models.linear.pca=2"], [], [])]
    assert versions == [1, 2, 3, 3] and len(numbers(client)) == 3
