"""BOLD from brain images, against nilearn and nibabel on real files."""

import shutil

import h5py
import nibabel
import numpy as np
import polars as pl
import pytest
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.maskers import NiftiLabelsMasker
from nilearn.signal import clean
from scipy.io import savemat

import boldcast
from boldcast.api.predict import predict_files
from boldcast.errors import InputError
from boldcast.store.home import Store
from boldcast.study.bold import prepare_bold
from boldcast.study.bold_files import bold_source, geometry_of, read_header, read_raw
from boldcast.study.brain.geometry import Geometry
from boldcast.study.clock import BoldSource
from boldcast.study.recipe import BoldRecipe
from downloads import write_confounds, write_gifti, write_nifti
from studies import gather_inputs, planted_study

RANDOM = np.random.default_rng(0)
SCHAEFER = "atlases/Schaefer2018_1000Parcels_7Networks_order_FSLMNI152_2mm.nii.gz"


def raw(*paths, **recipe):
    return read_raw(BoldSource(paths), BoldRecipe(**recipe))


def test_parcels_equal_nilearns_and_those_outside_the_image_stay_as_missing_columns(real_data):
    bold, atlas = real_data / "formats/nifti_gifti/functional.nii", real_data / SCHAEFER
    values, names = raw(bold, atlas=[atlas], coverage=0)
    masker = NiftiLabelsMasker(atlas, standardize=None)
    expected = masker.fit_transform(bold)
    labels = [int(label) for key, label in masker.region_ids_.items() if key != "background"]
    assert names == [str(label) for label in range(1, 1001)] and 0 < len(labels) < 1000
    assert (np.flatnonzero(np.isfinite(values[0])) + 1).tolist() == labels
    np.testing.assert_allclose(values[:, np.array(labels) - 1], expected, rtol=1e-5)


def test_chosen_labels_and_an_overlapping_mask(tmp_path):
    values = RANDOM.normal(size=(2, 3, 4, 5))
    labels = np.arange(24).reshape(2, 3, 4) % 3
    bold, atlas = write_nifti(tmp_path / "b.nii.gz", values), write_nifti(tmp_path / "a.nii", labels)
    mask = write_nifti(tmp_path / "front.nii.gz", (np.arange(24).reshape(2, 3, 4) < 6) * 0.9 + 0.01)
    found, names = raw(bold, atlas=str(atlas), labels={2: "two", 1: ""}, masks=[mask])
    assert names == ["two", "1", "front"]
    expected = [values[labels == 2].mean(0), values[labels == 1].mean(0), values.reshape(24, 5)[:6].mean(0)]
    np.testing.assert_allclose(found.T, expected, atol=1e-6)
    voxels, names = raw(bold, within=mask)
    assert names[5] == "0_1_1" and np.allclose(voxels[:, 5], values[0, 1, 1])


def test_surfaces_join_left_then_right_and_take_an_atlas_for_each_side(tmp_path, real_data):
    annots = [real_data / f"atlases/{side}h.schaefer-1000_mics.annot" for side in "rl"]
    right, left = (nibabel.freesurfer.read_annot(path)[0] for path in annots)
    for side, labels in (("R", 1000 + right), ("L", left)):
        write_gifti(tmp_path / f"run_hemi-{side}_bold.func.gii", [labels] * 3)
    source = bold_source("run_hemi-R_bold.func.gii + run_hemi-L_bold.func.gii", tmp_path)
    values, names = read_raw(source, recipe := BoldRecipe(atlas=annots))
    assert (names[0], names[500], len(names)) == ("7Networks_LH_Vis_1", "7Networks_RH_Vis_1", 1000)
    known = np.isfinite(values[0])
    assert known.sum() > 990 and (values[0] == np.r_[1:501, 1001:1501])[known].all()
    np.save(tmp_path / "run.npy", [np.r_[left, 1000 + right]] * 3)
    np.testing.assert_array_equal(raw(tmp_path / "run.npy", atlas=annots).values, values)
    assert np.array_equal(geometry_of(source, recipe).on_cortex(), np.r_[left - 1, np.where(right, right + 499, -1)])


def test_the_real_gifti_and_cifti_files(real_data):
    gifti = real_data / "formats/nifti_gifti/task.func.gii"
    assert read_header(BoldSource((gifti,))).rows == 10
    np.testing.assert_array_equal(raw(gifti).values, nibabel.load(gifti).agg_data().T)
    dense, parcels, labels = (
        next(real_data.glob(f"formats/cifti/*.{kind}.nii")) for kind in ("dtseries", "ptseries", "dlabel")
    )
    assert raw(dense).values.shape == (2, 60951)
    # Workbench made the parcellated file from the dense one and the first map of labels.
    ours, theirs = (
        dict(zip(names, values.T, strict=True)) for values, names in (raw(dense, atlas=[labels]), raw(parcels))
    )
    for name in set(theirs) - {"MEDIAL.WALL"}:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4)


def test_a_volume_atlas_and_the_surface_one_agree_on_the_cortex(tmp_path, real_data):
    np.save(tmp_path / "parcels.npy", RANDOM.normal(size=(5, 1000)))
    source = BoldSource((tmp_path / "parcels.npy",))
    volume = geometry_of(source, BoldRecipe(atlas=[real_data / SCHAEFER]))
    surface = geometry_of(source, BoldRecipe(atlas=sorted(real_data.glob("atlases/*.annot"))))
    assert np.array_equal(Geometry.load(volume.save(tmp_path / "index")).index, volume.index)
    assert np.mean(volume.on_cortex() == surface.on_cortex()) > 0.5


