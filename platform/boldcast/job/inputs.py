"""Everything that a job reads, found and checked before any work starts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from boldcast.errors import InputError, Problems, some
from boldcast.features.catalogue import Catalogue, build_catalogue
from boldcast.features.extractors.named_columns import NamedColumns
from boldcast.features.transcription import Transcriber, Transcription
from boldcast.features.word_facts import word_facts
from boldcast.job.bold_copies import copied_files, copied_values
from boldcast.job.lengths import Lengths
from boldcast.job.notes import Note
from boldcast.job.pairing import pair_runs
from boldcast.job.schema import Job, JobSource, read_job
from boldcast.job.subjects import Subject, gather_subjects, read_headers
from boldcast.store.facts import Facts
from boldcast.store.files import require_file
from boldcast.store.home import Store
from boldcast.study.bold import prepare_bold
from boldcast.study.bold_files import Header, check_fit, count_targets, geometry_of, read_regions
from boldcast.study.clock import BoldSource, Stimulus, Study, tr_mistake
from boldcast.study.formats.format import Wanted
from boldcast.study.names import matching

if TYPE_CHECKING:
    from boldcast.study.brain.geometry import Geometry


@dataclass
class Inputs:
    """A checked job with its study, its features' sources and, once that is prepared, its subjects' BOLD."""

    job: Job  # with each feature's step and model revision filled in
    study: Study
    catalogue: Catalogue
    store: Store
    subjects: dict[str, Subject] = field(default_factory=dict)  # once the BOLD is prepared
    distractors: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    headers: dict[BoldSource, Header] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)  # between a run's length and its stimuli's, where that is allowed
    transcriptions: list[Transcription] = field(default_factory=list)  # still to be done
    _geometries: dict[object, Geometry | None] = field(default_factory=dict)

    def geometry(self, subject: str) -> Geometry | None:
        """Return where the subject's targets lie, if that is known."""
        source = next(run.bold for run in self.subjects[subject].bold if run.bold)
        header = self.headers[source]
        columns = header.columns, source.columns or header.names, header.space
        key = source if source.is_image else (columns, source.atlas, source.mask)
        if key not in self._geometries:
            self._geometries[key] = geometry_of(source, self.job.bold, self.store.facts)
        return self._geometries[key]

    def take_bold(self) -> None:
        """Prepare what BOLD is not yet prepared, in this process, and sort it into subjects."""
        prepared, problems = {}, Problems()
        for source in self.headers:
            with problems.collect():
                prepared[source] = prepare_bold(source, self.job.bold, self.store)
        Problems(problems + copied_values(self.study, prepared, self.catalogue.durations)).raise_any()
        self.subjects = gather_subjects(self.study, prepared, self.notes)


@dataclass(frozen=True)
class Opened:
    """A job and its study, as far as they could be read."""

    job: Job
    study: Study
    store: Store
    problems: Problems
    needs_bold: bool


def open_study(source: JobSource, overrides: Iterable[str], store: Store, needs_bold: bool = True) -> Opened:
    """Read a job and its study, and collect their mistakes. Raise them only if the study cannot be read."""
    problems = Problems()
    job = read_job(source, overrides, problems)
    wanted = Wanted(needs_bold, frozenset(feature.track_name for feature in job.features.values()), bool(job.export))
    with problems.collect(job.label):
        if job.study:
            return Opened(job, job.study.read(problems, wanted, store), store, problems, needs_bold)
    raise InputError(*problems)


def survey_inputs(opened: Opened) -> Inputs:
    """Make every check that needs no more of the BOLD than its headers, and raise all mistakes together."""
    job, study, problems = replace(opened.job), opened.study, Problems(opened.problems)
    store, facts = opened.store, opened.store.facts
    if opened.needs_bold:
        if not job.models and not problems:
            problems.append(f"{job.label}: models: none given; add one, or use `boldcast extract` for features alone")
        with problems.collect(job.label):
            job.split.check_names(study)
    pin_features(job, study, facts, problems)
    study, transcriptions = _with_transcripts(job, study, store, problems)
    catalogue = build_catalogue(job.features, _with_files(study), study.root, store, problems)
    inputs = Inputs(job, study, catalogue, store, transcriptions=transcriptions)
    if opened.needs_bold:
        inputs.headers = read_headers(study, job.bold, facts, problems)
        inputs.distractors = _distractors(job, study, problems)
        _check_regions(inputs, problems)
        study = pair_runs(study, inputs.headers, job, problems)
        # Sources compare equal whatever they are paired with, so the keys must be replaced by the paired ones.
        inputs.headers = {run.bold: inputs.headers[run.bold] for run in study.runs if run.bold in inputs.headers}
        problems += copied_files(study, inputs.headers, catalogue.durations)
    timed = tuple(run for run in study.runs if not tr_mistake(run.tr))
    lengths = Lengths(replace(study, runs=timed), catalogue, inputs.headers, facts, problems)
    inputs.study, inputs.gaps = lengths.settle(), lengths.gaps
    if problems:
        raise InputError(*problems, *catalogue.corrupt)
    inputs.notes += [Note("study", text) for text in (*study.notes, *lengths.notes, *_word_notes(catalogue, facts))]
    _check_tracks(inputs, opened.needs_bold)
    return inputs


