"""A subject's folds under one model, which significance and noise ceilings take together."""

from collections.abc import Iterable
from dataclasses import dataclass

from boldcast.job.fit import Fit


@dataclass(frozen=True, eq=False)
class SubjectFolds:
    """The fits of one encoder and variation that test one subject."""

    subject: str
    seeds: list[list[Fit]]  # for each fold that tests the subject, its fits

    @property
    def folds(self) -> list[Fit]:
        """One fit of each fold. Its other seeds have the same rows."""
        return [fits[0] for fits in self.seeds]

    @property
    def fits(self) -> list[Fit]:
        """The fits of all folds and seeds."""
        return [fit for fits in self.seeds for fit in fits]


def subject_folds(fits: Iterable[Fit]) -> list[SubjectFolds]:
    """Group the encoders' fits by model, variation and tested subject."""
    found: dict[tuple[str, str, str], dict[int, list[Fit]]] = {}
    for fit in fits:
        if not fit.decodes:
            for subject in fit.cohort.layout.names("subject", fit.partition.test):
                found.setdefault((fit.name, fit.variation, subject), {}).setdefault(fit.fold, []).append(fit)
    return [SubjectFolds(subject, [folds[n] for n in sorted(folds)]) for (*_, subject), folds in found.items()]
