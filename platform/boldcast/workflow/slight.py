"""Work that the driver finishes before Ray could start. None of it decodes media, trains, or runs a user's code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.features.extraction import Reading, shards_of
from boldcast.job.schema import Resources

if TYPE_CHECKING:
    import torch

    from boldcast.job.fit import Fit
    from boldcast.pipeline.searching import Agenda

# Each limit is a few seconds on two cores.
MOST_FILES, MOST_BYTES = 500, 2**28
MOST_FITS, MOST_MULTIPLICATIONS = 200, 4e11
MOST_THREADS = 8
LONGEST_SEARCH = 12.0  # seconds


def is_slight_extraction(tasks: Sequence[list[Reading]]) -> bool:
    shards = list(shards_of(tasks))
    extractors = [shard.extractor for shard in shards]
    if any(each.has_model or each.reads in ("video", "audio") or not each.is_builtin for each in extractors):
        return False
    sources = {shard.source for shard in shards}
    return len(sources) <= MOST_FILES and sum(path.stat().st_size for path in sources) <= MOST_BYTES


def are_slight_fits(fits: Sequence["Fit"]) -> bool:
    from boldcast.job.checking import design_shape
    from boldcast.pipeline.samples import feature_widths

    models = [each.model for fit in fits for each in (fit, *fit.members)]
    if len(fits) > MOST_FITS or not all(model.is_builtin for model in models):
        return False
    multiplications = 0
    for fit, widths in zip(fits, feature_widths(fits), strict=True):
        rows, columns, outputs = design_shape(fit, widths)
        repeats = getattr(fit.model, "band_candidates", 1) if getattr(fit.model, "banded", False) else 1
        multiplications += repeats * rows * columns * (min(rows, columns) + outputs)
    return multiplications <= MOST_MULTIPLICATIONS


def run_slight_trials(agenda: "Agenda", resources: Resources) -> None:
    """Until a trial is not slight, or at the pace of the last one the rest would be worth starting Ray for."""
    seconds_each = 0.0
    with driver_device(resources) as device:
        while (trial := agenda.peek()) and seconds_each * agenda.trials_left <= LONGEST_SEARCH:
            if not (trial.fits[0].model.is_closed_form and are_slight_fits(trial.fits) and (taken := agenda.take())):
                return
            _, finish = taken
            result = trial.run(device)
            stop_if_disk_is_full([result.failure])
            finish(result)
            seconds_each = result.seconds


@contextmanager
def driver_device(resources: Resources) -> Iterator["torch.device"]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(min(before, resources.cpus or before, MOST_THREADS))
    try:
        yield torch.device("cpu")
    finally:
        torch.set_num_threads(before)
