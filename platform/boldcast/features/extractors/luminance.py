"""Mean brightness in [0, 1], contrast and frame-to-frame change, from every frame."""

import numpy as np

from boldcast.features.alignment import align
from boldcast.features.extractor import Extractor
from boldcast.features.series import Rows, Steps
from boldcast.media.frames import STAMP_ROUNDING, FrameRequest, Frames, Geometry

LUMA = np.array([0.299, 0.587, 0.114], np.float32) / 255


class Luminance(Extractor):
    """The brightness, contrast and change of each step, as three columns."""

    reads = "video"

    def request(self, steps: Steps) -> FrameRequest:
        # The first change is measured from the frame before the first step.
        times = np.array([steps.starts[0] - 4 * STAMP_ROUNDING, steps.ends[-1]])
        return FrameRequest(times, Geometry((36, 64), interpolation="area"), every_frame=True)

    def compute(self, model: None, clip: Frames, steps: Steps) -> Rows:
        luma = (clip.pixels @ LUMA).reshape(len(clip.times), -1)
        shown_from = np.append(steps.starts[0], clip.times[1:])
        shown_until = np.maximum(np.append(clip.times[1:], min(steps.track.end, steps.ends[-1])), shown_from)
        levels = np.column_stack([np.minimum(luma.mean(axis=1), 1), luma.std(axis=1)])
        level, present = align(Rows(shown_from, shown_until, levels), steps.starts, steps.ends)
        appears = clip.times[1:] + STAMP_ROUNDING
        changes = np.abs(np.diff(luma, axis=0)).mean(axis=1, keepdims=True)
        change, _ = align(Rows(appears, appears, changes), steps.starts, steps.ends)
        return steps.rows(np.hstack([level, change]), present)
