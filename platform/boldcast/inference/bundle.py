"""A bundle is the whole of a fitted model, as data: no code and no pickle."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import safetensors.torch
import torch
from torch import nn

from boldcast import __version__
from boldcast.errors import InputError
from boldcast.features.extractor import Extractor
from boldcast.features.kinds import parse_feature
from boldcast.models.data import UNSEEN, Shape
from boldcast.models.kinds import parse_model
from boldcast.models.model import Model
from boldcast.models.one_subject import one_subject
from boldcast.store.files import atomic, read_json, write_array, write_json, write_parquet
from boldcast.study.bold import BoldRecipe
from boldcast.study.brain.space import Space
from boldcast.study.clock import TRANSCRIBER

FORMAT = 3  # raise it when an older boldcast could not read what this one saves
DESCRIPTION = "bundle.json"  # written last
WEIGHTS = "weights.safetensors"
CANDIDATES = "candidates.parquet"
CORTEX = "cortex.npy"
OF_EXTRACTION = ("feature_code", "transcriber", "language")  # from format 3


@dataclass(frozen=True, eq=False)
class Bundle:
    """A fitted module, with all that is needed to rebuild it and to prepare its input."""

    model: Model
    module: nn.Module
    shape: Shape
    features: Mapping[str, Extractor]
    recipe: BoldRecipe
    tr: float  # of the raw BOLD
    targets: list[str]
    subjects: list[str]  # in the order of their heads
    candidates: pl.DataFrame | None = None  # a decoder's: stimulus, start, end, words, vector
    subject: str | None = None  # whose head predicts; None for the shared one
    cortex: np.ndarray | None = None  # the target at each vertex of fsaverage5, left then right, or −1
    space: Space | None = None  # of a decoder's targets, which a new run must be in
    feature_code: Mapping[str, Any] = field(default_factory=dict)  # each feature's `code_version` when fitted
    transcriber: str = TRANSCRIBER  # the study's, for `words=auto`
    language: str | None = None

    @property
    def spacing(self) -> float:
        """The seconds between the rows that the model predicts or reads."""
        return self.tr * self.recipe.average

    @property
    def head(self) -> int:
        """The number of the subject's head, or `UNSEEN` for the shared one."""
        return self.subjects.index(self.subject) if self.subject in self.subjects else UNSEEN

    def for_subject(self, subject: str | None) -> Bundle:
        """Return a bundle that predicts with this subject's head, or with the shared one if it has none."""
        return replace(self, subject=subject)

    def of_one_subject(self, subject: str | None) -> Bundle:
        """Return a bundle that predicts as `for_subject` does, up to rounding, with no other subject's head or id."""
        head = self.for_subject(subject).head
        return replace(
            self,
            module=one_subject(self.model, self.module, self.shape, head) if self.shape.subjects > 1 else self.module,
            shape=replace(self.shape, subjects=1),
            subjects=[name for name in self.subjects if name == subject],
            subject=subject,
        )

    def save(self, folder: Path) -> None:
        """Write the bundle's files into a folder, with the description last."""
        write_tensors(folder / WEIGHTS, self.module.state_dict())
        if self.candidates is not None:
            write_parquet(folder / CANDIDATES, self.candidates)
        if self.cortex is not None:
            write_array(folder / CORTEX, self.cortex.astype(np.int32))
        description = {
            "format": FORMAT,
            "boldcast": __version__,
            "model": self.model.model_dump(mode="json"),
            "shape": asdict(self.shape),
            "features": {name: feature.model_dump(mode="json") for name, feature in self.features.items()},
            "bold": self.recipe.model_dump(mode="json"),
            "tr": self.tr,
            "targets": self.targets,
            "subjects": self.subjects,
            "subject": self.subject,
            "space": self.space and self.space.model_dump(mode="json"),
            **{name: getattr(self, name) for name in OF_EXTRACTION},
        }
        write_json(folder / DESCRIPTION, description)

    @staticmethod
    def load(folder: Path, device: torch.device | None = None) -> Bundle:
        """Read a bundle from its folder, with its module on `device` and in evaluation mode."""
        saved = read_description(folder)
        check_whole(folder)
        model, shape = parse_model(saved["model"], f"{folder}: model"), Shape(**saved["shape"])
        module = model.blank(shape)
        module.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
        return Bundle(
            model,
            module.eval().requires_grad_(False).to(device),
            shape,
            {name: parse_feature(given, f"{folder}: features.{name}") for name, given in saved["features"].items()},
            BoldRecipe(**saved["bold"]),
            saved["tr"],
            saved["targets"],
            saved["subjects"],
            pl.read_parquet(folder / CANDIDATES, glob=False) if (folder / CANDIDATES).exists() else None,
            saved["subject"],
            np.load(folder / CORTEX) if (folder / CORTEX).exists() else None,
            Space(**saved["space"]) if saved.get("space") else None,
            **{name: saved[name] for name in OF_EXTRACTION if name in saved},
        )


class DamagedBundle(InputError):
    """One of a bundle's files is missing or cannot be read."""

    @classmethod
    def at(cls, path: Path) -> Self:
        """Return the error for this file."""
        return cls(f"{path} is missing, cut short or damaged; copy the model again, or run its job again")


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    """Write tensors from any device as one safetensors file, atomically."""
    with atomic(path) as scratch:
        safetensors.torch.save_file(
            {name: value.detach().cpu().contiguous() for name, value in tensors.items()}, scratch
        )


def read_description(folder: Path) -> dict[str, Any]:
    """Return the description in a bundle's folder. It is an error if that is damaged or in a newer format."""
    try:
        saved = read_json(folder / DESCRIPTION)
        is_newer = saved["format"] > FORMAT
    except FileNotFoundError, ValueError, KeyError, TypeError:
        raise DamagedBundle.at(folder / DESCRIPTION) from None
    if is_newer:
        raise InputError(
            f"{folder} was saved by boldcast {saved.get('boldcast')} in the newer format {saved['format']}, and "
            f"boldcast {__version__} reads formats up to {FORMAT}; upgrade boldcast"
        )
    return saved


def check_whole(folder: Path) -> None:
    """Refuse a bundle with a file that was cut short. Only headers are read."""
    read_description(folder)
    readers: dict[str, Callable[[Path], object]] = {
        WEIGHTS: lambda path: safetensors.safe_open(path, "pt"),
        CANDIDATES: lambda path: pl.scan_parquet(path, glob=False).collect_schema(),
        CORTEX: np.load,
    }
    for name, read in readers.items():
        try:
            if name == WEIGHTS or (folder / name).exists():
                read(folder / name)
        except FileNotFoundError, EOFError, ValueError, safetensors.SafetensorError, pl.exceptions.PolarsError:
            raise DamagedBundle.at(folder / name) from None
