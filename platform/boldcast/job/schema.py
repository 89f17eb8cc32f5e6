"""The job: a study, its features, a split and the models to fit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from boldcast.errors import InputError, Problems, suggest
from boldcast.evaluation.splits import Split
from boldcast.features.extractor import Extractor
from boldcast.features.extractors.named_columns import NamedColumns
from boldcast.features.kinds import parse_feature
from boldcast.job.analyses import KINDS as ANALYSES
from boldcast.job.changes import BASE, Change, value_text
from boldcast.job.document import overridden, read_document, with_value, without_nulls
from boldcast.options import Names, Options, as_list, parse
from boldcast.store.buckets.path import as_path, reached
from boldcast.study.formats.format import Format
from boldcast.study.formats.kinds import parse_format
from boldcast.study.recipe import BoldRecipe
from boldcast.study.tables import plain

if TYPE_CHECKING:
    from boldcast.models.model import Model

NAME = re.compile(r"\w[\w.+ -]{0,79}")

JobSource = str | Path | Mapping[str, Any]


def _known_analysis(name: str) -> str:
    if name not in ANALYSES:
        raise ValueError(f"unknown analysis '{name}'; {suggest(name, ANALYSES)}")
    return name


AnalysisName = Annotated[
    str, AfterValidator(_known_analysis), WithJsonSchema({"enum": list(ANALYSES), "type": "string"})
]


class Resources(Options):
    """Where a job runs, and its upper limits. By default it may use all that the machine or cluster has."""

    cpus: PositiveInt | None = Field(None, description="The most processor cores to use.")
    gpus: NonNegativeInt | None = Field(None, description="The most GPUs to use.")
    workers_per_fit: PositiveInt = Field(1, description="How many GPUs or processes share each trained fit.")
    execution: Literal["auto", "inline", "ray"] = Field(
        "auto", description="Runs all work in the calling process, or all on Ray. By default only small work is inline."
    )

    @model_validator(mode="after")
    def _inline_has_one_worker(self) -> Self:
        if self.execution == "inline" and self.workers_per_fit > 1:
            raise ValueError("workers_per_fit needs Ray; remove it, or remove `execution: inline`")
        return self


class Sections(Options):
    """The top-level keys of a job file."""

    name: str | None = Field(
        None, description="Names the results and the registered models. By default it is the file's name."
    )
    description: str = Field("", description="A text that is printed when the job starts, and shown in the report.")
    study: dict[str, Any] = Field(default_factory=dict, description="Says where the data are, and in which format.")
    bold: dict[str, Any] = Field(default_factory=dict, description="Says how the BOLD is prepared.")
    features: dict[str, Any] = Field(default_factory=dict, description="Names each feature, and gives its options.")
    split: dict[str, Any] = Field(default_factory=dict, description="Says which rows are held out for testing.")
    models: dict[str, Any] = Field(default_factory=dict, description="Names each model, and gives its options.")
    analyses: Annotated[list[AnalysisName], BeforeValidator(as_list)] = Field(
        default_factory=list, description="Lists the statistics to compute from the finished fits."
    )
    distractors: Names = Field(
        default_factory=list, description="Names unseen stimuli, or patterns of them, to add to a decoder's candidates."
    )
    export: Literal["algonauts"] | None = Field(None, description="Writes a submission for this challenge.")
    resources: dict[str, Any] = Field(
        default_factory=dict, description="Says where the job runs, and limits what it uses."
    )
    search: dict[str, Any] = Field(
        default_factory=dict, description="Gives the values that `boldcast tune` tries. Other commands do not search."
    )
    versions: dict[str, str] = Field(
        default_factory=dict,
        description="Records the packages' versions in the job that a run writes. It has no effect.",
    )


class Repeats(Options):
    """The keys of a model's entry that multiply its fits."""

    seeds: int = Field(1, ge=1, le=1000, description="The model is fitted with this many random seeds.")
    ensemble: bool = Field(False, description="Also combines the seeds into one model, and registers that.")
    vary: dict[str, Annotated[list[Any], BeforeValidator(as_list)]] = Field(
        default_factory=dict,
        description="Lists other values for keys of the model or its features. Each is fitted in turn.",
    )
    by_fold: list[dict[str, Any]] | None = Field(
        None, description="Gives each fold its own values, with keys as in `vary`. `boldcast tune` writes it."
    )


@dataclass(frozen=True)
class Variation:
    """A model with the options and features of one variation."""

    model: Model
    sources: dict[str, str]  # each of the model's features → its name in `Job.features`, which a variation may change
    folds: tuple[Variation, ...] = ()  # what stands for it in each fold, under `by_fold`
    change: Change = field(default_factory=Change)


@dataclass(frozen=True)
class ModelEntry:
    """One entry of `models`, with all its variations."""

    repeats: Repeats
    variations: dict[str, Variation]  # by label


@dataclass
class Job:
    """A job file after validation."""

    label: str  # for messages
    folder: Path
    name: str
    description: str
    analyses: Sequence[str]
    distractors: Sequence[str]  # patterns over the stimuli's names
    export: str | None = None
    given: dict[str, Any] = field(default_factory=dict)  # the job file's mapping, with the overrides applied
    study: Format | None = None
    bold: BoldRecipe = field(default_factory=BoldRecipe)
    split: Split = field(default_factory=Split)
    resources: Resources = field(default_factory=Resources)
    features: dict[str, Extractor] = field(default_factory=dict)
    varied_features: frozenset[str] = frozenset()  # the names, such as `text.layer=4`, of those that `vary` made
    models: dict[str, ModelEntry] = field(default_factory=dict)

    def document(self) -> dict[str, Any]:
        """Return the job as it would be written in full, with every default."""

        def written(options: Options) -> dict[str, Any]:
            return options.model_dump(mode="json", exclude_none=True)

        assert self.study
        return {
            "name": self.name,
            "description": self.description,
            "study": written(self.study),
            "bold": written(self.bold),
            "features": {
                name: written(_unpinned(feature))
                for name, feature in self.features.items()
                if name not in self.varied_features
            },
            "split": written(self.split),
            "models": {
                name: written(entry.variations[BASE].model) | written(entry.repeats)
                for name, entry in self.models.items()
            },
            "analyses": list(self.analyses),
            "distractors": list(self.distractors),
        } | ({"export": self.export} if self.export else {})