@pytest.mark.parametrize("name", ["test-v21_desc-confounds_timeseries", "test_desc-confounds_regressors"])
def test_real_confounds_are_removed_as_nilearn_does(tmp_path, real_data, name):
    table = real_data / f"formats/fmriprep/{name}.tsv"
    for path in (table, table.with_suffix(".json")):
        shutil.copy(path, tmp_path / ("sub-01_task-a_" + path.name.partition("_")[2]))
    values = RANDOM.normal(size=(2, 2, 2, len(table.read_text().splitlines()) - 1))
    bold = write_nifti(tmp_path / "sub-01_task-a_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz", values)
    confounds, kept = load_confounds_strategy(str(bold), "simple", motion="basic")
    recipe = BoldRecipe(detrend=False, confounds=["trans_?", "rot_?", "csf", "white_matter", "cosine*"])
    prepared = prepare_bold(bold_source(bold.name, tmp_path), recipe, Store.configured())
    expected = clean(
        values.reshape(8, -1).T, detrend=False, confounds=confounds, sample_mask=kept, standardize="zscore_sample"
    )
    assert np.flatnonzero(prepared.usable_rows).tolist() == list(range(values.shape[3]) if kept is None else kept)
    np.testing.assert_allclose(prepared.load()[prepared.usable_rows], expected / expected.std(0), atol=1e-3)


def test_censored_volumes_keep_their_places_and_planted_motion_is_removed(tmp_path):
    table = write_confounds(tmp_path / "confounds.tsv", 200)
    motion, signal = np.genfromtxt(table, skip_header=1)[:, 0], RANDOM.normal(size=200)
    np.save(tmp_path / "b.npy", np.column_stack([signal + 5 * motion + np.arange(200)]))
    bold = prepare_bold(BoldSource((tmp_path / "b.npy",), confounds=table), BoldRecipe(censor=0.5), Store.configured())
    kept = bold.usable_rows
    assert np.flatnonzero(~kept).tolist() == [0, 7]
    assert (
        abs(np.corrcoef(bold.load()[kept, 0], motion[kept])[0, 1])
        < 1e-5
        < 0.85
        < np.corrcoef(bold.load()[kept, 0], signal[kept])[0, 1]
    )


def test_matlab_and_named_arrays(tmp_path):
    values = RANDOM.normal(size=(7, 3))
    savemat(tmp_path / "old.mat", {"ts": values, "tr": 2.0, "note": "text"})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["ts"], file["other"] = values.T, values
    for text in ("old.mat", "new.mat:ts"):
        np.testing.assert_array_equal(read_raw(bold_source(text, tmp_path), BoldRecipe()).values, values)
    with pytest.raises(InputError, match=r"choose one, as in new\.mat:other"):
        raw(tmp_path / "new.mat")


def as_images(root, tr=2):
    """The planted study, with each of its 8 targets in two voxels. Returns the atlas."""
    for path in root.glob("data/01_*.npy"):
        write_nifti(path.with_suffix(".nii.gz"), np.repeat(np.load(path).T, 2, axis=0).reshape(4, 2, 2, -1), tr)
    (root / "runs.tsv").write_text((root / "runs.tsv").read_text().replace(".npy", ".nii.gz"))
    return str(write_nifti(root / "atlas.nii.gz", np.repeat(np.arange(1, 9), 2).reshape(4, 2, 2)))


@pytest.mark.usefixtures("ray_cluster")
def test_images_prepared_on_ray_score_as_their_arrays_do_and_can_be_decoded(tmp_path, capsys):
    job = planted_study(tmp_path) | {"models": {"e": {"kind": "ridge"}, "d": {"kind": "ridge_decoder"}}}
    arrays = boldcast.run(job, "arrays")
    images = boldcast.run(job | {"bold": {"atlas": as_images(tmp_path)}}, "images")
    assert "Preparing 5" in capsys.readouterr().err
    np.testing.assert_allclose(images.scores["r"], arrays.scores["r"], atol=1e-5)
    for source in ("npy", "nii.gz"):
        list(predict_files("planted-d-01", [f"data/01_s4.{source}"], tmp_path / f"{source}.parquet", False))
    assert pl.read_parquet("npy.parquet").drop("cosine").equals(pl.read_parquet("nii.gz.parquet").drop("cosine"))


def test_a_tr_that_disagrees_with_its_header_and_a_cut_off_image_are_named(tmp_path):
    job = planted_study(tmp_path)
    as_images(tmp_path, tr=1.5)
    with pytest.raises(InputError, match=r"given as 2 s, but the header of .* says 1\.5"):
        gather_inputs(job)
    path = write_nifti(tmp_path / "cut.nii.gz", RANDOM.normal(size=(8, 8, 8, 20)))
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(InputError, match="cannot be read as a brain image"):
        raw(path)


def test_an_array_past_the_limit_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("data", (100_000, 1_000_000), "f4", chunks=(10, 10))
    with pytest.raises(InputError, match="past the limit"):
        raw(tmp_path / "huge.h5")
