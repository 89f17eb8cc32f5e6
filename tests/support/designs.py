"""Studies in any schedule of runs, with a planted response or with one that their features do not explain."""

from pathlib import Path

import numpy as np

from simulation import smooth_noise
from studies import delayed, write_table


def write_study(root, features, runs, tr):
    """Write features by stimulus and runs of (subject, BOLD, [(stimulus, onset), ...]), and return their job."""
    root = Path(root)
    (root / "data").mkdir(parents=True, exist_ok=True)
    rows, counts = [], {}
    for name, values in features.items():
        np.save(root / f"data/{name}.npy", values)
    for subject, bold, placements in runs:
        run = counts[subject] = counts.get(subject, -1) + 1
        np.save(root / (path := f"data/bold_{subject}_{run}.npy"), bold)
        own = {"subject": subject, "run": run, "session": run // 2, "bold": path, "tr": tr}
        rows += [own | {"stimulus": name, "onset": onset} for name, onset in placements]
    write_table(root / "runs.tsv", rows)
    write_table(root / "stimuli.tsv", [{"stimulus": name} for name in features])
    return {
        "name": "designed",
        "study": {"root": str(root)},
        "features": {"x": {"kind": "precomputed", "path": "data/{stimulus}.npy"}},
        "models": {"m": {"kind": "ridge"}},
    }


def drifting(random, rows, width):
    """Return (rows, width) of fast and slow noise, with a trend of its own in each column."""
    trend = np.linspace(0, 1, rows)[:, None] * random.normal(size=width)
    slow = smooth_noise(random, (rows + 400, width), 0.99)[400:]
    return smooth_noise(random, (rows, width), 0.5) + 1.5 * slow + trend


def null_films(root, subjects=4, films=6, rows=150, width=48, targets=200, copy=False, seed=0):
    """Everyone has the same drifting response to a film, which its drifting features have nothing to do with."""
    random = np.random.default_rng(seed)
    features = {f"film{n}": drifting(random, rows, width) for n in range(films)}
    responses = {name: drifting(random, rows, targets) for name in features}
    if copy:
        features["retest"], responses["retest"] = features["film0"], responses["film0"]
    runs = [
        (subject, 100 + response + 0.7 * drifting(random, rows, targets), [(name, 0)])
        for subject in range(subjects)
        for name, response in responses.items()
    ]
    return write_study(root, features, runs, 1.5)


def clips(root, subjects=1, runs=5, per_run=40, every=4, repeated=False, planted=True, width=8, targets=40, seed=0):
    """Clips of 3 s in each subject's own order, with a response 4 s later. If `repeated`, every run shows them all.

    Without `planted`, each clip still has a response of its own, which its features do not explain.
    """
    random, count = np.random.default_rng(seed), per_run * (1 if repeated else runs)
    features = {f"clip{n}": 1 + random.normal(size=(3, width)) for n in range(count)}
    weights = random.normal(size=(width, targets)) / np.sqrt(width)
    responses = [x @ weights if planted else random.normal(size=(3, targets)) for x in features.values()]
    found = []
    for subject in range(subjects):
        orders = [random.permutation(count) for _ in range(runs if repeated else 1)]
        for order in np.concatenate(orders).reshape(runs, -1):
            signal = np.zeros((per_run * every + 10, targets))
            for place, clip in enumerate(order):
                signal[place * every : place * every + 3] = responses[clip]
            bold = delayed(signal, 4) + 0.4 * smooth_noise(random, signal.shape, 0.4)
            found.append((subject, bold, [(f"clip{clip}", place * every) for place, clip in enumerate(order)]))
    return write_study(root, features, found, 1)
