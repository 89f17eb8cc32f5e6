"""Makes `home.tar.xz`: a pooled job's registry and results folder as boldcast 0.3.0 left them, with what it predicted.

Run it in an empty folder, with `platform/` and `tests/` of commit a00df1c first on PYTHONPATH.
"""

import os
import shutil
import sqlite3
import tarfile
from pathlib import Path

import numpy as np

import boldcast
from studies import planted_study

assert boldcast.__version__ == "0.3.0"
os.environ["BOLDCAST_HOME"] = str(home := Path("home").absolute())
small = {"width": 8, "epochs": 3, "subjects": "pooled"}
models = {"ridge": {"kind": "ridge", "subjects": "pooled"}} | {k: {"kind": k} | small for k in ("temporal", "noema")}
job = planted_study(Path("study"), ("01", "02"), rows=40) | {"models": models, "analyses": ["significance", "ceiling"]}
boldcast.run(job, home / "results")

arrays = {name: np.load(f"study/data/{name}_s4.npy") for name in ("a", "b", "01")}
for kind in ("ridge", "temporal"):
    arrays[kind] = boldcast.load(f"planted-{kind}-01").predict(features={name: arrays[name] for name in "ab"})
ranked = boldcast.load("planted-noema-01").decode(arrays["01"], top=3)
np.savez(home / "expected.npz", **arrays, cosine=ranked["cosine"].to_numpy(), end=ranked["end"].to_numpy())

with sqlite3.connect(home / "mlflow/mlflow.db") as database:
    (home / "mlflow/mlflow.sql").write_text("\n".join(database.iterdump()))
for made_again in ("figures", "features"):
    shutil.rmtree(home / "results" / made_again)
(home / "results/report.html").unlink()
for path in (path for ending in ("sql", "yaml", "json") for path in home.rglob(f"*.{ending}")):
    path.write_text(path.read_text().replace(str(home), "/former/home").replace(str(Path.cwd()), "/former/home"))
with tarfile.open("home.tar.xz", "w:xz") as archive:
    for name in ("expected.npz", "mlflow/mlflow.sql", "mlflow/artifacts", "results"):
        archive.add(home / name, name)
