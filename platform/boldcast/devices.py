"""Choosing a device and its precision, and fast matrix products on a processor.

On AMD processors oneDNN is over twice as fast as torch's default, MKL, but torch offers its products only under private
names. This is the one file that uses them, and they are used only after `agrees` has checked them.
"""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch

from boldcast.errors import GpuFault, GpuUnusable, KernelAssertion, describe

Activation = tuple[str, str]  # oneDNN's name for it, and for its variant
NO_ACTIVATION = ("none", "")
TYPICAL_ROWS = 512
SMALLEST_FAST_SIDE = 32
HIDING_ALL = ("", "-1", "NoDevFiles")  # values of CUDA_VISIBLE_DEVICES; the last is Slurm's
OLDEST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version
OLDER_BUILD = "torch 2.14 for CUDA 12.6"  # the last release that has such a build
DRIVER_SECONDS = 30
CUDA_ERROR_ASSERT = 710


def best_device() -> torch.device:
    """Return the current GPU if the machine has one, and otherwise the processor.

    Raises:
        GpuUnusable: It has one that torch cannot use. An empty `CUDA_VISIBLE_DEVICES` chooses the processor.
    """
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in HIDING_ALL
    return checked_gpu() if torch.cuda.is_available() or (not is_hidden and _nvidia_driver()) else torch.device("cpu")


def checked_gpu(index: int | None = None) -> torch.device:
    """Return this GPU, or the current one, after a small product on it. If that fails, raise `GpuUnusable`."""
    if error := _product_error(torch.device("cuda" if index is None else f"cuda:{index}")):
        raise unusable_gpu(error).at(index)
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def unusable_gpu(error: Exception) -> GpuUnusable:
    """Return the cause and the remedy, for a process whose first use of its GPU raised this."""
    return GpuUnusable(
        f"torch cannot use the GPU: {_diagnosis(_first_line(error))}. To use the CPUs instead, set resources.gpus to 0 "
        "in a job, or CUDA_VISIBLE_DEVICES to nothing"
    )


def _diagnosis(fault: str) -> str:
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} is a build for CPUs alone; install a build for CUDA"
    if torch.version.cuda:
        needed, driver = OLDEST_DRIVER.get(torch.version.cuda.split(".")[0], 0), _nvidia_driver()
        if driver and int(driver.split(".")[0]) < needed:
            return (
                f"its NVIDIA driver is {driver}, but torch's build for CUDA {torch.version.cuda} needs {needed} or "
                f"newer; update the driver, or install {OLDER_BUILD}, which needs {OLDEST_DRIVER['12']}"
            )
        with suppress(Exception):  # a broken card may not say what it is
            card, built = torch.cuda.get_device_properties(), re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list()))
            if not any(10 * card.major <= int(each) <= 10 * card.major + card.minor for each in built):
                remedy = OLDER_BUILD if 10 * card.major < min(map(int, built)) else "a build for a newer CUDA"
                return (
                    f"torch's build for CUDA {torch.version.cuda} has no kernels for the {card.name} (compute "
                    f"capability {card.major}.{card.minor}); install {remedy}"
                )
    return f"{fault.rstrip('.')}; check the card and its driver with nvidia-smi"


def _nvidia_driver() -> str | None:
    """The driver's version, if it offers this process a card. Torch cannot tell an unusable card from none."""
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, timeout=DRIVER_SECONDS, check=True).stdout
        return next(iter(re.findall(r"^\d+\.[\d.]+", answer, re.MULTILINE)), None)
    return None


def worker_device(threads: int, has_gpu: bool) -> torch.device:
    """Set up torch for good, in a process of boldcast's own that has these resources, and return its device."""
    torch.set_flush_denormal(True)  # a sharp softmax makes many of these, and each costs a hundred cycles
    torch.set_num_threads(threads)
    return checked_gpu() if has_gpu else torch.device("cpu")


