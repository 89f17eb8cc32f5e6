"""One fit: a model, its subjects, a fold and a seed, named by a hash of its inputs."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from boldcast import storage
from boldcast.errors import some
from boldcast.evaluation.layout import RunRows
from boldcast.evaluation.partition import Partition
from boldcast.features.catalogue import Entries
from boldcast.features.extractor import Extractor
from boldcast.job.cohorts import Cohort
from boldcast.job.schema import BASE
from boldcast.models.decoders.decoder import DecoderModel
from boldcast.models.model import Model


@dataclass(frozen=True, eq=False)
class Fit:
    name: str
    variation: str
    fold: int
    seed: int
    model: Model
    extractors: dict[str, Extractor]
    entries: dict[str, Entries]
    cohort: Cohort
    partition: Partition
    design_key: str  # equal for fits that differ only in their BOLD and seed
    candidates: dict[str, RunRows]  # a decoder's: the stimuli that it is saved with, each with a run that presents it
    is_registered: bool = False
    is_member: bool = False  # of an ensemble
    members: tuple["Fit", ...] = ()
    home: Path = field(default_factory=storage.home)  # the driver's; a cluster's workers have their own environment

    def __str__(self) -> str:
        variation = "" if self.variation == BASE else f" ({self.variation})"
        return f"{self.name}{variation}, subject {some(self.cohort.subjects, 3)}, fold {self.fold}, seed {self.seed}"

    @cached_property
    def key(self) -> str:
        return storage.key_of(self.design_key, self.cohort.key, 0 if self.model.is_closed_form else self.seed)

    @property
    def folder(self) -> Path:
        return self.home / "fits" / self.key

    @property
    def single_model(self) -> Model:
        """The model or, for an ensemble, its first member's."""
        return self.members[0].model if self.members else self.model

    @property
    def decodes(self) -> bool:
        return isinstance(self.single_model, DecoderModel)

    @cached_property
    def tested_only(self) -> set[str]:
        """The groups whose features training must not read, even as the context of a neighbouring row."""
        return self.cohort.layout.groups_only_in(self.partition.test, self.partition.train)

    @cached_property
    def trained_only(self) -> set[str]:
        """The groups whose features scoring must not read: the model may know their responses by heart."""
        own = self.cohort.layout.groups_only_in(self.partition.train, self.partition.test)
        return own.union(*(member.trained_only for member in self.members))

    @property
    def keeps_weights(self) -> bool:
        return self.is_registered or self.is_member
