import nibabel
import numpy as np
import polars as pl
import pytest

from boldcast.report import brain_figures, figures
from boldcast.report.page import report
from boldcast.study.brain.geometry import Geometry
from boldcast.study.brain.grids import FSAVERAGE5_VERTICES, Cifti, Surface, Volume
from planted_results import add_geometry, parcellation, planted_results

TARGETS = ["z", "b", "a", "c"]  # not in any order but their own
INDEX = np.array([-1, 3, 2, 2, 0, 1, -1, 0, 1, 3, 2, -1])
FLIPPED = np.array([[-2.0, 0, 0, 10], [0, 3, 0, -4], [0, 0, 4, 1], [0, 0, 0, 1]])
GRAYORDINATES = nibabel.cifti2.BrainModelAxis.from_surface(np.arange(12) * 2, 30, "CortexLeft")


def marked_results(folder, geometry, subjects=("01",)):
    """Target `a` scores 0.9, target `c` has no score, and the others score 0."""
    planted_results(folder, [("ridge", "base", 0.3)], [], subjects, TARGETS, ["film"], [])
    scores = pl.read_parquet(folder / "scores.parquet")
    marks = pl.col("target").replace_strict({"z": 0.0, "b": 0.0, "a": 0.9, "c": None})
    scores.with_columns(r=marks).write_parquet(folder / "scores.parquet")
    add_geometry(folder, dict.fromkeys(subjects, geometry))
    report([folder])
    return folder / "maps/ridge/01"


def assert_marked(values):
    np.testing.assert_allclose(np.ravel(values), [np.nan, np.nan, 0.9, 0.9, 0, 0, np.nan, 0, 0, np.nan, 0.9, np.nan])


def test_a_marked_target_survives_export_as_nifti(tmp_path):
    maps = marked_results(tmp_path, Geometry(Volume((2, 3, 2), FLIPPED, False), INDEX), ["01", "02"])
    image = nibabel.load(maps / "r.nii.gz")
    assert image.shape == (2, 3, 2) and np.array_equal(image.affine, FLIPPED)
    assert_marked(image.get_fdata())
    # A subject's own space has no glass brain, and no mean over subjects.
    assert not list(tmp_path.glob("figures/*glass*"))
    assert "ridge, subject 02" in (tmp_path / "figures/r-by-model-slabs.svg").read_text()


def test_a_marked_target_survives_export_as_gifti(tmp_path):
    maps = marked_results(tmp_path, Geometry(Surface((("L", 5), ("R", 7))), INDEX))
    assert_marked(np.concatenate([nibabel.load(maps / f"r_hemi-{side}.func.gii").agg_data() for side in "LR"]))


def test_a_marked_target_survives_export_as_cifti(tmp_path):
    image = nibabel.load(marked_results(tmp_path, Geometry(Cifti(GRAYORDINATES), INDEX)) / "r.dscalar.nii")
    assert image.header.get_axis(1) == GRAYORDINATES
    assert_marked(image.get_fdata())
    assert "Open the saved files" in (tmp_path / "report.html").read_text()


def red_by_quarter(pixels):
    is_red = pixels[..., 0].astype(int) - pixels[..., 2] > 40
    return [bool(quarter.any()) for quarter in np.array_split(is_red, 4, axis=1)]


@pytest.mark.parametrize("step", [8, -8])
def test_glass_brains_keep_left_from_right_and_one_map_from_the_next(step):
    affine = np.diag([step, 8, 8, 1.0])
    affine[:3, 3] = -12 * step, -128, -80
    grid, x = Volume((25, 29, 25), affine, True), np.arange(25) * step + affine[0, 3]
    left, right = np.full((2, *grid.shape), np.nan)
    left[x == -40, 10, 12] = right[x == 40, 10, 12] = 1
    with figures.drawing():
        drawn = list(brain_figures.glass([(left, grid), (right, grid)], brain_figures.Scale("r", 0, 1.5)))
    assert [red_by_quarter(pixels)[::2] for pixels in drawn] == [[True, False], [False, True]]


def test_surfaces_put_a_marked_patch_on_its_own_side_and_face():
    from nilearn.datasets import load_fsaverage

    x = load_fsaverage()["inflated"].parts["right"].coordinates[:, 0]
    values = np.concatenate([np.zeros(FSAVERAGE5_VERTICES), x > np.quantile(x, 0.97)])
    with figures.drawing():
        (pixels,) = brain_figures.surface([(values, None)], brain_figures.Scale("r", 0, 1.5))
    assert red_by_quarter(pixels) == [False, False, False, True]


@pytest.mark.slow
def test_a_study_in_mni_space_gets_every_map_with_one_scale_for_r(tmp_path):
    targets = [str(n) for n in range(1, 41)]
    planted_results(tmp_path, decoders=[("decoder", "base", 0.3)], targets=targets, everything=True)
    add_geometry(tmp_path, dict.fromkeys(["01", "02", "03"], geometry := parcellation(40, 6)))
    report([tmp_path])
    of_r = [
        "r-by-model-glass",
        "r-by-model-surface",
        "r-by-subject-surface",
        "r-by-condition-glass",
        "r-by-group-glass",
    ]
    for name in [*of_r, "partition-glass", "attribution-surface", "attribution-by-frame-surface"]:
        assert (tmp_path / f"figures/{name}.svg").exists()
    assert {path.name.removesuffix(".nii.gz") for path in tmp_path.glob("maps/good/02/*")} >= {
        *("r", "r_normalised", "ceiling", "q", "r-condition-new", "r-group-film2")
    }
    for table, column, chosen, path in (
        ("groups", "r", {"model": "good", "group": "film2"}, "good/02/r-group-film2"),
        ("attribution", "magnitude", {"frame": -1}, "decoder/02/attribution-frame--1"),
    ):
        expected = pl.read_parquet(tmp_path / f"{table}.parquet").filter(subject="02", target="7", **chosen)[column]
        painted = nibabel.load(tmp_path / f"maps/{path}.nii.gz").get_fdata().ravel()
        np.testing.assert_allclose(painted[geometry.index == 6], expected.item(), rtol=1e-6)
    # The colour bar is the last image of a figure.
    bars = {(tmp_path / f"figures/{name}.svg").read_text().rpartition("base64,")[2].partition('"')[0] for name in of_r}
    assert len(bars) == 1
