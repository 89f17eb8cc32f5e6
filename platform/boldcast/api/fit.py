"""The fitting stage of a job."""

from boldcast.engine.display import progress, say
from boldcast.engine.executor import Executor
from boldcast.fitting.fitter import fittings
from boldcast.fitting.result import unfinished
from boldcast.job.fit import Fit
from boldcast.work import Failure, Report


def complete_fits(fits: list[Fit], executor: Executor) -> tuple[list[Fit], list[Failure]]:
    """Run the fits that the store lacks. Returns all those that are then finished, and why the others are not."""
    waiting, metrics = unfinished(fits), executor.metrics
    with executor.lease("fitting", (fit.key for fit in waiting)):
        work = fittings(unfinished(waiting))
        metrics.count_cache("fits", len({fit.key for fit in fits}), len(work))
        if not work:
            say("The models are already fitted.")
            return fits, []
        metrics.fits_waiting.set(len(work))
        with progress(f"Fitting {len(work)}", len(work)) as advance:

            def on_report(report: Report) -> None:
                advance(1)
                metrics.fits_waiting.dec()
                metrics.fits.labels("failed" if report.failure else "done").inc()

            failed = executor.run([each for each in work if not (each.trains or each.fit.members)], on_report)
            failed |= executor.run([each for each in work if each.trains], on_report)
            failed |= executor.run([each for each in work if each.fit.members], on_report)
    return [fit for fit in fits if fit.key not in failed], list(failed.values())
