"""Atlases, masks, runs and subjects pair by place and by name, against planted values."""

import json

import nibabel
import numpy as np
import polars as pl
import pytest
from nibabel import cifti2
from nibabel.affines import from_matvec
from scipy.ndimage import gaussian_filter

from boldcast.errors import InputError
from boldcast.job.checking import rehearse
from boldcast.job.inputs import open_study
from boldcast.store.home import Store
from boldcast.study.bold_files import bold_source, geometry_of, read_header, read_raw
from boldcast.study.brain import images
from boldcast.study.brain.atlases import read_atlas, read_mask
from boldcast.study.brain.geometry import Geometry
from boldcast.study.brain.origins import side_of
from boldcast.study.clock import BoldSource
from boldcast.study.new_runs import read_new_run
from boldcast.study.recipe import BoldRecipe
from downloads import bids_tree, write_gifti
from studies import gather_inputs, write_table

RANDOM = np.random.default_rng(0)
SHAPE, ROWS = (6, 4, 3), 12
RAS = from_matvec(np.diag([3.0, 3, 3]), [-7.5, -4.5, -3])
LABELS = np.repeat([1, 2, 3], 24).reshape(SHAPE)
TURNS = {"flipped": [[0, -1], [1, 1], [2, 1]], "permuted": [[2, -1], [0, 1], [1, -1]]}
SCHAEFER = "atlases/Schaefer2018_1000Parcels_7Networks_order_FSLMNI152_2mm.nii.gz"


