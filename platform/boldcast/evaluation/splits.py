"""Dividing rows into training, validation and test."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from boldcast.errors import InputError, Problems, some, suggest
from boldcast.evaluation.layout import Label, Layout
from boldcast.options import Names, Options, as_list
from boldcast.study.clock import Study
from boldcast.study.names import matching, natural_order

DEFAULT_TEST = 0.2
SHORTEST_GAP = 10.0  # about the width of the haemodynamic response
INNER_FOLDS = 5
MANY_ROWS = 20_000  # from here a tenth is enough to stop training by

TimeSpans = Mapping[str, tuple[int, int]]  # for each stimulus, the ticks that any run recorded


def _fraction_or_names(value: Any) -> Any:
    is_fraction = isinstance(value, float) or (isinstance(value, str) and re.fullmatch(r"0?\.\d+", value))
    return float(value) if is_fraction else as_list(value)


Selection = Annotated[Annotated[float, Field(gt=0, lt=1)] | list[str], BeforeValidator(_fraction_or_names)]


class Fold(Options):
    test: Names
    validation: Names | None = None

    @model_validator(mode="before")
    @classmethod
    def _names_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Fold) else {"test": given}


@dataclass(frozen=True, eq=False)
class Holdout:
    """Part of the training rows, held out to choose by, and those that remain beyond its gap."""

    held: np.ndarray
    rest: np.ndarray

    @property
    def is_usable(self) -> bool:
        return self.held.sum() >= 2 and self.rest.sum() >= 2


@dataclass(frozen=True, eq=False)
class Partition:
    """Masks over a layout's rows."""

    train: np.ndarray
    test: np.ndarray
    validation: Holdout | None  # stops training
    inner_folds: tuple[Holdout, ...]  # choose penalties
    removed_groups: list[str]  # taken out of training because the test sessions have them too

    @cached_property
    def key(self) -> str:
        holdouts = filter(None, [self.validation, *self.inner_folds])
        masks = [self.train, self.test, *(mask for each in holdouts for mask in (each.held, each.rest))]
        return hashlib.sha256(np.packbits(masks).tobytes()).hexdigest()


