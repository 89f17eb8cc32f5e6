"""`boldcast check`: a job's runs, mistakes, plan and needs, without Ray, model weights or reading large files."""

from collections.abc import Callable, Iterable

from boldcast import storage
from boldcast.job.checking import rehearse
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs, open_study
from boldcast.job.schema import JobSource
from boldcast.study.clock import Study
from boldcast.workflow.unrecorded import check_export


def check(job: JobSource, overrides: Iterable[str], show_runs: Callable[[Study], None]) -> tuple[Inputs, list[Fit]]:
    """The runs are shown first, since they help to make sense of any mistake."""
    with storage.estimating():
        opened = open_study(job, overrides)
        show_runs(opened.study)
        inputs, fits = rehearse(opened)
    check_export(inputs, fits)
    return inputs, fits
