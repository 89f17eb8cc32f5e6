"""The fitting stage of a job."""

from boldcast import monitoring
from boldcast.job.fit import Fit
from boldcast.job.schema import Resources
from boldcast.pipeline.outcome import unfinished
from boldcast.pipeline.samples import feature_width
from boldcast.workflow.display import progress, say
from boldcast.workflow.extracting import Connect


def complete_fits(fits: list[Fit], resources: Resources, connect: Connect) -> list[str]:
    waiting = unfinished(fits)
    monitoring.count_cache("fits", len({fit.key for fit in fits}), len(waiting))
    if not waiting:
        say("The models are already fitted.")
        return []
    for name, entries in {id(found): (name, found) for fit in waiting for name, found in fit.entries.items()}.values():
        feature_width(name, entries)  # a mistake here would otherwise fail every fit in turn
    from boldcast.engine.fitting import fit_all

    capacity = connect()
    with progress(f"Fitting {len(waiting)}", len(waiting)) as advance:
        return fit_all(waiting, capacity, resources.workers_per_fit, advance)
