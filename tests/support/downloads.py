"""Miniature downloads, with the real names and quirks. Each stimulus has one word, `ping`, that ends at `EVENT`."""

import csv
import gzip
import json
import os
import wave
from fractions import Fraction

import h5py
import nibabel
import numpy as np
import polars as pl

from boldcast.media.writing import AudioTrack, VideoTrack, write_media
from studies import write_table

EVENT = 21.3  # also the end of a beep of 0.2 s
WORDS = (("it's", 1.6, 0.3), ("None", 3.1, 0.2), ("ping", EVENT - 0.9, 0.9))
RANDOM = np.random.default_rng(0)
AFFINE = np.diag([3.0, 3, 3, 1])


def made(path):
    """Create the folder that a file goes in, and return the file's path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def beep(seconds, rate=8000):
    """Return (samples,) of silence with a beep that ends at `EVENT`."""
    times = np.arange(round(seconds * rate)) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * times) * ((times > EVENT - 0.2) & (times < EVENT))


def write_sound(path, seconds):
    with wave.open(str(made(path)), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((beep(seconds) * 32767).astype("<i2").tobytes())


def write_film(path, seconds, has_sound=True):
    frames = ((n, np.full((16, 16, 3), 255 * (n == int(EVENT * 5)), np.uint8)) for n in range(round(seconds * 5)))
    sound = AudioTrack(beep(seconds)[None], 8000, "pcm_s16le") if has_sound else None
    write_media(made(path), VideoTrack(frames, (16, 16), Fraction(5)), sound)


def unfetch(path):
    """Replace a file by a dangling link, as DataLad leaves one that is not downloaded."""
    path.unlink(missing_ok=True)
    made(path).symlink_to(f"../.git/annex/objects/Xy/Zw/MD5E-s1000--abc{path.suffix}")


def write_nifti(path, values, tr=None, affine=AFFINE):
    image = nibabel.Nifti1Image(np.asarray(values, np.float32), affine)
    if tr:
        image.header.set_zooms((*image.header.get_zooms()[:3], tr))
        image.header.set_xyzt_units("mm", "sec")
    image.to_filename(made(path))
    return path


def write_gifti(path, values):
    arrays = [nibabel.gifti.GiftiDataArray(row) for row in np.asarray(values, np.float32)]
    nibabel.GiftiImage(darrays=arrays).to_filename(made(path))
    return path


def write_algonauts_words(path, rows, words=WORDS):
    cells = [[] for _ in range(rows)]
    for word in words:
        cells[int((word[1] + word[2]) // 1.49)].append(word)
    with made(path).open("w", newline="") as file:
        table = csv.writer(file, delimiter="\t")
        table.writerow(["text_per_tr", "words_per_tr", "onsets_per_tr", "durations_per_tr"])
        for row in cells:
            table.writerow([" ".join(word for word, _, _ in row), *(repr([word[n] for word in row]) for n in range(3))])


SPACE = "space-MNI152NLin2009cAsym_atlas-Schaefer18_parcel-1000Par7Net"


def algonauts_tree(root, rows=24):
    """Write an Algonauts download. Subject 02 lacks s01e01b, and has its own number of rows for season 7."""
    write_film(film := root / "code/film.mkv", rows * 1.49)
    places = {
        f"friends/s{name[2]}/friends_{name}": name for name in ("s01e01a", "s01e01b", "s02e01a", "s06e01a", "s07e16c")
    }
    places |= {
        "movie10/life/life01": "life01",
        "ood/chaplin/task-chaplin1_video": "chaplin1",
        "ood/wot/task-wot2_video": "wot2",
    }
    for place, name in places.items():
        os.link(film, made(root / f"stimuli/movies/{place}.mkv"))
        family, folder, _ = place.split("/")
        if name != "chaplin1":
            write_algonauts_words(
                root / f"stimuli/transcripts/{family}/{folder}/{family}_{name}.tsv",
                rows - (name == "s02e01a"),
                [(name, 0.2, 0.1), *WORDS],
            )
    for decoy in ("ood/wot/task-wot_video.mkv", "ood/passepartout/task-passepartoutS02E07_video.mkv"):
        unfetch(root / "stimuli/movies" / decoy)
    for subject in ("01", "02", "03", "05"):
        folder = root / f"fmri/sub-{subject}"
        friends = ["ses-003_task-s01e01a", "ses-001_task-s02e01a", "ses-004_task-s06e01a"]
        tasks = {
            f"friends_{SPACE}_desc-s123456": friends + ["ses-002_task-s01e01b"] * (subject != "02"),
            f"movie10_{SPACE}": ["ses-001_task-life01_run-1", "ses-002_task-life01_run-2"],
        }
        for task, keys in tasks.items():
            with h5py.File(made(folder / f"func/sub-{subject}_task-{task}_bold.h5"), "w") as file:
                for key in keys:
                    file[key] = RANDOM.normal(size=(rows + ("s06" in key), 1000)).astype(np.float32)
        counts = {"friends-s7": {"s07e16c": rows - (subject == "02")}, "ood": {"chaplin1": rows + 2, "wot2": rows}}
        for phase, sizes in counts.items():
            np.save(made(folder / f"target_sample_number/sub-{subject}_{phase}_fmri_samples.npy"), sizes)
        write_nifti(
            folder / f"atlas/sub-{subject}_{SPACE}_desc-dseg_parcellation.nii.gz",
            np.arange(1, 1001).reshape(10, 10, 10),
        )
    return {"format": "algonauts", "root": str(root)}


def write_textgrid(path, seconds):
    tiers = {
        "phone": [(0, seconds, "P")],
        "word": [(0, EVENT - 0.4, "sp"), (EVENT - 0.4001, EVENT, "PING"), (EVENT, seconds, "{BR}")],
    }
    lines = ['"Praat chronological TextGrid text file"', f"0 {seconds}", "2"]
    lines += [f'"IntervalTier" "{name}" 0 {seconds}' for name in tiers]
    lines += [f'{n} {a} {b}\n"{text}"' for n, tier in enumerate(tiers.values(), 1) for a, b, text in tier]
    made(path).write_text("\n".join(lines))


def lebel_tree(root, volumes):
    """Write ds003020, with `volumes` as respdict.json. The mask's voxels are (0, 1, 0), (1, 0, 0) and (0, 0, 1)."""
    made(root / "derivative/respdict.json").write_text(json.dumps(volumes))
    mask = np.zeros((2, 2, 2))
    mask[0, 1, 0] = mask[1, 0, 0] = mask[0, 0, 1] = 1
    write_nifti(root / "derivative/pycortex-db/UTS01/transforms/UTS01_auto/mask_thick.nii.gz", mask)
    for number, (story, count) in enumerate(volumes.items()):
        write_sound(root / f"stimuli/{story}.wav", 2 * count - 20)
        write_textgrid(root / f"derivative/TextGrids/{story}.TextGrid", 2 * count - 20)
        with h5py.File(made(root / f"derivative/preprocessed_data/UTS01/{story}.hf5"), "w") as file:
            repeats = RANDOM.normal(size=(5, count - 20, 3))
            file["data"] = repeats.mean(0)
            if story == "wheretheressmoke":
                file["individual_repeats"] = repeats
        for session in (2, 10) if story == "wheretheressmoke" else (number + 2,):
            unfetch(root / f"sub-UTS01/ses-{session}/func/sub-UTS01_ses-{session}_task-{story}_bold.nii.gz")
    return {"format": "lebel", "root": str(root)}


