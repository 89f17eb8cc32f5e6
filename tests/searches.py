"""A job's search without Ray."""

from boldcast.features.extraction import Models, extract_here
from boldcast.job.draft import Draft
from boldcast.job.inputs import gather_inputs
from boldcast.job.search import read_searches
from boldcast.job.search_plan import make_planners, preparations
from boldcast.pipeline.searching import Agenda
from studies import CPU


def agenda_of(job, *overrides):
    draft = Draft.of(job, overrides)
    inputs = gather_inputs(draft.source, draft.overrides)
    searches = read_searches(draft, inputs.job)
    for each in preparations(draft, searches):
        assert extract_here(gather_inputs(each.source, each.overrides).catalogue.entries(), Models(CPU)) == []
    return Agenda(draft, searches, make_planners(draft, inputs, searches), lambda course: None)


def finished_agenda(job, *overrides, backwards=False):
    """`backwards` ends the latest of the running trials first."""
    agenda, running = agenda_of(job, *overrides), []
    while running := running + list(iter(agenda.take, None)):
        trial, finish = running.pop(-1 if backwards else 0)
        finish(trial.run(CPU))
    assert agenda.is_over
    return agenda


def search_here(job, *overrides, backwards=False):
    agenda = finished_agenda(job, *overrides, backwards=backwards)
    return [course for own in agenda.courses.values() for course in own]


def history(course):
    return [(course.labels(n), result.state, result.score) for n, result in sorted(course.results.items())]


def best_of(course):
    return course.labels(course.best)
