"""Each reader on a miniature download: a planted event must land in the row that the dataset's clock gives it."""

import json
import pickletools
import shutil
import zipfile

import numpy as np
import pytest
import yaml

import boldcast
from boldcast.errors import InputError
from boldcast.job.document import preset
from boldcast.models.samples import FeatureReader
from boldcast.study.pickles import read_dictionary
from downloads import (
    EVENT,
    algonauts_tree,
    bids_tree,
    cephalonauts_tree,
    convers_tree,
    lebel_tree,
    unfetch,
    write_nifti,
)
from studies import fit_here, gather_inputs, metrics_of, plan_here, write_table

FEATURES = {"words": {"kind": "word_rate"}, "sound": {"kind": "envelope"}}
PULSE = {"pulse": {"kind": "signal", "values": 1}}


def job_of(study, features=FEATURES, **more):
    model = {"kind": "ridge", "alphas": 1, "subjects": "pooled"}
    return {"study": study, "features": features, "split": {"test": []}, "models": {"m": model}} | more


def events(job):
    """For each run, the rows in which each feature's first column peaks, and the rows that belong to a stimulus."""
    (fit,) = plan_here(job)
    found = {}
    for rows in fit.cohort.layout.runs:
        features = FeatureReader(fit.entries).at_rows(rows).features
        peaks = {name: int(values[:, 0].flip(0).argmax()) for name, values in features.items()}
        found[rows.run.subject, rows.run.name] = {name: len(rows) - 1 - row for name, row in peaks.items()}, rows
    return found