def noise(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def nifti(path, values=None, affine=RAS, code=2, turn=None, dtype=np.float32):
    image = nibabel.Nifti1Image(np.asarray(noise(*SHAPE, ROWS) if values is None else values, float), affine)
    image = image.as_reoriented(TURNS[turn]) if turn else image
    image.set_sform(image.affine, code)
    image.set_qform(image.affine, code)
    image.set_data_dtype(dtype)
    image.to_filename(path)
    return path


def raw(*paths, **recipe):
    return read_raw(BoldSource(paths), BoldRecipe(**recipe))


def job_of(root, *runs, model=None, **bold):
    """A run for each file, or for each (subject, file), with a stimulus of its own."""
    runs = [run if isinstance(run, tuple) else ("01", run) for run in runs]
    np.save(root / "feature.npy", noise(ROWS, 2))
    write_table(root / "stimuli.tsv", [{"stimulus": f"s{n}"} for n in range(len(runs))])
    rows = [
        {"subject": who, "run": n, "bold": file, "tr": 2, "stimulus": f"s{n}"} for n, (who, file) in enumerate(runs)
    ]
    write_table(root / "runs.tsv", rows)
    return {
        "study": {"root": str(root)},
        "bold": {"detrend": False, "standardize": False} | bold,
        "features": {"x": {"kind": "precomputed", "path": "feature.npy"}},
        "split": {"test": []},
        "models": {"m": {"kind": "ridge"} | (model or {})},
    }


def prepared(inputs):
    return [bold.load() for subject in inputs.subjects.values() for bold in subject.bold.values()]


POOLED = {"subjects": "pooled"}


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("second", ["01", "02"])
def test_a_run_that_is_stored_another_way_round_gives_the_same_voxels(tmp_path, turn, second):
    first, other = noise(2, *SHAPE, ROWS)
    runs = nifti(tmp_path / "a.nii", first), (second, nifti(tmp_path / "b.nii", other, turn=turn))
    inputs = gather_inputs(job_of(tmp_path, *runs, model=POOLED))
    np.testing.assert_allclose(prepared(inputs)[1], other.reshape(-1, ROWS).T, atol=1e-6)
    assert inputs.subjects[second].targets[5] == "0_1_2" and np.allclose(inputs.geometry(second).grid.affine, RAS)
    assert inputs.subjects["01"].shares_targets(inputs.subjects[second])


def test_subjects_who_are_not_compared_keep_their_own_voxel_ids(tmp_path):
    turned = nifti(tmp_path / "b.nii", turn="flipped")
    inputs = gather_inputs(job_of(tmp_path, nifti(tmp_path / "a.nii"), ("02", turned)))
    np.testing.assert_allclose(prepared(inputs)[1][:, 5], nibabel.load(turned).get_fdata()[0, 1, 2], atol=1e-6)
    assert not inputs.subjects["01"].shares_targets(inputs.subjects["02"])


def test_a_cropped_run_pairs_by_place_and_one_on_another_grid_is_refused(tmp_path):
    first, values = nifti(tmp_path / "a.nii"), noise(*SHAPE, ROWS)
    cropped = nifti(tmp_path / "b.nii", values[1:], RAS @ from_matvec(np.eye(3), [1, 0, 0]))
    inputs = gather_inputs(job_of(tmp_path, first, cropped))
    assert inputs.subjects["01"].usable.tolist() == [False] * 12 + [True] * 60
    np.testing.assert_allclose(prepared(inputs)[1][:, 12:], values[1:].reshape(-1, ROWS).T, atol=1e-6)
    moved = nifti(tmp_path / "c.nii", values, RAS @ from_matvec(np.eye(3), [0.6, 0, 0]))
    with pytest.raises(InputError, match=r"starts at \(-5.7, .*assume_same_space"):
        gather_inputs(job_of(tmp_path, first, moved))
    assumed = prepared(gather_inputs(job_of(tmp_path, first, moved, assume_same_space=True)))
    np.testing.assert_allclose(assumed[1], values.reshape(-1, ROWS).T, atol=1e-6)


@pytest.mark.parametrize(
    ("bold", "bold_code", "atlas", "atlas_code", "fits"),
    [
        ("sub-01_space-T1w_bold", 2, "tpl-MNI152NLin6Asym_dseg", 2, False),
        ("sub-01_space-T1w_bold", 2, "atlas", 4, False),
        ("bold", 1, "atlas", 4, False),
        ("bold", 4, "sub-01_space-T1w_dseg", 2, False),
        ("sub-01_space-T1w_bold", 2, "sub-02_space-T1w_dseg", 2, False),
        ("sub-01_space-MNI152NLin2009cAsym_bold", 4, "Schaefer_FSLMNI152_2mm", 1, False),
        ("sub-01_space-MNIPediatricAsym_cohort-1_bold", 4, "tpl-MNIPediatricAsym_cohort-2_dseg", 4, False),
        ("sub-01_space-MNI152NLin6Asym_bold", 4, "Schaefer_FSLMNI152_2mm", 1, True),
        ("sub-01_space-MNI152NLin2009cAsym_bold", 4, "BN_Atlas_246_2mm", 1, True),
        ("sub-01_space-MNI152NLin2009cAsym_bold", 4, "tpl-MNI152NLin2009bAsym_dseg", 4, True),
        ("sub-01_space-MNI152NLin2009cAsym_bold", 4, "atlas", 1, True),
        ("sub-01_space-T1w_bold", 2, "sub-01_space-anat_dseg", 1, True),
        ("sub-01_space-T1w_bold", 2, "Schaefer_FSLMNI152_in_native", 1, True),
        ("sub-MNI01_task-insomnia_bold", 2, "sub-MNI01_space-T1w_dseg", 2, True),
        ("bold", 2, "tpl-MNI152NLin6Asym_dseg", 4, True),
    ],
)
def test_templates_that_differ_are_refused_and_unknown_ones_are_not(tmp_path, bold, bold_code, atlas, atlas_code, fits):
    bold = nifti(tmp_path / f"{bold}.nii.gz", code=bold_code)
    atlas = nifti(tmp_path / f"{atlas}.nii.gz", LABELS, code=atlas_code)
    for recipe in ({"atlas": [atlas]}, {"masks": [atlas]}, {"within": atlas}):
        if not fits:
            with pytest.raises(InputError, match=r"is in .*, but .* is in .*assume_same_space"):
                raw(bold, **recipe)
        assert np.isfinite(raw(bold, **recipe, assume_same_space=not fits).values).all()


def test_a_sidecar_names_a_template_and_a_template_grid_outweighs_a_scanner_code(tmp_path, real_data):
    affine = from_matvec(np.diag([-12.0, 12, 12]), [90, -126, -72])
    bold = nifti(tmp_path / "bold.nii.gz", noise(16, 19, 16, 3), affine, code=1)
    assert np.isfinite(raw(bold, atlas=[real_data / SCHAEFER]).values).any()
    reference = "https://example.org/tpl-MNI152NLin2009cAsym/tpl-MNI152NLin2009cAsym_res-02_T1w.nii.gz"
    (tmp_path / "bold.json").write_text(json.dumps({"SpatialReference": reference}))
    with pytest.raises(InputError, match=r"its MNI152NLin2009cAsym version.*take the BOLD in MNI152NLin6Asym"):
        raw(bold, atlas=[real_data / SCHAEFER])


def test_an_atlas_without_an_orientation_is_not_given_one(tmp_path):
    bold, atlas = nifti(tmp_path / "b.nii"), tmp_path / "a.nii"
    nibabel.Nifti1Image(LABELS.astype(np.int16), None).to_filename(atlas)
    with pytest.raises(InputError, match="no sform or qform"):
        raw(bold, atlas=[atlas])
    expected = nibabel.load(bold).get_fdata()[:2].mean((0, 1, 2))
    np.testing.assert_allclose(raw(bold, atlas=[atlas], assume_same_space=True).values[:, 0], expected, atol=1e-6)


def test_every_run_is_checked_against_the_atlas_even_from_the_cache(tmp_path):
    atlas = str(nifti(tmp_path / "atlas.nii", LABELS, code=4))
    runs = nifti(tmp_path / "a.nii"), nifti(tmp_path / "b.nii")
    gather_inputs(job_of(tmp_path, *runs, atlas=atlas))
    with pytest.raises(InputError, match=r"b_space-T1w\.nii is in T1w"):
        gather_inputs(job_of(tmp_path, runs[0], runs[1].rename(tmp_path / "b_space-T1w.nii"), atlas=atlas))


def test_subjects_own_voxels_are_not_the_same_targets(tmp_path):
    runs = [(name, nifti(tmp_path / f"{name}_space-T1w_bold.nii")) for name in "ab"]
    subjects = gather_inputs(job_of(tmp_path, *runs) | {"analyses": "ceiling"}).subjects
    assert subjects["a"].targets == subjects["b"].targets and not subjects["a"].shares_targets(subjects["b"])
    with pytest.raises(InputError, match=r"T1w space of subject .*to fit across subjects"):
        gather_inputs(job_of(tmp_path, *runs, model=POOLED))
    with pytest.raises(InputError, match="one atlas or mask cannot fit both"):
        gather_inputs(job_of(tmp_path, *runs, atlas=str(nifti(tmp_path / "atlas.nii", LABELS))))
    subjects = gather_inputs(job_of(tmp_path, *runs, model=POOLED, assume_same_space=True)).subjects
    assert subjects["a"].shares_targets(subjects["b"])


def cifti(path, values, models, names=None):
    table = {label: (name, (0, 0, 0, 1)) for label, name in enumerate(["???", *(names or ())])}
    first = cifti2.LabelAxis(["atlas"], [table]) if names else cifti2.SeriesAxis(0, 2, len(values))
    nibabel.Cifti2Image(np.atleast_2d(values).astype(np.float32), (first, models)).to_filename(path)
    return path


def cortex(side, vertices, mesh=10):
    return cifti2.BrainModelAxis.from_surface(np.array(vertices), mesh, f"Cortex{side}")


def stem(is_flipped):
    """Four voxels, from left to right."""
    affine = RAS @ from_matvec(np.diag([-1, 1, 1]), [5, 0, 0]) if is_flipped else RAS
    voxels = [[5 - i if is_flipped else i, 1, 1] for i in range(4)]
    return cifti2.BrainModelAxis("BrainStem", voxel=np.array(voxels), affine=affine, volume_shape=SHAPE)


def test_cifti_pairs_by_structure_vertex_and_position(tmp_path):
    first, second = noise(2, ROWS, 10)
    models = cortex("Left", [0, 1, 2]) + cortex("Right", [0, 1, 2]) + stem(False)
    turned = stem(True) + cortex("Right", [2, 1, 0]) + cortex("Left", [0, 1, 7])
    run = cifti(tmp_path / "a.dtseries.nii", first, models)
    other = cifti(tmp_path / "b.dtseries.nii", second[:, [6, 7, 8, 9, 5, 4, 3, 0, 1, 2]], turned)
    inputs = gather_inputs(job_of(tmp_path, run, other))
    second[:, 2] = np.nan
    np.testing.assert_allclose(prepared(inputs)[1], second, atol=1e-6)
    assert inputs.geometry("01").grid.axis == models
    names = ["left", "right", "cortex", "lost"]
    atlas = cifti(tmp_path / "a.dlabel.nii", [1, 1, 2, 2, 3, 0, 0, 0, 0, 4], turned, names)
    values, ids = raw(run, atlas=[atlas])
    expected = [first[:, 6:8].mean(1), first[:, 8:].mean(1), first[:, 5], np.full(ROWS, np.nan)]
    np.testing.assert_allclose(values.T, expected, atol=1e-6)
    assert ids == names
    with pytest.raises(InputError, match="meshes of 40 vertices"):
        raw(run, atlas=[cifti(tmp_path / "fine.dlabel.nii", [1, 1], cortex("Left", [0, 1], 40), ["one"])])


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("sub-01_task-stagefright_hemi-L_bold.func.gii", "L"),
        ("sub-L_task-right_bold.func.gii", ""),
        ("leftover_brightstar.gii", ""),
        ("right_hand.L.32k_fs_LR.func.gii", "L"),
        ("rh.aparc.annot", "R"),
        ("runCortexLeft.func.gii", "L"),
        ("run_right.gii", "R"),
    ],
)
def test_a_hemisphere_is_an_entity_or_a_whole_word(tmp_path, name, side):
    assert side_of(tmp_path / name) == side


