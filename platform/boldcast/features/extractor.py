"""What every kind of feature implements. Nothing here imports torch, so that decoding workers start quickly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator

from boldcast.features import survey
from boldcast.features.series import Rows, Steps
from boldcast.features.word_facts import WordFacts, word_facts
from boldcast.media.decord_reader import require_readable
from boldcast.media.frames import FrameRequest
from boldcast.media.probe import Span
from boldcast.media.repairs import Repairs
from boldcast.media.sound import SoundRequest
from boldcast.options import Plugin
from boldcast.store.facts import Facts
from boldcast.study.clock import Stimulus, TrackKind, ticks
from boldcast.study.words import read_words

if TYPE_CHECKING:
    import torch

Clips = Sequence[tuple[Any, Steps]]  # clips, each with its steps

# These serve the estimates of time and size.
BYTES_A_SECOND, TABLE_BYTES_A_SECOND = {"video": 3e6, "audio": 5e6}, 1e8
SHARD_COST = 0.01  # seconds
TYPICAL_WIDTH = 512


class Extractor(Plugin):
    """The base of every kind of feature. Its fields are the feature's options in a job file.

    A subclass sets `reads` and implements `compute`. If it reads video or audio it also implements `request`, and if it
    has a model, `load`. It may implement `cost`, without which a user's class runs on Ray, and it overrides `look_back`
    if a row describes time before its step, or `filter_width` if it mixes in the steps on both sides. The other
    methods have defaults that suit most features.
    """

    step: float | None = Field(
        None,
        ge=0.01,
        le=600,
        description="The length of one step, in seconds. By default it is the spacing of the prepared BOLD.",
    )
    track: str | None = Field(
        None, description="The name of the track to read, where a stimulus has several of one kind."
    )
    reader: Literal["pyav", "decord"] = Field(
        "pyav", description="The library that decodes pictures. Sound is always read by PyAV."
    )

    reads: ClassVar[TrackKind | None]

    @field_validator("reader")
    @classmethod
    def _reader_is_there(cls, reader: str) -> str:
        if reader == "decord" and cls.reads != "video":
            raise ValueError("decord reads only pictures; remove this key")
        if reader == "decord" and not find_spec("decord"):
            raise ValueError("decord is not installed; install boldcast with its `decord` extra, or remove this key")
        return reader

    def request(self, steps: Steps) -> FrameRequest | SoundRequest:
        """Return which frames or sound `compute` needs for these steps."""
        raise NotImplementedError(f"{type(self).__name__} reads {self.reads}, so it must define `request`")

    def load(self, device: torch.device) -> Any:
        """Return the model, which each worker loads once. A class that defines this runs on the model workers."""

    def compute(self, model: Any, clip: Any, steps: Steps) -> Rows:
        """Return the steps' rows, usually as `steps.rows(vectors)` with `vectors` of shape (steps, width).

        `model` is what `load` returned. `clip` is the requested `Frames` or `Sound`, or else what `read` returned.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `compute`")

    def compute_many(self, model: Any, clips: Clips) -> list[Rows]:
        """Return the rows of each clip. Implement this in place of `compute` for a model that batches across clips."""
        return [self.compute(model, clip, steps) for clip, steps in clips]

    def notes(self, model: Any) -> Sequence[str]:
        """Return what the user should be told about how the model has run. Each sentence is shown once."""
        return ()

    def read(self, path: Path) -> Any:
        """Return the whole of a track that is not video or audio: a transcript's `Words`, or else the path itself."""
        return read_words(path) if self.reads == "words" else path

    def cost(self, source: Path, steps: Steps) -> float:
        """Return about how many seconds these steps of a file take on two cores. Small totals run without Ray."""
        share = min(1.0, len(steps) * steps.length / max(steps.length, steps.track.end - steps.track.start))
        return SHARD_COST + share * source.stat().st_size / BYTES_A_SECOND.get(self.reads or "", TABLE_BYTES_A_SECOND)

    def expected_width(self, source: Path, facts: Facts) -> int:
        """Return about how many columns the feature will have, for estimates of disk and memory."""
        return TYPICAL_WIDTH if self.has_model else 3

    def pinned(self, folder: Path, facts: Facts) -> Self:
        """Return a copy with its revisions and defaults resolved. Relative paths start from `folder`."""
        return self

    def fetch(self) -> int:
        """Download what `load` needs, and return its size in bytes."""
        return 0

    def source(self, stimulus: Stimulus, root: Path) -> Path | None:
        """Return the file that the feature reads for a stimulus, or None if it has none. `root` is the study's."""
        assert self.reads
        return stimulus.track(self.reads, self.track)

    def cover(self, path: Path, duration: float, facts: Facts) -> Steps | None:
        """Return all the steps of one file, or None if it lacks the stream. `duration` is that of its stimulus."""
        if self.reads in ("video", "audio"):
            span = survey.media_spans(path, facts).get(self.reads)
            if span and self.reader == "decord":
                require_readable(path, survey.media_repairs(path, "video", facts))
            return Steps.covering(span, self.spacing) if span else None
        steps = Steps.covering(Span(0.0, duration), self.spacing)
        if self.reads != "words":
            return steps
        last_word_step = int(ticks(word_facts(path, facts).last_offset) // ticks(self.spacing))
        return replace(steps, stop=max(steps.stop, last_word_step + 1))

    def corrections(self, path: Path, facts: Facts) -> Sequence[str]:
        """Name the special handling that this file needs, apart from its `repairs`.

        The names join the file's key, so that a new correction recomputes only the files that need it.
        """
        return self.word_corrections(word_facts(path, facts)) if self.reads == "words" else ()

    def word_corrections(self, transcript: WordFacts) -> Sequence[str]:
        """Return the `corrections` of a transcript."""
        return transcript.corrections

    def repairs(self, path: Path, facts: Facts) -> Repairs | None:
        """Return what the decoder must do to show or play this file rightly, or None if it is not media."""
        return survey.media_repairs(path, self.reads, facts) if self.reads in ("video", "audio") else None

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"track": None}  # the file's content stands for it

    @property
    def weights_key(self) -> str:
        """Equal for the features that can all compute with the model that any one of them has loaded."""
        return self.model_dump_json()

    def gpu_bytes(self) -> int:
        """Return about how much GPU memory the model needs to run. A worker gets as many GPUs as that takes."""
        return 0

    @property
    def track_name(self) -> str:
        """The name of the track that the feature reads, as stimuli.tsv spells it."""
        return ".".join(filter(None, [self.reads or "precomputed", self.track]))

    @property
    def spacing(self) -> float:
        """The length of a step in seconds, once the job has filled it in."""
        assert self.step
        return self.step

    @property
    def steps_together(self) -> int:
        """How many consecutive steps share one input, and so must fall in one shard."""
        return 1

    @property
    def look_back(self) -> float:
        """How many seconds before its step a row describes. Splits leave this much more gap."""
        return 0.0

    @property
    def filter_width(self) -> float:
        """The seconds, centred on its step, from which a filter mixes a row. Splits leave this much more gap."""
        return 0.0

    @property
    def has_model(self) -> bool:
        """Whether the class defines `load`."""
        return type(self).load is not Extractor.load


def look_back(extractors: Mapping[str, Extractor]) -> float:
    """Return the longest look-back of these features, in seconds."""
    return max(extractor.look_back for extractor in extractors.values())


def feature_reach(extractors: Mapping[str, Extractor]) -> float:
    """Return the seconds by which two rows of these features must lie apart to share no window and no filter."""
    return look_back(extractors) + max(extractor.filter_width for extractor in extractors.values())