def test_algonauts(tmp_path):
    study = algonauts_tree(tmp_path / "algonauts données")
    found = events(job_of(study, FEATURES | {"light": {"kind": "luminance"}}))
    assert len(found) == 4 * 6 - 1
    assert all(set(peaks.values()) == {int(EVENT // 1.49)} for peaks, _ in found.values())
    assert found["01", "life01_run-2"][1].groups == ("life",) and found["01", "s01e01b"][1].groups == ("s01e01",)
    assert (found["05", "s06e01a"][1].owner == 0).all()  # one row longer than its film, and padded
    inputs = gather_inputs(job_of(study))
    assert "subject 01, run s06e01a has 25 rows for 24" in inputs.notes[0].text
    assert inputs.subjects["01"].targets[:2] == ["1", "2"] and inputs.geometry("01").index[999] == 999


def test_check_lists_missing_runs_and_only_the_downloads_that_the_job_needs(tmp_path, cli):
    study = algonauts_tree(root := tmp_path / "my data")
    unfetch(root / "stimuli/movies/friends/s2/friends_s02e01a.mkv")
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job_of(study, split={"test": "s06*"})))
    done = cli("check", "job.yaml", status=2)
    assert "s01e01b" in done.stdout
    assert f"cd '{root}' && datalad get stimuli/movies/friends/s2/friends_s02e01a.mkv" in done.stderr
    shown = cli("check", "job.yaml", "--set", "features.sound=null").stdout
    assert all(part in shown for part in ("Fold 0 tests s06e01", "Disk: about", "Memory: about", "25 rows for 24"))
    assert not (tmp_path / "home/bold").exists()


def test_a_lost_transcript_is_an_error(tmp_path):
    study = algonauts_tree(tmp_path)
    (tmp_path / "stimuli/transcripts/friends/s1/friends_s01e01a.tsv").unlink()
    with pytest.raises(InputError, match=r"s01e01a\.tsv does not exist"):
        gather_inputs(job_of(study))
    assert len(gather_inputs(job_of(study | {"exclude": "s01e01", "subjects": "sub-02"})).study.runs) == 4


@pytest.mark.usefixtures("ray_cluster")
def test_both_challenge_zips_have_each_subjects_rows(tmp_path):
    job = job_of(algonauts_tree(tmp_path / "data"), export="algonauts")
    boldcast.run(job, "out")
    for phase, counts in {"friends_s7": {"s07e16c": 24}, "ood": {"chaplin1": 26, "wot2": 24}}.items():
        with zipfile.ZipFile(f"out/export/m/fmri_predictions_{phase}.zip") as archive:
            (name,) = archive.namelist()
            saved, raw = np.load(archive.open(name), allow_pickle=True).item(), archive.read(name)
        assert name == f"fmri_predictions_{phase}.npy" and list(saved) == ["sub-01", "sub-02", "sub-03", "sub-05"]
        for subject, entries in saved.items():
            short = (subject, phase) == ("sub-02", "friends_s7")
            assert {key: bold.shape for key, bold in entries.items()} == {
                key: (n - short, 1000) for key, n in counts.items()
            }
        modules = {
            str(arg).split()[0] for op, arg, _ in pickletools.genops(raw[raw.index(b"\n") + 1 :]) if op.name == "GLOBAL"
        }
        assert modules == {"numpy", "numpy.core.multiarray"}  # NumPy 1.23 has no numpy._core
    np.testing.assert_array_equal(saved["sub-03"]["wot2"], np.load("out/predictions/m/03/wot2.npy"))


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Harmful:
        def __reduce__(self):
            return shutil.rmtree, (str(tmp_path / "kept"),)

    (tmp_path / "kept").mkdir()
    np.save(tmp_path / "counts.npy", {"s07e01a": Harmful()})
    with pytest.raises(InputError, match=r"would run shutil\.rmtree"), (tmp_path / "counts.npy").open("rb") as file:
        read_dictionary(file, "counts")
    assert (tmp_path / "kept").exists()


def test_lebel_with_the_real_story_lengths(tmp_path, real_data):
    volumes = json.loads((real_data / "formats/lebel/respdict.json").read_text())
    study = lebel_tree(tmp_path, {story: volumes[story] for story in ("wheretheressmoke", "stagefright")})
    found = events(job_of(study))
    peaks, rows = found["UTS01", "wheretheressmoke"]
    assert set(peaks.values()) == {int((EVENT - 10) // 2)}
    assert (len(rows), rows.starts[0] + 1, rows.ends[-1] - 1, rows.run.session) == (291, 11, 591, "2")
    index = gather_inputs(job_of(study)).geometry("UTS01").index.reshape(2, 2, 2)
    assert [index[1, 0, 0], index[0, 1, 0], index[0, 0, 1]] == [0, 1, 2]
    (tmp_path / "derivative/respdict.json").write_text('{"stagefright": 293}')
    with pytest.raises(InputError, match="has 293 rows, but the released file has 273"):
        gather_inputs(job_of(study))


def test_cephalonauts(tmp_path):
    fine = {name: feature | {"step": 0.02} for name, feature in FEATURES.items()}
    found = events(job_of(cephalonauts_tree(tmp_path), fine, bold={"average": 4}))
    for (subject, _), (peaks, rows) in found.items():
        onset = 6.5 + int(subject)
        assert set(peaks.values()) == {int((onset + EVENT - 2.6) // 2.08)}
        assert rows.starts[~rows.at_rest].max() < onset + 30  # the file goes on for 10 s that were not played
    assert {rows.groups for _, rows in found.values()} == {("episode1",), ("episode2",)}


def test_bids(tmp_path):
    study = bids_tree(tmp_path)
    fine = {name: feature | {"step": 0.02} for name, feature in (FEATURES | PULSE).items()}
    found = events(job_of(study, fine))
    story, pulse = int((5 + EVENT - 0.96) // 2), int((EVENT - 0.96) // 2)
    assert [peaks for peaks, _ in found.values()] == [{"words": story, "sound": story, "pulse": pulse}] * 2
    first, second = (rows for _, rows in found.values())
    assert (first.run.tr, first.run.session, first.labels("condition")[0]) == (2, "a", "story")
    assert [np.flatnonzero(~rows.at_rest)[-1] for rows in (first, second)] == [26, 31]  # cut off at 50 s, and whole
    inputs = gather_inputs(job_of(study))
    assert list(map(str, inputs.notes)) == ["sub-01_ses-a_task-story_run-3 is left out: it has no preprocessed BOLD"]
    assert len(inputs.subjects["01"].targets) == 10  # the first run's mask
    assert len(gather_inputs(job_of(study | {"space": "fsaverage5"})).subjects["01"].targets) == 12


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("sub-01/ses-a/sub-01_ses-a_task-story_bold.json", '{"VolumeTiming": [0, 2]}', "VolumeTiming"),
        ("sub-01/sub-01_bold.json", "{}", "both apply"),
        ("sub-01/sub-01_task-story_bold.json", '{"RepetitionTime": 2000}', "not milliseconds"),
        ("sub-01/sub-01_task-story_bold.json", '{"RepetitionTime": NaN}', "RepetitionTime as a number"),
        ("sub-01/sub-01_task-story_bold.json", '{"RepetitionTime": 2,}', "not a JSON object"),
    ],
)
def test_doubtful_sidecars_are_refused(tmp_path, file, text, message):
    study = bids_tree(tmp_path) | {"space": "fsaverage5"}
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=message):
        gather_inputs(job_of(study))


def test_bids_asks_which_space(tmp_path):
    with pytest.raises(InputError, match="comes in MNI152NLin2009cAsym_res-2, fsaverage5"):
        gather_inputs(job_of(bids_tree(tmp_path) | {"space": None}))


def test_runs_that_read_one_text_at_different_paces_are_one_group(tmp_path):
    study = bids_tree(tmp_path) | {"word_column": "Value", "word_rows": {"trial_type": "word"}}
    for run, path in enumerate(sorted(tmp_path.glob("sub-01/*/func/*events.tsv")), 1):
        rows = [
            {"onset": 3 + n * run, "duration": 0.3, "trial_type": "word", "value": word} for n, word in enumerate("abc")
        ]
        write_table(path, [*rows, {"onset": 1, "duration": 1, "trial_type": "cue", "value": "go"}])
    stimuli = gather_inputs(job_of(study, {"words": FEATURES["words"]})).study.stimuli.values()
    assert [(each.name, each.group) for each in stimuli] == [("story", "story"), ("story-2", "story")]


def test_the_real_physio_of_ds210(tmp_path, real_data):
    root = shutil.copytree(real_data / "formats/bids/ds210", tmp_path / "ds210")
    write_nifti(
        root / "derivatives/sub-01/func/sub-01_task-rest_run-01_desc-preproc_bold.nii.gz",
        np.random.rand(2, 2, 2, 204),
        3,
    )
    features = {name: {"kind": "signal", "values": 150, "track": name} for name in ("cardiac", "respiratory")}
    (fit,) = plan_here(job_of({"format": "bids", "root": str(root)}, features))
    found = FeatureReader(fit.entries).at_rows(fit.cohort.layout.runs[0]).features
    recorded = np.loadtxt(root / "sub-01/func/sub-01_task-rest_run-01_physio.tsv.gz")
    for column, values in enumerate(found.values()):  # 150 samples of 50 Hz fill the inherited TR of 3 s
        np.testing.assert_allclose(values.ravel()[: len(recorded)], recorded[: values.numel(), column], atol=0.01)


def test_convers(tmp_path):
    study = convers_tree(tmp_path)
    fine = {name: feature | {"step": 0.02} for name, feature in ({"sound": FEATURES["sound"]} | PULSE).items()}
    found = events(job_of(study, fine))
    assert list(found) == [("01", "task-convers_run-1"), ("02", "task-convers_run-1"), ("02", "task-convers_run-2")]
    for peaks, rows in found.values():
        assert peaks["sound"] in [int((onset + EVENT - 0.1) // 1.205) for onset in (13.2, 55.9)]
        assert peaks["pulse"] == int(EVENT // 1.205) and rows.labels("condition")[:2] == ["human", "robot"]
    shutil.copy(
        take := tmp_path / "sourcedata/sub-02/convers-TestBlocks1_CONV1_001.wav",
        take.with_stem(f"{take.stem}_1_2_3_4_5"),
    )
    with pytest.raises(InputError, match="all takes of sub-02_run-1_talk-1"):
        gather_inputs(job_of(study, fine))
    assert len(gather_inputs(job_of(study | {"exclude": "sub-02_run-1_talk-1"}, fine)).study.runs) == 3


def test_the_conversation_preset_takes_its_17_regions_from_the_download(tmp_path):
    study = convers_tree(tmp_path / "convers", ("02", "03", "04", "05"))
    atlas = write_nifti(tmp_path / "atlas.nii.gz", np.arange(1, 217).reshape(6, 6, 6))
    mask = write_nifti(tmp_path / "mask.nii.gz", np.arange(216).reshape(6, 6, 6) < 4)
    changes = [f"study.root={study['root']}", f"bold.atlas={atlas}", f"bold.masks.hypothalamus={mask}"]
    fits = fit_here(preset("conversation"), *changes, "features.video={kind: luminance}", "models={m: {kind: ridge}}")
    targets = fits[0].cohort.subjects["02"].targets
    assert (len(targets), targets[0], targets[-1]) == (17, "G_L", "hypothalamus")
    assert set(metrics_of(fits)["condition"]) == {"all", "human", "robot"}