def gifti(path, values, side):
    image = nibabel.load(write_gifti(path, values))
    image.darrays[0].meta["AnatomicalStructurePrimary"] = f"Cortex{side}"
    image.to_filename(path)
    return path


def annot(path, side):
    colours = np.array([[n, 9, 9, 0] for n in range(1, 4)])
    nibabel.freesurfer.write_annot(path, np.array([0, 1, 1, 2]), colours, ["wall", f"N_{side}_a", f"N_{side}_b"])
    return path


def test_hemispheres_go_by_what_the_files_say_and_swapped_ones_are_refused(tmp_path):
    left, right = noise(2, ROWS, 4)
    run = gifti(tmp_path / "one.gii", right, "Right"), gifti(tmp_path / "two.gii", left, "Left")
    atlas = [annot(tmp_path / "one.annot", "RH"), annot(tmp_path / "two.annot", "LH")]
    values, ids = raw(*run, atlas=atlas)
    assert ids == ["N_LH_a", "N_LH_b", "N_RH_a", "N_RH_b"] and np.allclose(values[:, 1::2].T, [left[:, 3], right[:, 3]])
    words = write_gifti(tmp_path / "runright.gii", right), write_gifti(tmp_path / "runleft.gii", left)
    np.testing.assert_array_equal(raw(*words).values, np.hstack([left, right]))
    with pytest.raises(InputError, match="named as the left hemisphere"):
        raw(*run, atlas=[annot(tmp_path / "lh.a.annot", "RH"), annot(tmp_path / "rh.a.annot", "LH")])
    with pytest.raises(InputError, match="named as the right hemisphere"):
        raw(gifti(tmp_path / "hemi-R.gii", left, "Left"))
    with pytest.raises(InputError, match=r"4 right vertices, but .* 4 left"):
        raw(run[1], atlas=atlas[:1])
    with pytest.raises(InputError, match=r"4 left vertices, but .* 4 right"):
        gather_inputs(job_of(tmp_path, *run))
    with pytest.raises(InputError, match="two hemispheres of one space"):
        raw(*(write_gifti(tmp_path / f"hemi-{end}.gii", left) for end in ("L_space-fsLR", "R_space-fsaverage")))


