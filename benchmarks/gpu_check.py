"""Checks boldcast on this machine's GPUs against its processor, and writes one table.

All weights are random, so it needs no network. It ends with status 1 if a check fails. A speed below its target is
shown in the table, and is no failure.
"""

import argparse
import gc
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import av
import numpy as np
import torch
import yaml
from av.codec.hwaccel import HWAccel

import gpus
import model_memory
from boldcast.devices import checked_gpu, fast_dtype
from boldcast.errors import BoldcastError, describe
from boldcast.features.networks.memory import gpu_room
from boldcast.fitting.result import bundle_folder
from boldcast.inference.bundle import Bundle
from boldcast.inference.predictor import Predictor
from boldcast.media import gpu_decoding, video
from boldcast.media.frames import FrameRequest, Geometry
from boldcast.media.probe import find_timeline
from boldcast.media.writing import VideoTrack, write_media
from boldcast.models.kinds import KINDS as MODEL_KINDS
from boldcast.settings import environment
from films import job_for
from harness import best_of, scratch_folder
from random_networks import ARCHITECTURES, Networks, computed, write_network, write_stimulus
from studies import (
    CPU,
    cosines,
    entry_of,
    metrics_of,
    overall,
    plan_here,
    planted_study,
    read_metrics,
    run_fits,
    write_table,
)

GPU = torch.device("cuda", 0)
TIME_LIMIT = 8 * 60
LOWEST_COSINE = 0.999
# A GPU draws other random numbers, so it trains as another seed would. The decoders' seeds differ by up to 0.1.
SCORE_MARGIN = 0.15
BUSY_TARGET = 0.9
PASSED, FAILED, BELOW_TARGET, SKIPPED = "passed", "FAILED", "below target", "skipped"


class Result(NamedTuple):
    found: str
    wanted: str
    verdict: str


def judged(found: str, wanted: str, is_met: bool, otherwise: str = FAILED) -> Result:
    return Result(found, wanted, PASSED if is_met else otherwise)


@dataclass(frozen=True)
class Sizes:
    product: int  # the side of a matrix
    network: tuple[int, int]  # its width and depth
    epochs: int
    model_bytes: float
    video_network: tuple[int, int]
    clip: tuple[int, int]  # its frames and their side
    busy_seconds: float


FULL = Sizes(4096, (256, 4), 30, 1e9, (1024, 12), (64, 256), 20)
SMALL = Sizes(256, (32, 2), 2, 5e7, (32, 2), (4, 64), 0)

Check = Callable[[Path], Result]  # it is given an empty folder


def product(index: int, sizes: Sizes, _folder: Path) -> Result:
    gpu = checked_gpu(index)
    matrix = torch.randn(sizes.product, sizes.product)
    fast = matrix.to(gpu, fast_dtype(gpu))
    seconds, _ = best_of(5, lambda: (fast @ fast, torch.cuda.synchronize(gpu)))
    cosine = cosines((fast[:8] @ fast).float().cpu(), matrix[:8] @ matrix).min()
    rate = 2 * sizes.product**3 / seconds / 1e12
    found = f"{torch.cuda.get_device_properties(gpu).name}: {rate:.1f} TFLOP/s in {fast.dtype}, cosine {cosine:.5f}"
    return judged(found, f"cosine {LOWEST_COSINE}", cosine >= LOWEST_COSINE)


def feature(name: str, sizes: Sizes, folder: Path) -> Result:
    networks = Networks(folder, *sizes.network)
    exact, fast = networks.entry(name, precision="float32"), networks.entry(name)
    expected = computed(exact, exact.extractor.load(CPU))
    found, notes = [], []
    for entry in (exact, fast):
        model = entry.extractor.load(GPU)
        # The last copy's batch is staged while an earlier one runs.
        found.append(cosines(computed(entry, model, copies=3), expected).min())
        notes += entry.extractor.notes(model)
    text = f"`{fast.extractor.kind}`: cosine {found[0]:.5f} in float32, {found[1]:.5f} by default"
    return judged("; ".join([text, *notes]), f"{LOWEST_COSINE}", np.min(found) >= LOWEST_COSINE and not notes)