def require_working(device: torch.device, work: object) -> None:
    """After `work` has failed, raise a `GpuFault` if the device, or another GPU in use, now fails at everything.

    After some errors, every later call to a GPU fails in that process. This tells those from an error in the input.
    """
    if device.type != "cuda":
        return
    in_use = [index for index in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(index)]
    for index in dict.fromkeys([device.index, *in_use]):
        error = _product_error(torch.device("cuda", index))
        if error and getattr(error, "error_code", None) == CUDA_ERROR_ASSERT:
            raise KernelAssertion(f"{work}: {_first_line(error)}; run it with resources.gpus: 0 to see which check")
        if error and not isinstance(error, torch.OutOfMemoryError):  # the failed work may still hold the memory
            raise GpuFault(f"the GPU failed during {work}, and stayed unusable: {_first_line(error)}").at(index)


def _product_error(device: torch.device) -> Exception | None:
    try:
        values = torch.ones(8, 8, device=device)
        if float((values @ values).sum()) != 8**3:
            raise ArithmeticError("a product of matrices gave the wrong result")
    except Exception as error:  # torch raises several types, AssertionError among them
        return error
    return None


def _first_line(error: Exception) -> str:
    return describe(error).strip().splitlines()[0]


def fast_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest type that the hardware has. Emulated bfloat16 would be slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    flags = torch.cpu.get_capabilities()
    return torch.bfloat16 if flags.get("avx512_bf16") or flags.get("amx_bf16") else torch.float32


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return `left @ right`, for large matrices (m, k) and (k, n)."""
    is_large = min(*left.shape, right.shape[1]) >= SMALLEST_FAST_SIDE
    if is_large and left.is_cpu and left.dtype == torch.float32 and has_fast_product():
        # Given a slice of a matrix, oneDNN falls back on a kernel that is a thousand times slower.
        return _linear(left, right.T if right.is_contiguous() else right.T.contiguous())
    with full_precision():
        return left @ right


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep float32 products out of TF32 and bfloat16, which a caller or a container's variable may have allowed."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before, overall = [backend.fp32_precision for backend in backends], "highest"
    if set(before) <= {"none", "ieee"}:
        yield
        return
    with suppress(RuntimeError):  # torch has no answer once the backends have been set one by one
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = "none"  # inherits, as it may have done before
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision


@full_precision()
def has_full_precision(device: torch.device) -> bool:
    """Return whether float32 products keep all their digits. NVIDIA's own variable can overrule torch."""
    left, right = probe_values(2, 256, 256).to(device)
    return agrees(lambda: left @ right, lambda: left.double() @ right.double())


@cache
def has_fast_product() -> bool:
    """Return whether oneDNN's float32 product is there and right, for matrices stored by rows or by columns."""
    left, right = probe_values(2, SMALLEST_FAST_SIDE, SMALLEST_FAST_SIDE)
    pairs = [(a, b) for a in (left, left.T) for b in (right, right.T)]
    return agrees(
        lambda: torch.cat([_linear(a, b.T) for a, b in pairs]),
        lambda: torch.cat([a.double() @ b.double() for a, b in pairs]),
    )


def packed_linear(
    weight: torch.Tensor, bias: torch.Tensor | None, activation: Activation
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a linear layer and its activation as one kernel, for which `weight` (outputs, inputs) is laid out once."""
    dtype, packed = weight.dtype, torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)
    return lambda values: _linear(values.to(dtype), packed, bias, activation)


def _linear(
    values: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, activation: Activation = NO_ACTIVATION
) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, activation[0], [], activation[1])


def probe_values(*shape: int) -> torch.Tensor:
    """Return fixed, normally distributed values for a check, without using torch's shared random state."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu")


def agrees(
    fast: Callable[[], torch.Tensor], reference: Callable[[], torch.Tensor], dtype: torch.dtype = torch.float32
) -> bool:
    """Return whether `fast()` runs and equals `reference()`, to within the rounding of `dtype`."""
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            expected, found = reference().double(), fast().double()
        tolerance = 1e-4 if dtype == torch.float32 else 0.015
        return found.shape == expected.shape and bool((found - expected).norm() <= tolerance * expected.norm())
    except Exception:  # what is private to another library can fail in any way
        return False