@pytest.mark.parametrize(("space", "is_drawn"), [("fsaverage5", True), ("onavg", False)])
def test_only_fsaverage_is_put_on_its_cortex(tmp_path, space, is_drawn):
    paths = [write_gifti(tmp_path / f"hemi-{side}_space-{space}.gii", noise(3, 10_242)) for side in "LR"]
    saved = geometry_of(BoldSource(tuple(paths)), BoldRecipe()).save(tmp_path / "subject")
    assert (Geometry.load(saved).on_cortex() is not None) == is_drawn


def table(path, values, names):
    pl.DataFrame(values, list(names), orient="row").write_csv(path, separator="\t")
    return path


def test_named_columns_pair_between_runs_and_subjects(tmp_path):
    first, second, third = noise(3, ROWS, 3)
    parcels = cifti2.ParcelsAxis.from_brain_models([(name, cortex("Left", [n])) for n, name in enumerate("cab")])
    runs = [
        table(tmp_path / "a.tsv", first, "abc"),
        cifti(tmp_path / "b.ptseries.nii", second[:, [2, 0, 1]], parcels),
        ("02", table(tmp_path / "c.tsv", third[:, ::-1], "cba")),
    ]
    inputs = gather_inputs(job_of(tmp_path, *runs, model=POOLED))
    np.testing.assert_allclose(prepared(inputs), [first, second, third], atol=1e-6)
    inputs = gather_inputs(job_of(tmp_path, runs[0], ("02", runs[1]), model=POOLED))
    assert inputs.geometry("02").index.tolist() == [2, 0, 1]
    with pytest.raises(InputError, match="has d, and lacks c"):
        gather_inputs(job_of(tmp_path, runs[0], table(tmp_path / "d.tsv", third, "abd")))


