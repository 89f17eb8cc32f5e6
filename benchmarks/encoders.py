"""`encoder` against the other linear kinds and at the largest sizes, and the overhead of many small fits."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from boldcast.job.document import preset, read_document, with_value
from boldcast.study.simulated import simulate_study
from harness import command, print_header, print_row, run_cases, timed
from simulation import haemodynamic_study
from studies import CPU, fit_here, metrics_of, overall, plan_here, planted_study, read_metrics, run_fits

ALICE = Path(__file__).parents[2] / "shared/data/alice"
KINDS = ("ridge", "temporal", "encoder")


def studies(folder: Path) -> Iterator[tuple[str, dict, str]]:
    alice = with_value(read_document(preset("alice")), "study.root", str(ALICE))
    yield "Alice (real), pooled", alice, "pooled"
    early = shutil.copytree(ALICE, folder / "alice", copy_function=shutil.copyfile)
    runs = pl.read_csv(ALICE / "runs.tsv", separator="\t")
    runs.with_columns(pl.col("start") - 4).write_csv(early / "runs.tsv", separator="\t")
    yield "Alice with its BOLD 4 s earlier", with_value(alice, "study.root", str(early)), "pooled"
    simulate_study(folder / "demo")
    yield "The demo", with_value(read_document(preset("demo")), "study.root", str(folder / "demo")), "each"
    yield "40 min, noisy", haemodynamic_study(folder / "a", noise=3), "each"
    yield "40 min, clean, late response", haemodynamic_study(folder / "b", noise=0.5, peak=8), "each"
    yield (
        "40 min, 4 subjects, half the targets silent",
        haemodynamic_study(folder / "c", 4, noise=2, responsive=0.5),
        "pooled",
    )
    yield "13 min, white features, one sharp lag", planted_study(folder / "d"), "each"
    yield (
        "2 h, 512 columns, 60 causes",
        haemodynamic_study(folder / "e", stimuli=24, width=256, causes=30, targets=200, noise=2),
        "each",
    )
    yield "11 h, 512 columns, 60 causes", haemodynamic_study(folder / "f", 1, 50, 400, 256, 30, 200, noise=3), "each"
    yield "22 h, 128 columns, 30 causes", haemodynamic_study(folder / "g", 1, 80, 500, 64, 15, 100, noise=4), "each"


def accuracy(folder: Path) -> None:
    print_header("Study", *KINDS, "The time of `encoder`")
    for name, job, subjects in studies(folder):
        scores = []
        for kind in KINDS:
            seconds, fits = timed(partial(fit_here, job | {"models": {"m": {"kind": kind, "subjects": subjects}}}))
            scores.append(f"{overall(metrics_of(fits), 'r'):.3f}")
        print_row([name, *scores, f"{seconds:.0f} s"])


def voxels(folder: Path) -> None:
    job = haemodynamic_study(folder, stimuli=101, rows=280, width=500, targets=95_000, noise=3)
    _whole_command("28,000 rows, 1,000 feature columns, 95,000 voxels (target 8 GB)", job, folder)


def algonauts(folder: Path) -> None:
    job = haemodynamic_study(folder, subjects=4, stimuli=340, rows=470, width=1500, causes=30, targets=1000, noise=3)
    _whole_command("4 subjects, 160,000 rows each, 3,000 feature columns, 1,000 parcels (target 600 s)", job, folder)


def _whole_command(name: str, job: dict, folder: Path) -> None:
    job |= {"split": {"test": ["s10?"]}, "models": {"m": {"kind": "encoder"}}}
    seconds, gigabytes = command("run", job, folder, peak_memory=True)
    print_header("`encoder` as a whole command", "Time", "Peak memory", "r")
    print_row([name, f"{seconds:.0f} s", f"{gigabytes:.1f} GB", f"{overall(read_metrics(folder / 'out'), 'r'):.3f}"])


def overhead(folder: Path) -> None:
    job = planted_study(folder) | {
        "models": {"m": {"kind": "mlp", "epochs": 3, "seeds": 100}},
        "resources": {"cpus": 1, "execution": "ray"},
    }
    whole, _ = command("run", job, folder)
    print_header("Fits", "The whole command, on one core", "The fits alone", "Overhead a fit")
    fits = plan_here(job)
    bare, _ = timed(lambda: run_fits(fits, CPU))
    print_row([len(fits), f"{whole:.1f} s", f"{bare:.1f} s", f"{(whole - bare) / len(fits):.2f} s (target 0.5)"])


if __name__ == "__main__":
    run_cases(__doc__, accuracy, voxels, algonauts, overhead)
