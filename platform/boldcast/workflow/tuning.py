"""A search, and then the whole job with the best setting."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from boldcast import storage
from boldcast.errors import WorkFailed
from boldcast.job.draft import Draft
from boldcast.job.plan import make_plan
from boldcast.job.schema import JobSource
from boldcast.job.search import Search, read_searches
from boldcast.job.search_plan import Planner, make_planners, preparations
from boldcast.pipeline.searching import Agenda, Course
from boldcast.registry.trials import TrialLog
from boldcast.report.results import Results
from boldcast.workflow.connecting import Connect
from boldcast.workflow.display import progress, say
from boldcast.workflow.extracting import complete_features, output_folder
from boldcast.workflow.locks import taking_turns
from boldcast.workflow.preparing import further_inputs, ready_inputs
from boldcast.workflow.running import BEST_JOB, complete_job, refuse_to_replace, require_own_names
from boldcast.workflow.slight import run_slight_trials
from boldcast.workflow.unrecorded import check_export


def tune(
    job: JobSource, out: str | Path | None = None, overrides: Iterable[str] = (), verbose: bool = False
) -> Results:
    """Search the job's `search` block on training rows alone, and `run` it with the best setting."""
    draft = Draft.of(job, overrides)
    searches = read_searches(draft, draft.read())
    needed = preparations(draft, searches)
    check = partial(require_own_names, out=out)
    with ready_inputs(draft.source, draft.overrides, verbose=verbose, check=check) as (inputs, connect):
        if inputs.catalogue.corrupt:
            raise WorkFailed(*inputs.catalogue.corrupt)
        check_export(inputs, make_plan(inputs))  # these mistakes would otherwise show only after the search
        planners = make_planners(draft, inputs, searches)
        folder = output_folder(inputs.job.name, out)
        for path in (folder / "job.yaml", folder / BEST_JOB):
            refuse_to_replace(path)
        with storage.shared_scratch() as scratch, taking_turns("searching", [repr([draft.overrides, searches])]):
            # All ahead of the trials, whose actors would leave no core to extract on.
            for each in needed:
                complete_features(further_inputs(each.source, each.overrides, connect), scratch, connect)
            agenda, unrecorded = _search(inputs.job.name, draft, searches, planners, connect)
        best, courses = agenda.best, [course for own in agenda.courses.values() for course in own]
        for course in courses:
            say(_summary(course))
        final = further_inputs(best.source, best.overrides, connect)
        final.notes += [note for course in courses for note in _failures(course)]
        results = complete_job(final, connect, folder, _table(courses))
    if unrecorded:
        raise WorkFailed(*unrecorded, f"The results are in {folder}")
    return results


def _search(
    name: str, draft: Draft, searches: Sequence[Search], planners: Sequence[Planner], connect: Connect
) -> tuple[Agenda, list[str]]:
    """Returns the finished agenda, and why any trials are not in MLflow."""
    logs: dict[Course, TrialLog] = {}
    total = len(planners) * sum(search.trials for search in searches)
    with progress(f"Trying {total}", total) as advance:

        def ended(course: Course) -> None:
            logs.setdefault(course, TrialLog(name, course)).record()
            advance(1)

        agenda = Agenda(draft, searches, planners, ended)
        if connect.is_optional:
            run_slight_trials(agenda, connect.resources)
        if agenda.has_work():
            from boldcast.engine.tuning import run_trials

            run_trials(agenda, connect())
    return agenda, [log.failure for log in logs.values() if log.failure]


def _setting(course: Course, number: int) -> str:
    return ", ".join(f"{key}={text}" for key, text in course.labels(number).items())


def _summary(course: Course) -> str:
    best, stopped = course.best, sum(result.state == "stopped" for result in course.results.values())
    return (
        f"Best of {len(course.results)} trials of {course.name}{f' ({stopped} stopped early)' if stopped else ''}, "
        f"with validation {course.search.metric} {course.results[best].score:.4f}: {_setting(course, best)}"
    )


def _failures(course: Course) -> list[str]:
    failed = [(number, result) for number, result in sorted(course.results.items()) if result.failure]
    return [f"trial {n} of {course.name} ({_setting(course, n)}) failed: {result.failure}" for n, result in failed]


def _table(courses: Sequence[Course]) -> pl.DataFrame:
    rows = [
        {"trial": number, "model": course.name, "score": result.score, "metric": course.search.metric}
        | {"state": result.state, "seconds": result.seconds, "best": number == best}
        | course.labels(number)
        for course, best in ((course, course.best) for course in courses)
        for number, result in sorted(course.results.items())
    ]
    return pl.DataFrame(rows, infer_schema_length=None)
