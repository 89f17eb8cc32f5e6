"""What the device at hand can do."""

import torch


def best_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def worker_device(threads: int, has_gpu: bool) -> torch.device:
    """Keeps a worker to the cores and the GPU that it was granted."""
    torch.set_flush_denormal(True)  # a sharp softmax makes many of these, and each costs a hundred cycles
    torch.set_num_threads(threads)
    return best_device() if has_gpu else torch.device("cpu")


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    flags = torch.cpu.get_capabilities()
    return torch.bfloat16 if flags.get("avx512_bf16") or flags.get("amx_bf16") else torch.float32


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`left @ right` for large matrices. On AMD processors oneDNN is over twice as fast as torch's default, MKL."""
    is_large = min(*left.shape, right.shape[1]) >= 32
    if is_large and left.is_cpu and left.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return left @ right
