"""One fit: a model, its subjects, a fold and a seed, named by a hash of its inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from boldcast.errors import some
from boldcast.evaluation.layout import RunRows
from boldcast.evaluation.partition import Partition
from boldcast.features.catalogue import Entries
from boldcast.features.extractor import Extractor, feature_reach
from boldcast.job.changes import Change
from boldcast.job.cohorts import Cohort
from boldcast.models.decoders.decoder import DecoderModel
from boldcast.models.ensemble import Ensemble
from boldcast.models.model import Cost, Dimensions, Model, of_feature
from boldcast.store.home import Store
from boldcast.store.keys import key_of

VERSION = 3  # of the fitting and scoring code that all models share
BLENDING_SHARE = 0.1  # of its members' time, which an ensemble takes to predict with them


def inputs_key(
    model: Model, extractors: Mapping[str, Extractor], entries: Mapping[str, Entries], cohort: Cohort, words: Mapping
) -> str:
    """Return the part of a fit's key that its folds and seeds share. `words` has each candidate's transcript key."""
    stimuli = sorted({*cohort.placed, *words})
    features = [
        (feature, extractors[feature].identity(), [found[at].key if at in found else None for at in stimuli])
        for feature, found in entries.items()
    ]
    return key_of(VERSION, model.identity(), features, cohort.timing_key, words)


def reach_of(model: Model, extractors: Mapping[str, Extractor], cohort: Cohort) -> float:
    """Return the seconds of stimulus that one prediction draws on. A split leaves this gap around its test rows."""
    return model.reach(cohort.spacing) + feature_reach(extractors)


@dataclass(frozen=True, eq=False)
class Fit:
    """One model, to be fitted to one cohort's training rows with one seed. Its key names its folder in the store."""

    name: str
    change: Change
    fold: int
    seed: int
    model: Model
    extractors: dict[str, Extractor]
    entries: dict[str, Entries]
    cohort: Cohort
    partition: Partition
    inputs_key: str
    candidates: dict[str, RunRows]  # a decoder's: the stimuli that it is saved with, each with a run that presents it
    store: Store
    is_registered: bool = False
    is_member: bool = False  # of an ensemble
    members: tuple[Fit, ...] = ()

    def __str__(self) -> str:
        variation = "" if self.change.is_base else f" ({self.variation})"
        return f"{self.name}{variation}, subject {some(self.cohort.subjects, 3)}, fold {self.fold}, seed {self.seed}"

    @property
    def variation(self) -> str:
        """The label of its variation."""
        return self.change.label

    @cached_property
    def design_key(self) -> str:
        """A hash that is equal for fits that differ only in their BOLD and seed."""
        if self.members:
            return key_of(VERSION, self.model.identity() | {"fitted": None}, [member.key for member in self.members])
        return key_of(self.inputs_key, self.partition.key)

    @cached_property
    def key(self) -> str:
        """A hash of all that the fit's results depend on."""
        return key_of(self.design_key, self.cohort.key, 0 if self.model.is_closed_form else self.seed)

    @property
    def folder(self) -> Path:
        """Where its results are stored."""
        return self.store.path("fits", self.key)

    def cost(self, widths: Mapping[str, int], subjects: int | None = None) -> Cost:
        """Return the model's estimate of its time and size, for this many subjects and features of these widths."""
        if self.members:
            assert isinstance(self.model, Ensemble)
            costs = [
                member.cost({name: widths[renamed.get(name, name)] for name in member.entries}, subjects)
                for member, renamed in zip(self.members, self.model.renamed, strict=True)
            ]
            seconds, weights, _ = map(sum, zip(*costs, strict=True))
            return Cost(BLENDING_SHARE * seconds, weights, weights)
        subjects = subjects or len(self.cohort.subjects)
        dimensions = Dimensions(
            int(self.partition.train.sum()),
            sum(min(width, of_feature(self.model.pca, name, None) or width) for name, width in widths.items()),
            len(next(iter(self.cohort.subjects.values())).targets),
            1 if subjects == 1 or self.decodes or self.cohort.holds_out_subjects else 1 + subjects,
        )
        cost = self.model.cost(dimensions)
        return cost if self.model.declares_cost else cost._replace(seconds=math.inf)

    @property
    def single_model(self) -> Model:
        """The model or, for an ensemble, its first member's."""
        return self.members[0].model if self.members else self.model

    @property
    def decodes(self) -> bool:
        """Whether it is a decoder, and not an encoder."""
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
        """Whether its weights are stored, for the registry or for an ensemble."""
        return self.is_registered or self.is_member