def model(kind: str, sizes: Sizes, folder: Path) -> Result:
    """Fit on both devices, and run the GPU's fitted model on both."""
    models = {
        "m": {"kind": kind} | ({} if resolve_name(MODEL_KINDS[kind]).is_closed_form else {"epochs": sizes.epochs})
    }
    if kind == "ensemble":
        models = {
            "a": {"kind": "ridge"},
            "b": {"kind": "ridge", "lags": [2]},
            "m": {"kind": kind, "members": ["a", "b"]},
        }
    job, scores = planted_study(folder, width=3, noise=0.2) | {"models": models}, []
    for device in (CPU, GPU):
        with environment({"BOLDCAST_HOME": str(folder / device.type)}):
            fits = plan_here(job)
            assert not (failures := run_fits(fits, device)), failures
            predictors = [Predictor(Bundle.load(bundle_folder(fits[-1]), each)) for each in (CPU, GPU)]
            metric = "top10" if predictors[0].is_decoder else "r"
            scores.append(overall(metrics_of(fits[-1:]), metric))
    values = np.random.default_rng(0).normal(size=(30, 8))
    answers = [
        each.decode(values, top=3)["cosine"].to_numpy()
        if each.is_decoder
        else each.predict(features={"a": values[:, :3], "b": values[:, 3:6]}).ravel()
        for each in predictors
    ]
    cosine, margin = cosines(*answers), SCORE_MARGIN if "epochs" in models["m"] else 0.01
    found = f"{metric} {scores[1]:.3f}, and {scores[0]:.3f} on the CPU; predictions' cosine {cosine:.5f}"
    wanted = f"at most {margin} lower; {LOWEST_COSINE}"
    return judged(found, wanted, scores[1] >= scores[0] - margin and cosine >= LOWEST_COSINE)


def memory(sizes: Sizes, folder: Path) -> Result:
    size, host, gpu = model_memory.measure(folder, "qwen3", torch.bfloat16, sizes.model_bytes)
    if is_simulated():  # a stand-in's memory is the host's
        return judged(f"N is {size / 1e9:.2f} GB: {gpu:.2f} N on the GPU", "1.3 N", gpu <= model_memory.TARGET)
    found = f"N is {size / 1e9:.2f} GB: {gpu:.2f} N on the GPU, {host:.2f} N on the host"
    return judged(found, "1.3 N", max(host, gpu) <= model_memory.TARGET)


