"""An extractor that takes the whole path from a decoding task to a model worker, and does no work there."""

import numpy as np

from boldcast.features.extractor import Extractor
from boldcast.features.series import Rows, Steps
from boldcast.media.sound import SoundRequest


class Idle(Extractor):
    reads = "audio"

    def request(self, steps: Steps) -> SoundRequest:
        return SoundRequest(steps.starts[0], steps.ends[-1], 2000)

    def load(self, device: object) -> None:
        return None

    def compute(self, model: None, clip: object, steps: Steps) -> Rows:
        return steps.rows(np.zeros((len(steps), 1)))
