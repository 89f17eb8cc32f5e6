"""Default `temporal` against default ridge on studies of several kinds, and the overhead of many small fits."""

from collections.abc import Iterator
from pathlib import Path

from boldcast.job.document import preset, read_document, with_value
from boldcast.study.simulated import simulate_study
from harness import command, print_header, print_row, run_cases, timed
from simulation import haemodynamic_study
from studies import CPU, fit_here, metrics_of, overall, plan_here, planted_study, run_fits

ALICE = Path(__file__).parents[2] / "shared/data/alice"


def studies(folder: Path) -> Iterator[tuple[str, dict, str]]:
    alice = with_value(read_document(preset("alice")), "study.root", str(ALICE))
    yield "Alice (real), pooled", alice, "pooled"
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
    print_header("Study", "Ridge r", "Temporal r", "Temporal's time")
    for name, job, subjects in studies(folder):
        results = []
        for kind in ("ridge", "temporal"):
            seconds, fits = timed(
                lambda job=job, kind=kind, subjects=subjects: fit_here(
                    job | {"models": {"m": {"kind": kind, "subjects": subjects}}}
                )
            )
            results.append(f"{overall(metrics_of(fits), 'r'):.3f}")
        print_row([name, *results, f"{seconds:.0f} s"])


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
    run_cases(__doc__, accuracy, overhead)
