"""Ridge, NOEMA and X-CLIP-L/14 on one GPU, at the sizes of real studies, with simulated data and random weights."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers as hf

from boldcast.devices import checked_gpu
from boldcast.job.document import preset, read_document
from boldcast.models.decoders.contrastive import ClipLoss
from boldcast.models.decoders.decoder import Pairs, Recording
from boldcast.models.decoders.noema import Noema
from boldcast.models.model import FitContext
from boldcast.settings import environment
from decoders import OUTPUTS, VERTICES
from films import job_for, write_film
from harness import command, print_header, print_row, run_cases, timed
from model_rate import PICTURES, xclip_large
from simulation import haemodynamic_study
from studies import CPU, metrics_of, overall, plan_here, run_fits

GPU = torch.device("cuda", 0)
RIDGE_STUDY = {"stimuli": 101, "rows": 280, "width": 500, "targets": VERTICES, "noise": 3}
TRAINING_ROWS, VALIDATION_ROWS = 52_000, 2_000  # 30 hours and one more session, in frames of 2.08 s
EPOCHS = 6
FILM_SECONDS = 3600
FRAMES_A_STEP = 8


def ridge(folder: Path) -> None:
    """The whole fit: reading the BOLD, choosing the penalties, solving, scoring and saving."""
    job = haemodynamic_study(folder, **RIDGE_STUDY)
    job |= {"split": {"test": ["s0"]}, "models": {"ridge": {"kind": "ridge", "lags": [1, 2, 3, 4]}}}
    for device in (GPU, CPU):
        with environment({"BOLDCAST_HOME": str(folder / device.type)}):
            fits = plan_here(job)
            seconds, failures = timed(lambda fits=fits, device=device: run_fits(fits, device))
            assert not failures, failures
            work = f"Ridge on {device.type}: 28,000 rows, 4,000 columns, {VERTICES:,} targets"
            print_row([work, f"{seconds:.1f} s", f"r {overall(metrics_of(fits), 'r'):.4f}"])


def noema(_: Path) -> None:
    """Epochs of the training loop, each with its validation, with the options of the `noema` preset."""
    paper = read_document(preset("noema"))["models"]["noema"] | {"epochs": EPOCHS}
    del paper["vary"]
    training, validation = _random_pairs(TRAINING_ROWS), _random_pairs(VALIDATION_ROWS)
    for stretch in (1, 8):
        torch.cuda.reset_peak_memory_stats()
        seconds = _epoch_seconds(Noema(**paper | {"stretch": stretch}), training, validation)
        peak = f"{TRAINING_ROWS / seconds:,.0f} samples/s; {torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU"
        print_row([f"An epoch of NOEMA on 30 h, `stretch: {stretch}`", f"{seconds:.2f} s", peak])


def _random_pairs(count: int) -> Pairs:
    rows = torch.arange(count, device=GPU)
    recording = Recording(torch.randn(count, VERTICES, device=GPU), rows)
    segments = np.repeat(np.arange(count)[:, None], 3, axis=1)
    return Pairs(recording, rows + 0.75, torch.randn(count, OUTPUTS, device=GPU), segments, np.arange(count))


def _epoch_seconds(options: Noema, training: Pairs, validation: Pairs) -> float:
    ends: list[float] = []
    context = FitContext(GPU, on_epoch=lambda *_: ends.append(time.perf_counter()))
    with GPU:
        network = options.network(VERTICES, OUTPUTS)
    timed(lambda: options.train(network, ClipLoss(options, training, validation), context))
    return float(np.median(np.diff(ends)))


def film(folder: Path) -> None:
    """`boldcast extract`, whose worker logs each load. The first also warms the GPU up, so the rate leaves it out."""
    for part in (xclip_large(), hf.BitImageProcessor(**PICTURES)):
        part.save_pretrained(folder / "model")
    feature = {"kind": "logged_model:LoggedXClip", "model": str(folder / "model"), "log": str(folder / "log")}
    job = job_for(folder, {"seen": feature}, video=write_film(folder / "film.mkv", FILM_SECONDS))
    with environment({"PYTHONPATH": os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])}):
        seconds, _ = timed(lambda: command("extract", job | {"resources": {"gpus": 1}}, folder))
    starts, ends, steps, _ = np.loadtxt(folder / "log", ndmin=2).T
    span = ends[-1] - ends[0]
    rate = f"{FRAMES_A_STEP * steps[1:].sum() / span:,.0f} frames/s once it runs"
    waiting = f"the worker waits for {1 - (ends - starts)[1:].sum() / span:.0%} of those {span:.1f} s"
    print_row(["`extract` on an hour of film, with X-CLIP-L/14", f"{seconds:.0f} s", f"{rate}; {waiting}"])


if __name__ == "__main__":
    checked_gpu(GPU.index)
    print_header("Work", "Time", "")
    run_cases(__doc__, ridge, noema, film)
