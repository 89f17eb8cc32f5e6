"""The `video` and `xclip` kinds, which also log when their worker begins and ends each load."""

import time
from pathlib import Path
from typing import Any

from boldcast.features.extractor import Clips
from boldcast.features.extractors.video import VideoModel
from boldcast.features.extractors.vision_model import VisionModel
from boldcast.features.extractors.xclip import XClip
from boldcast.features.series import Rows


class _Logging(VisionModel):
    log: str

    def compute_many(self, model: Any, clips: Clips) -> list[Rows]:
        start, rows = time.time(), super().compute_many(model, clips)
        with Path(self.log).open("a") as log:
            print(start, time.time(), sum(map(len, rows)), sum(clip.pixels.nbytes for clip, _ in clips), file=log)
        return rows


class Logged(VideoModel, _Logging):
    pass


class LoggedXClip(XClip, _Logging):
    pass
