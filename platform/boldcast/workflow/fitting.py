"""The fitting stage of a job."""

from boldcast import monitoring
from boldcast.job.fit import Fit
from boldcast.job.schema import Resources
from boldcast.pipeline.outcome import unfinished
from boldcast.pipeline.samples import feature_width
from boldcast.workflow.connecting import Connect
from boldcast.workflow.display import progress, say
from boldcast.workflow.locks import taking_turns


def complete_fits(fits: list[Fit], resources: Resources, connect: Connect) -> list[str]:
    keys = {fit.key for fit in fits}
    with taking_turns("fitting", keys):
        waiting = unfinished(fits)
        monitoring.count_cache("fits", len(keys), len(waiting))
        if not waiting:
            say("The models are already fitted.")
            return []
        features = {id(found): (name, found) for fit in waiting for name, found in fit.entries.items()}
        for name, entries in features.values():
            feature_width(name, entries)  # a mistake here would otherwise fail every fit in turn
        capacity = connect()
        from boldcast.engine.fitting import fit_all

        with progress(f"Fitting {len(waiting)}", len(waiting)) as advance:
            return fit_all(waiting, capacity, resources.workers_per_fit, advance)
