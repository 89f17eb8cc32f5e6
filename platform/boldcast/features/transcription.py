"""Transcribing a stimulus that has no transcript, with Whisper's word times."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from boldcast.errors import InputError
from boldcast.features import survey
from boldcast.features.networks import hub
from boldcast.features.networks.process_state import quiet_transformers
from boldcast.media.sound import Sound, SoundRequest, read_sound
from boldcast.store.files import write_json
from boldcast.store.fresh import is_there
from boldcast.store.home import Store
from boldcast.store.keys import key_of
from boldcast.study.clock import AUTO, Stimulus
from boldcast.study.transcripts.spacing import spaces_before
from boldcast.study.transcripts.transcript import Piece, as_table
from boldcast.work import Work, Worker

if TYPE_CHECKING:
    import torch

VERSION = 2
RATE_HZ = 16_000
COST_A_SECOND = 0.5  # of sound, in seconds
SILENCE = 1e-3  # of the peak; Whisper makes up words for silence


@dataclass(frozen=True)
class Transcription(Work):
    """The work of transcribing one sound file into the store."""

    sound: Path
    seconds: float
    model: str
    revision: str
    language: str | None
    path: Path

    def __str__(self) -> str:
        return f"transcribing {self.sound}"

    @property
    def key(self) -> str:
        return self.path.stem

    @property
    def is_done(self) -> bool:
        return is_there(self.path)

    def cost(self) -> float:
        return self.seconds * COST_A_SECOND

    @quiet_transformers()
    def run(self, worker: Worker) -> None:
        recognise = worker.keep(self.revision, lambda: _recogniser(self.model, self.revision, worker.device))
        write_json(self.path, _document(_transcribe(self, recognise)))


@dataclass(frozen=True)
class Transcriber:
    """The Whisper model and the language with which a study's `auto` tracks are transcribed."""

    model: str
    language: str | None
    folder: Path  # where a relative model folder starts

    def assign(self, stimulus: Stimulus, store: Store) -> tuple[Stimulus, list[Transcription]]:
        """Return the stimulus with a file for each `auto` track, and the transcriptions that are still to be run.

        A track whose transcription has not run is given an empty transcript.
        """
        tracks, waiting, facts = dict(stimulus.tracks), [], store.facts
        for track in [track for track, path in tracks.items() if path == AUTO]:
            sound = stimulus.track("audio", track.partition(".")[2])
            if not (sound and sound.is_file() and "audio" in (spans := survey.media_spans(sound, facts))):
                del tracks[track]  # a silent film
                continue
            model, revision = hub.pin(self.model, None, self.folder, facts)
            if hub.settings(model, revision, "config.json").get("model_type") != "whisper":
                raise InputError(f"study.transcriber: '{self.model}' is not a Whisper model; choose one that is")
            corrections = survey.media_corrections(sound, "audio", facts)
            key = key_of(VERSION, facts.content_key(sound), revision, self.language, *corrections)
            tracks[track] = path = store.path("transcripts", f"{key}.json")
            if not is_there(path):
                waiting.append(Transcription(sound, spans["audio"].end, model, revision, self.language, path))
                tracks[track] = store.derived(as_table([]), ".tsv")
        return replace(stimulus, tracks=tracks), waiting


def _recogniser(model: str, revision: str, device: torch.device) -> Any:
    import torch
    import transformers

    from boldcast.features.networks.checkpoint import host_bytes
    from boldcast.features.networks.mapped_weights import MappedWeights
    from boldcast.features.networks.memory import assign_devices, require_host_room
    from boldcast.features.networks.network import load_weights
    from boldcast.features.networks.precision import move

    folder, what = hub.download(model, revision, quiet=True), f"the transcriber '{model}'"
    dtype = torch.float16 if device.type == "cuda" else torch.float32  # Whisper was trained in float16
    require_host_room(host_bytes(folder), what)
    whisper = load_weights(transformers.WhisperForConditionalGeneration, folder)
    assign_devices([whisper.num_parameters() * dtype.itemsize], device, what)
    mapped = MappedWeights(whisper.parameters())
    for weight in (*whisper.parameters(), *whisper.buffers()):
        move(weight, device, dtype)
        mapped.release(weight)
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    parts: Any = {"tokenizer": processor.tokenizer, "feature_extractor": processor.feature_extractor}
    return transformers.pipeline("automatic-speech-recognition", whisper, device=device, dtype=dtype, **parts)


def _transcribe(transcription: Transcription, recognise: Any) -> list[Piece]:
    end, language = transcription.seconds, transcription.language
    ((sound,),) = read_sound(transcription.sound, [[SoundRequest(0.0, end, RATE_HZ)]])
    options = {"num_beams": 1} | ({"language": language, "task": "transcribe"} if language else {})
    recognised = recognise(sound.samples, return_timestamps="word", generate_kwargs=options)
    pieces, spaced, floor = [], False, SILENCE * np.abs(sound.samples).max()
    for chunk in recognised["chunks"]:
        start, stop = chunk["timestamp"]
        stop = min(end, max(start, start if stop is None else stop))
        spaced |= chunk["text"][:1].isspace()
        if start < end and (span := _audible(sound, start, stop, floor)):
            pieces.append(Piece(round(span[0], 3), round(span[1], 3), chunk["text"].strip(), spaced))
            spaced = False
    return pieces


def _document(pieces: list[Piece]) -> dict[str, Any]:
    """The running text is added only where the words alone do not give it, as features go by the file's content."""
    document: dict[str, Any] = {"words": [{"word": text, "start": a, "end": b} for a, b, text, *_ in pieces]}
    written = [piece for piece in pieces if piece.text]
    inferred = spaces_before([piece._replace(spaced=None) for piece in written])
    is_sorted = all(before.onset <= after.onset for before, after in pairwise(pieces))
    if not (is_sorted and all(inferred[1:]) and all(piece.spaced for piece in written[1:])):
        document["text"] = "".join(" " * bool(piece.spaced) + piece.text for piece in pieces).strip()
    return document


def _audible(sound: Sound, start: float, end: float, floor: float) -> tuple[float, float] | None:
    """Return the span without the silence at its ends, since Whisper counts a pause as part of a word."""
    loud = np.flatnonzero(np.abs(sound.cut(start, max(end - start, 0.02))) > floor)
    return (start + loud[0] / RATE_HZ, start + loud[-1] / RATE_HZ) if len(loud) else None
