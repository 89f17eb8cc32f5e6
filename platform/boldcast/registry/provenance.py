"""What a version says of itself: its scores, data, features, job and code."""

import math
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from boldcast.fitting.result import FitResult
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.registry.catalogue import bundle_summary
from boldcast.registry.privacy import PrivacyFilter
from boldcast.registry.tracking import mean_scores

MOST_NAMES = 50


def summarise(
    inputs: Inputs, fit: Fit, result: FitResult, description: dict[str, Any], privacy: PrivacyFilter
) -> dict[str, Any]:
    """Return a version's summary, given its bundle's `description`. A pooled fit's scores are this subject's own."""
    layout, job = fit.cohort.layout, inputs.job.document()
    scores = mean_scores(result, description["subject"])
    data = {"study": privacy.study(job["study"]), "split": privacy.split(job["split"]), "key": fit.cohort.key}
    for side, rows in {"train": fit.partition.train, "test": fit.partition.test}.items():
        subjects, stimuli = layout.names("subject", rows), layout.names("stimulus", rows)
        data[side] = {
            "rows": int(rows.sum()),
            "subject_count": len(subjects),
            "subjects": privacy.subjects(subjects),
            "stimulus_count": len(stimuli),
            "stimuli": privacy.stimuli(stimuli)[:MOST_NAMES],
        }
    summary = bundle_summary(description)
    return summary | {
        "decodes": fit.decodes,
        "scores": {name: value for name, value in scores.items() if math.isfinite(value)},
        "data": data,
        "job": inputs.job.name,
        "code": summary["code"] | _environment(),
    }


@cache
def _environment() -> dict[str, str]:
    found = {package: version(package) for package in ("torch", "transformers")}
    checkout = Path(__file__).parents[3]
    if (checkout / "platform").is_dir() and (checkout / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
            found["commit"] = subprocess.check_output(
                command, cwd=checkout, text=True, stderr=subprocess.DEVNULL, timeout=10
            ).strip()
    return found