def cephalonauts_tree(root):
    """Write a Cephalonauts download of three runs, whose sounds start 6.5 s or 7.5 s into the run."""
    rows = []
    for subject, session in ((0, 1), (0, 2), (1, 1)):
        audio, bold = f"stimuli/episode{session}.wav", f"derivatives/sub-{subject}/ses-{session}_run-1.npy"
        write_sound(root / audio, 39 + session)
        np.save(made(root / bold), RANDOM.normal(size=(96, 20484)).astype(np.float16))
        offset = 6.5 + subject
        timing = {"tr": 0.52, "fmri_offset": 2.6, "audio_offset": offset, "audio_duration": 30.0}
        transcript = [{"onset": offset + EVENT - 0.3, "duration": 0.3, "word": "ping"}]
        rows.append(
            {"sub": subject, "ses": session, "run": 1, "audio": audio, "fsaverage5_npy": bold, "transcript": transcript}
            | timing
        )
    pl.DataFrame(rows).write_parquet(made(root / "timeseries/metadata-00000-of-00001.parquet"))
    pl.DataFrame({"X": [1.0]}).write_parquet(made(root / "derivatives/decoderprep/train.parquet"))
    return {"format": "cephalonauts", "root": str(root)}


def write_confounds(path, rows):
    """Write fMRIPrep's table, in which row 0 is not in a steady state and row 7 has moved by 1.1 mm."""
    motion = [
        f"{m}_{a}{e}"
        for m in ("trans", "rot")
        for a in "xyz"
        for e in ("", "_derivative1", "_power2", "_derivative1_power2")
    ]
    table = [
        {
            name: "n/a" if not row and "derivative" in name else RANDOM.normal()
            for name in (*motion, "csf", "white_matter", "cosine00")
        }
        | {
            "non_steady_state_outlier00": int(row == 0),
            "framewise_displacement": "n/a" if not row else 0.1 + (row == 7),
        }
        for row in range(rows)
    ]
    return write_table(path, table)


def write_physio(stem, seconds, rate, start=0.0, columns=1):
    """Write a BIDS recording with a short pulse that starts at `EVENT` on the run's clock."""
    times = start + np.arange(round(seconds * rate)) / rate
    values = np.outer((times >= EVENT) & (times < EVENT + 0.1), np.arange(1, columns + 1))
    made(stem.with_name(f"{stem.name}_physio.tsv.gz")).write_bytes(
        gzip.compress("".join("\t".join(map(str, row)) + "\n" for row in values).encode())
    )


