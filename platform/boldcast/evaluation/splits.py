"""The `split` section of a job: which rows are for training, validation and test."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from boldcast.errors import InputError, Problems, some, suggest
from boldcast.evaluation.dividing import Divider, Schedule
from boldcast.evaluation.layout import Label, Layout
from boldcast.evaluation.partition import Holdout, Partition
from boldcast.options import Names, Options, as_list
from boldcast.study.clock import Study
from boldcast.study.names import matching

DEFAULT_TEST = 0.2
INNER_FOLDS = 5
STIMULUS_PARTS = 5  # held-out subjects are tested on one of this many parts of the stimuli that they share
MANY_ROWS = 20_000  # from here a tenth is enough to stop training by


def _fraction_or_names(value: Any) -> Any:
    is_fraction = isinstance(value, float) or (isinstance(value, str) and re.fullmatch(r"0?\.\d+", value))
    return float(value) if is_fraction else as_list(value)


Selection = Annotated[Annotated[float, Field(gt=0, lt=1)] | list[str], BeforeValidator(_fraction_or_names)]


class Fold(Options):
    """One fold that is given by name. A list of names alone stands for its `test`."""

    test: Names = Field(description="The names or patterns of the units that this fold tests on.")
    validation: Names | None = Field(
        None, description="The names or patterns of the units that this fold validates on."
    )

    @model_validator(mode="before")
    @classmethod
    def _names_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Fold) else {"test": given}


class Split(Options):
    """How a job divides its rows into training, validation and test rows."""

    by: Literal["stimulus", "session", "subject", "time"] = Field(
        "stimulus", description="The unit that is held out: groups of stimuli, sessions, subjects or blocks of time."
    )
    test: Selection | None = Field(
        None,
        description="The units to test on, as names, patterns or a fraction from the end. The default is 0.2, and "
        "`[]` trains on everything.",
    )
    folds: Annotated[int, Field(ge=2, le=1000)] | Annotated[list[Fold], Field(min_length=1)] | None = Field(
        None,
        description="Cross-validates instead of using `test`. Give a number of folds, or a list with each fold's "
        "`test` and, if you wish, its `validation`.",
    )
    validation: Selection | None = Field(
        None,
        description="The names, or the fraction of the training data, that penalties and the last epoch are chosen "
        "by. By default penalties use five inner folds, and training stops by the last fifth, or the last "
        "tenth from 20,000 rows.",
    )
    exclude: Names = Field(
        default_factory=list, description="The stimuli, groups or units of `by` that are not used at all."
    )
    gap: NonNegativeFloat | None = Field(
        None,
        description="The seconds between held-out and training rows of one run. The default is the model's reach plus "
        "its features' trailing window and filter, and 10 s at least.",
    )
    same_stimuli: bool = Field(
        False, description="With `by: subject`, tests the new subjects on the stimuli that the others trained on."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.test is not None and self.folds is not None:
            raise ValueError("give either `test` or `folds`, not both")
        if self.by == "time" and any(key != "exclude" for key, _ in self._patterns()):
            raise ValueError("`by: time` takes fractions or a number of folds, not names")
        if self.same_stimuli and self.by != "subject":
            raise ValueError("`same_stimuli` is for `by: subject`; remove it")
        return self

    @property
    def fold_count(self) -> int:
        """The number of folds, which is 1 without `folds`."""
        return len(self.folds) if isinstance(self.folds, list) else self.folds or 1

    @property
    def tests_nothing(self) -> bool:
        """Whether the job trains on everything, with `test: []`."""
        return self.test == []

    def check_names(self, study: Study) -> None:
        """Refuse names and patterns that match nothing in the study. No BOLD is read."""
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

    def pool(self, layout: Layout) -> np.ndarray:
        """Return a (rows,) mask of the rows that respond to a stimulus and are not excluded."""
        labels: list[Label] = ["stimulus", "given_group", "stimulus" if self.by == "time" else self.by]
        return layout.inside & ~np.any([_labelled(layout, label, self.exclude) for label in labels], axis=0)

    def excludes_all(self, layout: Layout) -> bool:
        """Return whether `exclude` takes away all the rows that the layout has."""
        return bool(layout.inside.any()) and not self.pool(layout).any()

    def partition(self, layout: Layout, fold: int, reach: float, schedule: Schedule) -> Partition:
        """Divide the layout's rows for one fold. `reach` is the seconds that a prediction draws on, for the gap."""
        divider = Divider(layout, schedule, self.gap, reach)
        pool = self.pool(layout)
        explicit = self.folds[fold] if isinstance(self.folds, list) else None
        names = explicit.test if explicit else self.test
        if isinstance(names, list):
            chosen, is_by_run = self._named(layout, names) & pool, False
        else:
            chosen, is_by_run = self._test_rows(divider, pool, fold)
        outer = self._hold_out(divider, pool, chosen, fold)
        train, test = outer.rest, outer.held

        given = (explicit and explicit.validation) or self.validation
        if isinstance(given, list) and given:
            validation = self._hold_out(divider, train, self._named(layout, given) & train, 0)
        else:
            share = given if isinstance(given, float) else (0.1 if train.sum() >= MANY_ROWS else 0.2)
            validation = self._inner(divider, train, [1 - share])[-1]
        inner = [validation] if given else self._inner(divider, train, _evenly(INNER_FOLDS))
        return Partition(
            train,
            test,
            validation if validation.is_usable else None,
            tuple(holdout for holdout in inner if holdout.is_usable),
            outer.gap,
            layout.names("group", pool & ~test & layout.grouped_with(test)) if self.by == "session" else [],
            is_by_run,
        )

    def _patterns(self) -> Iterable[tuple[str, str]]:
        lists = [("test", self.test), ("validation", self.validation), ("exclude", self.exclude)]
        for fold in self.folds if isinstance(self.folds, list) else []:
            lists += [("folds", fold.test), ("folds", fold.validation)]
        return [(key, pattern) for key, patterns in lists if isinstance(patterns, list) for pattern in patterns]

    def _named(self, layout: Layout, patterns: Sequence[str]) -> np.ndarray:
        """Return a mask of the rows that the patterns name. Naming a stimulus names its whole group."""
        if self.by == "session" or self.by == "subject":
            return _labelled(layout, self.by, patterns)
        triples = {
            triple
            for rows in layout.runs
            for triple in zip(rows.labels("stimulus"), rows.labels("given_group"), rows.groups, strict=True)
        }
        return layout.having("group", [group for *names, group in triples if matching(names, patterns)])

    def _test_rows(self, divider: Divider, pool: np.ndarray, fold: int) -> tuple[np.ndarray, bool]:
        """Return the test rows of a fraction or a number of folds, and whether they follow the presentation order."""
        share = self.test if isinstance(self.test, float) else DEFAULT_TEST
        if self.by == "time":
            progress = divider.progress()
            return pool & (np.floor(progress * self.fold_count) == fold if self.folds else progress >= 1 - share), False
        label: Label = "group" if self.by == "stimulus" else self.by
        units = divider.units(pool, label)
        if len(units) < max(2, self.fold_count):
            raise InputError(
                f"split: {len(units)} {self.by} ({some(units)}) cannot fill {max(2, self.fold_count)} parts; "
                "use fewer folds, or `by: time`"
            )
        borders = _even_borders(self.fold_count, len(units)) if self.folds else _borders([1 - share], len(units))
        named = divider.by_name(pool, label, borders)
        parts = divider.by_group(pool, borders) if label == "group" else named
        return parts == (fold if self.folds else 1), not np.array_equal(parts, named)

    def _hold_out(self, divider: Divider, pool: np.ndarray, chosen: np.ndarray, fold: int) -> Holdout:
        """Hold out `chosen`, which masks the rows of some units of `by`."""
        if self.by != "subject":
            return divider.hold_out(pool, chosen, whole_groups=self.by != "time")
        others = pool & ~chosen
        shared = pool & divider.layout.grouped_with(chosen) & divider.layout.grouped_with(others)
        if self.same_stimuli or not shared.any():
            return Holdout(chosen, others)
        # A model can learn a shared stimulus's response by heart, so a part of those is kept from all who train it.
        groups = len(divider.units(shared, "group"))
        count = min(groups, STIMULUS_PARTS) if groups > 1 else STIMULUS_PARTS
        if groups > 1:
            parts = divider.by_group(shared, _even_borders(count, groups))
        else:
            parts = divider.by_moment(shared, _evenly(count))
        unseen = parts == (-1 - fold) % count
        holdout = divider.hold_out(others, unseen & others, whole_groups=groups > 1)
        return replace(holdout, held=chosen & (unseen | ~shared))

    def _inner(self, divider: Divider, train: np.ndarray, cuts: Sequence[float]) -> list[Holdout]:
        """Cut the training rows at these fractions: between subjects or groups if there are enough, else in time."""
        by_subject = self.by == "subject" and (self.same_stimuli or not _share_stimuli(divider.layout, train))
        units = len(divider.units(train, "subject" if by_subject else "group"))
        is_in_time = units < 3 or self.by == "time"
        if is_in_time:
            parts = divider.by_moment(train, cuts)
        elif by_subject:
            parts = divider.by_name(train, "subject", _borders(cuts, units))
        else:
            parts = divider.by_group(train, _borders(cuts, units))
        whole_groups = not (is_in_time or by_subject)
        return [divider.hold_out(train, parts == n, whole_groups) for n in range(max(1, parts.max()) + 1)]


def _share_stimuli(layout: Layout, rows: np.ndarray) -> bool:
    """Whether any group has rows of two subjects."""
    subjects, groups = layout.codes("subject")[1][rows], layout.codes("group")[1][rows]
    return len(np.unique(subjects * 2**32 + groups)) > len(np.unique(groups))


def _labelled(layout: Layout, label: Label, patterns: Sequence[str]) -> np.ndarray:
    return layout.having(label, matching(layout.codes(label)[0], patterns))


def _evenly(parts: int) -> list[float]:
    return [n / parts for n in range(1, parts)]


def _even_borders(parts: int, units: int) -> list[int]:
    return [int(part[0]) for part in np.array_split(np.arange(units), parts)[1:]]


def _borders(cuts: Sequence[float], units: int) -> list[int]:
    """At these fractions, with a unit on each side at least."""
    return sorted({units - min(max(1, round(round(1 - cut, 9) * units)), units - 1) for cut in cuts})
