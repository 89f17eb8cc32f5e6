"""The list of analyses, and what an analysis can ask of a job before anything is fitted."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from boldcast.job.fit import Fit
    from boldcast.job.schema import Job, ModelEntry, Variation

# A job lists these under `analyses`. Columns, metrics and notes are added in this order.
KINDS = {
    "significance": "boldcast.analyses.significance:Significance",
    "ceiling": "boldcast.analyses.ceiling:Ceiling",
    "partition": "boldcast.analyses.partition:VariancePartition",
    "aso": "boldcast.analyses.aso:StochasticOrder",
    "attribution": "boldcast.analyses.attribution:Attribution",
    "together": "boldcast.analyses.together:Together",
}
# These are not listed in a job: each says in `is_asked` when it runs.
UNLISTED = ("boldcast.analyses.distractors:Distractors", "boldcast.analyses.comparisons:Comparisons")


class AnalysisRequirements:
    """The part of `boldcast.analyses.analysis.Analysis` that planning reads. That class says what to implement."""

    name: ClassVar[str]
    compares_subjects: ClassVar[bool] = False  # then subjects with the same targets get one order of columns

    def is_asked(self, job: Job) -> bool:
        """Return whether the job wants this analysis."""
        return self.name in job.analyses

    def further_variations(self, entry: ModelEntry, job: Job) -> list[Variation]:
        """Return the variations of a model that must also be fitted. Each gets one seed."""
        return []

    def refusal(self, fits: Sequence[Fit]) -> str | None:
        """Return why a job with these fits must not run, if it must not."""
        return None

    def lacks(self, fits: Sequence[Fit]) -> str | None:
        """Return what the analysis needs and these fits lack, such as "an encoder". The job runs on, with a note."""
        return None


def every_analysis() -> list[Any]:
    """Return an instance of each `Analysis`. They are loaded by name, since they build on this package."""
    return [resolve_name(name)() for name in (*KINDS.values(), *UNLISTED)]


def requirements_of(job: Job) -> list[AnalysisRequirements]:
    """Return the analyses that the job wants, as planning sees them."""
    return [analysis for analysis in every_analysis() if analysis.is_asked(job)]
