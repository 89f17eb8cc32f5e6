"""A job's `search` block: which keys of which model are searched, and how."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from boldcast.errors import InputError, Problems, some, suggest
from boldcast.job.changes import BASE
from boldcast.job.schema import Job, Repeats
from boldcast.models.decoders.decoder import DecoderModel
from boldcast.models.ensemble import Ensemble
from boldcast.options import Names, Options, parse
from boldcast.search.draft import Draft, Key
from boldcast.search.values import Values, names_values, read_values, value_text

DEFAULT_TRIALS = 30
MOST_TRIALS = 1000
# The first of each is the default. The sign turns a score into a loss.
ENCODER_METRICS = {"r": -1, "mse": 1}
DECODER_METRICS = {"median_relative_rank": 1, "median_rank": 1, "top1": -1, "top10": -1}


class SearchOptions(Options):
    """The keys of a `search` block that say how to search, and not what."""

    trials: Annotated[int, Field(ge=1, le=MOST_TRIALS)] | Literal["all"] = Field(
        DEFAULT_TRIALS, description="How many settings to try for each model."
    )
    metric: str | None = Field(None, description="The validation score to choose by.")
    model: Names = Field(default_factory=list, description="The models to search; all by default.")
    seed: NonNegativeInt = Field(0, description="The seed of the proposals.")
    parallel: PositiveInt = Field(4, description="A trial learns from all those that are at least this many before it.")
    stop_early: bool = Field(True, description="Whether to stop weak trials of trained models.")
    grace: PositiveInt = Field(3, description="How many epochs a trial runs before it can be stopped.")


@dataclass(frozen=True)
class Search:
    """The keys that are searched for one model, the values that each may take, and the score that decides."""

    model: str
    space: dict[Key, Values]
    metric: str
    options: SearchOptions

    @property
    def size(self) -> float:
        """How many settings there are, which is infinite with a range of fractions."""
        return math.prod(values.size for values in self.space.values())

    @property
    def trials(self) -> int:
        """How many settings are tried."""
        return int(self.size if self.options.trials == "all" else min(self.options.trials, self.size))

    @property
    def sign(self) -> int:
        """The factor that turns a score into a loss."""
        return (ENCODER_METRICS | DECODER_METRICS)[self.metric]

    @property
    def shared_keys(self) -> list[Key]:
        """The keys of features and of the BOLD, whose chosen values the other models take on."""
        return [key for key in self.space if key[0] != "models"]


def read_searches(draft: Draft, job: Job) -> list[Search]:
    """Return the job's searches, in the order in which they are settled. One `InputError` has every mistake."""
    problems, spaces = Problems(), dict[str, dict[Key, Values]]()
    with problems.collect(job.label):
        options, lines = _read_block(draft.document.get("search", {}))
        models = _searchable(job, options)
        if settled := [name for name, entry in job.models.items() if entry.repeats.by_fold]:
            raise InputError(f"models.{settled[0]}.by_fold: this would override what is searched; remove it")
    problems.raise_any()
    found: dict[Key, tuple[str, Any]] = {}
    for typed, given in lines.items():
        with problems.collect(job.label):
            found |= dict.fromkeys(_keys(typed, job, models), (f"search.{typed}", given))
    own = {key[1]: None for key in found if key[0] == "models"}
    order = [*(name for name in models if name in own), *(name for name in models if name not in own)]
    for key, (where, given) in found.items():
        with problems.collect(job.label):
            model = _chooser(key, job, order, where)
            spaces.setdefault(model, {})[key] = _checked_values(draft.alone(model), job, key, given, where)
    searches = []
    for model in filter(spaces.__contains__, order):
        with problems.collect(job.label):
            searches.append(search := Search(model, spaces[model], _metric(job, model, options), options))
            if options.trials == "all" and search.size > MOST_TRIALS:
                raise InputError(f"search.trials: {model} has over {MOST_TRIALS:,} settings; give a number of trials")
    problems.raise_any()
    return searches


