"""Ridge against himalaya, on the same design, folds and penalties."""

import argparse
from pathlib import Path

import numpy as np
import torch
from himalaya.backend import set_backend
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import GroupRidgeCV, RidgeCV
from scipy.stats import pearsonr

from boldcast.models.solvers.design import Design
from boldcast.models.solvers.ridge import RidgeSolver, band_shares
from harness import best_of, command, print_header, print_row, scratch_folder, timed, verdict
from simulation import haemodynamic_study
from studies import CPU, plan_here, run_fits

ALPHAS = np.logspace(0, 6, 13)
TEST_ROWS = 1000


def problem(rows: int, width: int, lags: int, targets: int) -> tuple[Design, torch.Tensor]:
    """Correlated features, and targets that range from pure noise to well predicted. The last rows are for testing."""
    torch.manual_seed(0)
    values = torch.randn(rows + TEST_ROWS + 4 * lags, width) @ (
        torch.eye(width) + torch.randn(width, width) / width**0.5 / 2
    )
    design = Design(values, torch.arange(rows + TEST_ROWS) + 2 * lags, list(range(1, lags + 1)))
    weights = torch.randn(targets, lags, width) * torch.linspace(1, 0, width) ** 4 / (lags * width) ** 0.5
    return design, design.times(weights.flatten(1)) * torch.linspace(0, 4, targets) + torch.randn(
        rows + TEST_ROWS, targets
    )


def race(name: str, rows: int, width: int, lags: int, targets: int, goal: float, bands: int = 1) -> float:
    """Returns himalaya's time on its faster backend."""
    whole, bold = problem(rows, width, lags, targets)
    design, matrix = whole.rows(torch.arange(rows)), whole.matrix().numpy()
    folds = [(held, ~held) for held in (torch.arange(rows) * 5 // rows == fold for fold in range(5))]
    band, shares = (torch.arange(width) * bands // width).repeat(lags), band_shares(bands, 20)
    scalings = shares[:, band].sqrt() if bands > 1 else None
    ours, solution = best_of(2, lambda: RidgeSolver(design, folds, ALPHAS, scalings).solve(bold[:rows]))
    options = {"alphas": ALPHAS, "cv": 5, "fit_intercept": True}
    times = {}
    for backend in ("numpy", "torch"):
        set_backend(backend)
        if bands > 1:
            search = {"alphas": options.pop("alphas", ALPHAS), "n_iter": shares.numpy(), "progress_bar": False}
            peer = GroupRidgeCV(groups=band.numpy(), solver_params=search, **options)
        else:
            peer = (RidgeCV if rows > lags * width else KernelRidgeCV)(**options)
        times[backend], _ = timed(lambda peer=peer: peer.fit(matrix[:rows], bold[:rows].numpy()))
    predictions = [np.asarray(peer.predict(matrix[rows:])), matrix[rows:] @ solution.weights.T.numpy()]
    r = [pearsonr(each, bold[rows:].numpy()).statistic.mean() for each in predictions]
    same = np.isclose(np.asarray(peer.best_alphas_), solution.alphas.numpy(), rtol=1e-3)
    agreement = f"{same.mean():.1%} same penalties" if bands == 1 else "the same candidates"
    if isinstance(peer, RidgeCV):
        agreement += f", weights within {np.abs(np.asarray(peer.coef_).T - solution.weights.numpy())[same].max():.0e}"
    backend = min(times, key=times.get)
    peer_time = times[backend]
    print_row(
        [
            name,
            f"{peer_time:.1f} s ({backend})",
            f"{ours:.1f} s",
            verdict(peer_time / ours, goal),
            f"r {r[0]:.4f} and {r[1]:.4f}; {agreement}",
        ]
    )
    return peer_time


def tall_job(folder: Path, subjects: int) -> dict:
    job = haemodynamic_study(folder, subjects, stimuli=44, rows=500, width=75, targets=1000)
    model = {"kind": "ridge", "lags": list(range(1, 11)), "alphas": ALPHAS.tolist()}
    return job | {"split": {"test": ["s4?"]}, "models": {"ridge": model}}


def tall() -> None:
    peer_time = race("20,000 rows, 150 × 10 columns, 1,000 targets", 20_000, 150, 10, 1000, 20)
    with scratch_folder() as folder:
        seconds, _ = command("run", tall_job(folder, 1), folder)
    print_row(
        [
            "The whole `run` command at that size",
            f"{peer_time:.1f} s",
            f"{seconds:.1f} s",
            verdict(peer_time / seconds, 4),
            "",
        ]
    )


def sharing() -> None:
    seconds = {}
    for subjects in (1, 4):
        with scratch_folder() as folder:
            whole, _ = command("run", job := tall_job(folder, subjects), folder)
            fits = plan_here(job)
            seconds[subjects] = timed(lambda fits=fits: run_fits(fits, CPU))[0], whole
    for name, one, four in zip(("fits", "command"), seconds[1], seconds[4], strict=True):
        print_row(
            [
                f"Four subjects against one: the {name}",
                "",
                f"{four:.1f} s, {one:.1f} s",
                f"{four / one:.2f} times the cost (target under 2)",
                "",
            ]
        )


def voxels() -> None:
    with scratch_folder() as folder:
        job = haemodynamic_study(folder, stimuli=101, rows=280, width=500, targets=95_000, noise=3)
        job |= {
            "split": {"test": ["s100"]},
            "models": {"ridge": {"kind": "ridge", "lags": [1, 2, 3, 4]}},
        }
        seconds, gigabytes = command("run", job, folder, peak_memory=True)
    print_row(
        [
            "28,000 rows, 4,000 columns, 95,000 targets: the command",
            "",
            f"{seconds:.0f} s",
            "",
            f"{gigabytes:.1f} GB at most (target 8)",
        ]
    )


CASES = {
    "tall": tall,
    "wide": lambda: race("3,000 rows, 2,000 × 4 columns, 1,000 targets", 3000, 2000, 4, 1000, 3),
    "banded": lambda: race(
        "3 bands, 20 candidates: 5,000 rows, 120 × 4 columns, 500 targets", 5000, 120, 4, 500, 5, bands=3
    ),
    "sharing": sharing,
    "voxels": voxels,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    print_header("Work", "himalaya", "boldcast", "Speed-up", "Result")
    for case in parser.parse_args().only:
        CASES[case]()