def test_named_columns_pair_with_an_atlas_by_its_names_or_labels(tmp_path):
    values, names = noise(ROWS, 3), ["auditory", "motor", "visual"]
    atlas = cifti(tmp_path / "a.dlabel.nii", [1, 2, 3], cortex("Left", [0, 1, 2]), names[::-1])
    bold = table(tmp_path / "b.tsv", values, names)
    found, ids = raw(bold, atlas=[atlas], labels={3: "hearing", 1: ""})
    assert ids == ["hearing", "visual"] and np.allclose(found, values[:, [0, 2]])
    found, ids = raw(bold, atlas=[atlas])
    assert np.allclose(geometry_of(BoldSource((bold,)), BoldRecipe(atlas=[atlas])).paint(found[0]), values[0, ::-1])
    with pytest.raises(InputError, match=r"has the columns smell, but .* has the labels motor"):
        raw(table(tmp_path / "c.tsv", values, ["visual", "smell", "auditory"]), atlas=[atlas])
    volume = nifti(tmp_path / "a_dseg.nii", LABELS * 10)
    assert np.allclose(
        raw(table(tmp_path / "d.tsv", values, ["30", "10", "20"]), atlas=[volume]).values, values[:, [1, 2, 0]]
    )
    assert raw(bold, atlas=[volume]).names == names  # the header names an atlas that has none
    with pytest.raises(InputError, match="different orders"):
        gather_inputs(job_of(tmp_path, bold, table(tmp_path / "e.tsv", noise(ROWS, 3), names[::-1]), atlas=str(volume)))
    write_table(tmp_path / "b_dseg.tsv", [{"index": 30 - 10 * n, "name": name} for n, name in enumerate(names)])
    assert raw(bold, atlas=[nifti(tmp_path / "b_dseg.nii", LABELS * 10)]).names == names[::-1]


