"""`boldcast check` on a download of Algonauts' size, from empty caches."""

import shutil
from pathlib import Path

import h5py
import numpy as np

from downloads import SPACE, made, write_algonauts_words, write_film
from harness import command, print_header, print_row, scratch_folder

ROWS, WORDS, SEGMENTS = 470, 1350, 353


def download(root: Path) -> dict:
    """The films are small, and the BOLD is left unwritten inside its files: only their headers are read."""
    names = [f"s{n % 6 + 1:02}e{n // 12 + 1:02}{'ab'[n // 6 % 2]}" for n in range(SEGMENTS)]
    write_film(film := root / "film.mkv", ROWS * 1.49)
    random = np.random.default_rng(0)
    for name in names:
        shutil.copy(film, made(root / f"stimuli/movies/friends/s{name[2]}/friends_{name}.mkv"))
        onsets = np.sort(random.uniform(0, ROWS * 1.49 - 1, WORDS)).round(2).tolist()
        words = [(str(random.choice(["the", "it's", "coffee,"])), onset, 0.21) for onset in onsets]
        write_algonauts_words(root / f"stimuli/transcripts/friends/s{name[2]}/friends_{name}.tsv", ROWS, words)
    for subject in ("01", "02", "03", "05"):
        with h5py.File(made(root / f"fmri/sub-{subject}/func/sub-{subject}_task-friends_{SPACE}_bold.h5"), "w") as file:
            for number, name in enumerate(names):
                file.create_dataset(f"ses-{number // 5:03}_task-{name}", (ROWS, 1000), "f4")
            file["ses-000_task-" + names[0]][:] = int(subject)
    return {
        "study": {"format": "algonauts", "root": str(root)},
        "features": {"video": {"kind": "xclip"}, "audio": {"kind": "whisper"}, "text": {"kind": "causal_lm"}},
        "split": {"test": ["s06*"]},
        "models": {"linear": {"kind": "ridge", "pca": 250}, "strong": {"kind": "temporal", "subjects": "pooled"}},
    }


if __name__ == "__main__":
    with scratch_folder() as folder:
        job = download(folder / "data")
        seconds = min(command("check", job, folder)[0] for _ in range(2))
    print_header("Runs", "Films and transcripts", "`check`")
    print_row([4 * SEGMENTS, SEGMENTS, f"{seconds:.1f} s (target 5)"])
