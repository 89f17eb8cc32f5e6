"""Makes `features.tar.xz`: the features that boldcast 0.3.0 stored for the study in `release_0_4_0`.

Run it in an empty folder, with `platform/` and `tests/` of commit a00df1c first on PYTHONPATH.
"""

import os
import tarfile
from pathlib import Path

import boldcast
from studies import plan_here

assert boldcast.__version__ == "0.3.0"
os.environ["BOLDCAST_HOME"] = str(home := Path("home").absolute())
with tarfile.open(Path(__file__).parents[1] / "release_0_4_0/home.tar.xz") as archive:
    archive.extractall("later", filter="data")
plan_here(Path("later/study/job.yaml"))
with tarfile.open("features.tar.xz", "w:xz") as archive:
    archive.add(home / "features", "features")
