"""FaceNet's Inception-ResNet-v1, laid out so that the published PyTorch checkpoints load by name."""

from collections import OrderedDict
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from boldcast.errors import InputError

INPUT_SIZE = 160
REDUCE = "reduce"  # a kernel of 3 with a stride of 2

Kernel = int | tuple[int, int] | str


def _unit(inputs: int, outputs: int, kernel: Kernel, padded: bool = True) -> nn.Module:
    if isinstance(kernel, str):
        conv = nn.Conv2d(inputs, outputs, 3, stride=2, bias=False)
    else:
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        conv = nn.Conv2d(inputs, outputs, kernel, padding=(height // 2, width // 2) if padded else 0, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(outputs, eps=0.001), relu=nn.ReLU()))


def _path(inputs: int, *stages: tuple[int, Kernel]) -> nn.Module:
    widths = [inputs, *(outputs for outputs, _ in stages)]
    units = [_unit(width, *stage) for width, stage in zip(widths, stages, strict=False)]
    return units[0] if len(units) == 1 else nn.Sequential(*units)


class _Branches(nn.Module):
    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = branches
        for number, branch in enumerate(branches):
            self.add_module(f"branch{number}", branch)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(maps) for branch in self.branches], dim=1)


class _Residual(_Branches):
    def __init__(self, width: int, inner: int, paths: list[list[Kernel]], scale: float, is_last: bool = False) -> None:
        super().__init__(*(_path(width, *((inner, kernel) for kernel in [1, *path])) for path in [[], *paths]))
        self.conv2d = nn.Conv2d(inner * len(self.branches), width, 1)
        self.scale, self.is_last = scale, is_last

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        maps = maps + self.scale * self.conv2d(super().forward(maps))
        return maps if self.is_last else maps.relu()


def build_facenet(outputs: int = 512) -> nn.Module:
    """Return the untrained network, which maps (faces, 3, 160, 160) to (faces, outputs)."""
    pool = nn.MaxPool2d(3, stride=2)
    layers = OrderedDict(
        conv2d_1a=_unit(3, 32, REDUCE),
        conv2d_2a=_unit(32, 32, 3, padded=False),
        conv2d_2b=_unit(32, 64, 3),
        pool=pool,
        conv2d_3b=_unit(64, 80, 1),
        conv2d_4a=_unit(80, 192, 3, padded=False),
        conv2d_4b=_unit(192, 256, REDUCE),
        repeat_1=nn.Sequential(*(_Residual(256, 32, [[3], [3, 3]], 0.17) for _ in range(5))),
        mixed_6a=_Branches(_path(256, (384, REDUCE)), _path(256, (192, 1), (192, 3), (256, REDUCE)), pool),
        repeat_2=nn.Sequential(*(_Residual(896, 128, [[(1, 7), (7, 1)]], 0.1) for _ in range(10))),
        mixed_7a=_Branches(
            _path(896, (256, 1), (384, REDUCE)),
            _path(896, (256, 1), (256, REDUCE)),
            _path(896, (256, 1), (256, 3), (256, REDUCE)),
            pool,
        ),
        repeat_3=nn.Sequential(*(_Residual(1792, 192, [[(1, 3), (3, 1)]], 0.2) for _ in range(5))),
        block8=_Residual(1792, 192, [[(1, 3), (3, 1)]], 1.0, is_last=True),
        average=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        last_linear=nn.Linear(1792, outputs, bias=False),
        last_bn=nn.BatchNorm1d(outputs, eps=0.001),
    )
    return nn.Sequential(layers).eval().requires_grad_(False)


def load_facenet(folder: Path) -> nn.Module:
    """Return the network with the weights of the first checkpoint in the folder."""
    files = [path for suffix in ("safetensors", "pt", "pth", "bin") for path in sorted(folder.glob(f"*.{suffix}"))]
    try:
        is_safetensors = files[0].suffix == ".safetensors"
        weights = (
            safetensors.torch.load_file(files[0]) if is_safetensors else torch.load(files[0], "cpu", weights_only=True)
        )
        network = build_facenet(len(weights["last_linear.weight"]))
        network.load_state_dict({name: value for name, value in weights.items() if not name.startswith("logits.")})
    except (IndexError, KeyError, RuntimeError) as error:
        raise InputError(f"{folder} does not hold FaceNet's Inception-ResNet-v1 ({str(error)[:200]})") from None
    return network


def embed_faces(network: nn.Module, faces: torch.Tensor) -> torch.Tensor:
    """Return unit vectors (faces, outputs) from uint8 RGB faces (faces, 160, 160, 3)."""
    return nn.functional.normalize(network((faces.movedim(-1, 1) - 127.5) / 128).float(), dim=1)
