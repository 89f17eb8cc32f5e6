"""Timing, and the table that each benchmark prints."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import torch
import yaml

from boldcast import network

os.environ.update(network.SILENT)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """With an empty BOLDCAST_HOME inside it, so that nothing is cached."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BOLDCAST_HOME"] = str(Path(folder, "home"))
        yield Path(folder)


def run_cases(description: str, *cases: Callable[[Path], None]) -> None:
    """Run the cases that `--only` names, or else all, each in a scratch folder of its own."""
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=list(by_name), default=list(by_name))
    for name in parser.parse_args().only:
        with scratch_folder() as scratch:
            by_name[name](scratch)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def best_of(count: int, work: Callable[[], Any]) -> tuple[float, Any]:
    return min((timed(work) for _ in range(count)), key=lambda run: run[0])


def timed_command(*arguments: object) -> float:
    words = [Path(sys.executable).with_name("boldcast"), *map(str, arguments)]
    seconds, done = timed(lambda: subprocess.run(words, capture_output=True, text=True))
    assert not done.returncode, done.stderr
    return seconds


def command(
    name: str, job: dict, folder: Path, peak_memory: bool = False, home: Path | None = None
) -> tuple[float, float]:
    """Seconds for a whole command, from empty caches or `home`, and if asked, its processes' peak gigabytes."""
    (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    arguments = [Path(sys.executable).with_name("boldcast"), name, folder / "job.yaml", "--out", folder / "out"]
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0.0
        process = psutil.Popen(
            arguments, env=os.environ | {"BOLDCAST_HOME": str(home or empty)}, stdout=log, stderr=subprocess.STDOUT
        )
        while peak_memory and process.poll() is None:
            peak = max(peak, _gigabytes(process))
            time.sleep(1)
        if process.wait():
            log.seek(0)
            sys.exit(log.read())
        return time.perf_counter() - start, peak


def _gigabytes(process: psutil.Process) -> float:
    """Proportional set size, which counts shared pages once."""
    try:
        return sum(member.memory_full_info().pss for member in (process, *process.children(recursive=True))) / 1e9
    except psutil.Error:
        return 0.0


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:.1f}× (target {target:g}×{'' if ratio >= target else ', not met'})"


def print_header(*columns: str) -> None:
    processor = f"{len(os.sched_getaffinity(0))} cores of {torch.cpu.get_capabilities().get('cpu_name')}"
    print(f"\n{processor}{', ' + torch.cuda.get_device_name() if torch.cuda.is_available() else ''}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
