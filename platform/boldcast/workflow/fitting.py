"""The fitting stage of a job, and the analyses of its fits."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from boldcast import monitoring
from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.engine.watching import watching
from boldcast.job.fit import Fit
from boldcast.pipeline.analyses import Analysis, run_analyses
from boldcast.pipeline.fitting import run_fits
from boldcast.pipeline.outcome import unfinished
from boldcast.pipeline.samples import feature_widths
from boldcast.workflow.connecting import Connect
from boldcast.workflow.display import progress, say
from boldcast.workflow.locks import taking_turns
from boldcast.workflow.slight import are_slight_fits, driver_device


def complete_fits(fits: list[Fit], connect: Connect) -> list[str]:
    """Returns what failed."""
    keys, waiting = {fit.key for fit in fits}, unfinished(fits)
    with taking_turns("fitting", (fit.key for fit in waiting)):
        waiting = unfinished(waiting)
        monitoring.count_cache("fits", len(keys), len(waiting))
        if not waiting:
            say("The models are already fitted.")
            return []
        feature_widths(waiting)  # a mistake here would otherwise fail every fit in turn
        if not connect.is_optional:
            connect().require_team(connect.resources.workers_per_fit)
        with progress(f"Fitting {len(waiting)}", len(waiting)) as advance, watching(waiting, advance):
            failures = _solve([fit for fit in waiting if fit.model.is_closed_form and not fit.members], connect)
            if trained := [fit for fit in waiting if not fit.model.is_closed_form]:
                from boldcast.engine.training import train_all

                failures += train_all(trained, connect(), connect.resources.workers_per_fit)
            return failures + _solve([fit for fit in waiting if fit.members], connect)


def complete_analyses(analyses: Sequence[Analysis], connect: Connect) -> list[str]:
    if waiting := [analysis for analysis in analyses if not analysis.path.exists()]:
        say(f"Analysing {len(waiting)} fits.")
    fits = [analysis.fit for analysis in waiting]
    needs_worker = any(fit.decodes and not fit.single_model.is_closed_form for fit in fits)
    return _run(run_analyses, [[each] for each in waiting], not needs_worker and are_slight_fits(fits), connect)


def _solve(fits: Sequence[Fit], connect: Connect) -> list[str]:
    designs: dict[str, list[Fit]] = {}
    for fit in fits:
        designs.setdefault(fit.design_key, []).append(fit)
    return _run(run_fits, list(designs.values()), are_slight_fits(fits), connect)


def _run(
    run: Callable[[Any, torch.device], list[str]], groups: Sequence[Sequence[Any]], is_slight: bool, connect: Connect
) -> list[str]:
    if not groups:
        return []
    if is_slight and connect.is_optional:
        with driver_device(connect.resources) as device:
            stop_if_disk_is_full(failures := run([item for group in groups for item in group], device))
        return failures
    from boldcast.engine.tasks import as_tasks

    return as_tasks(run, groups, connect())
