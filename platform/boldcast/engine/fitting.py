"""Fits on Ray: closed-form ones as tasks, and all the others on the workers of one trainer."""

from collections.abc import Callable, Sequence

from boldcast.engine.capacity import Capacity
from boldcast.engine.tasks import as_tasks
from boldcast.engine.watching import watching
from boldcast.job.fit import Fit
from boldcast.pipeline.analyses import Analysis, run_analyses
from boldcast.pipeline.fitting import run_fits


def fit_all(
    fits: Sequence[Fit], capacity: Capacity, workers_per_fit: int, advance: Callable[[float], None]
) -> list[str]:
    """Returns what failed."""
    capacity.require_team(workers_per_fit)
    with watching(fits, advance):
        failures = _solve([fit for fit in fits if fit.model.is_closed_form and not fit.members], capacity)
        failures += _train([fit for fit in fits if not fit.model.is_closed_form], capacity, workers_per_fit)
        return failures + _solve([fit for fit in fits if fit.members], capacity)


def analyse_all(analyses: Sequence[Analysis], capacity: Capacity) -> list[str]:
    return as_tasks(run_analyses, [[analysis] for analysis in analyses], capacity)


def _solve(fits: Sequence[Fit], capacity: Capacity) -> list[str]:
    designs: dict[str, list[Fit]] = {}
    for fit in fits:
        designs.setdefault(fit.design_key, []).append(fit)
    return as_tasks(run_fits, list(designs.values()), capacity)


def _train(fits: Sequence[Fit], capacity: Capacity, workers_per_fit: int) -> list[str]:
    if not fits:
        return []
    from boldcast.engine import training

    if workers_per_fit > 1:
        return training.train_together(fits, capacity, workers_per_fit)
    return training.train_apart(fits, capacity.remaining())
