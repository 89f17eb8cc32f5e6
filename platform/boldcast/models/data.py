"""The data that a model is fitted on. Test rows of BOLD cannot be reached from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from boldcast.evaluation.partition import Holdout, Partition
from boldcast.study.side import Side

UNSEEN = -1  # the subject index that selects a model's shared head
SMALL_STUDY_HOURS = 3
LARGE_STUDY_HOURS = 20

Features = dict[str, torch.Tensor]


@dataclass(frozen=True)
class DataSize:
    """How much data a fit has, before it is split. Options that are left unset follow from it."""

    rows: int  # over all of the fit's subjects
    spacing: float  # seconds between rows
    hours: float  # of distinct stimuli; more subjects who see the same ones lower the noise, but teach no more features
    span: float = 0.0  # seconds of stimulus that one row of the features describes, on average
    rest: float = 0.0  # the share of the rows during which nothing is presented

    @property
    def is_small(self) -> bool:
        """Whether the stimuli last for less than `SMALL_STUDY_HOURS`."""
        return self.hours < SMALL_STUDY_HOURS

    @property
    def is_large(self) -> bool:
        """Whether the stimuli last for `LARGE_STUDY_HOURS` or more."""
        return self.hours >= LARGE_STUDY_HOURS

    @property
    def components(self) -> int:
        """How many principal components of a feature this much data can support."""
        return max(16, round(1.5 * (self.hours * 3600 / self.spacing) ** 0.5))


@dataclass(frozen=True)
class Shape:
    """The sizes that a module is built from."""

    features: dict[str, int]  # the width of each
    targets: int
    subjects: int


@dataclass(frozen=True, eq=False)
class Samples:
    """A run's features: at its BOLD rows for an encoder, and on their own grid of segments for a decoder."""

    features: Features  # (samples, width)
    present: Features  # (samples,) bool
    rows: np.ndarray  # the BOLD row that puts each sample on a side of the split: about when it was presented
    ends: np.ndarray  # of each sample, in rows from the start of the run
    segments: np.ndarray  # (samples, 3): which stimulus, and the start and end in it in ticks; a decoder's only

    @property
    def has_content(self) -> np.ndarray:
        """A (samples,) mask of the samples that have at least one feature."""
        return torch.stack(list(self.present.values())).any(0).numpy()

    @staticmethod
    def join(parts: Sequence[Samples]) -> Samples:
        """Return the samples of several runs, one run after the other."""
        features = {name: torch.cat([part.features[name] for part in parts]) for name in parts[0].features}
        present = {name: torch.cat([part.present[name] for part in parts]) for name in features}
        arrays = zip(*((part.rows, part.ends, part.segments) for part in parts), strict=True)
        return Samples(features, present, *map(np.concatenate, arrays))

    def only(self, kept: np.ndarray) -> Samples:
        """Return the samples that a (samples,) mask or some indices choose."""
        features, present = (
            {name: each[kept] for name, each in side.items()} for side in (self.features, self.present)
        )
        return Samples(features, present, self.rows[kept], self.ends[kept], self.segments[kept])


@dataclass(frozen=True, eq=False)
class RunData:
    """One run's features and training BOLD. `subject` numbers its subject among those of the fit."""

    subject: int
    samples: Samples  # one object for all runs that present the same stimuli at the same times
    bold: Side  # the run's training rows
    rows: slice  # the run's place in the partition's masks
    hidden: np.ndarray  # the rows whose features belong to the test part of a stimulus that is also trained on
    at_rows: Callable[[], Samples]  # reads the features at the BOLD rows, which are an encoder's `samples`

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start

    def mask(self, rows: np.ndarray) -> np.ndarray:
        """Convert a mask over the partition's rows into a (samples,) mask over this run's samples."""
        return rows[self.rows][self.samples.rows]


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The runs that one fit trains on, with the partition that divides their rows."""

    runs: Sequence[RunData]  # those with training rows
    partition: Partition
    usable: np.ndarray  # (subjects, targets) bool
    size: DataSize
    has_own_heads: bool = True

    @property
    def spacing(self) -> float:
        """The seconds between BOLD rows."""
        return self.size.spacing

    @property
    def shape(self) -> Shape:
        """The sizes of a module for this data."""
        widths = {name: values.shape[1] for name, values in self.runs[0].samples.features.items()}
        return Shape(widths, targets=self.usable.shape[1], subjects=len(self.usable) if self.has_own_heads else 1)

    def select(self, rows: np.ndarray) -> np.ndarray:
        """Convert a mask over the partition's rows into a (training rows,) mask."""
        return rows[self.partition.train]

    @cached_property
    def subjects(self) -> np.ndarray:
        """The subject's number for each training row, as (training rows,)."""
        return np.array([run.subject for run in self.runs])[self.run_numbers]

    @cached_property
    def run_numbers(self) -> np.ndarray:
        """The index into `runs` for each training row, as (training rows,)."""
        return np.repeat(np.arange(len(self.runs)), [self.partition.train[run.rows].sum() for run in self.runs])

    def without_validation(self) -> TrainingData:
        """Return this data without its validation rows, and with new ones held out from the rest."""
        assert self.partition.validation
        return self.keeping(self.partition.validation.rest)

    def for_group_encoder(self) -> TrainingData:
        """Return a decoder's data as an encoder with one head for all subjects takes them."""
        return replace(self, runs=[replace(run, samples=run.at_rows()) for run in self.runs], has_own_heads=False)

    def keeping(self, rest: np.ndarray) -> TrainingData:
        """Return this data with only the training rows in a mask over the partition."""
        folds = [Holdout(fold.held & rest, fold.rest & rest) for fold in self.partition.inner_folds]
        if not (folds := [fold for fold in folds if fold.is_usable]):  # no fold has rows on both sides
            last = rest & (rest.cumsum() > 0.8 * rest.sum())
            folds = [Holdout(last, rest & ~last)]
        partition = replace(self.partition, train=rest, validation=folds[-1], inner_folds=tuple(folds))
        return replace(self, runs=[run for run in self.runs if rest[run.rows].any()], partition=partition)

    def bold(self, targets: slice = slice(None), subject: int | None = None) -> torch.Tensor:
        """Load the BOLD of all subjects or of one, as (training rows, targets). It is NaN where it is unusable."""
        usable = self.usable[:, targets]
        runs = [run for run in self.runs if subject in (None, run.subject)]
        values = np.empty((sum(self.partition.train[run.rows].sum() for run in runs), usable.shape[1]), np.float32)
        filled = 0
        for run in runs:
            kept = self.partition.train[run.rows][run.bold.rows]
            rows = values[filled : (filled := filled + kept.sum())]
            rows[:] = run.bold.load(targets)[slice(None) if kept.all() else kept]
            rows[:, ~usable[run.subject]] = np.nan
        return torch.from_numpy(values)
