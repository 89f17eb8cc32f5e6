"""A job's search without Ray."""

from boldcast.engine.inline import Study, run_trial
from boldcast.search.draft import Draft
from boldcast.search.experiment import waves
from boldcast.search.planner import make_planners, preparations
from boldcast.search.space import read_searches
from boldcast.settings import quiet_logger
from boldcast.work import Worker
from studies import gather_inputs, store_features


def waves_of(job, *overrides):
    def read(draft):
        return gather_inputs(draft.source, draft.overrides)

    inputs = read(draft := Draft.of(job, overrides))
    searches = read_searches(draft, inputs.job)
    for each in preparations(draft, searches):
        assert store_features(read(each).catalogue.entries()) == []
    return waves(draft, searches, make_planners(draft, inputs, searches, read), lambda experiment: None)


def started(experiment):
    experiment.start(Study(experiment))
    return experiment


@quiet_logger("optuna")
def search_here(job, *overrides, backwards=False):
    """The experiments, fold by fold. `backwards` ends the latest of the running trials first."""
    experiments, running = [], []
    for experiment in (started(each) for wave in waves_of(job, *overrides) for each in wave):
        while running := running + list(iter(experiment.next_trial, None)):
            trial = running.pop(-1 if backwards else 0)
            experiment.finish(trial, run_trial(trial, Worker()))
        assert not experiment.trials_left
        experiments.append(experiment)
    return sorted(experiments, key=lambda experiment: experiment.planner.folds[0])


def history(experiment):
    return [(experiment.labels(n), result.state, result.score) for n, result in sorted(experiment.results.items())]


def best_of(experiment):
    return experiment.labels(experiment.best)