def _read_block(block: Mapping[str, Any]) -> tuple[SearchOptions, dict[str, Any]]:
    options: dict[str, Any] = {}
    lines: dict[str, Any] = {}
    for key, given in block.items():
        if key in SearchOptions.model_fields:
            options[key] = given
        else:
            lines.update(_flattened(given if key == "space" and isinstance(given, Mapping) else {key: given}))
    if not lines:
        raise InputError("search: no key to search; add one, as in `search: {models.linear.pca: [50, 100, 250]}`")
    return parse(SearchOptions, options, "search"), lines


def _flattened(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, given in section.items():
        if isinstance(given, Mapping) and given and not names_values(given):
            yield from ((f"{key}.{inner}", values) for inner, values in _flattened(given))
        else:
            yield str(key), given


def _searchable(job: Job, options: SearchOptions) -> list[str]:
    models = [name for name, entry in job.models.items() if not isinstance(entry.variations[BASE].model, Ensemble)]
    for name in options.model:
        if name not in models:
            raise InputError(f"search.model: '{name}' is not a model that can be searched; {suggest(name, models)}")
    return options.model or models


def _keys(typed: str, job: Job, models: list[str]) -> list[Key]:
    """`models.` and `features.` may be left out, and an option alone means that of every model that has it."""
    first, *rest = typed.split(".")
    if first == "bold":
        return [(first, *rest)]
    fields = {name: type(job.models[name].variations[BASE].model).model_fields for name in models}
    for section, names in (("models", job.models), ("features", job.features)):
        for name in sorted(names, key=len, reverse=True):
            for prefix in (f"{section}.{name}.", f"{name}."):
                if f"{typed}.".startswith(prefix):
                    key = (section, name, *filter(None, typed[len(prefix) :].split(".")))
                    if section == "models" and (name not in models or not key[2:] or key[2] in Repeats.model_fields):
                        but = some(Repeats.model_fields)
                        raise InputError(f"search.{typed}: search an option of {some(models)}, other than {but}")
                    return [key]
    keys = [("models", name, first, *rest) for name in models if first in fields[name]]
    if keys and not typed.startswith("features."):
        return keys
    if first in ("split", "study"):
        raise InputError(f"search.{typed}: trials must be scored on the same rows; search a model, a feature or `bold`")
    known = [f"models.{name}.{field}" for name in models for field in fields[name]]
    known += [f"features.{name}.{field}" for name, each in job.features.items() for field in type(each).model_fields]
    raise InputError(f"search.{typed}: unknown key; {suggest(typed, [*SearchOptions.model_fields, *known])}")


def _chooser(key: Key, job: Job, order: list[str], where: str) -> str:
    """The model whose score decides this key."""
    if key[0] == "models":
        return key[1]
    for name in order:
        if key[0] == "bold" or key[1] in job.models[name].variations[BASE].sources:
            return name
    raise InputError(f"{where}: no searched model uses this; add it to a model's `features`")


def _checked_values(draft: Draft, job: Job, key: Key, given: Any, where: str) -> Values:
    def mistakes(value: Any) -> list[str]:
        with (problems := Problems()).collect():
            draft.having({key: value}).read()
        return [problem.removeprefix(f"{job.label}: ") for problem in problems]

    # Features and BOLD are prepared for every value before the first trial, so those must be countable.
    values = read_values(given, where, lambda value: key[0] == "models" and not mistakes(value))
    if key[0] != "models" and math.isinf(values.size):
        raise InputError(f"{where}: each value is computed ahead of the search; give choices, or the range a step")
    for value in values.examples:
        if found := mistakes(value):
            raise InputError(f"{where}: {value_text(value)} cannot be tried: {found[0]}")
    return values


def _metric(job: Job, model: str, options: SearchOptions) -> str:
    known = DECODER_METRICS if isinstance(job.models[model].variations[BASE].model, DecoderModel) else ENCODER_METRICS
    if options.metric and options.metric not in known:
        raise InputError(f"search.metric: {model} has no '{options.metric}'; {suggest(options.metric, known)}")
    return options.metric or next(iter(known))
