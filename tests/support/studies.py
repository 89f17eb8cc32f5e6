"""Small studies with planted weights, and the pipeline's stages without Ray."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch

from boldcast.analyses.tables import metrics_table
from boldcast.api.inputs import completed_inputs
from boldcast.engine.executor import Executor
from boldcast.errors import Problems
from boldcast.features.catalogue import build_catalogue
from boldcast.features.extraction import Models, extract_here
from boldcast.features.kinds import parse_feature
from boldcast.fitting.fitter import fittings
from boldcast.fitting.result import FitResult, bundle_folder, unfinished
from boldcast.inference.bundle import Bundle
from boldcast.job.inputs import open_study
from boldcast.job.plan import make_plan
from boldcast.job.schema import Resources
from boldcast.monitoring import Metrics
from boldcast.store.home import Store
from boldcast.study.clock import Stimulus
from boldcast.work import Worker, run_here

CPU = torch.device("cpu")
TR = 2.0


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
    path.write_text("".join("\t".join(line) + "\n" for line in lines))
    return path


def write_words(path, words):
    return write_table(path, [{"word": word, "onset": onset, "offset": offset} for word, onset, offset in words])


def delayed(values, lag):
    shifted = np.roll(values, lag, axis=0)
    shifted[slice(0, lag) if lag >= 0 else slice(lag, None)] = 0
    return shifted


def planted_study(
    root, subjects=("01",), stimuli=5, rows=80, width=6, targets=8, lag=2, noise=0.5, respond=None, seed=0
):
    """Each subject sees each stimulus once, and responds to features `a` and `b` after `lag` rows. Returns a job."""
    random = np.random.default_rng(seed)
    root = Path(root)
    (root / "data").mkdir(parents=True, exist_ok=True)
    weights = random.normal(size=(2 * width, targets)) / np.sqrt(2 * width)
    runs = []
    for number in range(stimuli):
        a, b = random.normal(size=(2, rows, width))
        np.save(root / f"data/a_s{number}.npy", a)
        np.save(root / f"data/b_s{number}.npy", b)
        for subject in subjects:
            signal = respond(a, b, subject) if respond else delayed(np.hstack([a, b]) @ weights, lag)
            np.save(root / f"data/{subject}_s{number}.npy", signal + noise * random.normal(size=signal.shape))
            run = {"subject": subject, "run": number, "bold": f"data/{subject}_s{number}.npy", "tr": TR}
            runs.append(run | {"stimulus": f"s{number}", "session": number // 2, "condition": "ab"[number % 2]})
    write_table(root / "runs.tsv", runs)
    write_table(root / "stimuli.tsv", [{"stimulus": f"s{number}"} for number in range(stimuli)])
    return {
        "name": "planted",
        "study": {"root": str(root)},
        "features": {name: {"kind": "precomputed", "path": f"data/{name}_{{stimulus}}.npy"} for name in "ab"},
        "split": {"test": [f"s{stimuli - 1}"]},
        "models": {"linear": {"kind": "ridge"}},
    }


def facts():
    return Store.configured().facts


def inline_executor(job):
    job = replace(job, resources=Resources(execution="inline"))
    return Executor(job, Store.configured(), Path(), Metrics())


def gather_inputs(job, overrides=(), needs_bold=True):
    opened = open_study(job, overrides, Store.configured(), needs_bold)
    return completed_inputs(opened, inline_executor(opened.job))


def store_features(entries, device=CPU):
    """Returns what failed."""
    return list(map(str, extract_here(entries, Models(device), Store.configured())))


def run_fits(fits, device=CPU):
    """Returns what failed."""
    return list(map(str, run_here(fittings(unfinished(fits)), Worker(device.type == "cuda"))))


def plan_here(job, *overrides):
    inputs = gather_inputs(job, overrides)
    assert store_features(inputs.catalogue.entries()) == []
    return make_plan(inputs)


def fit_here(job, *overrides):
    fits = plan_here(job, *overrides)
    failures = run_fits(unfinished(fits), CPU)
    assert not failures, failures
    return fits


def metrics_of(fits):
    return metrics_table({fit: FitResult.load(fit.folder) for fit in fits})


def overall(metrics, metric, **labels):
    return metrics.filter(split="test", condition="all", group="all", metric=metric, **labels)["value"].mean()


def score(job, *overrides, metric="r"):
    return overall(metrics_of(fit_here(job, *overrides)), metric)


def bundle_of(fit):
    return Bundle.load(bundle_folder(fit))


def read_metrics(folder):
    return pl.read_csv(Path(folder) / "metrics.tsv", separator="\t", schema_overrides={"subject": pl.String})


def entry_of(options, **tracks):
    extractor = parse_feature(options, "feature").pinned(Path(), facts())
    problems = Problems()
    catalogue = build_catalogue(
        {"f": extractor}, {"s": Stimulus("s", "s", tracks)}, Path(), Store.configured(), problems
    )
    Problems(problems + catalogue.corrupt).raise_any()
    return catalogue.features["f"].get("s")


def feature_rows(options, **tracks):
    entry = entry_of(options, **tracks)
    assert store_features([entry]) == []
    return entry.read()


def cosines(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    assert a.shape == b.shape
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