def _unpinned(feature: Extractor) -> Extractor:
    """Remove the names of a feature's columns, which a variation that reads other tables would inherit."""
    return feature.model_copy(update={"columns": None}) if isinstance(feature, NamedColumns) else feature


def read_job(source: JobSource, overrides: Iterable[str], problems: Problems) -> Job:
    """Read the sections that are valid, and add the mistakes in the others to `problems`."""
    if isinstance(source, Mapping):
        label, folder, name, document = "job", Path.cwd(), "job", source
    else:
        path = reached(as_path(source))
        label, folder, name, document = str(path), path.absolute().parent, path.stem, read_document(path)
    document = without_nulls(overridden(document, overrides))
    given = {}
    for key, value in document.items():
        with problems.collect(label):
            given[key] = getattr(parse(Sections, {key: value}, ""), key)
    sections = Sections(**given)
    job = Job(
        label, folder, plain(sections.name or name), sections.description, sections.analyses, sections.distractors
    )
    job.export, job.given = sections.export, document
    with problems.collect(label):
        _check_name(job.name, "name")
    with problems.collect(label):
        job.bold = parse(BoldRecipe, sections.bold, "bold").located(folder)
    with problems.collect(label):
        job.split = parse(Split, sections.split, "split")
    with problems.collect(label):
        job.resources = parse(Resources, sections.resources, "resources")
    with problems.collect(label):
        job.study = parse_format(sections.study).located(folder)
    if not sections.features:
        problems.append(f"{label}: features: none given; add one, as in `features: {{sound: {{kind: whisper}}}}`")
    for name, options in sections.features.items():
        with problems.collect(label):
            _check_name(name, "features")
            job.features[name] = parse_feature(options, f"features.{name}")
    for name, options in sections.models.items():
        with problems.collect(label):
            _check_name(name, "models")
            job.models[name] = _read_model(options, f"models.{name}", sections.features, job.features)
    job.varied_features = frozenset(job.features.keys() - sections.features.keys())
    return job


def _check_name(name: str, where: str) -> None:
    if not NAME.fullmatch(name):
        raise InputError(f"{where}: '{name}' cannot be a name; use up to 80 letters, digits, spaces and . _ + -")


def _read_model(given: Any, where: str, features: dict[str, Any], extractors: dict[str, Extractor]) -> ModelEntry:
    """Each line of `vary` changes one key of the base. Varied features are added to `extractors`."""
    if not isinstance(given, dict):
        raise InputError(f"{where}: needs keys and values, as in {{kind: ridge}}")
    repeats = parse(Repeats, {key: given[key] for key in given if key in Repeats.model_fields}, where)
    options = {key: given[key] for key in given if key not in Repeats.model_fields}

    def changed(changes: Mapping[str, Any], where: str) -> Variation:
        own, by_feature = options, dict[str, dict[str, Any]]()
        for key, value in changes.items():
            feature, _, option = key.removeprefix("features.").rpartition(".")
            if feature in features:
                by_feature.setdefault(feature, {})[option] = value
            else:
                own = without_nulls(with_value(own, key, value))
        variation = _variation(own, where, features)
        for feature in by_feature:
            if feature not in variation.sources:
                if "features" in changes:  # which have left it out
                    continue
                raise InputError(f"{where}.{feature}: this model does not use that feature; add it to `features`")
            varied = ",".join(
                f"{feature}.{option}={value_text(value)}" for option, value in by_feature[feature].items()
            )
            extractors[varied] = parse_feature(
                without_nulls(features[feature] | by_feature[feature]), f"{where}.{feature}"
            )
            variation.sources[feature] = varied
        return variation

    def in_folds(changes: Mapping[str, Any], where: str, where_by_fold: str) -> Variation:
        folds = tuple(changed({**fold, **changes}, where_by_fold) for fold in repeats.by_fold or ())
        return replace(changed(changes, where), folds=folds)

    variations = {BASE: in_folds({}, where, f"{where}.by_fold")}
    for key, values in repeats.vary.items():
        for value in values:
            change, variation = Change.of(key, value), in_folds({key: value}, f"{where}.vary", f"{where}.vary")
            variations[change.label] = replace(variation, change=change)
    return ModelEntry(repeats, variations)


def _variation(options: dict[str, Any], where: str, features: Mapping[str, Any]) -> Variation:
    from boldcast.models.kinds import parse_model  # imports torch, which a job of features alone can do without

    model = parse_model(options, where)
    names = list(dict.fromkeys(model.features or features))
    by_feature = {key: value for key in model.per_feature if isinstance(value := getattr(model, key), dict)}
    for key, named in ({"features": names} | by_feature).items():
        for name in named:
            if name not in features:
                raise InputError(f"{where}.{key}: there is no feature '{name}'; {suggest(name, features)}")
    return Variation(model.model_copy(update={"features": names}), {name: name for name in names})
