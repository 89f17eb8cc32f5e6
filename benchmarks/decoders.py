"""NOEMA's training speed and memory, ranking speed, and the choices behind the decoders' defaults."""

from pathlib import Path

import numpy as np
import torch
from scipy.signal import lfilter
from torch import nn

from boldcast.devices import best_device, fast_dtype
from boldcast.evaluation.retrieval import retrieval_ranks
from boldcast.job.document import preset, read_document, with_value
from boldcast.models.decoders.contrastive import ClipLoss, clip_loss
from boldcast.models.decoders.decoder import Pairs, Recording
from boldcast.models.decoders.noema import Noema
from boldcast.models.process_group import ProcessGroup
from harness import command, print_header, print_row, run_cases, timed, verdict
from simulation import haemodynamic_study
from studies import fit_here, metrics_of, overall

VERTICES, WIDTH, OUTPUTS, BATCH = 20_484, 4096, 8704, 4096


class PlainNoema(nn.Module):
    """As the paper describes it: each window of seven frames alone, through padded convolutions."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear(VERTICES, WIDTH), nn.GELU(), nn.Dropout(0.7))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv1d(WIDTH, WIDTH, 3, padding=d, dilation=d), nn.GELU(), nn.Conv1d(WIDTH, WIDTH, 1))
            for d in (1, 2)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in self.blocks)
        self.head = nn.Linear(WIDTH, OUTPUTS)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        hidden = self.project(windows)
        for block, norm in zip(self.blocks, self.norms, strict=True):
            hidden = norm(hidden + block(hidden.mT).mT)
        return self.head(hidden[:, 3])


def speed(_: Path) -> None:
    device, rows = best_device(), 2 * BATCH
    recording = Recording(torch.randn(rows, VERTICES, device=device), torch.arange(rows, device=device))
    pairs = Pairs(recording, recording.rows + 0.75, torch.randn(rows, OUTPUTS, device=device), np.empty(0), np.empty(0))
    options = Noema(kind="noema", width=WIDTH, dropout=0.7, input_dropout=0, batch=BATCH)
    objective = ClipLoss(options, pairs, pairs)

    def rate(network: nn.Module, loss, batches) -> float:
        """Of the second step, once the optimiser has its state."""
        optimizer = torch.optim.AdamW(network.to(device).parameters(), fused=True)

        def step(batch: torch.Tensor) -> int:
            with torch.autocast(device.type, fast_dtype(device)):
                value = loss(network, batch)
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            return int((batch >= 0).sum())

        step(batches[0] if device.type == "cuda" else batches[0][:16])
        seconds, samples = timed(lambda: step(batches[1]))
        return samples / seconds

    def plain_loss(network: nn.Module, batch: torch.Tensor) -> torch.Tensor:
        return clip_loss(network(recording.frames(pairs.centres[batch], 7)), pairs.embeddings[batch], 0.0062)

    ours = rate(
        options.network(VERTICES, OUTPUTS),
        lambda network, batch: objective.loss(network, batch, ProcessGroup()),
        objective.batches(),
    )
    plain = rate(PlainNoema(), plain_loss, torch.randperm(rows, device=device).split(BATCH))
    print_row(
        ["Training at the paper's sizes, samples a second", f"{plain:.0f}", f"{ours:.0f}", verdict(ours / plain, 4)]
    )


def five_hours(folder: Path) -> dict:
    return haemodynamic_study(folder, stimuli=30, rows=300, width=128, causes=16, targets=1000, responsive=0.3, noise=4)


def stretches(folder: Path) -> None:
    model = {"kind": "noema", "width": 256, "seeds": 5, "vary": {"stretch": [1]}}
    metrics = metrics_of(fit_here(five_hours(folder) | {"models": {"m": model}}))
    plain, ours = (overall(metrics, "top10", variation=name) for name in ("stretch=1", "base"))
    print_row(
        [
            "Top-10 over five seeds, 5 h of 1,000 targets",
            f"{plain:.1%}",
            f"{ours:.1%}",
            f"{100 * (ours - plain):+.1f} points",
        ]
    )


def ranking(_: Path) -> None:
    candidates, queries = torch.empty(100_000, OUTPUTS).uniform_(-1, 1), torch.randn(2000, OUTPUTS)
    bare, _ = timed(lambda: queries @ candidates.T)
    ours, _ = timed(lambda: retrieval_ranks(queries, candidates, torch.arange(2000)))
    print_row(
        [
            "Ranking 2,000 among 100,000 (baseline: the product)",
            f"{bare:.1f} s",
            f"{ours:.1f} s",
            f"{ours / bare:.2f} times (target 1.5)",
        ]
    )


def memory(folder: Path) -> None:
    """What grows from 15 to 30 hours is the copies of the BOLD; Ray, the libraries and a batch stay the same."""
    job = haemodynamic_study(folder, stimuli=120, rows=450, targets=VERTICES)
    job |= {"split": {"test": ["s0"]}, "models": {"m": {"kind": "noema", "width": 128, "batch": 1024, "epochs": 1}}}
    half = job | {"study": job["study"] | {"stimuli": [f"s{number}" for number in range(60)]}}
    less, more = (command("run", each, folder, peak_memory=True)[1] for each in (half, job))
    bold = 54_000 * VERTICES * 4e-9
    print_row(
        [
            "Memory of all processes, 30 h of 20,484 vertices (baseline: the BOLD)",
            f"{bold:.1f} GB",
            f"{more:.1f} GB",
            f"{less:.1f} GB at 15 h: {(more - less) / (bold / 2):.2f} copies",
        ]
    )


SIZES = {
    "1 h, clean": {"stimuli": 12, "targets": 100, "noise": 1.5},
    "1 h, noisy": {"stimuli": 12, "targets": 300, "noise": 3, "responsive": 0.5, "peak": 6},
    "3 h": {"stimuli": 18, "rows": 300, "width": 128, "causes": 16, "targets": 500, "noise": 4, "responsive": 0.5},
}
CHOICES = {
    "offset": [2.5],
    "input_dropout": [0, 0.5],
    "initial_scale": [1],
    "frames": [1],
    "temperature": [0.05, 0.2],
    "learn_temperature": [True],
    "averaging": [0],
}


def choices(folder: Path) -> None:
    """Each change to the defaults, on the held-out part of studies that are used for nothing else."""
    table: dict[str, list[str]] = {}
    for index, sizes in enumerate(SIZES.values()):
        job = haemodynamic_study(root := folder / str(index), **sizes, seed=index + 1)
        for path in root.glob("data/a_*.npy"):  # as if that feature had a trailing window of two steps
            np.save(path.with_stem(f"long_{path.stem}"), lfilter([0.5, 0.5], 1, np.load(path), axis=0))
        model = {"kind": "noema", "seeds": 2}
        vary = CHOICES | {"a.path": ["data/long_a_{stimulus}.npy"]}
        metrics = metrics_of(
            fit_here(job | {"models": {"m": model | {"vary": vary}, "joined": model | {"ensemble": True}}})
        )
        for variation in metrics["variation"].unique(maintain_order=True):
            table.setdefault(variation, []).append(f"{overall(metrics, 'top10', variation=variation):.1%}")
    print_header("Top-10", *SIZES)
    for variation, scores in table.items():
        print_row([variation, *scores])


def accuracy(folder: Path) -> None:
    kinds = ("ridge_decoder", "noema", "decoder")
    alice = with_value(
        read_document(preset("alice")), "study.root", str(Path(__file__).parents[2] / "shared/data/alice")
    )
    studies = {"Alice (real), pooled": alice, "5 h, 1,000 targets": five_hours(folder)}
    studies |= {name: haemodynamic_study(folder / str(n), **SIZES[name], seed=n + 1) for n, name in enumerate(SIZES)}
    print_header("Top-10", *kinds, "Chance")
    for name, job in studies.items():
        metrics = metrics_of(fit_here(job | {"models": {kind: {"kind": kind, "subjects": "pooled"} for kind in kinds}}))
        scores = [overall(metrics, "top10", model=kind) for kind in kinds] + [overall(metrics, "top10_chance")]
        print_row([name, *(f"{score:.1%}" for score in scores)])


if __name__ == "__main__":
    print_header("Work", "Baseline", "boldcast", "")
    run_cases(__doc__, speed, stretches, ranking, memory, accuracy, choices)