def bids_tree(root, rows=45):
    """Write a BIDS dataset in which subject 01's sidecar (TR 2) overrides the root's (TR 3).

    Stories start at 5 s, and slice timing adds 0.96 s.
    """
    made(root / "task-story_bold.json").write_text('{"RepetitionTime": 3, "TaskName": "story"}')
    made(root / "sub-01/sub-01_task-story_bold.json").write_text('{"RepetitionTime": 2}')
    (root / "task-story_physio.json").write_text(
        '{"Columns": ["respiratory", "cardiac"], "SamplingFrequency": 50, "StartTime": -4}'
    )
    for run, story in enumerate(("first", "second tale", "third"), 1):
        write_sound(root / f"stimuli/audio/{story}.wav", 60)
        stem = root / f"sub-01/ses-a/func/sub-01_ses-a_task-story_run-0{run}"
        unfetch(stem.with_name(f"{stem.name}_bold.nii.gz"))
        write_physio(stem, 100, 50, -4, columns=2)
        events = [
            {"onset": 5 + EVENT - 0.5, "duration": 0.5, "trial_type": "word", "stim_file": "n/a", "word": "ping"},
            {
                "onset": 5,
                "duration": 50 if run == 1 else "n/a",
                "trial_type": "story",
                "stim_file": f"audio/{story}.wav",
                "word": "n/a",
            },
            {"onset": "n/a", "duration": "n/a", "trial_type": "response", "stim_file": "n/a", "word": "n/a"},
        ]
        write_table(stem.with_name(f"{stem.name}_events.tsv"), events)
        if run == 3:  # fMRIPrep failed on it
            continue
        stem = f"{root}/derivatives/fmriprep/sub-01/ses-a/func/sub-01_ses-a_task-story_run-{run}"
        mni = f"{stem}_space-MNI152NLin2009cAsym_res-2"
        write_nifti(root / f"{mni}_desc-preproc_bold.nii.gz", 100 + RANDOM.normal(size=(3, 3, 3, rows)), 2)
        write_nifti(root / f"{mni}_desc-brain_mask.nii.gz", np.arange(27).reshape(3, 3, 3) < 9 + run)
        (root / f"{mni}_desc-preproc_bold.json").write_text('{"RepetitionTime": 2, "StartTime": 0.96}')
        for side in "RL":
            write_gifti(root / f"{stem}_hemi-{side}_space-fsaverage5_bold.func.gii", RANDOM.normal(size=(rows, 6)))
        write_confounds(root / f"{stem}_desc-confounds_timeseries.tsv", rows)
    return {"format": "bids", "root": str(root), "space": "MNI152NLin2009cAsym"}


def convers_tree(root, subjects=("01", "02")):
    """Write ds001740 with two conversations a run, at 13.2 and 55.9 s. Subject 01 has no recordings of run 2."""
    made(root / "participants.tsv").write_text("participant_id\nsub-01\nsub-02\npilot1\n")
    write_film(film := root / "code/film.avi", 30, has_sound=False)
    for subject in subjects:
        for run in (1, 2):
            stem = root / f"sub-{subject}/func/sub-{subject}_task-convers_run-0{run}"
            made(stem.with_name(f"{stem.name}_bold.json")).write_text('{"RepetitionTime": 1.205}')
            events = [(0, 4.9, "ISI"), (4.9, 8.3, "INSTR1"), (13.2, 31.2, "CONV1"), (55.9, 31.2, "CONV2")]
            lines = [
                "onset\tduration\ttrial_type\tgiven_response",
                *(f" {a}\t {b}\t{kind}\tn/a" for a, b, kind in events),
            ]
            stem.with_name(f"{stem.name}_events.tsv").write_text("\r\n".join(lines))
            for name, rate in (("cardiac", 200), ("respiratory", 50)):
                write_physio(recording := stem.with_name(f"{stem.name}_recording-{name}"), 96, rate)
                about = {"Columns": name, "SamplingFrequency": rate, "StartTime": 0}
                recording.with_name(f"{recording.name}_physio.json").write_text(json.dumps(about))
            prepared = (
                root
                / f"derivatives/fmriprep/sub-{subject}/func/{stem.name}_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz"
            )
            write_nifti(prepared, RANDOM.normal(size=(6, 6, 6, 80)), 1.205)
            for number in () if (subject, run) == ("01", 2) else (1, 2):
                name = (
                    f"sourcedata/sub-{subject}/convers-TestBlocks{run}_CONV{number}_00{number}"
                    + "_2018_02_01_10_30" * (number - 1)
                )
                write_sound(root / f"{name}.wav", 30)
                os.link(film, root / f"{name}.avi")
        write_sound(root / f"sourcedata/sub-{subject}/Test_convers-TestBlocks1_CONV1_001.wav", 1)
    made(root / "derivatives/mriqc/sub-01/func/sub-01_task-convers_run-01_bold.json").write_text("{}")
    return {"format": "convers", "root": str(root)}