class Split(Options):
    by: Literal["stimulus", "session", "subject", "time"] = "stimulus"
    test: Selection | None = None
    folds: Annotated[int, Field(ge=2, le=1000)] | Annotated[list[Fold], Field(min_length=1)] | None = None
    validation: Selection | None = None
    exclude: Names = Field(default_factory=list)
    gap: NonNegativeFloat | None = None  # seconds; by default each model's reach, and 10 s at least

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.test is not None and self.folds is not None:
            raise ValueError("give either `test` or `folds`, not both")
        if self.by == "time" and any(key != "exclude" for key, _ in self._patterns()):
            raise ValueError("`by: time` takes fractions or a number of folds, not names")
        return self

    @property
    def fold_count(self) -> int:
        return len(self.folds) if isinstance(self.folds, list) else self.folds or 1

    @property
    def tests_nothing(self) -> bool:
        return self.test == []

    def check_names(self, study: Study) -> None:
        """The mistakes that show without reading any BOLD."""
        placed = [
            study.stimuli[at.stimulus] for run in study.runs for at in run.placements if at.stimulus in study.stimuli
        ]
        stimuli = {name for stimulus in placed for name in (stimulus.name, stimulus.group)}
        units = (
            {getattr(run, self.by) for run in study.runs if run.bold} if self.by in ("session", "subject") else stimuli
        )
        if None in units:
            raise InputError("split.by: some runs have no session; fill in the session column of every run")
        problems = Problems()
        for key, pattern in self._patterns():
            known = sorted(units | stimuli if key == "exclude" else units)
            if known and not matching(known, [pattern]):
                problems.append(f"split.{key}: '{pattern}' matches no {self.by} of any run; {suggest(pattern, known)}")
        problems.raise_any()

    def excludes_all(self, layout: Layout) -> bool:
        return bool(layout.inside.any()) and not (layout.inside & ~self._excluded(layout)).any()

    def gap_for(self, reach: float) -> float:
        return max(SHORTEST_GAP, reach) if self.gap is None else self.gap

    def partition(self, layout: Layout, fold: int, reach: float, spans: TimeSpans) -> Partition:
        gap = self.gap_for(reach)
        pool = layout.inside & ~self._excluded(layout)
        explicit = self.folds[fold] if isinstance(self.folds, list) else None
        test = self._named(layout, explicit.test) & pool if explicit else self._test_rows(layout, pool, fold, spans)
        train = self._holdout(layout, pool, test, gap).rest
        shared = layout.names("group", pool & ~test & layout.having("group", layout.names("group", test)))

        chosen = (explicit and explicit.validation) or self.validation
        if isinstance(chosen, list) and chosen:
            validation = self._holdout(layout, train, self._named(layout, chosen) & train, gap)
        else:
            share = chosen if isinstance(chosen, float) else (0.1 if train.sum() >= MANY_ROWS else 0.2)
            validation = self._inner(layout, train, gap, [1 - share])[-1]
        inner = [validation] if chosen else self._inner(layout, train, gap, np.arange(1, INNER_FOLDS) / INNER_FOLDS)
        return Partition(
            train,
            test,
            validation if validation.is_usable else None,
            tuple(holdout for holdout in inner if holdout.is_usable),
            shared if self.by == "session" else [],
        )

    def _patterns(self) -> Iterable[tuple[str, str]]:
        lists = [("test", self.test), ("validation", self.validation), ("exclude", self.exclude)]
        for fold in self.folds if isinstance(self.folds, list) else []:
            lists += [("folds", fold.test), ("folds", fold.validation)]
        return [(key, pattern) for key, patterns in lists if isinstance(patterns, list) for pattern in patterns]

    def _named(self, layout: Layout, patterns: Sequence[str]) -> np.ndarray:
        """The rows that the patterns name. Naming a stimulus names its whole group."""
        if self.by == "session" or self.by == "subject":
            return _labelled(layout, self.by, patterns)
        pairs = {pair for rows in layout.runs for pair in zip(rows.labels("stimulus"), rows.groups, strict=True)}
        return layout.having("group", [group for name, group in pairs if matching([name, group], patterns)])

    def _excluded(self, layout: Layout) -> np.ndarray:
        labels: list[Label] = ["stimulus", "group", "stimulus" if self.by == "time" else self.by]
        return np.any([_labelled(layout, label, self.exclude) for label in labels], axis=0)

    def _test_rows(self, layout: Layout, pool: np.ndarray, fold: int, spans: TimeSpans) -> np.ndarray:
        if isinstance(self.test, list):
            return self._named(layout, self.test) & pool
        share = self.test or DEFAULT_TEST
        if self.by == "time":
            names, codes = layout.codes("stimulus")
            first, stop = np.array([spans.get(name, (0, 1)) for name in names])[codes].T
            progress = (layout.stimulus_time - first) / (stop - first)
            return pool & (np.floor(progress * self.fold_count) == fold if self.folds else progress >= 1 - share)
        label: Label = "group" if self.by == "stimulus" else self.by
        units = sorted(layout.names(label, pool), key=natural_order)
        if len(units) < max(2, self.fold_count):
            raise InputError(
                f"split: {len(units)} {self.by} ({some(units)}) cannot fill {max(2, self.fold_count)} parts; "
                "use fewer folds, or `by: time`"
            )
        held = np.array_split(units, self.fold_count)[fold] if self.folds else units[-_count(share, len(units)) :]
        return layout.having(label, list(held)) & pool

    def _holdout(self, layout: Layout, pool: np.ndarray, held: np.ndarray, gap: float, cut: bool = False) -> Holdout:
        """`cut` says that stimuli are divided in time, and so are on both sides by design."""
        rest = pool & ~layout.near(held, gap)
        if self.by in ("stimulus", "session") and not cut:
            rest &= ~layout.having("group", layout.names("group", held))
        return Holdout(held, rest)

    def _inner(self, layout: Layout, train: np.ndarray, gap: float, cuts: Iterable[float]) -> list[Holdout]:
        """Cut the training rows at these fractions: between subjects or groups if there are enough, else in time."""
        label: Label = "subject" if self.by == "subject" else "group"
        units = sorted(layout.names(label, train), key=natural_order)
        if len(units) >= 3 and self.by != "time":
            borders = sorted({len(units) - _count(1 - cut, len(units)) for cut in cuts})
            return [
                self._holdout(layout, train, layout.having(label, list(part)) & train, gap)
                for part in np.split(units, borders)
            ]
        # Repeats and other subjects' rows at the same moment of a stimulus fall in the same part.
        moment = layout.codes("stimulus")[1] * 2**40 + layout.stimulus_time
        borders_in_time = np.quantile(moment[train], list(cuts), method="higher") if train.any() else [0]
        part = np.searchsorted(borders_in_time, moment, side="right")
        return [
            self._holdout(layout, train, train & (part == n), gap, cut=True) for n in range(len(borders_in_time) + 1)
        ]


def time_spans(layout: Layout) -> TimeSpans:
    """Taken over all subjects, so that `by: time` cuts each stimulus at the same moments for everyone."""
    names, codes = layout.codes("stimulus")
    first, last = np.full(len(names), 2**62), np.full(len(names), -(2**62))
    np.minimum.at(first, codes[layout.inside], layout.stimulus_time[layout.inside])
    np.maximum.at(last, codes[layout.inside], layout.stimulus_time[layout.inside])
    return {name: (low, high + 1) for name, low, high in zip(names, first, last, strict=True) if low <= high}


def _labelled(layout: Layout, label: Label, patterns: Sequence[str]) -> np.ndarray:
    return layout.having(label, matching(layout.codes(label)[0], patterns))


def _count(share: float, total: int) -> int:
    return min(max(1, round(share * total)), total - 1)
