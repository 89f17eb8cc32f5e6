"""The significance test on unrelated smooth series, and ASO against deepsig."""

import numpy as np
from deepsig import aso
from scipy.signal import lfilter

from boldcast.evaluation.significance import CorrelationTest, false_discovery_rates, p_of
from boldcast.evaluation.stochastic_order import epsilon_matrix
from harness import best_of, print_header, print_row, timed

CORRELATION = 0.8
CASES = [(100_000, 1, 291), (100_000, 5, 291), (1000, 48, 470)]  # targets, runs, rows


def unrelated_run(random: np.random.Generator, rows: int, targets: int) -> np.ndarray:
    """Predicted and measured."""
    noise = random.standard_normal((2, rows, targets), np.float32)
    return lfilter(np.float32([1]), np.float32([1, -CORRELATION]), noise, axis=1)


def tested(runs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    rows = [np.arange(run.shape[1]) for run in runs]
    test = CorrelationTest(rows, [own + index * len(own) for index, own in enumerate(rows)])
    for index, run in enumerate(runs):
        test.add(index, *run)
    return (p := p_of(test.z)), false_discovery_rates(p)


def correlation_tests() -> None:
    print_header("Targets", "Runs × rows", "Time", "p ≤ 0.05", "p ≤ 0.001", "q ≤ 0.05")
    for targets, count, rows in CASES:
        random = np.random.default_rng(0)
        runs = [unrelated_run(random, rows, targets) for _ in range(count)]
        seconds, (p, q) = best_of(2, lambda runs=runs: tested(runs))
        passed = [f"{(p <= 0.05).mean():.1%}", f"{(p <= 0.001).mean():.2%}", (q <= 0.05).sum()]
        print_row([f"{targets:,}", f"{count} × {rows}", f"{seconds:.2f} s", *passed])


def stochastic_orders() -> None:
    samples = list(np.random.default_rng(0).normal([[1.2], [0.8], [0]], size=(3, 10)))
    pairs = [(one, other) for one in range(3) for other in range(3) if one != other]
    ours, epsilon = best_of(3, lambda: epsilon_matrix(samples))
    theirs, expected = timed(lambda: [aso(samples[i], samples[j], seed=1, show_progress=False) for i, j in pairs])
    gap = max(abs(epsilon[pair] - value) for pair, value in zip(pairs, expected, strict=True))
    print_header("ASO matrix", "boldcast", "deepsig", "Largest difference")
    print_row(["3 models × 10 seeds", f"{ours * 1000:.0f} ms", f"{theirs:.1f} s", f"{gap:.3f}"])


if __name__ == "__main__":
    correlation_tests()
    stochastic_orders()
