"""`boldcast check`: a job's runs, mistakes, plan and needs, without Ray, model weights or reading large files."""

from collections.abc import Callable, Sequence

from boldcast.api.unrecorded import check_export
from boldcast.job.checking import rehearse
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs, open_study
from boldcast.job.model_names import model_names
from boldcast.job.schema import JobSource
from boldcast.search.draft import Draft
from boldcast.search.space import read_searches
from boldcast.store.home import Store
from boldcast.study.clock import Study


def check(job: JobSource, overrides: Sequence[str], show_runs: Callable[[Study], None]) -> tuple[Inputs, list[Fit]]:
    """Return a job's inputs and plan. The runs are shown first, since they help to make sense of any mistake."""
    opened = open_study(job, overrides, Store.configured().estimating())
    show_runs(opened.study)
    inputs, fits = rehearse(opened)
    check_export(inputs, fits)
    model_names(inputs)
    if "search" in opened.job.given:
        read_searches(Draft(job, opened.job.given), opened.job)
    return inputs, fits
