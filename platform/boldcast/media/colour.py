"""Mapping HDR and wide-gamut pictures to ordinary BT.709, which is what models were trained on.

The curves are those of ITU-R BT.2100. PyAV's FFmpeg has no `zscale` filter, and its scaler takes seconds to prepare
each such conversion.
"""

from functools import cache

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorPrimaries, ColorTrc

REFERENCE_WHITE = 203.0  # cd/m², by BT.2408: paper white in HDR, which becomes ordinary white
HLG_PEAK = 1000.0  # cd/m², of the reference display
GAMMA = 2.4  # of an ordinary display, by BT.1886
KNEE = 0.9  # of white; brighter light is compressed into the range that is left, so that highlights keep their order
LEVELS = 2**16

HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
# The x and y of red, green and blue. All have the white point D65.
WHITE = (0.3127, 0.3290)
BT709 = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060))
BT2020 = ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))
P3 = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
GAMUTS: dict[int, tuple] = {ColorPrimaries.BT709: BT709, ColorPrimaries.SMPTE432: P3}


def needs_mapping(frame: VideoFrame) -> bool:
    """Return whether the frame is HDR or has BT.2020 colours."""
    return frame.color_trc in HDR_CURVES or frame.color_primaries == ColorPrimaries.BT2020


def to_ordinary_range(pixels: np.ndarray, curve: int, primaries: int) -> np.ndarray:
    """Map uint16 RGB to uint8 BT.709, both (height, width, 3). `curve` and `primaries` are the frame's tags."""
    light = _light_of_levels(curve)[pixels] @ _to_bt709(primaries)
    if curve in HDR_CURVES:
        # All three channels are scaled by the brightest, which keeps the hue.
        peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], KNEE))
        excess = peak - KNEE
        light *= ((KNEE + (1 - KNEE) * excess / (excess + 1 - KNEE)) / peak)[..., None]
    return np.rint(255 * light.clip(0, 1) ** (1 / GAMMA)).astype(np.uint8)


@cache
def _light_of_levels(curve: int) -> np.ndarray:
    """The light that a display gives for each 16-bit level, with white at 1."""
    signal = np.linspace(0, 1, LEVELS)
    if curve == ColorTrc.SMPTE2084:
        root = signal ** (32 / 2523)
        ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 299 / 16 * root)
        light = 10_000 * ratio ** (8192 / 1305) / REFERENCE_WHITE
    elif curve == ColorTrc.ARIB_STD_B67:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = HLG_PEAK * scene**1.2 / REFERENCE_WHITE  # the display's gamma on each channel, as `zscale` has it
    else:
        light = signal**GAMMA
    return light.astype(np.float32)


@cache
def _to_bt709(primaries: int) -> np.ndarray:
    """Return the (3, 3) matrix for rows of linear RGB. HDR that does not name its primaries has those of BT.2020."""
    return np.linalg.solve(_to_xyz(BT709), _to_xyz(GAMUTS.get(primaries, BT2020))).T.astype(np.float32)


def _to_xyz(gamut: tuple) -> np.ndarray:
    *colours, white = ((x / y, 1, (1 - x - y) / y) for x, y in (*gamut, WHITE))
    columns = np.array(colours).T
    return columns * np.linalg.solve(columns, white)
