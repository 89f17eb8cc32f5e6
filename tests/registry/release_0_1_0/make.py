"""Makes `home.tar.xz`: three models as boldcast 0.1.0 registered them, with what they predicted.

Run it in an empty folder, with `platform/` and `tests/` of commit 8cf035f first on PYTHONPATH.
"""

import os
import sqlite3
import tarfile
from pathlib import Path

import numpy as np
from boldcast.pipeline.bundle import FORMAT
from boldcast.pipeline.outcome import Outcome

import boldcast
from boldcast.job.inputs import gather_inputs
from boldcast.registry.recording import record_job
from studies import fit_here, planted_study

assert FORMAT == 1
os.environ["BOLDCAST_HOME"] = str(home := Path("home").absolute())
small = {"width": 8, "epochs": 3}
models = {"ridge": {"kind": "ridge"}} | {kind: {"kind": kind} | small for kind in ("temporal", "noema")}
job = planted_study(Path("study"), rows=40) | {"models": models}
record_job(gather_inputs(job).job, {fit: Outcome.load(fit.folder) for fit in fit_here(job)}, [])

arrays = {name: np.load(f"study/data/{name}_s4.npy") for name in ("a", "b", "01")}
for kind in ("ridge", "temporal"):
    arrays[kind] = boldcast.load(f"planted-{kind}-01").predict(features={name: arrays[name] for name in "ab"})
ranked = boldcast.load("planted-noema-01").decode(arrays["01"], top=3)
np.savez(home / "expected.npz", **arrays, cosine=ranked["cosine"].to_numpy(), end=ranked["end"].to_numpy())

with sqlite3.connect(home / "mlflow/mlflow.db") as database:
    sql = "\n".join(database.iterdump()).replace(str(home), "/former/home").replace(str(Path.cwd()), "/former/home")
(home / "mlflow/mlflow.sql").write_text(sql)
with tarfile.open("home.tar.xz", "w:xz") as archive:
    for name in ("expected.npz", "mlflow/mlflow.sql", "mlflow/artifacts"):
        archive.add(home / name, name)
