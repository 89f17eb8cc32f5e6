"""Makes `home.tar.xz`: a study of films, and the whole home in which boldcast 0.4.0 ran its job and predicted.

Run it in an empty folder, with `platform/` and `tests/` of commit b8cdcc4 first on PYTHONPATH.
"""

import os
import sqlite3
import tarfile
from pathlib import Path

import numpy as np
import yaml

import boldcast
from served import film_study, register

assert boldcast.__version__ == "0.4.0"
os.environ["BOLDCAST_HOME"] = str(home := Path("home").absolute())
features = {
    "light": {"kind": "luminance"},
    "sound": {"kind": "envelope"},
    "timbre": {"kind": "mfcc", "coefficients": 2},
    "text": {"kind": "word_rate"},
    "pulse": {"kind": "signal", "values": 2},
}
models = {kind: {"kind": kind, "width": 8, "epochs": 3} for kind in ("temporal", "noema")}
models |= {
    "ridge": {"kind": "ridge", "lags": [0, 1]},
    "ensemble": {"kind": "ensemble", "members": ["ridge", "temporal"]},
}
job = film_study(home / "study", features, models, targets=4)
register(job, Path.cwd())
(home / "study/job.yaml").write_text(yaml.safe_dump(job | {"study": {"root": "."}}, sort_keys=False))

files, bold = [home / f"study/s2.{ending}" for ending in ("mp4", "tsv", "csv")], np.load(home / "study/s2.npy")
arrays = {kind: boldcast.load(f"film-{kind}-01").predict(*files) for kind in ("ridge", "temporal", "ensemble")}
ranked = boldcast.load("film-noema-01").decode(bold, top=3)
np.savez(home / "expected.npz", **arrays, cosine=ranked["cosine"].to_numpy(), end=ranked["end"].to_numpy())

with sqlite3.connect(home / "mlflow/mlflow.db") as database:
    (home / "mlflow/mlflow.sql").write_text("\n".join(database.iterdump()))
with tarfile.open("home.tar.xz", "w:xz") as archive:
    for name in ("expected.npz", "mlflow/mlflow.sql", "mlflow/artifacts", "study", "features", "bold", "fits"):
        archive.add(home / name, name)
