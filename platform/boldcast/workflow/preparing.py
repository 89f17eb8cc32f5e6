"""The first stage of a job: check its inputs, transcribe what lacks words, and prepare the BOLD."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from boldcast import monitoring, storage
from boldcast.errors import Problems, WorkFailed
from boldcast.features import hub
from boldcast.features.transcription import transcribe_all
from boldcast.job.inputs import Inputs, Opened, open_study, survey_inputs
from boldcast.job.schema import JobSource
from boldcast.job.subjects import Preparation, prepare_all
from boldcast.study.bold import find_prepared
from boldcast.workflow.connecting import Connect, ray_on_demand
from boldcast.workflow.display import say

WORTH_RAY = 2**27  # values of BOLD; fewer are prepared here before a worker could start


@contextmanager
def ready_inputs(
    job: JobSource,
    overrides: Iterable[str] = (),
    needs_bold: bool = True,
    verbose: bool = False,
    check: Callable[[Inputs], None] = lambda inputs: None,
) -> Iterator[tuple[Inputs, Connect]]:
    """Yields the inputs, and the function that connects to Ray.

    Mistakes that headers show, and whatever `check` raises, come before any work.
    """
    inputs = survey_inputs(opened := open_study(job, overrides, needs_bold))
    check(inputs)
    with ray_on_demand(inputs.job, verbose) as connect:
        yield _completed(inputs, opened, connect), connect


def further_inputs(job: JobSource, overrides: Iterable[str], connect: Connect) -> Inputs:
    """Those of another job, within `ready_inputs`."""
    return _completed(survey_inputs(opened := open_study(job, overrides)), opened, connect)


def _completed(inputs: Inputs, opened: Opened, connect: Connect) -> Inputs:
    if inputs.transcriptions:
        _transcribe(inputs, connect)
        inputs = survey_inputs(opened)
    if opened.needs_bold:
        _prepare(inputs, connect)
    return inputs


def _transcribe(inputs: Inputs, connect: Connect) -> None:
    from boldcast.engine.tasks import as_tasks

    hub.download(inputs.transcriptions[0].model, inputs.transcriptions[0].revision)
    say(f"Transcribing {len(inputs.transcriptions)} stimuli.")
    if failures := as_tasks(transcribe_all, [[each] for each in inputs.transcriptions], connect()):
        raise WorkFailed(*failures)


def _prepare(inputs: Inputs, connect: Connect) -> None:
    recipe = inputs.job.bold
    with storage.estimating():  # a file that was never hashed was never prepared, and a worker can hash it
        waiting = {source: header for source, header in inputs.headers.items() if not find_prepared(source, recipe)}
    monitoring.count_cache("bold", len(inputs.headers), len(waiting))
    if len(waiting) > 1 and sum(header.rows * header.columns for header in waiting.values()) > WORTH_RAY:
        from boldcast.engine.tasks import as_tasks

        say(f"Preparing the BOLD of {len(waiting)} runs.")
        groups = [[Preparation(source, recipe)] for source in waiting]
        Problems(as_tasks(prepare_all, groups, connect(), uses_device=False)).raise_any()
    inputs.take_bold()
