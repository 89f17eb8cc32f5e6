"""Fitted decoders and noise ceilings pair targets by place and by name."""

import nibabel
import numpy as np
import pandas as pd
import polars as pl
import pytest

import boldcast
from boldcast.analyses.ceiling import plan_ceilings
from boldcast.api.predict import predict_files
from boldcast.errors import InputError
from boldcast.inference.predictor import Predictor
from boldcast.job.plan import make_plan
from downloads import write_nifti
from studies import bundle_of, fit_here, gather_inputs, planted_study

DECODER = {"models": {"d": {"kind": "ridge_decoder"}}}


def resave(root, ending, write):
    for path in root.glob("data/0*.npy"):
        write(path.with_name(path.stem + ending), np.load(path))
    (root / "runs.tsv").write_text((root / "runs.tsv").read_text().replace(".npy", ending))


def as_image(path, values):
    write_nifti(path, values.T.reshape(2, 2, 2, -1), 2)


def test_a_decoder_reads_a_flipped_run_as_it_was_and_refuses_another_template(tmp_path):
    job = planted_study(tmp_path) | DECODER
    resave(tmp_path, "_space-T1w.nii", as_image)
    boldcast.run(job, "out")
    image = nibabel.load("data/01_s4_space-T1w.nii")
    image.as_reoriented([[1, -1], [0, 1], [2, 1]]).to_filename("turned.nii")
    list(predict_files("planted-d-01", ["data/01_s4_space-T1w.nii", "turned.nii"], tmp_path / "ranks", False))
    first, second = (pl.read_csv(path, separator="\t") for path in tmp_path.glob("ranks/*.tsv"))
    assert first.equals(second)
    image.to_filename("space-MNI152NLin6Asym.nii")
    with pytest.raises(InputError, match="the model's BOLD is in T1w space"):
        list(predict_files("planted-d-01", ["space-MNI152NLin6Asym.nii"], tmp_path / "ranks", False))


def test_a_decoder_reads_a_data_frame_by_its_names(tmp_path):
    job = planted_study(tmp_path) | DECODER
    resave(tmp_path, ".csv", lambda path, values: pd.DataFrame(values, columns=list("abcdefgh")).to_csv(path))
    model, frame = Predictor(bundle_of(fit_here(job)[0])), pd.read_csv("data/01_s4.csv", index_col=0)
    assert model.decode(frame.iloc[:, ::-1]).equals(model.decode(frame.to_numpy()))


@pytest.mark.parametrize(("space", "count"), [("T1w", 0), ("MNI152NLin6Asym", 2)])
def test_other_subjects_give_a_ceiling_only_in_a_shared_template(tmp_path, space, count):
    job = planted_study(tmp_path, ["01", "02"], stimuli=3) | {"analyses": "ceiling"}
    resave(tmp_path, f"_space-{space}.nii", as_image)
    inputs = gather_inputs(job)
    assert len(list(plan_ceilings(inputs.subjects, make_plan(inputs)))) == count
