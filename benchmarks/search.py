"""What Ray Tune adds to a trial, and a search against the full grid of the same settings."""

import argparse
import os
from pathlib import Path

import torch

from boldcast.engine.cluster.connection import connected
from boldcast.engine.executor import executing
from boldcast.job.schema import Resources
from boldcast.registry.trials import TrialLog
from boldcast.search.experiment import Experiment, chosen
from boldcast.store.home import Store
from harness import print_header, print_row, scratch_folder, timed, verdict
from registered import open_client
from searches import search_here, waves_of
from simulation import haemodynamic_study
from studies import gather_inputs, score

OVERHEAD_TRIALS = 60
GRID = {"learning_rate": [3e-5, 3e-4, 3e-3, 3e-2], "pca": [2, 8, 32], "dropout": [0.0, 0.3, 0.6]}


def overhead(folder: Path) -> None:
    """All of the workers' time that is not spent in fits: starting, proposing, planning, scheduling and MLflow."""
    job = haemodynamic_study(folder / "study") | {"models": {"m": {"kind": "ridge"}}}
    job["search"] = {"alphas": {"low": 0.1, "high": 1e5, "log": True}, "trials": OVERHEAD_TRIALS}
    (experiment,), store = next(waves_of(job)), Store.configured()
    log = TrialLog("benchmark", experiment, store)
    experiment.on_result = lambda _: log.record()
    open_client()
    with connected(Resources()) as capacity, executing(gather_inputs(job).job, store, folder) as executor:
        seconds, _ = timed(lambda: executor.search([experiment]))
    workers = min(capacity.workers, experiment.search.options.parallel)
    each = (seconds * workers - compute(experiment)) / OVERHEAD_TRIALS
    print_header("Trials", "Workers", "Whole search", "In fits", "Overhead of a trial (target under 1 s)")
    print_row([OVERHEAD_TRIALS, workers, f"{seconds:.1f} s", f"{compute(experiment):.1f} s", f"{each:.2f} s"])


def against_grid(folder: Path, seeds: int) -> None:
    torch.set_num_threads(1)
    job = haemodynamic_study(folder / "study", interaction=0.3)
    job |= {"models": {"m": {"kind": "mlp", "hidden": 64, "epochs": 60}}, "search": {"space": GRID}}
    score(job, "models.m.epochs=1")  # the first fit pays for torch's imports
    searches = {"Full grid": ["search.trials=all", "search.stop_early=false"]}
    searches |= {f"Search, seed {seed}": ["search.trials=18", f"search.seed={seed}"] for seed in range(seeds)}
    print_header("Method", "Trials", "Stopped", "Epochs", "In fits", "Saving", "Validation r", "Test r")
    whole = 0.0
    for name, overrides in searches.items():
        os.environ["BOLDCAST_HOME"] = str(folder / name)  # no fit is shared
        (experiment,) = search_here(job, *overrides)
        results, best, whole = (
            experiment.results.values(),
            experiment.draft.having(chosen([experiment])),
            whole or compute(experiment),
        )
        print_row(
            [
                name,
                len(results),
                sum(result.state == "stopped" for result in results),
                sum(len(result.losses) for result in results),
                f"{compute(experiment):.1f} s",
                "" if name == "Full grid" else verdict(whole / compute(experiment), 3),
                f"{experiment.results[experiment.best].score:.4f}",
                f"{score(best.source, *best.overrides):.4f}",
            ]
        )


def compute(experiment: Experiment) -> float:
    return sum(result.seconds for result in experiment.results.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["overhead", "grid"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.only != "grid":
        with scratch_folder() as folder:
            overhead(folder)
    if arguments.only != "overhead":
        with scratch_folder() as folder:
            against_grid(folder, arguments.seeds)