def spanning(sizes: Sizes, folder: Path) -> Result:
    if torch.cuda.device_count() < 2:
        return Result("there is one GPU", "", SKIPPED)
    options = write_network(folder / "model", "qwen3", 4 * sizes.network[0], 8) | {"step": 2, "layer": 8}
    entry = entry_of(options, **write_stimulus(folder))
    expected = computed(entry, entry.extractor.model_copy(update={"precision": "float32"}).load(CPU))
    size = (folder / "model/model.safetensors").stat().st_size // 2
    ballast = torch.empty(gpu_room(GPU, size) - size * 2 // 3, dtype=torch.uint8, device=GPU)
    network = entry.extractor.load(GPU)
    del ballast
    used = {weight.device for weight in network.module.parameters()}
    cosine = cosines(computed(entry, network), expected).min()
    is_met = len(used) == 2 and CPU not in used and cosine >= LOWEST_COSINE and not network.notes
    return judged(f"on {len(used)} GPUs, cosine {cosine:.5f}", f"2 GPUs; {LOWEST_COSINE}", is_met)


def video_decoder(folder: Path) -> Result:
    scene = np.random.default_rng(0).integers(0, 256, (240, 640, 3), np.uint8)
    frames = ((number, np.ascontiguousarray(scene[:, number : number + 320])) for number in range(120))
    write_media(film := folder / "film.mp4", VideoTrack(frames, (240, 320), Fraction(10), options={"preset": "fast"}))
    requests = [FrameRequest(np.arange(0, 12, 0.1), Geometry(64))]
    (found,), (expected,) = (video.read_frames(film, requests, gpu=gpu) for gpu in (0, None))
    wanted = "the CPU's pixels"
    if not np.array_equal(found.pixels, expected.pixels):
        return Result("other pixels", wanted, FAILED)
    # `read_frames` does not say which decoder did the work.
    decode = partial(video._pictures, film, find_timeline(film), None, 0)
    try:
        count = len(list(gpu_decoding.checked(decode(HWAccel("cuda", "0", allow_software_fallback=False)), decode())))
    except gpu_decoding.DecodersDiffer:
        return Result("its frames differ, so the CPU decodes", wanted, BELOW_TARGET)
    except (av.FFmpegError, BoldcastError, RuntimeError, ValueError) as error:
        return Result(f"it cannot be opened, so the CPU decodes ({describe(error)})", wanted, SKIPPED)
    return judged(f"{count} frames of H.264, with the same pixels", wanted, count == 120)


def busy_share(sizes: Sizes, folder: Path) -> Result:
    """The model's time on inputs that are already on the GPU, as a share of its worker's time in `boldcast extract`."""
    frames, side = sizes.clip
    options = write_network(folder / "model", "vjepa2", *sizes.video_network, side=side, frames_per_clip=frames)
    options |= {"step": 1.5, "layer": -1}
    an_input = _seconds_an_input(options, sizes, folder)
    loads, fps = int(np.clip(sizes.busy_seconds / (20 * an_input), 3, 40)), frames // 4
    pictures = enumerate([np.full((16, 16, 3), 99, np.uint8)] * (loads * 30 * fps))  # tiny, so that decoding keeps up
    write_media(film := folder / "long.mp4", VideoTrack(pictures, (16, 16), Fraction(fps)))
    logged = options | {"kind": "logged_model:Logged", "log": str(folder / "log")}
    run_command("extract", job_for(folder, {"seen": logged}, video=film) | {"resources": {"gpus": 1}}, folder)
    _, ends, inputs, load_bytes = np.loadtxt(folder / "log", ndmin=2).T
    share = inputs[1:].sum() * an_input / (ends[-1] - ends[0])  # the first load also warms the GPU up
    found = f"{share:.0%} over {len(ends) - 1} loads of {load_bytes.mean() / 1e6:.0f} MB"
    return judged(found, f"{BUSY_TARGET:.0%}", share >= BUSY_TARGET, BELOW_TARGET)


def _seconds_an_input(options: dict, sizes: Sizes, folder: Path) -> float:
    frames, side = sizes.clip
    extractor = entry_of(options, **write_stimulus(folder)).extractor
    network, batch = extractor.load(GPU), torch.full((2, frames, side, side, 3), 99, dtype=torch.uint8, device=GPU)
    return best_of(3, lambda: extractor.states(network, batch))[0] / len(batch)


def whole_job(sizes: Sizes, folder: Path) -> Result:
    """Two networks, a ridge and a trained model on Ray, against the same job in this process on the CPU."""
    job, count = planted_study(folder, rows=40, width=3, noise=0.2), min(2, torch.cuda.device_count())
    tracks = [{"stimulus": f"s{n}"} | write_stimulus(folder / f"s{n}", 80, seed=n, fps=1) for n in range(5)]
    write_table(folder / "stimuli.tsv", tracks)
    job["features"] |= {name: write_network(folder / name, name, *sizes.network) for name in ("dinov2", "qwen3")}
    job["models"] = {
        "pretrained": {"kind": "ridge", "pca": 3},
        "trained": {"kind": "mlp", "epochs": 30, "features": ["a", "b"]},
    }
    fits = plan_here(job)
    assert not (failures := run_fits(fits, CPU)), failures
    expected = metrics_of(fits)
    run_command("run", job | {"resources": {"gpus": count, "workers_per_fit": count}}, folder)
    tables = (read_metrics(folder / "out"), expected)
    ridge, trained = ([overall(table, "r", model=name) for table in tables] for name in job["models"])
    where = "2 GPUs, through NCCL" if count == 2 else "1 GPU, so without NCCL"
    found = (
        f"ridge r {ridge[0]:.3f}, and {ridge[1]:.3f} on the CPU; MLP {trained[0]:.3f} on {where}, and {trained[1]:.3f}"
    )
    is_met = abs(ridge[0] - ridge[1]) <= 0.02 and trained[0] >= trained[1] - SCORE_MARGIN
    return judged(found, f"within 0.02; at most {SCORE_MARGIN} lower", is_met)


def run_command(name: str, job: dict, folder: Path) -> None:
    """Run a command with a home and a Ray of its own. One that hangs is interrupted, so that it stops that Ray."""
    free_gpu_memory()
    (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    words = [Path(sys.executable).with_name("boldcast"), name, folder / "job.yaml", "--out", folder / "out"]
    modules = os.pathsep.join(filter(None, [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"BOLDCAST_HOME": str(folder / "own-home"), "PYTHONPATH": modules}
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(words, env=variables, stdout=output, stderr=subprocess.STDOUT)
    try:
        process.wait(TIME_LIMIT * (2 if is_simulated() else 1 / 3))
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        process.kill()
        raise
    finally:
        said = (folder / "output").read_text()
        print(said if process.returncode else "", end="", file=sys.stderr)
    assert not process.returncode, " ".join(said.split())[-300:]


def checks(sizes: Sizes) -> Iterator[tuple[str, Check]]:
    for index in range(torch.cuda.device_count()):
        yield f"GPU {index}", partial(product, index, sizes)
    for name in ARCHITECTURES:
        yield f"Feature: {name}", partial(feature, name, sizes)
    for kind in MODEL_KINDS:
        yield f"Model: {kind}", partial(model, kind, sizes)
    yield "Memory at 16 bits", partial(memory, sizes)
    yield "Spanning GPUs", partial(spanning, sizes)
    yield "Video decoder", video_decoder
    yield "Job on Ray", partial(whole_job, sizes)
    yield "Busy share in extraction", partial(busy_share, sizes)


def is_simulated() -> bool:
    return gpus.VARIABLE in os.environ


def free_gpu_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def attempt(check: Check) -> Result:
    try:
        free_gpu_memory()
        with scratch_folder() as folder:
            return check(folder)
    except Exception as error:  # the other checks go on
        traceback.print_exc()
        return Result(describe(error), "", FAILED)


def table_row(*cells: object) -> str:
    return f"| {' | '.join(' '.join(str(cell).replace('|', '/').split()) for cell in cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.md"), help="the file for the table")
    parser.add_argument("--small", action="store_true", help="use sizes that suit a stand-in GPU")
    parser.add_argument("--only", nargs="+", default=[""], metavar="START", help="run the checks whose names start so")
    arguments, start = parser.parse_args(), time.perf_counter()
    os.environ["HF_HUB_OFFLINE"] = "1"
    for service in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
        os.environ.pop(service, None)
    torch.set_num_threads(min(8, torch.get_num_threads()))  # small models are slow on many
    try:
        checked_gpu(0)
    except BoldcastError as error:
        sys.exit(str(error))
    every = checks(SMALL if arguments.small else FULL)
    if not (chosen := {name: check for name, check in every if name.startswith(tuple(arguments.only))}):
        parser.error("--only: no check's name starts so; use the start of one such as Feature, Model or Job")
    lines, verdicts = [], []

    def add(line: str) -> None:
        print(line, flush=True)
        lines.append(line)
        arguments.out.write_text("\n".join(lines) + "\n")

    source = "Simulated on stand-in GPUs" if is_simulated() else "Measured"
    add(f"{source}, with torch {torch.__version__} for CUDA {torch.version.cuda}.\n")
    add(table_row("Check", "Found", "Wanted", "Verdict", "Seconds"))
    add(table_row(*["---"] * 5))
    for name, check in chosen.items():
        began = time.perf_counter()
        result = attempt(check)
        verdicts.append(result.verdict)
        add(table_row(name, *result, f"{time.perf_counter() - began:.0f}"))
    seconds = time.perf_counter() - start
    found = f"{verdicts.count(FAILED)} of {len(verdicts)} checks failed"
    in_all = judged(found, f"none, in under {TIME_LIMIT} s", seconds < TIME_LIMIT, BELOW_TARGET)
    add(table_row("In all", *in_all[:2], FAILED if FAILED in verdicts else in_all.verdict, f"{seconds:.0f}"))
    sys.exit(FAILED in verdicts)


if __name__ == "__main__":
    main()