def pin_features(job: Job, study: Study, facts: Facts, problems: Problems) -> None:
    """Fill in steps, revisions and the names of columns. A feature for which that fails is dropped."""
    tr = min((run.tr for run in study.runs if not tr_mistake(run.tr)), default=study.spacing)
    features, job.features = job.features, {}
    for name, feature in features.items():
        with problems.collect(f"{job.label}: features.{name}"):
            if step := feature.step or (tr and tr * job.bold.average):
                pinned = feature.model_copy(update={"step": round(step, 9)}).pinned(job.folder, facts)
                if isinstance(pinned, NamedColumns):
                    files = (pinned.source(stimulus, study.root) for stimulus in study.stimuli.values())
                    pinned = pinned.with_columns_of((path for path in files if path and path.is_file()), facts)
                job.features[name] = pinned
            elif not study.runs and not problems:
                raise InputError("step: there is no runs.tsv to take the TR from; give the step in seconds")


def _with_transcripts(job: Job, study: Study, store: Store, problems: Problems) -> tuple[Study, list[Transcription]]:
    assert job.study
    transcriber, stimuli, waiting = Transcriber(job.study.transcriber, job.study.language, job.folder), {}, []
    for name, stimulus in study.stimuli.items():
        stimuli[name] = stimulus
        with problems.collect(job.label):
            stimuli[name], own = transcriber.assign(stimulus, store)
            waiting += own
    return replace(study, stimuli=stimuli), list(dict.fromkeys(waiting))


def _check_regions(inputs: Inputs, problems: Problems) -> None:
    """Check that the atlas and masks suit the BOLD. Their voxels are tried on the first run alone."""
    recipe = inputs.job.bold
    with problems.collect(f"{inputs.job.label}: bold"):
        for path in recipe.files:
            require_file(path)
        if recipe.files and inputs.headers:
            atlases = read_regions(recipe)
            kinds = {
                (each.space, each.columns, each.names): source for source, each in reversed(inputs.headers.items())
            }
            for source in reversed(kinds.values()):
                check_fit(source, recipe, inputs.headers[source], atlases)
            first = next(iter(inputs.headers))
            count_targets(first, recipe, inputs.headers[first])


def _word_notes(catalogue: Catalogue, facts: Facts) -> list[str]:
    paths = {entry.source for entry in catalogue.entries() if entry.extractor.reads == "words"}
    by_file = {path.name: word_facts(path, facts)._asdict() for path in sorted(paths)}
    notes = []
    for field_name, what in (
        ("estimated", "have estimated times"),
        ("dropped", "were not aligned, and are left out"),
        ("unspelled", "have no spelling (<unk>), so they count as spoken but are dropped from the text"),
    ):
        if counts := {name: count for name, found in by_file.items() if (count := found[field_name])}:
            notes.append(f"{sum(counts.values()):,} words {what}, in {some(counts, 4)}")
    return notes


def _distractors(job: Job, study: Study, problems: Problems) -> list[str]:
    presented = {
        study.stimuli[at.stimulus].group for run in study.runs for at in run.placements if at.stimulus in study.stimuli
    }
    unseen = [name for name, stimulus in study.stimuli.items() if stimulus.group not in presented]
    for pattern in job.distractors:
        if not matching(unseen, [pattern]):
            problems.append(
                f"{job.label}: distractors: '{pattern}' matches no unseen stimulus; list those in stimuli.tsv only"
            )
    return matching(unseen, job.distractors)


def _with_files(study: Study) -> dict[str, Stimulus]:
    """The stimuli without their missing files, which the reader has reported."""
    return {
        name: replace(stimulus, tracks={track: path for track, path in stimulus.tracks.items() if path.is_file()})
        for name, stimulus in study.stimuli.items()
    }


def _check_tracks(inputs: Inputs, needs_bold: bool) -> None:
    job, problems = inputs.job, Problems()
    used = {
        name for entry in job.models.values() for each in entry.variations.values() for name in each.sources.values()
    }
    for name, entries in inputs.catalogue.features.items():
        feature = job.features[name]
        lacking = [
            stimulus.name
            for stimulus in inputs.study.stimuli.values()
            if stimulus.name in inputs.catalogue.durations
            and stimulus.name not in entries
            and stimulus.is_recording == (feature.reads == "signal")
        ]
        if not entries and not inputs.catalogue.corrupt and (feature.track or (needs_bold and name in used)):
            problems.append(
                f"{job.label}: features.{name}: no stimulus has a {feature.track_name} track; "
                "add one, or drop the feature"
            )
        elif lacking:
            inputs.notes.append(
                Note("study", f"feature {name} is absent from {some(lacking)}: no {feature.track_name} track")
            )
    problems.raise_any()
