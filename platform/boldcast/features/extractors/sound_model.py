"""What the pretrained sound models share: which stretch of sound each input holds, and which part is pooled."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from boldcast.errors import InputError
from boldcast.features.extractors.pretrained import Example, Pretrained
from boldcast.features.series import Steps
from boldcast.media.sound import Sound, SoundRequest

if TYPE_CHECKING:
    from boldcast.features.networks.network import Network

SHARED_WINDOW = 30.0
FRAMES_A_SECOND = 100  # twice a speech model's, to allow for its front end
SHORTEST_INPUT = 0.1  # what a convolutional front end needs to give a frame


class SoundModel(Pretrained):
    """The base of pretrained sound models. It cuts the sound into inputs, and says which part of each is pooled.

    A subclass gives a default `model` and implements `states`, whose batch is waveforms (examples, samples) at
    `rate_hz`. It sets `padded_to` if the model takes inputs of one length only.
    """

    window: PositiveFloat | Literal["step"] | None = Field(
        None,
        description="By default consecutive steps share a 30 s input. With `step` each step runs alone, and a "
        "number gives it a trailing window of that many seconds.",
    )
    pool: Literal["window", "step"] = Field(
        "window", description="A trailing window is averaged whole with `window`, and over the step alone with `step`."
    )

    reads = "audio"
    padded_to: ClassVar[float | None] = None  # seconds, for a model with one input length

    def request(self, steps: Steps) -> SoundRequest:
        stretches = [stretch for stretch, _, _ in self._inputs(steps)]
        return SoundRequest(stretches[0][0], stretches[-1][1], self.rate_hz)

    def examples(self, network: Network, clip: Sound, steps: Steps) -> Iterator[Example]:
        for (start, end), at, spans in self._inputs(steps):
            samples = clip.cut(start, end - start)
            length = max(len(samples), round((self.padded_to or SHORTEST_INPUT) * clip.rate_hz))
            yield Example(np.pad(samples, (0, length - len(samples))), at, (spans - start) * clip.rate_hz / length)

    def _inputs(self, steps: Steps) -> Iterator[tuple[tuple[float, float], np.ndarray, np.ndarray]]:
        """Yield each input's start and end, its steps, and the times that are pooled for them, (steps, 2)."""
        filled = steps.filled
        windows = np.arange(steps.first, steps.stop) // self.steps_together
        for window in np.unique(windows):
            at = np.flatnonzero(windows == window)
            start, end = filled[at[0], 0], filled[at[-1], 1]
            if self.window is None:
                end = max(end, min(start + SHARED_WINDOW, steps.track.end))
            elif self.window != "step":
                start = max(steps.track.start, min(steps.ends[at[0]] - self.window, end - SHORTEST_INPUT))
            pools_window = isinstance(self.window, float) and self.pool == "window"
            yield (start, end), at, np.array([[start, end]]) if pools_window else np.maximum(filled[at], start)

    def positions(self, steps: Steps) -> float:
        return FRAMES_A_SECOND * sum(self.padded_to or end - start for (start, end), _, _ in self._inputs(steps))

    def check_model(self) -> None:
        super().check_model()
        longest = self.window if isinstance(self.window, float) else self.spacing
        if self.padded_to and longest > self.padded_to:
            raise InputError(f"window or step: {self.kind} hears at most {self.padded_to:g} s at once; shorten it")
        _ = self.rate_hz

    @property
    def rate_hz(self) -> int:
        """The sampling rate that the model takes."""
        processor = self.settings("preprocessor_config.json", "processor_config.json")
        if rate := processor.get("feature_extractor", processor).get("sampling_rate"):
            return rate
        raise InputError(f"model: '{self.model}' takes no sound; choose a speech or audio model")

    @property
    def steps_together(self) -> int:
        return max(1, int(SHARED_WINDOW / self.spacing + 1e-9)) if self.window is None else 1

    @property
    def look_back(self) -> float:
        return self.window if isinstance(self.window, float) else 0.0