@pytest.mark.parametrize("columns", [38, 40])
def test_an_array_has_a_column_for_each_label_with_or_without_the_gaps(tmp_path, columns):
    labels = np.resize([label for label in range(1, 41) if label not in (7, 8)], SHAPE)
    np.save(bold := tmp_path / "b.npy", values := noise(ROWS, columns))
    recipe = BoldRecipe(atlas=[nifti(tmp_path / "a.nii", labels)])
    found, ids = read_raw(BoldSource((bold,)), recipe)
    assert len(ids) == columns and np.array_equal(found[:, ids.index("40")], values[:, -1])
    assert (geometry_of(BoldSource((bold,)), recipe).paint(np.array(ids, float)) == labels.ravel()).all()


def blob():
    values = np.zeros((15, 15, 15))
    values[5:10, 5:10, 6:9] = 1
    return 0.9 * (smooth := gaussian_filter(values, 1.5)) / smooth.max()


def stepped():
    values = np.full(SHAPE, 0.02)
    values[0], values[0, :2, :2] = 0, 0.9
    return values


@pytest.mark.parametrize("make", [blob, stepped])
@pytest.mark.parametrize(("scale", "dtype"), [(1, "f4"), (1, "u1"), (100, "u1"), (100, "f4"), (255, "u1"), (1e4, "i2")])
def test_probabilities_are_cut_at_half_their_peak_however_they_are_stored(tmp_path, make, scale, dtype):
    values = make() if scale == 1 else np.rint(make() * scale)
    path = tmp_path / "region.nii"
    if scale == 1:
        nifti(path, values, dtype=dtype)
    else:
        nibabel.Nifti1Image(values.astype(dtype), RAS).to_filename(path)
    stored = nibabel.load(path).get_fdata()
    assert np.array_equal(read_mask(path).labels, (stored > stored.max() / 2).ravel())
    if make is blob or scale <= 255:
        with pytest.raises(InputError, match="not labels"):
            raw(nifti(tmp_path / "b.nii"), atlas=[path])


@pytest.mark.parametrize("dtype", ["f4", "u1", "i2"])
def test_labels_stay_labels_however_they_are_stored(tmp_path, real_data, dtype):
    apart = np.select([LABELS == 1, LABELS == 3], [17, 53])
    for labels in (LABELS, apart):
        path = nifti(tmp_path / "regions.nii", labels, dtype=dtype)  # nibabel rescales them to fill an integer type
        assert np.array_equal(read_mask(path).labels, labels.ravel() > 0)
        assert raw(nifti(tmp_path / "b.nii"), atlas=[path]).names == [str(n) for n in np.unique(labels) if n]


@pytest.mark.parametrize(("step", "parcels"), [(1, 1000), (3, 1000), (2, 100)])
def test_a_real_atlas_holds_labels_even_on_a_coarse_grid(tmp_path, real_data, step, parcels):
    labels = np.ceil(nibabel.load(real_data / SCHAEFER).get_fdata()[::step, ::step, ::step] * parcels / 1000)
    path = nifti(tmp_path / "a.nii", labels)
    assert np.array_equal(read_atlas([path]).labels, labels.ravel())
    assert np.array_equal(read_mask(path).labels, labels.ravel() > 0)


def test_a_mask_that_could_be_either_or_has_several_maps_is_refused(tmp_path):
    with pytest.raises(InputError, match="labels or scaled probabilities"):
        read_mask(nifti(tmp_path / "a.nii", LABELS * 30))
    assert read_mask(nifti(tmp_path / "a_dseg.nii", LABELS * 30)).labels.sum() == 72
    assert read_mask(nifti(tmp_path / "a_probseg.nii", LABELS * 30)).labels.sum() == 48
    with pytest.raises(InputError, match="holds 2 maps"):
        read_mask(nifti(tmp_path / "maps.nii", RANDOM.random((*SHAPE, 2))))


