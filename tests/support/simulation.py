"""Studies of any size whose BOLD follows hidden causes through a haemodynamic response. The benchmarks use them too."""

from pathlib import Path

import numpy as np
from scipy.signal import fftconvolve, lfilter

from boldcast.study.haemodynamics import haemodynamic_response
from studies import TR, write_table

FINE = 4  # causes change this many times a row


def smooth_noise(random, shape, correlation):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], random.standard_normal(shape, np.float32), axis=0)


def haemodynamic_study(
    root,
    subjects=1,
    stimuli=8,
    rows=150,
    width=32,
    causes=8,
    targets=60,
    noise=1.0,
    interaction=0.0,
    responsive=1.0,
    peak=5.0,
    unseen=0,
    seed=0,
):
    """Features `a` and `b` are noisy views of their own causes. Only the first `responsive` share of targets follow
    those, and `interaction` is the share of their signal that is a product of one cause of each. Returns a job.
    """
    random, root = np.random.default_rng(seed), Path(root)
    (root / "data").mkdir(parents=True, exist_ok=True)
    views = random.normal(size=(2, causes, width)) / np.sqrt(causes)
    tuning = random.normal(size=(3 * causes, targets)) + 0.5 * random.normal(size=(subjects, 3 * causes, targets))
    tuning *= np.repeat(np.sqrt([(1 - interaction) / 2, (1 - interaction) / 2, interaction]), causes)[:, None]
    tuning *= (np.arange(targets) < responsive * targets) / np.linalg.norm(tuning, axis=1, keepdims=True)
    kernel = haemodynamic_response(np.arange(0, 30, TR / FINE) * 5 / peak)
    runs = []
    for number in range(stimuli + unseen):
        hidden = smooth_noise(random, (rows * FINE, 2, causes), 0.85)
        for name, cause, view in zip("ab", hidden.swapaxes(0, 1), views, strict=True):
            seen = cause.reshape(rows, FINE, -1).mean(1) @ view + 0.5 * random.standard_normal((rows, width))
            np.save(root / f"data/{name}_s{number}.npy", seen.astype(np.float32))
        drive = np.hstack([hidden[:, 0], hidden[:, 1], hidden.prod(axis=1)])
        response = fftconvolve(drive, kernel[:, None], axes=0)[: len(drive)].reshape(rows, FINE, -1).mean(1)
        for subject in range(subjects if number < stimuli else 0):
            bold = response / response.std(0) @ tuning[subject] + noise * smooth_noise(random, (rows, targets), 0.4)
            np.save(root / f"data/{subject}_s{number}.npy", bold.astype(np.float32))
            path = f"data/{subject}_s{number}.npy"
            runs.append({"subject": subject, "run": number, "bold": path, "tr": TR, "stimulus": f"s{number}"})
    write_table(root / "runs.tsv", runs)
    write_table(root / "stimuli.tsv", [{"stimulus": f"s{number}"} for number in range(stimuli + unseen)])
    return {
        "name": "simulated",
        "study": {"root": str(root)},
        "features": {name: {"kind": "precomputed", "path": f"data/{name}_{{stimulus}}.npy"} for name in "ab"},
        "split": {"test": 0.25},
    }
