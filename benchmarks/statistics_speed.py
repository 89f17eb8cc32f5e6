"""The circular-shift test against shifting and correlating directly, and ASO against deepsig."""

import numpy as np
from deepsig import aso
from scipy.signal import lfilter

from boldcast.evaluation.shifts import ShiftTest, false_discovery_rates
from boldcast.evaluation.stochastic_order import epsilon_matrix
from harness import best_of, print_header, print_row, timed

CORRELATION = 0.8
DIRECT_SHIFTS = 5  # that are timed, and then scaled up to all of them
CASES = [(100_000, 1, 291), (100_000, 5, 291), (1000, 48, 470)]  # targets, runs, rows


def unrelated_run(random: np.random.Generator, rows: int, targets: int) -> np.ndarray:
    """Predicted and measured."""
    noise = random.standard_normal((2, rows, targets), np.float32)
    return lfilter(np.float32([1]), np.float32([1, -CORRELATION]), noise, axis=1)


def by_transform(runs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
    test = ShiftTest([run.shape[1] for run in runs], range(len(runs)), runs[0].shape[2], 2.0)
    for index, run in enumerate(runs):
        test.add(index, *run)
    return (p := test.p), false_discovery_rates(p), test.draws


def directly(runs: list[np.ndarray]) -> None:
    for shift in range(1, DIRECT_SHIFTS + 1):
        for predicted, measured in runs:
            np.einsum("rt,rt->t", np.roll(predicted, shift, axis=0), measured)


def shift_tests() -> None:
    print_header("Targets", "Runs × rows", "Draws", "FFT", "Every shift directly, scaled up", "p ≤ 0.05", "q ≤ 0.05")
    for targets, count, rows in CASES:
        random = np.random.default_rng(0)
        runs = [unrelated_run(random, rows, targets) for _ in range(count)]
        seconds, (p, q, draws) = best_of(2, lambda runs=runs: by_transform(runs))
        direct = timed(lambda runs=runs: directly(runs))[0] * rows / DIRECT_SHIFTS
        passed = [f"{(p <= 0.05).mean():.1%}", (q <= 0.05).sum()]
        print_row([f"{targets:,}", f"{count} × {rows}", f"{draws:,}", f"{seconds:.2f} s", f"{direct:.1f} s", *passed])


def stochastic_orders() -> None:
    samples = list(np.random.default_rng(0).normal([[1.2], [0.8], [0]], size=(3, 10)))
    pairs = [(one, other) for one in range(3) for other in range(3) if one != other]
    ours, epsilon = best_of(3, lambda: epsilon_matrix(samples))
    theirs, expected = timed(lambda: [aso(samples[i], samples[j], seed=1, show_progress=False) for i, j in pairs])
    gap = max(abs(epsilon[pair] - value) for pair, value in zip(pairs, expected, strict=True))
    print_header("ASO matrix", "boldcast", "deepsig", "Largest difference")
    print_row(["3 models × 10 seeds", f"{ours * 1000:.0f} ms", f"{theirs:.1f} s", f"{gap:.3f}"])


if __name__ == "__main__":
    shift_tests()
    stochastic_orders()