@pytest.mark.parametrize("fill", [0, np.nan, 100])
@pytest.mark.parametrize("rows_at_once", [1, ROWS])
def test_uncovered_voxels_leave_a_mean_and_a_parcel_needs_half_of_its_own(tmp_path, monkeypatch, fill, rows_at_once):
    monkeypatch.setattr(images, "VALUES_AT_ONCE", 72 * rows_at_once)
    values = 500 + noise(72, ROWS)
    values[36:48] = values[59:] = fill  # parcel 2 keeps 12 of its 24 voxels, and parcel 3 keeps 11
    bold, atlas = nifti(tmp_path / "b.nii", values.reshape(*SHAPE, ROWS)), nifti(tmp_path / "a.nii", LABELS)
    inputs = gather_inputs(job_of(tmp_path, bold, atlas=str(atlas)))
    expected = [values[:24].mean(0), values[24:36].mean(0), np.full(ROWS, np.nan)]
    np.testing.assert_allclose(prepared(inputs)[0].T, expected, rtol=1e-6)
    assert list(map(str, inputs.notes)) == ["subject 01: too little covered by the BOLD, and left out: target 3"]
    assert np.allclose(raw(bold, atlas=[atlas], coverage=0.4).values[:, 2], values[48:59].mean(0))


def test_what_lies_outside_the_field_of_view_or_the_brain_is_not_covered(tmp_path):
    labels = np.broadcast_to(np.array([1, 1, 2, 2, 2, 2])[:, None, None], SHAPE)
    bold, atlas = nifti(tmp_path / "b.nii", noise(3, 4, 3, ROWS)), nifti(tmp_path / "a.nii", labels)
    assert np.isfinite(raw(bold, atlas=[atlas]).values[0]).tolist() == [True, False]
    atlas = nifti(tmp_path / "c.nii", np.repeat([1, 2, 3], 9).reshape(3, 3, 3), np.diag([3.0, 3, 3, 1]))
    job = job_of(tmp_path, bold, atlas=str(atlas)) | {"features": {"x": {"kind": "envelope"}}}
    inputs = gather_inputs(job | {"study": bids_tree(tmp_path / "bids")})
    assert inputs.subjects["01"].usable.tolist() == [True, False, False]  # its brain masks have 10 and 11 voxels


@pytest.mark.parametrize("turn", TURNS)
def test_a_decoders_new_run_is_read_into_its_voxels(tmp_path, turn):
    recipe, values = BoldRecipe(**BoldRecipe(detrend=False).model_dump()), noise(*SHAPE, ROWS)
    fitted = BoldSource((nifti(tmp_path / "sub-01_space-T1w_bold.nii"),))
    model = recipe, 2.0, read_raw(fitted, recipe).names[5:], read_header(fitted).space
    new = nifti(tmp_path / "new.nii", values, turn=turn)
    np.testing.assert_allclose(read_new_run(BoldSource((new,)), *model), values.reshape(-1, ROWS).T[:, 5:], atol=1e-6)
    with pytest.raises(InputError, match="has only 28% of the model's voxels"):
        read_new_run(BoldSource((nifti(tmp_path / "slab.nii", values[:2]),)), *model)
    with pytest.raises(InputError, match="T1w space of subject 02, but the model's BOLD is in T1w space of subject 01"):
        read_new_run(BoldSource((new.rename(tmp_path / "sub-02_space-T1w_bold.nii"),)), *model)


def test_a_decoders_new_table_is_read_by_name(tmp_path):
    def read(names, targets, **recipe):
        return read_new_run(BoldSource((table(tmp_path / "new.tsv", values, names),)), BoldRecipe(**recipe), 2, targets)

    values = noise(ROWS, 3)
    assert np.allclose(read("cab", list("abc")), values[:, [1, 2, 0]])
    assert np.allclose(read("cab", list("012")), values) and np.allclose(read("012", list("abc")), values)
    atlas = [nifti(tmp_path / "a.nii", LABELS)]
    assert np.allclose(read("012", list("312"), atlas=atlas, labels=[3, 1, 2]), values[:, [2, 0, 1]])
    with pytest.raises(InputError, match="has d, and lacks c"):
        read("abd", list("abc"))


def test_a_decoder_from_before_coverage_keeps_its_parcels(tmp_path):
    values = noise(*SHAPE, ROWS) * (np.arange(72) < 50).reshape(*SHAPE, 1)
    bold = bold_source(nifti(tmp_path / "space-MNI152NLin2009cAsym_bold.nii", values).name, tmp_path)
    stored = BoldRecipe(atlas=[nifti(tmp_path / "FSLMNI152.nii", LABELS)])
    assert np.isfinite(read_new_run(bold, stored, 2, list("123"))).all()


def checked(job):
    return rehearse(open_study(job, (), Store.configured().estimating()))


@pytest.mark.parametrize("second", ["01", "02"])
@pytest.mark.parametrize("how", ["path", "link", "copy", "array", "image"])
def test_one_recording_under_two_runs_is_refused_by_check_without_preparing_it(tmp_path, home, how, second):
    import h5py

    np.save(first := tmp_path / "a.npy", values := noise(ROWS, 30_000))
    other = tmp_path / "b.npy"
    if how == "image":
        first, other = nifti(tmp_path / "a.nii", values.T.reshape(30, 40, 25, ROWS)), tmp_path / "b.nii"
    if how == "link":
        other.symlink_to(first)
    elif how == "array":
        with h5py.File(tmp_path / "b.h5", "w") as file:
            file["same"], file["other"] = values, values + 1
        gather_inputs(job_of(tmp_path, "b.h5:same", "b.h5:other"))
        other = "b.h5:same"
    else:
        other.write_bytes(first.read_bytes())
    before = set(home.glob("bold/*"))
    with pytest.raises(InputError, match=r"have the same BOLD.*both s0 and s1"):
        checked(job_of(tmp_path, first, (second, first if how == "path" else other)))
    assert set(home.glob("bold/*")) == before


def test_a_copy_in_another_format_or_orientation_is_refused(tmp_path):
    values = noise(*SHAPE, ROWS)
    runs = nifti(tmp_path / "a.nii", values), nifti(tmp_path / "b.nii.gz", values, turn="flipped")
    with pytest.raises(InputError, match="have the same BOLD"):
        gather_inputs(job_of(tmp_path, *runs))


def test_placeholders_and_separate_stretches_of_one_scan_are_not_copies(tmp_path):
    np.save(tmp_path / "a.npy", noise(ROWS, 3))
    np.save(tmp_path / "flat.npy", np.ones((ROWS, 3)))
    assert list(gather_inputs(job_of(tmp_path, "a.npy", ("02", "flat.npy"), ("03", "flat.npy"))).subjects) == ["01"]
    job = job_of(tmp_path, "long.npy", "long.npy")
    np.save(tmp_path / "long.npy", noise(3 * ROWS, 3))
    run = {"subject": "01", "bold": "long.npy", "tr": 2}
    write_table(tmp_path / "runs.tsv", [run | {"run": n, "stimulus": f"s{n}", "onset": 2 + 40 * n} for n in (0, 1)])
    assert len(gather_inputs(job).subjects["01"].bold) == 2


def test_an_atlas_follows_its_labels_and_its_sidecar_when_they_change(tmp_path):
    path = nifti(tmp_path / "atlas_dseg.nii", LABELS)
    assert read_atlas([path]).space.template == ""
    for template in ("MNI152NLin6Asym", "MNI152NLin2009cAsym"):
        path.with_suffix(".json").write_text(json.dumps({"Space": template}))
        assert read_atlas([path]).space.template == template
    nifti(path, 4 - LABELS)
    assert np.array_equal(read_atlas([path]).labels, 4 - LABELS.ravel())
